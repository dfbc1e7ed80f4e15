"""Finds the stretch of memory within which an access stays, so that the host can test that it misses another.

An access is at a polynomial offset from one of the host's pointers. Each variable in that offset is put at the end of
its loop's range that makes the offset least, and then at the other, until only the host's own values are left.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from okl_py.analysis.addresses import AddressReader
from okl_py.analysis.conditions import conjuncts
from okl_py.analysis.contexts import Point
from okl_py.analysis.facts import Facts
from okl_py.analysis.formulas import range_tests
from okl_py.analysis.linear import MODULUS_OF_32_BITS, Linear, Term
from okl_py.analysis.points_to import Access
from okl_py.diagnostics import Declined
from okl_py.tree import build, ranges, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, CHAR, CONST, INT, LONG, Pointer

# No sum of a few products of these two overflows a `long`.
_MOST_OF_A_TERM = 2**40
_MOST_OF_A_COEFFICIENT = 2**18

Bounds = Mapping[n.Symbol, tuple[n.Expr, n.Expr]]
"""The least and the greatest value of each variable that no loop declares, as the host spells them."""


class Stretch(NamedTuple):
    """The bytes within which an access stays, over a whole launch."""

    start: n.Expr
    size_bytes: n.Expr
    provisos: Sequence[n.Expr]
    """The host may evaluate the other two only after these tests, which it must make in their order."""


def stretches(facts: Facts, accesses: Collection[n.Node], bounds: Bounds | None = None) -> list[Stretch]:
    """Raises `Declined` if the host cannot bound one of the accesses."""
    found = []
    for point in facts.contexts.points if accesses else ():
        own = dict.fromkeys(access.at for access in _own_accesses(facts, point.statement))
        found += [_Reach(facts, point, at, bounds or {}).stretch() for at in own if at in accesses]
    return found


def stretch_at(facts: Facts, statement: n.Stmt, place: n.Expr) -> Stretch:
    """The stretch that an access to a place would have, if a statement made one."""
    point = next(point for point in facts.contexts.points if point.statement is statement)
    return _Reach(facts, point, place, {}).stretch()


def are_apart(start: n.Expr, size_bytes: n.Expr, others: Iterable[Stretch]) -> list[n.Expr]:
    """The host's tests that no stretch overlaps some bytes."""
    tests: dict[object, n.Expr] = {}
    for other in others:
        apart = build.builtin("apart", BOOL, start, size_bytes, other.start, other.size_bytes)
        tests |= {updates.spelling(test): test for test in (*other.provisos, apart)}
    return list(tests.values())


def _own_accesses(facts: Facts, statement: n.Stmt) -> list[Access]:
    """The first part of a loop's header has no point of its own."""
    first = statement.init if isinstance(statement, n.Loop) else ()
    return [*facts.frame.accesses(statement), *facts.frame.within(first)]


def _as_exact(form: Linear) -> Linear:
    return Linear(form.terms, form.constant)


