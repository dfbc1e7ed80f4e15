"""Which values are the same at every position of one innermost `@inner` loop, which a CPU runs as a row."""

from __future__ import annotations

from collections.abc import Container, Iterator
from itertools import count

from okl_py.analysis.facts import Facts
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Pointer, Scalar

_MOST_SUBSTITUTIONS = 16
"""Each definition may use the one before it twice, so a longer chain could give an enormous expression."""


def innermost_inner_loops(body: n.Body) -> list[n.ParallelLoop]:
    return [loop for loop in walk.parallel_loops(body, n.Level.INNER) if not walk.parallel_loops(loop.body)]


def with_a_value_for_each(body: n.Body, axis: int) -> set[n.Symbol]:
    """The variables that have a value for each position along an axis."""
    return {s.symbol for s in walk.statements(body) if isinstance(s, n.Declare) and axis in (s.axes or ())}


class AlongRow:
    def __init__(self, facts: Facts, loop: n.ParallelLoop, per_position: Container[n.Symbol]) -> None:
        """`per_position` has the variables from outside the loop that have a value for each of its positions."""
        self._facts, self._per_position = facts, per_position
        self._own = {loop.iterator, *walk.declared_in(loop.body)}
        self.written = {access.cell for access in facts.frame.within(loop.body) if access.writes}

    def common(self, expr: n.Expr) -> n.Expr | None:
        """An expression with none of the loop's own variables, if every position gets its value from it."""
        return self._spelt_out(expr, count(1))

    def _spelt_out(self, expr: n.Expr, substitutions: Iterator[int]) -> n.Expr | None:
        values = {}
        for symbol in walk.symbols_in(expr):
            if symbol in self._per_position:
                return None
            if symbol in self._own:
                init = self._facts.definitions.value_of(symbol) if isinstance(symbol.type, Scalar | Pointer) else None
                is_plain = init and symbol not in walk.symbols_in(init) and not self._facts.is_addressed(symbol)
                uses = (next(substitutions) for each in walk.walk(expr) if getattr(each, "symbol", None) is symbol)
                if max(uses) > _MOST_SUBSTITUTIONS:
                    return None
                if not (init and is_plain and (value := self._spelt_out(init, substitutions))):
                    return None
                values[symbol] = build.converted(value, symbol.type)
        return walk.rewrite(expr, walk.substituting(values)) if self._stays(expr) else None

    def _stays(self, expr: n.Expr) -> bool:
        """An `@exclusive` variable that the whole row shares is only ever given one value."""
        if not updates.is_repeatable(expr) or any(map(_is_volatile, walk.walk(expr))):
            return False
        cells = (access.cell for access in self._facts.frame.accesses(expr))
        others = [cell for cell in cells if not (cell.symbol and cell.symbol.storage is n.Storage.EXCLUSIVE)]
        is_through_pointer = any(isinstance(node, n.AddressOf) for node in walk.walk(expr))
        reached = (access.cell.symbol for access in self._facts.frame.accesses(expr))
        if is_through_pointer or any(symbol in self._per_position for symbol in reached):
            return False
        return not any(cell.may_alias(written) for cell in others for written in self.written)


def _is_volatile(node: n.Node) -> bool:
    return isinstance(node, n.Expr) and "volatile" in build.qualifiers_of(node)
