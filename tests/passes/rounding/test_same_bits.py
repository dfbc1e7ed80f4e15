"""Every mode rounds as the rule says, and no backend's compiler fuses anything more."""

import ctypes
import platform
import re
from fractions import Fraction

import numpy as np
import pytest

import okl_py as okl
from okl_py.config.options import Options
from okl_py.runtime.drivers.cuda_hip import nvrtc
from okl_py.runtime.drivers.cuda_hip.compilers import NvrtcFor
from tests.support import toolchains, warps
from tests.support.stages import all_steps_off

pytestmark = pytest.mark.long

COUNT = 64
FORMS = """T product(const T a, const T b) { return a * b; }
T line(const T a, const T b, const T c) { return a * b - c; }
@kernel void k(const int n, const T *x, T *y) {
  for (int i = 0; i < n; ++i; @tile(32, @outer, @inner)) {
    const T a = x[i], b = x[n + i], c = x[2 * n + i], named = a * b;
    y[i] = c + a * b;
    y[n + i] = line(a, b, c);
    y[2 * n + i] = a * c - b * b;
    y[3 * n + i] = named + c;
    y[4 * n + i] = product(a, c) + b;
    y[5 * n + i] += b * c;
    y[6 * n + i] = sqrt(a) / b;
    y[7 * n + i] = a * TINY * b;
  }
}"""
OPERATOR = """@kernel void k(const int n, @restrict const double *D, @restrict const double *u, @restrict double *v) {
  for (int e = 0; e < n; ++e; @outer) {
    @shared double f[18], g[18];
    for (int t = 0; t < 18; ++t; @inner) { f[t] = u[18 * e + t]; g[t] = 0.3 * f[t] - 0.1; }
    for (int t = 0; t < 18; ++t; @inner) {
      const double _Complex z = CMPLX(f[t], g[t]) * CMPLX(g[0], f[1]) / CMPLX(f[2], g[t]);
      const double2 w = make_double2(creal(z), cimag(z)) * 0.7 + make_double2(f[t], g[t]);
      double r = dot(w, w);
      for (int j = 0; j < 18; ++j) r += D[18 * j + t] * f[j] - D[324 + 18 * j + t] * g[j];
      v[18 * e + t] += 0.9 * r;
    }
  }
}"""
STEPS = [{}, {"pack": 3, "coarsen": 2, "post_updates": True, "tensor_cores": True, "interchange": True}]


def rounded_once(a, b, c):
    """The nearest number to `a * b + c`, by exact arithmetic."""

    def nearest(a, b, c):
        exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
        guess = type(a)(float(exact))
        neighbours = guess, np.nextafter(guess, -np.inf), np.nextafter(guess, np.inf)
        return min(neighbours, key=lambda each: abs(Fraction(float(each)) - exact))

    return np.array(list(map(nearest, a, b, c)))


def forms(dtype, fuses):
    """The defines and arguments of FORMS, and what it must give."""
    x, y = (np.random.default_rng(rows).uniform(1, 2, (rows, COUNT)).astype(dtype) for rows in (3, 8))
    (a, b, c), fma = x, rounded_once if fuses else lambda a, b, c: a * b + c
    subnormal = np.finfo(dtype).tiny / dtype(16)
    unfused = [a * b + c, a * c + b, y[5] + b * c, np.sqrt(a) / b, a * subnormal * b]
    expected = np.array([fma(a, b, c), fma(a, b, -c), fma(-b, b, a * c), *unfused])
    assert not fuses or (expected[0] != expected[3]).any()
    return {"T": "float" if dtype is np.float32 else "double", "TINY": subnormal}, x, y, expected


