"""Coarsening: each thread does the work of several tiles, so that what they have in common is loaded once.

A group of tiles for which every guard holds is interleaved (see interleave.py). Any other, at the end of the grid,
takes its tiles one by one as the source has them. That group takes longer, so it is the first to start.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from okl_py.analysis.bounds import Bounds
from okl_py.diagnostics import Declined
from okl_py.passes.grouping import batching
from okl_py.passes.grouping.guards import Guards
from okl_py.passes.grouping.interleave import Interleaving
from okl_py.passes.steps.effect import Effect, Estimates
from okl_py.passes.steps.step import Concern
from okl_py.passes.steps.unroll import rolled
from okl_py.plan import LaunchPlan, Remark, Variant
from okl_py.shapes import describe
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, Space

Factors = tuple[int, int]
MOST_COPIES = 256
_FACTORS = (1, 2, 3, 4, 5, 6, 8)
_MOST_INSTRUCTIONS = 7000
"""The search passes over longer code, which would take too long to compile."""
_MOST_PRIVATE_BYTES = 8192
"""For the copies of one variable, unless the user asks. A GPU sets that much aside for each thread it could run."""


class Coarsen(batching.Batching[Factors]):
    name = "coarsen"
    off = (1, 1)
    concern = Concern.GROUPING

    def wanted(self) -> Factors | None:
        x, y, *_ = (*self.integers(self.site.options.coarsen), 1)
        return (x or 1, y or 1) if x or y > 1 else None

    def choices(self) -> Sequence[Factors]:
        axes = batching.outer_axes(self.site)
        if 1 not in axes:
            return [(factor, 1) for factor in _FACTORS]
        return [(x, y) for x in ((1, 2, 4, 8) if 0 in axes else (1,)) for y in (1, 2, 4, 8)]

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
        if math.prod(setting) > MOST_COPIES:
            raise Declined(f"a thread takes at most {MOST_COPIES} tiles")
        for node in self.site.facts.definitions.notable:
            if isinstance(node, n.Pragma) and "omp" in node.text.split()[:2]:
                raise Declined(f"it would part the #pragma at {node.span.position} from its statement")
        if self.wanted() is None and self._largest_private_bytes * math.prod(setting) > _MOST_PRIVATE_BYTES:
            raise Declined("copies of its private data would take too much memory")

    @cached_property
    def _largest_private_bytes(self) -> int:
        own = (s for s in walk.declared_in(self.site.variant.body) if s.storage is not n.Storage.SHARED)
        return max((symbol.type.size for symbol in own if not symbol.is_constant), default=0)

    def _factors(self, setting: Factors) -> dict[int, int]:
        return {axis: setting[axis] for axis in batching.outer_axes(self.site) if axis < 2 and setting[axis] > 1}

    def rewrite(self, setting: Factors) -> tuple[Variant, Remark]:
        site, factors = self.site, self._factors(setting)
        tiles, body = batching.one_tile(site)
        body, filling = batching.by_position(site, body)
        shared, body = batching.without_shared(body)
        plan = replace(site.plan, filling=filling)
        as_written = site.at(replace(site.variant, plan=plan, body=batching.over_grid(plan, tiles, body)))

        groups = {axis: n.Symbol(f"group_{loops.AXES[axis]}", INT) for axis in factors}
        grouped = batching.in_groups(plan, factors, "groups")
        starts = [_first_tile(grouped, axis, groups[axis], factor) for axis, factor in factors.items()]
        first = {axis: use for axis, (_, use) in zip(factors, starts, strict=True)}
        last = {axis: build.add(first[axis], build.literal(factor - 1)) for axis, factor in factors.items()}

        guards = Guards(as_written, Bounds(as_written.facts, plan.extents))
        unguarded = site.at(replace(as_written.variant, body=batching.over_grid(plan, tiles, guards.removed(body))))
        interleaving = Interleaving(unguarded, factors, {axis: tiles[axis] for axis in factors}, first, shared)
        work = interleaving.body(walk.parallel_loops(unguarded.variant.body)[len(tiles) - 1].body)
        whole = build.all_of(
            *(
                build.binary("<", last[axis], plan.tiles[axis])
                for axis in factors
                if not _divides(factors[axis], plan.tiles[axis])
            ),
            *guards.conditions({tiles[axis]: last[axis] for axis in factors}),
        )
        if not whole.value:
            body = walk.rewrite_body(rolled(as_written, body), walk.substituting(interleaving.first_copies()))
            work = (n.If(plan.span, whole, work, self._one_by_one(body, tiles, first, factors, bool(shared))),)
        declarations = [*(declaration for declaration, _ in starts), *interleaving.shared_declarations()]
        body = batching.over_grid(grouped, tiles | groups, (*declarations, *work))
        variant = replace(site.variant, plan=grouped, body=body)
        shares = ", ".join(f"'{name}'" for name in interleaving.common) or "no memory"
        return variant, Remark(self.name, True, f"{describe(factors.values())} tiles a thread, which share {shares}")

    def _one_by_one(
        self, body: n.Body, tiles: dict[int, n.Symbol], first: dict[int, n.Expr], factors: dict[int, int], shares: bool
    ) -> n.Body:
        plan = self.site.plan
        if shares and self.site.runs_threads:
            body += (n.Barrier(plan.span, "block", frozenset({Space.SHARED}), "the next tile reuses @shared memory"),)
        for axis, factor in factors.items():
            end = build.extreme("min", build.add(first[axis], build.literal(factor)), plan.tiles[axis])
            counter = n.Symbol(f"next_{loops.AXES[axis]}", INT)
            body = (n.Declare(plan.span, tiles[axis], build.variable(counter)), *body)
            loop = build.counted(counter, end, body, plan.span, "unroll 1")
            body = (replace(loop, init=(n.Declare(plan.span, counter, first[axis]),)),)
        return body


def _divides(factor: int, count: n.Expr) -> bool:
    return count.value is not None and count.value % factor == 0


def _first_tile(plan: LaunchPlan, axis: int, group: n.Symbol, factor: int) -> tuple[n.Stmt, n.Expr]:
    """Block 0 takes the last group, and each other block the one before its own."""
    block = build.variable(group)
    taken = build.subtract(build.conditional(block, block, plan.tiles[axis]), build.ONE)
    return build.define(f"first_tile_{loops.AXES[axis]}", build.multiply(taken, build.literal(factor)))
