"""The production kernels on Serial, beside their unoptimised form and OCCA's own output, with warm and flushed caches.

Each starts from an empty cache of kernels, so the suite also says how long a cold build and a contender take.
"""

import json
import os
import statistics
import sys
import time
import warnings
from functools import partial
from unittest.mock import patch

import numpy as np

import okl_py as okl
from benchmarks import occa, settling, workers
from benchmarks.harness import Table, summary
from benchmarks.listing import arguments, chosen_entries, elements_on_a_core, noise_for, request, with_copies
from benchmarks.production import race, verdict
from okl_py.runtime.autotune import roster

BASELINE, OCCA = "optimize: false", "OCCA's output"
_SWEPT_BYTES = 2**28
"""Reading so much memory pushes a kernel's arrays out of the caches."""
_FLUSHED_SAMPLES = 3


def _cpu_seconds():
    """Of this process and of the compilers that it has run, so that a busy machine adds little."""
    return sum(os.times()[:4])


def build(occa_program, entry):
    """Fills the cache. Gives the CPU seconds of the two cold builds, and of the contender that took longest."""
    search, taken, seconds = roster.search, [0.0], {}

    def timed_search(*arguments):
        start = _cpu_seconds()
        for contender in search(*arguments):
            taken.append(_cpu_seconds() - start)
            yield contender
            start = _cpu_seconds()

    device = workers.loaded_device("Serial")
    for name, props in (("default", {}), (BASELINE, {"optimize": False})):
        start = _cpu_seconds()
        device.buildKernel(*request(entry, props))
        seconds[name] = _cpu_seconds() - start
    with patch.object(roster, "search", timed_search):
        device.buildKernel(*request(entry, {"autotune": True}))
    if occa_program:
        occa.cpu_kernel(occa_program, *request(entry, {}), device)
    return seconds | {"longest contender": max(taken)}


def flushed_seconds(kernels, values, other_values, swept):
    """The least thread CPU time of each kernel, when none of its data is in the caches.

    A launch on other arrays first brings back the code, which the sweep has pushed out too.
    """
    samples = [[] for _ in kernels]
    for _ in range(_FLUSHED_SAMPLES):
        for kernel, times in zip(kernels, samples, strict=True):
            swept[::8].sum()  # That is one number from each line of the cache.
            kernel(*other_values)
            start = time.thread_time()
            kernel(*values)
            times.append(time.thread_time() - start)
    return list(map(min, samples))


def _wrapped_copies(device, args):
    return [device.wrap_memory(each.copy()) if isinstance(each, np.ndarray) else each for each in args.values()]


def measure(device, occa_program, entry, swept):
    """The warm and the flushed seconds of each form of a kernel. OCCA's is left out if it is wrong."""
    elements = elements_on_a_core(entry)
    ours, baseline = (device.buildKernel(*request(entry, props)) for props in ({}, {"optimize": False}))
    args = arguments(entry, baseline, elements, noise_for(entry, elements, np), np)
    written = entry["written"]

    def problem_of(kernel):
        return verdict(kernel, baseline, with_copies(args, written), written, np, entry["undefined"])

    if problem := settling.settle(ours, partial(ours, *with_copies(args, written).values())) or problem_of(ours):
        raise SystemExit(f"{entry['name']}: {problem}")
    kernels = {"default": ours, BASELINE: baseline}
    if occa_program:
        try:
            theirs = occa.cpu_kernel(occa_program, *request(entry, {}), device)
            problem = problem_of(theirs)
        except (SystemExit, okl.OklError) as error:
            problem = summary(error)
        if problem:
            print(f"OCCA's {entry['name']} is left out: {problem}", file=sys.stderr)
        else:
            kernels[OCCA] = theirs
    values, other_values = _wrapped_copies(device, args), _wrapped_copies(device, args)
    warm = race(device, [partial(kernel, *values) for kernel in kernels.values()], warm_up=2)
    flushed = flushed_seconds(kernels.values(), values, other_values, swept)
    return {"warm": dict(zip(kernels, warm, strict=True)), "flushed": dict(zip(kernels, flushed, strict=True))}


def _ratio(record, caches, peer):
    return record[caches][peer] / record[caches]["default"]


def _speeds(device, records):
    columns = ["speed to", "caches", "family", "kernels", "geometric mean", "least", "which is"]
    table = Table(f"Production kernels on one core of {device.name}", columns)
    for peer in (BASELINE, OCCA):
        for caches in ("warm", "flushed"):
            for family in sorted({record["family"] for record in records}):
                members = [each for each in records if each["family"] == family and peer in each[caches]]
                if ratios := {each["name"]: _ratio(each, caches, peer) for each in members}:
                    mean, slowest = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
                    table.add(peer, caches, family, len(ratios), mean, ratios[slowest], slowest)
    return table


def _builds(records):
    table = Table("Their cold builds, in seconds of CPU time", ["build", "median", "longest", "which is"])
    for kind in records[0]["builds"]:
        seconds = {record["name"]: record["builds"][kind] for record in records}
        table.add(kind, statistics.median(seconds.values()), max(seconds.values()), max(seconds, key=seconds.get))
    return table


def run(options):
    warnings.simplefilter("ignore", okl.OklWarning)
    chosen, records, swept = chosen_entries(options), [], np.ones(_SWEPT_BYTES // 8)
    with workers.empty_cache():
        device = okl.Device("Serial")
        with workers.pool(options.jobs) as pool:
            builds = [pool.submit(build, options.occa, entry) for entry in chosen]
        for entry, job in zip(chosen, builds, strict=True):
            record = {"name": entry["name"], "family": entry["family"], "builds": job.result()}
            records.append(record := record | measure(device, options.occa, entry, swept))
            ratios = [_ratio(record, caches, peer) for caches in ("warm", "flushed") for peer in [*record[caches]][1:]]
            print(f"{entry['name']:36}", *(f"{ratio:5.2f}" for ratio in ratios), flush=True)
            if options.json:  # A run that is cut short keeps what it has measured.
                options.json.write_text(json.dumps({"device": device.name, "kernels": records}))
    return [_speeds(device, records), _builds(records)]
