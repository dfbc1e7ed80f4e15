"""Generates the fast path of a call, once for each kernel.

The generated function takes the arguments that a solver's inner loop passes: numbers, `Memory` and
the driver's own arrays. For anything else, a faulty argument too, it hands the call
to the general path, which is the only place where errors about arguments are worded.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import CodeType
from typing import Any

from okl_py.diagnostics import LaunchError
from okl_py.runtime.arguments import Slot, integer_range
from okl_py.runtime.drivers.base import Driver
from okl_py.runtime.memory import Memory

_INTEGER = """
        if type(a{i}) is not int or not {least} <= a{i} <= {most}:
            a{i} = value{i}(a{i})"""
_REAL = """
        if type(a{i}) is not float or not -3e38 < a{i} < 3e38:
            a{i} = value{i}(a{i})"""
_STRUCT = """
        a{i} = value{i}(a{i})"""
_POINTER = """
        if type(a{i}) is Memory and a{i}._dtype is dtype{i} and a{i}._allocation.plain_on is driver:
            a{i} = a{i}._address{library_array}
        else:
            a{i} = address{i}(a{i})"""
_LIBRARY_ARRAY = """
        elif type(a{i}) is array_type and a{i}.dtype is dtype{i} and a{i}._c_contiguous and default_stream{same_device}:
            a{i} = a{i}.data.ptr"""
_FUNCTION = """
def call(*arguments, **named):
    try:
        ({names}) = arguments
        default_stream = driver.stream is None{checks}
        if named:
            raise ValueError
    except (ValueError, LaunchError):
        pass
    else:
        try:
            launches = launcher({names})
            if len(launches) != 1:
                return run_all(launches)
            symbol, grid, block, values = launches[0]
            return runners[symbol](grid, block, values)
        except (LaunchError, RecursionError) as error:
            raise failure(error) from None
    return general(*arguments, **named)
"""


def _check(at: int, slot: Slot, driver: Driver) -> str:
    dtype = slot.dtype
    if slot.parameter.is_pointer:
        same_device = f" and a{at}.data.device_id == {driver.device_id}" * driver.has_siblings
        library_array = _LIBRARY_ARRAY.format(i=at, same_device=same_device) * bool(driver.array_type)
        return _POINTER.format(i=at, library_array=library_array)
    assert dtype is not None
    if dtype.names or dtype.kind == "f":
        return (_STRUCT if dtype.names else _REAL).format(i=at)
    least, most = integer_range(dtype)
    return _INTEGER.format(i=at, least=least, most=most)


def _address(slot: Slot, driver: Driver, value: object) -> int:
    """The rarer pointers that need no more than an address: null, and memory of another dtype that fits."""
    if value is None:
        return 0
    plain = type(value) is Memory and value._allocation.plain_on is driver and value._dtype in slot.accepted
    if isinstance(value, Memory) and plain and value._address % slot.parameter.alignment == 0:
        return value._address
    raise ValueError


@lru_cache(maxsize=1024)
def compiled(source: str, filename: str) -> CodeType:
    return compile(source, filename, "exec")


def make_binder(slots: Sequence[Slot], driver: Driver, **context: Any) -> Callable[..., None]:
    """`context` holds `launcher`, `runners`, `run_all`, `general` and `failure`."""
    checks = "".join(_check(at, slot, driver) for at, slot in enumerate(slots))
    names = "".join(f"a{at}, " for at in range(len(slots)))
    context |= {"LaunchError": LaunchError, "Memory": Memory, "driver": driver, "array_type": driver.array_type}
    for at, slot in enumerate(slots):
        # An array of plain numbers is aligned for them. For any other dtype the address must be looked at.
        dtype = slot.dtype if slot.dtype is not None and slot.dtype.isbuiltin else object()
        context |= {f"value{at}": slot.value, f"dtype{at}": dtype, f"address{at}": partial(_address, slot, driver)}
    exec(compiled(_FUNCTION.format(names=names, checks=checks), "<okl binder>"), context)
    return context["call"]  # type: ignore[no-any-return]
