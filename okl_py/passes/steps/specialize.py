"""Gives a nest a variant for one shape of block, with the arguments that decide that shape folded in.

The runtime asks for it, and launches it only for that very shape and those very values.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from okl_py.analysis.facts import HostFacts
from okl_py.diagnostics import Declined
from okl_py.passes.compilation import FixedShape, Site
from okl_py.passes.steps.step import Step
from okl_py.plan import LaunchPlan, Nest, Remark, Shape, Variant
from okl_py.shapes import describe
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.simplify import simplify


def deciders(host: HostFacts, plan: LaunchPlan) -> set[n.Symbol]:
    """The host's integers that the block is computed from.

    Operands of `min` and of calls are left out: they take many values for one shape of block.
    """
    found: set[n.Symbol] = set()
    pending: list[n.Node] = [plan.definition(extent) for extent in plan.extents]
    while pending:
        node = pending.pop()
        if isinstance(node, n.Variable) and node.symbol not in found:
            found.add(node.symbol)
            pending += filter(None, [host.definitions.value_of(node.symbol)])
        elif not isinstance(node, n.Call | n.Conditional) and getattr(node, "name", "") != "min":
            pending += walk.children(node)
    return {symbol for symbol in found if symbol.type.is_integer}


def values_for(host: HostFacts, plan: LaunchPlan, block: Shape) -> dict[n.Symbol, int]:
    """What a shape of block says about the deciders: those that an extent is a multiple of, plus a constant."""
    algebra, values = host.of_nest(()).algebra(), {}
    for extent, size in zip(plan.extents, block, strict=True):
        form = algebra.of(plan.definition(extent))
        for symbol in deciders(host, plan):
            own = algebra.of(build.variable(symbol))
            for term, factor in form.terms.items():
                if len(form.terms) == 1 and own.terms.keys() == {term} and (size - form.constant) % factor == 0:
                    values[symbol] = own.terms[term] * (size - form.constant) // factor + own.constant
    return values


class Specialize(Step[FixedShape]):
    name = "specialize"
    adds_variant = True

    def candidates(self) -> Sequence[FixedShape]:
        fixed = self.site.compilation.fixed
        if fixed and fixed.symbol == self.site.variant.symbol:
            return [fixed]
        if self.site.plan.block:
            raise Declined("its block is constant already")
        if self.site.options.specialize:
            raise Declined("that is done at run time, for each shape of block that a launch has")
        raise Declined("it is off; specialize: true builds a variant for each shape of block")

    def check(self, setting: FixedShape) -> None:
        """A nest cannot change the host's variables, so each has the value given throughout."""

    def rewrite(self, setting: FixedShape) -> tuple[Variant, Remark]:
        generic = self.site.variant
        known = {symbol: build.converted(build.literal(value), symbol.type) for symbol, value in setting.values.items()}
        body = simplify(generic.body, known, self.site.facts.definitions.is_modified)
        extents, reason = tuple(map(build.literal, setting.block)), "specialised for one shape of block"
        plan = replace(generic.plan, extents=extents, block=setting.block, bound=None, reason=reason)
        about = f"for a block of {describe(setting.block)}"
        return Variant(f"{generic.symbol}_fixed", plan, body, about, condition=None), Remark(self.name, True, about)


def specialize_tuned(site: Site) -> Nest:
    """Forced steps give a nest a tuned variant, which then is the one that the runtime launches and asks about."""
    fixed, (_, *others) = site.compilation.fixed, site.nest.variants
    if not fixed:
        return site.nest
    added = [Specialize(site.at(each)).rewrite(fixed)[0] for each in others if each.symbol == fixed.symbol]
    return replace(site.nest, variants=(*site.nest.variants, *added))
