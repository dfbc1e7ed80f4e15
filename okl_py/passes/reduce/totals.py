"""The running total that stands for the place of a reduction, until the positions of a block join theirs."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import replace

from okl_py.analysis.reductions import combiner
from okl_py.passes.compilation import Site
from okl_py.plan import Reduction
from okl_py.tree import build, loops, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, DOUBLE, FLOAT, INT, UINT, ULONG, Scalar, Space, common

_LARGEST_FINITE = {FLOAT: (2 - 2.0**-23) * 2.0**127, DOUBLE: sys.float_info.max}
_FAR_FROM_SUBNORMAL = 2.0**-100
"""A subnormal `float` is too small to change a number of this size, and no sum with such a number is subnormal."""
_POSITIONS_WORTH_THEIR_OWN_TOTALS = range(16, 4097)
"""On a CPU, such a block gains from a total for each position: its loop then vectorises without reordering a sum."""


class Total:
    """A variable that collects the terms of one reduction. Each position has its own, where that matters."""

    def __init__(
        self, site: Site, reduction: Reduction, is_spread: bool = True, row_axes: tuple[int, ...] = ()
    ) -> None:
        """`is_spread` is false if only the first position has terms. A row's total has parts on `row_axes` alone."""
        self.place, self.updates = reduction
        first = self.updates[0]
        self.op, self.type = combiner(first.op), _type_for(self.updates)
        self._is_fast_math, self._is_checked = _is_fast_math(site), site.target.instrumented
        self._is_on_gpu = site.target.threads
        self.identity = _identity(self.op, self.type, self._is_fast_math)
        self.is_spread = is_spread and (updates.is_ordered(first) or bool(row_axes) or _gains_from_spreading(site))
        """Whether the total is in parts, one for each position, which must be joined."""
        has_parts = self.is_spread or site.runs_threads
        self._axes = row_axes or (loops.inner_axes(site.variant.body) if has_parts else None)
        storage = n.Storage.EXCLUSIVE if self._axes else n.Storage.LOCAL
        self._symbol = n.Symbol("partial", self.type, storage=storage)
        self.own = first.operand if first.joins else build.variable(self._symbol)
        """The total of the current position."""

    def declaration(self) -> n.Stmt:
        return n.Declare(self.updates[0].span, self._symbol, self.identity, self._axes)

    def instead_of(self, update: n.Atomic) -> n.Stmt:
        """The plain update of the current position's total that takes the place of an update.

        The Check mode also keeps the update itself, with a term that changes nothing, to find whatever races with it.
        """
        own = updates.plain(replace(update, target=self.own, operand=build.converted(update.operand, self.type)))
        if not self._is_checked or update.group or update.space is Space.PRIVATE:
            return own
        return n.Block(update.span, (own, n.Atomic(update.span, self.op, update.target, self.identity)))

    def update(self, target: n.Expr, operand: n.Expr) -> n.Atomic:
        return n.Atomic(self.updates[0].span, self.op, target, operand)

    def join(self, target: n.Expr, other: n.Expr) -> n.Stmt:
        """The statement that combines one part of the total into another, which may be kept in a wider type."""
        other = build.converted(other, self.type)
        if target.type is not self.type and updates.is_compound(self.op):
            return build.assign(target, build.binary(self.op, build.converted(target, self.type), other))
        return updates.plain(self.update(target, other))

    def delivered(self, value: n.Expr, atomically: bool) -> n.Body:
        """Combine a finished total into the place.

        If it has no terms, the place is not even evaluated, since the source might not have reached it either.
        """
        operand = value if self.type.is_float else build.converted(value, self.place.type)
        update = self.update(self.place, operand)
        delivery = self._atomically(update) if atomically else updates.plain(update)
        return build.when(self._has_terms(value), (delivery,), update.span)

    def _atomically(self, update: n.Atomic) -> n.Stmt:
        """A `@reduce` adds to a `float` with a GPU's own instruction only where that is sure to round as C does."""
        if not (self._is_on_gpu and self.updates[0].reduces and self.op == "+" and self.place.type is FLOAT):
            return update
        exact = replace(update, reduces=True)
        if self.type is not FLOAT:
            return exact
        size = build.builtin("fabs", FLOAT, update.operand)
        is_large = build.binary(">=", size, build.literal(_FAR_FROM_SUBNORMAL, FLOAT))
        return n.If(update.span, is_large, (update,), (exact,))

    def _has_terms(self, value: n.Expr) -> n.Expr:
        """Whether a total may change its place. Under fast math the sign of a zero means nothing, and is not asked."""
        differs = build.binary("!=", value, self.identity)
        if self.type.is_float and self.op in ("min", "max"):
            is_number = build.binary("==", value, value)
            return is_number if self._is_fast_math.value == 0 else build.all_of(differs, is_number)
        if self.type.is_float and self.op == "+" and not self._is_fast_math.value:
            is_positive = build.unary("!", build.cast(build.builtin("signbit", INT, value), BOOL))
            return build.any_of(differs, build.all_of(is_positive, build.unary("!", self._is_fast_math)))
        return differs


