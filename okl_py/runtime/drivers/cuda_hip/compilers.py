"""The compilers of CUDA and HIP, each set up for one architecture. They need no GPU, so a worker opens no context."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from okl_py.config.options import Options
from okl_py.machine import code_objects
from okl_py.machine.architecture import Usage
from okl_py.runtime.drivers import programs
from okl_py.runtime.drivers.cuda_hip import hiprtc, nvrtc, occupancy


class NvrtcFor(NamedTuple):
    library: nvrtc.Nvrtc
    arch: str

    @property
    def reports_usage(self) -> bool:
        return self.arch.startswith("sm_")

    def compile(self, source: str, options: Options) -> bytes:
        flags = self._flags(programs.without_fusing(options, nvrtc.NO_FUSING))
        return self.library.compile(source, self.arch, flags).binary

    def compile_with_usage(self, source: str, options: Options) -> tuple[bytes, Mapping[str, Usage]]:
        return occupancy.compile_with_usage(self.library, source, self.arch, self._flags(options))

    def _flags(self, options: Options) -> list[str]:
        return ["-lineinfo", *programs.flags(options)]


class Nvcc(NamedTuple):
    command: list[str]
    arch: str
    reports_usage: bool = False

    def compile(self, source: str, options: Options) -> bytes:
        flags = ("-cubin", "-O3", "-std=c++17", "-lineinfo", f"-arch={self.arch}", nvrtc.RIGHT_ADDRESSES_IN_NVCC)
        options = programs.without_fusing(options, nvrtc.NO_FUSING)
        return programs.compile([*self.command, *flags], source, "cu", options)

    def compile_with_usage(self, source: str, options: Options) -> tuple[bytes, Mapping[str, Usage]]:
        return self.compile(source, options), {}


class HiprtcFor(NamedTuple):
    library: hiprtc.Hiprtc
    target_id: str
    reports_usage: bool = True

    def compile(self, source: str, options: Options) -> bytes:
        flags = programs.flags(programs.without_fusing(options, hiprtc.NO_FUSING))
        return self.library.compile(source, self.target_id, flags)

    def compile_with_usage(self, source: str, options: Options) -> tuple[bytes, Mapping[str, Usage]]:
        binary = self.compile(source, options)
        return binary, code_objects.usage(binary)
