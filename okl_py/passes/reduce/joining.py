"""Joins the totals of a block's positions into one, in an order that follows from the block's size alone.

Whole warps hand their totals on by shuffles. Any other block of threads halves an array in `@shared` memory, and a
CPU halves an array in a loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from okl_py.passes.compilation import Site
from okl_py.passes.reduce.totals import Total, has_total_per_position
from okl_py.tree import build, loops
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, Array, Space

_SHUFFLE_THREADS = 32
"""So many threads can hand one another values, on a target that `shuffles`."""
_MOST_SLOTS = 256
"""The longest that an array in `@shared` memory may be, for one total."""
MOST_SHARED_BYTES = 4096
"""The most that the arrays of one join take together."""

Delivery = Callable[[Total, n.Expr], n.Body]
"""Is given a total and the block's value for it, and returns the code that puts that value where it belongs."""


def most_shared_bytes(totals: Sequence[Total]) -> int:
    """A bound on the `@shared` memory that a block of threads takes to join some totals."""
    return min(_MOST_SLOTS * sum(total.type.size for total in totals), MOST_SHARED_BYTES)


class BlockJoin:
    """Writes the joins of one variant, which all use the same arrays in `@shared` memory."""

    def __init__(self, site: Site, arrays: Sequence[n.Symbol] = ()) -> None:
        """`arrays` are those of earlier joins, which this object is to declare and may use again."""
        self._site, self._span = site, site.plan.span
        self._axes = loops.inner_axes(site.variant.body)
        self._threads = build.folded(build.converted(build.product(*site.plan.extents), INT))
        self.arrays = tuple(arrays)

    def declarations(self) -> n.Body:
        return tuple(n.Declare(self._span, symbol) for symbol in self.arrays)

    def joined(self, totals: Sequence[Total], deliver: Delivery, *fences: Space) -> n.Body:
        """Join the totals, and let the first position deliver them once it sees the block's writes to `fences`."""
        threads = int(self._threads.value or 0)
        if not has_total_per_position(self._site):
            body, values = n.Body(), [total.own for total in totals]
        elif not self._site.runs_threads:
            body, values = self._in_loops(totals, threads)
        elif self._site.target.shuffles and threads and threads % _SHUFFLE_THREADS == 0:
            body, values = self._by_warps(totals, threads // _SHUFFLE_THREADS, self.barrier(*fences))
        else:
            body, values = self._by_halves(totals, self.barrier(*fences))
        results = [s for total, value in zip(totals, values, strict=True) for s in deliver(total, value)]
        return *body, *self._once(*results)

    def _once(self, *body: n.Stmt) -> n.Body:
        return loops.at_first_position(body, self._axes, self._span)

    def barrier(self, *fences: Space) -> n.Body:
        reason = "the positions of the block join their parts of a reduction"
        barrier = n.Barrier(self._span, "block", frozenset({Space.SHARED, *fences}), reason)
        return (barrier,) if self._site.runs_threads else ()

    def everywhere(self, work: Callable[[n.Expr], Sequence[n.Stmt]]) -> n.Body:
        """Run `work` at every position. It is given the position's number, counted along x first, as in a warp."""
        around = [
            loops.over(n.Level.INNER, a, f"at_{loops.AXES[a]}", self._extent(a), (), self._span) for a in self._axes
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

    def _extent(self, axis: int) -> n.Expr:
        """A constant keeps out the threads that a later step adds to fill the block's last warp."""
        site = self._site
        return site.plan.extents[axis] if site.runs_threads and site.plan.block else loops.block_extent(axis)

    def _rows(self, totals: Sequence[Total], length: int) -> list[tuple[Total, Callable[[n.Expr], n.Expr]]]:
        """Each total, with a function from an index to that element of the total's array in `@shared` memory."""
        unused = list(self.arrays)

        def row(type: Array) -> Callable[[n.Expr], n.Expr]:
            if symbol := next((array for array in unused if array.type == type), None):
                unused.remove(symbol)
            else:
                symbol = n.Symbol("partials", type, storage=n.Storage.SHARED)
                self.arrays += (symbol,)
            array = build.variable(symbol)
            return lambda index: build.index(array, index)

        return [(total, row(Array(total.type, length))) for total in totals]

    def _in_loops(self, totals: Sequence[Total], count: int) -> tuple[n.Body, list[n.Expr]]:
        """The join on a CPU. Like the two below, it returns its code, and the block's value for each total."""
        rows = self._rows(totals, count)
        body = self.everywhere(lambda lane: [build.assign(slot(lane), total.own) for total, slot in rows])
        while count > 1:
            counter, kept = n.Symbol("at", INT), (count + 1) // 2
            at, partner = build.variable(counter), build.add(build.variable(counter), build.literal(kept))
            joins = tuple(total.join(slot(at), slot(partner)) for total, slot in rows)
            body, count = (*body, build.counted(counter, build.literal(count - kept), joins, self._span)), kept
        return body, [slot(build.ZERO) for _, slot in rows]

    def _by_warps(self, totals: Sequence[Total], warps: int, barrier: n.Body) -> tuple[n.Body, list[n.Expr]]:
        """Each warp joins its totals by shuffles, and the first position then joins those of the warps."""
        rows, size = self._rows(totals, warps), build.literal(_SHUFFLE_THREADS)

        def within_warp(lane: n.Expr) -> n.Body:
            counter = n.Symbol("stage", INT)
            distance = build.binary(">>", build.literal(_SHUFFLE_THREADS // 2), build.variable(counter))
            joins = tuple(t.join(t.own, build.builtin("shuffle_down", t.type, t.own, distance)) for t in totals)
            rounds = build.counted(
                counter, build.literal(_SHUFFLE_THREADS.bit_length() - 1), joins, self._span, "unroll"
            )
            stores = tuple(build.assign(slot(build.binary("/", lane, size)), total.own) for total, slot in rows)
            return rounds, n.If(self._span, build.binary("==", build.binary("%", lane, size), build.ZERO), stores)

        counter = n.Symbol("warp", INT)
        joins = tuple(
            total.join(total.own, slot(build.add(build.variable(counter), build.ONE))) for total, slot in rows
        )
        others = build.counted(counter, build.literal(warps - 1), joins, self._span, "unroll")
        body = *self.everywhere(within_warp), *barrier, *(self._once(others) if warps > 1 else ())
        return body, [total.own for total in totals]

    def _by_halves(self, totals: Sequence[Total], barrier: n.Body) -> tuple[n.Body, list[n.Expr]]:
        """The join for a block of any size. Positions beyond the arrays' length first take turns to add to them."""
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

        body = *self.everywhere(stored), *barrier
        if is_crowded:
            has_more = below(build.variable(first), self._threads)
            body += (rounds(first, length, has_more, "+", length, self.everywhere(in_turn)),)
        widest = (1 << (length - 1).bit_length()) // 2
        body += (rounds(half, widest, below(build.ZERO, build.variable(half)), "/", 2, self.everywhere(halved)),)
        return body, [slot(build.ZERO) for _, slot in rows]
