"""Deals the tiles of a nest to a bounded number of blocks, so that a block can keep totals from one tile to the next.

    for (tile = 0; tile < n; ++tile; @outer) work(tile);

becomes, on a GPU,

    for (group = 0; group < groups; ++group; @outer)            // groups = min(n, 4096)
      for (tile = group; tile < n; tile += groups) work(tile);

A light nest is dealt in batches of consecutive tiles. Tiles are independent, so a block may run several.

The groups of a floating-point `@reduce` decide its bits. So they are in the plan already, and are the same on every
target. Any other reduction gets the groups that suit the target: on a CPU, each is one range of tiles.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from okl_py.analysis.sizes import shared_layout
from okl_py.diagnostics import NOWHERE
from okl_py.passes.compilation import Site
from okl_py.passes.grouping.flat_loops import in_range, light_flat_loop
from okl_py.passes.grouping.groups import Group, before_next_tile, count_of_groups, whole_or_one_by_one
from okl_py.passes.positions import at_positions
from okl_py.plan import LaunchPlan, Target
from okl_py.tree import build, intrinsics, loops
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG, VOID

_MOST_GROUPS_ON_A_GPU = 4096
"""This is a few times the blocks that the largest device runs at once, so that it can even out their load."""
_MOST_GROUPS_ON_A_CPU = 256
BATCH_TILES = 8
"""A thread that takes so many tiles of a light nest together has as many loads under way.

