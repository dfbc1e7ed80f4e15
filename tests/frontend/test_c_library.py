"""What C's headers other than <math.h> give, on every mode and in host code."""

import re

import numpy as np
import pytest

import okl_py as okl
from tests.conftest import ALL_MODES
from tests.support import toolchains
from tests.support.shapes import NEST, kernel, on_device

HEAD = """#include <string.h>
#include <cstring>
#include <stddef.h>
typedef struct { char tag; double value; struct { short a, b[3]; } parts[2]; union { int u; float f; }; } Item;
typedef struct { int *at; int count; } View;
"""
LOCALS = 'char s[16] = "hello", t[8] = "xxxxxxx"; int a[4] = {1, 2, 3, 4}, b[4] = {0}; float f = n; double d = n;'
EXPRESSIONS = {
    "memcpy(b, a, 3 * sizeof(int)), b[2] + 10 * b[3]": 3,
    "memcpy(b, &f, sizeof f), b[0]": 0x3F800000,
    "*(int *) std::memcpy(b + 1, a + 3, 4 * n)": 4,
    "memmove(a + 1, a, 12), 100 * a[1] + 10 * a[2] + a[3]": 123,
    "memmove(a, a + 1, 12), 100 * a[0] + 10 * a[1] + a[2]": 234,
    'memmove(s, "J", 1), s[0]': ord("J"),
    "memset(a, 0x101, 5), a[0] + a[1]": 0x01010102,
    'memcmp(s, "help", 3) == 0 && memcmp(s, "help", 4) < 0 && memcmp("\\xff", s, 1) > 0': 1,
    "(char *) memchr(s, 'l', 5) - s + 10 * !memchr(s, 'o', 4)": 12,
    'strlen(s) + 10 * strlen("") + 100 * strnlen(s, 2)': 205,
    'strcmp(s, "hello") == 0 && strcmp(s, "hell") > 0 && strcmp(s, "\\xff") < 0 && !strncmp(s, "help", 3)': 1,
    "strlen(strcpy(t, s))": 5,
    'strncpy(t, "ab", 4), t[1] + t[2] + t[3] + t[4]': ord("b") + ord("x"),
    'strncat(strcat(s, ", "), "you all", 3), strcmp(s, "hello, you")': 0,
    "strchr(s, 'l') - s + 10 * (strrchr(s, 'l') - s) + 100 * (strchr(s, 0) - s) + 1000 * !strrchr(s, 'z')": 1532,
    'strstr(s, "lo") - s + 10 * !strstr(s, "lol") + 100 * (strstr(s, "") == s)': 113,
    'strspn(s, "leh") + 10 * strcspn(s, "ol") + 100 * (strpbrk(s, "ox") - s) + 1000 * !strpbrk(s, "x")': 1424,
    "offsetof(Item, value) + 100 * offsetof(Item, parts[1].b[2]) + 10000 * offsetof(Item, f)": 323008,
    "sizeof(char[(size_t) &((Item *) 0)->parts[1].b[2]])": 30,
    "offsetof(Item, parts[n].b) + 100 * alignof(Item)": 826,
    "fpclassify(f) == FP_NORMAL && fpclassify(f - 1) == FP_ZERO && fpclassify(n - 1) == FP_ZERO": 1,
    "fpclassify(f / 0) == FP_INFINITE && fpclassify(d * NAN) == FP_NAN && fpclassify(d * FLT_MIN / 2) == FP_NORMAL": 1,
    "fpclassify(d * DBL_MIN / 2) == FP_SUBNORMAL && fpclassify(-f * FLT_MIN) == FP_NORMAL": 1,
    "fpclassify(f * FLT_TRUE_MIN) == FP_SUBNORMAL": 1,
    "isgreater(d, 0.5f) + 2 * isless(f, NAN) + 4 * isunordered(f, NAN) + 8 * islessgreater(f, 2)": 13,
    "isgreaterequal(f, 1) + 2 * islessequal(d, 0)": 1,
}
POINTERS = """{ int a[2] = {5, 6}; View v[2] = {{a, 2}, {a + 1, 1}}, w[2];
  memcpy(w, v, 2 * n * sizeof(View)); *w[1].at += 1; memset(v, 0, sizeof v); r[%d] = a[1] + 10 * !v[0].at; }"""


