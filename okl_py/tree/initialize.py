"""An initialiser as assignments, for a variable whose declaration has moved away from it."""

from __future__ import annotations

from okl_py.tree import build
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, Array


def assignments(target: n.Expr, value: n.Expr) -> n.Body:
    if not isinstance(target.type, Array):
        return (build.assign(target, value),)
    assert isinstance(value, n.Braces)
    given = [
        s for at, item in enumerate(value.items) for s in assignments(build.index(target, build.literal(at)), item)
    ]
    if len(value.items) == target.type.length:
        return tuple(given)
    counter = n.Symbol("element", INT, writes=1)
    element = build.index(target, build.variable(counter))
    zero = build.zero(element.type, value.span)
    return (build.counted(counter, build.literal(target.type.length or 0), assignments(element, zero)), *given)
