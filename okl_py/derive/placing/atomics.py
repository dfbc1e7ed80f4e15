"""Makes an addition to a gradient atomic if another iteration may add to the same number.

Iterations that read one number in the original all add to its gradient. If that is one variable of the block, or one of
a few elements that the whole nest reads, the additions are a `@reduce`, which is quicker and gives the same in every
run.
"""

from __future__ import annotations

import math
from collections import Counter
from itertools import takewhile

from okl_py.derive import forms, gradients, loops
from okl_py.derive.meeting import Context, Meetings
from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.types import Pointer

_MOST_PLACES = 64
"""How many elements the counters of constant loops may choose, in a `@reduce`."""


def with_atomics(body: n.Body) -> n.Body:
    def in_nest(nest: n.Loop) -> n.Body:
        meetings = Meetings(nest, body)
        additions = {each: store for each in walk.statements(nest.body) if (store := gradients.as_addition(each))}
        places: Counter[n.Symbol] = Counter()
        for statement, store in additions.items():
            places[forms.root(store.target)] += _places_of(store.target, meetings.contexts[statement])
        totals = {symbol for symbol in gradients.only_added_to(nest) if places[symbol] <= _MOST_PLACES}
        changes: dict[n.Stmt, n.Body] = {}
        meeting = meetings.meeting(list(additions))
        # OKL gives a plain variable its total only if all of a loop's updates of it are marked, whatever their parts.
        marked = {_variable_and_loop(statement, meetings) for statement in meeting} - {None}
        for statement in (
            each for each in additions if each in meeting or _variable_and_loop(each, meetings) in marked
        ):
            target, op, amount = additions[statement]
            symbol = forms.root(target)
            outermost = meetings.contexts[statement][meetings.shared_levels(statement, symbol)[0]].loop
            if symbol.storage is n.Storage.LOCAL and not loops.is_outer(outermost):
                is_fixed = all(subscript.value is not None for subscript in forms.subscripts(target))
                reduces = is_fixed and symbol in gradients.only_added_to(outermost)
            else:
                reduces = isinstance(symbol.type, Pointer) and symbol in totals
            changes[statement] = (n.Atomic(statement.span, op, target, amount, reduces=reduces),)
        return forms.replacing((nest,), changes)

    return loops.map_nests(body, in_nest)


def _variable_and_loop(addition: n.Stmt, meetings: Meetings) -> tuple[n.Symbol, n.Loop] | None:
    """The plain variable that a statement adds to, and the outermost loop whose iterations have that in common."""
    (symbol,) = forms.written_by(addition)
    levels = meetings.shared_levels(addition, symbol) if symbol.storage is n.Storage.LOCAL else []
    return (symbol, meetings.contexts[addition][levels[0]].loop) if levels else None


def _places_of(target: n.Expr, context: Context) -> int:
    """How many elements a place may be. That is too many, unless only constant loops within a position choose it."""
    own = takewhile(lambda loop: not loops.is_parallel(loop), (each.loop for each in reversed(context)))
    trips = {loops.iterator_of(loop): len(values) for loop in own if (values := loops.values_of(loop))}
    used = [symbol for symbol in walk.symbols_in(*forms.subscripts(target)) if symbol.value is None]
    is_inside = loops.is_inner(next(each.loop for each in reversed(context) if loops.is_parallel(each.loop)))
    return math.prod(trips.get(symbol, _MOST_PLACES + 1) if is_inside else _MOST_PLACES + 1 for symbol in used)
