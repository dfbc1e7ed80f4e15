"""Ranks the recipes for a nest by the cost model, and asks the backend's compiler about the most promising.

Nothing is timed, so the same source, properties and compiler always give the same choice.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product, takewhile
from typing import Any

from okl_py.diagnostics import Declined
from okl_py.machine.multiprocessor import Usage
from okl_py.passes.compilation import Site
from okl_py.passes.search.model import Model
from okl_py.passes.search.recipe import Recipe, Rewriter
from okl_py.passes.search.registers import Registers, RegistersBesideProducts
from okl_py.passes.steps import pack
from okl_py.plan import Remark

_LEAST_GAIN, _LEAST_GUESSED_GAIN = 1.12, 1.3
"""For a variant to be taken, with the compiler's report and without."""
_LEAST_GAIN_ON_TENSOR_CORES = 1.4
"""The model overrates the move there by about a quarter."""
_ROUNDS = (3, 0.97), (2, 1.06)
"""How many recipes are compiled at a time, and the gain over the best so far that each must promise."""
_WORTH_A_TRIAL = 0.7
"""Of the gain that the best untried recipe promises."""
_MOST_NEW_SPILL_BYTES = 256
"""Beyond this a variant may be many times slower, and the report does not say how often each spill runs."""
_STRAIN = 1.2
"""A few spills, where a larger group has very many, show a compiler that no longer issues its loads early."""
_FEWEST_WAVES, _MOST_WAVES = 0.5, 2
_WAVES_A_COPY = 1 / 8
"""A short group takes its tiles one by one, so the rest of the launch must last as long."""
_MOST_COARSENED_CODE, _MOST_CONTEST_CODE = 7000, 30_000
"""In instructions. They bound the time of a build."""
_CONTENDERS = 12
_SMALL_STEPS = "post_updates", "pad", "unroll_trips", "prefetch"


