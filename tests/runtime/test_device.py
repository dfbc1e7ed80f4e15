import sys

import numpy as np
import pytest

import okl_py as okl
from okl_py.runtime.drivers.opening import choose
from tests.support import toolchains

WITHOUT_EXTRAS = "import sys; sys.modules.update(cupy=None, pyopencl=None); import okl_py as okl; "


@pytest.mark.parametrize("spec", ["serial", {"mode": "SERIAL"}, "{mode: 'Serial', device_id: 0}", "mode: 'Serial'"])
def test_the_ways_to_name_a_device(spec):
    assert okl.Device(spec).mode == "Serial"


def test_the_default_falls_back_to_the_cpu():
    toolchains.device("OpenMP")
    assert toolchains.run(sys.executable, "-c", WITHOUT_EXTRAS + "print(okl.Device().mode)").stdout == "OpenMP\n"


@pytest.mark.parametrize(("mode", "extra"), [("CUDA", "cuda13"), ("HIP", "rocm"), ("OpenCL", "opencl")])
def test_a_missing_extra_gets_its_install_command(mode, extra):
    result = toolchains.run(sys.executable, "-c", WITHOUT_EXTRAS + f"okl.Device('{mode}')", check=False)
    assert "DeviceError" in result.stderr and f'pip install ".[{extra}]"' in result.stderr


def test_faulty_settings():
    toolchains.device("OpenCL")
    with pytest.raises(okl.DeviceError, match="device_id is 99"):
        okl.Device("OpenCL", device_id=99)
    with pytest.raises(okl.DeviceError, match="did you mean 'OpenMP'"):
        okl.Device("OpenMPI")
    with pytest.warns(okl.OklWarning, match="did you mean 'device_id'"):
        okl.Device("Serial", deviceid=0)


def test_ranks_share_out_the_devices(monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", "6")
    assert choose({"device_id": "local_rank"}, "device_id", 4) == 2


def test_the_default_device_and_its_properties(serial, monkeypatch):
    monkeypatch.setattr("okl_py.runtime.default._device", None)
    monkeypatch.setenv("OKL_MODE", "serial")
    assert okl.get_device().mode == "Serial"
    okl.set_device({"mode": "Serial", "kernel": {"defines": {"A": 1, "B": 2}}})
    source = """@kernel void k(int *x) { for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) x[i] = 10 * A + B; }
    @kernel void other(int *x) { not_built = 1; }"""
    x = np.zeros(1, np.int32)
    okl.buildKernelFromString(source, "k", {"modes": {"Serial": {"defines": {"B": 3}}, "CUDA": {"defines": {"B": 4}}}})(
        x
    )
    assert x[0] == 13


def test_cuda_through_nvcc(cuda):
    a = np.ones(10, np.float32)
    cuda.buildKernel(toolchains.ROOT / "examples/add.okl", "addVectors", {"compiler": toolchains.program("nvcc")})(
        10, a, a, a
    )
    assert (a == 2).all()


def test_the_fast_path_is_not_misled_by_the_kernels_own_names(device):
    source = """int driver(int min) { return min / 2; }
    @kernel void call(const int a1, const int max, const int dividend, int *arguments) {
      const int slot = driver(a1) / 3, launches = min(max, dividend);
      for (int i = slot; i < launches; ++i; @tile(4, @outer, @inner)) arguments[i + 2] += 1;
    }"""
    kernel, x = device.buildKernelFromString(source, "call"), device.malloc(np.zeros(8, np.int32))
    for _ in range(3):
        kernel(-11, 3, 2**30 + 1, x)
    assert x.to_ndarray().tolist() == [0, 3, 3, 3, 3, 0, 0, 0]
