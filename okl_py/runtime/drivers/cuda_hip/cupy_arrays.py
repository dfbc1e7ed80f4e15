"""Other libraries' arrays on a CUDA or HIP device, as views. They are never copied, which would lose the writes."""

from __future__ import annotations

import ctypes
from dataclasses import replace
from typing import Any

from okl_py.diagnostics import LaunchError
from okl_py.runtime.arrays import advice, tensors
from okl_py.runtime.drivers.base import View

_DLPACK_GPUS = (2, 10, 13)
"""DLPack's device types for a GPU's memory: kDLCUDA, kDLROCM and kDLCUDAManaged."""
_LEGACY_STREAM = 1
"""How the CUDA array interface spells stream 0."""

# From dlpack.h, for a DLManagedTensorVersioned: the name of its capsule, the offset of its flags, and two of those.
_VERSIONED = b"dltensor_versioned"
_FLAGS_OFFSET_BYTES = 24
_READ_ONLY = 1
_IS_COPIED = 2

_capsule_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _require_device(found: int, device_id: int) -> None:
    if found != device_id:
        raise LaunchError(f"is on GPU {found}, not on GPU {device_id}" if found >= 0 else "is not in a GPU's memory")


def view_of_cupy(cupy: Any, device_id: int, array: Any) -> View:
    if array.size:
        _require_device(array.data.device_id, device_id)
    if not array.flags.c_contiguous:
        raise LaunchError(f"is not C-contiguous{advice.to_make_contiguous(array)}")
    return View(array.data.ptr, array.nbytes, array.dtype, array, stream=cupy.cuda.get_current_stream(device_id).ptr)


def view_of_tensor(device_id: int, value: Any) -> View:
    address, dtype = tensors.address_of(value), tensors.dtype_of(value)
    _require_device(value.device.index, device_id)
    if not value.is_contiguous():
        raise LaunchError(f"is not C-contiguous{advice.to_make_contiguous(value)}")
    stream = tensors.current_stream(device_id)
    return View(address, value.numel() * dtype.itemsize, dtype, value, stream=stream, draws_launches=True, tensor=value)


def view_by_protocol(cupy: Any, device_id: int, value: Any) -> View | None:
    """A view of an array through DLPack or the CUDA array interface, or None if it has neither.

    An interface that names no stream, as JAX's, says nothing of when the data will be ready.
    With DLPack its library makes our stream wait, so that is preferred then.
    """
    try:
        interface = getattr(value, "__cuda_array_interface__", None) or {}
        address, is_read_only = interface.get("data", (0, False))
        stream = interface.get("stream")
        if stream is None and hasattr(value, "__dlpack__") and value.__dlpack_device__()[0] in _DLPACK_GPUS:
            array = cupy.from_dlpack(export := _DlpackExport(value))
            is_read_only = is_read_only or export.flags & (_READ_ONLY | _IS_COPIED)
        elif interface:
            if address:  # `asarray` would copy it from another GPU.
                _require_device(cupy.cuda.UnownedMemory(address, 0, value).device_id, device_id)
            array = cupy.asarray(value, copy=False)
        else:
            return None
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise LaunchError(f"cannot be shared: {error}") from None
    view = view_of_cupy(cupy, device_id, array)
    view = replace(view, owner=(array, value), writable=not is_read_only, is_foreign=True)
    return view if stream is None else replace(view, stream=0 if stream == _LEGACY_STREAM else stream)


class _DlpackExport:
    """Passes an array on through DLPack, and notes its flags, which CuPy does not read."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self.flags = 0

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._array.__dlpack__(**options)
        if _capsule_is_named(capsule, _VERSIONED):
            self.flags = ctypes.c_uint64.from_address(_capsule_pointer(capsule, _VERSIONED) + _FLAGS_OFFSET_BYTES).value
        return capsule
