"""Spells what a position holds in its own variables in terms that the whole block shares.

Those are the position itself, variables that are common to the block, and memory that has not changed since. Any
thread can then work out the value for any position. Where that fails, `Declined` says which variable is to blame.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from okl_py.analysis.definitions import Definitions
from okl_py.analysis.facts import Facts
from okl_py.analysis.linear import Linear, differences
from okl_py.analysis.points_to import Cell
from okl_py.diagnostics import Declined
from okl_py.tree import build, intrinsics, loops, places, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import initialisation
from okl_py.tree.types import CONST, INT, LONG, Pointer, Scalar

_MOST_STEPS = 1000
"""Nodes to visit for one expression. Each use of a variable repeats its definition, so a chain can grow very fast."""
_OPERATIONS = n.Literal | n.Unary | n.Binary | n.Conditional | n.Cast
_PLACES = n.Variable | n.Index | n.Member | n.Dereference

Counters = Mapping[n.Symbol, n.Expr]


@dataclass(eq=False)
class Point:
    """A statement where it stands. An initialiser, and each operand of a comma, counts as a statement."""

    statement: n.Stmt
    at: int
    loops: tuple[Point, ...]
    """Those around it, parallel or not."""
    guards: tuple[_Guard, ...]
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
    def inner_guards(self) -> list[_Guard]:
        """Those that may let some positions pass and not others."""
        return [guard for guard in self.guards if guard.point.is_inner or guard.point.inner_loop]


@dataclass(eq=False)
class _Guard:
    test: n.Expr | None
    """None if no test tells who gets past."""
    holds: bool
    point: Point


class Region(NamedTuple):
    """The positions that reach a statement."""

    counts: tuple[int, ...]
    """Each is below these."""
    tests: dict[Hashable, n.Expr]
    """Each passes these, in their order."""

    def contains(self, other: Region) -> bool:
        return all(map(int.__ge__, self.counts, other.counts)) and self.tests.keys() <= other.tests.keys()


class Origins:
    def __init__(self, facts: Facts, block: Sequence[int], fills: Callable[[n.ParallelLoop], bool]) -> None:
        """`fills` says whether a loop has an iteration at each position of its axis."""
        self.facts, self.block, self._fills = facts, tuple(block), fills
        self.algebra = facts.algebra(at_once=True)
        self.positions = [
            n.Symbol(x, INT, CONST, range=(0, size - 1)) for x, size in zip(loops.AXES, block, strict=True)
        ]
        self.points: list[Point] = []
        self.declarations: dict[n.Symbol, list[Point]] = defaultdict(list)
        self.writes: dict[Cell, list[Point]] = defaultdict(list)
        self._visit(facts.body, (), ())

    def value(self, expr: n.Expr, point: Point) -> n.Expr:
        """Of an expression that would be evaluated just before a statement."""
        return _Speller(self, point).spell(expr, point, {})

    def region(self, point: Point) -> Region:
        """Of those positions of a block that gets as far as the `@inner` loops around a statement."""
        return _Speller(self, point).region(point.inner_guards, {})

    def require_unchanged(self, cell: Cell, first: Point, second: Point) -> None:
        start, stop = _between(first, second)
        for written, points in self.writes.items():
            if written.may_alias(cell) and any(start <= point.at < stop for point in points):
                raise Declined(f"'{cell.name}' may change after it is read at {first.statement.span.position}")

    def _visit(self, body: n.Body, around: tuple[Point, ...], guards: tuple[_Guard, ...]) -> None:
        declared = []
        for statement in walk.flat_map(body, in_parts):
            point = Point(statement, len(self.points), around, guards)
            self.points.append(point)
            for cell in {access.cell for access in self.facts.frame.accesses(statement) if access.writes}:
                self.writes[cell].append(point)
            self._visit_inside(point)
            point.end = len(self.points)
            if isinstance(statement, n.Declare):
                self.declarations[statement.symbol].append(point)
                declared.append(point)
            if walk.jumps_out([statement], n.Break) or walk.jumps_out([statement], n.Continue):
                guards += (_Guard(_test_of_jump(statement), False, point),)
        for point in declared:
            point.end = len(self.points)

    def _visit_inside(self, point: Point) -> None:
        statement, around, guards = point.statement, point.loops, point.guards
        match statement:
            case n.If():
                self._visit(statement.body, around, (*guards, _Guard(statement.condition, True, point)))
                self._visit(statement.otherwise, around, (*guards, _Guard(statement.condition, False, point)))
            case n.ParallelLoop(level=n.Level.INNER):
                position = build.variable(self.positions[statement.axis or 0])
                ends = filter(None, (None if self._fills(statement) else statement.count, statement.limit))
                masks = [_Guard(build.binary("<", position, end), True, point) for end in ends]
                self._visit(statement.body, (*around, point), (*guards, *masks))
            case n.Loop() | n.ParallelLoop():
                for symbol in walk.declared_in(statement.init) if isinstance(statement, n.Loop) else ():
                    self.declarations[symbol].append(point)
                for access in self.facts.frame.within(getattr(statement, "init", ())):
                    if access.writes:
                        self.writes[access.cell].append(point)
                self._visit(statement.body, (*around, point), guards)
            case n.Switch():
                self._visit(statement.body, around, (*guards, _Guard(None, True, point)))
            case n.Block():
                self._visit(statement.body, around, guards)


class _Speller:
    """Gives expressions that are valid at one statement, the `use`."""

    def __init__(self, origins: Origins, use: Point) -> None:
        self._origins, self._use, self._frame = origins, use, origins.facts.frame
        self._steps = 0

    def spell(self, expr: n.Expr, point: Point, counters: Counters) -> n.Expr:
        """`counters` picks one pass through each loop that is around `point` and has ended by the time of the use."""
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise Declined("a value has too long a history")
        if expr.value is not None:
            return expr if isinstance(expr, n.Literal) else build.literal(expr.value, expr.type, expr.span)
        if isinstance(expr, _PLACES):
            return self._place(expr, point, counters)
        if isinstance(expr, n.AddressOf) and self._may_be_pointed_at(places.of(expr.operand).variable):
            return build.address_of(self._address(expr.operand, point, counters))
        if not isinstance(expr, _OPERATIONS) and not (isinstance(expr, n.Builtin) and intrinsics.of(expr).is_pure):
            raise Declined(f"another thread cannot evaluate '{expr.span.text}'")
        return walk.map_children(expr, lambda operand: self.spell(operand, point, counters))

    def region(self, guards: Sequence[_Guard], counters: Counters) -> Region:
        origins, counts, tests = self._origins, list(self._origins.block), dict[Hashable, n.Expr]()
        for guard in guards:
            if guard.test is None:
                raise Declined(f"no plain test says who gets past {guard.point.statement.span.position}")
            for test, holds in _conjuncts(self.spell(guard.test, guard.point, counters), guard.holds):
                forms = self._inequalities(test, holds)
                if limit := self._limit(forms):
                    counts[limit[0]] = min(counts[limit[0]], limit[1])
                elif test.value is None or bool(test.value) != holds:
                    key = tuple(form.key for form in forms) or (origins.algebra.of(test).key, holds)
                    tests[key] = test if holds else build.unary("!", test)
        return Region(tuple(counts), tests)

    def _inequalities(self, test: n.Expr, holds: bool) -> list[Linear]:
        if not (isinstance(test, n.Binary) and test.op in ("<", "<=", ">", ">=")):
            return []
        left, right = (self._origins.algebra.of(side) for side in (test.left, test.right))
        is_exact = {test.left.type, test.right.type} <= {INT, LONG} and not (left.wraps or right.wraps)
        return differences(left, test.op, right, holds) if is_exact else []

    def _limit(self, forms: list[Linear]) -> tuple[int, int] | None:
        """The axis and the count, if an inequality only cuts off the end of an axis."""
        for axis, position in enumerate(map(self._origins.algebra.term, self._origins.positions) if forms else ()):
            if forms[0].terms.keys() == {position} and forms[0].terms[position] > 0:
                return axis, max(-forms[0].constant // forms[0].terms[position] + 1, 0)
        return None

    def _place(self, expr: n.Expr, point: Point, counters: Counters) -> n.Expr:
        place = places.of(expr)
        if "volatile" in build.qualifiers_of(expr):
            raise Declined(f"'{expr.span.text}' is volatile")
        if (symbol := place.variable) in counters and symbol:
            return build.converted(counters[symbol], symbol.type)
        for loop in point.loops:
            if (inner := loop.inner_loop) and inner.iterator is symbol:
                value = loops.iterator_at(inner, build.variable(self._origins.positions[inner.axis or 0]))
                return self.spell(build.converted(value, expr.type), loop, counters)
        if symbol and not self._is_common(symbol):
            return self._assigned(symbol, expr, point, counters)
        for access in self._frame.accesses(expr):
            if access.at is expr:
                self._origins.require_unchanged(access.cell, point, self._use)
        return self._address(expr, point, counters)

    def _address(self, place: n.Expr, point: Point, counters: Counters) -> n.Expr:
        """The same place, with its pointer and its subscripts spelt."""
        steps = places.of(place).steps
        inner = steps[-1].base if steps else None

        def part(child: n.Expr) -> n.Expr:
            is_place = child is inner and isinstance(child, _PLACES)
            return self._address(child, point, counters) if is_place else self.spell(child, point, counters)

        return walk.map_children(place, part)

    def _may_be_pointed_at(self, symbol: n.Symbol | None) -> bool:
        return symbol is None or (symbol.storage is n.Storage.SHARED and self._is_common(symbol))

    def _is_common(self, symbol: n.Symbol) -> bool:
        """Whether the whole block has one such variable, which it can see at the use."""
        if not (declarations := self._origins.declarations.get(symbol)):
            return True
        visible = [each for each in declarations if each.at < self._use.at < each.end]
        if not visible or symbol.storage is n.Storage.EXCLUSIVE or getattr(visible[-1].statement, "axes", None):
            return False
        if visible[-1].is_inner:
            return constant_passes(visible[-1].statement) is not None
        writes = self._origins.writes.get(self._frame.cell(symbol), ())
        return symbol.storage is n.Storage.SHARED or not any(write.is_inner for write in writes)

    def _assigned(self, symbol: n.Symbol, expr: n.Expr, point: Point, counters: Counters) -> n.Expr:
        """What the last assignment gave an element, if every position that reads it has made that assignment."""
        unknown = Declined(f"only its own thread knows '{symbol.name}'")
        place = places.of(expr)
        is_element = isinstance(expr.type, Scalar | Pointer) and len(place.subscripts) == len(place.steps)
        if not is_element or symbol.storage is n.Storage.SHARED:
            raise unknown
        subscripts = [self.spell(subscript, point, counters) for subscript in place.subscripts]
        writes = self._origins.writes.get(self._frame.cell(symbol), ())
        writes = [write for write in writes if not _writes_elsewhere(write.statement, symbol, subscripts)]
        if not (last := next((write for write in reversed(writes) if write.at < point.at), None)):
            raise unknown
        start, stop = _between(last, point)
        assignment = _assignment_to(last.statement, symbol)
        if not assignment or any(write is not last and start <= write.at < stop for write in writes):
            raise unknown
        if (bound := self._pass_that_writes(assignment.target, subscripts, last, point)) is None:
            raise unknown
        counters = {**counters, **bound}
        own = [guard for guard in last.guards if guard not in point.guards]
        if own and not self.region(own, counters).contains(self.region(point.inner_guards, counters)):
            raise unknown
        value = self.spell(assignment.source, last, counters)
        is_alike = isinstance(expr.type, Pointer) and build.pointee(value.type) == expr.type.target
        return value if is_alike else build.converted(value, expr.type)

    def _pass_that_writes(self, target: n.Expr, wanted: list[n.Expr], write: Point, read: Point) -> Counters | None:
        """The counters of the loops around an assignment, as they are when it sets the element that is wanted."""
        ended = [loop for loop in write.loops if loop not in read.loops and not loop.inner_loop]
        values = dict(filter(None, (constant_passes(loop.statement) for loop in ended)))
        bound = {}
        for written, subscript in zip(places.of(target).subscripts, wanted, strict=True):
            if (
                isinstance(written, n.Variable)
                and written.symbol not in bound
                and (passes := values.get(written.symbol))
            ):
                if abs(passes.step) != 1 or not ranges.within(self._range(subscript), (min(passes), max(passes))):
                    return None
                bound[written.symbol] = subscript
            elif written.value is None or written.value != subscript.value:
                return None
        return bound if len(bound) == len(ended) else None

    def _range(self, expr: n.Expr) -> ranges.Range:
        around = filter(None, (constant_passes(loop.statement) for loop in self._use.loops))
        counters = {each: replace(each, range=(min(values), max(values))) for each, values in around if values}
        return ranges.of(
            walk.rewrite(expr, walk.substituting({old: build.variable(counters[old]) for old in counters}))
        )


def constant_passes(loop: n.Stmt) -> tuple[n.Symbol, range] | None:
    """The counter and its values, if a loop always makes the same passes, each to its end."""
    if not isinstance(loop, n.Loop) or walk.jumps_out(loop.body, n.Break) or walk.jumps_out(loop.body, n.Continue):
        return None
    header = Definitions((loop,)).counted.get(loop)
    return (header.counter, header.values) if header and header.values is not None else None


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


def _conjuncts(test: n.Expr, holds: bool) -> Iterator[tuple[n.Expr, bool]]:
    if isinstance(test, n.Unary) and test.op == "!":
        yield from _conjuncts(test.operand, not holds)
    elif isinstance(test, n.Binary) and test.op == ("&&" if holds else "||"):
        yield from _conjuncts(test.left, holds)
        yield from _conjuncts(test.right, holds)
    else:
        yield test, holds


def _between(first: Point, second: Point) -> tuple[int, int]:
    """The statements that may run between two, by `at`. A loop around only one of them counts whole."""
    start = next((loop.at for loop in first.loops if loop not in second.loops and not loop.inner_loop), first.at)
    stop = next((loop.end for loop in second.loops if loop not in first.loops and not loop.inner_loop), second.at)
    return start, stop


def _assignment_to(statement: n.Stmt, symbol: n.Symbol) -> n.Assign | None:
    """The statement's expression, if all that it does is to set one element of a variable."""
    match statement:
        case n.Evaluate(expr=n.Assign(op="", target=n.Expr(type=Scalar() | Pointer()) as target) as assignment):
            place, others = places.of(target), walk.walk(*walk.children(assignment))
            if place.variable is symbol and len(place.subscripts) == len(place.steps):
                return None if any(isinstance(node, n.Assign | n.Increment | n.Call) for node in others) else assignment
    return None


def _writes_elsewhere(statement: n.Stmt, symbol: n.Symbol, wanted: list[n.Expr]) -> bool:
    assignment = _assignment_to(statement, symbol)
    pairs = zip(places.of(assignment.target).subscripts, wanted, strict=True) if assignment else ()
    return any(None not in (one.value, other.value) and one.value != other.value for one, other in pairs)
