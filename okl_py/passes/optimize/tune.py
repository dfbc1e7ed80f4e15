"""Gives a nest its tuned variant: the steps that the user forces, with the settings of the others that cost least."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from string import ascii_lowercase
from typing import Any

from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.optimize import batching
from okl_py.passes.optimize.recipe import STEPS, Recipe, Rewriter
from okl_py.passes.optimize.search import Search
from okl_py.passes.optimize.step import TunedStep
from okl_py.plan import Nest, Remark, Schedule, Variant
from okl_py.tree import build
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG

_FEWEST_TILES = 256
"""Fewer fill no GPU. A launcher tests this first, so that a small launch costs one comparison more."""
_MOST_WAVES = 3


def tune(site: Site) -> Nest:
    settings, rewriter = _Settings(site), Rewriter(site)
    best = given = Recipe(**settings.forced)
    is_forced = any(kind.makes_variant and kind.name in rewriter.apply(given).applied for kind in STEPS)
    gain, contenders = math.inf, []
    try:
        search = Search(site, rewriter, given, settings.choices())
        best = search.best()
        gain, judgement = search.gain(best), search.remark(best)
        if site.options.autotune and site.compilation.for_runtime and not is_forced:
            contenders = search.contenders(best)
    except Declined as reason:
        judgement = Remark("model", False, str(reason))

    variant, done = rewriter.apply(best)
    remarks = [done.get(kind.name) or Remark(kind.name, False, settings.reasons[kind.name]) for kind in STEPS]
    nest, first = replace(site.nest, remarks=(*site.nest.remarks, *remarks, judgement)), site.variant
    if contenders:
        return _with_contest(nest, rewriter, given, contenders)
    if not is_forced and best == given:
        return nest
    variant = replace(variant, symbol=f"{first.symbol}_tuned")
    fills = build.ONE if is_forced else _fills(first, variant, _waves(gain) * best.pack * best.copies)
    condition = build.all_of(fills, batching.countable(first.plan))
    return replace(nest, variants=(*nest.variants, replace(variant, condition=condition)))


class _Settings:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._free: list[TunedStep[Any]] = []
        self.forced: dict[str, Any] = {}
        self.reasons: dict[str, str] = {}
        """For each step that is not forced, what to say if it is not taken."""
        for step in (kind(site) for kind in STEPS):
            try:
                self._note(step)
            except Declined as reason:
                self.reasons[step.name] = str(reason)

    def _note(self, step: TunedStep[Any]) -> None:
        step.require_optimisation()
        if self._site.compilation.fixed:
            raise Declined("this build is for one shape of block")
        if (setting := step.wanted()) is None:
            self._free.append(step)
            raise Declined("it was not asked for")
        if setting == step.off:
            raise Declined("it is turned off")
        self.forced[step.name] = setting

    def choices(self) -> Mapping[str, Sequence[Any]]:
        """The legal settings of each step that is left to the search, if there is to be one."""
        self._require_search()
        choices = {}
        for step in self._free:
            try:
                choices[step.name] = step.off, *step.legal()
                self.reasons[step.name] = "the model expects no gain from it"
            except Declined as reason:
                self.reasons[step.name] = str(reason)
        return choices

    def _require_search(self) -> None:
        site = self._site
        if not self._free:
            raise Declined("no step is left to it")
        if not site.options.autotune and not (site.target.multiprocessor and site.runs_threads):
            raise Declined("it describes only the threads of NVIDIA's GPUs")
        if site.plan.block is None:
            raise Declined("the block is not constant")
        if len(site.nest.variants) > 1:
            raise Declined("the nest is a stream, which its vector variant runs at the speed of memory")
        if site.plan.schedule != Schedule():
            raise Declined("the nest has a schedule of its own")
        if (count := _tiles(site.variant).value) is not None and count < _FEWEST_TILES:
            raise Declined("the grid is too small to fill a GPU")


def _with_contest(nest: Nest, rewriter: Rewriter, given: Recipe, recipes: Sequence[Recipe]) -> Nest:
    first = replace(nest.variants[0], properties=given.properties())
    symbols = [f"{first.symbol}_tuned", *(f"{first.symbol}_tuned_{letter}" for letter in ascii_lowercase[1:])]
    others = [
        replace(rewriter.apply(recipe).variant, symbol=symbol, properties=recipe.properties())
        for recipe, symbol in zip(recipes, symbols, strict=False)
    ]
    contest = build.all_of(_fills(first, first, 1), batching.countable(first.plan))
    return replace(nest, variants=(first, *others), contest=contest)


def _waves(gain: float) -> int:
    """How often a variant must fill the GPU for its gain to outweigh a last wave that is nearly empty."""
    return max(math.ceil(1 / max(gain - 1, 1 / _MOST_WAVES)), 1)


def _tiles(variant: Variant) -> n.Expr:
    return build.product(*(build.converted(count, LONG) for count in variant.plan.tiles))


def _fills(first: Variant, variant: Variant, tiles: int) -> n.Expr:
    """Whether the launch has so many tiles for each block of the variant that the GPU holds at a time."""
    threads = build.literal(variant.plan.most_threads or 1)
    resident = build.builtin("resident", INT, build.string(variant.symbol), threads)
    wanted = build.literal(_FEWEST_TILES), build.multiply(build.literal(tiles), resident)
    return build.all_of(*(build.binary(">=", _tiles(first), least) for least in wanted))
