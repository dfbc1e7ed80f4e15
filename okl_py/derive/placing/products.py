"""Finds the loops of a phase in which all positions along an axis add to the same elements of a gradient.

The phase here is a chain of `@inner` loops. For transposing.py, the terms of such a *product* must be computed by
another position than their own. That one declares the integers of the loops and guards again, and reads memory as it
is. Any other value is an *operand*, which the position that has it must stage.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from okl_py.derive import effects, forms, gradients, loops
from okl_py.derive.effects import Effects
from okl_py.derive.meeting import Meetings
from okl_py.derive.slicing import sliced, without_unused_variables
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, Pointer

_MOST_POSITIONS_FOR_A_GLOBAL_TRIP = 4
"""Atomic additions to global memory cost so much that it is better to leave some positions idle."""


@dataclass(eq=False)
class Operand:
    """A place that the terms read, or a test around them. It has a *slot* for each trip that may change it."""

    place: n.Expr
    before: n.Stmt
    """It is staged just before this loop or branch."""
    around: list[n.Loop]
    within: list[n.Loop]
    """The loops in that statement whose iterators are in its subscripts."""

    @property
    def slots(self) -> int:
        return math.prod(len(loops.values_of(loop) or ()) for loop in (*self.around, *self.within))

    def slot(self, first: int) -> n.Expr:
        number: n.Expr = build.ZERO
        for loop in (*self.around, *self.within):
            trips = build.literal(len(loops.values_of(loop) or ()))
            number = build.add(build.multiply(trips, number), loops.trip_of(loop))
        return build.add(build.literal(first), number)


Swap = tuple[tuple[n.Loop, ...], n.Loop]
"""Some `@inner` loops, and the ordinary loop that changes places with them."""
Step = n.Declare | n.Loop | n.Expr
"""One step of the way from the body of a phase to a statement: a declaration, a loop or a condition."""


class Product(NamedTuple):
    positions: tuple[n.Loop, ...]
    """The `@inner` loops whose iterations meet, from the lowest axis."""
    loop: n.Loop
    """The ordinary loop that changes places with them."""
    sites: list[n.Stmt]
    terms: n.Body
    """The slice of the loop's body that makes those additions."""
    operands: dict[n.Expr, Operand]
    way: list[Step]

    @property
    def values(self) -> range:
        """Those of the loop's iterator, in rising order."""
        values = loops.values_of(self.loop) or range(0)
        return values if values.step > 0 else values[::-1]

    def summing(self, parts: list[n.Body], staged: Mapping[n.Expr, n.Expr], unrolls: bool = True) -> n.Body:
        """Ordinary loops over the positions for each part. A step of the way is inside them only if it must be."""
        serial = {loops.iterator_of(loop): replace(loop, attributes=()) for loop in reversed(self.positions)}
        varying, outside, inside = set(serial), list[Step](), list[Step]()
        for step in (staged.get(each, each) if isinstance(each, n.Expr) else each for each in self.way):
            if isinstance(step, n.Expr) and (shorter := _narrowed(serial, step)):
                serial |= shorter
            elif isinstance(step, n.Loop) or varying.isdisjoint(walk.symbols_in(step)):
                outside.append(step)
            else:
                inside.append(step)
                varying |= {step.symbol} if isinstance(step, n.Declare) else set()
        # Tensor cores pad the innermost loop to a multiple of their own length, so that one is the longest.
        *first, last = sorted(serial.values(), key=lambda loop: len(loops.values_of(loop) or ()))
        if unrolls and self.loop.pragmas and (values := loops.values_of(last)):
            last = replace(last, pragmas=(f"unroll {len(values)}",))
        sums = [forms.with_own_symbols(_along([*first, last, *inside], part)) for part in parts]
        return without_unused_variables(_along(outside, tuple(statement for each in sums for statement in each)))


def _along(way: list[Step], body: n.Body) -> n.Body:
    for step in reversed(way):
        if isinstance(step, n.Expr):
            body = forms.branch(step, body)
        else:
            body = (step, *body) if isinstance(step, n.Declare) else loops.around([step], body)
    return body


