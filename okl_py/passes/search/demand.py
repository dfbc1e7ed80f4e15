"""Counts what one block would ask of a multiprocessor under some steps, from the counts of the nest as written.

Nothing here is fitted. The timings record these counts, so a new way of counting needs the collector's `--recount`.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable
from functools import cache
from typing import NamedTuple

from okl_py.analysis.uniformity import along
from okl_py.analysis.workload import Workload, workload
from okl_py.passes.compilation import Site
from okl_py.passes.search.recipe import Recipe, Rewriter
from okl_py.passes.search.waits import waits
from okl_py.passes.steps.effect import Effect
from okl_py.passes.steps.tensor_cores.pieces import ProductWork
from okl_py.passes.steps.tensor_cores.step import TensorCores
from okl_py.plan import Shape
from okl_py.tree import nodes as n

_TRANSACTIONS_PER_SHARED_FRAGMENT = 2
"""A fragment is one `double` for each lane."""


class Demand(NamedTuple):
    """What a block asks for under a recipe, whatever registers it gets."""

    # Its shape
    threads: int
    tiles: int
    copies: int
    """How many of its tiles each thread takes."""
    is_bounded: bool
    most_registers: int
    """How many registers a thread may take, for the block and its bound."""
    shared_bytes: int

    # The work of all its warps
    global_transactions: float
    shared_transactions: float
    global_fragments: float
    arithmetic_cycles: float
    bytes: float
    """The bytes of global memory that no other block touches."""
    scattered_bytes: float
    """The part of `bytes` whose addresses follow no pattern that we see."""
    serial_prefetches: int
    prefetched_bytes: int

    # What one of its threads does in turn
    waits: float
    """How many times in a row it waits for global memory."""
    barriers: float
    loads: float
    own_loads: float
    """The part of `loads` that other tiles do not make alike."""
    shared_loads: float
    doubles: float
    matrix_instructions: float
    waits_for_fragments: float
    """These two are for the block's busiest warp."""
    instructions: float
    """The length of its code, but for the products on the tensor cores."""

    # What that thread holds
    kept_words: int
    words_of_a_piece: int
    """The sums and the factors of a product on the tensor cores. It is zero if there is none."""

    @property
    def is_on_tensor_cores(self) -> bool:
        return self.words_of_a_piece > 0


