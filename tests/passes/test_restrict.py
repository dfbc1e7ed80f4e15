"""A GPU's compiler is told `restrict` only where it cannot draw a wrong conclusion from it."""

import re

import numpy as np
import pytest

import okl_py as okl
from tests.support import toolchains
from tests.support.stages import nest

HIDDEN_POINTERS = {
    "returned": "*at(b, i) ^= 5 * b[i] + n;",
    "named": "int *const q = at(b, i); *q ^= 5 * b[i] + n;",
    "in a table": "int *w[2] = {b, b + 1}; w[n > 99][i] ^= 5 * b[i] + n;",
    "as a number": "*(int *) ((size_t) b + 4 * i) ^= 5 * b[i] + n;",
}


def with_a_hidden_pointer(way):
    body = f"T{{ const int i = 32 * g + t; {HIDDEN_POINTERS[way]} b[i] -= b[i] + b[i]; }}"
    return nest(body, "const int n, @restrict int *b", "int *at(int *p, int i) { return p + i; }")


@pytest.mark.parametrize("way", HIDDEN_POINTERS)
def test_a_gpu_is_promised_no_restrict_beside_a_pointer_that_it_cannot_trace(way):
    assert "__restrict__" not in okl.translate(with_a_hidden_pointer(way), "CUDA").source
    assert "__restrict__" in okl.translate(with_a_hidden_pointer(way), "Serial").source


@pytest.mark.parametrize("way", HIDDEN_POINTERS)
def test_a_write_through_a_hidden_pointer_is_seen_through_the_restrict_one(way, threaded_device):
    b = (before := np.arange(64, dtype=np.int32)).copy()
    threaded_device.buildKernelFromString(with_a_hidden_pointer(way), "k")(2, b)
    assert (b == -(before ^ (5 * before + 2))).all()


HANDED_OVER = {
    "a parameter": ("", "b"),
    "a local": ("@restrict int *p = b;", "p"),
    "@shared": ("@shared int s[2]; T{ if (!t) s[g] = b[g]; } @restrict int *p = s;", "p"),
}


def handing_over(way):
    """Each thread reads an element before and after another writes it."""
    start, p = HANDED_OVER[way]
    body = (
        f"{start} @exclusive int old; T{{ old = {p}[g]; }} T{{ if (t == 4) {p}[g] = a[g]; }}"
        f"T{{ c[32 * g + t] = 100 * old + {p}[g]; }}"
    )
    return nest(body, "const int n, @restrict const int *a, @restrict int *b, @restrict int *c")


def promised(source, mode="CUDA", **props):
    return set(re.findall(r"restrict_* (\w+)", okl.translate(source, mode, {"optimize": False, **props}).source))


@pytest.mark.parametrize("mode", ["CUDA", "OpenCL", "SYCL"])
@pytest.mark.parametrize("way", HANDED_OVER)
def test_a_gpu_is_promised_no_restrict_for_what_its_threads_may_hand_over(way, mode):
    assert promised(handing_over(way), mode) <= {"a", "b"} - (set() if way == "@shared" else {"b"})


@pytest.mark.parametrize("way", HANDED_OVER)
def test_a_write_through_a_restrict_pointer_is_seen_after_the_barrier(way, threaded_device):
    a, b, c = np.int32([1, 2]), np.int32([3, 4]), np.zeros(64, np.int32)
    threaded_device.buildKernelFromString(handing_over(way), "k")(2, a, b, c)
    assert c.tolist() == [301] * 32 + [402] * 32


ARRAYS = "const int n, @restrict const int *a, @restrict int *b, @restrict int *c"
HELPERS = """int either(const int pick, @restrict const int *p, const int *q) { return pick ? *p : *q; }
int twice(const int *p, const int at) { return 2 * p[at]; }"""
CHOICES = {
    "?:": "left = t == 0 ? a[g] : b[i - 1];",
    "if": "if (t == 0) left = a[g]; else left = b[i - 1];",
    "pointers": "const int *p = t == 0 ? a + g : b + i - 1; left = *p;",
    "a helper": "left = either(t == 0, a + g, b + i - (t > 0));",
    "a switch": "switch (t) { case 0: left = a[g]; break; default: left = b[i - 1]; }",
    "an array that this build never writes": "if (n < 0 && n > 0) c[i] = 0; left = t == 0 ? c[g] : b[i - 1];",
}


def shifting(choice):
    """Each of five sweeps moves the elements of b up by one, and adds one to them."""
    read, write = f"T{{ const int i = 32 * g + t; {CHOICES[choice]} }}", "T{ b[32 * g + t] = left + 1; }"
    return nest(
        f"@exclusive int left; for (int sweep = 0; sweep < n + 3; ++sweep) {{ {read} {write} }}", ARRAYS, HELPERS
    )


