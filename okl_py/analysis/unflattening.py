"""Finds the rows in a flat coordinate, from the way in which the code takes it apart.

    for p from 0 to nx * ny:                     for column from 0 to nx, and row from 0 to ny:
      const int i = p % nx, j = p / nx;            const int i = column, j = row;
      y[p] = x[i] * z[j];                          y[column + nx * row] = x[i] * z[j];

The two are the same iterations if the width is positive and divides their count, which the host tests.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from okl_py.analysis.facts import Facts
from okl_py.analysis.formulas import for_the_host
from okl_py.analysis.linear import Linear, Term
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, INT

_NARROWEST_ROW = 64
"""A constant width that is less would leave many lanes of a warp idle, so the flat coordinate is better."""


class Rows(NamedTuple):
    column: n.Symbol
    row: n.Symbol
    width: n.Expr
    """A `long` that the host can evaluate."""
    body: n.Body


class _Monomial(NamedTuple):
    coefficient: int
    factors: Counter[Term]

    def over(self, other: _Monomial) -> Linear | None:
        """The quotient, if it is a multiple of at most one size."""
        left = list((self.factors - other.factors).elements())
        if self.coefficient % other.coefficient or not other.factors <= self.factors or len(left) > 1:
            return None
        multiple = self.coefficient // other.coefficient
        return Linear({left[0]: multiple}) if left else Linear({}, multiple)


def rows_of(facts: Facts, body: n.Body, flat: n.Symbol) -> Rows | None:
    """`flat` counts from zero. The narrowest width by which the body divides it is that of the rows."""
    algebra = facts.algebra()
    own = Linear({algebra.term(flat): 1})
    divisors = {
        node: algebra.multiplied_out(algebra.of(node.right))
        for node in walk.walk(*body)
        if isinstance(node, n.Binary) and node.op in ("/", "%") and node.type.is_integer
        if algebra.of(node.left).key == own.key
    }
    divisors = {node: form for node, form in divisors.items() if not form.wraps and for_the_host(facts, form)}
    widths = [form for form in divisors.values() if form.value is None or form.value >= _NARROWEST_ROW]
    if not widths:
        return None
    narrowest = min(widths, key=lambda form: (_monomial(form).factors.total(), _monomial(form).coefficient))
    width = for_the_host(facts, narrowest)
    assert width
    column, row = n.Symbol(f"{flat.name}_column", INT, CONST), n.Symbol(f"{flat.name}_row", INT, CONST)

    def joined(rows: n.Expr) -> n.Expr:
        return build.add(build.variable(column), build.multiply(build.converted(width, INT), rows))

    def in_rows(division: n.Binary) -> n.Expr | None:
        """What a division by a multiple of the width comes to, when it is done in whole rows."""
        quotient = _monomial(divisors[division]).over(_monomial(narrowest))
        rows = for_the_host(facts, quotient) if quotient else None
        return rows and build.binary(division.op, build.variable(row), build.converted(rows, division.type))

    remainders = {algebra.of(node).key: rows for node in divisors if node.op == "%" and (rows := in_rows(node))}
    rows_in = remainders | {own.key: build.variable(row)}  # Each of these values is the column plus so many rows.

    def visit(node: n.Node) -> n.Node | None:
        if isinstance(node, n.Variable) and node.symbol is flat:
            return joined(build.variable(row))
        if not (isinstance(node, n.Binary) and node.op in ("/", "%") and node.type.is_integer):
            return None
        divisor = algebra.multiplied_out(algebra.of(node.right))
        if divisor.key == narrowest.key and not divisor.wraps and (rows := rows_in.get(algebra.of(node.left).key)):
            return build.converted(build.variable(column) if node.op == "%" else walk.copy(rows), node.type)
        if node in divisors and (rows := in_rows(node)):
            return build.converted(joined(rows) if node.op == "%" else rows, node.type)
        return None

    return Rows(column, row, width, walk.rewrite_body(body, visit))


def _monomial(form: Linear) -> _Monomial:
    """A sum of several terms counts as one factor, which no other form has."""
    if form.value:
        return _Monomial(form.value, Counter())
    if len(form.terms) != 1 or form.constant:
        return _Monomial(1, Counter([Term(form.expression(), frozenset(), False, -1)]))
    ((term, coefficient),) = form.terms.items()
    return _Monomial(coefficient, Counter(term.factors or (term,)))
