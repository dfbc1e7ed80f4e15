"""Windows under Wine, Arm under QEMU, and as much of macOS as Linux can stand in for."""

import os

import pytest

from tests.lanes import generator
from tests.lanes.corners import CORNERS
from tests.lanes.programs import NEON, Program
from tests.platforms import guests
from tests.platforms.bits import RUNNABLE

pytestmark = pytest.mark.platforms
BITS = "tests.platforms.bits"
_AT_RISK = ["syntax-char-is-signed", "types-complex-division-near-the-limit", "update-compare-and-swap"]
"""Arm's `char` is unsigned, its compilers fuse by default, and it orders memory weakly."""
CASES = list(RUNNABLE) if os.environ.get("OKL_TEST_ALL_CASES") == "1" else [*list(RUNNABLE)[::30], *_AT_RISK]
ROUNDED_BY_THE_C_LIBRARY = "syntax-math-functions"
"""It must give the right answer, but need not have the bits of another processor; see docs/rounding.md."""


def comparable(output):
    return [line for line in output.splitlines() if not line.startswith(ROUNDED_BY_THE_C_LIBRARY)]


def test_the_command_and_the_goldens_on_windows():
    goldens = "tests/backends/test_goldens.py::test_the_output_is_the_golden"
    tests = goldens, "tests/platforms/test_any_system.py"
    report = guests.on_windows("-m", "pytest", "-v", "-p", "no:cacheprovider", *tests)
    assert "platform win32" in report and "skipped" not in report


def test_arm_has_the_bits_of_this_processor():
    arguments = "Serial,lanes,OpenMP,Check", *CASES
    assert comparable(guests.on_arm("-m", BITS, *arguments)) == comparable(guests.native("-m", BITS, *arguments))


def test_arm_chooses_neon_and_fuses_by_the_rule():
    report = guests.on_arm("-m", "pytest", "-p", "no:cacheprovider", "tests/platforms/test_cpu_modes.py")
    assert "skipped" not in report


@pytest.mark.parametrize("seed", [0, 1])
def test_random_kernels_in_neon_have_the_bits_of_this_processor(seed, tmp_path):
    guests.folder()
    kernels, real, properties = generator.batch(seed, 4)
    program = Program(kernels, real, properties | {"simd": 128, "arch": "neon"})
    assert "__builtin_aarch64_fma" in program.translation.source
    assert program.faults(NEON, tmp_path) == []


def test_corners_in_neon_have_the_bits_of_this_processor(tmp_path):
    guests.folder()
    assert Program(CORNERS, "double", {"simd": True, "arch": "neon"}).faults(NEON, tmp_path) == []


def test_clang_with_its_own_library_has_the_bits_of_gcc():
    arguments = "Serial,lanes,Check", *CASES
    assert comparable(guests.as_on_macos(BITS, *arguments)) == comparable(guests.native("-m", BITS, *arguments))


def test_the_cpu_modes_need_neither_openmp_nor_proc():
    tests = "tests/platforms/test_cpu_modes.py", "tests/platforms/test_any_system.py::test_a_worker_searches_and_ends"
    assert "skipped" not in guests.as_on_macos("pytest", "-p", "no:cacheprovider", *tests)
