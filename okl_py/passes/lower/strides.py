"""On a GPU, writes the 64-bit index of a `@dim` with three or more axes as a sum of strides.

    a[i + nx * (j + 1 + (long) ny * k)]

becomes

    a[i + (long) nx * ((long) j + 1) + (long) nx * ny * k]

A GPU needs several instructions for a 64-bit product, and in the first form each point of a stencil has its own. In the
second the strides are the same for all, and a neighbour is one addition away.

It is legal since both forms are exact: a signed sum that overflows is undefined, and no index overflows 64 bits.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG


def expand_strides(site: Site) -> Variant:
    def visit(node: n.Node) -> n.Node | None:
        if not (isinstance(node, n.Index) and len(node.dim_order) > 2 and node.index.type is LONG):
            return None
        node = walk.map_children(node, lambda child: walk.rewrite(child, visit))
        return replace(node, index=reduce(build.add, _terms(node.index, ())))

    if not site.target.threads:
        return site.variant
    has_dims = any(isinstance(node, n.Index) and len(node.dim_order) > 2 for node in walk.walk(*site.variant.body))
    return site.with_body(*walk.rewrite_body(site.variant.body, visit)) if has_dims else site.variant


def _terms(offset: n.Expr, sizes: tuple[n.Expr, ...]) -> list[n.Expr]:
    """The terms of an offset, each times the `sizes` of the faster axes."""
    match offset:
        case n.Binary(op="+", left=index, right=n.Binary(op="*") as rest) if rest.type is LONG:
            return [_scaled(index, sizes), *_terms(rest, sizes)]
        case n.Binary(op="*", left=size, right=rest) if offset.type is LONG and updates.is_repeatable(size):
            is_widened = isinstance(size, n.Cast) and size.type is LONG and size.operand.type is INT
            return _terms(rest, (*sizes, size.operand if isinstance(size, n.Cast) and is_widened else size))
    return [_scaled(offset, sizes)]


def _scaled(index: n.Expr, sizes: tuple[n.Expr, ...]) -> n.Expr:
    """An index times some sizes, which are copied since analyses tell the uses of a variable apart by their nodes."""
    if not sizes:
        return _widened(index) if _is_signed_sum(index) else index
    if index.value == 0:
        return build.literal(0, LONG)
    sizes = tuple(map(walk.copy, sizes))
    return build.multiply(build.product(*sizes), _widened(index) if _is_signed_sum(index) else index)


def _is_signed_sum(expr: n.Expr) -> bool:
    return isinstance(expr, n.Binary) and expr.op in ("+", "-") and expr.type is INT and expr.value is None


def _widened(expr: n.Expr) -> n.Expr:
    """`j + 1` as `(long) j + 1`, in which the backend's compiler finds the `(long) j` that the neighbours share."""
    if isinstance(expr, n.Binary) and _is_signed_sum(expr):
        return build.binary(expr.op, _widened(expr.left), expr.right, expr.span)
    return build.converted(expr, LONG)
