"""Times many recipes for each kernel on an NVIDIA GPU, and writes the file to which the cost model is fitted.

Processes build the kernels side by side, while another checks and times those that are ready. At the end it prints
what the search's own picks have achieved, so `--spread 0` with another `--output` is a test of the model as it stands.
"""

import argparse
import re
import sys
import time
from concurrent.futures import as_completed
from contextlib import ExitStack
from pathlib import Path

import okl_py as okl
from benchmarks import workers
from benchmarks.model import building, cases, racing, timings
from benchmarks.model.report import speed_table


def _build(case, arch, spread, deadline):
    return building.build(case, arch, spread) if time.time() < deadline else None


def collect(chosen, options):
    """Writes each kernel's line as soon as it is timed. It gives the faults, and the speeds of the search's picks."""
    faults, speeds, deadline = [], [], time.time() + options.seconds
    with ExitStack() as stack:
        output = stack.enter_context(options.output.open("w", encoding="utf-8"))
        pool, timer = (stack.enter_context(workers.pool(jobs)) for jobs in (options.jobs, 1))
        device, arch = timer.submit(racing.identity).result()
        jobs = {pool.submit(_build, case, arch, options.spread, deadline): case for case in chosen}
        for job in as_completed(jobs):
            case = jobs.pop(job)
            if job.exception() or not (built := job.result()):
                print(f"{case.name}: skipped; {job.exception() or 'the time is up'}".splitlines()[0], flush=True)
                continue
            race = timer.submit(racing.race, case, [built.baseline, *(binary for _, binary in built.trials)])
            if race.exception():  # A fault on the GPU spoils its process.
                faults.append(f"{case.name}: {race.exception()!r}")
                timer = stack.enter_context(workers.pool(1))
                continue
            baseline, *results = race.result()
            trials = [trial._replace(seconds=took) for (trial, _), took in zip(built.trials, results, strict=True)]
            if wrong := [trial for trial in trials if isinstance(trial.seconds, str)]:
                faults += [f"{case.name}, with {trial.settings}: {trial.seconds}" for trial in wrong]
                continue
            kernel = timings.Timed(case.name, case.family, case.group, device, int(arch[3:]), baseline, trials)
            print(timings.line(kernel), end="", file=output, flush=True)
            ways = {way: baseline / min(results[at or 0] for at in picks) for way, picks in built.picks.items()}
            speeds.append((kernel, ways))
            print(f"{case.name}:", ", ".join(f"{way} {speed:.2f}" for way, speed in ways.items()), flush=True)
    return faults, speeds


def recount(chosen, options):
    by_name, kernels = {case.name: case for case in chosen}, timings.read(options.output)
    with workers.pool(options.jobs) as pool:
        jobs = [each.name in by_name and pool.submit(building.recounted, by_name[each.name], each) for each in kernels]
        lines = [timings.line(job.result() if job else kernel) for job, kernel in zip(jobs, kernels, strict=True)]
    options.output.write_text("".join(lines), encoding="utf-8")


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.model.collect", description=__doc__)
    parser.add_argument(
        "output", type=Path, help="the file of timings; the project's is benchmarks/model/timings.jsonl"
    )
    parser.add_argument("--libparanumal", type=Path, help="a checkout; without one, only our own kernels are taken")
    parser.add_argument("--only", default="", help="a regular expression for the kernels' names")
    parser.add_argument("--spread", type=int, default=20, help="random recipes for each kernel (default: %(default)s)")
    parser.add_argument("--jobs", type=int, help="how many processes build (default: one for each core, up to 16)")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no kernel after so long")
    parser.add_argument("--recount", action="store_true", help="keep the file's times, and renew its counts; no GPU")
    options = parser.parse_args(arguments)
    every = cases.every(options.libparanumal and options.libparanumal.resolve())
    if not (chosen := [case for case in every if re.search(options.only, case.name)]):
        parser.error(f"no kernel's name matches {options.only}")
    if options.recount:
        return recount(chosen, options)
    try:
        okl.Device("CUDA")
    except okl.DeviceError as error:
        sys.exit(str(error))
    faults, speeds = collect(chosen, options)
    print(speed_table("What the search's picks achieve, as speeds to `optimize: false`", speeds))
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
