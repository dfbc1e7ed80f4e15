"""The cost model's constants. Their values are in constants.json, which `python -m benchmarks.model.fit` writes."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

PATH = Path(__file__).with_suffix(".json")


class Constants(NamedTuple):
    """The fit sees only ratios of times for one kernel, so its cycles are rough ones."""

    # The pipe for loads and stores
    cycles_per_global_transaction: float
    misses_with_full_shared_memory: float
    """Shared memory is taken from the first-level cache. Once all is in use, a transaction comes with so many more."""
    cycles_per_shared_transaction: float
    cycles_per_global_fragment: float
    cycles_per_spilled_byte: float
    cycles_per_serial_prefetch: float

    # The pipe to memory
    weight_of_bytes: float
    """A factor on the time that they would take at the full bandwidth."""
    crowding_per_scattered_megabyte: float
    crowding_per_prefetched_megabyte: float
    """By these shares the bytes grow, as the resident tiles evict each other's data from the second-level cache."""

    # A block's latency, which delays only that block
    cycles_per_wait: float
    cycles_per_barrier: float
    register_cycles_per_load: float
    """It is divided by the thread's registers, since those limit how many of its loads are in flight."""
    cycles_per_shared_load: float
    cycles_per_matrix_instruction: float
    cycles_per_wait_for_fragments: float

    # The whole
    overlap_exponent: float
    """The pipes and the latency add up as a norm with this exponent. 1 is no overlap."""
    slowdown_of_a_lone_block: float
    """The pipes idle while all the resident blocks wait. This share is divided by the number of those."""
    share_of_the_time_with_prefetching: float
    exponent_of_tiles_per_thread: float
    """The time grows by this power, for what the counts do not show: long code, and a short last group."""

    # The registers that a thread needs, which are those that it takes if no bound limits it
    fewest_registers: float
    registers_per_root_of_loads: float
    registers_per_root_of_doubles: float
    registers_per_kept_word: float
    registers_per_word_of_a_piece: float
    share_of_the_need_under_a_loose_bound: float
    """A compiler that is given a bound takes more than it needs, if the bound allows that."""


@cache
def fitted() -> Constants:
    return Constants(**json.loads(PATH.read_text(encoding="utf-8")))
