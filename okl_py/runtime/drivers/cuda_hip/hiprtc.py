"""hipRTC through ctypes. Unlike CuPy's wrapper, this needs no GPU, so `okl explain` and a worker can use it."""

from __future__ import annotations

import ctypes
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from okl_py import system
from okl_py.diagnostics import BuildError, DeviceError
from okl_py.machine import code_objects
from okl_py.machine.architecture import Usage
from okl_py.runtime.drivers import programs

NO_FUSING = "-ffp-contract=off"
"""The flag with which all translated source is compiled."""
_MAJOR_VERSIONS = (7, 6, 5)
_TRIPLE = "amdgcn-amd-amdhsa--"
_NAMES_A_TARGET = re.compile(r"--(?:offload-arch|gpu-architecture|amdgpu-target)=(.*)")
_LIST_FOLDERS = ("-x", "hip", "-E", "-v", os.devnull)


class Hiprtc:
    """One installed version of hipRTC."""

    def __init__(self, name: str) -> None:
        self._library = ctypes.CDLL(name)
        path = system.library_with(self._library.hiprtcCreateProgram)
        self._path = os.path.abspath(path) if path else name

    def __reduce__(self) -> tuple[type[Hiprtc], tuple[str]]:
        """Another process gets this very library, whichever it would have found first."""
        return Hiprtc, (self._path,)

    def compile(self, source: str, target_id: str, flags: Sequence[str] = ()) -> bytes:
        """The code object for a target such as `gfx90a` or `gfx90a:xnack+`."""
        library, program = self._library, ctypes.c_void_p()

        def output(name: str) -> bytes:
            size = ctypes.c_size_t()
            getattr(library, f"hiprtcGet{name}Size")(program, ctypes.byref(size))
            buffer = ctypes.create_string_buffer(size.value + 1)
            getattr(library, f"hiprtcGet{name}")(program, buffer)
            return buffer.raw[:-1]

        given = [f"--offload-arch={target_id}", "-std=c++17", "-O3", *flags]
        for named in filter(None, map(_NAMES_A_TARGET.fullmatch, given)):
            self._require_target(named[1])
        options = list(map(os.fsencode, (*given, *include_flags())))
        library.hiprtcCreateProgram(ctypes.byref(program), os.fsencode(source), b"kernel.hip", 0, None, None)
        try:
            if library.hiprtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options)):
                log = output("ProgramLog").rstrip(b"\0\n").decode("utf-8", "replace")
                raise BuildError(f"hipRTC refused the kernel:\n{log}")
            return output("Code")
        finally:
            library.hiprtcDestroyProgram(ctypes.byref(program))

    def usage(self, source: str, target_id: str, flags: Sequence[str] = ()) -> dict[str, Usage]:
        """Compile translated source, and give each device kernel's registers and spills by its symbol."""
        return code_objects.usage(self.compile(source, target_id, (*flags, NO_FUSING)))

    @cached_property
    def _manager(self) -> ctypes.CDLL | None:
        """AMD's code object manager, which is the compiler behind hipRTC and is installed beside it."""
        for path in sorted(Path(self._path).parent.glob("*amd_comgr*"), reverse=True):
            with suppress(OSError):
                return ctypes.CDLL(str(path))
        return None

    def _require_target(self, target_id: str) -> None:
        """hipRTC ends the process if it does not know a processor, or if that lacks a feature that is named."""
        if not re.fullmatch(r"gfx[0-9a-f]{3,4}(:\w+[+-])*", target_id):
            raise BuildError(f"hipRTC compiles for a target such as 'gfx90a' or 'gfx90a:xnack+', not '{target_id}'")
        if self._knows(target_id):
            return
        processor = target_id.partition(":")[0]
        if self._knows(processor):
            raise BuildError(f"'{target_id}' is no target, since {processor} lacks a feature that it names")
        raise BuildError(
            f"this hipRTC does not know the processor '{processor}'; check `arch`, or install a newer ROCm"
        )

    def _knows(self, target_id: str) -> bool:
        """With no manager to ask, any target is taken to be known."""
        if self._manager is None:
            return True
        record = ctypes.c_uint64()
        if self._manager.amd_comgr_get_isa_metadata(f"{_TRIPLE}{target_id}".encode(), ctypes.byref(record)):
            return False
        self._manager.amd_comgr_destroy_metadata(record)
        return True


@cache
def installed(major: int | None = None) -> Hiprtc:
    """The first hipRTC that is found, of ROCm's `major` version if one is given."""
    for name in _candidates((major,) if major else _MAJOR_VERSIONS):
        with suppress(OSError, AttributeError):
            return Hiprtc(name)
    version = f" {major}" if major else ""
    raise DeviceError(f"hipRTC{version} is not installed, or cannot be loaded; set ROCM_PATH to the folder of ROCm")


def _candidates(majors: Sequence[int]) -> Iterator[str]:
    """Up to ROCm 5.2, hipRTC is a part of HIP's own library. A bare name also finds one that CuPy has loaded."""
    chosen = [f"{os.environ[name]}/lib" for name in ("ROCM_PATH", "ROCM_HOME") if name in os.environ]
    for folder in (*chosen, "", f"{sys.prefix}/lib", "/opt/rocm/lib"):
        for major in majors:
            yield os.path.join(folder, f"libhiprtc.so.{major}")
            yield os.path.join(folder, f"libamdhip64.so.{major}")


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
