"""CUDA: NVRTC or nvcc, and CuPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from okl_py.loadable import Entry
from okl_py.options import Options
from okl_py.runtime.drivers import cupy_launch, nvrtc, programs
from okl_py.runtime.drivers.base import Function
from okl_py.runtime.drivers.cupy_gpu import CupyDriver


class Cuda(CupyDriver):
    mode = "CUDA"
    extra = "cuda13"  # Or cuda12.

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        self.arch = f"sm_{self._properties['major']}{self._properties['minor']}"
        self.identity = f"{self.arch} NVRTC {nvrtc.version()}"

    def toolchain(self, options: Options) -> str:
        return programs.identity(programs.find([options.compiler])) if options.compiler else ""

    def compile(self, source: str, options: Options) -> bytes:
        if options.compiler:
            flags = ("-cubin", "-O3", "-std=c++17", "-lineinfo", f"-arch={options.arch or self.arch}")
            return programs.compile([*programs.find([options.compiler]), *flags], source, "cu", options)
        # OCCA's users write these for nvcc. NVRTC always optimises, and refuses them.
        kept = [flag for flag in programs.flags(options) if flag not in ("-O0", "-O1", "-O2", "-O3")]
        return nvrtc.compile(source, options.arch or self.arch or "", ("-lineinfo", *kept)).binary

    def load(self, binary: bytes, entries: Sequence[Entry]) -> list[Function]:
        return cupy_launch.load(self, binary, entries)

    def blocks_per_unit(self, function: int, threads: int, entry: Entry) -> int:
        return int(
            self.cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(function, threads, entry.dynamic_shared)
        )
