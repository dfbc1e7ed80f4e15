"""Gives each thread several positions of its tile, so that a short row takes one warp, or a part of one.

    @exclusive float v;
    for (t = 0; t < 256; ++t; @inner) v = s[255 - t];
    @barrier;
    for (t = 0; t < 256; ++t; @inner) s[t] += v;

becomes, with `positions: 8` and `t` standing for `thread + 32 * part`,

    @exclusive float v[8];
    for (thread = 0; thread < 32; ++thread; @inner)
      for (part = 0; part < 8; ++part) v[part] = s[255 - t];
    @barrier("warp");
    for (thread = 0; thread < 32; ++thread; @inner)
      for (part = 0; part < 8; ++part) s[t] += v[part];

It is legal because the positions of one `@inner` loop are independent, and no barrier is inside such a loop. Each
position keeps its own copy of every variable that may differ, and the order of its own statements (see
grouping/interleave.py). A reduction's totals and its join are ordinary code by now, so they keep their order too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from okl_py.analysis.bounds import Bounds
from okl_py.analysis.uniformity import Uniformity, along
from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.grouping.early_loads import EarlyLoads
from okl_py.passes.grouping.groups import Group
from okl_py.passes.grouping.interleave import Interleaving
from okl_py.passes.positions import replace_loops
from okl_py.passes.reduce.folding import BLOCK_WIDTH, LAST_WIDTH
from okl_py.passes.steps.grouping_step import GroupingStep
from okl_py.passes.steps.pack import Pack
from okl_py.passes.steps.positions.joins import with_folds_in_registers
from okl_py.passes.steps.positions.strides import Strides
from okl_py.passes.steps.step import Proposal
from okl_py.passes.steps.unroll import rolled
from okl_py.plan import Remark, Variant
from okl_py.shapes import describe
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.simplify import simplify
from okl_py.tree.types import CONST, INT

_MOST_POSITIONS = 64
_MOST_PROPOSED_POSITIONS = 32
_MOST_PRIVATE_BYTES = 512
"""The search lets the copies of the `@exclusive` data take so much, which is half of a thread's registers."""
_PACKED_THREADS = 128
"""A tile of one warp or less is packed to this size, since a multiprocessor holds more warps than blocks."""


