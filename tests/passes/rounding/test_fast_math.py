"""`fast_math` gives each backend's approximations, to all variants alike, and changes nothing else."""

import re

import numpy as np
import pytest

import okl_py as okl
from tests.support import toolchains
from tests.support.stages import after, expected, nest, printed, start

FAST = {"fast_math": True}
FUNCTIONS = {
    # The expression: what it computes, and the range of `v`.
    "3 / v": (lambda v: 3 / v, 1e-3, 1e3),
    "v / 7": (lambda v: v / 7, -1e3, 1e3),
    "divided(v)": (lambda v: 0.3 / v, 1e-3, 1e3),
    "(make_float2(1, 5) / v).y": (lambda v: 5 / v, 1e-3, 1e3),
    "sqrt(v)": (np.sqrt, 1e-3, 1e3),
    "rsqrt(v)": (lambda v: v**-0.5, 1e-3, 1e3),
    "v / sqrt(v + 1)": (lambda v: v / np.sqrt(v + 1), 1e-3, 1e3),
    "exp(v)": (np.exp, -10, 10),
    "exp2(v)": (np.exp2, -100, 100),
    "exp10(v)": (lambda v: 10**v, -4, 4),
    "pow(v, 1.5f)": (lambda v: v**1.5, 1e-2, 1e2),
    "pow(v, 3)": (lambda v: v**3, -9, 9),
    "log(v)": (np.log, 1e-3, 1e3),
    "log2(v)": (np.log2, 0.5, 2),
    "log10(v)": (np.log10, 1e-3, 1e3),
    "sin(v)": (np.sin, -7, 7),
    "cos(v)": (np.cos, -7, 7),
    "tan(v)": (np.tan, -1, 1),
    "both(v)": (lambda v: np.sin(v) - np.cos(v), -3, 3),
}
HELPERS = """float divided(const float v) { float h = 0.3f; h /= v; return h; }
float both(const float v) { float sine, cosine; sincos(v, &sine, &cosine); return sine - cosine; }"""
TOLERANCE = 4e-6
"""The error that the manual allows: relative, but for a logarithm or a trigonometric function below one."""


def kernel_of(expressions):
    work = "".join(f"{{ const float v = x[{at} * n + i]; y[{at} * n + i] = {e}; }}" for at, e in enumerate(expressions))
    return f"""{HELPERS} @kernel void k(const int n, const float *x, float *y) {{
      for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) {{ {work} }} }}"""


def results(device, expressions, x, props=FAST):
    device.buildKernelFromString(kernel_of(expressions), "k", props)(x.shape[1], x, y := np.zeros_like(x))
    return y


def arguments():
    return np.float32([np.linspace(low, high, 5000) for _, low, high in FUNCTIONS.values()])


def test_each_function_is_close(device):
    x, errors = arguments(), {}
    for (text, (function, *_)), v, y in zip(FUNCTIONS.items(), x, results(device, FUNCTIONS, x), strict=True):
        exact = function(v.astype(float))
        scale = np.maximum(abs(exact), 1 if re.match("log|sin|cos|tan|both", text) else 0)
        errors[text] = (abs(y - exact) / scale).max()
    assert {text: error for text, error in errors.items() if not error < TOLERANCE} == {}


@pytest.mark.parametrize("mode", ["Serial", pytest.param("CUDA", marks=pytest.mark.gpu)])
def test_infinities_and_nans_keep_their_meaning(mode):
    functions = {
        "exp(v)": np.exp,
        "log(v)": np.log,
        "sqrt(v)": np.sqrt,
        "1 / v": np.reciprocal,
        "sin(v * INFINITY)": lambda v: v * np.nan,
        "pow(v, v)": lambda v: v**v,
        "pow(v, 0)": lambda v: v**0,
    }
    x = np.float32([[-np.inf, -1000, -1, 0, 1, 1000, np.inf, np.nan]] * len(functions))
    with np.errstate(all="ignore"):
        exact = [function(x[0]) for function in functions.values()]
    np.testing.assert_allclose(results(toolchains.device(mode), functions, x), exact, rtol=TOLERANCE, atol=1e-6)


def test_the_cpu_modes_agree_with_each_other_and_not_with_the_exact_functions(serial):
    x = arguments()
    fast = results(serial, FUNCTIONS, x)
    for mode, props in [("Serial", {"optimize": False}), ("OpenMP", {}), ("Check", {"compiler_flags": "-O0"})]:
        assert (results(toolchains.device(mode), FUNCTIONS, x, FAST | props) == fast).all()
    is_changed = (results(serial, FUNCTIONS, x, {}) != fast).any(axis=1)
    assert [text for text, changed in zip(FUNCTIONS, is_changed, strict=True) if not changed] == ["sqrt(v)", "rsqrt(v)"]


