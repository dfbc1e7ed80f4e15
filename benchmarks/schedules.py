"""A transpose and a matrix product under each schedule, beside schedulers written by hand."""

from functools import partial

import cupy

import okl_py as okl
from benchmarks.harness import HERE, Table, check_all, race

AS_WRITTEN = {"coarsen": 1, "pack": 1, "positions": 1, "unroll_trips": 1, "pad": 0, "min_blocks": 0}
AS_WRITTEN |= dict.fromkeys(("prefetch", "post_updates", "tensor_cores", "bins"), False)
"""A nest with a schedule gets no searched step, so the plain one must not either."""
SCHEDULES = {
    "plain": {},
    "raster y": {"raster": "y"},
    "swizzle 8, raster x": {"swizzle": 8, "raster": "x"},
    "swizzle 8": {"swizzle": 8},
    "persistent": {"persistent": True},
    "swizzle 8, persistent": {"swizzle": 8, "persistent": True},
    "cluster 2 x 2": {"cluster": [2, 2]},
    "all three": {"cluster": [2, 2], "swizzle": 8, "persistent": True},
}


def by_hand(device, name, props, tiles, block, arguments):
    defines = (f"-DBAND={props.get('swizzle', 1)}", f"-DPERSISTENT={int('persistent' in props)}")
    kernel = cupy.RawKernel((HERE / "schedules.cu").read_text(), name, defines)
    if "persistent" in props:
        resident = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(kernel.kernel.ptr, 256, 0)
        tiles = resident * device.capabilities.compute_units
    return partial(kernel, (tiles,), block, tuple(cupy.int32(a) if isinstance(a, int) else a for a in arguments))


def run(options):
    device = okl.Device("CUDA")
    a = cupy.random.random((16384, 16384), "f")
    A, B = cupy.random.random((2, 4096, 4096), "f")
    problems = [
        (HERE / "kernels.okl", "transpose", (len(a), a, cupy.empty_like(a)), a.T, 512**2, (32, 8)),
        (
            HERE.parent / "examples/matmul.okl",
            "matmul",
            (4096, 4096, 4096, A, B, cupy.empty_like(A)),
            A @ B,
            256**2,
            (16, 16),
        ),
    ]
    columns = ["kernel", "schedule", "okl_py", "by hand", "speed to plain", "speed to by hand"]
    table = Table(f"Transpose of 16384^2 and product of 4096^2 floats on {device.name}, in microseconds", columns)
    for path, name, arguments, expected, tiles, block in problems:
        racers = {
            label: partial(device.buildKernel(path, name, AS_WRITTEN | props), *arguments)
            for label, props in SCHEDULES.items()
        }
        for label, props in SCHEDULES.items():
            if props and "cluster" not in props and props.get("raster") != "x":
                racers[label, "by hand"] = by_hand(device, name, props, tiles, block, arguments)
        check_all(racers, arguments[-1], expected)
        times = race(racers, rounds=5, batch=3)
        for label in SCHEDULES:
            ours, hand = times[label], times.get((label, "by hand"))
            table.add(name, label, ours * 1e6, hand and hand * 1e6, times["plain"] / ours, hand and hand / ours)
    return [table]
