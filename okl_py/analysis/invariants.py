"""Finds the expressions that have one value throughout a run of a loop, in every iteration and at every position."""

from __future__ import annotations

from okl_py.analysis.facts import Facts
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n


class Invariants:
    """The invariants of one loop, which may be parallel or ordinary."""

    def __init__(self, facts: Facts, loop: n.Stmt) -> None:
        self._facts = facts
        self._inside = walk.declared_in([loop])
        self._outside = (walk.declared_in(facts.body) | facts.host.symbols) - self._inside
        self._written = {access.cell for access in facts.frame.within([loop]) if access.writes}
        self._symbols: dict[n.Symbol, bool] = {}

    def holds(self, expr: n.Expr) -> bool:
        """Whether an expression is invariant, in its variables and in the memory that it reads."""
        if not (updates.is_repeatable(expr) and all(map(self._is_invariant, walk.symbols_in(expr)))):
            return False
        return not any(
            any(map(cell.may_alias, self._written))
            or (cell.symbol and cell.symbol.storage is n.Storage.EXCLUSIVE)
            or (isinstance(at, n.Expr) and "volatile" in build.qualifiers_of(at))
            for cell, _, at in self._facts.frame.accesses(expr)
        )

    def _is_invariant(self, symbol: n.Symbol) -> bool:
        """Whether a variable can be part of an invariant. The loop's own can if they only ever hold one."""
        if symbol.is_constant or symbol in self._outside:
            return True
        if symbol not in self._symbols:
            self._symbols[symbol] = False  # An initialiser may mention its own variable.
            init = self._facts.definitions.value_of(symbol) if symbol in self._inside else None
            self._symbols[symbol] = init is not None and self.holds(init)
        return self._symbols[symbol]
