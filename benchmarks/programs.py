"""Whole solvers of libParanumal, alone and under `okl run`: python -m benchmarks.programs CHECKOUT

The checkout has its solvers built. Each is run with an empty cache, and then warm once its contests are settled. All
runs must print the same norm.
"""

import argparse
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import HERE, Table, shell

PREFIXES = {"alone": [], "ours": [sys.executable, "-m", "okl_py", "run", "--strict", "--"]}
SETTLING = [*PREFIXES["ours"][:-1], "-k", "autotune: true", "--"]
"""These runs are too short for a search in the background. This one leaves the same contenders, and their verdicts."""
_FIRST_STEP = re.compile(r"\(time, timestep, norm\)")
_SOLVED = re.compile(r"^\d+, \d+, (\S+), \d+,.*global: N, dofs, elapsed")
_NORM = re.compile(r"Solution norm = *(\S+)")


class Run(NamedTuple):
    seconds: float
    steps: float
    """The seconds of the time steps, or of the elliptic solver's iterations."""
    norm: float


def measured(command, folder, cache):
    """Steps are timed by when their lines are printed, so the output must not be held back."""
    environment = os.environ | {"LIBP_CACHE_DIR": str(cache), "CUDA_CACHE_DISABLE": "1"}
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        lines = [(time.perf_counter(), line) for line in process.stdout]
    seconds = time.perf_counter() - start
    if process.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{''.join(line for _, line in lines[-20:])}")

    def first(pattern):
        return next(((when, found) for when, line in lines if (found := pattern.search(line))), None)

    (end, norm), solved = first(_NORM), first(_SOLVED)
    return Run(seconds, float(solved[1][1]) if solved else end - first(_FIRST_STEP)[0], float(norm[1]))


def setup_file(solver_folder, element, options, scratch):
    settings = {"THREAD MODEL": options.mode, "POLYNOMIAL DEGREE": options.degree, "OUTPUT TO FILE": "FALSE"}
    settings |= {"FINAL TIME": options.final_time} | {f"BOX N{axis}": options.box for axis in "XYZ"}
    text = (solver_folder / f"setups/setup{element}3D.rc").read_text()
    for name, value in settings.items():
        text = re.sub(rf"(?m)^(\[{name}\].*\n).*", rf"\g<1>{value}", text)
    (scratch / "setup.rc").write_text(text)
    return scratch / "setup.rc"


def compare(solver, element, options, scratch):
    """For each of the two, the seconds of a cold run without its steps and of those; and the same of a settled run."""
    folder = options.checkout / "solvers" / solver
    program = [folder / f"{solver}Main", setup_file(folder, element, options, scratch)]
    ranks = ["mpirun", "--oversubscribe", "-n", str(options.ranks)] if options.ranks > 1 else []

    def run(name, prefix):
        return measured([*ranks, "stdbuf", "-oL", *prefix, *program], folder, scratch / name)

    def both():
        runs = {name: run(name, prefix) for name, prefix in PREFIXES.items()}
        if not math.isclose(runs["alone"].norm, runs["ours"].norm, rel_tol=options.tolerance):
            raise SystemExit(f"{solver} on {element} gives a wrong result: {runs}")
        return runs

    cold = both()
    times = [{name: run.seconds - run.steps for name, run in cold.items()}, {name: cold[name].steps for name in cold}]
    if not options.rounds:
        return times
    run("ours", SETTLING)
    warm = [both() for _ in range(options.rounds)]
    return [
        *times,
        {name: statistics.median(runs[name].seconds for runs in warm) for name in PREFIXES},
        {name: statistics.median(runs[name].steps for runs in warm) for name in PREFIXES},
    ]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.programs", description=__doc__)
    add = parser.add_argument
    add("checkout", type=lambda text: Path(text).resolve())
    add("-m", "--mode", default="CUDA")
    add("--solvers", nargs="+", default=["advection", "acoustics", "elliptic"])
    add("--elements", nargs="+", default=["Tet", "Hex"])
    add("--box", type=int, default=24, help="cells along each edge of the mesh, for each rank")
    add("--degree", type=int, default=4)
    add("--final-time", type=float, default=0.5)
    add("--ranks", type=int, default=1)
    add("--rounds", type=int, default=3, help="of warm runs; with 0, only the cold ones are timed")
    add("--tolerance", type=float, default=1e-9, help="of the norm, relative")
    options = parser.parse_args()
    for once_for_an_installation in (["run", "--env"], ["translate", "-m", "cuda", HERE.parent / "examples/add.okl"]):
        shell(sys.executable, "-m", "okl_py", *once_for_an_installation)

    measures = ["Cold start", "Its steps", *(["Warm run", "Settled steps"] if options.rounds else [])]
    columns = [f"{what}{unit}" for what in measures for unit in (" alone, s", " ratio")]
    table = Table(f"libParanumal on {options.mode}; a ratio above 1 favours okl run", ["Solver", "Mesh", *columns])
    for solver in options.solvers:
        for element in options.elements:
            with tempfile.TemporaryDirectory() as scratch:
                times = compare(solver, element, options, Path(scratch))
            table.add(solver, element, *(x for each in times for x in (each["alone"], each["alone"] / each["ours"])))
    print(table)


if __name__ == "__main__":
    main()
