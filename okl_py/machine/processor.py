"""A record for each kind of vector unit that a CPU may have."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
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
LINE_BYTES = 64
"""The size of a line of the cache."""


def arch_with(features: Container[str]) -> str | None:
    """The `arch` of an x86 processor, from the features that Linux lists for it."""
    named = {"avx512vl": "avx512", "avx2": "avx2", "sse2": "sse2"}
    return next((arch for feature, arch in named.items() if feature in features), None)


def arch_defining(macros: Container[str]) -> str | None:
    """The `arch` that a compiler targets, from the macros that it predefines."""
    named = {"__AVX512VL__": "avx512", "__AVX2__": "avx2", "__SSE2__": "sse2", "__ARM_NEON": "neon"}
    return next((arch for macro, arch in named.items() if macro in macros), None)


_X86_PROCESSORS = {
    "sse2": r"x86-64(-v2)?|nocona|core2|corei7.*|nehalem|westmere|\w+bridge|(silver|gold|tre)mont.*|k8.*|bdver[1-3]",
    "avx2": r"x86-64-v3|core-avx2|haswell|broadwell|skylake|(alder|raptor|meteor|arrow|lunar)lake.*|znver[1-3]|bdver4",
    "avx512": r"x86-64-v4|skylake-avx512|(cascade|cooper|cannon|ice|tiger|rocket)lake.*|\w+rapids.*|znver[4-9]",
}
"""For each `arch` of x86, narrowest first, the values of `-march` that have it."""


def arch_under(flags: Sequence[str], native: str | None) -> str | None:
    """The `arch` that some flags select after `-march=native`, found without running the compiler.

    A processor that is not known counts as the `native` one. A wrong width costs only speed.
    """
    widths = list(_X86_PROCESSORS)
    if native not in widths or not flags:
        return native
    named = [flag.removeprefix("-march=") for flag in flags if flag.startswith("-march=")][-1:]
    known = (arch for arch, pattern in _X86_PROCESSORS.items() for name in named if re.fullmatch(pattern, name))
    level = widths.index(next(known, native))
    for flag in flags:  # These go before `-march`, wherever that stands.
        if flag in ("-mavx2", "-mavx512f", "-mavx512vl"):
            level = max(level, widths.index("avx512" if flag == "-mavx512vl" else "avx2"))
        elif flag in ("-mno-avx512f", "-mno-avx512vl", "-mno-avx2", "-mno-avx"):
            level = min(level, widths.index("avx2" if "512" in flag else "sse2"))
    return widths[level]
