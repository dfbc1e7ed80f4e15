"""Picks among the recipes for a nest: the contenders for a contest, or one cautious choice that nobody will time.

This file sees only demands and the compiler's reports, and no tree. So `python -m benchmarks.model.fit` can run it on
the recorded timings, and say what its thresholds achieve. Those are policy, and are not fitted.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from okl_py.diagnostics import Declined
from okl_py.machine.architecture import Architecture, Usage
from okl_py.passes.search import model
from okl_py.passes.search.constants import Constants
from okl_py.passes.search.demand import Demand
from okl_py.passes.search.recipe import Recipe

MOST_CONTENDERS = 12
_BATCHES_FOR_A_CONTEST = 1, 3, 4, 4, 2, 1
"""How many recipes are compiled at a time. The last two batches make up for those that spill or are refused."""
_BATCHES_FOR_A_CHOICE = 2, 2
_MOST_INSTRUCTIONS_IN_A_CONTEST = 30_000
"""This bounds the time that the contenders take to compile."""
MOST_NEW_SPILL_BYTES = 256
"""Beyond this a variant may be many times slower, and the report does not say how often each spill runs."""
_LEAST_GAIN_OF_A_CONTENDER = 0.7
"""The model is too seldom wrong by more, for such a recipe to be worth its turns."""
_SLOWDOWN_PER_REPEATED_TRAIT = 1.02
"""A contest gains from recipes that differ. So each counts as this much slower for each trait that another has had."""
_LEAST_GAIN_OF_A_CHOICE = 1.3
"""Recipes that promise less turn out slower than the nest as written too often."""
_ERROR_OF_A_GUESSED_NEED = 1.3
"""With no compiler to ask, a choice must keep its promise if it needs this many times the registers that we guess."""


class Trials(NamedTuple):
    """How to find out what the recipes really come to."""

    shared_bytes: Callable[[Recipe], int | None]
    """Rewrites the nest, and gives the size of its `@shared` data. It gives None for a recipe that is of no use."""
    measure: Callable[[Sequence[Recipe]], Sequence[Usage | None]] | None
    """Compiles some recipes, if there is a compiler to ask. It gives None for one that is refused."""


class Selection:
    def __init__(
        self, fit: Constants, machine: Architecture, demands: Mapping[Recipe, Demand], given: Recipe, trials: Trials
    ) -> None:
        """`demands` has the `given` recipe, and all that may be picked. Of two that are as fast, the first is."""
        self._fit, self._machine, self._given, self._trials = fit, machine, given, trials
        self.demands = dict(demands)
        self.reports: dict[Recipe, Usage | None] = {}
        self._corrections: list[tuple[Demand, float]] = []
        """For each report that shows a need of registers, that need over our guess."""

    def contenders(self) -> Iterator[Recipe]:
        """Recipes that are worth timing beside the given one, the most promising first."""
        return self._in_batches(_BATCHES_FOR_A_CONTEST, _LEAST_GAIN_OF_A_CONTENDER, self.gain)

    def choice(self) -> Recipe:
        """The given recipe, unless another is all but sure to be faster."""
        batches = _BATCHES_FOR_A_CHOICE if self._trials.measure else (1,)
        tried = list(self._in_batches(batches, _LEAST_GAIN_OF_A_CHOICE, self._cautious_gain))
        if self._given in self.reports and not self.reports[self._given]:
            raise Declined("the compiler does not take the nest as it is")
        safe = [recipe for recipe in tried if self._cautious_gain(recipe) > _LEAST_GAIN_OF_A_CHOICE]
        return max(safe, key=self.gain, default=self._given)

    def gain(self, recipe: Recipe, error: float = 1) -> float:
        """The expected speed of a recipe over that of the given one. It is zero for one that cannot be used."""
        usage, given = self.usage(recipe, error), self.usage(self._given)
        if usage.spill_bytes > given.spill_bytes + MOST_NEW_SPILL_BYTES or not self.blocks(recipe, usage):
            return 0
        return self._time(self._given, given) / self._time(recipe, usage)

    def usage(self, recipe: Recipe, error: float = 1) -> Usage:
        """The compiler's report. Without one it is our estimate, for a need of `error` times the expected one."""
        if report := self.reports.get(recipe):
            return report
        demand = self.demands[recipe]
        need = error * model.needed_registers(self._fit, demand) * self._correction(demand)
        return Usage(*map(round, model.expected_usage(self._fit, demand, need)))

    def blocks(self, recipe: Recipe, usage: Usage) -> int:
        """How many blocks one multiprocessor holds at a time."""
        demand = self.demands[recipe]
        return self._machine.resident_blocks(demand.threads, usage.registers, demand.shared_bytes)

    def _time(self, recipe: Recipe, usage: Usage) -> float:
        """It is never zero, not even for a nest that does nothing."""
        blocks = max(self.blocks(recipe, usage), 1)
        return model.time(self._fit, self._machine, self.demands[recipe], usage, blocks) or 1

    def _cautious_gain(self, recipe: Recipe) -> float:
        return self.gain(recipe, 1 if self._trials.measure else _ERROR_OF_A_GUESSED_NEED)

    def _in_batches(self, sizes: Iterable[int], least: float, gain: Callable[[Recipe], float]) -> Iterator[Recipe]:
        """Tries a batch of recipes that promise more than `least`, gives those that can be used, and ranks again."""
        untried = [recipe for recipe in self.demands if recipe != self._given]
        traits, instructions, room = Counter[Hashable](), 0.0, MOST_CONTENDERS
        for size in sizes:
            gains = {recipe: expected for recipe in untried if (expected := gain(recipe)) > least}
            batch: list[Recipe] = []
            while gains and len(batch) < min(size, room) and instructions < _MOST_INSTRUCTIONS_IN_A_CONTEST:
                recipe = self._freshest(gains, traits)
                del gains[recipe]
                untried.remove(recipe)
                if (shared_bytes := self._trials.shared_bytes(recipe)) is not None:
                    self.demands[recipe] = self.demands[recipe]._replace(shared_bytes=shared_bytes)
                    traits.update(_traits(recipe, self.demands[recipe]))
                    instructions += self.demands[recipe].instructions
                    batch.append(recipe)
            if not batch:
                return
            usable = sorted(filter(self.gain, self._compiled(batch)), key=self.gain, reverse=True)
            room -= len(usable)
            yield from usable

    def _freshest(self, gains: Mapping[Recipe, float], traits: Counter[Hashable]) -> Recipe:
        """The best recipe, after the handicap for the traits that it has in common with earlier ones."""

        def worth(recipe: Recipe) -> float:
            repeats = sum(traits[each] for each in _traits(recipe, self.demands[recipe]))
            return gains[recipe] / _SLOWDOWN_PER_REPEATED_TRAIT**repeats

        return max(gains, key=worth)

    def _compiled(self, batch: Sequence[Recipe]) -> list[Recipe]:
        """The recipes that the compiler takes. The given one is compiled with the first batch, for its report."""
        if self._trials.measure is None:
            return list(batch)
        if new := [recipe for recipe in (self._given, *batch) if recipe not in self.reports]:
            for recipe, usage in zip(new, self._trials.measure(new), strict=True):
                self.reports[recipe], demand = usage, self.demands[recipe]
                if usage and (need := model.shown_need(demand, usage)):
                    self._corrections.append((demand, need / model.needed_registers(self._fit, demand)))
        return [recipe for recipe in batch if self.reports[recipe]]

    def _correction(self, demand: Demand) -> float:
        """How far off our guess was for the reports that are most alike, in tensor cores and in tiles a thread."""
        alike = [each for each in self._corrections if bool(each[0].words_of_a_piece) == bool(demand.words_of_a_piece)]
        return min(alike, key=lambda each: abs(math.log(each[0].copies / demand.copies)))[1] if alike else 1


def _traits(recipe: Recipe, demand: Demand) -> list[Hashable]:
    grouping = demand.tiles, demand.copies, bool(demand.words_of_a_piece)
    return [
        ("copies", demand.copies),
        ("threads", demand.threads),
        ("tc", grouping[2]),
        grouping,
        ("bound", demand.is_bounded),
    ]
