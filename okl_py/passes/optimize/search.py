"""Gives a nest a tuned variant: the steps that the user forces, with the settings of the others that cost least."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.optimize import batching
from okl_py.passes.optimize.bound import MinBlocks
from okl_py.passes.optimize.coarsen import Coarsen
from okl_py.passes.optimize.pack import Pack
from okl_py.passes.optimize.pad import Pad
from okl_py.passes.optimize.post import PostUpdates
from okl_py.passes.optimize.prefetch import Prefetch
from okl_py.passes.optimize.step import TunedStep
from okl_py.passes.optimize.unroll import UnrollShortLoops
from okl_py.plan import Nest, Remark, Variant

STEPS: tuple[type[TunedStep[Any]], ...] = (Pad, PostUpdates, Prefetch, Pack, Coarsen, UnrollShortLoops, MinBlocks)
Recipe = dict[str, Any]


def tune(site: Site) -> Nest:
    recipe, remarks = {}, {}
    for step in (kind(site) for kind in STEPS):
        try:
            step.require_optimisation()
            setting = step.wanted()
            if setting is None or setting == step.off:
                raise Declined("it is turned off")
            recipe[step.name] = setting
        except Declined as reason:
            remarks[step.name] = Remark(step.name, False, str(reason))
    variant, done = _cooked(site, recipe)
    variants = site.nest.variants
    if any(remark.applied and kind.makes_variant for kind in STEPS if (remark := done.get(kind.name))):
        variants += (replace(variant, symbol=f"{variant.symbol}_tuned", condition=batching.countable(site.plan)),)
    earlier = {remark.step: remark for remark in site.nest.remarks}
    return replace(site.nest, variants=variants, remarks=tuple((earlier | (remarks | earlier) | done).values()))


def _cooked(site: Site, recipe: Recipe) -> tuple[Variant, dict[str, Remark]]:
    variant, remarks = site.variant, {}
    for kind in (kind for kind in STEPS if kind.name in recipe):
        step = kind(site.at(variant))
        try:
            step.check(recipe[kind.name])
            variant, remarks[kind.name] = step.rewrite(recipe[kind.name])
        except Declined as reason:
            remarks[kind.name] = Remark(kind.name, False, str(reason))
    return replace(variant, about="; ".join(remark.reason for remark in remarks.values() if remark.applied)), remarks
