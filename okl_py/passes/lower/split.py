"""Splits a planned nest into its device kernels and the host code that launches them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from okl_py.analysis.facts import Facts
from okl_py.passes.instrument.rewrite import instrument
from okl_py.passes.lower import exclusive, tile_order
from okl_py.passes.lower.capture import capture
from okl_py.passes.lower.cpu import lower_to_loops
from okl_py.passes.lower.gpu import lower_to_threads
from okl_py.passes.lower.grid import Geometry, Grid
from okl_py.plan import DeviceKernel, LaunchPlan, Target
from okl_py.shapes import describe
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n

_MOST_PER_POSITION_BYTES = 2**30


@dataclass(frozen=True)
class Variant:
    """Another form of a nest, with the same block, which the host launches when `condition` holds."""

    suffix: str
    nest: n.ParallelLoop
    plan: LaunchPlan
    condition: n.Expr


class Splitter:
    def __init__(self, kernel: Facts, target: Target, simd: bool) -> None:
        self.device_kernels: list[DeviceKernel] = []
        self._kernel = kernel
        self._target = target
        self._simd = simd

    def split(self, nest: n.ParallelLoop, plan: LaunchPlan, variant: Variant | None) -> n.Stmt:
        """The host code for a nest. It evaluates nothing of the inner loops if the outermost one is empty."""
        sizes = [
            self._named(f"{kind}_{axis}", size)
            for kind, group in (("tiles", plan.tiles), ("block", plan.extents))
            for axis, size in zip(loops.AXES, group, strict=True)
        ]
        tiles, block = tuple(use for _, use in sizes[:3]), tuple(use for _, use in sizes[3:])
        scalar = Geometry(plan.symbol, plan, tiles, block)
        launch = self._launch(nest, scalar)
        if variant:
            named = walk.replacing({plan.tiles[0]: tiles[0]})
            setup, fewer = self._named("groups", walk.rewrite(variant.plan.tiles[0], named))
            geometry = Geometry(f"{plan.symbol}_{variant.suffix}", variant.plan, (fewer, *tiles[1:]), block)
            wide = (*setup, *self._launch(variant.nest, geometry))
            launch = (n.If(nest.span, walk.rewrite(variant.condition, named), wide, launch),)

        first_setup, first = sizes.pop(nest.axis or 0)
        others = build.all_of(*(build.binary(">", use, build.ZERO) for _, use in sizes))
        checks = _checks(nest, scalar, self._target)
        inner = [require for loop in walk.parallel_loops(nest.body) for require in self._requires(loop)]
        rest = (*inner, *(s for setup, _ in sizes for s in setup), *build.when(others, (*checks, *launch), nest.span))
        nonempty = build.when(build.binary(">", first, build.ZERO), rest, nest.span)
        return n.Block(nest.span, (*self._requires(nest), *first_setup, *nonempty))

    @staticmethod
    def _named(name: str, value: n.Expr) -> tuple[n.Body, n.Expr]:
        if value.value is not None:
            return (), value
        declaration, use = build.define(name, value)
        return (declaration,), use

    def _requires(self, loop: n.ParallelLoop) -> list[n.Stmt]:
        """The loop's preconditions that the host can test."""
        tests = [(require, self._kernel.on_host(require.condition)) for require in loop.requires]
        return [replace(require, condition=test) for require, test in tests if test is not None]

    def _launch(self, nest: n.ParallelLoop, geometry: Geometry) -> n.Body:
        frame, target = self._kernel.frame, self._target
        grid = (tile_order.ScheduledGrid if tile_order.is_needed(geometry.plan) else Grid)(geometry, target)
        prologue, nest, probes = (
            instrument(self._kernel, nest, geometry.block) if target.instrumented else ((), nest, None)
        )
        if target.threads:
            body, dynamic_shared = lower_to_threads(frame, nest, grid)
        else:
            body, dynamic_shared = (*prologue, *lower_to_loops(frame, nest, geometry, target, self._simd)), 0
        needs_sizes = not target.threads or geometry.plan.schedule.clustered or type(grid) is not Grid
        sizes = [size.symbol for size in (*geometry.tiles, *geometry.block) if isinstance(size, n.Variable)]
        parameters, arguments, body, moved = capture(self._kernel, body, (sizes if needs_sizes else []) + grid.inputs)
        self.device_kernels.append(
            DeviceKernel(geometry.symbol, geometry.plan, parameters, body, dynamic_shared, moved, probes=probes)
        )
        return grid.on_host(lambda blocks: n.Launch(nest.span, geometry.symbol, blocks, geometry.block, arguments))


def _checks(nest: n.ParallelLoop, geometry: Geometry, target: Target) -> n.Body:
    """What must hold of the grid and the block for the plan's promises to be kept."""
    _, plan, tiles, block = geometry
    checks: list[n.Stmt] = []

    def require(conditions: Iterable[n.Expr], what: str, sizes: tuple[n.Expr, ...], problem: str) -> None:
        if not (condition := build.all_of(*conditions)).value:
            checks.append(n.Require(nest.span, condition, f"the {what} of {{}} x {{}} x {{}} {problem}", sizes))

    def at_most(size: n.Expr, most: int) -> n.Expr:
        return build.binary("<=", size, build.literal(most))

    def divides(count: n.Expr, size: int) -> n.Expr:
        return build.ONE if size == 1 else build.unary("!", build.binary("%", count, build.literal(size)))

    if bound := plan.bound:
        sizes = (build.product(*block),) if len(bound) == 1 else block
        require(map(at_most, sizes, bound), "block", block, f"exceeds the bound of {describe(bound)}, {plan.reason}")
    if plan.schedule.cooperative:
        cluster = plan.schedule.cluster
        problem = f"is not a whole number of clusters of {describe(cluster)}, which blocks that cooperate need"
        require(map(divides, tiles, cluster), "grid", tiles, problem)
    if not target.threads and (size := exclusive.bytes_per_position(nest)):
        most = _MOST_PER_POSITION_BYTES // size
        problem = f"is too large for its @exclusive data; the limit is {most} positions"
        require([at_most(build.product(*block), most)], "block", block, problem)
    return tuple(checks)
