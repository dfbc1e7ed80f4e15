"""The adjoint of an ordinary loop, each of whose iterations needs the variables as they were when it began.

It takes the first of these ways that applies:

1. No iteration needs what another writes, as in a sum. The loop is just run backwards.
2. What an iteration needs is never overwritten, as in `p[k] = p[k - 1] * x`. The loop first runs forwards.
3. The loop is short and of constant length. On the way forwards, it writes a *tape* with the state before each trip.
4. It keeps *checkpoints*. The state after `t` trips goes to the slot `popcount(t)`, which leaves there the state after
   each number of trips that is `t` with some low bits cleared. A trip is reached again from the nearest of those. So
   `n` trips need `log2(n)` slots, and are computed again `log2(n) / 2` times on average.

Memory that other iterations of a parallel loop use too has no checkpoints. If each trip overwrites elements of its own,
as in a tridiagonal solve, their old values go to a work array, and the trips are taken back one by one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from okl_py.derive import effects, forms, gradients, loops
from okl_py.derive.effects import Footprint
from okl_py.derive.gradients import Gradient
from okl_py.derive.reverse.carrying import EARLIER, LATER, SAME
from okl_py.derive.reverse.snapshots import Keeper, Scope, Snapshots, numbers_to_copy
from okl_py.derive.reverse.undoing import ElementLog, Trip, UndoLog, refuse_to_undo
from okl_py.derive.slicing import loop_body
from okl_py.frontend.semantics import popcount
from okl_py.tree import build
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG, Pointer

_MOST_TAPED_NUMBERS = 512
"""The longest tape of one position. Checkpoints take less room, and more time."""
_MOST_COPIES_OF_AN_ARGUMENT = 8
"""With fewer slots than a count of trips has bits, the slots go to its highest ones."""


class LoopReversal:
    """`backward` is the adjoint of the loop's body."""

    def __init__(self, loop: n.Loop, backward: n.Body, scope: Scope, keeper: Keeper) -> None:
        self._facts = facts = keeper.facts
        self._loop, self._backward, self._scope, self._keeper = loop, backward, scope, keeper
        self._trip_type = LONG if loop.init and loops.iterator_of(loop).type.size == LONG.size else INT
        writes = facts.of(*loop.body).writes
        self._needs = effects.only(facts.of(*backward).reads, writes)
        """What the adjoint of an iteration reads, of the variables that the loop writes."""
        self._fed = self._carried(writes, self._needs, LATER)
        """The variables in which an earlier iteration provides some of that."""
        live = facts.over_all_trips(loop, effects.only(self._needs, self._fed))
        self._forward = loop_body(facts, loop, live) if self._fed or not loop.init else ()
        self.restored: list[n.Symbol] = []
        """The memory that `code` writes, and yet leaves as it was."""

    def _carried(self, writes: Footprint, reads: Footprint, reader: int) -> list[n.Symbol]:
        return self._keeper.carrying.carried(self._loop, writes, reads, reader)

    def code(self) -> n.Body:
        """A variable is *spoilt* if what an iteration needs of it may be overwritten before that iteration's turn."""
        ours, theirs = self._facts.of(*self._forward).writes, self._facts.of(*self._backward).writes
        by_forward = {*self._carried(ours, self._needs, SAME), *self._carried(ours, self._needs, EARLIER)}
        by_backward = self._carried(theirs, self._needs, EARLIER)
        spoilt = [symbol for symbol in self._needs if symbol in by_forward or symbol in by_backward]
        once = [s for s in spoilt if s not in self._fed and s not in by_backward and self._scope.can_copy(s)]
        taped = [symbol for symbol in spoilt if symbol not in once]
        values = loops.values_of(self._loop)
        if not taped:
            there, back = self._as_it_is(theirs)
        elif values is not None and self._fits_a_tape(taped, len(values)):
            there, back = self._with_tape(taped, len(values))
        elif not any(map(self._scope.can_copy, taped)):
            forward, undo, backward = self._with_work_arrays(taped)
            there, back = loops.around([self._loop], forward), self._backwards((*undo, *backward))
        else:
            state = effects.joined(self._needs, self._facts.of(*self._forward).reads)
            return self._with_checkpoints([symbol for symbol in state if symbol in ours or symbol in theirs])
        start = Snapshots(once, self._scope, self._keeper)
        return *start.declarations, *start.save(), *there, *start.restore(), *back

    def _fits_a_tape(self, variables: list[n.Symbol], trips: int) -> bool:
        if not all(map(self._scope.can_copy, variables)):
            return True
        if any(isinstance(symbol.type, Pointer) for symbol in variables):
            return trips <= _MOST_COPIES_OF_AN_ARGUMENT
        return trips <= 4 or trips * sum(numbers_to_copy(s, self._scope) for s in variables) <= _MOST_TAPED_NUMBERS

    def _as_it_is(self, written: Footprint) -> tuple[n.Body, n.Body]:
        loop = self._loop
        if not loop.init:
            counting, trips = self._counting(self._forward, lambda _: ())
            return counting, (build.counted(loops.new_counter("trip")[0], trips, self._backward),)
        summed = gradients.only_added_to(*self._backward)
        touched = effects.joined(self._facts.of(*self._backward).reads, written)
        others = effects.only(written, {symbol for symbol in written if isinstance(symbol, Gradient)} - summed)
        in_any_order = not (
            self._carried(others, touched, LATER) or self._carried(others, touched, EARLIER) or self._forward
        )
        back = (replace(loop, body=self._backward),) if in_any_order else self._backwards(self._backward)
        return loops.around([loop], self._forward), back

    def _backwards(self, body: n.Body) -> n.Body:
        """The `for` loop with its iterations in the opposite order."""
        header, values = loops.header(self._loop), loops.values_of(self._loop)
        if values is not None and not values:
            return ()
        is_plain = header.step.value in (1, -1) and loops.last_value(self._loop).type is header.iterator.type is INT
        if is_plain or (values and header.iterator.type in (INT, LONG)):
            last = build.literal(values[-1]) if values else loops.last_value(self._loop)
            loop = loops.counting_down(header.iterator, last, header.start, body, -int(header.step.value or 0))
            return (replace(loop, span=self._loop.span, pragmas=self._loop.pragmas),)
        counter = n.Symbol("trip", header.count.type)
        body = loops.at_trip(self._loop, build.variable(counter), body)
        return (loops.counting_down(counter, build.subtract(header.count, build.ONE), build.ZERO, body),)

    def _with_tape(self, variables: list[n.Symbol], trips: int) -> tuple[n.Body, n.Body]:
        trip, trips = loops.trip_of(self._loop), max(trips, 1)
        logged = [symbol for symbol in variables if not self._scope.can_copy(symbol)]
        self.restored = logged
        tape = Snapshots([symbol for symbol in variables if symbol not in logged], self._scope, self._keeper, trips)
        ours = UndoLog(self._forward, logged, self._scope, self._keeper, (Trip(trip, trip, trips),))
        theirs = UndoLog(self._backward, logged, self._scope, self._keeper)
        there = (*tape.declarations, *ours.declarations, replace(self._loop, body=(*tape.save(trip), *ours.body)))
        back = (*tape.restore(trip), *ours.undo, *theirs.declarations, *theirs.body, *theirs.undo)
        return there, self._backwards(back)

    def _with_work_arrays(self, variables: list[n.Symbol]) -> tuple[n.Body, n.Body, n.Body]:
        """A trip that keeps what it overwrites, the code that takes it back, and its adjoint, which leaves no trace."""
        if not variables:
            return self._forward, (), self._backward
        if not self._loop.init:
            refuse_to_undo(variables[0], self._loop)
        self.restored = variables
        ours = ElementLog(replace(self._loop, body=self._forward), variables, self._scope, self._keeper)
        theirs = UndoLog(self._backward, variables, self._scope, self._keeper)
        return ours.forward, ours.trip, (*theirs.declarations, *theirs.body, *theirs.undo)

    def _counting(self, forward: n.Body, after_trip: Callable[[n.Expr], n.Body]) -> tuple[n.Body, n.Expr]:
        """The loop as it runs forwards and counts its trips, and the count. `after_trip` gets the count so far."""
        trips = build.variable(symbol := n.Symbol("trips", self._trip_type))
        body = (*forward, build.assign(trips, build.ONE, "+"), *after_trip(trips))
        return (n.Declare(self._loop.span, symbol, build.ZERO), replace(self._loop, body=body, pragmas=())), trips

    def _with_checkpoints(self, state: list[n.Symbol]) -> n.Body:
        forward, undo, backward = self._with_work_arrays([each for each in state if not self._scope.can_copy(each)])
        state = list(filter(self._scope.can_copy, state))
        values = loops.values_of(self._loop)
        needed = 8 * self._trip_type.size if values is None else (len(values) + 1).bit_length()
        has_arguments = any(isinstance(symbol.type, Pointer) for symbol in state)
        slots = min(needed, _MOST_COPIES_OF_AN_ARGUMENT) if has_arguments else needed
        checkpoints = Snapshots(state, self._scope, self._keeper, slots)

        def has_slot(trips: n.Expr) -> n.Expr:
            return build.ONE if slots == needed else build.binary("<", popcount(trips), build.literal(slots))

        def save(trips: n.Expr) -> n.Body:
            return forms.branch(has_slot(trips), checkpoints.save(popcount(trips)))

        counting, trips = self._counting(forward, save)
        symbols = [n.Symbol(name, trips.type) for name in ("trip", "reached", "again")]
        trip, reached, again = map(build.variable, symbols)
        nearest: n.Body = (n.Declare(self._loop.span, symbols[1], build.binary("&", trip, build.add(trip, build.ONE))),)
        if slots < needed:
            lower = build.assign(reached, build.subtract(reached, build.ONE), "&")
            nearest += (n.Loop(self._loop.span, (), forms.negation(has_slot(reached)), None, (lower,)),)

        def from_reached(end: n.Expr, code: n.Body) -> n.Body:
            start = n.Declare(self._loop.span, symbols[2], reached)
            return loops.around([replace(build.counted(symbols[2], end, ()), init=(start,))], code)

        body = (
            *nearest,
            *from_reached(build.add(trip, build.ONE), loops.at_trip(self._loop, again, undo)),
            *checkpoints.restore(popcount(reached)),
            *from_reached(trip, (*loops.at_trip(self._loop, again, forward), *save(build.add(again, build.ONE)))),
            *loops.at_trip(self._loop, trip, backward),
        )
        back = loops.counting_down(symbols[0], build.subtract(trips, build.ONE), build.ZERO, body)
        return *checkpoints.declarations, *checkpoints.save(build.ZERO), *counting, back
