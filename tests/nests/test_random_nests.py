"""Random race-free nests give what their loops give as plain C. `python -m tests.nests` runs many more."""

import itertools
import re
import sys

import numpy as np
import pytest

import okl_py as okl
from tests.conftest import GPU_MODES
from tests.nests import oracle, runner, worker
from tests.nests.choices import FEATURES, FORCED_PROPERTIES
from tests.nests.generator import generate, with_race
from tests.nests.read_only_loads import stale_parameters
from tests.support import toolchains

pytestmark = pytest.mark.long

COVERING = [*range(48), 77, 112, 163]
"""Oclgrind and the GPUs run these. The last three add the features that the first 48 lack."""
SEEDS = {"Oclgrind": COVERING, "Serial": range(24), "Check": range(24, 48), "OpenMP": range(12), "OpenCL": range(12)}
NO_BARRIERS = {"okl/add_barriers": False}


def failures(seeds, mode, properties=None):
    toolchains.program("g++")
    toolchains.device("OpenCL" if mode == "Oclgrind" else mode)
    return list(runner.failures(seeds, [mode], (), properties))


@pytest.mark.parametrize("mode", SEEDS)
def test_nests_agree_with_plain_c_and_have_no_race(mode):
    assert failures(SEEDS[mode], mode) == []


def test_both_arms_of_a_coarsened_branch_may_be_cut_for_vectors():
    assert failures([671, 931, 1031, 1057], "Serial", {"simd": True}) == []


@pytest.mark.gpu
@pytest.mark.parametrize("mode", GPU_MODES)
def test_nests_agree_with_plain_c_on_a_gpu(mode, tmp_path):
    device, programs = toolchains.device(mode), [generate(seed) for seed in COVERING]
    toolchains.program("g++")
    oracle.compile_all(programs, library := tmp_path / "oracles.so")
    faults = {program.seed: worker.fault(device, program, library) for program in programs}
    assert {seed: fault for seed, fault in faults.items() if fault} == {}


def test_no_nest_reads_an_array_that_it_writes_through_the_read_only_cache():
    stale = {}
    for program in map(generate, range(80)):
        if "array-choices" in program.features:
            source = okl.translate(program.okl(), "CUDA", program.properties).source
            stale[program.seed] = stale_parameters(toolchains.compile_cuda(source).ptx)
    assert {seed: names for seed, names in stale.items() if names} == {}


@pytest.mark.parametrize(("array", "stale"), [("t ? v : w", {"k_param_0"}), ("w", set())])
def test_such_a_read_is_seen(array, stale):
    source = f'extern "C" __global__ void k(int *v, const int *w, int t) {{ v[t] = __ldg(({array}) + 2 * t); }}'
    assert stale_parameters(toolchains.compile_cuda(source).ptx) == stale


def test_these_seeds_use_every_feature_and_every_set_of_properties():
    programs = [generate(seed) for seed in COVERING]
    assert set().union(*(program.features for program in programs)) == FEATURES.keys()
    assert [row for row in FORCED_PROPERTIES if all(program.properties != row for program in programs)] == []


def test_a_planted_race_is_refused_or_gets_the_answer_of_plain_c(serial, tmp_path):
    racing = (program for program in map(with_race, itertools.count()) if program)
    programs = list(itertools.islice((program for program in racing if "helper-locals" in program.features), 16))
    oracle.compile_all(programs, library := tmp_path / "oracles.so")
    faults = {program.seed: worker.fault(serial, program, library, {"specialize": False}) for program in programs}
    refused = {seed for seed, fault in faults.items() if re.match(r"RaceError: .*'alike\d+'", fault)}
    assert {seed: fault for seed, fault in faults.items() if fault and seed not in refused} == {}
    assert refused


def test_the_results_depend_on_fusing(tmp_path):
    toolchains.program("g++")
    programs = [generate(seed) for seed in COVERING]
    oracle.compile_all(programs, library := tmp_path / "oracles.so")
    pairs = [[oracle.results(program, library, fuses) for fuses in (False, True)] for program in programs]
    assert sum(not all(map(np.array_equal, *pair)) for pair in pairs) >= 8


def test_without_barriers_there_are_races_and_wrong_answers():
    causes = [failure.cause for failure in failures(range(12), "Oclgrind", NO_BARRIERS)]
    assert sum("data race" in cause for cause in causes) >= 3
    assert sum("wrong answer" in cause for cause in causes) >= 3
    assert any("race" in failure.cause for failure in failures(range(4), "Check", NO_BARRIERS))


@pytest.mark.parametrize(
    ("header", "cause"), [("#warning so", "OklWarning"), ("#error so", "TranslationError")], ids=["warning", "error"]
)
def test_a_diagnostic_is_a_failure(header, cause):
    (failure,) = failures([0], "Serial", {"headers": [header]})
    assert failure.cause.startswith(cause)


def test_a_crash_costs_only_its_own_seed(tmp_path):
    (tmp_path / "trap.h").write_text("__attribute__((constructor)) static void trap() { __builtin_trap(); }")
    found = failures([0, 1], "Serial", {"compiler_flags": ["-O0", "-include", str(tmp_path / "trap.h")]})
    assert [(failure.seed, failure.cause[:5]) for failure in found] == [(0, "crash"), (1, "crash")]


def test_the_command(serial):
    def command(*arguments):
        return toolchains.run(sys.executable, "-m", "tests.nests", *arguments, check=False)

    assert generate(7).okl() in command("--show", 7).stdout
    failed = command("--first", 7, "--count", 1, "-m", "Serial", "-k", "{headers: ['#error so']}")
    assert failed.returncode == 1 and failed.stdout.startswith("seed 7 on Serial: TranslationError")
    assert failed.stdout.endswith("Serial: 1 of 1 seeds failed\n")
