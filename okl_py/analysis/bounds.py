"""Finds the ranges of a nest's integers at each statement, as the loops and the guards around it limit them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import reduce
from itertools import takewhile
from typing import NamedTuple

from okl_py.analysis.conditions import Comparison, conjuncts
from okl_py.analysis.contexts import ControlContext, Guard, Point
from okl_py.analysis.facts import Facts
from okl_py.analysis.invariants import Invariants
from okl_py.analysis.linear import Linear, Term
from okl_py.tree import build, loops, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.ranges import Range
from okl_py.tree.types import INT

_UNKNOWN_TRIPS = 8
"""The guess for a loop whose length is not constant."""


class KnownRanges(NamedTuple):
    """What holds whenever some statement runs."""

    ranges: Mapping[Term, Range]
    """The terms that a loop or a guard has narrowed, and all the positions."""
    pinned: Mapping[Term, Hashable]
    """The positions that an equation such as `t == n` holds to one value for the whole block.

    Each has a key for its equation. Two statements with equal keys are run by the same position on that axis.
    """


class Bounds:
    """Gives the range of any linear form at any statement of one nest.

    In the forms of its `algebra`, the iterator of an `@inner` loop is `start + step * position`. So the loops of one
    axis share a term, which is in `positions`.
    """

    def __init__(self, facts: Facts, block: Sequence[n.Expr], during: n.Stmt | None = None) -> None:
        """`block` has the size of the block on each axis.

        If `during` is given, the questions are about one run of that statement, in which more values stay fixed.
        """
        self._invariants = Invariants(facts, during) if during else None
        self.conditions = facts.conditions()
        self.algebra = self.conditions.algebra
        self.positions = [self.algebra.term(n.Symbol(axis, INT)) for axis in loops.AXES]
        self.fixed = set(facts.host.symbols)
        """The variables that have one value at all times and at all the positions of a block."""
        self._definitions = facts.definitions
        self._contexts = facts.contexts
        self._term_ranges: dict[tuple[Term, int], tuple[Range, KnownRanges]] = {}
        """A cache of ranges. Each entry holds on to its `KnownRanges`, so that the `id` in its key stays unique."""
        sizes = [(0, ranges.of(size)[1] - 1) for size in block]
        self._known = {self._contexts.top: KnownRanges(dict(zip(self.positions, sizes, strict=True)), {})}
        for point in self._contexts.points:
            self._note_variable(point)

    def at(self, statement: n.Stmt) -> KnownRanges:
        """What holds whenever a statement runs."""
        context = self._contexts.of(statement) if self._definitions.is_structured else self._contexts.top
        if context not in self._known:
            pending = list(takewhile(lambda each: each not in self._known, context.outwards()))
            for each in reversed(pending):
                self._known[each] = self._entering(each)
        return self._known[context]

    def at_part(self, statement: n.Stmt, part: n.Node) -> KnownRanges:
        """What holds whenever a part of a statement is evaluated. An `&&`, `||` or `?:` guards as an `if` would."""
        known, expr = self.at(statement), statement.expr if isinstance(statement, n.Evaluate) else None
        while True:
            match expr:
                case n.Binary(op="&&" | "||", left=test):
                    arms = {expr.op == "&&": expr.right}
                case n.Conditional(condition=test):
                    arms = {True: expr.then, False: expr.otherwise}
                case _:
                    return known
            outcomes = [holds for holds, arm in arms.items() if part in walk.walk(arm)]
            if len(outcomes) != 1 or part in walk.walk(test):
                return known
            known, expr = self._given(known, test, outcomes[0]), arms[outcomes[0]]

    def trips(self, statement: n.Stmt) -> int:
        """A guess at how often a position runs a statement, from the ordinary loops around it."""
        count = 1
        for loop in self._contexts.of(statement).loops:
            if isinstance(loop.statement, n.Loop):
                header = self._definitions.counted.get(loop.statement)
                values = header.values if header else None
                count *= _UNKNOWN_TRIPS if values is None else len(values[: 2**20])
        return count

    def is_fixed(self, term: Term) -> bool:
        """Whether a term has one value at all times and at all the positions of a block."""
        if term.pure and term.symbols <= self.fixed:
            return True
        return self._invariants is not None and self._invariants.holds(term.expr)

    def of(self, form: Linear, known: KnownRanges) -> Range:
        """The range of a form in exact arithmetic, even if the form `wraps`."""
        least = most = form.constant
        for term, factor in form.terms.items():
            low, high = sorted(factor * end for end in self.of_term(term, known))
            least, most = least + low, most + high
        return least, most

    def of_term(self, term: Term, known: KnownRanges) -> Range:
        if term in known.ranges:
            return known.ranges[term]
        if (term, id(known)) not in self._term_ranges:
            self._term_ranges[term, id(known)] = self._from_operands(term, known), known
        return self._term_ranges[term, id(known)][0]

    def _from_operands(self, term: Term, known: KnownRanges) -> Range:
        """The range of a term that no guard has narrowed."""
        if term.factors:
            return reduce(ranges.product, [self.of_term(factor, known) for factor in term.factors])
        expr, whole = term.expr, ranges.of(term.expr)
        if isinstance(expr, n.Binary) and expr.left.type.is_integer and expr.right.type.is_integer:
            operands = [self.of(self.algebra.of(side), known) for side in (expr.left, expr.right)]
            exact = all(ranges.within(each, ranges.of_type(expr.type)) for each in operands)
            exact &= not (self.algebra.of(expr.left).wraps or self.algebra.of(expr.right).wraps)
            if exact and (found := ranges.combine(expr.op, *operands)) and ranges.within(found, whole):
                return found
        return whole

    def _narrowed(self, known: KnownRanges, at_most_zero: Linear) -> KnownRanges:
        """Adds that a form is at most zero, which limits each of its terms by the ranges of the others."""
        narrowed, least = dict(known.ranges), self.of(at_most_zero, known)[0]
        for term, factor in at_most_zero.terms.items():
            if term.pure and all(map(self._definitions.is_steady, term.symbols)):
                low, high = self.of_term(term, known)
                room = -least // abs(factor)
                narrowed[term] = (low, min(high, low + room)) if factor > 0 else (max(low, high - room), high)
        return KnownRanges(narrowed, known.pinned)

    def _note_variable(self, point: Point) -> None:
        """Spells the iterator of an `@inner` loop by its position, and adds other variables to `fixed` if they are."""
        match statement := point.statement:
            case n.Declare(symbol=symbol) if self._runs_once(point) and self._definitions.value_of(symbol):
                self.fixed.add(symbol)
            case n.ParallelLoop(level=n.Level.INNER):
                self.algebra.define_iterator(statement, self.positions[statement.axis or 0])
            case n.ParallelLoop():
                if self._runs_once(point) or walk.symbols_in(statement.start, statement.step).keys() <= self.fixed:
                    self.fixed.add(statement.iterator)

    def _runs_once(self, point: Point) -> bool:
        """Whether a whole block runs a statement at most once for its tile, and cannot jump past it into its scope."""
        if not self._definitions.is_structured:
            return False
        if any(loop.inner_loop or isinstance(loop.statement, n.Loop) for loop in point.loops):
            return False
        return not any(isinstance(guard.point.statement, n.Switch) for guard in point.context.guards)

    def _entering(self, context: ControlContext) -> KnownRanges:
        """Adds what the innermost loop or guard of a context says to what is known around it."""
        assert context.outer is not None
        known = self._known[context.outer]
        match context.innermost:
            case Guard(test=n.Expr() as test, holds=holds):
                return self._given(known, test, holds)
            case Point(statement=n.ParallelLoop(level=n.Level.INNER) as loop):
                return self._given(known, build.binary("<", self.positions[loop.axis or 0].expr, loop.count), True)
            case Point(statement=n.Loop() as loop) if header := self._definitions.counted.get(loop):
                counter = build.variable(header.counter)
                if walk.symbols_in(header.start).keys() <= self.fixed:
                    from_start = build.binary(">=" if header.step > 0 else "<=", counter, header.start)
                    known = self._given(known, from_start, True)
                return self._given(known, build.binary(header.op, counter, header.bound), True)
        return known

    def _given(self, known: KnownRanges, test: n.Expr, holds: bool) -> KnownRanges:
        """Adds that a test has come out as `holds`."""
        for part, outcome in conjuncts(test, holds):
            comparison = self.conditions.comparison(part, outcome)
            if comparison and all(ranges.within(self.of(form, known), (0, most)) for form, most in comparison.provisos):
                known = self._with_comparison(known, comparison)
        return known

    def _with_comparison(self, known: KnownRanges, comparison: Comparison) -> KnownRanges:
        """Narrows the ranges of its terms. An equation that only one position can meet also pins that position."""
        forms = comparison.inequalities()
        for form in forms:
            known = self._narrowed(known, form)
            if not form.wraps and (polynomial := self.algebra.multiplied_out(form)) is not form:
                known = self._narrowed(known, polynomial)  # Offsets have these terms.
        moving = [term for term in forms[0].terms if not self.is_fixed(term)] if comparison.op == "==" else []
        if not (moving and set(moving) <= set(self.positions) and self._is_one_to_one(forms[0], moving, known)):
            return known
        equation = forms[forms[0].terms[min(moving, key=self.positions.index)] < 0]
        key = equation.key if len(moving) == 1 else (equation.key, *map(known.ranges.get, self.positions))
        return KnownRanges(known.ranges, {**known.pinned, **dict.fromkeys(moving, key)})

    @staticmethod
    def _is_one_to_one(form: Linear, positions: list[Term], known: KnownRanges) -> bool:
        """Whether no two positions give a form the same value, as with `x + 8 * y` for x below 8."""
        reach = 0
        for position in sorted(positions, key=lambda each: abs(form.terms[each])):
            factor, (low, high) = abs(form.terms[position]), known.ranges[position]
            if factor <= reach:
                return False
            reach += factor * (high - low)
        return True
