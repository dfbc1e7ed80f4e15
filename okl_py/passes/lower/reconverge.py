"""Works around PoCL, which miscompiles divergent code between a conditional barrier and the end of its branch.

Seen with PoCL 3.1 on a transpose inside `if (tile < tiles)`, which Oclgrind and NVIDIA's OpenCL run
correctly. With a barrier at the end of the branch, and one where the paths meet, no such code is left.
The same goes for the body of a loop, where PoCL gave wrong answers, and for `goto`, where it crashed.
"""

from __future__ import annotations

from typing import TypeVar

from okl_py.tree import nodes as n
from okl_py.tree import walk

S = TypeVar("S", bound=n.Stmt)
_JUMPS = (n.Break, n.Continue, n.Goto, n.Label, n.Case)
_REASON = "PoCL needs a branch with a barrier to end with one"


def close_jumps(statement: S) -> S:
    """The same for the paths that loops and jumps make. It needs the `@inner` loops, to stay out of them."""
    if isinstance(statement, n.ParallelLoop) and statement.level is n.Level.INNER:
        return statement

    def closed(body: n.Body) -> n.Body:
        result: list[n.Stmt] = []
        for inner in body:
            if isinstance(inner, _JUMPS):
                result = list(_closed(tuple(result)))
            result.append(close_jumps(inner))
        return _closed(tuple(result)) if isinstance(statement, n.Loop | n.ParallelLoop | n.Switch) else tuple(result)

    return walk.map_bodies(statement, closed)


def close_branches(body: n.Body) -> n.Body:
    def visit(statement: n.Stmt) -> n.Body:
        if not isinstance(statement, n.If) or not walk.holds_barrier(statement):
            return (statement,)
        return walk.map_bodies(statement, _closed), n.Barrier(statement.span, reason=_REASON)

    return walk.map_statements(body, visit)


def is_tangled(body: n.Body) -> bool:
    """Whether barriers stand in a branch and in another branch or loop too. Optimised, PoCL still gets some wrong."""
    holders = [s for s in walk.statements(body) if isinstance(s, n.If | n.Switch | n.Loop) and walk.holds_barrier(s)]
    return len(holders) > 1 and not all(isinstance(holder, n.Loop) for holder in holders)


def _closed(body: n.Body) -> n.Body:
    if not walk.holds_barrier(*body) or isinstance(body[-1], (n.Barrier, *_JUMPS)):
        return body
    return *body, n.Barrier(body[-1].span, reason=_REASON)
