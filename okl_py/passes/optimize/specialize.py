"""Specialises a device kernel for one shape of block, folding in the arguments that decide that shape."""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.linear import Algebra
from okl_py.plan import DeviceKernel, Shape
from okl_py.tree import build, walk
from okl_py.tree import nodes as n

Values = tuple[tuple[int, int], ...]
"""The position and value of each parameter to fold in."""
SUFFIX = "fixed"


def deciders(kernel: DeviceKernel) -> tuple[int, ...]:
    """The positions of the integer parameters that the block is computed from.

    Operands of `min` and of calls are left out: they take many values for one shape of block.
    """
    found: set[n.Symbol] = set()
    pending: list[n.Node] = list(kernel.plan.extents)
    while pending:
        node = pending.pop()
        if isinstance(node, n.Variable) and node.symbol not in found:
            found.add(node.symbol)
            pending += [node.symbol.init] if node.symbol.init and not node.symbol.modified else []
        elif not isinstance(node, n.Call | n.Conditional) and getattr(node, "name", "") != "min":
            pending += walk.children(node)
    return tuple(
        at
        for at, parameter in enumerate(kernel.parameters)
        if parameter.type.is_integer and (parameter in found or parameter.init in kernel.plan.extents)
    )


def values_for(kernel: DeviceKernel, block: Shape) -> Values:
    """What a shape of block says about the parameters: those that an extent is a multiple of, plus a constant."""
    algebra, values = Algebra(()), {}
    for extent, size in zip(kernel.plan.extents, block, strict=True):
        form = algebra.of(extent)
        for at in deciders(kernel):
            own = algebra.of(build.variable(kernel.parameters[at]))
            for term, factor in form.terms.items():
                if len(form.terms) == 1 and own.terms.keys() == {term} and (size - form.constant) % factor == 0:
                    values[at] = own.terms[term] * (size - form.constant) // factor + own.constant
    return tuple(sorted(values.items()))


def specialize(kernel: DeviceKernel, block: Shape, values: Values) -> DeviceKernel:
    """The variant keeps its parameters, so that it is launched exactly as the generic kernel is."""
    folded = {kernel.parameters[at]: value for at, value in values}
    known = {symbol: build.converted(build.literal(value), symbol.type) for symbol, value in folded.items()}

    def replacement(node: n.Node) -> n.Node | None:
        if isinstance(node, n.AddressOf) and isinstance(node.operand, n.Variable):
            return node
        if isinstance(node, n.Declare) and node.init and not node.symbol.modified and node.symbol.type.is_integer:
            init = build.converted(walk.rewrite(node.init, replacement), node.symbol.type)
            if init.value is not None and node.symbol.value is None:
                known[node.symbol] = n.Variable(node.span, node.symbol.type, init.value, node.symbol)
        return known.get(node.symbol) if isinstance(node, n.Variable) else None

    plan = replace(kernel.plan, block=block, bound=None, reason="specialised for one shape of block")
    return replace(
        kernel, symbol=f"{kernel.symbol}_{SUFFIX}", plan=plan, body=walk.rewrite_body(kernel.body, replacement)
    )
