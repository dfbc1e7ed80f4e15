"""How much memory the variables of a nest take."""

from __future__ import annotations

from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.types import round_up


def shared_layout(body: n.Body) -> tuple[dict[n.Symbol, int], int]:
    """The offset of each `@shared` variable if all are packed into one buffer, and that buffer's size."""
    offsets, size = {}, 0
    for statement in walk.statements(body):
        symbol = statement.symbol if isinstance(statement, n.Declare) else None
        if symbol and symbol.storage is n.Storage.SHARED and symbol not in offsets:
            offsets[symbol] = round_up(size, max(symbol.alignment, symbol.type.alignment))
            size = offsets[symbol] + symbol.type.size
    return offsets, size


def private_bytes(body: n.Body) -> int:
    """The most bytes that one thread's variables take, in some statements and their helpers, ignoring recursion."""
    declared = {node.symbol for node in walk.walk_with_helpers(*body) if isinstance(node, n.Declare)}
    return sum(symbol.type.size for symbol in declared if symbol.storage is not n.Storage.SHARED)
