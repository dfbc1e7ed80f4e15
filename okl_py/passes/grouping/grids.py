"""Takes a nest out of its grid of tiles, and puts it into a grid of groups."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from okl_py.passes.compilation import Site
from okl_py.passes.grouping.groups import count_of_groups
from okl_py.passes.positions import at_positions, replace_loops
from okl_py.plan import LaunchPlan
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, INT

MOST_TILES = 2**30
"""The most on one axis of a launch that is grouped, so that an `int` can count the tiles and the last group's gaps."""


def outer_axes(site: Site) -> list[int]:
    return sorted({loop.axis or 0 for loop in walk.parallel_loops([site.loop], n.Level.OUTER)})


def one_tile(site: Site) -> tuple[dict[int, n.Symbol], n.Body]:
    """A variable for the tile's number on each axis, and the nest's work for that tile, with no `@outer` loop."""
    symbols = {
        axis: n.Symbol(f"tile_{loops.AXES[axis]}", INT, CONST, range=(0, MOST_TILES)) for axis in outer_axes(site)
    }
    numbers = {axis: build.variable(symbol) for axis, symbol in symbols.items()}
    return symbols, at_positions(site.plan, site.variant.body, n.Level.OUTER, numbers)


def in_groups(plan: LaunchPlan, sizes: Mapping[int, int], name: str) -> LaunchPlan:
    """The plan with a block for each group. `sizes` has the tiles of a group, by axis.

    The new counts are of type `int`, so the host may use the plan only where the old one is `countable`.
    """
    setup, tiles = list(plan.setup), list(plan.tiles)
    for axis, size in sizes.items():
        count = build.folded(build.converted(count_of_groups(tiles[axis], size), INT))
        definition, tiles[axis] = build.named(f"{name}_{loops.AXES[axis]}", count)
        setup += definition
    return replace(plan, setup=tuple(setup), tiles=tuple(tiles))


def countable(plan: LaunchPlan) -> n.Expr:
    """The host's test that no axis has more than `MOST_TILES`, and that a `@reduce` can store a total for each tile."""
    tests = [build.binary("<=", size, build.literal(MOST_TILES)) for size in plan.tiles]
    if (groups := plan.ordered_groups) and not groups.is_light:
        tests = [build.binary("==", count, size) for count, size in zip(groups.counts, plan.tiles, strict=True)]
    return build.all_of(*tests)


def over_grid(plan: LaunchPlan, iterators: Mapping[int, n.Symbol], body: n.Body) -> n.Body:
    """Put `@outer` loops that fill the plan's grid around a body. `iterators` has their variables, by axis."""
    for axis, iterator in sorted(iterators.items()):
        loop = loops.over(n.Level.OUTER, axis, iterator.name, plan.tiles[axis], body, plan.span)
        body = (replace(loop, iterator=iterator),)
    return body


def with_common_inner_loops(site: Site, body: n.Body) -> tuple[n.Body, frozenset[n.Symbol]]:
    """Make `@inner` loops count from zero, so that one loop can serve several tiles whose own loops start apart.

    The second result is the plan's new `filling`.
    """
    filling = set(site.plan.filling)

    def from_zero(loop: n.ParallelLoop, inside: n.Body) -> n.Body:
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

    return replace_loops(body, n.Level.INNER, from_zero), frozenset(filling)
