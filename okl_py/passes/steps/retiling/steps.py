"""Three steps that each set a part of a nest's tiling: its block, the iterations of a thread, and what is staged.

    for (j = 1; j < ny; ++j; @tile(4, @outer, @inner))
      for (i = 1; i < nx; ++i; @tile(32, @outer, @inner)) work(i, j);

becomes, with `block_shape: [64, 2]` and `iterations: [1, 8]`,

    for each tile of 64 x 16, of which the first begins at i = 0 and j = 1 (@outer)
      for each thread of 64 x 2 (@inner)
        for (part_j = 0; part_j < 8; ++part_j)
          if the iteration is within the bounds: work(i_tile + thread_i, j_tile + 8 * thread_j + part_j);

analysis/iteration_space.py says why that is legal. registers.py, pipelining.py and transposing.py show a thread's code.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.steps.retiling import proposals
from okl_py.passes.steps.retiling.fragments import products_in, require_whole_fragments
from okl_py.passes.steps.retiling.nest import Iterations, retiled
from okl_py.passes.steps.retiling.staging import name_of
from okl_py.passes.steps.step import Concern, Proposal, SearchedStep
from okl_py.plan import Remark, Shape, Tiling, Variant
from okl_py.shapes import PORTABLE_BLOCK_THREADS, describe, padded
from okl_py.tree import loops

_MOST_ON_A_CPU = 2**16
_MOST_ITERATIONS = 256
_MOST_TRIPS = 256
_DEFAULT_TRIPS = 16


class _RetilingStep(SearchedStep[Shape]):
    """The setting is the step's property. An empty one is off."""

    off: ClassVar[Shape] = ()
    concern = Concern.GROUPING
    is_modelled = False

    def wanted(self) -> Shape | None:
        setting: Shape | None = getattr(self.site.options, self.name)
        return setting

    def choices(self) -> Sequence[Shape]:
        return [self.off]

    def legal(self) -> list[Shape]:
        """Only proposals take the step. This says why none may, if that is so."""
        self._require_work()
        return []

    def why_not_chosen(self) -> str:
        return "only timing could tell whether it gains"

    @classmethod
    def as_property(cls, setting: Shape) -> object:
        return list(setting) or False

    @cached_property
    def iterations(self) -> Iterations:
        return Iterations(self.site)

    @property
    def tiling(self) -> Tiling:
        """What the earlier steps have settled, and for the rest what the nest as written has."""
        threads = tuple(coordinate.positions for coordinate in self.iterations.coordinates)
        return self.site.variant.tiling or Tiling(threads, (1,) * len(threads))

    def _require_work(self) -> None:
        """Declines a nest in which the step has nothing to do."""
        self.iterations  # noqa: B018

    def _for_each_coordinate(self, setting: Shape) -> Shape:
        count = len(self.iterations.coordinates)
        if math.prod(setting[count:]) > 1:
            raise Declined(f"its iterations have only {count} of the {len(setting)} coordinates")
        return padded(setting)[:count]

    def _by_name(self, shape: Shape) -> str:
        names = ", ".join(f"'{coordinate.symbol.name}'" for coordinate in self.iterations.coordinates)
        return f"{describe(shape)} along {names}"

    def _rewritten(self, tiling: Tiling, about: str) -> tuple[Variant, Remark]:
        return retiled(self.site, self.iterations, tiling), Remark(self.name, True, about)


class BlockShape(_RetilingStep):
    name = "block_shape"

    def proposals(self) -> Sequence[Proposal]:
        self.require_threads()
        return proposals.for_nest(self.iterations, self.site.target)

    def check(self, setting: Shape) -> None:
        threads, target = self._for_each_coordinate(setting), self.site.target
        most = (target.block_limit or PORTABLE_BLOCK_THREADS) if target.threads else _MOST_ON_A_CPU
        if math.prod(threads) > most:
            raise Declined(f"a block has at most {most} threads")
        for axis, size, limit in zip(loops.AXES, threads, target.block_axis_limits or (), strict=False):
            if size > limit:
                raise Declined(f"a block has at most {limit} threads along {axis}")

    def rewrite(self, setting: Shape) -> tuple[Variant, Remark]:
        threads = self._for_each_coordinate(setting)
        return self._rewritten(self.tiling._replace(threads=threads), f"the block becomes {self._by_name(threads)}")


class ThreadIterations(_RetilingStep):
    name = "iterations"

    def check(self, setting: Shape) -> None:
        self.require_threads()
        BlockShape(self.site).check(self.tiling.threads)
        if math.prod(self._for_each_coordinate(setting)) > _MOST_ITERATIONS:
            raise Declined(f"a thread takes at most {_MOST_ITERATIONS} iterations")

    def rewrite(self, setting: Shape) -> tuple[Variant, Remark]:
        counts = self._for_each_coordinate(setting)
        return self._rewritten(
            self.tiling._replace(iterations=counts), f"a thread takes several iterations, {self._by_name(counts)}"
        )


class Stage(_RetilingStep):
    """The setting has the trips of a run and the count of buffers, or zero for either that is left to the step."""

    name = "stage"

    def _require_work(self) -> None:
        self.require_threads()
        if not (self.iterations.staged_loops or self.iterations.transposition.places):
            raise Declined("its threads are not sure to share a load, and no access runs across rows")
        if self.site.target.emulates_threads:
            raise Declined("the target's compiler cannot be trusted with barriers")

    def check(self, setting: Shape) -> None:
        self._require_work()
        BlockShape(self.site).check(self.tiling.threads)
        if math.prod(self.tiling.tile[2:]) > 1:
            raise Declined("a staged tile has one iteration along its third coordinate")
        if setting[0] > _MOST_TRIPS or setting[1] == 1:
            raise Declined(f"a run has at most {_MOST_TRIPS} trips, and there are two buffers or more")

    def rewrite(self, setting: Shape) -> tuple[Variant, Remark]:
        trips, buffers = setting[0] or _DEFAULT_TRIPS, setting[1] or proposals.buffers_for(self.site.target)
        if staged := self.iterations.staged_loops:
            places = [operand.uses[0] for operands in staged.values() for operand in operands]
            how = f"in {buffers} buffers of {trips} trips"
        else:
            places, how = self.iterations.transposition.places, "so that warps go along the rows"
        names = ", ".join(dict.fromkeys(f"'{name_of(self.iterations.accesses, place)}'" for place in places))
        tiling = self.tiling._replace(staged_trips=trips, buffers=buffers)
        return self._rewritten(tiling, f"the block copies {names} through shared memory, {how}")


def on_tensor_cores(site: Site) -> tuple[Variant, str]:
    """A staged variant with its loops on the tensor cores, and the words for that. It may raise `Declined`."""
    iterations, tiling, instruction = Iterations(site), site.variant.tiling, site.target.machine.matrix_instruction
    assert tiling and instruction
    require_whole_fragments(tiling, instruction)
    if not [product for loop in iterations.staged_loops for product in products_in(iterations.accesses, loop)]:
        raise Declined("no staged loop adds up products of reals")
    places = " and at ".join(str(loop.span.position) for loop in iterations.staged_loops)
    rows, trips, columns = tiling.tile[1], tiling.staged_trips, tiling.tile[0]
    about = f"the loop at {places} multiplies {rows} x {trips} by {trips} x {columns} in each run"
    return retiled(site, iterations, tiling._replace(on_tensor_cores=True)), about
