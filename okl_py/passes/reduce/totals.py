"""Running totals for each position of a block, and the fixed order in which they become the block's."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

from okl_py.analysis.reductions import combiner
from okl_py.diagnostics import NOWHERE
from okl_py.passes.compilation import Site
from okl_py.tree import build, loops, updates
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, DOUBLE, FLOAT, INT, UINT, ULONG, Array, Scalar, Space, common

_WARP = 32
_LARGEST = {FLOAT: (2 - 2.0**-23) * 2.0**127, DOUBLE: sys.float_info.max}
_MOST_SLOTS = 256
MOST_SHARED_BYTES = 4096
_LANES_OF_A_CPU = range(16, 4097)
"""For such blocks, a total for each position pays: the loop then vectorises without changing the order of any sum."""


class Total:
    """Of some updates with one place and one operation."""

    def __init__(self, site: Site, place: n.Expr, members: Sequence[n.Atomic]) -> None:
        self.place, self.members, self.op = place, members, combiner(members[0].op)
        self.type = _type_for(members)
        self._is_fast_math = _is_fast_math(site)
        self._identity = _identity(self.op, self.type, self._is_fast_math)
        self._axes = loops.inner_axes(site.variant.body) if _has_lanes(site) else None
        storage = n.Storage.EXCLUSIVE if self._axes else n.Storage.LOCAL
        self._symbol = n.Symbol("partial", self.type, storage=storage)
        self.own = build.variable(self._symbol)
        """That of the current position."""

    @property
    def is_ordered(self) -> bool:
        return self.type.is_float and any(update.reduces for update in self.members)

    def declaration(self) -> n.Stmt:
        return n.Declare(self.members[0].span, self._symbol, self._identity, self._axes)

    def instead_of(self, update: n.Atomic) -> n.Stmt:
        return updates.plain(replace(update, target=self.own, operand=build.converted(update.operand, self.type)))

    def join(self, target: n.Expr, other: n.Expr) -> n.Stmt:
        return updates.plain(n.Atomic(NOWHERE, self.op, target, build.converted(other, self.type)))

    def delivered(self, value: n.Expr, atomically: bool) -> n.Body:
        """If nothing was added, the place is not even evaluated: the source might not have reached it either."""
        operand = value if self.type.is_float else build.converted(value, self.place.type)
        update = n.Atomic(self.members[0].span, self.op, self.place, operand)
        return build.when(self._has_terms(value), (update if atomically else updates.plain(update),), update.span)

    def _has_terms(self, value: n.Expr) -> n.Expr:
        """Whether a total may change its place. Under fast math the sign of a zero means nothing, and is not asked."""
        differs = build.binary("!=", value, self._identity)
        if self.type.is_float and self.op in ("min", "max"):
            is_number = build.binary("==", value, value)
            return is_number if self._is_fast_math.value == 0 else build.all_of(differs, is_number)
        if self.type.is_float and self.op == "+" and not self._is_fast_math.value:
            is_positive = build.unary("!", build.cast(build.builtin("signbit", INT, value), BOOL))
            return build.any_of(differs, build.all_of(is_positive, build.unary("!", self._is_fast_math)))
        return differs


def _type_for(members: Sequence[n.Atomic]) -> Scalar:
    """Integers wrap around, since a part of a sum may overflow where the whole does not."""
    type = members[0].target.type
    assert isinstance(type, Scalar)
    if type.is_integer:
        return type if members[0].op in updates.CHOICES else UINT if type.size == UINT.size else ULONG
    for update in members:
        type = common(type, update.operand.type) if isinstance(update.operand.type, Scalar) else type
    return type


def _is_fast_math(site: Site) -> n.Expr:
    """Whether the backend's compiler takes every real for finite and a zero for unsigned. Only it may know."""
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
    finite = build.literal(sign * _LARGEST[type], type)
    special = build.literal(math.nan if op in ("min", "max") else sign * math.inf, type)
    if is_fast_math.value is not None:
        return finite if is_fast_math.value else special
    return build.conditional(is_fast_math, finite, special)


