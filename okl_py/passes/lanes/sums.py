"""Finds the loops in which an iteration adds up sums, and chooses how many copies of those to keep in registers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from okl_py.analysis.definitions import Definitions
from okl_py.machine.processor import VectorUnit
from okl_py.passes.lanes import effects
from okl_py.passes.lanes.strides import Strides
from okl_py.tree import build, places, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.loops import MOST_SHORT_TRIPS

_TYPICAL_TRIPS = 64
_MOST_COPIES = 8
_MOST_UNROLLED_STATEMENTS = 200
_OPERATIONS_IN_FLIGHT = 8
"""A core starts two multiply-adds in a cycle, and each takes four."""
_SPARE_REGISTERS = 2
_COST_OF_A_SPILL = 2
_COST_OF_A_TRIP = 1.5


class Copies(NamedTuple):
    """How many vectors of one row run in step, and how many rows."""

    vectors: int = 1
    rows: int = 1


class Sums:
    """The loops of sums in the body of an `@inner` loop."""

    def __init__(self, body: n.Body, strides: Strides) -> None:
        self._strides, self._counted = strides, Definitions(body).counted
        self.loops: dict[n.Loop, int] = dict(self._find(body, 1))
        """The innermost ones, each with the count of all its trips in an iteration."""
        self.counters = {self._counted[loop].counter for loop in self.loops}
        self._trips = {header.counter: self.trips(loop) for loop, header in self._counted.items()}
        private = (e for e in walk.walk(*body) if isinstance(e, n.Index) and places.of(e).variable in strides.own)
        self._in_private_subscripts = walk.symbols_in(*(each.index for each in private))

    def trips(self, loop: n.Loop) -> int:
        values = header.values if (header := self._counted.get(loop)) else None
        return _TYPICAL_TRIPS if values is None else len(values[: _TYPICAL_TRIPS**2])

    def _find(self, body: n.Body, runs: int) -> Iterator[tuple[n.Loop, int]]:
        for statement in (each for each in body if each not in self._strides.apart):
            if not isinstance(statement, n.Loop):
                yield from self._find(walk.substatements(statement), runs)
                continue
            inside = dict(self._find(statement.body, trips := runs * self.trips(statement)))
            is_innermost = all(self.trips(each) <= min(MOST_SHORT_TRIPS, self.trips(statement)) for each in inside)
            yield from [(statement, trips)] if is_innermost and self._updates(statement) else inside.items()

    def _repeated(self, body: n.Body) -> Iterator[tuple[n.Stmt, list[n.Loop]]]:
        """Each simple statement, with the loops around it."""
        for statement in body:
            own = [statement] if isinstance(statement, n.Loop) else []
            if isinstance(statement, n.Declare | n.Evaluate):
                yield statement, []
            inside = statement.body if isinstance(statement, n.Loop) else walk.substatements(statement)
            yield from ((each, own + around) for each, around in self._repeated(inside))

    def _instances(self, expr: n.Expr, around: Sequence[n.Loop]) -> int:
        """How many different places an expression names, as some loops run."""
        used = walk.symbols_in(expr)
        return math.prod(self.trips(loop) for loop in around if not walk.declared_in([loop]).isdisjoint(used))

    def _updates(self, loop: n.Loop) -> dict[object, int]:
        """For each real that every trip adds to, how many of them its spelling stands for."""
        header, found = self._counted.get(loop), dict[object, int]()
        changing = walk.declared_in(loop.body) - {each.counter for each in self._counted.values()}
        for statement, around in self._repeated(loop.body) if header and self.trips(loop) > 1 else ():
            store = effects.as_store(statement)
            if not (header and store and store.target.type.is_float and self._strides.of(store.target) is None):
                continue
            key, used = updates.spelling(store.target), walk.symbols_in(store.target)
            reads = (each for each in walk.walk(store.source) if isinstance(each, n.Expr) and build.is_lvalue(each))
            is_update = store.op or key in map(updates.spelling, reads)
            if is_update and header.counter not in used and changing.isdisjoint(used):
                found[key] = self._instances(store.target, around)
        return found

    def with_pragmas(self, body: n.Body, is_inside: bool = False) -> n.Body:
        """A short loop is unrolled if a private array's place depends on it, or inside a loop of sums. No other is."""

        def visit(loop: n.Stmt) -> n.Stmt:
            own = walk.declared_in(loop.init) & self._trips.keys() if isinstance(loop, n.Loop) else None
            if not (own and isinstance(loop, n.Loop)):
                return walk.map_bodies(loop, lambda inner: self.with_pragmas(inner, is_inside))
            (counter,) = own
            trips, is_needed = self._trips[counter], is_inside or counter in self._in_private_subscripts
            is_needed &= trips * sum(1 for _ in walk.statements(loop.body)) <= _MOST_UNROLLED_STATEMENTS
            pragma = f"unroll {trips if is_needed and 0 < trips <= MOST_SHORT_TRIPS else 1}"
            return replace(
                loop, body=self.with_pragmas(loop.body, is_inside or counter in self.counters), pragmas=(pragma,)
            )

        return tuple(map(visit, body))

    def cost(self, copies: Copies, across_rows: Strides | None, unit: VectorUnit, lanes: int) -> float:
        """Roughly the half cycles that these loops take for each vector."""
        return sum(trips * self._cost(loop, copies, across_rows, unit, lanes) for loop, trips in self.loops.items())

    def _cost(self, loop: n.Loop, copies: Copies, across_rows: Strides | None, unit: VectorUnit, lanes: int) -> float:
        """A load is made once for the copies that share it. Those that are shared by rows wait in registers."""
        count, operations, loads, held = math.prod(copies), 0, 0.0, 0
        seen = set[object](own_sums := self._updates(loop))
        for statement, around in self._repeated(loop.body):
            nodes = [each for each in walk.walk(statement) if isinstance(each, n.Expr) and each.type.is_float]
            arithmetic = sum(isinstance(each, n.Binary | n.Builtin) or getattr(each, "op", "") == "+" for each in nodes)
            operations += arithmetic * math.prod(map(self.trips, around))
            for load in (each for each in nodes if isinstance(each, n.Index | n.Dereference)):
                if places.of(load).variable in self._strides.own or (key := updates.spelling(load)) in seen:
                    continue
                seen.add(key)
                stride, instances = self._strides.of_address(load), self._instances(load, around)
                rows = 1 if across_rows and across_rows.of_address(load) == 0 else copies.rows
                vectors, each = (
                    (1, 1) if stride == 0 else (copies.vectors, 2 if stride == load.type.size else 2 * lanes)
                )
                loads += instances * rows * vectors * each
                held += instances * vectors if rows < copies.rows else 0
        sums = sum(own_sums.values())
        spills = max(sums * count + held + _SPARE_REGISTERS - unit.registers, 0)
        chains = _OPERATIONS_IN_FLIGHT * operations / max(sums, 1)
        return (
            max(operations * count, loads, chains) + 0.1 * loads + _COST_OF_A_SPILL * spills + _COST_OF_A_TRIP
        ) / count


def choices(vectors: int | None, rows: int | None) -> Iterator[Copies]:
    """The copies that divide a count of vectors and a count of rows. None stands for one that is not constant."""

    def dividing(count: int | None) -> list[int]:
        return [each for each in range(1, _MOST_COPIES + 1) if count % each == 0] if count else [1, 2, 4, 8]

    return (Copies(*each) for each in product(dividing(vectors), dividing(rows)))
