"""What coarsening and packing share: both give a block several tiles, each with data of its own."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from okl_py.analysis.points_to import Frame
from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.positions import at_positions, replace_loops
from okl_py.passes.steps.step import Setting, TunedStep
from okl_py.plan import LaunchPlan
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, INT, Array, Pointer, Space, round_up

MOST_TILES = 2**30
"""On one axis of a launch that is batched, so that tiles and their padding can be counted in an `int`."""
_WIDEST_ACCESS = 16


class Batching(TunedStep[Setting]):
    """The iterations of an `@outer` loop are independent, so any may run together, if we see all that they do."""

    _is_checked = False

    def check(self, setting: Setting) -> None:
        if not self._is_checked:
            _check_batching(self)
            self._is_checked = True


def _check_batching(step: Batching[Setting]) -> None:
    site = step.site
    if site.plan.schedule.cooperative:
        raise Declined("its blocks work together across a cluster")
    if node := site.facts.opaque_code:
        raise Declined(f"only the backend knows what '{node.span.text}' does, at {node.span.position}")
    step.require_structure()
    if any((size.value or 0) > MOST_TILES for size in site.plan.tiles):
        raise Declined(f"it has more than {MOST_TILES:,} tiles on one axis")
    _check_copies(site)


def _check_copies(site: Site) -> None:
    """A copy of a variable must serve for each use that the variable has."""
    body, claimed = site.variant.body, _alignments_claimed(site.facts.frame)
    addressed = {place.symbol for place in site.facts.addressed_places if isinstance(place, n.Variable)}
    for symbol in (s.symbol for s in walk.statements(body) if isinstance(s, n.Declare)):
        size = stacked(symbol, ()).type.size
        if size % max(symbol.alignment, claimed.get(symbol, 1)):
            raise Declined(f"copies of '{symbol.name}' could not all be aligned")
        if size != symbol.type.size and symbol in addressed:
            raise Declined(f"aligned copies of '{symbol.name}' would not fit a pointer or reference to the whole array")


def _alignments_claimed(nest: Frame) -> dict[n.Symbol | None, int]:
    """For `@shared` variables, what casts of pointers into them take for granted, as one to `float4 *` does."""
    claimed: dict[n.Symbol | None, int] = {}
    for frame in nest.reached():
        for node in walk.walk(*frame.body):
            if isinstance(node, n.Cast) and isinstance(node.type, Pointer):
                alignment = min(build.pointee(node.type).alignment, _WIDEST_ACCESS)
                for cell in (cell for cell, _ in frame.targets(node) if cell.space is Space.SHARED):
                    claimed[cell.symbol] = max(alignment, claimed.get(cell.symbol, 1))
    return claimed


def outer_axes(site: Site) -> list[int]:
    return sorted({loop.axis or 0 for loop in walk.parallel_loops([site.loop], n.Level.OUTER)})


def one_tile(site: Site) -> tuple[dict[int, n.Symbol], n.Body]:
    """A variable for the tile's position on each axis, and the nest's work for that tile, with no `@outer` loop."""
    symbols = {
        axis: n.Symbol(f"tile_{loops.AXES[axis]}", INT, CONST, range=(0, MOST_TILES)) for axis in outer_axes(site)
    }
    positions = {axis: build.variable(symbol) for axis, symbol in symbols.items()}
    return symbols, at_positions(site.plan, site.variant.body, n.Level.OUTER, positions)


def in_groups(plan: LaunchPlan, factors: Mapping[int, int], name: str) -> LaunchPlan:
    """The plan with a block for each group of tiles. Its sizes mean something only if the tiles are `countable`."""
    setup, tiles = list(plan.setup), list(plan.tiles)
    for axis, factor in factors.items():
        count = build.folded(build.converted(build.divide_up(tiles[axis], build.literal(factor)), INT))
        definition, tiles[axis] = build.named(f"{name}_{loops.AXES[axis]}", count)
        setup += definition
    return replace(plan, setup=tuple(setup), tiles=tuple(tiles))


def countable(plan: LaunchPlan) -> n.Expr:
    return build.all_of(*(build.binary("<=", size, build.literal(MOST_TILES)) for size in plan.tiles))


def over_grid(plan: LaunchPlan, iterators: Mapping[int, n.Symbol], body: n.Body) -> n.Body:
    """`@outer` loops that fill the plan's grid, around a body."""
    for axis, iterator in sorted(iterators.items()):
        loop = loops.over(n.Level.OUTER, axis, iterator.name, plan.tiles[axis], body, plan.span)
        body = (replace(loop, iterator=iterator),)
    return body


def without_shared(body: n.Body) -> tuple[list[n.Symbol], n.Body]:
    """The `@shared` variables, and the body without their declarations."""
    declared = [s.symbol for s in walk.statements(body) if isinstance(s, n.Declare)]
    shared = [symbol for symbol in dict.fromkeys(declared) if symbol.storage is n.Storage.SHARED]
    return shared, walk.map_statements(body, lambda s: () if isinstance(s, n.Declare) and s.symbol in shared else (s,))


def stacked(symbol: n.Symbol, counts: Sequence[int]) -> n.Symbol:
    """An array of copies of a variable. Each copy of a `@shared` array is aligned for any access, if that is cheap."""
    type, alignment = symbol.type, symbol.alignment
    if isinstance(type, Array):
        alignment = max(alignment, _WIDEST_ACCESS) if symbol.storage is n.Storage.SHARED else alignment
        unit = math.lcm(type.element.size, alignment or 1)
        is_cheap = symbol.alignment or round_up(type.size, unit) - type.size <= max(type.size // 8, _WIDEST_ACCESS)
        type = Array(type.element, round_up(type.size, unit) // type.element.size) if is_cheap else type
    for count in reversed(counts):
        type = Array(type, count)
    qualifiers = symbol.qualifiers - CONST
    return n.Symbol(symbol.name, type, qualifiers, symbol.storage, symbol.span, alignment=alignment)


def element(array: n.Symbol, subscripts: Sequence[n.Expr]) -> n.Expr:
    place = build.variable(array)
    for subscript in subscripts:
        place = build.index(place, subscript)
    return place


def by_position(site: Site, body: n.Body) -> tuple[n.Body, frozenset[n.Symbol]]:
    """Make `@inner` loops count from zero, so that one can serve several tiles. Gives the plan's `filling` too."""
    filling = set(site.plan.filling)

    def counted(loop: n.ParallelLoop, inside: n.Body) -> n.Body:
        if None not in (loop.start.value, loop.step.value) and loop.limit is None:
            return (walk.with_body(loop, inside),)
        axis, fills = loop.axis or 0, site.plan.is_filled_by(loop)
        count = site.plan.extents[axis] if fills else loop.count
        new = loops.over(n.Level.INNER, axis, f"{loop.iterator.name}_at", count, (), loop.span)
        position = build.variable(new.iterator)
        inside = (loops.declare_iterator(loop, position), *inside)
        if loop.limit is not None:
            inside = build.when(build.binary("<", position, loop.limit), inside, loop.span)
        if fills:
            filling.add(new.iterator)
        return (replace(new, body=inside),)

    return replace_loops(body, n.Level.INNER, counted), frozenset(filling)
