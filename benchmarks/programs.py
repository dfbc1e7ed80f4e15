"""Whole solvers of libParanumal, alone and under `okl run`: python -m benchmarks.programs CHECKOUT

The checkout has its solvers built. Each is run with an empty cache and then warm, and must print the same norm.
"""

import argparse
import ctypes
import math
import os
import re
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.harness import Table, shell

_SET_CHILD_SUBREAPER = 36


def measured(command, folder, cache, clock):
    """The seconds that a run takes, and the norm of its solution."""
    start = clock()
    output = shell(*command, cwd=folder, env=os.environ | {"LIBP_CACHE_DIR": str(cache)})
    with suppress(ChildProcessError):
        while clock is processor_time:  # The translator's process has been handed to this one.
            os.wait()
    return clock() - start, float(re.search(r"Solution norm = *(\S+)", output)[1])


def processor_time():
    return os.times().children_user + os.times().children_system


def setup_file(path, folder, settings):
    text = path.read_text()
    for name, value in settings.items():
        text = re.sub(rf"(?m)^(\[{name}\].*\n).*", rf"\g<1>{value}", text)
    target = Path(tempfile.mkdtemp(dir=folder), "setup.rc")
    target.write_text(text)
    return target


def compare(solver, element, options, scratch):
    """For each of the two: the seconds when cold, when warm, and of the time steps alone."""
    folder, clock = options.checkout / "solvers" / solver, processor_time if options.cpu_time else time.perf_counter
    settings = {"THREAD MODEL": options.mode, "POLYNOMIAL DEGREE": options.degree, "OUTPUT TO FILE": "FALSE"}
    settings |= {f"BOX N{axis}": options.box for axis in "XYZ"}
    ends = [options.final_time] if solver == "elliptic" else [options.final_time, options.final_time / 1000]
    setup = folder / f"setups/setup{element}3D.rc"
    whole, *brief = (setup_file(setup, scratch, settings | {"FINAL TIME": f"{end:.12f}"}) for end in ends)
    ranks = ["mpirun", "--oversubscribe", "-n", options.ranks] if options.ranks > 1 else []
    prefixes = {"alone": [], "ours": [sys.executable, "-m", "okl_py", "run", "--strict", "--"]}

    def run(name, setup):
        return measured([*ranks, *prefixes[name], folder / f"{solver}Main", setup], folder, scratch / name, clock)

    cold = {name: run(name, (*brief, whole)[0])[0] for name in prefixes}
    rounds = [{name: run(name, whole) for name in prefixes} for _ in range(options.rounds)]
    for results in rounds:
        if not math.isclose(results["alone"][1], results["ours"][1], rel_tol=options.tolerance):
            raise SystemExit(f"{solver} on {element} gives a wrong result: {results}")
    warm = {name: min(results[name][0] for results in rounds) for name in prefixes}
    steps = {name: warm[name] - min(run(name, each)[0] for _ in rounds) for name in prefixes for each in brief}
    return cold, warm, steps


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
    add("--rounds", type=int, default=3)
    add("--tolerance", type=float, default=1e-9, help="of the norm, relative")
    add("--cpu-time", action="store_true", help="count processor time, for a machine that is not quiet")
    options = parser.parse_args()
    if options.cpu_time:
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    shell(sys.executable, "-m", "okl_py", "run", "--env")  # The library is built once for an installation.

    columns = [f"{what}{unit}" for what in ("Cold", "Warm", "Steps") for unit in (" alone, s", " ratio")]
    table = Table(f"libParanumal on {options.mode}; a ratio above 1 favours okl run", ["Solver", "Mesh", *columns])
    for solver in options.solvers:
        for element in options.elements:
            with tempfile.TemporaryDirectory() as scratch:
                times = compare(solver, element, options, Path(scratch))
            pairs = [(each["alone"], each["alone"] / each["ours"]) if each else (None, None) for each in times]
            table.add(solver, element, *(cell for pair in pairs for cell in pair))
    print(table)


if __name__ == "__main__":
    main()
