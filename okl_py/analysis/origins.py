"""Spells what a position holds in its own variables in terms that the whole block shares.

Those are the position itself, variables that are common to the block, and memory that has not changed since. Any
thread can then work out the value for any position. Where that fails, `Declined` says which variable is to blame.

A position's own variable is replaced by the source of its last assignment, and that is spelt in its turn. After
`for (k = 0; k < 8; ++k) row[k] = D[8 * t + k]`, the value of `row[m]` is `D[8 * x + m]` at position `x`.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from okl_py.analysis.conditions import ConditionReader, conjuncts
from okl_py.analysis.contexts import ConstantLoop, Guard, Point
from okl_py.analysis.linear import Linear
from okl_py.analysis.timeline import Timeline, between
from okl_py.diagnostics import Declined
from okl_py.tree import build, intrinsics, loops, places, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Pointer, Scalar, Space

_MOST_NODES_VISITED = 1000
"""The limit for one expression. Each use of a variable repeats its definition, so a chain can grow very fast."""
_OPERATIONS = n.Literal | n.Unary | n.Binary | n.Conditional | n.Cast
_PLACES = n.Variable | n.Index | n.Member | n.Dereference

Counters = Mapping[n.Symbol, n.Expr]
"""Values for the counters of loops that are not running at the use. They pick one trip of each."""


class ActivePositions(NamedTuple):
    """The positions of a block that reach a statement."""

    counts: tuple[int, ...]
    """On each axis, the positions are below this count."""
    tests: dict[Hashable, n.Expr]
    """The positions also pass these tests, in this order. Tests that mean the same have the same key."""

    def contains(self, other: ActivePositions) -> bool:
        """Whether each of the other's positions is surely one of these."""
        return all(map(int.__ge__, self.counts, other.counts)) and self.tests.keys() <= other.tests.keys()


