"""Respells printed C++ for a compiler whose `long` has 32 bits, as every one on Windows has. OKL's has 64.

    long n = 1L << 40; printf("%ld", n);    becomes    long long n = 1LL << 40; printf("%lld", n);

It works on text, because the dialects' support code and the launchers' are text too.
"""

from __future__ import annotations

import re

_STRING = r'"(?:\\.|[^"\\\n])*"'
_PIECE = re.compile(
    rf"""
      (?P<format> (?:printf|okl_fail) \( (?:\s*{_STRING})+ )
    | R"(?P<delimiter>\w*)\( .*? \)(?P=delimiter)" | {_STRING} | '(?:\\.|[^'\\\n])+' | //[^\n]*
    | \b long \s+ (?:long|double) \b
    | (?P<type> \b long \b )
    | (?P<suffixed> (?<![\w.]) (?:0[xX][\da-fA-F]+ | \d+) [uU]? [lL] \b | \b __builtin_(?:popcount|clz)l \b )
    | (?P<vector> \b (?:make_)? u? long [1-4] \b )
    """,
    re.VERBOSE | re.DOTALL,
)
"""What is respelt has a name. The rest is matched only to be passed over."""
_CONVERSION = re.compile(r"%%|(%[-+ #0-9.*]*l)(?=[diouxX])")


def with_long_long(text: str, has_vectors: bool = False) -> str:
    """With `has_vectors`, `long2` and its kin are the compiler's own types, and are made of its own `long`."""

    def respelt(piece: re.Match[str]) -> str:
        if piece["format"]:
            return _CONVERSION.sub(lambda found: f"{found[1]}l" if found[1] else found[0], piece[0])
        if piece["type"]:
            return "long long"
        if piece["suffixed"]:
            return piece[0] + piece[0][-1]
        return piece[0].replace("long", "longlong") if piece["vector"] and has_vectors else piece[0]

    return _PIECE.sub(respelt, text)
