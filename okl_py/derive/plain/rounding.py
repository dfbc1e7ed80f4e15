"""Keeps the rounding of the original, so that derived code takes the same branches.

A product is fused with a sum only where it is written as its operand; see docs/rounding.md. Inlining a helper, taking
a vector apart or resolving a pointer may put one there. A cast keeps it apart:

    y[i] = square(u) - square(v);            y[i] = (double) (u * u) - (double) (v * v);
"""

from __future__ import annotations

from okl_py.derive import forms
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Pointer


def unfused(value: n.Expr) -> n.Expr:
    """The same value, in a form that no sum takes in."""
    inside = value
    while isinstance(inside, n.Unary):
        inside = inside.operand
    is_product = isinstance(inside, n.Binary) and inside.op == "*" and value.type.is_float
    return build.cast(value, value.type, value.span) if is_product else value


def without_idle_casts(body: n.Body) -> n.Body:
    """Removes those casts again, wherever no sum has come to stand around them."""

    def visit(node: n.Node) -> n.Node:
        node = walk.map_children(node, visit)
        return node if _may_fuse(node) else walk.map_children(node, _uncast)

    return tuple([walk.rewrite(statement, visit) for statement in body])


def _may_fuse(node: n.Node) -> bool:
    if isinstance(node, n.Assign):
        return bool(node.op) and not isinstance(forms.root(node.target).type, Pointer)
    return isinstance(node, n.Unary) or (isinstance(node, n.Binary) and node.op in ("+", "-"))


def _uncast(node: n.Node) -> n.Node:
    return node.operand if isinstance(node, n.Cast) and node.type.is_float and node.operand.type is node.type else node
