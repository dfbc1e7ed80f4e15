"""The OpenMP runtime, which the whole process shares: how its threads wait, and what a fork does to them."""

from __future__ import annotations

import ctypes
import os
import re
import threading
from contextlib import suppress

from okl_py import system

_RUNTIME = re.compile(rb"[\0/](lib[gi]?omp5?[.\d]*\.(?:so|dylib)[.\d]*)\0")
"""Finds the OpenMP runtime, GCC's, LLVM's or Intel's, among the libraries that a binary needs."""
_CHOICES = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME", "KMP_LIBRARY")
"""The variables through which a user chooses how threads wait."""
_PAUSE_SOFT = 1
"""The value of `omp_pause_soft`."""
_started: set[bytes] = set()
_lock = threading.Lock()


def load(path: str, binary: bytes) -> ctypes.CDLL:
    """Load a library. An OpenMP runtime that comes with it stays loaded, since its idle threads run its code."""
    library = _load_with_passive_threads(path, binary)
    if hasattr(library, "omp_get_max_threads"):
        system.loaded_library(system.library_with(library.omp_get_max_threads))
    return library


def _load_with_passive_threads(path: str, binary: bytes) -> ctypes.CDLL:
    """If the library starts an OpenMP runtime, its threads wait asleep, unless the user has chosen.

    By default a waiting thread spins for milliseconds, and so keeps the one that it waits for off a busy core.
    """
    runtime = _RUNTIME.search(binary)
    if runtime is None or runtime[1] in _started or any(name in os.environ for name in _CHOICES):
        return ctypes.CDLL(path)
    with _lock:
        os.putenv("OMP_WAIT_POLICY", "passive")  # A runtime takes it from the environment alone, and only once.
        try:
            library = ctypes.CDLL(path)
            library.omp_get_max_threads()  # LLVM's runtime reads it at its first call.
        finally:
            os.unsetenv("OMP_WAIT_POLICY")
        _started.add(runtime[1])
    return library


def _dismiss_threads() -> None:
    """End the threads of GCC's runtime before a fork, since the child would wait for threads that it does not have.

    Parent and child both start new ones when they need them.
    """
    with suppress(OSError, AttributeError):
        system.loaded_library(system.GNU_OPENMP).omp_pause_resource_all(_PAUSE_SOFT)


system.at_fork(before=_dismiss_threads)
