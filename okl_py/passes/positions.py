"""Removes the parallel loops of one level, by running each at the position of the current thread or block.

    for (int i = first; i < end; i += 2; @inner) work

becomes, at the position `x`,

    if (x < count) { const int i = first + 2 * x; work }

The test is left out for a loop that fills its axis.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from okl_py.plan import LaunchPlan
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n


def replace_loops(body: n.Body, level: n.Level, lowered: Callable[[n.ParallelLoop, n.Body], n.Body]) -> n.Body:
    """Replace each parallel loop of a level, innermost first.

    `lowered` gives the statements for a loop, from the loop as it was and from what its body has become.
    """

    def visit_body(body: n.Body) -> n.Body:
        return tuple([new for at, old in enumerate(body, 1) for new in visit(old, at == len(body))])

    def visit(statement: n.Stmt, is_last: bool) -> n.Body:
        if not (isinstance(statement, n.ParallelLoop) and statement.level is level):
            return (walk.map_bodies(statement, visit_body),)
        result = lowered(statement, visit_body(statement.body))
        return result if is_last or len(result) == 1 else (n.Block(statement.span, result),)

    return visit_body(body)


def at_positions(plan: LaunchPlan, body: n.Body, level: n.Level, positions: Mapping[int, n.Expr]) -> n.Body:
    """Replace each loop of an axis that has a position by its one iteration there, if it has such an iteration."""

    def iteration(loop: n.ParallelLoop, body: n.Body) -> n.Body:
        if (position := positions.get(loop.axis or 0)) is None:
            return (walk.with_body(loop, body),)
        ends = filter(None, (None if plan.is_filled_by(loop) else loop.count, loop.limit))
        body = loops.run_once(body, loop.span)
        if loops.has_visible_iterator(loop):
            body = (loops.declare_iterator(loop, position), *body)
        return build.when(build.all_of(*(build.binary("<", position, end) for end in ends)), body, loop.span)

    return replace_loops(body, level, iteration)
