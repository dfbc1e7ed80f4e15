"""The search: it makes the recipes for a nest, and has selection.py pick among them by the cost model.

Recipes come from a loop over the steps, in which each says which of its settings are worth weighing beside those of the
steps before it. Nothing is timed, so the same source, properties and compiler always give the same recipes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from okl_py.machine.architecture import PORTABLE_SHARED_BYTES, Usage
from okl_py.passes.compilation import Site
from okl_py.passes.search import model
from okl_py.passes.search.constants import fitted
from okl_py.passes.search.demand import Demand, Demands
from okl_py.passes.search.occupancy import SelectionByOccupancy
from okl_py.passes.search.recipe import Recipe, Rewriter
from okl_py.passes.search.selection import Selection, Trials
from okl_py.passes.steps.effect import Effect
from okl_py.passes.steps.step import Concern
from okl_py.plan import Remark

# A wave is as many blocks as the GPU holds at a time.
_IDLE_WAVES = 0.5
"""What a launch loses to its partly empty last wave, which a variant's gain must make up for."""
_WAVES_PER_COPY = 1 / 8
"""A short group takes its tiles one by one, so the rest of the launch must last as long."""
_MOST_WAVES = 2


def launches_with(fewest_tiles: int) -> str:
    """Says in a remark which launches a variant serves."""
    return f"in launches with {fewest_tiles} tiles or more" if fewest_tiles else "in every launch"


