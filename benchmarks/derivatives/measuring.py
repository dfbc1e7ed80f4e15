"""Derives, checks and times one kernel. This runs in processes that can be replaced, as a GPU's fault spoils one."""

import math
import statistics
import time
from functools import cache, partial
from importlib import import_module
from typing import NamedTuple

import numpy as np

import okl_py as okl
from benchmarks import settling
from benchmarks.derivatives import wave
from benchmarks.harness import summary
from benchmarks.listing import clear_undefined
from okl_py.runtime.kernel import interface

_TOLERANCES = {"float32": 1e-3, "float64": 1e-9}
"""By the narrowest type, the error allowed in the dot-product test, as a part of the root of its terms' squares."""
_DIFFERENCE_STEP = 1e-6
_DIFFERENCE_TOLERANCE = 1e-6
_SAMPLES = 9
_MOST_SECONDS_OF_SAMPLES = {"CUDA": 0.02, "Serial": 0.6}
"""A kernel whose launches have taken so long in all is not timed again."""


class Kernels(NamedTuple):
    forward: okl.Kernel
    tangent: okl.Kernel | None
    """None if it needs more `@shared` memory than the device has. Finite differences then stand in for it."""
    adjoints: dict
    """By their labels: `all` for every real array, and perhaps `fields` for only some."""


@cache
def _device(mode):
    return okl.Device(mode)


def _array_module(mode):
    return import_module("cupy" if mode == "CUDA" else "numpy")


def start(mode):
    """Do ahead of the first kernel what takes a process seconds."""
    _device(mode), _array_module(mode)


def _kernels(mode, subject, props):
    forward = _device(mode).buildKernel(*subject.request(props))
    adjoints = {"all": okl.adjoint(forward)}
    reals = [name for name in forward.dtypes if f"grad_{name}" in adjoints["all"].dtypes]
    if (fields := subject.fields(reals)) and fields != reals:
        adjoints["fields"] = okl.adjoint(forward, wrt=fields)
    original = forward
    if not subject.times_all_derivatives:  # Its tangent serves only the test, and needs no contenders.
        original = _device(mode).buildKernel(*subject.request(props | {"autotune": False}))
    tangent = okl.tangent(original)
    limit = forward.device.capabilities.max_shared_bytes
    fits = not limit or all(nest["shared_bytes"] <= limit for nest in tangent.info)
    return Kernels(forward, tangent if fits else None, adjoints)


def fill_cache(mode, subject, props):
    """Build all that `measure` needs. This gives the start of the subject's record."""
    started = time.perf_counter()
    try:
        kernels = _kernels(mode, subject, props)
        for label in wave.PEERS if subject.name == "wave7" else ():
            wave.peer(kernels.forward, props, label)
    except okl.TranslationError as error:
        return {"refused": summary(error)}
    return {"build_seconds": time.perf_counter() - started}


def build_ahead(mode, subject, props, label):
    """Build one of the kernels for `wave7`. Each has contenders, so one process would take too long for all."""
    forward = _device(mode).buildKernel(*subject.request(props))
    okl.adjoint(forward) if label == "adjoint" else wave.peer(forward, props, label)


def _is_written(kernel, name):
    return any(slot.parameter.name == name and slot.parameter.is_written for slot in interface(kernel)[0].values())


