"""Runs candidate kernels on the user's own arguments, from the same starting state each time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from okl_py.diagnostics import LaunchError, did_you_mean
from okl_py.runtime.arrays import tensors
from okl_py.runtime.arrays.dtypes import name_of
from okl_py.runtime.arrays.host_arrays import HostArray, as_ndarray
from okl_py.runtime.device import Device
from okl_py.runtime.kernel import Kernel, checked_arguments
from okl_py.runtime.memory.device_memory import Memory, is_on_device, overlap
from okl_py.tuning.candidates import Config
from okl_py.tuning.results import key_of

_MOST_BENCHES = 4
_POISON_BYTE = 0x7B
"""The byte that fills outputs before a run. Repeated, it is a huge number of every type, which no tolerance passes."""
_TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-10}
"""The default relative tolerance for reals, by their size in bytes."""


class Bench:
    """One set of arguments on the device, on which kernels are checked and timed.

    Host arrays are copied to the device once. Device arrays are used as they are, and `restore` undoes every write.
    """

    def __init__(self, default: Kernel, arguments: Sequence[Any], rtol: float | None, atol: float | None) -> None:
        self._device: Device = default.device
        self._rtol, self._atol = rtol, atol
        self.expected: Mapping[str, HostArray] = {}
        given = checked_arguments(default, arguments)
        self._arguments = [value for _, value in given]
        self._outputs: dict[str, tuple[Memory, Memory, np.dtype[Any]]] = {}
        """For each array that may be written: its memory, a copy of its first contents, and its element type."""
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
        """The outputs that the kernel does not read under any name, and that can therefore start as poison."""

    def _on_device(self, array: Any) -> Memory:
        if is_on_device(array):
            array = array.detach() if tensors.is_tensor(array) else array  # Every write is undone, so none is refused.
            return self._device.wrap_memory(array).reshape(getattr(array, "shape", -1))
        return self._device.array(array)

    def signature(self) -> str:
        """A text of all about the arguments that may decide a kernel's speed, but for the arrays' contents."""
        return repr([(value.size, value.dtype) if isinstance(value, Memory) else value for value in self._arguments])

    def restore(self) -> None:
        for memory, saved, _ in self._outputs.values():
            memory.copy_from(saved)

    def results(self, kernel: Kernel) -> dict[str, HostArray]:
        """Run a kernel once, and give its outputs by name.

        They start as poison, so that a kernel that skips a write cannot pass with what was there before.
        """
        self.restore()
        for memory in self._only_written:
            memory.copy_from(np.full(memory.nbytes, _POISON_BYTE, np.uint8).view(memory.dtype or np.uint8))
        kernel(*self._arguments)
        results = {
            name: (memory.to_ndarray().reshape(-1).view(np.uint8), dtype)
            for name, (memory, _, dtype) in self._outputs.items()
        }
        return {
            name: data[: data.size - data.size % dtype.itemsize].view(dtype) for name, (data, dtype) in results.items()
        }

    def answers(self, default: Kernel, reference: Mapping[str, Any] | None) -> dict[str, HostArray]:
        """The outputs that a right kernel gives: the user's `reference`, or without one the default kernel's."""
        results = self.results(default)
        if reference is None:
            return results
        expected = {}
        for name, given in reference.items():
            if name not in results:
                hint = did_you_mean(str(name), results) or f"; it writes {', '.join(results)}"
                raise LaunchError(f"the reference has '{name}', which kernel '{default.name}' does not write{hint}")
            found, answer = results[name], self._on_host(given).reshape(-1)
            if answer.size != found.size or not np.can_cast(answer.dtype, found.dtype, "same_kind"):
                offered, needed = (f"{array.size} of {name_of(array.dtype)}" for array in (answer, found))
                raise LaunchError(f"the reference for '{name}' is {offered}, not {needed}")
            answer = answer.astype(found.dtype)
            # Poison stays where no write is due: where the default makes none, and the array is right from the start.
            first = self._outputs[name][1].to_ndarray().view(np.uint8)[: found.nbytes].view(found.dtype)
            is_poison = (found.view(np.uint8).reshape(-1, found.itemsize) == _POISON_BYTE).all(axis=1)
            untouched = is_poison & self._agrees(first, answer)
            answer[untouched] = found[untouched]
            expected[name] = answer
        return expected

    def _on_host(self, array: Any) -> HostArray:
        return self._device.malloc(array).to_ndarray() if is_on_device(array) else as_ndarray(array)

    def mismatch(self, kernel: Kernel) -> str:
        """How a kernel's output differs from what is expected, if it does."""
        results = self.results(kernel)
        for name, right in self.expected.items():
            actual = results.get(name, right[:0])
            if actual.shape != right.shape or actual.dtype.names != right.dtype.names:
                return f"'{name}' has {actual.size} elements, not {right.size}; name what to compare in a reference"
            if (wrong := np.flatnonzero(~self._agrees(actual, right))).size:
                return f"wrong result: {name}[{wrong[0]}] is {actual[wrong[0]]}, not {right[wrong[0]]}"
        return ""

    def _agrees(self, actual: HostArray, expected: HostArray) -> HostArray:
        """For each element, whether it is within the tolerances."""
        if actual.dtype.names:
            fields = [self._agrees(actual[name], expected[name]) for name in actual.dtype.names]
            whole: HostArray = np.all([field.all(tuple(range(actual.ndim, field.ndim))) for field in fields], axis=0)
            return whole
        if actual.dtype.kind == "b":  # Poison is true too.
            actual, expected = actual.view(np.uint8), expected.view(np.uint8)
        same: HostArray = actual == expected
        if actual.dtype.kind not in "fc" or same.all():
            return same
        rtol = _TOLERANCES[actual.real.itemsize] if self._rtol is None else self._rtol
        poison = np.full(expected.itemsize, _POISON_BYTE, np.uint8).view(expected.dtype)
        finite = np.abs(expected[np.isfinite(expected) & (expected != poison)])
        atol = self._atol if self._atol is not None else rtol * 0.1 * float(np.median(finite)) if finite.size else 0
        return np.isclose(actual, expected, rtol, atol, equal_nan=True)

    def time(self, kernel: Kernel) -> float:
        """The seconds that one call takes on the device."""
        self.restore()
        start = self._device.tag_stream()
        kernel(*self._arguments)
        return max(self._device.time_between(start, self._device.tag_stream()), 1e-9)


class Benches:
    """The bench of each configuration: one for all, unless the arguments are a function of the configuration."""

    def __init__(
        self, arguments: Sequence[Any] | Callable[[Config], Any], rtol: float | None, atol: float | None
    ) -> None:
        self._arguments, self._tolerances = arguments, (rtol, atol)
        self._made: dict[str, Bench] = {}
        self.expected: dict[str, HostArray] = {}
        """The outputs that every bench compares with."""

    def of(self, user_config: Config, kernel: Kernel) -> Bench:
        key = key_of(user_config) if callable(self._arguments) else ""
        if key not in self._made:
            self.restore()  # Benches may share an array, and the new one saves what it finds there.
            arguments = self._arguments(dict(user_config)) if callable(self._arguments) else self._arguments
            if not isinstance(arguments, tuple | list):
                raise LaunchError(f"args is a tuple of the kernel's arguments, not a {type(arguments).__name__}")
            if len(self._made) == _MOST_BENCHES:
                del self._made[next(iter(self._made))]
            self._made[key] = Bench(kernel, arguments, *self._tolerances)
            self._made[key].expected = self.expected
        return self._made[key]

    def restore(self) -> None:
        for bench in self._made.values():
            bench.restore()
