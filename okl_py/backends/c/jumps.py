"""Moves buffers out of the way of `goto` and `case`, since C++ lets no jump pass a constructor."""

from __future__ import annotations

from okl_py.tree import nodes as n
from okl_py.tree import walk


def with_buffers_ahead(body: n.Body) -> n.Body:
    """Declare each buffer that a jump could pass at the start of the nearest block that no jump enters.

    That is legal for a constant size, since no printed name hides another. Other buffers start a tile already,
    and only need what follows them to be a block of its own.
    """
    sizes = {s.symbol: size for s in walk.statements(body) if isinstance(s, n.Declare) and (size := _allocated(s.init))}
    if not sizes:
        return body
    owners = {symbol for symbol, size in sizes.items() if size.value is not None}
    gotos = [statement for statement in walk.statements(body) if isinstance(statement, n.Goto)]
    rising: list[n.Stmt] = []

    def belongs_to_buffer(statement: n.Stmt) -> bool:
        """Whether it declares a buffer, or the pointer to its data."""
        match statement:
            case n.Declare(init=n.Cast(operand=n.Member(base=n.Variable(symbol=symbol)))) | n.Declare(symbol=symbol):
                return symbol in owners
        return False

    def moved(body: n.Body) -> n.Body:
        inside = list(walk.statements(body))
        if not any(isinstance(statement, n.Label | n.Case) for statement in inside):
            return body
        for at, statement in enumerate(body, 1):
            if isinstance(statement, n.Declare) and statement.symbol in sizes.keys() - owners:
                return *body[:at], n.Block(statement.span, moved(body[at:]))
        mark, rest = len(rising), []
        for statement in body:
            if belongs_to_buffer(statement):
                rising.append(statement)
            else:
                rest.append(walk.map_bodies(statement, moved))
        labels = {statement.name for statement in inside if isinstance(statement, n.Label)}
        is_entered = _has_open_case(body) or any(goto.label in labels and goto not in inside for goto in gotos)
        if is_entered or len(rising) == mark:
            return tuple(rest)
        ahead = rising[mark:]
        del rising[mark:]
        return (*ahead, n.Block(body[0].span, tuple(rest)))

    return moved(body)


def _allocated(init: n.Expr | None) -> n.Expr | None:
    """The size of the buffer that an initialiser makes, if it makes one."""
    return init.arguments[0] if isinstance(init, n.Builtin) and init.name == "buffer" else None


def _has_open_case(body: n.Body | list[n.Stmt]) -> bool:
    """Whether there is a `case` whose `switch` is outside."""
    inner = [walk.substatements(statement) for statement in body if not isinstance(statement, n.Switch)]
    return any(isinstance(statement, n.Case) for statement in body) or any(map(_has_open_case, inner))
