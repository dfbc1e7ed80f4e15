"""The macro `assert`: when it is on, what it says, and what it does in host code."""

import numpy as np
import pytest

import okl_py as okl
from tests.support.shapes import on_device, on_host


@pytest.mark.parametrize(
    ("before", "props", "checks"),
    [
        ("", {}, True),
        ("#include <assert.h>", {}, True),
        ("#include <cassert>", {"defines/NDEBUG": 1}, False),
        ("", {"compiler_flags": "-DNDEBUG"}, False),
        ("#define NDEBUG", {}, False),
        ("#undef NDEBUG", {"defines/NDEBUG": 1}, True),
        ("#include <assert.h>\n#define NDEBUG", {}, True),
        ("#include <assert.h>\n#define NDEBUG\n#include <assert.h>", {}, False),
        ("#define assert(x)\n#define NDEBUG\n#undef NDEBUG", {}, False),
    ],
)
def test_ndebug_decides_as_in_c(before, props, checks):
    source = okl.translate(on_device("assert(++v < 4321);", before), "CUDA", props).source
    if checks:
        assert "++v < 4321" in source
    else:
        assert source == okl.translate(on_device(""), "CUDA").source


@pytest.mark.parametrize("condition", ["n < LIMIT", "0.25 * (2 - n)", "(2L - n) << 32", "n == 1 ? out : NULL"])
def test_a_failure_in_host_code_launches_nothing(condition, serial):
    source = on_host(f"v = n; assert({condition});", "#define LIMIT 2")
    kernel, out = serial.buildKernelFromString(source, "k", filename="k.okl"), np.zeros(1, np.int32)
    kernel(1, out)
    with pytest.raises(okl.LaunchError) as caught:
        kernel(2, out)
    assert f"k.okl:4: assertion failed: {condition}" in str(caught.value)
    assert out[0] == 1


def test_a_program_may_declare_its_own(serial):
    out = np.zeros(1, np.int32)
    serial.buildKernelFromString(on_device("assert(&v);", "void assert(int *p) { *p = 7; }"), "k")(1, out)
    assert out[0] == 7
