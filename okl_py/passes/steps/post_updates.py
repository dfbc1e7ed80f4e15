"""Posts an update to the memory system as an atomic addition, so that the thread need not wait for the old value.

    rhs[id] += flux;

becomes

    @atomic rhs[id] += flux;

It is legal since only one iteration updates that element, so the atomic sum is the plain one, which is never
fused with a product. That holds for `double` alone, because NVIDIA's atomic addition of a `float` flushes subnormals.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from okl_py.analysis.points_to import Cell, Frame
from okl_py.diagnostics import Declined
from okl_py.passes.steps.effect import Effect, Estimates
from okl_py.passes.steps.step import OnOffStep
from okl_py.plan import Remark, Variant
from okl_py.tree import build, helpers, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import DOUBLE, Scalar, Space


class PostUpdates(OnOffStep):
    name = "post_updates"

    def effect(self, setting: bool, before: Effect) -> Effect:
        return before._replace(posted_updates=frozenset(self.updates))

    def worth_weighing(self, settings: Sequence[bool], before: Effect, estimates: Estimates) -> Sequence[bool]:
        """The model never expects a loss from it."""
        return [True]

    def check(self, setting: bool) -> None:
        if not self.site.target.adds_doubles_in_memory:
            raise Declined("the target has no instruction for it")
        if not self.updates:
            raise Declined("it has no += on an array of doubles that it does not otherwise read")

    def rewrite(self, setting: bool) -> tuple[Variant, Remark]:
        copies: helpers.Copies = {}

        def replacement(node: n.Node) -> n.Node | None:
            if isinstance(node, n.Evaluate) and isinstance(update := node.expr, n.Assign) and node in self.updates:
                target, operand = (walk.rewrite(part, replacement) for part in (update.target, update.source))
                return n.Atomic(node.span, update.op, target, operand, Space.GLOBAL)
            if not isinstance(node, n.Call):
                return None
            function = helpers.rewritten(node.function, copies, lambda body: walk.rewrite_body(body, replacement))
            return helpers.calling(walk.map_children(node, lambda each: walk.rewrite(each, replacement)), function)

        names = ", ".join(dict.fromkeys(f"'{cell.name}'" for cells in self.updates.values() for cell in cells))
        remark = Remark(self.name, True, f"memory itself adds to {names}, so that no thread waits for the old value")
        return self.site.with_body(*walk.rewrite_body(self.site.variant.body, replacement)), remark

    @cached_property
    def updates(self) -> dict[n.Stmt, list[Cell]]:
        """The sums that can be posted, with their arrays: global ones that nothing else reads, in any call."""
        updates: dict[n.Stmt, list[Cell]] = {}
        read: set[Cell] = set()
        for frame in self.site.facts.frame.reached():
            for statement, loop in _with_loops(frame.body, None):
                target = _summed_into(frame, statement, loop)
                for cell, writes, at in frame.accesses(statement):
                    if at is target:
                        updates.setdefault(statement, []).append(cell)
                    elif not (writes or isinstance(at, n.Call)):
                        read.add(cell)
        return {
            statement: cells
            for statement, cells in updates.items()
            if all(cell.space is Space.GLOBAL and cell.symbol and cell not in read for cell in cells)
        }


def _with_loops(body: n.Body, loop: n.Loop | None) -> list[tuple[n.Stmt, n.Loop | None]]:
    """Every statement, with the innermost ordinary loop around it. The first part of a loop's header is left out."""
    found: list[tuple[n.Stmt, n.Loop | None]] = []
    for statement in body:
        inside = (statement.body, statement) if isinstance(statement, n.Loop) else (walk.substatements(statement), loop)
        found += (statement, loop), *_with_loops(*inside)
    return found


def _summed_into(frame: Frame, statement: n.Stmt, loop: n.Loop | None) -> n.Expr | None:
    """The target of a sum, unless a loop keeps adding to one place: the compiler does that in a register."""
    match statement:
        case n.Evaluate(expr=n.Assign(op="+" | "-", target=target, source=n.Expr(type=Scalar()))):
            moves = loop is None or walk.symbols_in(target).keys() & walk.declared_in([loop])
            if target.type is DOUBLE and moves and "volatile" not in build.qualifiers_of(target):
                return target
    return None