@pytest.fixture(params=[*ALL_MODES, "Check"])
def any_device(request):
    return toolchains.device(request.param)


def of_every_function(place):
    count = len(EXPRESSIONS) + 1
    code = "\n".join(f"{{ {LOCALS} r[{at}] = ({text}); }}" for at, text in enumerate(EXPRESSIONS))
    code = f"int r[{count}];\n{code}\n{POINTERS % (count - 1)}"
    copy = f"for (int i = 0; i < {count}; ++i) out[i] = r[i];"
    return kernel(f"{NEST} {{ {code} {copy} }}" if place == "device" else f"{code} {NEST} {copy}", HEAD)


@pytest.mark.parametrize("place", ["device", "host"])
def test_each_function_gives_cs_answer(place, any_device):
    out = np.zeros(len(EXPRESSIONS) + 1, np.int32)
    any_device.buildKernelFromString(of_every_function(place), "k")(1, out)
    assert dict(zip([*EXPRESSIONS, "pointers"], out, strict=True)) == EXPRESSIONS | {"pointers": 17}


def test_opencl_gets_no_two_arrays_in_an_inner_block():
    """NVIDIA's compiler gave `s` and `t` one place, and then `strcpy(t, s)` copied nothing."""
    kernel = okl.translate(of_every_function("device"), "OpenCL").source.partition("__kernel")[2]
    indents = re.findall(r"(?m)^( +)(?:char|int) \w+\[\d+\][ ;]", kernel)
    assert len(indents) > 40 and set(indents) == {"  "}


def test_nvrtc_takes_each_function():
    assert "_occa_k_0" in toolchains.compile_cuda(okl.translate(of_every_function("device"), "CUDA").source).ptx


def test_copies_between_kinds_of_memory_are_ordered(any_device):
    source = """@kernel void k(int *x) {
      for (int b = 0; b < 2; ++b; @outer) {
        @shared int s[16];
        for (int t = 0; t < 8; ++t; @inner) memcpy(s + 2 * t, x + 16 * b + 2 * t, 8);
        for (int t = 0; t < 8; ++t; @inner) memmove(&x[16 * b + 2 * t], &s[14 - 2 * t], 8);
      }
    }"""
    x = np.arange(32, dtype=np.int32)
    any_device.buildKernelFromString(source, "k")(x)
    np.testing.assert_array_equal(x.reshape(2, 8, 2), np.arange(32).reshape(2, 8, 2)[:, ::-1])


def test_check_sees_a_copy_that_runs_past_the_end():
    built = toolchains.device("Check").buildKernelFromString(on_device("memset(out, 0, 5);"), "k")
    with pytest.raises(okl.CheckError, match="memset"):
        built(1, np.zeros(1, np.int32))


def test_a_programs_own_function_wins():
    source = on_device('v = strlen("a");', "int strlen(const char *s) { return 4321; }")
    assert "4321" in okl.translate(source, "CUDA").source


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("View a, b; memcpy(&a, &b, n);", "copies pointers only as whole objects"),
        ("memcpy(out, 1, 4);", "cannot convert 'int' to 'const void \\*'"),
        ("memcpy(out, out);", "takes 3 argument"),
        ("v = offsetof(Item, vlaue);", "did you mean 'value'"),
        ("v = offsetof(Item, value[1]);", "needs an array"),
    ],
)
def test_misuse_is_an_error(code, message):
    with pytest.raises(okl.TranslationError, match=message):
        okl.translate(on_device(code, HEAD), "CUDA")


def test_inline_assembly_compiles_with_nvrtc():
    source = """@kernel void k(int *lanes) {
      for (int i = 0; i < 32; ++i; @tile(32, @outer, @inner)) asm("mov.u32 %0, %%laneid;" : "=r"(lanes[i]));
    }"""
    assert "%laneid" in toolchains.compile_cuda(okl.translate(source, "CUDA").source).ptx
