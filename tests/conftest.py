"""Fixtures for devices and toolchains. With OKL_TEST_STRICT=1, an absent toolchain fails instead of skipping."""

import math
import os

import pytest

from okl_py import pipeline
from okl_py.runtime.autotune import heat
from okl_py.translation.inspection import verify_stage
from tests.support import toolchains

CPU_MODES = ["Serial", "OpenMP", "OpenCL"]
GPU_MODES = ["CUDA", "OpenCL-GPU", "HIP-on-NVRTC", "HIP"]
CUPY_MODES = [pytest.param(mode, marks=pytest.mark.gpu) for mode in ("CUDA", "HIP")]
ALL_MODES = [*CPU_MODES, *(pytest.param(mode, marks=pytest.mark.gpu) for mode in GPU_MODES)]


def pytest_configure(config):
    if config.args_source is config.ArgsSource.TESTPATHS and not (config.option.markexpr or config.option.keyword):
        config.option.markexpr = "not (long or gpu or frameworks or platforms or sycl)"  # This is the short suite.
    pipeline.OBSERVERS.append(verify_stage)
    heat.HOT_SECONDS = math.inf  # No test pays for a search on a CPU unless it asks for one.
    os.environ.setdefault("OMP_NUM_THREADS", "4")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    for name in ("OKL_MODE", "OKL_SPECIALIZE", "OKL_AUTOTUNE"):
        os.environ.pop(name, None)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["OKL_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OKL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(params=ALL_MODES)
def device(request):
    """Each way of running a kernel."""
    return toolchains.device(request.param)


@pytest.fixture(params=ALL_MODES[2:])
def threaded_device(request):
    """Each device on which the positions of a block are threads."""
    return toolchains.device(request.param)


@pytest.fixture
def serial():
    return toolchains.device("Serial")


@pytest.fixture(params=[pytest.param("CUDA", marks=pytest.mark.gpu)])
def cuda(request):
    return toolchains.device(request.param)


@pytest.fixture(params=CUPY_MODES)
def gpu(request):
    """Each device that is driven through CuPy."""
    return toolchains.device(request.param)
