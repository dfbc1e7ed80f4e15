"""`Memory`, an array on a device, and the ways to make one."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from okl_py.diagnostics import DeviceError, LaunchError, warn
from okl_py.runtime import watching
from okl_py.runtime.arrays import advice, tensors
from okl_py.runtime.arrays.dtypes import is_same, name_of
from okl_py.runtime.arrays.host_arrays import HostArray, host_array, is_elsewhere, values_of
from okl_py.runtime.drivers.base import Driver, View
from okl_py.runtime.memory import assigning, windows
from okl_py.runtime.memory.allocation import Allocation, prepare_write
from okl_py.runtime.memory.elements import element_of
from okl_py.runtime.memory.windows import Sizes, Window, integer

AnyDevice = Any
"""The `Device` that made a memory or a kernel. It is not named here, since device.py imports this file."""


def is_on_device(value: Any) -> bool:
    """Whether a value is `Memory`, or another library's array that is not on the host."""
    return isinstance(value, Memory) or is_elsewhere(value)


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Memory, Any], Any]:
    """An operator of `Memory`, which gives what NumPy gives for a copy on the host."""

    def method(memory: Memory, other: Any) -> Any:
        if other is None:  # So `None in arguments` copies nothing.
            return NotImplemented
        if not isinstance(other, Memory) and (is_elsewhere(other) or tensors.is_tensor(other)):
            other = memory.device.array(other)
        return compare(memory.to_ndarray(), other.to_ndarray() if isinstance(other, Memory) else other)

    return method