class _Reach:
    """Works out the stretch of one access."""

    def __init__(self, facts: Facts, point: Point, at: n.Node, bounds: Bounds) -> None:
        self._facts, self._point, self._at, self._bounds = facts, point, at, bounds
        self._conditions = facts.conditions()
        self._algebra = self._conditions.algebra
        self._ends = dict(self._loop_ends())
        self.provisos: list[n.Expr] = []
        """The host's tests that no product has a negative factor, and that nothing overflows."""

    def stretch(self) -> Stretch:
        at, reader = self._at, AddressReader(self._algebra, self._facts.host.symbols)
        address = reader.of(at) if isinstance(at, n.Index | n.Member | n.Dereference) else None
        if not (address and isinstance(at, n.Expr) and isinstance(address.base.type, Pointer)):
            raise self._unknown()
        offset = address.offset  # One that wraps around only as an address does is as good as exact.
        offset = offset if offset.modulus == MODULUS_OF_32_BITS else _as_exact(offset)
        low, high = self._extreme(offset, False), self._extreme(self._under_guards(offset), True)
        start = build.add(build.cast(build.variable(address.base), Pointer(CHAR, CONST)), low)
        return Stretch(start, build.add(build.subtract(high, low), build.literal(at.type.size)), self.provisos)

    def _unknown(self) -> Declined:
        place = self._at.span.position
        reason = f"the host cannot tell whether the access at {place} reaches it; @restrict would rule that out"
        return Declined(reason, f"declare the array @restrict, if the access at {place} never reaches it")

    def _loop_ends(self) -> Iterator[tuple[n.Symbol, tuple[Linear, Linear]]]:
        """The least and the greatest value of the variable of each loop around the access."""
        algebra = self._algebra
        for loop in (each.statement for each in self._point.loops):
            if isinstance(loop, n.ParallelLoop) and (step := algebra.of(loop.step).value):
                start, trips = algebra.of(loop.start), algebra.of(loop.limit or loop.count)
                end = start.plus(trips.plus(Linear({}, -1)), step)
                yield loop.iterator, (start, end) if step > 0 else (end, start)
            elif isinstance(loop, n.Loop) and (header := self._facts.definitions.counted.get(loop)):
                start, slack = algebra.of(header.start), {"<": -1, ">": 1}.get(header.op, 0)
                end = algebra.of(header.bound).plus(Linear({}, slack))
                yield header.counter, (start, end) if header.step > 0 else (end, start)

    def _under_guards(self, offset: Linear) -> Linear:
        """A form that is no less, and that only has the host's values if a guard such as `i < n` gives one."""
        guards = self._point.context.guards
        for test, holds in (part for guard in guards if guard.test for part in conjuncts(guard.test, guard.holds)):
            comparison = self._conditions.comparison(test, holds)
            if comparison and comparison.is_exact_ordering:
                excess = self._algebra.multiplied_out(comparison.excess)
                ratios = {offset.terms[term] // excess.terms[term] for term in excess.terms if term in offset.terms}
                for bound in (offset.plus(excess, -ratio) for ratio in sorted(ratios) if ratio > 0):
                    if all(self._on_host(term) for term in bound.terms):
                        return bound
        return offset

    def _on_host(self, term: Term) -> n.Expr | None:
        value = self._facts.on_host(term.expr)
        return None if value is None or walk.may_trap(value) else build.converted(value, LONG)

    def _extreme(self, form: Linear, is_greatest: bool) -> n.Expr:
        form = self._algebra.multiplied_out(form)
        if form.wraps or any(abs(factor) > _MOST_OF_A_COEFFICIENT for factor in form.terms.values()):
            raise self._unknown()
        total = build.literal(form.constant, LONG)
        for term, factor in form.terms.items():
            value = self._of_term(term, is_greatest == (factor > 0))
            self._require(value, -_MOST_OF_A_TERM, _MOST_OF_A_TERM)
            total = build.add(build.multiply(build.literal(factor), value), total)
        return total

    def _of_term(self, term: Term, is_greatest: bool) -> n.Expr:
        if term.factors:
            product = build.literal(1, LONG)
            for factor in term.factors:
                low, high = self._of_term(factor, False), self._of_term(factor, True)
                for value in (product, low, high):
                    self._require(value, 0, INT.most)
                product = build.multiply(product, high if is_greatest else low)
            return product
        if exact := self._on_host(term):
            return exact
        if isinstance(term.expr, n.Variable) and (bounds := self._bounds.get(term.expr.symbol)):
            return build.converted(bounds[1] if is_greatest else bounds[0], LONG)
        if isinstance(term.expr, n.Variable) and (ends := self._ends.get(term.expr.symbol)):
            for end, is_upper in itertools.product([end for end in ends if end.wraps], (False, True)):
                self._require(self._extreme(_as_exact(end), is_upper), 0, INT.most - 1)
            return self._extreme(_as_exact(ends[1] if is_greatest else ends[0]), is_greatest)
        if isinstance(term.expr, n.Builtin) and term.expr.name in ("min", "max"):
            with suppress(Declined):
                return self._of_choice(term.expr, is_greatest)
        least, most = ranges.of(term.expr)
        if most - least > _MOST_OF_A_COEFFICIENT:
            raise self._unknown()
        return build.literal(most if is_greatest else least, LONG)

    def _of_choice(self, choice: n.Builtin, is_greatest: bool) -> n.Expr:
        """Either operand bounds a `min` from above, and a `max` from below. The other end takes both."""
        ends = []
        for operand in choice.arguments:
            with suppress(Declined):
                ends.append(self._extreme(self._algebra.of(build.converted(operand, choice.type)), is_greatest))
        if len(ends) < (1 if is_greatest == (choice.name == "min") else len(choice.arguments)):
            raise self._unknown()
        return build.extreme(choice.name, *ends)

    def _require(self, value: n.Expr, least: int, most: int) -> None:
        self.provisos += range_tests(value, least, most)
