"""Conversions between types, and how messages spell them."""

import re

import pytest

import okl_py as okl
from tests.support import toolchains
from tests.support.cases import FOLDER
from tests.support.shapes import on_device


@pytest.mark.parametrize(
    "type", ["const int *const *", "int **", "int *volatile *const *", "const int (*)[2][3]", "int *const (*)[2]"]
)
def test_a_message_spells_a_type_as_c_does(type):
    with pytest.raises(okl.TranslationError, match=re.escape(f"cannot convert '{type}' to 'float'")):
        okl.translate(on_device(f"float f = ({type}) out;"), "CUDA")


@pytest.mark.parametrize(
    ("source", "target"),
    [("int **", "const int **"), ("const int **", "int *const *"), ("int ***", "const int *const **")],
)
def test_a_pointer_cannot_open_a_way_to_write_to_const(source, target):
    with pytest.raises(okl.TranslationError, match=re.escape(f"cannot convert '{source}' to '{target}'")):
        okl.translate(on_device(f"{source} p = 0; {target} q = p;"), "CUDA")


@pytest.mark.parametrize(
    ("code", "message"),
    [("pair x = 1; v = x(0, 0);", "nor an array with a @dim"), ("int x @dim(2, 2);", "applies to pointers and arrays")],
)
def test_a_number_takes_no_indices(code, message):
    with pytest.raises(okl.TranslationError, match=message):
        okl.translate(on_device(code, "typedef int pair @dim(2, 2);"), "CUDA")


def test_a_label_near_cluster_warns():
    with pytest.warns(okl.OklWarning, match="did you mean 'cluster'"):
        okl.translate(on_device('@barrier("clustre");'), "CUDA")


FLOAT_ONLY = """@kernel void k(const int n, float *x, float4 *y) {
  for (int i = 0; i < n; ++i; @tile(4, @outer, @inner)) {
    const float a = x[i];
    x[i] = pow(a, 2) + pow(2, a) + pow(a, n) + fmax(a, 0) + fmin(1L, a) + fmod(a, n) + atan2(a, 1) + fma(a, 2, 1)
         + copysign(1, a) + hypot(a, 3u) + max(a, 0) + clamp(a, 0, 1) + abs(a) + ldexp(a, 2) + lround(a) + sqrtf(n)
         + powf(a, 2.0) + fpclassify(a) + isgreater(a, 1) + isnan(a) + fmin(a, INFINITY);
    y[i] = normalize(pow(y[i], 2) * 0.5 + fmax(y[i], 0) / n) - clamp(y[i], 0, 1);
    @atomic x[0] *= 2;
  }
}"""


def test_a_kernel_of_floats_needs_no_doubles():
    source = okl.translate(FLOAT_ONLY, "OpenCL").source
    assert "double" not in source
    clang = toolchains.program("clang", "clang-15", "clang-17", "clang-19")
    flags = "-x cl -cl-std=CL1.2 -Xclang -finclude-default-header -Xclang -cl-ext=-cl_khr_fp64 -fsyntax-only -Werror -"
    toolchains.run(clang, *flags.split(), input=source)
    assert toolchains.run(clang, *flags.split(), input=f"{source}\nconstant double d = 1;", check=False).returncode


@pytest.mark.parametrize(
    ("code", "before", "message"),
    [
        ("static const int *p = &v;", "", "can point only at strings and others like it"),
        ("static const int *p = a + n;", "const int a[] = {1};", "must be constant"),
        ("", "struct Link { const struct Link *next; } ring = {&ring};", "cannot refer to the variable itself"),
        ("*p[0] = 1;", "int a[] = {1}; int *p[] = {a};", "'a' is read-only"),
    ],
)
def test_a_table_of_pointers_is_constant(code, before, message):
    with pytest.raises(okl.TranslationError, match=message):
        okl.translate(on_device(code, before), "CUDA")


def test_nvrtc_takes_tables_of_pointers():
    source = okl.translate_file(FOLDER / "launcher-tables-of-pointers.okl", "CUDA").source
    assert "_occa_k_0" in toolchains.compile_cuda(source).ptx
