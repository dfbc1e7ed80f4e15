"""Which bytes of a C-contiguous array an index selects. NumPy works that out, on an array that is never read."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from okl_py.diagnostics import DeviceError

Sizes = tuple[int, ...]
_ORIGIN = np.empty(1, np.uint8)


class Window(NamedTuple):
    """Elements at regular distances. The offset and the strides are in bytes."""

    offset: int
    shape: Sizes
    strides: Sizes

    def is_contiguous(self, itemsize: int) -> bool:
        axes = zip(self.shape, self.strides, whole(self.shape, itemsize).strides, strict=True)
        return 0 in self.shape or all(size == 1 or stride == packed for size, stride, packed in axes)


def integer(number: Any) -> int:
    try:
        return operator.index(number)
    except TypeError:
        raise DeviceError(f"sizes, counts and offsets are integers, not {number!r}") from None


def sizes_of(shape: Any) -> Sizes:
    """A shape as users write it: one size, or several."""
    return tuple(map(integer, shape if isinstance(shape, tuple | list) else [shape]))


def whole(shape: Sizes, itemsize: int) -> Window:
    """The window that covers a C-contiguous array."""
    return Window(0, shape, tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))))


def _stand_in(window: Window) -> np.ndarray[Any, Any]:
    """An array with a window's shape and strides, but with no memory behind it. It must never be read."""
    return np.lib.stride_tricks.as_strided(_ORIGIN, window.shape, window.strides, writeable=False)


def _basic(part: Any) -> Any:
    """Check that one part of an index is what NumPy calls basic. Any other kind would make it read the stand-in."""
    if isinstance(part, slice):
        return slice(*(end if end is None else integer(end) for end in (part.start, part.stop, part.step)))
    if part is None or part is ...:
        return part
    if isinstance(part, bool) or not isinstance(part, int | np.integer):
        raise DeviceError(f"memory is indexed by integers and slices, not by this {type(part).__name__}; use share()")
    return int(part)


def select(shape: Sizes, itemsize: int, index: Any) -> Window:
    """The window that an index selects in a C-contiguous array."""
    parts = tuple(map(_basic, index if isinstance(index, tuple) else [index]))
    try:
        found = _stand_in(whole(shape, itemsize))[parts if ... in parts else (*parts, ...)]
    except (IndexError, ValueError) as error:
        raise DeviceError(f"memory of the shape {shape} has no such part: {error}") from None
    return Window(found.ctypes.data - _ORIGIN.ctypes.data, found.shape, found.strides)


def broadcast(shape: Sizes, itemsize: int, target: Sizes) -> Window:
    """A whole array, repeated to fill another shape by NumPy's rules for an assignment."""
    extra = max(len(shape) - len(target), 0)
    kept = shape[extra:] if math.prod(shape[:extra]) == 1 else shape
    try:
        return Window(0, target, np.broadcast_to(_stand_in(whole(kept, itemsize)), target).strides)
    except ValueError:
        raise DeviceError(f"cannot assign values of the shape {shape} to memory of the shape {target}") from None


def reshaped(shape: Sizes, wanted: Sizes) -> Sizes:
    """The shape `wanted`, with any -1 worked out, if it has as many elements as `shape`."""
    try:
        return _stand_in(whole(shape, 1)).reshape(wanted).shape
    except ValueError:
        raise DeviceError(f"memory of the shape {shape} cannot take the shape {wanted}") from None
