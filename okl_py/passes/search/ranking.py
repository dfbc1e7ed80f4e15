"""The search: it ranks the recipes for a nest by the cost model, and asks the backend's compiler about the best.

Recipes come from a loop over the steps, in which each says which of its settings are worth weighing beside those of the
steps before it. Nothing is timed, so the same source, properties and compiler always give the same choice.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from okl_py.diagnostics import Declined
from okl_py.machine.architecture import Usage
from okl_py.passes.compilation import Site
from okl_py.passes.search.model import Model
from okl_py.passes.search.recipe import Recipe, Rewriter
from okl_py.passes.steps.effect import Effect
from okl_py.passes.steps.step import Concern, SearchedStep
from okl_py.plan import Remark

# A gain is the speed of a recipe over that of the nest with only the forced steps.
_LEAST_GAIN = 1.12
"""A variant is taken only if it promises more than this, with the registers that the compiler reports."""
_LEAST_GUESSED_GAIN = 1.3
"""The same bar, where the registers are only estimated."""
_LEAST_GAIN_ON_TENSOR_CORES = 1.4
"""The same bar for a move to the tensor cores, which the model overrates by about a quarter."""
_ROUNDS = (3, 0.97), (2, 1.06)
"""For each round of compiling: how many recipes it takes, and the gain over the best so far that each must promise."""
_LEAST_SHARE_OF_THE_BEST_GAIN = 0.7
"""A recipe that promises less, beside the best untried one, is not worth a compilation."""
_MOST_NEW_SPILL_BYTES = 256
"""Beyond this a variant may be many times slower, and the report does not say how often each spill runs."""
_SLOWDOWN_UNDER_STRAIN = 1.2
"""A few spills, where a larger group has very many, show a compiler that no longer issues its loads early."""

# A wave is as many blocks as the GPU holds at a time.
_FEWEST_WAVES = 0.5
_MOST_WAVES = 2
_WAVES_OF_IDLENESS = 0.4
"""What a launch loses to its partly empty last wave, which the variant's gain must make up for."""
_WAVES_PER_COPY = 1 / 8
"""A short group takes its tiles one by one, so the rest of the launch must last as long."""

_MOST_CONTENDERS = 12
_MOST_INSTRUCTIONS_IN_A_CONTEST = 30_000
"""This bounds the time that the contenders take to compile."""
_MOST_SLOWDOWN_OF_A_CONTENDER = 1.3
_SLOWDOWN_PER_REPEATED_TRAIT = 1.04
"""A contender is taken to be this much slower for each trait that it shares with one that is already chosen."""


