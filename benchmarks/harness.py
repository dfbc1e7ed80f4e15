"""Timing, checking and printing, for all the suites."""

import statistics
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import okl_py as okl
from benchmarks.settling import settle

HERE = Path(__file__).parent


@dataclass
class Table:
    title: str
    columns: list
    rows: list = field(default_factory=list)

    def add(self, *row):
        self.rows.append([float(f"{cell:.4g}") if isinstance(cell, float) else cell for cell in row])

    def __str__(self):
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        return f"{self.title}\n\n" + "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines) + "\n"


def _cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
    return "-" if value is None else str(value)


def _settle(contenders):
    """End the contests of those functions that are one of our kernels with its arguments."""
    for name, launch in contenders.items():
        if isinstance(kernel := getattr(launch, "func", None), okl.Kernel) and (problem := settle(kernel, launch)):
            raise SystemExit(f"{name}: {problem}")


def race(contenders, rounds=7, batch=5):
    """The median seconds that each function's launch takes on the GPU. They take turns, so drift favours none."""
    import cupy

    _settle(contenders)
    times = {name: [] for name in contenders}
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    for _ in range(rounds):
        for name, launch in contenders.items():
            launch()  # Keeps the GPU busy while the timed launches are queued.
            start.record()
            for _ in range(batch):
                launch()
            end.record()
            end.synchronize()
            times[name].append(cupy.cuda.get_elapsed_time(start, end) / 1000 / batch)
    return {name: statistics.median(samples) for name, samples in times.items()}


def race_on_host(contenders, rounds=7, clock=time.perf_counter, pick=statistics.median):
    _settle(contenders)
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            start = clock()
            work()
            times[name].append(clock() - start)
    return {name: pick(samples) for name, samples in times.items()}


def is_close(actual, expected):
    """Integers must be equal; reals must be close in norm. NaN never passes."""
    if actual.dtype.kind != "f":
        return bool((actual == expected).all())
    error = float(((actual - expected) ** 2).sum(dtype="d") / (expected**2).sum(dtype="d")) ** 0.5
    return error <= 1000 * np.finfo(actual.dtype).eps


def check(name, actual, expected):
    if not is_close(actual, expected):
        raise SystemExit(f"{name} gives a wrong result")


def check_all(contenders, output, expected, reset=None):
    """Run each contender once, on an output that holds no earlier result."""
    _settle(contenders)
    for name, launch in contenders.items():
        reset() if reset else output.fill(99)
        launch()
        check(name, output, expected)


def launches(kernel, arguments):
    """The symbol, the grid and the block of each launch that a call would make."""
    numbers = [each if np.isscalar(each) else 0 for each in arguments]
    return [(symbol, grid, block) for symbol, grid, block, _ in kernel._host_code.launches(*numbers)]


def summary(error):
    lines = str(error).splitlines()
    return next((line for line in lines if "error" in line), lines[0])


def shell(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if result.returncode:
        raise SystemExit(f"{command[0]} failed:\n{result.stderr}")
    return result.stdout
