"""The search."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from statistics import median
from typing import Any

import numpy as np
from tqdm import tqdm

from okl_py.diagnostics import BuildError, DeviceError, LaunchError, TranslationError, warn
from okl_py.occa_properties import for_kernel
from okl_py.properties import Properties, flatten
from okl_py.runtime import cache
from okl_py.runtime.default import get_device
from okl_py.runtime.device import Device
from okl_py.runtime.kernel import Kernel, origin
from okl_py.tuning import steps
from okl_py.tuning.bench import Bench
from okl_py.tuning.candidates import Candidates, Config, combinations, included_contents
from okl_py.tuning.results import Notebook, Result, key_of, table

_FINALISTS = 3


@dataclass(frozen=True)
class TunedKernel:
    """The winner of a search. Call it as you would the kernel."""

    kernel: Kernel
    props: dict[str, Any]
    """The properties that build it."""
    best: Result
    results: list[Result]
    """Of every configuration, the default's first."""

    def __call__(self, /, *arguments: Any, **named: Any) -> None:
        self.kernel(*arguments, **named)

    def __str__(self) -> str:
        return table(self.results, self.best)


def tune(
    path: str | os.PathLike[str],
    name: str,
    args: Sequence[Any],
    space: Mapping[str, Any] | None = None,
    props: Properties = None,
    *,
    device: Device | None = None,
    repeats: int = 9,
    rtol: float | None = None,
    atol: float | None = None,
    resume: bool = True,
    quiet: bool = False,
) -> TunedKernel:
    """Try every combination of the values in `space`, and return the fastest whose output matches the default's.

    The default is `props`, with the first value of each searched define that `props` lacks.
    With no `space`, the settings of the compiler's optimisation steps are searched.
    """
    chosen_device, base, choices = device or get_device(), flatten(props), flatten(space)
    for key, values in choices.items():
        if key == "autotune":
            raise TranslationError("'autotune' cannot be searched; give no space, and its variants are")
        if isinstance(values, str) or not isinstance(values, Collection) or not len(values):
            raise TranslationError(f"the search space needs a list of values for '{key}', not {values!r}")
        choices[key] = values.tolist() if isinstance(values, np.ndarray) else list(values)
    if not isinstance(args, tuple | list):
        raise LaunchError(f"args is a tuple of the kernel's arguments, not a {type(args).__name__}")
    if not isinstance(repeats, Integral) or repeats < 1:
        raise LaunchError(f"repeats must be an integer of at least 1, not {repeats!r}")
    default = {
        key: base.get(key, values[0]) for key, values in choices.items() if key in base or key.startswith("defines/")
    }

    def build(config: Config, autotune: bool = False) -> Kernel:
        properties = for_kernel(base | config, chosen_device.mode) | {"autotune": autotune}
        return chosen_device.build_kernel(path, name, properties)

    candidates = Candidates(build, default)
    baseline = candidates.baseline
    request, _ = origin(baseline)
    if not request.options.enabled:
        raise LaunchError(f"kernel '{name}' is native, and only an OKL kernel has launches that can be tuned")
    bench = Bench(baseline, args, rtol, atol)
    if space is not None:
        configs = combinations(candidates.without_idle_defines(choices))
    elif not (configs := steps.contenders(build(default, autotune=True))):
        warn(f"kernel '{name}' has no variants to try on {chosen_device.mode}; name what to search in a space")
    facts = (chosen_device.mode, chosen_device.name, request.text, name, sorted(map(repr, (base | default).items())))
    title = cache.digest(repr((facts, included_contents(baseline), bench.signature(), rtol, atol)))
    search = _Search(candidates, bench, Notebook(title, candidates.includes(default), resume), repeats, quiet)
    try:
        bench.expect(baseline)
        if problem := bench.mismatch(baseline):
            raise LaunchError(
                f"kernel '{name}' differs from one run to the next, so pass a larger rtol or atol; {problem}"
            )
        others = [config for config in configs if config != default]
        results = search.results([default, *others])
        if space is None and results[1:]:
            results += search.results(steps.neighbours(min(results[1:], key=_seconds).config), known=results)
        best = search.final(results)
    finally:
        bench.restore()
        chosen_device.finish()
    winning = base | best.config | ({"autotune": False} if "autotune" in base else {})
    tuned = TunedKernel(candidates.kernel(best.config), winning, best, results)
    if not quiet:
        print(tuned, file=sys.stderr)
    return tuned


def _seconds(result: Result) -> float:
    return result.seconds or float("inf")


@dataclass
class _Search:
    candidates: Candidates
    bench: Bench
    notebook: Notebook
    repeats: int
    quiet: bool

    def results(self, configs: Iterable[Config], known: Sequence[Result] = ()) -> list[Result]:
        """Of each configuration once, but for those that are `known`."""
        skipped = {key_of(result.config) for result in known}
        fresh = {key: config for config in configs if (key := key_of(config)) not in skipped}
        title = f"tuning {self.candidates.baseline.name}"
        return [self._result(config) for config in tqdm(fresh.values(), title, leave=False, disable=self.quiet)]

    def _result(self, config: Config) -> Result:
        """A failed build is never recalled, since the file that was at fault may have been mended."""
        includes = self.candidates.includes(config)
        recalled = self.notebook.recall(config, includes) if includes else None
        return recalled or self._record(self._try(config, self.repeats))

    def _record(self, result: Result) -> Result:
        return self.notebook.record(result, self.candidates.includes(result.config))

    def _try(self, config: Config, repeats: int) -> Result:
        if isinstance(kernel := self.candidates.outcome(config), str):
            return Result(config, None, kernel)
        try:
            if problem := self.bench.mismatch(kernel):
                return Result(config, None, problem)
            return Result(config, median(self.bench.time(kernel) for _ in range(repeats)))
        except (TranslationError, BuildError, LaunchError) as error:
            return Result(config, None, error.message.partition("\n")[0])
        except DeviceError as error:  # The device may be unusable now. The next search will pass this one over.
            self._record(Result(config, None, error.message))
            raise

    def final(self, results: list[Result]) -> Result:
        """Check the fastest again, on today's data, and race them against the default in alternation."""
        finalists = [0]
        for at in sorted(range(1, len(results)), key=lambda at: _seconds(results[at])):
            if results[at].seconds is not None and len(finalists) <= _FINALISTS:
                if (again := self._try(results[at].config, 1)).seconds is None:
                    results[at] = self._record(again)
                else:
                    finalists.append(at)
        kernels = [self.candidates.kernel(results[at].config) for at in finalists]
        rounds = [[self.bench.time(kernel) for kernel in kernels] for _ in range(2 * self.repeats + 1)]
        for at, times in zip(finalists, zip(*rounds, strict=True), strict=True):
            results[at] = self._record(Result(results[at].config, median(times)))
        return min((results[at] for at in finalists), key=lambda result: result.seconds or 0)
