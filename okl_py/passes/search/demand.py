"""Adds up what one tile would ask of a multiprocessor under some steps, from the counts of the nest as written."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import cache
from typing import NamedTuple

from okl_py.analysis.uniformity import along
from okl_py.analysis.workload import Workload, workload
from okl_py.machine.architecture import Architecture
from okl_py.passes.compilation import Site
from okl_py.passes.search import fits
from okl_py.passes.search.recipe import Recipe, Rewriter
from okl_py.passes.search.waits import waits
from okl_py.passes.steps.effect import Effect
from okl_py.passes.steps.tensor_cores.pieces import ProductWork
from okl_py.passes.steps.tensor_cores.step import TensorCores
from okl_py.plan import Shape
from okl_py.tree import nodes as n


class Demand(NamedTuple):
    """What a recipe asks for, whatever registers it gets. fits.py says what a pipe's and a block's own cycles are."""

    # For each tile
    global_transactions: float
    shared_transactions: float
    fragment_cycles: float
    """The cycles of the pipe for loads and stores that feed the tensor cores."""
    arithmetic_cycles: float
    bytes: float
    """The bytes of global memory that no other tile touches."""
    scattered_bytes: float
    """The part of `bytes` whose addresses follow no pattern that we see."""

    # For each block
    waits: float
    """How many times in a row it waits for global memory."""
    fixed_cycles: float
    """The part of its own time that does not depend on its registers."""
    load_cycles: float
    """The part of its own time that does."""
    shared_bytes: int

    # For remarks
    loads_per_operation: float
    busy_lanes: float
    """The share of the warps' lanes that have work."""


