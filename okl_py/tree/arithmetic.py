"""C's arithmetic on Python numbers, for constant folding and for launchers."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable
from typing import Any

from okl_py.tree.types import BOOL, DOUBLE, FLOAT, FLOAT16, Half, Scalar

Number = int | float
COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
_EXACT: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul,
    "&": operator.and_, "|": operator.or_, "^": operator.xor,
}  # fmt: skip
_SINGLE = struct.Struct("<f")


def single(number: Number) -> float:
    """Round to the nearest `float`."""
    if isinstance(number, int) and (surplus := abs(number).bit_length() - 53) > 0:
        # Rounding twice, through a double, could miss the nearest: keep a sticky bit instead.
        number = (number >> surplus | bool(number & ((1 << surplus) - 1))) << surplus
    try:
        return float(_SINGLE.unpack(_SINGLE.pack(number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)


def half_bits(number: Number, type: Half) -> int:
    """Round to the nearest number of two bytes, and to the even one in a tie."""
    if type is FLOAT16:
        fits = not abs(number) >= 65520
        return int.from_bytes(struct.pack("<e", number if fits else math.copysign(math.inf, number)), "little")
    if math.isfinite(number):
        unit = 2.0 ** (max(math.frexp(number)[1], -125) - 8)
        number = math.copysign(round(number / unit) * unit, number)
    return int.from_bytes(_SINGLE.pack(single(number))[2:], "little")


def half_value(bits: int, type: Half) -> float:
    data = bits.to_bytes(2, "little")
    return float((struct.unpack("<e", data) if type is FLOAT16 else _SINGLE.unpack(bytes(2) + data))[0])


def wrap(number: int, type: Scalar) -> int:
    return (number - type.least) % (1 << type.bits) + type.least


def convert(number: Number, type: Scalar) -> Number | None:
    """The number as a value of `type`, or None where C leaves that undefined."""
    if type is BOOL:
        return int(number != 0)
    if type is DOUBLE:
        return float(number)
    if type is FLOAT:
        return single(number)
    if isinstance(number, int):
        return number if type.least <= number <= type.most else wrap(number, type)
    return int(number) if type.least - 1 < number < type.most + 1 else None


def quotient(left: int, right: int) -> int:
    """Divide, truncating towards zero."""
    return left // right if (left < 0) == (right < 0) else -(-left // right)


def remainder(left: int, right: int) -> int:
    return left - right * quotient(left, right)


def divide(left: float, right: float) -> float:
    """Divide as IEEE 754 does, by zero too."""
    return left / right if right else left * math.copysign(math.inf, right)


def operate(op: str, left: Number, right: Number, type: Scalar) -> Number | None:
    """Apply a binary operator in the operands' common type; None where C leaves that undefined."""
    a: Any = convert(left, type)
    if op in ("<<", ">>"):
        if not 0 <= right < type.bits:
            return None
        return convert(a << right if op == "<<" else a >> right, type)
    b: Any = convert(right, type)
    if op in COMPARISONS:
        return int(COMPARISONS[op](a, b))
    if op in _EXACT:
        result = _EXACT[op](a, b)
    elif type.is_float:
        result = divide(a, b)
    elif b == 0:
        return None
    else:
        result = quotient(a, b) if op == "/" else remainder(a, b)
    overflows = type.is_integer and type.signed and not type.least <= result <= type.most
    return None if overflows else convert(result, type)
