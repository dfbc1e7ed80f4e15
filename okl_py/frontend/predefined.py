"""The macros and headers that every translation starts with."""

from __future__ import annotations

from functools import cache

from okl_py.diagnostics import Source
from okl_py.frontend.lexer import Directive, tokenize
from okl_py.frontend.macros import Macro, parse_definition

_C_HEADERS = "assert float inttypes iso646 limits math stdalign stdbool stddef stdint stdio stdlib string tgmath"
BUILT_IN_HEADERS = frozenset(
    [*(form for name in _C_HEADERS.split() for form in (f"{name}.h", f"c{name}")), "algorithm", "occa.hpp", "complex.h"]
)
"""Including one of these does next to nothing, as what kernels use from them is always there."""

_DEFINITIONS = """
    __OKL__ 1; __OCCA__ 1; __OKL_PY__ 1; OKL_VERSION 20000; OCCA_VERSION 20000;
    OCCA_MAJOR_VERSION 2; OCCA_MINOR_VERSION 0; OCCA_PATCH_VERSION 0;
    and &&; or ||; not !; xor ^; bitand &; bitor |; compl ~; not_eq !=; and_eq &=; or_eq |=; xor_eq ^=;
    NULL ((void *) 0); INFINITY (1.0f / 0.0f); NAN (0.0f / 0.0f); HUGE_VAL (1.0 / 0.0); HUGE_VALF INFINITY;
    M_E 2.71828182845904523536; M_LOG2E 1.44269504088896340736; M_LOG10E 0.434294481903251827651;
    M_LN2 0.693147180559945309417; M_LN10 2.30258509299404568402; M_PI 3.14159265358979323846;
    M_PI_2 1.57079632679489661923; M_PI_4 0.785398163397448309616; M_1_PI 0.318309886183790671538;
    M_2_PI 0.636619772367581343076; M_2_SQRTPI 1.12837916709551257390; M_SQRT2 1.41421356237309504880;
    M_SQRT1_2 0.707106781186547524401;
    FLT_MAX 3.402823466e+38f; FLT_MIN 1.175494351e-38f; FLT_EPSILON 1.192092896e-7f; FLT_MANT_DIG 24; FLT_DIG 6;
    DBL_MAX 1.7976931348623157e+308; DBL_MIN 2.2250738585072014e-308; DBL_EPSILON 2.220446049250313e-16;
    DBL_MANT_DIG 53; DBL_DIG 15; FLT_RADIX 2; FLT_TRUE_MIN 1.401298464e-45f; DBL_TRUE_MIN 4.9406564584124654e-324;
    FLT_MIN_EXP (-125); FLT_MAX_EXP 128; FLT_MIN_10_EXP (-37); FLT_MAX_10_EXP 38;
    DBL_MIN_EXP (-1021); DBL_MAX_EXP 1024; DBL_MIN_10_EXP (-307); DBL_MAX_10_EXP 308;
    FP_NAN 0; FP_INFINITE 1; FP_ZERO 2; FP_SUBNORMAL 3; FP_NORMAL 4;
    offsetof(type, member) __builtin_offsetof(type, member); alignof(type) _Alignof(type);
    CHAR_BIT 8; CHAR_MIN (-128); CHAR_MAX 127; SCHAR_MIN (-128); SCHAR_MAX 127; UCHAR_MAX 255;
    SHRT_MIN (-32768); SHRT_MAX 32767; USHRT_MAX 65535; INT_MIN (-INT_MAX - 1); INT_MAX 2147483647;
    UINT_MAX 4294967295U; LONG_MIN (-LONG_MAX - 1); LONG_MAX 9223372036854775807L;
    ULONG_MAX 18446744073709551615UL; LLONG_MIN LONG_MIN; LLONG_MAX LONG_MAX; ULLONG_MAX ULONG_MAX;
    INT8_MIN CHAR_MIN; INT8_MAX CHAR_MAX; UINT8_MAX UCHAR_MAX; INT16_MIN SHRT_MIN; INT16_MAX SHRT_MAX;
    UINT16_MAX USHRT_MAX; INT32_MIN INT_MIN; INT32_MAX INT_MAX; UINT32_MAX UINT_MAX; INT64_MIN LONG_MIN;
    INT64_MAX LONG_MAX; UINT64_MAX ULONG_MAX; SIZE_MAX ULONG_MAX;
    PTRDIFF_MIN LONG_MIN; PTRDIFF_MAX LONG_MAX; INTPTR_MIN LONG_MIN; INTPTR_MAX LONG_MAX; UINTPTR_MAX ULONG_MAX
"""
BUILT_IN = "<built-in>"


@cache
def predefined_macros() -> dict[str, Macro]:
    return _macros(_DEFINITIONS) | {"assert": assert_macro(checks=True)}


@cache
def assert_macro(checks: bool) -> Macro:
    return _macros("assert(...) " + ("__okl_assert((__VA_ARGS__), #__VA_ARGS__)" if checks else "((void) 0)"))["assert"]


@cache
def complex_macros() -> dict[str, Macro]:
    """Programs use these names for other things, so only <complex.h> defines them."""
    return _macros("complex _Complex; _Complex_I CMPLXF(0, 1); I _Complex_I")


def _macros(definitions: str) -> dict[str, Macro]:
    text = "\n".join(f"#define {definition.strip()}" for definition in definitions.split(";"))
    lines = [token for token in tokenize(Source(BUILT_IN, text)) if isinstance(token, Directive)]
    macros = [parse_definition(line, line.line[1:]) for line in lines]
    return {macro.name.text: macro for macro in macros}
