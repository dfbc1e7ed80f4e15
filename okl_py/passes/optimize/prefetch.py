"""Asks at the start of a block for all that it will read of each array, so that later phases find it in the cache.

A prefetch changes no value. It covers only ranges whose first and last bytes the block is sure to read.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile

from okl_py.analysis.addresses import Address, Addresses
from okl_py.analysis.bounds import Bounds
from okl_py.analysis.linear import Linear
from okl_py.diagnostics import Declined
from okl_py.passes.optimize.guards import Guards
from okl_py.passes.optimize.step import TunedStep
from okl_py.plan import Remark, Variant
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CHAR, CONST, INT, VOID, Pointer, Space

_LEAST_BYTES, _MOST_BYTES, _GAP_BYTES = 256, 2**17, 128


@dataclass
class Stretch:
    """Bytes from `low` up to `high`, counted from an address that is the same for a whole block."""

    start: Address
    low: int
    high: int
    read: int
    """How many of them are read, if none is read twice."""


def _is_early(statement: n.Stmt) -> bool:
    """What precedes the first barrier, and any loop around one, is asked for at once anyway."""
    return not (isinstance(statement, n.Barrier | n.Loop) and walk.holds_barrier(statement))


class Prefetch(TunedStep[bool]):
    name = "prefetch"
    off = False

    def wanted(self) -> bool | None:
        return self.site.options.prefetch

    def choices(self) -> Sequence[bool]:
        return False, True

    def check(self, setting: bool) -> None:
        if not self.site.target.prefetches:
            raise Declined("the target has no instruction for it")
        if not self.stretches:
            raise Declined("no block is sure to read a stretch of its own after its first barrier")

    def rewrite(self, setting: bool) -> tuple[Variant, Remark]:
        site, span, requests = self.site, self.site.plan.span, []
        for stretch in self.stretches:
            base = build.cast(build.variable(stretch.start.base), Pointer(CHAR, CONST))
            address = build.binary("+", base, stretch.start.offset.plus(Linear({}, stretch.low)).expression())
            size = build.literal(stretch.high - stretch.low)
            requests.append(n.Evaluate(span, build.builtin("prefetch", VOID, address, size)))
        guarded = build.when(build.all_of(*self._guards.conditions({})), tuple(requests), span)
        first = loops.at_first_position(guarded, loops.inner_axes(site.variant.body), span)
        names = ", ".join(dict.fromkeys(f"'{stretch.start.base.name}'" for stretch in self.stretches))
        remark = Remark(self.name, True, f"each block asks for its part of {names} as it starts")
        return site.with_body(walk.with_body(site.loop, (*first, *site.loop.body))), remark

    @cached_property
    def _bounds(self) -> Bounds:
        return Bounds(self.site.facts, self.site.plan.extents)

    @cached_property
    def _guards(self) -> Guards:
        return Guards(self.site, self._bounds)

    @cached_property
    def stretches(self) -> list[Stretch]:
        site, addresses = self.site, Addresses(self._bounds.algebra, self.site.facts.host.symbols)
        is_plain = site.facts.definitions.is_structured and site.plan.is_filled_by(site.loop) and not site.loop.limit
        sure = set(self._sure_statements(site.loop.body)) if is_plain else set()
        found: dict[Hashable, Stretch] = {}
        for statement in dropwhile(_is_early, walk.statements(site.loop.body)):
            for load in self._sure_loads(statement) if statement in sure else ():
                if (address := addresses.of(load)) and (stretch := self._stretch(statement, address, load.type.size)):
                    found[address.base, address.offset.key] = stretch
        merged: dict[Hashable, list[Stretch]] = {}
        for stretch in sorted(found.values(), key=lambda stretch: stretch.low):
            run = merged.setdefault((stretch.start.base, stretch.start.offset.key), [])
            if run and stretch.low <= run[-1].high + _GAP_BYTES:
                run[-1].high, run[-1].read = max(run[-1].high, stretch.high), run[-1].read + stretch.read
            else:
                run.append(stretch)
        stretches = [stretch for run in merged.values() for stretch in run]
        return [each for each in stretches if _LEAST_BYTES <= each.high - each.low <= min(2 * each.read, _MOST_BYTES)]

    def _sure_statements(self, body: n.Body) -> list[n.Stmt]:
        found = []
        for statement in body:
            found.append(statement)
            if walk.jumps_out([statement], n.Continue) or walk.jumps_out([statement], n.Break):
                break
            if isinstance(statement, n.If | n.Block | n.Loop | n.ParallelLoop) and self._is_run_in_full(statement):
                found += self._sure_statements(statement.body)
        return found

    def _sure_loads(self, statement: n.Stmt) -> list[n.Expr]:
        accesses = [] if isinstance(statement, n.Loop) else self.site.facts.frame.accesses(statement)
        loads = [at for cell, writes, at in accesses if cell.space is Space.GLOBAL and not writes]
        optional = walk.optional_parts(statement) if loads else set()
        return [load for load in loads if isinstance(load, n.Index | n.Member) and load not in optional]

    def _is_run_in_full(self, statement: n.Stmt) -> bool:
        """Whether a statement's body runs for every value in the ranges that `Bounds` has for it."""
        match statement:
            case n.Loop():
                header = self.site.facts.definitions.counted.get(statement)
                return bool(header and header.values and abs(header.step) == 1) and not walk.jumps_out(
                    statement.body, n.Break
                )
            case n.ParallelLoop():
                return statement.level is n.Level.INNER and bool(statement.count.value) and not statement.limit
            case n.If():
                tests, known = build.conjuncts(statement.condition), self._bounds.at(statement)
                return all(self._limits_a_position(test) or self._guards.assume(test, True, known) for test in tests)
        return True

    def _limits_a_position(self, test: n.Expr) -> bool:
        match test:
            case n.Binary(op="<" | "<=" | ">" | ">=" | "==", left=left, right=right) if left.type is right.type is INT:
                form = self._bounds.algebra.of(left).plus(self._bounds.algebra.of(right), -1)
                return not form.wraps and len(form.terms) == 1 and form.terms.keys() <= set(self._bounds.positions)
        return False

    def _stretch(self, statement: n.Stmt, address: Address, size: int) -> Stretch | None:
        bounds, known, offset = self._bounds, self._bounds.at(statement), address.offset
        outside = self.site.facts.host.symbols | {self.site.loop.iterator}
        common = [term for term in offset.terms if isinstance(term.expr, n.Variable) and term.expr.symbol in outside]
        rest = offset.without(*common)
        counters = {header.counter for header in self.site.facts.definitions.counted.values()}
        if offset.wraps or not any(self.site.loop.iterator in term.symbols for term in common):
            return None
        if not all(
            term in bounds.positions or (isinstance(term.expr, n.Variable) and term.symbols <= counters)
            for term in rest.terms
        ):
            return None
        if any(low > high for low, high in known.ranges.values()):  # No position gets here.
            return None
        counts = [high - low + 1 for low, high in (bounds.of_term(term, known) for term in rest.terms)]
        low, high = bounds.of(rest, known)
        start = Address(address.base, Linear({term: offset.terms[term] for term in common}))
        return Stretch(start, low, high + size, math.prod(counts) * size)
