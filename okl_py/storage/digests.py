"""Digests of content, of which the cache's keys are made.

No key depends on a file's times, so the cache outlives a reinstall, a copy, or an image that rounds them.
"""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress

from okl_py import system
from okl_py.storage.eviction import mark_used
from okl_py.storage.folders import cache_folder
from okl_py.storage.writing import write_atomically

FOLDER = "digests-v1"
_SECOND_NS = 10**9
_SETTLED_NS = 2 * _SECOND_NS
"""A file that changed more recently than this could change again within one tick of its file system's clock."""
_known: dict[str, str] = {}
"""The digests of contents that this process has worked out, by the digest of the files' stamps."""


def digest(data: bytes | str) -> str:
    return hashlib.sha256(data if isinstance(data, bytes) else data.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def digest_of_files(paths: Sequence[str]) -> str:
    """The digest of what some files hold, in their order. Their names and times have no part in it.

    A compiler may have a hundred megabytes, so the answer is remembered under a stamp of each file. That includes the
    time of its last change of status, which every write advances and no program can set. An image's file system makes
    that time up, in whole seconds, and so two images may have one stamp for two contents. An answer under such a stamp
    is not passed on to other processes.
    """
    now, statuses = time.time_ns(), [os.stat(path) for path in paths]
    changes = list(map(system.last_change_ns, statuses))
    if any(abs(now - change) < _SETTLED_NS for change in changes):
        return _read(paths)
    stamp = digest(repr((paths, [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses])))
    if stamp not in _known:
        are_times_real = all(change % _SECOND_NS for change in changes)
        _known[stamp] = _recall_or_read(stamp, paths) if are_times_real else _read(paths)
    return _known[stamp]


def _recall_or_read(stamp: str, paths: Sequence[str]) -> str:
    """The stamp's file holds the answer and a checksum."""
    if (folder := cache_folder(FOLDER)) is None:
        return _read(paths)
    with suppress(OSError, ValueError):
        answer, checksum = (folder / stamp).read_bytes().decode().split()
        if checksum == digest(stamp + answer):
            mark_used(folder / stamp)
            return answer
    answer = _read(paths)
    with suppress(OSError):
        write_atomically(folder / stamp, f"{answer} {digest(stamp + answer)}".encode())
    return answer


def _read(paths: Sequence[str]) -> str:
    whole = hashlib.sha256()
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            while data := file.read(1 << 16):
                whole.update(data)
            whole.update(b"\0%d\0" % file.tell())
    return whole.hexdigest()[:32]
