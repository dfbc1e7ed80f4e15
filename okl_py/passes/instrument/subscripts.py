"""The subscripts of an array of several dimensions. They are judged together, since one may run on into other rows."""

from __future__ import annotations

from okl_py.tree import nodes as n
from okl_py.tree.types import Array


def at_end_of(place: n.Expr) -> list[n.Index]:
    """The subscripts of one array with which an lvalue ends, such as both of `p->a[j][i]`, from left to right."""
    if isinstance(place, n.Index) and isinstance(place.base.type, Array):
        return [*at_end_of(place.base), place]
    return []


def length(step: n.Index) -> int:
    """The length of the dimension that a subscript indexes, or zero if its type does not have one."""
    assert isinstance(step.base.type, Array)
    return step.base.type.length or 0


def is_in_range(step: n.Index) -> bool:
    return step.index.value is not None and 0 <= step.index.value < length(step)


def dimension(place: n.Index) -> int:
    """Which subscript of its array this is, from one; or zero if there is no other."""
    before, base = 0, place.base
    while isinstance(base, n.Index) and isinstance(base.base.type, Array):
        before, base = before + 1, base.base
    return before + 1 if before or isinstance(place.type, Array) else 0
