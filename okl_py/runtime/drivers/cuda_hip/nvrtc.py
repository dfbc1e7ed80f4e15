"""NVRTC through ctypes. Unlike CuPy's wrapper, this needs no GPU and adds no options of its own."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from okl_py import system
from okl_py.diagnostics import BuildError, DeviceError
from okl_py.runtime.drivers.opening import missing

Version = tuple[int, int]
NO_FUSING = "--fmad=false"
"""The flag of NVRTC and of nvcc with which all translated source is compiled."""
_NO_ADDRESS_REDUCTION = "-do-base-address-strength-reduce=0"
"""This turns off a pass of NVIDIA's that gives wrong addresses from CUDA 12.0 to 13.1, in a loop as plain as

    for (k = 0; k < m; ++k) x[i + 1 + last] += x[i + 1 + k * n];

It rewrites one address of an array in terms of another that moves differently, and adds that one's constant twice.
NVRTC remembers the setting, so it then holds for other libraries in the process too.
"""
_FIRST_WITH_RIGHT_ADDRESSES: Version = 13, 2
RIGHT_ADDRESSES_IN_NVCC = f"-Xcicc=--Xllc,{_NO_ADDRESS_REDUCTION}"
# Flags of nvcc that NVRTC refuses, and that mean nothing to it: it always optimises, and runs no host compiler.
_FOR_THE_HOST = ("-Xcompiler", "--compiler-options", "-Xlinker", "--linker-options", "-ccbin", "--compiler-bindir")
_WITHOUT_EFFECT = re.compile(
    r"-O\d?|-g|--debug|-m64|-fPIC|--?Wno-deprecated-gpu-targets|--?expt-relaxed-constexpr|--?(expt-)?extended-lambda"
    r"|--?allow-unsupported-compiler|--?forward-unknown-to-host-compiler"
)


class Compiled(NamedTuple):
    binary: bytes
    """What the driver loads: a cubin, or for an architecture such as `compute_90`, PTX."""
    ptx: str
    log: str


class Nvrtc:
    """One installed version of NVRTC."""

    def __init__(self, path: str) -> None:
        self._path, self._library = path, ctypes.CDLL(path)
        major, minor, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        self._library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        self._library.nvrtcGetNumSupportedArchs(ctypes.byref(count))
        self._library.nvrtcGetSupportedArchs(capabilities := (ctypes.c_int * count.value)())
        self.version: Version = major.value, minor.value
        with suppress(OSError):  # It opens its builtins by name, and the wheel of 13.0 does not look beside itself.
            ctypes.CDLL(os.path.join(os.path.dirname(path), system.NVRTC_BUILTINS.format(*self.version)))
        self.capabilities: list[int] = list(capabilities)
        """The compute capabilities that it compiles for, such as 90."""

    def __reduce__(self) -> tuple[type[Nvrtc], tuple[str]]:
        """Another process gets this very library, whichever it would have found first."""
        return Nvrtc, (self._path,)

    @cached_property
    def _header_folder(self) -> str | None:
        """The folder of the CUDA headers that were installed with this version, or else of any others."""
        root = Path(self._path).parent.parent
        for folder in (root / "include", root.parent / "cuda_runtime/include", root.parent / "include"):
            if folder.is_absolute() and (folder / "cuda_runtime.h").exists():
                return str(folder)
        from cuda.pathfinder import find_nvidia_header_directory

        found: str | None = find_nvidia_header_directory("cudart")
        return found

    def compile(self, source: str, arch: str, flags: Sequence[str] = ()) -> Compiled:
        library, program = self._library, ctypes.c_void_p()

        def output(name: str) -> bytes:
            size = ctypes.c_size_t()
            getattr(library, f"nvrtcGet{name}Size")(program, ctypes.byref(size))
            buffer = ctypes.create_string_buffer(size.value)
            getattr(library, f"nvrtcGet{name}")(program, buffer)
            return buffer.raw

        searched = [f"-I{self._header_folder}"] if "#include" in source and self._header_folder else []
        own = [f"-arch={arch}", "-std=c++17", *searched]
        if self.version < _FIRST_WITH_RIGHT_ADDRESSES:
            own += "-Xnvvm=-Xllc", f"-Xnvvm={_NO_ADDRESS_REDUCTION}"
        options = [os.fsencode(flag) for flag in (*own, *_meaningful(flags))]
        text = source.encode("utf-8", "surrogateescape")
        library.nvrtcCreateProgram(ctypes.byref(program), text, b"kernel.cu", 0, None, None)
        try:
            listed = (ctypes.c_char_p * len(options))(*options)
            failed = system.with_deep_stack(lambda: library.nvrtcCompileProgram(program, len(options), listed))
            log = output("ProgramLog").rstrip(b"\0\n").decode("utf-8", "replace")
            if failed:
                raise BuildError(f"NVRTC refused the kernel:\n{log}")
            ptx = output("PTX")
            return Compiled(output("CUBIN") or ptx, ptx.rstrip(b"\0").decode("utf-8", "replace"), log)
        finally:
            library.nvrtcDestroyProgram(ctypes.byref(program))


def _meaningful(flags: Sequence[str]) -> Iterator[str]:
    """Drop the flags that only nvcc takes, since OCCA's users write their flags for nvcc."""
    pending = iter(flags)
    for flag in pending:
        if flag in _FOR_THE_HOST:
            next(pending, None)
        elif flag in ("-Xptxas", "--ptxas-options"):  # Its argument may look like a flag to drop.
            yield f"{flag}={next(pending, '')}"
        elif flag.partition("=")[0] not in _FOR_THE_HOST and not _WITHOUT_EFFECT.fullmatch(flag):
            yield flag


