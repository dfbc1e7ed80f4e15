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
from okl_py.machine.architecture import UNREPORTED, Architecture, Usage
from okl_py.passes.search import model
from okl_py.passes.search.constants import Constants
from okl_py.passes.search.demand import Demand
from okl_py.passes.search.recipe import Recipe

# What is worth compiling
_LEAST_SHARE_OF_THE_NEED = 0.7
"""A block or a bound that leaves a thread fewer of the registers that it needs would only make it spill."""
_MOST_NEW_SPILL_BYTES = 256
"""Beyond this a variant may be many times slower, and the report does not say how often each spill runs."""
_MOST_INSTRUCTIONS = 30_000
"""No recipe is begun once the usable ones are this long in all, which bounds the time that they take to compile."""

# Contests
_MOST_CONTENDERS = 12
_BATCHES_FOR_A_CONTEST = 1, 3, 4, 4, 2, 1
"""How many recipes are compiled at a time. The last two batches make up for those that spill or are refused."""
_LEAST_GAIN_OF_A_CONTENDER = 0.7
"""The model is too seldom so far off that a recipe which promises less would win."""
_SLOWDOWN_PER_REPEATED_TRAIT = 1.02
"""Timing finds what the model misses only if the recipes differ. This is the handicap for each thing that repeats."""

