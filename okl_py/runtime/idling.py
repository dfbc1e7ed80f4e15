"""How much of the machine a worker may take from the program that it serves."""

from __future__ import annotations

import os

_MOST_THREADS = 4
_CORES_PER_THREAD = 4


def worker_threads() -> int:
    """How many runs of the backend's compiler a worker may have at a time."""
    return max(1, min(_MOST_THREADS, (os.cpu_count() or 1) // _CORES_PER_THREAD))
