"""Makes the launch plan of a nest, from its loops' extents, its attributes and the build properties."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from okl_py.analysis.extents import LoopExtent, extents
from okl_py.analysis.facts import Facts
from okl_py.analysis.linear import Algebra
from okl_py.config.options import RASTERS, SWIZZLES, Options
from okl_py.diagnostics import Span, TranslationError
from okl_py.frontend.semantics.attributes import integers, word
from okl_py.passes.compilation import Site
from okl_py.plan import LaunchPlan, Nest, Schedule, Shape, Target
from okl_py.shapes import describe, fits, padded
from okl_py.tree import build, intrinsics, loops, walk
from okl_py.tree import nodes as n

_LARGEST_CLUSTER_BLOCKS = 16


class _DeclaredBound(NamedTuple):
    """A bound on the block that the user has given."""

    shape: Shape
    """The greatest size on each axis, or one number that bounds the total whatever the block's shape."""
    origin: str
    span: Span


def make_plan(site: Site) -> Nest:
    """Each axis of the grid and of the block is as long as the longest loop on it."""
    facts, loop, options = site.facts, site.loop, site.options
    found = extents(facts, loop)
    algebra = facts.algebra()
    setup: list[n.Stmt] = []
    sizes: dict[n.Level, list[n.Expr]] = {level: [] for level in n.Level}
    filling: set[n.Symbol] = set()
    for level, kind in ((n.Level.OUTER, "tiles"), (n.Level.INNER, "block")):
        for axis, letter in enumerate(loops.AXES):
            siblings = [extent for extent in found if (extent.loop.level, extent.loop.axis) == (level, axis)]
            size = _greatest(algebra, [extent.most for extent in siblings])
            key = algebra.of(size).key
            filling |= {e.loop.iterator for e in siblings if e.uniform and algebra.of(e.most).key == key}
            if size.value is None:
                declaration, size = build.define(f"{kind}_{letter}", size)
                setup.append(declaration)
            sizes[level].append(size)
    min_blocks, simd_length = (loops.attribute(loop, name) for name in ("min_blocks", "simd_length"))
    plan = replace(
        site.plan,
        setup=tuple(setup),
        tiles=tuple(sizes[n.Level.OUTER]),
        extents=tuple(sizes[n.Level.INNER]),
        filling=frozenset(filling),
        exact=options.work_group_size == "required",
        min_blocks=integers(min_blocks)[0] if min_blocks else options.min_blocks or None,
        simd_length=integers(simd_length, 0)[0] if simd_length else None,
        schedule=_schedule(facts, loop, options, site.target),
    )
    inner = [extent for extent in found if extent.loop.level is n.Level.INNER]
    plan = _with_qualifier(plan, inner, declared_bound(loop, options), site.target)
    if plan.one_thread and plan.schedule.cooperative:
        raise TranslationError(f"blocks cannot work across a cluster, since {plan.one_thread}", loop.span)
    return Nest((replace(site.variant, plan=plan),), loop)


def _greatest(algebra: Algebra, counts: list[n.Expr]) -> n.Expr:
    """The maximum of some trip counts, in which each is named once. An axis with no loop has the size one."""
    constants = [int(count.value) for count in counts if count.value is not None]
    others = {algebra.of(count).key: count for count in counts if count.value is None}
    largest = [build.literal(max(constants))] if constants else []
    return build.extreme("max", *others.values(), *largest) if counts else build.ONE


def declared_bound(nest: n.ParallelLoop, options: Options) -> _DeclaredBound | None:
    """The bound from `@max_inner_dims` or from the properties. An attribute on the wrong loop is an error."""
    attribute = None
    for loop in walk.parallel_loops([nest]):
        for found in loop.attributes:
            if found.name in ("max_inner_dims", "simd_length") and loop.level is n.Level.OUTER:
                attribute = attribute or (found if found.name == "max_inner_dims" else None)
            elif loop is not nest and found.name != "nobarrier":
                raise TranslationError(f"@{found.name} applies to the outermost @outer loop", found.span)
    sizes = integers(attribute) if attribute else options.launch_bounds
    if sizes is None:
        return None
    origin = "@max_inner_dims" if attribute else "the property launch_bounds"
    return _DeclaredBound(
        sizes if len(sizes) == 1 else padded(sizes), origin, attribute.span if attribute else nest.span
    )


