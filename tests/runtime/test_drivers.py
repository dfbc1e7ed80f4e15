"""How the drivers meet the libraries under them. Where no GPU is needed, a stand-in plays CuPy."""

import gc
import sys
import weakref
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import okl_py as okl
from okl_py.runtime.drivers.cuda_hip import hiprtc, nvrtc
from okl_py.runtime.drivers.opencl import quirks
from okl_py.runtime.drivers.opening import choose
from okl_py.runtime.kernel import origin
from tests.support import fake_cupy, toolchains

ADD = toolchains.ROOT / "examples/add.okl"
NATIVE = {"okl/enabled": False}


@pytest.mark.parametrize("name", ["LOCAL_RANK", "MVP_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"])
def test_a_launcher_inside_a_slurm_job_outranks_slurm(name, monkeypatch):
    monkeypatch.setenv("SLURM_LOCALID", "0")
    monkeypatch.setenv(name, "3")
    assert choose({"device_id": "local_rank"}, "device_id", 4) == 3


# Arrays of other libraries


class Interfaced:
    def __init__(self, address=0x100, read_only=False):
        self.__cuda_array_interface__ = {"data": (address, read_only), "stream": None}


class Exported:
    """Its capsules, and so their flags, are NumPy's."""

    def __init__(self, gpu=0, read_only=False):
        self.streams, self._gpu, self._array = [], gpu, np.zeros(4, "f")
        self._array.flags.writeable = not read_only

    def __dlpack_device__(self):
        return 2, self._gpu

    def __dlpack__(self, stream, **options):
        self.streams.append(stream)
        return self._array.__dlpack__(**options)


@pytest.fixture
def pretend(monkeypatch):
    """Puts the stand-in in CuPy's place."""

    def install(**machine):
        toolchains.compile_cuda("")
        monkeypatch.setitem(sys.modules, "cupy", cupy := fake_cupy.make(**machine))
        return cupy

    return install


@pytest.fixture
def add(pretend):
    pretend()
    return okl.Device("CUDA").buildKernel(ADD, "addVectors")


@pytest.mark.parametrize("array", [Interfaced(fake_cupy.ON_GPU_1), Exported(1), fake_cupy.Array(fake_cupy.ON_GPU_1)])
def test_an_array_on_another_gpu_is_refused(add, array):
    with pytest.raises(okl.LaunchError, match=r"'out' .* is on GPU 1, not on GPU 0"):
        add(4, None, None, array)
    with pytest.raises(okl.DeviceError, match="is on GPU 1, not on GPU 0"):
        add.device.wrap_memory(array)


def test_dlpack_is_preferred_to_an_interface_that_names_no_stream(add):
    array = Exported()
    array.__cuda_array_interface__ = {"data": (0x100, True)}
    add(4, array, None, None)
    assert array.streams == [1]
    with pytest.raises(okl.LaunchError, match="is read-only"):
        add(4, None, None, array)


@pytest.mark.parametrize("kind", [Interfaced, Exported])
def test_a_read_only_array_suits_only_a_const_pointer(add, kind):
    add(4, kind(read_only=True), None, kind())
    for array in (kind(read_only=True), add.device.wrap_memory(kind(read_only=True))):
        with pytest.raises(okl.LaunchError, match=r"'out' .* is read-only"):
            add(4, None, None, array)


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("kind", [Interfaced, Exported])
def test_an_owner_lives_until_the_launch_is_done(add, kind, wrapped):
    array = kind()
    owner = weakref.ref(array)
    add(4, None, None, add.device.wrap_memory(array) if wrapped else array)
    del array
    add(4, None, None, kind())
    gc.collect()
    assert owner() is not None
    add.device.finish()
    assert owner() is None


def test_an_owner_outlives_a_launch_on_a_real_gpu(gpu):
    import cupy

    source = """@kernel void k(const long n, float *x) { for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner))
      for (long j = 0; j < n; ++j) x[0] = x[0] * 0.5f + 1; }"""
    slow, data = gpu.buildKernelFromString(source, "k"), cupy.zeros(1, "f")
    array = Interfaced()
    array.__cuda_array_interface__ = data.__cuda_array_interface__
    owner = weakref.ref(array)
    slow(10**7, array)
    del array
    assert owner() is not None
    gpu.finish()
    assert owner() is None and data.get()[0] == 2


def test_the_inline_launch_reaches_the_driver(add):
    a, out = fake_cupy.Array(0x1000), fake_cupy.Array(0x100_0000)
    for n in (300, 600, 0, 900):
        add(n, a, a, out)
    assert [grid[0] for grid in sys.modules["cupy"].launches] == [2, 3, 4]


# NVRTC and hipRTC

NVRTC_12 = SimpleNamespace(version=(12, 4), capabilities=[60, 70, 75, 80, 90])
NVRTC_13 = SimpleNamespace(version=(13, 2), capabilities=[75, 80, 90, 100, 120])


@pytest.mark.parametrize(
    ("installed", "capability", "driver", "chosen"),
    [
        ([NVRTC_13, NVRTC_12], 90, (13, 0), (NVRTC_13, "sm_90")),
        ([NVRTC_13, NVRTC_12], 70, (13, 0), (NVRTC_12, "sm_70")),
        ([NVRTC_13, NVRTC_12], 90, (12, 2), (NVRTC_12, "sm_90")),
        ([NVRTC_12, NVRTC_13], 120, (13, 0), (NVRTC_13, "sm_120")),
        ([NVRTC_13, NVRTC_12], 120, (12, 8), (NVRTC_12, "compute_90")),
        ([NVRTC_13], 130, (13, 2), (NVRTC_13, "compute_120")),
        ([NVRTC_13], 130, (13, 1), r"nvidia-cuda-nvrtc==13\.1\.\*"),
        ([NVRTC_13], 70, (13, 0), "nvidia-cuda-nvrtc-cu12"),
        ([NVRTC_13], 90, (12, 8), "nvidia-cuda-nvrtc-cu12"),
    ],
)
def test_the_choice_of_nvrtc(installed, capability, driver, chosen, monkeypatch):
    monkeypatch.setattr(nvrtc, "installed", lambda: iter(installed))
    if isinstance(chosen, str):
        with pytest.raises(okl.DeviceError, match=chosen):
            nvrtc.choose(capability, driver)
    else:
        assert nvrtc.choose(capability, driver) == chosen


