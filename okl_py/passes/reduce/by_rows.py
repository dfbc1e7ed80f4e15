"""Gives each position a total for the updates that have one place for its row, and joins the totals of each row.

    for (y = 0; y < 8; ++y; @inner) {
      double sum = 0;
      for (x = 0; x < 32; ++x; @inner) @reduce sum += a[y][x];
      out[y] = sum;
    }

becomes

    @shared double partials[256];
    for (y = 0; y < 8; ++y; @inner) {
      double sum = 0;
      @exclusive double partial = 0;
      for (x = 0; x < 32; ++x; @inner) partial += a[y][x];
      for (x = 0; x < 32; ++x; @inner) partials[32 * y + x] = partial;
      for (x = 0; x < 16; ++x; @inner) partials[32 * y + x] += partials[32 * y + x + 16];
      sum += partials[32 * y] + ... + partials[32 * y + 15];
      out[y] = sum;
    }

A row is folded just as joining.py folds a block, and nothing counts on warps, so a row may have any length. The result
is ordinary nested `@inner` loops, to which the next passes add the barriers. Each thread of a row has its own copy of
a plain variable such as `sum`, so all make the last fold. A place in memory is updated by the row's first position.

A block that runs as loops finishes one row before the next, so a plain array serves all its rows in turn.

It is legal because normalize/reductions.py has marked only updates whose place nothing else uses in their scope.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from okl_py.analysis.reductions import UpdatePlaces
from okl_py.analysis.rows import inner_loops_around, place_at
from okl_py.diagnostics import NOWHERE
from okl_py.passes.compilation import Site
from okl_py.passes.one_thread import without_emulated_threads
from okl_py.passes.reduce.finding import gathered
from okl_py.passes.reduce.folding import BLOCK_WIDTH, Row, shortened
from okl_py.passes.reduce.joining import MOST_SHARED_BYTES, BlockJoin
from okl_py.passes.reduce.totals import Total, accumulating, declarations
from okl_py.plan import Nest, Remark, Variant
from okl_py.shapes import PORTABLE_BLOCK_THREADS
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, Array, Space, Type


def row_updates(site: Site) -> list[n.Atomic]:
    return [node for node in site.facts.definitions.notable if isinstance(node, n.Atomic) and node.row_axes]


def reduce_by_rows(site: Site) -> Nest:
    if not (found := row_updates(site)):
        return site.nest
    site = site.at(without_emulated_threads(site))
    remark = Remark("reduce_rows", True, "each row of the block joins its totals", tuple(each.span for each in found))
    return replace(site.nest, variants=(_Rewriter(site).variant(),), remarks=(*site.nest.remarks, remark))


class _Rewriter:
    def __init__(self, site: Site) -> None:
        self._site, self._places = site, UpdatePlaces(site.facts, site.loop, site.plan.extents)
        self._scopes: dict[n.Stmt, dict[tuple[tuple[int, ...], tuple[int, ...]], list[n.Atomic]]] = {}
        """For each scope, its updates by the axes that their rows run along, and by the scope's other axes."""
        for update in (update for update in self._places.updates if update.row_axes):
            around = inner_loops_around(self._places, update)
            scope, *inside = around[next(at for at, loop in enumerate(around) if loop.axis in update.row_axes) :]
            others = sorted(loop.axis or 0 for loop in inside if loop.axis not in update.row_axes)
            # A loop without an iterator only gives one position to code that the source has outside it.
            named = tuple(axis for axis in others if any(loop.axis == axis and loop.iterator.name for loop in inside))
            self._scopes.setdefault(scope, {}).setdefault((update.row_axes, named), []).append(update)
        self._around_a_scope = {statement for scope in self._scopes for statement in self._places.around[scope]}
        self._arrays: list[n.Symbol] = []
        self._filling = set(site.plan.filling)

    def variant(self) -> Variant:
        site = self._site
        nest = walk.with_body(site.loop, self._body(site.loop.body, {}, []))
        shared = tuple(n.Declare(nest.span, array) for array in self._arrays)
        plan = replace(site.plan, filling=frozenset(self._filling))
        if shared and not plan.most_threads and not site.target.block_limit:
            plan = replace(plan, most_positions=PORTABLE_BLOCK_THREADS)
        return replace(site.variant, plan=plan, body=(walk.with_body(nest, (*shared, *nest.body)),))

    def _body(self, body: n.Body, positions: dict[int, n.Expr], totals: list[Total]) -> n.Body:
        """`positions` has those of the `@inner` loops around the body, and `totals` those of the scopes around it."""
        return tuple(self._statement(statement, positions, totals) for statement in body)

    def _statement(self, old: n.Stmt, positions: dict[int, n.Expr], totals: list[Total]) -> n.Stmt:
        joins = [
            _RowJoin(self._site, self._places, old, members, along, across, positions, self._arrays)
            for (along, across), members in self._scopes.get(old, {}).items()
        ]
        own = [total for join in joins for total in join.totals]
        new = self._with_rewritten_body(old, positions, [*totals, *own])
        if not joins:
            return new
        return n.Block(old.span, (*declarations(own), new, *(s for join in joins for s in join.statements())))

    def _with_rewritten_body(self, old: n.Stmt, positions: dict[int, n.Expr], totals: list[Total]) -> n.Stmt:
        if old not in self._around_a_scope:
            return accumulating(old, totals) if totals else old
        if not (isinstance(old, n.ParallelLoop) and old.level is n.Level.INNER):
            new = walk.map_bodies(old, lambda body: self._body(body, positions, totals))
            # The trips of a loop now share the arrays.
            return replace(new, independent=False) if isinstance(new, n.Loop) else new
        loop, definition = self._counting_positions(old)
        inside = {**positions, loop.axis or 0: build.converted(build.variable(loop.iterator), INT)}
        return replace(loop, body=(*definition, *self._body(old.body, inside, totals)))

    def _counting_positions(self, loop: n.ParallelLoop) -> tuple[n.ParallelLoop, n.Body]:
        """The loop with its position as its iterator, and the definition of the old one. Only threads need that."""
        if not self._site.runs_threads or (loop.start.value, loop.step.value) == (0, 1):
            return loop, ()
        position = n.Symbol(f"{loop.iterator.name}_at", INT)
        self._filling |= {position} if loop.iterator in self._filling else set()
        counting = replace(
            loop, iterator=position, start=build.ZERO, step=build.ONE, distance=loop.count, stride=build.ONE
        )
        return counting, (loops.declare_iterator(loop, build.variable(position)),)


