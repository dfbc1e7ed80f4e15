"""Refuses a nest in which two iterations of a parallel loop can be shown to race for a place in memory.

A race is an error only if it happens whenever the `@inner` loop has two iterations, or if constants alone lead to it.
Where the data or the size of the grid decide, as in `if (x[i] > 0) *count += 1`, it gets a warning, and an update is
made atomic. That changes nothing if one iteration alone makes it.

The Check mode is exempt, since its users want to see the race happen. Plain variables are left to carried.py.
"""

from __future__ import annotations

from collections.abc import Set
from contextlib import suppress

from okl_py.analysis.races import Race, RaceKind, find_races
from okl_py.diagnostics import RaceError, TranslationError, warn
from okl_py.frontend.semantics.atomics import as_update
from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.types import INT, Scalar

_PROBLEMS = {
    RaceKind.UPDATE: "update the same element of '{}'",
    RaceKind.CROSSING: "race for '{}': one reads the element that another writes",
    RaceKind.STORES: "store different values in the same element of '{}'",
}
_ADVICE = {
    RaceKind.UPDATE: "mark the update with @reduce, or with @atomic",
    RaceKind.CROSSING: "write to a second array, or read in one loop and write in the next",
    RaceKind.STORES: "give each its own element, or let one of them store",
}


def refuse_races(site: Site) -> Variant:
    races = [] if site.target.instrumented else find_races(site.facts)
    for race in (race for race in races if race.is_certain):
        notes = [("it is written here", race.write.span)] if race.at is not race.write else []
        raise RaceError(_message(race), race.at.span, [*notes, ("the parallel loop", race.loop.span)])
    atomics = _as_atomics(site.variant.body, {race.write for race in races if race.kind is RaceKind.UPDATE})
    for race in {race.write: race for race in races}.values():
        is_mended = any(atomic.target is race.write for atomic in atomics.values())
        remedy = ", so this is done atomically" if is_mended else ""
        warn(_message(race, "may ", remedy), race.at.span, costs_speed=is_mended)
    return site.with_body(*walk.rewrite_body(site.variant.body, walk.replacing(atomics))) if atomics else site.variant


def _message(race: Race, doubt: str = "", remedy: str = "") -> str:
    """`doubt` softens the verb for a race that is not certain, and `remedy` says what the compiler did about it."""
    problem = _PROBLEMS[race.kind].format(race.name)
    return f"iterations of an @{race.loop.level.value} loop {doubt}{problem}{remedy}; {_ADVICE[race.kind]}"


def _as_atomics(body: n.Body, places: Set[n.Expr]) -> dict[n.Stmt, n.Atomic]:
    """The statements that update one of the places in a form that `@atomic` takes, and what each then becomes."""
    found: dict[n.Stmt, n.Atomic] = {}
    for statement in walk.statements(body) if places else ():
        with suppress(TranslationError):
            update = as_update(statement)
            if update and update.target in places and isinstance(update.target.type, Scalar):
                found |= {statement: update} if update.target.type.size >= INT.size else {}
    return found
