"""`tune`, which checks and times each configuration, and then times the fastest few again to choose among them."""

from __future__ import annotations

import math
import os
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral, Real
from statistics import median
from typing import Any

import numpy as np
from tqdm import tqdm

from okl_py.config.properties import Properties, c_type, flatten
from okl_py.diagnostics import BuildError, DeviceError, LaunchError, TranslationError, warn
from okl_py.runtime import cache
from okl_py.runtime.device import Device
from okl_py.runtime.kernel import Kernel, origin
from okl_py.tuning import steps
from okl_py.tuning.bench import Bench, Benches
from okl_py.tuning.candidates import Candidates, Choices, Config, combinations, included_contents, user_config_of
from okl_py.tuning.kernel_source import KernelSource
from okl_py.tuning.results import Result, ResultStore, key_of, table

_MOST_CHALLENGERS = 3
"""How many of the fastest configurations are timed again beside the default."""


@dataclass(frozen=True)
class TunedKernel:
    """The fastest kernel that `tune` has found. Call it as you would the kernel."""

    kernel: Kernel
    props: dict[str, Any]
    """The properties that build the winner."""
    best: Result
    results: list[Result]
    """The result of every configuration, with the default's first."""
    config: dict[str, Any] = field(default_factory=dict)
    """The winner's configuration, in the form that a function for `args` takes."""

    def __call__(self, /, *arguments: Any, **named: Any) -> None:
        self.kernel(*arguments, **named)

    def __str__(self) -> str:
        return table(self.results, self.best)

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))


def tune(
    path: Kernel | str | os.PathLike[str],
    name: Any = None,
    args: Any = None,
    space: Any = None,
    props: Properties = None,
    *,
    device: Device | None = None,
    restrict: Callable[[Config], object] | None = None,
    budget: float | None = None,
    reference: Mapping[str, Any] | None = None,
    repeats: int = 9,
    rtol: float | None = None,
    atol: float | None = None,
    resume: bool = True,
    quiet: bool = False,
) -> TunedKernel:
    """Try every combination of the values in `space`, and return the fastest whose output is right.

    Call it as `tune(path, name, args, space)`, `tune(source, name, args, space)` or `tune(kernel, args, space)`.
    The default is `props`, with the first value of each tuned define that `props` lacks.
    With no `space`, the settings of the compiler's optimisation steps are tried: each nest's contenders, and then the
    best one with `coarsen` and `pack` a step up and down. A built kernel brings its device and its properties.

    Arrays that the kernel may write are restored before each run. Those that it only writes are filled with junk before
    a check, so a configuration that skips a write fails. Integers must be equal. With a `reference`, only the arrays
    that it names are compared, and the default must match it too.

    If `restrict` rules out the default, the first configuration that it allows takes that place. A define whose values
    all give the same code gets a warning and is not tuned, unless `args` is a function. At the end the three fastest
    are checked again and raced with the default, which wins unless one is faster. The default and that race run
    whatever the `budget`. No kernel that is timed here holds a contest.
    """
    if isinstance(path, Kernel) and name is not None and not isinstance(name, str):  # It needs no name.
        if args is not None and space is not None:
            raise LaunchError("with a built kernel, pass props by keyword: tune(kernel, args, space, props=...)")
        name, args, space = None, name, space if args is None else args
    _check_limits(repeats, budget, restrict, reference)
    deadline = time.monotonic() + (math.inf if budget is None else budget)
    source, choices = KernelSource.of(path, name, props, device), _choices(space)
    base, name, chosen_device = source.props, source.name, source.device
    user_config = partial(user_config_of, choices=choices, base=base)

    def is_allowed(config: Config) -> bool:
        return restrict is None or bool(restrict(user_config(config)))

    default = _default(choices, base, is_allowed)
    candidates = Candidates(source.build, default)
    baseline = candidates.baseline
    request, _ = origin(baseline)
    if not request.options.enabled:
        raise LaunchError(f"kernel '{name}' is native, and only an OKL kernel has launches that can be tuned")
    benches = Benches(args, rtol, atol)
    bench = benches.of(user_config(default), baseline)
    if space is not None:  # A define that the source never reads may still decide the arguments.
        configs = combinations(choices if callable(args) else candidates.without_idle_defines(choices))
    elif not (configs := steps.contenders(source.build(default, autotune=True))):
        warn(f"kernel '{name}' has no variants to try on {chosen_device.mode}; name what to tune in a space")
    facts = (chosen_device.mode, chosen_device.name, request.text, name, sorted(map(repr, (base | default).items())))
    identity = facts, included_contents(baseline), bench.signature(), rtol, atol
    try:
        benches.expected.update(expected := bench.answers(baseline, reference))
        if reference is None and (problem := bench.mismatch(baseline)):
            raise LaunchError(
                f"kernel '{name}' differs from one run to the next, so pass a larger rtol or atol; {problem}"
            )
        answers = [(key, cache.digest(array.tobytes())) for key, array in expected.items()] if reference else []
        store_name = cache.digest(repr((*identity, *answers)))
        store = ResultStore(store_name, candidates.includes(default), resume)
        tuner = _Tuner(candidates, benches, user_config, store, repeats, quiet, deadline, callable(args))
        results = tuner.results([default, *(each for each in configs if each != default and is_allowed(each))])
        if space is None and results[1:]:
            neighbours = steps.neighbours(min(results[1:], key=_seconds).config)
            results += tuner.results(filter(is_allowed, neighbours), known=results)
        best = tuner.final(results, is_default_right=reference is None)
    finally:
        benches.restore()
        chosen_device.finish()
    winning = base | best.config | ({"autotune": False} if "autotune" in base else {})
    tuned = TunedKernel(candidates.kernel(best.config), winning, best, results, user_config(best.config))
    if not quiet:
        print(tuned, file=sys.stderr)
    return tuned


