"""Stores to a gradient that is zero on entry, and that each element gets only one addition to, without reading it."""

from __future__ import annotations

from collections.abc import Iterable

from okl_py.derive import forms, gradients, loops
from okl_py.tree import build, walk
from okl_py.tree import nodes as n


def with_first_stores(body: n.Body, zeros: Iterable[n.Symbol]) -> n.Body:
    """It follows `with_atomics`, so no two iterations meet at a plain addition."""
    once = {gradient for gradient in zeros if _most_additions(body, gradient) == 1}

    def visit(statement: n.Stmt) -> n.Body:
        store = forms.as_store(statement)
        if not (store and forms.root(store.target) in once):
            return (statement,)
        return (build.assign(store.target, gradients.amount_of(store)),)

    return walk.map_statements(body, visit)


def _most_additions(body: n.Body, gradient: n.Symbol) -> int:
    """How many additions one iteration may make. Any number above one stands for all those."""
    total = 0
    for statement in body:
        if isinstance(statement, n.If):
            total += max(_most_additions(side, gradient) for side in (statement.body, statement.otherwise))
        elif isinstance(statement, n.Loop):
            total += _most_additions(statement.body, gradient) * (1 if loops.is_parallel(statement) else 2)
        elif gradient in forms.written_by(statement):
            total += 2 if isinstance(statement, n.Atomic) else 1
    return total
