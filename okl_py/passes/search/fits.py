"""The constants of the cost model that were fitted to timings. docs/performance.md says to which.

Every time is in cycles of one multiprocessor. A *pipe's* cycles keep that pipe from all other work. A block's *own*
cycles only delay that block, so other resident blocks can hide them.
"""

from __future__ import annotations

from typing import NamedTuple


class Fit(NamedTuple):
    """The constants that differ once the tensor cores have taken most of a thread's loads."""

    # The pipe for loads and stores
    cycles_per_global_pass: float
    cycles_per_shared_pass: float
    """A pass is one trip of a warp's access through the banks."""
    cycles_per_spilled_byte: float

    # The pipe to memory
    weight_of_regular_bytes: float
    weight_of_scattered_bytes: float
    crowding: float
    """How fast the weight of scattered bytes grows, as the resident tiles fill the second-level cache."""

    # A block's own time
    cycles_to_start: float
    cycles_per_wait: float
    cycles_per_prefetched_wait: float
    load_factor: float
    """A factor on the time of each load, for a thread with the usual number of registers."""
    scarcity_exponent: float
    """The time of a load grows by this power of the shortage of registers, which limits the loads in flight."""

    # How the pipes overlap
    overlap_exponent: float
    """The times of the pipes add up as a norm with this exponent, for a block that is alone on its multiprocessor."""

    # Risks that the counts do not show
    coarsening_exponent: float
    """The time grows by this power of the tiles that a thread takes along one axis."""
    drift: float = 0
    """How the overlap of a lone block grows with its tiles side by side, whose warps drift apart between barriers."""
    sharing_exponent: float = 0
    """Registers get scarcer by this power of the tiles that a thread takes."""
    risk_per_packed_tile: float = 0
    risk_per_thousand_resident_iterations: float = 0
    risk_without_a_bound: float = 0
    imbalance_exponent: float = 0
    """The time grows by this power of how unevenly a block's warps share out among the schedulers."""


ON_THREADS = Fit(
    cycles_per_global_pass=1.38,
    cycles_per_shared_pass=0.75,
    cycles_per_spilled_byte=2.5,
    weight_of_regular_bytes=0.66,
    weight_of_scattered_bytes=0.66,
    crowding=0.56,
    cycles_to_start=760,
    cycles_per_wait=350,
    cycles_per_prefetched_wait=350,
    load_factor=1,
    scarcity_exponent=1.5,
    overlap_exponent=1.46,
    coarsening_exponent=0.14,
    drift=0.09,
    sharing_exponent=0.45,
    risk_per_packed_tile=0.006,
    imbalance_exponent=0.15,
)
ON_TENSOR_CORES = Fit(
    cycles_per_global_pass=0.61,
    cycles_per_shared_pass=0.3,
    cycles_per_spilled_byte=1.9,
    weight_of_regular_bytes=1.11,
    weight_of_scattered_bytes=0.37,
    crowding=0,
    cycles_to_start=1010,
    cycles_per_wait=890,
    cycles_per_prefetched_wait=430,
    load_factor=1.6,
    scarcity_exponent=0.57,
    overlap_exponent=1.86,
    coarsening_exponent=0.083,
    risk_per_thousand_resident_iterations=0.033,
    risk_without_a_bound=0.05,
)

PIPE_CYCLES_PER_OTHER_INSTRUCTION = 0.25
"""The arithmetic pipe's time for a warp's instruction that is not in double precision."""
PIPE_CYCLES_PER_GLOBAL_FRAGMENT = 5.8
PIPE_CYCLES_PER_SHARED_FRAGMENT = 1.4
PIPE_CYCLES_PER_SUM = 0.12
"""These three are spent on loads and stores for the tensor cores. Each sum passes through shared memory."""

OWN_CYCLES_PER_WARP_AT_A_BARRIER = 18
EXTRA_WARPS_AT_A_BARRIER = 4
"""A barrier has a fixed cost too, which is that of so many more warps."""
OWN_CYCLES_PER_DOUBLE_OPERATION = 4.5
OWN_CYCLES_PER_LOAD_OF_A_TILE = 30
OWN_CYCLES_PER_COMMON_LOAD = 64
"""A common load is one that all tiles make alike. Both times are for a thread with the usual number of registers."""
USUAL_REGISTERS = 64
OWN_CYCLES_PER_PIECE = 325
OWN_CYCLES_PER_MATRIX_INSTRUCTION = 15
OWN_CYCLES_PER_WAIT_FOR_FRAGMENTS = 150
"""These three count what the busiest warp of a block does on the tensor cores."""

OVERLAP_PER_DOUBLING_OF_BLOCKS = 0.46
"""What `Fit.overlap_exponent` gains each time that the resident blocks double."""
MISSES_WITH_FULL_SHARED_MEMORY = 3
"""Shared memory is taken from the first-level cache. Once it is all in use, each pass comes with so many more."""
SECOND_LEVEL_CACHE_BYTES = 380_000
"""One multiprocessor's share."""
SAVING_OF_POSTED_UPDATES = 0.12
"""The share of its time that a nest which only gathers and scatters saves by posting its updates, beyond the waits."""
RISK_OF_SPILLS = 0.02
SPILL_BYTES_PER_RISK = 16
"""Spills cost more than their passes: the time grows by `RISK_OF_SPILLS` with the logarithm of their size in these."""
