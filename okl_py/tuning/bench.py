"""Runs candidate kernels on the user's own arguments, from the same starting state each time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from okl_py.runtime.device import Device
from okl_py.runtime.drivers.base import Array
from okl_py.runtime.kernel import Kernel, checked_arguments
from okl_py.runtime.memory import Memory, is_on_device, overlap

_POISON = 0x7B
"""Repeated, it is a huge number of every type, which no tolerance lets pass for a result."""
_TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-10}
"""The relative tolerance for reals of each size."""


class Bench:
    """Host arrays are copied to the device once. Device arrays are used as they are, and `restore` undoes all."""

    def __init__(self, default: Kernel, arguments: Sequence[Any], rtol: float | None, atol: float | None) -> None:
        self._device: Device = default.device
        self._rtol, self._atol = rtol, atol
        given = checked_arguments(default, arguments)
        self._arguments = [value for _, value in given]
        self._outputs: dict[str, tuple[Memory, Memory, np.dtype[Any]]] = {}
        """For each array that may be written: itself, its first contents, and its element type."""
        moved: dict[int, Memory] = {}
        for at, (slot, value) in enumerate(given):
            if slot.parameter.is_pointer and value is not None:
                if id(value) not in moved:
                    moved[id(value)] = self._on_device(value)
                memory = self._arguments[at] = moved[id(value)]
                if slot.parameter.writable:
                    dtype = next(d for d in (memory.dtype, slot.dtype, np.dtype(np.uint8)) if d is not None)
                    self._outputs[slot.parameter.name] = memory, self._device.malloc(memory), dtype.base
        read = [
            value
            for (slot, _), value in zip(given, self._arguments, strict=True)
            if slot.parameter.is_read and isinstance(value, Memory)
        ]
        self._only_written = [
            memory for memory, _, _ in self._outputs.values() if not any(overlap(memory, other) for other in read)
        ]
        self._expected: dict[str, Array] = {}

    def _on_device(self, array: Any) -> Memory:
        return self._device.wrap_memory(array) if is_on_device(array) else self._device.malloc(np.ravel(array))

    def signature(self) -> str:
        """All about the arguments that may decide a kernel's speed, but for the arrays' contents."""
        return repr([(value.size, value.dtype) if isinstance(value, Memory) else value for value in self._arguments])

    def restore(self) -> None:
        for memory, saved, _ in self._outputs.values():
            memory.copy_from(saved)

    def _results(self, kernel: Kernel) -> dict[str, Array]:
        """Outputs start as junk, so that a kernel that skips a write cannot pass on what was there before."""
        self.restore()
        for memory in self._only_written:
            memory.copy_from(np.full(memory.nbytes, _POISON, np.uint8).view(memory.dtype or np.uint8))
        kernel(*self._arguments)
        results = {
            name: (memory.to_ndarray().view(np.uint8), dtype) for name, (memory, _, dtype) in self._outputs.items()
        }
        return {
            name: data[: data.size - data.size % dtype.itemsize].view(dtype) for name, (data, dtype) in results.items()
        }

    def expect(self, default: Kernel) -> None:
        self._expected = self._results(default)

    def mismatch(self, kernel: Kernel) -> str:
        """How a kernel's output differs from the default's, if it does."""
        for name, actual in self._results(kernel).items():
            if (wrong := np.flatnonzero(~self._agrees(actual, self._expected[name]))).size:
                return f"wrong result: {name}[{wrong[0]}] is {actual[wrong[0]]}, not {self._expected[name][wrong[0]]}"
        return ""

    def _agrees(self, actual: Array, expected: Array) -> Array:
        if actual.dtype.names:
            fields = [self._agrees(actual[name], expected[name]) for name in actual.dtype.names]
            whole: Array = np.all([field.all(tuple(range(actual.ndim, field.ndim))) for field in fields], axis=0)
            return whole
        if actual.dtype.kind == "b":  # Poison is true too.
            actual, expected = actual.view(np.uint8), expected.view(np.uint8)
        same: Array = actual == expected
        if actual.dtype.kind not in "fc" or same.all():
            return same
        rtol = _TOLERANCES[actual.real.itemsize] if self._rtol is None else self._rtol
        poison = np.full(expected.itemsize, _POISON, np.uint8).view(expected.dtype)
        finite = np.abs(expected[np.isfinite(expected) & (expected != poison)])
        atol = self._atol if self._atol is not None else rtol * 0.1 * float(np.median(finite)) if finite.size else 0
        return np.isclose(actual, expected, rtol, atol, equal_nan=True)

    def time(self, kernel: Kernel) -> float:
        self.restore()
        start = self._device.tag_stream()
        kernel(*self._arguments)
        return max(self._device.time_between(start, self._device.tag_stream()), 1e-9)
