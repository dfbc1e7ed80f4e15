"""Decides how the searched steps come to a nest: through one tuned variant, or through a contest.

A nest whose launches can be timed, and for which the user has forced no step, is only marked for a contest. Its
`contenders` are made later, and the program's launches choose among them. Any other nest gets a tuned variant now,
with the steps that the user forces and the model's cautious choice of the rest.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.grouping.flat_loops import light_flat_loop
from okl_py.passes.grouping.grids import countable
from okl_py.passes.search.proposals import Proposals
from okl_py.passes.search.ranking import Search, launches_with
from okl_py.passes.search.recipe import Recipe, Rewriter
from okl_py.passes.steps.retiling.reading import positions_talk
from okl_py.passes.steps.simd import Simd
from okl_py.passes.steps.step import SearchedStep
from okl_py.plan import ContestCall, Nest, Remark, Schedule, Variant
from okl_py.tree import build
from okl_py.tree import nodes as n

FEWEST_TILES = 256
"""A launch with fewer tiles fills no GPU, so it gains nothing from a search."""
_FEWEST_POSITIONS_ON_A_CPU = 1024
"""A launch with fewer takes less time than the call that makes it."""
_TYPICAL_BLOCK = 64
_MOST_CONTENDERS = 14
"""Each costs a compilation and some launches, so many proposals leave room for fewer of the model's recipes."""
_FEWEST_RANKED_CONTENDERS = 4


def tune(site: Site) -> Nest:
    if site.options.autotune and site.compilation.may_hold_contests and not (settings := _Settings(site)).is_forced:
        return _with_contest(site, settings)
    untimed = replace(site.compilation, options=replace(site.options, autotune=False))
    return _with_tuned_variant(site := replace(site, compilation=untimed), _Settings(site))


def contenders(site: Site) -> Iterator[tuple[Variant, dict[str, object]]]:
    """The variants for a nest's contest, the most promising first, each with the properties that would force it."""
    settings = _Settings(site)
    rewriter, proposals, proposed = settings.rewriter, settings.proposals(), []
    for recipe in islice(proposals.contenders(), _MOST_CONTENDERS - _FEWEST_RANKED_CONTENDERS):
        proposed.append(recipe)
        yield proposals.variant(recipe), rewriter.properties(recipe)
    if site.plan.block is None or not site.target.threads:
        return  # The model knows only the threads of a GPU, in a block of known size.
    ranked = Search(site, rewriter, settings.forced, settings.choices()).contenders()
    for recipe in islice(ranked, _MOST_CONTENDERS - len(proposed)):
        if recipe not in proposed:
            yield rewriter.apply(recipe).variant, rewriter.properties(recipe)


def _with_contest(site: Site, settings: _Settings) -> Nest:
    """This asks no step what it could do, so that the first build takes hardly longer than one with no steps."""
    try:
        settings.require_search()
    except Declined as reason:
        if settings.proposals(unsearched=True).choice():
            return _with_tuned_variant(site, settings)
        return settings.remarked(settings.forced, Remark("model", False, str(reason)))
    settings.reasons |= {step.name: "it is left to the contest" for step in settings.free}
    judgement = Remark("model", True, f"it ranks the contenders for launches with {_fewest_tiles(site)} tiles or more")
    is_large = build.all_of(countable(site.plan), _has_tiles(site.variant, _fewest_tiles(site)))
    call = ContestCall(is_large, settings.rewriter.properties(settings.forced))
    return replace(settings.remarked(settings.forced, judgement), contest=call)


def _with_tuned_variant(site: Site, settings: _Settings) -> Nest:
    try:
        best, launches, judgement = _cautious_choice(site, settings)
    except Declined as reason:
        best, launches, judgement = settings.forced, build.ONE, Remark("model", False, str(reason))
    nest, first = settings.remarked(best, judgement), site.variant
    if not settings.is_forced and best == settings.forced:
        return nest
    variant = settings.rewriter.apply(best).variant
    is_served = build.ONE if settings.is_forced else launches
    condition = build.all_of(countable(first.plan), is_served, build.speculative(variant.condition))
    variant = replace(variant, symbol=f"{first.symbol}_tuned", condition=condition)
    return replace(nest, variants=(*nest.variants, variant))


def _cautious_choice(site: Site, settings: _Settings) -> tuple[Recipe, n.Expr, Remark]:
    """The recipe for a nest that nobody will time, the test for the launches that it serves, and the reason."""
    try:
        choices = settings.choices()
        proposed = settings.proposals().choice()
    except Declined:
        if not (proposed := settings.proposals(unsearched=True).choice()):
            raise
    if proposed:
        recipe, proposal = proposed
        fewest = 0 if settings.is_forced else proposal.is_safe_from or 0
        judgement = Remark("model", True, f"these steps are known to gain for such a nest, {launches_with(fewest)}")
        return recipe, build.all_of(_has_tiles(site.variant, fewest), build.speculative(proposal.provided)), judgement
    applied = settings.rewriter.apply(settings.forced).applied
    if beyond := [step.name for step in settings.rewriter.steps if step.name in applied and not step.is_modelled]:
        raise Declined(f"the cost model cannot weigh other steps beside '{beyond[0]}'")
    search = Search(site, settings.rewriter, settings.forced, choices)
    best = search.best()
    fewest = 0 if settings.is_forced else search.fewest_tiles(best)
    return best, _has_tiles(site.variant, fewest), search.remark(best, fewest)


