"""On a CPU, positions that stride through memory run innermost."""

import numpy as np
import pytest

import okl_py as okl
from tests.support.stages import nest

PARAMETERS = "const int n, const int m, const float *x, float *y"
OWN = "y[32 * g + t]"
INTERCHANGED = [
    f"T{{ float s = t; for (int i = 32 * g + t; i < m; i += 32 * n) s += x[i] * s / 99; {OWN} = s; }}",
    f"T{{ long i = 2 * t + g; float s = 0; while (m >= i) {{ s += x[i]; i += 64; }} {OWN} = s + i; }}",
    f"T{{ const int at = 32 * g + t; if (at < m / 9) {{ float s[2] = {{1}}; const float a = x[at], b = 2 * a;"
    f" for (int k = 0; k < m / 99; ++k) s[k % 2] += b * x[k * 99 + at]; {OWN} = s[0] - s[1]; }} }}",
    f"@exclusive float e = 1; T{{ for (int i = t; i < m; i += 32) e += x[i]; }} T{{ {OWN} = e; }}",
    "for (int r = 0; r < 2; ++r; @inner) for (int t = 30; t > g; t -= 2; @inner) {"
    " const float *row = x + r; float s = 0;"
    " for (int i = 30 - t; i < m; i += 32) s += row[i]; y[32 * g + t + r] = s; }",
]
LEFT_ALONE = [
    f"T{{ for (int i = t * m; i < (t + 1) * m; ++i) {OWN} += x[i]; }}",
    f"T{{ for (int k = 0; k < m; ++k) {OWN} += x[t * m + k]; }}",
    f"T{{ for (int k = 0; k < m; ++k) {OWN} += x[k * 32 + t]; }}",
    f"T{{ for (int k = 0; k < 8; ++k) {OWN} += x[k * m + t]; }}",
    f"T{{ for (int i = t; i < m; i += 32) {{ if (x[i] < 0) break; {OWN} += 1; }} }}",
    f"T{{ for (int i = t; i < m; i += 32) {{ {OWN} += x[i]; i += x[i] > 0; }} }}",
    f"T{{ for (int i = t; i < m; i += t + 1) {OWN} += x[i]; }}",
    f"T{{ for (unsigned i = t - 1; i < m; i += 32) {OWN} += x[i]; }}",
    f"float v; T{{ v = t; for (int i = t; i < m; i += 32) {OWN} += v * x[i]; }}",
    f"@exclusive int end = m; T{{ for (int i = t; i < end; i += 32) {OWN} += x[i]; }}",
    'T{ for (int i = t; i < m; i += 32) printf("%f", x[i]); }',
]


@pytest.mark.parametrize("body", INTERCHANGED + LEFT_ALONE)
def test_is_taken_where_it_is_legal_and_pays(body):
    steps = okl.translate(nest(body, PARAMETERS), "Serial").info[0]["optimizations"]
    assert [step["applied"] for step in steps if step["step"] == "interchange"] == [body in INTERCHANGED]


def test_keeps_every_bit(serial):
    nests = [nest(body).partition("{")[2][:-1] + "y += 32 * n;" for body in INTERCHANGED]
    text, flags = f"@kernel void k({PARAMETERS}) {{ {''.join(nests)} }}", "-ffp-contract=off"
    kernels = [
        serial.buildKernelFromString(text, "k", {"interchange": each, "compiler_flags": flags})
        for each in ("auto", False)
    ]
    x = np.random.default_rng(0).standard_normal(2000, np.float32)
    for m in (-5, 0, 17, 96, 97, 700, 1001):
        results = np.ones((2, len(nests) * 3 * 32), np.float32)
        for kernel, y in zip(kernels, results, strict=True):
            kernel(3, m, x, y)
        np.testing.assert_array_equal(*results)
