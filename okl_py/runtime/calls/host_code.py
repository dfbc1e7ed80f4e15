"""Runs a kernel's host code, and makes the launches that it asks for.

A call that is refused must change nothing, so every launch is checked before the first is made. The *first run* of the
host code checks the launches and holds them in a list, from which they are then made. If they are too many to hold, a
*second run* makes each launch as the host code asks for it. Host code depends on its arguments alone, so it asks for
the same nests again, and its `printf` is silenced.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from okl_py.backends import host
from okl_py.loadable import Loadable
from okl_py.runtime import watching
from okl_py.runtime.calls import scratch
from okl_py.runtime.calls.specializations import Specializations, SpecializedOrContested
from okl_py.runtime.drivers.base import Driver
from okl_py.runtime.drivers.launching import HeldLaunch, LoadedKernel, Shape
from okl_py.runtime.drivers.pasting import compiled

RequestedLaunch = tuple[str, Shape, Shape, Sequence[Any]]
"""What host code yields for a launch: the symbol of a device kernel, and its grid, block and arguments."""
MOST_HELD_LAUNCHES = 4096


class HostCode:
    """The host code of one kernel."""

    def __init__(
        self,
        driver: Driver,
        loadable: Loadable,
        functions: Mapping[str, LoadedKernel],
        specializations: Mapping[str, Specializations | SpecializedOrContested],
    ) -> None:
        self._functions, self._specializations = functions, specializations
        self.globals: dict[str, Any] = {
            "resident": lambda symbol, threads: functions[symbol].resident(threads),
            "scratch": partial(scratch.address, driver),
        }
        """The names that the host code needs, also when `Binder` pastes it into a function of its own."""
        exec(compiled(loadable.launcher.source, f"<launcher of {loadable.name}>"), self.globals)
        self.launches: Callable[..., Iterator[RequestedLaunch]] = self.globals[loadable.launcher.name]
        """Given a call's arguments, it yields the launches that the call asks for. None is checked or made."""

    def run(self, arguments: Sequence[Any]) -> None:
        """Check every launch of a call, and then make them all."""
        held: list[HeldLaunch] = []
        for symbol, grid, block, values in self.launches(*arguments):
            function = self._functions[symbol]
            # This test spares most launches the cost of a call.
            if symbol in self._specializations or block not in function.accepted or watching.watchers:
                function = self._checked(symbol, block, values)
            if len(held) < MOST_HELD_LAUNCHES:
                held.append((function, grid, block, values))
        if len(held) < MOST_HELD_LAUNCHES:
            for function, grid, block, values in held:
                function.run(grid, block, values)
            return
        with host.silenced():
            for symbol, grid, block, values in self.launches(*arguments):
                self._checked(symbol, block, values).run(grid, block, values)

    def _checked(self, symbol: str, block: Shape, values: Sequence[Any]) -> LoadedKernel:
        """The loaded kernel that serves a launch. This raises `RefusedLaunch` if it cannot take the block."""
        if symbol in self._specializations:
            function = self._specializations[symbol].select(block, values)
        else:
            function = self._functions[symbol]
        if block not in function.accepted:
            function.check(block)
        return watching.intercepted(function) if watching.watchers else function
