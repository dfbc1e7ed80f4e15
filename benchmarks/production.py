"""Checks and times the kernels of a listing beside their unoptimised form, which nvcc compiles as it does OCCA's.

On any mode but CUDA it only checks results, against Serial.
"""

import json
import os
import statistics
import sys
import time
import warnings
from contextlib import nullcontext
from functools import partial
from importlib import import_module

import okl_py as okl
from benchmarks import workers
from benchmarks.harness import Table
from benchmarks.listing import arguments, chosen_entries, entries, noise_for
from okl_py.config.options import Options

__all__ = ["arguments", "entries", "race", "run", "verdict"]

AUTOTUNE_LAUNCHES = 96
"""More than `autotune` needs to choose."""


def verdict(ours, baseline, args, written, xp):
    """What is wrong with our result, judged on the elements that the baseline changes and on all the rest."""
    expected = _with_copies(args, written)
    baseline(*expected.values())
    changed = {name: expected[name] != args[name] for name in written}
    if not any(bool(mask.any()) for mask in changed.values()):
        return "the baseline wrote nothing"
    ours(*args.values())
    for name, mask in changed.items():
        right = expected[name][mask].astype("d")
        tolerance = (1e-10 if args[name].itemsize == 8 else 1e-4) * (float(abs(right).max()) if right.size else 0)
        # An update that cancels exactly in the baseline may leave a rounding error under another fusing of products.
        is_off = ~(abs(args[name].astype("d") - expected[name]) <= tolerance)
        if bool(is_off.any()):
            return f"{name} is wrong" if bool((is_off & mask).any()) else f"{name} has a stray write"
    return ""


def _with_copies(args, written):
    return args | {name: args[name].copy() for name in written}


def _warm(device, launches, rounds):
    for done in range(1, rounds + 1):
        for launch in launches:
            launch()
        if done % 4 == 0:
            device.finish()  # `autotune` sees only the times of launches that have ended.


def race(device, launches, warm_up):
    """The median seconds of each launch. They take turns."""
    samples = [[] for _ in launches]
    _warm(device, launches, warm_up)
    for _ in range(5):
        for launch, times in zip(launches, samples, strict=True):
            launch()
            start = device.tag_stream()
            for _ in range(4):
                launch()
            times.append(device.time_between(start, device.tag_stream()) / 4)
    return [statistics.median(times) for times in samples]


def label(props):
    words = [name if value is True else f"{name} {json.dumps(value)}" for name, value in props.items()]
    return ", ".join(words) or "default"


class Bench:
    """A device, the sets of properties to try on it, and the baseline that they share."""

    def __init__(self, options):
        self.options, self.sets = options, options.props or [{}]
        self.device = okl.Device(options.mode)
        self.on_gpu = self.device.mode == "CUDA"
        self.xp = import_module("cupy" if self.on_gpu else "numpy")
        self.plain = self.device if self.on_gpu else okl.Device("Serial")
        self.unoptimised = {"optimize": False} | ({"compiler": "nvcc"} if self.on_gpu else {})

    def fill_cache(self, chosen):
        """For each entry, the seconds that the build of each set took. `measure` reports those that failed."""
        builds = [(self.plain.mode, self.unoptimised), *((self.options.mode, props) for props in self.sets)]
        with workers.pool(self.options.jobs) as pool:
            submit = partial(pool.submit, workers.build_seconds)
            jobs = [[submit(mode, *_request(entry, props)) for mode, props in builds] for entry in chosen]
        return [[_unless_refused(job) for job in ours] for _, *ours in jobs]

    def measure(self, entry, build_seconds):
        """An entry's part of the JSON file."""
        elements = self.options.elements or (entry["elements"] if self.on_gpu else 37)
        record = {"name": entry["name"], "family": entry["family"], "elements": elements}
        try:
            baseline = self.plain.buildKernel(*_request(entry, self.unoptimised))
            args = arguments(entry, baseline, elements, noise_for(entry, elements, self.xp), self.xp)
            baseline(*_with_copies(args, entry["written"]).values())
        except (okl.TranslationError, okl.BuildError, okl.LaunchError) as error:
            return record | {"skipped": _summary(error), "results": []}
        tried = [self._checked(entry, props, baseline, args) for props in self.sets]
        right = [(kernel, result) for kernel, result in tried if not result["problem"]]
        if self.on_gpu and right:
            launches = [partial(kernel, *args.values()) for kernel in (*(kernel for kernel, _ in right), baseline)]
            *times, record["baseline_seconds"] = race(self.device, launches, self.options.warm_up)
            for (_, result), seconds in zip(right, times, strict=True):
                result |= {"seconds": seconds, "ratio": record["baseline_seconds"] / seconds}
        results = [result | {"build_seconds": took} for (_, result), took in zip(tried, build_seconds, strict=True)]
        return record | {"results": results}

    def _checked(self, entry, props, baseline, args):
        """The kernel and what is known of it before it is timed. Under `autotune`, the winner is what is checked."""
        written = entry["written"]
        try:
            kernel = self.device.buildKernel(*_request(entry, props))
            if props.get("autotune", os.environ.get("OKL_AUTOTUNE") == "1"):
                _warm(self.device, [partial(kernel, *_with_copies(args, written).values())], AUTOTUNE_LAUNCHES)
            problem = verdict(kernel, baseline, _with_copies(args, written), written, self.xp)
        except (okl.TranslationError, okl.BuildError, okl.LaunchError) as error:
            return None, {"problem": _summary(error)}
        nests = kernel.info
        return kernel, {"problem": problem} | {
            key: [n.get(key) for n in nests] for key in ("optimizations", "contests")
        }


