"""Lowers a nest for a GPU: each thread runs the iteration at its own position."""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.points_to import Frame
from okl_py.diagnostics import NOWHERE
from okl_py.passes.lower.grid import Grid, hardware
from okl_py.passes.lower.lowering import Lowering
from okl_py.passes.lower.reconverge import close_branches, close_jumps
from okl_py.passes.planning import shared_layout
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, UCHAR, Array, Pointer, Space


class _Threads(Lowering):
    def inner(self, loop: n.ParallelLoop) -> n.Body:
        return self.at_position(loop, hardware("thread_index", loop.axis or 0))

    def statement(self, statement: n.Stmt, is_last: bool) -> n.Body:
        is_shared = isinstance(statement, n.Declare) and statement.symbol.storage is n.Storage.SHARED
        return () if is_shared else super().statement(statement, is_last)


def lower_to_threads(frame: Frame, nest: n.ParallelLoop, grid: Grid) -> tuple[n.Body, int]:
    """The device kernel's body, and the bytes of shared memory that its launch must request."""
    plan, nest = grid.plan, nest if grid.target.open_branches else close_jumps(nest)
    body = _Threads(frame, plan, grid.positions, {Space.GLOBAL, Space.SHARED}).body((nest,))
    if plan.schedule.cooperative and plan.shared_bytes:
        # A peer's shared memory exists only while that block runs.
        meet = n.Barrier(plan.span, "cluster", reason="peers may use this block's @shared memory")
        body = (meet, *body, meet)
    body = grid.on_device(body)
    if not grid.target.open_branches:
        body = close_branches(body)
    # OpenCL wants shared variables in the kernel's outermost scope, and the others do not mind.
    offsets, size = shared_layout(nest.body)
    if size <= (grid.target.static_shared_limit or size):
        return (*(n.Declare(symbol.span, symbol) for symbol in offsets), *body), 0
    return _in_one_buffer(offsets, body), size


def _in_one_buffer(offsets: dict[n.Symbol, int], body: n.Body) -> n.Body:
    alignment = max(16, *(symbol.alignment for symbol in offsets))
    buffer = n.Symbol("shared_memory", Array(UCHAR, None), storage=n.Storage.SHARED, alignment=alignment)
    declarations, views = [n.Declare(NOWHERE, buffer)], {}
    for symbol, offset in offsets.items():
        is_array = isinstance(symbol.type, Array)
        type = Pointer(build.pointee(symbol.type) if is_array else symbol.type, symbol.qualifiers)
        view = replace(symbol, type=type, qualifiers=CONST, storage=n.Storage.LOCAL, alignment=0)
        address = build.cast(
            build.add(build.variable(buffer), build.literal(offset)) if offset else build.variable(buffer), type
        )
        declarations.append(n.Declare(symbol.span, view, address))
        views[symbol] = build.variable(view) if is_array else build.dereference(build.variable(view))
    return (*declarations, *walk.rewrite_body(body, walk.substituting(views)))
