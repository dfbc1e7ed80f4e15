"""Checks and times one case. This runs in a process that can be replaced, since a GPU's fault spoils its process."""

import gc
import math
import statistics
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

import okl_py as okl
from benchmarks import settling
from benchmarks.harness import launches, summary
from benchmarks.production import race

BASELINE, DEFAULT = "optimize: false", "default"
_PEAK_FLOPS = 67e12
"""That of an H100 or H200 in `float`, and in `double` on its tensor cores."""
_COPIED_BYTES = 2**29
_STREAMED_FLOATS = 256**3
_STREAM_IN_C = """extern "C" void stream(const int &n, const float *a, const float *b, const float *c, float *out) {
  for (int i = 0; i < n; ++i) out[i] = a[i] + b[i] * c[i];
}"""
"""It has the arrays of `wave7` on a core. `memmove` is faster, since its stores skip the cache."""
_PEERS_THAT_CACHE = "CuPy", "cuSPARSE", "RawKernel", "torch.compile", "Triton"
"""They compile at their first call, and keep the result on disk."""


class Setup(NamedTuple):
    mode: str
    is_large: bool
    is_timed: bool
    has_slow_peers: bool = False


@cache
def _device(mode):
    return okl.Device(mode)


def _array_module(setup):
    """CuPy makes the data for an OpenCL GPU too, if it is there."""
    fills_a_gpu = setup.is_large and setup.mode != "Serial"
    return import_module("cupy") if fills_a_gpu and (setup.mode == "CUDA" or find_spec("cupy")) else np


def _to_host(array):
    return array if isinstance(array, np.ndarray) else array.get()


def start(setup):
    """Do ahead of the first case what takes a process seconds."""
    _device(setup.mode), _array_module(setup)
    if setup.mode == "CUDA":
        import_module("torch").zeros(1, device="cuda")


def fill_other_caches(setup, case):
    """Have CuPy, PyTorch and Triton compile what a case needs, so that the process that measures need not."""
    try:
        _make_and_call(setup, case)
    finally:
        _free_memory(_array_module(setup))


def _make_and_call(setup, case):
    problem = case.problem(_array_module(setup), setup.is_large)
    _error(problem, problem.out)
    bool(_differs([problem.out], [problem.out]))
    for name, prepare in _peers(setup, problem).items():
        if name in _PEERS_THAT_CACHE:
            prepare()()


def _peers(setup, problem):
    if setup.mode != "CUDA":
        return problem.host_peers if setup.mode == "Serial" and setup.is_timed else {}
    return problem.peers | (problem.slow_peers if setup.has_slow_peers else {})


def _free_memory(xp):
    gc.collect()
    if xp is not np:
        xp.get_default_memory_pool().free_all_blocks()


@cache
def _copy_speed(setup):
    """The bytes that a copy on the device reads and writes in a second. On one core, a plain C loop stands for it."""
    device, size = _device(setup.mode), _COPIED_BYTES if setup.is_large else 2**20
    if setup.mode == "Serial":
        stream = device.buildKernelFromString(_STREAM_IN_C, "stream", {"okl/enabled": False})
        arrays = [np.ones(_STREAMED_FLOATS, np.float32) for _ in range(4)]
        (seconds,) = race(device, [partial(stream, _STREAMED_FLOATS, *arrays)], warm_up=2)
        return sum(each.nbytes for each in arrays) / seconds
    source, target = device.malloc(size), device.malloc(size)
    (seconds,) = race(device, [partial(target.copy_from, source)], warm_up=2)
    return 2 * size / seconds


def _error(problem, result):
    return float(abs(result[problem.checked] - problem.right).max() / abs(problem.right).max())


def _differs(results, expected):
    """Whether any bit differs. The answer is left on the device, so nothing waits for it."""
    answer = False
    for ours, theirs in zip(results, expected, strict=True):
        answer = (ours.view(f"i{ours.itemsize}") != theirs.view(f"i{ours.itemsize}")).any() | answer
    return answer


