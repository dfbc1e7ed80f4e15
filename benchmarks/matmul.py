"""examples/matmul.okl beside its unoptimised form and cuBLAS, in single precision."""

from functools import partial

import cupy

import okl_py as okl
from benchmarks.harness import HERE, Table, check_all, race

SIZES = (4096, 4000)


def run(options):
    device = okl.Device("CUDA")
    build = partial(device.buildKernel, HERE.parent / "examples/matmul.okl", "matmul")
    kernels = {"okl_py": build(), "baseline": build({"optimize": False})}
    columns = ["size", "okl_py", "baseline", "cuBLAS", "speed to baseline", "speed to cuBLAS", "TFLOP/s"]
    table = Table(f"examples/matmul.okl on {device.name}, in microseconds", columns)
    for n in SIZES:
        # CuPy uses TF32 only if CUPY_TF32 is set. With terms of both signs, its error would fail the check.
        A, B = (cupy.random.random((n, n)).astype("f") - 0.5 for _ in range(2))
        C = cupy.empty_like(A)
        racers = {name: partial(kernel, n, n, n, A, B, C) for name, kernel in kernels.items()}
        racers["cuBLAS"] = partial(cupy.dot, A, B, out=C)
        check_all(racers, C, A.astype("d") @ B.astype("d"))
        ours, plain, cublas = race(racers, rounds=5, batch=3).values()
        table.add(n, ours * 1e6, plain * 1e6, cublas * 1e6, plain / ours, cublas / ours, 2 * n**3 / ours / 1e12)
    return [table]
