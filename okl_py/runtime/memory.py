"""Memory on a device."""

from __future__ import annotations

import operator
from dataclasses import replace
from numbers import Complex, Integral, Real
from typing import Any, NoReturn

import numpy as np

from okl_py.diagnostics import DeviceError, LaunchError
from okl_py.runtime.drivers.base import Array, Driver, View

AnyDevice = Any
"""The `Device` that made a memory or a kernel, which they only hand back. They work through its driver."""
_DLPACK_CPUS = (1, 3)
"""kDLCPU and kDLCUDAHost."""


def host_array(value: Any) -> Array | None:
    """A NumPy view of an array on the host, such as a PyTorch tensor there."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)  # A subclass, such as a masked array, reshapes by rules of its own.
    if not hasattr(value, "__dlpack_device__") or value.__dlpack_device__()[0] not in _DLPACK_CPUS:
        return None
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError) as error:
        raise LaunchError(f"cannot be shared: {error}") from None


def is_on_device(value: Any) -> bool:
    if isinstance(value, Memory) or type(value).__module__.startswith("pyopencl"):
        return True
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] not in _DLPACK_CPUS
    return hasattr(value, "__cuda_array_interface__")


class _Allocation:
    """What a block of memory and all its slices share."""

    __slots__ = ("driver", "plain_on", "view")

    def __init__(self, driver: Driver, view: View) -> None:
        self.driver = driver
        self.view: View | None = view
        self.plain_on = driver if view.writable and view.stream is None else None
        """The driver, if a launch there needs no more than the address. None once it is freed."""


class Memory:
    """A one-dimensional array on a device. Counts and offsets are in elements, or in bytes if it has no dtype."""

    __slots__ = ("__weakref__", "_address", "_allocation", "_device", "_dtype", "_size")

    def __init__(
        self, device: AnyDevice, allocation: _Allocation, address: int, size: int, dtype: np.dtype[Any] | None
    ) -> None:
        self._device = device
        self._allocation = allocation
        self._address = address
        self._size = size
        self._dtype = dtype

    @property
    def device(self) -> AnyDevice:
        return self._device

    @property
    def dtype(self) -> np.dtype[Any] | None:
        return self._dtype

    @property
    def size(self) -> int:
        return self._size

    @property
    def nbytes(self) -> int:
        return self._size * self._itemsize

    @property
    def _itemsize(self) -> int:
        return 1 if self._dtype is None else self._dtype.itemsize

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        state = "" if self._allocation.view else ", freed"
        return f"<Memory of {self._size} {self._dtype or 'bytes'} on {self._allocation.driver.mode}{state}>"

    def __copy__(self) -> Memory:
        copy = allocate(self._device, self._allocation.driver, self._size, self._dtype)
        copy._copy(self)
        return copy

    def __deepcopy__(self, _: object) -> Memory:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise DeviceError("memory cannot be pickled, since its address means nothing elsewhere; use to_ndarray()")

    def free(self) -> None:
        """Give up the whole allocation. Every slice of it is then an error to use."""
        self._allocation.view = self._allocation.plain_on = None

    def _view(self) -> View:
        if (whole := self._allocation.view) is None:
            raise DeviceError("this memory has been freed")
        return replace(whole, address=self._address, nbytes=self.nbytes, dtype=self._dtype)

    def __getitem__(self, part: slice) -> Memory:
        """A view of some consecutive elements."""
        if not isinstance(part, slice) or part.step not in (None, 1):
            raise DeviceError("memory takes only slices with a step of 1; for values, use to_ndarray()")
        start, stop, _ = slice(*(end if end is None else _whole(end) for end in (part.start, part.stop))).indices(
            self._size
        )
        return self._part(start, max(stop - start, 0))

    def _part(self, offset: int, count: int | None) -> Memory:
        self._view()
        offset, count = _extent(offset, count, self._size, "memory")
        return Memory(self._device, self._allocation, self._address + offset * self._itemsize, count, self._dtype)

    def copy_from(self, source: Any, count: int | None = None, *, offset: int = 0, source_offset: int = 0) -> None:
        """Copy in `count` elements, or all that `source` has past `source_offset`. It is an array or `Memory`."""
        if is_on_device(source):
            origin = borrow(self._device, self._allocation.driver, source)
            self._require_dtype(origin.dtype)
            origin = origin._part(source_offset, count)
            self._part(offset, self._elements(origin.nbytes))._copy(origin)
            return
        array = _elements_of(source, self._dtype)
        self._require_dtype(array.dtype)
        array = _part_of(array, source_offset, count)
        self._part(offset, self._elements(array.nbytes))._transfer(array, inwards=True)

    def copy_to(self, target: Any, count: int | None = None, *, offset: int = 0, target_offset: int = 0) -> None:
        """Copy out `count` elements, or all past `offset`, into an array or `Memory`."""
        part = self._part(offset, count)
        if is_on_device(target):
            return borrow(self._device, self._allocation.driver, target).copy_from(part, offset=target_offset)
        array = host_array(target)
        if array is None or not array.flags.c_contiguous or not array.flags.writeable:
            raise DeviceError("the target of a copy must be a writable, C-contiguous array")
        self._require_dtype(array.dtype)
        if part.nbytes % array.itemsize:
            raise DeviceError(f"{part.nbytes} bytes are not a whole number of {array.dtype}")
        return part._transfer(_part_of(array.reshape(-1), target_offset, part.nbytes // array.itemsize), inwards=False)

    def to_ndarray(self) -> Array:
        """A copy on the host, once the current stream has finished."""
        array = np.empty(self._size, np.uint8 if self._dtype is None else self._dtype)
        self._transfer(array, inwards=False)
        return array

    def _require_dtype(self, dtype: np.dtype[Any] | None) -> None:
        if dtype is not None and (dtype.hasobject or (self._dtype is not None and dtype != self._dtype)):
            raise DeviceError(f"cannot copy between {self._dtype or 'bytes'} and {dtype}; convert first")

    def _elements(self, nbytes: int) -> int:
        if nbytes % self._itemsize:
            raise DeviceError(f"{nbytes} bytes are not a whole number of {self._dtype}")
        return nbytes // self._itemsize

    def _writable_view(self) -> View:
        if not (view := self._view()).writable:
            raise DeviceError("this memory is read-only")
        return view

    def _transfer(self, array: Array, inwards: bool) -> None:
        driver, view = self._allocation.driver, self._writable_view() if inwards else self._view()
        if array.nbytes:
            with driver.ordered_with([view]):
                (driver.write if inwards else driver.read)(view.address, array)

    def _copy(self, source: Memory) -> None:
        driver, target, origin = self._allocation.driver, self._writable_view(), source._view()
        if source._allocation.driver is not driver:
            self._transfer(source.to_ndarray(), inwards=True)
        elif target.nbytes:
            with driver.ordered_with([target, origin]):
                if abs(target.address - origin.address) < target.nbytes:  # They overlap.
                    spare = driver.allocate(target.nbytes)
                    driver.copy(spare.address, origin.address, target.nbytes)
                    origin = spare
                driver.copy(target.address, origin.address, target.nbytes)

    # Sharing with other libraries. Each of these waits for the current stream, and copies nothing.

    def share(self) -> Any:
        """The same memory as an array of the mode's own library: NumPy, CuPy or PyOpenCL."""
        driver, view = self._allocation.driver, self._view()
        driver.finish(driver.current_stream())
        return driver.export(view)

    def __dlpack__(self, **options: Any) -> Any:
        self.__dlpack_device__()
        return self.share().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self._allocation.driver.mode == "OpenCL":
            raise BufferError("OpenCL memory cannot be shared through DLPack; use share() or to_ndarray()")
        device: tuple[int, int] = self._allocation.driver.export(self._view()).__dlpack_device__()
        return device

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._allocation.driver.array_type is None:
            raise AttributeError("only memory of the CUDA and HIP modes has this interface")
        return {**self.share().__cuda_array_interface__, "stream": None}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        shared = self._allocation.driver.shares_host_memory
        if copy is False and not shared:
            raise ValueError("this memory is on a device, so NumPy needs a copy")
        array: Array = np.array(
            self.share() if shared else self.to_ndarray(), dtype, copy=bool(copy and shared) or None
        )
        return array


