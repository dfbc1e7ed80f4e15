"""Fits the cost model's constants to the timings, and says how well it does on kernels that are left out of the fit.

It needs SciPy, but no GPU and no checkout.

It leaves out each solver or kind of kernel in turn. The search is then replayed on the kernels that were left out, and
can pick only among the recipes that were timed. Its thresholds were set with these timings in view, and few of the
timed recipes lack a second launch bound, which holds down the column for a choice with no compiler.
"""

import argparse
import json
import math
from pathlib import Path

import numpy as np

from benchmarks.harness import Table
from benchmarks.model import timings
from benchmarks.model.report import speed_table
from okl_py.backends.dialects.registry import dialect_for
from okl_py.machine.architecture import NVIDIA, Usage
from okl_py.passes.search import constants, model
from okl_py.passes.search.demand import Demand
from okl_py.passes.search.recipe import Recipe
from okl_py.passes.search.selection import Selection, Trials, spills_badly

_USUAL_ERROR = 0.07
"""An error in a logarithm counts by its square up to about this size, and beyond that only in proportion."""
_BOUNDS = np.log([1e-4, 1e6])
"""They hold a constant that the timings say nothing about."""


class Errors:
    """How far some constants are from the timings and the reports of some kernels."""

    def __init__(self, kernels):
        (self._machine,) = {NVIDIA[kernel.capability] for kernel in kernels}
        self._all = [trial for kernel in kernels for trial in kernel.trials]

        # The search drops a recipe that spills badly, so the model need not know its time.
        rows = [
            (number, trial)
            for number, kernel in enumerate(kernels)
            for trial in kernel.trials
            if not spills_badly(trial.usage, kernel.trials[0].usage)
        ]
        self._kernel, trials = np.array([number for number, _ in rows]), [trial for _, trial in rows]
        demands = [trial.demand._replace(shared_bytes=trial.shared_bytes) for trial in trials]
        self._demand = Demand(*np.array(demands, float).T)
        self._usage = Usage(*np.array([trial.usage for trial in trials], float).T)
        resident = self._machine.resident_blocks
        self._blocks = np.array([resident(t.demand.threads, t.usage.registers, t.shared_bytes) for t in trials])
        self._seconds = np.array([trial.seconds for trial in trials])
        least = np.array([min(trial.seconds for trial in kernel.trials) for kernel in kernels])
        self._weights = np.sqrt(least[self._kernel] / self._seconds)

    def of_times(self, fit):
        """The logarithm of each expected time over the real one, less its mean for the kernel: the model only ranks."""
        errors = np.log(model.time(fit, self._machine, self._demand, self._usage, self._blocks) / self._seconds)
        means = np.bincount(self._kernel, self._weights * errors) / np.bincount(self._kernel, self._weights)
        return errors - means[self._kernel]

    def of_registers(self, fit):
        """The logarithm of the registers that are guessed before any report, over those that were reported."""
        guess = [model.expected_usage(fit, t.demand, model.needed_registers(fit, t.demand))[0] for t in self._all]
        return np.log(np.array(guess) / [trial.usage.registers for trial in self._all])

    def parts(self):
        """The constants for time and those for registers, each with the residuals whose squares they make least."""
        names = constants.Constants._fields
        first = names.index("fewest_registers")
        return (names[:first], self._weighted), (names[first:], self.of_registers)

    def _weighted(self, fit):
        """The errors in time, among which those of fast recipes count for more, and outliers for less."""
        errors = self.of_times(fit) * self._weights
        return errors / (1 + (errors / _USUAL_ERROR) ** 2) ** 0.25


