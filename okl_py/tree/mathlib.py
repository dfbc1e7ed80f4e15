"""The math library that every backend shares: each function's signature, and its value on the host."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from okl_py.tree.arithmetic import Number, divide

_UNARY = """acos acosh asin asinh atan atanh cbrt ceil cos cosh cospi erf erfc exp exp10 exp2 expm1 fabs floor
    lgamma log log10 log1p log2 logb nearbyint rint round rsqrt sin sinh sinpi sqrt tan tanh tgamma trunc"""
_BINARY = "atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder"

SIGNATURES: dict[str, str] = {
    **dict.fromkeys(_UNARY.split(), "r:r"),
    **dict.fromkeys(_BINARY.split(), "r:rr"),
    **dict.fromkeys(("isfinite", "isinf", "isnan", "isnormal", "signbit"), "b:r"),
    **dict.fromkeys(("ldexp", "scalbn"), "r:ri"),
    **dict.fromkeys(("lround", "llround", "lrint", "llrint"), "l:r"),
    "fma": "r:rrr",
    "ilogb": "i:r",
    "frexp": "r:rI",
    "modf": "r:rR",
    "remquo": "r:rrI",
    "sincos": "v:rRR",
}
"""`result:parameters`. r is the call's real type, i int, l long, b bool, v void; a capital is a pointer."""


def _rounding(function: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(function(x), x) if math.isfinite(x) else x


def _half_away(x: float) -> int:
    return math.trunc(x) + (int(math.copysign(1, x)) if abs(math.modf(x)[0]) >= 0.5 else 0)


def _fma(x: float, y: float, z: float) -> float:
    from fractions import Fraction

    finite = all(map(math.isfinite, (x, y, z)))
    return float(Fraction(x) * Fraction(y) + Fraction(z)) if finite else x * y + z


def _logarithm(function: Callable[[float], float], pole: float = 0.0) -> Callable[[float], float]:
    return lambda x: -math.inf if x == pole else function(x)


ON_HOST: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in SIGNATURES if hasattr(math, name)},
    **{name: _rounding(getattr(math, name)) for name in ("ceil", "floor", "trunc")},
    **{name: _logarithm(getattr(math, name)) for name in ("log", "log2", "log10")},
    "log1p": _logarithm(math.log1p, -1.0),
    "round": _rounding(_half_away),
    "rint": _rounding(round),
    "rsqrt": lambda x: divide(1.0, math.sqrt(x)),
    "exp10": lambda x: 10.0**x,
    "sinpi": lambda x: math.sin(math.pi * math.remainder(x, 2)),
    "cospi": lambda x: math.cos(math.pi * math.remainder(x, 2)),
    "tgamma": math.gamma,
    "fdim": lambda x, y: 0.0 if x <= y else x - y,
    "fmax": lambda x, y: x if x > y or math.isnan(y) else y,
    "fmin": lambda x, y: x if x < y or math.isnan(y) else y,
    "fma": _fma,
    "signbit": lambda x: math.copysign(1, x) < 0,
    "min": min,
    "max": max,
    "abs": abs,
    "distance": lambda start, end: min(max(end - start, -(2**62)), 2**62),
    "ceil_log2": lambda divisor: (divisor - 1).bit_length(),
    "reciprocal": lambda divisor: -(-(1 << (63 + (divisor - 1).bit_length())) // divisor),
    "high_product": lambda a, b: a * b >> 64,
}
"""The last four are the compiler's own. `distance` is the difference of two unsigned longs, saturated to fit
a long. For n below 2**63, `high_product(2 * n, reciprocal(d)) >> ceil_log2(d)` is n / d."""
for _name in ("frexp", "modf", "nextafter"):  # Python's differ from C's, or only know doubles.
    del ON_HOST[_name]


def evaluate(name: str, *arguments: Number) -> Number:
    """Call a function of `ON_HOST`, with C's results where Python would raise."""
    try:
        result: Number = ON_HOST[name](*arguments)
    except OverflowError:
        odd = name in ("sinh", "ldexp") or (name == "pow" and arguments[1] % 2 == 1)
        return math.copysign(math.inf, arguments[0] if odd else 1)
    except ValueError:
        if name == "lgamma":
            return math.inf
        if name == "tgamma" and arguments[0] == 0:
            return math.copysign(math.inf, arguments[0])
        at_pole = (name == "pow" and arguments[0] == 0) or (name == "atanh" and abs(arguments[0]) == 1)
        odd = name == "atanh" or (name == "pow" and arguments[1] % 2 == 1)
        return math.copysign(math.inf, arguments[0] if odd else 1) if at_pole else math.nan
    return result