def _unless_refused(job):
    return None if isinstance(job.exception(), okl.OklError) else job.result()


def _request(entry, props):
    return entry["path"], entry["name"], entry["props"] | props


def _summary(error):
    lines = str(error).splitlines()
    return next((line for line in lines if "error" in line), lines[0])


def _progress(record, labels):
    if "skipped" in record:
        return f"SKIP {record['name']}: {record['skipped']}"
    cells = [
        f"FAIL ({name}) {result['problem']}"
        if result["problem"]
        else f"{result['seconds'] * 1e6:7.0f} us {result['ratio']:5.2f}x"
        if "ratio" in result
        else "right"
        for name, result in zip(labels, record["results"], strict=True)
    ]
    return f"{record['name']:36} {'  '.join(cells)}"


def _means(report):
    columns = ["properties", "family", "kernels", "geometric mean", "least", "which is"]
    table = Table(f"Production kernels on {report['device']}: speed to the baseline's", columns)
    timed = [record for record in report["kernels"] if "baseline_seconds" in record]
    for at, name in enumerate(report["labels"]):
        for family in (*sorted({record["family"] for record in timed}), "all"):
            members = [record for record in timed if family in (record["family"], "all")]
            ratios = {record["name"]: ratio for record in members if (ratio := record["results"][at].get("ratio"))}
            if ratios:
                slowest = min(ratios, key=ratios.get)
                table.add(
                    name, family, len(ratios), statistics.geometric_mean(ratios.values()), ratios[slowest], slowest
                )
    return table


def run(options):
    for props in options.props or ():
        Options.parse(props, "CUDA")  # It warns of a misspelt property, before the kernels' own warnings are hidden.
    warnings.simplefilter("ignore", okl.OklWarning)
    chosen, records = chosen_entries(options), []
    with workers.empty_cache() if options.json else nullcontext():
        bench, started = Bench(options), time.perf_counter()
        labels = [label(props) for props in bench.sets]
        report = {"device": bench.device.name, "mode": bench.device.mode, "degree": options.degree}
        report |= {"properties": bench.sets, "labels": labels, "kernels": records}
        build_seconds = bench.fill_cache(chosen)
        print(f"built in {time.perf_counter() - started:.0f} s; the columns are: {'; '.join(labels)}", flush=True)
        for entry, seconds in zip(chosen, build_seconds, strict=True):
            records.append(bench.measure(entry, seconds))
            print(_progress(records[-1], labels), flush=True)
            if options.json:  # A run that is cut short keeps what it has measured.
                options.json.write_text(json.dumps(report))
    if bench.on_gpu:
        yield _means(report)
    skipped = sum("skipped" in record for record in records)
    failed = sum(any(result["problem"] for result in record["results"]) for record in records)
    print(f"production: {len(records) - failed - skipped} passed, {failed} failed, {skipped} skipped")
    if failed or skipped == len(records) or (skipped and not options.degree):
        sys.exit(1)
