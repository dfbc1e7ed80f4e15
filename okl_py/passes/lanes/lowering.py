"""Writes the loops over a tile's positions as loops over explicit vectors, in a variant whose plan asks for that.

    for (x = 0; x < 35; ++x) work(x);

becomes, with vectors of 8 lanes,

    for (x = 0; x < 32; x += 8) work(x to x + 7);
    for (x = 32; x < 35; x += 4) work(x to x + 2, in 4 lanes);

A row whose length is not constant ends with single positions instead. widening.py and blocking.py write the work, and
say why that is legal.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from okl_py.analysis.facts import Facts
from okl_py.machine.processor import LINE_BYTES
from okl_py.passes.compilation import Site
from okl_py.passes.lanes import rows, sums
from okl_py.passes.lanes.blocking import Blocking, Direction
from okl_py.passes.lanes.cleaning import cleaned
from okl_py.passes.lanes.panels import Panels
from okl_py.passes.lanes.rows import Axis, Rows, Stretch
from okl_py.passes.lanes.strides import Strides
from okl_py.passes.lanes.sums import Copies, Sums
from okl_py.passes.lanes.widening import Widening
from okl_py.plan import Variant
from okl_py.tree import build, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, Array, Lanes, Pointer

_NARROWEST_BYTES = 16
_FEWEST_USES_OF_A_PANEL = 4


def lower_to_lanes(site: Site) -> Variant:
    if not site.plan.vector_bits:
        return site.variant

    def visit(statement: n.Stmt) -> n.Body:
        if found := rows.read(site.facts, statement):
            return _in_vectors(site, found, _unwritten(site.facts, statement)) or (statement,)
        return (walk.map_bodies(statement, lambda body: walk.flat_map(body, visit)),)

    return site.with_body(*_with_aligned_arrays(walk.flat_map(site.variant.body, visit), site.variant.body))


def _with_aligned_arrays(body: n.Body, source: n.Body) -> n.Body:
    """Each of the tile's own arrays begins a line of the cache, so that no vector in its first row straddles two."""
    large = [s for s in walk.declared_in(source) if isinstance(s.type, Array) and s.type.size >= 2 * LINE_BYTES]
    aligned = {symbol: replace(symbol, alignment=max(symbol.alignment, LINE_BYTES)) for symbol in large}

    def visit(statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.Declare) and statement.symbol in aligned:
            return (replace(statement, symbol=aligned[statement.symbol]),)
        return (statement,)

    uses = walk.substituting({symbol: build.variable(new) for symbol, new in aligned.items()})
    return walk.map_statements(walk.rewrite_body(body, uses), visit)


def _in_vectors(site: Site, found: Rows, unwritten: set[n.Symbol]) -> n.Body | None:
    """It is None if no stretch of the rows would gain."""
    found = found._replace(body=cleaned(found.body, unwritten))
    facts = site.facts.host.of_nest((build.counted(found.along.counter, found.along.count, found.body),))
    parts = [_Part(site, found, stretch, unwritten) for stretch in rows.stretches(facts, found)]
    if not any(part.gains for part in parts):
        return None
    row_by_row = [statement for part in parts if not part.has_sums for statement in part.one_row()]
    in_blocks = [statement for part in parts if part.has_sums for statement in part.in_blocks()]
    return *_over(found.around, tuple(row_by_row)), *in_blocks


class _Span(NamedTuple):
    """Positions that run in vectors of one width. They run singly if it has one lane."""

    first: n.Expr
    end: n.Expr
    lanes: int
    used: int

    @property
    def vectors(self) -> int | None:
        length = None if self.first.value is None or self.end.value is None else self.end.value - self.first.value
        return None if length is None else int(length) // self.used


