"""Finds the compilers and devices that tests need, and skips a test, saying why, if one is absent."""

import importlib
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import okl_py as okl
from okl_py.runtime.drivers.cuda_hip import nvrtc, occupancy

ROOT = Path(__file__).parents[2]
HIP_STAND_IN = Path(__file__).parent / "hip_stand_in"
_GPUS = {"CUDA": "an NVIDIA GPU", "HIP-on-NVRTC": "an NVIDIA GPU", "HIP": "an AMD GPU", "OpenCL-GPU": "a GPU"}


def absent(reason):
    if os.environ.get("OKL_TEST_STRICT") == "1":
        pytest.fail(f"{reason}, and OKL_TEST_STRICT=1 forbids skipping")
    pytest.skip(reason)


def program(*names):
    """The path of the first of some programs that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or absent(f"{names[0]} is not installed")


def library(name):
    """A module that the README's install for tests does not bring. OKL_TEST_FRAMEWORKS=1 insists on it."""
    if os.environ.get("OKL_TEST_FRAMEWORKS") == "1":
        return importlib.import_module(name)
    return pytest.importorskip(name)


def run(*command, check=True, **options):
    """Run a command, with the checkout importable, and give its CompletedProcess."""
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": paths, **options.pop("env", {})}
    options = {"capture_output": True, "text": True, "timeout": 600, "env": environment, **options}
    result = subprocess.run(list(map(str, command)), **options)
    assert not check or result.returncode == 0, f"{command} failed:\n{result.stdout}\n{result.stderr}"
    return result


def okl_command(*arguments, **options):
    return run(sys.executable, "-m", "okl_py", *arguments, **options)


def compile_cuda(source, *flags, arch="sm_90"):
    try:
        return nvrtc.compile(source, arch, flags)
    except okl.DeviceError as error:
        absent(str(error))


def cuda_usage(source, arch="sm_90"):
    """The registers and spills of each device kernel, by its symbol."""
    try:
        return occupancy.usage(nvrtc.for_architecture(arch), source, arch)
    except okl.DeviceError as error:
        absent(str(error))


@cache
def _has_hiprtc():
    probe = "from okl_py.runtime.drivers.cuda_hip import hiprtc; hiprtc.installed()"
    return run(sys.executable, "-c", probe, check=False).returncode == 0


def require_hiprtc():
    """This does not load it, for the reason that tests/amd/with_hiprtc.py gives."""
    if not _has_hiprtc():
        absent("hipRTC is not installed")


def compile_hip(source, folder):
    """The notes of a code object for gfx90a."""
    (folder / "k.hip").write_text(source)
    flags = "--offload-arch=gfx90a --cuda-device-only --no-gpu-bundle-output -O3 -std=c++17 -c k.hip -o k.co"
    readelf = program("llvm-readelf", "llvm-readelf-15", "llvm-readelf-17", "llvm-readelf-19")
    run(program("hipcc"), *flags.split(), cwd=folder, env={"HIP_PLATFORM": "amd"})
    return run(readelf, "--notes", "k.co", cwd=folder).stdout


def _opencl(gpu):
    from okl_py.runtime.drivers.opencl.driver import OpenClDriver

    for found in OpenClDriver.devices():
        device = okl.Device("OpenCL", platform_id=found["platform_id"], device_id=found["device_id"])
        if device._driver.is_gpu == gpu:
            return device
    raise okl.DeviceError(f"no OpenCL {'GPU' if gpu else 'CPU'} is installed")


def _hip_on_nvrtc():
    """A CUDA device that translates for HIP, and compiles that with a stand-in for HIP's header."""
    device = okl.Device("CUDA")
    device._driver.mode = "HIP"
    device._defaults = {"compiler_flags": [f"-I{HIP_STAND_IN}"]}
    return device


@cache
def _open(mode):
    try:
        if mode.startswith("OpenCL"):
            return _opencl(gpu=mode.endswith("GPU"))
        device = _hip_on_nvrtc() if mode == "HIP-on-NVRTC" else okl.Device(mode)
        device._driver.verify()
        return device
    except okl.DeviceError as error:
        return f"{mode}: {error}"


def device(mode):
    found = _open(mode)
    if isinstance(found, str):
        pytest.skip(f"needs {_GPUS[mode]}; {found}") if mode in _GPUS else absent(found)
    return found
