"""An initialiser as assignments, for a variable whose declaration has moved away from it."""

from __future__ import annotations

from okl_py.tree import build
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, Array


def initialisation(declaration: n.Declare) -> n.Body:
    return assignments(build.variable(declaration.symbol), declaration.init) if declaration.init else ()


def assignments(target: n.Expr, value: n.Expr) -> n.Body:
    """`value` is an initialiser, or another object of the same type."""
    if not isinstance(target.type, Array):
        return (build.assign(target, value),)
    counter = n.Symbol("element", INT)
    element, length = build.index(target, build.variable(counter)), build.literal(target.type.length or 0)
    if not isinstance(value, n.Braces):
        return (build.counted(counter, length, assignments(element, build.index(value, build.variable(counter)))),)
    given = [
        s for at, item in enumerate(value.items) for s in assignments(build.index(target, build.literal(at)), item)
    ]
    if len(value.items) == target.type.length:
        return tuple(given)
    return (build.counted(counter, length, assignments(element, build.zero(element.type, value.span))), *given)