class _Part:
    """One stretch of the rows."""

    def __init__(self, site: Site, found: Rows, stretch: Stretch, unwritten: set[n.Symbol]) -> None:
        self._unit, self._rows, self._stretch = site.target.vector_unit, found, stretch
        self._unwritten = unwritten
        self._counter, self._body = found.along.counter, stretch.body
        self._strides = Strides(self._body, self._counter)
        reals = [node for node in walk.walk(*self._body) if isinstance(node, n.Expr) and node.type.is_float]
        sizes = [node.type.size for node in reals if self._strides.of(node) is None] or [LINE_BYTES]
        self._lanes, self._fewest_lanes = site.plan.vector_bits // 8 // max(sizes), _NARROWEST_BYTES // max(sizes)
        self._sums = Sums(self._body, self._strides)
        is_long_enough = ranges.of(stretch.end)[1] - stretch.first > 1 and self._lanes > 1
        self.has_sums = is_long_enough and bool(self._sums.loops)
        self.gains = self.has_sums or (is_long_enough and _gains(self._widened(self._lanes, self._lanes)))

    def _widened(self, lanes: int, used: int) -> n.Body:
        body = Widening(self._body, self._strides, lanes, used).body() if lanes > 1 else self._body
        return self._sums.with_pragmas(body)

    def _spans(self) -> Iterator[_Span]:
        first, end, lanes = build.literal(self._stretch.first), self._stretch.end, self._lanes
        if not self.gains:
            yield _Span(first, end, 1, 1)
        elif end.value is None:
            lanes = max(min(lanes, _power_of_two(ranges.of(end)[1] + 1) // 2), self._fewest_lanes)
            yield _Span(first, whole := _rounded_down(end, lanes), lanes, lanes)
            yield _Span(whole, end, 1, 1)
        else:
            left = (int(end.value) - self._stretch.first) % lanes
            if (whole := build.subtract(end, build.literal(left))).value != first.value:
                yield _Span(first, whole, lanes, lanes)
            if left:
                is_single = left == 1 and not self.has_sums
                yield _Span(whole, end, 1 if is_single else max(_power_of_two(left), self._fewest_lanes), left)

    def one_row(self) -> n.Body:
        spans = self._spans()
        return tuple(_loop(self._counter, s.first, s.end, s.used, self._widened(s.lanes, s.used)) for s in spans)

    def in_blocks(self) -> Iterator[n.Stmt]:
        for span in self._spans():
            if span.lanes == 1:
                yield from _over(
                    self._rows.around, (_loop(self._counter, span.first, span.end, 1, self._widened(1, 1)),)
                )
                continue
            axis, copies = self._best_copies(span)
            if span.vectors is None and copies.vectors > 1:
                whole = _rounded_down(span.end, span.used * copies.vectors)
                yield self._blocked(span._replace(end=whole), axis, copies)
                span, copies = span._replace(first=whole), copies._replace(vectors=1)
            yield self._blocked(span, axis, copies)

    def _best_copies(self, span: _Span) -> tuple[Axis | None, Copies]:
        """The copies that cost least, with the axis along which their rows lie."""
        most_vectors, costs = ranges.of(span.end)[1] // span.used, dict[tuple[Axis | None, Copies], float]()
        for axis in (None, *self._rows.around):
            across, count = Strides(self._body, axis.counter) if axis else None, axis.count if axis else build.ONE
            for copies in sums.choices(span.vectors, None if count.value is None else int(count.value)):
                if copies.vectors <= max(most_vectors, 1) and copies.rows <= max(ranges.of(count)[1], 1):
                    costs[axis, copies] = self._sums.cost(copies, across, self._unit, span.lanes)
        return min(costs, key=costs.__getitem__)

    def _blocked(self, span: _Span, axis: Axis | None, copies: Copies) -> n.Stmt:
        """The rows are innermost, so that what they share stays in the cache."""
        along = Direction.along(self._counter, copies.vectors, span.used)
        before, widened = self._with_panels(self._widened(span.lanes, span.used), along, copies.rows)

        def block(*directions: Direction) -> n.Body:
            return Blocking(widened, (*directions, along), self._sums.counters).body()

        if axis and copies.rows > 1:
            whole = _rounded_down(axis.count, copies.rows)
            in_step = block(Direction.along(axis.counter, copies.rows))
            body: n.Body = (_loop(axis.counter, build.ZERO, whole, copies.rows, in_step),)
            if axis.count.value is None:
                body += (_loop(axis.counter, whole, axis.count, 1, block()),)
            body = _over([each for each in self._rows.around if each is not axis], body)
        else:
            body = _over(self._rows.around, block())
        return _loop(self._counter, span.first, span.end, span.used * copies.vectors, (*before, *body))

    def _with_panels(self, widened: n.Body, along: Direction, rows_in_step: int) -> tuple[n.Body, n.Body]:
        """The declarations of panels and the body that uses them, if there are rows enough to repay the copying."""
        most_rows = math.prod(ranges.of(each.count)[1] for each in self._rows.around)
        if most_rows < _FEWEST_USES_OF_A_PANEL * rows_in_step:
            return (), widened
        slot = build.variable(along.number) if along.copies > 1 else build.ZERO
        panels = Panels(widened, {each.counter for each in self._rows.around}, self._unwritten, slot, along.copies)
        body = panels.body(widened, self._sums.counters)
        return tuple(panels.declarations), body


def _unwritten(facts: Facts, loop: n.Stmt) -> set[n.Symbol]:
    """The arrays, and the pointers to memory, from outside a loop whose elements it leaves as they are."""
    written = {access.cell for access in facts.frame.within([loop]) if access.writes}
    outside = walk.symbols_in(loop).keys() - walk.declared_in([loop])
    arrays = (symbol for symbol in outside if isinstance(symbol.type, Pointer | Array))
    cells = {symbol: [cell for cell, _ in facts.frame.targets(build.variable(symbol))] for symbol in arrays}
    return {symbol for symbol, own in cells.items() if not any(a.may_alias(b) for a in own for b in written)}


def _gains(widened: n.Body) -> bool:
    """Whether more is done on whole vectors than it takes to fill their lanes and to empty them."""
    nodes = [node for node in walk.walk(*widened) if isinstance(node, n.Binary | n.Builtin | n.Assign)]
    by_lane = sum(isinstance(node, n.Builtin) and node.name in ("lanes_each", "lane") for node in nodes)
    return sum(isinstance(node.type, Lanes) for node in nodes) > 2 * by_lane


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _rounded_down(count: n.Expr, multiple: int) -> n.Expr:
    """A count that is negative stays so, or becomes zero."""
    return build.subtract(count, build.folded(build.binary("%", walk.copy(count), build.literal(multiple))))


def _loop(counter: n.Symbol, first: n.Expr, end: n.Expr, step: int, body: n.Body) -> n.Stmt:
    if first.value is not None and end.value == first.value + step:
        return n.Block(end.span, (n.Declare(end.span, counter, first, final=True), *body))
    loop = build.counted(counter, end, body, body[0].span if body else end.span, "unroll 1")
    advance = n.Assign(loop.span, INT, None, "+", build.variable(counter), build.literal(step))
    return replace(loop, init=(n.Declare(loop.span, counter, first),), step=advance if step > 1 else loop.step)


def _over(axes: list[Axis] | tuple[Axis, ...], body: n.Body) -> n.Body:
    for axis in reversed(axes if body else ()):
        body = (_loop(axis.counter, build.ZERO, axis.count, 1, body),)
    return body
