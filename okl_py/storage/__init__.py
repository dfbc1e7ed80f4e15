"""The files that okl_py keeps between runs: where they are, and how processes share them."""

from okl_py.storage.claims import PATIENCE_SECONDS, claim, find_or_make
from okl_py.storage.folders import cache_folder, cache_root, write_atomically

__all__ = ["PATIENCE_SECONDS", "cache_folder", "cache_root", "claim", "find_or_make", "write_atomically"]
