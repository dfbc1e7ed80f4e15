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

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from okl_py.analysis.conditions import Proviso, conjuncts
from okl_py.analysis.facts import Facts, HostFacts
from okl_py.analysis.linear import Linear, Term
from okl_py.analysis.merging import merged
from okl_py.tree import build, loops, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.simplify import simplify
from okl_py.tree.types import CONST, INT, LONG, Scalar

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

    def with_body(self, body: n.Body, *conditions: n.Expr) -> IterationSpace:
        condition = build.all_of(self.condition, *conditions)
        return IterationSpace(self.coordinates, body, condition, self.facts.host.of_nest(body))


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
    return _Reader(host, simplify(body), spans).space()


def resolved(facts: Facts, expr: n.Expr) -> n.Expr:
    """An expression in which each local constant that reads no memory has given way to its definition."""

    def visit(node: n.Node) -> n.Node | None:
        if not isinstance(node, n.Variable) or node.symbol in facts.host.symbols:
            return None
        if node.value is not None and isinstance(node.type, Scalar):
            return build.literal(node.value, node.type, node.span)
        init = facts.definitions.value_of(node.symbol)
        if init is None or not is_formula(facts, init) or node.symbol in walk.symbols_in(init):
            return None
        return build.converted(walk.rewrite(init, visit), node.type)

    return walk.rewrite(expr, visit)


def is_formula(facts: Facts, expr: n.Expr) -> bool:
    """Whether an expression has one value wherever its variables are in scope, and reads no memory."""
    if not updates.is_repeatable(expr) or any(isinstance(node, n.AddressOf) for node in walk.walk(expr)):
        return False
    symbols = walk.symbols_in(expr).keys() - facts.host.symbols
    is_steady = all(map(facts.definitions.is_steady, symbols))
    return is_steady and not any(access.cell.is_memory for access in facts.frame.accesses(expr))


def for_the_host(facts: Facts, form: Linear) -> n.Expr | None:
    """A form as a `long` that the host can always evaluate, if it has only the host's variables."""
    if not form.depends_only_on(facts.host.symbols):
        return None
    value = facts.on_host(resolved(facts, form.expression()))
    return None if value is None or walk.may_trap(value) else value


def without_unused(body: n.Body, facts: Facts) -> n.Body:
    """A body without those of its own definitions that nothing uses, and that do nothing."""
    kept: list[n.Stmt] = []
    used: set[n.Symbol] = set()
    for statement in reversed(body):
        match statement:
            case n.Declare(symbol=symbol, init=init) if symbol not in used and (not init or is_formula(facts, init)):
                continue
        kept.append(statement)
        used.update(walk.symbols_in(statement))
    return tuple(reversed(kept))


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

    def space(self) -> IterationSpace:
        body = self._unguarded(self._body)
        coordinates, tests, renamed = list[Coordinate](), list[n.Expr](), dict[n.Symbol, n.Expr]()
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
        if not (comparison and comparison.is_ordering and self._always_hold(comparison.provisos)):
            return False
        excess = comparison.excess
        for number in self._floors:
            rest, slope = excess.without(number), excess.terms.get(number)
            if slope in (1, -1) and for_the_host(self._facts, rest):
                if slope == 1:
                    self._ceilings[number].append(Linear({}, 1).plus(rest, -1))
                else:
                    self._floors[number].append(rest)
                return True
        return False

    def _always_hold(self, provisos: Iterable[Proviso]) -> bool:
        """Whether each side of an unsigned comparison is a small constant, an unsigned variable or a number."""

        def holds(form: Linear) -> bool:
            if all(term in self._floors and factor == 1 for term, factor in form.terms.items()):
                return len(form.terms) <= 1 and 0 <= form.constant < MOST_COORDINATE
            (term, factor), *others = form.terms.items()
            is_unsigned = isinstance(term.expr.type, Scalar) and not term.expr.type.signed
            return is_unsigned and (factor, form.constant, others) == (1, 0, []) and term.expr.type.size < LONG.size

        return all(holds(proviso.form) for proviso in provisos)


def _breaks(loop: n.Loop) -> bool:
    return bool(walk.jumps_out(loop.body, n.Break))
