"""A record for each kind of vector unit that a CPU may have."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple


class VectorUnit(NamedTuple):
    bits: int
    registers: int


VECTOR_UNITS = {
    "sse2": VectorUnit(128, 16),
    "avx2": VectorUnit(256, 16),
    "avx512": VectorUnit(512, 32),
    "neon": VectorUnit(128, 32),
}
"""By the property `arch`."""
NARROWEST = VECTOR_UNITS["sse2"]
"""What every processor with 64 bits has at least."""


def arch_with(features: Container[str]) -> str | None:
    """The `arch` of a processor, from the features that Linux lists for it."""
    named = {"avx512vl": "avx512", "avx2": "avx2", "sse2": "sse2", "asimd": "neon"}
    return next((arch for feature, arch in named.items() if feature in features), None)
