"""Generates the fast path of a call, once for each kernel.

The generated function takes the arguments that a solver's inner loop passes: numbers, `Memory` and
the driver's own arrays. For anything else, a faulty argument too, it hands the call
to the general path, which is the only place where errors about arguments are worded.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from textwrap import indent
from types import CodeType
from typing import Any

from okl_py.diagnostics import LaunchError
from okl_py.loadable import Launcher, PrintedLaunch
from okl_py.runtime.arguments import Slot, integer_range
from okl_py.runtime.drivers.base import Driver, Function
from okl_py.runtime.memory import Memory

_SMALL = 2**30 - 1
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
        elif (address := seen{i}(id(a{i}))) and driver.stream is None:
            a{i} = address"""
_THROUGH_RUNNER = "return runners[{symbol!r}](({grid}), ({block}), ({values}))"
_WITH_DETOUR = """
try:
{launch}
except detours:
    pass
return run_again(({names}))"""
_FUNCTION = """
def call(*arguments, **named):
    try:
        ({names}) = arguments{checks}
        if named:
            raise ValueError
    except (ValueError, LaunchError):
        pass
    else:
        try:
{launch}
        except (LaunchError, RecursionError) as error:
            raise failure(error) from None
    return general(*arguments, **named)
"""


def _check(at: int, slot: Slot, driver: Driver) -> str:
    dtype = slot.dtype
    if slot.parameter.is_pointer:
        return _POINTER.format(i=at, library_array=_LIBRARY_ARRAY.format(i=at) if driver.array_type else "")
    assert dtype is not None
    if dtype.names or dtype.kind == "f":
        return (_STRUCT if dtype.names else _REAL).format(i=at)
    least, most = integer_range(dtype)  # Python compares small integers fastest; larger ones take the long way.
    return _INTEGER.format(i=at, least=max(least, -_SMALL), most=min(most, _SMALL))


class _Addresses:
    """Finds the address of the arguments for one pointer parameter that are not `Memory` of its very dtype."""

    def __init__(self, slot: Slot, driver: Driver) -> None:
        self._slot, self._driver = slot, driver
        self.seen: dict[int, int] = {}
        """By id, the library's arrays that have passed and are still alive. What was checked cannot change."""
        self._watchers: dict[int, weakref.ref[Any]] = {}

    def find(self, value: Any) -> int:
        slot, driver = self._slot, self._driver
        array: Any = value
        if value is None:
            return 0
        if type(value) is Memory and value._allocation.plain_on is driver:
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


@lru_cache(maxsize=1024)
def compiled(source: str, filename: str) -> CodeType:
    return compile(source, filename, "exec")


def _listed(items: Iterable[str]) -> str:
    return "".join(f"{item}, " for item in items)


def _pasted(line: str | PrintedLaunch, functions: Mapping[str, Function], context: dict[str, Any]) -> str:
    """A line of a launcher. A launch becomes the driver's own statements, whose objects join `context`."""
    if isinstance(line, str):
        return line
    template, objects = functions[line.symbol].inline_run() or (_THROUGH_RUNNER, {})
    names = {name: f"{name}_{len(context)}" for name in objects}
    context |= {names[name]: value for name, value in objects.items()}
    grid, block, values = map(_listed, (line.grid, line.block, line.values))
    text = template.format(symbol=line.symbol, grid=grid, block=block, values=values, **names)
    return indent(text.strip(), "    " * line.depth)


def make_binder(
    slots: Sequence[Slot], driver: Driver, launcher: Launcher, functions: Mapping[str, Function], **context: Any
) -> Callable[..., None]:
    """`context` holds the names of the launcher's module, and `runners`, `run_all`, `general` and `failure`.

    If it has `detours`, these exceptions say that nothing was launched, and `run_again` takes over the call.
    """
    checks = "".join(_check(at, slot, driver) for at, slot in enumerate(slots))
    names = _listed(f"a{at}" for at in range(len(slots)))
    context |= {"LaunchError": LaunchError, "Memory": Memory, "driver": driver}
    for at, slot in enumerate(slots):
        # An array of plain numbers is aligned for them. For any other dtype the address must be looked at.
        dtype = slot.dtype if slot.dtype is not None and slot.dtype.isbuiltin else object()
        addresses = _Addresses(slot, driver)
        context |= {f"value{at}": slot.value, f"dtype{at}": dtype}
        context |= {f"address{at}": addresses.find, f"seen{at}": addresses.seen.get}
    if launcher.inline is None:
        lines = [f"return run_all(({names}))"]
    else:
        lines = [f"({_listed(launcher.parameters)}) = ({names})"]
        lines += [_pasted(line, functions, context) for line in launcher.inline]
        if "detours" in context:
            lines = [_WITH_DETOUR.format(launch=indent("\n".join(lines), "    "), names=names)]
    source = _FUNCTION.format(names=names, checks=checks, launch=indent("\n".join(lines), " " * 12))
    exec(compiled(source, "<okl binder>"), context)
    return context["call"]  # type: ignore[no-any-return]