class Demands:
    """Works out the demand of each effect on one nest, and remembers it."""

    def __init__(self, site: Site, rewriter: Rewriter) -> None:
        self._site, self._rewriter, self._machine = site, rewriter, site.target.machine
        self._block = site.plan.block or (1, 1, 1)
        self._tensor_cores = next(step for step in rewriter.steps if isinstance(step, TensorCores))
        self._workloads: dict[Hashable, Workload] = {}
        self._sums: dict[Hashable, dict[str, float]] = {}
        self._waits: dict[frozenset[n.Stmt], float] = {}
        self._products: dict[Hashable, ProductWork] = {}

    def threads(self, effect: Effect) -> int:
        return math.prod(self._block) * effect.tiles_side_by_side

    def most_registers(self, effect: Effect) -> int:
        return self._machine.registers_for(self._machine.warps_in(self.threads(effect)) * max(effect.min_blocks, 1))

    def instructions(self, effect: Effect) -> float:
        counted = self._workload(effect._replace(rewrites=()))
        return sum(_repeats(effect, who.differs) * work.code for who, work in counted.work.items())

    def of(self, effect: Effect) -> Demand:
        tiles = effect.tiles_per_block
        counted, sums, products = self._workload(effect), self._on_threads(effect), self._on_tensor_cores(effect)
        if effect.posted_updates not in self._waits:
            self._waits[effect.posted_updates] = waits(self._site.facts, effect.posted_updates)
        shared_bytes = sum(_repeats(effect, differs) * size for differs, size in counted.shared_bytes.items())
        return Demand(
            threads=self.threads(effect),
            tiles=tiles,
            copies=effect.copies,
            is_bounded=effect.min_blocks > 0,
            most_registers=self.most_registers(effect),
            shared_bytes=effect.tiles_side_by_side * shared_bytes + products.shared_bytes,
            global_transactions=sums["global_transactions"],
            shared_transactions=sums["shared_transactions"]
            + _TRANSACTIONS_PER_SHARED_FRAGMENT * products.shared_fragments,
            global_fragments=products.global_fragments,
            arithmetic_cycles=sums["arithmetic_cycles"] + products.cycles,
            bytes=sums["bytes"] + products.bytes,
            scattered_bytes=sums["scattered_bytes"],
            serial_prefetches=tiles * effect.serial_prefetches,
            prefetched_bytes=tiles * effect.prefetched_bytes,
            waits=self._waits[effect.posted_updates],
            barriers=counted.barriers + products.stops,
            loads=sums["loads"],
            own_loads=sums["own_loads"],
            shared_loads=sums["shared_loads"],
            doubles=sums["doubles"],
            matrix_instructions=products.busiest_instructions,
            waits_for_fragments=products.busiest_waits,
            instructions=sums["instructions"],
            kept_words=effect.copies * counted.kept_words,
            words_of_a_piece=products.registers,
        )

    def _workload(self, effect: Effect) -> Workload:
        """The counts of one tile, after the effect's rewrites, and less what the tensor cores take over."""
        if (key := (effect.rewrites, effect.on_tensor_cores)) not in self._workloads:
            site = self._site.at(self._rewriter.apply(Recipe(frozenset(effect.rewrites))).variant)
            step = TensorCores(site) if effect.rewrites else self._tensor_cores
            left_out = step.replaced_loops if effect.on_tensor_cores else ()
            self._workloads[key] = workload(self._machine, site.facts, self._block, left_out)
        return self._workloads[key]

    def _on_tensor_cores(self, effect: Effect) -> ProductWork:
        if not effect.on_tensor_cores:
            return ProductWork()
        if (key := (effect.tiles_side_by_side, effect.copies, effect.min_blocks)) not in self._products:
            self._products[key] = self._tensor_cores.work(effect)
        return self._products[key]

    def _on_threads(self, effect: Effect) -> dict[str, float]:
        """The sums over the nest's sets of threads, once the tiles are grouped."""
        key = effect.rewrites, effect.on_tensor_cores, effect.tiles_side_by_side, effect.tiles_per_thread
        if key in self._sums:
            return self._sums[key]
        sums = self._sums[key] = defaultdict[str, float](float)
        machine, packed, warp = self._machine, effect.tiles_side_by_side, self._machine.warp_threads
        for who, work in self._workload(effect).work.items():
            threads, repeats = math.prod(who.positions) * packed, _repeats(effect, who.differs)
            warps, halves = (_runs_with_work(who.positions, self._block, packed, size) for size in (warp, warp // 2))
            cycles = work.doubles * warp / machine.doubles_per_cycle + work.others / machine.registers.schedulers
            counts = {
                "global_transactions": work.global_transactions * halves / 2,
                "shared_transactions": work.shared_transactions * warps,
                "arithmetic_cycles": cycles * warps,
                "bytes": work.bytes * threads,
                "scattered_bytes": work.scattered_bytes * threads,
                "loads": work.loads,
                "own_loads": work.loads if who.differs else 0,
                "shared_loads": work.shared_loads,
                "doubles": work.doubles,
                "instructions": work.code,
            }
            for name, count in counts.items():
                sums[name] += repeats * count
        return sums


def _repeats(effect: Effect, differs: int) -> int:
    """How often a thread does something that differs along some axes of the grid."""
    factors = enumerate(effect.tiles_per_thread)
    return math.prod(factor for axis, factor in factors if differs & along(n.Level.OUTER, axis))


@cache
def _runs_with_work(positions: Shape, block: Shape, packed: int, size: int) -> int:
    """Cuts a block of `packed` tiles into runs of `size` threads, and counts those that have one of the positions."""
    (x, y, z), (wide, high, deep) = block, positions
    rows = [((tile * z + k) * y + j) * x for tile in range(packed) for k in range(deep) for j in range(high)]
    return len({run for row in rows for run in range(row // size, (row + wide - 1) // size + 1)}) if wide else 0
