"""Which nests are tiled anew, which tilings are proposed, and when the host falls back to the nest as written."""

import re

import numpy as np
import pytest

import okl_py as okl
from okl_py.config.options import Options
from okl_py.diagnostics import Source
from okl_py.passes.compilation import Site
from okl_py.passes.search import tune
from okl_py.passes.steps.retiling.nest import Iterations
from okl_py.translation.contenders import translate_contenders
from tests.support import toolchains, warps
from tests.support.stages import before, nest, start

TILED = "for (int j = 0; j < m; ++j; @tile(16, @outer, @inner)) for (int i = 0; i < n; ++i; @tile(16, @outer, @inner))"
PRODUCT = "real s = 0; for (int p = 0; p < m; ++p) s += a[p + m * j] * b[i + n * p]; c[i + n * j] = s;"
STENCIL = "if (j > 0 && j < m - 1) c[i + n * j] = a[i + n * (j - 1)] + a[i + n * (j + 1)] + b[i + n * j];"
CONTRACTION = (
    "real s = 0; for (int q = 0; q < 3; ++q) for (int r = 0; r < m; ++r)"
    " s += a[r + m * (q + 3 * j)] * b[i + n * (r + m * q)]; c[i + n * j] = s;"
)
CLAMPED = "real s = 0; for (int d = 0; d < 7; ++d) s += a[i + n * min((int) j + d, m - 1)] / 7; c[i + n * j] = s;"
TRANSPOSE = "c[j + m * i] = a[i + n * j];"
SPELLINGS = {
    "tiles": f"{TILED} {{ BODY }}",
    "rows": "for (int j = 0; j < m; ++j; @outer) for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) { BODY }",
    "whole rows": "for (int j = 0; j < m; ++j; @outer) for (int i = 0; i < n; ++i; @inner) { BODY }",
    "flat": "for (int at = 0; at < n * m; ++at; @tile(64, @outer, @inner)) { const int i = at % n, j = at / n; BODY }",
    "capped": "for (int j = 0; j < m; ++j; @outer) for (int i0 = 0; i0 < n; i0 += 32; @outer)"
    " for (int i = i0; i < min(i0 + 32, n); ++i; @inner) { BODY }",
    "unsigned": f"{TILED.replace('int ', 'size_t ')} {{ BODY }}",
}


def kernel(body, spelling="tiles", real="float"):
    parameters = "const int n, const int m, const real *a, const real *b, real *c"
    body = re.sub(r"int ([pr])\b", r"size_t \1", body) if spelling == "unsigned" else body
    return f"typedef {real} real; @kernel void k({parameters}) {{ {SPELLINGS[spelling].replace('BODY', body)} }}"


def remarks(text, mode="CUDA", **props):
    return {each["step"]: each for each in okl.translate(text, mode, props).info[0]["optimizations"]}


def site_of(text, mode="CUDA"):
    compilation = before("tune", start(text, mode, {"autotune": True}, may_hold_contests=True))
    (found,) = compilation.kernels
    return Site(compilation, found, found.nests[0], found.nests[0].variants[0])


def contenders(text, mode="CUDA"):
    site = site_of(text, mode)
    assert tune.tune(site).contest
    return (properties for _, properties in tune.contenders(site))


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(
    ("body", "real", "steps"),
    [
        (PRODUCT, "float", {"stage", "iterations"}),
        (PRODUCT, "double", {"stage", "iterations", "tensor_cores"}),
        ("for (int p = 0; p < m; ++p) c[i + n * j] += a[p + m * j] * b[i + n * p];", "float", {"stage", "iterations"}),
        (
            PRODUCT.replace("s += a[p + m * j] *", "s = fmin(s, a[p + m * j] +").replace("p];", "p]);"),
            "double",
            {"stage", "iterations"},
        ),
        (f"if (j <= i) {{ {PRODUCT} }}", "double", {"stage", "iterations", "tensor_cores"}),
        (CONTRACTION, "double", {"stage", "iterations", "tensor_cores"}),
        (STENCIL, "float", {"iterations"}),
        (CLAMPED, "float", {"iterations"}),
        (TRANSPOSE, "float", {"stage", "iterations"}),
    ],
)
def test_the_first_contender_follows_from_the_accesses_and_not_from_the_spelling(body, real, steps, spelling):
    first = next(contenders(kernel(body, spelling, real)))
    assert {step for step in ("stage", "iterations", "tensor_cores") if first[step]} == steps


