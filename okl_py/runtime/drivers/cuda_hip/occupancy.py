"""Registers and spills from NVRTC's report, and the occupancy that follows from any compiler's. It needs no GPU."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from okl_py.machine.architecture import TYPICAL, Usage, for_amd_target, listed
from okl_py.runtime.drivers.cuda_hip import nvrtc

_REPORT = re.compile(r"entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers", re.DOTALL)


def compile_with_usage(
    compiler: nvrtc.Nvrtc, source: str, arch: str, flags: Sequence[str] = ()
) -> tuple[bytes, dict[str, Usage]]:
    """Compile translated source, and give the binary and each device kernel's registers and spills by its symbol.

    There are none of those for an architecture such as `compute_90`, for which no registers are allocated.
    """
    uncached = ["--no-cache"] if compiler.version >= (12, 9) else []  # A hit in NVRTC's own cache has no log.
    binary, _, log = compiler.compile(source, arch, (*flags, nvrtc.NO_FUSING, "--ptxas-options=-v", *uncached))
    return binary, reported(log)


def reported(log: str) -> dict[str, Usage]:
    """What each device kernel takes, by the log of a verbose ptxas."""
    return {symbol: Usage(int(used), int(spilled)) for symbol, spilled, used in _REPORT.findall(log)}


def usage(compiler: nvrtc.Nvrtc, source: str, arch: str, flags: Sequence[str] = ()) -> dict[str, Usage]:
    return compile_with_usage(compiler, source, arch, flags)[1]


def resources(used: Usage, arch: str, threads: int | None, shared_bytes: int) -> dict[str, Any]:
    """What a device kernel takes with a block of that many threads, as `okl explain` shows it."""
    known, occupancy = listed(arch), None
    if known and threads:
        warps = known.resident_blocks(threads, used.registers, shared_bytes) * known.warps_in(threads)
        occupancy = round(warps / known.most_warps, 3)
    machine = known or for_amd_target(arch) or TYPICAL
    most_threads = min(1024, machine.warps_with(used.registers) * machine.warp_threads)
    return {"arch": arch, **used._asdict(), "max_threads": most_threads, "occupancy": occupancy}
