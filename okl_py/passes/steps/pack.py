"""Packing puts several tiles side by side in one block, so that a tile of 35 positions does not idle 29 of 64 lanes.

    for (e = 0; e < n; ++e; @outer) {
      @shared double s[35];
      for (t = 0; t < 35; ++t; @inner) s[t] = u[35 * e + t];
      @barrier;
      for (t = 0; t < 35; ++t; @inner) v[35 * e + t] = s[34 - t];
    }

becomes, with `pack: 7` and `e` standing for `7 * pack + slot`,

    for (pack = 0; pack < (n + 6) / 7; ++pack; @outer) {
      @shared double s[7][36];
      for (slot = 0; slot < 7; ++slot; @inner)
        if (e < n) for (t = 0; t < 35; ++t; @inner) s[slot][t] = u[35 * e + t];
      @barrier;
      for (slot = 0; slot < 7; ++slot; @inner)
        if (e < n) for (t = 0; t < 35; ++t; @inner) v[35 * e + t] = s[slot][34 - t];
    }

It is legal because tiles are independent, and each keeps `@shared` data of its own. A tile's barriers become the
whole block's, which only makes it wait for more threads. Fission takes them out from under whatever differs between
the tiles, so that every thread reaches them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from okl_py.diagnostics import Declined
from okl_py.machine.architecture import Architecture
from okl_py.passes.cutting.cut import cut_at_barriers
from okl_py.passes.cutting.structure import Inseparable
from okl_py.passes.grouping import grids
from okl_py.passes.grouping.copies import array_of_copies, one_copy, without_shared
from okl_py.passes.grouping.groups import Group, limit_for
from okl_py.passes.positions import at_positions
from okl_py.passes.steps.effect import Effect, Estimates
from okl_py.passes.steps.grouping_step import GroupingStep
from okl_py.passes.steps.step import Concern
from okl_py.plan import Remark, Shape, Variant
from okl_py.shapes import PORTABLE_BLOCK_THREADS, describe
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT

_MOST_THREADS = 512
"""Larger blocks are legal, but leave the compiler too few registers to be worth a thought."""
_MOST_TILES = 32
_MOST_POSITIONS_ON_A_CPU = 2**13
_WIDEST_WARP_THREADS = 64


def for_lanes(machine: Architecture, threads: int) -> list[int]:
    """The counts of tiles, each of so many threads, that are worth trying for the sake of fuller warps.

    A count qualifies if it uses more of its lanes than any smaller one, or hardly fewer in a block that is still small.
    """
    found, best = [], 0.0
    for count in range(1, min(_MOST_THREADS // threads, _MOST_TILES) + 1):
        lanes = threads * count / (machine.warps_in(threads * count) * machine.warp_threads)
        if lanes > best + 0.01 or (lanes >= best - 0.02 and threads * count <= _MOST_THREADS // 2):
            found.append(count)
        best = max(best, lanes)
    return found or [1]


def for_columns(machine: Architecture, threads: int) -> list[int]:
    """The counts of tiles that are worth trying on tensor cores, where each tile gives a product more columns."""
    return [
        count
        for count in (1, 2, 3, 4, 6, 7, 8, 12, 16, 24, 32)
        if (count - 1) * threads <= _MOST_THREADS + machine.warp_threads
    ]


class Pack(GroupingStep[int]):
    """The setting is the number of tiles in a block."""

    name = "pack"
    off = 1
    concern = Concern.GROUPING

    def wanted(self) -> int | None:
        return self.integers(self.site.options.pack)[0] or None

    def choices(self) -> Sequence[int]:
        threads = self.site.plan.most_threads or _MOST_THREADS
        return sorted({*for_lanes(self.site.target.machine, threads), *for_columns(self.site.target.machine, threads)})

    def effect(self, setting: int, before: Effect) -> Effect:
        return before._replace(tiles_side_by_side=setting)

    def worth_weighing(self, settings: Sequence[int], before: Effect, estimates: Estimates) -> Sequence[int]:
        useful = (for_columns if before.on_tensor_cores else for_lanes)(
            self.site.target.machine, estimates.threads(before)
        )
        counts = (each for each in settings if each == self.off or each in useful)
        return list(takewhile(lambda each: estimates.most_blocks(self.effect(each, before)), counts))

    def check(self, setting: int) -> None:
        site, (axis, block) = self.site, self._packed(setting)
        super().check(setting)
        if site.plan.extents[axis].value != 1 and not site.runs_threads:
            raise Declined("its @inner loops take all three axes")
        limits = site.target.block_axis_limits or (PORTABLE_BLOCK_THREADS,) * 3
        is_large = math.prod(block) > (site.target.block_limit or PORTABLE_BLOCK_THREADS) or block[axis] > limits[axis]
        if is_large if site.target.threads else math.prod(block) > _MOST_POSITIONS_ON_A_CPU:
            raise Declined(f"a block of {describe(block)} is above the backend's limit")
        if math.prod(block) // setting % _WIDEST_WARP_THREADS and self.may_count_on_warps():
            raise Declined("it orders its threads itself, and may count on which of them share a warp")

    def _packed(self, setting: int) -> tuple[int, Shape]:
        """The axis of the block that the tiles are to lie along, and the packed block."""
        block = self.constant_block()
        axis = min(max((axis + 1 for axis in range(3) if block[axis] > 1), default=0), 2)
        return axis, tuple(size * setting if at == axis else size for at, size in enumerate(block))

    def rewrite(self, setting: int) -> tuple[Variant, Remark]:
        site, (axis, block) = self.site, self._packed(setting)
        tiles, body = grids.one_tile(site)
        along, count, depth = min(tiles), site.plan.tiles[min(tiles)], build.literal(block[axis] // setting)
        plan = grids.in_groups(site.plan, {along: setting}, "packs")
        plan = replace(plan, block=block, extents=tuple(map(build.literal, block)))

        slots = loops.over(n.Level.INNER, axis, "slot", plan.extents[axis], (), plan.span)
        slot, pack = build.variable(slots.iterator), n.Symbol("pack", INT)
        member, within = slot, build.ZERO
        if depth.value != 1:  # The tile uses all three axes, so it shares the last with the slots.
            member, within = build.binary("/", slot, depth), build.binary("%", slot, depth)
        shared, body = without_shared(at_positions(site.plan, body, n.Level.INNER, {axis: within}))
        copies = {symbol: array_of_copies(symbol, [setting]) for symbol in shared}
        uses = {symbol: one_copy(copy, [member]) for symbol, copy in copies.items()}
        body = walk.map_statements(
            walk.rewrite_body(body, walk.substituting(uses)), lambda s: (_without_axis(axis, s),)
        )

        group = Group(build.multiply(build.variable(pack), build.literal(setting)), setting, limit_for(count, setting))
        body = build.when(group.exists(build.variable(tiles[along])), body, plan.span)
        slots = replace(slots, body=(n.Declare(plan.span, tiles[along], group.member(member)), *body))
        declarations = [n.Declare(copy.span, copy) for copy in copies.values()]
        body = grids.over_grid(plan, tiles | {along: pack}, (*declarations, slots))
        packed = replace(site.variant, plan=plan, body=body)
        try:
            packed = cut_at_barriers(site.at(packed)) if walk.holds_barrier(slots) else packed
        except Inseparable as obstacle:
            raise Declined(f"its barriers cannot pass the code at {obstacle.statement.span.position}") from None
        return packed, Remark(self.name, True, f"{setting} tiles run side by side, in a block of {describe(block)}")


def _without_axis(axis: int, statement: n.Stmt) -> n.Stmt:
    """A declaration that is now inside the loop of an axis has no need of a value for each position on it."""
    if isinstance(statement, n.Declare) and statement.axes:
        return replace(statement, axes=tuple(each for each in statement.axes if each != axis))
    return statement
