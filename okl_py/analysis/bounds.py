"""The ranges of a nest's integers at each statement, as the loops and the guards around it limit them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from okl_py.analysis.facts import Facts
from okl_py.analysis.invariants import Invariants
from okl_py.analysis.linear import Linear, Term, differences
from okl_py.tree import build, loops, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.ranges import Range
from okl_py.tree.types import INT, Scalar, common

_UNKNOWN_TRIPS = 8


class Known(NamedTuple):
    """What holds whenever some statement runs."""

    ranges: Mapping[Term, Range]
    pinned: Mapping[Term, Hashable]
    """Positions that equal something that the whole block has in common."""


class _Way(NamedTuple):
    """The last turn on the way to a statement: into a loop, or past a test."""

    before: _Way | None
    turn: n.Stmt | n.Expr
    holds: bool = True


class Bounds:
    """In its forms, the iterator of an `@inner` loop is spelt by the position on its axis."""

    def __init__(self, facts: Facts, block: Sequence[n.Expr], during: n.Stmt | None = None) -> None:
        """Given a statement, it is about one run of that, `during` which more is fixed than during the whole nest."""
        self._invariants = Invariants(facts, during) if during else None
        self.algebra = facts.algebra()
        self.positions = [self.algebra.term(n.Symbol(axis, INT)) for axis in loops.AXES]
        self.fixed = set(facts.host.symbols)
        """The variables that have one value for all the time and all the positions of a block."""
        self._definitions = facts.definitions
        self._ways: dict[n.Stmt, _Way | None] = {}
        self._known: dict[int, Known] = {}
        self._term_ranges: dict[tuple[Term, int], tuple[Range, Known]] = {}
        """By a term and the identity of what is known, which the entry keeps alive."""
        sizes = [(0, ranges.of(size)[1] - 1) for size in block]
        self._anywhere = Known(dict(zip(self.positions, sizes, strict=True)), {})
        self._visit(facts.body, None, self._definitions.is_structured)

    def at(self, statement: n.Stmt) -> Known:
        return self._along(self._ways.get(statement) if self._definitions.is_structured else None)

    def at_part(self, statement: n.Stmt, part: n.Node) -> Known:
        """A statement that is an `&&`, an `||` or a `?:` guards its parts as an `if` would."""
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
        way, count = self._ways.get(statement), 1
        while way is not None:
            if isinstance(way.turn, n.Loop):
                header = self._definitions.counted.get(way.turn)
                values = header.values if header else None
                count *= _UNKNOWN_TRIPS if values is None else len(values[: 2**20])
            way = way.before
        return count

    def is_fixed(self, term: Term) -> bool:
        if term.pure and term.symbols <= self.fixed:
            return True
        return self._invariants is not None and self._invariants.holds(term.expr)

    def of(self, form: Linear, known: Known) -> Range:
        """In exact arithmetic, even if the form `wraps`."""
        least = most = form.constant
        for term, factor in form.terms.items():
            low, high = sorted(factor * end for end in self.of_term(term, known))
            least, most = least + low, most + high
        return least, most

    def of_term(self, term: Term, known: Known) -> Range:
        if term in known.ranges:
            return known.ranges[term]
        if (term, id(known)) not in self._term_ranges:
            self._term_ranges[term, id(known)] = self._from_operands(term, known), known
        return self._term_ranges[term, id(known)][0]

    def _from_operands(self, term: Term, known: Known) -> Range:
        expr, whole = term.expr, ranges.of(term.expr)
        if isinstance(expr, n.Binary) and expr.left.type.is_integer and expr.right.type.is_integer:
            operands = [self.of(self.algebra.of(side), known) for side in (expr.left, expr.right)]
            exact = all(ranges.within(each, ranges.of_type(expr.type)) for each in operands)
            exact &= not (self.algebra.of(expr.left).wraps or self.algebra.of(expr.right).wraps)
            if exact and (found := ranges.combine(expr.op, *operands)) and ranges.within(found, whole):
                return found
        return whole

    def assuming(self, known: Known, at_most_zero: Linear) -> Known:
        """Narrow each term of an inequality by the ranges of the others."""
        narrowed, least = dict(known.ranges), self.of(at_most_zero, known)[0]
        for term, factor in at_most_zero.terms.items():
            if term.pure and all(map(self._definitions.is_steady, term.symbols)):
                low, high = self.of_term(term, known)
                room = -least // abs(factor)
                narrowed[term] = (low, min(high, low + room)) if factor > 0 else (max(low, high - room), high)
        return Known(narrowed, known.pinned)

    def _visit(self, body: n.Body, way: _Way | None, runs_once: bool) -> None:
        """`runs_once` says that the statements are of the whole block, and outside all its ordinary loops."""
        for statement in body:
            self._ways[statement] = way
            match statement:
                case n.Declare(symbol=symbol) if runs_once and self._definitions.value_of(symbol):
                    self.fixed.add(symbol)
                case n.If(condition=test):
                    self._visit(statement.body, _Way(way, test), runs_once)
                    self._visit(statement.otherwise, _Way(way, test, False), runs_once)
                    if statement.body and isinstance(statement.body[-1], n.Break | n.Continue):
                        way = _Way(way, test, False)
                case n.ParallelLoop(level=n.Level.INNER):
                    self.algebra.define_iterator(statement, self.positions[statement.axis or 0])
                    self._visit(statement.body, _Way(way, statement), False)
                case n.ParallelLoop():
                    if runs_once or walk.symbols_in(statement.start, statement.step).keys() <= self.fixed:
                        self.fixed.add(statement.iterator)
                    self._visit(statement.body, way, runs_once)
                case n.Loop():
                    self._visit(statement.init, way, False)
                    self._visit(statement.body, _Way(way, statement), False)
                case n.Block():
                    self._visit(statement.body, way, runs_once)
                case n.Switch():
                    for inner in statement.body:  # A case may enter after any test.
                        self._visit((inner,), way, False)

    def _along(self, way: _Way | None) -> Known:
        if way is None:
            return self._anywhere
        if id(way) not in self._known:
            known, turn = self._along(way.before), way.turn
            if isinstance(turn, n.Expr):
                known = self._given(known, turn, way.holds)
            elif isinstance(turn, n.ParallelLoop):
                position = build.variable(next(iter(self.positions[turn.axis or 0].symbols)))
                known = self._given(known, build.binary("<", position, turn.count), True)
            elif isinstance(turn, n.Loop) and (header := self._definitions.counted.get(turn)):
                counter = build.variable(header.counter)
                if walk.symbols_in(header.start).keys() <= self.fixed:
                    known = self._given(
                        known, build.binary(">=" if header.step > 0 else "<=", counter, header.start), True
                    )
                known = self._given(known, build.binary(header.op, counter, header.bound), True)
            self._known[id(way)] = known
        return self._known[id(way)]

    def _given(self, known: Known, test: n.Expr, holds: bool) -> Known:
        match test:
            case n.Unary(op="!"):
                return self._given(known, test.operand, not holds)
            case n.Binary(op="&&" | "||" as op):
                if holds != (op == "&&"):
                    return known
                return self._given(self._given(known, test.left, holds), test.right, holds)
            case n.Binary(op="<" | "<=" | ">" | ">=" | "==" | "!=" as op, left=left, right=right):
                pass
            case _:
                op, left, right = "!=", test, build.ZERO
        if not self._compares_exactly(left, right, known):
            return known
        forms = differences(self.algebra.of(left), op, self.algebra.of(right), holds)
        for form in forms:
            known = self.assuming(known, form)
        moving = [term for term in forms[0].terms if not self.is_fixed(term)] if len(forms) == 2 else []
        if not (moving and set(moving) <= set(self.positions) and self._is_one_to_one(forms[0], moving, known)):
            return known
        equation = forms[forms[0].terms[min(moving, key=self.positions.index)] < 0]
        key = equation.key if len(moving) == 1 else (equation.key, *map(known.ranges.get, self.positions))
        return Known(known.ranges, {**known.pinned, **dict.fromkeys(moving, key)})

    @staticmethod
    def _is_one_to_one(form: Linear, positions: list[Term], known: Known) -> bool:
        """Whether no two positions give a form the same value, as with `x + 8 * y` for x below 8."""
        reach = 0
        for position in sorted(positions, key=lambda each: abs(form.terms[each])):
            factor, (low, high) = abs(form.terms[position]), known.ranges[position]
            if factor <= reach:
                return False
            reach += factor * (high - low)
        return True

    def _compares_exactly(self, left: n.Expr, right: n.Expr, known: Known) -> bool:
        if not (isinstance(left.type, Scalar) and isinstance(right.type, Scalar)):
            return False
        type, forms = common(left.type, right.type), (self.algebra.of(left), self.algebra.of(right))
        if type.signed and not any(form.wraps for form in forms):
            return type.is_integer
        return type.is_integer and all(ranges.within(self.of(form, known), (0, INT.most)) for form in forms)
