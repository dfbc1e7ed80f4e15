"""`autotune`, and `tune` with no space, from the source to the results."""

import numpy as np
import pytest

import okl_py as okl
from okl_py.tuning import steps

AUTOTUNE = {"autotune": True}


def test_tune_says_when_there_is_nothing_to_search(serial, tmp_path):
    (path := tmp_path / "k.okl").write_text(
        "@kernel void k(int *x) { for (int g = 0; g < 1; ++g; @outer) for (int i = 0; i < 1; ++i; @inner) x[0] = 1; }"
    )
    with pytest.warns(okl.OklWarning, match="no variants to try"):
        tuned = okl.tune(path, "k", (np.zeros(1, "i"),), props=AUTOTUNE, device=serial, quiet=True)
    assert len(tuned.results) == 1 and tuned.props == {"autotune": False}
    with pytest.raises(okl.TranslationError, match="cannot be searched"):
        okl.tune(path, "k", (np.zeros(1, "i"),), {"autotune": [False, True]}, device=serial)


def test_neighbours_are_one_step_away():
    found = [(config["coarsen"], config["pack"]) for config in steps.neighbours({"coarsen": [4, 1], "pack": 5})]
    assert found == [([3, 1], 5), ([6, 1], 5), ([4, 2], 5), ([4, 1], 4), ([4, 1], 6)]
