"""Which sums are pinned beside their loads on CUDA, and what that saves."""

import re

import numpy as np
import pytest

import okl_py as okl
from tests.support import toolchains, warps
from tests.support.stages import nest

PARAMETERS = "const int n, const int m, @restrict const real *D, @restrict const real *u, real *out"
STAGED = "@shared real s[3][32]; T{ for (int f = 0; f < 3; ++f) s[f][t] = u[96 * g + 32 * f + t]; }"
SUM = "real sum = 0; for (int j = 0; j < 32; ++j) sum += D[32 * j + t] * s[0][j];"
STORE = "out[32 * g + t] ="
OPERATOR = """real r[3][3] = {};
#pragma unroll
  for (int j = 0; j < 32; ++j)
    for (int d = 0; d < 3; ++d) for (int f = 0; f < 3; ++f) r[d][f] += D[1024 * d + 32 * j + t] * s[f][j];
  if (32 * g + t < m)
    for (int f = 0; f < 3; ++f) out[3 * (32 * g + t) + f] = u[g] * r[0][f] + u[g + 1] * r[1][f] + u[g + 2] * r[2][f];"""
"""With no pin, NVRTC 13 gives it 128 registers in `float` and over 200 in `double`."""


def text_of(work, real="double"):
    return nest(f"{STAGED} T{{ {work} }}", PARAMETERS, f"typedef {real} real;")


def translated(work, mode="CUDA", real="double"):
    return okl.translate(text_of(work, real), mode, {"optimize": False})


@pytest.mark.parametrize(
    ("work", "is_pinned"),
    [
        (f"{SUM} if (t < m) {STORE} sum;", True),
        (f"{SUM} const real twice = 2 * sum; if (t < m) {STORE} twice;", True),
        (f"if (g < m) {{ {SUM} if (t < m) {STORE} sum; }}", True),
        (f"{SUM} {STORE} sum;", False),
        (f"{SUM} if (sum > 0) {STORE} sum;", False),
        (f"{SUM} {STORE} sum; if (t < m) {STORE} 2 * sum;", False),
        (f"if (t < m) {{ {SUM} {STORE} sum; }}", False),
        (f"{SUM.replace('j < 32', 'j < m')} if (t < m) {STORE} sum;", False),
    ],
)
def test_only_a_constant_loop_whose_sum_waits_for_a_guard_is_pinned(work, is_pinned):
    assert ("okl_pinned(fma(" in translated(work).source) == is_pinned


@pytest.mark.parametrize("mode", ["HIP", "OpenCL", "Serial"])
def test_other_backends_need_no_pin(mode):
    assert "pinned" not in translated(OPERATOR, mode).source


@pytest.mark.parametrize("real", ["float", "double"])
def test_the_loads_of_a_pinned_sum_do_not_wait_in_registers(real):
    log = toolchains.compile_cuda(translated(OPERATOR, real=real).source, "--fmad=false", "-Xptxas", "-v").log
    assert int(re.search(r"Used (\d+) registers", log)[1]) <= 96


def results_of(call):
    D, u = np.random.default_rng(0).random((2, 3072))
    call(3, 70, D, u, out := np.zeros(288))
    return out.tolist()


def test_a_pin_changes_no_bit(serial, tmp_path):
    program = warps.Program([translated(OPERATOR)], tmp_path)
    plain = results_of(serial.buildKernelFromString(text_of(OPERATOR), "k"))
    assert all(plain[:210]) and results_of(lambda *arguments: program.call("k", *arguments)) == plain


def test_a_pin_changes_no_bit_on_a_gpu(serial, cuda):
    on_gpu, plain = (results_of(device.buildKernelFromString(text_of(OPERATOR), "k")) for device in (cuda, serial))
    assert on_gpu == plain