The bits of a floating-point `@reduce` depend on this number, which the manual gives.
"""
_BATCH_TILES_IN_A_RANGE = 16
_STRIP_POSITIONS = 32


def most_groups(target: Target) -> int:
    return _MOST_GROUPS_ON_A_GPU if target.threads else _MOST_GROUPS_ON_A_CPU


def counts_of_groups(
    plan: LaunchPlan, batch_tiles: int, most: int | n.Expr, whole: Collection[int] = ()
) -> tuple[n.Body, tuple[n.Expr, ...]]:
    """Host code, and the count of groups on each axis: one for each unit, from x on, while there are at most `most`.

    The `whole` axes have a group for each unit in any case, and leave the others less room.
    """
    setup: n.Body = ()
    room = limit = build.literal(most) if isinstance(most, int) else most
    counts, all_units = [], _units(plan, batch_tiles)
    for axis in whole:
        room = build.divide_up(room, all_units[axis])
    for axis, (letter, units) in enumerate(zip(loops.AXES, all_units, strict=True)):
        count = build.ONE if units.value == 1 else build.extreme("max", build.extreme("min", units, room), build.ONE)
        count = units if axis in whole else count
        definition, count = build.named(f"groups_{letter}", build.folded(build.converted(count, INT)))
        setup += definition
        counts.append(count)
        room = room if axis in whole else build.extreme("min", build.binary("/", room, count), limit)
    return setup, tuple(counts)


def number_of_group(coordinates: Mapping[int, n.Expr], counts: Sequence[n.Expr]) -> n.Expr:
    """The number of a group, counted along x first. An axis without a coordinate has one group."""
    number = build.ZERO
    for axis in sorted(coordinates, reverse=True):
        number = build.add(coordinates[axis], build.ZERO if number.value == 0 else build.multiply(counts[axis], number))
    return number


def _units(plan: LaunchPlan, batch_tiles: int) -> list[n.Expr]:
    """What is dealt is a *unit*: a tile, or a batch of them. These are their counts on each axis."""
    return [count_of_groups(plan.tiles[0], batch_tiles), *plan.tiles[1:]]


class Deal:
    """How the tiles of one variant go to its groups."""

    def __init__(self, site: Site, most: n.Expr | None = None, whole: Collection[int] = ()) -> None:
        """With `most`, the tiles are dealt singly to at most so many groups. Otherwise the nest's reductions decide.

        On the `whole` axes each tile then has a group of its own.
        """
        self._site = site
        self._flat, ordered = (None, None) if most else (light_flat_loop(site), site.plan.ordered_groups)
        self._in_ranges = not (ordered or site.runs_threads)
        """Whether each group is one range of tiles, in which a core reads memory fastest."""
        is_light = ordered.is_light if ordered else self._flat is not None
        self._batch_tiles = 1 if not is_light else _BATCH_TILES_IN_A_RANGE if self._in_ranges else BATCH_TILES
        self._setup, self._counts = (
            ((), ordered.counts)
            if ordered
            else counts_of_groups(site.plan, self._batch_tiles, most or most_groups(site.target), whole)
        )
        self._units = _units(site.plan, self._batch_tiles)
        self._axes = [axis for axis, units in enumerate(self._units) if units.value != 1] or [0]
        self._iterators = [n.Symbol(f"group_{letter}", INT) for letter in loops.AXES]

    @property
    def number(self) -> n.Expr:
        """The number of the current group."""
        return number_of_group({axis: build.variable(self._iterators[axis]) for axis in self._axes}, self._counts)

    @property
    def plan(self) -> LaunchPlan:
        """The variant's plan, with a block for each group."""
        plan = self._site.plan
        setup, filling = (*plan.setup, *self._setup), plan.filling | set(self._iterators)
        return replace(plan, setup=setup, groups=self._counts, filling=filling)

    def over_groups(self, body: n.Body) -> n.ParallelLoop:
        """Put the `@outer` loops over all groups around the work of one."""
        for axis in self._axes:
            loop = loops.over(n.Level.OUTER, axis, "", self._counts[axis], body, self._site.plan.span)
            loop = replace(loop, iterator=self._iterators[axis])
            body = (loop,)
        return loop

    def over_tiles(self, nest: n.ParallelLoop) -> n.Body:
        """Ordinary loops that run the current group's tiles. `nest` is the variant's, but may declare less."""
        span = self._site.plan.span
        counters = {axis: n.Symbol(f"unit_{loops.AXES[axis]}", LONG) for axis in self._axes}
        unit = [build.variable(counters[axis]) if axis in counters else build.ZERO for axis in range(3)]
        body = self._batch(nest, unit) if self._batch_tiles > 1 else self._tile(nest, unit)
        for axis, counter in counters.items():
            group, count, units = build.variable(self._iterators[axis]), self._counts[axis], self._units[axis]
            start, end, stride = group, units, count
            if self._in_ranges:
                bounds = [build.product(units, each) for each in (group, build.add(group, build.ONE))]
                (start, end), stride = (build.binary("/", bound, count) for bound in bounds), build.ONE
            definition, end = build.named("end", end)
            step = n.Assign(span, LONG, None, "+", unit[axis], stride)
            loop = n.Loop(span, (n.Declare(span, counter, start),), build.binary("<", unit[axis], end), step, body)
            body = *definition, loop
        return body

    def _batch(self, nest: n.ParallelLoop, unit: Sequence[n.Expr]) -> n.Body:
        """Consecutive tiles along x.

        In a flat loop, a batch whose iterations all pass the guards runs without them, so no test holds up its loads.
        """
        site, flat, size = self._site, self._flat, build.literal(self._batch_tiles)
        define_first, first = build.define("first", build.product(unit[0], size))
        batch = Group(first, self._batch_tiles, site.plan.tiles[0])

        def tile(nest: n.ParallelLoop, part: n.Expr) -> n.Body:
            return self._tile(nest, [batch.member(part), *unit[1:]])

        counter = n.Symbol(batch.counter_name, INT)
        if flat is None:
            return define_first, batch.one_by_one(counter, tile(nest, build.variable(counter)), site.plan.span)
        inner, block = replace(flat.inner, body=flat.unguarded, limit=None), build.literal(flat.block)
        unguarded = replace(nest, body=(*flat.prelude, inner if site.target.threads else self._in_strips(inner)))
        whole = build.counted(counter, size, tile(unguarded, build.variable(counter)), site.plan.span, "unroll")
        guards = in_range(flat, build.product(first, block), build.product(batch.end, block))
        return define_first, *whole_or_one_by_one(site, [batch], guards, (whole,), lambda at: tile(nest, at[0]))

    def _tile(self, nest: n.ParallelLoop, coordinates: Sequence[n.Expr]) -> n.Body:
        """The work of one tile of a nest, after which the block can go on to another."""
        site = self._site
        definitions: list[n.Stmt] = []
        numbers = {}
        for axis, (number, count) in enumerate(zip(coordinates, site.plan.tiles, strict=True)):
            definition, numbers[axis] = build.named("tile", build.converted(number, loops.position_type(count)))
            definitions += definition
        body = *definitions, *at_positions(site.plan, (nest,), n.Level.OUTER, numbers)
        if site.target.instrumented:  # The checker must take each tile for a block, to find the races between them.
            body = n.Evaluate(NOWHERE, build.builtin(f"{intrinsics.PROBE_PREFIX}begin_block", VOID)), *body
        barrier = before_next_tile(site.plan, site.target, shared_layout(body)[1] > 0)
        return (n.Block(nest.span, body), *barrier) if barrier else body

    def _in_strips(self, loop: n.ParallelLoop) -> n.Stmt:
        """A CPU's compiler unrolls a short strip, and each load then has a stride that the core prefetches further.

        If the order is free, the first strip's positions take all iterations, so that their totals fit the registers.
        """
        if not (count := int(loop.count.value or 0)) or count % _STRIP_POSITIONS:
            return loop
        if not self._in_ranges:
            return replace(loop, strip_positions=_STRIP_POSITIONS)
        strip, width = n.Symbol("strip", INT), build.literal(_STRIP_POSITIONS)
        start = loops.iterator_at(loop, build.multiply(build.variable(strip), width))
        narrow = replace(loop, start=start, distance=width, stride=build.ONE, count=width)
        return build.counted(strip, build.literal(count // _STRIP_POSITIONS), (narrow,), loop.span)
