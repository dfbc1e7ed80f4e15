"""Copies the vectors that a loop of sums loads for every row into a *panel*, from which all later rows take them.

    for (p = 0; p < k; ++p)                      if (!is_copied) for (p = 0; p < k; ++p) panel[p] = load(&B[n * p + x]);
      sum += A[k * y + p] * load(&B[n * p + x]);   is_copied = true;
                                                 for (p = 0; p < k; ++p) sum += A[k * y + p] * panel[p];

A panel is aligned and contiguous, wherever its vectors came from: long rows, a column, or the ragged end of a row.
It is legal since the first row to reach the loop would make the very same loads, of which neither the loop nor one that
repeats it changes any. Nor can any row change what two rows read, or the nest would have a race.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace
from functools import partial

from okl_py.analysis.definitions import Definitions
from okl_py.machine.processor import LINE_BYTES
from okl_py.passes.lanes import effects
from okl_py.tree import build, places, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, Array

_MOST_PANEL_BYTES = 2**20
"""A longer loop loads from the arrays themselves."""


class Panels:
    def __init__(
        self, body: n.Body, moving: set[n.Symbol], unwritten: Container[n.Symbol], slot: n.Expr, slots: int
    ) -> None:
        """`moving` has the counters of the rows. `slot` says which of the `slots` vectors in step is meant."""
        self._definitions, self._unwritten, self._slot, self._slots = Definitions(body), unwritten, slot, slots
        self._own = walk.declared_in(body)
        self._moving = moving | (places.pointed_into(*body) & self._own)
        self._moving |= effects.written(*body) | effects.shared_variables(*body)
        for each in (s for s in walk.statements(body) if isinstance(s, n.Declare) and not s.symbol.is_constant):
            # A variable that is declared in several scopes must stay in each of them.
            if not (each.symbol.type.is_integer and each.init and self._stays(each.init)):
                self._moving.add(each.symbol)
        self.declarations: list[n.Stmt] = []
        """These belong before the loops over the rows."""

    def _stays(self, expr: n.Expr, *counters: n.Symbol) -> bool:
        """Whether an expression has the same value in every row, at the same values of some counters."""
        loads = (each for each in walk.walk(expr) if isinstance(each, n.Index | n.Dereference | n.Call))
        addresses = (each for each in walk.walk(expr) if isinstance(each, n.Builtin) and each.name == "lanes_load")
        arrays = *map(_array_of, loads), *(_array_at(load.arguments[0]) for load in addresses)
        return all(array in self._unwritten for array in arrays) and self._is_at_one_place(expr, *counters)

    def _is_at_one_place(self, expr: n.Expr, *counters: n.Symbol) -> bool:
        return self._moving.intersection(walk.symbols_in(expr)) <= set(counters)

    def body(self, body: n.Body, counters_of_sums: Container[n.Symbol]) -> n.Body:
        def visit(statement: n.Stmt, outermost: n.Loop | None = None) -> n.Body:
            if isinstance(statement, n.Loop):
                header, outermost = self._definitions.counted.get(statement), outermost or statement
                if header and header.counter in counters_of_sums:
                    return self._with_panel(statement, outermost) or (statement,)
            return (walk.map_bodies(statement, partial(walk.flat_map, function=partial(visit, outermost=outermost))),)

        return walk.flat_map(body, visit)

    def _with_panel(self, loop: n.Loop, outermost: n.Loop) -> n.Body | None:
        """`outermost` is the loop that holds every run of this one by a position. It may be the same."""
        header = self._definitions.counted[loop]
        jumps = walk.has_jump_out(loop.body)
        if jumps or (header.start.value, header.op, header.step) != (0, "<", 1) or not self._stays(header.bound):
            return None
        loads = {load: updates.spelling(load) for load in self._common_loads(loop, header.counter, outermost)}
        distinct = {key: load for load, key in loads.items()}
        if len({load.type for load in loads}) != 1:
            return None
        one_trip = Array(Array(next(iter(loads)).type, self._slots), len(distinct))
        trips = int(header.bound.value or _MOST_PANEL_BYTES // one_trip.size)
        if not 0 < trips * one_trip.size <= _MOST_PANEL_BYTES:
            return None
        panel, flags = (
            n.Symbol("panel", Array(one_trip, trips), alignment=LINE_BYTES),
            n.Symbol("is_copied", Array(BOOL, self._slots)),
        )
        self.declarations += n.Declare(loop.span, panel), n.Declare(loop.span, flags, build.zero(flags.type, loop.span))

        def cell(key: object) -> n.Expr:
            row = build.index(build.variable(panel), build.variable(header.counter))
            return build.index(build.index(row, build.literal(list(distinct).index(key))), walk.copy(self._slot))

        counter = replace(header.counter)  # With a counter of its own, this loop is not taken for one of sums.
        copies = tuple(build.assign(cell(key), walk.copy(load)) for key, load in distinct.items())
        copies = walk.rewrite_body(copies, walk.substituting({header.counter: build.variable(counter)}))
        flag = build.index(build.variable(flags), self._slot)
        copy = (
            build.counted(counter, walk.copy(header.bound), copies, loop.span, "unroll 1"),
            build.assign(flag, build.ONE),
        )
        using = walk.rewrite(loop, walk.replacing({load: cell(key) for load, key in loads.items()}))
        body = n.If(loop.span, build.unary("!", walk.copy(flag)), copy), using
        fits = build.binary("<=", header.bound, build.literal(trips))
        return body if fits.value else (n.If(loop.span, fits, body, (loop,)),)

    def _common_loads(self, loop: n.Loop, counter: n.Symbol, outermost: n.Loop) -> Iterator[n.Expr]:
        """The loads of vectors that each trip is sure to make, with an address that needs no variable of the loop's."""
        inside, simple = walk.declared_in(loop.body), [s for s in loop.body if isinstance(s, n.Declare | n.Evaluate)]
        is_common = self._is_at_one_place if all(map(self._keeps_memory, walk.statements([outermost]))) else self._stays
        for statement in simple:
            optional = walk.optional_parts(statement)
            for node in walk.walk(statement):
                if not (isinstance(node, n.Builtin) and node.name in ("lanes_load", "lanes_each")):
                    continue
                used = walk.symbols_in(node)
                if node not in optional and counter in used and inside.isdisjoint(used) and is_common(node, counter):
                    yield node

    def _keeps_memory(self, statement: n.Stmt) -> bool:
        """Whether a statement's own expressions change nothing but variables of the iteration."""
        if store := effects.as_store(statement):
            return places.of(store.target).variable in self._own
        parts = [part for part in walk.expressions(statement) if part is not getattr(statement, "step", None)]
        is_counted = not isinstance(statement, n.Loop) or statement in self._definitions.counted
        return is_counted and not isinstance(statement, n.Atomic) and effects.only_reads(*parts)


def _array_of(load: n.Expr) -> n.Symbol | None:
    whole = places.of(load)
    return _array_at(whole.pointer) if whole.pointer else whole.variable


def _array_at(address: n.Expr) -> n.Symbol | None:
    """The array, or the pointer variable, from which an address is worked out."""
    match address:
        case n.AddressOf():
            return _array_of(address.operand)
        case n.Binary(op="+" | "-") if not address.left.type.is_integer:
            return _array_at(address.left)
        case n.Expr(type=Array()):
            return _array_of(address)
        case n.Variable():
            return address.symbol
    return None
