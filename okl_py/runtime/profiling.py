"""`device.profile()` and OKL_PROFILE: the calls, time and hidden copies of each kernel."""

from __future__ import annotations

import atexit
import json
import os
import sys
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from okl_py.diagnostics import DeviceError
from okl_py.runtime import watching
from okl_py.runtime.drivers.base import Driver
from okl_py.runtime.watching import KernelCall, LaunchTiming

MOST_EVENTS = 200_000
"""The most events that a trace holds. The table counts every call nevertheless."""
_MOST_PENDING_TIMINGS = 256
"""Once more launches than this await their times, each call collects the times that are ready."""
_DEVICE_TRACK = 1 << 30
"""The id of the trace's row for the device. The other rows have the ids of threads, which are smaller."""


@dataclass
class KernelProfile:
    """One kernel's row of a profile."""

    calls: int = 0
    seconds: float = 0
    """The time that the kernel's launches took on the device."""
    copies: int = 0
    """How many times a host array was copied to the device or back."""
    copied_bytes: int = 0
    copy_seconds: float = 0
    variants: dict[str, float | None] = field(default_factory=dict)
    """The device kernels of the latest call, each with its measured gain over the nest as written, or None."""


class Profile:
    """Inside its `with`, every thread's calls on the device are counted and timed. `print` gives the table."""

    def __init__(self, driver: Driver | None) -> None:
        """With None for the driver, the profile watches every device."""
        self._driver = driver
        self._kernels: dict[str, KernelProfile] = {}
        self._pending: deque[tuple[str, LaunchTiming, Driver]] = deque()
        self._events: list[tuple[str, str, int, float, float, dict[str, Any]]] = []
        """The name, category, track, start, duration and details of each event. Times are in seconds."""
        self._origin = self._idle_from = time.perf_counter()
        self._lock = threading.Lock()

    def __enter__(self) -> Profile:
        if self in watching.profiles:
            raise DeviceError("this profile is open already")
        watching.profiles.append(self)
        watching.watchers.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        watching.watchers.remove(self)
        watching.profiles.remove(self)

    def _watches(self, driver: Driver) -> bool:
        return self._driver is None or driver.space is self._driver.space

    def _add(self, call: KernelCall) -> None:
        with self._lock:
            row, track = self._kernels.setdefault(call.name, KernelProfile()), threading.get_native_id()
            row.calls += 1
            row.variants = {timing.launch.symbol: timing.launch.gain for timing in call.timings} or row.variants
            self._note(call.name, "call", track, call.start, call.end - call.start)
            for copy in call.copies:
                row.copies += 1
                row.copied_bytes += copy.nbytes
                row.copy_seconds += copy.seconds
                name = f"copy {copy.parameter} to the {'device' if copy.inwards else 'host'}"
                self._note(name, "copy", track, copy.start, copy.seconds, bytes=copy.nbytes)
            self._pending += [(call.name, timing, call.driver) for timing in call.timings]
            if len(self._pending) > _MOST_PENDING_TIMINGS and call.is_timed:
                self._collect()

    def _note(self, name: str, category: str, track: int, start: float, seconds: float, **details: Any) -> None:
        if len(self._events) < MOST_EVENTS:
            self._events.append((name, category, track, start, seconds, details))

    def _collect(self) -> None:
        """Take the times of the launches that have ended.

        The device reports only durations. So the trace starts a launch when it was queued, or when the one before it
        ended, whichever is later.
        """
        while self._pending and (seconds := self._pending[0][1].launch.reading()) is not None:
            name, timing, _ = self._pending.popleft()
            self._kernels[name].seconds += seconds
            start = max(timing.queued, self._idle_from)
            self._idle_from = start + seconds
            self._note(name, "launch", _DEVICE_TRACK, start, seconds, symbol=timing.launch.symbol)

    @property
    def kernels(self) -> dict[str, KernelProfile]:
        """Each kernel's row by its name, the costliest first. This waits for launches that are still running."""
        with self._lock:
            self._collect()
            while self._pending:
                driver = self._pending[0][2]
                driver.finish(driver.current_stream())  # It raises if the device has failed, and no time will come.
                time.sleep(1e-4)  # The launch may be on another stream.
                self._collect()
            return dict(sorted(self._kernels.items(), key=lambda item: -item[1].seconds - item[1].copy_seconds))

    def __repr__(self) -> str:
        rows = [["kernel", "calls", "time (ms)", "each (us)", "host copies", "copied (MB)", "copying (ms)"]]
        for name, row in (kernels := self.kernels).items():
            times = f"{row.seconds * 1e3:.3f}", f"{row.seconds / row.calls * 1e6:.1f}"
            copies = str(row.copies), f"{row.copied_bytes / 1e6:.3f}", f"{row.copy_seconds * 1e3:.3f}"
            rows.append([name, str(row.calls), *times, *copies])
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows]
        variants = [_variants_of(name, row) for name, row in kernels.items()]
        if not any(variants):
            return "\n".join(lines)
        return "\n".join(f"{line}  {more}".rstrip() for line, more in zip(lines, ["variant", *variants], strict=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a trace in Chrome's JSON format, which Perfetto opens."""
        _, process = self.kernels, os.getpid()
        tracks = {track: f"calls of thread {track}" for _, _, track, *_ in self._events} | {_DEVICE_TRACK: "device"}
        events: list[dict[str, Any]] = [
            {"ph": "M", "name": "thread_name", "pid": process, "tid": track, "args": {"name": name}}
            for track, name in tracks.items()
        ]
        for name, category, track, start, seconds, details in self._events:
            begins, ends = (round((moment - self._origin) * 1e9) for moment in (start, start + seconds))
            times = {"ts": begins / 1000, "dur": (ends - begins) / 1000}
            events.append({"ph": "X", "name": name, "cat": category, "pid": process, "tid": track, **times})
            events[-1]["args"] = details
        Path(path).write_text(json.dumps({"traceEvents": events}))


def _variants_of(kernel: str, row: KernelProfile) -> str:
    """Such as `0_tuned_c (2.10x)`. A nest that runs as written, and was not measured, is not mentioned."""
    names = {symbol.removeprefix(f"_occa_{kernel}_"): gain for symbol, gain in row.variants.items() if symbol != kernel}
    return ", ".join(
        f"{name} ({gain:.2f}x)" if gain else name for name, gain in names.items() if gain or not name.isdigit()
    )


def follow_environment() -> None:
    """If OKL_PROFILE is set, profile the whole process and report at its exit."""
    if os.environ.get("OKL_PROFILE", "") not in ("", "0"):
        _profile_until_exit()


@cache
def _profile_until_exit() -> None:
    profile, process = Profile(None).__enter__(), os.getpid()

    @atexit.register
    def report() -> None:
        try:
            if os.getpid() == process and profile.kernels:  # A forked child has its parent's figures, and no device.
                print(profile, file=sys.stderr)
                profile.save(path := f"okl-profile-{process}.json")
                print(f"okl: the trace is in {path}", file=sys.stderr)
        except (OSError, DeviceError) as error:
            print(f"okl: cannot finish the profile: {error}", file=sys.stderr)