class Demands:
    """Works out the demand of each effect on one nest, and remembers it."""

    def __init__(self, site: Site, rewriter: Rewriter) -> None:
        self._site, self._rewriter, self._machine = site, rewriter, site.target.machine
        self._block = site.plan.block or (1, 1, 1)
        self._tensor_cores = next(step for step in rewriter.steps if isinstance(step, TensorCores))
        self._workloads: dict[Hashable, Workload] = {}
        self._waits: dict[frozenset[n.Stmt], float] = {}
        self._products: dict[Effect, ProductWork] = {}
        self._demands: dict[Effect, Demand] = {}

    def threads(self, effect: Effect) -> int:
        return math.prod(self._block) * effect.tiles_side_by_side

    def workload(self, effect: Effect) -> Workload:
        """The counts of one tile, after the effect's rewrites, and less what the tensor cores take over."""
        if (key := (effect.rewrites, effect.on_tensor_cores)) not in self._workloads:
            site = self._site.at(self._rewriter.apply(Recipe(frozenset(effect.rewrites))).variant)
            step = TensorCores(site) if effect.rewrites else self._tensor_cores
            left_out = {each.loop for each in step.legal_contractions} if effect.on_tensor_cores else ()
            self._workloads[key] = workload(self._machine, site.facts, self._block, left_out)
        return self._workloads[key]

    def instructions(self, effect: Effect) -> float:
        counted = self.workload(effect._replace(rewrites=()))
        return sum(_repeats(effect, who.differs) * work.code for who, work in counted.work.items())

    def products(self, effect: Effect) -> ProductWork:
        """What a block does on the tensor cores."""
        if effect not in self._products:
            self._products[effect] = self._tensor_cores.work(effect) if effect.on_tensor_cores else ProductWork()
        return self._products[effect]

    def of(self, effect: Effect) -> Demand:
        if (key := _essence(effect)) not in self._demands:
            self._demands[key] = self._add_up(effect)
        return self._demands[key]

    def correct(self, effect: Effect, shared_bytes: int) -> None:
        """Notes the real size of the shared memory, since padding and alignment are known only after the rewrite."""
        self._demands[_essence(effect)] = self.of(effect)._replace(shared_bytes=shared_bytes)

    def _waiting(self, posted: frozenset[n.Stmt]) -> float:
        if posted not in self._waits:
            self._waits[posted] = waits(self._site.facts, posted)
        return self._waits[posted]

    def _add_up(self, effect: Effect) -> Demand:
        counted, products, machine = self.workload(effect), self.products(effect), self._machine
        packed, tiles, warp = effect.tiles_side_by_side, effect.tiles_per_block, machine.warp_threads
        global_transactions = shared_transactions = arithmetic = own_bytes = scattered_bytes = 0.0
        load_cycles = loads = operations = lanes = 0.0
        fixed_cycles = self._stopping_cycles(effect, counted.barriers, products)
        for who, work in counted.work.items():
            repeats, threads = _repeats(effect, who.differs), math.prod(who.positions) * packed
            warps, half_warps = (
                _runs_with_work(who.positions, self._block, packed, size) for size in (warp, warp // 2)
            )
            global_transactions += repeats * work.global_transactions * half_warps / 2
            shared_transactions += repeats * work.shared_transactions * warps
            arithmetic += repeats * warps * _arithmetic_cycles(machine, work.doubles, work.others)
            own_bytes += repeats * work.bytes * threads
            scattered_bytes += repeats * work.scattered_bytes * threads
            fixed_cycles += repeats * work.doubles * fits.OWN_CYCLES_PER_DOUBLE_OPERATION
            per_load = fits.OWN_CYCLES_PER_LOAD_OF_A_TILE if who.differs else fits.OWN_CYCLES_PER_COMMON_LOAD
            load_cycles += repeats * work.loads * per_load
            loads += repeats * threads * (work.loads + work.shared_loads)
            operations += repeats * threads * (work.doubles + work.floats)
            lanes += repeats * warps * warp * (work.doubles + work.floats)
        shared_bytes = packed * sum(_repeats(effect, differs) * size for differs, size in counted.shared_bytes.items())
        fragment_cycles = (
            fits.PIPE_CYCLES_PER_GLOBAL_FRAGMENT * products.global_fragments
            + fits.PIPE_CYCLES_PER_SHARED_FRAGMENT * products.shared_fragments
            + fits.PIPE_CYCLES_PER_SUM * products.sums
        )
        loads += warp * (products.global_fragments + products.shared_fragments)
        return Demand(
            global_transactions=global_transactions / tiles,
            shared_transactions=shared_transactions / tiles,
            fragment_cycles=fragment_cycles / tiles,
            arithmetic_cycles=(arithmetic + products.cycles) / tiles,
            bytes=(own_bytes + products.bytes) / tiles,
            scattered_bytes=scattered_bytes / tiles,
            waits=self._waiting(effect.posted_updates),
            fixed_cycles=fixed_cycles,
            load_cycles=load_cycles,
            shared_bytes=shared_bytes + products.shared_bytes,
            loads_per_operation=loads / max(operations + products.multiply_adds, 1),
            busy_lanes=operations / lanes if lanes else 1,
        )

    def _stopping_cycles(self, effect: Effect, barriers: float, products: ProductWork) -> float:
        """A block's own time at its barriers, and while its busiest warp works on the tensor cores."""
        warps = fits.EXTRA_WARPS_AT_A_BARRIER + self._machine.warps_in(self.threads(effect))
        return fits.OWN_CYCLES_PER_WARP_AT_A_BARRIER * warps * (barriers + products.stops) + (
            fits.OWN_CYCLES_PER_PIECE * products.busiest_pieces
            + fits.OWN_CYCLES_PER_MATRIX_INSTRUCTION * products.busiest_instructions
            + fits.OWN_CYCLES_PER_WAIT_FOR_FRAGMENTS * products.busiest_waits
        )


def _essence(effect: Effect) -> Effect:
    """All that an effect's demand depends on. The bound matters only for how the warps share out a product."""
    return effect._replace(is_prefetched=False, min_blocks=effect.min_blocks if effect.on_tensor_cores else 0)


def _arithmetic_cycles(machine: Architecture, doubles: float, others: float) -> float:
    """The time of the arithmetic pipe for some instructions of one warp."""
    return doubles * machine.warp_threads / machine.doubles_per_cycle + others * fits.PIPE_CYCLES_PER_OTHER_INSTRUCTION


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
