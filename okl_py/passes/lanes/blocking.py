"""Runs several vectors in step through their loops of sums, so that they share loads and hide each other's latency.

    sum = 0;                                     for each copy: sum[copy] = 0;
    for (m = 0; m < 35; ++m)                     for (m = 0; m < 35; ++m)
      sum += D[35 * m + n] * s[row][m];            for each copy: sum[copy] += D[35 * m + n] * s[row + copy][m];
    v[row][n] = sum;                             for each copy: v[row + copy][n] = sum[copy];

The loops over copies are unrolled inside a loop of sums, where the C++ compiler then makes each load once and keeps the
sums in registers. Elsewhere they stay rolled unless they are short, which keeps the code small.

It is legal because the copies are independent iterations, and each keeps the order of its own statements.
"""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

from okl_py.passes.grouping.copies import array_of_copies, one_copy
from okl_py.passes.lanes import effects
from okl_py.tree import build, places, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import initialisation
from okl_py.tree.types import BOOL, INT, Pointer

_MOST_UNROLLED_NODES = 1500
"""Statements outside the loops of sums are written out for each copy only if that gives no more than this."""


class Direction(NamedTuple):
    """Copies along one axis: `counter` is that of the first, and grows by `gap` from one to the next."""

    counter: n.Symbol
    copies: int
    gap: int
    number: n.Symbol
    """The counter of the copies, from zero."""

    @classmethod
    def along(cls, counter: n.Symbol, copies: int, gap: int = 1) -> Direction:
        return cls(counter, copies, gap, n.Symbol(counter.name.replace("lane", "copy"), INT))

    @property
    def current(self) -> n.Expr:
        """The value of the axis's counter in the current copy."""
        past_first = build.multiply(build.literal(self.gap), build.variable(self.number))
        return build.add(build.variable(self.counter), past_first)


