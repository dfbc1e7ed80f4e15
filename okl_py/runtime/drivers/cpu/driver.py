"""Serial and OpenMP: the system's C++ compiler, and ctypes."""

from __future__ import annotations

import ctypes
import os
import platform
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.resources import files
from typing import Any, ClassVar

import numpy as np

from okl_py import system
from okl_py.config.options import Options
from okl_py.diagnostics import BuildError, DeviceError, LaunchError
from okl_py.loadable import Entry
from okl_py.machine.processor import arch_defining, arch_under, arch_with
from okl_py.runtime.arrays.host_arrays import HostArray
from okl_py.runtime.drivers import programs
from okl_py.runtime.drivers.base import Driver, View
from okl_py.runtime.drivers.cpu import libraries
from okl_py.runtime.drivers.launching import DeviceLimits, InlineRun, LoadedKernel, Shape
from okl_py.storage.digests import digest

_FLAGS = ("-std=c++17", "-O3", "-fPIC", "-shared", "-fsigned-char", "-fno-math-errno", "-fno-strict-aliasing")
_NATIVE = ("-march=native",) if platform.machine() == "x86_64" else ()
_NO_FMA = ("-mno-fma", "-mno-avx512f")
"""GCC 12's vectoriser makes one instruction of `a * b - c` beside `d * e + f`, even under -ffp-contract=off."""
_ALIGNMENT_BYTES = 64
# The CPU has no use for the grid. It is evaluated nevertheless, since its arithmetic may refuse the launch.
_INLINE_RUN = """
({grid})
if message := {call}({pack}({values})):
    raise {stopped}(message)
return
"""
# glibc's `assert` calls __assert_fail, and macOS's __assert_rtn. native_entry.h defines what stands in for those.
_NATIVE_SOURCE = """{entry}
#define __assert_fail okl_assert_fail
#define __assert_rtn okl_assert_rtn
{source}
extern "C" const char *{name}_packed(const char *packed) {{ return okl_native::call({name}, packed); }}
extern "C" const char *{name}_signature() {{
  static const auto text = okl_native::signature({name});
  return text.c_str();
}}
"""


def _vector_unit() -> tuple[str | None, str]:
    """The processor's `arch`, and a text that tells it from every processor that `-march=native` treats otherwise."""
    if not _NATIVE:
        return "neon" if platform.machine() in ("aarch64", "arm64") else None, system.processor().get("Features", "")
    if flags := system.processor().get("flags"):
        return arch_with(flags.split()), flags
    with suppress(DeviceError, BuildError):  # The first build reports a compiler that is absent or broken.
        macros = _native_macros(*_compiler(None))
        return arch_defining(macros.split()), digest(macros)
    return None, platform.node()


@cache
def _native_macros(*compiler: str) -> str:
    return programs.compile([*compiler, *_NATIVE, "-dM", "-E"], "", "cpp", Options()).decode("utf-8", "replace")


@cache
def _has_fine_thread_clock() -> bool:
    """Some sandboxes count a thread's time in ticks of milliseconds."""
    return len({time.thread_time_ns() for _ in range(4)}) == 4


def _compiler(named: str | None) -> list[str]:
    named = named or os.environ.get("OKL_CXX") or os.environ.get("CXX")
    return programs.find([named] if named else ["c++", "g++", "clang++"], "; install g++, or name another in OKL_CXX")