class Positions(GroupingStep[int]):
    """The setting is the number of positions that a thread takes."""

    name = "positions"
    off = 1
    is_modelled = False

    def wanted(self) -> int | None:
        return self.site.options.positions or None

    def choices(self) -> Sequence[int]:
        """What pays depends on the length of a row, which the model does not know. The step has `proposals` instead."""
        raise Declined("only timing could tell whether it gains")

    def proposals(self) -> Sequence[Proposal]:
        """For a row of positions that work together: the fewest threads for short rows, and more for longer ones."""
        site, (row, *others) = self.site, self.constant_block()
        if math.prod(others) > 1 or not walk.holds_barrier(site.loop):
            return ()
        warp, folds_in_registers = site.target.machine.warp_threads, site.plan.join_arrays and row <= BLOCK_WIDTH
        fewest = min(LAST_WIDTH, row // 8) if folds_in_registers else warp
        own = {s.symbol for s in walk.statements([site.loop]) if isinstance(s, n.Declare) and s.axes is not None}
        private_bytes, found = sum(symbol.type.size for symbol in own), []
        for parts in range(min(_MOST_PROPOSED_POSITIONS, row // max(fewest, 1)), 1, -1):
            threads, left = divmod(row, parts)
            if not left and threads.bit_count() == 1 and parts * private_bytes <= _MOST_PRIVATE_BYTES:
                pack = _PACKED_THREADS // threads if threads <= warp else 1
                found.append(Proposal({self.name: parts, Pack.name: pack}))
        return found

    def check(self, setting: int) -> None:
        site = self.site
        self.require_threads()
        if setting > min(_MOST_POSITIONS, longest := self.constant_block()[self._axis]):
            raise Declined(f"a thread can take at most {min(_MOST_POSITIONS, longest)} of its positions")
        super().check(setting)
        if self.may_count_on_warps():
            raise Declined("it orders its threads itself, and may count on which of them share a warp")
        if walk.holds_barrier(*walk.parallel_loops([site.loop], n.Level.INNER)):
            raise Declined("it has a barrier inside an @inner loop")
        self.require_no_openmp()

    @property
    def _axis(self) -> int:
        """The slowest axis of the block is shortened, so that neighbouring threads keep neighbouring positions."""
        return max((axis for axis, size in enumerate(self.constant_block()) if size > 1), default=0)

    def rewrite(self, setting: int) -> tuple[Variant, Remark]:
        site, axis, written = self.site, self._axis, self.constant_block()
        threads = -(-written[axis] // setting)
        parts = -(-written[axis] // threads)
        block = tuple(threads if at == axis else size for at, size in enumerate(written))
        plan = replace(site.plan, block=block, extents=tuple(map(build.literal, block)))
        variant = replace(site.variant, plan=plan, body=_Split(site, axis, threads, parts).body())
        variant = with_folds_in_registers(site.at(variant), parts)
        about = f"each thread takes {parts} positions, so a tile has {describe(block)} threads"
        machine = site.target.architecture if site.target.has_warp_barriers else None
        if machine and machine.warp_threads % math.prod(block) == 0 and walk.holds_barrier(site.loop):
            variant = replace(variant, body=walk.map_statements(variant.body, _for_one_warp))
            about += ", which wait only for their warp"
        return variant, Remark(self.name, True, about)


def _for_one_warp(statement: n.Stmt) -> n.Body:
    """The tile's threads divide a warp, so they share one however many tiles are then packed side by side."""
    if isinstance(statement, n.Barrier):
        return (replace(statement, scope="warp", reason=statement.reason or "the source has a barrier here"),)
    return (statement,)


class _Split:
    """Writes each position on one axis as `thread + threads * part`, and interleaves the parts.

    Until the end no loop declares `thread`, so that to the analyses only `part` differs along the axis.
    """

    def __init__(self, site: Site, axis: int, threads: int, parts: int) -> None:
        self._site, self._axis, self._threads, self._parts = site, axis, threads, parts
        self._thread = n.Symbol("thread", INT, CONST, range=(0, threads - 1))
        self._part = n.Symbol("part", INT, CONST, range=(0, parts - 1))
        self._loop = loops.over(n.Level.INNER, axis, "", build.literal(threads), (), site.plan.span)

    def body(self) -> n.Body:
        site = self._at(replace_loops(self._site.variant.body, n.Level.INNER, self._over_threads))
        site = self._at(Strides(site.facts, self._part, self._parts, self._differs(site)).body(site.variant.body))
        loads = EarlyLoads(site.facts, self._differs(site))
        site = self._at(loads.body(site.variant.body))
        body = _Parts(site, self._axis, self._part, self._parts, loads.values).body(site.variant.body)
        return walk.map_statements(body, self._with_iterator)

    def _at(self, body: n.Body) -> Site:
        return self._site.at(replace(self._site.variant, body=body))

    def _differs(self, site: Site) -> Callable[[n.Stmt | n.Expr], int]:
        """The test of whether a statement or an expression may differ between the positions of a thread."""
        facts, flag = site.facts, along(n.Level.INNER, self._axis)
        found = Uniformity(facts.body, facts.frame, facts.definitions, {self._part: flag})
        return lambda node: flag & (found.of(node) if isinstance(node, n.Stmt) else found.of_expression(node))

    def _over_threads(self, loop: n.ParallelLoop, body: n.Body) -> n.Body:
        if loop.axis != self._axis:
            return (walk.with_body(loop, body),)
        site, extent = self._site, self._site.plan.extents[self._axis]
        offset = build.multiply(build.literal(self._threads), build.variable(self._part))
        position = build.add(build.variable(self._thread), offset)
        count = extent if site.plan.is_filled_by(loop) else loop.count
        ends = [end for end in (count, loop.limit) if end and (end.value or 0) < self._threads * self._parts]
        body = loops.run_once(body, loop.span)
        if loops.has_visible_iterator(loop):
            is_plain = (loop.start.value, loop.step.value, loop.iterator.type) == (0, 1, INT)
            if is_plain and not site.facts.is_addressed(loop.iterator):
                body = walk.rewrite_body(body, walk.substituting({loop.iterator: position}))
            else:
                body = loops.declare_iterator(loop, walk.copy(position)), *body
        exists = build.all_of(*(build.binary("<", walk.copy(position), end) for end in ends))
        return (replace(self._loop, span=loop.span, body=build.when(exists, body, loop.span)),)

    def _with_iterator(self, statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.ParallelLoop) and statement.iterator is self._loop.iterator:
            return (replace(statement, iterator=self._thread),)
        return (statement,)


class _Parts(Interleaving):
    """The interleaving of a thread's positions."""

    level = n.Level.INNER

    def __init__(self, site: Site, axis: int, part: n.Symbol, parts: int, loaded: set[n.Symbol]) -> None:
        super().__init__(site, {axis: Group(build.ZERO, parts)}, {axis: part}, (), rolled, loaded)
        self._axis, self._part, self._bounds = axis, part, Bounds(site.facts, site.plan.extents)

    def _statement(self, statement: n.Stmt, uses: dict[n.Symbol, n.Expr]) -> n.Body:
        if not self._axes(statement):
            return super()._statement(statement, uses)
        if walk.holds_barrier(statement) or self._axis in loops.inner_axes((statement,)):
            raise Declined(f"its positions may part ways at {statement.span.position}")
        if isinstance(statement, n.If) and statement.body and self._does_nothing_unless_taken(statement):
            known = self._bounds.at(statement.body[0])
            last = self._bounds.of_term(self._bounds.algebra.term(self._part), known)[1]
            if last + 1 < self._factors[self._axis]:
                return self._for_the_first(last + 1, statement, uses)
        return super()._statement(statement, uses)

    def _does_nothing_unless_taken(self, branch: n.If) -> bool:
        """A test such as `count++ < 3 && t < 16` has its effect even at the positions that fail it."""
        return not branch.otherwise and not any(access.writes for access in self._frame.accesses(branch))

    def _for_the_first(self, parts: int, branch: n.If, uses: Mapping[n.Symbol, n.Expr]) -> n.Body:
        """A branch that only a thread's first few positions can take, as that of `t < 16`."""
        counter, branch = self._copies[self._axis], walk.rewrite(branch, walk.substituting(uses))
        if parts > 1:
            return (build.counted(counter, build.literal(parts), (branch,), branch.span, "unroll"),)
        return simplify((branch,), {counter: build.ZERO})
