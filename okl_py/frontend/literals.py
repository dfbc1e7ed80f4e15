"""The values and types of numbers, characters and strings."""

from __future__ import annotations

import math
import re
from functools import lru_cache

from okl_py.diagnostics import Span, TranslationError
from okl_py.tree.arithmetic import Number, single, wrap
from okl_py.tree.types import CHAR, DOUBLE, FLOAT, INT, LONG, UINT, ULONG, Scalar

_INTEGER = re.compile(r"(0x[0-9a-f]{1,99}|0b[01]{1,99}|0[0-7]{0,99}|[1-9]\d{0,99})(ul{0,2}|l{1,2}u?|)")
_REAL = re.compile(
    r"((?:\d+\.\d*|\.\d+)(?:e[-+]?\d+)?|\d+e[-+]?\d+|0x(?:[0-9a-f]+\.?|\.[0-9a-f])[0-9a-f]*p[-+]?\d+)([fl]?)"
)
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]+)|u([0-9a-fA-F]{4})|(.))", re.DOTALL)
_SIMPLE_ESCAPES = dict(zip(b"abefnrtv\\'\"?", b"\a\b\x1b\f\n\r\t\v\\'\"?", strict=True))


def number(token: Span, widest: bool = False) -> tuple[Number, Scalar]:
    """A number's value and type. With `widest`, as in `#if`, every integer has 64 bits."""
    try:
        return _number(token.text, widest)
    except ValueError as error:
        raise TranslationError(str(error), token) from None


@lru_cache(maxsize=1024)
def _number(spelling: str, widest: bool) -> tuple[Number, Scalar]:
    text = spelling.lower().replace("'", "")
    if match := _INTEGER.fullmatch(text):
        digits, suffix = match.groups()
        value = int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
        for type in (LONG, ULONG) if widest or "l" in suffix else (INT, UINT, LONG, ULONG):
            allowed = "u" not in suffix if type.signed else "u" in suffix or digits[0] == "0" or type is ULONG
            if allowed and value <= type.most:
                return value, type
        raise ValueError("this integer does not fit in 64 bits")
    if match := _REAL.fullmatch(text):
        try:
            real = float.fromhex(match[1]) if text.startswith("0x") else float(match[1])
        except OverflowError:
            real = math.inf
        return (single(real), FLOAT) if match[2] == "f" else (real, DOUBLE)
    raise ValueError(f"'{spelling[:40]}' is not a valid number")


def string(token: Span) -> bytes:
    """The bytes between the quotes of a string or character."""

    def unescape(match: re.Match[bytes]) -> bytes:
        octal, hexadecimal, unicode, simple = match.groups()
        if unicode:
            return chr(int(unicode, 16)).encode("utf-8", "replace")
        code = _SIMPLE_ESCAPES.get(simple[0], 256) if simple else int(octal or hexadecimal, 8 if octal else 16)
        if code > 255:
            raise TranslationError(f"invalid escape sequence '{match[0].decode('latin-1')}'", token)
        return bytes([code])

    try:
        return _ESCAPE.sub(unescape, token.text[1:-1].encode("utf-8", "surrogateescape"))
    except UnicodeError:
        raise TranslationError("this text is not valid Unicode", token) from None


def character(token: Span) -> int:
    data = string(token)
    if len(data) != 1:
        raise TranslationError("a character constant holds exactly one byte", token)
    return wrap(data[0], CHAR)
