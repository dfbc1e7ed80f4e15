"""Code that numbers the cells of a grid, and that finds a cell from its number. The first digit counts fastest."""

from __future__ import annotations

import math
from collections.abc import Sequence

from okl_py.tree import build
from okl_py.tree import nodes as n


def flattened(digits: Sequence[n.Expr], counts: Sequence[int]) -> n.Expr:
    """The number of the cell at `digits`, in a grid with `counts` cells along its axes."""
    number = build.ZERO
    for digit, count in zip(reversed(digits), reversed(counts), strict=True):
        if count > 1:
            number = build.add(digit, build.multiply(build.literal(count), number))
    return number


def digits_of(number: n.Expr, counts: Sequence[int]) -> list[n.Expr]:
    """The inverse of `flattened`."""
    digits, total = [], math.prod(counts)
    for at, count in enumerate(counts):
        below = math.prod(counts[:at])
        digit = divided("/", number, below) if below > 1 else number
        digit = divided("%", digit, count) if below * count < total else digit
        digits.append(digit if count > 1 else build.ZERO)
    return digits


def divided(op: str, number: n.Expr, divisor: int) -> n.Expr:
    """`/` or `%`. A power of two gets a shift or a mask, since the backend cannot tell that no number is negative."""
    if divisor.bit_count() > 1:
        return build.binary(op, number, build.literal(divisor))
    op, operand = (">>", divisor.bit_length() - 1) if op == "/" else ("&", divisor - 1)
    return build.binary(op, number, build.literal(operand))
