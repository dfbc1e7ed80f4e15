"""Joins the totals of a block's positions into one, by folding them to 256, to 16 and to one (see folding.py).

    @shared double partials[128];
    for (t = 0; t < 128; ++t; @inner) partials[t] = partial;
    @barrier;
    for (t = 0; t < 16; ++t; @inner) partials[t] = partials[t] + partials[t + 16] + ... + partials[t + 112];
    @barrier;
    the first position delivers partials[0] + partials[1] + ... + partials[15];

A block that runs as loops makes the same folds, so the order follows from the size of the block alone. Nothing here
counts on warps, and so a step may put any number of tiles side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from okl_py.passes.compilation import Site
from okl_py.passes.reduce.folding import (
    BLOCK_WIDTH,
    LAST_WIDTH,
    Row,
    fold_in_loops,
    fold_one,
    fold_one_in_place,
    shortened,
)
from okl_py.passes.reduce.totals import Total
from okl_py.tree import build, loops, updates
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, Array, Space

MOST_SHARED_BYTES = 4096
"""The most that the arrays of one join take together. Totals that need more take turns."""

Delivery = Callable[[Total, n.Expr], n.Body]
"""Is given a total and the block's value for it, and returns the code that puts that value where it belongs."""
_Join = tuple[n.Body, n.Body, list[n.Expr]]
"""The code for the whole block, the code for its first position, and the values that this position then has."""


def most_shared_bytes(totals: Sequence[Total]) -> int:
    """A bound on the `@shared` memory that a block of threads takes to join some totals."""
    return min(BLOCK_WIDTH * sum(total.type.size for total in totals), MOST_SHARED_BYTES)


class BlockJoin:
    """Writes the joins of one variant, which all use the same arrays in `@shared` memory."""

    def __init__(self, site: Site, arrays: Sequence[n.Symbol] = ()) -> None:
        """`arrays` are those of earlier joins, which this object is to declare and may use again."""
        self._site, self._span = site, site.plan.span
        self._axes = loops.inner_axes(site.variant.body)
        self._positions = build.folded(build.converted(build.product(*site.plan.extents), INT))
        most = site.plan.most_threads or BLOCK_WIDTH + 1
        self._length, self._is_crowded = min(most, BLOCK_WIDTH), most > BLOCK_WIDTH
        self.arrays = tuple(arrays)

    def declarations(self) -> n.Body:
        return tuple(n.Declare(self._span, symbol) for symbol in self.arrays)

    def joined(self, totals: Sequence[Total], deliver: Delivery, *fences: Space) -> n.Body:
        """Join the totals, and let the first position deliver them once it sees the block's writes to `fences`."""
        body: n.Body = ()
        for turn in self._turns(totals):
            rows = self._rows([total for total in turn if total.is_spread])
            if rows and self._site.runs_threads:
                together, first, values = self._by_threads(rows, fences)
            else:
                together, first, values = self._in_loops(rows) if rows else ((), (), [])
                together += self.barrier(*fences) if fences or self._site.target.instrumented else ()
            joined = dict(zip((row.total for row in rows), values, strict=True))
            results = [statement for total in turn for statement in deliver(total, joined.get(total, total.own))]
            body += *(self.barrier() if body else ()), *together, *self._once(*first, *results)
        return body

    def _turns(self, totals: Sequence[Total]) -> list[Sequence[Total]]:
        """The totals, in lists whose arrays fit `MOST_SHARED_BYTES`."""
        at_once = MOST_SHARED_BYTES // (self._length * max(total.type.size for total in totals))
        at_once = at_once if any(total.is_spread for total in totals) else len(totals)
        return [totals[first : first + at_once] for first in range(0, len(totals), at_once)]

    def _once(self, *body: n.Stmt) -> n.Body:
        return loops.at_first_position(body, self._axes, self._span) if self._axes else (n.Block(self._span, body),)

    def barrier(self, *fences: Space) -> n.Body:
        reason = "the positions of the block join their parts of a reduction"
        barrier = n.Barrier(self._span, "block", frozenset({Space.SHARED, *fences}), reason)
        return (barrier,) if self._site.runs_threads or self._site.target.instrumented else ()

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

    def _rows(self, totals: Sequence[Total]) -> list[Row]:
        """An array in `@shared` memory for each total. The Check mode gets a plain one, which it does not watch."""
        storage = n.Storage.LOCAL if self._site.target.instrumented else n.Storage.SHARED
        unused, rows = list(self.arrays), []
        for total in totals:
            type = Array(total.type, self._length)
            if symbol := next((array for array in unused if array.type == type), None):
                unused.remove(symbol)
            else:
                symbol = n.Symbol("partials", type, storage=storage)
                self.arrays += (symbol,)
            rows.append(Row(total, partial(build.index, build.variable(symbol))))
        return rows

    def _stored(self, rows: Sequence[Row], lane: n.Expr, otherwise: n.Body = ()) -> n.Body:
        """A position puts its totals into the arrays if they have an item for it, and else runs `otherwise`."""
        stores = tuple(build.assign(row.at(lane), row.total.own) for row in rows)
        has_item = build.binary("<", lane, build.literal(BLOCK_WIDTH))
        return (n.If(self._span, has_item, stores, otherwise),) if self._is_crowded else stores

    def _in_loops(self, rows: Sequence[Row]) -> _Join:
        def stored(lane: n.Expr) -> n.Body:
            # An update that is still atomic keeps the positions in their order, and out of the lanes of a vector.
            item = build.binary("%", lane, build.literal(BLOCK_WIDTH))
            return self._stored(rows, lane, tuple(row.total.update(row.at(item), row.total.own) for row in rows))

        # GCC vectorises a short sum by itself, but would branch for each choice of a least or a greatest.
        chooses = not self._site.target.threads and any(row.total.op in updates.CHOICES for row in rows)
        count, pragmas = shortened(self._positions, BLOCK_WIDTH), ["omp simd"] if chooses else []
        return self.everywhere(stored), *fold_in_loops(rows, count, [LAST_WIDTH], *pragmas)

    def _by_threads(self, rows: Sequence[Row], fences: Sequence[Space]) -> _Join:
        count = shortened(self._positions, BLOCK_WIDTH)

        def folded(lane: n.Expr) -> n.Body:
            has_item = build.binary("<", lane, build.literal(LAST_WIDTH))
            return build.when(has_item, fold_one_in_place(rows, count, LAST_WIDTH, lane))

        body = *self.everywhere(partial(self._stored, rows)), *self.barrier(*fences)
        if self._is_crowded:
            body += (self._in_turns(rows),)
        if self._length > LAST_WIDTH:
            body += *self.everywhere(folded), *self.barrier()
        return body, *fold_one(rows, shortened(self._positions, LAST_WIDTH), 1, build.ZERO)

    def _in_turns(self, rows: Sequence[Row]) -> n.Stmt:
        """The first fold: the threads beyond the arrays' length take turns to add to them."""
        start, size = n.Symbol("first", INT), build.literal(BLOCK_WIDTH)
        first = build.variable(start)

        def in_turn(lane: n.Expr) -> n.Body:
            at = build.subtract(lane, first)
            joins = tuple(row.total.join(row.at(at), row.total.own) for row in rows)
            return build.when(build.all_of(build.binary(">=", at, build.ZERO), build.binary("<", at, size)), joins)

        test, step = build.binary("<", first, self._positions), n.Assign(self._span, INT, None, "+", first, size)
        work = *self.everywhere(in_turn), *self.barrier()
        return n.Loop(self._span, (n.Declare(self._span, start, size),), test, step, work)
