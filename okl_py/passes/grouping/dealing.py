"""Deals the tiles of a nest to a bounded number of blocks, so that a block can keep totals from one tile to the next.

    for (tile = 0; tile < n; ++tile; @outer) work(tile);

becomes, on a GPU,

    for (group = 0; group < groups; ++group; @outer)            // groups = min(n, 4096)
      for (tile = group; tile < n; tile += groups) work(tile);

On a CPU each group is one range of tiles instead. A light flat loop is dealt in batches of consecutive tiles.

Tiles are independent, so a block may run several. Which ones it runs follows from the count of tiles alone, and not
from the device or its load, so that a floating-point total is added up in the same order in every run.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from okl_py.analysis.elementwise import Elementwise
from okl_py.analysis.sizes import shared_layout
from okl_py.passes.compilation import Site
from okl_py.passes.grouping.flat_loops import in_range, light_flat_loop
from okl_py.passes.grouping.groups import Group, before_next_tile, count_of_groups, whole_or_one_by_one
from okl_py.passes.positions import at_positions
from okl_py.plan import LaunchPlan, Target
from okl_py.tree import build, loops
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG

_MOST_GROUPS_ON_A_GPU = 4096
"""This is a few times the blocks that the largest device runs at once, so that it can even out their load."""
_MOST_GROUPS_ON_A_CPU = 256
_BATCH_TILES_ON_A_GPU = 8
"""A thread that takes so many tiles of a light flat loop together has as many loads under way."""
_BATCH_TILES_ON_A_CPU = 16
_STRIP_POSITIONS = 32


def most_groups(target: Target) -> int:
    return _MOST_GROUPS_ON_A_GPU if target.threads else _MOST_GROUPS_ON_A_CPU


class Deal:
    """How the tiles of one variant go to its groups. What is dealt is a *unit*: a tile, or a batch of them."""

    def __init__(self, site: Site, most: n.Expr) -> None:
        """There are to be at least one and at most `most` groups."""
        self._site, self._flat = site, light_flat_loop(site)
        self._batch_tiles = _BATCH_TILES_ON_A_GPU if site.runs_threads else _BATCH_TILES_ON_A_CPU
        self.setup: list[n.Stmt] = []
        """The host code that defines the counts of groups."""
        batches = count_of_groups(site.plan.tiles[0], self._batch_tiles if self._flat else 1)
        self._units = [self._on_host("batches", batches), *site.plan.tiles[1:]]
        self._counts: list[n.Expr] = []
        room = most
        for letter, units in zip(loops.AXES, self._units, strict=True):
            count = (
                build.ONE if units.value == 1 else build.extreme("max", build.extreme("min", units, room), build.ONE)
            )
            self._counts.append(self._on_host(f"groups_{letter}", build.folded(build.converted(count, INT))))
            room = build.extreme("min", build.binary("/", room, self._counts[-1]), most)
        self.count = build.product(*self._counts)
        """The number of groups in the whole grid."""
        self._axes = [axis for axis, units in enumerate(self._units) if units.value != 1] or [0]
        self._iterators = [n.Symbol(f"group_{letter}", INT) for letter in loops.AXES]

    def _on_host(self, name: str, value: n.Expr) -> n.Expr:
        setup, use = build.named(name, value)
        self.setup += setup
        return use

    @property
    def number(self) -> n.Expr:
        """The number of the current group, from zero to `count - 1`."""
        number = build.ZERO
        for axis in reversed(self._axes):
            before = build.ZERO if number.value == 0 else build.multiply(self._counts[axis], number)
            number = build.add(build.variable(self._iterators[axis]), before)
        return number

    @property
    def plan(self) -> LaunchPlan:
        """The variant's plan, with a block for each group."""
        plan = self._site.plan
        setup, filling = (*plan.setup, *self.setup), plan.filling | set(self._iterators)
        return replace(plan, setup=setup, groups=tuple(self._counts), filling=filling)

    def over_groups(self, body: n.Body) -> n.ParallelLoop:
        """Put the `@outer` loops over all groups around the work of one."""
        for axis in self._axes:
            loop = loops.over(n.Level.OUTER, axis, "", self._counts[axis], body, self._site.plan.span)
            loop = replace(loop, iterator=self._iterators[axis])
            body = (loop,)
        return loop

    def over_tiles(self, nest: n.ParallelLoop) -> n.Body:
        """Ordinary loops that run the current group's tiles. `nest` is the variant's, but may declare less."""
        site, span = self._site, self._site.plan.span
        counters = {axis: n.Symbol(f"unit_{loops.AXES[axis]}", LONG) for axis in self._axes}
        unit = [build.variable(counters[axis]) if axis in counters else build.ZERO for axis in range(3)]
        body = self._batch(self._flat, unit[0]) if self._flat else self._tile(nest, unit)
        for axis, counter in counters.items():
            group, count, units = build.variable(self._iterators[axis]), self._counts[axis], self._units[axis]
            start, end, stride = group, units, count
            if not site.runs_threads:  # A core reads memory fastest in one long range.
                bounds = [build.product(units, each) for each in (group, build.add(group, build.ONE))]
                (start, end), stride = (build.binary("/", bound, count) for bound in bounds), build.ONE
            definition, end = build.named("end", end)
            step = n.Assign(span, LONG, None, "+", unit[axis], stride)
            loop = n.Loop(span, (n.Declare(span, counter, start),), build.binary("<", unit[axis], end), step, body)
            body = *definition, loop
        return body

    def _batch(self, flat: Elementwise, number: n.Expr) -> n.Body:
        """A batch whose iterations all pass the guards runs without them, so that no test holds up its loads."""
        site, size, block = self._site, build.literal(self._batch_tiles), build.literal(flat.block)
        define_first, first = build.define("first", build.product(number, size))
        batch = Group(first, self._batch_tiles, site.plan.tiles[0])

        def tile(nest: n.ParallelLoop, part: n.Expr) -> n.Body:
            return self._tile(nest, [batch.member(part), build.ZERO, build.ZERO])

        inner = replace(flat.inner, body=flat.unguarded, limit=None)
        unguarded = replace(site.loop, body=(*flat.prelude, inner if site.target.threads else _in_strips(inner)))
        counter = n.Symbol(batch.counter_name, INT)
        whole = build.counted(counter, size, tile(unguarded, build.variable(counter)), site.plan.span, "unroll")
        guards = in_range(flat, build.product(first, block), build.product(batch.end, block))
        return define_first, *whole_or_one_by_one(site, [batch], guards, (whole,), lambda at: tile(site.loop, at[0]))

    def _tile(self, nest: n.ParallelLoop, coordinates: Sequence[n.Expr]) -> n.Body:
        """The work of one tile of a nest, after which the block can go on to another."""
        site = self._site
        definitions: list[n.Stmt] = []
        numbers = {}
        for axis, (number, count) in enumerate(zip(coordinates, site.plan.tiles, strict=True)):
            definition, numbers[axis] = build.named("tile", build.converted(number, loops.position_type(count)))
            definitions += definition
        body = *definitions, *at_positions(site.plan, (nest,), n.Level.OUTER, numbers)
        barrier = before_next_tile(site.plan, site.target, shared_layout(body)[1] > 0)
        return (n.Block(nest.span, body), *barrier) if barrier else body


def _in_strips(loop: n.ParallelLoop) -> n.Stmt:
    """Let the first few positions take all the iterations in turn, so that their totals fit a core's registers."""
    if not (count := int(loop.count.value or 0)) or count % _STRIP_POSITIONS:
        return loop
    strip, width = n.Symbol("strip", INT), build.literal(_STRIP_POSITIONS)
    start = loops.iterator_at(loop, build.multiply(build.variable(strip), width))
    narrow = replace(loop, start=start, distance=width, stride=build.ONE, count=width)
    return build.counted(strip, build.literal(count // _STRIP_POSITIONS), (narrow,), loop.span)
