"""Turns the updates that have one place for a whole block into a total for each position, and one update.

    for (t = 0; t < 128; ++t; @inner) @reduce sums[row] += x[128 * row + t];

becomes

    @exclusive double partial = 0;
    for (t = 0; t < 128; ++t; @inner) partial += x[128 * row + t];
    the positions join their totals (see joining.py);
    the first position does @atomic sums[row] += partial;
    @barrier;

finding.py says why an update may be put off. The result is ordinary code for one tile, so a step that gives a block
several tiles repeats it for each, and the order of the terms stays the same.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.passes.compilation import Site
from okl_py.passes.grouping.dealing import most_groups
from okl_py.passes.one_thread import without_emulated_threads
from okl_py.passes.reduce.finding import Scopes, gathered, has_updates, with_totals
from okl_py.passes.reduce.joining import BlockJoin, most_shared_bytes
from okl_py.passes.reduce.totals import Total, declarations
from okl_py.plan import Nest, Remark, Schedule, Variant
from okl_py.tree import build, updates, walk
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
    variant = replace(variant, plan=replace(variant.plan, is_ordered=any(map(updates.is_ordered, combined))))
    who = f"each of up to {most_groups(site.target)} groups of tiles" if variant.plan.grid_totals else "each block"
    about = "; ".join([*scopes.reasons, f"updates are combined, so that {who} makes one"])
    remark = Remark("reduce", True, about, tuple(update.span for update in combined))
    return replace(site.nest, variants=(variant,), remarks=(*site.nest.remarks, remark))


def _rewritten(site: Site, scopes: Scopes) -> Variant:
    join = BlockJoin(site)

    def visit(statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.ParallelLoop) and statement in scopes.found:
            totals = [Total(site, reduction) for reduction in gathered(scopes.found[statement].items())]
            return (_with_join(site, join, statement, totals),)
        return (walk.map_bodies(statement, lambda body: walk.flat_map(body, visit)),)

    body = walk.flat_map(site.loop.body, visit)
    variant = site.with_body(walk.with_body(site.loop, (*join.declarations(), *body)))
    variant = with_totals(variant, scopes.found.get(site.loop, {}))
    if not variant.plan.grid_totals:
        return variant
    reserved = most_shared_bytes([Total(site, each) for each in variant.plan.grid_totals]) if site.runs_threads else 0
    plan = replace(variant.plan, schedule=Schedule(), join_arrays=join.arrays, reserved_shared_bytes=reserved)
    return replace(variant, plan=plan)


def _with_join(site: Site, join: BlockJoin, loop: n.ParallelLoop, totals: list[Total]) -> n.Stmt:
    """An `@inner` loop that adds to its totals, followed by their delivery. What comes after finds them complete.

    The delivery is atomic if other blocks may have the same place, in global memory or across a cluster.
    """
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
    private = {update: total.instead_of(update) for total in totals for update in total.updates}
    accumulating = walk.rewrite(loop, walk.replacing(private))
    return n.Block(loop.span, (*declarations(totals), accumulating, *joined, *join.barrier(*fences)))