class _Trial:
    """A problem whose arrays are on a device, and the checks of what is run on it."""

    def __init__(self, setup, case):
        self.device, self.xp, self._case = _device(setup.mode), _array_module(setup), case
        make = case.on_one_core if setup.mode == "Serial" and setup.is_large else case.problem
        self.problem = problem = make(self.xp, setup.is_large)
        self._shares_arrays = self.device.mode != "OpenCL"
        self._args = [self._argument(each) for each in problem.args]
        given = {id(each): argument for each, argument in zip(problem.args, self._args, strict=True)}
        self._written = [given[id(each)] for each in (problem.out, *problem.other_results)]
        self._baseline_results = None

    def _argument(self, value):
        return value if self._shares_arrays or np.isscalar(value) else self.device.array(_to_host(value))

    def _results_of(self, launch):
        for array in self._written:
            array.fill(0)
        launch()
        return self._written if self._shares_arrays else [self.xp.asarray(each.to_ndarray()) for each in self._written]

    def _wrongness(self, result):
        error = _error(self.problem, result)
        return "" if error <= self.problem.tolerance else f"wrong by {error:.1e}"

    def ours(self, label, props):
        """Build, settle and check a kernel. Gives its launch and its row."""
        kernel = self.device.buildKernel(*self._case.request(props))
        launch, expected, differences = partial(kernel, *self._args), self._baseline_results, []

        def compared_launch():
            differences.append(_differs(self._results_of(launch), expected))

        problem = settling.settle(kernel, compared_launch if expected and self._shares_arrays else launch)
        results = self._results_of(launch)
        problem = problem or self._wrongness(results[0])
        if label == BASELINE and not self.problem.has_float_atomics:
            self._baseline_results = [each.copy() for each in results]
        if expected and not problem:
            if _differs(results, expected):
                problem = f"its bits differ from those of {BASELINE}"
            elif any(map(bool, differences)):
                problem = f"the bits of a contender that lost differ from those of {BASELINE}"
        return launch, {"problem": problem, "nests": _nests(kernel, self._args)}

    def peer(self, prepare):
        call = prepare()
        self.problem.out.fill(0)
        result = call()
        return call, {"problem": self._wrongness(self.problem.out if result is None else self.xp.from_dlpack(result))}


def _nests(kernel, args):
    """For each nest, the steps that it has without a contest, and the contenders with their times in the contest."""
    tiles = {symbol: math.prod(grid) for symbol, grid, _ in launches(kernel, args)} if settling.contests(kernel) else {}
    found = []
    for nest in kernel.info:
        contenders = []
        for contest in nest.get("contests", ()):
            count = tiles.get(f"{nest['symbol']}_contest", math.nan)
            for number, samples in contest["seconds_per_tile"].items():
                contender = nest["contenders"][number]
                known = {key: contender.get(key) for key in ("symbol", "properties", "registers", "spill_bytes")}
                seconds = statistics.median(samples) * count if samples else None
                contenders.append(known | {"seconds": seconds, "won": number == contest["winner"]})
        found.append({"symbol": nest["symbol"], "optimizations": nest["optimizations"], "contenders": contenders})
    return found


def _is_usable(device):
    with suppress(Exception):
        device.finish()
        return True
    return False


def described(error):
    return f"{type(error).__name__}: {summary(str(error) or '-')}"[:400]


def measure(setup, case, sets, left_out):
    """The rows of a case, by label: one for each set of properties, of which the baseline is the first, and each peer.

    Labels in `left_out` are skipped. If a row spoils the device, the result has only that row, and `fatal`.
    """
    _free_memory(_array_module(setup))
    trial, rows, calls = _Trial(setup, case), {}, {}
    problem, device = trial.problem, trial.device
    checks = {label: partial(trial.ours, label, props) for label, props in sets.items()}
    checks |= {label: partial(trial.peer, prepare) for label, prepare in _peers(setup, problem).items()}
    for label, check in checks.items():
        if label in left_out:
            continue
        try:
            calls[label], rows[label] = check()
        except Exception as error:  # Each library has errors of its own.
            rows[label] = {"problem": described(error)}
            if not _is_usable(device):
                return {"fatal": True, "rows": {label: rows[label]}}
    if not setup.is_timed:
        return {"rows": rows}
    for label, seconds in zip(calls, race(device, list(calls.values()), warm_up=0), strict=True):
        rows[label]["seconds"] = seconds
    limit = max(problem.bytes / _copy_speed(setup), 0 if setup.mode == "Serial" else problem.flops / _PEAK_FLOPS)
    return {"rows": rows, "limit_seconds": limit or None, "copy_bytes_per_second": _copy_speed(setup)}
