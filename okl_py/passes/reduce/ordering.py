"""Settles the one order of each floating-point `@reduce`, which every target and every variant then follows.

1. Each position combines its own terms, as it meets them.
2. The totals of a tile's positions are folded to 256, to 16 and to one. folding.py says what a fold is.
3. If the place is the same for the whole nest, the totals of the tiles are folded to 4096, and then in the same way.

A light nest would spend most of its time on the second point. So its tiles are first dealt to at most 4096
groups, in batches, and each group counts as one tile. Any other nest is dealt only if it has too many tiles for each
to have a total in memory, and a group then combines the totals of its tiles.

Later passes cut `@inner` loops at barriers and fold constants in, each in its own way on each target. So the totals
of the positions are made here, for an update that has one place for a block:

    for (t = 0; t < 128; ++t; @inner) @reduce sums[row] += x[128 * row + t];

becomes

    @exclusive double partial = 0;
    for (t = 0; t < 128; ++t; @inner) partial += x[128 * row + t];
    for (every position; @inner) @reduce sums[row] += partial;      // blocks.py makes a join of this

An update that has one place for the whole nest only gets the number of its total. A specialised copy of the nest may
lose some updates, but it inherits the numbers and the groups, and so leaves the same totals for the finish.

The groups are part of the documented order, so here they are in full:

- A light nest has one body inside all its parallel loops, of at most about 64 operations, and no other loop, barrier,
  `@shared` or `@exclusive` data. Its tiles form batches of 8 along x, and batch `b` goes to group `b % 4096`. The
  positions of a group meet the terms of its batches in turn.
- In any other nest, the totals of the tiles are first folded to 2^24 divided by the number of the nest's places.
- A grid of several axes shares out either number: x gets as much of it as it can use, then y, then z.

Of two zeros, `min` and `max` keep the one that is combined into. A total that changes nothing leaves its place
untouched, and under `-ffast-math` any sum of zero counts as such.

On a GPU the finish is a second launch, or two more for over 4096 totals. The totals take 8 bytes for each group and
place, with the groups rounded up to a power of two. That is at least 32 KiB for a place, and under 256 MiB in all.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.reductions import UpdatePlaces
from okl_py.passes.compilation import Site
from okl_py.passes.grouping.dealing import BATCH_TILES, counts_of_groups
from okl_py.passes.grouping.flat_loops import is_light_nest
from okl_py.passes.reduce.by_rows import row_updates
from okl_py.passes.reduce.finding import gathered, has_updates, with_totals
from okl_py.passes.reduce.folding import GRID_WIDTH
from okl_py.passes.reduce.totals import Total, accumulating, declarations
from okl_py.plan import LaunchPlan, OrderedGroups, Variant
from okl_py.tree import build, loops, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, DOUBLE, INT, LONG, Pointer

MOST_STORED_TOTALS = 2**24
"""The most totals that a launch stores, over all its groups and places."""


def settle_order(site: Site) -> Variant:
    if not has_updates(site):
        return site.variant
    places = UpdatePlaces(site.facts, site.loop, site.plan.extents)
    scopes: dict[n.Stmt, dict[n.Atomic, n.Expr]] = {}
    ordered = [each for each in places.updates if updates.is_ordered(each) and not each.row_axes]
    for update in (each for each in ordered if not places.is_private(each)):
        scope, place = next(places.scopes(update), (None, update.target))
        # A loop without an iterator only gives a position to statements that the source has outside its loops.
        if scope and any(map(loops.has_visible_iterator, walk.parallel_loops([scope]))):
            scopes.setdefault(scope, {})[update] = place
    for_the_grid = scopes.pop(site.loop, {})

    def visit(statement: n.Stmt) -> n.Body:
        if statement in scopes:
            return (_with_own_totals(site, statement, scopes[statement]),)
        return (walk.map_bodies(statement, lambda body: walk.flat_map(body, visit)),)

    variant = with_totals(site.with_body(*visit(site.loop)), for_the_grid)
    return replace(variant, plan=_with_groups(site.at(variant))) if for_the_grid else variant


def _with_own_totals(site: Site, loop: n.Stmt, places: dict[n.Atomic, n.Expr]) -> n.Stmt:
    """An `@inner` loop that adds to a total for each position, followed by the updates that stand for their joins."""
    totals = [Total(site, reduction) for reduction in gathered(places.items())]
    joins = tuple(replace(total.update(total.place, total.own), reduces=True, joins=True) for total in totals)
    everywhere = loops.at_every_position(joins, loops.inner_axes(site.variant.body), loop.span)
    return n.Block(loop.span, (*declarations(totals), accumulating(loop, totals), *everywhere))


def _with_groups(site: Site) -> LaunchPlan:
    """The plan with its groups. On a GPU, the launcher also finds memory for their totals that nothing else uses."""
    plan, is_light = site.plan, is_light_nest(site) and not row_updates(site)
    most = GRID_WIDTH if is_light else MOST_STORED_TOTALS // len(plan.grid_totals)
    setup, counts = counts_of_groups(plan, BATCH_TILES if is_light else 1, most)
    groups = OrderedGroups(plan.tiles, counts, most, is_light, n.Symbol("totals", Pointer(DOUBLE), CONST))
    if site.target.threads:
        # Launchers keep scratch memory by its size, so there must be few sizes.
        bits = build.builtin("ceil_log2", INT, build.extreme("max", groups.count, build.literal(GRID_WIDTH)))
        cells = build.literal(most) if is_light else build.binary("<<", build.literal(1, LONG), bits)
        size_bytes = build.product(cells, build.literal(len(plan.grid_totals) * DOUBLE.size))
        setup += (n.Declare(plan.span, groups.totals, build.builtin("scratch", groups.totals.type, size_bytes)),)
    return replace(plan, setup=(*plan.setup, *setup), ordered_groups=groups)
