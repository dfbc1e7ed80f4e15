"""Runs a kernel's host code, and the launches that it asks for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from types import CodeType
from typing import Any

from okl_py.backends import host
from okl_py.loadable import Loadable
from okl_py.runtime import watching
from okl_py.runtime.building.specializations import Specializations
from okl_py.runtime.calls import scratch
from okl_py.runtime.drivers.base import Driver
from okl_py.runtime.drivers.launching import LoadedKernel, Shape

RequestedLaunch = tuple[str, Shape, Shape, Sequence[Any]]
MOST_HELD_LAUNCHES = 4096


@lru_cache(maxsize=1024)
def compiled(source: str, filename: str) -> CodeType:
    return compile(source, filename, "exec")


class HostCode:
    def __init__(
        self,
        driver: Driver,
        loadable: Loadable,
        functions: Mapping[str, LoadedKernel],
        specializations: Mapping[str, Specializations],
    ) -> None:
        self._functions, self._specializations = functions, specializations
        self.module: dict[str, Any] = {"resident": lambda symbol, threads: functions[symbol].resident(threads)}
        self.module["scratch"] = partial(scratch.address, driver)
        exec(compiled(loadable.launcher.source, f"<launcher of {loadable.name}>"), self.module)
        self.launches: Callable[..., Iterator[RequestedLaunch]] = self.module[loadable.launcher.name]

    def run(self, arguments: Sequence[Any]) -> None:
        """Check every launch before the first runs, so that a refused call changes nothing."""
        launches, held = self.launches(*arguments), []
        for symbol, grid, block, values in launches:
            held.append((self.checked(symbol, block, values), grid, block, values))
            if len(held) == MOST_HELD_LAUNCHES:
                return self._run_many(launches, arguments)
        for function, grid, block, values in held:
            function.run(grid, block, values)

    def _run_many(self, unchecked: Iterator[RequestedLaunch], arguments: Sequence[Any]) -> None:
        """Hold no launch. Host code depends on its arguments alone, so a second run gives the same launches."""
        for symbol, _, block, values in unchecked:
            self.checked(symbol, block, values)
        with host.silenced():
            for symbol, grid, block, values in self.launches(*arguments):
                self.checked(symbol, block, values).run(grid, block, values)

    def checked(self, symbol: str, block: Shape, values: Sequence[Any]) -> LoadedKernel:
        """The function that serves a launch, once it has accepted the block."""
        specializations = self._specializations.get(symbol)
        function = specializations.select(block, values) if specializations else self._functions[symbol]
        if block not in function.accepted:
            function.check(block)
        return watching.intercepted(function) if watching.watchers else function
