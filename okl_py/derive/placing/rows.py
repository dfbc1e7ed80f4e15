"""Writes as a loop the additions that a whole row of positions makes to the same few elements of a gradient.

    grad_g[9 * e] += a;                      double terms[2];
    grad_g[9 * e + 1] += b;                  terms[0] = a;
                                             terms[1] = b;
                                             for (int at = 0; at < 2; ++at) grad_g[9 * e + at] += terms[at];

To transposing.py that is a product like any other, so one position adds up the row's terms for each element.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from dataclasses import replace

from okl_py.derive import effects, forms, gradients, loops
from okl_py.derive.gradients import Gradient
from okl_py.derive.meeting import Meetings
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Array

_MOST_ELEMENTS = 16
_Site = tuple[int, n.Stmt, forms.Store]
"""The constant in the offset of an addition, the addition, and what it stores."""


def with_rows_as_loops(nest: n.Loop, meetings: Meetings) -> n.Loop:
    def in_phase(phase: n.Loop) -> n.Body:
        chain = loops.chain_of(phase)
        if loops.loops_in(chain[-1].body) or any(map(loops.is_tiled, chain)):
            return (phase,)
        return loops.around(chain, _body(chain[-1].body, gradients.only_added_to(phase), meetings))

    return replace(nest, body=loops.map_outermost(nest.body, loops.is_inner, in_phase))


def _body(body: n.Body, summed: set[n.Symbol], meetings: Meetings) -> n.Body:
    groups: dict[Hashable, list[_Site]] = {}
    changes: dict[n.Stmt, n.Body] = {}
    for statement in body:
        store = gradients.as_addition(statement)
        if isinstance(statement, n.If | n.Loop):
            changes[statement] = (walk.map_bodies(statement, lambda inner: _body(inner, summed, meetings)),)
        elif (
            store
            and forms.root(store.target) in summed
            and (found := _element_of_a_row(statement, store.target, meetings))
        ):
            groups.setdefault(found[0], []).append((found[1], statement, store))
    for sites in (run for group in groups.values() for run in _without_gaps(group)):
        (own, last, store), offsets = sites[-1], [offset for offset, *_ in sites]
        count = max(offsets) - min(offsets) + 1
        if count > _MOST_ELEMENTS or not isinstance(store.target, n.Index):
            continue
        terms = build.variable(symbol := Gradient("terms", Array(store.target.type, count)))
        for offset, statement, each in sites:
            term = build.index(terms, build.literal(offset - min(offsets)))
            if offsets.count(offset) > 1:
                changes[statement] = (build.assign(term, each.source, each.op),)
            else:
                changes[statement] = (build.assign(term, gradients.amount_of(each)),)
        counter, at = loops.new_counter("at")
        element = build.index(
            store.target.base, build.add(build.add(store.target.index, build.literal(min(offsets) - own)), at)
        )
        changes[sites[0][1]] = n.Declare(last.span, symbol, forms.zero(symbol.type)), *changes[sites[0][1]]
        changes[last] += (
            build.counted(counter, build.literal(count), (build.assign(element, build.index(terms, at), "+"),)),
        )
    return tuple(new for statement in body for new in changes.get(statement, (statement,)))


def _without_gaps(sites: list[_Site]) -> list[list[_Site]]:
    """Splits some additions into runs of elements. An element between two runs may belong to another block."""
    offsets, runs = {offset for offset, *_ in sites}, dict[int, list[_Site]]()
    for site in sites:
        first = next(offset for offset in itertools.count(site[0], -1) if offset - 1 not in offsets)
        runs.setdefault(first, []).append(site)
    return list(runs.values())


def _element_of_a_row(statement: n.Stmt, target: n.Expr, meetings: Meetings) -> tuple[Hashable, int] | None:
    """The base and the constant of an element of an array, if it is the same along just one axis of the block."""
    if not isinstance(target, n.Index):
        return None
    offset, context = effects.offset_of(target, meetings.algebra), meetings.contexts[statement]
    if offset is None or not offset.terms or not all(term.pure for term in offset.terms):
        return None
    used = {symbol for term in offset.terms for symbol in term.symbols}
    meeting = [context[level].loop for level in meetings.levels_that_meet(statement, statement)]
    absent = [loop for loop in meeting if loops.iterator_of(loop) not in used]
    if len(absent) != 1 or not loops.is_inner(absent[0]) or not all(map(meetings.algebra.definitions.is_steady, used)):
        return None
    counters = {loops.iterator_of(each.loop) for each in context if each.loop.init}
    if not (used - counters).isdisjoint(walk.declared_in(absent)):  # Each position has its own element.
        return None
    is_a_product = any(
        each.term in offset.terms and len(loops.values_of(each.loop) or ()) > _MOST_ELEMENTS // 4
        for each in context
        if not loops.is_parallel(each.loop)
    )
    return None if is_a_product else ((updates.spelling(target.base), frozenset(offset.terms.items())), offset.constant)
