"""Deals out the trips of a transposed loop to the positions of one or more axes, as a product of matrices.

This is how a block adds up the gradient of an operator over its tiles. Here 14 positions take 35 trips, in two full
*turns* and a part of a third:

    if (first + 13 < n) {
      for (int tile = 0; tile < 14; ++tile)
        for (int turn = 0; turn < 2; ++turn)
          grad_D[i + 35 * (y + 14 * turn)] += staged[tile][i] * s[tile][y + 14 * turn];
      if (y < 7)
        for (int tile = 0; tile < 14; ++tile) grad_D[i + 35 * (y + 28)] += staged[tile][i] * s[tile][y + 28];
    } else {
      for (int m = y; m < 35; m += 14)
        for (int tile = 0; tile < 14; ++tile)
          if (first + tile < n) grad_D[i + 35 * m] += staged[tile][i] * s[tile][m];
    }

Turns that are made together share their loads. Tensor cores take no loop with a guard inside it, so a block in which
the guards hold for all tiles gets code without them. Both branches make the same additions.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from okl_py.analysis.conditions import ConditionReader
from okl_py.analysis.linear import Algebra, Linear
from okl_py.derive import forms, loops
from okl_py.derive.effects import Effects
from okl_py.derive.placing.products import Product, Step
from okl_py.derive.placing.terms import one_product_each
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT

_MOST_SUMS = 16
"""How many elements a position adds to at once. Each takes registers."""


class Turns:
    def __init__(self, product: Product, staged: Mapping[n.Expr, n.Expr], position: n.Expr, width: int) -> None:
        """`position` counts through the `width` positions that take the place of the product's own."""
        self._product, self._staged, self._position, self._width = product, staged, position, width
        self._terms = walk.rewrite_body(product.terms, walk.replacing(staged))

    def code(self, tests: dict[Step, Linear], facts: Effects) -> n.Body:
        """`tests` is what `guards_of` gives for the product."""
        unguarded = self._product._replace(way=[step for step in self._product.way if step not in tests])
        in_turns = self._in_turns(unguarded, facts)
        return forms.branch(_strictest(list(tests.values())), in_turns, self._one_by_one()) if tests else in_turns

    def _in_turns(self, product: Product, facts: Effects) -> n.Body:
        full, left = divmod(len(product.values), self._width)
        targets = {updates.spelling(store.target) for _, store in forms.stores_in(product.sites)}
        groups = -(-full // max(_MOST_SUMS // len(targets), 1))
        size = -(-full // groups) if full else 1

        def summing(first: n.Expr, count: int) -> n.Body:
            """The code for some turns in a row."""
            counter, turn = loops.new_counter("turn")
            parts = one_product_each(self._in_turn(build.add(first, turn) if count > 1 else first), facts)
            if count > 1:
                parts = [(build.counted(counter, build.literal(count), part),) for part in parts]
            return product.summing(parts, self._staged)

        code: n.Body = ()
        if full // size > 1:
            counter, first = loops.new_counter("first")
            code += loops.around([loops.over_range(counter, range(0, full // size * size, size))], summing(first, size))
        elif full:
            code += summing(build.ZERO, size)
        if rest := full % size:
            code += summing(build.literal(full - rest), rest)
        if left:
            code += forms.branch(
                build.binary("<", self._position, build.literal(left)), summing(build.literal(full), 1)
            )
        return forms.with_own_symbols(code)

    def _in_turn(self, turn: n.Expr) -> n.Body:
        """The terms of the trip that the position makes in some turn."""
        return self._in_trip(build.add(self._position, build.folded(build.multiply(build.literal(self._width), turn))))

    def _in_trip(self, trip: n.Expr) -> n.Body:
        values, iterator = self._product.values, loops.iterator_of(self._product.loop)
        value = build.add(build.multiply(build.literal(values.step), trip), build.literal(values.start))
        return forms.with_own_symbols(self._terms, {iterator: build.converted(value, iterator.type)})

    def _one_by_one(self) -> n.Body:
        """Short code with all the guards, for the last block."""
        counter, trip = loops.new_counter("trip")
        loop = build.counted(counter, build.literal(len(self._product.values)), ())
        step = n.Assign(loop.span, INT, None, "+", trip, build.literal(self._width))
        loop = replace(loop, init=(n.Declare(loop.span, counter, self._position),), step=step)
        return loops.around([loop], self._product.summing([self._in_trip(trip)], self._staged, unrolls=False))


def guards_of(product: Product, algebra: Algebra) -> dict[Step, Linear]:
    """For each guard that differs between the positions, a form that is at most zero if it holds for all of them."""
    around = [*product.positions, *(step for step in product.way if isinstance(step, n.Loop))]
    ranges = {algebra.term(loops.iterator_of(loop)): loops.values_of(loop) for loop in around}
    positions = {algebra.term(loops.iterator_of(loop)) for loop in product.positions}
    varying = {step.symbol for step in product.way if isinstance(step, n.Declare)} | set(map(loops.iterator_of, around))
    found: dict[Step, Linear] = {}
    for guard in (step for step in product.way if isinstance(step, n.Expr) and step not in product.operands):
        comparison = ConditionReader(algebra).comparison(guard)
        if not (comparison and comparison.is_exact_ordering) or positions.isdisjoint(comparison.excess.terms):
            continue
        worst = comparison.excess
        for term, factor in comparison.excess.terms.items():
            if values := ranges.get(term):
                worst = worst.without(term).plus(Linear({}, max(factor * values[0], factor * values[-1])))
        is_common = all(
            term.expr.type is INT and isinstance(term.expr, n.Variable) and term.symbols.isdisjoint(varying)
            for term in worst.terms
        )
        if worst.terms and is_common:
            found[guard] = worst
    return found


def _strictest(excesses: list[Linear]) -> n.Expr:
    """A test that all of some forms are at most zero. Of those that differ by a constant, it needs only one."""
    by_terms = {frozenset(form.terms.items()): form for form in sorted(excesses, key=lambda form: form.constant)}
    tests = []
    for form in by_terms.values():
        right = Linear({term: -factor for term, factor in form.terms.items() if factor < 0})
        left = form.plus(right).plus(Linear({}, -1))
        tests.append(build.binary("<", left.expression(INT), right.expression(INT)))
    return build.all_of(*tests)