def _check_limits(repeats: object, budget: object, restrict: object, reference: object) -> None:
    if not isinstance(repeats, Integral) or repeats < 1:
        raise LaunchError(f"repeats must be an integer of at least 1, not {repeats!r}")
    if budget is not None and not (isinstance(budget, Real) and float(budget) >= 0):
        raise LaunchError(f"budget is a number of seconds, not {budget!r}")
    if restrict is not None and not callable(restrict):
        raise LaunchError(f"restrict is a function of a configuration, not a {type(restrict).__name__}")
    if reference is not None and not (isinstance(reference, Mapping) and reference):
        raise LaunchError("reference is a dict from the name of a parameter to the array that it should become")


def _choices(space: Any) -> Choices:
    """Check the user's `space`, and give the values to try by flat keys."""
    choices = flatten(space)
    for key, values in choices.items():
        if key == "autotune":
            raise TranslationError("'autotune' cannot be tuned; give no space, and its contenders are")
        if isinstance(values, str) or not isinstance(values, Collection) or not len(values):
            raise TranslationError(f"the space needs a list of values for '{key}', not {values!r}")
        choices[key] = values.tolist() if isinstance(values, np.ndarray) else [c_type(key, each) for each in values]
    return choices


def _default(choices: Choices, base: Config, is_allowed: Callable[[Config], bool]) -> Config:
    """The configuration that all others are compared with: the user's properties, and each other define's first value.

    If `restrict` rules that out, it is the first configuration that is allowed.
    """
    usual = {
        key: base.get(key, values[0]) for key, values in choices.items() if key in base or key.startswith("defines/")
    }
    if is_allowed(usual):
        return usual
    for config in filter(is_allowed, combinations(choices)):
        return config
    raise LaunchError("restrict allows no configuration of the space")


def _seconds(result: Result) -> float:
    return result.seconds or float("inf")


@dataclass
class _Tuner:
    """The state of one call of `tune`. `deadline` is by `time.monotonic`."""

    candidates: Candidates
    benches: Benches
    user_config: Callable[[Config], Config]
    store: ResultStore
    repeats: int
    quiet: bool
    deadline: float
    arguments_vary: bool

    def results(self, configs: Iterable[Config], known: Sequence[Result] = ()) -> list[Result]:
        """The result of each distinct configuration that is not among the `known` results.

        The very first, which is the default, is tried even after the deadline.
        """
        skipped = {key_of(result.config) for result in known}
        fresh = {key: config for config in configs if (key := key_of(config)) not in skipped}
        title, results = f"tuning {self.candidates.baseline.name}", list(known)
        for config in tqdm(fresh.values(), title, leave=False, disable=self.quiet):
            is_late = results and time.monotonic() >= self.deadline
            results.append(Result(config, None, "not tried within the budget") if is_late else self._result(config))
        return results[len(known) :]

    def _bench(self, config: Config) -> Bench:
        return self.benches.of(self.user_config(config), self.candidates.kernel(config))

    def _conditions(self, config: Config) -> str:
        """A digest of what a result depends on, beside its configuration. Empty if that cannot be known."""
        includes = self.candidates.includes(config)
        if not includes or not self.arguments_vary:
            return includes
        try:
            return cache.digest(includes + self._bench(config).signature())
        except LaunchError:
            return ""

    def _result(self, config: Config) -> Result:
        """Recall a configuration's result, or else measure it.

        A failed build is never recalled, since the file that was at fault may have been mended.
        """
        conditions = self._conditions(config)
        recalled = self.store.recall(config, conditions) if conditions else None
        return recalled or self._record(self._try(config, self.repeats))

    def _record(self, result: Result) -> Result:
        return self.store.record(result, self._conditions(result.config))

    def _try(self, config: Config, repeats: int) -> Result:
        """Check a configuration's output, and take its median time over `repeats` calls."""
        if isinstance(kernel := self.candidates.outcome(config), str):
            return Result(config, None, kernel)
        try:
            bench = self._bench(config)
            if problem := bench.mismatch(kernel):
                return Result(config, None, problem)
            return Result(config, median(bench.time(kernel) for _ in range(repeats)))
        except (TranslationError, BuildError, LaunchError) as error:
            return Result(config, None, error.message.partition("\n")[0])
        except DeviceError as error:  # The device may be unusable now. The next tuning will pass this one over.
            self._record(Result(config, None, error.message))
            raise

    def final(self, results: list[Result], is_default_right: bool) -> Result:
        """Choose the winner, and update `results` with the new times.

        The fastest are checked again, since a stored result may be from other data. Then they and the default are timed
        in alternation.
        """
        finalists, unchecked = ([0], []) if is_default_right else ([], [0])
        for at in [*unchecked, *sorted(range(1, len(results)), key=lambda at: _seconds(results[at]))]:
            if (at == 0 or results[at].seconds is not None) and len(finalists) <= _MOST_CHALLENGERS:
                if (again := self._try(results[at].config, 1)).seconds is None:
                    results[at] = self._record(again)
                else:
                    finalists.append(at)
        if not finalists:
            name = self.candidates.baseline.name
            raise LaunchError(f"no configuration of kernel '{name}' is right; of the default: {results[0].problem}")
        racers = [(self._bench(results[at].config), self.candidates.kernel(results[at].config)) for at in finalists]
        try:
            rounds = [[bench.time(kernel) for bench, kernel in racers] for _ in range(2 * self.repeats + 1)]
        finally:
            for bench, _ in racers:
                bench.restore()
        for at, times in zip(finalists, zip(*rounds, strict=True), strict=True):
            results[at] = self._record(Result(results[at].config, median(times)))
        return min((results[at] for at in finalists), key=lambda result: result.seconds or 0)
