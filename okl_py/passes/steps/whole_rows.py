"""On a CPU, runs a nest that was tiled for a GPU in long rows, and so in the order of memory.

    for each tile_y, tile_x (@outer)
      for each y (@inner)
        for each x (@inner) work;

becomes

    for each tile_y, and every 128th tile_x (@outer)
      for each y (@inner)
        for that tile_x and the next 127
          for each x (@inner) work;

A tile of 32 x 8 takes a few lines of the cache from each of eight rows, which no prefetcher follows. It is legal since
tiles are independent, and so are the positions of a tile that is one nest of `@inner` loops with no data of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from okl_py.analysis.formulas import is_formula
from okl_py.diagnostics import Declined
from okl_py.passes.positions import at_positions
from okl_py.passes.steps.step import Step
from okl_py.plan import Remark, Schedule, Variant
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.loops import MOST_SHORT_TRIPS
from okl_py.tree.types import INT, LONG

_ROW_POSITIONS = 4096
"""Rows are cut at this length, so that a wide and shallow grid still has work for many threads."""


class WholeRows(Step[int]):
    """The setting is the count of tiles that a row takes."""

    name = "whole_rows"

    def candidates(self) -> Sequence[int]:
        site = self.site
        self.require_optimisation()
        if site.target.threads:
            raise Declined("it is for the CPU modes")
        width, *others = self.constant_block()
        if max(others) == 1 or site.plan.tiles[0].value == 1 or not 1 < width < _ROW_POSITIONS // 2:
            raise Declined("its tiles have one row each, or whole ones")
        counted = site.facts.definitions.counted
        for loop in (each for each in walk.statements(site.variant.body) if isinstance(each, n.Loop)):
            values = counted[loop].values if loop in counted else None
            if values is None or values[MOST_SHORT_TRIPS:]:
                raise Declined(f"the rows of a tile may share what the loop at {loop.span.position} loads")
        return [_ROW_POSITIONS // width]

    def check(self, setting: int) -> None:
        site = self.site
        self.require_structure()
        if site.plan.schedule != Schedule() or site.plan.groups or site.variant.follows or site.variant.epilogue:
            raise Declined("its tiles are dealt out in an order of their own")
        if site.facts.opaque_code or any(isinstance(node, n.Barrier) for node in site.facts.notable):
            raise Declined("its @inner iterations may exchange data")
        if not self._goes_along_rows():
            raise Declined("some access does not run on along a row, from one tile into the next")

    def _goes_along_rows(self) -> bool:
        """Whether each access moves by a constant along a row, if that can be told, and on into the next tile."""
        facts, algebra = self.site.facts, self.site.facts.algebra()
        numbers = {level: n.Symbol(level.value, INT) for level in n.Level}
        for loop in (each for each in walk.parallel_loops([self.site.loop]) if each.axis == 0):
            algebra.define_iterator(loop, algebra.term(numbers[loop.level]))
        indices = (each.at.index for each in facts.accesses if each.cell.is_memory and isinstance(each.at, n.Index))
        for form in (algebra.multiplied_out(algebra.of(index)) for index in indices):
            by_position, by_tile = (algebra.derivative(form, numbers[each]) for each in (n.Level.INNER, n.Level.OUTER))
            if not (by_position and by_tile):
                continue
            if by_position.value is None or by_tile.value != by_position.value * self.constant_block()[0]:
                return False
        return True

    def rewrite(self, setting: int) -> tuple[Variant, Remark]:
        site, across = self.site, walk.parallel_loops([self.site.loop], n.Level.OUTER)[-1]
        if across.axis != 0:
            raise Declined("its innermost @outer loop is not that of axis 0")
        strips = loops.over(n.Level.OUTER, 0, "first_tile", site.plan.tiles[0], (), across.span)
        first, tile = build.variable(strips.iterator), n.Symbol("tile", strips.iterator.type)
        end = build.extreme("min", build.add(build.converted(first, LONG), build.literal(setting)), site.plan.tiles[0])

        def along_the_row(body: n.Body) -> n.Body:
            one = at_positions(site.plan, (walk.with_body(across, body),), n.Level.OUTER, {0: build.variable(tile)})
            return (replace(build.counted(tile, end, one, across.span), init=(n.Declare(across.span, tile, first),)),)

        is_first = build.binary("==", build.binary("%", first, build.literal(setting)), build.ZERO)
        outside, inside = self._split(across.body, {across.iterator})
        if not outside:
            raise Declined("no @inner loop is around its rows")
        body = along_the_row(inside)
        for loop in reversed(outside):
            body = (replace(loop, body=body),) if isinstance(loop, n.ParallelLoop) else (loop, *body)
        new = replace(strips, body=build.when(is_first, body, across.span))
        variant = site.with_body(*walk.rewrite_body(site.variant.body, walk.replacing({across: new})))
        return variant, Remark(self.name, True, f"each row runs on through {setting} tiles")

    def _split(self, body: n.Body, moving: set[n.Symbol]) -> tuple[n.Body, n.Body]:
        """The definitions and the loops that do not depend on the tile along x, from the outermost, and the rest."""
        *before, last = body or (None,)
        if not (isinstance(last, n.ParallelLoop) and last.axis != 0):
            return (), body
        common, own = list[n.Stmt](), list[n.Stmt]()
        for each in before:
            is_plain = isinstance(each, n.Declare) and self.site.facts.definitions.value_of(each.symbol)
            if not (isinstance(each, n.Declare) and is_plain and each.init and is_formula(self.site.facts, each.init)):
                raise Declined(f"a tile has data or work of its own, at {each.span.position}")
            (common if moving.isdisjoint(walk.symbols_in(each)) else own).append(each)
            moving = moving | walk.declared_in(own)
        header = [*walk.expressions(last)]
        if not moving.isdisjoint(walk.symbols_in(*header)) or walk.jumps_out(last.body, n.Continue):
            raise Declined("its tiles differ in their rows")
        outside, inside = self._split(last.body, moving)
        return (*common, last, *outside), (*own, *inside)
