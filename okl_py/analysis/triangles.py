"""Reads a guard such as `j <= i`, around all the work of an iteration, as a diagonal edge of the iteration space.

The box is then cut down to the rows and columns that have an iteration. So a load that moves with just one of the two
coordinates is made by some iteration, wherever in the box that coordinate is, as it would be with no such edge.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.conditions import Proviso
from okl_py.analysis.formulas import for_the_host, is_formula, range_tests
from okl_py.analysis.iteration_space import Coordinate, Diagonal, IterationSpace
from okl_py.analysis.linear import Linear
from okl_py.tree import build
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG


def as_triangle(space: IterationSpace) -> IterationSpace:
    """The space itself, unless it has such a guard."""
    match space.body:
        case (*indices, n.If(otherwise=()) as guard) if all(_only_names(space, each) for each in indices):
            return _Box(space).cut_by(guard.condition, (*indices, *guard.body)) or space
    return space


def _only_names(space: IterationSpace, statement: n.Stmt) -> bool:
    return isinstance(statement, n.Declare) and statement.init is not None and is_formula(space.facts, statement.init)


class _Box:
    def __init__(self, space: IterationSpace) -> None:
        self._space, self._conditions, one = space, space.facts.conditions(), build.literal(1, LONG)
        self._ends = {each.symbol: (each.first, build.subtract(each.end, one)) for each in space.coordinates}

    def cut_by(self, test: n.Expr, body: n.Body) -> IterationSpace | None:
        space, comparison = self._space, self._conditions.comparison(test, True)
        if not (comparison and comparison.is_ordering and is_formula(space.facts, test)):
            return None
        diagonal = self._signed_sum(comparison.excess)
        is_exact = build.all_of(*map(self._test_of, comparison.provisos))
        if not diagonal or len(diagonal.signs) != 2 or is_exact.value == 0:
            return None
        coordinates = tuple(self._cut_down(each, diagonal) for each in space.coordinates)
        are_not_empty = (build.binary("<", each.first, each.end) for each in coordinates)
        return replace(space, coordinates=coordinates, diagonal=diagonal).with_body(body, is_exact, *are_not_empty)

    def _signed_sum(self, form: Linear) -> Diagonal | None:
        """A form, if it only adds or subtracts coordinates and a value of the host's."""
        terms = {symbol: self._conditions.algebra.term(symbol) for symbol in self._ends}
        signs = {symbol: form.terms[term] for symbol, term in terms.items() if term in form.terms}
        rest = for_the_host(self._space.facts, form.without(*terms.values()))
        return Diagonal(signs, rest) if rest and set(signs.values()) <= {1, -1} else None

    def _test_of(self, proviso: Proviso) -> n.Expr:
        """The host's test that one side of an unsigned comparison wraps around nowhere in the box, or zero."""
        if not (side := self._signed_sum(proviso.form)):
            return build.ZERO
        extremes, most = map(side.excess, (side.best(self._ends), side.worst(self._ends))), min(proviso.most, INT.most)
        return build.all_of(*(test for value in extremes for test in range_tests(value, 0, most)))

    def _cut_down(self, own: Coordinate, diagonal: Diagonal) -> Coordinate:
        """A value of one coordinate has an iteration if it has one with the most favourable value of the other."""
        if own.symbol not in diagonal.signs:
            return own
        excess = diagonal.excess(diagonal.best(self._ends) | {own.symbol: build.ZERO})
        if diagonal.signs[own.symbol] > 0:
            return own._replace(end=build.extreme("min", build.subtract(build.ONE, excess), own.end))
        return own._replace(first=build.extreme("max", excess, own.first))
