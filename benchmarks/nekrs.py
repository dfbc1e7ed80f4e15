"""nekRS 23's example turbChannel, alone and under `okl run`: python -m benchmarks.nekrs NEKRS_HOME

It is run with an empty cache of kernels, then until its contests are settled, and then warm. Runs under `--profile`
give each kernel's time, and what the profile itself costs.
"""

import argparse
import os
import re
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import product
from math import prod
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import Table, shell

CASE = "turbChannel"
OKL_RUN = [sys.executable, "-m", "okl_py", "run"]
OURS = [*OKL_RUN, "--strict"]
REFUSING = [*OKL_RUN, "-k", "headers: '#error'"]
"""This leaves every file to OCCA, so that the profile can time OCCA's own translations."""
WARM_UP_STEPS = 20
PROFILE = ["--profile", "--profile-from", "cflHex3D:10"]
"""That kernel runs a few times in each step, and never during the start-up's timing of versions."""
EVERY_CALL = [*PROFILE, "--trace", os.devnull]
"""While there is room in its trace, the profile takes no samples but times every call."""
QUIET_SECONDS = 20
"""The contests count as settled once nothing has been stored for so long."""
LEAST_SHARE = 0.01

_STEP = re.compile(r"(?m)^step= .*elapsedStepSum= (\S+)s")
_ITERATIONS = re.compile(r"(?m)^(P|UVW) *: iter (\d+)")
_PROFILE_ROW = re.compile(r"(?m)^ *\d+ +~?([\d.]+) +[\d.]+% +[\d.]+ +([A-Za-z_]\w*?)(?:_v\d+)? ")


class Run(NamedTuple):
    start_seconds: float
    """The time until the first step has ended."""
    output: str

    @property
    def step_seconds(self):
        totals = list(map(float, _STEP.findall(self.output)))[WARM_UP_STEPS - 1 :]
        return (totals[-1] - totals[0]) / (len(totals) - 1)

    @property
    def iterations(self):
        """The solver and its count, for each solve of pressure and of velocity."""
        return [(solver, int(count)) for solver, count in _ITERATIONS.findall(self.output)]

    @property
    def kernel_seconds(self):
        """By kernel, from the profile. The versions among which nekRS chooses count as one kernel."""
        totals = Counter()
        for seconds, kernel in _PROFILE_ROW.findall(self.output):
            totals[kernel] += float(seconds)
        return totals


def channel_mesh(shape):
    """A unit cube in Nek5000's format re2, with walls across y, and periodic along x and z. The case stretches it."""
    cells = [cell[::-1] for cell in product(*map(range, shape[::-1]))]
    numbers = {cell: number for number, cell in enumerate(cells, 1)}
    corners = [(x, y, z) for z in (0, 1) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))]
    faces = {(1, -1): 1, (0, 1): 2, (1, 1): 3, (0, -1): 4, (2, -1): 5, (2, 1): 6}  # By their axis and direction.
    elements, boundaries = [], []
    for cell, number in numbers.items():
        places = ((cell[axis] + corner[axis]) / shape[axis] for axis in range(3) for corner in corners)
        elements.append(struct.pack("25d", 0, *places))
        for (axis, direction), face in faces.items():
            if 0 <= cell[axis] + direction < shape[axis]:
                continue
            opposite = (*cell[:axis], shape[axis] - 1 - cell[axis], *cell[axis + 1 :])
            partner, kind = ((0, 0), b"W") if axis == 1 else ((numbers[opposite], faces[axis, -direction]), b"P")
            boundaries.append(struct.pack("7d8s", number, face, *partner, 0, 0, 0, kind.ljust(8)))
    header = f"#v002{len(cells):9}  3{len(cells):9} hdr".ljust(80).encode() + struct.pack("f", 6.54321)
    return b"".join([header, *elements, struct.pack("2d", 0, len(boundaries)), *boundaries])


def parameters(home, steps):
    """The example's file of parameters, for a run of so many steps that writes no fields."""
    text = (home / "examples" / CASE / f"{CASE}.par").read_text()
    text = re.sub(r"(?m)^(stopAt|endTime|writeInterval) .*\n", "", text)
    return text.replace("[GENERAL]\n", f"[GENERAL]\nstopAt = numSteps\nnumSteps = {steps}\nwriteInterval = -1\n")


