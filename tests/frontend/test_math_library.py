"""Every function of the math library, on every backend and on the host, against the C library."""

import sys

import numpy as np
import pytest

import okl_py as okl
from okl_py.tree.mathlib import ON_HOST, SIGNATURES
from tests.support import plain_c, toolchains

INPUTS = np.array([0.3, -0.5, 2.5, -7.25, 0.0, np.inf])
NOT_IN_GLIBC = """
#define rsqrt(x) (1 / sqrt(x))
#define sinpi(x) sin(M_PI * (x))
#define cospi(x) cos(M_PI * (x))
"""
FINITE_ONLY = ("lround", "llround", "lrint", "llrint", "ilogb", "frexp", "remquo")


def call(name, x):
    """An expression that depends on everything that a function gives."""
    result, letters = SIGNATURES[name].split(":")
    x = f"(isfinite({x}) && {x} ? {x} : 1)" if name in FINITE_ONLY else x
    reals, pointers = iter([x, "y", x]), iter(["&a", "&b"])
    arguments = [
        next(reals) if kind == "r" else next(pointers) if kind == "R" else "&e" if kind == "I" else "3"
        for kind in letters
    ]
    text = f"{name}({', '.join(arguments)})"
    value = f"({text}, 0)" if result == "v" else f"({text} != 0)" if result == "b" else text
    return f"(a = b = e = 0, r = {value}, r + 2 * a + 4 * b + e % 8)"


def source(real):
    lines = [f"out[{len(SIGNATURES)} * i + {at}] = {call(name, 'x')};" for at, name in enumerate(SIGNATURES)]
    return f"""@kernel void k(const double *inputs, double *out) {{
      for (int i = 0; i < {len(INPUTS)}; ++i; @tile(2, @outer, @inner)) {{
        {real} x = inputs[i], y = 1.5, a, b, r;
        int e;
        {" ".join(lines)}
      }}
    }}"""


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    out = np.zeros((len(INPUTS), len(SIGNATURES)))
    plain_c.call(plain_c.library(NOT_IN_GLIBC + source("double"), tmp_path_factory.mktemp("math")).k, INPUTS, out)
    return dict(zip(SIGNATURES, out.T, strict=True))


@pytest.mark.parametrize(("real", "tolerance"), [("float", 2e-5), ("double", 1e-12)])
def test_on_a_device(real, tolerance, device, expected):
    out = np.zeros((len(INPUTS), len(SIGNATURES)))
    device.buildKernelFromString(source(real), "k")(INPUTS, out)
    for name, column in zip(SIGNATURES, out.T, strict=True):
        finite = slice(-1 if name == "nextafter" else None)  # Below infinity, float and double differ.
        np.testing.assert_allclose(column[finite], expected[name][finite], tolerance, tolerance, err_msg=name)


def test_on_the_host(expected):
    for name in [name for name in SIGNATURES if name in ON_HOST]:
        kernel = f"""@kernel void k(const double x, double *out) {{
          double y = 1.5, a, b, r; int e;
          const double value = {call(name, "x")};
          for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) *out = value;
        }}"""
        module = {}
        exec(okl.translate(kernel, "Serial").launcher("python"), module)
        values = [module["k"](x, 0)[0][-1][-1] for x in INPUTS.tolist()]
        np.testing.assert_allclose(values, expected[name], 1e-12, 1e-12, err_msg=name)


def test_cuda_and_hip_have_every_function(tmp_path):
    both = source("float") + source("double").replace("void k(", "void k2(")
    assert "_occa_k2_0" in toolchains.compile_cuda(okl.translate(both, "CUDA").source).ptx
    assert "_occa_k2_0" in toolchains.compile_hip(okl.translate(both, "HIP").source, tmp_path)


def test_printf_on_the_host_and_on_a_device(tmp_path):
    line = r'printf("%d %s %5.2f %u %c %lld %zu %x%%\n", n, "s", 1.5f, -n, 65, 1LL << 40, sizeof(int), -n);'
    (tmp_path / "k.okl").write_text(
        f"@kernel void k(int n) {{ {line} for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) {line} }}"
    )
    script = "import okl_py, sys; d = okl_py.Device('Serial'); d.buildKernel(sys.argv[1], 'k')(1); d.finish()"
    printed = toolchains.run(sys.executable, "-c", script, tmp_path / "k.okl").stdout
    assert printed == "1 s  1.50 4294967295 A 1099511627776 4 ffffffff%\n" * 2
    for mode in ("CUDA", "OpenCL"):  # Neither knows %zu.
        assert "%ld %lu" in okl.translate_file(tmp_path / "k.okl", mode).source
