"""What an adjoint must know of code that several iterations repeat, or that it repeats itself."""

from __future__ import annotations

from okl_py.derive import forms, loops
from okl_py.derive.gradients import Gradient
from okl_py.derive.meeting import Meetings
from okl_py.tree import nodes as n
from okl_py.tree import walk


def repeated_stores(body: n.Body) -> set[n.Stmt]:
    """The assignments that several iterations may make to one number. OKL allows that if their values are equal.

    It also runs a loop in order if its iterations may depend on each other through a plain variable. That is refused.
    """
    found: set[n.Stmt] = set()
    for nest in loops.nests_in(body):
        meetings = Meetings(nest, body)
        stores = {each: store for each, store in forms.stores_in(nest.body) if not isinstance(each, n.Atomic)}
        for statement in meetings.meeting(list(stores)):
            found.add(statement)
            symbol = forms.root(stores[statement].target)
            loop = meetings.contexts[statement][meetings.shared_levels(statement, symbol)[0]].loop
            if symbol.storage is n.Storage.LOCAL and not _is_set_once(symbol, statement, loop):
                reason = f"iterations may depend on each other through '{symbol.name}'"
                forms.refuse(f"{reason}; declare it inside the loop, or use @atomic", statement.span)
    return found


def _is_set_once(symbol: n.Symbol, statement: n.Stmt, loop: n.Loop) -> bool:
    """Whether a loop only assigns to a variable, or gives it one value for all iterations before it reads it."""
    stores = [store for _, store in forms.stores_in([loop]) if forms.root(store.target) is symbol]
    if symbol not in forms.read_by(loop):
        return not any(store.op for store in stores)
    varying = walk.declared_in([loop]) | forms.written_by(loop)
    is_uniform = not any(s in varying or s.storage is n.Storage.EXCLUSIVE for s in forms.read_by(statement))
    return len(stores) == 1 and not stores[0].op and is_uniform


def check_repeatable(adjoint: n.Body) -> None:
    """All that an adjoint computes again must come out as it did the first time."""
    for node in walk.walk_with_helpers(*adjoint):
        if (
            isinstance(node, n.Atomic)
            and (node.result or node.expected)
            and not isinstance(forms.root_of(node.target), Gradient)
        ):
            forms.refuse(
                "the adjoint would repeat this update, whose outcome depends on the order of the iterations", node.span
            )
        if isinstance(node, n.Foreign) and node.called:
            forms.refuse(
                f"the adjoint would call '{node.name}' again, and only the backend knows what that does", node.span
            )
