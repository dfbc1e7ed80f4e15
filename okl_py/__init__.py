"""A compiler and runtime for OKL, the OCCA kernel language. docs/api.md is the reference."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from okl_py.diagnostics import BuildError, CheckError, DeviceError, LaunchError, OklError, OklWarning, TranslationError
from okl_py.version import __version__

if TYPE_CHECKING:
    from okl_py.interop.jax_function import jax_call
    from okl_py.interop.torch_operator import torch_op
    from okl_py.runtime.default import (
        build_kernel,
        build_kernel_from_string,
        build_module,
        build_module_from_string,
        buildKernel,
        buildKernelFromString,
        buildModule,
        buildModuleFromString,
        get_device,
        set_device,
    )
    from okl_py.runtime.derivatives import adjoint, tangent
    from okl_py.runtime.device import Device
    from okl_py.runtime.kernel import Kernel
    from okl_py.runtime.memory.device_memory import Memory
    from okl_py.runtime.module import Module
    from okl_py.runtime.profiling import Profile
    from okl_py.runtime.recording import Recording
    from okl_py.runtime.streams import Stream, StreamTag
    from okl_py.translation.whole_file import Translation, translate, translate_file
    from okl_py.tuning.tuner import TunedKernel, tune

# Translating needs no NumPy, and running a cached kernel needs no parser, so neither is imported until used.
_HOMES = {
    "interop.jax_function": "jax_call",
    "interop.torch_operator": "torch_op",
    "runtime.default": """build_kernel build_kernel_from_string buildKernel buildKernelFromString get_device set_device
        build_module build_module_from_string buildModule buildModuleFromString""",
    "runtime.derivatives": "adjoint tangent",
    "runtime.device": "Device",
    "runtime.kernel": "Kernel",
    "runtime.memory.device_memory": "Memory",
    "runtime.module": "Module",
    "runtime.profiling": "Profile",
    "runtime.recording": "Recording",
    "runtime.streams": "Stream StreamTag",
    "translation.whole_file": "Translation translate translate_file",
    "tuning.tuner": "TunedKernel tune",
}

__all__ = [
    "BuildError", "CheckError", "Device", "DeviceError", "Kernel", "LaunchError", "Memory", "Module", "OklError",
    "OklWarning", "Profile", "Recording", "Stream", "StreamTag", "Translation", "TranslationError", "TunedKernel",
    "__version__", "adjoint", "buildKernel", "buildKernelFromString", "buildModule", "buildModuleFromString",
    "build_kernel", "build_kernel_from_string", "build_module", "build_module_from_string", "get_device", "jax_call",
    "set_device", "tangent", "torch_op", "translate", "translate_file", "tune",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            globals()[name] = getattr(import_module(f"okl_py.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'okl_py' has no attribute '{name}'")


def load_ipython_extension(shell: Any) -> None:
    """For `%load_ext okl_py`."""
    import_module("okl_py.interop.notebook").register(shell)


def __dir__() -> list[str]:
    return list(__all__)
