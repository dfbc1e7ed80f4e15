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
from functools import cache
from typing import NamedTuple

from okl_py.derive import forms, gradients, loops
from okl_py.derive.gradients import Gradient
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, INT, Array

_MOST_SUMS = 32


class _Site(NamedTuple):
    statement: n.Stmt
    target: n.Expr
    at: int
    """The number of the statement of the body that holds it."""
    inside: tuple[n.Stmt, ...]
    """The branches and loops around it."""

    @property
    def choosing(self) -> list[n.Loop]:
        """The constant loops around it whose iterators choose the element, without their bodies."""
        used = walk.symbols_in(*forms.subscripts(self.target))
        around = (each for each in self.inside if isinstance(each, n.Loop))
        return [replace(loop, body=()) for loop in around if loops.values_of(loop) and loops.iterator_of(loop) in used]

    @property
    def elements(self) -> Hashable:
        """A key for the elements that it adds to, whatever the counters of its loops are called."""
        choosing = self.choosing
        names = {loops.iterator_of(loop): build.variable(_any_counter(at)) for at, loop in enumerate(choosing)}
        return updates.spelling(forms.substituted(self.target, names)), tuple(map(loops.values_of, choosing))

    def element_of(self, array: n.Symbol) -> n.Expr:
        """The element for the current trips, in an array that has one for each trip of the choosing loops."""
        place = build.variable(array)
        for loop in self.choosing:
            place = build.index(place, loops.trip_of(loop))
        return place


@cache
def _any_counter(depth: int) -> n.Symbol:
    return n.Symbol(f"counter{depth}", INT)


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
            groups.setdefault(site.elements, []).append(site)
    sums = _Sums(body)
    for sites in groups.values():
        if _is_the_place(body, sites):
            sums.add(sites)
    result: list[n.Stmt] = []
    for at, statement in enumerate(body):
        code = forms.replacing((statement,), sums.changes)
        code = tuple([walk.map_bodies(each, lambda inner: _body(inner, summed)) for each in code])
        result += (*sums.before[at], *code, *sums.after(at))
    return tuple(result)


class _Ending(NamedTuple):
    """Additions to memory that are made in the same loops, and under the same test."""

    choosing: list[n.Loop]
    test: n.Expr
    additions: list[n.Stmt]


class _Sums:
    """The changes to one body: what comes before and after each of its statements, and what the additions become."""

    def __init__(self, body: n.Body) -> None:
        self._changing = walk.declared_in(body) | forms.written_by(*body)
        self.before: list[list[n.Stmt]] = [[] for _ in body]
        self.changes: dict[n.Stmt, n.Body] = {}
        self._flags: dict[Hashable, n.Symbol] = {}
        """Sums whose additions are made together share a flag."""
        self._endings: list[dict[Hashable, _Ending]] = [{} for _ in body]

    def add(self, sites: list[_Site]) -> None:
        first = sites[0]
        total = self._declared(Gradient("sum", first.target.type), first)
        for site in sites:
            uses = walk.replacing({site.target: site.element_of(total)})
            self.changes[site.statement] = (walk.rewrite(site.statement, uses),)
        test = self._was_added_to(sites)
        key = tuple(map(loops.iterator_of, first.choosing)), updates.spelling(test)
        ending = self._endings[sites[-1].at].setdefault(key, _Ending(first.choosing, test, []))
        ending.additions.append(build.assign(walk.copy(first.target), first.element_of(total), "+"))

    def after(self, at: int) -> n.Body:
        """The additions to memory that follow a statement."""
        endings = self._endings[at].values()
        nests = (loops.around(each.choosing, forms.branch(each.test, tuple(each.additions))) for each in endings)
        return tuple(statement for nest in nests for statement in forms.with_own_symbols(nest))

    def _declared(self, like: n.Symbol, first: _Site) -> n.Symbol:
        """Declares zeros, with one for each trip of the choosing loops."""
        type = like.type
        for loop in reversed(first.choosing):
            type = Array(type, len(loops.values_of(loop) or ()))
        symbol = replace(like, type=type)
        self.before[first.at].append(n.Declare(first.target.span, symbol, forms.zero(type)))
        return symbol

    def _was_added_to(self, sites: list[_Site]) -> n.Expr:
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
        key = tuple((site.inside, self._side_of(site), *map(loops.iterator_of, site.choosing)) for site in sites)
        if key not in self._flags:
            self._flags[key] = flag = self._declared(n.Symbol("was_added", BOOL), sites[0])
            for site in sites:
                self.changes[site.statement] += (build.assign(site.element_of(flag), build.ONE),)
        return sites[0].element_of(self._flags[key])

    @staticmethod
    def _side_of(site: _Site) -> bool:
        last = site.inside[-1]
        return isinstance(last, n.If) and site.statement in last.otherwise


def _sites(statement: n.Stmt, at: int, inside: tuple[n.Stmt, ...], summed: set[n.Symbol]) -> list[_Site]:
    if store := gradients.as_addition(statement):
        return [_Site(statement, store.target, at, inside)] if forms.root(store.target) in summed else []
    return [site for each in walk.substatements(statement) for site in _sites(each, at, (*inside, statement), summed)]


def _is_the_place(body: n.Body, sites: list[_Site]) -> bool:
    """Whether the sum of some additions to the same elements belongs in this body, and not in one further in."""
    first, span = sites[0], body[sites[0].at : sites[-1].at + 1]
    counters = {loops.iterator_of(loop) for loop in first.choosing}
    match span, first.inside:
        case [_], (n.Loop() as outermost, *_):
            is_repeated = not outermost.init or loops.iterator_of(outermost) not in counters
        case _:
            is_repeated = len(span) > 1
    changing = (walk.declared_in(span) | forms.written_by(*span)) - counters
    count = math.prod(len(loops.values_of(loop) or ()) for loop in first.choosing)
    return is_repeated and changing.isdisjoint(walk.symbols_in(*forms.subscripts(first.target))) and count <= _MOST_SUMS
