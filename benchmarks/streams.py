"""Element-wise kernels beside CUB, CuPy, the unoptimised baseline and the device's own copy."""

import ctypes
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cupy

import okl_py as okl
from benchmarks.harness import HERE, Table, check_all, race, shell

N, SCALAR = 2**28, 3
TYPES = {
    "int8": ("signed char", "float"),
    "int16": ("short", "float"),
    "float32": ("float", "double"),
    "float64": ("double", "float"),
}
STREAMS = {
    "fill": (0, "out = s"),
    "copy": (1, "out = a"),
    "scale": (1, "out = s * a"),
    "add": (2, "out = a + b"),
    "triad": (2, "out = a + s * b"),
    "cast": (1, "out = a"),
    "heavy": (2, "out = sin(a) * exp(-b) + sqrt(a + b) / log(a + 2)"),
}
"""How many arrays each reads, and its body for CuPy."""
BY_HAND = """
extern "C" __global__ void scalar(int n, double s, const double *a, const double *b, double *out) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  if (i < n) out[i] = a[i] + s * b[i];
}
extern "C" __global__ void wide(int n, double s, const double2 *a, const double2 *b, double2 *out) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  if (i >= n / 2) return;
  const double2 x = a[i], y = b[i];
  out[i] = make_double2(x.x + s * y.x, x.y + s * y.y);
}
"""


def build_cub(arch, types):
    with tempfile.TemporaryDirectory() as folder:
        flags = f"-O3 -std=c++17 --extended-lambda -shared -Xcompiler=-fPIC -arch=sm_{arch}".split()
        defines = [
            f"-D{name}={type.replace('signed char', 'int8_t')}"
            for name, type in zip(("ELEMENT", "CONVERTED"), types, strict=True)
        ]
        shell("nvcc", *flags, *defines, HERE / "streams_cub.cu", "-o", f"{folder}/cub.so")
        return ctypes.CDLL(f"{folder}/cub.so")


def contenders(device, library, dtype, name, a, b, out):
    reads, body = STREAMS[name]
    defines = dict(zip("TU", TYPES[dtype], strict=True))
    found = {
        label: partial(
            device.buildKernel(HERE / "streams.okl", name, {"defines": defines, "optimize": optimize}),
            N,
            SCALAR,
            a,
            b,
            out,
        )
        for label, optimize in (("okl_py", True), ("baseline", False))
    }
    inputs = ", ".join(f"{dtype} {parameter}" for parameter in "sab"[: reads + 1])
    elementwise = cupy.ElementwiseKernel(inputs, f"{out.dtype} out", body, f"cupy_{name}")
    found["CuPy"] = partial(elementwise, *(a.dtype.type(SCALAR), a, b)[: reads + 1], out)
    if name != "heavy":
        pointers = [ctypes.c_void_p(array.data.ptr) for array in (a, b, out)]
        found["CUB"] = partial(library[name], N, ctypes.c_double(SCALAR), *pointers)
    return found


def run(options):
    device = okl.Device("CUDA")
    with ThreadPoolExecutor() as pool:
        libraries = list(pool.map(partial(build_cub, cupy.cuda.Device().compute_capability), TYPES.values()))
    table = Table(
        f"Streams of 2^28 elements on {device.name}, in GB/s",
        ["stream", "type", "okl_py", "baseline", "CuPy", "CUB", "device copy", "to CUB", "to copy", "to baseline"],
    )
    for dtype, library in zip(TYPES, libraries, strict=True):
        a, b = ((cupy.random.random(N, "f") * 40).astype(dtype) for _ in range(2))
        for name, (reads, _) in STREAMS.items():
            if name == "heavy" and a.dtype.kind != "f":
                continue
            out = cupy.empty(N, {"float": "f", "double": "d"}[TYPES[dtype][1]] if name == "cast" else dtype)
            racers = contenders(device, library, dtype, name, a, b, out)
            racers["CuPy"]()
            check_all(racers, out, out.copy())
            spare = cupy.empty_like(a)
            times = race({**racers, "copy": partial(spare.data.copy_from_device_async, a.data, a.nbytes)})
            speed = {label: (reads * a.nbytes + out.nbytes) / seconds / 1e9 for label, seconds in times.items()}
            ours, cub, copy = speed["okl_py"], speed.get("CUB"), 2 * a.nbytes / times["copy"] / 1e9
            table.add(
                name,
                dtype,
                ours,
                speed["baseline"],
                speed["CuPy"],
                cub,
                copy,
                cub and ours / cub,
                ours / copy,
                ours / speed["baseline"],
            )
    return [table, by_hand(device, libraries[-1], a, b)]


def by_hand(device, library, a, b):
    out, module = cupy.empty_like(a), cupy.RawModule(code=BY_HAND)
    racers = {"okl_py": contenders(device, library, "float64", "triad", a, b, out)["okl_py"]}
    for name, each in (("scalar", 1), ("wide", 2)):
        arguments = (cupy.int32(N), cupy.float64(SCALAR), a, b, out)
        racers[f"by hand, {name}"] = partial(module.get_function(name), (N // 256 // each,), (256,), arguments)
    check_all(racers, out, a + SCALAR * b)
    times = race(racers)
    table = Table("Double-precision triad beside CUDA written by hand", ["kernel", "GB/s", "okl_py's speed to this"])
    for name, seconds in times.items():
        table.add(name, 3 * a.nbytes / seconds / 1e9, seconds / times["okl_py"])
    return table