@pytest.mark.parametrize("counter", ["size_t p = 0", "int p = 0", "size_t p = n / 2"])
def test_a_loop_up_to_a_size_t_is_staged(counter):
    text = kernel(PRODUCT, "unsigned").replace("size_t p = 0", counter).replace("const int", "const size_t")
    assert remarks(text, stage=True)["stage"]["applied"]


def test_a_row_that_is_taken_by_its_address_is_staged():
    text = kernel("const real *row = &a[m * j];" + PRODUCT.replace("a[p + m * j]", "row[p]"))
    assert remarks(text, stage=True)["stage"]["reason"].startswith("the block copies 'a', 'b' through shared memory")


def test_a_contender_may_need_a_variable_of_the_host_that_the_nest_does_not_name():
    host = "const int even = rounded(m); const int pitch = even + 2;"
    text = "int rounded(int n) { return n + n % 2; }" + kernel(PRODUCT.replace("m * j", "pitch * j"))
    source, options = Source("k.okl", text.replace(TILED, host + TILED)), Options.parse({"autotune": True}, "CUDA")
    _, properties = next(translate_contenders(source, "k", "CUDA", options, None, "_occa_k_0", None, 1))
    assert properties["stage"]


@pytest.mark.parametrize("mode", ["HIP", "OpenCL"])
def test_other_gpus_get_the_tilings_without_nvidias_instructions(mode):
    first = next(contenders(kernel(PRODUCT, real="double"), mode))
    source = okl.translate(kernel(PRODUCT, real="double"), mode, first).source
    assert "a_staged" in source and "asm" not in source


def test_the_variant_has_its_own_qualifier_and_rows_that_start_aligned():
    text = kernel("c[i + n * j] = a[i + n * j];").replace("i = 0", "i = 3")
    translation = okl.translate(text, "OpenCL", {"block_shape": [64, 2]})
    assert "reqd_work_group_size(16,16,1)" in translation.source
    assert "reqd_work_group_size(64,2,1)" in translation.source and "i_tile = 64 * tile_i;" in translation.source


def test_the_axis_along_which_memory_is_contiguous_becomes_the_fastest():
    said = remarks(kernel("c[j + m * i] = a[j + m * i];"), block_shape=[64, 2])["block_shape"]
    assert said["reason"] == "the block becomes 64 x 2 along 'j', 'i'"


@pytest.mark.parametrize(("real", "instruction"), [("float", "cp.async"), ("double", "mma.sync")])
def test_the_untimed_choice_for_a_product_compiles_to_the_instructions(real, instruction):
    assert instruction in toolchains.compile_cuda(okl.translate(kernel(PRODUCT, real=real), "CUDA").source).ptx


@pytest.mark.parametrize(
    ("text", "props", "reason"),
    [
        (nest("@shared int s[32]; T{ s[t] = a[t]; } T{ b[32 * g + t] = s[31 - t]; }"), {"block_shape": 64}, "exchange"),
        (kernel("while (!((volatile real *) c)[i]) {} c[i + 1] = 1;"), {"block_shape": 64}, "volatile"),
        ("int get(const volatile float *p) { return *p; }" + kernel("c[i] = get(a);"), {"iterations": 2}, "volatile"),
        (kernel(TRANSPOSE), {"block_shape": [64, 32]}, "at most 1024 threads"),
        (kernel(TRANSPOSE), {"block_shape": [4, 4, 4]}, "only 2 of the 3 coordinates"),
        (kernel(TRANSPOSE), {"iterations": [32, 32]}, "at most 256 iterations"),
        (kernel(STENCIL), {"stage": True}, "no access runs across rows"),
        (kernel(PRODUCT), {"stage": [16, 1]}, "two buffers or more"),
        (kernel(PRODUCT.replace("s +=", "if (p > j) s +=")), {"stage": True}, "not sure to share a load"),
        (kernel(PRODUCT), {"stage": True, "coarsen": 2}, "the nest is staged"),
        (kernel(PRODUCT), {"stage": True, "iterations": [2, 2], "tensor_cores": True}, "two staged doubles"),
        (
            kernel(PRODUCT, real="double"),
            {"iterations": [3, 2], "stage": True, "tensor_cores": True},
            "no multiple of 2 x 2",
        ),
    ],
)
def test_what_stops_a_step_is_said(text, props, reason):
    said = remarks(text, **props)[list(props)[-1]]
    assert not said["applied"] and reason in said["reason"]


