"""Runs C++ launchers, with one program for each mode."""

import pytest

from tests.cpp import scenarios as s
from tests.cpp import sycl_scenarios as sycl
from tests.cpp.programs import Program, dpcpp
from tests.support import toolchains

pytestmark = pytest.mark.long

_GPU = s.EVERYWHERE | s.WITH_THREADS | s.WITH_GRID_LIMITS | s.OF_EXAMPLES
_OPENCL = s.named(s.shared_beyond_the_device, s.queue_out_of_order, s.another_program)
_SYCL = s.named(s.shared_beyond_the_device, s.queue_out_of_order, sycl.math_library, sycl.every_atomic)
_SYCL |= s.named(sycl.device_printf, sycl.too_many_work_items, sycl.sub_group_size, sycl.reductions_and_numbers)
SCENARIOS = {
    "Serial": s.EVERYWHERE | s.of_cases("launcher-", "loop-", "syntax-goto") | s.named(s.pointer_into_an_array),
    "OpenMP": s.EVERYWHERE | s.OF_EXAMPLES,
    "OpenCL": s.EVERYWHERE | s.WITH_THREADS | _OPENCL | s.of_cases("launcher-", "loop-"),
    "CUDA": _GPU | s.named(s.shared_beyond_the_device) | s.of_cases("launcher-"),
    "HIP": _GPU | s.of_cases("launcher-"),
    "SYCL": _GPU | _SYCL | s.of_cases(),
}
for _mode in ("OpenMP", "OpenCL", "CUDA", "HIP"):
    SCENARIOS[_mode] |= s.of_cases("reduce-")
for _scenarios in SCENARIOS.values():
    _scenarios |= s.named(s.order_of_reductions)
for _mode in ("OpenCL", "CUDA", "HIP", "SYCL"):
    SCENARIOS[_mode] |= s.named(s.retiled_variant, s.staged_variants)
for _mode in ("Serial", "OpenMP", "OpenCL", "SYCL"):
    SCENARIOS[_mode] |= s.named(s.assert_in_a_kernel)
_MARKS = {"CUDA": pytest.mark.gpu, "SYCL": pytest.mark.sycl}


def _prepared(mode, folder):
    program = Program(mode, folder)
    waiting = {name: scenario(program) for name, scenario in SCENARIOS[mode].items()}
    for scenario in waiting.values():
        next(scenario)
    return program, waiting


@pytest.mark.parametrize("mode", [pytest.param(m, marks=_MARKS.get(m, ())) for m in SCENARIOS if m != "HIP"])
def test_launchers_run(mode, tmp_path):
    """It is one test, so that parallel test runners do not each build the program."""
    if mode == "SYCL":
        dpcpp()
    elif mode == "CUDA":
        _need_clusters()
    program, waiting = _prepared(mode, tmp_path)
    program.run()
    failures = []
    for name, scenario in waiting.items():
        try:
            next(scenario, None)
        except AssertionError as error:
            failures.append(f"{name}: {error}")
    assert not failures, "\n\n".join(failures)


def _need_clusters():
    if not toolchains.device("CUDA")._driver.capabilities.clusters:
        pytest.skip("needs compute capability 9.0")


@pytest.mark.parametrize("mode", ["CUDA", "HIP"])
def test_launchers_compile_and_link(mode, tmp_path):
    program, _ = _prepared(mode, tmp_path)
    program.build()
    assert b"_addVectors_0_vector" in (tmp_path / "main").read_bytes()


def test_every_example_has_a_scenario():
    assert {f"example_{path.stem}" for path in s.EXAMPLES.glob("*.okl")} == set(s.OF_EXAMPLES)
