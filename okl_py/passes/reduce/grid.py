"""Turns the updates that have one place for the whole nest into running totals, and one update for a group of tiles.

    for (e = 0; e < n; ++e; @outer)
      for (t = 0; t < 32; ++t; @inner) @reduce *dot += x[32 * e + t];

becomes

    for (group = 0; group < groups; ++group; @outer) {
      @exclusive double partial = 0;
      for (each tile e of the group)
        for (t = 0; t < 32; ++t; @inner) partial += x[32 * e + t];
      the positions join their totals (see joining.py);
      the first position does totals[group] = partial;
    }

and a finish, which folds `totals` and updates `*dot` (see finishing.py). Only a floating-point `@reduce` needs that.
For integers and for `@atomic`, each group updates the place atomically instead. finding.py says why an update may be
put off.

Every variant leaves the same `totals`, since ordering.py has settled the groups. No step regroups a light nest.
The tiles of any other nest have made their own joins, and a variant whose blocks take several tiles runs only where
each group is one tile. It stores a tile's total just where the nest as written would.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.passes.compilation import Compilation, Site
from okl_py.passes.grouping.dealing import Deal
from okl_py.passes.reduce.finishing import finishing_launches, stored_rows, with_epilogue
from okl_py.passes.reduce.joining import BlockJoin
from okl_py.passes.reduce.totals import Total, declarations, into_numbered_totals
from okl_py.plan import CompiledKernel, Nest, Variant
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Space


def reduce_across_grids(compilation: Compilation, kernel: CompiledKernel) -> CompiledKernel:
    """On a GPU, the finish of the nest as written follows all its variants, and those of its specialised copy."""
    nests: list[Nest] = []
    for nest in kernel.nests:
        sites = [Site(compilation, kernel, nest, variant) for variant in nest.variants]
        variants = list(map(reduce_across_grid, sites))
        first = sites[0]
        if first.plan.ordered_groups and compilation.target.threads and first.variant.symbol == first.plan.symbol:
            variants += finishing_launches(first)
        nests.append(replace(nest, variants=tuple(variants)))
    return replace(kernel, nests=tuple(nests))


def reduce_across_grid(site: Site, deal: Deal | None = None) -> Variant:
    """One variant. A step that must see the groups may call this itself, which leaves nothing for the pass to do.

    If the order of the terms is free, that step may also say how to `deal` the tiles.
    """
    if not site.plan.grid_totals:
        return site.variant
    groups = site.plan.ordered_groups
    variant = _with_stores(site) if groups and groups.tiles != site.plan.tiles else _in_groups(site, deal or Deal(site))
    variant = with_epilogue(site.at(variant)) if groups and not site.target.threads else variant
    return replace(variant, plan=replace(variant.plan, grid_totals=(), join_arrays=(), reserved_shared_bytes=0))


def _with_stores(site: Site) -> Variant:
    """A variant whose tiles a step has grouped, with a store in the place of the update that ends each tile."""
    rows = stored_rows(site)

    def stored(node: n.Node) -> n.Node | None:
        if isinstance(node, n.Atomic) and node.total is not None and node.group:
            return build.assign(rows[node.total].at(node.group), node.operand)
        return None

    return site.with_body(*walk.rewrite_body(site.variant.body, stored))


def _in_groups(site: Site, deal: Deal) -> Variant:
    """The variant, with a block for each group of tiles."""
    groups, rows = site.plan.ordered_groups, stored_rows(site)
    is_spread = groups is None or groups.is_light
    totals = [Total(site, reduction, is_spread) for reduction in site.plan.grid_totals]
    cells = {total: row.at(deal.number) for total, row in zip(totals, rows, strict=False)}

    def deliver(total: Total, value: n.Expr) -> n.Body:
        return (build.assign(cells[total], value),) if total in cells else total.delivered(value, atomically=True)

    # Each tile ends in a barrier if it has joins, so their arrays can move out of the tile and serve this join too.
    own = [s for s in site.loop.body if isinstance(s, n.Declare) and s.symbol in site.plan.join_arrays and is_spread]
    join = BlockJoin(site, [declaration.symbol for declaration in own])
    tiles = deal.over_tiles(walk.with_body(site.loop, tuple(s for s in site.loop.body if s not in own)))
    fences = [Space.GLOBAL] if len(cells) < len(totals) else []
    work = *declarations(totals), *into_numbered_totals(tiles, totals), *join.joined(totals, deliver, *fences)
    nest = deal.over_groups(work)
    return replace(site.variant, plan=deal.plan, body=(walk.with_body(nest, (*join.declarations(), *nest.body)),))
