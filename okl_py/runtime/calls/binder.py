"""Generates the fast path of a call, once for each kernel.

The first function takes the arguments that a solver's inner loop passes: numbers, `Memory` and the driver's own arrays.
Once a kernel has met NumPy's arrays on the CPU, or PyTorch's tensors, it hands those on to a second, which has more
to check. For anything else, a faulty argument too, either hands the call to the general path, which is the only place
where errors about arguments are worded.
"""

from __future__ import annotations

import ctypes
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations
from textwrap import indent
from typing import Any

import numpy as np

from okl_py.diagnostics import LaunchError
from okl_py.loadable import Launcher
from okl_py.runtime import watching
from okl_py.runtime.arrays import tensors
from okl_py.runtime.arrays.dtypes import is_compound
from okl_py.runtime.calls.arguments import Slot, integer_range
from okl_py.runtime.calls.dims import Dims
from okl_py.runtime.drivers.base import Driver
from okl_py.runtime.drivers.launching import LoadedKernel
from okl_py.runtime.drivers.pasting import compiled, listed, pasted
from okl_py.runtime.memory.device_memory import Memory

FastPath = Callable[..., None]
_MOST_SMALL_INTEGER = 2**30 - 1
"""The largest integer that CPython keeps in one digit, and so compares fastest."""

# Templates for the generated code. In them `a{i}` is argument i, and other names are those of `Binder`'s context.
_INTEGER = """
if type(a{i}) is not int or not {least} <= a{i} <= {most}:
    a{i} = value{i}(a{i})"""
_REAL = """
if type(a{i}) is not float or not -3e38 < a{i} < 3e38:
    a{i} = value{i}(a{i})"""
_STRUCT = """
a{i} = value{i}(a{i})"""

# A pointer's check is a chain of these branches, each a condition and its statements.
_MEMORY = "type(a{i}) is Memory and a{i}._dtype is dtype{i} and a{i}._allocation.direct_space is space"
_LIBRARY_ARRAY = "(address := seen{i}(id(a{i}))) and driver.stream is None"
_HANDED_ON = "type(a{i}) in second_types"
_NDARRAY = "type(a{i}) is ndarray and a{i}.dtype in accepted{i} and a{i}.flags.{flag}"
_TENSOR = (
    "type(a{i}) in tensor_types and a{i}.dtype in tensor_dtypes{i} and {is_here} and a{i}.is_contiguous()"
    " and not a{i}.is_neg()"
)
_DATA_OF_NDARRAY = f"word(id(a{{i}}) + {object.__basicsize__}).value"
"""Reads the field that NumPy's inline PyArray_DATA reads, which is therefore part of its ABI.

The public way, `array.ctypes.data`, takes longer than a launch.
"""
_ON_ANOTHER_STREAM = """
if tensor_stream({device}) != (driver.stream or own_stream({device})).ptr:
    handler = follow_tensors
    break"""
_DIMS = """
if ({key}) not in dims_seen and not admit_dims(arguments, ({key})):
    handler = general
    break"""

_FUNCTION = """
def call(*arguments, **named):
    while True:  # It never repeats. A `break` is the quickest way out of a `try`.
        try:
            ({names}) = arguments{checks}
            if {refusals}:
                raise ValueError
        except (ValueError, RuntimeError, LaunchError):
            handler = general
            break{last_checks}
        try:
{launch}
        except (LaunchError, RecursionError) as error:
            raise failure(error) from None
        return
    return handler(*arguments, **named)
"""


class _AddressFinder:
    """Finds the address of an argument for one pointer parameter, where no branch of the generated code does."""

    def __init__(self, slot: Slot, driver: Driver) -> None:
        self._slot, self._driver = slot, driver
        self.seen: dict[int, int] = {}
        """The address of each live array of CuPy's that has passed the checks, by the array's `id`.

        The address, dtype and layout of such an array cannot change, so the generated code need not check it again.
        """
        self._watchers: dict[int, weakref.ref[Any]] = {}

    def find(self, value: Any) -> int:
        """The address of an array. A `ValueError` sends the call to the general path."""
        slot, driver = self._slot, self._driver
        array: Any = value
        if value is None:
            return 0
        if type(value) is Memory and value._allocation.direct_space is driver.space:
            address, dtype = value._address, value._dtype
        elif type(value) is Memory and value._allocation.tensor_space is driver.space:
            if not value._allocation.admit_tensor(slot.parameter.is_written):
                raise ValueError
            address, dtype = value._address, value._dtype
        elif type(value) is driver.array_type and driver.stream is None and array.flags.c_contiguous:
            if array.data.device_id != driver.device_id:
                raise ValueError
            address, dtype = array.data.ptr, array.dtype
        else:
            raise ValueError
        if dtype not in slot.accepted or address % slot.parameter.alignment:
            raise ValueError
        if type(value) is not Memory:
            self.seen[id(value)] = address
            self._watchers[id(value)] = weakref.ref(value, partial(self._forget, id(value)))
        return address

    def _forget(self, key: int, _: object) -> None:
        self.seen.pop(key, None)
        self._watchers.pop(key, None)


