"""The sizes of a block, a bound or a cluster, as both the compiler and the runtime read them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

PORTABLE_BLOCK_THREADS = 1024
"""The largest block of CUDA and HIP. It stands for the limit of a GPU that has not said what its own is."""


def padded(sizes: Iterable[int]) -> tuple[int, int, int]:
    """Up to three sizes, as three."""
    x, y, z = (*sizes, 1, 1, 1)[:3]
    return x, y, z


def fits(block: Sequence[int], bound: Sequence[int]) -> bool:
    """A bound is the greatest size on each axis, or one number for the total."""
    return math.prod(block) <= bound[0] if len(bound) == 1 else all(map(int.__le__, block, bound))


def describe(shape: Iterable[int]) -> str:
    return " x ".join(map(str, shape))