class _Settings:
    """Sorts the steps into those that the user has forced, those that are off, and those left to the search."""

    def __init__(self, site: Site) -> None:
        self._site, self.rewriter = site, Rewriter(site)
        self.free: list[SearchedStep[Any]] = []
        self.forced = Recipe()
        self.reasons: dict[str, str] = {}
        """For each step that is not forced, what to say if it is not taken."""
        for step in self.rewriter.steps:
            try:
                self._note(step)
            except Declined as reason:
                self.reasons[step.name] = str(reason)

    def _note(self, step: SearchedStep[Any]) -> None:
        step.require_optimisation()
        if (setting := step.wanted()) is None:
            self.free.append(step)
            raise Declined("it was not asked for")
        if setting == step.off:
            raise Declined("it is turned off")
        self.forced = self.forced.with_setting(step, setting)

    @property
    def is_forced(self) -> bool:
        """Whether the user has asked for a step that needs a variant, and the step applies."""
        applied = self.rewriter.apply(self.forced).applied
        return any(step.makes_variant and step.name in applied for step in self.rewriter.steps)

    def remarked(self, recipe: Recipe, judgement: Remark) -> Nest:
        """The nest, with a remark on what each step does under a recipe, and then the search's own."""
        done, names = self.rewriter.apply(recipe).remarks, [step.name for step in self.rewriter.steps]
        remarks = [done.get(name) or Remark(name, False, self.reasons[name]) for name in names]
        return replace(self._site.nest, remarks=(*self._site.nest.remarks, *remarks, judgement))

    def proposals(self, unsearched: bool = False) -> Proposals:
        """For a nest that is `unsearched`, only the steps that gain on any GPU are asked."""
        asked = [step for step in self.rewriter.steps if step.gains_on_any_gpu or not unsearched]
        return Proposals(self._site, self.rewriter, self.forced, self.free, asked)

    def choices(self) -> Mapping[str, Sequence[Any]]:
        """The legal settings of each step that is left to the search, if there is to be one."""
        self.require_search()
        choices = {}
        for step in self.free:
            try:
                choices[step.name] = step.off, *step.legal()
                self.reasons[step.name] = step.why_not_chosen()
            except Declined as reason:
                self.reasons[step.name] = str(reason)
        return choices

    def require_search(self) -> None:
        site = self._site
        if not self.free:
            raise Declined("every step is forced or turned off")
        if not site.target.threads:
            return self._require_vectors()
        if not site.options.autotune and not (site.target.has_cost_model and site.runs_threads):
            raise Declined("the cost model describes only NVIDIA's GPUs")
        if site.plan.block is None and (positions_talk(site) or not site.options.autotune):
            raise Declined("the block is not constant")
        if len(site.nest.variants) > 1:
            raise Declined("the nest is element-wise, and its vector variant runs at the speed of memory")
        groups = site.plan.ordered_groups
        if groups.is_light if groups else site.plan.grid_totals and light_flat_loop(site):
            raise Declined("the nest is a simple reduction, which runs at the speed of memory already")
        if site.plan.schedule != Schedule():
            raise Declined("the nest has a schedule of its own")
        if (count := _tiles(site.variant).value) is not None and count < FEWEST_TILES:
            raise Declined("the grid is too small to fill a GPU")
        return None

    def _require_vectors(self) -> None:
        """Explicit vectors are all that is searched for on a CPU."""
        if not any(isinstance(step, Simd) for step in self.free):
            raise Declined("the vectors are forced or turned off")
        Simd(self._site).check(self._site.target.vector_unit.bits)
        if not self._site.options.autotune:
            raise Declined("the cost model describes only NVIDIA's GPUs")


def _fewest_tiles(site: Site) -> int:
    """The least launch that holds a contest."""
    if site.target.threads:
        return FEWEST_TILES
    return max(_FEWEST_POSITIONS_ON_A_CPU // (site.plan.most_threads or _TYPICAL_BLOCK), 1)


def _tiles(variant: Variant) -> n.Expr:
    return build.product(*variant.plan.tiles)


def _has_tiles(variant: Variant, fewest: int) -> n.Expr:
    """It is asked of a constant, and not of the driver, so that a launch costs no more than a comparison."""
    return build.binary(">=", _tiles(variant), build.literal(fewest)) if fewest else build.ONE
