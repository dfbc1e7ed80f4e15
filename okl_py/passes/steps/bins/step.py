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

from okl_py.diagnostics import Declined
from okl_py.machine.architecture import PORTABLE_SHARED_BYTES
from okl_py.passes.compilation import Site
from okl_py.passes.grouping.dealing import BATCH_TILES, Deal
from okl_py.passes.grouping.flat_loops import is_light_nest
from okl_py.passes.reduce.grid import reduce_across_grid
from okl_py.passes.reduce.joining import BlockJoin
from okl_py.passes.steps.bins.arrays import Kind, Scatter, Scatters, kind_of
from okl_py.passes.steps.bins.windows import Window, total_for
from okl_py.passes.steps.coarsen import Coarsen
from okl_py.passes.steps.step import OnOffStep, Proposal
from okl_py.plan import Remark, Schedule, Variant
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Space

_BYTES_FOR_UNKNOWN_LENGTHS = 16 * 1024
"""The arrays whose lengths are known only at the launch share so much. More would keep blocks off a multiprocessor."""
_UPDATES_PER_BIN = 2
"""A block takes tiles enough to make so many updates for each of its bins, which it must clear and deliver."""
_WAVES = 3
"""A launch has at most so many times the blocks that the largest card holds, so that it can even out their load."""
_FEWEST_BLOCKS = 256
"""With work for fewer blocks, the bins cost more in idle multiprocessors than they are sure to gain."""


