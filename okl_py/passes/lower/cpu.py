"""Lowers `@inner` loops for a CPU, or for one thread of a GPU: they stay loops.

    @exclusive int v;                        int v[32];
    for (t = 0; t < 32; ++t; @inner)         #pragma omp simd
      v = a[t];                              for (lane_x = 0; lane_x < 32; ++lane_x) { t = lane_x; v[lane_x] = a[t]; }
    @barrier;

A barrier is dropped, since each loop has ended before the next starts. The Check mode keeps it for its probes.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.along_rows import AlongRow, with_a_value_for_each
from okl_py.analysis.facts import Facts
from okl_py.analysis.points_to import Access, Frame
from okl_py.analysis.scratch import scratch_writes
from okl_py.passes.compilation import Site
from okl_py.passes.grouping.groups import Group, count_of_groups
from okl_py.passes.lower.exclusive import ExclusiveStorage, bytes_per_position
from okl_py.passes.positions import replace_loops
from okl_py.plan import Variant
from okl_py.tree import build, intrinsics, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, Array, Record, Space, Type, innermost

_MOST_EXCLUSIVE_BYTES_ON_A_CPU = 2**30
"""The most that the `@exclusive` data of one block may take of a CPU's heap."""
_MOST_EXCLUSIVE_BYTES_ON_A_THREAD = 2**18
"""The most that it may take of one GPU thread's private memory, if the block has no bound."""
_MOST_VARIABLE_BYTES_UNDER_SIMD = 2048
"""The largest variable of a loop that is given SIMD, under which each of up to 64 lanes has a copy on the stack."""


def lower_to_loops(site: Site) -> Variant:
    if site.runs_threads:
        return site.variant
    nest, block, instrumented = site.loop, site.plan.extents, site.target.instrumented
    simd = site.options.optimize and not (instrumented or site.target.threads)
    most = min(filter(None, (_most_positions(site), site.plan.most_positions)), default=None)
    storage = ExclusiveStorage(nest, block, positions_last=simd, room=most if site.target.threads else None)

    def counted(loop: n.ParallelLoop, body: n.Body) -> n.Body:
        counter = storage.counters[loop.axis or 0]
        if loops.spans_block(loop):
            loop = replace(loop, count=block[loop.axis or 0])
        if loops.has_visible_iterator(loop):
            body = (loops.declare_iterator(loop, build.variable(counter)), *body)
        pragmas = ["omp simd"] if simd and _is_vectorizable(site.facts, loop) else []
        if size := loop.strip_positions:
            strip = n.Symbol("strip", INT)
            positions = Group(build.multiply(build.variable(strip), build.literal(size)), size, counts_from_first=True)
            body = (positions.one_by_one(counter, body, loop.span, *pragmas),)
            return (build.counted(strip, count_of_groups(loop.count, size), body, loop.span),)
        ordinary = build.counted(counter, loops.active_count(loop), body, loop.span, *pragmas)
        return (
            replace(ordinary, independent=bool(site.plan.vector_bits) and _may_run_in_step(site.facts.frame, loop)),
        )

    def position(node: n.Node) -> n.Node | None:
        """Gives probes the position that a GPU's thread would have."""
        if isinstance(node, n.Builtin) and node.name == "thread_index":
            return build.variable(storage.counters[int(node.arguments[0].value or 0)])
        return None

    body = storage.apply(replace_loops(nest.body, n.Level.INNER, counted))
    body = walk.map_statements(body, lambda statement: (_marking_only(storage.counters, statement),))
    if instrumented:
        body = walk.rewrite_body(body, position)
    else:
        body = walk.map_statements(body, lambda statement: () if isinstance(statement, n.Barrier) else (statement,))
    plan = replace(site.plan, most_positions=most)
    if site.plan.one_thread:
        plan = replace(plan, block=(1, 1, 1), min_blocks=None)
    return replace(site.variant, plan=plan, body=(*site.variant.body[:-1], replace(nest, body=body)))


def _most_positions(site: Site) -> int | None:
    """How many positions a block has room for, or None if they have no data of their own."""
    if not (size := bytes_per_position(site.loop)):
        return None
    if not site.target.threads:
        return _MOST_EXCLUSIVE_BYTES_ON_A_CPU // size
    return site.plan.most_threads or min(
        max(_MOST_EXCLUSIVE_BYTES_ON_A_THREAD // size, 1), site.target.block_limit or 4096
    )


def _marking_only(counters: list[n.Symbol], loop: n.Stmt) -> n.Stmt:
    """From here on, only loops over positions count as independent. Others may carry a position's variables."""
    is_other = isinstance(loop, n.Loop) and loop.independent and walk.declared_in(loop.init).isdisjoint(counters)
    return replace(loop, independent=False) if isinstance(loop, n.Loop) and is_other else loop


def _may_run_in_step(frame: Frame, loop: n.ParallelLoop) -> bool:
    """Whether nothing could tell if the statements of a loop's iterations were interleaved."""
    for node in walk.walk_with_helpers(*loop.body):
        if isinstance(node, n.OpaqueCode | n.Goto | n.Label | n.Pragma):
            return False
        if isinstance(node, n.Builtin) and intrinsics.of(node).is_output:
            return False
        if isinstance(node, n.Declare) and node.symbol.type.size > _MOST_VARIABLE_BYTES_UNDER_SIMD:
            return False
    return not scratch_writes(frame, loop)


def _is_vectorizable(facts: Facts, loop: n.ParallelLoop) -> bool:
    """Whether to insist on SIMD. Where we do not, the C++ compiler still uses it if that is safe and pays."""
    if loop.count.value == 1 or any(map(walk.holds_parallel_loop, loop.body)) or scratch_writes(facts.frame, loop):
        return False
    for node in walk.walk_with_helpers(*loop.body):
        if isinstance(node, n.Atomic | n.OpaqueCode | n.Goto | n.Pragma) or _calls_helper_with_addressed_locals(node):
            return False
        if isinstance(node, n.Declare) and not _suits_simd(node.symbol.type):
            return False
    row = AlongRow(facts, loop, with_a_value_for_each(facts.body, loop.axis or 0))
    indices = (access.at for access in facts.frame.within(loop.body) if _may_gather(access))
    return all(isinstance(index, n.Expr) and row.common(index) for index in indices)


def _suits_simd(type: Type) -> bool:
    """Under `omp simd` GCC keeps a struct in an array with an element for each lane, and vectorises nothing."""
    return type.size <= _MOST_VARIABLE_BYTES_UNDER_SIMD and not isinstance(innermost(type), Record)


def _calls_helper_with_addressed_locals(node: n.Node) -> bool:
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
