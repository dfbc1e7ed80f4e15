"""Kernels in the backend's own language."""

import numpy as np
import pytest

import okl_py as okl
from okl_py.runtime.drivers.cuda_hip import signatures
from tests.support import toolchains

BODY = "if (i < n) out[i] = FACTOR * alpha * x[i] + shift;"
GPU = f"""extern "C" __global__ void scale(int n, float alpha, long shift, const float *x, float *out) {{
  const int i = blockIdx.x * blockDim.x + threadIdx.x; {BODY} }}"""
CPU = f"""extern "C" void scale(const int &n, const float alpha, const long &shift, const float *x, float *out) {{
  for (int i = 0; i < n; ++i) {BODY} }}"""
OPENCL = f"""__kernel void scale(const int n, const float alpha, const long shift, __global const float *x,
  __global float *out) {{ const int i = get_global_id(0); {BODY} }}"""
SOURCES = {"CUDA": GPU, "HIP": GPU, "OpenCL": OPENCL, "Serial": CPU, "OpenMP": CPU}
PROPS = {"okl/enabled": False, "defines": {"FACTOR": "2 // and nothing\n"}}


def test_a_native_kernel_runs(device):
    scale = device.buildKernelFromString(SOURCES[device.mode], "scale", PROPS)
    x, out = np.arange(50, dtype=np.float32), device.malloc(50, np.float32)
    scale.set_run_dims(4, [16])
    scale(50, 1, -3, x, out)
    np.testing.assert_array_equal(out.to_ndarray(), 2 * x - 3)
    scale(50, np.float32(1.5), np.int64(-3), x, out)
    np.testing.assert_array_equal(out.to_ndarray(), 3 * x - 3)
    with pytest.raises(okl.LaunchError, match="takes 5 argument"):
        scale(50, x, out)
    with pytest.raises(okl.LaunchError, match=r"argument '?#1"):
        scale(x, np.float32(1), np.int64(0), x, out)


def test_a_nested_struct_is_aligned_as_in_c(serial):
    text = """struct Inner { double value; }; struct Outer { Inner inner; };
    extern "C" void k(int n, Outer outer, double *out) { *out = n * outer.inner.value; }"""
    kernel, out = serial.buildKernelFromString(text, "k", {"okl/enabled": False}), np.zeros(1)
    kernel(3, np.array(((2.5,),), [("inner", [("value", "d")])])[()], out)
    assert out[0] == 7.5
    with pytest.raises(okl.LaunchError, match="#2 is a complex64"):
        kernel(3, np.complex64(1), out)


def test_a_native_gpu_kernel_needs_its_dims(threaded_device):
    scale = threaded_device.buildKernelFromString(SOURCES[threaded_device.mode], "scale", PROPS)
    with pytest.raises(okl.LaunchError, match="set_run_dims"):
        scale(0, np.float32(1), np.int64(0), None, None)


def test_a_missing_native_kernel_is_a_build_error(device):
    with pytest.raises(okl.BuildError, match="absent"):
        device.buildKernelFromString(SOURCES[device.mode], "absent", PROPS)


def test_a_header_of_a_native_kernel_is_read_again(serial, tmp_path):
    (tmp_path / "k.cpp").write_text('#include "value.h"\nextern "C" void k(int *out) { *out = VALUE; }')
    out = np.zeros(1, np.int32)
    for value in (1, 2):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}\n")
        serial.buildKernel(tmp_path / "k.cpp", "k", {"okl": {"enabled": False}})(out)
        assert out[0] == value


def test_gpu_compilers_reveal_the_parameter_types(tmp_path):
    parameters = "const int n, float a, unsigned long b, float3 c, const double *__restrict__ x, int *y"
    source = f'extern "C" __global__ void k({parameters}) {{}}{signatures.reporting_source("k")}'
    toolchains.compile_hip(f"#include <hip/hip_runtime.h>\n{source}", tmp_path)
    for binary in (toolchains.compile_cuda(source).binary, (tmp_path / "k.co").read_bytes()):
        assert signatures.read(binary) == ["i", "f", "Q", "12", "C", "P"]
