"""Which addresses are hidden from NVIDIA's compilers, and that such loops are right on a GPU."""

import re

import numpy as np
import pytest

import okl_py as okl
from tests.conftest import GPU_MODES
from tests.support import toolchains

HELPERS = """void add(double *to, const double term) { *to += term; }
void sweep(double *x, const long i, const int m, const long d, const long f) {
  for (int k = 0; k < m; ++k) x[i + 1 + d] += x[i + 1 + k * f];
}
"""
LOOP = "for (int k = 0; k < m; ++k)"
ENDANGERED = {
    "update": f"{LOOP} x[i + 1 + d] += a[k] * x[i + 1 + k * f];",
    "dim": f"{LOOP} x(i + 1, m) += a[k] * x(i + 1, k);",
    "pointer": f"double *at = x + i; {LOOP} at[1 + d] += a[k] * at[1 + k * f];",
    "bumped": f"const double *p = x + i + 1; {LOOP} {{ x[i + 1 + d] += *p; p += f; }}",
    "variable": f"{LOOP} {{ const long at = i + 1 + k * f; x[i + 1 + d] = x[at]; }}",
    "guarded": f"double s = 0; {LOOP} {{ s += x[i + 1 + k * f]; if (s > 1) s *= x[i + 1 + d]; }} x[i + 1 + d] = s;",
    "argument": f"{LOOP} add(&x[i + 1 + d], x[i + 1 + k * f]);",
    "helper": "sweep(x, i, m, d, f);",
    "while": "int k = 0; while (k < m) { x[i + 1 + d] += x[i + 1 + k * f]; ++k; }",
    "unrolled": f"{LOOP} for (int j = 0; j < 2; ++j) x[i + 1 + d + j * f] += x[i + 1 + k * f];",
}
SAFE = {
    "narrow": f"{LOOP} x[t + 1] += x[t + 1 + (k + 1) * m];",
    "another array": f"{LOOP} x[i + 1 + d] += a[i + 1 + k * f];",
    "both move": f"{LOOP} x[i + 1 + d + k * f] += x[i + 1 + k * f];",
    "listed": f"{LOOP} {{ long at[1]; at[0] = i + d + k * f; x[at[0]] += x[i + k * f]; }}",
    "short": "for (int k = 0; k < 4; ++k) x[i + 1 + d] += x[i + 1 + k * f];",
    "hoisted": f"double s = 0; {LOOP} s += x[i + 1 + d] * x[i + 1 + k * f]; x[i + 1 + d] = s;",
}


def source(work):
    return f"""{HELPERS}
@kernel void k(const int n, const int m, const long d, const long f, const double *a, double *x @dim(f, m + 2)) {{
  for (int t = 0; t < n; ++t; @tile(64, @outer, @inner)) {{ const long i = t; {work} }}
}}"""


def printed(work):
    return okl.translate(source(work), "CUDA", {"optimize": False}).source


@pytest.mark.parametrize("name", ENDANGERED)
def test_a_fixed_address_beside_a_moving_one_is_hidden(name):
    text = printed(ENDANGERED[name])
    assert len(re.findall(r"okl_opaque\((?!T )", text)) == 1
    assert "_occa_k_0" in toolchains.compile_cuda(text).ptx


@pytest.mark.parametrize("name", SAFE)
def test_other_addresses_are_left(name):
    assert "okl_opaque" not in printed(SAFE[name])


@pytest.mark.gpu
@pytest.mark.parametrize("props", [{"optimize": False}, {"iterations": [2]}], ids=["plain", "retiled"])
@pytest.mark.parametrize("name", ENDANGERED)
@pytest.mark.parametrize("mode", GPU_MODES)
def test_such_a_loop_is_right_on_a_gpu(mode, name, props):
    n, m, f = 1000, 9, 1024
    a, start = np.random.default_rng(0).random((2, f * (m + 2)))
    results = []
    for device, given in ((toolchains.device(mode), props), (toolchains.device("Serial"), {})):
        results.append(start.copy())
        device.buildKernelFromString(source(ENDANGERED[name]), "k", given)(n, m, m * f, f, a, results[-1])
    assert (results[0] == results[1]).all() and (results[0] != start).any()
