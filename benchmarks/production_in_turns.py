"""The production suite on HIP and OpenCL: each process builds a kernel's contenders, and then has the device alone.

A contender is loaded by the process that built it, since NVIDIA's OpenCL takes as long to load one as to compile it.
Results also arrive from the start, so a run that is cut short has some.

The unoptimised form is first checked against Serial on a small mesh. At full size, each winner is checked against it.
"""

import multiprocessing
import statistics
import time
from concurrent.futures import as_completed
from functools import cache, partial

import numpy as np

import okl_py as okl
from benchmarks import resident, settling, workers
from benchmarks.harness import summary
from benchmarks.listing import CHECKED_ELEMENTS, arguments, noise_for, request, verdict
from okl_py.runtime.kernel import origin

_UNOPTIMISED = {"optimize": False}
_ROUNDS = 5
_LAUNCHES_A_ROUND = 4


def records(options, chosen, sets):
    """Each entry's part of the JSON file, as soon as it is measured."""
    with multiprocessing.get_context("spawn").Manager() as manager, workers.pool(options.jobs) as pool:
        shared = options.mode, sets, options.warm_up, manager.Lock()
        jobs = [pool.submit(measure, entry, options.elements or entry["elements"], *shared) for entry in chosen]
        yield from (job.result() for job in as_completed(jobs))


@cache
def _opened(mode):
    device = okl.Device(mode)
    return device, resident.Resident(device), okl.Device("Serial")


def measure(entry, elements, mode, sets, warm_up, turn):
    """`turn` is the lock that gives a process the device."""
    device, arrays, serial = _opened(mode)
    record = {"name": entry["name"], "family": entry["family"], "elements": elements, "occa_failure": ""}
    try:
        plain = serial.buildKernel(*request(entry, _UNOPTIMISED))
    except okl.OklError as error:
        return record | {"skipped": summary(error), "results": []}
    if (needed := max(nest["shared_bytes"] for nest in plain.info)) > (room := device.capabilities.max_shared_bytes):
        reason = f"as written it takes {needed:,} bytes of @shared memory, and the device has {room:,}"
        return record | {"skipped": reason, "is_too_large": True, "results": []}
    try:
        baseline = device.buildKernel(*request(entry, _UNOPTIMISED))
        small = arguments(entry, plain, CHECKED_ELEMENTS, noise_for(entry, CHECKED_ELEMENTS, np), np)
        built = [_built(device, entry, props) for props in sets]
        on_host = resident.host_arguments(entry, plain, elements)
        with turn:
            if problem := verdict(baseline, plain, small, entry["written"], np, entry["undefined"]):
                return record | {"results": [{"problem": f"with optimize: false, {problem}"} for _ in sets]}
            return record | _measured(
                entry, arrays, arrays.arguments(entry, elements, on_host), baseline, built, warm_up
            )
    except okl.OklError as error:
        return record | {"results": [{"problem": summary(error)} for _ in sets]}


def _built(device, entry, props):
    """A kernel with all its contenders, and the seconds that its first build took, which is without them."""
    start = time.perf_counter()
    kernel = device.buildKernel(*request(entry, props))
    seconds = time.perf_counter() - start
    if origin(kernel)[0].options.autotune == "background":
        kernel = device.buildKernel(*request(entry, props | {"autotune": True}))
    return kernel, seconds


def _measured(entry, arrays, args, baseline, built, warm_up):
    expected, results, right = arrays.result(baseline, entry, args), [], []
    for kernel, build_seconds in built:
        problem = settling.settle(kernel, partial(kernel, *arrays.result(kernel, entry, args).values()))
        problem = problem or arrays.verdict(entry, args, expected, arrays.result(kernel, entry, args))
        known = {key: [nest.get(key) for nest in kernel.info] for key in ("optimizations", "contenders", "contests")}
        results.append({"problem": problem, "build_seconds": build_seconds, **known})
        right += [] if problem else [(kernel, results[-1])]
    kernels = [*(kernel for kernel, _ in right), baseline]
    for kernel in kernels * warm_up:
        kernel(*args.values())
    rounds = [[resident.seconds_of(kernel, args, _LAUNCHES_A_ROUND) for kernel in kernels] for _ in range(_ROUNDS)]
    *times, baseline_seconds = map(statistics.median, zip(*rounds, strict=True))
    for (_, result), seconds in zip(right, times, strict=True):
        result |= {"seconds": seconds, "ratio": baseline_seconds / seconds}
    return {"baseline_seconds": baseline_seconds, "results": results}
