"""Checks the kernels of a listing against a baseline, and times them beside it once their contests are over.

The baseline is OCCA's own CUDA output if there is an OCCA that gets the kernel right, and otherwise our unoptimised
form. nvcc compiles either. Any other mode is checked against Serial, and the CPU modes are timed beside their own
unoptimised form. So are HIP and an OpenCL GPU, by production_in_turns.py.
"""

import json
import statistics
import sys
import tempfile
import time
import warnings
from contextlib import nullcontext
from functools import partial
from importlib import import_module

import okl_py as okl
from benchmarks import occa, production_in_turns, settling, workers
from benchmarks.harness import Table, summary
from benchmarks.listing import (
    CHECKED_ELEMENTS,
    arguments,
    chosen_entries,
    elements_on_a_core,
    entries,
    label,
    noise_for,
    request,
    verdict,
    with_copies,
)
from okl_py.config.options import Options

__all__ = ["arguments", "entries", "race", "run", "verdict"]

_REFUSALS = okl.TranslationError, okl.BuildError, okl.LaunchError
_LONG_LAUNCH_SECONDS = 0.2


def race(device, launches, warm_up):
    """The median seconds of each launch, or on Serial the least. They take turns."""
    samples = [[] for _ in launches]
    for launch in launches * warm_up:
        launch()
    if device.mode == "Serial":
        return _least_thread_seconds(launches)
    for _ in range(5):
        for launch, times in zip(launches, samples, strict=True):
            launch()
            start = device.tag_stream()
            for _ in range(4):
                launch()
            times.append(device.time_between(start, device.tag_stream()) / 4)
    return [statistics.median(times) for times in samples]


def _least_thread_seconds(launches):
    """By the thread's CPU time, to which other processes can only add. A long launch is timed alone, and less often."""

    def seconds_of(launch, count):
        start = time.thread_time()
        for _ in range(count):
            launch()
        return (time.thread_time() - start) / count

    samples = [[] for _ in launches]
    for _ in range(15):
        for launch, times in zip(launches, samples, strict=True):
            if len(times) < 3 or min(times) < _LONG_LAUNCH_SECONDS:
                first = seconds_of(launch, 1)
                times.append(seconds_of(launch, 4) if first < _LONG_LAUNCH_SECONDS else first)
    return list(map(min, samples))


