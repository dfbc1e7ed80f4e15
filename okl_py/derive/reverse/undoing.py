"""Takes back the writes of one iteration to memory that other iterations use too, and that so cannot be copied whole.

    s[t] = s[t] * s[t];                      s_old = s[t];
                                             s[t] = s[t] * s[t];
    ...                                      ...
                                             s[t] = s_old;

Each store has a log of its own, with an entry for each trip of the loops around it, so those must have constant
lengths. An entry has the old value, the subscripts that may have changed since, and whether the store was made.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from typing import NoReturn

from okl_py.derive import forms, loops
from okl_py.derive.reverse.snapshots import Scope
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, PLAIN, Array, Type

_MOST_ENTRIES = 1024
Trip = tuple[n.Expr, n.Expr, int]
"""The number of a loop's trip as the store spells it, and as the code that takes it back does, and how many there are."""


class UndoLog:
    """`body` is the code that also writes the logs, which are in `declarations`. `undo` takes back what it wrote."""

    def __init__(
        self,
        body: n.Body,
        variables: Collection[n.Symbol],
        scope: Scope,
        trips: tuple[Trip, ...] = (),
        changing: Collection[n.Symbol] = (),
    ) -> None:
        """`trips` and `changing` are for a loop around the code: its trip, and the variables that differ between trips."""
        self._variables, self._scope = variables, scope
        self._changing = {*changing, *walk.declared_in(body), *forms.written_by(*body)}
        self._declarations: list[n.Stmt] = []
        self.body, self.undo = self._logged(body, trips, False, n.Storage.LOCAL)
        self.declarations = tuple(self._declarations)

    def _logged(
        self, body: n.Body, trips: tuple[Trip, ...], is_optional: bool, storage: n.Storage
    ) -> tuple[n.Body, n.Body]:
        forward: n.Body = ()
        backward: n.Body = ()
        for statement in body:
            undo: n.Body = ()
            if forms.written_by(statement).isdisjoint(self._variables):
                forward += (statement,)
            elif isinstance(statement, n.If):
                first, second = (
                    self._logged(side, trips, True, storage) for side in (statement.body, statement.otherwise)
                )
                forward, undo = (*forward, replace(statement, body=first[0], otherwise=second[0])), first[1] + second[1]
            elif isinstance(statement, n.Loop):
                loop, undo = self._loop(statement, trips, is_optional, storage)
                forward += (loop,)
            else:
                log, undo = self._store(statement, trips, is_optional, storage)
                forward += (*log, statement)
            backward = undo + backward
        return forward, backward

    def _loop(
        self, loop: n.Loop, trips: tuple[Trip, ...], is_optional: bool, storage: n.Storage
    ) -> tuple[n.Stmt, n.Body]:
        used = set(walk.symbols_in(*forms.operands_of(loop))) - walk.declared_in(loop.init)
        if (
            loops.is_inner(loop)
            and not (self._scope.is_inner or loops.is_tiled(loop))
            and used.isdisjoint(self._changing)
        ):
            self._changing.discard(loops.iterator_of(loop))
            body, undo = self._logged(loop.body, trips, is_optional, n.Storage.EXCLUSIVE)
            return replace(loop, body=body), (replace(loop, body=undo),)
        values = loops.values_of(loop)
        if values is None or math.prod(count for *_, count in trips) * len(values) > _MOST_ENTRIES:
            refuse_to_undo(next(s for s in self._variables if s in forms.written_by(loop)), loop)
        counter, back = loops.new_counter("trip")
        trip = (loops.trip_of(loop), back, max(len(values), 1))
        body, undo = self._logged(loop.body, (*trips, trip), is_optional, storage)
        reverse = loops.counting_down(counter, build.literal(len(values) - 1), build.ZERO, undo)
        return replace(loop, body=body), (reverse,)

    def _store(
        self, statement: n.Stmt, trips: tuple[Trip, ...], is_optional: bool, storage: n.Storage
    ) -> tuple[n.Body, n.Body]:
        store = forms.as_store(statement)
        assert store
        name = forms.root(store.target).name
        if isinstance(statement, n.Atomic):
            forms.refuse(
                f"the adjoint needs the value that '{name}' had before this update; update a second array",
                statement.span,
            )
        log: list[n.Stmt] = []

        def kept(suffix: str, value: n.Expr, type: Type, init: bool = False) -> n.Expr:
            for *_, count in reversed(trips):
                type = Array(type, count)
            symbol = n.Symbol(f"{name}_{suffix}", type, PLAIN, storage)
            self._declarations.append(n.Declare(statement.span, symbol, forms.zero(type) if init else None))
            entries = [build.variable(symbol)] * 2
            for *spellings, _ in trips:
                entries = list(map(build.index, entries, spellings))  # type: ignore[arg-type]
            log.append(build.assign(entries[0], walk.copy(value)))
            return entries[1]

        moving = [
            each for each in forms.subscripts(store.target) if not self._changing.isdisjoint(walk.symbols_in(each))
        ]
        place = walk.rewrite(store.target, walk.replacing({each: kept("at", each, each.type) for each in moving}))
        undo = (build.assign(place, kept("old", store.target, store.target.type)),)
        guard = kept("was_written", build.ONE, BOOL, init=True) if is_optional else build.ONE
        return tuple(log), forms.branch(guard, undo)


def refuse_to_undo(symbol: n.Symbol, loop: n.Loop) -> NoReturn:
    reason = f"the adjoint needs what this loop overwrites in '{symbol.name}', and has no room for a loop so long or of unknown length"
    forms.refuse(f"{reason}; write to a second array", loop.span)
