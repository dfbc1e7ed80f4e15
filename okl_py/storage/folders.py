"""Where okl_py keeps files between runs, and how it writes one safely."""

from __future__ import annotations

import os
import stat
from pathlib import Path

BOOKKEEPING = "bookkeeping-v1"
"""The folder of the files by which processes share the cache."""


def cache_root() -> Path:
    if folder := os.environ.get("OKL_CACHE_DIR"):
        return Path(folder).expanduser().absolute()
    from platformdirs import user_cache_path

    return user_cache_path("okl_py")


def cache_folder(name: str) -> Path | None:
    """A folder of the cache that only this user can write to, or None if there can be none.

    Cached files are code that will run, so a folder that others can write to is never used.
    """
    root = cache_root()
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / name).mkdir(mode=0o700, exist_ok=True)
        status = (root / name).stat()
    except OSError:
        return None
    private = status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return root / name if private else None


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file so that a reader, or a crash, sees all of the old content or all of the new."""
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