class Bench:
    """A device, the sets of properties to try on it, and the baseline that they share."""

    def __init__(self, options):
        self.options, self.sets = options, options.props or [{}]
        self.device = okl.Device(options.mode)
        self.on_gpu = self.device.mode == "CUDA"
        is_large = self.device._driver.is_gpu or options.elements is not None
        self.takes_turns = self.device.mode in ("HIP", "OpenCL") and is_large
        self.is_timed = self.device.mode in ("CUDA", "Serial", "OpenMP") or self.takes_turns
        self.xp = import_module("cupy" if self.on_gpu else "numpy")
        self.plain = self.device if self.on_gpu else okl.Device("Serial")
        self.occa = options.occa if self.on_gpu else None
        self.unoptimised = {"optimize": False} | ({"compiler": "nvcc"} if self.on_gpu else {})
        self.baseline_name = "OCCA's output" if self.occa else "optimize: false"
        self._cubins = {}
        """Each job that has compiled OCCA's output, by the kernel's name."""

    def records(self, chosen, folder):
        """Each entry's part of the JSON file, as soon as it is measured."""
        if self.takes_turns:
            yield from production_in_turns.records(self.options, chosen, self.sets)
            return
        started, build_seconds = time.perf_counter(), self.fill_cache(chosen, folder)
        print(f"built in {time.perf_counter() - started:.0f} s", flush=True)
        yield from map(self.measure, chosen, build_seconds)

    def fill_cache(self, chosen, folder):
        """For each entry, the seconds that `buildKernel` took for each set. `measure` reports those that failed.

        The long jobs, which build contenders, go first. OCCA's binaries are left in `folder`.
        """
        with workers.pool(self.options.jobs) as pool:
            submit = partial(pool.submit, workers.fill_cache, self.options.mode)
            by_set = [[submit(*request(entry, props)) for entry in chosen] for props in self.sets]
            for entry in chosen:
                pool.submit(workers.build_seconds, self.plain.mode, *request(entry, self.unoptimised))
                if self.occa:
                    job = occa.compile_for_gpu, self.occa, *request(entry, {}), occa.gpu_arch(), folder
                    self._cubins[entry["name"]] = pool.submit(*job)
        return [[_unless_refused(job) for job in jobs] for jobs in zip(*by_set, strict=True)]

    def measure(self, entry, build_seconds):
        """An entry's part of the JSON file."""
        elements = self.options.elements or self._elements(entry)
        record = {"name": entry["name"], "family": entry["family"], "elements": elements}
        try:
            baseline = self.plain.buildKernel(*request(entry, self.unoptimised))
            args = arguments(entry, baseline, elements, noise_for(entry, elements, self.xp), self.xp)
            baseline(*with_copies(args, entry["written"]).values())
        except _REFUSALS as error:
            return record | {"skipped": summary(error), "results": []}
        theirs, record["occa_failure"] = self._occas_kernel(entry, baseline, args)
        baseline = theirs or baseline
        tried = [self._checked(entry, props, baseline, args) for props in self.sets]
        right = [(kernel, result) for kernel, result in tried if not result["problem"]]
        if self.is_timed and right:
            if self.device.mode == "OpenMP":
                baseline = self.device.buildKernel(*request(entry, self.unoptimised))
            launches = [partial(kernel, *args.values()) for kernel, _ in right]
            launches.append(baseline.bound(*args.values()) if theirs else partial(baseline, *args.values()))
            *times, record["baseline_seconds"] = race(self.device, launches, self.options.warm_up)
            for (_, result), seconds in zip(right, times, strict=True):
                result |= {"seconds": seconds, "ratio": record["baseline_seconds"] / seconds}
        results = [result | {"build_seconds": took} for (_, result), took in zip(tried, build_seconds, strict=True)]
        return record | {"results": results}

    def _elements(self, entry):
        if self.on_gpu or not self.is_timed:
            return entry["elements"] if self.on_gpu else CHECKED_ELEMENTS
        return elements_on_a_core(entry) * self.device.capabilities.compute_units

    def _occas_kernel(self, entry, unoptimised, args):
        """OCCA's kernel, or None and the reason why it is no baseline."""
        if not (job := self._cubins.get(entry["name"])):
            return None, ""
        if isinstance(job.exception(), SystemExit):  # OCCA's static shared memory is at most 48 KB.
            return None, summary(job.exception())
        kernel, written = occa.GpuKernel(job.result(), unoptimised), entry["written"]
        # OCCA leaves out a barrier between some loops that update the same elements.
        problem = verdict(kernel, unoptimised, with_copies(args, written), written, self.xp, entry["undefined"])
        return (None, f"in OCCA's result {problem}") if problem else (kernel, "")

    def _checked(self, entry, props, baseline, args):
        """The kernel and what is known of it before it is timed. If it has a contest, the winner is what is checked."""
        written, undefined = entry["written"], entry["undefined"]
        try:
            kernel = self.device.buildKernel(*request(entry, props))
            problem = settling.settle(kernel, partial(kernel, *with_copies(args, written).values()))
            problem = problem or verdict(kernel, baseline, with_copies(args, written), written, self.xp, undefined)
        except _REFUSALS as error:
            return None, {"problem": summary(error)}
        nests = kernel.info
        return kernel, {"problem": problem} | {
            key: [n.get(key) for n in nests] for key in ("optimizations", "contenders", "contests")
        }


def _unless_refused(job):
    return None if isinstance(job.exception(), okl.OklError) else job.result()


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
    note = [f"(beside optimize: false, since {record['occa_failure']})"] if record["occa_failure"] else []
    return f"{record['name']:36} {'  '.join(cells + note)}"


def means(report):
    columns = ["properties", "family", "kernels", "geometric mean", "least", "which is"]
    place = report["device"] if report["mode"] == "CUDA" else f"{report['mode']}, {report['device']}"
    table = Table(f"Production kernels on {place}: speed to {report['baseline']}", columns)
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
    with workers.empty_cache() if options.json else nullcontext(), tempfile.TemporaryDirectory() as folder:
        bench = Bench(options)
        labels = [label(props) for props in bench.sets]
        report = {"device": bench.device.name, "mode": bench.device.mode, "degree": options.degree}
        report |= {"baseline": bench.baseline_name, "properties": bench.sets, "labels": labels, "kernels": records}
        print(f"the columns are: {'; '.join(labels)}", flush=True)
        for record in bench.records(chosen, folder):
            records.append(record)
            print(_progress(records[-1], labels), flush=True)
            if options.json:  # A run that is cut short keeps what it has measured.
                options.json.write_text(json.dumps(report))
    if bench.is_timed:
        yield means(report)
    if refused := [record["name"] for record in records if record.get("occa_failure")]:
        print("OCCA cannot build these, or gets them wrong, so their baseline is optimize: false:", ", ".join(refused))
    skipped = sum("skipped" in record for record in records)
    failed = sum(any(result["problem"] for result in record["results"]) for record in records)
    print(f"production: {len(records) - failed - skipped} passed, {failed} failed, {skipped} skipped")
    unexplained = skipped - sum("is_too_large" in record for record in records)
    if failed or skipped == len(records) or (unexplained and not options.degree):
        sys.exit(1)
