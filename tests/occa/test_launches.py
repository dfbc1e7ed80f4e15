"""Kernels give the right results through OCCA's ABI, and a GPU's driver gets the right launches."""

import json
import re

import numpy as np
import pytest

from tests.occa.conftest import arrays
from tests.support import order, toolchains

KERNELS = """
typedef struct { double scale; } Factor;

@kernel void axpy(const int n, const Factor a, const double *x, double *y, const int unused) {
  for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) y[i] += a.scale * x[i];
}

// Its name is the C library's, its inner loops differ, and host code moves its pointer.
@kernel void index(const int rows, double *x, const double *absent) {
  for (int row = 1; row < rows; ++row) {
    double *line = x + 4 * row;
    for (int b = 0; b < 1; ++b; @outer) {
      @shared double s[4];
      for (int i = 0; i < 2; ++i; @inner) { s[i] = line[i]; s[i + 2] = line[i + 2]; }
      for (int i = 0; i < 4; ++i; @inner) line[i] = s[3 - i] + (absent ? 100 : OFFSET);
    }
  }
}

@kernel void bounded(const int n, double *x) {
  for (int b = 0; b < 40; ++b; @outer @max_inner_dims(8) @persistent) {
    for (int i = 0; i < n; ++i; @inner) x[b * n + i] = b;
  }
}
"""
CALLS = "defines/OFFSET=10 200 2.0 [700:256:200] [200] 0 axpy() 3 [12] null index() 2 [80] bounded()"
EXPECTED = [
    list(range(700)),
    list(np.arange(200) + 2 * np.arange(256, 456)),
    [0, 1, 2, 3, 17, 16, 15, 14, 21, 20, 19, 18],
    list(np.arange(80) // 2),
]


def assert_kernels_work(program, mode, *flags):
    program.write(KERNELS)
    result = program.run(f"{CALLS} 9 [360] bounded()", "--strict", *flags, mode=mode, check=False)
    assert arrays(result) == EXPECTED, result.stderr
    assert re.search(r"bounded: the block of 9 x 1 x 1 exceeds the bound of 8.*k\.okl:\d+", result.stderr)
    return result


@pytest.mark.parametrize("mode", ["Serial", "OpenMP", "OpenCL"])
def test_results_and_a_violated_bound(program, mode):
    result = assert_kernels_work(program, mode, "--profile")
    assert result.returncode == 3, "the program catches OCCA's exception"
    rows = re.findall(r"(\d+) +[\d.]+ +[\d.]+% +[\d.]+ +(\w+) +(k.okl:\d+)", result.stderr)
    assert set(rows) == {("1", "axpy", "k.okl:5"), ("2", "index", "k.okl:12"), ("1", "bounded", "k.okl:21")}


def test_results_under_check(program):
    assert assert_kernels_work(program, "OpenMP", "--check").returncode == 1


@pytest.mark.gpu
def test_results_on_cuda(real):
    toolchains.device("CUDA")
    assert_kernels_work(real, "CUDA")
    real.write(LARGE_SHARED)
    result = real.run("defines/COUNT=8192 [8192] turn()", "--strict", mode="CUDA")
    assert arrays(result) == [list(range(8191, -1, -1))]


TOTAL = """@kernel void total(const int n, const double *x, double *sum) {
  for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) { @reduce *sum += x[i]; }
}"""


@pytest.mark.parametrize("mode", ["OpenMP", "OpenCL"])
def test_a_reduction_gets_its_memory(program, mode):
    program.write(TOTAL)
    result = program.run("2000 [2000] [1] total() 3 [3] [1] total()", "--strict", mode=mode)
    assert arrays(result)[1::2] == [[1999000], [3]]


@pytest.mark.parametrize("mode", ["OpenMP", "OpenCL"])
def test_a_reduction_has_the_one_order(program, mode):
    program.write(TOTAL.replace("@tile(64", "@tile(n / 5000").replace("x[i]", "(x[i] - 7499) / 7"))
    result = program.run("15001 [15001] [1] total()", "--strict", mode=mode)
    assert arrays(result)[1] == [order.of_light_loop("+", (np.arange(15001) - 7499) / 7, 3)]


@pytest.mark.gpu
def test_a_reduction_on_cuda(real):
    toolchains.device("CUDA")
    real.write(TOTAL)
    result = real.run("2000 [2000] [1] total() 3 [3] [1] total()", "--strict", "--profile", mode="CUDA")
    assert arrays(result)[1::2] == [[1999000], [3]]
    assert re.search(r"2 +[\d.]+ +[\d.]+% +[\d.]+ +total +k.okl:2 +reduce", result.stderr)


def test_a_reduction_is_two_launches_on_a_gpu(stand_in):
    stand_in.write(TOTAL)
    result = stand_in.run("2000 [2000] [1] total() 3 [3] [1] total()", "--strict", "--profile", mode="CUDA")
    assert re.findall(r"(\d+) +[\d.]+ +[\d.]+% +[\d.]+ +total", result.stderr) == ["2", "2"]
    assert [" ".join(line.split()[:4]) for line in launches(result)] == [
        "allocate 32768",
        *(f"CUDA _occa_total_{number} grid {blocks},1,1" for number, blocks in ((0, 4), (1, 1), (0, 1), (1, 1))),
    ]


TOTALS_ON_TWO_DEVICES = "9 [9] [1] total() 3 [3] [1] total() renew 2000 [2000] [1] total() renew"


@pytest.mark.parametrize(
    ("mode", "settings", "expected"),
    [
        ("CUDA", {}, "allocate free destroy allocate free destroy"),
        ("HIP", {}, "allocate free destroy allocate free destroy"),
        ("CUDA", {"STAND_IN_WRAPS_STREAM": "1"}, "allocate allocate"),
        ("OpenCL", {}, "release release release"),
    ],
)
def test_scratch_memory_ends_with_its_stream_or_its_context(stand_in, mode, settings, expected):
    stand_in.write(TOTAL)
    result = stand_in.run(TOTALS_ON_TWO_DEVICES, "--strict", mode=mode, env=settings)
    assert [line.split()[0] for line in launches(result) if not line.startswith(mode)] == expected.split()


@pytest.mark.parametrize("mode", ["OpenCL", pytest.param("CUDA", marks=pytest.mark.gpu)])
def test_a_reduction_on_a_second_device_leaves_its_arrays_alone(real, mode):
    toolchains.device(mode)
    real.write(TOTAL)
    result = real.run(f"{TOTALS_ON_TWO_DEVICES} 9 [9000] [1] total()", "--strict", mode=mode)
    lengths_and_sums = [(9, 36), (3, 3), (2000, 1999000), (9000, 36)]
    assert arrays(result) == [each for length, sum in lengths_and_sums for each in (list(range(length)), [sum])]


SCALE = """@kernel void scale(const int n, const double *x, double *y) {
  for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) y[i] = 3 * x[i];
}"""


def test_a_mode_that_occa_was_built_without_is_serial(program):
    program.write(SCALE)
    assert arrays(program.run("2 [2] [2] scale()", "--strict", mode="Metal"))[1] == [0, 3]


def test_a_variant_runs_on_opencl(program):
    program.write(SCALE)
    result = program.run("1001 [1001] [1003] scale()", "--profile", "-k", "vectorize: 2", mode="OpenCL")
    assert arrays(result)[1] == [*range(0, 3003, 3), 1001, 1002]
    assert re.search(r"scale +k.okl:2 +vectorize", result.stderr)


@pytest.mark.parametrize(("mode", "version"), [("CUDA", "1.2.0"), ("HIP", "1.2.0"), ("CUDA", "2.0.0")])
def test_a_module_with_variants_is_unloaded_once(stand_in, mode, version):
    stand_in.write(SCALE)
    settings = {"STAND_IN_VERSION": version, "STAND_IN_UNLOADS": "1"}
    result = stand_in.run("1024 [1024] [1024] scale()", "--strict", "-k", "vectorize: 2", mode=mode, env=settings)
    assert [line.split()[:2] for line in launches(result)] == [[mode, "_occa_scale_1"], ["unload"]]


def launches(result):
    return [line for line in result.stdout.splitlines() if not line.startswith("=")]


def device_source(program):
    (entry,) = program.entries()
    return (entry / "source.cpp").read_text()


@pytest.mark.parametrize("mode", ["CUDA", "HIP"])
def test_a_driver_gets_the_variant_that_the_true_addresses_allow(stand_in, mode, tmp_path):
    stand_in.write(SCALE + KERNELS)
    calls = "defines/OFFSET=0 1024 [1100:2:1024] [1100:4:1024] scale() 1024 [1100:1:1024] null scale()"
    result = stand_in.run(calls, "--strict", "-k", "vectorize: 2", mode=mode, env={"STAND_IN_PARAMETERS": "ipp"})
    assert launches(result) == [
        f"{mode} _occa_scale_1 grid 8,1,1 block 64,1,1 shared 0 stream current: 1024 &2 &4",
        f"{mode} _occa_scale_0 grid 16,1,1 block 64,1,1 shared 0 stream current: 1024 &1 null",
    ]
    assert launches(stand_in.run("defines/OFFSET=0 2 [80] bounded()", "--strict", "-k", "vectorize: 2", mode=mode)) == [
        f"{mode} _occa_bounded_0 grid 15,1,1 block 2,1,1 shared 0 stream current:"
    ]
    (entry,) = stand_in.entries()
    first = json.loads((entry / "okl-device-metadata.json").read_text())["kernel"]["metadata"][0]
    assert [each["name"] for each in first["arguments"]] == ["n", "x", "y"], "an inline kernel is called by these"
    source = device_source(stand_in)
    compiled = toolchains.compile_cuda(source).ptx if mode == "CUDA" else toolchains.compile_hip(source, tmp_path)
    assert "_occa_scale_1" in compiled


LARGE_SHARED = """@kernel void turn(double *x) {
  for (int b = 0; b < 1; ++b; @outer) {
    @shared double s[COUNT];
    for (int i = 0; i < 256; ++i; @inner) for (int j = i; j < COUNT; j += 256) s[j] = x[j];
    for (int i = 0; i < 256; ++i; @inner) for (int j = i; j < COUNT; j += 256) x[j] = s[COUNT - 1 - j];
  }
}"""


def test_dynamic_shared_memory_is_asked_for(stand_in):
    stand_in.write(LARGE_SHARED)
    result = stand_in.run("defines/COUNT=8192 [1] turn() defines/COUNT=32768 [1] turn()", mode="CUDA", check=False)
    assert launches(result) == [
        "attribute 8 = 65536",
        "CUDA _occa_turn_0 grid 1,1,1 block 256,1,1 shared 65536 stream current:",
        "attribute 8 = 262144",
    ]
    assert "turn: @shared takes 262144 bytes, but this device allows 232448" in result.stderr


def test_persistent_clusters_fill_the_device(stand_in):
    stand_in.write(SCALE)
    result = stand_in.run("64000 [1] [1] scale()", "-k", "cluster: 4, persistent: true", mode="CUDA")
    assert launches(result) == ["CUDA _occa_scale_0 grid 12,1,1 block 64,1,1 shared 0 stream current:"]


def test_without_autotune_cuda_gets_the_variants_that_explain_shows(stand_in):
    path = toolchains.ROOT / "examples/matmul.okl"
    (nest,) = json.loads(toolchains.okl_command("explain", "--json", "-k", "arch: 'sm_90'", path).stdout)
    applied = [each["step"] for each in nest["optimizations"] if each["applied"] and each["step"] != "model"]
    stand_in.write(path.read_text())
    result = stand_in.run("4096 4096 4096 [1] [1] [1] matmul()", "--profile", "-k", "autotune: false", mode="CUDA")
    assert nest["alternatives"]
    assert f"{', '.join(applied)}, launch bounds" in result.stderr
    assert nest["alternatives"][-1]["about"].split()[:8] == device_source(stand_in).split("// Variant:")[-1].split()[:8]
