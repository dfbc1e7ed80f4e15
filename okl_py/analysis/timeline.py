"""The statements of a nest in their order: which loops and tests stand around each, and what may run between two."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from okl_py.analysis.definitions import Definitions
from okl_py.analysis.facts import Facts
from okl_py.analysis.points_to import Access, Cell
from okl_py.diagnostics import Declined
from okl_py.tree import build, loops, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import initialisation
from okl_py.tree.types import CONST, INT


class Passes(NamedTuple):
    """Of a loop that always makes the same ones, each to its end."""

    counter: n.Symbol
    values: range

    @property
    def bounds(self) -> ranges.Range:
        """The least value and the greatest, if there are any."""
        first, last = self.values[0], self.values[-1]
        return min(first, last), max(first, last)


@dataclass(eq=False)
class Point:
    """A statement where it stands. An initialiser, and each operand of a comma, counts as a statement."""

    statement: n.Stmt
    at: int
    loops: tuple[Point, ...]
    """Those around it, parallel or not."""
    guards: tuple[Guard, ...]
    end: int = 0
    """The `at` of whatever follows it, or for a declaration, its scope."""

    @property
    def is_inner(self) -> bool:
        return any(loop.inner_loop for loop in self.loops)

    @property
    def inner_loop(self) -> n.ParallelLoop | None:
        """The statement, if it is an `@inner` loop."""
        loop = self.statement
        return loop if isinstance(loop, n.ParallelLoop) and loop.level is n.Level.INNER else None

    @property
    def inner_guards(self) -> list[Guard]:
        """Those that may let some positions pass and not others."""
        return [guard for guard in self.guards if guard.point.is_inner or guard.point.inner_loop]

    @cached_property
    def passes(self) -> Passes | None:
        return constant_passes(self.statement)

    def loops_apart_from(self, other: Point) -> list[Point]:
        """Those that are not around another statement too, and in which one position may come here many times."""
        return [loop for loop in self.loops if loop not in other.loops and not loop.inner_loop]


@dataclass(eq=False)
class Guard:
    """A position gets past `point` only if `test` gives `holds`."""

    test: n.Expr | None
    """None if no test tells who gets past."""
    holds: bool
    point: Point


class Timeline:
    def __init__(self, facts: Facts, block: Sequence[int], fills: Callable[[n.ParallelLoop], bool]) -> None:
        """`fills` says whether a loop has an iteration at each position of its axis."""
        self.facts, self.block, self._fills = facts, tuple(block), fills
        self.positions = [
            n.Symbol(x, INT, CONST, range=(0, size - 1)) for x, size in zip(loops.AXES, block, strict=True)
        ]
        self.points: list[Point] = []
        self.declarations: dict[n.Symbol, list[Point]] = defaultdict(list)
        self.writes: dict[Cell, list[Point]] = defaultdict(list)
        self._visit(facts.body, (), ())

    def position(self, loop: n.ParallelLoop) -> n.Expr:
        return build.variable(self.positions[loop.axis or 0])

    def writes_to(self, symbol: n.Symbol) -> Sequence[Point]:
        """By its name or through a pointer, in their order."""
        return self.writes.get(self.facts.frame.cell(symbol), ())

    def require_unchanged(self, cell: Cell, first: Point, second: Point) -> None:
        meanwhile = between(first, second)
        for written, points in self.writes.items():
            if written.may_alias(cell) and any(point.at in meanwhile for point in points):
                raise Declined(f"'{cell.name}' may change after it is read at {first.statement.span.position}")

    def _visit(self, body: n.Body, around: tuple[Point, ...], at_entry: tuple[Guard, ...]) -> None:
        declared, guards = [], at_entry
        for statement in walk.flat_map(body, in_parts):
            point = Point(statement, len(self.points), around, guards)
            self.points.append(point)
            self._note_writes(self.facts.frame.accesses(statement), point)
            self._visit_inside(point)
            point.end = len(self.points)
            if isinstance(statement, n.Declare):
                self.declarations[statement.symbol].append(point)
                declared.append(point)
            elif isinstance(statement, n.Case):  # Who enters here has run nothing under the earlier labels.
                guards = (*at_entry, Guard(None, True, point))
            elif walk.jumps_out([statement], n.Break) or walk.jumps_out([statement], n.Continue):
                guards += (Guard(_test_of_jump(statement), False, point),)
        for point in declared:
            point.end = len(self.points)

    def _visit_inside(self, point: Point) -> None:
        statement, around, guards = point.statement, point.loops, point.guards
        match statement:
            case n.If():
                self._visit(statement.body, around, (*guards, Guard(statement.condition, True, point)))
                self._visit(statement.otherwise, around, (*guards, Guard(statement.condition, False, point)))
            case n.ParallelLoop(level=n.Level.INNER):
                ends = filter(None, (None if self._fills(statement) else statement.count, statement.limit))
                masks = [Guard(build.binary("<", self.position(statement), end), True, point) for end in ends]
                self._visit(statement.body, (*around, point), (*guards, *masks))
            case n.ParallelLoop():
                self._visit(statement.body, (*around, point), guards)
            case n.Loop():
                for symbol in walk.declared_in(statement.init):
                    self.declarations[symbol].append(point)
                self._note_writes(self.facts.frame.within(statement.init), point)
                self._visit(statement.body, (*around, point), guards)
            case n.Switch():
                self._visit(statement.body, around, (*guards, Guard(None, True, point)))
            case n.Block():
                self._visit(statement.body, around, guards)

    def _note_writes(self, accesses: Iterable[Access], point: Point) -> None:
        for cell in {access.cell for access in accesses if access.writes}:
            self.writes[cell].append(point)


def between(first: Point, second: Point) -> range:
    """The statements that may run from one until another, by `at`. A loop around only one of them counts whole."""
    start = next((loop.at for loop in first.loops_apart_from(second)), first.at)
    stop = next((loop.end for loop in second.loops_apart_from(first)), second.at)
    return range(start, stop)


def constant_passes(loop: n.Stmt) -> Passes | None:
    if not isinstance(loop, n.Loop) or walk.jumps_out(loop.body, n.Break) or walk.jumps_out(loop.body, n.Continue):
        return None
    header = Definitions((loop,)).counted.get(loop)
    return Passes(header.counter, header.values) if header and header.values is not None else None


def in_parts(statement: n.Stmt) -> n.Body:
    """An initialiser as assignments, and a comma as two statements."""
    match statement:
        case n.Declare(init=n.Expr()) if not statement.symbol.is_constant:
            return n.Declare(statement.span, statement.symbol, axes=statement.axes), *initialisation(statement)
        case n.Evaluate(expr=n.Binary(op=",", left=left, right=right)):
            return *in_parts(n.Evaluate(left.span, left)), *in_parts(n.Evaluate(right.span, right))
    return (statement,)


def _test_of_jump(statement: n.Stmt) -> n.Expr | None:
    match statement:
        case n.If(body=(n.Continue(),), otherwise=()):
            return statement.condition
    return None