def _whole(number: Any) -> int:
    try:
        return operator.index(number)
    except TypeError:
        raise DeviceError(f"counts and offsets are integers, not {number!r}") from None


def _extent(offset: int, count: int | None, size: int, what: str) -> tuple[int, int]:
    """The offset and count of a part of `size` elements, which by default runs to their end."""
    offset = _whole(offset)
    count = size - offset if count is None else _whole(count)
    if offset < 0 or count < 0 or offset + count > size:
        raise DeviceError(f"{count} elements at the offset {offset} do not fit in {what} of {size}")
    return offset, count


def _part_of(array: Array, offset: int, count: int | None) -> Array:
    offset, count = _extent(offset, count, array.size, "an array")
    return array[offset : offset + count]


def _elements_of(source: Any, dtype: np.dtype[Any] | None) -> Array:
    """An array's elements in C order. Python's numbers convert to `dtype`, as those of a launch do."""
    try:
        if not hasattr(source, "dtype") and dtype is not None:
            kind = {"f": Real, "c": Complex}.get(dtype.kind, Integral)
            for element in np.array(source, object).flat if dtype.kind in "biufc" else ():
                if not isinstance(element, kind | np.bool_):
                    raise TypeError(f"{element!r} is not a value of {dtype}")
            source = np.array(source, dtype)
        return np.ascontiguousarray(source).reshape(-1)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise DeviceError(f"cannot copy from this {type(source).__name__}: {error}") from None


