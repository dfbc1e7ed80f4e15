"""Specialising copies a nest for one shape of block, with the arguments that decide that shape folded in.

    for (e = 0; e < n; ++e; @outer)
      for (t = 0; t < width; ++t; @inner) for (j = 0; j < width; ++j) work(e, t, j);

becomes, for a launch in which `width` is 8,

    for (e = 0; e < n; ++e; @outer)
      for (t = 0; t < 8; ++t; @inner) for (j = 0; j < 8; ++j) work(e, t, j);

It is legal because a nest cannot change the host's variables, so each has the given value throughout, and because the
runtime launches the copy only for that very shape and those very values.

To all later passes the copy is a nest like any other with a constant block, so the steps give it variants of its own.
lower/relaunch.py writes the host code that chooses among them.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.facts import HostFacts
from okl_py.passes.compilation import Compilation, FixedShape, Site
from okl_py.plan import CompiledKernel, LaunchPlan, Nest, Remark, Shape, Variant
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
    """The values of the deciders that a shape of block gives away, as an extent of `2 * n + 1` does for `n`."""
    algebra, values = host.of_nest(()).algebra(), {}
    for extent, size in zip(plan.extents, block, strict=True):
        form = algebra.of(plan.definition(extent))
        for symbol in deciders(host, plan):
            own = algebra.of(build.variable(symbol))
            for term, factor in form.terms.items():
                if len(form.terms) == 1 and own.terms.keys() == {term} and (size - form.constant) % factor == 0:
                    values[symbol] = own.terms[term] * (size - form.constant) // factor + own.constant
    return values


def specialize(compilation: Compilation, kernel: CompiledKernel) -> CompiledKernel:
    """A build for one shape of block keeps only the nest that is asked for, followed by its copy."""
    sites = [Site(compilation, kernel, nest, nest.variants[0]) for nest in kernel.nests]
    if (fixed := compilation.fixed) is None:
        nests = [_with_remark(site.nest, False, _why_not(site)) for site in sites]
        return replace(kernel, nests=tuple(nests))
    site = next(site for site in sites if site.plan.symbol == fixed.symbol)
    variant = _folded(site, fixed)
    copy = _with_remark(replace(site.nest, variants=(variant,)), True, variant.about)
    return replace(kernel, nests=(site.nest, copy))


def _with_remark(nest: Nest, applied: bool, reason: str) -> Nest:
    return replace(nest, remarks=(*nest.remarks, Remark("specialize", applied, reason)))


def _why_not(site: Site) -> str:
    if site.plan.block:
        return "its block is constant already"
    if site.options.specialize:
        return "that is done at run time, once a launch shows the shape of its block"
    return "it is off; specialize: true builds a variant for each shape of block"


def _folded(site: Site, fixed: FixedShape) -> Variant:
    known = {symbol: build.converted(build.literal(value), symbol.type) for symbol, value in fixed.values.items()}
    body = simplify(site.variant.body, known, site.facts.definitions.is_modified)
    block_sizes = walk.symbols_in(*site.plan.extents)
    plan = replace(
        site.plan,
        setup=tuple(s for s in site.plan.setup if not (isinstance(s, n.Declare) and s.symbol in block_sizes)),
        extents=tuple(map(build.literal, fixed.block)),
        block=fixed.block,
        bound=None,
        reason="specialised for one shape of block",
    )
    return Variant(f"{site.variant.symbol}_fixed", plan, body, f"for a block of {describe(fixed.block)}")