class _RowJoin(BlockJoin):
    """The join of the updates of one scope whose rows are the same."""

    def __init__(
        self,
        site: Site,
        places: UpdatePlaces,
        scope: n.Stmt,
        updates: Sequence[n.Atomic],
        along: tuple[int, ...],
        across: tuple[int, ...],
        positions: dict[int, n.Expr],
        shared: list[n.Symbol],
    ) -> None:
        """Rows run `along` some axes. They are told apart by the `positions` outside the scope, and by the axes
        `across` inside it. The join adds the `@shared` arrays that it needs to `shared`, unless they are there."""
        super().__init__(site)
        plan, self._span, self._shared = site.plan, scope.span, shared
        self._axes, self._private = along, list[n.Symbol]()
        self._positions = self._size(along)
        most = self._most(along)
        self._length, self._is_crowded = min(most or BLOCK_WIDTH, BLOCK_WIDTH), not most or most > BLOCK_WIDTH
        self._across = [
            loops.over(n.Level.INNER, a, f"row_{loops.AXES[a]}", self._extent(a), (), plan.span) for a in across
        ]
        within = {loop.axis or 0: build.variable(loop.iterator) for loop in self._across}
        self._row = {**positions, **within}
        self._idle = [axis for axis in loops.inner_axes(site.variant.body) if axis not in (*along, *self._row)]
        """The axes of the block on which the updates have no loop."""
        placed = [(update, place_at(places, update, scope, within)) for update in updates]
        axes = tuple(sorted((*along, *across)))
        self.totals = [Total(site, reduction, row_axes=axes) for reduction in gathered(placed)]
        self._in_memory = {t for t in self.totals if places.space(t.updates[0]) is not Space.PRIVATE}

    def statements(self) -> n.Body:
        body = self.joined(self.totals, self._delivered)
        body = (*(n.Declare(self._span, array) for array in self._private), *body)
        for loop in self._across:
            body = (replace(loop, body=body),)
        return body

    def _delivered(self, total: Total, value: n.Expr) -> n.Body:
        """An update of memory is atomic, since two rows may have the same place."""
        if total not in self._in_memory:
            return total.delivered(value, atomically=False)
        return loops.at_first_position(total.delivered(value, atomically=True), (*self._axes, *self._idle), self._span)

    def _once(self, *body: n.Stmt) -> n.Body:
        """What is left is run by all the threads of a row, unless it is only for memory."""
        placed = (replace(each, span=self._span) if each.span is NOWHERE else each for each in body)
        return (n.Block(self._span, tuple(placed)),)  # A barrier among them is reported at the next one's span.

    def barrier(self, *fences: Space) -> n.Body:
        return ()

    def everywhere(self, work: Callable[[n.Expr], Sequence[n.Stmt]]) -> n.Body:
        return super().everywhere(lambda lane: loops.at_first_position(tuple(work(lane)), self._idle, self._span))

    def _size(self, axes: Sequence[int]) -> n.Expr:
        """The number of positions along some axes."""
        sizes = [self._site.plan.extents[axis] for axis in axes]
        return build.folded(build.converted(sizes[0] if len(sizes) == 1 else build.product(*sizes), INT))

    def _most(self, axes: Sequence[int]) -> int | None:
        """A bound on that number, if there is one."""
        plan = self._site.plan
        if (size := self._size(axes).value) is not None:
            return max(int(size), 1)
        has_each = plan.bound and len(plan.bound) == len(loops.AXES)
        return math.prod(plan.bound[axis] for axis in axes) if plan.bound and has_each else plan.most_threads

    def _turns(self, totals: Sequence[Total]) -> list[Sequence[Total]]:
        at_once = max(MOST_SHARED_BYTES // max(self._array_type(total).size for total in totals), 1)
        return [totals[first : first + at_once] for first in range(0, len(totals), at_once)]

    def _array_type(self, total: Total) -> Type:
        if not self._site.runs_threads:
            return Array(total.type, self._length)
        rows, threads = self._most(list(self._row)), self._most([*self._axes, *self._row]) or PORTABLE_BLOCK_THREADS
        return Array(total.type, min(rows * self._length, threads) if rows else threads)

    def _rows(self, totals: Sequence[Total]) -> list[Row]:
        """The joins of a nest share their arrays, whose barriers the user cannot turn off."""
        has_threads = self._site.runs_threads
        arrays, storage = (self._shared, n.Storage.SHARED) if has_threads else (self._private, n.Storage.LOCAL)
        taken: list[n.Symbol] = []
        for type in map(self._array_type, totals):
            if not (array := next((each for each in arrays if each.type == type and each not in taken), None)):
                arrays.append(array := n.Symbol("partials", type, storage=storage, was_plain=has_threads))
            taken.append(array)
        return [Row(total, partial(self._item, array)) for total, array in zip(totals, taken, strict=True)]

    def _item(self, array: n.Symbol, lane: n.Expr) -> n.Expr:
        """The item for one position of the current row. Neighbouring threads get neighbouring items."""
        if not self._site.runs_threads:
            return build.index(build.variable(array), lane)
        row, axes = build.ZERO, sorted(self._row)
        for axis in reversed(axes):
            before = row if row.value == 0 else build.multiply(self._size([axis]), row)
            row = build.add(before, walk.copy(self._row[axis]))
        if self._axes[0] < axes[0]:
            length = shortened(self._positions, BLOCK_WIDTH) if self._is_crowded else self._positions
            return build.index(build.variable(array), build.add(build.multiply(length, row), lane))
        return build.index(build.variable(array), build.add(build.multiply(self._size(axes), lane), row))
