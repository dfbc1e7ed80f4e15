"""Adds up in a variable what one iteration adds to one element of a gradient, and then adds to memory once.

    for (int k = 0; k < count; ++k)          double sum = 0;
      grad_x[i] += w[k] * seed;              for (int k = 0; k < count; ++k) sum += w[k] * seed;
                                             if (sum != 0) grad_x[i] += sum;

The test keeps it from touching an element that the loop did not, which may be outside the array. If short loops choose
the element, there is an array of sums.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from okl_py.derive import forms, gradients, loops
from okl_py.derive.gradients import Gradient
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Array, Type

_MOST_SUMS = 32


class _Site(NamedTuple):
    statement: n.Stmt
    target: n.Expr
    at: int
    """The number of the statement of the body that holds it."""
    inside: tuple[n.Stmt, ...]
    """The branches and loops around it."""


def with_private_sums(body: n.Body) -> n.Body:
    def visit(loop: n.Stmt) -> n.Body:
        if not (isinstance(loop, n.Loop) and loops.is_parallel(loop)) or loops.loops_in(loop.body):
            return (loop,)
        summed = gradients.only_added_to(loop) - walk.declared_in([loop])
        summed = {symbol for symbol in summed if symbol.storage is not n.Storage.EXCLUSIVE}
        return (walk.with_body(loop, _body(loop.body, summed)),)

    return walk.map_statements(body, visit)


def _body(body: n.Body, summed: set[n.Symbol]) -> n.Body:
    groups: dict[Hashable, list[_Site]] = {}
    for at, statement in enumerate(body):
        for site in _sites(statement, at, (), summed):
            groups.setdefault(updates.spelling(site.target), []).append(site)
    before: dict[int, list[n.Stmt]] = {}
    after: dict[int, list[n.Stmt]] = {}
    changes: dict[n.Node, n.Node] = {}
    for sites in groups.values():
        if (choosing := _choosing_loops(body, sites)) is None:
            continue
        target = sites[0].target
        type: Type = target.type
        for loop in reversed(choosing):
            type = Array(type, len(loops.values_of(loop) or ()))
        symbol = Gradient("sum", type)
        total = build.variable(symbol)
        for loop in choosing:
            total = build.index(total, loops.trip_of(loop))
        changes |= {site.target: walk.copy(total) for site in sites}
        is_sure = any(all(isinstance(each, n.Loop) and loops.values_of(each) for each in site.inside) for site in sites)
        last = forms.branch(
            build.ONE if is_sure else build.binary("!=", total, build.ZERO),
            (build.assign(walk.copy(target), total, "+"),),
        )
        before.setdefault(sites[0].at, []).append(n.Declare(target.span, symbol, forms.zero(type)))
        after.setdefault(sites[-1].at, []).extend(forms.with_own_symbols(loops.around(choosing, last)))
    result: list[n.Stmt] = []
    for at, statement in enumerate(body):
        statement = walk.rewrite(statement, walk.replacing(changes)) if changes else statement
        if isinstance(statement, n.If | n.Loop):
            statement = walk.map_bodies(statement, lambda inner: _body(inner, summed))
        result += (*before.get(at, ()), statement, *after.get(at, ()))
    return tuple(result)


def _sites(statement: n.Stmt, at: int, inside: tuple[n.Stmt, ...], summed: set[n.Symbol]) -> list[_Site]:
    if store := gradients.as_addition(statement):
        return [_Site(statement, store.target, at, inside)] if forms.root(store.target) in summed else []
    return [site for each in walk.substatements(statement) for site in _sites(each, at, (*inside, statement), summed)]


def _choosing_loops(body: n.Body, sites: list[_Site]) -> list[n.Loop] | None:
    """The loops whose iterators choose the element. It is None if this body is not the place for their sum."""
    first, span = sites[0], body[sites[0].at : sites[-1].at + 1]
    used = set(walk.symbols_in(*forms.subscripts(first.target)))
    around = [each for each in first.inside if isinstance(each, n.Loop)]
    choosing = [loop for loop in around if loops.values_of(loop) and loops.iterator_of(loop) in used]
    if len(span) == 1 and not (first.inside[:1] == tuple(around[:1]) != () and around[0] not in choosing):
        return None
    changing = (walk.declared_in(span) | forms.written_by(*span)) - {loops.iterator_of(loop) for loop in choosing}
    count = math.prod(len(loops.values_of(loop) or ()) for loop in choosing)
    return [replace(loop, body=()) for loop in choosing] if used.isdisjoint(changing) and count <= _MOST_SUMS else None
