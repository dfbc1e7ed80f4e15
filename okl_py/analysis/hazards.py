"""Whether two pieces of a nest may touch the same memory from different threads of a block."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from okl_py.analysis.facts import Facts
from okl_py.analysis.linear import Linear
from okl_py.analysis.points_to import OUTPUT, Access, Cell
from okl_py.tree import loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, Array, Record


class Touch(NamedTuple):
    cell: Cell
    writes: bool
    owner: Hashable
    """Set if the element tells which thread touches it. Equal owners mean the same thread for each element."""


Footprint = frozenset[Touch]


def conflict(earlier: Footprint, later: Footprint) -> str | None:
    """Describe a hazard between two footprints, if there may be one."""
    found = [
        (a.cell is not b.cell, a.cell.name, b.cell.name, a.writes, b.writes)
        for a in earlier
        for b in later
        if (a.writes or b.writes) and a.cell.may_alias(b.cell)
        if a.cell is not b.cell or a.owner is None or a.owner != b.owner
    ]
    if not found:
        return None
    distinct, first, second, first_writes, second_writes = min(found)
    verbs = ["written" if writes else "read" for writes in (first_writes, second_writes)]
    if distinct:
        return f"'{first}' is {verbs[0]}, then '{second}' is {verbs[1]}, and they may overlap; @restrict says not"
    return f"'{first}' is {verbs[0]}, then {verbs[1]}, perhaps by another thread"


class Footprints:
    """The footprints of the statements of one nest, leaving out memory that nothing in it may write."""

    def __init__(self, facts: Facts, nest: n.ParallelLoop, block: tuple[n.Expr, ...]) -> None:
        self._frame = facts.frame
        self._algebra = facts.algebra()
        self._sizes = [extent.value for extent in block]
        self._positions = [self._algebra.term(n.Symbol(axis, INT)) for axis in loops.AXES]
        self._fixed = facts.host.symbols | {loop.iterator for loop in walk.parallel_loops([nest], n.Level.OUTER)}
        accesses = [a for a in self._frame.within([nest]) if a.cell.is_memory and a.cell is not OUTPUT]
        written = {access.cell for access in accesses if access.writes}
        self._shared = {cell for cell in {a.cell for a in accesses} if any(map(cell.may_alias, written))}
        self._footprints: dict[n.Stmt, Footprint] = {}
        self._index(nest, frozenset(axis for axis in range(3) if self._sizes[axis] != 1))

    def _index(self, statement: n.Stmt, varying: frozenset[int]) -> None:
        """Note for each statement the axes along which more than one thread runs it."""
        if (own := self._frame.accesses(statement)) and any(access.cell in self._shared for access in own):
            self._footprints[statement] = frozenset(
                [Touch(a.cell, a.writes, self._owner(a, varying)) for a in own if a.cell in self._shared]
            )
        if isinstance(statement, n.ParallelLoop) and statement.level is n.Level.INNER:
            self._algebra.define_iterator(statement, self._positions[statement.axis or 0])
            varying -= {statement.axis} if statement.count.value == 1 else set()
        for inner in walk.substatements(statement):
            self._index(inner, varying)

    def of(self, statement: n.Stmt) -> Footprint:
        """The footprint of a statement's own expressions."""
        if statement not in self._footprints:  # One that was rebuilt around a barrier, or touches nothing.
            own = self._frame.accesses(statement)
            self._footprints[statement] = frozenset(
                [Touch(a.cell, a.writes, None) for a in own if a.cell in self._shared]
            )
        return self._footprints[statement]

    def of_body(self, body: n.Body) -> Footprint:
        """Of everything in some statements. An object touched in several ways counts as touched anywhere."""
        owners: dict[tuple[Cell, bool], Hashable] = {}
        for statement in walk.statements(body):
            for cell, writes, owner in self.of(statement):
                owners[cell, writes] = owner if owners.get((cell, writes), owner) == owner else None
        return frozenset(Touch(cell, writes, owner) for (cell, writes), owner in owners.items())

    def _owner(self, access: Access, varying: frozenset[int]) -> Hashable:
        if not varying:
            return "the first thread"
        place, subscripts = access.at, list[n.Expr]()
        while isinstance(place, n.Index | n.Member):
            if isinstance(place, n.Index):
                subscripts.append(place.index)
                if not isinstance(place.base.type, Array) and not isinstance(place.base, n.Variable):
                    return None
            elif isinstance(place.base.type, Record) and place.base.type.keyword == "union":
                subscripts.clear()  # In another member, the same subscript is other bytes.
            place = place.base
        if not isinstance(place, n.Variable) or place.symbol is not access.cell.symbol:
            return None
        if (
            self._frame.definitions.is_modified(place.symbol)
            and not isinstance(place.type, Array)
            and place.symbol not in self._fixed
        ):
            return None
        keys, undetermined = [], set(varying)
        for depth, subscript in enumerate(reversed(subscripts)):
            form = self._algebra.of(subscript)
            if axes := self._axes_told_by(form, varying):
                keys.append((depth, form.key))
                undetermined -= axes
        return None if undetermined else (varying, tuple(keys))

    def _axes_told_by(self, form: Linear, varying: frozenset[int]) -> set[int]:
        """The axes on which a subscript's value gives away the position, as digits give a number."""
        if not form.without(*self._positions).depends_only_on(self._fixed):
            return set()
        digits = sorted((abs(form.terms[self._positions[a]]), a) for a in varying if self._positions[a] in form.terms)
        reach: float = 0
        for weight, axis in digits:
            if weight <= reach:
                return set()
            reach += weight * ((self._sizes[axis] or float("inf")) - 1)
        return {axis for _, axis in digits}
