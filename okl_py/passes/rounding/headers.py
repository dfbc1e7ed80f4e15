"""Keeps the header of a parallel loop plain C, where a pass copies a part of it into ordinary statements.

The host rounds a header's products before it adds them. A copy that was fused could give the loop other iterations. So
each such product in a copy gets a cast, as a user would write to keep it from being fused.
"""

from __future__ import annotations

from okl_py.passes.rounding.fuse import product_in
from okl_py.tree import build, helpers, loops, walk
from okl_py.tree import nodes as n


def unfused(expr: n.Expr) -> n.Expr:
    """An equal expression in which nothing will be fused, nor in the helpers that it calls."""

    def rounded(operand: n.Expr) -> n.Expr:
        return build.cast(operand, operand.type) if product_in(operand, operand.type) else operand

    def with_rounded_operands(node: n.Node) -> n.Node:
        is_sum = isinstance(node, n.Binary | n.Assign) and node.op in ("+", "-") and node.type.is_float
        return walk.map_children(node, rounded) if is_sum else node

    return walk.rewrite(expr, helpers.changing_everywhere(with_rounded_operands))


def as_ordinary_loop(loop: n.ParallelLoop, body: n.Body) -> n.Loop:
    """An ordinary loop that still has the same iterations once the nest is fused."""
    return loops.serial(walk.map_expressions(loop, unfused), body)