class CpuKernel(LoadedKernel):
    """A device kernel in a shared library. It takes its arguments packed, and gives a message if it stops early."""

    failure: ClassVar[type[LaunchError]] = LaunchError
    """The class of the error that is raised if the kernel stops early."""

    def __init__(self, entry: Entry, capabilities: DeviceLimits, library: ctypes.CDLL) -> None:
        super().__init__(entry, capabilities)
        call, pack, accepted = (library[f"{entry.symbol}_packed"], struct.Struct(entry.format).pack, self.accepted)
        call.restype, call.argtypes = ctypes.c_char_p, [ctypes.c_char_p]

        def run(grid: Shape, block: Shape, arguments: Sequence[Any]) -> None:
            if block not in accepted:
                self.check(block)
            if message := call(pack(*arguments)):
                raise self._stopped(message)

        self.run, self._call, self._pack = run, call, pack

    def _stopped(self, message: bytes) -> LaunchError:
        return self.failure(message.decode("utf-8", "replace"))

    def inline_run(self) -> InlineRun | None:
        names = {"call": self._call, "pack": self._pack, "stopped": self._stopped}
        return (_INLINE_RUN, names) if self.accepts_constant_block() else None

    def prepared(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> Callable[[], bytes | None]:
        return partial(self._call, self._pack(*arguments))


class SerialDriver(Driver):
    mode = "Serial"
    shares_host_memory = True
    measures_by_default = True
    flags: ClassVar[tuple[str, ...]] = ("-fopenmp-simd",)
    empty_kernel_source = 'extern "C" const char *probe_packed(const void *) { return nullptr; }'

    def __init__(self, device_props: dict[str, Any]) -> None:
        super().__init__(device_props)
        if system.IS_WINDOWS:
            raise DeviceError(f"the {self.mode} mode does not run on Windows; use WSL, or the CUDA or OpenCL mode")
        self.name = system.processor().get("model name") or platform.machine()
        self.arch, features = _vector_unit()
        self.identity = f"{platform.machine()} {self.name} {features}"
        self.capabilities = DeviceLimits(compute_units=os.cpu_count() or 1 if self.mode == "OpenMP" else 1)

    @classmethod
    def devices(cls) -> list[dict[str, Any]]:
        driver = cls({})
        driver.verify()
        return [{"name": driver.name}]

    def arch_for(self, options: Options) -> str | None:
        return arch_under((*options.compiler_flags, *(() if options.fp_contract else _NO_FMA)), self.arch)

    def toolchain(self, options: Options) -> str:
        return programs.identity(_compiler(options.compiler))

    def compile(self, source: str, options: Options) -> bytes:
        needs_no_fma = _NATIVE and not options.fp_contract and "__builtin_fma" not in source
        options = programs.without_fusing(options, "-ffp-contract=off", *(_NO_FMA if needs_no_fma else ()))
        return programs.compile([*_compiler(options.compiler), *_FLAGS, *_NATIVE, *self.flags], source, "cpp", options)

    def load(self, binary: bytes, entries: Sequence[Entry]) -> list[LoadedKernel]:
        return [CpuKernel(entry, self.capabilities, libraries.load(binary)) for entry in entries]

    def native_source(self, source: str, name: str) -> str:
        entry = files("okl_py.runtime.drivers.cpu").joinpath("native_entry.h").read_text(encoding="utf-8")
        return _NATIVE_SOURCE.format(source=source, entry=entry, name=name)

    def native_signature(self, binary: bytes, name: str) -> list[str]:
        signature = libraries.load(binary)[f"{name}_signature"]
        signature.restype = ctypes.c_char_p
        return list(signature().decode().split())

    def allocate(self, nbytes: int) -> View:
        try:
            data = np.empty(nbytes + _ALIGNMENT_BYTES, np.uint8)
        except (MemoryError, ValueError):
            raise DeviceError(f"cannot allocate {nbytes:,} bytes") from None
        return View(data.ctypes.data + -data.ctypes.data % _ALIGNMENT_BYTES, nbytes, None, data)

    def write(self, address: int, data: HostArray) -> None:
        ctypes.memmove(address, data.ctypes.data, data.nbytes)

    def read(self, address: int, data: HostArray) -> None:
        ctypes.memmove(data.ctypes.data, address, data.nbytes)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        ctypes.memmove(target, source, nbytes)

    def export(self, view: View) -> HostArray:
        buffer: Any = (ctypes.c_char * view.nbytes).from_address(view.address)
        buffer.owner = view.owner
        array: HostArray = np.frombuffer(buffer, view.dtype or np.uint8)
        array.flags.writeable = view.writable
        return array

    # Work runs as it is launched, so a stream is only a name, and a tag is the time.

    def create_stream(self) -> object:
        return object()

    def adopt_stream(self, stream: object) -> Any:
        raise DeviceError(f"a {type(stream).__name__} is not a stream of the {self.mode} mode")

    def current_stream(self) -> object:
        return self.stream or self

    def thread_clock(self) -> Callable[[], float] | None:
        return time.thread_time if self.mode == "Serial" and _has_fine_thread_clock() else None

    def finish(self, stream: Any) -> None:
        return

    def tag(self) -> float:
        return time.perf_counter()

    def wait_for(self, tag: float) -> None:
        return

    def time_between(self, start: float, end: float) -> float:
        return end - start


class OpenMpDriver(SerialDriver):
    mode = "OpenMP"
    flags = ("-fopenmp",)
    empty_kernel_source = """extern "C" int omp_get_max_threads();
extern "C" const char *probe_packed(const void *) { return omp_get_max_threads() ? nullptr : "no threads"; }"""

    def compile(self, source: str, options: Options) -> bytes:
        try:
            return super().compile(source, options)
        except BuildError as error:
            if self._has_openmp(options.compiler):
                raise
            advice = "use the Serial mode, or name a compiler that has it in OKL_CXX"
            raise BuildError(f"the compiler cannot build with OpenMP; {advice}\n{error}") from None

    def _has_openmp(self, compiler: str | None) -> bool:
        """Apple's clang has none, and another clang has it only if its runtime is installed."""
        with suppress(BuildError):
            return bool(super().compile(self.empty_kernel_source, Options(compiler=compiler)))
        return False
