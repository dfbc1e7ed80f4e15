"""Folds the totals that the groups of a launch have stored, and combines each result into its place.

A GPU does that in one more launch, of one block. More totals than one block can fold quickly are first folded to 4096
by a launch of their own. A CPU makes the same folds in loops, once its threads are done.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from okl_py.passes.compilation import Site
from okl_py.passes.reduce import folding
from okl_py.passes.reduce.folding import BLOCK_WIDTH, GRID_WIDTH, LAST_WIDTH, Row
from okl_py.passes.reduce.joining import BlockJoin
from okl_py.passes.reduce.totals import Total, declarations
from okl_py.passes.views import buffer_of
from okl_py.plan import LaunchPlan, OrderedGroups, Variant
from okl_py.tree import build, loops, ranges, updates
from okl_py.tree import nodes as n
from okl_py.tree.types import DOUBLE, Array

_FOLDING_THREADS = 64
"""The block of the first fold is small, so that many multiprocessors share its loads."""
_MOST_STACK_BYTES = 64 * 1024
"""A CPU keeps the totals on its stack if they cannot take more."""


def stored_rows(site: Site) -> list[Row]:
    """The memory for each floating-point `@reduce`, with an item for each group. They are the first `grid_totals`."""
    if (groups := site.plan.ordered_groups) is None:
        return []

    def items(row: int) -> Callable[[n.Expr], n.Expr]:
        start = build.multiply(build.literal(row), groups.count) if row else build.ZERO
        return lambda group: build.index(build.variable(groups.totals), build.add(start, group))

    ordered = [each for each in site.plan.grid_totals if updates.is_ordered(each.updates[0])]
    return [Row(Total(site, reduction), items(row)) for row, reduction in enumerate(ordered)]


def with_epilogue(site: Site) -> Variant:
    """A CPU's variant, with the memory for its totals, and the code that folds them after all the tiles."""
    groups, rows, span = _groups(site), stored_rows(site), site.plan.span
    most_cells = len(rows) * min(groups.most, ranges.of(groups.count)[1])
    owner: n.Stmt
    if most_cells * DOUBLE.size <= _MOST_STACK_BYTES:
        array = n.Symbol("totals_memory", Array(DOUBLE, most_cells))
        owner, address = n.Declare(span, array), build.variable(array)
    else:
        owner, data = buffer_of(groups.totals, build.product(groups.count, build.literal(len(rows) * DOUBLE.size)))
        address = build.cast(data, groups.totals.type)
    body = owner, n.Declare(span, groups.totals, address), *site.variant.body
    return replace(site.variant, body=body, epilogue=_in_loops(rows, groups))


def finishing_launches(first: Site) -> list[Variant]:
    """The device kernels that follow whichever variant of a nest has run. `first` is the nest as written."""
    groups, about = _groups(first), "runs after the nest, and adds up its totals in a fixed order"
    if first.target.emulates_threads:
        site = _follower(first, "finish", 1, 1, about)
        return [_with_block(site, loops.at_first_position(_in_loops(stored_rows(site), groups), [0], site.plan.span))]
    site = _follower(first, "finish", 1, BLOCK_WIDTH, about)
    join, rows = BlockJoin(site), stored_rows(site)
    totals, count = [row.total for row in rows], folding.shortened(groups.count, GRID_WIDTH)

    def gather(position: n.Expr) -> n.Body:
        body, values = folding.fold_one(rows, count, BLOCK_WIDTH, position)
        return *body, *(build.assign(total.own, value) for total, value in zip(totals, values, strict=True))

    joined = join.joined(totals, lambda total, value: total.delivered(value, atomically=False))
    finish = _with_block(site, (*join.declarations(), *declarations(totals), *join.everywhere(gather), *joined))
    return [_first_fold(first, groups), finish] if _may_exceed(groups, GRID_WIDTH) else [finish]


def _first_fold(first: Site, groups: OrderedGroups) -> Variant:
    about = f"runs after a launch of more than {GRID_WIDTH} tiles, and folds their totals to so many"
    site = _follower(first, "fold", GRID_WIDTH // _FOLDING_THREADS, _FOLDING_THREADS, about)

    def fold(position: n.Expr) -> n.Body:
        before = build.multiply(build.literal(_FOLDING_THREADS), build.variable(site.loop.iterator))
        definition, item = build.define("item", build.add(before, position))
        return definition, *folding.fold_one_in_place(stored_rows(site), groups.count, GRID_WIDTH, item)

    condition = build.binary(">", groups.count, build.literal(GRID_WIDTH))
    return replace(_with_block(site, BlockJoin(site).everywhere(fold)), condition=condition)


def _in_loops(rows: Sequence[Row], groups: OrderedGroups) -> n.Body:
    widths = [width for width in (GRID_WIDTH, BLOCK_WIDTH, LAST_WIDTH) if _may_exceed(groups, width)]
    body, values = folding.fold_in_loops(rows, groups.count, widths)
    for row, value in zip(rows, values, strict=True):
        body += row.total.delivered(value, atomically=False)
    return body


def _may_exceed(groups: OrderedGroups, count: int) -> bool:
    return min(groups.most, ranges.of(groups.count)[1]) > count


def _groups(site: Site) -> OrderedGroups:
    assert site.plan.ordered_groups is not None
    return site.plan.ordered_groups


def _follower(first: Site, suffix: str, blocks: int, threads: int, about: str) -> Site:
    """The site of a variant that follows a nest, whose blocks as yet do nothing."""
    nest, span = first.plan, first.plan.span
    tiles, extents = ((build.literal(size), build.ONE, build.ONE) for size in (blocks, threads))
    plan = LaunchPlan(
        nest.kernel, nest.index, span, nest.setup, tiles, extents, block=(threads, 1, 1), exact=nest.exact,
        one_thread=nest.one_thread if threads == 1 else "", grid_totals=nest.grid_totals,
        ordered_groups=nest.ordered_groups,
    )  # fmt: skip
    name = "block" if blocks > 1 else ""
    shell = loops.over(n.Level.OUTER, 0, name, tiles[0], loops.at_first_position((), [0], span), span)
    return first.at(Variant(f"{nest.symbol}_{suffix}", plan, (shell,), about, follows=True))


def _with_block(site: Site, body: n.Body) -> Variant:
    return replace(site.variant, plan=replace(site.plan, grid_totals=()), body=(replace(site.loop, body=body),))
