"""What generated Python launchers call: C's arithmetic, and memory for the host code's aggregates.

A pointer into device memory is a plain integer, since host code never reads through one.
"""

from __future__ import annotations

import ctypes
import math
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import total_ordering
from typing import Any

from okl_py.diagnostics import LaunchError
from okl_py.tree import arithmetic
from okl_py.tree.arithmetic import divide, single
from okl_py.tree.mathlib import evaluate

__all__ = ["LaunchError", "divide", "evaluate", "inf", "nan", "single"]
inf, nan = math.inf, math.nan
Code = str | int
"""A scalar's letter in `struct`, `P` for a pointer, or the size of an aggregate."""
_is_silent = ContextVar("is_silent", default=False)


def wrap(value: int, bits: int) -> int:
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


def checked(value: int, bits: int) -> int:
    if -(1 << (bits - 1)) <= value < 1 << (bits - 1):
        return value
    raise LaunchError(f"host code or a loop bound overflows: {value} does not fit in {bits} signed bits")


def truncate(value: float, least: int, most: int) -> int:
    if least - 1 < value < most + 1:
        return int(value)
    raise LaunchError(f"host code or a loop bound converts {value} to an integer type that cannot hold it")


def quotient(left: int, right: int) -> int:
    if left >= 0 and right > 0:
        return left // right
    if right == 0:
        raise LaunchError("host code or a loop bound divides by zero")
    return arithmetic.quotient(left, right)


def remainder(left: int, right: int) -> int:
    return left - right * quotient(left, right)


def shift(count: int, bits: int) -> int:
    if 0 <= count < bits:
        return count
    raise LaunchError(f"host code or a loop bound shifts a {bits}-bit integer by {count}")


def holds(test: Callable[[], object]) -> object:
    """A test's result, or False if C leaves that undefined."""
    try:
        return test()
    except LaunchError:
        return False


@contextmanager
def silenced() -> Iterator[None]:
    """Mute this thread's `printf`, for a second run of host code."""
    token = _is_silent.set(True)
    try:
        yield
    finally:
        _is_silent.reset(token)


def require(holds: object, message: str) -> None:
    if not holds:
        raise LaunchError(message)


def printf(format: str, *values: Any) -> int:
    pending = list(reversed(values))

    def converted(match: re.Match[str]) -> str:
        flags, size, letter = re.sub(r"\*", lambda _: str(pending.pop()), match[1]), match[2], match[3]
        if letter == "%":
            return letter
        value = pending.pop()
        if isinstance(value, HostPointer) and letter == "s":
            value = value.data[value.offset :].partition(b"\0")[0].decode("utf-8", "replace")
        elif letter in "diouxX":
            bits = {"hh": 8, "h": 16, "": 32, "l": 64}[size]
            value = wrap(value, bits) if letter in "di" else value % 2**bits
        return str(f"%{flags}{letter.replace('p', '#x')}" % value)

    try:
        text = re.sub(r"%([-+ #0-9.*]*)(hh|h|l|)(.)", converted, format)
    except (IndexError, TypeError, ValueError, OverflowError):
        raise LaunchError(f"host code cannot print its arguments with the format {format!r}") from None
    if not _is_silent.get():
        print(text, end="")
    return len(text)


@total_ordering
class HostPointer:
    """A pointer into a variable of the host code."""

    __slots__ = ("data", "offset", "pointers")

    def __init__(self, data: bytearray, pointers: dict[int, Any], offset: int = 0) -> None:
        self.data = data
        self.pointers = pointers
        self.offset = offset

    def __add__(self, distance: int) -> HostPointer:
        return HostPointer(self.data, self.pointers, self.offset + distance)

    __radd__ = __add__

    def __sub__(self, other: HostPointer | int) -> HostPointer | int:
        return self.offset - other.offset if isinstance(other, HostPointer) else self + -other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HostPointer) and self.data is other.data and self.offset == other.offset

    def __lt__(self, other: HostPointer) -> bool:
        return self.offset < other.offset


def number(pointer: HostPointer | int) -> int:
    """A pointer, cast to an integer."""
    if not isinstance(pointer, HostPointer):
        return pointer
    return ctypes.addressof(ctypes.c_char.from_buffer(pointer.data)) + pointer.offset


def _range(address: HostPointer | int, code: Code) -> tuple[HostPointer, slice]:
    size = code if isinstance(code, int) else struct.calcsize(code)
    if not isinstance(address, HostPointer) or not 0 <= address.offset <= len(address.data) - size:
        raise LaunchError("host code or a loop bound reads or writes outside an array")
    return address, slice(address.offset, address.offset + size)


def variable(size: int, *parts: tuple[int, Code, Any]) -> HostPointer:
    """New zeroed memory, with each part stored at its offset."""
    address = HostPointer(bytearray(size), {})
    for offset, code, value in parts:
        store(address + offset, code, value)
    return address


def load(address: HostPointer, code: str) -> Any:
    address, span = _range(address, code)
    return address.pointers.get(span.start, 0) if code == "P" else struct.unpack(code, address.data[span])[0]


def store(address: HostPointer, code: Code, value: Any) -> Any:
    address, span = _range(address, code)
    if isinstance(code, int):
        address.data[span] = to_bytes(value, code)
        for at in range(0, code, 8) if isinstance(value, HostPointer) and (value.pointers or address.pointers) else ():
            address.pointers[span.start + at] = value.pointers.get(value.offset + at, 0)
    elif code == "P":
        address.pointers[span.start] = value
    else:
        address.data[span] = struct.pack(code, value)
        address.pointers.pop(span.start - span.start % 8, None)  # A number takes the place of a pointer there.
    return value


def to_bytes(value: HostPointer | bytes, size: int) -> bytes:
    return value if isinstance(value, bytes) else bytes(value.data[_range(value, size)[1]])
