"""PoCL miscompiles kernels whose threads meet. Output that was not translated for it must refuse to run there."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import okl_py as okl
from tests.cpp.programs import Program, dpcpp
from tests.support import toolchains

CURE = """with -k 'arch: "pocl"'"""
BRANCHES = """@kernel void k(const int n, int *out) {
  for (int b = 0; b < 8; ++b; @outer) {
    @shared int s[24];
    if (b % n) {
      for (int t = 0; t < 24; ++t; @inner) s[t] = t;
      for (int t = 0; t < 24; ++t; @inner) if (t > 3) out[24 * b + t] = s[23 - t];
    } else {
      for (int t = 0; t < 24; ++t; @inner) s[t] = -t;
      for (int t = 0; t < 24; ++t; @inner) if (t < 9) out[24 * b + t] = s[(t + 1) % 24];
    }
  }
}"""
EXPECTED = [[(23 - t) * (t > 3) if b % 3 else -(t + 1) * (t < 9) for t in range(24)] for b in range(8)]


def nest(body):
    return f"""@kernel void k(const int n, int *out) {{
      for (int b = 0; b < 1; ++b; @outer) {{ {body.replace("T{", "for (int t = 0; t < 256; ++t; @inner) {")} }}
    }}"""


PLAIN = nest("T{ out[t] = n; }")
AT_RISK = {
    "shared": BRANCHES,
    "barrier": nest("T{ out[t] = t; } T{ out[256 + t] = out[255 - t]; }"),
    "reduction": nest("T{ @reduce out[256] += out[t]; }"),
    "private": nest("T{ int a[4096]; for (int i = 0; i < n; ++i) a[i] = out[t]; out[t] = a[t % n]; }"),
}


@pytest.fixture
def pocl():
    driver = toolchains.device("OpenCL")._driver
    if driver.arch != "pocl":
        pytest.skip("the OpenCL device for the CPU is not PoCL")
    return driver


@pytest.mark.parametrize("name", AT_RISK)
def test_the_source_refuses_to_build_whoever_launches_it(pocl, name):
    def kernel_names(props):
        source = okl.translate(AT_RISK[name], "OpenCL", props).source
        return pocl.cl.Program(pocl.context, source).build(["-cl-std=CL1.2"], cache_dir=False).kernel_names

    with pytest.raises(pocl.cl.Error, match=CURE):
        kernel_names({})
    assert "_occa_k_0" in kernel_names({"arch": "pocl"})


def test_a_launcher_is_right_or_names_the_cure(pocl, tmp_path):
    program, calls = Program("OpenCL", tmp_path), []
    refused, cured, plain = np.zeros((8, 24), np.int32), np.zeros((8, 24), np.int32), np.zeros(256, np.int32)
    for source, arch, out in [(BRANCHES, None, refused), (BRANCHES, "pocl", cured), (PLAIN, None, plain)]:
        program.add(source, {"arch": arch})
        calls.append(program.call("k", 3, out))
    program.run()
    assert CURE in calls[0].error and not refused.any()
    assert [call.error for call in calls[1:]] == ["", ""]
    assert_array_equal(cured, EXPECTED)
    assert_array_equal(plain, 3)


@pytest.mark.parametrize("name", AT_RISK)
def test_a_sycl_launcher_asks_for_the_platform_only_where_it_matters(name):
    default, cured = (okl.translate(AT_RISK[name], "SYCL", props) for props in ({}, {"arch": "pocl"}))
    assert "okl_driver.check_real_threads();" in default.launcher()
    assert "real_threads" not in cured.launcher() + okl.translate(PLAIN, "SYCL").launcher()
    assert (cured.plans[0].block, "group_barrier" in cured.source) == ((1, 1, 1), False)


@pytest.mark.sycl
def test_sycl_for_pocl_runs_elsewhere_too(tmp_path):
    dpcpp()
    program, outs = Program("SYCL", tmp_path), [np.zeros((8, 24), np.int32) for _ in range(2)]
    for arch, out in zip((None, "pocl"), outs, strict=True):
        program.add(BRANCHES, {"arch": arch})
        program.call("k", 3, out)
    program.run()
    assert_array_equal(outs, [EXPECTED, EXPECTED])
