"""Moves every `@outer` loop out of the `@inner` loops around it, which gives a nest its normal form.

Nested `@tile(16, @outer, @inner)` loops alternate between the two levels. They become the loops as one writes them out:

    for (jo ...; @outer)                     for (jo ...; @outer)
      for (j ...; @inner) {                    for (io ...; @outer)
        const int row = n * j;                   for (j ...; @inner) {
        for (io ...; @outer)                       const int row = n * j;
          for (i ...; @inner) work                 for (i ...; @inner) work
      }                                          }

A header cannot move if it uses a variable of the code that it would pass, or if it may trap. A loop over the whole axis
of the grid then takes its place, and the header becomes a test and a definition where it stood:

    for (jo ...; @outer)                     for (jo ...; @outer)
      for (j ...; @inner)                      for (tile_x = 0; tile_x < tiles_x; ++tile_x; @outer)
        for (b = 0; b < j; ++b; @outer)          for (j ...; @inner)
          for (i ...; @inner) work                 if (tile_x < j) { const int b = tile_x; for (i ...; @inner) work }

The move is legal for two reasons. The iterations of a parallel loop are independent, so they may run in any order. And
the code that the loop passes, which now runs once for each of its iterations, writes no memory and reads none that the
loop writes: axes.py has made an ordinary loop of any other. Every target lowers an `@outer` loop in just this way, by
giving each tile the whole nest and one position on the axis, so the move only lets the passes before that see it.

The launch plan is made first and is kept, so the axes, the grid, the block and the qualifier are those of the source.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

from okl_py.passes.compilation import Site
from okl_py.passes.positions import at_positions, replace_loops
from okl_py.plan import Variant
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n


def move_outer_loops_outermost(site: Site) -> Variant:
    """The loops move one at a time from the outside in, so that they keep their order."""
    while found := _first_misplaced(site.loop):
        parent, loop = found
        move = _interchanged if _header_can_move(site, parent, loop) else _over_whole_axis
        site = site.at(move(site, parent, loop))
    return site.variant


def _first_misplaced(nest: n.ParallelLoop) -> tuple[n.ParallelLoop, n.ParallelLoop] | None:
    """The first `@outer` loop that is inside an `@inner` one, preceded by the nearest `@outer` loop around it."""
    for parent, loop in pairwise(walk.parallel_loops([nest], n.Level.OUTER)):
        if any(loop in walk.statements(inner.body) for inner in walk.parallel_loops(parent.body, n.Level.INNER)):
            return parent, loop
    return None


def _header_can_move(site: Site, parent: n.ParallelLoop, loop: n.ParallelLoop) -> bool:
    """Whether the loop's header is safe to evaluate at the start of its parent's body, and has the same value there."""
    frame = site.facts.frame
    header = [part for statement in (loop, *loop.requires) for part in walk.expressions(statement)]
    if any(map(walk.may_trap, header)) or walk.declared_in(parent.body) & walk.symbols_in(*header).keys():
        return False
    written = {access.cell for access in frame.within(parent.body) if access.writes}
    return not any(access.cell.is_memory or access.cell in written for access in frame.accesses(loop))


def _interchanged(site: Site, parent: n.ParallelLoop, loop: n.ParallelLoop) -> Variant:
    """The nest with the loop around all of its parent's body, and the loop's own body where the loop was."""

    def without_header(other: n.ParallelLoop, body: n.Body) -> n.Body:
        return loops.run_once(body, loop.span) if other is loop else (walk.with_body(other, body),)

    moved = replace(loop, body=replace_loops(parent.body, n.Level.OUTER, without_header))
    return _with_only_child(site, parent, moved)


def _over_whole_axis(site: Site, parent: n.ParallelLoop, loop: n.ParallelLoop) -> Variant:
    """The nest with a new loop around all of the parent's body, and one iteration of the old loop where that was."""
    plan, axis = site.plan, loop.axis or 0
    whole = loops.over(n.Level.OUTER, axis, f"tile_{loops.AXES[axis]}", plan.tiles[axis], (), loop.span)
    body = at_positions(plan, parent.body, n.Level.OUTER, {axis: build.variable(whole.iterator)})
    variant = _with_only_child(site, parent, replace(whole, body=body, attributes=loop.attributes))
    return replace(variant, plan=replace(plan, filling=plan.filling | {whole.iterator}))


def _with_only_child(site: Site, parent: n.ParallelLoop, child: n.ParallelLoop) -> Variant:
    return site.with_body(
        *walk.rewrite_body(site.variant.body, walk.replacing({parent: replace(parent, body=(child,))}))
    )
