"""Finds whether two iterations of a parallel loop may touch the same number of an array.

The offsets of two accesses are polynomials. With constant strides, the test of analysis/regions.py shows that they
differ. A stride that is an argument, as in `i + n * j`, first splits an offset into two: if `i` varies by less than
`n`, the offsets are equal only if both `i` and `j` are.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from okl_py.analysis.conditions import ConditionReader, conjuncts
from okl_py.analysis.linear import MODULUS_OF_32_BITS, Linear, Term
from okl_py.analysis.regions import Unknown, is_solvable
from okl_py.derive import effects, forms, loops
from okl_py.tree import nodes as n
from okl_py.tree import ranges, walk
from okl_py.tree.ranges import Range

_MOST_TRIPS = 2**62
_MOST_BOUNDS = 16


class Counter(NamedTuple):
    """What is known of a loop's iterator at some statement."""

    loop: n.Loop
    term: Term | None
    """None for a `while` loop."""
    start: Linear
    step: int | None
    lowest: tuple[Linear, ...] = ()
    highest: tuple[Linear, ...] = ()

    @property
    def trips(self) -> Range:
        """The range of `(iterator - start) / step`."""
        low, high = 0, _MOST_TRIPS
        for sign, bounds in ((-1, self.lowest), (1, self.highest)):
            for bound in bounds:
                if self.step and (distance := bound.plus(self.start, -1).value) is not None:
                    if sign * self.step > 0:
                        high = min(high, distance // self.step)
                    else:
                        low = max(low, -(-distance // self.step))
        return low, high


Context = tuple[Counter, ...]
"""The loops around a statement, from the outermost."""


class Meetings:
    """Answers for the statements of one nest. `host` is all the kernel's code, with the nest or one like it."""

    def __init__(self, nest: n.Loop, host: n.Body) -> None:
        self.algebra = loops.algebra_in(nest, host)
        self.contexts: dict[n.Stmt, Context] = {}
        self._depths: dict[n.Symbol, int] = {}
        """How many loops of the nest are around each of its variables."""
        self._written_by = cache(forms.written_by)
        self._visit((nest,), ())

    def _visit(self, body: n.Body, context: Context) -> None:
        for statement in body:
            assert statement not in self.contexts, "a statement stands in two places"
            self.contexts[statement] = context
            if isinstance(statement, n.Declare):
                self._depths[statement.symbol] = len(context)
            elif isinstance(statement, n.If):
                self._visit(statement.body, self._guarded(context, statement.condition, True))
                self._visit(statement.otherwise, self._guarded(context, statement.condition, False))
            elif isinstance(statement, n.Loop):
                self._depths |= dict.fromkeys(walk.declared_in(statement.init), len(context) + 1)
                self._visit(statement.body, (*context, self._counter(statement)))

    def polynomial(self, expr: n.Expr) -> Linear:
        return self.algebra.multiplied_out(self.algebra.of(expr))

    def _counter(self, loop: n.Loop) -> Counter:
        if not loop.init:
            return Counter(loop, None, Linear({}), None)
        header = loops.header(loop)
        term, start, step = self.algebra.term(header.iterator), self.polynomial(header.start), header.step.value
        if not step:
            return Counter(loop, term, start, None)
        last = start.plus(self.polynomial(header.distance).plus(Linear({}, -1)), 1 if step > 0 else -1)
        return Counter(loop, term, start, int(step), *(((start,), (last,)) if step > 0 else ((last,), (start,))))

    def _guarded(self, context: Context, condition: n.Expr, holds: bool) -> Context:
        """Each comparison bounds the innermost iterator that it has."""
        counters = list(context)
        for test, outcome in conjuncts(condition, holds):
            comparison = ConditionReader(self.algebra).comparison(test, outcome)
            for form in comparison.inequalities() if comparison and not comparison.provisos else ():
                at, counter = next(
                    ((at, c) for at, c in reversed([*enumerate(counters)]) if c.term in form.terms), (0, None)
                )
                if counter and counter.term and abs(sign := form.terms[counter.term]) == 1:
                    bound = Linear({}).plus(self.algebra.multiplied_out(form.without(counter.term)), -sign)
                    if all(self._is_fixed(term, context, at) for term in bound.terms):
                        lowest, highest = ((), (bound,)) if sign > 0 else ((bound,), ())
                        counters[at] = counter._replace(
                            lowest=lowest + counter.lowest, highest=highest + counter.highest
                        )
        return tuple(counters)

    def _is_fixed(self, term: Term, context: Context, level: int) -> bool:
        """Whether a term has one value through a whole run of the loop at a level."""
        return term.pure and all(
            self._depths.get(symbol, 0) <= level
            and symbol.storage is not n.Storage.EXCLUSIVE
            and symbol not in self._written_by(context[level].loop)
            for symbol in term.symbols
        )

    def is_implied(self, test: n.Expr, statement: n.Stmt) -> bool:
        """Whether the loops and the guards around a statement show that a comparison of integers holds there."""
        comparison = ConditionReader(self.algebra).comparison(test)
        if not (comparison and comparison.is_exact_ordering):
            return False
        form, context = self.algebra.multiplied_out(comparison.excess), self.contexts[statement]
        if not all(term.pure and term.symbols.isdisjoint(self._written_by(context[0].loop)) for term in form.terms):
            return False
        excesses = _bounds(form, context, 1)
        return any(
            not each.wraps and each.value is not None and each.value <= 0 for each in islice(excesses, _MOST_BOUNDS)
        )

    def shared_levels(self, statement: n.Stmt, symbol: n.Symbol) -> list[int]:
        """The levels of the parallel loops around a statement whose iterations all have the same variable."""
        context = self.contexts[statement]
        if symbol.storage is n.Storage.EXCLUSIVE:
            return []
        return [at for at in range(self._depths.get(symbol, 0), len(context)) if loops.is_parallel(context[at].loop)]

    def meeting(self, stores: list[n.Stmt]) -> set[n.Stmt]:
        """Those of some stores whose targets another iteration may write through one of them."""
        groups: dict[n.Symbol, dict[Hashable, list[n.Stmt]]] = {}
        for statement in stores:
            target = _target(statement)
            if self.shared_levels(statement, forms.root(target)):
                offset = effects.offset_of(target, self.algebra)
                key = offset and offset.key, id(self.contexts[statement])
                groups.setdefault(forms.root(target), {}).setdefault(key, []).append(statement)
        found: set[n.Stmt] = set()
        for alike in (list(group.values()) for group in groups.values()):
            for ours in alike:
                if any(self.levels_that_meet(ours[0], theirs[0]) for theirs in (ours, *alike)):
                    found.update(ours)
        return found

    def levels_that_meet(self, first: n.Stmt, second: n.Stmt) -> list[int]:
        """The levels of the parallel loops of which two iterations may have the targets of two stores in common."""
        ours, theirs = self.contexts[first], self.contexts[second]
        a, b = (effects.offset_of(_target(statement), self.algebra) for statement in (first, second))
        levels = self.shared_levels(first, forms.root(_target(first)))
        common = [at for at in levels if at < len(theirs) and ours[at].loop is theirs[at].loop]
        if a is None or b is None or MODULUS_OF_32_BITS in (a.modulus, b.modulus):
            a = b = Linear({})
        return [
            at for at in common if not self._is_pinned(ours[at], theirs[at]) and self._may_equal(a, ours, b, theirs, at)
        ]

    def _is_pinned(self, ours: Counter, theirs: Counter) -> bool:
        """Whether one iteration alone makes both accesses."""
        values = [{low.key for low in each.lowest} & {high.key for high in each.highest} for each in (ours, theirs)]
        return bool(values[0] & values[1])

    def _may_equal(self, a: Linear, ours: Context, b: Linear, theirs: Context, level: int) -> bool:
        if not self._may_cancel(a, ours, b, theirs, level):
            return False
        factors = {factor: None for term in (*a.terms, *b.terms) for factor in term.factors}
        for factor in (factor for factor in factors if self._is_fixed(factor, ours, level)):
            (a_low, a_high), (b_low, b_high) = self.algebra.divided(a, factor), self.algebra.divided(b, factor)
            multiple = math.gcd(*a_high.terms.values(), *b_high.terms.values(), a_high.constant - b_high.constant)
            pairs = ((a_low, ours, b_low, theirs), (b_low, theirs, a_low, ours))
            if multiple and all(self._exceeds_by_less_than(Linear({factor: multiple}), *pair, level) for pair in pairs):
                parts = ((a_low, b_low), (a_high, b_high))
                return all(self._may_equal(first, ours, second, theirs, level) for first, second in parts)
        return True

    def _exceeds_by_less_than(
        self, stride: Linear, a: Linear, ours: Context, b: Linear, theirs: Context, level: int
    ) -> bool:
        for highest in self._fixed_bounds(a, ours, level, 1):
            for lowest in self._fixed_bounds(b, theirs, level, -1):
                excesses = _bounds(highest.plus(lowest, -1).plus(stride, -1), ours[:level], 1)
                if any(excess.value is not None and excess.value < 0 for excess in islice(excesses, _MOST_BOUNDS)):
                    return True
        return False

    def _fixed_bounds(self, form: Linear, context: Context, level: int, sign: int) -> list[Linear]:
        found = islice(_bounds(form, context[level:], sign), _MOST_BOUNDS)
        return [bound for bound in found if all(self._is_fixed(term, context, level) for term in bound.terms)]

    def _may_cancel(self, a: Linear, ours: Context, b: Linear, theirs: Context, level: int) -> bool:
        """Whether `a - b` may be zero, if each monomial is an unknown of its own."""
        (a, first), (b, second) = self._in_trips(a, ours, level), self._in_trips(b, theirs, level)
        unknowns: list[Unknown] = [*first[:-1], *((-factor, trips) for factor, trips in second[:-1])]
        for term in {**a.terms, **b.terms}:
            x, y, values = a.terms.get(term, 0), b.terms.get(term, 0), ranges.of(term.expr)
            unknowns += [(x - y, values)] if self._is_fixed(term, ours, level) else [(x, values), (-y, values)]
        # With their trip written as ours less a distance, that distance must not be zero.
        (x, our_trips), (y, their_trips) = first[-1], second[-1]
        low, high = our_trips[0] - their_trips[1], our_trips[1] - their_trips[0]
        return any(
            is_solvable([*unknowns, (x - y, our_trips), (y, distances)], b.constant - a.constant)
            for distances in ((low, min(high, -1)), (max(low, 1), high))
        )

    def _in_trips(self, form: Linear, context: Context, level: int) -> tuple[Linear, list[Unknown]]:
        """Writes each iterator as its start and some steps. The last unknown is the trip of the loop at `level`."""
        unknowns = []
        for at, counter in reversed([*enumerate(context)][level:]):
            is_known = all(self._is_fixed(term, context, at) for term in counter.start.terms)
            factor = form.terms.get(counter.term, 0) if counter.term and is_known else 0
            if factor and counter.term and (counter.step or at == level):
                form = form.without(counter.term).plus(counter.start, factor)
                # Iterations that are an unknown step apart still have different iterators.
                unknowns.append(
                    (factor * (counter.step or 1), counter.trips if counter.step else (-_MOST_TRIPS, _MOST_TRIPS))
                )
            else:
                unknowns.append((0, counter.trips))
        return form, unknowns


def _bounds(form: Linear, counters: Context, sign: int) -> Iterator[Linear]:
    """Forms without some iterators that the given one stays below, or with a negative `sign` above."""
    counter = next((each for each in reversed(counters) if each.term in form.terms), None)
    if counter is None or counter.term is None:
        yield form
        return
    factor = form.terms[counter.term]
    for bound in counter.highest if factor * sign > 0 else counter.lowest:
        yield from _bounds(form.without(counter.term).plus(bound, factor), counters, sign)


def _target(statement: n.Stmt) -> n.Expr:
    store = forms.as_store(statement)
    assert store
    return store.target
