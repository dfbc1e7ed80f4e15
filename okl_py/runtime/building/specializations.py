"""Run-time specialisation: a binary of its own for each shape of block that a device kernel meets."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from okl_py.loadable import Loadable, Specialization
from okl_py.runtime import cache
from okl_py.runtime.building import builds
from okl_py.runtime.drivers.launching import HeldLaunch, LoadedKernel, PendingTime, Shape

MOST_SPECIALIZATIONS = 16
"""The most binaries that are built for one device kernel. Further shapes run the generic binary."""


class SpecializedNest(LoadedKernel):
    """Stands in for a generic device kernel. Its own host code chooses among its variants, and sizes their launches."""

    def __init__(self, block: Shape, loadable: Loadable, variants: Sequence[LoadedKernel]) -> None:
        super().__init__(replace(variants[0].entry, block=list(block)), variants[0].capabilities)
        self._variants = {variant.entry.symbol: variant for variant in variants}
        self._info = loadable.info[0]
        names: dict[str, Any] = {"resident": lambda symbol, threads: self._variants[symbol].resident(threads)}
        exec(compile(loadable.launcher.source, f"<launcher of {self.entry.symbol}>", "exec"), names)
        self._host_code = names[loadable.launcher.name]
        self.run = self._run

    def device_launches(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> Iterator[HeldLaunch]:
        for symbol, own_grid, own_block, values in self._host_code(*arguments):
            yield self._variants[symbol], own_grid, own_block, values

    def _run(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> None:
        if block not in self.accepted:
            self.check(block)
        for symbol, own_grid, own_block, values in self._host_code(*arguments):
            self._variants[symbol].run(own_grid, own_block, values)

    def check_code(self, block: Shape) -> None:
        for variant in self._variants.values():
            x, y, z = variant.entry.block or block
            variant.check((x, y, z))

    def run_timed(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> PendingTime:
        times = [launch[0].run_timed(*launch[1:]) for launch in self.device_launches(grid, block, arguments)]

        def total() -> float | None:
            seconds = [time() for time in times]
            return None if None in seconds else sum(filter(None, seconds))

        return total

    def prepared(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> Callable[[], bytes | None]:
        launches = [each[0].prepared(*each[1:]) for each in self.device_launches(grid, block, arguments)]
        return lambda: next(filter(None, (launch() for launch in launches)), None)

    def resources(self) -> dict[str, Any]:
        """What the nest as written uses, and what the steps have made of it, as `kernel.info` has it for a nest."""
        steps = {key: self._info[key] for key in ("optimizations", "alternatives")}
        return self._variants[self.entry.symbol].resources() | steps


class Specializations:
    """The specialised binaries of one device kernel whose block depends on its arguments."""

    def __init__(self, request: builds.BuildRequest, inputs: cache.Inputs, generic: LoadedKernel) -> None:
        self.built: list[LoadedKernel] = []
        self._request, self._inputs, self._generic = request, inputs, generic
        self._deciders = generic.entry.deciders or []
        """The positions of the arguments from which the block is computed."""
        self._chosen: dict[tuple[Any, ...], LoadedKernel] = {}
        """What `select` has answered, by the block and the values of the deciding arguments."""
        self._lock = threading.Lock()

    def run(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> None:
        self.select(block, arguments).run(grid, block, arguments)

    def select(self, block: Shape, arguments: Sequence[Any]) -> LoadedKernel:
        """The binary for this block and these values, which `specialize` builds now; or else the generic one."""
        if not self.built and not self._request.options.specialize:
            return self._generic
        key = (block, *[arguments[at] for at in self._deciders])
        if (function := self._chosen.get(key)) is None:
            with self._lock:
                function = next((built for built in self.built if _serves(built, block, arguments)), None)
                if function is None and self._request.options.specialize:
                    function = self._build(block, tuple((at, int(arguments[at])) for at in self._deciders))
                function = function or self._generic
                if len(self._chosen) < 64 * MOST_SPECIALIZATIONS:
                    self._chosen[key] = function
        return function

    def hint(self, block: Shape) -> None:
        """Build the binary for a block ahead of its first launch."""
        with self._lock:
            if not any(tuple(built.entry.block or ()) == block for built in self.built):
                self._build(block, None)
                self._chosen.clear()

    def _build(self, block: Shape, values: tuple[tuple[int, int], ...] | None) -> LoadedKernel | None:
        limit = self._generic.capabilities.max_block_threads
        if len(self.built) >= MOST_SPECIALIZATIONS or math.prod(block) > (limit or math.inf):
            return None
        if not cache.is_current(self._inputs):  # A specialization must not be of a newer source than the kernel.
            return None
        built = builds.build(self._request, Specialization(self._generic.entry.symbol, block, values))
        if built.inputs != self._inputs:
            return None
        variants = self._request.driver.load(built.binary, built.loadable.entries)
        self.built.append(SpecializedNest(block, built.loadable, variants))
        return self.built[-1]


def _serves(function: LoadedKernel, block: Shape, arguments: Sequence[Any]) -> bool:
    """Whether a specialised binary was built for this block, and for the values that these arguments have."""
    entry = function.entry
    return tuple(entry.block or ()) == block and all(arguments[at] == value for at, value in entry.folded or ())
