"""Keeps the cache within its size, by deleting the entries that were used least recently.

Measuring the cache means a visit to every file. So each writer only adds to a tally, and the one that takes the tally
past the limit sweeps: it measures, deletes enough that the next sweep is far off, and corrects the tally. The tally is
the length of a file, with a byte for each page of the disk, since processes can append to a file with no lock.

Readers take no lock either. They check what they have read, and an entry that has gone is an ordinary miss.
"""

from __future__ import annotations

import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from okl_py import system
from okl_py.diagnostics import OklError
from okl_py.storage.claims import claim
from okl_py.storage.folders import BOOKKEEPING, cache_folder, cache_root

DEFAULT_SIZE = "1G"
_KERNELS, _LIBRARIES = "kernels-v1", "run-v1"
_BOUNDED = (_KERNELS, _LIBRARIES, "contenders-v1", "grammar-v1", "digests-v1")
"""The folders whose entries can be made again. Those of stored results, such as `tuning-v1`, are not among them."""
_PAGE_BYTES = 4096
"""A file or a folder is taken to fill a whole number of these."""
_SHARE_KEPT = 0.8
"""The part of the limit that a sweep leaves filled."""
_DRAFT_SECONDS = 3600
"""A draft that is older than this has been abandoned."""
_LIBRARY_SECONDS = 30 * 24 * 3600
"""For so long after `okl run` has named a library, a queued job or another node may still come to load it."""


def size_limit() -> int:
    """The most bytes that the cache may take."""
    text = os.environ.get("OKL_CACHE_SIZE") or DEFAULT_SIZE
    size = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([KMGT])I?)?B?", text.strip().upper(), re.ASCII)
    if not size or not float(size[1]):
        raise OklError(f"OKL_CACHE_SIZE must be a size above zero, such as 500M or 2G, and not {text!r}")
    return int(float(size[1]) * (1 << 10 * " KMGT".index(size[2] or " ")))


def is_bounded(path: Path) -> bool:
    return any(folder.name in _BOUNDED and folder.parent == cache_root() for folder in path.parents)


def mark_used(entry: Path) -> None:
    """Put an entry last in line for eviction. The time of its last use is kept as that of its modification."""
    with suppress(OSError):
        os.utime(entry)


def make_room(sizes: Iterable[int]) -> None:
    """Count files of so many bytes, which are about to be written, and evict if they would not fit."""
    limit, wanted = size_limit() // _PAGE_BYTES, sum(map(_pages, sizes))
    if (folder := cache_folder(BOOKKEEPING)) is None:
        return
    with suppress(OSError), open(folder / "tally", "ab", buffering=0) as tally:
        is_unmeasured = tally.tell() == 0
        tally.write(bytes(wanted))
        if not is_unmeasured and tally.tell() <= limit:
            return
        with claim("eviction"):
            before = tally.seek(0, os.SEEK_END)
            if is_unmeasured or before > limit:  # Otherwise another process has just swept.
                left = _sweep(int(limit * _SHARE_KEPT) - wanted)
                added_meanwhile = max(0, tally.seek(0, os.SEEK_END) - before)
                tally.truncate(left + wanted + added_meanwhile)


def remove(path: Path) -> None:
    """Delete a file or a folder, as far as that can be done."""
    import shutil

    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


class _Entry(NamedTuple):
    last_use: float
    path: Path
    pages: int

    @property
    def is_draft(self) -> bool:
        return self.path.name.startswith(".")

    def is_older_than(self, seconds: float) -> bool:
        return time.time() - self.last_use > seconds


def _sweep(most_pages: int) -> int:
    """Delete abandoned drafts, and then entries until so many pages are left. Gives the number that are."""
    entries = sorted(_entries(), key=lambda entry: (not entry.is_draft, entry.last_use))
    left = sum(entry.pages for entry in entries)
    for entry in entries:
        if (entry.is_draft or left > most_pages) and not _is_needed(entry) and _evict(entry):
            left -= entry.pages
    return left


def _entries() -> Iterator[_Entry]:
    """Each of our names has a digest in it. Other files are left alone, in case OKL_CACHE_DIR names a user's folder."""
    for name in _BOUNDED:
        if not os.path.isdir(cache_root() / name) or (folder := cache_folder(name)) is None:
            continue
        for path in _children(folder):
            if not re.search("[0-9a-f]{8}", path.name):
                continue
            inner = _children(path) if name == _KERNELS else []  # A request's folder has an entry for each input.
            for each in inner or [path]:
                with suppress(OSError):
                    yield _Entry(each.lstat().st_mtime, each, _pages_under(each) + (1 if inner else 0))


def _children(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [] if folder.is_symlink() and folder.name not in _BOUNDED else list(folder.iterdir())
    return []


def _pages(size: int) -> int:
    return max(1, -(-size // _PAGE_BYTES))


def _pages_under(path: Path) -> int:
    status = path.lstat()
    return 1 + sum(map(_pages_under, path.iterdir())) if stat.S_ISDIR(status.st_mode) else _pages(status.st_size)


def _is_needed(entry: _Entry) -> bool:
    """Whether a process may depend on an entry's staying where it is."""
    if entry.is_draft:
        return not entry.is_older_than(_DRAFT_SECONDS)
    if entry.path.parent.name == _LIBRARIES:
        return not entry.is_older_than(_LIBRARY_SECONDS) or _is_preloaded(entry.path)
    return False


def _is_preloaded(library: Path) -> bool:
    """Whether a process of this machine runs under a library of `okl run`.

    Such a process has the loader mapped. The name of the library that the loader will open ends in the same key.
    """
    return system.is_mapped(library.name.rpartition("-")[2])


def _evict(entry: _Entry) -> bool:
    """Delete an entry, unless it has been used since the sweep saw it."""
    with suppress(OSError):
        if entry.path.lstat().st_mtime != entry.last_use:
            return False
        remove(entry.path)
        if entry.path.parent.name not in _BOUNDED:
            entry.path.parent.rmdir()
    return not os.path.lexists(entry.path)