def declarations(totals: Sequence[Total]) -> n.Body:
    return tuple(total.declaration() for total in totals)


def accumulating(statement: n.Stmt, totals: Sequence[Total]) -> n.Stmt:
    """A statement whose updates go to their totals, instead of their places."""
    private = {update: total.instead_of(update) for total in totals for update in total.updates}
    return walk.rewrite(statement, walk.replacing(private))


def into_numbered_totals(body: n.Body, totals: Sequence[Total]) -> n.Body:
    """The same for the updates that have the number of one of the grid's totals, which may be copies by now."""

    def replacement(node: n.Node) -> n.Node | None:
        return totals[node.total].instead_of(node) if isinstance(node, n.Atomic) and node.total is not None else None

    return walk.rewrite_body(body, replacement)


def _type_for(members: Sequence[n.Atomic]) -> Scalar:
    """The type of a total. Integers become unsigned, since a part of a sum may overflow where the whole does not."""
    type = members[0].target.type
    assert isinstance(type, Scalar)
    if type.is_integer:
        return type if members[0].op in updates.CHOICES else UINT if type.size == UINT.size else ULONG
    for update in members:
        type = common(type, update.operand.type) if isinstance(update.operand.type, Scalar) else type
    return type


def _is_fast_math(site: Site) -> n.Expr:
    """Whether the backend's compiler assumes finite numbers and unsigned zeros. It may be the only one to know."""
    if site.target.keeps_special_values:
        return build.ZERO
    return build.ONE if site.options.ignores_special_values else build.builtin("fast_math", BOOL)


def _identity(op: str, type: Scalar, is_fast_math: n.Expr) -> n.Expr:
    """The total of no terms. `min` and `max` ignore a NaN, unless the compiler has been told that there is none."""
    if type.is_integer:
        return build.literal({"*": 1, "&": type.most, "min": type.most, "max": type.least}.get(op, 0), type)
    if op in ("+", "*"):
        return build.literal(-0.0 if op == "+" else 1.0, type)
    sign = 1 if op in ("min", "<") else -1
    finite = build.literal(sign * _LARGEST_FINITE[type], type)
    special = build.literal(math.nan if op in ("min", "max") else sign * math.inf, type)
    if is_fast_math.value is not None:
        return finite if is_fast_math.value else special
    return build.conditional(is_fast_math, finite, special)


def _gains_from_spreading(site: Site) -> bool:
    """If not, the block runs as loops, and all its positions may add to one total whose order is free."""
    if site.target.threads:
        return site.runs_threads
    return site.plan.block is not None and math.prod(site.plan.block) in _POSITIONS_WORTH_THEIR_OWN_TOTALS
