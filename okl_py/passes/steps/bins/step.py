"""Gives each block bins of its own in `@shared` memory, for updates that many tiles scatter over one short array.

    for (i = 0; i < n; ++i; @tile(256, @outer, @inner)) @atomic counts[x[i] & 63] += 1;

becomes

    for (group = 0; group < groups; ++group; @outer) {
      @shared unsigned bins[64];
      the positions set the bins to zero;
      @barrier;
      for (each tile of the group)
        for (each i of the tile; @inner) @atomic bins[x[i] & 63] += 1;
      @barrier;
      for (bin = 0; bin < 64; ++bin; @inner) if (bins[bin]) @atomic counts[bin] += bins[bin];
    }

It is legal because the order of atomic updates is free, and nothing can tell that they arrive late (see arrays.py). An
element that no update changes is not touched, and an index that has no bin goes to the array at once.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from okl_py.analysis.sizes import shared_layout
from okl_py.diagnostics import Declined
from okl_py.machine.architecture import PORTABLE_SHARED_BYTES
from okl_py.passes.compilation import Site
from okl_py.passes.grouping.dealing import BATCH_TILES, Deal
from okl_py.passes.grouping.flat_loops import is_light_nest
from okl_py.passes.reduce.grid import reduce_across_grid
from okl_py.passes.reduce.joining import BlockJoin
from okl_py.passes.steps.bins.arrays import Kind, Scatter, Scatters, kind_of
from okl_py.passes.steps.bins.rooms import Rooms
from okl_py.passes.steps.bins.windows import Window
from okl_py.passes.steps.coarsen import Coarsen
from okl_py.passes.steps.step import Proposal, SearchedStep
from okl_py.plan import Remark, Schedule, Variant
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Space

_UPDATES_PER_BIN = 2
"""A block takes tiles enough to make so many updates for each of its bins, which it must clear and deliver."""
_WAVES = 3
"""A launch has at most so many times the blocks that the largest card holds, so that it can even out their load."""
_FEWEST_BLOCKS = 256
"""With work for fewer blocks, the bins cost more in idle multiprocessors than they are sure to gain."""


class Bins(SearchedStep[int]):
    """The setting is on or off, or the number of bins for each array whose length is not constant."""

    name = "bins"
    off = False
    is_modelled = False
    gains_on_any_gpu = True

    def wanted(self) -> int | None:
        return self.site.options.bins

    def choices(self) -> Sequence[int]:
        """The model does not count what contended updates cost. The step has `proposals` instead."""
        self.check(True)
        raise Declined("only timing could tell whether it gains")

    def proposals(self) -> Sequence[Proposal]:
        """A thread also takes several tiles at a time, so that it has as many loads under way."""
        self.check(True)
        rooms, batches = self._rooms(True), [1]
        if not (self._is_dealt_in_order or 0 in self._own_axes(rooms) or self._keeps_shared_data):
            batches = [BATCH_TILES, BATCH_TILES // 2, 1] if is_light_nest(self.site) else [1, BATCH_TILES // 2]

        def proposal(setting: int, batch: int, safe_from: int | None = None) -> Proposal:
            return Proposal({self.name: setting, Coarsen.name: (batch, 1)}, safe_from)

        if rooms.are_lengths_known:
            found = [proposal(True, batch, self._safe_from(rooms)) for batch in batches]
        else:
            found = [] if self._keeps_shared_data else [proposal(True, batches[0])]
        return [*found, proposal(rooms.boldest, batches[0])] if found and rooms.boldest else found

    def _safe_from(self, rooms: Rooms) -> int | None:
        """The count of tiles from which the bins are sure to gain. The variant's condition sees to open lengths."""
        machine, threads = self.site.target.machine, self.site.plan.most_threads or 1
        size_bytes = self.site.variant.shared_bytes + rooms.size_bytes
        before, after = (machine.resident_blocks(threads, 1, size) for size in (0, size_bytes))
        if self._keeps_shared_data or self._own_axes(rooms) or 2 * after < before or size_bytes > PORTABLE_SHARED_BYTES:
            return None
        return _FEWEST_BLOCKS * max(_UPDATES_PER_BIN * rooms.longest_constant, threads) // (threads * rooms.trips)

    def require_suitable_nest(self) -> None:
        """Declines a nest that can have no bins for any array. The obstacle that has a remedy comes last."""
        site = self.site
        self.require_threads()
        if not any(isinstance(node, n.Atomic) and node.total is None for node in site.facts.definitions.notable):
            raise Declined("it scatters no updates with @atomic or @reduce")
        self.require_structure()
        if node := site.facts.opaque_code:
            raise Declined(f"only the backend knows what '{node.span.text}' does, at {node.span.position}")
        if site.plan.schedule != Schedule():
            raise Declined("the nest has a schedule of its own")
        if site.target.emulates_threads:
            raise Declined("the target miscompiles barriers and @shared data")
        self.constant_block()

    def check(self, setting: int) -> None:
        site = self.site
        self.require_suitable_nest()
        if not (rooms := self._rooms(setting)).bins:
            raise Declined("no array that it updates is short enough for @shared memory")
        own_axes = self._own_axes(rooms)
        has_moved = any(site.plan.tiles[axis] is not self._written.plan.tiles[axis] for axis in own_axes)
        if has_moved or (own_axes and self._is_dealt_in_order):
            raise Declined("the tiles of one block would update different parts of the array")

    @cached_property
    def _written(self) -> Site:
        """What is legal follows from the nest as written, whose meaning the earlier steps have kept."""
        return self.site.at(self.site.nest.variants[0])

    @cached_property
    def _scatters(self) -> Mapping[Kind, Scatter]:
        scatters = Scatters(self._written)
        if not scatters.found:
            raise Declined("; ".join(scatters.reasons) or "it scatters no updates over an array in global memory")
        return scatters.found

    def _rooms(self, setting: int) -> Rooms:
        return Rooms(self.site, self._scatters, setting, is_forced=bool(self.wanted()))

    def _own_axes(self, rooms: Rooms) -> set[int]:
        """The axes of the grid along which each tile has its own part of some array, and so must have its own block."""
        origins = [self._scatters[kind].origin for kind in rooms.bins]
        outer = walk.parallel_loops([self._written.loop], n.Level.OUTER)
        return {loop.axis or 0 for loop in outer if loop.iterator in walk.symbols_in(*origins)}

    @property
    def _keeps_shared_data(self) -> bool:
        """Whether the source has `@shared` data. Such a nest is likely to spend its time on more than the updates."""
        return bool(shared_layout(self.site.variant.body)[0].keys() - set(self.site.plan.join_arrays))

    @property
    def _is_dealt_in_order(self) -> bool:
        """Whether the order of a floating-point `@reduce` has settled which tiles a block takes."""
        return bool(self.site.plan.ordered_groups and self.site.plan.ordered_groups.is_light)

    def rewrite(self, setting: int) -> tuple[Variant, Remark]:
        rooms = self._rooms(setting)
        windows = {kind: Window(self.site, kind, self._scatters[kind], room) for kind, room in rooms.bins.items()}
        setup = (*self.site.plan.setup, *(each for window in windows.values() for each in window.setup))
        site = self.site.at(replace(self.site.variant, plan=replace(self.site.plan, setup=setup)))
        site = site.at(self._dealt(site, rooms, windows))

        groups = walk.parallel_loops([site.loop], n.Level.OUTER)
        origins = self._origins(groups, windows)
        updates = [node for node in site.facts.definitions.notable if isinstance(node, n.Atomic)]
        binned = {
            update: windows[kind].instead_of(update)
            for update in updates
            if (kind := kind_of(site.facts, update)) and kind in windows and self._scatters[kind].has_copy(update)
        }
        join, span = BlockJoin(site), site.plan.span
        barrier = n.Barrier(span, "block", frozenset({Space.SHARED, Space.GLOBAL}), "the whole block fills the bins")
        work = (
            *origins,
            *(n.Declare(span, window.bins) for window in windows.values()),
            *join.everywhere(lambda lane: [window.cleared(lane) for window in windows.values()]),
            barrier,
            *walk.rewrite_body(groups[-1].body, walk.replacing(binned)),
            barrier,
            *join.everywhere(lambda lane: [window.delivered(lane) for window in windows.values()]),
        )
        nest = walk.rewrite(site.loop, walk.replacing({groups[-1]: walk.with_body(groups[-1], work)}))
        tests = [test for window in windows.values() for test in (*self._fills(rooms, window), *window.conditions())]
        variant = replace(site.variant, body=(nest,), condition=build.all_of(site.variant.condition, *tests))
        about = f"each block has {', and '.join(window.description for window in windows.values())}"
        about += ", if the arrays are apart" if any(self._scatters[kind].witnesses for kind in windows) else ""
        return variant, Remark(self.name, True, about, tuple(dict.fromkeys(update.span for update in binned)))

    def _updates(self, rooms: Rooms) -> n.Expr:
        """A guess at how many updates a launch makes."""
        plan = self._written.plan
        return build.product(*plan.tiles, build.literal(min((plan.most_threads or 1) * rooms.trips, 2**20)))

    def _dealt(self, site: Site, rooms: Rooms, windows: Mapping[Kind, Window]) -> Variant:
        """The variant with a block for each group of tiles. The nest's reductions get the same groups if they can."""
        if self._is_dealt_in_order:
            return reduce_across_grid(site)
        machine, threads = site.target.machine, site.plan.most_threads or 1
        resident = max(machine.resident_blocks(threads, 1, site.variant.shared_bytes + rooms.size_bytes), 1)
        longest = build.extreme("max", *(window.length for window in windows.values()))
        filled = build.divide_up(self._updates(rooms), build.multiply(build.literal(_UPDATES_PER_BIN), longest))
        most = build.extreme("min", filled, build.literal(_WAVES * machine.most_multiprocessors * resident))
        deal = Deal(site, most, self._own_axes(rooms))
        if site.plan.grid_totals and not site.plan.ordered_groups:
            return reduce_across_grid(site, deal)
        plan = replace(deal.plan, tiles=deal.plan.groups or (), groups=None)  # To later passes, the groups are tiles.
        return replace(site.variant, plan=plan, body=(deal.over_groups(deal.over_tiles(site.loop)),))

    def _origins(self, groups: Sequence[n.ParallelLoop], windows: Mapping[Kind, Window]) -> n.Body:
        """Define where a block's bins begin. On an axis that decides this, the block's number is its tile's."""
        numbers = {loop.axis: build.variable(loop.iterator) for loop in groups}
        iterators = {
            loop.iterator: build.converted(
                loops.iterator_at(loop, numbers.get(loop.axis, build.ZERO)), loop.iterator.type
            )
            for loop in walk.parallel_loops([self._written.loop], n.Level.OUTER)
        }
        definitions = tuple(each for window in windows.values() for each in window.origin_definition)
        return walk.rewrite_body(definitions, walk.substituting(iterators))

    def _fills(self, rooms: Rooms, window: Window) -> list[n.Expr]:
        """The host's test that a launch has updates enough for an unknown number of bins, unless the step is forced."""
        if self.wanted() or window.length.value is not None:
            return []
        fewest = build.product(window.wanted_length, build.literal(_UPDATES_PER_BIN * _FEWEST_BLOCKS))
        return [build.binary(">=", self._updates(rooms), fewest)]
