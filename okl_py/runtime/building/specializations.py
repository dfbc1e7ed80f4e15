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
from okl_py.runtime.drivers.base import Function, Reading, Shape

MOST_SPECIALIZATIONS = 16
"""For each device kernel. Further shapes run the generic binary."""


class SpecializedNest(Function):
    """Stands in for a generic device kernel. Its own host code chooses among its variants, and sizes their launches."""

    def __init__(self, block: Shape, loadable: Loadable, variants: Sequence[Function]) -> None:
        super().__init__(replace(variants[0].entry, block=list(block)), variants[0].capabilities)
        self._variants = {variant.entry.symbol: variant for variant in variants}
        self._info = loadable.info[0]
        names: dict[str, Any] = {"resident": lambda symbol, threads: self._variants[symbol].resident(threads)}
        exec(compile(loadable.launcher.source, f"<launcher of {self.entry.symbol}>", "exec"), names)
        self._host_code = names[loadable.launcher.name]
        self.run = self._run

    def _launches(self, arguments: Sequence[Any]) -> Iterator[tuple[Function, tuple[Shape, Shape, Sequence[Any]]]]:
        for symbol, grid, block, values in self._host_code(*arguments):
            yield self._variants[symbol], (grid, block, values)

    def _run(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> None:
        if block not in self.accepted:
            self.check(block)
        for symbol, own_grid, own_block, values in self._host_code(*arguments):
            self._variants[symbol].run(own_grid, own_block, values)

    def check_code(self, block: Shape) -> None:
        for variant in self._variants.values():
            x, y, z = variant.entry.block or block
            variant.check((x, y, z))

    def run_timed(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> Reading:
        readings = [variant.run_timed(*launch) for variant, launch in self._launches(arguments)]

        def total() -> float | None:
            seconds = [reading() for reading in readings]
            return None if None in seconds else sum(filter(None, seconds))

        return total

    def prepared(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> Callable[[], bytes | None]:
        launches = [variant.prepared(*launch) for variant, launch in self._launches(arguments)]
        return lambda: next(filter(None, (launch() for launch in launches)), None)

    def resources(self) -> dict[str, Any]:
        """What the nest as written uses, and what the steps have made of it, as `kernel.info` has it for a nest."""
        steps = {key: self._info[key] for key in ("optimizations", "alternatives")}
        return self._variants[self.entry.symbol].resources() | steps


class Specializations:
    def __init__(self, request: builds.Request, inputs: cache.Inputs, generic: Function) -> None:
        self.built: list[Function] = []
        self._request, self._inputs, self._generic = request, inputs, generic
        self._deciders = generic.entry.deciders or []
        self._chosen: dict[tuple[Any, ...], Function] = {}
        self._lock = threading.Lock()

    def run(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> None:
        self.select(block, arguments).run(grid, block, arguments)

    def select(self, block: Shape, arguments: Sequence[Any]) -> Function:
        """A function that was built for this very block and these very values, or else the generic one."""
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
        with self._lock:
            if not any(tuple(built.entry.block or ()) == block for built in self.built):
                self._build(block, None)
                self._chosen.clear()

    def _build(self, block: Shape, values: tuple[tuple[int, int], ...] | None) -> Function | None:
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


def _serves(function: Function, block: Shape, arguments: Sequence[Any]) -> bool:
    entry = function.entry
    return tuple(entry.block or ()) == block and all(arguments[at] == value for at, value in entry.folded or ())
