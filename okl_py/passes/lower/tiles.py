"""Lowers `@outer` loops: to the blocks of a grid, or on a CPU to loops that threads share out.

    for (int g = 0; g < n; g += 4; @outer) work

becomes, on a GPU and on a CPU,

    const int g = 4 * blockIdx.x; work
    for (int tile_x = 0; tile_x < tiles_x; ++tile_x) { const int g = 4 * tile_x; work }
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.passes.compilation import Site
from okl_py.passes.lower.grid import Grid
from okl_py.passes.lower.tile_order import ScheduledGrid, is_scheduled
from okl_py.passes.positions import at_positions
from okl_py.plan import Nest
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n


def lower_tiles(site: Site) -> Nest:
    lower = _as_blocks if site.target.threads else _as_loops
    variants = []
    for variant in site.nest.variants:
        grid = _grid(site.at(variant))
        launch = build.when(variant.condition, grid.on_host()) if variant.follows else grid.on_host()
        variants.append(replace(variant, body=lower(site.at(variant), grid), launch=launch))
    return replace(site.nest, variants=tuple(variants))


def _grid(site: Site) -> Grid:
    return (ScheduledGrid if is_scheduled(site.plan) else Grid)(site.variant.symbol, site.plan, site.target)


def _as_blocks(site: Site, grid: Grid) -> n.Body:
    body = at_positions(site.plan, site.variant.body, n.Level.OUTER, dict(enumerate(grid.positions)))
    if site.plan.schedule.cooperative and site.plan.shared_bytes:
        # A peer's shared memory exists only while that block runs.
        meet = n.Barrier(site.plan.span, "cluster", reason="peers may use this block's @shared memory")
        body = (meet, *body, meet)
    return grid.on_device(body)


def _as_loops(site: Site, grid: Grid) -> n.Body:
    tiles, loop = grid.tiles, site.loop
    axes = list(dict.fromkeys(each.axis or 0 for each in walk.parallel_loops([loop], n.Level.OUTER)))
    counters = [
        n.Symbol(f"tile_{name}", loops.position_type(count)) for name, count in zip(loops.AXES, tiles, strict=True)
    ]
    body = at_positions(site.plan, (loop,), n.Level.OUTER, dict(enumerate(map(build.variable, counters))))
    for axis in reversed(axes[1:]):
        body = (build.counted(counters[axis], tiles[axis], body, loop.span),)
    pragma = f"omp parallel for collapse({len(axes)})" if len(axes) > 1 else "omp parallel for"
    pragmas = [pragma] if site.target.concurrent_tiles else []
    outermost = build.counted(counters[axes[0]], tiles[axes[0]], body, loop.span, *pragmas)
    return *site.variant.body[:-1], outermost, *site.variant.epilogue
