"""Moves barriers out of `@inner` loops, so that every thread reaches every barrier however the loops are masked.

    for (t ...; @inner) { s[t] = a[t]; @barrier; b[t] = s[31 - t]; }

becomes

    for (t ...; @inner) s[t] = a[t];
    @barrier;
    for (t ...; @inner) b[t] = s[31 - t];

passes/cutting/ makes the cuts, and says why they are legal. This pass also decides what becomes of a loop that cannot
be cut. Afterwards the only barriers inside `@inner` loops are the user's own, in loops that mask no thread.
"""

from __future__ import annotations

from okl_py.diagnostics import TranslationError
from okl_py.passes.compilation import Site
from okl_py.passes.cutting.cut import cut_at_barriers, replace_loops_with_barriers
from okl_py.passes.cutting.structure import Inseparable
from okl_py.passes.one_thread import on_one_thread, without_added_barriers
from okl_py.plan import Variant
from okl_py.tree import nodes as n
from okl_py.tree import walk


def hoist_barriers(site: Site) -> Variant:
    if not any(map(walk.holds_barrier, walk.parallel_loops([site.loop], n.Level.INNER))):
        return site.variant
    try:
        return cut_at_barriers(site)
    except Inseparable as obstacle:
        return _left_whole(site, obstacle.statement)


def _left_whole(site: Site, obstacle: n.Stmt) -> Variant:
    """The variant for a nest that cannot be cut, because of the statement `obstacle`.

    If the compiler added a barrier, one thread runs the block, which then needs none. The user's own barriers may stay
    inside loops that mask no thread. Anything else is an error.
    """
    inner = [loop for loop in walk.parallel_loops([site.loop], n.Level.INNER) if walk.holds_barrier(loop)]
    barriers = [s for loop in inner for s in walk.statements(loop.body) if isinstance(s, n.Barrier)]
    if added := next((barrier for barrier in barriers if barrier.reason), None):
        if site.target.threads:
            cause = f"nested @inner loops cannot be ordered here, although {added.reason}"
            return hoist_barriers(site.at(on_one_thread(site, cause, "avoid this jump or pointer", obstacle.span)))
        return hoist_barriers(replace_loops_with_barriers(site, lambda loop: without_added_barriers((loop,))))
    if all(map(site.has_every_thread, inner)):
        return site.variant
    message = "not every iteration of the @inner loop is sure to reach this @barrier; end the loop before it"
    raise TranslationError(message, barriers[0].span, [("threads may part ways here", obstacle.span)])
