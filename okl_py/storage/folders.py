"""Where okl_py keeps files between runs."""

from __future__ import annotations

import os
from pathlib import Path

from okl_py import system

BOOKKEEPING = "bookkeeping-v1"
"""The folder of the files by which processes share the cache."""


def cache_root() -> Path:
    if folder := os.environ.get("OKL_CACHE_DIR"):
        return Path(folder).expanduser().absolute()
    from platformdirs import user_cache_path

    return user_cache_path("okl_py", appauthor=False)


def cache_folder(name: str) -> Path | None:
    """A folder of the cache that only this user or root can write to, or None if there can be none.

    Cached files are code that will run, so a folder that others can write to is never used. One of root's may be that
    of an image, which was filled when the image was built. The folder may be read-only.
    """
    root = cache_root()
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / name).mkdir(mode=0o700, exist_ok=True)
        status = (root / name).stat()
    except OSError:
        return None
    return root / name if system.is_private(status) else None
