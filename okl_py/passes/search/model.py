"""The cost model: how many cycles of a multiprocessor one tile takes, under the effect of some steps.

Three pipes can be full: loads and stores, arithmetic, and memory. Besides, a block takes some time however empty
they are, which other blocks hide. The more blocks there are to take turns, the closer the time comes to the greatest
of the four, and the fewer, to their sum. demand.py counts what a tile asks for, and fits.py says what each thing costs.
"""

from __future__ import annotations

import math

from okl_py.machine.architecture import PORTABLE_SHARED_BYTES, Usage
from okl_py.passes.compilation import Site
from okl_py.passes.search import fits
from okl_py.passes.search.demand import Demands
from okl_py.passes.search.recipe import Rewriter
from okl_py.passes.search.registers import Registers, RegistersBesideProducts
from okl_py.passes.steps.effect import Effect


class Model:
    """The model for one nest. To the steps it is an `Estimates`."""

    def __init__(self, site: Site, rewriter: Rewriter) -> None:
        self._machine = machine = site.target.machine
        self._demands = Demands(site, rewriter)
        self._on_threads = Registers(self._demands, machine)
        self._beside_products = RegistersBesideProducts(self._demands, machine)
        # Printed source may be compiled for any GPU, so only a build counts on this one's shared memory.
        portable = site.target.static_shared_limit or PORTABLE_SHARED_BYTES
        room = machine.most_shared_bytes if site.compilation.measure else portable
        self.most_shared_bytes = max(room, site.variant.shared_bytes)

    def threads(self, effect: Effect) -> int:
        return self._demands.threads(effect)

    def instructions(self, effect: Effect) -> float:
        return self._demands.instructions(effect)

    def most_registers(self, effect: Effect) -> int:
        return self._registers(effect).most(effect)

    def needed_registers(self, effect: Effect) -> float:
        return self._registers(effect).needed(effect.copies)

    def estimated_usage(self, effect: Effect) -> Usage:
        return self._registers(effect).estimate(effect)

    def resident_blocks(self, effect: Effect, registers: int) -> int:
        shared_bytes = self._demands.of(effect).shared_bytes
        if shared_bytes > self.most_shared_bytes:
            return 0
        return self._machine.resident_blocks(self.threads(effect), registers, shared_bytes)

    def tiles_in_a_wave(self, effect: Effect, registers: int) -> int:
        """How many tiles the largest card of the architecture works on at a time."""
        return self._machine.most_multiprocessors * self.resident_blocks(effect, registers) * effect.tiles_per_block

    def learn(self, effect: Effect, shared_bytes: int, usage: Usage) -> None:
        """Takes in what a variant really needs, which improves the estimates for those like it."""
        self._demands.correct(effect, shared_bytes)
        self._on_threads.learn(effect, usage)
        self._beside_products.learn(effect, usage)

    def time(self, effect: Effect, usage: Usage) -> float:
        """The cycles for one tile, which are infinite if no block fits."""
        if not (blocks := self.resident_blocks(effect, usage.registers)):
            return math.inf
        fit, pipes = _fit(effect), self._cycles(effect, usage, blocks).values()
        if blocks > 1:
            exponent = fit.overlap_exponent + fits.OVERLAP_PER_DOUBLING_OF_BLOCKS * math.log2(blocks)
        else:
            exponent = fit.overlap_exponent + fit.drift * math.log2(effect.tiles_side_by_side)
        overlapped: float = sum(cycles**exponent for cycles in pipes) ** (1 / exponent)
        return (
            overlapped * math.pow(self._imbalance(effect), fit.imbalance_exponent) * self._risk(effect, usage, blocks)
        )

    def describe(self, effect: Effect, usage: Usage) -> str:
        demand, blocks = self._demands.of(effect), self.resident_blocks(effect, usage.registers)
        cycles = self._cycles(effect, usage, max(blocks, 1))
        spills = f" and {usage.spill_bytes} bytes spilled" if usage.spill_bytes else ""
        return (
            f"{demand.loads_per_operation:.2f} loads for each multiply-add, {demand.busy_lanes:.0%} of the lanes, "
            f"{demand.shared_bytes} shared bytes, {usage.registers} registers{spills}, "
            f"limited by {max(cycles, key=cycles.__getitem__)}"
        )

    def _registers(self, effect: Effect) -> Registers:
        return self._beside_products if effect.on_tensor_cores else self._on_threads

    def _imbalance(self, effect: Effect) -> float:
        """The warps of a block's busiest scheduler, over the mean."""
        warps, schedulers = self._machine.warps_in(self.threads(effect)), self._machine.registers.schedulers
        return -(-warps // schedulers) * schedulers / warps if warps > schedulers else 1

    def _risk(self, effect: Effect, usage: Usage, blocks: int) -> float:
        """A factor for what the counts do not show: large groups idle in the last wave, and strain the compiler."""
        fit, demand = _fit(effect), self._demands.of(effect)
        resident_iterations = blocks * self.threads(effect) * effect.copies
        risk = 1 + fit.risk_per_packed_tile * (effect.tiles_side_by_side - 1)
        risk *= math.pow(max(*effect.tiles_per_thread, 2) / 2, fit.coarsening_exponent)
        risk *= 1 + fit.risk_per_thousand_resident_iterations * resident_iterations / 1000
        risk *= 1 if effect.min_blocks else 1 + fit.risk_without_a_bound
        risk *= 1 + fits.RISK_OF_SPILLS * math.log1p(usage.spill_bytes / fits.SPILL_BYTES_PER_RISK)
        if effect.posted_updates and demand.bytes:
            risk *= 1 - fits.SAVING_OF_POSTED_UPDATES * min(demand.scattered_bytes / demand.bytes, 1)
        return risk

    def _cycles(self, effect: Effect, usage: Usage, blocks: int) -> dict[str, float]:
        """The time of each pipe for one tile, and the share of a block's own time that no other block hides."""
        fit, demand, machine, tiles = _fit(effect), self._demands.of(effect), self._machine, effect.tiles_per_block
        shared_in_use = blocks * demand.shared_bytes / (machine.shared_kib * 1024)
        global_transactions = demand.global_transactions * (1 + fits.MISSES_WITH_FULL_SHARED_MEMORY * shared_in_use**2)
        spilled_bytes = usage.spill_bytes * machine.warps_in(self.threads(effect)) / tiles

        # What the resident tiles gather competes for the second-level cache.
        cache_in_use = demand.scattered_bytes * tiles * blocks / fits.SECOND_LEVEL_CACHE_BYTES
        scattered_weight = fit.weight_of_scattered_bytes + fit.crowding * math.log1p(cache_in_use)
        regular_bytes = fit.weight_of_regular_bytes * (demand.bytes - demand.scattered_bytes)

        # A thread has as many loads in flight as it has registers to spare.
        shortage = fits.USUAL_REGISTERS * effect.copies**fit.sharing_exponent / usage.registers
        per_wait = fit.cycles_per_prefetched_wait if effect.is_prefetched else fit.cycles_per_wait
        own_cycles = fit.cycles_to_start + per_wait * demand.waits + demand.fixed_cycles
        own_cycles += demand.load_cycles * fit.load_factor * shortage**fit.scarcity_exponent
        return {
            "loads and stores": fit.cycles_per_global_pass * global_transactions
            + fit.cycles_per_shared_pass * demand.shared_transactions
            + demand.fragment_cycles
            + fit.cycles_per_spilled_byte * spilled_bytes,
            "arithmetic": demand.arithmetic_cycles,
            "memory": (regular_bytes + scattered_weight * demand.scattered_bytes) / machine.memory_bytes_per_cycle,
            "latency": own_cycles / (blocks * tiles),
        }


def _fit(effect: Effect) -> fits.Fit:
    return fits.ON_TENSOR_CORES if effect.on_tensor_cores else fits.ON_THREADS
