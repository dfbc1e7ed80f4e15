"""Registers, spills and occupancy of CUDA source, from NVRTC's report and with no GPU."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from okl_py.runtime.drivers import nvrtc
from okl_py.tree.types import round_up


class _Multiprocessor(NamedTuple):
    warps: int
    blocks: int
    shared_kib: int


# By compute capability. A GPU test holds the row of the device that it runs on against the driver's own figure.
_MULTIPROCESSORS = {
    75: _Multiprocessor(32, 16, 64),
    80: _Multiprocessor(64, 32, 164),
    86: _Multiprocessor(48, 16, 100),
    89: _Multiprocessor(48, 24, 100),
    90: _Multiprocessor(64, 32, 228),
    100: _Multiprocessor(64, 32, 228),
}
_WARP, _PARTITIONS, _PARTITION_REGISTERS, _REGISTER_UNIT = 32, 4, 16384, 256
_REPORT = re.compile(r"entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers", re.DOTALL)


def measure(source: str, arch: str, nests: list[dict[str, Any]], threads: list[int | None]) -> list[dict[str, Any]]:
    """For each nest of `okl explain`, what its device kernel uses with a block of that many threads."""
    log = nvrtc.compile(source, arch, ("--ptxas-options=-v",)).log
    found = {symbol: (int(registers), int(spilled)) for symbol, spilled, registers in _REPORT.findall(log)}
    results = []
    for nest, block in zip(nests, threads, strict=True):
        registers, spilled = found[nest["symbol"]]
        warps = _PARTITIONS * (_PARTITION_REGISTERS // round_up(max(registers, 1) * _WARP, _REGISTER_UNIT))
        results.append(
            {
                "registers": registers,
                "spill_bytes": spilled,
                "max_threads": min(1024, warps * _WARP),
                "occupancy": _occupancy(int(arch[3:].rstrip("af")), warps, block, nest["shared_bytes"])
                if block
                else None,
            }
        )
    return results


def _occupancy(capability: int, warps_by_registers: int, threads: int, shared_bytes: int) -> float | None:
    if (unit := _MULTIPROCESSORS.get(capability)) is None:
        return None
    warps = -(-threads // _WARP)
    reserved = 1024 if capability >= 80 else 0  # The driver keeps this much for each block.
    shared = round_up(shared_bytes + reserved, 128)
    blocks = min(unit.blocks, min(unit.warps, warps_by_registers) // warps, unit.shared_kib * 1024 // max(shared, 1))
    return round(blocks * warps / unit.warps, 3)