class Case:
    """A copy of the example in a folder of its own. All cases in one `scratch` folder share their caches of kernels."""

    def __init__(self, home, mode, shape, scratch):
        self.home, self.mode, self.scratch = home, mode, scratch
        self.folder = scratch / str(prod(shape))
        if not self.folder.exists():
            shutil.copytree(home / "examples" / CASE, self.folder)
            (self.folder / f"{CASE}.re2").write_bytes(channel_mesh(shape))

    def start(self, prefix, cache, steps):
        (self.folder / f"{CASE}.par").write_text(parameters(self.home, steps))
        program = [self.home / "bin/nekrs", "--setup", CASE, "--backend", self.mode]
        return subprocess.Popen(
            ["stdbuf", "-oL", *prefix, *(["--"] if prefix else []), *program],
            cwd=self.folder,
            env=os.environ | {"NEKRS_HOME": str(self.home), "OCCA_CACHE_DIR": f"{self.scratch / cache}/"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, prefix, cache, steps):
        start = time.perf_counter()
        with self.start(prefix, cache, steps) as process:
            lines = [(time.perf_counter(), line) for line in process.stdout]
        output = "".join(line for _, line in lines)
        if process.returncode:
            raise SystemExit(f"nekRS failed:\n{output[-3000:]}")
        return Run(next(when for when, line in lines if _STEP.match(line)) - start, output)

    def settle(self):
        """Takes steps for as long as the worker stores contenders, or the contests verdicts."""
        with self.start(OURS, "ours", 10**9) as process:
            stored, changed, looked = None, 0, 0
            for _ in filter(_STEP.match, process.stdout):
                if (now := time.perf_counter()) < looked + 1:
                    continue
                found, looked = set(self.scratch.glob("ours/cache/*/okl-contest*/*")), now
                if found != stored:
                    stored, changed = found, now
                elif now > changed + QUIET_SECONDS:
                    return process.kill()
        raise SystemExit("nekRS ended before its contests were settled")


def steps_table(title, runs):
    """`runs` has a list for each command, of which the first is nekRS alone."""
    table = Table(title, ["Command", "Step, ms", "Ratio", "Pressure iterations", "Velocity's", "Solves that differ"])
    medians = {name: statistics.median(run.step_seconds for run in each) for name, each in runs.items()}
    for name, (run, *_) in runs.items():
        totals = [sum(count for each, count in run.iterations if each == solver) for solver in ("P", "UVW")]
        differing = sum(a != b for a, b in zip(run.iterations, runs["alone"][0].iterations, strict=True))
        table.add(name, 1000 * medians[name], f"{medians['alone'] / medians[name]:.3f}", *totals, differing)
    return table


def kernels_table(title, alone, ours):
    table = Table(title, ["Kernel", "Share of OCCA's kernels, %", "Ratio"])
    theirs, ours = alone.kernel_seconds, ours.kernel_seconds
    for kernel, seconds in theirs.most_common():
        if seconds >= LEAST_SHARE * theirs.total():
            table.add(kernel, 100 * seconds / theirs.total(), seconds / ours[kernel])
    table.add("All", 100.0, theirs.total() / ours.total())
    return table


def compare(case, options):
    case.settle()
    commands = {"alone": ([], "alone"), "okl run": (OURS, "ours"), "--profile": ([*OURS, *PROFILE], "ours")}
    runs = {name: [] for name in commands}
    for _, name in product(range(options.rounds), commands):
        runs[name].append(case.run(*commands[name], options.steps))
    title = f"{case.folder.name} elements on {options.mode}; a ratio above 1 favours okl run"
    print(steps_table(title, runs))
    alone = case.run([*REFUSING, *EVERY_CALL], "alone", options.steps)
    print(kernels_table(title, alone, case.run([*OURS, *EVERY_CALL], "ours", options.steps)))


def _shape(text):
    """A periodic direction needs three elements, so that no two share more than one face."""
    if not re.fullmatch(r"\d+x\d+x\d+", text) or min(shape := tuple(map(int, text.split("x")))) < 3:
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form 12x8x8, with at least 3 along each axis")
    return shape


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nekrs", description=__doc__)
    add = parser.add_argument
    add("home", type=lambda text: Path(text).resolve(), help="the folder in which nekRS is installed")
    add("-m", "--mode", default="CUDA")
    add("--meshes", nargs="+", type=_shape, default=[(12, 8, 8), (36, 16, 18)], help="elements along x, y and z")
    add("--steps", type=int, default=100, help=f"of which the first {WARM_UP_STEPS} are not timed")
    add("--rounds", type=int, default=3, help="of warm runs")
    options = parser.parse_args()
    if not (options.home / "examples" / CASE).is_dir():
        parser.error(f"'{options.home}' has no examples/{CASE}")
    if not WARM_UP_STEPS < options.steps <= 1000 or options.rounds < 1:  # Later steps print less about their solves.
        parser.error(f"--steps must be from {WARM_UP_STEPS + 1} to 1000, and --rounds at least 1")
    shell(*OKL_RUN, "--env")

    with tempfile.TemporaryDirectory() as scratch:
        cases = [Case(options.home, options.mode, shape, Path(scratch)) for shape in options.meshes]
        cases[0].run([], "first", 1)  # This compiles the case's own Fortran and C++, which are no part of a cold start.
        alone, ours = cases[0].run([], "alone", 1).start_seconds, cases[0].run(OURS, "ours", 1).start_seconds
        print(
            f"A cold start takes {alone:.0f} s alone, and {ours:.0f} s under okl run: a ratio of {alone / ours:.2f}.\n"
        )
        for case in cases:
            compare(case, options)


if __name__ == "__main__":
    main()