def test_a_gpu_newer_than_nvrtc_gets_ptx(pretend):
    cupy = pretend(capability=990, driver_version=99000)
    device = okl.Device("CUDA")
    device.buildKernel(ADD, "addVectors")
    native = device.buildKernelFromString('extern "C" __global__ void k(int n, float3 v, int *x) {}', "k", NATIVE)
    assert origin(native)[1].loadable.entries[0].codes == ["i", "12", "P"]
    assert [b".entry" in module and module.endswith(b"\0") for module in cupy.modules] == [True, True]


def test_ptx_runs_on_a_real_gpu(cuda, empty_cache, monkeypatch):
    monkeypatch.setattr(cuda._driver, "_nvrtc", (cuda._driver._nvrtc[0], "compute_75"))
    a = np.ones(10, "f")
    cuda.buildKernel(ADD, "addVectors")(10, a, a, a)
    assert (a == 2).all()


def test_the_default_device_is_not_a_gpu_that_cannot_build(pretend):
    pretend()
    assert okl.Device().mode == "CUDA"
    pretend(capability=30)
    assert okl.Device().mode != "CUDA"
    with pytest.raises(okl.DeviceError, match=r"no installed NVRTC .* for sm_30 and a driver of CUDA 13\.5"):
        okl.Device("CUDA").buildKernel(ADD, "addVectors")


def test_flags_for_nvcc_alone_are_dropped():
    flags = "-w -O3 -g -Xcompiler -DX=1 -Xcompiler=-fPIC -ccbin mpicxx --expt-relaxed-constexpr -Xptxas -O1 -Xptxas -v"
    source = '#ifndef X\nextern "C" __global__ void k(float *x) { x[0] /= x[1]; }\n#endif'
    compiled = toolchains.compile_cuda(source, *flags.split(), "--use_fast_math")
    assert "div.approx" in compiled.ptx and "registers" in compiled.log
    with pytest.raises(okl.BuildError, match="--no-such-flag"):
        toolchains.compile_cuda(source, "--no-such-flag")


def test_hiprtc_is_given_the_folders_of_hipcc():
    toolchains.program("hipcc")
    folders = [Path(flag.removeprefix("-I")) for flag in hiprtc.include_flags()]
    for header in ("hip/hip_runtime.h", "stddef.h"):
        assert any((folder / header).exists() for folder in folders)


# OpenCL


@pytest.mark.parametrize("name", ["plain", "with a space", "it's"])
def test_a_native_opencl_kernel_finds_its_headers(threaded_opencl, name, tmp_path):
    for place, header in (("beside", "a"), ("path", "b"), ("flag", "c")):
        (folder := tmp_path / name / place).mkdir(parents=True)
        (folder / f"{header}.h").write_text(f"#define {header.upper()} {len(place)}\n")
    includes = '#include "a.h"\n#include "b.h"\n#include "c.h"\n'
    (path := tmp_path / name / "beside/k.cl").write_text(includes + "kernel void k(global int *x) { *x = A * B + C; }")
    props = {"okl/include_paths": [tmp_path / name / "path"], "compiler_flags": ["-I", tmp_path / name / "flag"]}
    kernel, x = threaded_opencl.buildKernel(path, "k", NATIVE | props), np.zeros(1, np.int32)
    kernel.set_run_dims(1, 1)
    kernel(x)
    assert x[0] == 28


@pytest.fixture(params=["OpenCL", pytest.param("OpenCL-GPU", marks=pytest.mark.gpu)])
def threaded_opencl(request):
    return toolchains.device(request.param)


def test_a_native_opencl_kernel_takes_an_empty_slice(threaded_opencl):
    text = "__kernel void k(int n, __global const int *x, __global int *out) { *out = n ? *x : 7; }"
    memory = threaded_opencl.malloc(np.zeros(256, np.int32))
    for start in (0, 3, 256):
        kernel, out = threaded_opencl.buildKernelFromString(text, "k", NATIVE), np.zeros(1, np.int32)
        kernel.set_run_dims(1, 1)
        kernel(0, memory[start:start], out)
        assert out[0] == 7


def test_amd_allows_larger_groups_than_it_reports():
    device = SimpleNamespace(max_work_group_size=256, max_work_item_sizes=[1024] * 3, extensions="cl_khr_fp64")
    assert quirks.max_work_group_size(device) == 256
    device.extensions += " cl_amd_device_attribute_query"
    assert quirks.max_work_group_size(device) == 1024


def test_pocl_refuses_a_block_whose_variables_overflow_its_stack():
    device = toolchains.device("OpenCL")
    if device._driver.arch != "pocl":
        pytest.skip("the OpenCL device for the CPU is not PoCL")
    _, built = origin(device.buildKernel(ADD, "addVectors"))
    (function,) = device._driver.load(built.binary, [replace(built.loadable.entries[0], private_bytes=2**20)])
    function.check((1, 1, 1))
    with pytest.raises(okl.LaunchError, match=r"take 1024 x 1,048,576 bytes, but PoCL's threads have room for"):
        function.check((1024, 1, 1))
