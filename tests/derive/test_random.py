"""Tangents and adjoints of random kernels. `python -m tests.derive.runner` tries many more."""

from dataclasses import replace

import pytest

from tests.derive import runner
from tests.derive.generator import generate
from tests.derive.generator_values import FEATURES
from tests.support import toolchains

SEEDS = (13, 40, 44)
SMALL_SEED = 19


def test_the_seeds_have_every_feature_and_both_precisions():
    programs = [generate(seed) for seed in SEEDS]
    assert set().union(*(program.features for program in programs)) == set(FEATURES)
    assert {program.real for program in programs} == {"float", "double"}


@pytest.mark.parametrize(
    "modes", [("Serial", "OpenCL", "Check"), pytest.param(("CUDA",), marks=pytest.mark.gpu)], ids=",".join
)
def test_derivatives_are_right(modes):
    for mode in modes:
        toolchains.device(mode)
    assert runner.failures(SEEDS, modes) == []


@pytest.mark.parametrize(("kind", "message"), [("tangent", "tangent_"), ("adjoint", "dot-product test")])
def test_a_planted_fault_is_found(serial, monkeypatch, kind, message):
    """One of the two is derived from a kernel with a term whose value is zero, and whose derivative is not."""
    derived = runner._derived

    def with_a_fault(program, asked):
        changed = program.template.replace(
            "= 0.5f * (", "= 0.5f * (0.01f * (a[0] - ldexp((int)ldexp(a[0], 30), -30)) + "
        )
        return derived(replace(program, template=changed) if asked == kind else program, asked)

    monkeypatch.setattr(runner, "_derived", with_a_fault)
    ((_, mode, cause),) = runner.failures([SMALL_SEED], ["Serial"])
    assert mode == "Serial" and message in cause
