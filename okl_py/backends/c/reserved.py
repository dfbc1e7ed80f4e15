"""Words that are ordinary names in OKL, but keywords, macros or builtins to some backend."""

from __future__ import annotations

import re

from okl_py.tree.mathlib import SIGNATURES
from okl_py.tree.types import PREDECLARED

_EVERYWHERE = """min max abs printf main assert errno stdin stdout stderr linux unix NULL EOF INFINITY NAN HUGE_VAL
    HUGE_VALF MAXFLOAT true false typeof offsetof"""
_CPLUSPLUS = """alignas alignof and bitand bitor catch char8_t char16_t char32_t class co_await co_return co_yield compl
    concept consteval constinit decltype delete dynamic_cast explicit export friend mutable namespace new noexcept
    not nullptr operator or private protected public requires static_assert std template this thread_local throw try
    typeid typename using virtual wchar_t xor"""
_CUDA = "threadIdx blockIdx blockDim gridDim warpSize dim3 atomicAdd atomicAnd atomicOr atomicXor atomicCAS"
_OPENCL = """kernel global local constant private generic read_only write_only read_write uniform pipe half quad
    complex imaginary vec_step barrier mem_fence mul_hi event_t sampler_t queue_t ndrange_t clk_event_t reserve_id_t
    dot cross length distance normalize clamp mix step smoothstep sign degrees radians select any all mad fract
    rotate shuffle shuffle2 popcount clz ctz hadd rhadd upsample bitselect prefetch pown powr rootn nan
    mad24 mul24 isequal isless isgreater isordered maxmag minmag abs_diff add_sat sub_sat mad_hi mad_sat acospi
    asinpi atanpi atan2pi tanpi isgreaterequal islessequal islessgreater isnotequal isunordered lgamma_r fast_distance
    fast_length fast_normalize read_mem_fence write_mem_fence wait_group_events"""
_C_LIBRARY = """j0 j1 jn y0 y1 yn j0f j1f jnf y0f y1f ynf gamma drem finite significand scalb signgam nan fadd fsub fmul
    fdiv index rindex div ldiv rand srand random drand48 free malloc calloc realloc exit abort system getenv qsort
    bsearch atoi atof time clock difftime timezone daylight tm timeval timespec remove rename getc putc puts getline
    read write open close link pipe sleep pause access sync dup nice alarm select signal raise kill basename ffs
    memcpy memmove memset memcmp strlen strcmp strcpy isalpha isdigit isspace tolower toupper FILE div_t time_t
    clock_t off_t id_t key_t mode_t float_t double_t norm rnorm rcbrt rhypot normcdf erfinv erfcx saturate
    norm3d norm4d rnorm3d rnorm4d normcdfinv erfcinv cyl_bessel_i0 cyl_bessel_i1 sincospi scalbln labs llabs umin umax
    llmin llmax ullmin ullmax memchr strnlen strncmp strncpy strcat strncat strchr strrchr strstr strspn strcspn
    strpbrk fpclassify isgreater isgreaterequal isless islessequal islessgreater isunordered"""

EVERYWHERE = frozenset([*_EVERYWHERE.split(), *PREDECLARED, *SIGNATURES, *(f"{name}f" for name in SIGNATURES)])
CPLUSPLUS = EVERYWHERE | frozenset(_CPLUSPLUS.split())
CUDA = CPLUSPLUS | frozenset(_CUDA.split())
OPENCL = EVERYWHERE | frozenset(_OPENCL.split())
SYCL = CPLUSPLUS | {"sycl"}
C_LIBRARY = frozenset(name + suffix for name in _C_LIBRARY.split() for suffix in ("", "f"))
"""Likely names of helpers, tables and types that the headers of nvcc, hipcc and SYCL declare too."""

PATTERN = re.compile(
    r"__\w*|_[A-Z]\w*|_occa_\w*|okl_\w*[^_]"
    r"|(CLK|CL|FLT|DBL|FP|HIP|CUDA|M)_[A-Z0-9_]*[A-Z0-9]|hip(Thread|Block|Grid)\w+_[xyz]"
    r"|(u?(char|short|int|long)|u?longlong|float|double|half|bool)(1|2|3|4|8|16)"
    r"|get_(global|local|group|num|work)_[a-z]+|image\dd\w*_t|(atomic|atom)_(add|sub|and|or|xor|cmpxchg|int|long)"
    r"|(atomic|atom)_(min|max|inc|dec|xchg|load|store)|v(load|store)(\d+|a?_half\d*)"
    r"|(as|convert)_(u?(char|short|int|long)|float|double)\d*(_sat)?(_rt[ezpn])?"
    r"|(native|half)_(sin|cos|tan|divide|recip|powr|r?sqrt|(exp|log)(2|10)?)"
)
"""Families of names that backends and this compiler keep for themselves."""
