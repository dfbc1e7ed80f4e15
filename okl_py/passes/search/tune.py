"""Gives a nest its tuned variant: the steps that the user forces, with the settings of the others that cost least."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from string import ascii_lowercase
from typing import Any

from okl_py.analysis.uniformity import along
from okl_py.analysis.workload import workload
from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.grouping.flat_loops import light_flat_loop
from okl_py.passes.grouping.grids import countable, outer_axes
from okl_py.passes.search.ranking import Search
from okl_py.passes.search.recipe import Recipe, Rewriter
from okl_py.passes.steps.step import SearchedStep
from okl_py.plan import Nest, Remark, Schedule, Shape, Variant
from okl_py.tree import build
from okl_py.tree import nodes as n

_FEWEST_TILES = 256
"""A launch with fewer tiles fills no GPU, so it gains nothing from a search."""
_MOST_INSTRUCTIONS_OF_A_QUICK_SEARCH = 150
"""For a nest up to this long, a search takes less time than to run the backend's compiler again later."""
PUT_OFF = Remark("model", False, "its search is put off until the kernel is asked for")


def tune(site: Site) -> Nest:
    if site.options.autotune and site.nest.is_specialized:
        # A specialised nest's launcher has no contest.
        site = replace(site, compilation=replace(site.compilation, options=replace(site.options, autotune=False)))
    rewriter = Rewriter(site)
    settings = _Settings(site, rewriter)
    best = given = settings.forced
    is_forced = any(step.makes_variant and step.name in rewriter.apply(given).applied for step in rewriter.steps)
    fewest, contenders = 0, []
    try:
        search = Search(site, rewriter, given, settings.choices())
        best = search.best()
        fewest = 0 if is_forced else search.fewest_tiles(best)
        if site.options.autotune and site.compilation.for_runtime and not is_forced:
            contenders, wave = search.contenders(best), search.tiles_in_a_wave(given)
            fewest = wave if best == given else min(wave, max(fewest, _FEWEST_TILES))
        judgement = search.remark(best, fewest)
    except Declined as reason:
        judgement = Remark("model", False, str(reason))

    variant, done = rewriter.apply(best)
    remarks = [done.get(step.name) or Remark(step.name, False, settings.reasons[step.name]) for step in rewriter.steps]
    nest, first = replace(site.nest, remarks=(*site.nest.remarks, *remarks, judgement)), site.variant
    if contenders:
        return _with_contest(nest, rewriter, given, contenders, _has_tiles(first, fewest))
    if not is_forced and best == given:
        return nest
    variant = replace(variant, symbol=f"{first.symbol}_tuned", condition=_has_tiles(first, fewest))
    return replace(nest, variants=(*nest.variants, variant))


class _Settings:
    """Sorts the steps into those that the user has forced, those that are off, and those left to the search."""

    def __init__(self, site: Site, rewriter: Rewriter) -> None:
        self._site = site
        self._free: list[SearchedStep[Any]] = []
        self.forced = Recipe()
        self.reasons: dict[str, str] = {}
        """For each step that is not forced, what to say if it is not taken."""
        for step in rewriter.steps:
            try:
                self._note(step)
            except Declined as reason:
                self.reasons[step.name] = str(reason)

    def _note(self, step: SearchedStep[Any]) -> None:
        step.require_optimisation()
        if (setting := step.wanted()) is None:
            self._free.append(step)
            raise Declined("it was not asked for")
        if setting == step.off:
            raise Declined("it is turned off")
        self.forced = self.forced.with_setting(step, setting)

    def choices(self) -> Mapping[str, Sequence[Any]]:
        """The legal settings of each step that is left to the search, if there is to be one."""
        self._require_search()
        choices = {}
        for step in self._free:
            try:
                choices[step.name] = step.off, *step.legal()
                self.reasons[step.name] = step.why_not_chosen()
            except Declined as reason:
                self.reasons[step.name] = str(reason)
        return choices

    def _require_search(self) -> None:
        site = self._site
        if not self._free:
            raise Declined("no step is left to it")
        if not site.options.autotune and not (site.target.architecture and site.runs_threads):
            raise Declined("it describes only the threads of NVIDIA's GPUs")
        if site.plan.block is None:
            raise Declined("the block is not constant")
        if len(site.nest.variants) > 1:
            raise Declined("the nest is element-wise, and its vector variant runs at the speed of memory")
        if site.plan.grid_totals and light_flat_loop(site):
            raise Declined("the nest is a light loop, which its reduction's groups run at the speed of memory")
        if site.plan.schedule != Schedule():
            raise Declined("the nest has a schedule of its own")
        if (count := _tiles(site.variant).value) is not None and count < _FEWEST_TILES:
            raise Declined("the grid is too small to fill a GPU")
        if not site.options.autotune and self.forced == Recipe() and _is_unlike_the_fit(site, site.plan.block):
            raise Declined("its grid has several axes and its tiles share few loads, which only autotune can judge")
        if site.compilation.wanted not in ("", site.kernel.host.name):
            counted = workload(site.target.machine, site.facts, site.plan.block)
            if sum(work.code for work in counted.work.values()) > _MOST_INSTRUCTIONS_OF_A_QUICK_SEARCH:
                raise Declined(PUT_OFF.reason)


def _is_unlike_the_fit(site: Site, block: Shape) -> bool:
    """Whether a nest is a stencil, a transpose or the like, on which the model's choice loses as often as it wins.

    The only kernels with several axes that it was fitted to are those whose neighbouring tiles share most loads.
    """
    if len(axes := outer_axes(site)) < 2:
        return False
    every_axis = sum(along(n.Level.OUTER, axis) for axis in axes)
    work = workload(site.target.machine, site.facts, block).work
    own_loads = sum(each.loads for threads, each in work.items() if threads.differs & every_axis == every_axis)
    return 2 * own_loads > sum(each.loads for each in work.values())


def _with_contest(nest: Nest, rewriter: Rewriter, given: Recipe, recipes: Sequence[Recipe], when: n.Expr) -> Nest:
    first = replace(nest.variants[0], properties=rewriter.properties(given))
    symbols = [f"{first.symbol}_tuned", *(f"{first.symbol}_tuned_{letter}" for letter in ascii_lowercase[1:])]
    others = [
        replace(rewriter.apply(recipe).variant, symbol=symbol, properties=rewriter.properties(recipe))
        for recipe, symbol in zip(recipes, symbols, strict=False)
    ]
    return replace(nest, variants=(first, *others), contest=when)


def _tiles(variant: Variant) -> n.Expr:
    return build.product(*variant.plan.tiles)


def _has_tiles(variant: Variant, fewest: int) -> n.Expr:
    """It is asked of a constant, and not of the driver, so that a launch costs no more than a comparison."""
    fills = build.binary(">=", _tiles(variant), build.literal(fewest)) if fewest else build.ONE
    return build.all_of(countable(variant.plan), fills)
