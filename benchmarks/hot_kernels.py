"""How soon a kernel that is launched in a loop has its gain, on a cold cache, and what tuning costs its thread."""

import statistics
import time
from importlib import import_module
from typing import NamedTuple

import okl_py as okl
from benchmarks import settling, workers
from benchmarks.harness import Table
from benchmarks.listing import arguments, noise_for, request

_BATCH = 8
"""The launches between two waits for the device, as in a solver's step."""
_MOST_SECONDS = 60
_LEAST_GAIN = 1.03
"""A smaller one cannot be told from noise."""


class Batch(NamedTuple):
    ended: float
    """In seconds since the first launch."""
    device_seconds: float
    call_seconds: list
    has_rivals: bool
    """Whether, by its end, a contender had joined the nest as written."""


def _batch(kernel, args, started):
    device, calls = kernel.device, []
    first = device.tag_stream()
    for _ in range(_BATCH):
        before = time.perf_counter()
        kernel(*args)
        calls.append(time.perf_counter() - before)
    seconds = device.time_between(first, device.tag_stream())
    has_rivals = any(len(nest["contenders"]) > 1 for nest in kernel.info)
    return Batch(time.perf_counter() - started, seconds, calls, has_rivals)


def observe(mode, entry, props):
    """One kernel's row. The calls that are timed after the contest are as many as during it, up to a few seconds."""
    xp, elements = import_module("cupy" if mode == "CUDA" else "numpy"), entry["elements"]
    kernel = okl.Device(mode).buildKernel(*request(entry, props))
    args = list(arguments(entry, kernel, elements, noise_for(entry, elements, xp), xp).values())
    kernel.device.finish()
    started = time.perf_counter()
    kernel(*args)
    first_call = time.perf_counter() - started
    tuning = [_batch(kernel, args, started)]
    while not settling.is_settled(kernel) and tuning[-1].ended < _MOST_SECONDS:
        tuning.append(_batch(kernel, args, started))
    over = tuning[-1].ended if settling.contests(kernel) and settling.is_settled(kernel) else None
    tuning.append(_batch(kernel, args, started))  # Taking up the winner is a cost of tuning too.
    settled = [_batch(kernel, args, started) for _ in range(min(max(len(tuning), 20), 1000))]
    return entry["name"], *_gain(tuning, settled), over, first_call * 1e6, *_calls(tuning), *_calls(settled)


def _gain(tuning, settled):
    """The settled gain, and the end of the first batch that had a gain."""
    alone = [batch.device_seconds for batch in tuning if not batch.has_rivals]
    if not alone:
        return None, None
    as_written = statistics.median(alone)
    gain = as_written / statistics.median(batch.device_seconds for batch in settled)
    faster = (b.ended for b in (*tuning, *settled) if b.has_rivals and as_written / b.device_seconds >= _LEAST_GAIN)
    return gain, next(faster, None) if gain >= _LEAST_GAIN else None


def _calls(batches):
    microseconds = [seconds * 1e6 for batch in batches for seconds in batch.call_seconds]
    return statistics.median(microseconds), max(microseconds)


def table(mode, entries, props):
    """Each kernel has the machine to itself, and a new process, so that it pays for the start of the tuning."""
    found = Table(
        "Hot kernels on a cold cache. Seconds count from the first launch, and calls are in microseconds",
        [
            *("kernel", "gain", "seconds to the first gain", "to the contest's end", "first call"),
            *("median call while tuning", "longest", "median call once settled", "longest"),
        ],
    )
    for entry in entries:
        with workers.empty_cache(), workers.pool(1) as pool:
            found.add(*pool.submit(observe, mode, entry, props).result())
    return found
