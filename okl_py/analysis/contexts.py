"""Finds the control context of each statement of a nest: the loops around it, and the guards that it runs under.

    for (int k = 0; k < 8; ++k) {
      if (k == skip) continue;
      if (t < 16) s[t] = k;
    }

The assignment is inside the loop over `k`. Its guards say that `k == skip` has failed, and that `t < 16` has held.
A `goto`, or a `case` that is nested in another statement, can bypass a guard. So contexts may be trusted only where
`Definitions.is_structured`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from okl_py.analysis.definitions import Definitions
from okl_py.tree import nodes as n
from okl_py.tree import ranges, walk
from okl_py.tree.initialize import initialisation

_MAY_JUMP = frozenset({n.If, n.Block, n.Switch, n.Break, n.Continue})
"""The statements that can be or hold a `break` or a `continue` of something around them."""


class ConstantLoop(NamedTuple):
    """An ordinary loop whose counter always takes the same values, and which no jump cuts short."""

    counter: n.Symbol
    values: range

    @property
    def bounds(self) -> ranges.Range:
        """The least and the greatest value of the counter. The loop must not be empty."""
        first, last = self.values[0], self.values[-1]
        return min(first, last), max(first, last)


@dataclass(eq=False, slots=True)
class Guard:
    """A position gets from `point` to the guarded statement only if `test` comes out as `holds` there."""

    point: Point
    test: n.Expr | None = None
    """None if no single test says who gets through, as for a `switch`."""
    holds: bool = True
    is_sufficient: bool = False
    """Whether every position for which the test comes out so does get through."""


@dataclass(eq=False, slots=True)
class ControlContext:
    """The loops and guards of a statement. Statements that have the same ones share this object."""

    loops: tuple[Point, ...] = ()
    """The parallel and ordinary loops around the statement, outermost first."""
    guards: tuple[Guard, ...] = ()
    """The guards in the order in which a position meets them."""
    outer: ControlContext | None = None
    """This context without `innermost`."""
    innermost: Point | Guard | None = None
    """The loop or the guard that a position meets last. The top of the nest has none."""

    def inside(self, loop: Point) -> ControlContext:
        return ControlContext((*self.loops, loop), self.guards, self, loop)

    def past(self, guard: Guard) -> ControlContext:
        return ControlContext(self.loops, (*self.guards, guard), self, guard)

    def outwards(self) -> Iterator[ControlContext]:
        """This context and each one around it, up to the top of the nest."""
        context: ControlContext | None = self
        while context is not None:
            yield context
            context = context.outer


@dataclass(eq=False)
class Point:
    """One occurrence of a statement. A pass may have put the same node in several places."""

    statement: n.Stmt
    context: ControlContext
    at: int
    """The number of the point, in source order."""
    end: int = 0
    """The number of the first point after the statement, or for a declaration, after its scope."""

    @property
    def loops(self) -> tuple[Point, ...]:
        return self.context.loops

    @property
    def is_in_inner_loop(self) -> bool:
        return any(loop.inner_loop for loop in self.loops)

    @property
    def inner_loop(self) -> n.ParallelLoop | None:
        """The statement, if it is an `@inner` loop."""
        loop = self.statement
        return loop if isinstance(loop, n.ParallelLoop) and loop.level is n.Level.INNER else None

    @cached_property
    def constant_loop(self) -> ConstantLoop | None:
        return constant_loop(self.statement)

    def loops_apart_from(self, other: Point) -> list[Point]:
        """The loops that may bring one position here many times, and that are not around `other` too."""
        return [loop for loop in self.loops if loop not in other.loops and not loop.inner_loop]


class ControlContexts:
    """The points of a nest in source order, each with its context."""

    def __init__(self, body: n.Body, split: Callable[[n.Stmt], n.Body] | None = None) -> None:
        """`split` may cut a statement into several, each of which is then a point."""
        self.top = ControlContext()
        self.points: list[Point] = []
        self._split = split
        self._contexts: dict[n.Stmt, ControlContext] = {}
        self._visit(body, self.top)

    def of(self, statement: n.Stmt) -> ControlContext:
        """The context of a statement. If the node occurs several times, this is what all its occurrences share."""
        return self._contexts.get(statement, self.top)

    def _visit(self, body: n.Body, at_entry: ControlContext) -> None:
        declarations, context = [], at_entry
        for statement in walk.flat_map(body, self._split) if self._split else body:
            point = Point(statement, context, len(self.points))
            self.points.append(point)
            self._record(statement, context)
            self._visit_inside(point)
            point.end = len(self.points)
            if isinstance(statement, n.Declare):
                declarations.append(point)
            elif isinstance(statement, n.Case):  # A position that enters here has met no guard under earlier labels.
                context = at_entry.past(Guard(point))
            elif statement.__class__ in _MAY_JUMP and walk.has_jump_out([statement]):
                context = context.past(_guard_after_jump(point))
        for point in declarations:
            point.end = len(self.points)

    def _visit_inside(self, point: Point) -> None:
        statement, context = point.statement, point.context
        match statement:
            case n.If():
                for arm, holds in ((statement.body, True), (statement.otherwise, False)):
                    if arm:
                        self._visit(arm, context.past(Guard(point, statement.condition, holds, is_sufficient=True)))
            case n.ParallelLoop():
                self._visit(statement.body, context.inside(point))
            case n.Loop():
                for first in statement.init:  # The header belongs to the loop's own point.
                    self._record(first, context)
                self._visit(statement.body, context.inside(point))
            case n.Switch():
                self._visit(statement.body, context.past(Guard(point)))
            case n.Block():
                self._visit(statement.body, context)

    def _record(self, statement: n.Stmt, context: ControlContext) -> None:
        if (earlier := self._contexts.setdefault(statement, context)) is not context:
            around = set(earlier.outwards())
            self._contexts[statement] = next(each for each in context.outwards() if each in around)


def constant_loop(loop: n.Stmt) -> ConstantLoop | None:
    if not isinstance(loop, n.Loop) or walk.has_jump_out(loop.body):
        return None
    header = Definitions((loop,)).counted.get(loop)
    return ConstantLoop(header.counter, header.values) if header and header.values is not None else None


def in_parts(statement: n.Stmt) -> n.Body:
    """Splits an initialiser off as assignments, and a comma expression into two statements."""
    match statement:
        case n.Declare(init=n.Expr()) if not statement.symbol.is_constant:
            return n.Declare(statement.span, statement.symbol, axes=statement.axes), *initialisation(statement)
        case n.Evaluate(expr=n.Binary(op=",", left=left, right=right)):
            return *in_parts(n.Evaluate(left.span, left)), *in_parts(n.Evaluate(right.span, right))
    return (statement,)


def _guard_after_jump(point: Point) -> Guard:
    """The guard on whatever follows a statement that may `break` or `continue`.

    A `break` also skips the later trips of its loop, so passing its test in one trip is not sufficient.
    """
    match point.statement:
        case n.If(condition=test, body=(n.Continue(),), otherwise=()):
            return Guard(point, test, False, is_sufficient=True)
        case n.If(condition=test, body=(*_, n.Break() | n.Continue())):
            return Guard(point, test, False)
    return Guard(point)