def _chain(branches: Sequence[tuple[str, list[str]]], otherwise: list[str]) -> str:
    """An `if` statement with the given conditions and bodies, and an `else`."""
    heads = [f"{'elif' if at else 'if'} {condition}" for at, (condition, _) in enumerate(branches)]
    bodies = [*(body for _, body in branches), otherwise]
    return "".join(f"\n{head}:\n    {'; '.join(body)}" for head, body in zip([*heads, "else"], bodies, strict=True))


class Binder:
    """Generates `call`, the fast path of one kernel.

    `context` becomes the globals of the generated code. It has the names that the host code needs, and these:
    `runners`, which launches a device kernel by its symbol; `run_all`, which runs host code that cannot be pasted in;
    `general`, the general path; and `failure`, which words an error.
    """

    def __init__(
        self,
        slots: Sequence[Slot],
        dims: Dims,
        driver: Driver,
        launcher: Launcher,
        functions: Mapping[str, LoadedKernel],
        **context: Any,
    ) -> None:
        self._slots, self._dims, self._driver, self._context = slots, dims, driver, context
        self._pointers = [at for at, slot in enumerate(slots) if slot.parameter.is_pointer]
        self._names = listed(f"a{at}" for at in range(len(slots)))
        self._second_types: set[type] = set()
        """The classes of array that the first function hands on to the second."""
        context |= {"LaunchError": LaunchError, "Memory": Memory, "driver": driver, "space": driver.space}
        context |= {"watchers": watching.watchers, "second_types": self._second_types}
        context |= {"dims_seen": dims.seen, "admit_dims": tensors.untraced(dims.admit)}
        for at, slot in enumerate(slots):
            # An array of plain numbers is aligned for them. For any other dtype the address must be looked at.
            dtype = slot.dtype if slot.dtype is not None and slot.dtype.isbuiltin else object()
            addresses = _AddressFinder(slot, driver)
            context |= {f"value{at}": slot.value, f"dtype{at}": dtype}
            context |= {f"address{at}": addresses.find, f"seen{at}": addresses.seen.get}
        self._launch = self._launch_lines(launcher, functions)
        self.call = self._function(self._first_pointer)

    def learn(self, arguments: Sequence[Any]) -> None:
        """Generate the second function, if the general path has just taken arrays of a class that it could serve."""
        driver, context = self._driver, self._context
        types = {*tensors.plain_types(), *([np.ndarray] if driver.shares_host_memory else [])}
        fresh = [argument for argument in arguments if type(argument) in types - self._second_types]
        if not any(driver.shares_host_memory or (driver.array_type and tensor.is_cuda) for tensor in fresh):
            return
        context |= {"ndarray": np.ndarray, "word": ctypes.c_size_t.from_address, "tensor_types": tensors.plain_types()}
        for at, slot in enumerate(self._slots):
            context |= {f"accepted{at}": slot.accepted, f"tensor_dtypes{at}": slot.tensor_dtypes}
        refusals = [f"a{at} % {self._slots[at].parameter.alignment}" for at in self._pointers]
        if torch := sys.modules.get("torch"):
            context |= {"note_writes": torch._C._increment_version, "grad_is_enabled": torch.is_grad_enabled}
            context["forward_ad"] = torch.autograd.forward_ad
            refusals.append("forward_ad._current_level >= 0")  # Only then may a tensor have a tangent.
        if driver.shares_host_memory:
            context["second"] = self._function(self._second_pointer, [*refusals, *self._overlaps()])
        else:
            assert torch
            context |= {"tensor_stream": torch._C._cuda_getCurrentRawStream, "follow_tensors": self._follow_tensors}
            context["own_stream"] = driver.cupy.cuda.get_current_stream  # type: ignore[attr-defined]
            stream = _ON_ANOTHER_STREAM.format(device=driver.device_id)
            context["second"] = self._function(self._second_pointer, refusals, stream)
        self._second_types |= types

    @tensors.untraced
    def _follow_tensors(self, *arguments: Any) -> None:
        """Launch on PyTorch's current stream, which is not the driver's.

        A call that has other arrays too takes the general path, which orders the two streams by events.
        """
        driver, kinds = self._driver, (*tensors.plain_types(), type(None))
        if driver.stream is not None or any(type(arguments[at]) not in kinds for at in self._pointers):
            return self._context["general"](*arguments)  # type: ignore[no-any-return]
        with driver.following(tensors.current_stream(driver.device_id)):
            return self._context["second"](*arguments)  # type: ignore[no-any-return]

    # The text of a function

    def _function(self, pointer: Callable[[int], str], refusals: Sequence[str] = (), last_checks: str = "") -> FastPath:
        """Compile a function in which `pointer` gives the check of each array.

        If any condition of `refusals` holds, the call takes the general path. `last_checks` run just before the launch.
        """
        checks = [pointer(at) if at in self._pointers else self._number(at) for at in range(len(self._slots))]
        if self._dims.arrays:
            key = listed([*(f"s{at}" for at in self._dims.arrays), *(f"a{at}" for at in self._dims.sizes)])
            last_checks += _DIMS.format(key=key)
        source = _FUNCTION.format(
            names=self._names,
            checks=indent("".join(checks), " " * 12),
            refusals=" or ".join(["named", "watchers", *refusals]),
            last_checks=indent(last_checks, " " * 8),
            launch=indent(self._launch, " " * 12),
        )
        made: dict[str, FastPath] = {}
        exec(compiled(source, "<okl binder>"), self._context, made)
        return tensors.not_inlined(made["call"])

    def _number(self, at: int) -> str:
        """The statements that check the number or struct at a position."""
        dtype = self._slots[at].dtype
        assert dtype is not None
        if dtype.names or is_compound(dtype):
            return _STRUCT.format(i=at)
        if dtype.kind == "f":
            return _REAL.format(i=at)
        least, most = integer_range(dtype)  # Python compares small integers fastest; larger ones take the long way.
        return _INTEGER.format(i=at, least=max(least, -_MOST_SMALL_INTEGER), most=min(most, _MOST_SMALL_INTEGER))

    def _taking(self, at: int, address: str, shape: str = "a{i}.shape, a{i}.itemsize") -> list[str]:
        """The statements that replace an array by its address. If it has a `@dim`, they keep its shape in `s{i}`."""
        return [*([f"s{{i}} = {shape}"] if at in self._dims.arrays else []), f"a{{i}} = {address}"]

    def _own_branches(self, at: int) -> tuple[list[tuple[str, list[str]]], list[str]]:
        """The branches for `Memory` and the driver's own arrays, and the statements for when none is taken."""
        branches = [(_MEMORY, self._taking(at, "a{i}._address", "a{i}._shape"))]
        if self._driver.array_type:
            branches.append((_LIBRARY_ARRAY, self._taking(at, "address")))
        described = "getattr(a{i}, 'shape', None), getattr(a{i}, 'dtype', None)"
        return branches, self._taking(at, "address{i}(a{i})", described)

    def _first_pointer(self, at: int) -> str:
        """The first function's check of the array at a position."""
        branches, otherwise = self._own_branches(at)
        return _chain([*branches, (_HANDED_ON, ["handler = second", "break"])], otherwise).format(i=at)

    def _second_pointer(self, at: int) -> str:
        """The second function's check of the array at a position.

        In a CPU mode it also sets `n{i}` for `_overlaps`: to the size in bytes of a host array, or else to zero.
        """
        slot, driver = self._slots[at], self._driver
        on_host, parameter = driver.shares_host_memory, slot.parameter
        branches, otherwise = self._own_branches(at)
        measured = ["n{i} = a{i}.nbytes"] if on_host else []
        if on_host:
            branches, otherwise = [(test, ["n{i} = 0", *body]) for test, body in branches], ["n{i} = 0", *otherwise]
        if tensors.plain_types():
            is_here = "a{i}.is_cpu" if on_host else "a{i}.is_cuda"
            if getattr(driver, "has_other_gpus", False):
                is_here += f" and a{{i}}.get_device() == {driver.device_id}"
            test = _TENSOR.replace("{is_here}", is_here)
            if slot.dtype is None or slot.dtype.kind not in "biuf":
                test += " and not a{i}.is_conj()"
            if parameter.is_written:
                test += " and not (a{i}.requires_grad and grad_is_enabled())"
            bump = ["note_writes((a{i},))"] if parameter.is_written else []
            body = [*measured, *bump, *self._taking(at, "address")]
            branches.insert(0, (f"{test} and (address := a{{i}}.data_ptr())", body))
        if on_host:
            test = _NDARRAY.replace("{flag}", "carray" if parameter.writable else "c_contiguous")
            branches.insert(0, (test, [*measured, *self._taking(at, _DATA_OF_NDARRAY)]))
        return _chain(branches, otherwise).format(i=at)

    def _overlaps(self) -> list[str]:
        """The conditions under which `staging` might refuse two host arrays."""
        conditions = []
        for i, j in combinations(self._pointers, 2):
            first, second = self._slots[i].parameter, self._slots[j].parameter
            if first.writable or second.writable:
                differ = "" if first.restrict or second.restrict else f" and a{i} != a{j}"
                conditions.append(f"(-n{i} < a{i} - a{j} < n{j}{differ})")
        return conditions

    def _launch_lines(self, launcher: Launcher, functions: Mapping[str, LoadedKernel]) -> str:
        """The statements that launch: the host code itself if it can be pasted in, or else a call that runs it."""
        if launcher.inline is None:
            return f"return run_all(({self._names}))"
        body = pasted(launcher.inline, functions, self._context["runners"], self._context)
        return f"({listed(launcher.parameters)}) = ({self._names})\n{body}"
