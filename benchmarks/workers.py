"""Builds kernels in other processes, since translation holds the GIL."""

import multiprocessing
import os
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

import okl_py as okl
from benchmarks.harness import HERE
from okl_py.runtime.kernel import origin

ADD = HERE.parent / "examples/add.okl"


@contextmanager
def empty_cache():
    """Within it, the first build of anything is cold. The variable turns off NVRTC's own cache in new processes."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, OKL_CACHE_DIR=folder, CUDA_CACHE_DISABLE="1"):
        yield


def pool(jobs):
    """The processes are spawned, as a forked one could not use the GPU. Each takes some of the GPU's memory."""
    count = jobs or min(16, os.cpu_count())
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), warnings.simplefilter, ("ignore",))


@cache
def loaded_device(mode):
    device = okl.Device(mode)
    device.buildKernel(ADD, "addVectors", {"defines": {"PROCESS": os.getpid()}})  # It loads the compilers.
    return device


def build_seconds(mode, path, name, props):
    """How long a build takes in a running process. It leaves the kernel in the cache."""
    device = loaded_device(mode)
    start = time.perf_counter()
    device.buildKernel(path, name, props)
    return time.perf_counter() - start


def fill_cache(mode, path, name, props):
    """Like `build_seconds`, but it also leaves in the cache the contenders that launches would have had built."""
    seconds = build_seconds(mode, path, name, props)
    if origin(loaded_device(mode).buildKernel(path, name, props))[0].options.autotune == "background":
        loaded_device(mode).buildKernel(path, name, props | {"autotune": True})
    return seconds
