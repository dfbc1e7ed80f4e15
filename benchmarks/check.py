"""The Check mode on the examples, beside Serial and beside Oclgrind's race detector."""

import json
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import okl_py as okl
from benchmarks.harness import HERE, Table, check, race_on_host, shell

LARGE, SMALL = 1024, 64
"""The problems have about the square of these in elements. Oclgrind would take minutes on the large ones."""


def problems(side):
    """For each example: its kernel, its arguments with the output last, and what NumPy makes the output."""
    random, n = np.random.default_rng(0), side * side
    a, b = random.random((2, n), np.float32)
    yield "add", "addVectors", (n, a, b, np.zeros_like(a)), a + b

    u = random.random((side + 2, side))
    heated = np.zeros_like(u)
    heated[1:-1, 1:-1] = 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + u[1:-1, 1:-1])
    yield "heat", "step", (side, side, 0.2, u, np.zeros_like(u)), heated

    data = random.integers(0, 2**16, n, np.uint16)
    yield "histogram", "histogram", (4, n, data, np.zeros(2**16, np.int32)), np.bincount(data, minlength=2**16)

    m = side // 2
    A, B = random.random((2, m, m), np.float32)
    yield "matmul", "matmul", (m, m, m, A, B, np.zeros_like(A)), A @ B

    x, y = random.random((2, n))
    yield "reduction", "dot", (side // 16, n, x, y, np.zeros(1)), np.array([x @ y])

    terms = random.random((48, n // 32))
    mixed = terms.copy()
    for k in [*range(48)] * 3:
        mixed[k] = 0.5 * (mixed[k] + mixed[(k + 1) % 48])
    yield "registers", "mix", (n // 32 // 128, 128, 3, terms, np.zeros_like(terms)), mixed

    D, values = random.random((8, 8)), random.random((n // 64, 8, 8))
    yield "tensor", "differentiate", (len(values), 8, D, values, np.zeros_like(values)), D @ values + values @ D.T


def measure(modes, side, rounds):
    """The least seconds that a launch of each example takes on each mode, once its result is known to be right."""
    devices, times = {mode: okl.Device(mode) for mode in modes}, {}

    def launch(kernel, arguments):
        kernel(*arguments)
        kernel.device.finish()

    for example, name, arguments, expected in problems(side):
        launches = {}
        for mode, device in devices.items():
            kernel = device.buildKernel(HERE.parent / "examples" / f"{example}.okl", name, {"autotune": False})
            values = [device.malloc(each) if isinstance(each, np.ndarray) else each for each in arguments]
            launches[mode] = partial(launch, kernel, values)
            launches[mode]()
            check(f"{example} on {mode}", values[-1].to_ndarray(), expected.ravel())
        times[example] = race_on_host(launches, rounds, pick=min)
    return times


def under_oclgrind():
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        command = "oclgrind", "--data-races", "--log", log, sys.executable, "-m", "benchmarks.check"
        times = json.loads(shell(*command, cwd=HERE.parent, env={**os.environ, "PYOPENCL_NO_CACHE": "1"}))
        if log.exists() and (complaint := log.read_text()):
            raise SystemExit(f"Oclgrind finds a fault in an example:\n{complaint[:2000]}")
    return times


def run(options):
    name = okl.Device("Check").name
    large = Table(f"Check beside Serial on {name}, in milliseconds", ["example", "Serial", "Check", "time to Serial's"])
    for example, times in measure(["Serial", "Check"], LARGE, rounds=9).items():
        large.add(example, times["Serial"] * 1e3, times["Check"] * 1e3, times["Check"] / times["Serial"])
    if not shutil.which("oclgrind"):
        print("Oclgrind is not installed, so there is no table for it", file=sys.stderr)
        return [large]
    small = Table(
        "Check beside Oclgrind on smaller arrays, in milliseconds", ["example", "Oclgrind", "Check", "speed-up"]
    )
    theirs = under_oclgrind()
    for example, times in measure(["Check"], SMALL, rounds=9).items():
        small.add(
            example, theirs[example]["OpenCL"] * 1e3, times["Check"] * 1e3, theirs[example]["OpenCL"] / times["Check"]
        )
    return [large, small]


if __name__ == "__main__":
    print(json.dumps(measure(["OpenCL"], SMALL, rounds=2)))
