"""What the runtime asks of a device kernel that a driver has loaded: to check a launch, and to make it."""

from __future__ import annotations

import math
import time
from abc import ABC
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

from okl_py.diagnostics import LaunchError, OklError
from okl_py.loadable import Entry

Shape = tuple[int, int, int]
"""The three sizes of a grid or of a block."""
Run = Callable[[Shape, Shape, Sequence[Any]], None]
"""Makes a launch, given its grid, its block and its arguments."""
PendingTime = Callable[[], float | None]
"""Gives the seconds that a launch took, or None if it has not ended yet. It never waits."""
InlineRun = tuple[str, dict[str, Any]]
"""A template of statements that launch and return, and the objects that it names.

Whoever pastes it into host code fills in a field for each object, and the launch's `{grid}`, `{block}` and `{values}`
as lists of expressions. `{arguments}` is the values as one tuple, and `{blocks}` is the product of the grid.
"""


class TimedLaunch(NamedTuple):
    """A launch of one device kernel, whose time is to come."""

    symbol: str
    reading: PendingTime
    gain: float | None = None
    """For a contender, its speed over that of the nest as written, once both have been timed at this size."""


class OpenChoice(Protocol):
    """The choice among a nest's contenders for one size of launch, as a recording sees it."""

    leader: int
    """The number of the contender that runs when no other has a turn."""
    is_final: bool

    @property
    def wants_turns(self) -> bool:
        """Whether launches of this size must now be made one by one, for the choice to come nearer."""


class RefusedLaunch(LaunchError):
    """The device would not take a launch, so nothing of it has run."""

    def within(self, context: str) -> OklError:
        """Give a plain `LaunchError`, since this class is only for the runtime's own use."""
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
    """A device kernel that a driver has loaded, and that is ready to be launched."""

    run: Run
    """Launches the kernel on the current stream, and checks the block first.

    It is an attribute so that a driver can supply a closure, which is quicker to call than a method.
    """

    def __init__(self, entry: Entry, capabilities: DeviceLimits) -> None:
        self.entry = entry
        self.capabilities = capabilities
        self.accepted: set[Shape] = set()
        """The blocks that are known to pass `check`."""

    def check(self, block: Shape) -> None:
        """Raise `RefusedLaunch` for a block that is beyond some limit. One that passes is remembered in `accepted`."""
        try:
            self.check_device(block)
            self.check_code(block)
        except LaunchError as error:
            raise RefusedLaunch(error.message) from None
        if len(self.accepted) < 4096:
            self.accepted.add(block)

    def check_device(self, block: Shape) -> None:
        """Refuse a block, or `@shared` data, that is beyond the device's limits."""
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
        """Refuse a block that is beyond the limits of the compiled code, such as those that its registers set."""

    def accepts_constant_block(self) -> bool:
        """Whether the kernel's block is constant and within the limits, so that no launch needs a check."""
        if self.entry.block is None:
            return False
        try:
            self.check_device(block := (self.entry.block[0], self.entry.block[1], self.entry.block[2]))
            self.check_code(block)
        except LaunchError:
            return False
        return True

    def run_timed(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> PendingTime:
        """Launch and time the kernel. Call this only while the driver `can_time`.

        This default reads the host's clock, and so suits only drivers whose launch has ended when `run` returns.
        """
        start = time.perf_counter()
        self.run(grid, block, arguments)
        seconds = time.perf_counter() - start
        return lambda: seconds

    def timed_launches(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> list[TimedLaunch]:
        """Launch, and time each of the driver's own kernels that this comes to."""
        return [TimedLaunch(self.entry.symbol, self.run_timed(grid, block, arguments))]

    def inline_run(self) -> InlineRun | None:
        """The statements that the fast path can have in the place of a call of `run`, if there are any."""
        return None

    def prepared(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> Callable[[], bytes | None]:
        """A function that makes one checked launch each time that it is called, for a recording.

        That function gives the message of a kernel that stopped early, or else None.
        """
        return partial(self.run, grid, block, arguments)

    def device_launches(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> Iterator[HeldLaunch]:
        """The launches of the driver's own kernels that one launch of this comes to."""
        yield self, grid, block, arguments

    def open_choices(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> Iterator[OpenChoice]:
        """The choices by which the `device_launches` of a launch may yet change."""
        return iter(())

    def resident(self, threads: int) -> int:
        """How many clusters, or blocks if there are none, the device holds at once."""
        return self.capabilities.compute_units

    def resources(self) -> dict[str, Any]:
        """What the compiled code uses, such as registers."""
        return {}


HeldLaunch = tuple[LoadedKernel, Shape, Shape, Sequence[Any]]
"""A launch that has been checked but not made: the kernel, and its grid, block and arguments."""
