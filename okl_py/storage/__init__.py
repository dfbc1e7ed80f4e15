"""The files that okl_py keeps between runs: where they are, how processes share them, and when they go.

The cache has these folders. eviction.py bounds the first five, and never deletes from the others.

    kernels-v1      built kernels, and the OKL of derivatives
    contenders-v1   which contenders the search found for a kernel
    grammar-v1      the parser's tables
    digests-v1      the digests of compilers and of okl_py, so that each process need not read them
    run-v1          the libraries that `okl run` loads into a program
    tuning-v1       the results of `okl.tune`
    autotune-v1     the times of finished contests
    bookkeeping-v1  the file on which processes take locks, and a tally of the cache's size
"""

from okl_py.storage.claims import PATIENCE_SECONDS, claim, find_or_make
from okl_py.storage.eviction import mark_used
from okl_py.storage.folders import cache_folder, cache_root
from okl_py.storage.writing import write_atomically

__all__ = ["PATIENCE_SECONDS", "cache_folder", "cache_root", "claim", "find_or_make", "mark_used", "write_atomically"]
