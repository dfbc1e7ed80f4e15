"""Moves buffers out of the way of `goto` and `case`, since C++ lets no jump pass a constructor."""

from __future__ import annotations

from okl_py.tree import nodes as n
from okl_py.tree import walk


def with_buffers_ahead(body: n.Body) -> n.Body:
    """Declare each buffer that a jump could pass at the start of the nearest block that no jump enters.

    That is legal for a constant size, since no printed name hides another. Other buffers start a tile already.
    """
    owners = {s.symbol for s in walk.statements(body) if isinstance(s, n.Declare) and _is_allocation(s.init)}
    if not owners:
        return body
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


def _is_allocation(init: n.Expr | None) -> bool:
    return isinstance(init, n.Builtin) and init.name == "buffer" and init.arguments[0].value is not None


def _has_open_case(body: n.Body | list[n.Stmt]) -> bool:
    """Whether there is a `case` whose `switch` is outside."""
    inner = [walk.substatements(statement) for statement in body if not isinstance(statement, n.Switch)]
    return any(isinstance(statement, n.Case) for statement in body) or any(map(_has_open_case, inner))