class Search:
    def __init__(self, site: Site, rewriter: Rewriter, given: Recipe, choices: Mapping[str, Sequence[Any]]) -> None:
        """`choices` has the legal settings of the steps that are free, and `given` the settings of the others."""
        self._site, self._rewriter, self._given, self._choices = site, rewriter, given, choices
        self._model = Model(site, rewriter)
        self._measure = site.compilation.measure
        self._tried: dict[Recipe, Usage | None] = {}
        """The usage is None if a step of the recipe was declined after all, or the compiler refused it."""

    def best(self) -> Recipe:
        """The given recipe, unless another is expected to be clearly faster."""
        given, least = self._given, _LEAST_GAIN if self._measure else _LEAST_GUESSED_GAIN
        ranked = self._ranked()
        if not ranked or self.gain(ranked[0]) <= (1 if self._measure else least):
            return given
        self._try([given])
        if self._tried[given] is None:
            raise Declined("the compiler does not take the nest as it is")
        for count, promise in _ROUNDS if self._measure else [(1, 1.0)]:
            to_beat = max(least, *map(self.gain, self._usable()))
            ranked = self._ranked() if self._measure else ranked  # Only a report changes an estimate.
            self._try(self._trials([each for each in ranked if self.gain(each) > to_beat * promise], count))

        def is_clear_gain(recipe: Recipe) -> bool:
            moves = self._effect(recipe).on_tensor_cores != self._effect(given).on_tensor_cores
            return self.gain(recipe) > (max(least, _LEAST_GAIN_ON_TENSOR_CORES) if moves else least)

        return max(filter(is_clear_gain, self._usable()), key=self.gain, default=given)

    def contenders(self, best: Recipe) -> list[Recipe]:
        """The recipes for a contest. It pays if they differ, so each further one is the best that is least alike."""
        wanted = [best, *(recipe for recipe in self._usable() if self.gain(recipe) > 1), *self._neighbours(best)]
        chosen = [recipe for recipe in dict.fromkeys(wanted) if recipe != self._given and self._succeeds(recipe)]
        times = {recipe: self._time(recipe) for alike in self._untried() for recipe in alike if recipe not in chosen}
        slowest = _MOST_SLOWDOWN_OF_A_CONTENDER * self._time(self._given)
        times = {recipe: time for recipe, time in times.items() if time < slowest}
        while times and self._has_room(chosen):
            taken = Counter(trait for recipe in chosen for trait in self._traits(recipe))
            repeats = {recipe: sum(taken[trait] for trait in self._traits(recipe)) for recipe in times}
            recipe = min(times, key=lambda each: times[each] * _SLOWDOWN_PER_REPEATED_TRAIT ** repeats[each])
            del times[recipe]
            if recipe != self._given and self._succeeds(recipe):
                chosen.append(recipe)
        return chosen

    def gain(self, recipe: Recipe) -> float:
        time = self._time(recipe)
        return self._time(self._given) / time if time < math.inf else 0

    def fewest_tiles(self, recipe: Recipe) -> int:
        """The size of launch from which a recipe gains more than its fewer blocks lose by idle multiprocessors."""
        effect = self._effect(recipe)
        if recipe == self._given or effect.tiles_per_block == 1:
            return 0
        waves = max(_WAVES_OF_IDLENESS / (self.gain(recipe) - 1), _FEWEST_WAVES, _WAVES_PER_COPY * effect.copies)
        return math.ceil(min(waves, _MOST_WAVES) * self.tiles_in_a_wave(recipe))

    def tiles_in_a_wave(self, recipe: Recipe) -> int:
        return self._model.tiles_in_a_wave(self._effect(recipe), self._usage(recipe).registers)

    def remark(self, best: Recipe, fewest_tiles: int) -> Remark:
        source = "the compiler's" if self._measure and self._tried else "estimated"
        before = self._model.describe(self._effect(self._given), self._usage(self._given))
        if best == self._given:
            return Remark("model", False, f"nothing is expected to gain enough: {before} (registers are {source})")
        after = self._model.describe(self._effect(best), self._usage(best))
        launches = f"with {fewest_tiles} tiles or more" if fewest_tiles else "in every launch"
        gain = f"expects {self.gain(best):.2f} times the speed, {launches}"
        return Remark("model", True, f"{gain}: from {before}; to {after} (registers are {source})")

    # Making recipes

    def _free_steps(self, *concerns: Concern) -> list[SearchedStep[Any]]:
        """Within one concern the step that rewrites last comes first, since it decides what the others must make."""
        steps = [step for step in reversed(self._rewriter.steps) if step.name in self._choices]
        return sorted((step for step in steps if step.concern in concerns), key=lambda step: step.concern)

    def _extended(self, recipes: Iterable[Recipe], *concerns: Concern) -> list[Recipe]:
        """Each of some recipes, with each combination of settings that the steps of some concerns propose for it."""
        found = list(recipes)
        for step in self._free_steps(*concerns):
            found = [
                recipe.with_setting(step, setting)
                for recipe in found
                for setting in step.worth_weighing(self._choices[step.name], self._effect(recipe), self._model)
            ]
        return found

    @cached_property
    def _groupings(self) -> list[list[Recipe]]:
        """For each way to group the tiles, its recipes as far as no report of the compiler changes them."""
        return [self._extended([each], Concern.CODE) for each in self._extended([self._given], Concern.GROUPING)]

    def _untried(self) -> Iterator[list[Recipe]]:
        """For each way to group the tiles, the whole recipes that the compiler has not been asked about."""
        for alike in self._groupings:
            yield [
                each for each in self._extended(alike, Concern.REGISTERS, Concern.LATENCY) if each not in self._tried
            ]

    def _neighbours(self, recipe: Recipe) -> list[Recipe]:
        """The recipe with another setting of one small step, whose worth the model can hardly tell."""
        steps = self._free_steps(Concern.CODE, Concern.LATENCY)
        return [recipe.with_setting(step, setting) for step in steps for setting in self._choices[step.name]]

    def _traits(self, recipe: Recipe) -> list[Hashable]:
        """How a recipe groups the tiles: by each step, and as a whole."""
        steps = (step for step in self._rewriter.steps if step.concern is Concern.GROUPING)
        settings = [(step.name, recipe.setting(step)) for step in steps]
        return [*settings, tuple(settings)]

    # Weighing them

    def _effect(self, recipe: Recipe) -> Effect:
        return self._rewriter.effect(recipe)

    def _usable(self) -> list[Recipe]:
        return [recipe for recipe, usage in self._tried.items() if usage]

    def _usage(self, recipe: Recipe) -> Usage:
        return self._tried.get(recipe) or self._model.estimated_usage(self._effect(recipe))

    def _time(self, recipe: Recipe) -> float:
        if self._spills_badly(recipe):
            return math.inf
        effect, usage = self._effect(recipe), self._usage(recipe)
        alike = (each for each in self._tried if self._effect(each).on_tensor_cores == effect.on_tensor_cores)
        larger = (each for each in alike if effect.copies < self._effect(each).copies <= 2 * effect.copies)
        is_strained = usage.spill_bytes and effect.copies > 1 and any(map(self._spills_badly, larger))
        return self._model.time(effect, usage) * (_SLOWDOWN_UNDER_STRAIN if is_strained else 1)

    def _spills_badly(self, recipe: Recipe) -> bool:
        return self._usage(recipe).spill_bytes > self._usage(self._given).spill_bytes + _MOST_NEW_SPILL_BYTES

    def _ranked(self) -> list[Recipe]:
        """The untried recipes from the best down, no two of which group their tiles alike."""
        return sorted((min(alike, key=self._time) for alike in self._untried() if alike), key=self._time)

    def _has_room(self, contenders: Sequence[Recipe]) -> bool:
        instructions = sum(self._model.instructions(self._effect(each)) for each in contenders)
        return len(contenders) < _MOST_CONTENDERS and instructions < _MOST_INSTRUCTIONS_IN_A_CONTEST

    # Trying them

    def _succeeds(self, recipe: Recipe) -> bool:
        """Whether a recipe's rewrites are all made, and its blocks still fit once they have their real size."""
        outcome, given = self._rewriter.apply(recipe), self._rewriter.apply(self._given)
        fits = outcome.variant.shared_bytes <= max(given.variant.shared_bytes, self._model.most_shared_bytes)
        dispensable = {step.name for step in self._rewriter.steps if step.is_dispensable}
        return fits and outcome.declined - dispensable <= given.declined

    def _trials(self, ranked: Sequence[Recipe], count: int) -> list[Recipe]:
        """The recipes to compile next.

        If several tiles a thread keep one recipe's products from the tensor cores, they do so for any number of tiles.
        """

        def does_both(recipe: Recipe) -> bool:
            return self._effect(recipe).on_tensor_cores and self._effect(recipe).copies > 1

        trials = self._varied(ranked, count)
        if (first := next(filter(does_both, trials), None)) is None:
            return trials
        if self._effect(first.without(self._rewriter.apply(first).declined)).on_tensor_cores:
            return trials
        return self._varied([each for each in ranked if not does_both(each)], count)

    def _varied(self, ranked: Sequence[Recipe], count: int) -> list[Recipe]:
        """The best of each size of group comes first, since too large a one fails without showing what would do."""
        ranked = [each for each in ranked if self.gain(each) > _LEAST_SHARE_OF_THE_BEST_GAIN * self.gain(ranked[0])]
        sizes = {(max(self._effect(each).tiles_per_thread) - 1).bit_length(): each for each in reversed(ranked)}
        return sorted(ranked, key=lambda recipe: recipe not in sizes.values())[:count]

    def _try(self, recipes: Sequence[Recipe]) -> None:
        """Rewrites the nest by each recipe, and lets the model learn from what the compiler reports."""
        self._tried |= dict.fromkeys(recipes)
        made = list(filter(self._succeeds, recipes))
        if self._measure is None:
            self._tried |= {recipe: self._usage(recipe) for recipe in made}
            return
        variants = [self._rewriter.apply(recipe).variant for recipe in made]
        for recipe, variant, usage in zip(made, variants, self._measure(self._site, variants), strict=True):
            self._tried[recipe] = usage
            if usage:
                self._model.learn(self._effect(recipe), variant.shared_bytes, usage)