def fitted(kernels, start):
    """The constants for some kernels. They are varied as logarithms, which keeps them positive."""
    from scipy.optimize import least_squares

    def varied(logarithms, names):
        return fit._replace(**dict(zip(names, np.exp(logarithms).tolist(), strict=True)))

    def residuals_at(logarithms, names, residuals):
        return residuals(varied(logarithms, names))

    fit = start
    for names, residuals in Errors(kernels).parts():
        first = np.log([getattr(fit, name) for name in names])
        best = least_squares(residuals_at, first, bounds=_BOUNDS, ftol=1e-7, args=(names, residuals))
        fit = varied(best.x, names)
    return constants.Constants(*(float(f"{value:.3g}") for value in fit))


def selection(kernel, fit, has_compiler=True):
    """A selection among the recipes that were timed, and their trials. The recorded reports stand for a compiler."""
    trials = {Recipe(frozenset((k, repr(v)) for k, v in trial.settings.items())): trial for trial in kernel.trials}
    measure = (lambda recipes: [trials[recipe].usage for recipe in recipes]) if has_compiler else None
    printable = dialect_for("CUDA", None).target.static_shared_limit
    room = math.inf if has_compiler else max(printable, kernel.trials[0].shared_bytes)
    demands = {recipe: trial.demand for recipe, trial in trials.items() if trial.shared_bytes <= room}
    asked = Trials(lambda recipe: trials[recipe].shared_bytes, measure)
    return Selection(fit, NVIDIA[kernel.capability], demands, Recipe(), asked), trials


def speeds(kernel, fit):
    """The speed to the baseline's, under each way to choose."""
    (contest, trials), (measured, _), (guessed, _) = (selection(kernel, fit, each) for each in (True, True, False))
    picks = {"choice with no compiler": [guessed.choice()], "choice": [measured.choice()]}
    picks |= {"contenders": [Recipe(), *contest.contenders()], "all that were timed": trials}
    return {way: kernel.baseline_seconds / min(trials[r].seconds for r in recipes) for way, recipes in picks.items()}


def left_out(kernels, start):
    """For each group of kernels, those kernels, and the constants that are fitted to all the others."""
    for group in sorted({kernel.group for kernel in kernels}):
        others = [kernel for kernel in kernels if kernel.group != group]
        yield [kernel for kernel in kernels if kernel.group == group], fitted(others, start)


def _error_row(parts):
    """The median and the ninth decile of the errors in time, and the median in the registers under no bound."""
    times = np.concatenate([Errors(kernels).of_times(fit) for kernels, fit in parts])
    registers = np.concatenate([Errors(kernels).of_registers(fit) for kernels, fit in parts])
    registers = registers[[not t.demand.is_bounded for kernels, _ in parts for each in kernels for t in each.trials]]
    return [f"{np.expm1(each):.1%}" for each in (*np.quantile(abs(times), (0.5, 0.9)), np.median(abs(registers)))]


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.model.fit", description=__doc__)
    parser.add_argument("--timings", type=Path, default=timings.PATH, help="default: the project's")
    parser.add_argument("--output", type=Path, default=constants.PATH, help="default: the file that the compiler reads")
    options = parser.parse_args(arguments)
    kernels = timings.read(options.timings)
    if len({kernel.group for kernel in kernels}) < 2:
        parser.error("the timings must have kernels of two groups or more")
    fit = fitted(kernels, constants.fitted())
    options.output.write_text(json.dumps(fit._asdict(), indent=2) + "\n", encoding="utf-8")
    count = sum(len(kernel.trials) for kernel in kernels)
    print(f"Wrote {len(fit)} constants, from {count:,} timings of {len(kernels)} kernels, to {options.output}.\n")

    parts = list(left_out(kernels, fit))
    table = Table("The model's errors", ["kernels", "time, median", "time, 9th decile", "registers, median"])
    table.add("in the fit", *_error_row([(kernels, fit)]))
    table.add("left out", *_error_row(parts))
    print(table)
    title = "Picks among the timed recipes of kernels that are left out, as speeds to `optimize: false`"
    print(speed_table(title, [(kernel, speeds(kernel, each)) for group, each in parts for kernel in group]))


if __name__ == "__main__":
    main()
