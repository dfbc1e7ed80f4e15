"""Takes back the writes of one iteration to memory that other iterations use too, and that so cannot be copied whole.

    s[t] = s[t] * s[t];                      s_old = s[t];
                                             s[t] = s[t] * s[t];
    ...                                      ...
                                             s[t] = s_old;

Each store has a log of its own, with an entry for each trip of the loops around it. An entry has the old value, the
subscripts that may have changed since, and whether the store was made. A loop of unknown length has no room for that.
If no two of its iterations write the same element of an argument, the old values go to a work array instead.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple, NoReturn

from okl_py.derive import effects, forms, loops
from okl_py.derive.meeting import Meetings
from okl_py.derive.reverse.carrying import LATER
from okl_py.derive.reverse.snapshots import Keeper, Scope
from okl_py.derive.slicing import sliced
from okl_py.diagnostics import NOWHERE
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, PLAIN, Array, Pointer, Type

_MOST_ENTRIES = 1024


class Trip(NamedTuple):
    """The number of a loop's trip, as the store spells it and as the code that takes it back does."""

    forward: n.Expr
    backward: n.Expr
    length: int


class _Position(NamedTuple):
    """Where a statement stands within the code that is logged."""

    trips: tuple[Trip, ...]
    is_optional: bool = False
    storage: n.Storage = n.Storage.LOCAL


class UndoLog:
    """`body` is the code that also writes the logs, which are in `declarations`. `undo` takes back what it wrote."""

    def __init__(
        self, body: n.Body, variables: Collection[n.Symbol], scope: Scope, keeper: Keeper, trips: tuple[Trip, ...] = ()
    ) -> None:
        """`trips` is for a loop around the code, if the logs must outlast that."""
        self._variables, self._scope, self._keeper = variables, scope, keeper
        visible = {each.symbol for each in body if isinstance(each, n.Declare) and not trips}
        self._unusable = (walk.declared_in(body) - visible) | forms.written_by(*body)
        """The variables that are gone or changed when the writes are taken back."""
        self._declarations: list[n.Declare] = []
        self._entries: set[n.Stmt] = set()
        """The statements that copy an old value to a log."""
        body, self.undo = self._logged(body, _Position(trips))
        self.body = loops.map_nests(body, self._with_logs_first) if self._entries else body
        self.declarations = tuple(self._declarations)

    def _with_logs_first(self, loop: n.Loop) -> n.Body:
        """If several iterations may store to one element, only the first finds its old value. So a slice logs them."""
        facts = self._keeper.facts
        stores = {each: store for each, store in forms.stores_in([loop]) if forms.root(store.target) in self._variables}
        others = [each for each in walk.statements([loop]) if each not in self._entries]
        read = {updates.spelling(place) for each in others for place in forms.places_in(*forms.operands_of(each))}
        # An iteration that reads an element has it to itself.
        blind = [each for each, store in stores.items() if not store.op and updates.spelling(store.target) not in read]
        if not blind or not Meetings(loop, self._keeper.body).meeting(blind):
            return (loop,)
        logs = forms.written_by(*self._entries) | {each.symbol for each in self._declarations}
        live = {symbol: effects.whole(symbol) for symbol in logs}
        first = sliced(facts, forms.replacing((loop,), dict.fromkeys(stores, ())), live)
        second = forms.replacing(
            (loop,), {each: () for each, s in forms.stores_in([loop]) if forms.root(s.target) in logs}
        )
        choice = forms.read_by(*forms.replacing(first, dict.fromkeys(self._entries, ())))
        spoilt = effects.meeting(facts.of(*first).writes, facts.of(*second).reads)
        if spoilt or not choice.isdisjoint(forms.written_by(*stores)):
            refuse_to_undo(forms.root(stores[blind[0]].target), blind[0])
        return *forms.with_own_symbols(first), *second

    def _logged(self, body: n.Body, position: _Position) -> tuple[n.Body, n.Body]:
        forward: n.Body = ()
        backward: n.Body = ()
        for statement in body:
            code, undo = self._statement(statement, position)
            forward, backward = forward + code, undo + backward
        return forward, backward

    def _statement(self, statement: n.Stmt, position: _Position) -> tuple[n.Body, n.Body]:
        if forms.written_by(statement).isdisjoint(self._variables):
            return (statement,), ()
        if not position.trips and not position.is_optional and any(map(self._is_long, loops.all_loops([statement]))):
            return self._by_elements(statement)
        if isinstance(statement, n.If):
            position = position._replace(is_optional=True)
            first, second = self._logged(statement.body, position), self._logged(statement.otherwise, position)
            return (replace(statement, body=first[0], otherwise=second[0]),), first[1] + second[1]
        return self._loop(statement, position) if isinstance(statement, n.Loop) else self._store(statement, position)

    def _is_phase(self, loop: n.Loop) -> bool:
        """Whether the logs of a loop's iterations can be `@exclusive`."""
        if not loops.is_inner(loop) or self._scope.is_inner or loops.is_tiled(loop):
            return False
        return self._lasts(loops.header(loop).start) and self._lasts(loops.header(loop).count)

    def _is_long(self, loop: n.Loop) -> bool:
        values = loops.values_of(loop)
        is_short = (values is not None and len(values) <= _MOST_ENTRIES) or self._is_phase(loop)
        return not is_short and not forms.written_by(loop).isdisjoint(self._variables)

    def _loop(self, loop: n.Loop, position: _Position) -> tuple[n.Body, n.Body]:
        if self._is_phase(loop):
            self._unusable.discard(loops.iterator_of(loop))
            body, undo = self._logged(loop.body, position._replace(storage=n.Storage.EXCLUSIVE))
            return (replace(loop, body=body),), (replace(loop, body=undo),)
        values = loops.values_of(loop)
        if values is None or math.prod(trip.length for trip in position.trips) * len(values) > _MOST_ENTRIES:
            refuse_to_undo(next(s for s in self._variables if s in forms.written_by(loop)), loop)
        counter, back = loops.new_counter("trip")
        trip = Trip(loops.trip_of(loop), back, max(len(values), 1))
        body, undo = self._logged(loop.body, position._replace(trips=(*position.trips, trip)))
        return (replace(loop, body=body),), (
            loops.counting_down(counter, build.literal(len(values) - 1), build.ZERO, undo),
        )

    def _lasts(self, expr: n.Expr) -> bool:
        """Whether the code that takes a store back can evaluate an integer, and get the same."""
        return all(s not in self._unusable and self._keeper.facts.never_changes(s) for s in walk.symbols_in(expr))

    def _store(self, statement: n.Stmt, position: _Position) -> tuple[n.Body, n.Body]:
        target = _target_of(statement)
        log: list[n.Stmt] = []

        def kept(suffix: str, value: n.Expr, type: Type) -> n.Expr:
            """Logs a value, and gives the entry that has it. Only the flags start as zeros."""
            init = None
            for trip in reversed(position.trips):
                type = Array(type, trip.length)
            if value is build.ONE:
                init = forms.zero(type)
            symbol = n.Symbol(f"{forms.root(target).name}_{suffix}", type, PLAIN, position.storage)
            self._declarations.append(n.Declare(statement.span, symbol, init))
            written, read = build.variable(symbol), build.variable(symbol)
            for trip in position.trips:
                written, read = build.index(written, trip.forward), build.index(read, trip.backward)
            log.append(build.assign(written, walk.copy(value)))
            return read

        subscripts = {each: kept("at", each, each.type) for each in forms.subscripts(target) if not self._lasts(each)}
        undo = build.assign(walk.rewrite(target, walk.replacing(subscripts)), kept("old", target, target.type))
        self._entries.add(log[-1])
        guard = kept("was_written", build.ONE, BOOL) if position.is_optional else build.ONE
        return (*log, statement), forms.branch(guard, (undo,))

    def _by_elements(self, whole: n.Stmt) -> tuple[n.Body, n.Body]:
        """Each store gets a work array. A slice of the code finds the elements again, so they must not depend on it."""
        facts, written = self._keeper.facts, [s for s in self._variables if s in forms.written_by(whole)]
        for loop in loops.all_loops([whole]):
            writes = effects.only(facts.of(*loop.body).writes, written)
            carried = [] if loops.is_parallel(loop) else self._keeper.carrying.carried(loop, writes, writes, LATER)
            for symbol in (*carried, *(s for s in writes if not isinstance(s.type, Pointer))):
                refuse_to_undo(symbol, loop)
        saves: dict[n.Stmt, n.Body] = {}
        undo: n.Body = ()
        stores = [each for each, store in forms.stores_in([whole]) if forms.root(store.target) in written]
        for store in stores:
            target = _target_of(store)
            room = self._keeper.signature.work(forms.root(target), "saved")
            old = forms.rerooted(target, build.variable(room))
            saves[store] = build.assign(old, walk.copy(target)), store
            self._entries.add(saves[store][0])
            back = forms.replacing((whole,), {**dict.fromkeys(stores, ()), store: (build.assign(target, old),)})
            back = sliced(facts, back, {symbol: effects.whole(symbol) for symbol in written})
            if not all(symbol is room or self._lasts(build.variable(symbol)) for symbol in facts.of(*back).reads):
                refuse_to_undo(forms.root(target), store)
            undo = back + undo
        return forms.replacing((whole,), saves), undo


