"""The cost model: how long one tile takes on a multiprocessor, given what its block asks for and the registers it gets.

Three pipes can be full: loads and stores, arithmetic, and memory. Besides, a block has a latency however empty they
are, which the other resident blocks hide. demand.py counts what a block asks for, and constants.py prices each thing.

The functions for time have no branches, so that the program which fits the constants can call them on whole arrays.
"""

from __future__ import annotations

import math

from okl_py.analysis.workload import REGISTER_BYTES
from okl_py.machine.architecture import Architecture, Usage
from okl_py.passes.search.constants import Constants
from okl_py.passes.search.demand import Demand


def limits(fit: Constants, machine: Architecture, demand: Demand, usage: Usage, blocks: int) -> dict[str, float]:
    """The cycles for which one block fills each pipe, and its share of the latency of so many resident `blocks`."""
    shared_in_use = blocks * demand.shared_bytes / (machine.shared_kib * 1024)
    misses = fit.misses_with_full_shared_memory * shared_in_use**2
    loads_and_stores = (
        fit.cycles_per_global_transaction * demand.global_transactions * (1 + misses)
        + fit.cycles_per_shared_transaction * demand.shared_transactions
        + fit.cycles_per_global_fragment * demand.global_fragments
        + fit.cycles_per_spilled_byte * usage.spill_bytes * machine.warps_in(demand.threads)
        + fit.cycles_per_serial_prefetch * demand.serial_prefetches
    )
    crowding = (blocks / 2**20) * (
        fit.crowding_per_scattered_megabyte * demand.scattered_bytes
        + fit.crowding_per_prefetched_megabyte * demand.prefetched_bytes
    )
    latency = (
        fit.cycles_per_wait * demand.waits
        + fit.cycles_per_barrier * demand.barriers
        + fit.register_cycles_per_load * demand.loads / usage.registers
        + fit.cycles_per_shared_load * demand.shared_loads
        + fit.cycles_per_matrix_instruction * demand.matrix_instructions
        + fit.cycles_per_wait_for_fragments * demand.waits_for_fragments
    )
    return {
        "loads and stores": loads_and_stores,
        "arithmetic": demand.arithmetic_cycles,
        "memory": fit.weight_of_bytes * demand.bytes * (1 + crowding) / machine.memory_bytes_per_cycle,
        "latency": latency / blocks,
    }


def time(fit: Constants, machine: Architecture, demand: Demand, usage: Usage, blocks: int) -> float:
    """The cycles for one tile."""
    powers = sum(cycles**fit.overlap_exponent for cycles in limits(fit, machine, demand, usage, blocks).values())
    overlapped: float = powers ** (1 / fit.overlap_exponent) * (1 + fit.slowdown_of_a_lone_block / blocks)
    strain: float = demand.copies**fit.exponent_of_tiles_per_thread
    saving: float = fit.share_of_the_time_with_prefetching ** (demand.prefetched_bytes > 0)
    return overlapped * strain * saving / demand.tiles


def needed_registers(fit: Constants, demand: Demand) -> float:
    """A guess at how many registers a thread takes if no bound limits it."""
    return (
        fit.fewest_registers
        + fit.registers_per_root_of_loads * math.sqrt(demand.own_loads)
        + fit.registers_per_root_of_doubles * math.sqrt(demand.doubles)
        + fit.registers_per_kept_word * demand.kept_words
        + fit.registers_per_word_of_a_piece * demand.words_of_a_piece
    )


def expected_usage(fit: Constants, demand: Demand, need: float) -> tuple[float, float]:
    """The registers and the spilled bytes of a thread that needs so many registers."""
    wanted = need * fit.share_of_the_need_under_a_loose_bound if demand.is_bounded else need
    missing = max(need - demand.most_registers, 0)
    return min(wanted, demand.most_registers), missing * REGISTER_BYTES


def shown_need(demand: Demand, usage: Usage) -> float | None:
    """The need that a compiler's report shows. Under a bound and with no spills it shows none.

    The report counts each store of a spilled value, so many spills show only that far more is needed.
    """
    if demand.is_bounded and not usage.spill_bytes:
        return None
    return usage.registers + min(usage.spill_bytes / REGISTER_BYTES, usage.registers)
