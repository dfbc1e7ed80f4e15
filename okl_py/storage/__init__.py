"""The files that okl_py keeps between runs: where they are, how processes share them, and when they go.

A *claim* is the right of one thread, among all that share the cache, to build an entry while the others wait.
"""

from okl_py.storage.claims import PATIENCE_SECONDS, claim, find_or_make
from okl_py.storage.eviction import mark_used
from okl_py.storage.folders import cache_folder, cache_root
from okl_py.storage.writing import write_atomically

__all__ = ["PATIENCE_SECONDS", "cache_folder", "cache_root", "claim", "find_or_make", "mark_used", "write_atomically"]
