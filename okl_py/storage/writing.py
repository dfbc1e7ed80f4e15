"""Writes a file so that no reader sees half of it."""

from __future__ import annotations

import os
from pathlib import Path

from okl_py.storage import eviction


def draft_for(path: Path) -> Path:
    """A hidden name beside a file or a folder, under which to write it. Eviction clears away abandoned ones."""
    return path.with_name(f".{path.name}.{os.urandom(6).hex()}")


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file so that a reader, or a crash, sees all of the old content or all of the new.

    In a folder whose entries can be evicted, the file counts towards the cache's size.
    """
    if eviction.is_bounded(path):
        eviction.make_room([len(data)])
    draft = draft_for(path)
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
