"""C++ for the host's own processor: Serial and OpenMP."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from okl_py.backends.c.atomics import OPERATIONS, is_native
from okl_py.backends.c.dialect import Dialect
from okl_py.backends.c.printing import Printing
from okl_py.backends.dialects import approximations, fusing, stopping
from okl_py.plan import Target, Variant
from okl_py.tree import nodes as n
from okl_py.tree import updates, walk
from okl_py.tree.types import Scalar

_UNLIMITED = (2**63 - 1,) * 3
_FOREIGN_HEADERS = ("assert.h", "math.h", "stdio.h", "stdlib.h", "string.h")
_COMPARE_AND_SWAP = """{T} {name}(volatile {T} *target, {parameters}) {{
  {T} old, updated;
  __atomic_load(({T} *) target, &old, __ATOMIC_RELAXED);
  do {{{leave}
    updated = {new};
  }} while (!__atomic_compare_exchange(({T} *) target, &old, &updated, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return old;
}}"""
_ENTRY = """extern "C" const char *{symbol}_packed(const void *okl_packed) {{
  struct {{ {fields}}} okl_arguments;
  __builtin_memcpy(&okl_arguments, okl_packed, sizeof okl_arguments);
  {call}
}}"""
_PI_TIMES = "__builtin_{0}(3.14159265358979323846 * __builtin_remainder(x, 2))"
_UNROLL = re.compile(r"unroll\s*\(?\s*(\d{1,4})\s*\)?")
_MOST_UNROLLED_STATEMENTS = 1000
"""Counts are written for a GPU. In longer straight code GCC spills so much that it runs at half the speed."""
_MOST_COPIES_WITHOUT_AVX = 16
"""More pay with wide vectors, and can halve the speed with SSE2 alone. Under `okl run`, the program's flags decide."""


class Serial(Dialect):
    """The math library comes from the compiler's builtins, since headers would triple the build time."""

    mode = "Serial"
    extension = "cpp"
    approximations = approximations.CPU
    builtins: ClassVar = {"printf": "__builtin_printf({all})", **stopping.BUILTINS}
    library: ClassVar = {
        "popcount_uint": "return __builtin_popcount({0});",
        "popcount_ulong": "return __builtin_popcountl({0});",
        "clz_uint": "return {0} ? __builtin_clz({0}) : 32;",
        "clz_ulong": "return {0} ? __builtin_clzl({0}) : 64;",
    }
    support: ClassVar = {
        "min": "{T} okl_min(const {T} a, const {T} b) { return a < b ? a : b; }",
        "max": "{T} okl_max(const {T} a, const {T} b) { return a > b ? a : b; }",
        "abs": "{T} okl_abs(const {T} a) { return a < 0 ? -a : a; }",
        "fmin": "{T} okl_fmin(const {T} a, const {T} b) { return a < b || b != b ? a : b; }",
        "fmax": "{T} okl_fmax(const {T} a, const {T} b) { return a > b || b != b ? a : b; }",
        "rsqrt": "{T} okl_rsqrt(const {T} x) { return 1 / __builtin_sqrt{f}(x); }",
        "exp10": "{T} okl_exp10(const {T} x) { return __builtin_pow{f}(10, x); }",
        "sinpi": f"{{T}} okl_sinpi(const {{T}} x) {{ return {_PI_TIMES.format('sin')}; }}",
        "cospi": f"{{T}} okl_cospi(const {{T}} x) {{ return {_PI_TIMES.format('cos')}; }}",
        "sincos": """void okl_sincos(const {R} x, {R} *sine, {R} *cosine) {
  *sine = __builtin_sin{f}(x);
  *cosine = __builtin_cos{f}(x);
}""",
        **stopping.SUPPORT,
    }

    def __init__(self, arch: str | None = None) -> None:
        super().__init__(Target(threads=False, grid_limits=_UNLIMITED, may_lack_fma=True, concurrent_tiles=False), arch)

    def header(self, printer: Printing) -> list[str]:
        includes = [f"#include <{name}>" for name in _FOREIGN_HEADERS] if printer.program.foreign_names else []
        return [*includes, fusing.CPU_OFF]

    def footer(self) -> list[str]:
        return [fusing.CPU_RESTORED]

    def multiply_add(self, printer: Printing, real: Scalar) -> str:
        """With leave to reorder a sum GCC vectorises it, but only if it has done the fusing by itself."""
        printer.require(fusing.GCC_FREE_UNDER_FAST_MATH)
        is_slower = f"({fusing.X86_WITHOUT_FMA}) || defined(__ASSOCIATIVE_MATH__)"
        return fusing.fma_where_fast(printer, real, self.math("fma", real), is_slower)

    def kernel(self, printer: Printing, kernel: Variant) -> None:
        if not stopping.can_stop(*kernel.body):
            return super().kernel(printer, kernel)
        body = stopping.returning_failure(printer, kernel.body)
        return self.kernel_function(printer, replace(kernel, body=body), "const char *")

    def entry(self, printer: Printing, kernel: Variant) -> None:
        """Print `<symbol>_packed`, which takes all the arguments in one struct, as a GPU's driver does.

        It returns null, or a static message that says why the kernel stopped.
        """
        types = [printer.declarator(parameter.type, f"okl_{at}") for at, parameter in enumerate(kernel.parameters)]
        fields = "".join(f"{type}; " for type in types)
        call = f"{kernel.symbol}({', '.join(f'okl_arguments.okl_{at}' for at in range(len(types)))});"
        call = f"return {call}" if stopping.can_stop(*kernel.body) else f"{call}\n  return nullptr;"
        printer.require(_ENTRY.format(symbol=kernel.symbol, fields=fields, call=call))

    def math(self, name: str, real: Scalar) -> str:
        return f"__builtin_{super().math(name, real)}"

    def loop_pragmas(self, loop: n.Loop) -> Sequence[str]:
        """The exception that stops a kernel must not leave an `omp simd` loop."""
        kept = [text for text in loop.pragmas if not (text.startswith("omp simd") and stopping.can_stop(loop))]
        is_too_long = bool(kept) and (_unrolled_length((loop,)) or 0) > _MOST_UNROLLED_STATEMENTS
        return [text for text in kept if not (is_too_long and _UNROLL.fullmatch(text))]

    def pragma(self, text: str) -> Sequence[str]:
        if counted := _UNROLL.fullmatch(text):
            lines = super().pragma(f"GCC unroll {counted[1]}")
            return lines if int(counted[1]) <= _MOST_COPIES_WITHOUT_AVX else ["#ifdef __AVX__", *lines, "#endif"]
        return [] if text.startswith(("unroll", "nounroll")) else super().pragma(text)

    def atomic(self, printer: Printing, atomic: n.Atomic, address: str) -> str:
        if not is_native(atomic) or atomic.op in updates.CHOICES:
            return self.updating(printer, atomic, address, "atomic", _COMPARE_AND_SWAP)
        name = f"fetch_{OPERATIONS[atomic.op]}" if atomic.op else "exchange_n"
        return f"__atomic_{name}({address}, {printer.listed((atomic.operand,))}, __ATOMIC_RELAXED)"


class OpenMp(Serial):
    mode = "OpenMP"

    def __init__(self, arch: str | None = None) -> None:
        Dialect.__init__(self, Target(threads=False, grid_limits=_UNLIMITED, may_lack_fma=True), arch)


def _unrolled_length(body: n.Body) -> int | None:
    """How many statements a body has once it is unrolled, or None if some loop has no count to unroll by."""
    total = 0
    for statement in body:
        counts = map(_UNROLL.fullmatch, statement.pragmas) if isinstance(statement, n.Loop) else None
        copies = 1 if counts is None else next((int(count[1]) for count in counts if count), None)
        inside = _unrolled_length(statement.body if isinstance(statement, n.Loop) else walk.substatements(statement))
        if copies is None or inside is None:
            return None
        total += copies * inside or 1
    return total
