"""HIP: hipRTC, and CuPy's build for ROCm."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from okl_py.diagnostics import BuildError
from okl_py.loadable import Entry
from okl_py.options import Options
from okl_py.runtime.drivers import cupy_launch, programs
from okl_py.runtime.drivers.base import Function
from okl_py.runtime.drivers.cupy_gpu import CupyDriver


class Hip(CupyDriver):
    mode = "HIP"
    extra = "rocm"

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        self._target = self._properties["gcnArchName"].decode()
        self.arch = self._target.partition(":")[0]
        self.identity = f"{self._target} hipRTC {self.cupy.cuda.nvrtc.getVersion()} {self._runtime.runtimeGetVersion()}"

    def compile(self, source: str, options: Options) -> bytes:
        """CuPy's binding of NVRTC is hipRTC in its ROCm build, where `getPTX` gives the code object."""
        hiprtc = self.cupy.cuda.nvrtc
        flags = f"--offload-arch={options.arch or self._target}", "-std=c++17", "-O3"
        program = hiprtc.createProgram(source, "kernel.hip", (), ())
        try:
            hiprtc.compileProgram(program, (*flags, *programs.flags(options)))
            return bytes(hiprtc.getPTX(program))
        except hiprtc.NVRTCError:
            raise BuildError(f"hipRTC refused the kernel:\n{hiprtc.getProgramLog(program)}") from None
        finally:
            hiprtc.destroyProgram(program)

    def load(self, binary: bytes, entries: Sequence[Entry]) -> list[Function]:
        return cupy_launch.load(self, binary, entries)

    def blocks_per_unit(self, function: int, threads: int, entry: Entry) -> int:
        """From threads and shared memory alone, since CuPy's ROCm build has no occupancy query."""
        by_shared = (self.capabilities.max_shared_bytes or 0) // max(entry.shared_bytes, 1)
        return min(self.threads_per_unit // threads, by_shared)