@pytest.mark.parametrize(
    "props", [{"block_shape": "wide"}, {"iterations": [2, 0]}, {"stage": -1}, {"stage": [8, 2, 2]}]
)
def test_a_bad_setting_is_an_error(props):
    with pytest.raises(okl.OklError, match=next(iter(props))):
        okl.translate(kernel(PRODUCT), "CUDA", props)


def test_a_store_is_delayed_only_if_the_host_finds_that_later_loads_miss_it(tmp_path):
    text = kernel("c[i + n * j] = a[i + n * j] + 1; c[i + n * j] = 2 * b[i + n * j];")
    program = warps.Program([okl.translate(text, "CUDA", {"iterations": [1, 4]})], tmp_path)
    a, b, c = (np.full(64, value, np.float32) for value in (1, 5, 0))
    assert program.call("k", 8, 8, a, b, c) == ["_occa_k_0_tuned"] and (c == 10).all()
    assert program.call("k", 8, 8, a, b, b) == ["_occa_k_0"] and (b == 4).all()


def test_a_flat_nest_whose_last_row_is_short_runs_as_written(tmp_path):
    text = kernel("c[at] = i + 100 * j;", "flat").replace("n * m", "m")
    program = warps.Program([okl.translate(text, "CUDA", {"block_shape": [8, 4]})], tmp_path)
    for count, symbol in ((21, "_occa_k_0_tuned"), (20, "_occa_k_0")):
        c, at = np.zeros(count, np.float32), np.arange(count)
        assert program.call("k", 7, count, 0, 0, c) == [symbol] and (c == at % 7 + 100 * (at // 7)).all()
    assert program.call("k", 0, 0, 0, 0, 0) == []


def test_a_triangle_stages_no_row_that_has_no_iteration(tmp_path):
    """Row 0 of `a` has none, so the kernel may be given an array that begins at row 1."""
    product = "real s = 0; for (int p = 0; p < m; ++p) s += a[p + m * (j - 1)] * b[p + m * i]; c[i + n * j] = s;"
    text = kernel(f"if (i < j) {{ {product} }}")
    assert [each.first.value for each in Iterations(site_of(text)).coordinates] == [0, 1]
    translation = okl.translate(text, "CUDA", {"block_shape": [8, 4], "iterations": [2, 2], "stage": 4})
    assert "a_staged" in translation.source
    a, b = np.arange(2 * 20 * 21, dtype=np.float32).reshape(2, 20, 21) % 5
    c, expected = np.zeros((2, 21, 21), np.float32)
    expected[1:, :20] = np.tril(a @ b.T)
    assert warps.Program([translation], tmp_path).call("k", 21, 21, a, b, c) == ["_occa_k_0_tuned"]
    assert (c == expected).all()


@pytest.mark.parametrize(
    ("statement", "is_taken"),
    [
        ("for (int q = 0; q < 1; ++q) c[i + n * (m + q)] += c[i + n * (p + q)];", False),
        ("if (p != 3) c[i + n * m] = c[i + n * p];", False),
        ("c[i + n * m] += c[i + n * p];", True),  # The sum is kept in a variable, and stored after the loop.
        ("s += a[i + n * p]; if (s > 1) s *= a[i + n * m];", False),
        ("s += a[i + n * p] * a[i + n * m];", True),
        ("c[i + n * m] += a[i + n * p];", True),
        ("c[i + n * p] += c[i + n * (p + 1)];", True),
    ],
)
def test_a_thread_takes_one_iteration_of_a_loop_that_nvidias_compilers_may_get_wrong(statement, is_taken):
    """With two iterations, nvcc 13.0 may put the second one's fixed address 128 elements too far."""
    body = f"double s = 0; for (int p = 0; p < m; ++p) {{ {statement} }} sums[i] = s;"
    parameters = "const int n, const int m, @restrict const double *a, @restrict double *c, @restrict double *sums"
    text = f"@kernel void k({parameters}) {{ for (int i = 0; i < n; ++i; @tile(256, @outer, @inner)) {{ {body} }} }}"
    found = remarks(text, block_shape=[128], iterations=[2])
    assert (found["block_shape"]["applied"], found["iterations"]["applied"]) == (True, is_taken)
