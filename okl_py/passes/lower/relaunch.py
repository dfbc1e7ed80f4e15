"""Writes the host code of a specialised nest, which the runtime runs in the place of one launch of the generic nest.

The steps may have given the specialised nest several variants, with other grids and blocks. So it needs host code of
its own, but the kernel's own variables are out of its reach. It is a function of the arguments of the launch that it
replaces, to which capture.py has added what it needs.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.passes.lower.grid import chunk_starts
from okl_py.passes.lower.host import launch_of_chosen_variant
from okl_py.plan import Nest, Variant
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import LONG, Pointer, Scalar


def relaunch(kernel: n.Function, replaced: Variant, specialized: Nest) -> tuple[n.Function, list[Variant]]:
    """The function, and the variants that it may launch. All must have been through every pass."""
    launch = next(s for s in walk.statements(replaced.launch) if isinstance(s, n.Launch))
    given = [next(iter(walk.symbols_in(argument))) for argument in launch.arguments]
    # A struct or an array arrives as the bytes that a device kernel takes, so it can only be passed on.
    opaque = {symbol: n.Symbol(symbol.name, LONG) for symbol in given if not isinstance(symbol.type, Scalar | Pointer)}
    parameters = tuple(opaque.get(symbol, symbol) for symbol in given)

    def passed_on(argument: n.Expr) -> n.Expr:
        symbol = next(iter(walk.symbols_in(argument)))
        return build.variable(opaque[symbol]) if symbol in opaque else argument

    def adapted(node: n.Node) -> n.Node | None:
        if isinstance(node, n.Launch):
            return replace(node, arguments=tuple(map(passed_on, node.arguments)))
        return None

    def host_code(variants: list[Variant]) -> n.Body:
        setup = variants[0].plan.setup
        missing = [s for s in setup if isinstance(s, n.Declare) and s.symbol not in given]
        return walk.rewrite_body(
            (*missing, *launch_of_chosen_variant(replace(specialized, variants=tuple(variants)))), adapted
        )

    def is_within_reach(body: n.Body) -> bool:
        known = {*parameters, *walk.declared_in(body)}
        return all(symbol in known or symbol.value is not None for symbol in walk.symbols_in(*body))

    first, *others = specialized.variants
    variants = [first, *(variant for variant in others if is_within_reach(host_code([first, variant])))]
    # A grid that took several launches is run whole in the place of the first.
    starts = [symbol for symbol in given if symbol in chunk_starts(replaced)]
    is_first = build.all_of(*(build.binary("==", build.variable(start), build.ZERO) for start in starts))
    return replace(kernel, parameters=parameters, body=build.when(is_first, host_code(variants))), variants