class Search:
    def __init__(self, site: Site, rewriter: Rewriter, given: Recipe, choices: Mapping[str, Sequence[Any]]) -> None:
        """`choices` has the legal settings of the steps that are free, and `given` the settings of the others."""
        self._site, self._rewriter, self._given, self._choices = site, rewriter, given, choices
        self._machine, self._demands = site.target.machine, Demands(site, rewriter)
        self._estimates = _Estimates(site, self._demands)
        self._free = [step for step in reversed(rewriter.steps) if step.name in choices]
        self._failures: list[tuple[set[str], Effect]] = []
        """For each recipe whose rewrite has failed, the steps that were declined, and its effect."""
        self._first_with: dict[Recipe, Recipe] = {}
        """For the settings that some recipe has really applied, the first such recipe."""
        demands = {recipe: self.demand(recipe) for recipe in (given, *self.recipes())}
        trials = Trials(self._shared_bytes, self._measure if site.compilation.measure else None)
        kind = Selection if site.target.has_cost_model else SelectionByOccupancy
        self._selection = kind(fitted(), self._machine, demands, given, trials)

    def best(self) -> Recipe:
        """The cautious choice, for a nest that nobody will time."""
        return self._selection.choice()

    def contenders(self) -> Iterator[Recipe]:
        """The recipes to time beside the given one. Each comes as soon as the backend's compiler has reported on it."""
        selection = self._selection
        selection.demands |= {recipe: self.demand(recipe) for recipe in self._neighbours()}
        return selection.contenders()

    def fewest_tiles(self, recipe: Recipe) -> int:
        """The size of launch from which the choice gains more than its fewer blocks lose by idle multiprocessors."""
        selection, demand = self._selection, self._selection.demands[recipe]
        if recipe == self._given or demand.tiles == 1:
            return 0
        waves = max(_IDLE_WAVES / min(selection.gain(recipe) - 1, 1), _WAVES_PER_COPY * demand.copies)
        blocks = self._machine.most_multiprocessors * selection.blocks(recipe, selection.usage(recipe))
        return math.ceil(min(waves, _MOST_WAVES) * blocks * demand.tiles)

    def remark(self, best: Recipe, fewest_tiles: int) -> Remark:
        source = "the registers are the compiler's count" if self._selection.reports else "the registers are estimated"
        before = f"As written, the nest {self._describe(self._given)}"
        if best == self._given:
            return Remark("model", False, f"the cost model expects no variant to gain enough. {before} ({source})")
        gain = f"the cost model expects {self._selection.gain(best):.1f} times the speed, {launches_with(fewest_tiles)}"
        return Remark("model", True, f"{gain}. {before}. The variant {self._describe(best)} ({source})")

    def recipes(self) -> list[Recipe]:
        """Each combination of the settings that the steps propose.

        Within one concern the step that rewrites last comes first, since it decides what the others must make.
        """
        found = [self._given]
        for step in sorted(self._free, key=lambda step: step.concern):
            settings, effect = self._choices[step.name], self._rewriter.effect
            found = [
                recipe.with_setting(step, setting)
                for recipe in found
                for setting in step.worth_weighing(settings, effect(recipe), self._estimates)
            ]
        return found

    def demand(self, recipe: Recipe) -> Demand:
        return self._demands.of(self._rewriter.effect(recipe))

    def _neighbours(self) -> list[Recipe]:
        """The given recipe and the most promising one, each with every other setting of one of the small steps."""
        selection = self._selection
        steps = [step for step in self._free if step.concern in (Concern.CODE, Concern.LATENCY)]
        return [
            recipe.with_setting(step, setting)
            for recipe in (self._given, max(selection.demands, key=selection.gain))
            for step in steps
            for setting in self._choices[step.name]
        ]

    def _describe(self, recipe: Recipe) -> str:
        demand, usage = self._selection.demands[recipe], self._selection.usage(recipe)
        limits = model.limits(fitted(), self._machine, demand, usage, max(self._selection.blocks(recipe, usage), 1))
        spills = f", spills {usage.spill_bytes} bytes" if usage.spill_bytes else ""
        takes = f"takes {demand.shared_bytes} shared bytes and {usage.registers} registers{spills}"
        return f"{takes}, and is limited by {max(limits, key=limits.__getitem__)}"

    def _shared_bytes(self, recipe: Recipe) -> int | None:
        """Rewrites the nest. A recipe is of no use if a step is declined, no block fits, or it repeats another."""
        if self._is_bound_to_fail(recipe):
            return None
        outcome, given = self._rewriter.apply(recipe), self._rewriter.apply(self._given)
        dispensable = {step.name for step in self._rewriter.steps if step.is_dispensable}
        if declined := outcome.declined - dispensable - given.declined:
            self._failures.append((declined, self._rewriter.effect(recipe)))
            return None
        applied = recipe.without(outcome.declined - given.declined)
        is_new = applied != self._given and self._first_with.setdefault(applied, recipe) == recipe
        fits = outcome.variant.shared_bytes <= max(given.variant.shared_bytes, self._estimates.most_shared_bytes)
        return outcome.variant.shared_bytes if is_new and fits else None

    def _is_bound_to_fail(self, recipe: Recipe) -> bool:
        """A step that was declined for one group of tiles is taken to be so for every larger one."""
        names, effect = dict(recipe.settings).keys(), self._rewriter.effect(recipe)
        return any(
            declined <= names and effect.copies >= each.copies and effect.tiles_side_by_side >= each.tiles_side_by_side
            for declined, each in self._failures
        )

    def _measure(self, recipes: Sequence[Recipe]) -> Sequence[Usage | None]:
        assert self._site.compilation.measure
        return self._site.compilation.measure(self._site, [self._rewriter.apply(each).variant for each in recipes])


class _Estimates:
    """What the steps may ask while the recipes are made."""

    def __init__(self, site: Site, demands: Demands) -> None:
        self._machine, self._demands = site.target.machine, demands
        self.threads, self.most_registers = demands.threads, demands.most_registers
        self.instructions = demands.instructions
        # Printed source may be compiled for any GPU, so only a build counts on this one's shared memory.
        portable = site.target.static_shared_limit or PORTABLE_SHARED_BYTES
        room = site.target.most_shared_bytes if site.compilation.measure else portable
        self.most_shared_bytes = max(room, site.variant.shared_bytes)

    def most_blocks(self, effect: Effect) -> int:
        demand = self._demands.of(effect)
        fits = demand.shared_bytes <= self.most_shared_bytes
        return self._machine.resident_blocks(demand.threads, 1, demand.shared_bytes) if fits else 0
