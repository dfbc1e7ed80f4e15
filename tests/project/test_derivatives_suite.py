"""The suite derivatives, on one small case of the textbook."""

import json
import sys

import numpy as np

from benchmarks.derivatives import measuring
from benchmarks.derivatives.subjects import Textbook
from tests.support import toolchains


def test_a_case_is_derived_and_checked(serial, tmp_path):
    flags = "-m", "Serial", "--jobs", 1, "--only", "^gemv$", "--json", tmp_path / "out.json"
    result = toolchains.run(sys.executable, "-m", "benchmarks", "derivatives", *flags, cwd=toolchains.ROOT)
    assert "1 passed, 0 failed, 0 refused, 0 not reached" in result.stdout
    assert json.loads((tmp_path / "out.json").read_text())["kernels"][0]["errors"]["all"] < 1e-5


def test_one_wrong_element_of_a_gradient_is_found(serial, monkeypatch):
    whole = measuring.okl.adjoint

    def spoilt(kernel):
        adjoint = whole(kernel)

        class Spoilt(type(adjoint)):
            def __call__(self, *arguments):
                super().__call__(*arguments)
                arguments[-2][0] += np.float32(1)

        adjoint.__class__ = Spoilt
        return adjoint

    monkeypatch.setattr(measuring.okl, "adjoint", spoilt)
    assert "dot products differ" in measuring.measure("Serial", Textbook("gemv"), {"autotune": False})["problem"]


def test_finite_differences_stand_in_for_a_tangent_that_does_not_fit(serial, monkeypatch):
    built = measuring._kernels
    monkeypatch.setattr(measuring, "_kernels", lambda *request: built(*request)._replace(tangent=None))
    record = measuring.measure("Serial", Textbook("row-norms"), {"autotune": False})
    assert not record["has_tangent"] and 0 < record["errors"]["all"] < 1e-7
