"""Finds the updates that can be reductions, and the *scope* of each: the nest, or an outermost `@inner` loop.

A reduction puts its updates off until its scope ends. A `@reduce` says that this is legal. For an `@atomic` it is
legal if the operation commutes, nobody is handed the old value, and no other access could tell that it came later.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace

from okl_py.analysis.reductions import UpdatePlaces, combiner
from okl_py.diagnostics import Declined
from okl_py.machine.architecture import PORTABLE_SHARED_BYTES
from okl_py.passes.compilation import Site
from okl_py.passes.reduce.joining import MOST_SHARED_BYTES
from okl_py.plan import Reduction, Schedule, Variant
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Space


def has_updates(site: Site) -> bool:
    """The Check mode combines only the updates whose order shows in a result."""
    found = [node for node in site.facts.definitions.notable if isinstance(node, n.Atomic)]
    return any(map(updates.is_ordered, found)) if site.target.instrumented else bool(found)


def with_totals(variant: Variant, places: dict[n.Atomic, n.Expr]) -> Variant:
    """Put some updates off until the nest ends. `places` has the place of each, as it is spelt outside the nest."""
    if not places:
        return variant
    earlier = [(update, total.place) for total in variant.plan.grid_totals for update in total.updates]
    totals = gathered([*earlier, *places.items()])
    numbered: dict[n.Node, n.Node] = {
        update: replace(update, total=number) for number, total in enumerate(totals) for update in total.updates
    }
    body = walk.rewrite_body(variant.body, walk.replacing(numbered))
    return replace(variant, plan=replace(variant.plan, grid_totals=tuple(totals)), body=body)


def gathered(places: Iterable[tuple[n.Atomic, n.Expr]]) -> list[Reduction]:
    """One reduction for each place and operation, in the order of their first updates."""
    found: dict[Hashable, tuple[n.Expr, list[n.Atomic]]] = {}
    for update, place in places:
        found.setdefault((updates.spelling(place), combiner(update.op)), (place, []))[1].append(update)
    return [Reduction(place, tuple(members)) for place, members in found.values()]


class Scopes:
    """Sorts the updates of one variant that have no total yet by their scopes."""

    def __init__(self, site: Site) -> None:
        self._site, self._places = site, UpdatePlaces(site.facts, site.loop, site.plan.extents)
        self.found: dict[n.ParallelLoop, dict[n.Atomic, n.Expr]] = {}
        """For each scope, its updates, each with its place as that is spelt outside the scope."""
        self.reasons: list[str] = []
        """Why each of the other updates is no reduction."""
        for update in (update for update in self._places.updates if update.total is None):
            try:
                scope, place = self._widest(update)
                self.found.setdefault(scope, {})[update] = place
            except Declined as reason:
                self.reasons.append(f"the update at {update.span.position} stays as it is, since {reason}")

    def _widest(self, update: n.Atomic) -> tuple[n.ParallelLoop, n.Expr]:
        site, places = self._site, self._places
        if update.joins and (loop := places.inner_loop(update)):
            return loop, update.target
        if places.space(update) is Space.PRIVATE:
            raise Declined("no other thread has its place")
        if updates.is_ordered(update):  # ordering.py has dealt with all the others.
            raise Declined("only one position of a block makes it")
        if site.target.instrumented:
            raise Declined("it is checked as it is written")
        if not update.reduces:
            self._check_atomic(update)
        reason = "its place is not the same across a block"
        joins_each_tile = site.plan.ordered_groups and not site.plan.ordered_groups.is_light
        needs_its_grid = joins_each_tile or site.facts.sees_the_grid or site.plan.schedule != Schedule()
        for scope, place in places.scopes(update):
            if scope is site.loop and needs_its_grid:
                continue
            if scope is not site.loop and places.is_made_by_one(update):
                reason = "only one position of a block makes it"
            elif not update.reduces and (witness := places.possible_witness(update, scope)):
                advice = "" if witness.cell in places.cells(update) else "; @restrict would rule that out"
                reason = f"'{witness.cell.name}' might reach its place, at {witness.at.span.position}{advice}"
            else:
                return scope, place
        raise Declined(reason)

    def _check_atomic(self, update: n.Atomic) -> None:
        """Decline an `@atomic` that must not, or had better not, become a reduction of any scope."""
        site = self._site
        if not site.options.optimize:
            raise Declined("optimisation is off")
        if obstacle := updates.why_irreducible(update):
            raise Declined(obstacle)
        if "volatile" in build.qualifiers_of(update.target):
            raise Declined("its place is volatile")
        if site.facts.opaque_code:
            raise Declined("only the backend knows what some of the nest does")
        if site.plan.block != (1, 1, 1) and self._places.is_made_by_one(update):
            raise Declined("only one position of a block makes it")
        if site.runs_threads and site.variant.shared_bytes + MOST_SHARED_BYTES > PORTABLE_SHARED_BYTES:
            raise Declined("the block has no @shared memory to spare")
