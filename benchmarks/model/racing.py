"""Checks and times the binaries of one case."""

import statistics
from functools import cache, partial

import okl_py as okl
from okl_py.runtime.kernel import Kernel

_ROUNDS = 3
_LAUNCHES_A_ROUND = 2
_DELAY_BYTES = 2**30
"""The GPU fills so many bytes before each round, so that the host has queued the launches before they are due."""


@cache
def _device():
    return okl.Device("CUDA")


def identity():
    """The GPU's name and its architecture."""
    return _device().name, _device()._driver.arch


def kernels_of(device, case, binaries):
    request = device._request("", case.kernel, None, str(case.path))
    return [Kernel(device, request, built) for built in binaries]


def race(case, binaries):
    """The seconds of each binary, of which the first is the baseline. A text in their place says what is wrong."""
    import cupy

    kernels = kernels_of(_device(), case, binaries)
    arguments = case.arguments(kernels[0], cupy, True)
    found = faults(kernels, arguments, case.written)
    launches = [partial(each, *arguments.values()) for each, fault in zip(kernels, found, strict=True) if not fault]
    seconds = iter(_median_seconds(launches, cupy))
    return [fault or next(seconds) for fault in found]


def faults(kernels, arguments, written):
    """For each kernel, how its result differs from that of the first, if it does by more than rounding."""
    before = {name: arguments[name].copy() for name in written}
    kernels[0](*arguments.values())
    expected = {name: arguments[name].copy() for name in written}
    if not any(bool((expected[name] != before[name]).any()) for name in written):
        raise ValueError("the baseline wrote nothing")
    tolerances = {
        name: (1e-10 if each.itemsize == 8 else 1e-4) * float(abs(each).max()) for name, each in expected.items()
    }

    def fault(kernel):
        for name in written:
            arguments[name][...] = before[name]
        try:
            kernel(*arguments.values())
        except okl.LaunchError as error:
            return str(error)
        wrong = [name for name in written if not float(abs(arguments[name] - expected[name]).max()) <= tolerances[name]]
        return f"{wrong[0]} is wrong" if wrong else ""

    return ["", *map(fault, kernels[1:])]


def _median_seconds(launches, cupy):
    """The median seconds of each launch. They take turns, so that drift favours none."""
    delay, events = cupy.empty(_DELAY_BYTES // 8), [[] for _ in launches]
    for _ in range(_ROUNDS):
        for launch, pairs in zip(launches, events, strict=True):
            start, end = cupy.cuda.Event(), cupy.cuda.Event()
            delay.fill(1)
            launch()
            start.record()
            for _ in range(_LAUNCHES_A_ROUND):
                launch()
            end.record()
            pairs.append((start, end))
    end.synchronize()
    milliseconds = [statistics.median(cupy.cuda.get_elapsed_time(*pair) for pair in pairs) for pairs in events]
    return [each / 1000 / _LAUNCHES_A_ROUND for each in milliseconds]
