"""One-line reductions beside CUB and NumPy, hand-written ones on the CPU, and streams of half and complex numbers."""

import ctypes
import tempfile
from functools import partial

import numpy as np

import okl_py as okl
from benchmarks import occa
from benchmarks.harness import HERE, Table, check, check_all, race, race_on_host, shell

SOURCE = HERE / "reductions.okl"
ATTRIBUTES = ("reduce", "atomic")
EXPECTED = {"sum": lambda x, y: x.sum(), "dot": lambda x, y: x @ y, "maximum": lambda x, y: x.max()}
NUMBERS = {"_Float16": "float16", "float _Complex": "complex64", "double _Complex": "complex128"}


def one_liners(device, name, *arguments):
    return {
        f"@{how}": partial(device.buildKernel(SOURCE, name, {"defines/HOW": how}), *arguments) for how in ATTRIBUTES
    }


def run(options):
    import cupy

    device, n = okl.Device("CUDA"), 2**27
    with tempfile.TemporaryDirectory() as folder:
        flags = f"-O3 -std=c++17 -shared -Xcompiler=-fPIC -arch=sm_{cupy.cuda.Device().compute_capability}".split()
        shell("nvcc", *flags, HERE / "reductions_cub.cu", "-o", f"{folder}/cub.so")
        cub = ctypes.CDLL(f"{folder}/cub.so")
    x, y, total, room = cupy.random.random(n), cupy.random.random(n), cupy.zeros(1), cupy.empty(2**20, "u1")
    pointers = [ctypes.c_void_p(array.data.ptr) for array in (x, y, total, room)]
    columns = ["reduction", "@reduce", "@atomic", "CUB", "@reduce to CUB", "@atomic to CUB"]
    table = Table(f"Reductions of 2^27 doubles on {device.name}, in GB/s", columns)
    for name, expected in EXPECTED.items():
        racers = one_liners(device, name, n, x, y, total)
        racers["CUB"] = partial(cub[name], n, *pointers, ctypes.c_size_t(room.nbytes))
        check_all(racers, total, expected(x, y), partial(total.fill, 0))
        *ours, theirs = (x.nbytes * (1 + (name == "dot")) / seconds / 1e9 for seconds in race(racers).values())
        table.add(name, *ours, theirs, *(speed / theirs for speed in ours))
    return [table, tree(device, x, y[: n // 256]), streams(device, cupy)]


def tree(device, x, sums):
    settings = {"as written": {"coarsen": 1, "pack": 1}, "with the steps": {}}
    racers = {
        name: partial(device.buildKernel(SOURCE, "tree", {"defines/HOW": "reduce", **props}), sums.size, x, sums)
        for name, props in settings.items()
    }
    check_all(racers, sums, x.reshape(-1, 256).sum(1))
    table = Table(f"A tree by hand over 2^27 doubles on {device.name}", ["build", "GB/s"])
    for name, seconds in race(racers).items():
        table.add(name, x.nbytes / seconds / 1e9)
    return table


def streams(device, cupy):
    table = Table(f"Triads of 1 GiB an array on {device.name}, in GB/s", ["type", "okl_py", "device copy", "to copy"])
    for type, dtype in NUMBERS.items():
        n = 2**30 // np.dtype(dtype).itemsize
        a, b = (cupy.random.randint(0, 40, n, "i1").astype(dtype) for _ in range(2))
        out, s = cupy.empty_like(a), 3 + 1j if a.dtype.kind == "c" else 3
        triad = partial(device.buildKernel(SOURCE, "triad", {"defines": {"HOW": "reduce", "T": type}}), n, s, a, b, out)
        triad()
        check(type, out.view("u2"), (a + s * b).view("u2"))
        times = race({"triad": triad, "copy": partial(out.data.copy_from_device_async, a.data, a.nbytes)})
        ours, copy = 3 * a.nbytes / times["triad"] / 1e9, 2 * a.nbytes / times["copy"] / 1e9
        table.add(type, ours, copy, ours / copy)
    return table


def run_cpu(options):
    """Set OPENBLAS_NUM_THREADS=1, or NumPy's dot product has all the cores."""
    n, modes = 2**24, ("Serial", "OpenMP")
    (x, y), total = np.random.default_rng(0).random((2, n)), np.zeros(1)
    racers = {("NumPy", ""): partial(np.dot, x, y, out=total.reshape(()))}
    for mode in modes:
        device = okl.Device(mode)
        racers |= {(f"one line, {how}", mode): work for how, work in one_liners(device, "dot", n, x, y, total).items()}
        example = device.buildKernel(HERE.parent / "examples/reduction.okl", "dot")
        racers["examples/reduction.okl", mode] = partial(example, 64, n, x, y, total)
    check_all(racers, total, x @ y, partial(total.fill, 0))
    times = race_on_host(racers, rounds=25, pick=min)
    table = Table(f"Dot products of 2^24 doubles on {device.name}, as speeds to NumPy's", ["kernel", *modes])
    for kernel in dict.fromkeys(kernel for kernel, mode in times if mode):
        table.add(kernel, *(times["NumPy", ""] / times[kernel, mode] for mode in modes))
    return [table, *([inner_product(options, device, x, y)] if options.occa and options.libparanumal else [])]


def inner_product(options, device, x, y):
    path, name, blocks = options.libparanumal / "libs/linAlg/okl/linAlgInnerProd.okl", "innerProd1", np.zeros(256)
    props, arguments = (
        {"defines": {"dlong": "int", "dfloat": "double", "p_blockSize": 256}},
        (256, x.size, x, y, blocks),
    )
    racers = {
        "okl_py": partial(device.buildKernel(path, name, props), *arguments),
        "OCCA": occa.on_cpu(options.occa, path, name, props, device, arguments),
    }
    check_all(racers, blocks, (x * y).reshape(-1, 256, 256).sum((0, 2)))
    times = race_on_host(racers, pick=min)
    table = Table(f"libParanumal's {name} of 2^24 doubles on {device.mode}, in ms", ["okl_py", "OCCA", "speed-up"])
    table.add(1000 * times["okl_py"], 1000 * times["OCCA"], times["OCCA"] / times["okl_py"])
    return table
