"""Adds up in a variable what one iteration adds to one element of a gradient, and then adds to memory once.

    for (int k = 0; k < count; ++k)          double sum = 0;
      grad_x[i] += w[k] * seed;              for (int k = 0; k < count; ++k) sum += w[k] * seed;
                                             if (0 < count) grad_x[i] += sum;

The test keeps it from touching an element that the loop did not, which may be outside the array. Under branches it
tests a flag. It must not test the sum, since a derivative of the adjoint would then lose the term wherever that is
zero. If short loops choose the element, there is an array of sums.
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
from okl_py.tree.types import BOOL, Array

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
    sums = _Sums(body)
    for sites in groups.values():
        if (choosing := _choosing_loops(body, sites)) is not None:
            sums.add(sites, choosing)
    result: list[n.Stmt] = []
    for at, statement in enumerate(body):
        code = forms.replacing((statement,), sums.changes)
        code = tuple([walk.map_bodies(each, lambda inner: _body(inner, summed)) for each in code])
        result += (*sums.before[at], *code, *sums.after[at])
    return tuple(result)


class _Sums:
    """The changes to one body: what comes before and after each of its statements, and what the additions become."""

    def __init__(self, body: n.Body) -> None:
        self._changing = walk.declared_in(body) | forms.written_by(*body)
        self.before: list[list[n.Stmt]] = [[] for _ in body]
        self.after: list[list[n.Stmt]] = [[] for _ in body]
        self.changes: dict[n.Stmt, n.Body] = {}
        self._flags: dict[Hashable, n.Expr] = {}
        """Sums whose additions are made together share a flag."""

    def add(self, sites: list[_Site], choosing: list[n.Loop]) -> None:
        total = self._variable(Gradient("sum", sites[0].target.type), sites[0], choosing)
        for site in sites:
            self.changes[site.statement] = (
                walk.rewrite(site.statement, walk.replacing({site.target: walk.copy(total)})),
            )
        last = forms.branch(
            self._was_added_to(sites, choosing), (build.assign(walk.copy(sites[0].target), total, "+"),)
        )
        self.after[sites[-1].at] += forms.with_own_symbols(loops.around(choosing, last))

    def _variable(self, like: n.Symbol, first: _Site, choosing: list[n.Loop]) -> n.Expr:
        """Declares zeros, with one for each trip of some loops, and gives that for the current trips."""
        type = like.type
        for loop in reversed(choosing):
            type = Array(type, len(loops.values_of(loop) or ()))
        place = build.variable(symbol := replace(like, type=type))
        self.before[first.at].append(n.Declare(first.target.span, symbol, forms.zero(type)))
        for loop in choosing:
            place = build.index(place, loops.trip_of(loop))
        return place

    def _was_added_to(self, sites: list[_Site], choosing: list[n.Loop]) -> n.Expr:
        optional = [
            [each for each in site.inside if not (isinstance(each, n.Loop) and loops.values_of(each))] for site in sites
        ]
        if not all(optional):
            return build.ONE
        match optional:
            case [
                [n.Loop(init=(n.Declare(symbol=iterator, init=n.Expr() as start),), condition=n.Expr() as test) as loop]
            ]:
                entry = forms.substituted(test, {iterator: build.converted(start, iterator.type)})
                if sites[0].inside[0] is loop and self._changing.isdisjoint(walk.symbols_in(entry)):
                    return entry
        key = tuple((site.inside, self._side_of(site)) for site in sites), tuple(map(loops.iterator_of, choosing))
        if key not in self._flags:
            self._flags[key] = flag = self._variable(n.Symbol("was_added", BOOL), sites[0], choosing)
            for site in sites:
                self.changes[site.statement] += (build.assign(walk.copy(flag), build.ONE),)
        return self._flags[key]

    @staticmethod
    def _side_of(site: _Site) -> bool:
        last = site.inside[-1]
        return isinstance(last, n.If) and site.statement in last.otherwise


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
