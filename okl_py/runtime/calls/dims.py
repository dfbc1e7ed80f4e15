"""What the `@dim` of a kernel's parameters says of its arguments: sizes that were left out, and arrays that do not fit.

The arithmetic here also works on PyTorch's symbolic integers.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from okl_py.diagnostics import LaunchError, warn
from okl_py.loadable import Size
from okl_py.runtime.calls.arguments import Slot
from okl_py.runtime.drivers.base import View

Values = Mapping[str, Any]
ArrayShape = tuple[Any, ...]
_MOST_REMEMBERED_CALLS = 4096


def _names_in(size: Size) -> Iterator[str]:
    if isinstance(size, str):
        yield size
    elif isinstance(size, list):
        yield from (name for operand in size[1:] for name in _names_in(operand))


def _evaluate(size: Size, values: Values) -> Any:
    """The value of a size, or None if it depends on something unknown."""
    if not isinstance(size, list):
        return values.get(size) if isinstance(size, str) else size
    sign, left, right = size[0], _evaluate(size[1], values), _evaluate(size[2], values)
    if left is None or right is None:
        return None
    if sign == "/":
        return left // right if left >= 0 and right > 0 else None
    return left + right if sign == "+" else left - right if sign == "-" else left * right


def _solve(size: Size, wanted: Any, values: Values) -> dict[str, Any]:
    """Solve `size == wanted` for the size's one unknown name. The result is empty unless there is just one solution."""
    if not isinstance(size, list):
        return {size: wanted} if isinstance(size, str) and size not in values else {}
    sign, left, right = size[0], _evaluate(size[1], values), _evaluate(size[2], values)
    known, unknown = (right, size[1]) if left is None else (left, size[2])
    if known is None or sign == "/" or (sign == "*" and (known == 0 or wanted % known != 0)):
        return {}
    if sign == "-":
        return _solve(unknown, wanted + known if left is None else known - wanted, values)
    return _solve(unknown, wanted - known if sign == "+" else wanted // known, values)


def _has_shape(array: Any) -> bool:
    """Whether an array has a shape and a dtype like NumPy's. A raw buffer has not, nor need one from a protocol."""
    dtype = getattr(array, "dtype", False)
    return hasattr(array, "shape") and (dtype is None or hasattr(dtype, "itemsize"))


def _shape_in_elements(array: Any, slot: Slot) -> ArrayShape | None:
    """An array's shape, counted in the parameter's elements; or None if that is unknown.

    An array of numbers may stand for one of structs, with or without a last axis for their fields.
    """
    if slot.dtype is not None and isinstance(array, View):
        return (array.nbytes // slot.dtype.itemsize,)
    if slot.dtype is None or not _has_shape(array):
        return None
    shape, wanted = tuple(array.shape), slot.dtype.itemsize
    itemsize = 1 if array.dtype is None else array.dtype.itemsize
    while shape and itemsize < wanted and array.dtype is not None:
        shape, itemsize = shape[:-1], itemsize * shape[-1]
    return shape if itemsize == wanted else (math.prod(shape) * itemsize // wanted,)


def _strides(shape: ArrayShape) -> set[int]:
    """The distances between neighbours along each axis but the last, in elements."""
    return {math.prod(shape[axis:]) for axis in range(1, len(shape))} - {1}


def _shortage(given: ArrayShape, wanted: ArrayShape) -> str:
    """The message for an array that has fewer elements than its `@dim` needs, or else nothing."""
    if any(size is None or size <= 0 for size in wanted) or math.prod(given) >= math.prod(wanted):
        return ""
    return (
        f"has {math.prod(given)} elements, but its @dim needs {math.prod(wanted)}, for the shape {wanted}; "
        "pass a larger array, or correct the sizes or the @dim"
    )


def _misfit(given: ArrayShape, wanted: ArrayShape) -> str:
    """The message for an array whose shape contradicts its `@dim`, or else nothing.

    A flat array suits any `@dim`, and so does one that has more rows, or that splits or merges some axes.
    """
    if None in wanted[1:] or any(size is not None and size <= 0 for size in wanted):
        return ""
    shown = str(wanted).replace("None", "?")
    if _strides(given) <= _strides(wanted) or _strides(wanted) <= _strides(given):
        return ""
    return f"has the shape {given}, but its @dim means {shown}; the first size of a @dim is an array's last"


class Dims:
    """The `@dim` attributes of one kernel's parameters."""

    def __init__(self, kernel: str, slots: Sequence[Slot]) -> None:
        self._kernel, self._slots = kernel, slots
        self.arrays = [at for at, slot in enumerate(slots) if slot.parameter.shape]
        """The positions of the parameters that have a `@dim`."""
        self.names = {name for at in self.arrays for size in self._sizes(at) for name in _names_in(size)}
        """The names of the parameters that appear in any `@dim`."""
        self.sizes = [at for at, slot in enumerate(slots) if slot.parameter.name in self.names]
        """The positions of the parameters that appear in any `@dim`."""
        self.seen: set[Hashable] = set()
        """The shapes and sizes of each call that has passed `admit`. The fast path does not check those again."""
        self._warned: set[str] = set()

    def _sizes(self, at: int) -> list[Size]:
        return self._slots[at].parameter.shape or []

    def inferred(self, given: Values) -> dict[str, Any]:
        """The sizes that are not given, as far as they follow from the arrays that are."""
        values = {name: _number(given[name]) for name in self.names if name in given}
        equations = []
        for at in self.arrays:
            shape = _shape_in_elements(given.get(self._slots[at].parameter.name), self._slots[at])
            if shape is not None and len(shape) == len(self._sizes(at)):
                equations += list(zip(self._sizes(at), shape, strict=True))
        while found := next(filter(None, (_solve(size, wanted, values) for size, wanted in equations)), None):
            values |= found
        return {name: value for name, value in values.items() if name not in given}

    def shape_of(self, slot: Slot, values: Values) -> ArrayShape:
        """The shape that a parameter's `@dim` gives for these arguments, with None for each size that is unknown."""
        numbers = {name: _number(values.get(name)) for name in self.names}
        return tuple(_evaluate(size, numbers) for size in slot.parameter.shape or ())

    def check(self, arguments: Sequence[Any], views: Sequence[Any] | None = None) -> None:
        """Refuse an array that is too small, and warn once of one whose shape contradicts its `@dim`.

        The arguments are otherwise sound. For those that have no shape of their own, `views` has their extent.
        """
        values = {slot.parameter.name: argument for slot, argument in zip(self._slots, arguments, strict=True)}
        for at in self.arrays:
            slot, array = self._slots[at], arguments[at] if views is None or _has_shape(arguments[at]) else views[at]
            if arguments[at] is None or (given := _shape_in_elements(array, slot)) is None:
                continue
            name, wanted = slot.parameter.name, self.shape_of(slot, values)
            if shortage := _shortage(given, wanted):
                raise LaunchError(f"the argument '{name}' {shortage}")
            if misfit := _misfit(given, wanted):
                message = f"kernel '{self._kernel}': the argument '{name}' {misfit}"
                if message not in self._warned:
                    warn(message)
                    self._warned.add(message)

    def admit(self, arguments: Sequence[Any], key: Hashable) -> bool:
        """Check a call for the fast path, and remember its `key` if it passes. The general path words any error."""
        try:
            self.check(arguments)
        except LaunchError:
            return False
        if len(self.seen) < _MOST_REMEMBERED_CALLS:
            self.seen.add(key)
        return True


def _number(value: Any) -> Any:
    """An integer argument as Python's `int`, which cannot overflow.

    Anything else gives None, and the call refuses it.
    """
    if type(value).__name__ == "SymInt":
        return value
    try:
        return operator.index(value)
    except TypeError:
        return None