class Memory:
    """A C-contiguous array on a device. Counts and offsets are in elements, or in bytes if it has no dtype."""

    __slots__ = ("__weakref__", "_address", "_allocation", "_device", "_dtype", "_shape", "_size")

    def __init__(
        self, device: AnyDevice, allocation: Allocation, address: int, shape: Sizes, dtype: np.dtype[Any] | None
    ) -> None:
        self._device = device
        self._allocation = allocation
        self._address = address
        self._shape = shape
        self._size = math.prod(shape)
        self._dtype = dtype

    @property
    def device(self) -> AnyDevice:
        return self._device

    @property
    def dtype(self) -> np.dtype[Any] | None:
        return self._dtype

    @property
    def shape(self) -> Sizes:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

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
        if not self._shape:
            raise TypeError("memory of the shape () has no length")
        return self._shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __bool__(self) -> bool:
        if self._size != 1:
            raise DeviceError(
                f"the truth of memory of {self._size} elements is ambiguous; "
                "test `memory is not None`, `memory.size`, or `(memory != 0).any()`"
            )
        return bool(self.to_ndarray())

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    __eq__: Any = _comparison(operator.eq)
    __ne__: Any = _comparison(operator.ne)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        state = "" if self._allocation.view else ", freed"
        sizes = " x ".join(map(str, self._shape)) or "one"
        return f"<Memory of {sizes} {name_of(self._dtype)} on {self._allocation.driver.mode}{state}>"

    def __copy__(self) -> Memory:
        copy = allocate(self._device, self._allocation.driver, self._shape, self._dtype)
        watching.initialize(lambda: copy._copy(self))
        return copy

    def __deepcopy__(self, _: object) -> Memory:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise DeviceError("memory cannot be pickled, since its address means nothing elsewhere; use to_ndarray()")

    def free(self) -> None:
        """Give up the whole allocation. Every slice of it is then an error to use."""
        self._allocation.free()

    def _view(self) -> View:
        return replace(self._allocation.whole(), address=self._address, nbytes=self.nbytes, dtype=self._dtype)

    def _at(self, offset: int, shape: Sizes) -> Memory:
        """The memory of a shape that starts `offset` bytes into this one."""
        self._view()
        return Memory(self._device, self._allocation, self._address + offset, shape, self._dtype)

    def reshape(self, *shape: Any) -> Memory:
        """A view with another shape, of which one size may be -1."""
        return self._at(0, windows.reshaped(self._shape, windows.sizes_of(shape[0] if len(shape) == 1 else shape)))

    def __getitem__(self, index: Any) -> Any:
        """A view of some consecutive elements; or the value of one, if the index has an integer for each axis."""
        if len(self._shape) == 1 and isinstance(index, slice) and index.step is None:  # This is quicker than NumPy.
            ends = (end if end is None else integer(end) for end in (index.start, index.stop))
            start, stop, _ = slice(*ends).indices(self._size)
            return self._at(start * self._itemsize, (max(stop - start, 0),))
        window = windows.select(self._shape, self._itemsize, index)
        if not window.is_contiguous(self._itemsize):
            raise DeviceError(
                "a view of memory is consecutive elements, such as whole rows with a step of 1; "
                "for any other part, index share() or to_ndarray()"
            )
        part = self._at(window.offset, window.shape)
        return part if window.shape else element_of(part.to_ndarray())

    def __setitem__(self, index: Any, source: Any) -> None:
        """Set any slice from a number, or from an array of the same dtype that broadcasts to it."""
        window = windows.select(self._shape, self._itemsize, index)
        driver, dtype = self._allocation.driver, np.dtype(np.uint8) if self._dtype is None else self._dtype
        values: Memory | HostArray
        if is_on_device(source):
            values = borrow(self._device, driver, source).reshape(getattr(source, "shape", -1))
            if values._allocation.driver.space is not driver.space:
                values = values.to_ndarray()
        else:
            values = values_of(source.item() if isinstance(source, np.number | np.bool_) else source, dtype)
        if not is_same(given := np.dtype(np.uint8) if values.dtype is None else values.dtype, dtype):
            raise DeviceError(f"cannot assign values of {name_of(given)} to memory of {name_of(dtype)}; convert first")
        windows.broadcast(values.shape, dtype.itemsize, window.shape)  # It refuses a shape that does not fit.
        if isinstance(values, np.ndarray) and values.size == 1:
            self._assign(window, values.tobytes())
        elif window.is_contiguous(dtype.itemsize) and values.size == math.prod(window.shape):
            self._at(window.offset, window.shape).copy_from(values)
        else:
            self._assign(window, values if isinstance(values, Memory) else self._device.array(values))

    def _assign(self, window: Window, source: bytes | Memory) -> None:
        """Set a window of this memory from one element's bytes, or from memory that broadcasts to the window."""
        driver, target, itemsize = self._allocation.driver, self._writable_view(), self._itemsize
        values: assigning.Assigned
        if isinstance(source, Memory):
            if overlap(self, source):
                spare = allocate(self._device, driver, source._shape, source._dtype)
                spare._copy(source)
                source = spare
            values = source._view(), windows.broadcast(source._shape, itemsize, window.shape)
        else:
            values = source
        if 0 in window.shape:
            return
        if driver.shares_host_memory:
            assigning.by_numpy(driver, target, window, itemsize, values)
        else:
            assigning.by_kernel(self._device._own_kernel, target, window, itemsize, values)

    def fill(self, value: Any) -> None:
        """Set every element, in the order of the current stream."""
        if is_on_device(value) or ((self._dtype is None or not self._dtype.names) and np.ndim(value)):
            raise DeviceError("fill takes one value; for an array, write memory[...] = array")
        self[...] = value

    def item(self) -> Any:
        """The only element, as a number of Python's."""
        if self._size != 1:
            raise DeviceError(f"item() needs memory of one element, not {self._size}; index it first")
        return self.to_ndarray().item()

    def _part(self, offset: int, count: int | None) -> Memory:
        """The flat memory of `count` elements that starts `offset` elements into this one."""
        offset, count = _extent(offset, count, self._size, "memory")
        return self._at(offset * self._itemsize, (count,))

    def copy_from(self, source: Any, count: int | None = None, *, offset: int = 0, source_offset: int = 0) -> None:
        """Copy in `count` elements, or all that `source` has past `source_offset`. It is an array or `Memory`."""
        if is_on_device(source):
            origin = borrow(self._device, self._allocation.driver, source)
            self._require_dtype(origin.dtype)
            origin = origin._part(source_offset, count)
            self._part(offset, self._elements(origin.nbytes))._copy(origin)
            return
        array = values_of(source, self._dtype)
        self._require_dtype(array.dtype)
        if array.ndim == 0 and count is None and offset == 0 and array.nbytes < self.nbytes:
            warn(f"copy_from({source!r}) sets only the first element; to set them all, call fill({source!r})")
        array = _part_of(array.reshape(-1), source_offset, count)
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
            raise DeviceError(f"{part.nbytes} bytes are not a whole number of {name_of(array.dtype)}")
        array = _part_of(array.reshape(-1), target_offset, part.nbytes // array.itemsize)
        prepare_write(target)
        return part._transfer(array, inwards=False)

    def to_ndarray(self) -> HostArray:
        """A copy on the host, once the current stream has finished."""
        array = np.empty(self._shape, np.uint8 if self._dtype is None else self._dtype)
        self._transfer(array, inwards=False)
        return array

    def _require_dtype(self, dtype: np.dtype[Any] | None) -> None:
        if dtype is not None and (dtype.hasobject or (self._dtype is not None and not is_same(dtype, self._dtype))):
            raise DeviceError(f"cannot copy between {name_of(self._dtype)} and {name_of(dtype)}; convert first")

    def _elements(self, nbytes: int) -> int:
        if nbytes % self._itemsize:
            raise DeviceError(f"{nbytes} bytes are not a whole number of {name_of(self._dtype)}")
        return nbytes // self._itemsize

    def _writable_view(self) -> View:
        if not (view := self._view()).writable:
            raise DeviceError("this memory is read-only")
        prepare_write(view.tensor)
        return view

    def _transfer(self, array: HostArray, inwards: bool) -> None:
        """Copy from a host array of the same size if `inwards`, or else to it."""
        if watching.is_recording():
            raise DeviceError("a copy to or from the host cannot be recorded; make it before or after the recording")
        driver, view = self._allocation.driver, self._writable_view() if inwards else self._view()
        if array.nbytes:
            with driver.ordered_with([view]):
                (driver.write if inwards else driver.read)(view.address, array)

    def _copy(self, source: Memory) -> None:
        """Copy from memory of the same size. Inside a recording that takes a kernel, since only launches are held."""
        driver, target, origin = self._allocation.driver, self._writable_view(), source._view()
        if source._allocation.driver.space is not driver.space:
            self._transfer(source.to_ndarray(), inwards=True)
        elif watching.is_recording():
            word = math.gcd(8, self.nbytes, self._address, source._address)
            shape, dtype = (self.nbytes // word,), np.dtype(f"u{word}")
            into, out_of = (
                Memory(each._device, each._allocation, each._address, shape, dtype) for each in (self, source)
            )
            into._assign(windows.whole(shape, word), out_of)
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
        if view.tensor is not None and tensors.write_refusal(view.tensor):
            if not driver.shares_host_memory:  # CuPy has no read-only arrays.
                raise DeviceError("autograd would not see a write to this tensor once it is shared; wrap its .detach()")
            view = replace(view, writable=False)
        driver.finish(driver.current_stream())
        flat = driver.export(view)
        return flat if len(self._shape) == 1 else flat.reshape(self._shape)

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

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        shared = self._allocation.driver.shares_host_memory
        if copy is False and not shared:
            raise ValueError("this memory is on a device, so NumPy needs a copy")
        source = self.share() if shared else self.to_ndarray()
        if not shared and not copy:  # The caller may expect a view, and its writes would be lost.
            source.flags.writeable = False
        array: HostArray = np.array(source, dtype, copy=bool(copy and shared) or None)
        return array


def _extent(offset: int, count: int | None, size: int, what: str) -> tuple[int, int]:
    """The offset and count of a part of `size` elements, which by default runs to their end."""
    offset = integer(offset)
    count = size - offset if count is None else integer(count)
    if offset < 0 or count < 0 or offset + count > size:
        raise DeviceError(f"{count} elements at the offset {offset} do not fit in {what} of {size}")
    return offset, count


def _part_of(array: HostArray, offset: int, count: int | None) -> HostArray:
    offset, count = _extent(offset, count, array.size, "an array")
    return array[offset : offset + count]


def memory_of(device: AnyDevice, driver: Driver, view: View, shape: Sizes | None = None) -> Memory:
    """A view as `Memory`, which is flat unless a shape is given."""
    size = view.nbytes // (1 if view.dtype is None else view.dtype.itemsize)
    return Memory(device, Allocation(driver, view), view.address, (size,) if shape is None else shape, view.dtype)


def allocate(device: AnyDevice, driver: Driver, shape: Sizes, dtype: np.dtype[Any] | None) -> Memory:
    if min(shape, default=0) < 0 or (dtype is not None and (dtype.hasobject or dtype.shape or not dtype.itemsize)):
        raise DeviceError(f"cannot allocate {' x '.join(map(str, shape))} elements of {name_of(dtype)}")
    view = driver.allocate(math.prod(shape) * (1 if dtype is None else dtype.itemsize))
    return memory_of(device, driver, replace(view, dtype=dtype), shape)


def borrow(device: AnyDevice, driver: Driver, array: Any) -> Memory:
    """Another library's array as `Memory` for one operation, which is ordered with that library's stream."""
    return array if isinstance(array, Memory) else memory_of(device, driver, _view_of(array, driver))


def wrap(device: AnyDevice, driver: Driver, array: Any) -> Memory:
    """Another library's array as lasting `Memory`. From now on only the driver's streams order the work on it."""
    view = replace(_view_of(array, driver), draws_launches=False)
    if view.tensor is not None:  # Queued launches still use its storage if the tensor is given another.
        view = replace(view, owner=(view.owner, view.tensor.untyped_storage()))
    with driver.ordered_with([view]):
        return memory_of(device, driver, driver.leased(replace(view, stream=None, is_foreign=False)))


def _view_of(array: Any, driver: Driver) -> View:
    try:
        view = driver.adopt(array)
        if view is None and driver.shares_host_memory and (found := host_array(array)) is not None:
            if not found.flags.c_contiguous or not found.flags.aligned or found.dtype.hasobject:
                hint = "" if found.flags.c_contiguous else advice.to_make_contiguous(array)
                raise LaunchError(f"is not plain, aligned, C-contiguous data{hint}")
            view = View(found.ctypes.data, found.nbytes, found.dtype, found, found.flags.writeable)
            view = replace(view, tensor=array) if tensors.is_tensor(array) else view
    except LaunchError as error:
        raise DeviceError(f"the array {error}") from None
    if view is None:
        raise DeviceError(f"a {type(array).__name__} is not an array on this {driver.mode} device; copy it with malloc")
    return view


def overlap(a: Memory, b: Memory) -> bool:
    return a._address < b._address + b.nbytes and b._address < a._address + a.nbytes


def view_for(memory: Memory, driver: Driver) -> View:
    """The view that a launch takes of some memory. The text of an error is worded to follow the argument's name."""
    if reason := memory._allocation.why_unusable():
        raise LaunchError(reason)
    if memory._allocation.driver.space is not driver.space:
        raise LaunchError(f"belongs to another device, {memory.device!r}")
    return memory._view()
