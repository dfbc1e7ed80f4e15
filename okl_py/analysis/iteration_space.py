"""Sees a nest whose positions do not talk to each other as a box of iterations, with no tiles.

    for (j0 = 1; j0 < ny - 1; j0 += 8; @outer)
      for (i = 1; i < nx - 1; ++i; @tile(32, @outer, @inner))
        for (j = j0; j < j0 + 8; ++j; @inner)
          if (j < ny - 1) work(i, j);

is `work(i, j)` for the coordinates `i` from 1 to `nx - 1`, and `j` from 1 to `ny - 1`.

An *iteration* is all that one thread of the nest as written runs. With no barrier nothing orders two of them, so
neither can write what the other touches, or the nest would have a race. They may therefore run in any order and on any
threads, and their statements may be interleaved in any way that keeps the order within each.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from okl_py.analysis.conditions import Proviso, conjuncts
from okl_py.analysis.facts import Facts, HostFacts
from okl_py.analysis.formulas import for_the_host, range_tests, without_unused
from okl_py.analysis.linear import Linear, Term
from okl_py.analysis.merging import merged
from okl_py.analysis.unflattening import rows_of
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.simplify import simplify
from okl_py.tree.types import CONST, INT, LONG

MOST_COORDINATE = 2**30
"""No coordinate is further from zero, so that an `int` can count on past the end of the last tile."""


class Axis(NamedTuple):
    """One axis of the grid or of the block, and the variable that stands for a tile or a position on it."""

    number: n.Symbol
    size: n.Expr
    loop: n.ParallelLoop | None = None
    """The `@outer` loop that gives an axis of the grid its size, if there is just one."""


class Coordinate(NamedTuple):
    """One direction of the box. The host can evaluate `first` and `end`, and nothing else is an iteration."""

    symbol: n.Symbol
    first: n.Expr
    end: n.Expr
    positions: int
    """How many iterations along it a tile of the nest as written has."""

    @property
    def length(self) -> n.Expr:
        return build.subtract(build.converted(self.end, LONG), self.first)


class Diagonal(NamedTuple):
    """An edge across the box. The iterations are where the sum of `rest` and the signed coordinates is not positive."""

    signs: Mapping[n.Symbol, int]
    rest: n.Expr

    def excess(self, values: Mapping[n.Symbol, n.Expr]) -> n.Expr:
        total = build.converted(self.rest, LONG)
        for symbol, sign in self.signs.items():
            total = (build.add if sign > 0 else build.subtract)(total, values[symbol])
        return total

    def holds(self, values: Mapping[n.Symbol, n.Expr]) -> n.Expr:
        return build.binary("<=", self.excess(values), build.ZERO)

    def best(self, ends: Mapping[n.Symbol, tuple[n.Expr, n.Expr]]) -> dict[n.Symbol, n.Expr]:
        """Given the least and the greatest coordinates in a box, the corner that is an iteration if any point is."""
        return {symbol: ends[symbol][sign < 0] for symbol, sign in self.signs.items()}

    def worst(self, ends: Mapping[n.Symbol, tuple[n.Expr, n.Expr]]) -> dict[n.Symbol, n.Expr]:
        """The corner that is an iteration only if all points are."""
        return {symbol: ends[symbol][sign > 0] for symbol, sign in self.signs.items()}


@dataclass(frozen=True)
class IterationSpace:
    coordinates: tuple[Coordinate, ...]
    """Those that have an axis of the block come first, in its order."""
    body: n.Body
    """One iteration."""
    condition: n.Expr
    """The host's test that the box is not empty, and that every coordinate is within `MOST_COORDINATE`."""
    facts: Facts
    """The facts of the body."""
    diagonal: Diagonal | None = None

    def with_body(self, body: n.Body, *conditions: n.Expr) -> IterationSpace:
        condition = build.all_of(self.condition, *conditions)
        return replace(self, body=body, condition=condition, facts=self.facts.host.of_nest(body))