def _with_qualifier(
    plan: LaunchPlan, inner: list[LoopExtent], declared: _DeclaredBound | None, target: Target
) -> LaunchPlan:
    """The plan with a constant block, or else a declared bound, or else a proved one, and with the reason."""
    values = [extent.value for extent in plan.extents]
    if 0 in values:
        return replace(plan, reason="an @inner loop is always empty, so nothing is launched")
    if None not in values:
        block = tuple(int(value or 0) for value in values)
        if declared and not fits(block, declared.shape):
            limit = f"the bound of {describe(declared.shape)} from {declared.origin}"
            message = f"the block of {describe(block)} does not fit {limit}"
            raise TranslationError(message, declared.span)
        _check_limits(block, "block", plan.span, target)
        return replace(plan, block=block, reason="every @inner loop has a constant trip count")
    if declared:
        _check_limits(declared.shape, "bound", declared.span, target)
        return replace(plan, bound=declared.shape, reason=f"declared by {declared.origin}")
    unbounded = [extent for extent in inner if extent.bound is None]
    if unbounded:
        return replace(plan, reason=_why_unknown(unbounded[0]))
    bound = tuple(max((e.bound or 1 for e in inner if e.loop.axis == axis), default=1) for axis in range(3))
    if math.prod(bound) > (target.block_limit or math.prod(bound)):
        return replace(plan, reason=f"min() proves only {describe(bound)}, which is above the backend's limit")
    return replace(plan, bound=bound, reason="proved from min() in the loop bounds")


def _why_unknown(extent: LoopExtent) -> str:
    names = [f"'{symbol.name}'" for symbol in walk.symbols_in(extent.most) if symbol.value is None]
    return (
        f"the trip count of the @inner loop at {extent.loop.span.position} depends on "
        f"{', '.join(names) or 'code around it'}; make that a define, declare @max_inner_dims(N), "
        "or build with specialize: true"
    )


def _check_limits(shape: Shape, what: str, span: Span, target: Target) -> None:
    total, limit = math.prod(shape), target.block_limit or 2**31 - 1
    if total > limit:
        raise TranslationError(f"the {what} of {total} threads is above this backend's limit of {limit}", span)
    for axis, size, most in zip(loops.AXES, shape, target.block_axis_limits or (), strict=False):
        if size > most and what == "block":
            raise TranslationError(f"the block has {size} threads along {axis}; this backend allows {most}", span)


def _schedule(facts: Facts, nest: n.ParallelLoop, options: Options, target: Target) -> Schedule:
    """The nest's attributes win over the properties. A target without threads checks both, and then ignores them."""
    cluster, swizzle, raster = (loops.attribute(nest, name) for name in ("cluster", "swizzle", "raster"))
    shape = padded(integers(cluster) if cluster else options.cluster or ())
    if math.prod(shape) > _LARGEST_CLUSTER_BLOCKS:
        message = f"a cluster of {describe(shape)} has more than {_LARGEST_CLUSTER_BLOCKS} blocks"
        raise TranslationError(message, cluster.span if cluster else nest.span)
    if swizzle and integers(swizzle)[0] not in SWIZZLES:
        raise TranslationError("@swizzle takes 1, 2, 4 or 8", swizzle.span)
    cooperation = _cooperation(facts)
    if cooperation and not (target.clusters and (cluster or options.cluster)):
        need = (
            "a @cluster on its nest"
            if target.clusters
            else "CUDA and compute capability 9.0; test OKL_HAS_CLUSTERS to choose a fallback"
        )
        raise TranslationError(f"working across a cluster needs {need}", cooperation.span)
    schedule = Schedule(
        cluster=shape if target.clusters or target.cluster_hints else (1, 1, 1),
        cooperative=cooperation is not None,
        swizzle=integers(swizzle)[0] if swizzle else options.swizzle,
        raster=word(raster, RASTERS) if raster else options.raster,
        persistent=options.persistent or loops.attribute(nest, "persistent") is not None,
    )
    return schedule if target.threads else Schedule()


def _cooperation(facts: Facts) -> n.Node | None:
    """A call or a barrier by which blocks work together across their cluster, if the nest has one."""
    calls = (node for node in facts.notable if isinstance(node, n.Builtin) and intrinsics.of(node).cooperates)
    barriers = (node for node in facts.notable if isinstance(node, n.Barrier) and node.scope == "cluster")
    return next(calls, None) or next(barriers, None)
