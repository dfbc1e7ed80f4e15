"""Claims, by which one of many threads and processes does a piece of work for all of them.

A claim is a record lock on one byte of one empty file, so no lock files pile up. Unlike `flock`, which the
libraries of file locks use, such a lock belongs to its process alone: no child inherits it, however it was forked, and
it ends with the process. It does not keep threads apart, so a table in each process does that.

A claim only saves work. What is done under one must still be right if two processes do it at once.
"""

from __future__ import annotations

import os
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from okl_py import system
from okl_py.storage.folders import BOOKKEEPING, cache_folder

T = TypeVar("T")

PATIENCE_SECONDS = 120.0
"""How long a holder may keep others waiting before they take it to be hung."""
_FIRST_PAUSE_SECONDS = 0.002
_LONGEST_PAUSE_SECONDS = 0.05


@contextmanager
def claim(name: str, wait: bool = True) -> Iterator[bool]:
    """Hold the claim of a name, among all the threads and processes that share the cache.

    It yields False only if `wait` is false and another holds the claim. It yields True without the claim if the cache
    cannot hold locks, or if it has given up waiting for a holder that is stopped or hung. A thread may claim a name
    that it already holds.
    """
    folder = cache_folder(BOOKKEEPING)
    byte = zlib.crc32(name.encode("utf-8", "surrogatepass")) >> 1
    lock = _Lock(folder / "claims", byte) if folder else None
    try:
        yield lock is None or lock.acquire(wait)
    finally:
        if lock:
            lock.release()


def find_or_make(name: str, find: Callable[[], T | None], make: Callable[[], T]) -> T:
    """What `find` gives, or else what `make` gives, which is to store it where `find` looks.

    Of many that ask at once, one makes it and the others wait. If they still find nothing, as when the disk is full or
    `make` raises an error, they all go on side by side. Taking turns would cost each the time of all before it.
    """
    if (found := find()) is not None:
        return found
    with claim(name, wait=False) as is_first:
        if is_first:
            return make() if (found := find()) is None else found
    with claim(name):
        pass
    return make() if (found := find()) is None else found


class _LockFile:
    """The file of claims, as this process has it open.

    Closing any descriptor of a file ends all of the process's locks on it, so its threads share one descriptor.
    """

    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self.holders: dict[int, int] = {}
        """The thread that holds each byte which this process has locked."""


_files: dict[Path, _LockFile] = {}
_mutex = threading.RLock()


def _forget_claims() -> None:
    """A forked child holds none of its parent's locks, and has none of its other threads."""
    global _mutex
    _mutex = threading.RLock()
    while _files:
        with suppress(OSError):
            os.close(_files.popitem()[1].descriptor)


system.at_fork(after_in_child=_forget_claims)


class _Lock:
    """One thread's attempt to lock one byte of a file."""

    def __init__(self, path: Path, byte: int) -> None:
        self._path, self._byte = path, byte
        self._held_in: _LockFile | None = None
        self._is_holder_stopped = False

    def acquire(self, wait: bool) -> bool:
        """Whether the thread may go on. It polls, since a blocking call can have no time limit."""
        deadline, pause = time.monotonic() + PATIENCE_SECONDS, _FIRST_PAUSE_SECONDS
        with suppress(OSError):  # The file system is read-only or full, or has no locks.
            while not self._try():
                if not wait:
                    return False
                if self._is_holder_stopped or time.monotonic() > deadline:
                    break
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        return True

    def release(self) -> None:
        with _mutex:
            if (file := self._held_in) and file is _files.get(self._path):  # In a forked child it is not.
                del file.holders[self._byte]
                with suppress(OSError):
                    system.lock_byte(file.descriptor, self._byte, locked=False)
                self._close_if_unused(file)

    def _try(self) -> bool:
        """Whether this thread has the lock now."""
        with _mutex:
            file = _files.get(self._path) or _files.setdefault(self._path, _LockFile(self._path))
            if self._byte in file.holders:
                return file.holders[self._byte] == threading.get_ident()
            try:
                if not system.lock_byte(file.descriptor, self._byte, locked=True):
                    self._is_holder_stopped = system.is_holder_stopped(file.descriptor, self._byte)
                    return False
                file.holders[self._byte], self._held_in = threading.get_ident(), file
                return True
            finally:
                self._close_if_unused(file)

    def _close_if_unused(self, file: _LockFile) -> None:
        if not file.holders:
            del _files[self._path]
            with suppress(OSError):
                os.close(file.descriptor)
