"""What the runtime asks of a device kernel that a driver has loaded: to check a launch, and to make it."""

from __future__ import annotations

import math
import time
from abc import ABC
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from okl_py.diagnostics import LaunchError, OklError
from okl_py.loadable import Entry

Shape = tuple[int, int, int]
Run = Callable[[Shape, Shape, Sequence[Any]], None]
PendingTime = Callable[[], float | None]
"""Gives the seconds that a launch took, or None if it has not ended. It never waits."""


class RefusedLaunch(LaunchError):
    """The device would not take a launch, so nothing of it has run."""

    def within(self, context: str) -> OklError:
        return LaunchError(f"{context}: {self.message}")


@dataclass(frozen=True)
class DeviceLimits:
    """What a device can do. None stands for no limit."""

    max_block_threads: int | None = None
    max_block_dims: tuple[int, ...] | None = None
    max_shared_bytes: int | None = None
    compute_units: int = 1
    clusters: bool = False


class LoadedKernel(ABC):
    """A device kernel, loaded."""

    run: Run
    """Launch it on the current stream, checking the block first."""

    def __init__(self, entry: Entry, capabilities: DeviceLimits) -> None:
        self.entry = entry
        self.capabilities = capabilities
        self.accepted: set[Shape] = set()

    def check(self, block: Shape) -> None:
        """Refuse a launch that is beyond some limit. Blocks that pass are remembered in `accepted`."""
        try:
            self.check_device(block)
            self.check_code(block)
        except LaunchError as error:
            raise RefusedLaunch(error.message) from None
        if len(self.accepted) < 4096:
            self.accepted.add(block)

    def check_device(self, block: Shape) -> None:
        limits, threads, shared = self.capabilities, math.prod(block), self.entry.shared_bytes
        if threads > (limits.max_block_threads or 2**31 - 1):
            limit = limits.max_block_threads or 2**31 - 1
            raise LaunchError(f"the block has {threads} threads, but this device allows {limit}")
        for axis, size, most in zip("xyz", block, limits.max_block_dims or (), strict=False):
            if size > most:
                raise LaunchError(f"the block has {size} threads along {axis}, but this device allows {most}")
        if shared > (limits.max_shared_bytes or shared):
            raise LaunchError(f"@shared takes {shared} bytes, but this device allows {limits.max_shared_bytes}")

    def check_code(self, block: Shape) -> None:  # noqa: B027
        """Limits that depend on the compiled code."""

    def accepts_constant_block(self) -> bool:
        """Whether its block is constant and within the limits, so that no launch needs a check."""
        if self.entry.block is None:
            return False
        try:
            self.check_device(block := (self.entry.block[0], self.entry.block[1], self.entry.block[2]))
            self.check_code(block)
        except LaunchError:
            return False
        return True

    def run_timed(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> PendingTime:
        """As `run`, if the driver `can_time`. This form is for launches that have ended when `run` returns."""
        start = time.perf_counter()
        self.run(grid, block, arguments)
        seconds = time.perf_counter() - start
        return lambda: seconds

    def inline_run(self) -> tuple[str, dict[str, Any]] | None:
        """Statements that do what `run` does and return, and the objects that they name.

        The binder fills in `{grid}`, `{block}`, `{values}`, and a field for each object.
        """
        return None

    def prepared(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> Callable[[], bytes | None]:
        """What makes a launch that has been checked, any number of times. It may give a stopped kernel's message."""
        return partial(self.run, grid, block, arguments)

    def resident(self, threads: int) -> int:
        """How many clusters, or blocks if there are none, the device holds at once."""
        return self.capabilities.compute_units

    def resources(self) -> dict[str, Any]:
        """What the compiled code uses, such as registers."""
        return {}


HeldLaunch = tuple[LoadedKernel, Shape, Shape, Sequence[Any]]
"""With its grid, block and arguments."""