def iteration_space(
    host: HostFacts, body: n.Body, grid: Sequence[Axis], block: Sequence[Axis], iterators: set[n.Symbol]
) -> IterationSpace:
    """`body` is what the thread at some numbers runs. It declares the `iterators` of the loops that it came from."""
    unpaired, spans = [axis for axis in grid if axis.size.value != 1], []
    single = {axis.number: build.ZERO for axis in (*grid, *block) if axis.size.value == 1}
    body = walk.rewrite_body(body, walk.substituting(single))
    for inner in (axis for axis in block if axis.size.value != 1):
        along, size = n.Symbol(inner.number.name, INT, CONST), int(inner.size.value or 0)
        for outer in unpaired if size else ():
            if together := merged(body, outer.number, inner.number, size, along, iterators):
                body = together
                unpaired.remove(outer)
                covers = outer.loop.distance if outer.loop and outer.loop.stride.value == size else None
                spans.append(_Span(along, build.product(outer.size, inner.size), size, covers))
                break
        else:
            spans.append(_Span(inner.number, inner.size, size or 1))
    spans += [_Span(outer.number, outer.size, 1) for outer in unpaired]
    space = _Reader(host, simplify(body), spans).space()
    while len(space.coordinates) < len(loops.AXES) and (in_rows := _in_rows(space)):
        space = in_rows
    return space


def _in_rows(space: IterationSpace) -> IterationSpace | None:
    """The space with one more coordinate, if the body divides one of its coordinates into rows."""
    for flat in space.coordinates:
        if flat.first.value == 0 and (rows := rows_of(space.facts, space.body, flat.symbol)):
            break
    else:
        return None
    width = build.extreme("max", rows.width, build.ONE)  # The host works out a launch's sizes before it tests them.
    body, spans = rows.body, list[_Span]()
    for each in space.coordinates:
        if each is flat:
            count = build.folded(build.binary("/", flat.length, width))
            spans += _Span(rows.column, rows.width, flat.positions), _Span(rows.row, count, 1)
        else:
            spans.append(_Span(number := n.Symbol(each.symbol.name, INT, CONST), each.length, each.positions))
            value = build.converted(build.add(each.first, build.variable(number)), INT)
            body = n.Declare(each.symbol.span, each.symbol, value), *body
    read = _Reader(space.facts.host, simplify(body), spans).space()
    is_positive = build.binary(">", rows.width, build.ZERO)
    divides = build.binary("==", build.binary("%", flat.length, width), build.ZERO)
    return replace(read, condition=build.all_of(space.condition, is_positive, divides, read.condition))


class _Span(NamedTuple):
    """A variable that counts the threads of the nest as written along one direction, from zero."""

    number: n.Symbol
    threads: n.Expr
    positions: int
    covers: n.Expr | None = None
    """A length that the threads are known to reach, since their count is that rounded up to whole tiles."""


