"""What differs between the C++ launchers of the modes."""

from __future__ import annotations

from dataclasses import dataclass

from okl_py.diagnostics import TranslationError


@dataclass(frozen=True)
class Platform:
    driver: str
    """Names the class `okl_<driver>` in support/<driver>.hpp, which has `launch`."""
    context: tuple[tuple[str, str], ...] = ()
    """The type and name of each parameter that a launcher has before the kernel's own. They make the driver."""
    header: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    """What the driver checks of a kernel, through a method `check_<name>`, beyond its grid and block."""
    other_members: tuple[str, ...] = ()
    """The first values of the driver's members that follow the context."""


_CPU = Platform("cpu")
_PLATFORMS = {
    "CUDA": Platform("cuda", (("cudaStream_t ", "okl_stream"),), ("#include <cuda_runtime.h>",), other_members=("0",)),
    "HIP": Platform("hip", (("hipStream_t ", "okl_stream"),), ("#include <hip/hip_runtime.h>",), ("shared",)),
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
        ("shared",),
    ),
    "SYCL": Platform(
        "sycl",
        (("sycl::queue &", "okl_queue"),),
        ("#include <sycl/sycl.hpp>",),
        ("shared", "simd_length", "real_threads"),
    ),
    "OpenMP": _CPU,
    "Serial": _CPU,
}


def platform_for(mode: str) -> Platform:
    if mode not in _PLATFORMS:
        raise TranslationError(f"the {mode} mode has no C++ launcher, since it needs this package's runtime")
    return _PLATFORMS[mode]
