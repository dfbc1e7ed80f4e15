"""Coarsening gives each thread the work of several tiles, so that what they have in common is loaded once.

    for (e = 0; e < n; ++e; @outer)
      for (t = 0; t < 32; ++t; @inner) v[32 * e + t] = D[t] * u[32 * e + t];

becomes, with `coarsen: 4` and `e` standing for `first + copy`,

    for (group = 0; group < (n + 3) / 4; ++group; @outer)
      if (first + 4 <= n)
        for (t = 0; t < 32; ++t; @inner) {
          const double D_value = D[t];
          for (copy = 0; copy < 4; ++copy) v[32 * e + t] = D_value * u[32 * e + t];
        }
      else
        the remaining tiles, one by one, as the source has them

It is legal because tiles are independent: any interleaving that keeps the order within each tile computes the same.
Each tile has its own copy of every variable that may differ between them (see grouping/interleave.py). The interleaved
code has no guards, and runs only for a group in which all of them hold (see grouping/guards.py). In a grid with
several axes the other groups are many, and are interleaved too where they can share loads (see grouping/edges.py).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from okl_py.analysis.bounds import Bounds
from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.grouping import grids
from okl_py.passes.grouping.copies import without_shared
from okl_py.passes.grouping.early_loads import EarlyLoads
from okl_py.passes.grouping.edges import interleaved_edge
from okl_py.passes.grouping.flat_loops import is_light_nest
from okl_py.passes.grouping.groups import Group, before_next_tile, is_whole, limit_for, whole_or_one_by_one
from okl_py.passes.grouping.guards import Guards
from okl_py.passes.grouping.interleave import Interleaving
from okl_py.passes.steps.effect import Effect, Estimates
from okl_py.passes.steps.grouping_step import GroupingStep
from okl_py.passes.steps.step import Concern
from okl_py.passes.steps.unroll import rolled
from okl_py.plan import LaunchPlan, Remark, Variant
from okl_py.shapes import describe
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT

Factors = tuple[int, int]
"""The tiles of a group along x and along y."""
_MOST_TILES_OF_A_THREAD = 256
_FACTORS_ON_ONE_AXIS = (1, 2, 3, 4, 5, 6, 8)
_FACTORS_ON_TWO_AXES = (1, 2, 4, 8)
_MOST_INSTRUCTIONS = 7000
"""The search passes over longer code, which would take too long to compile."""
_MOST_PRIVATE_BYTES = 8192
"""The search lets the copies of one variable take so much. A GPU sets that aside for each thread that it could run."""


class Coarsen(GroupingStep[Factors]):
    name = "coarsen"
    off = (1, 1)
    concern = Concern.GROUPING

    def wanted(self) -> Factors | None:
        x, y, *_ = (*self.integers(self.site.options.coarsen), 1)
        return (x or 1, y or 1) if x or y > 1 else None

    def choices(self) -> Sequence[Factors]:
        axes = grids.outer_axes(self.site)
        if 1 not in axes:
            return [(factor, 1) for factor in _FACTORS_ON_ONE_AXIS]
        return [(x, y) for x in (_FACTORS_ON_TWO_AXES if 0 in axes else (1,)) for y in _FACTORS_ON_TWO_AXES]

    def effect(self, setting: Factors, before: Effect) -> Effect:
        return before._replace(tiles_per_thread=setting)

    def worth_weighing(self, settings: Sequence[Factors], before: Effect, estimates: Estimates) -> Sequence[Factors]:
        sizes = {each: estimates.instructions(self.effect(each, before)) for each in settings[1:]}
        return [self.off, *(each for each, size in sizes.items() if size <= _MOST_INSTRUCTIONS)]

    @classmethod
    def as_property(cls, setting: Factors) -> object:
        return list(setting) if setting[1] > 1 else setting[0]

    def check(self, setting: Factors) -> None:
        super().check(setting)
        if not self._factors(setting):
            raise Declined("it has no @outer loop on that axis")
        if math.prod(setting) > _MOST_TILES_OF_A_THREAD:
            raise Declined(f"a thread takes at most {_MOST_TILES_OF_A_THREAD} tiles")
        self.require_no_openmp()
        if self.wanted() is None and self._largest_private_bytes * math.prod(setting) > _MOST_PRIVATE_BYTES:
            raise Declined("copies of its private data would take too much memory")

    @cached_property
    def _largest_private_bytes(self) -> int:
        own = (s for s in walk.declared_in(self.site.variant.body) if s.storage is not n.Storage.SHARED)
        return max((symbol.type.size for symbol in own if not symbol.is_constant), default=0)

    def _factors(self, setting: Factors) -> dict[int, int]:
        """The factors above one, by axis, for the axes that the grid has."""
        return {axis: setting[axis] for axis in grids.outer_axes(self.site) if axis < 2 and setting[axis] > 1}

    def rewrite(self, setting: Factors) -> tuple[Variant, Remark]:
        site, factors = self.site, self._factors(setting)
        tiles, body = grids.one_tile(site)
        body, filling = grids.with_common_inner_loops(site, body)
        shared, body = without_shared(body)
        plan = replace(site.plan, filling=filling)
        as_written = site.at(replace(site.variant, plan=plan, body=grids.over_grid(plan, tiles, body)))

        blocks = {axis: n.Symbol(f"group_{loops.AXES[axis]}", INT) for axis in factors}
        grouped = grids.in_groups(plan, factors, "groups")
        declarations, groups = [], {}
        for axis, factor in factors.items():
            declaration, first = _first_tile(grouped, axis, blocks[axis], factor)
            declarations.append(declaration)
            limit = limit_for(plan.tiles[axis], factor)
            groups[axis] = Group(first, factor, limit, f"next_{loops.AXES[axis]}", counts_from_first=True)

        guards = Guards(as_written, Bounds(as_written.facts, plan.extents))
        unguarded = site.at(replace(as_written.variant, body=grids.over_grid(plan, tiles, guards.removed(body))))
        loads = EarlyLoads(unguarded.facts)
        if _scatters_lightly(site):
            unguarded = site.at(unguarded.with_body(*loads.body(unguarded.variant.body)))
        interleaving = Interleaving(unguarded, groups, tiles, shared, rolled, loads.values)
        together = interleaving.body(walk.parallel_loops(unguarded.variant.body)[len(tiles) - 1].body)

        def one_tile(members: Sequence[n.Expr]) -> n.Body:
            numbers = [n.Declare(plan.span, tiles[axis], each) for axis, each in zip(groups, members, strict=True)]
            work = walk.rewrite_body(rolled(as_written, body), walk.substituting(interleaving.first_copies()))
            return *numbers, *work, *before_next_tile(plan, site.target, bool(shared))

        all_hold = guards.conditions({tiles[axis]: group.last for axis, group in groups.items()})
        test = is_whole(groups.values(), all_hold)
        if not test.value and (edge := interleaved_edge(as_written, body, groups, tiles, interleaving, rolled)):
            work: n.Body = (n.If(plan.span, test, together, edge),)
        else:
            work = whole_or_one_by_one(site, list(groups.values()), all_hold, together, one_tile)
        nest = grids.over_grid(grouped, tiles | blocks, (*declarations, *interleaving.shared_declarations(), *work))
        shares = ", ".join(f"'{name}'" for name in interleaving.common_arrays)
        about = f"each thread works on {describe(factors.values())} tiles at a time"
        remark = Remark(self.name, True, f"{about}, which share {shares}" if shares else about)
        return replace(site.variant, plan=grouped, body=nest), remark


def _scatters_lightly(site: Site) -> bool:
    """Whether a light nest has atomic updates, past which the backend's compiler would move no other tile's load."""
    updates = [node for node in site.facts.definitions.notable if isinstance(node, n.Atomic)]
    return any(update.total is None for update in updates) and is_light_nest(site)


def _first_tile(plan: LaunchPlan, axis: int, group: n.Symbol, factor: int) -> tuple[n.Stmt, n.Expr]:
    """Define the first tile of a block's group.

    The last group may be short, and then takes longest. So block 0, which starts first, takes that one, and each other
    block takes the group before its own.
    """
    block = build.variable(group)
    taken = build.subtract(build.conditional(block, block, plan.tiles[axis]), build.ONE)
    return build.define(f"first_tile_{loops.AXES[axis]}", build.multiply(taken, build.literal(factor)))
