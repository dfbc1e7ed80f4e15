"""Explicit vectors give the bits of the nest as written, touch no other memory, and raise no other exception."""

from functools import cache

import pytest

from tests.lanes import generator
from tests.lanes.corners import CORNERS, rows
from tests.lanes.programs import CLANG, GCC, SANITIZED, TOOLCHAINS, Kernel, Program, Sizes

pytestmark = pytest.mark.long

_RANDOM_RUNS = [
    (0, "gcc"), (1, "clang"), (2, "sanitized"), (3, "clang"), (4, "sanitized"), (5, "gcc"), (6, "sanitized"),
    (7, "gcc"), (8, "clang"),
]  # fmt: skip
"""Each toolchain meets each width and each grouping."""


@pytest.mark.parametrize(("seed", "toolchain"), _RANDOM_RUNS)
def test_random_kernels(seed, toolchain, tmp_path):
    program = generator.program(seed, size=4)
    assert "okl_load" in program.translation.source
    assert program.faults(TOOLCHAINS[toolchain], tmp_path) == []


@cache
def _corners():
    return Program(CORNERS, "double", {"simd": 256, "arch": "avx512"})


@pytest.mark.parametrize("toolchain", [SANITIZED, CLANG], ids=["sanitized", "clang"])
def test_corners(toolchain, tmp_path):
    assert _corners().faults(toolchain, tmp_path) == []


@pytest.mark.parametrize("toolchain", [GCC, SANITIZED], ids=["gcc", "sanitized"])
def test_spare_lanes_raise_no_exception(toolchain, tmp_path):
    """A spare lane would divide by zero if it held zeros, or if it went on to the next position."""
    work = """const real near = W - x;
      real sum = 0;
      for (int m = 0; m < 13; ++m) sum += D[W * m + x] / b[id];
      u[id] = sum / near + sqrt(near - 1) + 12 / (W - x) + (a[id] > 0 ? sqrt(a[id]) : rsqrt(b[id]));"""
    kernels = [rows(f"width_{width}", work, width, height=2) for width in (3, 13, 17)]
    program = Program(kernels, "float", {"simd": 512})
    assert all(f"okl_load{lanes}(" in program.translation.source for lanes in ("3_of_4", "13_of_16", "1_of_4"))
    assert program.faults(toolchain, tmp_path) == []


def test_an_exception_or_a_stray_load_is_a_fault(tmp_path):
    loop = "for (int x = 0; x < w; ++x; @tile(8, @outer, @inner))"
    bodies = {"divides": "u[x] = b[x] / (x - 2);", "strays": "u[x] = 0 * b[x + 1];", "behaves": "u[x] = b[x];"}
    kernels = [Kernel(name, f"{loop} {body}", [Sizes(1, 8, 1, 8)]) for name, body in bodies.items()]
    faults = Program(kernels, "float", {"simd": 128}).faults(SANITIZED, tmp_path)
    assert [(fault.split()[0], fault.split()[4]) for fault in faults] == [("divides", "failed:"), ("strays", "failed:")]


def test_positions_that_talk_without_a_barrier_get_no_new_tiles(tmp_path):
    tile, row = "for (int g = 0; g < n; ++g; @outer)", "for (int x = 0; x < 8; ++x; @inner)"
    bodies = {
        "joins": f"""{tile} for (int y = 0; y < 5; ++y; @inner) {{
          real sum = 1;
          {row} {{ @reduce sum += b[40 * g + 8 * y + x]; }}
          {row} u[40 * g + 8 * y + x] = sum; }}""",
        "reverses": f"{tile} {{ {row} u[8 * g + x] = b[8 * g + x]; {row} v[8 * g + x] = u[8 * g + 7 - x]; }}",
        "overwrites": f"{tile} {{ const real old = v[g]; {row} {{ u[8 * g + x] = old; if (x == 2) v[g] = -old; }} }}",
    }
    kernels = [Kernel(name, body, [Sizes(3, 8, 1, 120)]) for name, body in bodies.items()]
    assert Program(kernels, "double", {"simd": 256, "block_shape": 24}).faults(GCC, tmp_path) == []
