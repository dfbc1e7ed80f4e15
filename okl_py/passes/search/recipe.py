"""A recipe is a setting for each of the steps that the search chooses together. This file turns one into a variant."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.steps.bins.step import Bins
from okl_py.passes.steps.coarsen import Coarsen
from okl_py.passes.steps.effect import Effect
from okl_py.passes.steps.min_blocks import MinBlocks
from okl_py.passes.steps.pack import Pack
from okl_py.passes.steps.pad import Pad
from okl_py.passes.steps.positions.step import Positions
from okl_py.passes.steps.post_updates import PostUpdates
from okl_py.passes.steps.prefetch.step import Prefetch
from okl_py.passes.steps.retiling.steps import BlockShape, Stage, ThreadIterations
from okl_py.passes.steps.simd import Simd
from okl_py.passes.steps.step import SearchedStep
from okl_py.passes.steps.tensor_cores.step import TensorCores
from okl_py.passes.steps.unroll import UnrollShortLoops
from okl_py.plan import Remark, Variant

STEPS: list[type[SearchedStep[Any]]] = [
    # These set the tiles of the nest as written aside, and make new ones.
    BlockShape,
    ThreadIterations,
    Stage,
    # These look at one tile.
    Pad,
    PostUpdates,
    Prefetch,
    Positions,
    # These give a block or a thread several tiles.
    Pack,
    Coarsen,
    # These look at the code of all those tiles.
    UnrollShortLoops,
    MinBlocks,
    TensorCores,
    # This gives a block one group of tiles after another.
    Bins,
    # This only notes a width, for the lowering.
    Simd,
]
"""The steps that the search chooses, in the order of their rewrites. It knows no step but through this list."""


@dataclass(frozen=True)
class Recipe:
    """The settings of some steps, by their names. Every other step is off, so the default is the nest as written."""

    settings: frozenset[tuple[str, Any]] = frozenset()

    def setting(self, step: SearchedStep[Any]) -> Any:
        return dict(self.settings).get(step.name, step.off)

    def with_setting(self, step: SearchedStep[Any], setting: Any) -> Recipe:
        others = self.without([step.name]).settings
        return Recipe(others if setting == step.off else others | {(step.name, setting)})

    def without(self, names: Iterable[str]) -> Recipe:
        dropped = set(names)
        return Recipe(frozenset(pair for pair in self.settings if pair[0] not in dropped))


class Outcome(NamedTuple):
    """What a recipe makes of a nest."""

    variant: Variant
    remarks: dict[str, Remark]
    """One for each step that is not off, by its name."""

    @property
    def applied(self) -> set[str]:
        return {step for step, remark in self.remarks.items() if remark.applied}

    @property
    def declined(self) -> set[str]:
        return self.remarks.keys() - self.applied


class Rewriter:
    """Applies recipes to a nest. Recipes that begin alike share the work of their first steps."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self.steps = [kind(site) for kind in STEPS]
        """One of each kind for the nest as written, so that what a step finds out about it is found once."""
        self._outcomes = {Recipe(): Outcome(site.variant, {})}
        self._effects: dict[Recipe, Effect] = {}

    def effect(self, recipe: Recipe) -> Effect:
        """What the steps say that they would do, with no rewrite."""
        if recipe not in self._effects:
            effect = Effect()
            for step in self.steps:
                if (setting := recipe.setting(step)) != step.off:
                    effect = step.effect(setting, effect)
            self._effects[recipe] = effect
        return self._effects[recipe]

    def properties(self, recipe: Recipe) -> dict[str, object]:
        """The build properties that would force a recipe."""
        return {step.name: step.as_property(recipe.setting(step)) for step in self.steps}

    def apply(self, recipe: Recipe) -> Outcome:
        """A step that turns out to be illegal after the earlier ones is left out, with a remark."""
        done = Recipe()
        for step in self.steps:
            further = done.with_setting(step, recipe.setting(step))
            if further not in self._outcomes:
                self._outcomes[further] = self._after(self._outcomes[done], step, recipe.setting(step))
            done = further
        return self._outcomes[done]

    def _after(self, outcome: Outcome, step: SearchedStep[Any], setting: Any) -> Outcome:
        try:
            if outcome.variant is not self._site.variant:
                step = type(step)(self._site.at(outcome.variant))
            if (tiling := outcome.variant.tiling) and tiling.staged_trips and not step.may_follow_staging:
                raise Declined("the nest is staged")
            step.check(setting)
            variant, remark = step.rewrite(setting)
            self._check_size(variant.shared_bytes)
        except Declined as reason:
            return Outcome(outcome.variant, outcome.remarks | {step.name: Remark(step.name, False, str(reason))})
        about = "; ".join(filter(None, (outcome.variant.about, remark.reason)))
        return Outcome(replace(variant, about=about), outcome.remarks | {step.name: remark})

    def _check_size(self, shared_bytes: int) -> None:
        target, most = self._site.target, self._site.target.most_shared_bytes
        if target.threads and shared_bytes > max(most, self._site.variant.shared_bytes):
            raise Declined(f"it would take {shared_bytes:,} bytes of @shared memory, and a block can count on {most:,}")
