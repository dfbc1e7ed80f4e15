"""The default device, and the functions that use it."""

from __future__ import annotations

import os
import threading

from okl_py.config.properties import Properties
from okl_py.runtime.device import Device
from okl_py.runtime.kernel import Kernel
from okl_py.runtime.module import Module

_lock = threading.Lock()
_device: Device | None = None


def get_device() -> Device:
    """The default device: the one last set, or else `Device()`."""
    global _device
    with _lock:
        _device = _device or Device()
        return _device


def set_device(device: Device | Properties) -> None:
    """Set the default device, from a `Device` or from what `Device` takes."""
    global _device
    _device = device if isinstance(device, Device) else Device(device)


def build_kernel(path: str | os.PathLike[str], name: str, props: Properties = None) -> Kernel:
    return get_device().build_kernel(path, name, props)


def build_kernel_from_string(source: str, name: str, props: Properties = None, *, filename: str = "<string>") -> Kernel:
    return get_device().build_kernel_from_string(source, name, props, filename=filename)


def build_module(path: str | os.PathLike[str], props: Properties = None) -> Module:
    return get_device().build_module(path, props)


def build_module_from_string(source: str, props: Properties = None, *, filename: str = "<string>") -> Module:
    return get_device().build_module_from_string(source, props, filename=filename)


buildKernel = build_kernel
buildKernelFromString = build_kernel_from_string
buildModule = build_module
buildModuleFromString = build_module_from_string
