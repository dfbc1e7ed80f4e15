"""What is particular to contests on Serial and OpenMP: heat, the clock, and the width of the vectors."""

import time

import numpy as np
import pytest

from okl_py.machine.processor import arch_under
from okl_py.runtime.autotune import heat, roster
from okl_py.runtime.autotune.contested import ContestedNest
from okl_py.runtime.autotune.searching import search
from okl_py.runtime.drivers.cpu.driver import CpuKernel
from okl_py.runtime.kernel import origin
from tests.support import toolchains

SOURCE = """@kernel void k(const int n, @restrict const float *x, @restrict float *y) {
  for (int e = 0; e < n; ++e; @outer)
    for (int i = 0; i < 8; ++i; @inner)
      for (int j = 0; j < 8; ++j) y[8 * e + i] += x[8 * e + j] * x[8 * j + i];
}"""
ONE_CONTENDER = {"pack": 1, "block_shape": False, "arch": "sse2"}
ROUNDS = 20
"""Enough for a contest between two."""


@pytest.fixture
def searches(monkeypatch, empty_cache):
    """For each search that has begun, whether it gave way to the program. They run in this process."""
    begun = []

    def search_here(job, surroundings, must_yield):
        begun.append(must_yield is not None)
        return search(job, threads=1)

    monkeypatch.setattr(roster, "search_in_worker", search_here)
    return begun


def built(device, n=1000):
    x, y = device.malloc(np.ones(8 * n, "f")), device.zeros(8 * n, "f")
    return device.buildKernelFromString(SOURCE, "k", ONE_CONTENDER), (n, x, y)


def winners(kernel):
    return [contest["winner"] for contest in kernel.info[0]["contests"]]


@pytest.mark.parametrize("mode", ["Serial", "OpenMP"])
def test_a_search_begins_only_once_the_launches_have_taken_long_enough(mode, searches, monkeypatch):
    monkeypatch.setattr(heat, "HOT_SECONDS", 0.02)
    monkeypatch.setattr(heat, "URGENT_SECONDS", 1000)
    kernel, arguments = built(toolchains.device(mode))
    (nest,), launches, start = kernel._contested.values(), 0, time.perf_counter()
    while not nest.roster._is_requested:
        kernel(*arguments)
        launches += 1
    assert time.perf_counter() - start >= 0.02
    nest.roster.wait()
    for _ in range(ROUNDS):
        kernel(*arguments)
    assert searches == [True] and winners(kernel) in ([0], [1])
    assert (arguments[-1].to_ndarray() == 8 * (launches + ROUNDS)).all()


def test_finish_tuning_serves_every_size_of_a_cold_nest_and_its_verdicts_need_no_heat(serial, searches):
    (kernel, arguments), (never_launched, _) = built(serial), built(serial)
    sizes = [arguments, (200, *arguments[1:])]
    for each in sizes * 3:
        kernel(*each)
    never_launched.finish_tuning()
    assert searches == [] and winners(kernel) == [None, None]
    kernel.finish_tuning()
    for each in sizes * ROUNDS:
        kernel(*each)
    assert searches == [False] and None not in winners(kernel)
    again, _ = built(serial)
    for each in sizes:
        again(*each)
    assert winners(again) == winners(kernel) and searches == [False]


def test_a_recording_takes_part_and_then_goes_straight_to_the_winner(serial, searches, monkeypatch):
    kernel, arguments = built(serial)
    with serial.record() as step:
        kernel(*arguments)
    kernel.finish_tuning()
    for _ in range(ROUNDS):
        step()
    monkeypatch.setattr(ContestedNest, "_run", None)
    step()
    assert winners(kernel) in ([0], [1]) and (arguments[-1].to_ndarray() == 8 * (ROUNDS + 1)).all()


def test_on_serial_a_wait_for_the_core_is_not_held_against_a_contender(serial, searches, monkeypatch):
    if not serial._driver.thread_clock():
        pytest.skip("this system counts a thread's time in coarse ticks")
    kernel, arguments = built(serial)
    monkeypatch.setattr(CpuKernel, "run_timed", lambda *_: time.sleep(0.02) or (lambda: 0.02))
    kernel(*arguments)
    kernel.finish_tuning()
    for _ in range(ROUNDS):
        kernel(*arguments)
    samples = kernel.info[0]["contests"][0]["seconds_per_tile"]
    assert 0 < 1000 * min(samples[1]) < 0.01


def test_the_check_mode_holds_no_contest():
    kernel = toolchains.device("Check").buildKernelFromString(SOURCE, "k", {"autotune": True})
    assert "contests" not in kernel.info[0]


@pytest.mark.parametrize(
    ("flags", "native", "arch"),
    [
        ("-O2", "avx512", "avx512"),
        ("-march=haswell", "avx512", "avx2"),
        ("-march=skylake-avx512 -march=x86-64", "avx512", "sse2"),
        ("-march=znver4", "avx2", "avx512"),
        ("-march=haswell -march=native", "avx512", "avx512"),
        ("-mno-avx512f", "avx512", "avx2"),
        ("-mno-avx512f", "sse2", "sse2"),
        ("-mavx2 -march=x86-64", "avx512", "avx2"),
        ("-mno-avx", "avx2", "sse2"),
        ("-march=armv8.2-a", "neon", "neon"),
    ],
)
def test_flags_decide_the_arch(flags, native, arch):
    assert arch_under(flags.split(), native) == arch


def test_a_build_takes_its_arch_from_its_flags_unless_it_names_one(serial):
    if serial._driver.arch == "neon":
        pytest.skip("the flags are for x86")
    flags = {"compiler_flags": "-march=x86-64"}
    kernels = [serial.buildKernelFromString(SOURCE, "k", props) for props in (flags, flags | {"arch": "avx2"})]
    assert [origin(kernel)[0].options.arch for kernel in kernels] == ["sse2", "avx2"]
