"""HIP: hipRTC, and CuPy's build for ROCm."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from okl_py.config.options import Options
from okl_py.loadable import Entry
from okl_py.runtime.drivers.base import View
from okl_py.runtime.drivers.cuda_hip import cupy_kernel, graph_memory, hiprtc
from okl_py.runtime.drivers.cuda_hip.compilers import HiprtcFor
from okl_py.runtime.drivers.cuda_hip.cupy_driver import CupyDriver
from okl_py.runtime.drivers.launching import LoadedKernel

_MAJOR_VERSION_UNIT = 10_000_000
"""HIP gives its version as one number, in which the major version counts so much."""


class HipDriver(CupyDriver):
    mode = "HIP"
    extra = "rocm"

    def __init__(self, device_props: dict[str, Any]) -> None:
        super().__init__(device_props)
        self.arch, version = self._properties["gcnArchName"].decode(), self._runtime.runtimeGetVersion()
        self._major_version: int = version // _MAJOR_VERSION_UNIT
        self.identity = f"{self.arch} HIP {version}"

    def verify(self) -> None:
        hiprtc.installed(self._major_version)

    def compile(self, source: str, options: Options) -> bytes:
        return self.compiler(options).compile(source, options)

    def compiler(self, options: Options) -> HiprtcFor:
        return HiprtcFor(hiprtc.installed(self._major_version), options.arch or self.arch or "")

    def load(self, binary: bytes, entries: Sequence[Entry]) -> list[LoadedKernel]:
        return cupy_kernel.load(self, binary, entries)

    def _memory_for_capture(self, stream: int, nbytes: int) -> View:
        library = ctypes.CDLL(f"libamdhip64.so.{self._major_version}")  # It is the one that CuPy has loaded.
        return graph_memory.for_hip_capture(library, self.device_id, stream, nbytes, self.allocate)

    def blocks_per_unit(self, function: int, threads: int, entry: Entry) -> int:
        """Estimate this from threads and shared memory alone, since CuPy's ROCm build has no occupancy query."""
        by_shared = (self.capabilities.max_shared_bytes or 0) // max(entry.shared_bytes, 1)
        return min(self.threads_per_unit // threads, by_shared)
