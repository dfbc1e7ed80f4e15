"""Run-time specialisation: a binary of its own for each shape of block that a device kernel meets."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from okl_py.loadable import Specialization
from okl_py.runtime import cache
from okl_py.runtime.autotune.contested import ContestedNest, contest_info, contested_nests
from okl_py.runtime.building import builds
from okl_py.runtime.drivers.launching import LoadedKernel, Shape
from okl_py.runtime.drivers.stand_in import StandIn

MOST_SPECIALIZATIONS = 16
"""The most binaries that are built for one device kernel. Further shapes run the generic binary."""


class SpecializedNest(StandIn):
    """Stands in for a generic device kernel. Its own host code chooses among its variants, and sizes their launches."""

    def __init__(self, request: builds.BuildRequest, wanted: Specialization, built: cache.Built) -> None:
        loadable = built.loadable
        variants = {each.entry.symbol: each for each in request.driver.load(built.binary, loadable.entries)}
        self.contested = contested_nests(request, wanted, built, variants)
        entry = replace(loadable.entries[0], block=list(wanted.block))
        super().__init__(entry, loadable.launcher, variants | self.contested)
        self._info, self._as_written = loadable.info[0], variants[self.entry.symbol]

    def resources(self) -> dict[str, Any]:
        """What the nest as written uses, and what the steps have made of it, as `kernel.info` has it for a nest."""
        steps = {key: self._info[key] for key in ("optimizations", "alternatives")}
        return self._as_written.resources() | steps | contest_info(self._info, self.contested)


class Specializations:
    """The specialised binaries of one device kernel whose block depends on its arguments."""

    def __init__(self, request: builds.BuildRequest, inputs: cache.Inputs, generic: LoadedKernel) -> None:
        self.built: list[SpecializedNest] = []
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
        built = builds.build(self._request, wanted := Specialization(self._generic.entry.symbol, block, values))
        if built.inputs != self._inputs:
            return None
        self.built.append(SpecializedNest(self._request, wanted, built))
        return self.built[-1]


class SpecializedOrContested:
    """Answers the call of a contest for a nest whose block depends on its arguments, once it may be specialised.

    A launch that a specialised binary serves goes to that one, which holds a contest of its own.
    """

    def __init__(self, contest: ContestedNest, specializations: Specializations) -> None:
        self._contest, self._specializations = contest, specializations
        self._stand_ins: dict[LoadedKernel, StandIn] = {}
        contest.may_be_pasted = False

    def run(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> None:
        self.select(block, arguments).run(grid, block, arguments)

    def select(self, block: Shape, arguments: Sequence[Any]) -> LoadedKernel:
        as_written = self._contest.as_written
        generic, _, _, values = next(as_written.launches(arguments))
        if (function := self._specializations.select(block, values)) is generic:
            return self._contest
        if function not in self._stand_ins:
            self._stand_ins[function] = as_written.with_functions({generic.entry.symbol: function})
        return self._stand_ins[function]


def _serves(function: LoadedKernel, block: Shape, arguments: Sequence[Any]) -> bool:
    """Whether a specialised binary was built for this block, and for the values that these arguments have."""
    entry = function.entry
    return tuple(entry.block or ()) == block and all(arguments[at] == value for at, value in entry.folded or ())
