"""CUDA: NVRTC or nvcc, and CuPy."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from okl_py.config.options import Options
from okl_py.diagnostics import DeviceError
from okl_py.loadable import Entry
from okl_py.runtime.drivers import programs
from okl_py.runtime.drivers.base import View
from okl_py.runtime.drivers.cuda_hip import cupy_kernel, graph_memory, nvrtc
from okl_py.runtime.drivers.cuda_hip.compilers import Nvcc, NvrtcFor
from okl_py.runtime.drivers.cuda_hip.cupy_driver import CupyDriver
from okl_py.runtime.drivers.launching import LoadedKernel


class CudaDriver(CupyDriver):
    mode = "CUDA"
    extra = "cuda13"  # Or cuda12.

    def __init__(self, device_props: dict[str, Any]) -> None:
        super().__init__(device_props)
        capability = 10 * self._properties["major"] + self._properties["minor"]
        major, rest = divmod(self._runtime.driverGetVersion(), 1000)
        self.arch = self.identity = f"sm_{capability}"
        self._wanted = capability, (major, rest // 10)
        """The GPU's compute capability and the driver's CUDA version, which the NVRTC must suit."""
        with suppress(DeviceError):  # Memory and nvcc work without NVRTC.
            compiler, target = self._nvrtc
            self.identity = f"{self.arch} {target} NVRTC {compiler.version}"

    @cached_property
    def _nvrtc(self) -> tuple[nvrtc.Nvrtc, str]:
        """The NVRTC to compile with, and the architecture to ask it for."""
        return nvrtc.choose(*self._wanted)

    def verify(self) -> None:
        _ = self._nvrtc

    def toolchain(self, options: Options) -> str:
        return programs.identity(programs.find([options.compiler])) if options.compiler else ""

    def compile(self, source: str, options: Options) -> bytes:
        return self.compiler(options).compile(source, options)

    def compiler(self, options: Options) -> Nvcc | NvrtcFor:
        arch = options.arch or self.arch or ""
        if options.compiler:
            return Nvcc(programs.find([options.compiler]), arch)
        library, target = self._nvrtc
        return NvrtcFor(library, target if arch == self.arch else arch)

    def load(self, binary: bytes, entries: Sequence[Entry]) -> list[LoadedKernel]:
        return cupy_kernel.load(self, binary, entries)

    def _memory_for_capture(self, stream: int, nbytes: int) -> View:
        return graph_memory.for_capture(self.device_id, stream, nbytes, self.allocate)

    def blocks_per_unit(self, function: int, threads: int, entry: Entry) -> int:
        return int(
            self.cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(function, threads, entry.dynamic_shared)
        )