_open = cache(Nvrtc)


def installed() -> Iterator[Nvrtc]:
    """Each installed NVRTC, first the one that CuPy and PyTorch use. Each is loaded only when it is reached."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        first = _open(load_nvidia_dynamic_lib("nvrtc").abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]  # Later lines list the contents of each folder that was searched.
        raise missing(f"NVRTC is not installed, or cannot be loaded ({cause})", "nvrtc") from error
    yield first
    roots = [os.environ[name] for name in ("CUDA_PATH", "CUDA_HOME") if name in os.environ]
    toolkits = [os.path.join(root, folder) for root in roots for folder in system.CUDA_TOOLKIT_FOLDERS]
    for name, wheel in system.NVRTC_WHEELS.items():
        for folder in (*(os.path.join(packages, wheel) for packages in sys.path), *toolkits, ""):
            with suppress(OSError):
                yield _open(os.path.join(folder, name))


def choose(capability: int, driver: Version) -> tuple[Nvrtc, str]:
    """An NVRTC whose output a driver of that CUDA version can run on that GPU, and the architecture to ask it for.

    A cubin needs a driver of its major version. PTX serves a newer GPU too, but needs a driver as new as itself.
    """
    for found in installed():
        if capability in found.capabilities and found.version[0] <= driver[0]:
            return found, f"sm_{capability}"
    for found in installed():
        older = [known for known in found.capabilities if known < capability]
        if older and found.version <= driver:
            return found, f"compute_{max(older)}"
    versions = ", ".join(dict.fromkeys("{}.{}".format(*found.version) for found in installed()))
    needs_12 = driver[0] < 13 or capability < 75
    package = "nvidia-cuda-nvrtc-cu12" if needs_12 else f"'nvidia-cuda-nvrtc=={driver[0]}.{driver[1]}.*'"
    raise DeviceError(
        f"no installed NVRTC ({versions}) compiles for sm_{capability} and a driver of CUDA {driver[0]}.{driver[1]}; "
        f"install one with: pip install {package}"
    )


def for_architecture(arch: str) -> Nvrtc:
    """The first NVRTC that knows an architecture such as `sm_90`, or else one that will say that it does not."""
    capability = int(re.sub(r"\D", "", arch) or 0)
    return next((found for found in installed() if capability in found.capabilities), None) or next(installed())


def compile(source: str, arch: str, flags: Sequence[str] = ()) -> Compiled:
    return for_architecture(arch).compile(source, arch, flags)
