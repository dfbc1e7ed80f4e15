"""Reads the condition of a branch or a loop as comparisons of linear forms.

There is one rule for wrap-around. Signed arithmetic does not overflow, so a signed comparison of exact forms means just
what its forms say. Any other means that only while its *provisos* hold: each side that may have wrapped around, or that
C converts to an unsigned type, must be neither negative nor too large. In unsigned arithmetic `t - 1 < 8` is false at
`t = 0`, although -1 is less than 8. A client proves the provisos, has them tested, or leaves the comparison alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from okl_py.analysis.linear import MODULUS_OF_32_BITS, Algebra, Linear
from okl_py.tree import build
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG, Scalar, common

_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_MIRRORED = {">": "<", ">=": "<="}


class Proviso(NamedTuple):
    """One side of a comparison has the value of its form, provided that `0 <= form <= most`."""

    form: Linear
    most: int


class Comparison(NamedTuple):
    """Says that `left op right`. The operator is `<`, `<=`, `==` or `!=`, so in an ordering the left is the smaller."""

    left: Linear
    op: str
    right: Linear
    provisos: tuple[Proviso, ...]

    @property
    def is_ordering(self) -> bool:
        return self.op in ("<", "<=")

    @property
    def is_exact_ordering(self) -> bool:
        """Whether this is an ordering that means what its forms say for all values."""
        return self.is_ordering and not self.provisos

    @property
    def end(self) -> Linear:
        """The least value of the left side at which an ordering fails."""
        return self.right.plus(Linear({}, 1 if self.op == "<=" else 0))

    @property
    def excess(self) -> Linear:
        """A form that is at most zero just where an ordering holds."""
        return self.left.plus(self.end, -1).plus(Linear({}, 1))

    def inequalities(self) -> list[Linear]:
        """Forms that are at most zero wherever the comparison holds. A `!=` gives none."""
        if self.op == "==":
            return [self.left.plus(self.right, -1), self.right.plus(self.left, -1)]
        return [self.excess] if self.is_ordering else []


def conjuncts(test: n.Expr, holds: bool = True) -> Iterator[tuple[n.Expr, bool]]:
    """The simple tests, each with its outcome, that together make `test` come out as `holds`.

    They come in the order in which C evaluates them. `!(a || !b)` gives `a` with False, and then `b` with True.
    """
    if isinstance(test, n.Unary) and test.op == "!":
        yield from conjuncts(test.operand, not holds)
    elif isinstance(test, n.Binary) and test.op == ("&&" if holds else "||"):
        yield from conjuncts(test.left, holds)
        yield from conjuncts(test.right, holds)
    else:
        yield test, holds


class ConditionReader:
    """Gives comparisons in the terms of one `algebra`."""

    def __init__(self, algebra: Algebra) -> None:
        self.algebra = algebra

    def comparison(self, test: n.Expr, holds: bool = True) -> Comparison | None:
        """What is true if one test comes out as `holds`. A test that is no comparison is compared with zero.

        Gives None if the sides are not integers, or if no proviso could make their forms exact.
        """
        match test:
            case n.Unary(op="!"):
                return self.comparison(test.operand, not holds)
            case n.Binary(op=op, left=left, right=right) if op in _NEGATED:
                pass
            case _:
                op, left, right = "!=", test, build.ZERO
        if not (isinstance(left.type, Scalar) and isinstance(right.type, Scalar)):
            return None
        if not (type := common(left.type, right.type)).is_integer:
            return None
        sides = [(side, self.algebra.of(side)) for side in (left, right)]
        if any(form.modulus == MODULUS_OF_32_BITS and not self._has_32_bits(side) for side, form in sides):
            return None  # In `(long) (u - 1) + 1`, the form `u` is small even where the value is 2**32.
        provisos = tuple(_proviso(form) for _, form in sides if form.wraps or not type.signed)
        (_, first), (_, second), op = *sides, op if holds else _NEGATED[op]
        if op in _MIRRORED:
            return Comparison(second, _MIRRORED[op], first, provisos)
        return Comparison(first, op, second, provisos)

    def _has_32_bits(self, expr: n.Expr) -> bool:
        """Whether an integer is computed in at most 32 bits, and then only copied or converted."""
        seen = set()
        while expr.type.size > INT.size and expr not in seen:  # An initialiser may mention its own variable.
            seen.add(expr)
            if isinstance(expr, n.Cast):
                expr = expr.operand
            elif isinstance(expr, n.Variable):
                expr = self.algebra.definitions.value_of(expr.symbol) or expr
        return expr.type.size <= INT.size


def _proviso(form: Linear) -> Proviso:
    return Proviso(form, INT.most if form.modulus == MODULUS_OF_32_BITS else LONG.most)
