"""Host code means in C++ what it means in the Python launcher, errors included."""

import itertools

import numpy as np
import pytest

import okl_py as okl
from tests.support import toolchains

STATEMENTS = [
    *(f"r = a {op} b" for op in ["+", "-", "*", "/", "%", "<<", ">>"]),
    *(f"int x = a; x {op}= b; r = x" for op in ["+", "-", "*", "/", "%", "<<", ">>"]),
    *(f"r = (unsigned) a {op} b" for op in ["+", "*", "/", "%", ">>"]),
    "r = (long) a * b * b",
    "r = 100 / a / b - a / 3 * 2",
    "r = -a",
    "r = abs(a)",
    "int x = a; r = x++; r = 2 * r + x",
    "int x = a; r = --x",
    "int x = a; for (int i = 0; i < 2; i++) x++; r = x",
    "char c = a; c += b; r = c",
    "int x; int y[2]; r = x + y[1]",
    "int x = a * 1.5; r = x",
    "r = (unsigned char) (a / (double) b)",
    "int x = a; x *= 0.75 * b; r = x",
    "r = whole(a * 2.0) + 0L + twice(b * 0.25)",
    "r = (int) sqrt((double) a) + ceil(b / 2.0f)",
    "r = table[a]",
    "int grid[2][3] = {{1, 2, 3}, {4, 5, 6}}; r = grid[a & 1][1] + (&grid[0][3] - &grid[0][0])",
    "int x[2] = {1, 2}, at = 0; x[at++] += b; r = x[0] * 3L + at",
    "r = (out + a) - (out + b) + (out + 1 > out)",
    "r = b && a / b",
]
VALUES = [0, 1, -1, 7, 32, 2**31 - 1, -(2**31)]
SOURCE = f"""const int table[2] = {{10, 20}};
int whole(const double x) {{ return x; }}
int twice(const int x) {{ return 2 * x; }}
@kernel void k(const int which, const int a, const int b, long *out) {{
  long r = 0;
  {" ".join(f"if (which == {at}) {{ {statement}; }}" for at, statement in enumerate(STATEMENTS))}
  for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) out[i] = r;
}}
"""
MAIN = f"""#include <cstdio>
#include <initializer_list>
int main() {{
  const std::initializer_list<long> values = {{{", ".join(map(str, VALUES))}}};
  for (int which = 0; which < {len(STATEMENTS)}; ++which) for (long a : values) for (long b : values) {{
    long out;
    const char *error = okl_launch_k(which, a, b, &out);
    error ? std::printf("%s\\n", error) : std::printf("%ld\\n", out);
  }}
}}
"""
KINDS = ("overflows", "divides by zero", "shifts", "converts", "outside an array")


def _outcome(text):
    return next((kind for kind in KINDS if kind in text), text)


def test_arithmetic_agrees_with_the_python_launcher(serial, tmp_path):
    translation = okl.translate(SOURCE, "Serial")
    (tmp_path / "main.cpp").write_text(translation.source + translation.launcher() + MAIN)
    flags = ["-std=c++17", "-fsanitize=undefined,float-cast-overflow", "-fno-sanitize=pointer-overflow"]
    toolchains.run(toolchains.program("g++"), *flags, "-fno-sanitize-recover", "main.cpp", "-o", "main", cwd=tmp_path)
    lines = toolchains.run(tmp_path / "main").stdout.splitlines()

    kernel, out, seen = serial.buildKernelFromString(SOURCE, "k"), np.zeros(1, np.int64), set()
    for line, (which, a, b) in zip(lines, itertools.product(range(len(STATEMENTS)), VALUES, VALUES), strict=True):
        try:
            kernel(which, a, b, out)
            expected = str(out[0])
        except okl.LaunchError as error:
            expected = _outcome(str(error))
        assert _outcome(line) == expected, f"{STATEMENTS[which]}, with a = {a} and b = {b}"
        seen.add(expected)
    assert seen >= set(KINDS)


def test_guards_are_left_out_where_nothing_can_go_wrong():
    launcher = okl.translate_file(toolchains.ROOT / "examples/add.okl", "CUDA").launcher()
    assert "okl_checked" not in launcher
    assert "okl_truncate" not in launcher


@pytest.mark.parametrize("statement", ["n = next_size();", 'asm("nop");'])
def test_effects_that_would_happen_twice_are_refused(statement):
    loop = "for (int i = 0; i < n; ++i; @tile(4, @outer, @inner)) out[i] = i;"
    translation = okl.translate(f"@kernel void k(int n, int *out) {{\n{statement}\n{loop} }}", "CUDA")
    with pytest.raises(okl.TranslationError, match=r":2:\d+: error: host code cannot use"):
        translation.launcher()