class Bins(OnOffStep):
    name = "bins"
    is_modelled = False
    gains_on_any_gpu = True

    def choices(self) -> Sequence[bool]:
        """The model does not count what contended updates cost. The step has `proposals` instead."""
        self.check(True)
        raise Declined("only a contest can tell whether it gains")

    def proposals(self) -> Sequence[Proposal]:
        """A thread of a light nest also takes several tiles at a time, so that it has as many loads under way."""
        self.check(True)
        may_batch = is_light_nest(self.site) and not self._is_dealt_in_order and 0 not in self._own_axes
        batches = (BATCH_TILES, BATCH_TILES // 2, 1) if may_batch else (1,)
        return [Proposal({self.name: True, Coarsen.name: (batch, 1)}, self._safe_from()) for batch in batches]

    def _safe_from(self) -> int | None:
        """The count of tiles from which the bins are sure to gain. The variant's condition sees to unknown lengths."""
        site, machine, threads = self.site, self.site.target.machine, self.site.plan.most_threads or 1
        lengths = [self._scatters[kind].length for kind in self._rooms]
        before, after = (machine.resident_blocks(threads, 1, size) for size in (0, self._bytes))
        if site.variant.shared_bytes or self._own_axes or not all(lengths) or 2 * after < before:
            return None
        longest = max(int(length.value or 0) for length in lengths if length)
        return _FEWEST_BLOCKS * max(_UPDATES_PER_BIN * longest, threads) // (threads * self._trips)

    def check(self, setting: bool) -> None:
        site = self.site
        self.require_threads()
        if not any(isinstance(node, n.Atomic) and node.total is None for node in site.facts.definitions.notable):
            raise Declined("it scatters no updates")
        self.constant_block()
        self.require_structure()
        if node := site.facts.opaque_code:
            raise Declined(f"only the backend knows what '{node.span.text}' does, at {node.span.position}")
        if site.plan.schedule != Schedule():
            raise Declined("the nest has a schedule of its own")
        if site.target.emulates_threads:
            raise Declined("the target miscompiles barriers and @shared data")
        if not self._rooms:
            raise Declined("no array that it updates is known to be short enough for @shared memory")
        has_moved = any(site.plan.tiles[axis] is not self._written.plan.tiles[axis] for axis in self._own_axes)
        if has_moved or (self._own_axes and self._is_dealt_in_order):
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

    @cached_property
    def _rooms(self) -> dict[Kind, int]:
        """How many bins each array gets. Unless the step is forced, only an array with a `length` gets any."""
        free = PORTABLE_SHARED_BYTES - self.site.variant.shared_bytes
        rooms, unknown = {}, {}
        for kind, scatter in self._scatters.items():
            length = int(scatter.length.value or 0) if scatter.length else 0
            if 0 < length * self._bin_bytes(kind) <= free:
                rooms[kind], free = length, free - length * self._bin_bytes(kind)
            elif self.wanted() or (scatter.length and scatter.length.value is None):
                unknown[kind] = self._bin_bytes(kind)
        room = min(free, _BYTES_FOR_UNKNOWN_LENGTHS) // max(sum(unknown.values()), 1)
        return rooms | dict.fromkeys(unknown if room > 0 else (), room)

    def _bin_bytes(self, kind: Kind) -> int:
        return total_for(self._written, kind.place(build.ZERO), self._scatters[kind].updates).type.size

    @property
    def _bytes(self) -> int:
        return sum(room * self._bin_bytes(kind) for kind, room in self._rooms.items())

    @property
    def _trips(self) -> int:
        return max(1, *(self._scatters[kind].trips for kind in self._rooms))

    @property
    def _own_axes(self) -> set[int]:
        """The axes of the grid along which each tile has its own part of some array, and so must have its own block."""
        origins = [self._scatters[kind].origin for kind in self._rooms]
        outer = walk.parallel_loops([self._written.loop], n.Level.OUTER)
        return {loop.axis or 0 for loop in outer if loop.iterator in walk.symbols_in(*origins)}

    @property
    def _is_dealt_in_order(self) -> bool:
        """Whether the order of a floating-point `@reduce` has settled which tiles a block takes."""
        return bool(self.site.plan.ordered_groups and self.site.plan.ordered_groups.is_light)

    def rewrite(self, setting: bool) -> tuple[Variant, Remark]:
        windows = {kind: Window(self.site, kind, self._scatters[kind], room) for kind, room in self._rooms.items()}
        setup = (*self.site.plan.setup, *(each for window in windows.values() for each in window.setup))
        site = self.site.at(replace(self.site.variant, plan=replace(self.site.plan, setup=setup)))
        site = site.at(reduce_across_grid(site) if self._is_dealt_in_order else self._dealt(site, windows))

        groups = walk.parallel_loops([site.loop], n.Level.OUTER)
        origins = self._origins(groups, windows)
        updates = [node for node in site.facts.definitions.notable if isinstance(node, n.Atomic)]
        binned = {
            update: windows[kind].instead_of(update)
            for update in updates
            if (kind := kind_of(site.facts, update)) and kind in windows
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
        tests = [test for window in windows.values() for test in (*self._fills(window), *window.conditions())]
        variant = replace(site.variant, body=(nest,), condition=build.all_of(site.variant.condition, *tests))
        about = f"each block has {', and '.join(window.description for window in windows.values())}"
        about += ", if the arrays are apart" if any(self._scatters[kind].witnesses for kind in windows) else ""
        return variant, Remark(self.name, True, about, tuple(dict.fromkeys(update.span for update in binned)))

    @property
    def _updates(self) -> n.Expr:
        """A guess at how many updates a launch makes."""
        plan = self._written.plan
        return build.product(*plan.tiles, build.literal(min((plan.most_threads or 1) * self._trips, 2**20)))

    def _dealt(self, site: Site, windows: Mapping[Kind, Window]) -> Variant:
        """The variant with a block for each group of tiles. To later passes, the groups are its tiles."""
        machine, threads = site.target.machine, site.plan.most_threads or 1
        resident = machine.resident_blocks(threads, 1, site.variant.shared_bytes + self._bytes)
        longest = build.extreme("max", *(window.length for window in windows.values()))
        filled = build.divide_up(self._updates, build.multiply(build.literal(_UPDATES_PER_BIN), longest))
        most = build.extreme("min", filled, build.literal(_WAVES * machine.most_multiprocessors * resident))
        deal = Deal(site, most, self._own_axes)
        plan = replace(deal.plan, tiles=deal.plan.groups or (), groups=None)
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

    def _fills(self, window: Window) -> list[n.Expr]:
        """The host's test that a launch has updates enough for an unknown number of bins, unless the step is forced."""
        if self.wanted() or window.length.value is not None:
            return []
        fewest = build.product(window.wanted_length, build.literal(_UPDATES_PER_BIN * _FEWEST_BLOCKS))
        return [build.binary(">=", self._updates, fewest)]
