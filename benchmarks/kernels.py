"""Kernels of our own beside the unoptimised baseline and, given its path, OCCA's output; and specialisation."""

from functools import partial

import cupy

import okl_py as okl
from benchmarks import occa
from benchmarks.harness import HERE, Table, check_all, race

EXAMPLES = HERE.parent / "examples"
random = cupy.random.random


def problems():
    """Each kernel's file and name, its arguments with the output last, the right output, and the bytes moved."""
    x, y = random(2**27), random(2**27)
    yield EXAMPLES / "reduction.okl", "dot", (2048, x.size, x, y, cupy.zeros(1)), (x @ y)[None], 2 * x.nbytes
    a = random((16384, 16384), "f")
    yield HERE / "kernels.okl", "transpose", (len(a), a, cupy.empty_like(a)), a.T, 2 * a.nbytes
    second = cupy.concatenate([cupy.zeros(1), x[:-2] - 2 * x[1:-1] + x[2:], cupy.zeros(1)])
    yield HERE / "kernels.okl", "stencil", (x.size, x, cupy.empty_like(x)), second, 2 * x.nbytes
    D, w, u = random((8, 8)), random((2**15, 8, 8, 8)), random((2**15, 8, 8, 8))
    axes = [(w.swapaxes(axis, 3) * (u.swapaxes(axis, 3) @ D.T) @ D).swapaxes(axis, 3) for axis in (1, 2, 3)]
    yield HERE / "kernels.okl", "hexahedron", (len(u), D, w, u, cupy.empty_like(u)), sum(axes), 3 * u.nbytes


def run(options):
    device = okl.Device("CUDA")
    table = Table(f"Kernels on {device.name}, in GB/s", ["kernel", "okl_py", "baseline", "OCCA", "to baseline"])
    for path, name, arguments, expected, nbytes in problems():
        ours, baseline = (device.buildKernel(path, name, {"optimize": optimize}) for optimize in (True, False))
        racers = {"okl_py": partial(ours, *arguments), "baseline": partial(baseline, *arguments)}
        if options.occa:
            racers["OCCA"] = occa.on_gpu(options.occa, path, name, {}, baseline, arguments)
        check_all(racers, arguments[-1], expected, partial(arguments[-1].fill, 0))
        speed = {label: nbytes / seconds / 1e9 for label, seconds in race(racers).items()}
        table.add(name, speed["okl_py"], speed["baseline"], speed.get("OCCA"), speed["okl_py"] / speed["baseline"])
    return [table, specialization(device)]


def specialization(device):
    table = Table("examples/tensor.okl on 2^24 nodes, in microseconds", ["n", "generic", "specialised", "speed-up"])
    for n in (4, 6, 8, 10):
        D, u = random((n, n), "f"), random((2**24 // n**3, n, n, n), "f")
        v = cupy.empty_like(u)
        kernels = {
            s: device.buildKernel(EXAMPLES / "tensor.okl", "differentiate", {"specialize": s}) for s in (False, True)
        }
        racers = {s: partial(kernel, len(u), n, D, u, v) for s, kernel in kernels.items()}
        check_all(racers, v, sum((u.swapaxes(axis, 3) @ D.T).swapaxes(axis, 3) for axis in (1, 2, 3)))
        times = race(racers)
        table.add(n, times[False] * 1e6, times[True] * 1e6, times[False] / times[True])
    return table