def check_forms(device, dtype, props, fuses):
    defines, x, y, expected = forms(dtype, fuses)
    device.buildKernelFromString(FORMS, "k", {"defines": defines} | props)(COUNT, x, y)
    assert (y != expected).sum(axis=1).tolist() == [0] * len(y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("fuses", [True, False])
def test_each_mode_rounds_by_the_rule(device, dtype, fuses):
    check_forms(device, dtype, {"fp_contract": fuses}, fuses)


def test_so_does_the_check_mode():
    check_forms(toolchains.device("Check"), np.float64, {}, True)


def test_an_opencl_device_without_the_instruction_fuses_no_floats():
    check_forms(toolchains.device("OpenCL"), np.float32, {"compiler_flags": "-DOKL_NO_FMA"}, False)


def test_a_flag_that_asks_for_fusing_gets_the_rule(serial):
    check_forms(serial, np.float64, {"compiler_flags": "-ffp-contract=fast"}, True)


@pytest.mark.parametrize("props", [{"compiler_flags": "--fmad=true"}, {"compiler": "nvcc"}])
def test_so_it_does_from_nvidias_compilers(cuda, props):
    toolchains.program(props.get("compiler", "g++"))
    check_forms(cuda, np.float64, props, True)


def test_a_native_kernel_keeps_its_compilers_default(serial):
    text, x = 'extern "C" void k(double *x) { x[0] = x[0] * x[1] + x[2]; }', np.array([0.1, 10, -1])
    serial.buildKernelFromString(text, "k", {"okl/enabled": False})(x)
    assert x[0] == 2.0**-54


def test_gcc_does_not_fuse_alternating_signs(serial):
    text = """@kernel void k(const int n, @restrict const double *x, @restrict double *y) {
      for (int i = 0; i < n; ++i; @tile(1, @outer, @inner)) for (int j = 0; j < 32; ++j) {
        y[2 * j] = x[2 * j] * x[64 + 2 * j] - x[2 * j + 1] * x[65 + 2 * j];
        y[2 * j + 1] = x[2 * j] * x[65 + 2 * j] + x[2 * j + 1] * x[64 + 2 * j];
      }
    }"""
    x, y = np.random.default_rng(0).random((2, 32, 2)), np.zeros((32, 2))
    serial.buildKernelFromString(text, "k", {"fp_contract": False})(1, x, y)
    (a, b), (c, d) = x.transpose(0, 2, 1)
    assert np.array_equal(y.T, [a * c - b * d, a * d + b * c])


def operator(kernel):
    D, u, v = (np.random.default_rng(size).uniform(-1, 1, size) for size in (648, 18 * 13, 18 * 14))
    kernel(13, D, u, v)
    return v.tobytes()


def as_written(reassociate):
    props = {"optimize": False, "reassociate": reassociate}
    return operator(toolchains.device("Serial").buildKernelFromString(OPERATOR, "k", props))


@pytest.mark.parametrize("reassociate", [False, True])
@pytest.mark.parametrize("steps", STEPS)
def test_modes_and_variants_agree(device, steps, reassociate):
    kernel = device.buildKernelFromString(OPERATOR, "k", steps | {"reassociate": reassociate})
    assert operator(kernel) == as_written(reassociate) != as_written(not reassociate)


def test_tensor_cores_agree_with_them(tmp_path):
    props = all_steps_off() | {"pack": 4, "tensor_cores": True, "reassociate": True}
    translation = okl.translate(OPERATOR, "CUDA", props)
    program = warps.Program([translation], tmp_path)
    assert "okl_mma" in translation.source
    assert operator(lambda *arguments: program.call("k", *arguments)) == as_written(True)


def test_a_reduction_around_a_reassociated_loop_keeps_its_order(device):
    text = OPERATOR.replace("double r =", "@reduce v[251] += f[t] * g[t]; double r =")
    text, props = text.replace("v[18 * e + t] +=", "@reduce v[251] +="), {"reassociate": True}
    plain = toolchains.device("Serial").buildKernelFromString(text, "k", props | {"optimize": False})
    assert operator(device.buildKernelFromString(text, "k", props)) == operator(plain)


def test_a_loop_whose_iterations_share_a_plain_array_is_not_distributed():
    text = """@kernel void k(const int *key, const double *x, double *y) {
      for (int e = 0; e < 1; ++e; @outer) {
        double last[4] = {0};
        for (int t = 0; t < 4; ++t; @inner) {
          last[key[t]] = t + 1;
          double r = 0;
          for (int j = 0; j < 3; ++j) r += x[j] * x[t] + x[j] * x[j];
          y[t] = r;
        }
        for (int t = 0; t < 4; ++t; @inner) y[4 + t] = last[t];
      }
    }"""
    kernel = toolchains.device("Serial").buildKernelFromString(text, "k", {"reassociate": True})
    kernel(np.array([3, 1, 0, 1], np.int32), np.ones(4), y := np.zeros(8))
    assert y.tolist() == [6, 6, 6, 6, 3, 4, 0, 1]


@pytest.mark.parametrize(("props", "count"), [({}, 3), ({"compiler_flags": "--fmad=true"}, 3), ({"fp_contract": 0}, 0)])
def test_nvrtc_fuses_nothing_more(props, count):
    props = props | {"defines": {"T": "double", "TINY": 1}, "optimize": False}
    toolchains.compile_cuda(source := okl.translate(FORMS, "CUDA", props).source)
    compiler, options = NvrtcFor(nvrtc.for_architecture("sm_90"), "compute_90"), Options.parse(props, "CUDA")
    for ptx in (compiler.compile(source, options), compiler.compile_with_usage(source, options)[0]):
        assert ptx.count(b"fma.rn.f64") == count and b"mul.f64" not in ptx  # The assembler would fuse that.


def test_the_host_sizes_a_block_as_the_device_runs_it(device):
    text = """@kernel void k(const double x, int *y) {
      for (int b = 1; b < 3; ++b; @outer) {
        const int count = x * (5 * b) - 1 > 0 ? 8 : 4;
        for (int t = 0; t < count; ++t; @inner) y[8 * (b - 1) + t] = 1;
      }
    }"""
    device.buildKernelFromString(text, "k")(0.1, y := np.zeros(16, np.int32))
    assert y.reshape(2, 8).sum(axis=1).tolist() == [4, 8]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are for x86-64")
@pytest.mark.parametrize("mode", ["Serial", "OpenMP", "Check"])
def test_so_it_does_for_a_processor_without_multiply_adds(mode):
    text = """int width(const double x) { return x * 10 - 1 > 0 ? 2 : 4; }
    @kernel void k(const double x, int *y) {
      for (int b = 0; b < 2; ++b; @outer) {
        const int count = width(x);
        for (int c = 0; c < count; ++c; @outer) for (int t = 0; t < 2; ++t; @inner) y[2 * (count * b + c) + t] = 1;
      }
      for (int b = 0; b < 2; ++b; @outer) {
        const int first = x * 10 - 1 > 0 ? 2 : 4, second = x * 10 - 1 > 0 ? 2 : 4;
        for (int t = 0; t < first; ++t; @inner) y[8 + first * b + t] += 1;
        for (int t = 0; t < second; ++t; @inner) y[8 + second * b + t] += 1;
      }
    }"""
    kernel = toolchains.device(mode).buildKernelFromString(text, "k", {"compiler_flags": "-O1 -march=x86-64"})
    kernel(0.1, y := np.zeros(16, np.int32))
    assert y.tolist() == 8 * [1] + 4 * [2] + 4 * [0]


def test_no_copy_of_a_parallel_loops_header_is_fused(device):
    text = """#define THREE (x * 10 - 1 > 0 ? 7 : 3)
    #define EACH(count) for (int t = 0; t < count; ++t; @inner)
    int three(const double x) { return THREE; }
    @kernel void k(const double x, int *y) {
      for (int b = 0; b < 1; ++b; @outer) for (int i = 0; i < THREE; ++i; @tile(2, @inner)) y[i] = 1;
      for (int i = 0; i < three(x); ++i; @tile(2, @outer)) EACH(1) y[8 + i] = 1;
      for (int b = 0; b < 1; ++b; @outer) {
        for (int c = 0; c < THREE; ++c; @outer) EACH(1) y[16 + c] = 1;
        EACH(1) y[16] = 1;
      }
      for (int b = 0; b < 1; ++b; @outer) {
        int last = 0;
        for (int t = THREE; t < 6; ++t; @inner) { last = b + 1; y[21 + t] = last; }
        EACH(3) y[32 + t] = last;
      }
    }"""
    device.buildKernelFromString(text, "k")(0.1, y := np.zeros((5, 8), np.int32))
    assert y.tolist() == 5 * [[1, 1, 1, 0, 0, 0, 0, 0]]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are for x86-64")
@pytest.mark.parametrize("compiler", [["g++"], ["clang++", "clang++-15", "clang++-17", "clang++-19"]], ids=min)
@pytest.mark.parametrize(("flag", "fuses"), [("-march=native", True), ("-march=x86-64", False)])
def test_printed_source_needs_no_flag_and_never_calls_fma(compiler, flag, fuses, tmp_path):
    defines, x, y, expected = forms(np.float64, fuses)
    translation = okl.translate(FORMS, "Serial", {"defines": defines})
    text = f"""{translation.source}{translation.launcher()}
    extern "C" void run(const int n, const double *x, double *y) {{ okl_launch_k(n, x, y); }}
    extern "C" double own(const double a, const double b, const double c) {{ return a * b + c; }}"""
    flags = f"-std=c++17 -O2 {flag} -shared -fPIC -x c++ - -o k.so"
    toolchains.run(toolchains.program(*compiler), *flags.split(), input=text, cwd=tmp_path)
    library = ctypes.CDLL(str(tmp_path / "k.so"))
    library.run(COUNT, *(ctypes.c_void_p(each.ctypes.data) for each in (x, y)))
    assert (y == expected).all() and b"\0fma\0" not in (tmp_path / "k.so").read_bytes()
    library.own.restype = ctypes.c_double
    assert bool(library.own(*map(ctypes.c_double, (0.1, 10, -1)))) is fuses  # The pragmas end with the file.


def test_printed_hip_needs_no_flag(tmp_path):
    defines = {"T": "double", "TINY": 1}
    text = FORMS.replace("sqrt(a) / b", "0")
    (tmp_path / "k.hip").write_text(okl.translate(text, "HIP", {"defines": defines, "optimize": False}).source)
    flags = "--offload-arch=gfx90a --cuda-device-only -O3 -std=c++17 -S k.hip -o -"
    code = toolchains.run(toolchains.program("hipcc"), *flags.split(), cwd=tmp_path, env={"HIP_PLATFORM": "amd"}).stdout
    assert len(re.findall(r"v_fmac?_f64", code)) == 3
