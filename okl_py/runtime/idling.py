"""How a worker keeps out of the way of the program that it serves."""

from __future__ import annotations

import os
from contextlib import suppress

_MOST_THREADS = 4
_CORES_PER_THREAD = 4
_LOWEST_PRIORITY = 19


def give_way(process: int) -> None:
    """Let a process run only when a core is idle.

    It may then take any core, since it would never run on the one to which MPI has bound a busy rank.
    """
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, process, _LOWEST_PRIORITY)
    with suppress(OSError, AttributeError):
        os.sched_setscheduler(process, os.SCHED_IDLE, os.sched_param(0))
    with suppress(OSError, AttributeError):
        os.sched_setaffinity(process, range(os.cpu_count() or 1))


def worker_threads() -> int:
    """How many runs of the backend's compiler a worker may have at a time."""
    return max(1, min(_MOST_THREADS, (os.cpu_count() or 1) // _CORES_PER_THREAD))
