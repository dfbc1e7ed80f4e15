"""Withholds `restrict` from the pointers through which the threads of a block hand each other data.

The promise holds for the loops as plain C. But a GPU's compiler sees one thread, and takes it to mean that nothing
else writes the array: it then keeps an element in a register across a barrier.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from okl_py.analysis.hazards import NOTHING, Hazards, joined
from okl_py.analysis.points_to import Cell
from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Space


def withhold_restrict(site: Site) -> Variant:
    if not (site.runs_threads and walk.holds_barrier(*site.variant.body) and _promised(site)):
        return site.variant
    written = {access.cell for access in site.facts.accesses if access.writes and access.cell.is_memory}
    return exchanging(site, {cell for cell in written if _is_exchanged(site, cell)})


def exchanging(site: Site, cells: Set[Cell]) -> Variant:
    """The variant, for threads that may read or overwrite what others have written to those cells."""
    frame, plan = site.facts.frame, site.plan
    names = {each.name for each in _promised(site) for cell, _ in frame.targets(build.variable(each)) if cell in cells}
    return replace(site.variant, plan=replace(plan, exchanging=plan.exchanging | names)) if names else site.variant


def _promised(site: Site) -> list[n.Symbol]:
    return [symbol for symbol in walk.symbols_in(*site.variant.body) if symbol.restrict]


def _is_exchanged(site: Site, cell: Cell) -> bool:
    """Whether two threads may touch one element, with a barrier between them."""
    if cell.space is Space.SHARED or site.plan.schedule.cooperative or not site.facts.definitions.is_structured:
        return True
    hazards, so_far, ordered = Hazards(site.facts, site.plan.extents, [cell]), NOTHING, NOTHING
    for statement in walk.statements(site.variant.body):
        if isinstance(statement, n.Barrier):
            ordered = joined(ordered, so_far)
        elif isinstance(statement, n.Loop) and walk.holds_barrier(statement):
            ordered = joined(ordered, so_far, hazards.whole(statement))
        if hazards.between(ordered, touched := hazards.own(statement)):
            return True
        so_far = joined(so_far, touched)
    return False