def _has_lanes(site: Site) -> bool:
    block = site.plan.block
    return site.runs_threads or (not site.target.threads and block is not None and math.prod(block) in _LANES_OF_A_CPU)


Delivery = Callable[[Total, n.Expr], n.Body]


class Combiner:
    """Joins the totals of a block's positions. One serves a whole variant, whose `@shared` memory it uses again."""

    def __init__(self, site: Site) -> None:
        self._site, self._span = site, site.plan.span
        self._axes = loops.inner_axes(site.variant.body)
        self._threads = build.folded(build.converted(build.product(*site.plan.extents), INT))
        self._slots: dict[tuple[int, Array], n.Symbol] = {}

    def declarations(self) -> n.Body:
        return tuple(n.Declare(self._span, symbol) for symbol in self._slots.values())

    def joined(self, totals: Sequence[Total], deliver: Delivery, *fences: Space) -> n.Body:
        """The first position delivers the results, after all that the block has done to the `fences`."""
        threads = int(self._threads.value or 0)
        if not _has_lanes(self._site):
            body, values = n.Body(), [total.own for total in totals]
        elif not self._site.runs_threads:
            body, values = self._in_order(totals, threads)
        elif self._site.target.shuffles and threads and threads % _WARP == 0:
            body, values = self._by_warps(totals, threads // _WARP, self.barrier(*fences))
        else:
            body, values = self._by_halves(totals, self.barrier(*fences))
        results = [s for total, value in zip(totals, values, strict=True) for s in deliver(total, value)]
        return *body, *self.once(*results)

    def once(self, *body: n.Stmt) -> n.Body:
        return loops.at_first_position(body, self._axes, self._span)

    def barrier(self, *fences: Space) -> n.Body:
        reason = "the positions of the block join their parts of a reduction"
        barrier = n.Barrier(self._span, "block", frozenset({Space.SHARED, *fences}), reason)
        return (barrier,) if self._site.runs_threads else ()

    def everywhere(self, work: Callable[[n.Expr], Sequence[n.Stmt]]) -> n.Body:
        """`work` is given the number of a position, which runs fastest along x, as threads do in a warp."""
        around = [
            loops.over(n.Level.INNER, a, f"at_{loops.AXES[a]}", loops.block_extent(a), (), self._span)
            for a in self._axes
        ]
        number = build.ZERO
        for loop in reversed(around):
            extent = build.converted(self._site.plan.extents[loop.axis or 0], INT)
            before = build.ZERO if number.value == 0 else build.multiply(extent, number)
            number = build.add(build.variable(loop.iterator), before)
        definition, lane = build.named("lane", number)
        body = (*definition, *work(lane))
        for loop in around:
            body = (replace(loop, body=body),)
        return body

    def _rows(self, totals: Sequence[Total], length: int) -> list[tuple[Total, Callable[[n.Expr], n.Expr]]]:
        """Each total, and an element of the array in `@shared` memory that it goes through."""

        def row(at: int, type: Array) -> Callable[[n.Expr], n.Expr]:
            symbol = self._slots.setdefault((at, type), n.Symbol("partials", type, storage=n.Storage.SHARED))
            return lambda index: build.index(build.variable(symbol), index)

        return [(total, row(at, Array(total.type, length))) for at, total in enumerate(totals)]

    def _in_order(self, totals: Sequence[Total], count: int) -> tuple[n.Body, list[n.Expr]]:
        rows = self._rows(totals, count)
        body = self.everywhere(lambda lane: [build.assign(slot(lane), total.own) for total, slot in rows])
        while count > 1:
            counter, kept = n.Symbol("at", INT), (count + 1) // 2
            at, partner = build.variable(counter), build.add(build.variable(counter), build.literal(kept))
            joins = tuple(total.join(slot(at), slot(partner)) for total, slot in rows)
            body, count = (*body, build.counted(counter, build.literal(count - kept), joins, self._span)), kept
        return body, [slot(build.ZERO) for _, slot in rows]

    def _by_warps(self, totals: Sequence[Total], warps: int, meeting: n.Body) -> tuple[n.Body, list[n.Expr]]:
        rows, size = self._rows(totals, warps), build.literal(_WARP)

        def within_warp(lane: n.Expr) -> n.Body:
            counter = n.Symbol("stage", INT)
            distance = build.binary(">>", build.literal(_WARP // 2), build.variable(counter))
            joins = tuple(t.join(t.own, build.builtin("shuffle_down", t.type, t.own, distance)) for t in totals)
            rounds = build.counted(counter, build.literal(_WARP.bit_length() - 1), joins, self._span, "unroll")
            stores = tuple(build.assign(slot(build.binary("/", lane, size)), total.own) for total, slot in rows)
            return rounds, n.If(self._span, build.binary("==", build.binary("%", lane, size), build.ZERO), stores)

        counter = n.Symbol("warp", INT)
        joins = tuple(
            total.join(total.own, slot(build.add(build.variable(counter), build.ONE))) for total, slot in rows
        )
        others = build.counted(counter, build.literal(warps - 1), joins, self._span, "unroll")
        body = *self.everywhere(within_warp), *meeting, *(self.once(others) if warps > 1 else ())
        return body, [total.own for total in totals]

    def _by_halves(self, totals: Sequence[Total], meeting: n.Body) -> tuple[n.Body, list[n.Expr]]:
        """A block of any size. Positions that have no slot of their own take turns to join those that have."""
        room = max(MOST_SHARED_BYTES // sum(total.type.size for total in totals), 1)
        length = min(_MOST_SLOTS, room, self._site.plan.most_threads or room)
        rows, size = self._rows(totals, length), build.literal(length)
        is_crowded = (self._site.plan.most_threads or length + 1) > length
        first, half = n.Symbol("first", INT), n.Symbol("reach", INT)

        def below(a: n.Expr, b: n.Expr) -> n.Expr:
            return build.binary("<", a, b)

        def stored(lane: n.Expr) -> n.Body:
            stores = tuple(build.assign(slot(lane), total.own) for total, slot in rows)
            return build.when(below(lane, size), stores) if is_crowded else stores

        def in_turn(lane: n.Expr) -> n.Body:
            at = build.subtract(lane, build.variable(first))
            joins = tuple(total.join(slot(at), total.own) for total, slot in rows)
            return build.when(build.all_of(build.binary(">=", at, build.ZERO), below(at, size)), joins)

        def halved(lane: n.Expr) -> n.Body:
            partner, filled = build.add(lane, build.variable(half)), build.extreme("min", self._threads, size)
            joins = tuple(total.join(slot(lane), slot(partner)) for total, slot in rows)
            return build.when(build.all_of(below(lane, build.variable(half)), below(partner, filled)), joins)

        def rounds(counter: n.Symbol, start: int, test: n.Expr, op: str, by: int, work: n.Body) -> n.Stmt:
            step = n.Assign(self._span, INT, None, op, build.variable(counter), build.literal(by))
            init = n.Declare(self._span, counter, build.literal(start))
            return n.Loop(self._span, (init,), test, step, (*work, *self.barrier()))

        body = *self.everywhere(stored), *meeting
        if is_crowded:
            has_more = below(build.variable(first), self._threads)
            body += (rounds(first, length, has_more, "+", length, self.everywhere(in_turn)),)
        widest = (1 << (length - 1).bit_length()) // 2
        body += (rounds(half, widest, below(build.ZERO, build.variable(half)), "/", 2, self.everywhere(halved)),)
        return body, [slot(build.ZERO) for _, slot in rows]
