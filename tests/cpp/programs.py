"""Builds many translations and calls of their C++ launchers into one program, since compilers start slowly."""

import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import okl_py as okl
from okl_py.runtime.drivers.cuda_hip.nvrtc import RIGHT_ADDRESSES_IN_NVCC
from tests.support import toolchains

_INCLUDES = re.compile(r"^#include <.*>\n", re.MULTILINE)


class Moved(NamedTuple):
    """A pointer some elements into an array."""

    array: np.ndarray
    elements: int


@dataclass
class Call:
    """`Program.run` fills this in, and leaves the results in the arrays that the call was given."""

    error: str | None = None
    printed: str | None = None


def dpcpp():
    """The command of DPC++, and the environment that its programs run in."""
    if not (folder := os.environ.get("OKL_TEST_SYCL")):
        pytest.skip("SYCL is opt-in: set OKL_TEST_SYCL to the folder of an environment with DPC++")
    folder = Path(folder).absolute()
    assert (folder / "bin/icpx").exists(), f"OKL_TEST_SYCL names {folder}, which has no bin/icpx"
    environment = {
        "ICPXCFG": str(folder / "bin/x86_64-conda-linux-gnu-icpx.cfg"),
        "OCL_ICD_VENDORS": str(folder / "etc/OpenCL/vendors"),
        "LD_LIBRARY_PATH": str(folder / "lib"),
        "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
    }
    return [folder / "bin/icpx", "-fsycl", "-fp-model=precise"], environment


@cache
def _has_opencl_headers(compiler):
    return not toolchains.run(compiler, "-E", "-xc++", "-", input="#include <CL/cl.h>", check=False).returncode


def opencl_compiler():
    toolchains.device("OpenCL")
    if not _has_opencl_headers(compiler := toolchains.program("g++", "clang++")):
        toolchains.absent("OpenCL's headers are not installed; Debian's package is ocl-icd-opencl-dev")
    return compiler


def compiler_for(mode, source):
    """The command that compiles and links `source`, and its environment."""
    if mode == "SYCL":
        command, environment = dpcpp()
        return [*command, "-O1", "-Werror", source], environment
    if mode == "CUDA":
        return [toolchains.program("nvcc"), "-arch=sm_90", RIGHT_ADDRESSES_IN_NVCC, "-x", "cu", source], {}
    if mode == "HIP":
        return [toolchains.program("hipcc"), "--offload-arch=gfx90a", "-O1", source], {"HIP_PLATFORM": "amd"}
    if mode == "OpenCL":
        return [opencl_compiler(), "-std=c++11", source, "-lOpenCL"], {}
    openmp = ["-fopenmp"] if mode == "OpenMP" else []
    return [
        toolchains.program("g++"),
        "-std=c++17",
        "-fsanitize=undefined",
        "-fno-sanitize-recover",
        *openmp,
        source,
    ], {}


class Program:
    def __init__(self, mode, folder):
        self.mode, self.folder = mode, folder
        self._units, self._steps, self._calls, self._arrays = [], [], [], {}

    def add(self, source, props=None, edit=str):
        """Translate a text or a path. Later calls go to its kernels, whose source `edit` may change."""
        translate = okl.translate_file if isinstance(source, Path) else okl.translate
        if self.mode == "OpenCL" and toolchains.device("OpenCL")._driver.arch == "pocl":
            props = {"arch": "pocl", **(props or {})}
        translation, number = translate(source, self.mode, props), len(self._units)
        text = translation.launcher()
        if self.mode == "OpenCL":
            (self.folder / f"{number}.cl").write_text(edit(translation.source))
            self._steps.append(f'harness::build("{number}.cl");')
        else:
            text = (edit(translation.source) + text).replace("_occa_", f"_occa_{number}_")
        self._units.append(text)
        return translation

    def call(self, kernel, *arguments):
        context = [] if self.mode in ("Serial", "OpenMP") else ["CONTEXT"]
        listed = ", ".join([*context, *map(self._argument, arguments)])
        self._steps.append(f"harness::finish(unit_{len(self._units) - 1}::okl_launch_{kernel}({listed}));")
        self._calls.append(Call())
        return self._calls[-1]

    def statement(self, text):
        self._steps.append(text)

    def _argument(self, value):
        if isinstance(value, np.ndarray | Moved):
            array, elements = value if isinstance(value, Moved) else (value, 0)
            path, _ = self._arrays.setdefault(id(array), (self.folder / f"{len(self._arrays)}.bin", array))
            path.write_bytes(array.tobytes())
            return f'harness::pointer("{path.name}", {elements * array.itemsize})'
        if isinstance(value, np.void):
            path = self.folder / f"struct-{value.tobytes().hex()[:200]}.bin"
            path.write_bytes(value.tobytes())
            return f'harness::Struct{{"{path.name}"}}'
        if isinstance(value, float | np.floating):
            return repr(float(value))
        return "nullptr" if value is None else f"{int(value)}{'UL' * (int(value) >= 2**63)}"

    def build(self, *flags):
        """Headers are lifted out of the namespace that keeps each translation's names apart."""
        lines = [
            f"#define MODE_{self.mode.upper()}\n#define CL_TARGET_OPENCL_VERSION 120",
            *dict.fromkeys(line for body in self._units for line in _INCLUDES.findall(body)),
            *(f"namespace unit_{at} {{\n{_INCLUDES.sub('', body)}}}" for at, body in enumerate(self._units)),
            f'#include "{Path(__file__).parent / "harness.hpp"}"',
            "int main() {\nharness::start();",
            *self._steps,
            "}\n",
        ]
        (self.folder / "main.cpp").write_text("\n".join(lines))
        command, self._environment = compiler_for(self.mode, "main.cpp")
        toolchains.run(*command, *flags, "-o", "main", cwd=self.folder, env=self._environment)

    def run(self, *flags):
        self.build(*flags)
        output = toolchains.run(self.folder / "main", cwd=self.folder, env=self._environment).stdout
        results = re.findall(r"(.*?)\nresult: ([^\n]*)\n", output, re.DOTALL)
        for call, (printed, error) in zip(self._calls, results, strict=True):
            call.printed, call.error = printed, error
        for path, array in self._arrays.values():
            array[...] = np.frombuffer(path.read_bytes(), array.dtype).reshape(array.shape)
