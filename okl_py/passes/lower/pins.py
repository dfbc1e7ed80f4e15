"""Keeps the multiply-adds of a sum beside their loads, where NVIDIA's compiler would part them.

    for (m = 0; m < 35; ++m) sum = fma(D[n + 35 * m], s[m], sum);
    if (e < elements) out[e] = sum;

That compiler unrolls the loop, sees that only the branch needs the sum, and moves each `fma` into the branch. It leaves
the loads where they were, so with several such sums their values may fill all the registers. This pass makes the loop

    for (m = 0; m < 35; ++m) sum = okl_pinned(fma(D[n + 35 * m], s[m], sum));

`okl_pinned` gives its argument through an empty piece of assembly, which the compiler does not move. No value changes.
Since that also hides the value from some of the compiler's other work, only sums of this shape are pinned.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import build, places, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import DOUBLE, FLOAT

_Guards = tuple[tuple[n.If, bool], ...]
"""The branches around a statement, the outermost first, each with whether the statement is in its `else`."""


class _Place(NamedTuple):
    """Where a statement stands."""

    statement: n.Stmt
    guards: _Guards
    loops: tuple[n.Loop, ...]


def pin_sums(site: Site) -> Variant:
    body = site.variant.body
    if not site.target.sinks_multiply_adds or not any(map(_is_multiply_add, site.facts.definitions.notable)):
        return site.variant
    sunk = _Sums(site).sunk_updates()
    return site.with_body(*walk.map_statements(body, lambda s: (_pinned(s) if s in sunk else s,)))


def _is_multiply_add(node: n.Node) -> bool:
    return isinstance(node, n.Builtin) and node.name in ("multiply_add", "fma") and node.type in (FLOAT, DOUBLE)


def _pinned(update: n.Stmt) -> n.Stmt:
    assert isinstance(update, n.Evaluate) and isinstance(update.expr, n.Assign)
    source = update.expr.source
    return walk.rewrite(update, walk.replacing({source: build.builtin("pinned", source.type, source)}))


def _variable_set_by(statement: n.Stmt) -> n.Symbol | None:
    """The variable of the thread's own that a statement declares or assigns to."""
    match statement:
        case n.Declare(symbol=symbol):
            return symbol
        case n.Evaluate(expr=n.Assign(target=target)):
            variable = places.of(target).variable
            return variable if variable and variable.storage is not n.Storage.SHARED else None
    return None


class _Sums:
    """Finds the sums of a device kernel that are needed only under a later guard."""

    def __init__(self, site: Site) -> None:
        self._counted = site.facts.definitions.counted
        self._places: list[_Place] = []
        self._mentions: dict[n.Symbol, list[int]] = defaultdict(list)
        """For each variable, the statements that name it, as indices of `_places`."""
        self._declarations: dict[n.Symbol, _Place] = {}
        self._note(site.variant.body, (), ())

    def _note(self, body: n.Body, guards: _Guards, loops: tuple[n.Loop, ...]) -> None:
        for statement in body:
            for symbol in walk.symbols_in(*walk.expressions(statement)):
                self._mentions[symbol].append(len(self._places))
            self._places.append(_Place(statement, guards, loops))
            if isinstance(statement, n.Declare):
                self._declarations[statement.symbol] = self._places[-1]
            if isinstance(statement, n.If):
                self._note(statement.body, (*guards, (statement, False)), loops)
                self._note(statement.otherwise, (*guards, (statement, True)), loops)
            else:
                inside = (*loops, statement) if isinstance(statement, n.Loop) else loops
                self._note(walk.substatements(statement), guards, inside)

    def sunk_updates(self) -> set[n.Stmt]:
        return {
            place.statement
            for at, place in enumerate(self._places)
            if (total := self._sum_updated(place)) and self._is_needed_only_under_guards(total, at)
        }

    def _sum_updated(self, place: _Place) -> n.Symbol | None:
        """The variable to which a statement adds a product, in loops that can all be unrolled."""
        match place.statement:
            case n.Evaluate(expr=n.Assign(op="", source=source)) if _is_multiply_add(source):
                total = _variable_set_by(place.statement)
                if total in self._declarations and total in walk.symbols_in(source):
                    loops = place.loops[len(self._declarations[total].loops) :]
                    return total if loops and all(map(self._may_be_unrolled, loops)) else None
        return None

    def _may_be_unrolled(self, loop: n.Loop) -> bool:
        values = self._counted[loop].values if loop in self._counted else None
        return values is not None and (not values[1:] or "unroll 1" not in loop.pragmas)

    def _is_needed_only_under_guards(self, total: n.Symbol, update: int) -> bool:
        """Whether all that follows from a sum is used under the update's own guards and at least one more."""
        own, pending, seen, is_needed = self._places[update].guards, [total], {total}, False
        while pending:
            for place in (self._places[at] for at in self._mentions[pending.pop()] if at > update):
                if place.guards[: len(own)] != own:
                    return False
                if len(place.guards) > len(own):
                    is_needed = True
                elif (follower := _variable_set_by(place.statement)) is None:
                    return False
                elif follower not in seen:
                    seen.add(follower)
                    pending.append(follower)
        return is_needed
