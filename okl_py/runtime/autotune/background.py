"""The thread that gets a program's searches done, one at a time. It exists only while there is one to do.

Of all the processes that want one search, such as the ranks of an MPI job, the one that gets its claim starts a worker.
The others turn to their next search, and meanwhile take what that worker adds to the cache. If the claim becomes free
before the search is complete, one of them takes over.

A search runs on idle cores, of which there may be none. So one that is *urgent*, as it is when the program waits for
it, runs at the program's own priority, and the others stand back until it is done.
"""

from __future__ import annotations

import atexit
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from okl_py import system

_SECONDS_BETWEEN_LOOKS = 0.2
"""How long the thread rests when all its searches are with other processes."""


class Task(Protocol):
    @property
    def driver(self) -> object: ...

    @property
    def is_urgent(self) -> bool: ...

    def urge(self) -> None:
        """Make it urgent, and submit it if it was deferred."""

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
        self.deferred: weakref.WeakSet[Task] = weakref.WeakSet()
        """The tasks that are not worth starting yet, unless somebody waits for them."""
        self.is_served = False
        self.exit_lock = threading.Lock()
        self.is_exiting = False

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
            if not self.waiting:
                return None
            urgent = (at for at, reference in enumerate(self.waiting) if (task := reference()) and task.is_urgent)
            self.waiting.rotate(-next(urgent, 0))
            return self.waiting.popleft()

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


def defer(task: Task) -> None:
    with _queue.lock:
        _queue.deferred.add(task)


def submit(task: Task) -> None:
    queue = _queue
    with queue.lock:
        queue.deferred.discard(task)
        if task in queue.unfinished:
            return None
        try:
            if not queue.is_served:
                threading.Thread(target=queue.serve, name="okl-tuning", daemon=True).start()
        except RuntimeError:  # The interpreter is ending, or the system allows no more threads.
            return task.close()
        queue.is_served = True
        queue.waiting.append(weakref.ref(task))
        queue.unfinished.add(task)


def has_urgent_task() -> bool:
    with _queue.lock:
        return any(task.is_urgent for task in _queue.unfinished)


def wait_for(tasks: Sequence[Task]) -> None:
    for task in tasks:
        task.urge()
    for task in tasks:
        task.wait()


def wait_for_all(driver: object) -> None:
    with _queue.lock:
        tasks = [task for task in (*_queue.unfinished, *_queue.deferred) if task.driver is driver]
    wait_for(tasks)


@contextmanager
def ahead_of_exit() -> Iterator[bool]:
    """Keep the program from ending meanwhile, since a driver must not be torn down while a thread is inside it.

    It gives False if the program is ending already.
    """
    with _queue.exit_lock:
        yield not _queue.is_exiting


@atexit.register
def _begin_exit() -> None:
    _queue.is_exiting = True
    with _queue.exit_lock:
        pass


def _start_afresh() -> None:
    """A forked child has none of its parent's threads, so searches that were submitted give it no contenders."""
    global _queue
    inherited, _queue = _queue, _Queue()
    _queue.deferred = inherited.deferred
    for task in list(inherited.unfinished):
        task.close()


system.at_fork(after_in_child=_start_afresh)
