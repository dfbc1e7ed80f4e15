"""What the CPU modes take from the processor and the system. test_guests.py runs these on Arm and as on macOS too."""

import platform
from fractions import Fraction

import numpy as np
import pytest

import okl_py as okl
from okl_py import system
from okl_py.runtime.drivers.cpu import driver

LOOP = "for (int i = 0; i < 8; ++i; @tile(8, @outer, @inner))"
NATIVE = {"okl/enabled": False}


@pytest.mark.parametrize("simd", [False, True])
def test_only_the_rule_fuses(serial, simd):
    source = f"""@kernel void k(const double *x, double *fused, double *apart) {{
      {LOOP} {{ const double square = x[i] * x[i]; fused[i] = x[i] * x[i] - 1; apart[i] = square - 1; }} }}"""
    x, fused, apart = 1 + np.arange(1, 9) * 2.0**-29, np.zeros(8), np.zeros(8)
    serial.buildKernelFromString(source, "k", {"simd": simd})(x, fused, apart)
    assert list(fused) == [float(Fraction(each) ** 2 - 1) for each in x] != list(apart) == list(x * x - 1)


def test_the_vector_unit_is_found_without_proc_too(serial, monkeypatch):
    is_arm = platform.machine() in ("aarch64", "arm64")
    assert serial._driver.arch in (["neon"] if is_arm else ["sse2", "avx2", "avx512"])
    monkeypatch.setattr(system, "processor", dict)
    assert driver.SerialDriver({}).arch == serial._driver.arch


def test_a_failed_assertion_is_an_error(serial):
    kernel = serial.buildKernelFromString(f"@kernel void k(const char *x) {{ {LOOP} assert(x[i] < 0); }}", "k")
    kernel(np.full(8, -1, np.int8))
    with pytest.raises(okl.LaunchError, match=r"x\[i\] < 0"):
        kernel(np.ones(8, np.int8))


def test_a_native_kernel_may_assert_as_glibc_and_macos_do_or_throw(serial):
    source = """#include <assert.h>
    #include <stdexcept>
    extern "C" void __assert_rtn(const char *, const char *, int, const char *);
    extern "C" void k(int way) {
      assert(way != 0);
      if (way == 1) __assert_rtn("k", "k.cpp", 7, "way != 1");
      throw std::runtime_error("the last way");
    }"""
    kernel = serial.buildKernelFromString(source, "k", NATIVE)
    for way, message in enumerate(["'way != 0' fails", r"'way != 1' fails \(k.cpp:7\)", "the last way"]):
        with pytest.raises(okl.LaunchError, match=message):
            kernel(way)


def test_a_compiler_without_openmp_is_passed_over_or_reported(serial, tmp_path, monkeypatch):
    compiler, real = tmp_path / "compiler", " ".join(driver._compiler(None))
    compiler.write_text(f'#!/bin/sh\ncase " $* " in *" -fopenmp "*) exit 1;; esac\nexec {real} "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("OKL_CXX", str(compiler))
    assert okl.Device().mode != "OpenMP"
    with pytest.raises(okl.BuildError, match="cannot build with OpenMP; use the Serial mode"):
        okl.Device("OpenMP").buildKernelFromString(f"@kernel void k(int *x) {{ {LOOP} x[i] = 0; }}", "k")