class _Trial:
    """The arguments of one kernel, with a random tangent and a random gradient for each of its real arrays."""

    def __init__(self, subject, kernels, args, xp):
        self._subject, self._kernels, self._args, self._xp = subject, kernels, args, xp
        self.reals = [name for name in args if f"grad_{name}" in kernels.adjoints["all"].dtypes]
        longest = max(args[name].size for name in self.reals)
        self._noise = xp.random.default_rng(0).random(longest + 64 * len(self.reals), np.float32) - np.float32(0.5)

    def _random(self, name, which):
        """A new array, which is the same each time."""
        array, start = self._args[name], 64 * self.reals.index(name) + 29 * which
        values = self._noise[start : start + array.size].astype(array.dtype).reshape(array.shape)
        return self._defined(name, values)

    def _defined(self, name, values):
        if name in self._subject.undefined:
            clear_undefined({name: self._subject.undefined[name]}, {name: values})
        return values

    def _dot(self, changed, name, which):
        """The sum of the terms of `(changed - its random start) . the other random array`, and that of their squares.

        Taking the start away leaves out the elements that no kernel touches, which would swamp the others.
        """
        terms = (self._defined(name, changed) - self._random(name, which)) * self._random(name, 1 - which)
        return np.array([float(terms.sum(dtype="d")), float((terms * terms).sum(dtype="d"))])

    def _own(self, kernel):
        return {name: value.copy() if _is_written(kernel, name) else value for name, value in self._args.items()}

    def call(self, kernel):
        """The arguments for a kernel, by name and in order, with copies of those that it writes."""
        prefix, which = ("tangent_", 0) if kernel is self._kernels.tangent else ("grad_", 1)
        partners = {prefix + name: self._random(name, which) for name in self.reals if prefix + name in kernel.dtypes}
        values = self._own(kernel) | partners
        return {name: values[name] for name in kernel.dtypes}

    def _tangents(self, moving):
        """The tangents of the arrays that are `moving`, after the kernel."""
        if tangent := self._kernels.tangent:
            values = self.call(tangent)
            for name in set(self.reals) - set(moving):
                values[f"tangent_{name}"][...] = 0
            tangent(*values.values())
            return {name: values[f"tangent_{name}"] for name in moving}
        sides = []
        for step in (_DIFFERENCE_STEP, -_DIFFERENCE_STEP):
            sides.append(self._args | {name: self._args[name] + step * self._random(name, 0) for name in moving})
            self._kernels.forward(*sides[-1].values())
        return {name: (sides[0][name] - sides[1][name]) / (2 * _DIFFERENCE_STEP) for name in moving}

    def problem(self, adjoint):
        """What the dot-product test finds wrong with an adjoint, and its error."""
        moving = [name for name in self.reals if f"grad_{name}" in adjoint.dtypes]
        left = sum(self._dot(tangent, name, 0) for name, tangent in self._tangents(moving).items())
        values = self.call(adjoint)
        adjoint(*values.values())
        right = sum(self._dot(values[f"grad_{name}"], name, 1) for name in moving)
        if not (scale := math.sqrt(max(left[1], right[1]))):
            return "no derivative has changed", 0.0
        error = float(abs(left[0] - right[0]) / scale)
        for name in self._args:
            if values[name] is not self._args[name] and not bool((values[name] == self._args[name]).all()):
                return f"the adjoint changes {name}", error
        tolerance = max(_TOLERANCES[self._args[name].dtype.name] for name in self.reals)
        tolerance = tolerance if self._kernels.tangent else max(tolerance, _DIFFERENCE_TOLERANCE)
        return "" if error <= tolerance else f"the dot products differ by {error:.1e}", error


def _seconds(kernel, values, outputs):
    """The time of a launch, once the kernel's contests are over. It is the median on a GPU, and the least on a CPU.

    An adjoint clears the gradients of the `outputs`, and a GPU divides zero more slowly than other numbers. So each
    launch gets those back first.
    """
    device = kernel.device
    seeds = [(values[name], values[name].copy()) for name in (f"grad_{each}" for each in outputs) if name in values]

    def restore():
        for array, copy in seeds:
            array[...] = copy

    def launch():
        restore()
        kernel(*values.values())

    def sample():
        launch()  # While a GPU is busy with this, Python gets ahead of it.
        restore()
        start = device.tag_stream() if device.mode == "CUDA" else time.thread_time()
        kernel(*values.values())
        return device.time_between(start, device.tag_stream()) if device.mode == "CUDA" else time.thread_time() - start

    if problem := settling.settle(kernel, launch):
        raise RuntimeError(problem)
    samples = []
    while len(samples) < _SAMPLES and sum(samples) < _MOST_SECONDS_OF_SAMPLES[device.mode]:
        samples.append(sample())
    return statistics.median(samples) if device.mode == "CUDA" else min(samples)


def _times(subject, props, kernels, trial):
    """The seconds of each kernel, and for `wave7` those of its peers, which are checked against the adjoint."""
    timed = {
        "forward": kernels.forward,
        "tangent": subject.times_all_derivatives and kernels.tangent,
    } | kernels.adjoints
    seconds = partial(_seconds, outputs=[name for name in trial.reals if _is_written(kernels.forward, name)])
    found = {"seconds": {label: seconds(kernel, trial.call(kernel)) for label, kernel in timed.items() if kernel}}
    if subject.name == "wave7":
        adjoint = kernels.adjoints["all"]
        fresh = partial(trial.call, adjoint)
        found["peers"] = {name: seconds(*each) for name, each in wave.checked(kernels.forward, props, adjoint, fresh)}
        found["peers"] |= wave.in_warp(adjoint, fresh) if adjoint.device.mode == "Serial" else {}
    return found


def measure(mode, subject, props):
    """The rest of a subject's record: its errors, and then its `problem` or its times."""
    kernels, xp, errors = _kernels(mode, subject, props), _array_module(mode), {}

    def trial(for_timing):
        return _Trial(subject, kernels, subject.arguments(kernels.forward, xp, for_timing), xp)

    # A contest that the test began at its own size would never end, so the times come first.
    times = _times(subject, props, kernels, trial(for_timing=True)) if subject.is_timed(mode) else {"seconds": {}}
    checked = trial(for_timing=False)
    for label, adjoint in kernels.adjoints.items():
        problem, errors[label] = checked.problem(adjoint)
        if problem:
            return {"problem": f"for {label} arrays, {problem}"}
    return {"errors": errors, "has_tangent": bool(kernels.tangent)} | times
