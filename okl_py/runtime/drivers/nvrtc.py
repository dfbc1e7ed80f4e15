"""NVRTC through ctypes. It needs no GPU, and adds no options of its own, as CuPy's wrapper does."""

from __future__ import annotations

import ctypes
import os
from functools import cache
from typing import NamedTuple

from okl_py.diagnostics import BuildError
from okl_py.runtime.drivers.base import missing


class Compiled(NamedTuple):
    binary: bytes
    ptx: str
    log: str


@cache
def _library() -> ctypes.CDLL:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib("nvrtc").abs_path)
    except (ImportError, OSError, RuntimeError):
        raise missing("NVRTC is not installed", "nvrtc") from None


@cache
def version() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _library().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


@cache
def header_folder() -> str | None:
    from cuda.pathfinder import find_nvidia_header_directory

    folder: str | None = find_nvidia_header_directory("cudart")
    return folder


def compile(source: str, arch: str, flags: tuple[str, ...] = ()) -> Compiled:
    """Compile for a real architecture such as `sm_90`."""
    library, program = _library(), ctypes.c_void_p()

    def output(name: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(library, f"nvrtcGet{name}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(library, f"nvrtcGet{name}")(program, buffer)
        return buffer.raw

    searched = [f"-I{header_folder()}"] if "#include" in source and header_folder() else []
    options = [os.fsencode(flag) for flag in (f"-arch={arch}", "-std=c++17", *searched, *flags)]
    library.nvrtcCreateProgram(ctypes.byref(program), os.fsencode(source), b"kernel.cu", 0, None, None)
    try:
        failed = library.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
        log = output("ProgramLog").rstrip(b"\0\n").decode("utf-8", "replace")
        if failed:
            raise BuildError(f"NVRTC refused the kernel:\n{log}")
        return Compiled(output("CUBIN"), output("PTX").rstrip(b"\0").decode("utf-8", "replace"), log)
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))
