"""Makes one loop of the loops in which a thread's positions stride through a row side by side.

    for (c = thread + 32 * part; c < cols; c += 128) work(c);           // part goes from 0 to 3

becomes

    for (first = thread; first + 96 < cols; first += 128) work(first + 32 * part);
    if (first + 32 * part < cols) work(first + 32 * part);

The new loop is the same for all parts, so they can be interleaved inside it. It runs while the last part has a trip,
and then so have the others. They lie less than one step apart, so none has more than one trip left afterwards. Each
makes the very trips that it did, in their order.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from okl_py.analysis.definitions import Counted
from okl_py.analysis.facts import Facts
from okl_py.tree import build, loops, updates, walk
from okl_py.tree import nodes as n

_MOST_PARTS_TO_UNROLL = 4
"""With more, one trip has loads enough under way, and the backend's unrolling would only lengthen the code."""


class Strides:
    """Rewrites the loops of a nest in which the variable `part` counts through a thread's `parts` positions."""

    def __init__(self, facts: Facts, part: n.Symbol, parts: int, differs: Callable[[n.Expr], object]) -> None:
        """`differs` says whether an expression may differ between those positions."""
        self._facts, self._part, self._parts, self._differs = facts, part, parts, differs
        self._algebra = facts.algebra()

    def body(self, body: n.Body) -> n.Body:
        return tuple(map(self._statement, body))

    def _statement(self, statement: n.Stmt) -> n.Stmt:
        new = walk.map_bodies(statement, self.body)
        header = self._facts.definitions.counted.get(statement) if isinstance(statement, n.Loop) else None
        if header and isinstance(new, n.Loop) and self._ends_at_its_bound(statement, header):
            return self._in_step(new, header) or new
        return new

    def _ends_at_its_bound(self, loop: n.Stmt, header: Counted) -> bool:
        """Whether nothing in a loop leaves it early, or could change its bound."""
        frame, body = self._facts.frame, walk.substatements(loop)
        written = {access.cell for access in frame.within(body) if access.writes}
        moves = any(access.cell.may_alias(cell) for access in frame.accesses(header.bound) for cell in written)
        return not (moves or walk.jumps_out(body, n.Break))

    def _in_step(self, loop: n.Loop, header: Counted) -> n.Stmt | None:
        start, part = self._algebra.of(header.start), self._algebra.term(self._part)
        distance, origin = start.terms.get(part, 0), start.without(part)
        spread = distance * (self._parts - 1)
        if start.wraps or not 0 < spread / header.step < 1:
            return None
        if not all(map(self._is_common, (header.bound, *(term.expr for term in origin.terms)))):
            return None
        if not updates.is_repeatable(header.start):
            return None
        span, type = loop.span, header.counter.type
        symbol = n.Symbol("first", type)

        def at(offset: n.Expr) -> n.Expr:
            return build.add(build.variable(symbol), offset)

        def has_trip(counter: n.Expr) -> n.Expr:
            return build.binary(header.op, counter, walk.copy(header.bound))

        def own() -> n.Expr:
            return at(build.multiply(build.literal(distance), build.variable(self._part)))

        def trip() -> n.Body:
            return loops.run_once(walk.rewrite_body(loop.body, walk.substituting({header.counter: own()})), span)

        step = n.Assign(span, type, None, "+", build.variable(symbol), build.literal(header.step))
        pragmas = loop.pragmas or (("unroll 1",) if self._parts > _MOST_PARTS_TO_UNROLL else ())
        all_have = has_trip(at(build.literal(spread)))
        whole = replace(loop, init=(), condition=all_have, step=step, body=trip(), pragmas=pragmas)
        rest = n.If(span, has_trip(build.variable(symbol)), (n.If(span, has_trip(own()), trip()),))
        return n.Block(span, (n.Declare(span, symbol, build.converted(origin.expression(), type)), whole, rest))

    def _is_common(self, expr: n.Expr) -> bool:
        """Whether an expression is the same for all the positions of a thread, and may be evaluated at will."""
        return updates.is_repeatable(expr) and not self._differs(expr)
