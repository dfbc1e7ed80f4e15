"""Lets a recording hold back the launches of a call, and a profile time them. Those two are the *watchers*.

While a watcher is open in any thread, every call takes the general path, which reports here.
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
from okl_py.runtime.drivers.launching import HeldLaunch, LoadedKernel, Shape, TimedLaunch


class LaunchTiming(NamedTuple):
    """A launch that a profile times. `queued` is when the host made it, by `time.perf_counter`."""

    launch: TimedLaunch
    queued: float


class HostCopy(NamedTuple):
    """A copy of a host array that a call made for an argument: to the device if `inwards`, or else back."""

    parameter: str
    inwards: bool
    nbytes: int
    start: float
    seconds: float


@dataclass
class KernelCall:
    """What the watchers learn of one call of a kernel. Its `start` and `end` are by `time.perf_counter`."""

    driver: Driver
    name: str
    is_held: bool = False
    """Whether a recording holds its launches back, so that none is made now."""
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
    """The arguments that another library may be using on a stream of its own."""
    tensors: list[Any] = field(default_factory=list)
    written: list[Any] = field(default_factory=list)
    """The tensors, among `tensors`, that the call may write."""

    def on_host(self, work: Callable[[], None]) -> None:
        """Do, or hold back, work that takes the place of a launch in a CPU mode, such as a fill by NumPy."""
        if self.is_held:
            self.host_work = work
            return
        start = time.perf_counter()
        work()
        seconds = time.perf_counter() - start
        self.timings.append(LaunchTiming(TimedLaunch(self.name, lambda: seconds), start))

    @contextmanager
    def copying(self, parameter: str, inwards: bool, nbytes: int) -> Iterator[None]:
        """Time the copy of a host array that is made inside."""
        if self.is_timed:  # Without this wait, the copy's time would include that of the kernel before it.
            self.driver.finish(self.driver.current_stream())
        start = time.perf_counter()
        yield
        self.copies.append(HostCopy(parameter, inwards, nbytes, start, time.perf_counter() - start))


class Watcher(Protocol):
    """A recording or a profile."""

    def _watches(self, driver: Driver) -> bool: ...

    def _add(self, call: KernelCall) -> None: ...


class _ThreadState(threading.local):
    """The recording that this thread has open, and the watched call that it is in."""

    recording: Watcher | None = None
    call: KernelCall | None = None


watchers: list[Watcher] = []
"""Every recording and profile that is open. The fast path keeps a reference to this list, so never rebind it."""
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
    """Make a call inside this, and the watchers are told of it. A call that fails is neither recorded nor counted."""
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
    """What this thread's call must launch through: a stand-in if the call is held or timed, or else `function`."""
    call = thread.call
    return cast(LoadedKernel, _Interceptor(function, call)) if call and (call.is_held or call.is_timed) else function


class _Interceptor:
    """Takes the place of a `LoadedKernel`, and holds back or times its launches."""

    def __init__(self, function: LoadedKernel, call: KernelCall) -> None:
        self._function, self._call = function, call

    def run(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> None:
        function = self._function
        if block not in function.accepted:
            function.check(block)
        if self._call.is_held:
            self._call.launches.append((function, grid, block, arguments))
        else:
            queued, launches = time.perf_counter(), function.timed_launches(grid, block, arguments)
            self._call.timings += [LaunchTiming(launch, queued) for launch in launches]
