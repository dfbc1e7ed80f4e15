"""Each example checks itself against NumPy."""

import os
import sys

import numpy as np
import pytest

from tests.conftest import CUPY_MODES
from tests.support import toolchains

EXAMPLES = toolchains.ROOT / "examples"
SCRIPTS = sorted(path.name for path in EXAMPLES.glob("*.py") if "mpi" not in path.name)
MODES = ["OpenMP", "OpenCL", *CUPY_MODES]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("script", SCRIPTS)
def test_an_example_runs(script, mode):
    toolchains.device(mode)
    settings = {"OKL_MODE": mode, "OKL_AUTOTUNE": "auto" if mode in ("CUDA", "HIP") else "0"}  # A search takes seconds.
    output = toolchains.run(sys.executable, EXAMPLES / script, env=settings).stdout
    assert f"on {mode}" in output and "matches NumPy" in output


@pytest.mark.parametrize("mode", MODES[:2])
def test_two_mpi_ranks_give_the_answer_of_one(mode, tmp_path):
    toolchains.device(mode)
    allowed = dict.fromkeys(["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"] * (os.geteuid() == 0), "1")
    crowded = {"OMPI_MCA_rmaps_base_oversubscribe": "1", "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
    for ranks in (1, 2):
        command = toolchains.program("mpirun"), "-n", ranks, sys.executable, EXAMPLES / "heat_mpi.py"
        result = toolchains.run(
            *command, "--save", tmp_path / f"{ranks}.npy", env={"OKL_MODE": mode, **allowed, **crowded}
        )
        assert f"on {ranks} rank(s) of {mode}" in result.stdout
    np.testing.assert_array_equal(np.load(tmp_path / "1.npy"), np.load(tmp_path / "2.npy"))
