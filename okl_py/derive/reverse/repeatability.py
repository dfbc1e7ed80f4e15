"""What an adjoint must know of code that several iterations repeat, or that it repeats itself."""

from __future__ import annotations

from okl_py.derive import forms, loops
from okl_py.derive.gradients import Gradient
from okl_py.derive.meeting import Meetings
from okl_py.tree import nodes as n
from okl_py.tree import walk


def repeated_stores(body: n.Body) -> set[n.Stmt]:
    """The assignments that several iterations may make to one number. OKL allows that if their values are equal."""
    found: set[n.Stmt] = set()
    for nest in loops.nests_in(body):
        stores = [each for each, _ in forms.stores_in(nest.body) if not isinstance(each, n.Atomic)]
        found |= Meetings(nest, body).meeting(stores)
    return found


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