class _Reader:
    """Takes the guards that only cut the box off the body, and gives each coordinate the user's own name."""

    def __init__(self, host: HostFacts, body: n.Body, spans: Sequence[_Span]) -> None:
        self._facts, self._body, self._spans = host.of_nest(body), body, spans
        self._conditions = self._facts.conditions()
        self._algebra = self._conditions.algebra
        self._floors: dict[Term, list[Linear]] = {self._algebra.term(span.number): [] for span in spans}
        self._ceilings: dict[Term, list[Linear]] = {term: [] for term in self._floors}
        self._provisos: list[n.Expr] = []
        """The host's tests that those bounds mean what they seem to."""

    def space(self) -> IterationSpace:
        body = self._unguarded(self._body)
        coordinates, tests, renamed = list[Coordinate](), list(self._provisos), dict[n.Symbol, n.Expr]()
        for span in self._spans:
            term = self._algebra.term(span.number)
            own, shift = self._own_variable(body, term)
            symbol, start = n.Symbol((own or span.number).name, INT, CONST), self._on_host(shift)
            floors = [self._on_host(floor.plus(shift)) for floor in self._floors[term]]
            ceilings = [self._on_host(ceiling.plus(shift)) for ceiling in self._ceilings[term]]
            if not (span.covers and self._algebra.of(span.covers).key in (each.key for each in self._ceilings[term])):
                ceilings.append(build.add(span.threads, start))
            first, end = build.extreme("max", start, *floors), build.extreme("min", *ceilings)
            coordinates.append(Coordinate(symbol, first, end, span.positions))
            least = build.binary(">=", start, build.literal(-MOST_COORDINATE + 1))
            tests += least, build.binary("<=", end, build.literal(MOST_COORDINATE)), build.binary("<", first, end)
            renamed[span.number] = build.converted(build.subtract(build.variable(symbol), start), INT)
            if own:
                renamed[own] = build.converted(build.variable(symbol), own.type)
                body = tuple(s for s in body if not (isinstance(s, n.Declare) and s.symbol is own))
        body = simplify(walk.rewrite_body(body, walk.substituting(renamed)))
        body = without_unused(body, self._facts.host.of_nest(body))
        return IterationSpace(tuple(coordinates), body, build.all_of(*tests), self._facts.host.of_nest(body))

    def _on_host(self, form: Linear) -> n.Expr:
        value = for_the_host(self._facts, form)
        assert value is not None
        return value if value.value is None else build.literal(value.value)

    def _own_variable(self, body: n.Body, number: Term) -> tuple[n.Symbol | None, Linear]:
        """The user's variable that counts along with a number, if there is one, and how far it is ahead."""
        for symbol in (s.symbol for s in body if isinstance(s, n.Declare) and s.symbol.type.is_integer):
            form = self._algebra.of(build.variable(symbol))
            shift = form.without(number)
            is_exact = not form.wraps or (shift.value is not None and 0 <= shift.value < MOST_COORDINATE)
            is_plain = symbol.type.size >= INT.size and not self._facts.is_addressed(symbol)
            if form.terms.get(number) == 1 and is_exact and is_plain and for_the_host(self._facts, shift):
                return symbol, shift
        return None, Linear({})

    def _unguarded(self, body: n.Body) -> n.Body:
        """The body without the bounds in the tests that all its work is under."""
        at = next((at for at, statement in enumerate(body) if not self._does_nothing(statement)), len(body))
        match body[at:]:
            case (n.Block(body=rest),):
                rest = self._unguarded(rest)
            case (n.Loop(tests_first=False, condition=n.Expr(value=0)) as once,) if not _breaks(once):
                rest = loops.run_once(self._unguarded(once.body), once.span)
            case (n.If(body=(n.Continue(),), otherwise=()) as skip, *others) if self._only_reads(skip.condition):
                test = self._without_bounds(skip.condition, False)
                rest = self._under(test, tuple(others), skip)
            case (n.If(otherwise=()) as branch,) if self._only_reads(branch.condition):
                rest = self._under(self._without_bounds(branch.condition, True), branch.body, branch)
            case rest:
                pass
        return *body[:at], *rest

    def _under(self, test: n.Expr, body: n.Body, branch: n.If) -> n.Body:
        return build.when(test, self._unguarded(body), branch.span)

    def _does_nothing(self, statement: n.Stmt) -> bool:
        return isinstance(statement, n.Declare) and (statement.init is None or self._only_reads(statement.init))

    def _only_reads(self, expr: n.Expr) -> bool:
        return not any(access.writes for access in self._facts.frame.accesses(expr))

    def _without_bounds(self, test: n.Expr, holds: bool) -> n.Expr:
        """What is left to test, for `test` to come out as `holds`, once its bounds are noted."""
        left = [(part, outcome) for part, outcome in conjuncts(test, holds) if not self._note_bound(part, outcome)]
        return build.all_of(*(part if outcome else build.unary("!", part) for part, outcome in left))

    def _note_bound(self, test: n.Expr, holds: bool) -> bool:
        comparison = self._conditions.comparison(test, holds)
        if not (comparison and comparison.is_ordering):
            return False
        excess, provisos = comparison.excess, build.all_of(*map(self._test_of, comparison.provisos))
        for number in self._floors if provisos.value != 0 else ():
            rest, slope = excess.without(number), excess.terms.get(number)
            if slope in (1, -1) and for_the_host(self._facts, rest):
                if slope == 1:
                    self._ceilings[number].append(Linear({}, 1).plus(rest, -1))
                else:
                    self._floors[number].append(rest)
                self._provisos.append(provisos)
                return True
        return False

    def _test_of(self, proviso: Proviso) -> n.Expr:
        """The host's test that one side of an unsigned comparison wraps around in no thread, or zero if it has none."""
        spans = [span for span in self._spans if proviso.form.terms.get(self._algebra.term(span.number)) == 1]
        least = for_the_host(self._facts, proviso.form.without(*(self._algebra.term(s.number) for s in spans[:1])))
        if least is None:
            return build.ZERO
        end = build.add(least, spans[0].threads) if spans else build.ZERO
        most = min(proviso.most, INT.most)
        return build.all_of(*range_tests(least, 0, most), *range_tests(end, 0, most))


def _breaks(loop: n.Loop) -> bool:
    return bool(walk.jumps_out(loop.body, n.Break))