@pytest.mark.parametrize("choice", CHOICES)
def test_a_choice_between_arrays_sees_what_was_written(threaded_device, choice):
    a, b = np.int32([1000, 2000]), np.arange(64, dtype=np.int32)
    wanted = np.c_[a[:, None] + np.arange(1, 6), b.reshape(2, 32)[:, :27] + 5]
    threaded_device.buildKernelFromString(shifting(choice), "k")(2, a, b, np.resize(a, 64))
    np.testing.assert_array_equal(b.reshape(2, 32), wanted)


@pytest.mark.parametrize("choice", CHOICES)
def test_nvidias_compiler_makes_an_ordinary_load_of_the_written_array(choice):
    ptx = toolchains.compile_cuda(okl.translate(shifting(choice), "CUDA", {"optimize": False}).source).ptx
    assert any(".nc" not in load for load in re.findall(r"\bld\.(?!param)\S*32", ptx))


@pytest.mark.parametrize(
    ("body", "kept", "pinned", "read_only_loads"),
    [
        ("T{ b[I] = a[I]; c[I] = 1; }", "abc", 0, 0),
        ("T{ for (int q = 0; q < n; ++q) { b[I] += a[q]; c[I] -= q; } }", "abc", 1, 0),
        ("T{ b[I] = b[I] * twice(a, I); }", "abc", 1, 0),
        ("T{ b[I] = b[I] * c[I]; c[I] = 0; }", "a", 0, 0),
        ("T{ b[I] *= ((const char *) a)[I]; }", "abc", 0, 1),
        ("T{ b[I] *= ((const int2 *) a)[I].x + a[I]; }", "bc", 0, 1),
        ("T{ const int *p = t ? a + I : b + I; b[I] = *p + a[g]; }", "bc", 0, 1),
        ("@shared int s[32]; T{ s[t] = a[I]; } T{ b[I] = s[31 - t]; }", "ac", 0, 0),
        ("@shared int s[32]; T{ s[t] = a[I]; } T{ b[I] += s[31 - t]; }", "ac", 1, 0),
    ],
)
def test_what_keeps_restrict_and_how_read_only_arrays_are_loaded(body, kept, pinned, read_only_loads):
    source = nest(body.replace("I", "32 * g + t"), ARRAYS, HELPERS)
    assert promised(source) == set(kept)
    text = okl.translate(source, "CUDA", {"optimize": False}).source
    assert (len(re.findall(r"okl_pinned\(\w+\[", text)), text.count("__ldg(")) == (pinned, read_only_loads)


def ptx_of(body, parameters):
    return toolchains.compile_cuda(okl.translate(nest(body, parameters), "CUDA", {"optimize": False}).source).ptx


@pytest.mark.parametrize("type", ["float", "double", "int", "unsigned", "long"])
def test_a_read_only_load_does_not_make_the_compiler_load_shared_data_again(type):
    terms = " + ".join(f"s[31 - t] * a[32 * {at} + t]" for at in range(4))
    body = f"@shared {type} s[32]; T{{ s[t] = b[32 * g + t]; }} T{{ b[32 * g + t] = {terms}; }}"
    ptx = ptx_of(body, f"const int n, @restrict const {type} *a, @restrict {type} *b")
    assert (ptx.count("ld.shared"), ptx.count("ld.global.nc")) == (1, 4)


def test_a_read_only_load_stays_under_its_guard():
    """`a` may be null if no element of `b` is positive."""
    loop = "for (int q = 0; q < n; ++q) if (b[n * (32 * g + t) + q] > 0) b[n * (32 * g + t) + q] = *a;"
    ptx = ptx_of(f"T{{ {loop} }}", ARRAYS)
    assert re.search(r"ld\.global\.[ub]32", ptx).start() < ptx.index("ld.global.nc")


def test_a_helper_that_is_also_given_a_written_array_has_no_read_only_load():
    source = nest("T{ b[32 * g + t] = twice(a, t) + twice(b, 32 * g + t); }", ARRAYS, HELPERS)
    assert not re.search("__ldg|okl_pinned", okl.translate(source, "CUDA").source) and "a" not in promised(source)


def test_amds_compiler_is_told_of_every_read_only_array():
    assert "a" in promised(shifting("pointers"), "HIP", arch="gfx90a")
    assert "a" not in promised(shifting("pointers"), "HIP")


def test_what_a_backends_function_may_take_by_reference_is_not_read_only():
    source = nest("T{ bump(c[32 * g + t]); b[32 * g + t] *= c[32 * g + t]; }", ARRAYS, "#include <bump.cuh>")
    text = okl.translate(source, "CUDA").source
    assert "bump(c[" in text and not re.search(r"__ldg\(&c|okl_pinned\(c", text)
