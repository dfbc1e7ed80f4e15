"""Ordinary variables that a parallel loop writes, although they are declared outside it.

As plain C there is one such variable, while on a GPU each thread has its own. The two agree only
if every iteration writes the variable before it reads it, and nothing reads it after the loop.
"""

from __future__ import annotations

from okl_py.analysis.accesses import Access, Cell, Frame
from okl_py.diagnostics import TranslationError
from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.types import Array, Record, Space

Stale = dict[Cell, Access]
"""Variables whose value may be another iteration's, each with a write that makes it so."""


def scratch_writes(frame: Frame, loop: n.ParallelLoop) -> Stale:
    writes = {
        access.cell: access
        for access in frame.within(loop.body)
        if access.writes
        and access.cell.space is Space.PRIVATE
        and access.cell.symbol
        and access.cell.symbol.storage is n.Storage.LOCAL
    }
    declared = walk.declared_in(loop.body) if writes else set()
    return {cell: access for cell, access in writes.items() if cell.symbol not in declared}


def check_scratch(frame: Frame, nest: n.ParallelLoop) -> None:
    if _declares_variables_between_loops(nest.body):
        _Flow(frame).body(nest.body, {})


def _declares_variables_between_loops(body: n.Body) -> bool:
    holders = [statement for statement in body if walk.holds_parallel_loop(statement)]
    if holders and any(
        isinstance(s, n.Declare) and s.symbol.modified and s.symbol.storage is n.Storage.LOCAL for s in body
    ):
        return True
    return any(_declares_variables_between_loops(tuple(walk.substatements(holder))) for holder in holders)


class _Flow:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame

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
                return {cell: write for cell, write in stale.items() if cell.symbol is not statement.symbol}
            case n.ParallelLoop():
                stale = stale | scratch_writes(self._frame, statement)
                self.body(statement.body, stale)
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
            if access.cell not in stale:
                continue
            # A helper's accesses have no order, and one that writes a variable is taken to fill it in.
            if access.writes or (isinstance(access.at, n.Call) and access._replace(writes=True) in accesses):
                stale = {cell: write for cell, write in stale.items() if cell is not access.cell}
                continue
            message = (
                f"'{access.cell.name}' may hold a value from another iteration of a parallel loop; declare it "
                "inside that loop, or as @exclusive (one for each iteration) or @shared (one for all)"
            )
            raise TranslationError(message, access.at.span, [("it is written here", stale[access.cell].at.span)])
        return stale


def _join(a: Stale, b: Stale) -> Stale:
    """After either of two paths. Writes to an array's elements cannot be matched to reads, so any will do."""

    def is_aggregate(cell: Cell) -> bool:
        return cell.symbol is not None and isinstance(cell.symbol.type, Array | Record)

    return {cell: write for cell, write in (a | b).items() if not is_aggregate(cell) or (cell in a and cell in b)}
