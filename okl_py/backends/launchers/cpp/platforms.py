"""What differs between the C++ launchers of the modes."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from okl_py.diagnostics import TranslationError


@dataclass(frozen=True)
class Platform:
    driver: str
    """Names the class `okl_<driver>` in support/<driver>.hpp, which has `check`, `start` and `resident`."""
    context: tuple[tuple[str, str], ...] = ()
    """The type and name of each parameter that a launcher has before the kernel's own. They make the driver."""
    header: tuple[str, ...] = ()


_CPU = Platform("cpu")
_PLATFORMS = {
    "CUDA": Platform("cuda", (("cudaStream_t ", "okl_stream"),), ("#include <cuda_runtime.h>",)),
    "HIP": Platform("hip", (("hipStream_t ", "okl_stream"),), ("#include <hip/hip_runtime.h>",)),
    "OpenCL": Platform(
        "opencl",
        (("cl_command_queue ", "okl_queue"), ("cl_program ", "okl_program")),
        (
            "#ifndef CL_TARGET_OPENCL_VERSION",
            "#define CL_TARGET_OPENCL_VERSION 120",
            "#endif",
            "#include <CL/cl.h>",
            "#include <vector>",
        ),
    ),
    "SYCL": Platform("sycl", (("sycl::queue &", "okl_queue"),), ("#include <sycl/sycl.hpp>",)),
    "OpenMP": _CPU,
    "Serial": _CPU,
}


def platform_for(mode: str) -> Platform:
    if mode not in _PLATFORMS:
        raise TranslationError(f"the {mode} mode has no C++ launcher, since it needs this package's runtime")
    return _PLATFORMS[mode]


def support(name: str) -> str:
    """A file of support/, guarded so that the launchers of several files can be compiled as one."""
    text = (Path(__file__).parent / "support" / f"{name}.hpp").read_text(encoding="utf-8")
    guard = f"OKL_SUPPORT_{name.upper()}"
    return f"#ifndef {guard}\n#define {guard}\nnamespace {{\n\n{text}\n}}  // namespace\n#endif"
