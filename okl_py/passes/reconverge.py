"""Works around PoCL, which miscompiles divergent code between a conditional barrier and the end of its branch.

Seen with PoCL 3.1 on a transpose inside `if (tile < tiles)`, which Oclgrind and NVIDIA's OpenCL run
correctly. With a barrier at the end of the branch, and one where the paths meet, no such code is left.
"""

from __future__ import annotations

from okl_py.tree import nodes as n
from okl_py.tree import walk


def close_branches(body: n.Body) -> n.Body:
    def visit(statement: n.Stmt) -> n.Body:
        if not isinstance(statement, n.If) or not walk.holds_barrier(statement):
            return (statement,)
        barrier = n.Barrier(statement.span, reason="PoCL needs a branch with a barrier to end with one")

        def closed(branch: n.Body) -> n.Body:
            return (
                (*branch, barrier) if walk.holds_barrier(*branch) and not isinstance(branch[-1], n.Barrier) else branch
            )

        return walk.map_bodies(statement, closed), barrier

    return walk.map_statements(body, visit)
