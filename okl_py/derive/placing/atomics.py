"""Makes an addition to a gradient atomic if another iteration may add to the same number.

Iterations that read one number in the original all add to its gradient. If that is one variable of the block, or the
gradient of a number that the caller passed, the additions are a `@reduce`, whose result is the same in every run.
"""

from __future__ import annotations

from collections.abc import Container

from okl_py.derive import forms, gradients, loops
from okl_py.derive.meeting import Meetings
from okl_py.tree import nodes as n
from okl_py.tree import walk


def with_atomics(body: n.Body, numbers: Container[n.Symbol]) -> n.Body:
    """`numbers` has the gradients of the parameters that are not arrays."""

    def in_nest(nest: n.Loop) -> n.Body:
        meetings = Meetings(nest, body)
        meeting = meetings.meeting([each for each in walk.statements(nest.body) if gradients.as_addition(each)])

        def visit(statement: n.Stmt) -> n.Body:
            if not (statement in meeting and (store := forms.as_store(statement))):
                return (statement,)
            symbol, context = forms.root(store.target), meetings.contexts[statement]
            outermost = context[meetings.shared_levels(statement, symbol)[0]].loop
            is_total = symbol in numbers or (symbol.storage is n.Storage.LOCAL and not loops.is_outer(outermost))
            is_fixed = all(subscript.value is not None for subscript in forms.subscripts(store.target))
            reduces = is_total and is_fixed and symbol in gradients.only_added_to(outermost)
            return (n.Atomic(statement.span, store.op, store.target, store.source, reduces=reduces),)

        return walk.map_statements((nest,), visit)

    return loops.map_nests(body, in_nest)