def _narrowed(serial: dict[n.Symbol, n.Loop], test: n.Expr) -> dict[n.Symbol, n.Loop] | None:
    """The loop whose first trips pass a test, without the others, if the test depends on its iterator alone."""
    for iterator, loop in serial.items():
        values = loops.values_of(loop) or range(0)
        outcomes = [forms.substituted(test, {iterator: build.literal(each, iterator.type)}).value for each in values]
        count = sum(map(bool, outcomes))
        if count and None not in outcomes and all(outcomes[:count]):
            return {iterator: loops.over_range(iterator, values[:count])}
    return None


def products_in(chain: list[n.Loop], meetings: Meetings, facts: Effects) -> list[Product]:
    body = chain[-1].body
    if loops.loops_in(body) or not loops.is_box(chain) or any(map(loops.is_tiled, chain)):
        return []
    if not all(meetings.algebra.of(header.count).value and header.step.value for header in map(loops.header, chain)):
        return []
    finder = _Finder(chain, meetings, facts)
    groups: dict[Swap, list[n.Stmt]] = {}
    for site, store in forms.stores_in(body):
        if forms.root(store.target) in finder.summed and (swap := finder.swap_for(site, store.target)):
            groups.setdefault(swap, []).append(site)
    return [product for swap, sites in groups.items() if (product := finder.product(*swap, sites))]


