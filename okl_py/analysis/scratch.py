"""Ordinary variables that a parallel loop writes, although they are declared outside it.

As plain C there is one such variable, while on a GPU each thread has its own. The two agree only
if every iteration writes the variable before it reads it, and nothing reads it after the loop.
"""

from __future__ import annotations

from okl_py.analysis.points_to import Access, Cell, Frame
from okl_py.diagnostics import TranslationError
from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.types import Array, Field, Record, Space

Part = tuple[Cell, tuple[object, ...]]
"""A variable, and the fields and subscripts that lead to a part of it. None stands for any subscript."""
Stale = dict[Part, Access]
"""Parts whose value may be another iteration's, each with a write that makes it so."""


def scratch_writes(frame: Frame, loop: n.ParallelLoop) -> Stale:
    writes = [
        access
        for access in frame.within(loop.body)
        if access.writes
        and access.cell.space is Space.PRIVATE
        and access.cell.symbol
        and access.cell.symbol.storage is n.Storage.LOCAL
    ]
    declared = walk.declared_in(loop.body) if writes else set()
    return {_part(access): access for access in writes if access.cell.symbol not in declared}


def _part(access: Access) -> Part:
    place = access.at
    path: list[object] = []
    while isinstance(place, n.Member | n.Index):
        is_union = isinstance(place.base.type, Record) and place.base.type.keyword == "union"
        if is_union:
            path.clear()
        else:
            path.append(place.field if isinstance(place, n.Member) else place.index.value)
        place = place.base
    is_direct = isinstance(place, n.Variable) and place.symbol is access.cell.symbol
    return access.cell, tuple(reversed(path)) if is_direct else ()


def _overlap(a: Part, b: Part) -> bool:
    return a[0] is b[0] and all(x == y or None in (x, y) for x, y in zip(a[1], b[1], strict=False))


def _depends_on(frame: Frame, root: n.Node, iterator: n.Symbol | None) -> bool:
    pending = [root]
    seen: set[n.Symbol] = set()
    while pending:
        for symbol in walk.symbols_in(pending.pop()).keys() - seen:
            seen.add(symbol)
            pending += [init] if (init := frame.definitions.value_of(symbol)) else []
    return iterator in seen


def check_scratch(frame: Frame, nest: n.ParallelLoop) -> None:
    if _declares_variables_between_loops(nest.body):
        _Flow(frame).body(nest.body, {})


def _declares_variables_between_loops(body: n.Body) -> bool:
    holders = [statement for statement in body if walk.holds_parallel_loop(statement)]
    if holders and any(isinstance(s, n.Declare) and s.symbol.storage is n.Storage.LOCAL for s in body):
        return True
    return any(_declares_variables_between_loops(walk.substatements(holder)) for holder in holders)


class _Flow:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._iterator: n.Symbol | None = None
        """That of the innermost parallel loop around the current statement."""

    def body(self, body: n.Body, stale: Stale) -> Stale:
        at_entry = stale
        for statement in body:
            if isinstance(statement, n.Case | n.Label):
                stale = stale | at_entry
            stale = self._statement(statement, stale)
        return stale

    def _statement(self, statement: n.Stmt, stale: Stale) -> Stale:
        if isinstance(statement, n.Loop):
            stale = self.body(statement.init, stale)
            if walk.holds_parallel_loop(statement):
                stale = stale | self.body(statement.body, stale)
        stale = self._own(statement, stale)
        match statement:
            case n.Declare():
                return {part: write for part, write in stale.items() if part[0].symbol is not statement.symbol}
            case n.ParallelLoop():
                stale = stale | scratch_writes(self._frame, statement)
                around, self._iterator = self._iterator, statement.iterator
                self.body(statement.body, stale)
                self._iterator = around
                return stale
            case n.If():
                return _join(self.body(statement.body, stale), self.body(statement.otherwise, stale))
            case n.Block():
                return self.body(statement.body, stale)
            case n.Loop() | n.Switch():
                return _join(stale, self.body(statement.body, stale))
        return stale

    def _own(self, statement: n.Stmt, stale: Stale) -> Stale:
        accesses = self._frame.accesses(statement) if stale else []
        for access in accesses:
            met = [part for part in stale if part[0] is access.cell and _overlap(part, _part(access))]
            if not met:
                continue
            # Code that we cannot see, and that may write a variable, is taken to fill it in.
            if access.writes or (isinstance(access.at, n.Foreign) and access._replace(writes=True) in accesses):
                # An element that the iterator chooses leaves the others as other iterations wrote them.
                if not (
                    isinstance(access.at, n.Index | n.Member) and _depends_on(self._frame, access.at, self._iterator)
                ):
                    stale = {part: write for part, write in stale.items() if part not in met}
                continue
            message = (
                f"'{access.cell.name}' may hold a value from another iteration of a parallel loop; declare it "
                "inside that loop, or as @exclusive (one for each iteration) or @shared (one for all)"
            )
            raise TranslationError(message, access.at.span, [("it is written here", stale[met[0]].at.span)])
        return stale


def _join(a: Stale, b: Stale) -> Stale:
    """After either of two paths. Writes to an array's elements cannot be matched to reads, so any will do."""

    return {part: write for part, write in (a | b).items() if _is_exact(part) or (part in a and part in b)}


def _is_exact(part: Part) -> bool:
    cell, path = part
    return not (cell.symbol and isinstance(cell.symbol.type, Array | Record)) or (
        bool(path) and all(isinstance(step, Field) for step in path)
    )
