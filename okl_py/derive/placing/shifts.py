"""Finds how far the element of an addition is from an iteration's own, for stencils.py.

A *shift* has a distance for each parallel loop. In `u[i + 1 + nx * (j - 1)]` it is 1 for `i` and -1 for `j`. A single
loop over all points has the distance `nx` in `u[p + nx]`, which only the launch knows.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from okl_py.analysis.linear import Algebra, Linear, Term
from okl_py.derive import forms
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT

_MOST_SHIFT = 16


class Distance(NamedTuple):
    """A number of iterations."""

    constant: int = 0
    sizes: frozenset[tuple[Term, int]] = frozenset()
    """Products of the host's integers, each with its coefficient."""

    def plus(self, constant: int) -> Distance:
        return self._replace(constant=self.constant + constant)

    def added_to(self, expr: n.Expr, sign: int = 1) -> n.Expr:
        expr = walk.rewrite(build.add(expr, build.literal(sign * self.constant)), with_one_constant)
        for term, coefficient in sorted(self.sizes, key=lambda size: size[0].number):
            factors = (each.expr for each in term.factors or (term,))
            size = reduce(build.multiply, factors, build.literal(abs(coefficient)))
            if sign * coefficient > 0:
                expr = build.add(expr, size)
            else:
                expr = build.unary("-", size) if expr.value == 0 else build.subtract(expr, size)
        return expr


Shift = tuple[Distance, ...]


def extremes(choose: str, distances: Iterable[Distance]) -> list[Distance]:
    """Those of some distances that may be their `min` or their `max`, whatever the sizes are."""
    ordered = sorted(distances, key=lambda distance: distance.constant, reverse=choose == "min")
    return list({distance.sizes: distance for distance in ordered}.values())


def constant_shift(
    offset: Linear, gradient: n.Symbol, iterators: list[n.Symbol], algebra: Algebra
) -> tuple[Shift, Linear] | None:
    """The constant shift in an offset, and the offset without it."""
    strides = [algebra.derivative(offset, iterator) for iterator in iterators]
    if not all(s is not None and all(t.symbols.isdisjoint(iterators) for t in s.terms) for s in strides):
        return None
    shift = [Distance()] * len(strides)
    known = [(at, stride) for at, stride in enumerate(strides) if stride and (stride.terms or stride.constant)]
    for at, stride in sorted(known, key=lambda pair: _rank(pair[1]), reverse=True):
        if stride.terms:
            leading = max(stride.terms, key=lambda term: len(term.factors))
            count = round(offset.terms.get(leading, 0) / stride.terms[leading])
        else:  # The members of a struct are no neighbours.
            length = forms.length_of(build.pointee(gradient.type))
            count = round(offset.constant // length * length / stride.constant)
        if abs(count) <= _MOST_SHIFT:
            shift[at], offset = Distance(count), offset.plus(stride, -count)
    return tuple(shift), offset


def rows_apart(offset: Linear, centre: Linear, iterator: n.Symbol, algebra: Algebra) -> Distance | None:
    """How many iterations of one loop lead from one offset to another, if the host can work that out."""
    stride = algebra.derivative(centre, iterator)
    apart = offset.plus(centre, -1).divided_by(stride.value) if stride and stride.value else None
    if apart is None:
        return None
    factors = [factor.expr for term in apart.terms for factor in term.factors or (term,)]
    are_sizes = all(
        isinstance(each, n.Variable) and each.type is INT and each.symbol in algebra.host for each in factors
    )
    return Distance(apart.constant, frozenset(apart.terms.items())) if are_sizes else None


def _rank(stride: Linear) -> tuple[int, int]:
    degree = max((len(term.factors) or 1 for term in stride.terms), default=0)
    return degree, max(map(abs, (*stride.terms.values(), stride.constant)))


def with_one_constant(node: n.Node) -> n.Node | None:
    """A replacement for `walk.rewrite` that makes `i + 1 - 2` into `i - 1`."""
    total, rest, count = 0, node, 0
    while isinstance(rest, n.Binary) and rest.op in ("+", "-") and rest.type is rest.left.type is INT:
        if not isinstance(rest.right, n.Literal):
            break
        total, rest, count = total + int(rest.right.value or 0) * (1 if rest.op == "+" else -1), rest.left, count + 1
    if not count or not isinstance(rest, n.Expr):
        return None
    return build.add(walk.rewrite(rest, with_one_constant), build.literal(total))
