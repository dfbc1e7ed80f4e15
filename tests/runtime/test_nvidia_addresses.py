"""Loops in which NVIDIA's compilers, from CUDA 12.0 to 13.1, get an address wrong unless they are given a flag."""

import re

import numpy as np
import pytest

import okl_py as okl
from okl_py.config.options import Options
from okl_py.runtime.drivers.cuda_hip.compilers import Nvcc
from tests.conftest import GPU_MODES
from tests.support import toolchains

LOOPS = {
    "fixed": "x[i + 1 + d] += a[k] * x[i + 1 + k * f];",
    "narrow": "x[t + 1 + (int) d] += a[k] * x[t + 1 + k * (int) f];",
    "dim": "x(i + 1, m) += a[k] * x(i + 1, k);",
    "two strides": "x[i + 1 + d] += x[t + 1 + k * (int) f] * a[t + 1 + k] + a[t + 1 + k * (int) f];",
    "argument": "add(&x[i + 1 + d], x[i + 1 + k * f]);",
}


def source(work):
    return f"""void add(double *to, const double term) {{ *to += term; }}
@kernel void k(const int n, const int m, const long d, const long f, const double *a, double *x @dim(f, m + 2)) {{
  for (int t = 0; t < n; ++t; @tile(64, @outer, @inner)) {{
    const long i = t;
    for (int k = 0; k < m; ++k) {work}
  }}
}}"""


def test_neither_compiler_adds_the_constant_twice(tmp_path):
    """nvcc makes PTX on the way to a binary, and is asked to keep that."""
    text = okl.translate(source(LOOPS["dim"]), "CUDA", {"optimize": False}).source
    Nvcc([toolchains.program("nvcc")], "sm_90").compile(
        text, Options(compiler_flags=("--keep", f"--keep-dir={tmp_path}"))
    )
    for ptx in (toolchains.compile_cuda(text).ptx, next(tmp_path.glob("*.ptx")).read_text()):
        offsets = re.findall(r"st\.global\S*\s+\[%\w+\+?(\d*)\]", ptx)
        assert offsets and "16" not in offsets


@pytest.mark.gpu
@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.parametrize(
    ("mode", "props"), [*((mode, {}) for mode in GPU_MODES), ("CUDA", {"compiler": "nvcc"})], ids=str
)
def test_such_a_loop_is_right_on_a_gpu(mode, props, name):
    n, m, f = 1000, 9, 1024
    a, start = np.random.default_rng(0).random((2, f * (m + 2)))
    results = []
    for device, given in ((toolchains.device(mode), props), (toolchains.device("Serial"), {})):
        results.append(start.copy())
        device.buildKernelFromString(source(LOOPS[name]), "k", given)(n, m, m * f, f, a, results[-1])
    assert (results[0] == results[1]).all() and (results[0] != start).any()
