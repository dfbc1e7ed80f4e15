"""Decides whether a nest may be tiled anew, and reads its iteration space."""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.hazards import NOTHING, AccessSet, Hazards, joined
from okl_py.analysis.iteration_space import Axis, IterationSpace, iteration_space
from okl_py.analysis.linear import Algebra
from okl_py.analysis.scratch import stale_reads
from okl_py.analysis.triangles import as_triangle
from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.positions import at_positions
from okl_py.plan import LaunchPlan, Schedule
from okl_py.tree import build, intrinsics, loops, places, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, INT, LONG


def space_of(site: Site) -> IterationSpace:
    _require_independent_positions(site)
    outer, grid = walk.parallel_loops(site.variant.body, n.Level.OUTER), []
    for axis, letter in enumerate(loops.AXES):
        sizing = [loop for loop in outer if loop.axis == axis and site.plan.is_filled_by(loop)]
        grid.append(Axis(n.Symbol(f"tile_{letter}", INT, CONST), site.plan.tiles[axis], next(iter(sizing), None)))
    tiles = {at: build.variable(axis.number) for at, axis in enumerate(grid)}
    # Limits are made plain while only the second halves of `@tile` loops have any.
    plan, body = _without_min(site, _with_plain_limits(site.variant.body, tiles))
    block = [Axis(n.Symbol(f"along_{x}", INT, CONST), size) for x, size in zip(loops.AXES, plan.extents, strict=True)]
    positions = {at: build.variable(axis.number) for at, axis in enumerate(block)}
    iterators = {loop.iterator for loop in walk.parallel_loops(body)}
    body = at_positions(plan, body, n.Level.OUTER, tiles)
    body = walk.map_statements(at_positions(plan, body, n.Level.INNER, positions), _as_one_threads_own)
    space = as_triangle(iteration_space(site.facts.host, body, grid, block, iterators))
    if not 0 < len(space.coordinates) <= len(loops.AXES):
        raise Declined(f"its iterations have {len(space.coordinates)} coordinates, and a block has 1 to 3")
    if space.condition.value == 0:
        raise Declined("it has no iterations, or too many to count")
    return space


def positions_talk(site: Site) -> bool:
    return bool(site.variant.shared_bytes) or any(isinstance(node, n.Barrier) for node in site.facts.notable)


def _require_independent_positions(site: Site) -> None:
    plan, facts = site.plan, site.facts
    if site.target.threads and not site.runs_threads:
        raise Declined("one thread runs each block")
    if plan.grid_totals or plan.ordered_groups:
        raise Declined("it reduces across its tiles")
    if positions_talk(site):
        raise Declined("its @inner iterations exchange data")
    # A CPU needs no barriers, and joins the terms of a `@reduce` in plain variables.
    if not site.target.threads and (stale_reads(facts) or _has_hazards(site)):
        raise Declined("its @inner iterations exchange data")
    if plan.schedule != Schedule() or plan.simd_length:
        raise Declined("it has a schedule of its own")
    if not facts.definitions.is_structured:
        raise Declined("it has a label, or a case inside another statement")
    for node in facts.notable:
        is_positional = isinstance(node, n.Builtin) and intrinsics.of(node).is_positional
        if is_positional or isinstance(node, n.OpaqueCode) or (isinstance(node, n.Atomic) and node.result):
            raise Declined(f"the code at {node.span.position} may depend on which thread runs it")
    for node in walk.walk_with_helpers(*site.variant.body):
        if isinstance(node, n.Expr) and "volatile" in build.qualifiers_of(node) and places.of(node).pointer:
            raise Declined(
                f"its @inner iterations may exchange data through the volatile access at {node.span.position}"
            )


def _has_hazards(site: Site) -> bool:
    """Whether a GPU might need a barrier between two parts of a tile."""

    def within(body: n.Body, pending: AccessSet) -> bool:
        for statement in body:
            touched, inside = hazards.whole(statement), walk.substatements(statement)
            if hazards.between(pending, touched):
                return True
            header = touched if isinstance(statement, n.Loop) else hazards.own(statement)
            if any(map(walk.holds_parallel_loop, inside)) and within(inside, header):
                return True
            pending = joined(pending, touched)
        return False

    if not loops.has_phases(site.loop):
        return False
    hazards = Hazards.in_memory(site.facts, site.plan.extents)
    return within(site.loop.body, NOTHING)


def _without_min(site: Site, nest: n.Body) -> tuple[LaunchPlan, n.Body]:
    """An `@inner` loop that ends at `min(first + 32, n)` becomes one of 32 positions, with the limit `n - first`.

    That is done for an axis only if it can be for all its loops, since the axis then gets the constant size.
    """
    plan, algebra = site.plan, site.facts.algebra()
    inner = walk.parallel_loops(nest, n.Level.INNER)
    extents, limits = list(plan.extents), dict[n.Symbol, n.Expr]()
    for axis, size in enumerate(plan.bound or ()):
        found = {loop.iterator: _other_end(algebra, loop, size) for loop in inner if loop.axis == axis}
        if found and all(found.values()):
            extents[axis] = build.literal(size)
            limits |= {iterator: limit for iterator, limit in found.items() if limit}

    def visit(loop: n.Stmt) -> n.Body:
        if not (isinstance(loop, n.ParallelLoop) and loop.iterator in limits):
            return (loop,)
        return (replace(loop, count=extents[loop.axis or 0], limit=limits[loop.iterator]),)

    return replace(plan, extents=tuple(extents)), walk.map_statements(nest, visit)


def _other_end(algebra: Algebra, loop: n.ParallelLoop, size: int) -> n.Expr | None:
    """If a loop's count is the lesser of a size and another value, that value."""
    count = algebra.of(loop.count)
    for term, factor in count.terms.items():
        match term.expr:
            case n.Builtin(name="min", type=type, arguments=ends) if factor == 1 and type in (INT, LONG):
                counts = [count.without(term).plus(algebra.of(end)) for end in ends]
                others = [each for each in counts if each.value != size]
                is_exact = term.pure and not any(each.wraps for each in counts)
                if len(others) == 1 and is_exact and loop.limit is None:
                    return others[0].expression()
    return None


def _with_plain_limits(nest: n.Body, tiles: dict[int, n.Expr]) -> n.Body:
    """The nest with the limit of each `@tile` loop spelt by the tile's number, in arithmetic that cannot wrap."""
    outer = {loop.iterator: loop for loop in walk.parallel_loops(nest, n.Level.OUTER) if loop.from_tile}

    def visit(loop: n.Stmt) -> n.Body:
        if not (isinstance(loop, n.ParallelLoop) and loop.limit and isinstance(loop.start, n.Variable)):
            return (loop,)
        if (across := outer.get(loop.start.symbol)) is None:
            return (loop,)
        start = build.converted(across.start, across.iterator.type)
        total = walk.rewrite(loop.limit, walk.substituting({across.iterator: start}))
        return (replace(loop, limit=build.subtract(total, build.product(tiles[across.axis or 0], loop.count))),)

    return walk.map_statements(nest, visit)


def _as_one_threads_own(statement: n.Stmt) -> n.Body:
    """An `@exclusive` variable is an ordinary one of an iteration."""
    return (replace(statement, axes=None) if isinstance(statement, n.Declare) and statement.axes else statement,)
