"""The thread that gets a program's searches done, one at a time. It exists only while there is one to do.

Of all the processes that want one search, such as the ranks of an MPI job, the one that gets its claim starts a worker.
The others turn to their next search, and meanwhile take what that worker adds to the cache. If the claim becomes free
before the search is complete, one of them takes over.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections import deque
from contextlib import suppress
from typing import Protocol

_SECONDS_BETWEEN_LOOKS = 0.2
"""How long the thread rests when all its searches are with other processes."""


class Task(Protocol):
    @property
    def driver(self) -> object: ...

    def advance(self) -> bool:
        """Do what can be done without waiting for another process, and say whether that was all. It raises nothing."""

    def close(self) -> None:
        """Nothing more will be done for it."""

    def wait(self) -> None: ...


class _Queue:
    """It refers to its tasks weakly, since the search for a kernel that is gone need not start."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.waiting: deque[weakref.ref[Task]] = deque()
        self.unfinished: weakref.WeakSet[Task] = weakref.WeakSet()
        self.is_served = False

    def serve(self) -> None:
        blocked = 0
        while reference := self._next():
            if self._advanced(reference):
                blocked = 0
            elif (blocked := blocked + 1) >= len(self.waiting):
                time.sleep(_SECONDS_BETWEEN_LOOKS)
                blocked = 0

    def _next(self) -> weakref.ref[Task] | None:
        with self.lock:
            self.is_served = bool(self.waiting)
            return self.waiting.popleft() if self.waiting else None

    def _advanced(self, reference: weakref.ref[Task]) -> bool:
        """Whether a task is done with. If not, it goes to the back."""
        if (task := reference()) is None:
            return True
        is_done = task.advance()
        with self.lock:
            self.unfinished.discard(task) if is_done else self.waiting.append(reference)
        if is_done:
            task.close()
        return is_done


_queue = _Queue()


def submit(task: Task) -> None:
    queue = _queue
    with queue.lock:
        try:
            if not queue.is_served:
                threading.Thread(target=queue.serve, name="okl-tuning", daemon=True).start()
        except RuntimeError:  # The interpreter is ending, or the system allows no more threads.
            return task.close()
        queue.is_served = True
        queue.waiting.append(weakref.ref(task))
        queue.unfinished.add(task)


def hurry(task: Task) -> None:
    """Let a task be the next, if it has not begun."""
    with _queue.lock, suppress(ValueError):
        _queue.waiting.remove(reference := weakref.ref(task))
        _queue.waiting.appendleft(reference)


def wait_for_all(driver: object) -> None:
    with _queue.lock:
        tasks = [task for task in _queue.unfinished if task.driver is driver]
    for task in tasks:
        task.wait()


def _start_afresh() -> None:
    """A forked child has none of its parent's threads, so its inherited kernels get no more contenders."""
    global _queue
    inherited, _queue = _queue, _Queue()
    for task in list(inherited.unfinished):
        task.close()


os.register_at_fork(after_in_child=_start_afresh)