def test_a_constant_argument_gives_the_same_bits_as_any_other(device):
    """A variant that unrolls a loop, or is specialised, has constants where the nest as written has variables."""
    text = """float all(const float v) { return 1 / v + sqrt(v) + rsqrt(v) + exp2(v / 9) + log2(v) + sin(v) + cos(v); }
    @kernel void k(const int one, float *y) { for (int i = 0; i < 1; ++i; @tile(32, @outer, @inner)) {
      #pragma unroll
      for (int j = 1; j <= 32; ++j) { y[j - 1] = all(0.37f * j); y[31 + j] = all(0.37f * (j * one)); } } }"""
    device.buildKernelFromString(text, "k", FAST)(1, y := np.zeros((2, 32), np.float32))
    assert y.all() and (y[0] == y[1]).all()


@pytest.mark.parametrize("forced", [{"vectorize": 4}, {"coarsen": 2, "pack": 2}])
def test_the_variants_agree(forced, threaded_device):
    x, some = arguments()[:1], ["exp(-1 / v) * sin(v)"]
    tuned, written = (results(threaded_device, some, x, FAST | props) for props in (forced, {"optimize": False}))
    assert written.any() and (tuned == written).all()


def test_nvidia_gets_its_instructions_and_nothing_else_is_flushed():
    def instructions(props):
        ptx = toolchains.compile_cuda(okl.translate(kernel_of(["3 / v + exp(v)", "sqrt(v)"]), "CUDA", props).source).ptx
        return set(re.findall(r"\b(?:div|rcp|sqrt)\.\S*f32|\S+ftz\S*", ptx))

    assert instructions(FAST) == {f"{name}.approx.ftz.f32" for name in ("rcp", "ex2", "sqrt")}
    assert {"div.rn.f32", "sqrt.rn.f32"} <= instructions({})


def test_every_function_compiles_for_cuda_and_hip(tmp_path):
    cuda, hip = (okl.translate(kernel_of(FUNCTIONS), mode, FAST).source for mode in ("CUDA", "HIP"))
    assert "cos.approx" in toolchains.compile_cuda(cuda).ptx
    assert "cos.approx" in toolchains.compile_cuda(hip, f"-I{toolchains.HIP_STAND_IN}").ptx
    assert "_occa_k_0" in toolchains.compile_hip(hip, tmp_path)


def test_the_rewrite():
    body = "T{ y[32 * g + t] = exp(x[t]) / x[g] + x[t] / 4; z[32 * g + t] = exp(z[32 * g + t]) / n; }"
    text = nest(body, "int n, float *x, float *y, double *z")
    assert printed(after("approximate", start(text, props=FAST))) == expected("""
        for (int g = 0; g < n; ++g; @outer(0)) {
          for (int t = 0; t < 32; ++t; @inner(0)) {
            y[32 * g + t] = okl_quick_exp2(x[t] * 1.4426950216293335f) * okl_quick_reciprocal(x[g]) + x[t] * 0.25f;
            z[32 * g + t] = exp(z[32 * g + t]) / n;
          }
        }
    """)


@pytest.mark.parametrize(
    "body",
    [
        "for (int t = 0; t < (int) (41 / s); ++t; @inner) y[t] = 1;",
        "const int count = 41 / s; for (int t = 0; t < count; ++t; @inner) y[t] = 1;",
        "for (int t = 0; t < quotient(41, s); ++t; @inner) y[t] = 1;",
        "for (int t = 0; t < (int) (41 / s); ++t; @tile(2, @inner, @inner)) y[t] = 1;",
        "for (int t = 0; t < quotient(41, s); ++t; @tile(2, @inner)) y[t] = 1;",
        "for (int t = 0; t < (int) (41 / s); ++t; @tile(2, , @inner)) y[t] = 1;",
        "for (int t = (int) (41 / s) - 1; t < 1; t += (int) (41 / s); @tile(2, , @inner)) y[t] = 1;",
    ],
)
def test_the_device_runs_the_iterations_that_the_host_has_counted(body, serial):
    assert np.float32(41) * (1 / np.float32(41)) < 1
    text = nest(body, "const int n, const float s, float *y", "int quotient(float a, float b) { return a / b; }")
    serial.buildKernelFromString(text, "k", FAST)(1, 41, y := np.zeros(2, np.float32))
    assert y.tolist() == [1, 0]


def test_a_nest_that_stays_exact_says_so():
    text = nest(
        "const int count = n / s; for (int t = 0; t < count; ++t; @inner) y[n * g + t] /= s;",
        "int n, float s, float *y",
    )
    translation = okl.translate(text, "CUDA", FAST)
    assert "quick" not in translation.source
    assert [each["applied"] for each in translation.info[0]["optimizations"] if each["step"] == "fast_math"] == [False]


def test_no_launcher_works_out_an_approximation():
    body = "if (root(s) > 2) for (int t = 0; t < 32; t += n; @inner) y[32 * g + t] = 1;"
    text = nest(body, "const int n, const float s, float *y", "float root(float v) { return exp(v); }")
    translation = okl.translate(text, "CUDA", FAST)
    assert "quick_exp2" in translation.source
    assert "quick" not in translation.launcher("python") + translation.launcher("c++")


def test_the_property_is_true_or_false():
    with pytest.raises(okl.OklError, match="fast_math"):
        okl.translate(kernel_of(["v"]), "CUDA", {"fast_math": "very"})
