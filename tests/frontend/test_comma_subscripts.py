"""NumPy's `a[j, i]` is C's comma operator. It is an error on an array with a @dim, and a warning elsewhere."""

import re

import numpy as np
import pytest

import okl_py as okl
from tests.support.shapes import on_device

HELPERS = """
typedef int *Matrix @dim(2, 3);
struct Holder { int a[6] @dim(2, 3); };
int twice(int j) { int sum = j; sum += j; return sum; }
int next(int *counter) { return ++*counter; }
#define AT(array, j, i) array[j, i]
"""


def result(device, code):
    out = np.zeros(1, np.int32)
    device.buildKernelFromString(on_device(code, HELPERS), "k")(1, out)
    return out[0]


@pytest.mark.parametrize(
    ("code", "cure"),
    [
        ("int a[6] @dim(2, 3); a[2, n] = 1;", "a(n, 2)"),
        ("int a[6] @dim(2, 3) @dimOrder(1, 0); v = a[n, 2];", "a(n, 2)"),
        ("int a[8] @dim(2, 2, 2); v = (a)[n, v, 0];", "a(0, v, n)"),
        ("int a[6] @dim(2, 3); v = a[v++, n];", "a(i, j)"),
        ("int a[6] @dim(2, 3); v = a[0, n, 1];", "has 2 dimension"),
        ("Matrix m = out; v = AT(m, 0, n);", "m(n, 0)"),
        ("Holder holder = {}; v = holder.a[0, n];", "a(n, 0)"),
    ],
)
def test_on_a_dim_it_is_an_error_that_names_the_cure(code, cure):
    with pytest.raises(okl.TranslationError, match=f"comma operator.*{re.escape(cure)}"):
        okl.translate(on_device(code, HELPERS), "CUDA")


@pytest.mark.parametrize(
    ("code", "cure"),
    [
        ("int a[] = {5, 7}; v = a[0, n];", "a(n, 0)"),
        ("int a[] = {5, 7}; v = a[twice(n), n];", "a(i, j)"),
        ("int a[2][2] = {{5, 6}, {7, 8}}; v = *a[0, n];", "a[0][n]"),
    ],
)
def test_elsewhere_it_has_its_meaning_in_c_and_a_warning(serial, code, cure):
    with pytest.warns(okl.OklWarning, match=f"comma operator.*{re.escape(cure)}"):
        assert result(serial, code) == 7


@pytest.mark.parametrize(
    "code",
    [
        "int a[] = {5, 7}; v = a[(0, n)];",
        "int a[] = {5, 7}, j = 0; v = a[++j, j];",
        "int a[] = {5, 7}, j = 0; v = a[next(&j), j];",
        "int a[2] @dim(2, 1) = {5, 7}; v = a[(0, n)];",
        "int a[2] @dim(2, 1) = {5, 7}; v = a[assert(n < 2), n];",
        "int a[] = {5, 7}; v = a[min(n, 3)];",
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_comma_that_is_meant_passes_without_a_word(serial, code):
    assert result(serial, code) == 7