def _memory_of(device: AnyDevice, driver: Driver, view: View) -> Memory:
    size = view.nbytes // (1 if view.dtype is None else view.dtype.itemsize)
    return Memory(device, _Allocation(driver, view), view.address, size, view.dtype)


def allocate(device: AnyDevice, driver: Driver, count: int, dtype: np.dtype[Any] | None) -> Memory:
    if count < 0 or (dtype is not None and (dtype.hasobject or dtype.shape or not dtype.itemsize)):
        raise DeviceError(f"cannot allocate {count} elements of {dtype or 'bytes'}")
    view = driver.allocate(count * (1 if dtype is None else dtype.itemsize))
    return _memory_of(device, driver, replace(view, dtype=dtype))


def borrow(device: AnyDevice, driver: Driver, array: Any) -> Memory:
    """An array as `Memory` for one operation, which is ordered with its own library's stream."""
    return array if isinstance(array, Memory) else _memory_of(device, driver, _view_of(array, driver))


def wrap(device: AnyDevice, driver: Driver, array: Any) -> Memory:
    """An array as `Memory` for good, which from now on is ordered by the driver's streams."""
    view = replace(_view_of(array, driver), leads=False)
    with driver.ordered_with([view]):
        return _memory_of(device, driver, driver.leased(replace(view, stream=None, is_foreign=False)))


def _view_of(array: Any, driver: Driver) -> View:
    try:
        view = driver.adopt(array)
        if view is None and driver.shares_host_memory and (found := host_array(array)) is not None:
            if not found.flags.c_contiguous or not found.flags.aligned or found.dtype.hasobject:
                raise LaunchError("is not plain, aligned, C-contiguous data")
            view = View(found.ctypes.data, found.nbytes, found.dtype, found, found.flags.writeable)
    except LaunchError as error:
        raise DeviceError(f"the array {error}") from None
    if view is None:
        raise DeviceError(f"a {type(array).__name__} is not an array on this {driver.mode} device; copy it with malloc")
    return view


def overlap(a: Memory, b: Memory) -> bool:
    return a._address < b._address + b.nbytes and b._address < a._address + a.nbytes


def view_for(memory: Memory, driver: Driver) -> View:
    """For a launch; the text of its errors follows the argument's name."""
    if memory._allocation.view is None:
        raise LaunchError("has been freed")
    if memory._allocation.driver is not driver:
        raise LaunchError(f"belongs to another device, {memory.device!r}")
    return memory._view()
