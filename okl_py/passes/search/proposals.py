"""Tries the whole recipes that steps propose. The cost model has no say in them, but the backend's compiler has."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.search.occupancy import adds_spills
from okl_py.passes.search.recipe import Recipe, Rewriter
from okl_py.passes.search.selection import spills_badly
from okl_py.passes.steps.step import Proposal, SearchedStep
from okl_py.plan import Variant
from okl_py.tree import build

Steps = Sequence[SearchedStep[Any]]
_BATCH = 4
"""How many recipes are compiled at a time, after the first, which should join its contest soon."""


class Proposals:
    def __init__(self, site: Site, rewriter: Rewriter, given: Recipe, free: Steps, asked: Steps) -> None:
        """`given` has the settings that the user has forced, and `free` the steps that are left to the search."""
        self._site, self._rewriter, self._given, self._free = site, rewriter, given, {step.name for step in free}
        self._proposed: dict[Recipe, Proposal] = {}
        self._variants: dict[Recipe, Variant] = {}
        for step in asked:
            with suppress(Declined):
                for proposal in filter(self._suits_the_user, step.proposals()):
                    self._proposed.setdefault(self._as_recipe(proposal), proposal)
        self._proposed.pop(given, None)

    def contenders(self) -> Iterator[Recipe]:
        """Each usable recipe, as soon as the backend's compiler has reported on it."""
        recipes = list(self._proposed)
        for batch in (recipes[:1], *(recipes[at : at + _BATCH] for at in range(1, len(recipes), _BATCH))):
            yield from self._usable(batch)

    def choice(self) -> tuple[Recipe, Proposal] | None:
        """The first usable recipe that needs no timing."""
        for recipe, proposal in self._proposed.items():
            if proposal.is_safe_from is not None and self._usable([recipe]):
                return recipe, proposal
        return None

    def variant(self, recipe: Recipe) -> Variant:
        """What a recipe makes of the nest. One that was proposed serves only the launches that it was meant for."""
        variant, proposal = self._rewriter.apply(recipe).variant, self._proposed.get(recipe)
        if proposal and recipe not in self._variants:
            self._variants[recipe] = replace(variant, condition=build.all_of(proposal.provided, variant.condition))
        return self._variants.get(recipe, variant)

    def _suits_the_user(self, proposal: Proposal) -> bool:
        """It must take no step that is turned off, and must have been made with each forced one in mind."""
        taken = {step.name for step in self._rewriter.steps if proposal.settings.get(step.name, step.off) != step.off}
        given = [step for step in self._rewriter.steps if self._given.setting(step) != step.off]
        allowed = self._free | {step.name for step in given}
        return taken <= allowed and all(step.name in taken for step in given if step.makes_variant)

    def _as_recipe(self, proposal: Proposal) -> Recipe:
        recipe = self._given
        for step in self._rewriter.steps:
            if step.name in self._free:
                recipe = recipe.with_setting(step, proposal.settings.get(step.name, step.off))
        return recipe

    def _usable(self, recipes: Sequence[Recipe]) -> list[Recipe]:
        """Those in which no step is declined, and which the compiler takes without many new spills."""
        apply, measure = self._rewriter.apply, self._site.compilation.measure
        legal = [recipe for recipe in recipes if not apply(recipe).declined]
        if not (legal and measure):
            return legal
        given, *reports = measure(self._site, list(map(self.variant, (self._given, *legal))))
        judged = zip(legal, reports, strict=True)
        is_refused = spills_badly if self._site.target.has_cost_model else adds_spills
        return [recipe for recipe, usage in judged if given and usage and not is_refused(usage, given)]
