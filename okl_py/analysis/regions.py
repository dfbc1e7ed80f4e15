"""Finds which bytes an access may touch from which positions, and whether two positions may touch the same.

An access is at a polynomial offset from a base. Two accesses may meet if the difference of their offsets can be zero.
That is ruled out by ranges (`s[t]` and `s[32 + t]`), or by what divides what (`s[32 * k + t]` and itself). A monomial
such as `n * t` is an unknown of its own, with a separate value for each of the two accesses.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import NamedTuple

from okl_py.analysis.addresses import AddressReader
from okl_py.analysis.bounds import Bounds, KnownRanges
from okl_py.analysis.facts import Facts
from okl_py.analysis.linear import Linear, Term
from okl_py.tree import nodes as n
from okl_py.tree.ranges import Range
from okl_py.tree.types import INT

Unknown = tuple[int, Range]
"""One term of an equation: its coefficient, and the range of its variable."""
_WRAP: Unknown = 2**32, (-(2**64), 2**64)
"""An offset that wraps around may be out by any multiple of 2**32."""


class AccessRegion(NamedTuple):
    """The bytes that one access may touch, over all the positions that make it."""

    base: n.Symbol | None
    """An array or a pointer. None if the access may be anywhere."""
    offset: Linear
    size: int
    """The bytes that the access covers at each position."""
    known: KnownRanges


class Regions(Bounds):
    """Compares the regions of a nest's accesses."""

    def __init__(self, facts: Facts, block: tuple[n.Expr, ...], during: n.Stmt | None = None) -> None:
        super().__init__(facts, block, during)
        self._addresses = AddressReader(self.algebra, self.fixed)

    def region(self, statement: n.Stmt, at: n.Node) -> AccessRegion:
        """The region of an lvalue that a statement uses. That of a call may be anywhere."""
        known = self.at_part(statement, at)
        if isinstance(at, n.Index | n.Member | n.Dereference | n.Variable):
            narrowed = dict(known.ranges)
            if address := self._addresses.of(at, lambda row, length: self._within_row(row, length, narrowed, known)):
                return AccessRegion(*address, at.type.size, KnownRanges(narrowed, known.pinned))
        return AccessRegion(None, Linear({}), 0, known)

    def key(self, region: AccessRegion) -> Hashable:
        """A key that is equal for regions that are the same."""
        limits = [self.of_term(term, region.known) for term in (*self.positions, *region.offset.terms)]
        return region.base, region.offset.key, region.size, *limits, *region.known.pinned.items()

    def differing_axes(self, a: AccessRegion, b: AccessRegion) -> list[Term]:
        """The axes, as their position terms, on which the thread of one access may differ from that of the other."""
        return [
            position
            for position in self.positions
            if len({*a.known.ranges[position], *b.known.ranges[position]}) > 1
            if a.known.pinned.get(position, a) != b.known.pinned.get(position)
        ]

    def may_overlap(self, a: AccessRegion, b: AccessRegion) -> bool:
        """Whether two positions, the same or not, may touch the same byte of one object."""
        if a.base is None or a.base is not b.base:
            return True
        ours = [(a.offset.terms.get(p, 0), a.known.ranges[p]) for p in self.positions]
        theirs = [(-b.offset.terms.get(p, 0), b.known.ranges[p]) for p in self.positions]
        return is_solvable([*self._other_unknowns(a, b), *ours, *theirs], b.offset.constant - a.offset.constant)

    def may_meet(self, a: AccessRegion, b: AccessRegion) -> bool:
        """Whether two different positions may touch the same byte of one object."""
        axes = self.differing_axes(a, b)
        if not axes or a.base is None or a.base is not b.base:
            return bool(axes)
        if not self.may_overlap(a, b):
            return False
        target, others = b.offset.constant - a.offset.constant, self._other_unknowns(a, b)
        weights = {p: (a.offset.terms.get(p, 0), b.offset.terms.get(p, 0)) for p in self.positions}
        # With b's position written as a's less a distance, some distance must not be zero.
        others += [(x - y, a.known.ranges[p]) for p, (x, y) in weights.items()]
        distances = {p: _distance(a.known.ranges[p], b.known.ranges[p]) if p in axes else (0, 0) for p in weights}
        for axis in axes:
            low, high = distances[axis]
            for nonzero in ((low, min(high, -1)), (max(low, 1), high)):
                chosen = [(weights[p][1], nonzero if p is axis else distances[p]) for p in weights]
                if is_solvable([*others, *chosen], target):
                    return True
        return False

    def _other_unknowns(self, a: AccessRegion, b: AccessRegion) -> list[Unknown]:
        """The unknowns of `a.offset - b.offset`, except for the positions.

        The first is for the bytes within the two elements. A term that is not fixed has a separate value on each side.
        """
        unknowns = [(1, (1 - b.size, a.size - 1))]
        if a.offset.wraps or b.offset.wraps:
            unknowns.append(_WRAP)
        for term in dict.fromkeys([*a.offset.terms, *b.offset.terms]):
            x, y = a.offset.terms.get(term, 0), b.offset.terms.get(term, 0)
            if term in self.positions:
                continue
            if self.is_fixed(term):
                unknowns.append((x - y, self.of_term(term, a.known if x else b.known)))
            else:
                unknowns += [(x, self.of_term(term, a.known)), (-y, self.of_term(term, b.known))]
        return unknowns

    def _within_row(self, subscript: Linear, length: int, narrowed: dict[Term, Range], known: KnownRanges) -> Linear:
        """Replaces a subscript of which nothing is known by a term that stays inside its row.

        C promises that every subscript does. But real code indexes across rows, so that is only the last resort.
        """
        low, high = self.of(subscript, known)
        if high - low < INT.most // 2:
            return subscript
        term = next(iter(subscript.terms))
        if subscript.key != Linear({term: 1}).key or term not in self.positions:
            term = self.algebra.term(n.Symbol("column", INT))
        narrowed[term] = 0, length - 1
        return Linear({term: 1})


def _distance(a: Range, b: Range) -> Range:
    """The range of `x - y`, for x in `a` and y in `b`."""
    return a[0] - b[1], a[1] - b[0]


def is_solvable(unknowns: list[Unknown], target: int) -> bool:
    """Whether the unknowns may add up to `target`. False is certain, and True is not.

    This is the GCD test, joined with a test of ranges. Sort the unknowns by their coefficients, and cut the list
    anywhere. The large ones add up to a multiple of their common divisor, so the small ones must make up the rest.
    """
    if any(low > high for _, (low, high) in unknowns):
        return False
    target -= sum(factor * low for factor, (low, high) in unknowns if low == high)
    free = sorted((abs(f), *sorted((f * low, f * high))) for f, (low, high) in unknowns if f and low != high)
    least = most = 0
    for at, (_, low, high) in enumerate(free):
        divisor = math.gcd(*(factor for factor, _, _ in free[at:]))
        if (target - least) // divisor * divisor < target - most:
            return False
        least, most = least + low, most + high
    return least <= target <= most
