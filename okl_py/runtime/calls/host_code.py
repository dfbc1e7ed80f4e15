"""Runs a kernel's host code, and makes the launches that it asks for.

A call that is refused must change nothing, so every launch is checked before the first is made. The *first run* of the
host code checks the launches and holds them in a list, from which they are then made. Where that list will not do, a
*second run* makes each launch as the host code asks for it. Host code depends on its arguments alone, so it asks for
the same nests again, and its `printf` is silenced.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import islice
from types import CodeType, FunctionType
from typing import Any

from okl_py.backends import host
from okl_py.loadable import Loadable
from okl_py.runtime import watching
from okl_py.runtime.building.specializations import Specializations
from okl_py.runtime.calls import scratch
from okl_py.runtime.drivers.base import Driver
from okl_py.runtime.drivers.launching import HeldLaunch, LoadedKernel, RefusedLaunch, Shape

RequestedLaunch = tuple[str, Shape, Shape, Sequence[Any]]
"""What host code yields for a launch: the symbol of a device kernel, and its grid, block and arguments."""
LaunchGenerator = Callable[..., Iterator[RequestedLaunch]]
"""Host code as a generator, which takes the kernel's arguments."""
MOST_HELD_LAUNCHES = 4096


@lru_cache(maxsize=1024)
def compiled(source: str, filename: str) -> CodeType:
    """Generated Python, compiled once however many kernels have the same text."""
    return compile(source, filename, "exec")


class HostCode:
    """The host code of one kernel. `Autotuner` extends it for a kernel whose nests have contenders to choose from."""

    def __init__(
        self,
        driver: Driver,
        loadable: Loadable,
        functions: Mapping[str, LoadedKernel],
        specializations: Mapping[str, Specializations],
    ) -> None:
        self._functions, self._specializations = functions, specializations
        self._globals: dict[str, Any] = {
            "resident": lambda symbol, threads: functions[symbol].resident(threads),
            "scratch": partial(scratch.address, driver),
        }
        exec(compiled(loadable.launcher.source, f"<launcher of {loadable.name}>"), self._globals)
        self._code: CodeType = self._globals[loadable.launcher.name].__code__
        self._as_written = self._choosing_by(lambda nest, tiles: 0)
        self._first_run = self._as_written
        self._optional: Collection[str] = ()
        """The symbols of the device kernels that a call can do without, by running their nests as written."""
        self._guesses = 0
        """Counts the launches of first runs whose contender was not final. The second run chooses those anew.

        All threads share the count, so another thread's guess may cost a call a needless second run.
        """

    def _choosing_by(self, choose: Callable[[str, int], int]) -> LaunchGenerator:
        """The host code, in which `choose(nest, tiles)` gives the number of the contender to launch."""
        return FunctionType(self._code, self._globals | {"choose": choose})

    def launches(self, *arguments: Any) -> Iterator[RequestedLaunch]:
        """The launches that a call would ask for, with no contender. None of them is checked or made."""
        return self._as_written(*arguments)

    def fast_path_names(self) -> dict[str, Any]:
        """The global names that the host code needs when `Binder` pastes it into a function of its own."""
        return self._globals

    def run(self, arguments: Sequence[Any]) -> None:
        """Check every launch of a call, and then make them all."""
        held: list[HeldLaunch] = []
        guesses, lacks_an_optional = self._guesses, False
        for symbol, grid, block, values in self._first_run(*arguments):
            function = self._functions[symbol]
            try:
                # This test spares most launches the cost of a call.
                if symbol in self._specializations or block not in function.accepted or watching.watchers:
                    function = self._checked(symbol, block, values)
                if len(held) < MOST_HELD_LAUNCHES:
                    held.append((function, grid, block, values))
            except RefusedLaunch:
                if symbol not in self._optional:
                    raise
                lacks_an_optional = True
        made = 0
        if lacks_an_optional:
            self._check_as_written(arguments)
        elif guesses == self._guesses and len(held) < MOST_HELD_LAUNCHES:
            pending = iter(held)
            try:
                for function, grid, block, values in pending:
                    function.run(grid, block, values)
                return
            except RefusedLaunch:  # A driver may still refuse a grid, which no check looks at.
                if not self._optional:
                    raise
                made = len(held) - 1 - len(list(pending))
        with host.silenced():
            self._second_run(arguments, made)

    def _check_as_written(self, arguments: Sequence[Any]) -> None:
        """Check the launches that the second run falls back on when it has to do without an optional one."""
        with host.silenced():
            for symbol, _, block, values in self.launches(*arguments):
                self._checked(symbol, block, values)

    def _second_run(self, arguments: Sequence[Any], made: int) -> None:
        """Make each launch as the host code asks for it, but for the first `made`."""
        for symbol, grid, block, values in islice(self._as_written(*arguments), made, None):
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
