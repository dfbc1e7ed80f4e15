"""Random stencils, products and permutations give the bits of plain C under any tiling."""

import sys

import pytest

import okl_py as okl
from tests.conftest import GPU_MODES
from tests.support import toolchains, warps
from tests.tilings import runner
from tests.tilings.generator import generate

pytestmark = pytest.mark.long


def test_in_emulated_warps_with_copies_that_arrive_late(tmp_path):
    wrong, declined = runner.faults(range(48), "warps", tmp_path)
    assert wrong == {} and len(declined) <= 9


def test_under_the_race_detector(tmp_path):
    watched = toolchains.program("oclgrind"), "--data-races", "--num-threads", 1, "--log", tmp_path / "log"
    toolchains.run(*watched, sys.executable, "-m", "tests.tilings.runner", "Oclgrind", 4, 8)
    assert (tmp_path / "log").read_text() == ""


@pytest.mark.gpu
@pytest.mark.parametrize("mode", GPU_MODES)
@pytest.mark.parametrize("first", range(0, 48, 12))
def test_on_a_gpu(mode, first, tmp_path):
    assert runner.faults(range(first, first + 12), mode, tmp_path)[0] == {}


def test_the_largest_launch_of_a_seed_runs_its_new_tiling(tmp_path):
    cases = [generate(seed) for seed in range(12)]
    program = warps.Program([okl.translate(case.source(), "CUDA", case.properties) for case in cases], tmp_path)
    ran = [program.call(case.name, *case.launches()[0]) for case in cases]
    assert ran == [[f"_occa_{case.name}_0_tuned"] for case in cases]


def test_a_wait_that_is_too_short_is_seen(tmp_path, monkeypatch):
    adapted = warps.Program.adapted
    monkeypatch.setattr(warps.Program, "adapted", lambda *given: adapted(*given).replace("copies<1>", "copies<2>"))
    assert runner.faults(range(8), "warps", tmp_path)[0]
