"""Finds whether one iteration of an ordinary loop may write what another reads.

Two regions whose bases move by the same stride in each trip can be compared trip by trip. If that stride is an
argument, as in `y[n * k + i]`, it must be known to be positive, which it is inside a loop `for (i = 0; i < n; ++i)`.
Any other pair is compared over the whole loop.
"""

from __future__ import annotations

from okl_py.analysis.linear import Linear, Term
from okl_py.derive import effects, loops
from okl_py.derive.effects import Effects, Footprint, Region
from okl_py.tree import nodes as n

EARLIER, SAME, LATER = -1, 0, 1
"""The iteration that reads, as seen from the one that writes."""


class Carrying:
    def __init__(self, facts: Effects, body: n.Body) -> None:
        self._facts, self._algebra = facts, facts.algebra
        self._lengths: dict[n.Symbol, list[Linear]] = {}
        """For each iterator, how far the loops around its own go."""
        for loop in (loop for loop in loops.all_loops(body) if loop.init):
            if (length := facts.steady_form(loops.header(loop).distance)) is not None and length.terms:
                for inner in (inner for inner in loops.all_loops(loop.body) if inner.init):
                    self._lengths.setdefault(loops.iterator_of(inner), []).append(length)

    def carried(self, loop: n.Loop, writes: Footprint, reads: Footprint, reader: int) -> list[n.Symbol]:
        """The variables in which an iteration may write what the `reader` reads."""
        if not loop.init:
            return effects.meeting(reads, writes)
        found = []
        for symbol, regions in reads.items():
            pairs = ((written, read) for written in writes.get(symbol, {}).items() for read in regions.items())
            if any(self._may_carry(loop, symbol, *pair, reader) for pair in pairs):
                found.append(symbol)
        return found

    def _may_carry(self, loop: n.Loop, symbol: n.Symbol, written: Region, read: Region, reader: int) -> bool:
        if (answer := self._trip_by_trip(loops.header(loop), written, read, reader)) is not None:
            return answer
        ours, theirs = (self._facts.over_all_trips(loop, {symbol: dict([side])}) for side in (written, read))
        return bool(effects.meeting(ours, theirs))

    def _trip_by_trip(self, header: n.ParallelLoop, written: Region, read: Region, reader: int) -> bool | None:
        (first, ours), (second, theirs) = written, read
        if first is None or second is None:
            return None
        if first == second and reader == SAME:
            return bool(ours & theirs)
        slope = self._algebra.derivative(Linear(dict(first)), header.iterator) or Linear({})
        stride = Linear({}).plus(slope, int(header.step.value)) if header.step.value else Linear({})
        if stride.value and first == second:
            count = self._algebra.of(header.count).value
            reach = max(ours, theirs).bit_length() // abs(stride.value) + 2
            trips = range(1, reach if count is None else min(count, reach))
            return any(ours & effects.shifted(theirs, reader * stride.value * trip) for trip in trips)
        if len(stride.terms) != 1 or stride.constant:
            return None
        ((term, factor),), both = stride.terms.items(), ours | theirs
        distance = Linear(dict(first)).plus(Linear(dict(second)), -1)
        trips_apart, rest = divmod(distance.terms.get(term, 0), factor)
        fits_a_stride = (both // (both & -both)).bit_length() <= abs(factor)
        if rest or distance.terms.keys() - {term} or not (fits_a_stride and self._is_positive(term, header.iterator)):
            return None
        return bool(ours & theirs) and (trips_apart > 0) - (trips_apart < 0) == reader

    def _is_positive(self, monomial: Term, iterator: n.Symbol) -> bool:
        """Whether each factor is at least the length of a loop around that of an iterator, which is not empty."""
        lengths = [length.terms for length in self._lengths.get(iterator, ()) if length.constant <= 0]
        return all({factor: 1} in lengths for factor in monomial.factors or (monomial,))
