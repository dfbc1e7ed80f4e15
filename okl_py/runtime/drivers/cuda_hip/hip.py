"""HIP: hipRTC, and CuPy's build for ROCm."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Sequence
from functools import cache
from typing import Any

from okl_py.config.options import Options
from okl_py.diagnostics import BuildError, DeviceError
from okl_py.loadable import Entry
from okl_py.runtime.drivers import programs
from okl_py.runtime.drivers.cuda_hip import cupy_kernel
from okl_py.runtime.drivers.cuda_hip.cupy_driver import CupyDriver
from okl_py.runtime.drivers.launching import LoadedKernel

_LIST_FOLDERS = ("-x", "hip", "-E", "-v", os.devnull)


@cache
def include_flags() -> list[str]:
    """The flags that make hipRTC search the folders that hipcc searches, as it does not always do by itself.

    There are none if hipcc is not installed.
    """
    try:
        command = [*programs.find(["hipcc", f"{os.environ.get('ROCM_HOME', '/opt/rocm')}/bin/hipcc"]), *_LIST_FOLDERS]
    except DeviceError:
        return []
    environment = {**os.environ, "HIP_PLATFORM": "amd"}  # Else it would run nvcc, if there is one.
    log = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment).stderr
    listed = re.search(r"#include <\.\.\.> search starts here:\n(.*?)\nEnd of search list", log, re.DOTALL)
    return [f"-I{folder.strip()}" for folder in listed[1].splitlines()] if listed else []


class HipDriver(CupyDriver):
    mode = "HIP"
    extra = "rocm"

    def __init__(self, device_props: dict[str, Any]) -> None:
        super().__init__(device_props)
        self._target = self._properties["gcnArchName"].decode()
        self.arch = self._target.partition(":")[0]
        self.identity = f"{self._target} hipRTC {self.cupy.cuda.nvrtc.getVersion()} {self._runtime.runtimeGetVersion()}"

    def compile(self, source: str, options: Options) -> bytes:
        """Compile with hipRTC.

        In CuPy's ROCm build that is the module `nvrtc`, whose `getPTX` gives the code object.
        """
        hiprtc, options = self.cupy.cuda.nvrtc, programs.without_fusing(options, "-ffp-contract=off")
        flags = f"--offload-arch={options.arch or self._target}", "-std=c++17", "-O3"
        program = hiprtc.createProgram(source, "kernel.hip", (), ())
        try:
            hiprtc.compileProgram(program, (*flags, *programs.flags(options), *include_flags()))
            return bytes(hiprtc.getPTX(program))
        except hiprtc.NVRTCError:
            raise BuildError(f"hipRTC refused the kernel:\n{hiprtc.getProgramLog(program)}") from None
        finally:
            hiprtc.destroyProgram(program)

    def load(self, binary: bytes, entries: Sequence[Entry]) -> list[LoadedKernel]:
        return cupy_kernel.load(self, binary, entries)

    def blocks_per_unit(self, function: int, threads: int, entry: Entry) -> int:
        """Estimate this from threads and shared memory alone, since CuPy's ROCm build has no occupancy query."""
        by_shared = (self.capabilities.max_shared_bytes or 0) // max(entry.shared_bytes, 1)
        return min(self.threads_per_unit // threads, by_shared)