class Origins:
    """Gives expressions that any thread can evaluate just before one statement, the `use`."""

    def __init__(self, timeline: Timeline, conditions: ConditionReader, use: Point) -> None:
        self.timeline, self._conditions, self.algebra = timeline, conditions, conditions.algebra
        self._use, self._nodes_visited = use, 0

    def value(self, expr: n.Expr) -> n.Expr:
        """The value that an expression has at the use, in terms that the block shares."""
        self._nodes_visited = 0
        return self._spell(expr, self._use, {})

    def is_zero(self, place: n.Expr) -> bool:
        """Whether a place surely holds positive zero at the use."""
        try:
            value = self.value(place).value
        except Declined:
            return False
        return value == 0 and math.copysign(1, value) > 0

    def active(self) -> ActivePositions:
        """The positions that reach the use, in a block that gets as far as the `@inner` loops around it."""
        self._nodes_visited = 0
        return self._active(self.timeline.inner_guards(self._use), {})

    def foreseen(self, place: n.Expr, later: Point, counters: Counters) -> tuple[n.Expr, ActivePositions]:
        """A place that a later statement names, as it can be spelt at the use, and the positions that get to there."""
        self._nodes_visited = 0
        active = self._active(self._further_guards(later, self._use), counters)
        return self._place(place, later, counters), active

    def _spell(self, expr: n.Expr, point: Point, counters: Counters) -> n.Expr:
        """The value that an expression has at `point`, in terms that are valid at the use."""
        self._nodes_visited += 1
        if self._nodes_visited > _MOST_NODES_VISITED:
            raise Declined("a value is built from too many definitions")
        if expr.value is not None:
            return expr if isinstance(expr, n.Literal) else build.literal(expr.value, expr.type, expr.span)
        if isinstance(expr, _PLACES):
            return self._read(expr, point, counters)
        if isinstance(expr, n.AddressOf) and self._has_one_address(expr.operand):
            return build.address_of(self._place(expr.operand, point, counters))
        if not isinstance(expr, _OPERATIONS) and not (isinstance(expr, n.Builtin) and intrinsics.of(expr).is_pure):
            raise Declined(f"another thread cannot evaluate '{expr.span.text}'")
        return walk.map_children(expr, lambda operand: self._spell(operand, point, counters))

    def _read(self, place: n.Expr, point: Point, counters: Counters) -> n.Expr:
        """The value that a variable or a place in memory has at `point`."""
        if "volatile" in build.qualifiers_of(place):
            raise Declined(f"'{place.span.text}' is volatile")
        symbol = places.of(place).variable
        if symbol and symbol in counters:
            return build.converted(counters[symbol], symbol.type)
        for loop in point.loops:
            if (inner := loop.inner_loop) and inner.iterator is symbol:
                value = loops.iterator_at(inner, self.timeline.position(inner))
                return self._spell(build.converted(value, place.type), loop, counters)
        if symbol and not self._is_common(symbol):
            return self._assigned(symbol, place, point, counters)
        for cell in (access.cell for access in self.timeline.facts.frame.accesses(place) if access.at is place):
            if cell.space is Space.PRIVATE and not (cell.symbol and self._is_common(cell.symbol)):
                raise _unknown(cell.name)
            self.timeline.require_unchanged(cell, *sorted((point, self._use), key=lambda each: each.at))
        return self._place(place, point, counters)

    def _place(self, place: n.Expr, point: Point, counters: Counters) -> n.Expr:
        """The same place, with its pointer and its subscripts spelt."""
        selectors = places.of(place).selectors
        whole = selectors[-1].base if selectors else None

        def part(child: n.Expr) -> n.Expr:
            is_place = child is whole and isinstance(child, _PLACES)
            return self._place(child, point, counters) if is_place else self._spell(child, point, counters)

        return walk.map_children(place, part)

    def _has_one_address(self, place: n.Expr) -> bool:
        """Whether a place has the same address whichever thread names it."""
        if (symbol := places.of(place).variable) is None:
            return build.is_lvalue(place)
        return symbol.storage is n.Storage.SHARED and self._is_common(symbol)

    def _is_common(self, symbol: n.Symbol) -> bool:
        """Whether every thread can see a variable at the use, and finds the same in it."""
        if not (declarations := self.timeline.declarations.get(symbol)):
            return True
        visible = [each for each in declarations if each.at < self._use.at < each.end]
        if not visible or symbol.storage is n.Storage.EXCLUSIVE or getattr(visible[-1].statement, "axes", None):
            return False
        if visible[-1].is_in_inner_loop:  # Only the counter of a constant loop, which the block goes round together.
            return visible[-1].constant_loop is not None
        writes = self.timeline.writes_to(symbol)
        return symbol.storage is n.Storage.SHARED or not any(write.is_in_inner_loop for write in writes)

    # A position's own variables.

    def _assigned(self, symbol: n.Symbol, place: n.Expr, read: Point, counters: Counters) -> n.Expr:
        """What the last assignment gave an element, if every position that reads it has made that assignment."""
        if not _is_element(place) or symbol.storage is n.Storage.SHARED:
            raise _unknown(symbol.name)
        subscripts = [self._spell(subscript, read, counters) for subscript in places.of(place).subscripts]
        write, assignment = self._last_assignment(symbol, subscripts, read)
        if (picked := self._trip_that_writes(assignment.target, subscripts, write, read)) is None:
            raise _unknown(symbol.name)
        counters = {**counters, **picked}
        further = self._further_guards(write, read)
        if further:
            writers = self._active(further, counters)
            if not writers.contains(self._active(self.timeline.inner_guards(read), counters)):
                raise _unknown(symbol.name)
        value = self._spell(assignment.source, write, counters)
        is_alike = isinstance(place.type, Pointer) and build.pointee(value.type) == place.type.target
        return value if is_alike else build.converted(value, place.type)

    def _last_assignment(self, symbol: n.Symbol, subscripts: list[n.Expr], read: Point) -> tuple[Point, n.Assign]:
        """The last assignment to an element before a read. Nothing else may write the element in between."""
        writes = self.timeline.writes_to(symbol)
        writes = [write for write in writes if not _writes_elsewhere(write.statement, symbol, subscripts)]
        last = next((write for write in reversed(writes) if write.at < read.at), None)
        if last and (assignment := _assignment_to(last.statement, symbol)):
            meanwhile = between(last, read)
            if not any(write is not last and write.at in meanwhile for write in writes):
                return last, assignment
        raise _unknown(symbol.name)

    def _trip_that_writes(self, target: n.Expr, wanted: list[n.Expr], write: Point, read: Point) -> Counters | None:
        """The counters of the loops around an assignment, as they are in the trip that sets the element that is wanted.

        Each subscript of the target must be the constant that is wanted, or one of those counters. Each counter must be
        exactly one subscript.
        """
        ended = write.loops_apart_from(read)
        unpicked = {each.counter: each for each in _constant_loops(ended)}
        picked = {}
        for written, subscript in zip(places.of(target).subscripts, wanted, strict=True):
            if isinstance(written, n.Variable) and (loop := unpicked.pop(written.symbol, None)):
                if abs(loop.values.step) != 1 or not ranges.within(self._range(subscript), loop.bounds):
                    return None
                picked[loop.counter] = subscript
            elif written.value is None or written.value != subscript.value:
                return None
        return picked if len(picked) == len(ended) else None

    def _range(self, expr: n.Expr) -> ranges.Range:
        """The range of an expression, given those of the counters of the constant loops around the use."""
        around = _constant_loops(self._use.loops)
        bounded = {each.counter: build.variable(replace(each.counter, range=each.bounds)) for each in around}
        return ranges.of(walk.rewrite(expr, walk.substituting(bounded)))

    # Which positions get through some guards.

    def _further_guards(self, point: Point, other: Point) -> list[Guard]:
        """The guards of a point that are not also those of another."""
        shared = set(self.timeline.guards(other))
        return [guard for guard in self.timeline.guards(point) if guard not in shared]

    def _active(self, guards: Sequence[Guard], counters: Counters) -> ActivePositions:
        """The positions that get through all of some guards."""
        counts, tests = list(self.timeline.block), dict[Hashable, n.Expr]()
        for guard in guards:
            if guard.test is None or not guard.is_sufficient:
                raise Declined(f"no plain test says which threads get past {guard.point.statement.span.position}")
            for test, holds in conjuncts(self._spell(guard.test, guard.point, counters), guard.holds):
                comparison = self._conditions.comparison(test, holds)
                form = comparison.excess if comparison and comparison.is_exact_ordering else None
                if form and (limit := self._limit(form)):
                    axis, count = limit
                    counts[axis] = min(counts[axis], count)
                elif test.value is None or bool(test.value) != holds:
                    key = form.key if form else (self.algebra.of(test).key, holds)
                    tests.setdefault(key, test if holds else build.unary("!", test))
        return ActivePositions(tuple(counts), tests)

    def _limit(self, form: Linear) -> tuple[int, int] | None:
        """The axis and the count, if an inequality only cuts off the end of an axis."""
        for axis, position in enumerate(map(self.algebra.term, self.timeline.positions)):
            if form.terms.keys() == {position} and form.terms[position] > 0:
                return axis, max(-form.constant // form.terms[position] + 1, 0)
        return None


def has_effect(node: n.Node) -> bool:
    """Whether one node of an expression may do more than give a value."""
    if isinstance(node, n.Builtin):
        return intrinsics.of(node).writes_arguments or intrinsics.of(node).is_output
    return isinstance(node, n.Assign | n.Increment | n.Call | n.Foreign)


def _constant_loops(points: Sequence[Point]) -> list[ConstantLoop]:
    """The constant loops among some points, without the empty ones."""
    return [point.constant_loop for point in points if point.constant_loop and point.constant_loop.values]


def _unknown(name: str) -> Declined:
    return Declined(f"only its own thread knows '{name}'")


def _is_element(lvalue: n.Expr) -> bool:
    """Whether an lvalue is a number or a pointer, and no part of a struct."""
    place = places.of(lvalue)
    return isinstance(lvalue.type, Scalar | Pointer) and len(place.subscripts) == len(place.selectors)


def _assignment_to(statement: n.Stmt, symbol: n.Symbol) -> n.Assign | None:
    """The statement's expression, if all that it does is to set one element of a variable."""
    match statement:
        case n.Evaluate(expr=n.Assign(op="", target=target, source=source) as assignment):
            if places.of(target).variable is symbol and _is_element(target):
                return None if any(map(has_effect, walk.walk(target, source))) else assignment
    return None


def _writes_elsewhere(statement: n.Stmt, symbol: n.Symbol, wanted: list[n.Expr]) -> bool:
    """Whether a statement sets one element of a variable, which is surely not the one that is wanted."""
    assignment = _assignment_to(statement, symbol)
    pairs = zip(places.of(assignment.target).subscripts, wanted, strict=True) if assignment else ()
    return any(None not in (one.value, other.value) and one.value != other.value for one, other in pairs)