# The cautious choice
_BATCHES_FOR_A_CHOICE = 2, 2
_LEAST_GAIN_OF_A_CHOICE = 1.35
"""A recipe that promises less is too often slower than the nest as written."""
_EXPONENT_OF_LOST_WARPS = 0.25
"""Fewer resident warps expose whatever latency the counts have missed. The promise is cut by this power of the loss."""
_MOST_INSTRUCTIONS_WITH_NO_REPORT = 1000
"""Longer code for several tiles a thread may spill thousands of bytes, which only a compiler can tell."""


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
        """`demands` has the `given` recipe, and all that may be picked. A tie goes to the one that comes first."""
        self._fit, self._machine, self._given, self._trials = fit, machine, given, trials
        self.demands = dict(demands)
        self.reports: dict[Recipe, Usage | None] = {}
        self._corrections: list[tuple[Demand, float]] = []
        """For each report that shows a need of registers, that need over our guess."""
        self._note_the_given()

    def contenders(self) -> Iterator[Recipe]:
        """Recipes that are worth timing beside the given one, the most promising first."""
        return self._in_batches(_BATCHES_FOR_A_CONTEST, lambda _, gain: gain > _LEAST_GAIN_OF_A_CONTENDER)

    def choice(self) -> Recipe:
        """The given recipe, unless another is all but sure to be faster."""
        tried = list(self._in_batches(_BATCHES_FOR_A_CHOICE if self._trials.measure else [1], self._is_safe))
        if self._given in self.reports and not self.reports[self._given]:
            raise Declined("the compiler does not take the nest as it is")
        safe = [recipe for recipe in tried if self._is_safe(recipe, self.gain(recipe))]
        return max(safe, key=self.gain, default=self._given)

    # Weighing a recipe

    def gain(self, recipe: Recipe) -> float:
        """The expected speed of a recipe over that of the given one. It is zero for one that is of no use."""
        demand, usage = self.demands[recipe], self.usage(recipe)
        need = min(self._need(demand), self.demands[self._given].most_registers)
        is_starved = recipe not in self.reports and demand.most_registers < _LEAST_SHARE_OF_THE_NEED * need
        if is_starved or spills_badly(usage, self._given_usage) or not self.blocks(recipe, usage):
            return 0
        return self._given_time / self._time(recipe, usage)

    def usage(self, recipe: Recipe) -> Usage:
        """The compiler's report, or else our estimate."""
        if (report := self.reports.get(recipe)) and report != UNREPORTED:
            return report
        demand = self.demands[recipe]
        return Usage(*map(round, model.expected_usage(self._fit, demand, self._need(demand))))

    def blocks(self, recipe: Recipe, usage: Usage) -> int:
        """How many blocks one multiprocessor holds at a time."""
        demand = self.demands[recipe]
        return self._machine.resident_blocks(demand.threads, usage.registers, demand.shared_bytes)

    def _is_safe(self, recipe: Recipe, gain: float) -> bool:
        """A block that is alone on its multiprocessor never is, since the pipes idle whenever it waits."""
        demand, usage = self.demands[recipe], self.usage(recipe)
        if not self._trials.measure and self._may_spill(demand):
            return False
        kept = min(self._warps(recipe, usage) / max(self._warps(self._given, self._given_usage), 1), 1)
        promise = gain * math.pow(kept, _EXPONENT_OF_LOST_WARPS)
        return promise > _LEAST_GAIN_OF_A_CHOICE and self.blocks(recipe, usage) > 1

    def _may_spill(self, demand: Demand) -> bool:
        """Our guess at the registers is too rough to set a bound by, or to coarsen long code."""
        is_long = demand.copies > 1 and demand.instructions > _MOST_INSTRUCTIONS_WITH_NO_REPORT
        return is_long or (demand.is_bounded and not self.demands[self._given].is_bounded)

    def _warps(self, recipe: Recipe, usage: Usage) -> int:
        return self.blocks(recipe, usage) * self._machine.warps_in(self.demands[recipe].threads)

    def _time(self, recipe: Recipe, usage: Usage) -> float:
        """It is never zero, not even for a nest that does nothing."""
        blocks = max(self.blocks(recipe, usage), 1)
        return model.time(self._fit, self._machine, self.demands[recipe], usage, blocks) or 1

    def _need(self, demand: Demand) -> float:
        """Our guess, corrected by the report that is most alike, in its use of tensor cores and its tiles a thread."""
        alike = [each for each in self._corrections if each[0].is_on_tensor_cores == demand.is_on_tensor_cores]
        _, correction = min(alike, key=lambda each: abs(math.log(each[0].copies / demand.copies)), default=(demand, 1))
        return model.needed_registers(self._fit, demand) * correction

    def _note_the_given(self) -> None:
        self._given_usage = self.usage(self._given)
        self._given_time = self._time(self._given, self._given_usage)

    # Trying recipes

    def _in_batches(self, sizes: Iterable[int], is_wanted: Callable[[Recipe, float], bool]) -> Iterator[Recipe]:
        """Tries a batch of the recipes that are wanted for their gains, gives the usable ones, and ranks again."""
        untried = {recipe: _traits(recipe, demand) for recipe, demand in self.demands.items() if recipe != self._given}
        seen, instructions, room = Counter[Hashable](), 0.0, _MOST_CONTENDERS

        def handicap(recipe: Recipe) -> float:
            return math.pow(_SLOWDOWN_PER_REPEATED_TRAIT, sum(seen[trait] for trait in untried[recipe]))

        for size in sizes:
            gains = {recipe: gain for recipe in untried if is_wanted(recipe, gain := self.gain(recipe))}
            batch: list[Recipe] = []
            while gains and len(batch) < min(size, room) and instructions < _MOST_INSTRUCTIONS:
                recipe, _ = max(gains.items(), key=lambda each: each[1] / handicap(each[0]))
                del gains[recipe]
                traits = untried.pop(recipe)
                if (shared_bytes := self._trials.shared_bytes(recipe)) is not None:
                    self.demands[recipe] = self.demands[recipe]._replace(shared_bytes=shared_bytes)
                    seen.update(traits)
                    instructions += self.demands[recipe].instructions
                    batch.append(recipe)
            if not batch:
                return
            usable = sorted(filter(self.gain, self._compiled(batch)), key=self.gain, reverse=True)
            room -= len(usable)
            instructions -= sum(self.demands[recipe].instructions for recipe in batch if recipe not in usable)
            yield from usable

    def _compiled(self, batch: Sequence[Recipe]) -> list[Recipe]:
        """The recipes that the compiler takes. The given one is compiled with the first batch, for its report."""
        if self._trials.measure is None:
            return list(batch)
        if new := [recipe for recipe in (self._given, *batch) if recipe not in self.reports]:
            for recipe, usage in zip(new, self._trials.measure(new), strict=True):
                self.reports[recipe], demand = usage, self.demands[recipe]
                if usage and usage != UNREPORTED and (need := model.shown_need(demand, usage)):
                    self._corrections.append((demand, need / model.needed_registers(self._fit, demand)))
            self._note_the_given()
        return [recipe for recipe in batch if self.reports[recipe]]


def spills_badly(usage: Usage, given: Usage) -> bool:
    """If the given recipe spills too, a variant may also spill half as much again."""
    return usage.spill_bytes > given.spill_bytes + given.spill_bytes // 2 + _MOST_NEW_SPILL_BYTES


def _traits(recipe: Recipe, demand: Demand) -> list[Hashable]:
    """How a recipe groups the tiles, which steps it takes, and to which power of two a bound limits its registers."""
    grouping = demand.tiles, demand.copies, demand.is_on_tensor_cores
    steps = frozenset(step for step, _ in recipe.settings)
    return [grouping, steps, (demand.most_registers - 1).bit_length() if demand.is_bounded else 0]
