"""What a launch and a build cost on the host."""

import statistics
import sys
import time
from functools import partial

import cupy

import okl_py as okl
from benchmarks.harness import Table, check_all, race_on_host, shell
from benchmarks.settling import settle
from benchmarks.workers import ADD, empty_cache

RAW = """extern "C" __global__ void add(int n, const float *a, const float *b, float *out) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  if (i < n) out[i] = a[i] + b[i];
}"""
CALLS = 20_000
IN_A_NEW_PROCESS = """
import sys, time, okl_py as okl
device = okl.Device("CUDA")
start = time.perf_counter()
device.buildKernel(sys.argv[1], "addVectors", {"defines": {"RUN": 1}})
print(time.perf_counter() - start, "okl_py.frontend.parser" in sys.modules)
"""


def _repeated(device, launch):
    def work():
        for _ in range(CALLS):
            launch()
        device.finish()

    return work


def launches(device):
    n, add, raw = 1024, device.buildKernel(ADD, "addVectors"), cupy.RawKernel(RAW, "add")
    a, b, out = (cupy.random.random(n, "f") for _ in range(3))
    x, y, z = map(device.wrap_memory, (a, b, out))
    u, v, w = map(device.malloc, (a, b, out))
    count, grid, block = cupy.int32(n), (n // 256,), (256,)
    once = {
        "CuPy RawKernel": lambda: raw(grid, block, (count, a, b, out)),
        "okl_py, CuPy arrays": lambda: add(n, a, b, out),
        "okl_py, wrapped CuPy arrays": lambda: add(n, x, y, z),
    }
    check_all(once, out, a + b)
    once["okl_py, Memory"] = lambda: add(n, u, v, w)
    check_all({"Memory": once["okl_py, Memory"]}, w.share(), a + b)

    times = race_on_host({name: _repeated(device, launch) for name, launch in once.items()})
    table = Table(f"A launch of vector add on {device.name}", ["call", "microseconds", "cost to RawKernel"])
    for name, seconds in times.items():
        table.add(name, seconds / CALLS * 1e6, seconds / times["CuPy RawKernel"])
    return table


def settled_launches(device):
    """Kernels with contests, on so few tiles that the host sets the pace."""
    table = Table(
        f"A settled launch on {device.name}, in microseconds", ["kernel", "winner of a contest", "no contest"]
    )
    floats, doubles = device.zeros(2**18, "f"), device.zeros(2**18)
    cases = {
        "advect": ("advection.okl", {"defines": {"NODES": 4}}, (512, doubles, doubles, doubles, device.zeros(2**18))),
        "matmul": ("matmul.okl", {}, (256, 256, 1, floats, floats, device.zeros(2**18, "f"))),
    }
    for name, (file, props, arguments) in cases.items():
        kernels = [device.buildKernel(ADD.with_name(file), name, props | {"autotune": each}) for each in (True, False)]
        if problem := settle(kernels[0], partial(kernels[0], *arguments)):
            raise SystemExit(problem)
        times = race_on_host({each: _repeated(device, partial(each, *arguments)) for each in kernels})
        table.add(name, *(seconds / CALLS * 1e6 for seconds in times.values()))
    return table


def builds(device):
    def timed(run):
        start = time.perf_counter()
        device.buildKernelFromString(ADD.read_text().replace("a[i] +", f"{run} * a[i] +"), "addVectors")
        return time.perf_counter() - start

    runs = [time.time_ns() % 10**6 * 16 + run for run in range(9)]  # New text, so that no cache has seen it.
    table = Table("buildKernel of vector add", ["build", "milliseconds"])
    table.add("cold, in a running process", statistics.median(map(timed, runs)) * 1e3)
    table.add("cached, in a running process", statistics.median(map(timed, runs)) * 1e3)
    first, *later = [shell(sys.executable, "-c", IN_A_NEW_PROCESS, ADD).split() for _ in range(4)]
    if any(loaded_parser == "True" for _, loaded_parser in later):
        raise SystemExit("a cached build loaded the parser")
    table.add("cold, as a process's first", float(first[0]) * 1e3)
    table.add("cached, as a process's first", statistics.median(float(seconds) for seconds, _ in later) * 1e3)
    return table


def run(options):
    with empty_cache():
        device = okl.Device("CUDA")
        return [launches(device), settled_launches(device), builds(device)]
