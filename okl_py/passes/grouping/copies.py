"""Copies of a variable, one for each tile of a group whose tiles run together."""

from __future__ import annotations

import math
from collections.abc import Sequence

from okl_py.machine.architecture import WIDEST_ACCESS_BYTES
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, Array, round_up

_CHEAP_PADDING_RATIO = 8
"""Padding is cheap if the array is at least so many times as large."""


def without_shared(body: n.Body) -> tuple[list[n.Symbol], n.Body]:
    """The `@shared` variables that a body declares, and the body without those declarations."""
    declared = [s.symbol for s in walk.statements(body) if isinstance(s, n.Declare)]
    shared = [symbol for symbol in dict.fromkeys(declared) if symbol.storage is n.Storage.SHARED]
    return shared, walk.map_statements(body, lambda s: () if isinstance(s, n.Declare) and s.symbol in shared else (s,))


def array_of_copies(symbol: n.Symbol, counts: Sequence[int]) -> n.Symbol:
    """An array with one dimension for each of `counts`, whose elements are copies of a variable.

    Each copy of a `@shared` array is padded so that the next is aligned for any access, if that is cheap.
    """
    type, alignment = symbol.type, symbol.alignment
    if isinstance(type, Array):
        alignment = max(alignment, WIDEST_ACCESS_BYTES) if symbol.storage is n.Storage.SHARED else alignment
        padded_bytes = round_up(type.size, math.lcm(type.element.size, alignment or 1))
        is_cheap = padded_bytes - type.size <= max(type.size // _CHEAP_PADDING_RATIO, WIDEST_ACCESS_BYTES)
        if symbol.alignment or is_cheap:
            type = Array(type.element, padded_bytes // type.element.size)
    for count in reversed(counts):
        type = Array(type, count)
    qualifiers = symbol.qualifiers - CONST
    return n.Symbol(symbol.name, type, qualifiers, symbol.storage, symbol.span, alignment=alignment)


def one_copy(copies: n.Symbol, subscripts: Sequence[n.Expr]) -> n.Expr:
    place = build.variable(copies)
    for subscript in subscripts:
        place = build.index(place, subscript)
    return place
