"""Writes the host code of a stand-in, which the runtime runs in the place of one launch.

A specialised nest stands in for the generic one, and each contender stands in for the call of a contest. Either may
have another grid and block, or several launches, so it needs host code of its own. But the kernel's own variables are
out of its reach. It is a function of the arguments of the launch that it replaces, to which capture.py has added what
it needs. All variants must have been through every pass.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.passes.lower.grid import chunk_starts
from okl_py.passes.lower.host import launch_of_chosen_variant, own_launch
from okl_py.plan import Nest, Variant
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import LONG, Pointer, Scalar


def for_specialized(kernel: n.Function, replaced: Variant, specialized: Nest) -> tuple[n.Function, list[Variant]]:
    """The function that takes the place of a launch of `replaced`, and the variants that it may launch."""
    reach = _Reach(next(s for s in walk.statements(replaced.launch) if isinstance(s, n.Launch)))
    first, *others = specialized.variants
    missing = [s for s in first.plan.setup if isinstance(s, n.Declare) and s.symbol not in reach.given]

    def host_code(*variants: Variant) -> n.Body:
        return *missing, *launch_of_chosen_variant(replace(specialized, variants=variants))

    variants = [first, *(variant for variant in others if reach.covers(host_code(first, variant)))]
    # A grid that took several launches is run whole in the place of the first.
    starts = [symbol for symbol in reach.given if symbol in chunk_starts(replaced)]
    is_first = build.all_of(*(build.binary("==", build.variable(start), build.ZERO) for start in starts))
    return reach.function(kernel, build.when(is_first, host_code(*variants))), variants


def for_contender(kernel: n.Function, nest: Nest, variant: Variant, has_structs: bool = False) -> n.Function | None:
    """The function that launches a variant for the call of a nest's contest, or None if it needs other variables.

    Where the variant's condition fails, it launches the nest as written. With `has_structs`, as in C++, a struct or an
    array arrives with its own type.
    """
    assert nest.contest and nest.contest.launch
    reach, body = _Reach(nest.contest.launch, has_structs), own_launch(nest, variant)
    if not variant.condition.value:
        body = (n.If(variant.plan.span, build.speculative(variant.condition), body, nest.variants[0].launch),)
    return reach.function(kernel, body) if reach.covers(body) else None


class _Reach:
    """The variables that a stand-in for one launch can see."""

    def __init__(self, launch: n.Launch, has_structs: bool = False) -> None:
        self.given = list(map(_variable_in, launch.arguments))
        # In Python a struct or an array arrives as the bytes that a device kernel takes, so it can only be passed on.
        packed = [symbol for symbol in self.given if not (has_structs or isinstance(symbol.type, Scalar | Pointer))]
        self._packed = {symbol: n.Symbol(symbol.name, LONG) for symbol in packed}

    def covers(self, body: n.Body) -> bool:
        known = {*self.given, *walk.declared_in(body)}
        return all(symbol in known or symbol.value is not None for symbol in walk.symbols_in(*body))

    def function(self, kernel: n.Function, body: n.Body) -> n.Function:
        def passed_on(argument: n.Expr) -> n.Expr:
            packed = self._packed.get(_variable_in(argument))
            return build.variable(packed) if packed else argument

        def adapted(node: n.Node) -> n.Node | None:
            if isinstance(node, n.Launch):
                return replace(node, arguments=tuple(map(passed_on, node.arguments)))
            return None

        parameters = tuple(self._packed.get(symbol, symbol) for symbol in self.given)
        return replace(kernel, parameters=parameters, body=walk.rewrite_body(body, adapted))


def _variable_in(argument: n.Expr) -> n.Symbol:
    return next(iter(walk.symbols_in(argument)))
