"""The property `long_long`, for the compilers whose `long` has 32 bits."""

import pytest

import okl_py as okl
from okl_py.backends.c.long_long import with_long_long
from tests.support import toolchains
from tests.support.cases import cases


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("unsigned long along = (long) 1UL << 0x2fl;", "unsigned long long along = (long long) 1ULL << 0x2fll;"),
        ("long long a = 1LL; unsigned long long b = 15ULL; long double c = 1.5L; int x1L;", None),
        ('printf(\n"%5ld %%ld %lu %lf %lld", a, "%ld");', 'printf(\n"%5lld %%ld %llu %lf %lld", a, "%ld");'),
        ('f("a \\" long 1L", \'"\', (long) x); // long', 'f("a \\" long 1L", \'"\', (long long) x); // long'),
        ('R"okl(long "\n long)okl"', None),
        ("__builtin_clzl(x) + __builtin_popcountl(x)", "__builtin_clzll(x) + __builtin_popcountll(x)"),
        ("ulong4 v = make_ulong4(x);", "ulonglong4 v = make_ulonglong4(x);"),
    ],
)
def test_only_types_numbers_and_formats_are_respelt(before, after):
    assert with_long_long(before, has_vectors=True) == (after or before)


SOURCE = """@kernel void k(const long n, long2 *out) {
  for (long i = 0; i < n; ++i; @tile(8, @outer, @inner)) out[i].x = (1L << 40) + i;
}"""


@pytest.mark.parametrize("mode", ["CUDA", "HIP", "Serial", "SYCL"])
def test_kernels_and_launchers_have_no_plain_long(mode):
    translation = okl.translate(SOURCE, mode, {"long_long": True})
    for text in (translation.source, translation.launcher()):
        assert "const long long n" in text and with_long_long(text) == text


def test_opencl_keeps_its_long_which_has_64_bits_everywhere():
    assert okl.translate(SOURCE, "OpenCL", {"long_long": True}).source == okl.translate(SOURCE, "OpenCL").source


@pytest.mark.parametrize("mode", ["Serial", "OpenCL"])
def test_the_launcher_compiles(mode):
    translation = okl.translate(SOURCE, mode, {"long_long": True})
    text = (translation.source if mode == "Serial" else "") + translation.launcher()
    toolchains.run(toolchains.program("g++"), "-std=c++17", "-fsyntax-only", "-x", "c++", "-", input=text)


@cases("types-min-max", "update-")
def test_the_answer_is_the_same(case, serial):
    case.run(serial, long_long=True)