class _Finder:
    def __init__(self, chain: list[n.Loop], meetings: Meetings, facts: Effects) -> None:
        self._chain, self._meetings, self._facts = chain, meetings, facts
        self._own, self._written = walk.declared_in(chain[-1].body), forms.written_by(chain[-1])
        self.summed = gradients.only_added_to(chain[-1]) - self._own
        self._operands: dict[Hashable, Operand] = {}

    def swap_for(self, site: n.Stmt, target: n.Expr) -> Swap | None:
        """The axes along which an addition meets itself, and a loop that could take their place.

        The loop is the outermost whose iterator chooses no operand, or else the innermost of all. It takes the place
        of several axes only if it has enough trips to keep their positions busy. Along the others, additions stay
        atomic.
        """
        context, offset = self._meetings.contexts[site], effects.offset_of(target, self._meetings.algebra)
        if offset is None:
            return None
        others = [term for term in offset.terms if not term.symbols <= self._iterators(site)]
        used = {symbol for term in offset.terms for symbol in term.symbols}
        meeting = [context[at].loop for at in self._meetings.levels_that_meet(site, site)]
        positions = [loop for loop in meeting if loop in self._chain and loops.iterator_of(loop) not in used]
        if not (positions and all(term.pure and self._is_common(*term.symbols) for term in others)):
            return None
        inside = [each.loop for each in context[len(self._meetings.contexts[self._chain[-1]]) + 1 :]]
        slices = {
            loop: self._slice(loop, [site])
            for loop in inside
            if loops.values_of(loop) and loops.iterator_of(loop) in used
        }
        operands = {loop: found[1].values() for loop, found in slices.items() if found}
        plain = [
            loop
            for loop in operands
            if all(loops.iterator_of(loop) not in walk.symbols_in(each.place) for each in operands[loop])
        ]
        if not operands:
            return None
        loop, positions = (*plain, *reversed(operands))[0], sorted(positions, key=loops.axis_of)
        counts = [self._meetings.algebra.of(loops.header(each).count).value or 0 for each in positions]
        is_global = isinstance(forms.root(target).type, Pointer)
        most = len(loops.values_of(loop) or ()) * (_MOST_POSITIONS_FOR_A_GLOBAL_TRIP if is_global else 1)
        taken = sum(math.prod(counts[: at + 1]) <= most for at in range(len(counts)))
        return tuple(positions[: max(taken, 1)]), loop

    def _iterators(self, site: n.Stmt) -> set[n.Symbol]:
        return {loops.iterator_of(each.loop) for each in self._meetings.contexts[site] if each.loop.init}

    def _is_common(self, *symbols: n.Symbol) -> bool:
        """Whether some variables are the same for all positions, through the phase and after it."""
        return not any(s in self._own or s in self._written or s.storage is n.Storage.EXCLUSIVE for s in symbols)

    def product(self, positions: tuple[n.Loop, ...], loop: n.Loop, sites: list[n.Stmt]) -> Product | None:
        found = self._slice(loop, sites)
        return found and Product(positions, loop, sites, *found)

    def _slice(self, loop: n.Loop, sites: list[n.Stmt]) -> tuple[n.Body, dict[n.Expr, Operand], list[Step]] | None:
        way, known, operands = self._way_to(loop)
        if way is None:
            return None
        targets = forms.written_by(*sites)
        body = walk.map_statements(
            loop.body, lambda s: () if forms.as_store(s) and s not in sites and forms.written_by(s) & targets else (s,)
        )
        terms = sliced(self._facts, body, {symbol: effects.whole(symbol) for symbol in targets})
        inside = walk.declared_in([loop])
        if (forms.written_by(loop) - inside) & forms.read_by(*terms) or forms.written_by(*terms) - inside != targets:
            return None
        counted = {loops.iterator_of(each): each for each in (loop, *loops.all_loops(terms)) if loops.values_of(each)}
        around = [step for step in way if isinstance(step, n.Loop)]
        has_branches = any(isinstance(node, n.If | n.Conditional) for node in walk.walk(*terms))
        has_branches |= not all(map(loops.values_of, loops.all_loops(terms)))
        for statement in walk.statements(terms):
            for place in forms.places_in(*forms.operands_of(statement)):
                symbol, used = forms.root(place), walk.symbols_in(*forms.subscripts(place))
                if symbol in inside or symbol in known or self._is_common(symbol):
                    continue
                is_private = symbol in self._own or symbol.storage is n.Storage.EXCLUSIVE
                if not is_private or (used and has_branches) or any(s in inside and s not in counted for s in used):
                    return None
                within = [replace(counted[s], pragmas=()) for s in used if s in counted]
                operand = Operand(place, loop, around, within)
                operands[place] = self._operands.setdefault((loop, updates.spelling(place)), operand)
        return terms, operands, way

    def _way_to(self, goal: n.Loop) -> tuple[list[Step] | None, set[n.Symbol], dict[n.Expr, Operand]]:
        """The steps that another position can take again, the variables that those declare, and the tests to stage."""
        way: list[Step] = []
        known: set[n.Symbol] = set()
        tests: dict[n.Expr, Operand] = {}

        def is_known(node: n.Node) -> bool:
            pure = not any(map(walk.may_trap, [node] if isinstance(node, n.Expr) else walk.children(node)))
            return pure and all(symbol in known or self._is_common(symbol) for symbol in walk.symbols_in(node))

        body = self._chain[-1].body
        while True:
            at = next(at for at, statement in enumerate(body) if goal in walk.statements([statement]))
            for each in body[:at]:
                is_index = isinstance(each, n.Declare) and each.symbol.type.is_integer and each.init is not None
                if isinstance(each, n.Declare) and is_index and each.symbol not in self._written and is_known(each):
                    way.append(each)
                    known.add(each.symbol)
            holder = body[at]
            if holder is goal:
                return way, known, tests
            if isinstance(holder, n.If):
                holds = goal in walk.statements(holder.body)
                test = holder.condition if holds else forms.negation(holder.condition)
                if not is_known(test):
                    test = (
                        test
                        if isinstance(test, n.Binary) and test.type is INT
                        else build.binary("!=", test, build.ZERO)
                    )
                    operand = Operand(test, holder, [step for step in way if isinstance(step, n.Loop)], [])
                    tests[test] = self._operands.setdefault((holder, holds), operand)
                way += [test] if test in tests else build.conjuncts(test)
                body = holder.body if holds else holder.otherwise
            elif isinstance(holder, n.Loop) and loops.values_of(holder):
                way.append(holder)
                known.add(loops.iterator_of(holder))
                body = holder.body
            else:
                return None, known, tests
