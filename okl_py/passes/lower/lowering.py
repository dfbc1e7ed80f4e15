"""What the two ways of removing parallel loops share: to threads, and to loops on a CPU."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from okl_py.analysis.points_to import Frame
from okl_py.plan import LaunchPlan
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Space


class Lowering(ABC):
    def __init__(self, frame: Frame, plan: LaunchPlan, tile: Sequence[n.Expr], contended: set[Space]) -> None:
        """`tile` is the position of the current tile. Atomics on `contended` memory must be real ones."""
        self.frame = frame
        self.plan = plan
        self._tile = tile
        self._contended = contended

    def body(self, body: n.Body) -> n.Body:
        return tuple([new for at, old in enumerate(body, 1) for new in self.statement(old, at == len(body))])

    def statement(self, statement: n.Stmt, is_last: bool) -> n.Body:
        if isinstance(statement, n.ParallelLoop):
            outer = statement.level is n.Level.OUTER
            body = self.at_position(statement, self._tile[statement.axis or 0]) if outer else self.inner(statement)
            return body if is_last or len(body) == 1 else (n.Block(statement.span, body),)
        if isinstance(statement, n.Atomic):
            spaces = {access.cell.space for access in self.frame.accesses(statement) if access.at is statement.target}
            if not spaces & self._contended:
                return (build.assign(statement.target, statement.operand, statement.op),)
            return (replace(statement, space=spaces.pop() if len(spaces) == 1 else None),)
        return (walk.map_bodies(statement, self.body),)

    @abstractmethod
    def inner(self, loop: n.ParallelLoop) -> n.Body: ...

    def at_position(self, loop: n.ParallelLoop, position: n.Expr) -> n.Body:
        """The one iteration of a loop that is at `position`, if it has such an iteration."""
        ends = [loop.count] * (loop.iterator in self.plan.masked) + [loop.limit] * (loop.limit is not None)
        body = loops.run_once(self.body(loop.body), loop.span)
        if loops.has_visible_iterator(loop):
            body = (loops.declare_iterator(loop, position), *body)
        return build.when(build.all_of(*(build.binary("<", position, end) for end in ends if end)), body, loop.span)
