"""Checks each index of a `@dim`, since one that is past its axis may still be inside the array."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from okl_py.tree import nodes as n

E = TypeVar("E", bound=n.Expr)


def checked(place: E, probe: Callable[..., n.Expr]) -> E:
    """Put `probe(place, axis, offset, index, size, rest)` in the place of each `offset`, `index + size * rest`.

    The slowest axis has no such term. The array's own end bounds it.
    """
    if not isinstance(place, n.Index) or len(place.dim_order) < 2:
        return place
    terms, rest = [], place.index
    for axis in place.dim_order[:-1]:
        match rest:
            case n.Binary(op="+", right=n.Binary(op="*") as product):
                terms.append((axis, rest, rest.left, product.left))
                rest = product.right
            case _:  # A pass has simplified it.
                return place
    for term in reversed(terms):
        rest = probe(place, *term, rest)
    return replace(place, index=rest)
