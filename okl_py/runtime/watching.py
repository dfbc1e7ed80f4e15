"""Lets a recording hold back the launches of a call, and a profile time them.

While either is open anywhere, every call takes the general path, which reports here.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, cast

from okl_py.diagnostics import LaunchError
from okl_py.runtime.drivers.base import Driver, View
from okl_py.runtime.drivers.launching import HeldLaunch, LoadedKernel, PendingTime, Shape


class LaunchTiming(NamedTuple):
    symbol: str
    queued: float
    reading: PendingTime


class HostCopy(NamedTuple):
    """Of a host array, which a call made by itself."""

    parameter: str
    inwards: bool
    nbytes: int
    start: float
    seconds: float


@dataclass
class KernelCall:
    """One call of a kernel."""

    driver: Driver
    name: str
    is_held: bool = False
    is_timed: bool = False
    start: float = 0
    end: float = 0
    timings: list[LaunchTiming] = field(default_factory=list)
    copies: list[HostCopy] = field(default_factory=list)
    # The rest is for a recording.
    launches: list[HeldLaunch] = field(default_factory=list)
    host_work: Callable[[], None] | None = None
    views: Sequence[View] = ()
    borrowed: list[Any] = field(default_factory=list)
    """Its arguments that have streams of their own: other libraries' arrays, or views of them."""
    tensors: list[Any] = field(default_factory=list)
    written: list[Any] = field(default_factory=list)
    """Those of `tensors` that it may write."""

    def on_host(self, work: Callable[[], None]) -> None:
        """Do something other than a launch, on a device that is the host."""
        if self.is_held:
            self.host_work = work
            return
        start = time.perf_counter()
        work()
        seconds = time.perf_counter() - start
        self.timings.append(LaunchTiming(self.name, start, lambda: seconds))

    @contextmanager
    def copying(self, parameter: str, inwards: bool, nbytes: int) -> Iterator[None]:
        if self.is_timed:  # Or the copy's time would hold that of the kernel before it.
            self.driver.finish(self.driver.current_stream())
        start = time.perf_counter()
        yield
        self.copies.append(HostCopy(parameter, inwards, nbytes, start, time.perf_counter() - start))


class Watcher(Protocol):
    def _watches(self, driver: Driver) -> bool: ...

    def _add(self, call: KernelCall) -> None: ...


class _ThreadState(threading.local):
    recording: Watcher | None = None
    call: KernelCall | None = None


watchers: list[Watcher] = []
"""Every recording and profile that is open. The fast path tests this very list."""
profiles: list[Watcher] = []
thread = _ThreadState()


def is_recording() -> bool:
    return thread.recording is not None


def initialize(fill: Callable[[], None]) -> None:
    """Give new memory its contents. If a recording holds that work back for its replays, do it now as well."""
    fill()
    if (recording := thread.recording) is not None:
        thread.recording = None
        try:
            fill()
        finally:
            thread.recording = recording


@contextmanager
def watched(driver: Driver, name: str) -> Iterator[KernelCall]:
    """Surrounds a call. One that fails is neither recorded nor counted."""
    if not watchers:
        yield KernelCall(driver, name)
        return
    recording = thread.recording
    if recording is not None and not recording._watches(driver):
        raise LaunchError("is of another device than the recording that is open")
    interested = [recording] if recording is not None else [each for each in profiles if each._watches(driver)]
    is_timed = recording is None and bool(interested) and driver.can_time()
    call = thread.call = KernelCall(driver, name, recording is not None, is_timed, time.perf_counter())
    try:
        yield call
    finally:
        thread.call, call.end = None, time.perf_counter()
    for watcher in interested:
        watcher._add(call)


def intercepted(function: LoadedKernel) -> LoadedKernel:
    """A stand-in through which this thread's call launches, if it is held or timed."""
    call = thread.call
    return cast(LoadedKernel, _Interceptor(function, call)) if call and (call.is_held or call.is_timed) else function


class _Interceptor:
    def __init__(self, function: LoadedKernel, call: KernelCall) -> None:
        self._function, self._call = function, call

    def run(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> None:
        function = self._function
        if block not in function.accepted:
            function.check(block)
        if self._call.is_held:
            self._call.launches.append((function, grid, block, arguments))
        else:
            self.run_timed(grid, block, arguments)

    def run_timed(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> PendingTime:
        queued, reading = time.perf_counter(), self._function.run_timed(grid, block, arguments)
        self._call.timings.append(LaunchTiming(self._function.entry.symbol, queued, reading))
        return reading
