"""The least and the greatest value that an integer expression can have."""

from __future__ import annotations

from okl_py.tree import nodes as n
from okl_py.tree.arithmetic import COMPARISONS, quotient
from okl_py.tree.types import LONG, Scalar, Type

Range = tuple[int, int]


def of_type(type: Type) -> Range:
    scalar = type if isinstance(type, Scalar) and type.is_integer else LONG
    return scalar.least, scalar.most


def within(inner: Range, outer: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def product(a: Range, b: Range) -> Range:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def combine(op: str, a: Range, b: Range) -> Range | None:
    """The range of `a op b` in exact arithmetic, if it is easy to tell."""
    if op in COMPARISONS or op in ("&&", "||"):
        return 0, 1
    if op in ("+", "-"):
        return (a[0] + b[0], a[1] + b[1]) if op == "+" else (a[0] - b[1], a[1] - b[0])
    if op == "*":
        return product(a, b)
    if op == "/" and b[0] > 0:
        corners = [quotient(x, y) for x in a for y in b]
        return min(corners), max(corners)
    if op == "%" and b[0] > 0:
        return (0 if a[0] >= 0 else 1 - b[1]), b[1] - 1
    if op == "&" and b[0] >= 0:
        return 0, b[1]
    if op in ("min", "max"):
        choose = min if op == "min" else max
        return choose(a[0], b[0]), choose(a[1], b[1])
    return None


def of(expr: n.Expr) -> Range:
    whole, found = of_type(expr.type), None
    if not expr.type.is_integer:
        return whole
    match expr:
        case n.Expr(value=int(value)):
            found = value, value
        case n.Cast() if expr.operand.type.is_integer:
            found = of(expr.operand)
        case n.Binary(op=op, left=a, right=b) | n.Builtin(name=op, arguments=(a, b)) if a.type.is_integer:
            ranges = of(a), of(b)
            found = combine(op, *ranges) if within(ranges[0], whole) and within(ranges[1], whole) else None
        case n.Variable():
            found = expr.symbol.range
    return found if found and within(found, whole) else whole
