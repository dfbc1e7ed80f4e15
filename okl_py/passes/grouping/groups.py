"""Deals the tiles of a nest to a bounded number of blocks, each of which keeps its totals from one tile to the next.

Tiles are independent, so a block may run several. Which it runs follows from the count of tiles alone.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from okl_py.analysis.elementwise import Elementwise
from okl_py.analysis.sizes import shared_layout
from okl_py.diagnostics import Declined, Span
from okl_py.passes.compilation import Site
from okl_py.passes.positions import at_positions
from okl_py.passes.steps.vectorize import HEAVY, instructions
from okl_py.plan import LaunchPlan, Schedule
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG, Space

_MOST_ON_A_GPU, _MOST_ON_A_CPU = 4096, 256
"""A few times what the largest device runs at once, so that it can even out their load."""
_BATCH_ON_A_GPU, _BATCH_ON_A_CPU = 8, 16
"""The tiles of a stream that are taken together. A thread of a GPU then has that many loads under way."""
_STRIP = 32


def most_groups(site: Site) -> int:
    return _MOST_ON_A_GPU if site.target.threads else _MOST_ON_A_CPU


class Groups:
    """The grid of one nest."""

    def __init__(self, site: Site) -> None:
        self.batch = 1 if _stream(site) is None else _BATCH_ON_A_GPU if site.runs_threads else _BATCH_ON_A_CPU
        self._setup: list[n.Stmt] = []
        self.units = [self._named("batches", build.divide_up(site.plan.tiles[0], build.literal(self.batch)))]
        self.units += site.plan.tiles[1:]
        self.counts: list[n.Expr] = []
        most = room = build.literal(most_groups(site))
        for letter, units in zip(loops.AXES, self.units, strict=True):
            count = (
                build.ONE if units.value == 1 else build.extreme("max", build.extreme("min", units, room), build.ONE)
            )
            self.counts.append(self._named(f"groups_{letter}", build.folded(build.converted(count, INT))))
            room = build.extreme("min", build.binary("/", room, self.counts[-1]), most)
        self.count = build.product(*self.counts)
        self._iterators = [n.Symbol(f"group_{letter}", INT) for letter in loops.AXES]

    def _named(self, name: str, value: n.Expr) -> n.Expr:
        setup, use = build.named(name, value)
        self._setup += setup
        return use

    @cached_property
    def _axes(self) -> list[int]:
        return [axis for axis, units in enumerate(self.units) if units.value != 1] or [0]

    @property
    def number(self) -> n.Expr:
        """That of the current group, below `count`."""
        number = build.ZERO
        for axis in reversed(self._axes):
            before = build.ZERO if number.value == 0 else build.multiply(self.counts[axis], number)
            number = build.add(build.variable(self._iterators[axis]), before)
        return number

    def plan(self, plan: LaunchPlan) -> LaunchPlan:
        setup, filling = (*plan.setup, *self._setup), plan.filling | set(self._iterators)
        return replace(plan, setup=setup, groups=tuple(self.counts), filling=filling, schedule=Schedule())

    def around(self, body: n.Body, span: Span) -> n.Body:
        for axis in self._axes:
            loop = loops.over(n.Level.OUTER, axis, "", self.counts[axis], body, span)
            body = (replace(loop, iterator=self._iterators[axis]),)
        return body

    def tiles(self, site: Site) -> n.Body:
        """The work of the current group."""
        span, stream = site.plan.span, _stream(site) if self.batch > 1 else None
        counters = {axis: n.Symbol(f"unit_{loops.AXES[axis]}", LONG) for axis in self._axes}
        at = [build.variable(counters[axis]) if axis in counters else build.ZERO for axis in range(3)]
        body = self._batch(site, stream, at[0]) if self.batch > 1 else _one_tile(site, site.loop, at)
        for axis, counter in counters.items():
            group, count, units = build.variable(self._iterators[axis]), self.counts[axis], self.units[axis]
            start, end, stride = group, units, count
            if not site.runs_threads:  # A processor streams best through one range.
                bounds = [build.product(units, each) for each in (group, build.add(group, build.ONE))]
                (start, end), stride = (build.binary("/", bound, count) for bound in bounds), build.ONE
            definition, end = build.named("end", end)
            step = n.Assign(span, LONG, None, "+", at[axis], stride)
            loop = n.Loop(span, (n.Declare(span, counter, start),), build.binary("<", at[axis], end), step, body)
            body = *definition, loop
        return body

    def _batch(self, site: Site, stream: Elementwise | None, unit: n.Expr) -> n.Body:
        """Where no iteration of the batch is masked, it runs without tests, so that nothing holds up its loads."""
        span, size, count = site.plan.span, build.literal(self.batch), site.plan.tiles[0]
        define_first, first = build.define("first", build.product(unit, size))
        part = n.Symbol("part", INT)
        at = [build.add(first, build.variable(part)), build.ZERO, build.ZERO]
        left = build.extreme("min", size, build.subtract(count, first))
        rest = build.counted(part, left, _one_tile(site, site.loop, at), span, *["unroll 1"] * site.runs_threads)
        if stream is None:
            return define_first, rest
        end, block = build.add(first, size), build.literal(stream.block)
        is_whole = build.all_of(
            build.binary("<=", end, count),
            *(build.binary(">=", build.product(first, block), floor.expression()) for floor in stream.floors),
            *(build.binary("<=", build.product(end, block), ceiling.expression()) for ceiling in stream.ceilings),
        )
        inner = replace(stream.inner, body=stream.unguarded, limit=None)
        unmasked = replace(site.loop, body=(*stream.prelude, inner if site.target.threads else _in_strips(inner)))
        whole = build.counted(part, size, _one_tile(site, unmasked, at), span, "unroll")
        return define_first, n.If(span, is_whole, (whole,), (rest,))


def _in_strips(loop: n.ParallelLoop) -> n.Stmt:
    """The first few positions take all the iterations in turn, so that their totals fit a processor's registers."""
    if not (count := int(loop.count.value or 0)) or count % _STRIP:
        return loop
    strip, width = n.Symbol("strip", INT), build.literal(_STRIP)
    start = loops.iterator_at(loop, build.multiply(build.variable(strip), width))
    narrow = replace(loop, start=start, distance=width, stride=build.ONE, count=width)
    return build.counted(strip, build.literal(count // _STRIP), (narrow,), loop.span)


def _one_tile(site: Site, nest: n.ParallelLoop, at: list[n.Expr]) -> n.Body:
    definitions: list[n.Stmt] = []
    positions = {}
    for axis, (number, count) in enumerate(zip(at, site.plan.tiles, strict=True)):
        definition, positions[axis] = build.named("tile", build.converted(number, loops.position_type(count)))
        definitions += definition
    body = *definitions, *at_positions(site.plan, (nest,), n.Level.OUTER, positions)
    if site.runs_threads and shared_layout(body)[1]:
        reuse = n.Barrier(nest.span, "block", frozenset({Space.SHARED}), "the next tile reuses @shared memory")
        return n.Block(nest.span, body), reuse
    return body


def _stream(site: Site) -> Elementwise | None:
    """The nest as one light loop over iterations that are numbered through all its tiles, if it is one."""
    plan, parallel = site.plan, walk.parallel_loops([site.loop])
    if plan.block is None or any(loop.axis or not plan.is_filled_by(loop) for loop in parallel):
        return None
    try:
        stream = Elementwise(site.facts, site.loop, plan.block[0])
    except Declined:
        return None
    is_plain = site.facts.definitions.is_structured and not stream.modular
    return stream if is_plain and instructions(stream.unguarded) <= HEAVY else None
