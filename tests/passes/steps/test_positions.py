"""Several positions for each thread."""

import re
from itertools import islice

import numpy as np
import pytest

import okl_py as okl
from tests.conftest import GPU_MODES
from tests.support import rows, seeded, toolchains, warps
from tests.support.stages import contender_settings, nest

pytestmark = pytest.mark.long

GPU_SEEDS = range(20, 30)
"""Oclgrind checks these too, so that a race in one shows without a GPU."""
NORMALISE = """@kernel void k(const int n, const int cols, const REAL *x, REAL *y) {
  for (int r = 0; r < n; ++r; @outer) {
    REAL top = -INFINITY, sum = 0;
    for (int t = 0; t < B; ++t; @inner) for (int c = t; c < cols; c += B) @reduce top = max(top, x[r * cols + c]);
    for (int t = 0; t < B; ++t; @inner) for (int c = t; c < cols; c += B) @reduce sum += x[r * cols + c] - top;
    for (int t = 0; t < B; ++t; @inner) for (int c = t; c < cols; c += B) y[r * cols + c] = x[r * cols + c] / sum;
  }
}"""
TREE = """@kernel void k(const int n, const float *x, float *y) {
  for (int r = 0; r < n; ++r; @outer) {
    @shared float s[128];
    for (int t = 0; t < 128; ++t; @inner) s[t] = x[128 * r + t];
    for (int d = 64; d > 0; d /= 2) for (int t = 0; t < 128; ++t; @inner) if (t < d) s[t] += s[t + d];
    y[r] = s[0];
  }
}"""


def normalise(block, real="float"):
    return re.sub(r"\bB\b", str(block), NORMALISE).replace("REAL", real)


def tuned(text, mode="CUDA", **properties):
    source = okl.translate(text, mode, properties).source
    return source[source.index("_occa_k_0_tuned") :]


def remark(text, **properties):
    (info,) = okl.translate(text, "CUDA", properties).info
    return next(each for each in info["optimizations"] if each["step"] == "positions")


@pytest.mark.parametrize("mode", ["CUDA", "HIP", "OpenCL"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (normalise(256), [(16, 8), (8, 4), (4, 1), (2, 1)]),
        (normalise(96, "double"), [(6, 8), (3, 4)]),
        (normalise(1024), [(32, 4), (16, 1), (8, 1), (4, 1), (2, 1)]),
        (TREE, [(4, 4), (2, 1)]),
        (nest("T{ a[32 * g + t] = b[t]; }"), []),
    ],
    ids=["256", "96", "1024", "tree", "no barrier"],
)
def test_the_contest_has_few_threads_for_short_rows_and_more_for_long_ones(text, expected, mode):
    first = islice(contender_settings(text, mode), 8)
    found = [(each["positions"], each.get("pack", 1)) for each in first if "positions" in each]
    assert found == expected


def test_a_row_within_one_warp_waits_for_no_other():
    source = tuned(normalise(256), positions=16, pack=8)
    assert "__syncwarp()" in source and "__syncthreads()" not in source
    assert "partials[8][16]" in source  # The fold from 256 to 16 is in registers.


def test_a_row_that_could_straddle_two_warps_keeps_its_barriers():
    assert "__syncwarp()" not in tuned(normalise(96), positions=4, pack=4)


def test_the_parts_of_a_row_stay_in_registers():
    source = okl.translate(normalise(256), "CUDA", {"positions": 16, "pack": 8}).source
    assert ".local" not in toolchains.compile_cuda(source).ptx


def test_the_first_value_of_a_greatest_takes_no_division():
    source = okl.translate(normalise(256).replace("/ sum", "* sum"), "CUDA").source
    assert "div." not in toolchains.compile_cuda(source).ptx


@pytest.mark.parametrize(
    ("text", "properties", "reason"),
    [
        (normalise(32), {"positions": 33}, "at most 32"),
        (normalise(32), {"positions": 2, "okl/add_barriers": False}, "share a warp"),
        (nest('@shared int s[32]; T{ s[t] = t; } @barrier("warp"); T{ a[t + 32 * g] = s[0]; }'), {}, "share a warp"),
    ],
)
def test_it_is_declined(text, properties, reason):
    said = remark(text, **{"positions": 2} | properties)
    assert not said["applied"] and reason in said["reason"]


def test_what_all_positions_do_alike_is_still_done_for_each(tmp_path):
    body = "@shared int s; s = 0; T{ int old; @atomic old = s++; @atomic b[g] += old; } a[g] = s;"
    program = warps.Program([okl.translate(nest(body), "CUDA", {"positions": 8, "pack": 3})], tmp_path)
    a, b = np.zeros((2, 5), np.int32)
    assert program.call("k", 5, a, b) == ["_occa_k_0_tuned"]
    assert (a == 32).all() and (b == sum(range(32))).all()


@pytest.mark.parametrize("count", ["own++ < 9", "counted(&own)"])
def test_a_test_has_its_effect_at_the_positions_that_cannot_pass_it(count, tmp_path):
    body = f"@exclusive int own = 0; T{{ if ({count} && t < 8) a[32 * g + t] = 7; }} T{{ b[32 * g + t] = own; }}"
    text = nest(body, before="bool counted(int *count) { return ++*count; }")
    program, (a, b) = warps.Program([okl.translate(text, "CUDA", {"positions": 4})], tmp_path), np.zeros((2, 64), "i")
    assert program.call("k", 2, a, b) == ["_occa_k_0_tuned"]
    assert a.tolist() == ([7] * 8 + [0] * 24) * 2 and (b == 1).all()


def test_a_constant_may_be_infinite():
    text = normalise(256).replace("float top = -INFINITY", "const float low = -INFINITY; float top = low")
    source = okl.translate(text.replace("/ sum", "* sum"), "CUDA").source
    assert "__uint_as_float(0xff800000U)" in source and "div." not in toolchains.compile_cuda(source).ptx


def test_random_rows_in_the_emulator(tmp_path):
    seeded.assert_all_right([rows.Case(seed) for seed in range(12)], tmp_path)


def test_random_rows_have_no_races(tmp_path):
    seeded.assert_free_of_races(rows, GPU_SEEDS, tmp_path)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", GPU_MODES)
def test_random_rows_on_a_gpu(mode, tmp_path):
    seeded.assert_all_right([rows.Case(seed) for seed in GPU_SEEDS], tmp_path, toolchains.device(mode))


@pytest.mark.gpu
@pytest.mark.parametrize("cols", [200, 256, 777])
def test_many_rows_have_the_bits_of_the_nest_as_written(cols, gpu):
    x, results = gpu.malloc(np.random.default_rng(0).standard_normal(3001 * cols, np.float32)), []
    for properties in ({"optimize": False}, {"positions": 16, "pack": 8}, {"positions": 8, "pack": 4}):
        y = gpu.malloc(3001 * cols, np.float32)
        gpu.buildKernelFromString(normalise(256), "k", properties)(3001, cols, x, y)
        results.append(y.to_ndarray().tobytes())
    assert len(set(results)) == 1
