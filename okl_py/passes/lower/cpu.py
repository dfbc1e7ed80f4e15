"""Lowers a nest for a CPU: threads share out the tiles, and `@inner` loops stay loops, for SIMD."""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.points_to import Access, Frame
from okl_py.analysis.scratch import scratch_writes
from okl_py.passes.lower.exclusive import PerPosition
from okl_py.passes.lower.grid import Geometry
from okl_py.passes.lower.lowering import Lowering
from okl_py.plan import Target
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Array, Space


def lower_to_loops(frame: Frame, nest: n.ParallelLoop, geometry: Geometry, target: Target, simd: bool) -> n.Body:
    axes = [loop.axis or 0 for loop in walk.parallel_loops([nest], n.Level.OUTER)]
    axes = list(dict.fromkeys(axes))
    counters = [
        n.Symbol(f"tile_{name}", loops.position_type(tiles), writes=1)
        for name, tiles in zip(loops.AXES, geometry.tiles, strict=True)
    ]
    storage = PerPosition(nest, geometry.block, positions_last=simd)
    lowering = _Loops(frame, geometry, [build.variable(counter) for counter in counters], target, storage, simd)
    body = storage.apply(lowering.body((nest,)))
    if target.instrumented:
        body = walk.rewrite_body(body, lowering.position)
    for axis in reversed(axes):
        collapse = f" collapse({len(axes)})" * (len(axes) > 1)
        pragmas = [f"omp parallel for{collapse}"] * (target.concurrent_tiles and axis == axes[0])
        body = (build.counted(counters[axis], geometry.tiles[axis], body, nest.span, *pragmas),)
    return body


class _Loops(Lowering):
    def __init__(
        self,
        frame: Frame,
        geometry: Geometry,
        tile: list[n.Expr],
        target: Target,
        storage: PerPosition,
        simd: bool,
    ) -> None:
        super().__init__(frame, geometry.plan, tile, {Space.GLOBAL} if target.concurrent_tiles else set())
        self._block = geometry.block
        self._keeps_barriers = target.instrumented
        self._counters = storage.counters
        self._simd = simd

    def statement(self, statement: n.Stmt, is_last: bool) -> n.Body:
        if isinstance(statement, n.Barrier) and not self._keeps_barriers:
            return ()
        return super().statement(statement, is_last)

    def position(self, node: n.Node) -> n.Node | None:
        """A replacement that gives probes the position that a GPU's thread would have."""
        if isinstance(node, n.Builtin) and node.name == "thread_index":
            return build.variable(self._counters[int(node.arguments[0].value or 0)])
        return None

    def inner(self, loop: n.ParallelLoop) -> n.Body:
        axis = loop.axis or 0
        if loops.spans_block(loop):
            loop = replace(loop, count=self._block[axis])
        counter = self._counters[axis]
        body = self.body(loop.body)
        if loops.has_visible_iterator(loop):
            body = (loops.declare_iterator(loop, build.variable(counter)), *body)
        pragmas = ["omp simd"] * (self._simd and self._is_vectorizable(loop))
        return (build.counted(counter, loops.active_count(loop), body, loop.span, *pragmas),)

    def _is_vectorizable(self, loop: n.ParallelLoop) -> bool:
        """Whether to insist on SIMD. Where we do not, the C++ compiler still uses it if that is safe and pays."""
        if loop.count.value == 1 or any(map(walk.holds_parallel_loop, loop.body)) or scratch_writes(self.frame, loop):
            return False
        for node in walk.walk_with_helpers(*loop.body):
            if isinstance(node, n.Atomic | n.Asm | n.Foreign | n.Goto | n.Pragma) or _has_own_memory(node):
                return False
        return not any(map(_may_gather, self.frame.within(loop.body)))


def _has_own_memory(node: n.Node) -> bool:
    """Whether a node calls a helper with variables in memory, of which `omp simd` would not give each lane its own."""
    inside = walk.walk(*node.function.body or ()) if isinstance(node, n.Call) else ()
    return any(isinstance(part, n.AddressOf) or isinstance(getattr(part, "type", None), Array) for part in inside)


def _may_gather(access: Access) -> bool:
    """Integers from memory or `@exclusive` data are mostly indices, and forced gathers are slower than scalar code."""
    cell, at = access.cell, access.at
    if isinstance(at, n.Call | n.Builtin):
        return cell.space is Space.GLOBAL
    varies = cell.is_memory or (cell.symbol is not None and cell.symbol.storage is n.Storage.EXCLUSIVE)
    return varies and isinstance(at, n.Expr) and at.type.is_integer and not access.writes
