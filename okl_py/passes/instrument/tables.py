"""A file-scope table holds plain addresses, not handles. The checker accepts those into objects that it knows."""

from __future__ import annotations

from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import holds_pointers


def addresses_in_tables(nest: n.ParallelLoop) -> list[n.Expr]:
    """The address of each variable and string that the nest's tables lead to. Compilers merge equal strings."""
    found: dict[n.Symbol | bytes, n.Expr] = {}
    pending = list(dict.fromkeys(node.symbol for node in walk.walk_with_helpers(nest) if isinstance(node, n.Variable)))
    while pending:
        table = pending.pop()
        if table.storage is not n.Storage.FILE or not holds_pointers(table.type) or table.contents is None:
            continue
        for node in walk.walk(table.contents):
            if isinstance(node, n.String):
                found[node.data] = node
            elif isinstance(node, n.Variable) and node.symbol not in found:
                found[node.symbol] = node
                pending.append(node.symbol)
    return list(map(build.address_of, found.values()))
