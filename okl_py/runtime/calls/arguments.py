"""Checks one argument against its parameter. The text of a `LaunchError` from here follows the argument's name."""

from __future__ import annotations

import math
from numbers import Complex, Integral, Real
from typing import Any

import numpy as np

from okl_py.diagnostics import LaunchError, warn
from okl_py.loadable import Parameter
from okl_py.runtime.arrays import advice, dtypes, tensors
from okl_py.runtime.arrays.host_arrays import HostArray, host_array
from okl_py.runtime.drivers.base import Driver, View
from okl_py.runtime.memory.device_memory import Memory, is_on_device, view_for
from okl_py.tree.arithmetic import half_bits, half_value, single
from okl_py.tree.types import BFLOAT16, FLOAT16


def _kind(value: object) -> str:
    """The type of a value with its article, for a message."""
    name = type(value).__name__
    return "None" if value is None else f"an {name}" if name[0] in "aeio" or name == "ndarray" else f"a {name}"


class Slot:
    """One parameter of a kernel, with its dtype. It checks and converts each argument that is passed for it."""

    def __init__(self, parameter: Parameter) -> None:
        self.parameter = parameter
        self.dtype = None if parameter.layout is None else dtypes.dtype_of(parameter.layout)
        self.accepted: set[dtypes.DType | None] = {None, self.dtype}
        """The dtypes of the arrays that are known to fit."""
        self.tensor_dtypes: set[Any] = set()
        """PyTorch's dtypes of the tensors that are known to fit."""
        self._has_warned = False

    def value(self, value: Any) -> Any:
        """Check a number or a struct, and convert it to what host code takes: an `int`, a `float` or `bytes`."""
        assert self.dtype is not None
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value[()]
        if self.dtype.names:
            return self._record(value, self.dtype)
        if isinstance(value, np.timedelta64):  # NumPy calls it an integer.
            raise LaunchError("is a timedelta64, not a number")
        if dtypes.is_compound(self.dtype):
            return self._compound(value, self.dtype)
        if isinstance(value, Integral | np.bool_):
            return self._real(int(value)) if self.dtype.kind == "f" else self._integer(int(value), self.dtype)
        if isinstance(value, Real) and self.dtype.kind == "f":
            return self._real(value)
        raise LaunchError(f"is {_kind(value)}, not {'a number' if self.dtype.kind == 'f' else 'an integer'}")

    def _integer(self, value: int, dtype: dtypes.DType) -> int:
        least, most = integer_range(dtype)
        if not least <= value <= most:
            shown = value if value.bit_length() < 200 else "huge"
            raise LaunchError(f"is {shown}, outside the range {least} to {most}")
        return value

    def _real(self, value: Any) -> float:
        try:
            converted = (
                single(value if isinstance(value, int) else float(value)) if self.dtype == np.float32 else float(value)
            )
        except OverflowError:
            converted = math.inf
        if math.isinf(converted) and converted != value:
            raise LaunchError("is too large for that type")
        return converted

    def _compound(self, value: Any, dtype: dtypes.DType) -> bytes:
        """The bytes of a complex number or of a two-byte real, which are passed as structs."""
        if not isinstance(value, Complex if dtype.kind == "c" else Real):
            raise LaunchError(f"is {_kind(value)}, not a {'' if dtype.kind == 'c' else 'real '}number")
        if dtype.kind == "c":
            part = Slot(Parameter("", "", dtype.char.lower(), is_pointer=False))
            return np.array([part.value(value.real), part.value(value.imag)], part.dtype).tobytes()
        type, real = BFLOAT16 if dtype == dtypes.BFLOAT16 else FLOAT16, self._real(value)
        bits = half_bits(real, type)
        if math.isinf(half_value(bits, type)) and math.isfinite(real):
            raise LaunchError("is too large for that type")
        return np.uint16(bits).tobytes()

    def _record(self, value: Any, dtype: dtypes.DType) -> bytes:
        """The bytes of a struct, from a tuple of its members or from a structured scalar."""
        if isinstance(value, tuple | list) and len(value) == len(dtype.names or ()):
            if len(set(self.parameter.layout["offsets"])) < len(value):
                raise LaunchError("is a union, whose members cannot all be given; pass a NumPy structured scalar")
            record = np.zeros((), dtype)
            for name, layout, part in zip(dtype.names or (), self.parameter.layout["formats"], value, strict=True):
                if isinstance(layout, list):
                    raise LaunchError("is a struct that holds an array; pass a NumPy structured scalar")
                checked = Slot(Parameter(name, "", layout, is_pointer=False)).value(part)
                record[name] = np.frombuffer(checked, dtype[name])[0] if isinstance(checked, bytes) else checked
            return record.tobytes()
        if (
            isinstance(value, np.ndarray | np.generic)
            and value.nbytes == dtype.itemsize
            and dtypes.can_point_at(dtype, value.dtype)
        ):
            return value.tobytes()
        raise LaunchError(f"is {_kind(value)} that is not one struct of the dtype {dtype}")

    def pointer(self, value: Any, driver: Driver) -> View | HostArray:
        """Check an array.

        One on the device comes back as a `View`; one on the host is NumPy's, and still to be staged.
        """
        if value is None:
            return View(0, 0, None, None)
        array: View | HostArray | None
        if isinstance(value, Memory | View):
            array = value if isinstance(value, View) else view_for(value, driver)
        elif isinstance(value, np.ndarray) or (array := driver.adopt(value)) is None:
            array = host_array(value)
        if array is None:
            raise LaunchError(
                f"is on another device than this {driver.mode} one{advice.to_copy_to_host(value)}"
                if is_on_device(value)
                else f"is {_kind(value)}, not an array"
            )
        self._check(value, array, driver)
        if tensors.is_tensor(value):
            self._check_tensor(value)
            self.tensor_dtypes.add(value.dtype)
        elif isinstance(value, Memory) and isinstance(array, View) and array.tensor is not None:
            self._check_tensor(array.tensor)
        return array

    def _check_tensor(self, tensor: Any) -> None:
        """Refuse a write that would spoil a tensor's derivative, and warn once of a write to a leaf."""
        if not self.parameter.is_written:
            return
        if refusal := tensors.write_refusal(tensor):
            raise LaunchError(refusal)
        if tensors.is_differentiated(tensor) and not self._has_warned:
            name = self.parameter.name
            warn(f"'{name}' requires a gradient, and stays a leaf after the kernel's write; {tensors.WRITE_CURE}")
            self._has_warned = True

    def takes(self, dtype: dtypes.DType) -> bool:
        """Whether an array of this dtype suits the pointer."""
        return not dtype.hasobject and (self.dtype is None or dtypes.can_point_at(self.dtype, dtype))

    def _with_caution(self, cure: str) -> str:
        """Advice to pass a copy. For an output it says to keep that copy, which would otherwise be lost silently."""
        is_output = cure and self.parameter.is_written
        return f"{cure}, and keep that copy, since the kernel writes its results there" if is_output else cure

    def _check(self, value: Any, array: View | HostArray, driver: Driver) -> None:
        if array.dtype not in self.accepted:
            assert array.dtype is not None
            if not self.takes(array.dtype):
                cure = advice.to_convert(value, self.dtype)
                given = tensors.dtype_name(value) if tensors.is_tensor(value) else dtypes.name_of(array.dtype)
                needed = "plain data" if self.dtype is None else dtypes.name_of(self.dtype)
                raise LaunchError(f"has the dtype {given}, but needs {needed}{self._with_caution(cure)}")
            self.accepted.add(array.dtype)
        if isinstance(array, View):
            address, writable = array.address, array.writable
        else:
            if not array.flags.c_contiguous:
                raise LaunchError(f"is not C-contiguous{self._with_caution(advice.to_make_contiguous(value))}")
            address = array.ctypes.data if driver.shares_host_memory else 0  # A copy on the device is aligned.
            writable = array.flags.writeable
        if self.parameter.writable and not writable:
            raise LaunchError(f"is read-only, but the parameter is not const{advice.to_write(value)}")
        if address % self.parameter.alignment and array.nbytes:
            raise LaunchError(f"is not aligned to {self.parameter.alignment} bytes")


def integer_range(dtype: dtypes.DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
