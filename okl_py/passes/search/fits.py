"""The constants of the cost model that differ once tensor cores have taken most of a thread's loads."""

from __future__ import annotations

from typing import NamedTuple


class _Fit(NamedTuple):
    global_pass: float
    shared_pass: float
    spilled_byte: float
    """Cycles of the pipe for loads and stores."""
    regular: float
    scattered: float
    crowding: float
    """The weight of each kind of bytes, and how that of the second grows as resident tiles fill the cache."""
    start: float
    wait: float
    prefetched_wait: float
    """Cycles of a block's own time."""
    load: float
    scarcity: float
    """A factor on a load's time, and the power by which that grows with fewer registers."""
    overlap: float
    """The power by which the times of the pipes add up, for a block that is alone."""
    coarsen: float
    """The power by which the risk of a thread's tiles grows."""
    drift: float = 0
    """How `overlap` grows with the tiles of that block, whose warps drift apart between barriers."""
    sharing: float = 0
    """The power by which more tiles make registers scarce."""
    pack: float = 0
    last_wave: float = 0
    unbounded: float = 0
    """The risks of each further tile side by side, of each thousand resident iterations, and of having no bound."""
    imbalance: float = 0
    """The power by which warps that do not share out evenly among the schedulers add to the time."""


_ON_THREADS = _Fit(
    global_pass=1.38, shared_pass=0.75, spilled_byte=2.5,
    regular=0.66, scattered=0.66, crowding=0.56,
    start=760, wait=350, prefetched_wait=350, load=1, scarcity=1.5, sharing=0.45,
    overlap=1.46, drift=0.09, coarsen=0.14, pack=0.006, imbalance=0.15,
)  # fmt: skip
_ON_TENSOR_CORES = _Fit(
    global_pass=0.61, shared_pass=0.3, spilled_byte=1.9,
    regular=1.11, scattered=0.37, crowding=0,
    start=1010, wait=890, prefetched_wait=430, load=1.6, scarcity=0.57,
    overlap=1.86, coarsen=0.083, last_wave=0.033, unbounded=0.05,
)  # fmt: skip
FITS = {False: _ON_THREADS, True: _ON_TENSOR_CORES}
"""By whether a recipe uses tensor cores."""
