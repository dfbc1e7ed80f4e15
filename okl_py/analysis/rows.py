"""Finds the updates that have one place for each row of a block.

A *row* is the positions that differ only along some of the block's axes, which need not be the first ones:

    for (y ...; @inner) for (x ...; @inner) @reduce by_y[y] += a[y][x];     // Rows run along x.
    for (y ...; @inner) for (x ...; @inner) @reduce by_x[x] += a[y][x];     // Rows run along y.

The *scope* of such an update is the outermost of the `@inner` loops that its rows run along.

The index of the place must hold the other iterators through `+`, `-`, `*` and `<<` alone. It cannot hold the iterator
of a loop inside the scope if that is a block-stride loop, or if its start varies there.
"""

from __future__ import annotations

from typing import NamedTuple

from okl_py.analysis.reductions import UpdatePlaces
from okl_py.tree import build, loops, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Space


class RowScope(NamedTuple):
    """How the positions that make one update fall into rows."""

    loop: n.ParallelLoop
    """The scope."""
    along: tuple[int, ...]
    """The axes that a row runs along."""
    across: tuple[n.ParallelLoop, ...]
    """The other `@inner` loops around the update, outside the scope or inside it. Their iterators name a row."""
    place: n.Expr
    """Of the variables that the scope declares, it is spelt only with the iterators of `across`."""
    is_local: bool
    """Whether the place is in a plain variable that each row declares for itself."""


def inner_loops_around(places: UpdatePlaces, statement: n.Stmt) -> list[n.ParallelLoop]:
    """The `@inner` loops around a statement, outermost first."""
    parallel = [each for each in places.around[statement] if isinstance(each, n.ParallelLoop)]
    return [loop for loop in parallel if loop.level is n.Level.INNER]


def row_scope(places: UpdatePlaces, update: n.Atomic) -> RowScope | None:
    """The widest scope in which an update has one place for each row, unless it has one for the whole block."""
    around = inner_loops_around(places, update)
    for at, scope in enumerate(around if len(around) > 1 else ()):
        if walk.parallel_loops(scope.body, n.Level.OUTER):
            continue
        place = places.expanded(update.target, scope)
        used = walk.symbols_in(place)
        within = [loop for loop in around[at + 1 :] if loop.iterator in used]
        iterators = {loop.iterator for loop in within}
        if not all(_is_known_afterwards(places, update, scope, part, iterators) for part in (place, *_steps(within))):
            continue
        if not (across := (*around[:at], *within)):
            return None
        along = tuple(sorted(loop.axis or 0 for loop in around if loop not in across))
        return RowScope(scope, along, across, place, not within and _is_declared_for(places, update, around[at - 1]))
    return None


def place_at(places: UpdatePlaces, update: n.Atomic, scope: n.Stmt, positions: dict[int, n.Expr]) -> n.Expr:
    """The place of a row, after the scope. `positions` has the row's on the axes of the loops inside the scope."""
    place = update.target
    for loop in reversed(inner_loops_around(places, update)):
        if (position := positions.get(loop.axis or 0)) is not None:
            iterator = places.expanded(loops.iterator_at(loop, position), scope)
            place = walk.rewrite(
                place, walk.substituting({loop.iterator: build.converted(iterator, loop.iterator.type)})
            )
    return place


def _steps(within: list[n.ParallelLoop]) -> list[n.Expr]:
    """What the iterators of some loops are worked out from."""
    return [part for loop in within for part in (loop.start, loop.step)]


def _is_known_afterwards(
    places: UpdatePlaces, update: n.Atomic, scope: n.ParallelLoop, part: n.Expr, iterators: set[n.Symbol]
) -> bool:
    """Whether a part of a place can be worked out once the scope has ended, given some iterators."""
    outside = places.seen_outside(part, scope, iterators)
    return outside is not None and places.is_steady(update, outside, scope, updates.is_ordered(update))


def _is_declared_for(places: UpdatePlaces, update: n.Atomic, loop: n.ParallelLoop) -> bool:
    """Whether an update goes to a plain variable of a loop's body, with no `@outer` loop between the two."""
    around = places.around[update]
    is_near = not any(isinstance(s, n.ParallelLoop) and s.level is n.Level.OUTER for s in around[around.index(loop) :])
    symbols = {cell.symbol for cell in places.cells(update)}
    return is_near and places.space(update) is Space.PRIVATE and symbols <= walk.declared_in(loop.body)
