"""Generates the fast path of a call, once for each kernel.

The generated function takes the arguments that a solver's inner loop passes: numbers, `Memory` and
the driver's own arrays. For anything else, a faulty argument too, it returns False and leaves the
call to the general path, which is the only place where errors are worded.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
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
_MEMORY = """
    if (type(a{i}) is Memory and a{i}._allocation.plain_on is driver
            and (a{i}._dtype is dtype{i} or a{i}._dtype in accepted{i})):
        a{i} = a{i}._address"""
_LIBRARY_ARRAY = """
    elif (type(a{i}) is array_type and a{i}.dtype is dtype{i} and a{i}._c_contiguous
            and (data := a{i}.data).device_id == device_id and driver.stream is None):
        a{i} = data.ptr"""
_NULL = """
    elif a{i} is None:
        a{i} = 0
    else:
        return False"""
_ALIGNED = """
    if a{i} % {alignment}:
        return False"""
_FUNCTION = """
def call(arguments):
  try:
    ({names}) = arguments{checks}
  except (ValueError, LaunchError):
    return False
  launches = launcher({names})
  if len(launches) == 1:
    symbol, grid, block, values = launches[0]
    runners[symbol](grid, block, values)
  else:
    run_all(launches)
  return True
"""


def _check(at: int, slot: Slot, driver: Driver) -> str:
    dtype, alignment = slot.dtype, slot.parameter.alignment
    if slot.parameter.is_pointer:
        template = _MEMORY + _LIBRARY_ARRAY * bool(driver.array_type) + _NULL
        return (template + _ALIGNED * (alignment > 1)).format(i=at, alignment=alignment)
    assert dtype is not None
    if dtype.names or dtype.kind == "f":
        return (_STRUCT if dtype.names else _REAL).format(i=at)
    least, most = integer_range(dtype)
    return _INTEGER.format(i=at, least=least, most=most)


@lru_cache(maxsize=1024)
def compiled(source: str, filename: str) -> CodeType:
    return compile(source, filename, "exec")


def make_binder(slots: Sequence[Slot], driver: Driver, **context: Any) -> Callable[[tuple[Any, ...]], bool]:
    """`context` holds `launcher`, `runners` and `run_all`."""
    checks = "".join(_check(at, slot, driver) for at, slot in enumerate(slots))
    names = "".join(f"a{at}, " for at in range(len(slots)))
    context |= {
        "LaunchError": LaunchError,
        "Memory": Memory,
        "driver": driver,
        "array_type": driver.array_type,
        "device_id": driver.device_id,
    }
    for at, slot in enumerate(slots):
        context |= {f"value{at}": slot.value, f"dtype{at}": slot.dtype, f"accepted{at}": slot.accepted}
    exec(compiled(_FUNCTION.format(names=names, checks=checks), "<okl binder>"), context)
    return context["call"]  # type: ignore[no-any-return]
