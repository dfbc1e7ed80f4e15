"""What printed source says about fused multiply-adds: that its compiler must make none, and how ours are spelt.

No pragma stops NVIDIA's CUDA compilers, nor GCC before version 12, whose pragma would undo other flags. They need the
flag that runtime/drivers/programs.py adds.
"""

from __future__ import annotations

from okl_py.backends.c.printing import Printing
from okl_py.tree.types import FLOAT, Scalar

OPENCL_OFF = "#pragma OPENCL FP_CONTRACT OFF"
CLANG_OFF = "#ifdef __clang__\n#pragma STDC FP_CONTRACT OFF\n#endif"
CLANG_RESTORED = "#ifdef __clang__\n#pragma STDC FP_CONTRACT DEFAULT\n#endif"
CPU_OFF = """#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#elif __GNUC__ >= 12
#pragma GCC push_options
#pragma GCC optimize("fp-contract=off")
#endif"""
CPU_RESTORED = """#ifdef __clang__
#pragma STDC FP_CONTRACT DEFAULT
#elif __GNUC__ >= 12
#pragma GCC pop_options
#endif"""
GCC_FREE_UNDER_FAST_MATH = """#if defined(__ASSOCIATIVE_MATH__) && __GNUC__ >= 12
#pragma GCC optimize("fp-contract=fast")
#endif"""

X86_WITHOUT_FMA = "defined(__x86_64__) && !defined(__FMA__)"
"""Every other processor with 64 bits has the instruction."""
CPU_UNFUSED = f"({X86_WITHOUT_FMA}) || defined(__ASSOCIATIVE_MATH__)"
"""Where a CPU's multiply-add is a product and a sum.

With leave to reorder a sum GCC vectorises it, but only if it has done the fusing by itself.
"""
_WHERE_FAST = """#if {lacks_it}
static inline {T} {name}(const {T} a, const {T} b, const {T} c) {{ return a * b + c; }}
#else
#define {name} {exact}
#endif"""


def fma_where_fast(printer: Printing, real: Scalar, exact: str, lacks_it: str) -> str:
    """Defines a multiply-add that is the function `exact`, unless the condition `lacks_it` holds. Gives its name.

    Without the instruction, `fma` would be a call of the math library that is many times slower.
    """
    name = "okl_fmaf" if real is FLOAT else "okl_fma"
    printer.require(_WHERE_FAST.format(T=real, name=name, exact=exact, lacks_it=lacks_it))
    return name
