"""Turns the updates that have one place for a whole block into a total for each position, and one update.

    for (t = 0; t < 128; ++t; @inner) @atomic sums[row] += x[128 * row + t];

becomes

    @exclusive double partial = 0;
    for (t = 0; t < 128; ++t; @inner) partial += x[128 * row + t];
    the positions join their totals (see joining.py);
    the first position does @atomic sums[row] += partial;
    @barrier;

A floating-point `@reduce` has its totals already, and gets only the join. If its place is the same for the whole nest,
each tile ends with such a join too, and with one update that names the tile, unless the nest is a light one.

finding.py says why an update may be put off. The result is ordinary code for one tile, so a step that gives a block
several tiles repeats it for each, and the order of the terms stays the same.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.reductions import UpdatePlaces
from okl_py.passes.compilation import Site
from okl_py.passes.grouping import grids
from okl_py.passes.grouping.dealing import most_groups, number_of_group
from okl_py.passes.one_thread import without_emulated_threads
from okl_py.passes.positions import at_positions
from okl_py.passes.reduce.finding import Scopes, gathered, has_updates, with_totals
from okl_py.passes.reduce.joining import BlockJoin, most_shared_bytes
from okl_py.passes.reduce.totals import Total, accumulating, declarations, into_numbered_totals
from okl_py.plan import Nest, OrderedGroups, Reduction, Remark, Schedule, Variant
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Space


def reduce_within_blocks(site: Site) -> Nest:
    """This also numbers the remaining updates that are for the whole grid, and makes the remark about all."""
    if not (has_updates(site) or site.plan.grid_totals):
        return site.nest
    scopes = Scopes(site)
    if not (scopes.found or site.plan.grid_totals):
        return replace(site.nest, remarks=(*site.nest.remarks, Remark("reduce", False, scopes.reasons[0])))
    if (variant := without_emulated_threads(site)) is not site.variant:
        site = site.at(variant)
        scopes = Scopes(site)
    combined = [update for total in site.plan.grid_totals for update in total.updates]
    combined += [update for places in scopes.found.values() for update in places]
    variant = _rewritten(site, scopes)
    about = "; ".join([*scopes.reasons, f"updates are combined, so that {_who_updates(site.at(variant))}"])
    remark = Remark("reduce", True, about, tuple(update.span for update in combined))
    return replace(site.nest, variants=(variant,), remarks=(*site.nest.remarks, remark))


def _who_updates(site: Site) -> str:
    if groups := site.plan.ordered_groups:
        return f"each {f'of up to {groups.most} groups of tiles' if groups.is_light else 'tile'} stores one total"
    if site.plan.grid_totals:
        return f"each of up to {most_groups(site.target)} groups of tiles makes one"
    return "each block makes one"


def _rewritten(site: Site, scopes: Scopes) -> Variant:
    join, groups = BlockJoin(site), site.plan.ordered_groups

    def visit(statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.ParallelLoop) and statement in scopes.found:
            return (_with_join(site, join, statement, scopes.found[statement]),)
        return (walk.map_bodies(statement, lambda body: walk.flat_map(body, visit)),)

    nest = walk.with_body(site.loop, walk.flat_map(site.loop.body, visit))
    if groups and not groups.is_light:
        nest = _with_tile_joins(site, join, nest, groups)
    variant = site.with_body(walk.with_body(nest, (*join.declarations(), *nest.body)))
    variant = with_totals(variant, scopes.found.get(site.loop, {}))
    if not variant.plan.grid_totals:
        return replace(variant, plan=replace(variant.plan, join_arrays=join.arrays))
    joins_later = site.runs_threads and (groups is None or groups.is_light)
    reserved = most_shared_bytes([Total(site, each) for each in variant.plan.grid_totals]) if joins_later else 0
    plan = replace(variant.plan, schedule=Schedule(), join_arrays=join.arrays, reserved_shared_bytes=reserved)
    return replace(variant, plan=plan)


def _with_join(site: Site, join: BlockJoin, loop: n.ParallelLoop, places: dict[n.Atomic, n.Expr]) -> n.Stmt:
    """An `@inner` loop that adds to its totals, followed by their delivery. What comes after finds them complete.

    The delivery is atomic if other blocks may have the same place, in global memory or across a cluster.
    """
    work: n.Body = ()
    if any(update.joins for update in places):
        totals = [Total(site, Reduction(place, (update,))) for update, place in places.items()]
    else:
        totals = [Total(site, reduction) for reduction in gathered(places.items())]
        work = *declarations(totals), accumulating(loop, totals)
    frame, has_peers = site.facts.frame, site.plan.schedule.cooperative
    in_global_memory = {
        total
        for total in totals
        if any(cell.space is Space.GLOBAL for cell, _ in frame.targets(build.address_of(total.place)))
    }
    fences = [Space.GLOBAL] if in_global_memory else []
    joined = join.joined(
        totals, lambda total, value: total.delivered(value, has_peers or total in in_global_memory), *fences
    )
    return n.Block(loop.span, (*work, *joined, *join.barrier(*fences)))


def _with_tile_joins(site: Site, join: BlockJoin, nest: n.ParallelLoop, groups: OrderedGroups) -> n.ParallelLoop:
    """The nest, with one update of each of the grid's totals at the end of every tile, even of one that does nothing.

    A total to which only the first position adds needs no join, since the others' would change nothing.
    """
    plan, places = site.plan, UpdatePlaces(site.facts, site.loop, site.plan.extents)
    spread = {update.total for update in places.updates if not places.is_made_by_first(update)}
    totals = [Total(site, each, number in spread) for number, each in enumerate(plan.grid_totals)]
    iterators = {
        axis: n.Symbol(f"tile_{loops.AXES[axis]}", loops.position_type(plan.tiles[axis]))
        for axis in grids.outer_axes(site)
    }
    tile = {axis: build.variable(iterator) for axis, iterator in iterators.items()}

    def deliver(total: Total, value: n.Expr) -> n.Body:
        update = total.update(total.place, value)
        return (replace(update, reduces=True, total=totals.index(total), group=number_of_group(tile, groups.counts)),)

    work = into_numbered_totals(at_positions(plan, (nest,), n.Level.OUTER, tile), totals)
    (joining,) = grids.over_grid(plan, iterators, (*declarations(totals), *work, *join.joined(totals, deliver)))
    assert isinstance(joining, n.ParallelLoop)
    outer = walk.parallel_loops([nest], n.Level.OUTER)
    return replace(joining, attributes=tuple(attribute for loop in outer for attribute in loop.attributes))
