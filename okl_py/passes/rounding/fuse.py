"""Fuses each product with the sum that it is an operand of, so that the two round once.

    sum += a * x;
    y[i] = b * u - c * v;
    rhs[i] += a * x;

becomes

    sum = fma(a, x, sum);
    y[i] = fma(-c, v, b * u);
    rhs[i] += a * x;

C permits this within one expression. The rule looks at nothing but that expression, so it gives the same bits in every
mode and variant; docs/rounding.md states it for users. An update through a pointer is left, and so are `@atomic` and
`@reduce`, because a step may have memory itself or a running total make their addition.

The result is the builtin `multiply_add`. Unlike the source's own `fma`, it is a product and a sum again on a target
that has no instruction for it.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.passes.compilation import Compilation, Site, each_variant
from okl_py.plan import Variant
from okl_py.tree import build, helpers, intrinsics, places, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Type

MOST_NESTED = 100
"""A sum whose operands hold so many multiply-adds is not fused. clang refuses brackets that are 256 deep."""


def may_fuse(site: Site) -> bool:
    return site.options.fp_contract and site.kernel.host.fp_contract


def fuse_multiply_adds(compilation: Compilation) -> Compilation:
    """Host code stays as it is, and so goes on calling the helpers as they were written."""
    fuser = _Fuser()

    def fused(site: Site) -> Variant:
        return site.with_body(*fuser.body(site.variant.body)) if may_fuse(site) else site.variant

    return each_variant(fused)(compilation)


def product_in(operand: n.Expr, type: Type) -> tuple[n.Binary, bool] | None:
    """The product that an operand of a sum in `type` is, and whether it is negated, if the two can be fused."""
    is_negated = False
    while isinstance(operand, n.Unary) and operand.op == "-":
        operand, is_negated = operand.operand, not is_negated
    if isinstance(operand, n.Binary) and operand.op == "*" and operand.type is type and operand.value is None:
        return operand, is_negated
    return None


class _Fuser:
    """Rewrites expressions from their leaves up, and counts what it has met on the way."""

    def __init__(self) -> None:
        self._copies: helpers.Copies = {}
        self._writers: dict[n.Function, bool] = {}
        self._multiply_adds = self._side_effects = 0

    def body(self, body: n.Body) -> n.Body:
        return walk.map_statements(body, self._statement)

    def _statement(self, statement: n.Stmt) -> n.Body:
        """The header of a parallel loop is the host's to evaluate."""
        is_left = isinstance(statement, n.ParallelLoop)
        return (statement if is_left else walk.map_expressions(statement, self._expression),)

    def _expression(self, expr: n.Expr) -> n.Expr:
        if expr.value is not None or isinstance(expr, n.Variable):
            return expr
        multiply_adds, side_effects = self._multiply_adds, self._side_effects
        new = walk.map_children(expr, self._expression)
        # Compilers evaluate the operands of `+` from the left, but differ about the arguments of a call.
        is_free = self._side_effects == side_effects and self._multiply_adds - multiply_adds < MOST_NESTED
        self._side_effects += self._has_side_effect(expr)
        if isinstance(new, n.Call):
            return helpers.calling(new, self._helper(new.function))
        if is_free and new.type.is_float and (fused := _fused(new)):
            self._multiply_adds += 1
            return fused
        return new

    def _helper(self, function: n.Function) -> n.Function:
        """What is inside a helper does not count towards the expression that calls it."""
        counts = self._multiply_adds, self._side_effects
        copy = helpers.rewritten(function, self._copies, self.body)
        self._multiply_adds, self._side_effects = counts
        return copy

    def _has_side_effect(self, expr: n.Expr) -> bool:
        """Output is none, so that a `printf` or an `assert` changes no result."""
        if not isinstance(expr, n.Call):
            return isinstance(expr, n.Assign | n.Increment) or _writes_through_a_pointer(expr)
        if (function := expr.function) not in self._writers:
            self._writers[function] = any(map(_writes_through_a_pointer, walk.walk_with_helpers(*function.body or ())))
        return self._writers[function]


def _writes_through_a_pointer(node: n.Node) -> bool:
    if isinstance(node, n.Assign | n.Increment | n.Atomic):
        return places.of(node.target).variable is None
    return isinstance(node, n.Builtin) and intrinsics.of(node).writes_arguments


def _fused(expr: n.Expr) -> n.Expr | None:
    """A sum or an update with its multiply-add, if it has one."""
    match expr:
        case n.Binary(op="+" | "-"):
            return _multiply_add(expr, expr.right, expr.op == "-", expr.left, False) or _multiply_add(
                expr, expr.left, False, expr.right, expr.op == "-"
            )
        case n.Assign(op="+" | "-", target=target) if places.of(target).variable and updates.is_repeatable(target):
            total = build.binary(expr.op, walk.copy(target), expr.source, expr.span)
            if fused := _multiply_add(total, expr.source, expr.op == "-", walk.copy(target), False):
                return replace(expr, op="", source=fused)
    return None


def _multiply_add(
    total: n.Expr, operand: n.Expr, subtracts_it: bool, other: n.Expr, subtracts_other: bool
) -> n.Expr | None:
    """The sum `total` of two operands as a multiply-add, if the first is a product."""
    if not (found := product_in(operand, total.type)):
        return None
    product, is_negated = found
    first, second, addend = (build.converted(each, total.type) for each in (product.left, product.right, other))
    first = _negated(first) if is_negated != subtracts_it else first
    addend = _negated(addend) if subtracts_other else addend
    return build.builtin("multiply_add", total.type, first, second, addend, span=total.span)


def _negated(real: n.Expr) -> n.Expr:
    return real.operand if isinstance(real, n.Unary) and real.op == "-" else build.unary("-", real, real.span)