class Blocking:
    def __init__(self, body: n.Body, directions: Sequence[Direction], counters_of_sums: Container[n.Symbol]) -> None:
        self._source, self._counters_of_sums = body, counters_of_sums
        self._directions = [each for each in directions if each.copies > 1]
        self._numbers = [each.number for each in self._directions]
        self._differing = {*walk.declared_in(body), *self._numbers, *(each.counter for each in self._directions)}
        """The variables whose values may differ between the copies."""
        self._changing = effects.written(*body) | places.pointed_into(*body)
        self._uses = {each.counter: each.current for each in self._directions}

    def body(self) -> n.Body:
        return self._in_step(self._source, ()) if self._directions else self._source

    def _in_step(self, body: n.Body, formulas: n.Body) -> n.Body:
        """`formulas` define the indices that are in scope. Each phase works out anew those that it needs."""
        done, phase = list[n.Stmt](), list[n.Stmt]()
        for at, statement in enumerate(body):
            if isinstance(statement, n.Declare) and self._is_common_constant(statement):
                self._differing.discard(statement.symbol)
                done.append(statement)
            elif self._is_formula(statement, formulas):
                formulas = *formulas, statement
            elif self._is_shared(statement):
                done += self._phase(phase, formulas, body[at:])
                done += self._shared(statement, formulas)
                phase = []
            else:
                phase.append(statement)
        return *done, *self._phase(phase, formulas, ())

    def _is_common_constant(self, declaration: n.Declare) -> bool:
        """One such serves all copies and all phases, and so outlives any pointer to it."""
        return declaration.symbol.is_constant and self._differing.isdisjoint(walk.symbols_in(declaration))

    def _is_formula(self, statement: n.Stmt, formulas: n.Body) -> bool:
        if not (isinstance(statement, n.Declare) and statement.init):
            return False
        symbol, known = statement.symbol, {*walk.declared_in(formulas), *(each.counter for each in self._directions)}
        is_index = (symbol.type.is_integer or isinstance(symbol.type, Pointer)) and symbol not in self._changing
        is_known = walk.symbols_in(statement.init).keys() & self._differing <= known
        return is_known and is_index and _is_arithmetic(statement.init)

    def _is_shared(self, statement: n.Stmt) -> bool:
        """Whether a statement is a loop of sums or holds one, and can be entered once for all the copies."""
        if self._is_sum(statement) or any(map(self._is_shared, walk.substatements(statement))):
            if isinstance(statement, n.Loop):
                return self._has_common_header(statement)
            return isinstance(statement, n.If | n.Block)
        return False

    def _is_sum(self, statement: n.Stmt) -> bool:
        return isinstance(statement, n.Loop) and any(
            s in self._counters_of_sums for s in walk.declared_in(statement.init)
        )

    def _has_common_header(self, loop: n.Loop) -> bool:
        own, header = walk.declared_in(loop.init), (*loop.init, *walk.expressions(loop))
        if walk.has_jump_out(loop.body):
            return False
        is_own = effects.written(*header) <= own and own.isdisjoint(effects.written(*loop.body))
        return is_own and walk.symbols_in(*header).keys() & self._differing <= own

    def _shared(self, statement: n.Stmt, formulas: n.Body) -> n.Body:
        if isinstance(statement, n.Loop):
            self._differing -= walk.declared_in(statement.init)
            if self._is_sum(statement):
                return (walk.with_body(statement, self._for_each(statement.body, formulas, is_unrolled=True)),)
        if not isinstance(statement, n.If):
            assert isinstance(statement, n.Loop | n.Block)
            return (walk.with_body(statement, self._in_step(statement.body, formulas)),)
        if self._differing.isdisjoint(walk.symbols_in(statement.condition)):
            return (walk.map_bodies(statement, lambda body: self._in_step(body, formulas)),)
        together = build.variable(symbol := n.Symbol("together", BOOL))
        decide = build.assign(together, build.converted(statement.condition, BOOL), "&")
        deciding, apart = self._for_each((decide,), formulas, True), self._for_each((statement,), formulas, False)
        branch = n.If(statement.span, together, self._in_step(statement.body, formulas), apart)
        return n.Declare(statement.span, symbol, build.ONE), *deciding, branch

    def _phase(self, phase: Sequence[n.Stmt], formulas: n.Body, later: n.Body) -> n.Body:
        """A variable that lives on into the `later` statements becomes an array, with an element for each copy."""
        needed, declarations, body = walk.symbols_in(*later), list[n.Stmt](), list[n.Stmt]()
        pointed_into = places.pointed_into(*phase) if later else set()
        for statement in phase:
            if isinstance(statement, n.Declare) and (statement.symbol in needed or statement.symbol in pointed_into):
                copies = array_of_copies(statement.symbol, [each.copies for each in self._directions])
                self._uses[statement.symbol] = one_copy(copies, list(map(build.variable, self._numbers)))
                declarations.append(n.Declare(statement.span, copies))
                body += initialisation(statement)
            else:
                body.append(statement)
        nodes = sum(1 for _ in walk.walk(*body)) * math.prod(each.copies for each in self._directions)
        return *declarations, *self._for_each(tuple(body), formulas, nodes <= _MOST_UNROLLED_NODES)

    def _for_each(self, body: n.Body, formulas: n.Body, is_unrolled: bool) -> n.Body:
        for formula in reversed(formulas):
            if isinstance(formula, n.Declare) and formula.symbol in walk.symbols_in(*body):
                body = formula, *body
        redeclared = walk.declared_in(body)
        uses = {symbol: use for symbol, use in self._uses.items() if symbol not in redeclared}
        body = walk.rewrite_body(body, walk.substituting(uses))
        for direction in reversed(self._directions if body else []):
            pragma = f"unroll {direction.copies if is_unrolled else 1}"
            body = (build.counted(direction.number, build.literal(direction.copies), body, body[0].span, pragma),)
        return body


def _is_arithmetic(expr: n.Expr) -> bool:
    """A variable that it reads keeps its value, since several copies read it and a write would be a race."""
    return not any(isinstance(each, n.Index | n.Dereference | n.Member | n.Call) for each in walk.walk(expr))