class ElementLog(UndoLog):
    """For one `for` loop of any length. `trip` is the code that takes back what one of its iterations wrote."""

    def __init__(self, loop: n.Loop, variables: Collection[n.Symbol], scope: Scope, keeper: Keeper) -> None:
        super().__init__((loop,), variables, scope, keeper)
        (logged,) = self.body
        assert isinstance(logged, n.Loop)
        self.forward = logged.body
        self.trip = tuple(each for back in loops.outermost(self.undo, lambda _: True) for each in back.body)
        if not keeper.facts.of(*self.trip).writes.keys() <= set(variables):
            refuse_to_undo(next(iter(variables)), loop)

    def _statement(self, statement: n.Stmt, position: _Position) -> tuple[n.Body, n.Body]:
        return self._by_elements(statement)


def _target_of(statement: n.Stmt) -> n.Expr:
    store = forms.as_store(statement)
    assert store
    if isinstance(statement, n.Atomic):
        name = forms.root(store.target).name
        forms.refuse(f"the adjoint needs what '{name}' held before this update; update a second array", statement.span)
    return store.target


def refuse_to_undo(symbol: n.Symbol, loop: n.Stmt) -> NoReturn:
    reason = f"the adjoint needs what this loop overwrites in '{symbol.name}', and has no room to keep it"
    span = next((node.span for node in walk.walk(loop) if node.span is not NOWHERE), symbol.span)
    forms.refuse(f"{reason}; write to a second array, or work in a variable and store once", span)
