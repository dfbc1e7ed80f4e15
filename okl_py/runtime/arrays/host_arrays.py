"""Arrays on the host, of any library, as NumPy's."""

from __future__ import annotations

from numbers import Complex, Integral, Real
from typing import Any

import numpy as np

from okl_py.diagnostics import DeviceError, LaunchError
from okl_py.runtime.arrays import tensors
from okl_py.runtime.arrays.dtypes import name_of

HostArray = np.ndarray[Any, np.dtype[Any]]
_DLPACK_CPUS = (1, 3)
"""DLPack's device types for host memory: kDLCPU and kDLCUDAHost."""


def host_array(value: Any) -> HostArray | None:
    """A NumPy view of any library's array on the host, or None if the value is no such array."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)  # A subclass, such as a masked array, reshapes by rules of its own.
    if not hasattr(value, "__dlpack_device__") or is_elsewhere(value):
        return None
    try:
        return tensors.as_ndarray(value) if tensors.is_tensor(value) else np.from_dlpack(value)
    except (BufferError, RuntimeError) as error:
        raise LaunchError(f"cannot be shared: {error}") from None


def is_elsewhere(value: Any) -> bool:
    """Whether a value is another library's array, and is not on the host."""
    if type(value).__module__.startswith("pyopencl"):
        return True
    if tensors.is_tensor(value):
        return not value.is_cpu
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] not in _DLPACK_CPUS
    return hasattr(value, "__cuda_array_interface__")


def as_ndarray(source: Any, dtype: np.dtype[Any] | None = None) -> HostArray:
    """Convert as `numpy.asarray` does, but also take a tensor that requires a gradient."""
    return np.asarray(host_array(source.resolve_conj().resolve_neg()) if tensors.is_tensor(source) else source, dtype)


def values_of(source: Any, dtype: np.dtype[Any] | None) -> HostArray:
    """The source of a copy as a host array in C order. Python's numbers convert to `dtype`, as in a launch."""
    try:
        if not hasattr(source, "dtype") and dtype is not None:
            kind = {"f": Real, "c": Complex, "V": bytes}.get(dtype.kind, Integral)
            is_opaque = dtype.type is np.void and not dtype.names  # NumPy would take the bytes of a number for these.
            for element in np.array(source, object).flat if dtype.kind in "biufc" or is_opaque else ():
                if not isinstance(element, kind | np.bool_):
                    raise TypeError(f"{element!r} is not a value of {name_of(dtype)}")
            source = np.array(source, dtype)
        return np.asarray(as_ndarray(source), order="C")
    except (TypeError, ValueError, OverflowError, RuntimeError, LaunchError) as error:
        raise DeviceError(f"cannot copy from this {type(source).__name__}: {error}") from None