class Search:
    def __init__(self, site: Site, rewriter: Rewriter, given: Recipe, choices: Mapping[str, Sequence[Any]]) -> None:
        """`choices` has the legal settings of the steps that are free, and `given` the settings of the others."""
        self._site, self._rewriter, self._given = site, rewriter, given
        self._choices = {name: choices.get(name) or [setting] for name, setting in given._asdict().items()}
        self._model = Model(site, rewriter)
        self._registers = {False: Registers(self._model), True: RegistersBesideProducts(self._model)}
        """Without tensor cores, and with."""
        self._measure = site.compilation.measure
        self._tried: dict[Recipe, Usage | None] = {}
        """None if a step of it was declined after all, or the compiler refused it."""

    def best(self) -> Recipe:
        """The given recipe, unless another is expected to be clearly faster."""
        given, least = self._given, _LEAST_GAIN if self._measure else _LEAST_GUESSED_GAIN
        ranked = self._promising()
        if not ranked or self.gain(ranked[0]) <= (1 if self._measure else least):
            return given
        self._try([given])
        if self._tried[given] is None:
            raise Declined("the compiler does not take the nest as it is")
        for count, promise in _ROUNDS if self._measure else [(1, 1.0)]:
            to_beat = max(least, *map(self.gain, self._usable()))
            ranked = self._promising() if self._measure else ranked  # Only a report changes an estimate.
            self._try(self._trials([each for each in ranked if self.gain(each) > to_beat * promise], count))
        bars = {given.tensor_cores: least, not given.tensor_cores: max(least, _LEAST_GAIN_ON_TENSOR_CORES)}
        clear = (recipe for recipe in self._usable() if self.gain(recipe) > bars[recipe.tensor_cores])
        return max(clear, key=self.gain, default=given)

    def contenders(self, best: Recipe) -> list[Recipe]:
        """For a contest, where it pays to differ: each further one is the best that is least like the others."""
        wanted = [best, *(recipe for recipe in self._usable() if self.gain(recipe) > 1), *self._neighbours(best)]
        chosen = [recipe for recipe in dict.fromkeys(wanted) if recipe != self._given and self._is_whole(recipe)]
        times = {recipe: self._time(recipe) for alike in self._untried() for recipe in alike if recipe not in chosen}
        times = {recipe: time for recipe, time in times.items() if time < 1.3 * self._time(self._given)}
        while times and len(chosen) < _CONTENDERS and sum(map(self._model.code, chosen)) < _MOST_CONTEST_CODE:
            taken = Counter(trait for recipe in chosen for trait in _traits(recipe))
            recipe = min(times, key=lambda recipe: times[recipe] * 1.04 ** sum(taken[t] for t in _traits(recipe)))
            del times[recipe]
            if recipe != self._given and self._is_whole(recipe):
                chosen.append(recipe)
        return chosen

    def gain(self, recipe: Recipe) -> float:
        time = self._time(recipe)
        return self._time(self._given) / time if time < math.inf else 0

    def fewest_tiles(self, recipe: Recipe) -> int:
        """Those from which a recipe's gain outweighs the multiprocessors that its fewer blocks leave idle."""
        if recipe == self._given or recipe.pack * recipe.copies == 1:
            return 0
        waves = max(0.4 / (self.gain(recipe) - 1), _FEWEST_WAVES, _WAVES_A_COPY * recipe.copies)
        return math.ceil(min(waves, _MOST_WAVES) * self.wave(recipe))

    def wave(self, recipe: Recipe) -> int:
        """How many tiles fill the GPU."""
        return self._model.tiles_at_once(recipe, self._usage(recipe).registers)

    def remark(self, best: Recipe, fewest_tiles: int) -> Remark:
        source = "the compiler's" if self._measure and self._tried else "estimated"
        before = self._model.describe(self._given, self._usage(self._given))
        if best == self._given:
            return Remark("model", False, f"nothing is expected to gain enough: {before} (registers are {source})")
        after = self._model.describe(best, self._usage(best))
        launches = f"with {fewest_tiles} tiles or more" if fewest_tiles else "in every launch"
        gain = f"expects {self.gain(best):.2f} times the speed, {launches}"
        text = f"{gain}: from {before}; to {after} (registers are {source})"
        return Remark("model", True, text)

    def _usable(self) -> list[Recipe]:
        return [recipe for recipe, usage in self._tried.items() if usage]

    def _usage(self, recipe: Recipe) -> Usage:
        return self._tried.get(recipe) or self._registers[recipe.tensor_cores].estimate(recipe)

    def _time(self, recipe: Recipe) -> float:
        if self._spills_badly(recipe):
            return math.inf
        usage = self._usage(recipe)
        alike = (each for each in self._tried if each.tensor_cores == recipe.tensor_cores)
        larger = (each for each in alike if recipe.copies < each.copies <= 2 * recipe.copies)
        is_strained = usage.spill_bytes and recipe.copies > 1 and any(map(self._spills_badly, larger))
        return self._model.time(recipe, usage) * (_STRAIN if is_strained else 1)

    def _spills_badly(self, recipe: Recipe) -> bool:
        return self._usage(recipe).spill_bytes > self._usage(self._given).spill_bytes + _MOST_NEW_SPILL_BYTES

    def _promising(self) -> list[Recipe]:
        """The untried recipes from the best down, no two of which batch their tiles alike."""
        return sorted((min(alike, key=self._time) for alike in self._untried() if alike), key=self._time)

    def _untried(self) -> Iterator[list[Recipe]]:
        """For each way to batch the tiles, the recipes that differ in their bound."""
        for recipe in self._batchings:
            bounds = self._registers[recipe.tensor_cores].worthwhile(recipe, self._choices["min_blocks"])
            bounded = (self._bounded(recipe, at) for at in bounds)
            yield [each for each in bounded if each not in self._tried]

    @cached_property
    def _batchings(self) -> list[Recipe]:
        choices, found = self._choices, list[Recipe]()
        start = self._given._replace(post_updates=choices["post_updates"][-1])
        ways = choices["tensor_cores"]
        ways = ways if len(ways) == 1 or self._site.options.autotune or self._model.has_promising_product else ways[:1]
        for tensor_cores, coarsen in product(ways, choices["coarsen"]):
            # Wide loads of padded rows take registers, which a thread of several tiles has better use for.
            pad = choices["pad"][-1 if coarsen == (1, 1) and not tensor_cores else 0]
            unroll_trips = choices["unroll_trips"][0 if tensor_cores else -1]
            recipe = start._replace(coarsen=coarsen, pad=pad, unroll_trips=unroll_trips, tensor_cores=tensor_cores)
            if coarsen == self._given.coarsen or self._model.code(recipe) <= _MOST_COARSENED_CODE:
                useful = (pack.for_columns if tensor_cores else pack.for_lanes)(self._model.threads(Recipe()))
                packed = (recipe._replace(pack=each) for each in choices["pack"] if each in (*useful, self._given.pack))
                found += takewhile(lambda each: self._model.resident(each, 1), packed)
        return found

    def _bounded(self, recipe: Recipe, min_blocks: int) -> Recipe:
        """Left to itself, the compiler gives a packed block too few registers to gain from unrolling."""
        is_starved = recipe.pack > 1 and recipe.copies == 1 and not min_blocks
        trips = self._choices["unroll_trips"][0] if is_starved else recipe.unroll_trips
        bounded, prefetches = recipe._replace(min_blocks=min_blocks, unroll_trips=trips), self._choices["prefetch"]
        gains = len(prefetches) > 1 and self._model.gains_from_prefetch(bounded)
        return bounded._replace(prefetch=prefetches[-1 if gains else 0])

    def _neighbours(self, recipe: Recipe) -> list[Recipe]:
        """The recipe with another setting of one small step, whose worth the model cannot tell."""
        return [recipe._replace(**{name: setting}) for name in _SMALL_STEPS for setting in self._choices[name]]

    def _is_whole(self, recipe: Recipe) -> bool:
        """Whether its rewrites succeed, and its blocks still fit once they have their real size."""
        outcome, given = self._rewriter.apply(recipe), self._rewriter.apply(self._given)
        fits = outcome.variant.shared_bytes <= max(given.variant.shared_bytes, self._model.most_shared)
        return fits and outcome.declined - {"unroll_trips"} <= given.declined

    def _trials(self, ranked: Sequence[Recipe], count: int) -> list[Recipe]:
        """If coarsening takes the products from tensor cores, it does so for any number of tiles."""
        trials = self._varied(ranked, count)
        coarsened = next((each for each in trials if each.tensor_cores and each.copies > 1), None)
        if coarsened and "tensor_cores" in self._rewriter.apply(coarsened).declined:
            return self._varied([each for each in ranked if not (each.tensor_cores and each.copies > 1)], count)
        return trials

    def _varied(self, ranked: Sequence[Recipe], count: int) -> list[Recipe]:
        """First the best of each size of group, since too large a one fails without showing what would have done."""
        ranked = [recipe for recipe in ranked if self.gain(recipe) > _WORTH_A_TRIAL * self.gain(ranked[0])]
        sizes = {(max(recipe.coarsen) - 1).bit_length(): recipe for recipe in reversed(ranked)}
        return sorted(ranked, key=lambda recipe: recipe not in sizes.values())[:count]

    def _try(self, recipes: Sequence[Recipe]) -> None:
        self._tried |= dict.fromkeys(recipes)
        whole = list(filter(self._is_whole, recipes))
        if self._measure is None:
            self._tried |= {recipe: self._usage(recipe) for recipe in whole}
            return
        variants = [self._rewriter.apply(recipe).variant for recipe in whole]
        for recipe, usage in zip(whole, self._measure(self._site, variants), strict=True):
            self._tried[recipe] = usage
            if usage:
                self._model.learn(recipe, self._rewriter.apply(recipe).variant.shared_bytes)
                for registers in self._registers.values():
                    registers.learn(recipe, usage)


def _traits(recipe: Recipe) -> list[tuple[Any, ...]]:
    batching = recipe.pack, recipe.coarsen, recipe.tensor_cores
    return [("pack", recipe.pack), ("coarsen", recipe.coarsen), ("tensor_cores", recipe.tensor_cores), batching]
