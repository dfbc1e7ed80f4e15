"""How many times in a row a tile waits for global memory.

Loads are issued together unless one needs another's value, a barrier lies between them, or a store that may alias.
These are estimates for a cost model. No result depends on them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container

from okl_py.analysis.facts import Facts
from okl_py.analysis.points_to import Cell, Frame
from okl_py.analysis.uniformity import Varies
from okl_py.analysis.workload import DEEPEST_CALL, MOST_RUNS, trips
from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.types import Space


def waits(facts: Facts, posted: Container[n.Stmt] = ()) -> float:
    """`posted` are updates for whose old values no thread waits."""
    clock = _Clock(facts, posted)
    clock.body(facts.body, facts.frame, 0)
    return clock.latest


class _Clock:
    """Its unit is one trip to global memory."""

    def __init__(self, facts: Facts, posted: Container[n.Stmt]) -> None:
        self._facts, self._posted = facts, posted
        self._ready: dict[n.Symbol, float] = defaultdict(float)
        self._stored: dict[Cell, float] = {}
        self._earliest = 0.0
        self.latest = 0.0

    def body(self, body: n.Body, frame: Frame, depth: int) -> None:
        for statement in body:
            if isinstance(statement, n.Barrier):
                self._earliest = self.latest
            elif isinstance(statement, n.Loop):
                self._loop(statement, frame, depth)
            else:
                self._statement(statement, frame, depth)
                self.body(walk.substatements(statement), frame, depth)

    def _loop(self, loop: n.Loop, frame: Frame, depth: int) -> None:
        """Each further trip adds what the second does. The second is tried only for a loop that holds no other."""
        before, count = self.latest, trips(frame, loop)
        self.body(loop.body, frame, depth)
        if count > 1 and self.latest > before:
            if not any(isinstance(inner, n.Loop) for inner in walk.statements(loop.body)):
                before, count = self.latest, count - 1
                self.body(loop.body, frame, depth)
            elif not walk.holds_barrier(loop):
                return
            if further := (self.latest - before) * (count - 1):
                self._earliest = self.latest = min(self.latest + further, MOST_RUNS)

    def _statement(self, statement: n.Stmt, frame: Frame, depth: int) -> None:
        nodes = list(walk.walk(*walk.expressions(statement)))
        start = max((self._ready[node.symbol] for node in nodes if isinstance(node, n.Variable)), default=0)
        end = start
        for call in (node for node in nodes if isinstance(node, n.Call)) if depth < DEEPEST_CALL else ():
            if callee := frame.callees.get(call):
                for parameter, argument in zip(call.function.parameters, call.arguments, strict=False):
                    self._ready[parameter] = max((self._ready[s] for s in walk.symbols_in(argument)), default=0)
                self.body(callee.body, callee, depth + 1)
        accesses = [access for access in frame.accesses(statement) if not isinstance(access.at, n.Call)]
        for cell, writes, at in accesses:
            is_load = cell.space is Space.GLOBAL and not writes and statement not in self._posted
            if is_load and isinstance(at, n.Expr) and (depth or self._is_own(at)):
                address = max((self._ready[symbol] for symbol in walk.symbols_in(at)), default=0)
                behind = (time for stored, time in self._stored.items() if stored.may_alias(cell))
                end = max(end, max(address, self._earliest, *behind) + 1)
        for cell in (access.cell for access in accesses if access.writes):
            if cell.space is Space.GLOBAL:
                self._stored[cell] = max(end, self._stored.get(cell, 0))
            elif cell.symbol and not cell.is_memory:
                self._ready[cell.symbol] = end
        if isinstance(statement, n.Declare):
            self._ready[statement.symbol] = end
        self.latest = max(self.latest, end)

    def _is_own(self, load: n.Expr) -> bool:
        """What all tiles read is in the cache."""
        return bool(self._facts.uniformity.of_expression(load) & Varies.IN_GRID)
