"""Asks for short constant loops to be unrolled where their counter indexes a private array.

Such an array can live in registers only if every subscript is a constant. The backends' compilers
unroll small loops by themselves, but not the large ones in which this matters most.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from okl_py.diagnostics import Declined
from okl_py.passes.optimize.step import Step
from okl_py.plan import Remark, Variant
from okl_py.tree import nodes as n
from okl_py.tree import places, walk
from okl_py.tree.types import Array

MOST_TRIPS = 32
BUDGET = 40_000
"""Tree nodes that a loop may grow to, with the constant loops inside it unrolled as well."""


class Unroll(Step[tuple[n.Loop, ...]]):
    name = "unroll"

    def candidates(self) -> Sequence[tuple[n.Loop, ...]]:
        self.require_threads()
        declared = [s.symbol for s in walk.statements(self.site.variant.body) if isinstance(s, n.Declare)]
        arrays = {s for s in declared if isinstance(s.type, Array) and s.storage is not n.Storage.SHARED}
        chosen = tuple(
            loop
            for loop, header in (self.site.facts.definitions.counted.items() if arrays else ())
            if not loop.pragmas and self._trips(loop) > 1
            if self._subscripts_with(loop, header.counter, arrays) and self._unrolled_size(loop) <= BUDGET
        )
        if not chosen:
            raise Declined("no short constant loop indexes a private array")
        return [chosen]

    def check(self, setting: tuple[n.Loop, ...]) -> None:
        """A pragma changes no result."""

    def rewrite(self, setting: tuple[n.Loop, ...]) -> tuple[Variant, Remark]:
        def visit(statement: n.Stmt) -> n.Body:
            new = walk.map_bodies(statement, lambda body: walk.flat_map(body, visit))
            return (replace(new, pragmas=("unroll",)) if isinstance(new, n.Loop) and statement in chosen else new,)

        chosen, spans = set(setting), tuple(loop.span for loop in setting)
        remark = Remark(self.name, True, "short constant loops, so that private arrays can be registers", spans)
        return self.site.with_body(*walk.flat_map(self.site.variant.body, visit)), remark

    def _trips(self, statement: n.Stmt) -> int:
        """Those of a short loop whose header is constant. Any other statement counts once."""
        header = self.site.facts.definitions.counted.get(statement) if isinstance(statement, n.Loop) else None
        values = header.values if header else None
        return 1 if values is None or values[MOST_TRIPS:] else len(values)

    def _subscripts_with(self, loop: n.Loop, counter: n.Symbol, arrays: set[n.Symbol]) -> bool:
        derived = {counter}
        for node in walk.walk(*loop.body):
            if isinstance(node, n.Declare) and node.symbol.type.is_integer:
                init = self.site.facts.definitions.value_of(node.symbol)
                if init and derived & walk.symbols_in(init).keys():
                    derived.add(node.symbol)
            is_private_element = isinstance(node, n.Index) and places.of(node).variable in arrays
            if is_private_element and derived & walk.symbols_in(node).keys():
                return True
        return False

    def _unrolled_size(self, statement: n.Stmt) -> int:
        size = sum(1 for _ in walk.walk(*walk.expressions(statement)))
        size += sum([self._unrolled_size(inner) for inner in walk.substatements(statement)])
        return size * self._trips(statement)
