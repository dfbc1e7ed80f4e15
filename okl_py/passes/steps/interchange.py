"""On a CPU, runs the positions innermost where each strides through memory in an ordinary loop.

Neighbouring positions touch neighbouring elements, which suits a GPU. A processor that runs one position after another
instead takes one element from each cache line.

    for (int t = 0; t < 32; ++t; @inner) {
      float s = 0;
      for (int i = t; i < m; i += 32) s += x[i];
      y[t] = s;
    }

becomes

    @exclusive float s;
    for (int t = 0; t < 32; ++t; @inner) s = 0;
    long first = 0;
    for (; first + 31 < m; first += 32)              // the trips that every position makes
      for (int t = 0; t < 32; ++t; @inner) s += x[first + t];
    for (int t = 0; t < 32; ++t; @inner) {
      for (int i = first + t; i < m; i += 32) s += x[i];
      y[t] = s;
    }

That is legal because the positions are independent, and each still runs its own statements in their order. So every
result keeps its bits. The step declines where the order of the positions could be seen: through output, a lock, or a
plain variable that they share.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from okl_py.analysis.addresses import AddressReader
from okl_py.analysis.conditions import Comparison
from okl_py.analysis.linear import Linear
from okl_py.analysis.points_to import OUTPUT
from okl_py.analysis.scratch import scratch_writes
from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.grouping.flat_loops import instructions
from okl_py.passes.steps.step import Step
from okl_py.plan import Remark, Variant
from okl_py.tree import build, loops, ranges, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import initialisation
from okl_py.tree.types import CONST, INT, LONG, Space, promoted

_MOST_POSITIONS = 4096
_MOST_BYTES_KEPT = 256
"""The limit on the variables that one position keeps from before the ordinary loop."""
_FEWEST_POSITIONS_TO_PAY = 32
"""With fewer positions, a loop that is the same for all of them is left alone."""
_TRIPS_AT_ONCE = 4
"""A position takes this many trips at a time of a loop with a light body."""
_MOST_LIGHT_INSTRUCTIONS = 16
"""A body of so few instructions waits for memory, and gains from reading several rows at a time."""


class Interchange(Step[dict[n.Stmt, n.Stmt]]):
    """The setting gives, for each `@inner` loop that changes, what takes its place."""

    name = "interchange"

    def candidates(self) -> Sequence[dict[n.Stmt, n.Stmt]]:
        site = self.site
        self.require_optimisation()
        if site.target.threads or site.options.interchange is False:
            raise Declined("it is for the CPU modes" if site.target.threads else "it is turned off")
        if (site.plan.most_threads or _MOST_POSITIONS + 1) > _MOST_POSITIONS:
            raise Declined(f"the block is not known to have at most {_MOST_POSITIONS:,} positions")
        found: dict[n.Stmt, n.Stmt] = {}
        for loop in walk.parallel_loops([site.loop], n.Level.INNER):
            if any(map(self._may_pay, walk.statements(loop.body))) and not walk.parallel_loops(loop.body):
                with suppress(Declined):
                    found[loop] = _Interchanger(site, loop).result()
        if not found:
            raise Declined("no @inner iteration strides through memory in a loop of its own")
        return [found]

    def _may_pay(self, statement: n.Stmt) -> bool:
        """Whether a statement is a loop worth analysing. Unless the step is forced, a constant one is not."""
        if not isinstance(statement, n.Loop):
            return False
        header = self.site.facts.definitions.counted.get(statement)
        return header is None or header.values is None or bool(self.site.options.interchange)

    def check(self, setting: dict[n.Stmt, n.Stmt]) -> None:
        """A setting is always legal, since `_Interchanger` has checked each loop in it."""

    def rewrite(self, setting: dict[n.Stmt, n.Stmt]) -> tuple[Variant, Remark]:
        about = "the positions run innermost, so that they go through memory in order"
        remark = Remark(self.name, True, about, tuple(loop.span for loop in setting))
        return self.site.with_body(*walk.rewrite_body(self.site.variant.body, walk.replacing(setting))), remark


class _StridingLoop(NamedTuple):
    """An ordinary loop of the form `for (counter = start + spread * position; counter < end; counter += step) body`."""

    counter: n.Symbol
    start: Linear
    spread: int
    end: Linear
    step: Linear
    body: n.Body


class _Interchanger:
    """Checks and rewrites one innermost `@inner` loop. Any method may decline."""

    def __init__(self, site: Site, loop: n.ParallelLoop) -> None:
        self._site, self._loop, self._facts = site, loop, site.facts
        self._check_independence()
        self._conditions = self._facts.conditions()
        self._algebra = self._conditions.algebra
        self._position = n.Symbol("position", INT)
        self._position_term = self._algebra.term(self._position)
        self._algebra.define_iterator(loop, self._position_term)
        declarations = [s for s in walk.statements(site.variant.body) if isinstance(s, n.Declare)]
        others = {d.symbol for d in declarations if d.axes or d.symbol.storage is not n.Storage.LOCAL}
        self._varying = {self._position, *walk.declared_in([loop]), *others}

    def _check_independence(self) -> None:
        """Declines if a position might hold a lock while the others run, or if their order shows otherwise."""
        loop, facts = self._loop, self._facts
        jumps_or_waits = any(isinstance(node, n.Goto | n.Label | n.Barrier) for node in facts.notable)
        may_lock = facts.opaque_code or facts.has_atomic_capture or jumps_or_waits
        prints = any(access.cell is OUTPUT for access in facts.frame.within(loop.body))
        if may_lock or prints or scratch_writes(facts.frame, loop) or walk.jumps_out(loop.body, n.Continue):
            raise Declined("the order of its positions can be seen")

    def _uniform(self, form: Linear) -> Linear:
        """Gives a form back if it is the same for all positions at all times, and declines if not."""
        if form.wraps or any(not t.pure or t.symbols & self._varying or walk.may_trap(t.expr) for t in form.terms):
            raise Declined("it differs between positions")
        return form

    def _form(self, expr: n.Expr) -> Linear:
        """The linear form of an expression that is safe to evaluate again."""
        if promoted(expr.type) not in (INT, LONG) or walk.may_trap(expr) or not updates.is_repeatable(expr):
            raise Declined("it is not plain arithmetic on signed integers")
        return self._algebra.of(expr)

    def _ordering(self, test: n.Expr | None) -> Comparison:
        """Reads a test that keeps something below a bound which all positions share."""
        if test is None or walk.may_trap(test) or not updates.is_repeatable(test):
            raise Declined("it is not plain arithmetic")
        comparison = self._conditions.comparison(test)
        if not (comparison and comparison.is_exact_ordering):
            raise Declined("it is not an ordering of signed integers")
        self._uniform(comparison.right)
        return comparison

    def _unguarded(self) -> tuple[n.Body, n.Expr]:
        """The body without a test that only bounds the position, and how many positions run it."""
        count = self._site.plan.extents[self._loop.axis or 0] if loops.spans_block(self._loop) else self._loop.count
        count = loops.active_count(replace(self._loop, count=count))
        match self._loop.body:
            case (*definitions, n.If(otherwise=()) as guard) if all(map(self._is_definition, definitions)):
                ordering = self._ordering(guard.condition)
                room = self._uniform(ordering.end.plus(ordering.left, -1).plus(Linear({self._position_term: 1})))
                return (*definitions, *guard.body), build.extreme("min", count, room.expression())
        return self._loop.body, count

    def _is_definition(self, statement: n.Stmt) -> bool:
        """Whether it declares a number or a pointer that can be worked out again at any time."""
        if not isinstance(statement, n.Declare) or self._facts.is_addressed(statement.symbol):
            return False
        init = self._facts.definitions.value_of(statement.symbol)
        return init is not None and updates.is_repeatable(init) and not self._facts.frame.accesses(statement)

    def _stride(self, before: n.Body, loop: n.Loop) -> _StridingLoop:
        """Reads an ordinary loop as a striding one. `before` has what precedes it, including its own `init`."""
        ordering = self._ordering(loop.condition)
        body, advance = loop.body, loop.step
        if advance is None and body and isinstance(last := body[-1], n.Evaluate):
            body, advance = body[:-1], last.expr
        inits = {s.symbol: s.init for s in before if isinstance(s, n.Declare)}
        match advance:
            case n.Assign(op="+", target=n.Variable() as target) | n.Increment(op="++", target=n.Variable() as target):
                counter = target.symbol
            case _:
                raise Declined("it has no counter")
        cell, init = self._facts.frame.cell(counter), inits.get(counter)
        writes = [a.at for a in self._facts.frame.within(self._loop.body) if a.writes and a.cell is cell]
        jumps = walk.has_jump_out(body)
        tests_counter = ordering.left.key == self._algebra.of(target).key
        if init is None or writes != [target] or not tests_counter or jumps or not loop.tests_first:
            raise Declined("something else changes its course")
        is_addressed = self._facts.is_addressed(counter)
        if counter.type not in (INT, LONG) or init.type.size > counter.type.size or is_addressed:
            raise Declined("its counter may wrap around")
        start = self._form(init)
        step = self._uniform(self._form(advance.source)) if isinstance(advance, n.Assign) else Linear({}, 1)
        spread = start.terms.get(self._position_term, 0)
        if spread < 0 or (step.value is not None and step.value <= 0):
            raise Declined("it runs backwards")
        return _StridingLoop(
            counter, self._uniform(start.without(self._position_term)), spread, ordering.end, step, body
        )

    def _pays(self, stride: _StridingLoop) -> bool:
        """Whether the loop moves through global memory, in which neighbouring positions are neighbours.

        A loop that is the same for all positions is better left in registers, unless its data is too much for a cache.
        """
        addresses, spacings, is_tiles_own = AddressReader(self._algebra, self._facts.host.symbols), set(), False
        grid = {loop.iterator for loop in walk.parallel_loops([self._site.loop], n.Level.OUTER)}
        for access in self._facts.frame.within(stride.body):
            is_global = access.cell.space is Space.GLOBAL and isinstance(access.at, n.Index | n.Member | n.Dereference)
            if not (is_global and isinstance(access.at, n.Expr) and (address := addresses.of(access.at))):
                continue
            terms = address.offset.terms
            if any(stride.counter in term.symbols for term in terms):
                slope = address.offset.slope(self._position_term)
                spacings.add(math.inf if slope is None else abs(slope) / access.at.type.size)
                is_tiles_own |= self._position_term in terms and any(term.symbols & grid for term in terms)
        if stride.spread:
            return bool(spacings)
        is_long = (
            stride.end.plus(stride.start, -1).value is None
            and (self._loop.count.value or _FEWEST_POSITIONS_TO_PAY) >= _FEWEST_POSITIONS_TO_PAY
        )
        return max(spacings, default=0) == 1 and is_tiles_own and is_long

    def result(self) -> n.Stmt:
        """What replaces the `@inner` loop. It is cut at the first of its ordinary loops that strides and pays."""
        body, count = self._unguarded()
        for at, loop in enumerate(body):
            if isinstance(loop, n.Loop):
                with suppress(Declined):
                    stride = self._stride(before := (*body[:at], *loop.init), loop)
                    if self._site.options.interchange or self._pays(stride):
                        rest = (replace(loop, init=()),) if stride.spread else ()
                        return self._cut(before, stride, (*rest, *body[at + 1 :]), count)
        raise Declined("it has no such loop")

    def _cut(self, before: n.Body, stride: _StridingLoop, after: n.Body, count: n.Expr) -> n.Stmt:
        """Cuts the `@inner` loop in three: what comes `before` the ordinary loop, its common trips, and the rest.

        `after` starts with the loop as written, if some positions have trips left. Variables that cannot be worked out
        again in each part become `@exclusive`.
        """
        span, counter, axes = self._loop.span, stride.counter, (self._loop.axis or 0,)
        kept: dict[n.Symbol, n.Symbol] = {}
        for declaration in (statement for statement in before if isinstance(statement, n.Declare)):
            if not self._is_definition(declaration) or walk.symbols_in(declaration).keys() & kept:
                old = declaration.symbol
                kept[old] = n.Symbol(old.name, old.type, old.qualifiers - CONST, n.Storage.EXCLUSIVE, old.span)
        if sum(symbol.type.size for symbol in kept) > _MOST_BYTES_KEPT or any(symbol.alignment for symbol in kept):
            raise Declined("each position has too much to keep")
        definitions = tuple(s for s in before if isinstance(s, n.Declare) and s.symbol not in kept)
        setup, count = build.named("positions", count)
        first, current = n.Symbol("first", LONG), replace(counter, qualifiers=CONST)
        position, uses = build.variable(self._position), {old: build.variable(new) for old, new in kept.items()}

        def over_positions(*body: n.Stmt) -> n.Stmt:
            """An `@inner` loop around some statements of the old one."""
            iterator = [loops.declare_iterator(self._loop, position)] if loops.has_visible_iterator(self._loop) else []
            body = walk.rewrite_body((*iterator, *body), walk.substituting(uses))
            return replace(loops.over(n.Level.INNER, axes[0], "", count, body, span), iterator=self._position)

        offset = build.multiply(build.literal(stride.spread), position) if stride.spread else build.ZERO
        reach = build.product(build.subtract(count, build.ONE), build.literal(stride.spread))
        step, trip = (
            stride.step.expression(),
            walk.rewrite_body(stride.body, walk.substituting({counter: build.variable(current)})),
        )

        def counter_after(steps: n.Expr) -> n.Expr:
            """A position's counter, some trips after the one that starts at `first`."""
            start = build.add(build.variable(first), build.ZERO if steps.value == 0 else build.multiply(steps, step))
            return build.add(build.converted(start, counter.type), offset)

        def common_trips(trips: int) -> n.Stmt:
            """A loop over the trips that every position makes, in which each takes so many `trips` at a time."""
            turn = n.Symbol("turn", INT)
            work: n.Body = (
                n.Declare(span, current, counter_after(build.variable(turn) if trips > 1 else build.ZERO)),
                *trip,
            )
            last = build.add(build.variable(first), reach)
            test = build.binary("<", last, stride.end.expression())
            if trips > 1:
                work = (build.counted(turn, build.literal(trips), work, span, f"unroll {trips}"),)
                last = build.add(last, build.multiply(build.literal(trips - 1), step))
                test = build.all_of(
                    build.binary(">", step, build.ZERO), build.binary("<", last, stride.end.expression())
                )
            advance = n.Assign(span, LONG, None, "+", build.variable(first), build.multiply(build.literal(trips), step))
            return n.Loop(span, (), test, advance, (over_positions(*definitions, *work),))

        is_light = instructions(trip) <= _MOST_LIGHT_INSTRUCTIONS and ranges.within(ranges.of(step), (-(2**60), 2**60))
        starts = walk.flat_map(
            before, lambda s: initialisation(s) if isinstance(s, n.Declare) and s.symbol in kept else (s,)
        )
        body = (
            *(n.Declare(span, symbol, axes=axes) for symbol in kept.values()),
            over_positions(*starts),
            n.Declare(span, first, stride.start.expression()),
            *map(common_trips, (_TRIPS_AT_ONCE, 1) if is_light else (1,)),
            over_positions(*definitions, build.assign(build.variable(counter), counter_after(build.ZERO)), *after),
        )
        return n.Block(span, (*setup, *build.when(build.binary(">", count, build.ZERO), body, span)))
