"""Scenarios for what only the SYCL dialect spells in its own way."""

import math

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from okl_py.tree import mathlib


def reductions_and_numbers(program):
    """The kernels that the other modes run from Python."""
    from tests.frontend import test_atomic_forms, test_numbers
    from tests.support import reductions

    program.add(test_atomic_forms.source(["long", "float"]))
    program.add(test_numbers.HALVES)
    program.add(test_numbers.BITS)
    program.add(test_numbers.COMPLEX, {"defines": {"T": "double"}})
    program.add(reductions.source(0))
    nests, rng = reductions.nests(0), np.random.default_rng(0)
    data = [nest.data(999, rng) for nest in nests]
    expected = [nest.expected(999, *pair) for nest, pair in zip(nests, data, strict=True)]
    program.call("k", 999, 7, *(array for pair in data for array in pair))
    yield
    for (_, actual), wanted in zip(data, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


def math_library(program):
    """Every function in both precisions, against the host's."""
    names = [name for name in mathlib.SIGNATURES if name in mathlib.ON_HOST]
    inputs = {name: [1.25 if name == "acosh" else 0.625, 2, 3][: len(mathlib.SIGNATURES[name]) - 2] for name in names}
    calls = [
        f"{name}({', '.join(['x + 0.625f' if name == 'acosh' else 'x', '2', '3'][: len(inputs[name])])})"
        for name in names
    ]
    expected = [mathlib.evaluate(name, *inputs[name]) for name in names]
    body = "".join(
        f"*to++ = {call};\n" for call in [call.replace(", 2", ", (T) 2").replace(", 3", ", (T) 3") for call in calls]
    )
    source = f"""enum {{ THREE = 3 }};
    const double table[2] = {{sqrt(4.0), fmax(1.0, 3.0)}};
    @kernel void k(const T x, T *out) {{
      for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) {{
        T *to = out, other;
        int whole;
        {body}
        *to++ = frexp(4 * x, &whole); *to++ = whole;
        *to++ = modf(4 * x, &other); *to++ = other;
        *to++ = remquo(8 * x, (T) 2, &whole); *to++ = whole;
        sincos(x, to, to + 1); to += 2;
        *to++ = nextafter(x, x); *to++ = ilogb(8 * x); *to++ = logb(8 * x); *to++ = lround(x);
        *to++ = max(i < 1, THREE) + abs(i - 2) + table[i] + table[i + 1];
      }}
    }}"""
    expected += [0.625, 2, 0.5, 2, 1, 2, math.sin(0.625), math.cos(0.625), 0.625, 2, 2, 1, 10]
    outputs = {"float": np.zeros(len(expected), np.float32), "double": np.zeros(len(expected))}
    for real, out in outputs.items():
        program.add(source, {"defines": {"T": real}})
        program.call("k", 0.625, out)
    yield
    assert_allclose(outputs["float"], expected, rtol=1e-5)
    assert_allclose(outputs["double"], expected, rtol=1e-13)


def every_atomic(program):
    source = """@kernel void k(volatile long *wide, unsigned *narrow, double *real) {
      for (int i = 0; i < 8; ++i; @tile(2, @outer, @inner)) {
        @atomic wide[0] += 1L << 33; @atomic wide[1] *= 3; @atomic wide[2] <<= 4; @atomic wide[3] += 1.5;
        @atomic narrow[0] -= 1; @atomic narrow[1] ^= 1 << i; @atomic narrow[2] /= 2;
        @atomic real[0] -= 0.25; @atomic real[1] *= 2;
      }
    }"""
    program.add(source)
    wide, narrow, real = np.ones(4, np.int64), np.full(3, 1024, np.uint32), np.ones(2)
    program.call("k", wide, narrow, real)
    yield
    assert [*wide, *narrow, *real] == [1 + 2**36, 3**8, 2**32, 9, 1016, 1279, 4, -1, 256]


def device_printf(program):
    source = """@kernel void k(const float x, int *out) {
      for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) { out[i] = 1; printf("%d %.2f %ld\\n", i, x, 1L << 40); }
    }"""
    program.add(source)
    call = program.call("k", 0.5, np.zeros(1, np.int32))
    yield
    assert call.printed == f"0 0.50 {2**40}\n"


def too_many_work_items(program):
    source = """@kernel void k(const int n, int *out) {
      for (int y = 0; y < n; ++y; @outer) for (int x = 0; x < n; ++x; @outer)
        for (int t = 0; t < 1; ++t; @inner) if (x + y == 0) out[0] = 1;
    }"""
    program.add(source)
    call = program.call("k", 50000, np.zeros(1, np.int32))
    yield
    assert call.error.endswith("compile with -fno-sycl-id-queries-fit-in-int")


def sub_group_size(program):
    source = """@kernel void k(int *out) {
      @simd_length(SIZE)
      for (int i = 0; i < 64; ++i; @tile(64, @outer, @inner)) out[i] = 12345;
    }"""
    outputs = {size: np.zeros(64, np.int32) for size in (4, 16)}
    for size, out in outputs.items():
        props = {"defines": {"SIZE": size}, "vectorize": 1}
        program.add(source, props, lambda text: text.replace("12345", "okl_item.get_sub_group().get_local_range()[0]"))
        program.call("k", out)
    yield
    for size, out in outputs.items():
        assert_array_equal(out, size)
