"""Takes an lvalue apart, into the object that it is a part of and the members and subscripts that lead from there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.types import Array, Record


class Place(NamedTuple):
    """`a[i].x` is the root `a` and two selectors. None passes through a pointer, so `p[i].x` has the root `p[i]`."""

    root: n.Expr
    selectors: Sequence[n.Index | n.Member]
    """Members, and subscripts of arrays, from the root outwards."""

    @property
    def variable(self) -> n.Symbol | None:
        """The variable that the place is a part of, unless the way there is through a pointer."""
        return self.root.symbol if isinstance(self.root, n.Variable) else None

    @property
    def pointer(self) -> n.Expr | None:
        """The pointer through which the place is reached, if it is."""
        if isinstance(self.root, n.Index):
            return self.root.base
        return self.root.pointer if isinstance(self.root, n.Dereference) else None

    @property
    def subscripts(self) -> list[n.Expr]:
        return [selector.index for selector in self.selectors if isinstance(selector, n.Index)]

    @property
    def union(self) -> Record | None:
        """The outermost union that the place is inside."""
        types = (selector.base.type for selector in self.selectors)
        return next((type for type in types if isinstance(type, Record) and type.keyword == "union"), None)


def of(lvalue: n.Expr) -> Place:
    selectors: list[n.Index | n.Member] = []
    while isinstance(lvalue, n.Member) or (isinstance(lvalue, n.Index) and isinstance(lvalue.base.type, Array)):
        selectors.append(lvalue)
        lvalue = lvalue.base
    return Place(lvalue, selectors[::-1])


def pointed_into(*roots: n.Node) -> set[n.Symbol]:
    """The variables to which a pointer is formed, by `&` or because an array decays."""
    found = set()
    for node in walk.walk(*roots):
        whole = node.base if isinstance(node, n.Index | n.Member) else None
        for part in walk.children(node):
            decays = isinstance(part, n.Expr) and isinstance(part.type, Array) and part is not whole
            if decays or isinstance(node, n.AddressOf):
                found.add(of(part).variable)
    return {symbol for symbol in found if symbol}
