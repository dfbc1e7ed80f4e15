"""What the 64-bit index of a `@dim` costs, beside the same index written in 32 bits."""

import time
from functools import partial

import numpy as np

import okl_py as okl
from benchmarks.harness import HERE, Table, check, race, race_on_host

KERNELS = ("copy", "star7", "star13", "box27", "periodic7")
TYPES = {"double": np.float64, "float": np.float32}


def run(options):
    import cupy

    return [_table(okl.Device("CUDA"), cupy, 384, race)]


def run_cpu(options):
    return [_table(okl.Device("Serial"), np, 96, partial(race_on_host, rounds=41, clock=time.thread_time, pick=min))]


def _table(device, arrays, size, timed):
    table = Table(f"A @dim of {size}^3 on {device.name}: speed to an index in 32 bits", ["kernel", *TYPES])
    for name in KERNELS:
        speeds = []
        for real, dtype in TYPES.items():
            a = arrays.random.random((size,) * 3).astype(dtype)
            racers, results = {}, []
            for defines in ({"real": real}, {"real": real, "NARROW": 1}):
                kernel = device.buildKernel(HERE / "indices.okl", name, {"defines": defines, "autotune": False})
                results.append(arrays.zeros_like(a))
                kernel(size, size, size, a, results[-1])
                racers[len(racers)] = partial(kernel, size, size, size, a, results[0])
            check(name, *results)
            wide, narrow = timed(racers).values()
            speeds.append(narrow / wide)
        table.add(name, *speeds)
    return table
