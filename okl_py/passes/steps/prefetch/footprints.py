"""Finds the stretches of global arrays that a tile is going to read, in terms that are known as it starts.

A load *sweeps* over the positions, and over the trips of the loops around it. It is sure to be made at the first of
them and at the last, if its guards hold at both. Whatever lies between those two addresses is inside the array, so it
is safe to prefetch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from okl_py.analysis.addresses import AddressReader, SymbolicAddress
from okl_py.analysis.contexts import Point
from okl_py.analysis.facts import Facts
from okl_py.analysis.linear import Linear
from okl_py.analysis.origins import Origins, has_effect
from okl_py.analysis.timeline import Timeline
from okl_py.analysis.uniformity import Varies
from okl_py.diagnostics import Declined
from okl_py.tree import build, loops, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CHAR, CONST, INT, LONG, Pointer, Space

_GAP_BYTES = 128
"""Stretches that are at most this far apart become one."""
_MOST_STRETCHES_OF_A_LOAD = 16
"""A load whose loops take it to more separate stretches than this is not prefetched."""

Values = Mapping[n.Symbol, int]


class Stretch(NamedTuple):
    """Consecutive bytes of one array, which a tile or some of its positions will read."""

    start: SymbolicAddress
    pointer: n.Expr
    """The start, as the source computes it. A term of `start` may be spelt as some other load has it."""
    size: int
    """The length of the stretch in bytes."""
    read: int
    """How many of its bytes are read. A byte that is read twice may count twice."""
    counts: tuple[int, ...]
    """On each axis, how many positions have such a stretch of their own. It is 1 where they all share one."""
    tests: Mapping[Hashable, n.Expr]
    """The stretch is read only if these hold. They must be evaluated in this order."""


class _Load(NamedTuple):
    """A load with its address and its guards, as they can be evaluated at the start of the tile."""

    place: n.Expr
    address: SymbolicAddress
    tests: list[n.Expr]
    sweeps: dict[n.Symbol, ranges.Range]
    """The range of each position, and of the trip number of each loop around the load."""


class Footprints:
    """The footprint of a tile in each array that it reads, as `stretches`."""

    def __init__(self, facts: Facts, block: Sequence[int], fills: Callable[[n.ParallelLoop], bool]) -> None:
        self._facts, self._timeline = facts, Timeline(facts, block, fills)
        self._conditions = facts.conditions(at_once=True)
        self._algebra = self._conditions.algebra
        self._addresses = AddressReader(self._algebra, facts.host.symbols)
        self.tile = walk.parallel_loops(facts.body, n.Level.OUTER)[-1]
        self.positions = self._timeline.positions
        self._numbers: dict[Point, n.Symbol] = {}
        """For each loop, a variable that counts its trips from zero."""
        found = [each for load in self._loads() for each in self._stretches(load)]
        self.stretches = [each for each in _merged(found) if each.size <= 2 * each.read]
        """The stretches of which at least half is read."""

    def _loads(self) -> Iterator[_Load]:
        """The distinct loads of a tile whose addresses can be foreseen."""
        loop = next(point for point in self._timeline.points if point.statement is self.tile)
        points, seen = self._timeline.points[loop.at + 1 : loop.end], set[Hashable]()
        for point in points:
            for place in self._own_reads(point.statement):
                if (key := (self._key(place), point.context)) not in seen:
                    seen.add(key)
                    with suppress(Declined):
                        yield self._load(place, point, Origins(self._timeline, self._conditions, points[0]))

    def _own_reads(self, statement: n.Stmt) -> list[n.Expr]:
        """The global loads that a statement is sure to make before any write, of data that differs between tiles."""
        accesses = [] if isinstance(statement, n.Loop) else self._facts.frame.accesses(statement)
        reads = [at for cell, writes, at in accesses if cell.space is Space.GLOBAL and not writes]
        optional = walk.optional_parts(statement) if reads else set()
        sure = [at for at in reads if isinstance(at, n.Index | n.Member | n.Dereference) and at not in optional]
        for node in walk.walk(*walk.expressions(statement)) if sure else ():
            if has_effect(node) and any(access.writes for access in self._facts.frame.accesses(node)):
                operands = set(walk.walk(node))
                sure = [at for at in sure if at in operands]
        return [at for at in sure if self._facts.uniformity.of_expression(at) & Varies.IN_GRID]

    def _key(self, place: n.Expr) -> Hashable:
        address = self._addresses.of(place)
        return (address.base, address.offset.key) if address else place

    def _load(self, place: n.Expr, point: Point, origins: Origins) -> _Load:
        if "volatile" in build.qualifiers_of(place):
            raise Declined("it is volatile")
        sweeps, counters = {}, {}
        for loop in (loop for loop in point.loops if isinstance(loop.statement, n.Loop)):
            constant = loop.constant_loop
            if not (constant and constant.values and max(map(abs, constant.bounds)) <= INT.most // 2):
                raise Declined("a loop around it is not short and constant")
            counter, values = constant
            number = self._numbers.setdefault(loop, n.Symbol(counter.name, INT, CONST, range=(0, len(values) - 1)))
            advance = build.multiply(build.literal(values.step), build.variable(number))
            sweeps[number], counters[counter] = (0, len(values) - 1), build.add(build.literal(values[0]), advance)
        place, active = origins.foreseen(place, point, counters)
        if not (address := self._addresses.of(place)) or address.offset.wraps or not all(active.counts):
            raise Declined("it has no plain address, or no position reaches it")
        sweeps |= {position: (0, count - 1) for position, count in zip(self.positions, active.counts, strict=True)}
        return _Load(place, address, list(active.tests.values()), sweeps)

    def _stretches(self, load: _Load) -> Iterator[Stretch]:
        """The stretches of one load. A sweep that moves it by no constant amount gives one for each of its values."""
        load, slack = self._without_gather(load)
        tested = walk.symbols_in(*filter(walk.may_trap, load.tests))
        moves = {each: None if each in tested else self._move(load, each) for each in load.sweeps}
        apart = {each: load.sweeps[each][1] + 1 for each, move in moves.items() if move is None}
        counts = tuple(apart.pop(position, 1) for position in self.positions)
        if counts[0] > 1 or math.prod(apart.values()) > _MOST_STRETCHES_OF_A_LOAD:
            return
        swept = {each: move for each, move in moves.items() if move is not None}
        count = math.prod(load.sweeps[each][1] + 1 for each, move in swept.items() if move)
        for values in product(*map(range, apart.values())):
            fixed = dict(zip(apart, values, strict=True))
            first, last = dict(fixed), dict(fixed)
            for each, move in swept.items():
                least, most = load.sweeps[each]
                first[each], last[each] = (most, least) if move < 0 else (least, most)
            low, high = (self._at(load.address.offset, corner) for corner in (first, last))
            tests = [_at(test, corner) for corner in (first, last) for test in load.tests]
            tests = self._with_neighbours(tests) if slack else tests
            size = None if low.wraps or high.wraps else high.plus(low, -1).value
            if size is not None and size >= 0 and build.all_of(*tests).value != 0:
                start, width = SymbolicAddress(load.address.base, low), slack + load.place.type.size
                pointer = _pointer_to(start) if slack else build.address_of(_at(load.place, first))
                yield Stretch(start, pointer, size + width, count * width, counts, self._distinct(tests))

    def _distinct(self, tests: Sequence[n.Expr]) -> dict[Hashable, n.Expr]:
        """Drops repeated tests. The first of two stays, since a later test may load what an earlier one guards."""
        keyed: dict[Hashable, n.Expr] = {}
        for test in tests:
            if not test.value:
                keyed.setdefault(self._algebra.of(test).key, test)
        return keyed

    def _move(self, load: _Load, symbol: n.Symbol) -> int | None:
        """The bytes by which a sweep moves a load from its first value to its last, if that is constant."""
        first, last = (self._at(load.address.offset, {symbol: value}) for value in load.sweeps[symbol])
        return last.plus(first, -1).value

    def _at(self, offset: Linear, values: Values) -> Linear:
        """An offset with numbers in the place of some sweeps."""
        changed = [term for term in offset.terms if not term.symbols.isdisjoint(values)]
        total = offset.without(*changed)
        for term in changed:
            total.absorb(self._algebra.of(_at(term.expr, values)), offset.terms[term])
        return self._algebra.multiplied_out(total)

    def _without_gather(self, load: _Load) -> tuple[_Load, int]:
        """Takes the `map[i] % 35` out of `q[140 * e + map[i] % 35]`, and gives how many bytes it may add.

        No address is then sure, but all lie between those of the tile before and of the tile after.
        """
        offset, iterator = load.address.offset, self._algebra.term(self.tile.iterator)
        gathers = [term for term in offset.terms if not term.pure and self.positions[0] in term.symbols]
        rest = offset.without(*gathers)
        if len(gathers) != 1 or not rest.without(iterator).depends_only_on(load.sweeps):
            return load, 0
        (low, high), factor = ranges.of(gathers[0].expr), offset.terms[gathers[0]]
        stride = offset.terms.get(iterator, 0) * self._plain_step
        if any(map(walk.may_trap, load.tests)) or not (low <= 0 < high and 0 < factor * (high - low) <= stride):
            return load, 0
        return load._replace(address=load.address._replace(offset=rest)), factor * high

    @property
    def _plain_step(self) -> int:
        """The step of the `@outer` loop, or zero unless it counts up in a signed type and has no limit."""
        is_plain = self.tile.limit is None and self.tile.iterator.type in (INT, LONG)
        return max(int(self.tile.step.value or 0), 0) if is_plain else 0

    def _with_neighbours(self, tests: Sequence[n.Expr]) -> list[n.Expr]:
        """Tests that the tiles on both sides exist, and that they pass the given tests."""
        tile, iterator = self.tile, build.converted(build.variable(self.tile.iterator), LONG)
        last = loops.iterator_at(tile, build.subtract(tile.count, build.ONE))
        sides = build.subtract(iterator, tile.step), build.add(iterator, tile.step)
        moved = [walk.substituting({tile.iterator: build.converted(side, tile.iterator.type)}) for side in sides]
        exist = build.binary(">", iterator, tile.start), build.binary("<", iterator, last)
        return [*exist, *(walk.rewrite(test, side) for side in moved for test in tests)]


def _at(expr: n.Expr, values: Values) -> n.Expr:
    return walk.rewrite(expr, walk.substituting({each: build.literal(at, each.type) for each, at in values.items()}))


def _pointer_to(address: SymbolicAddress) -> n.Expr:
    base = build.cast(build.variable(address.base), Pointer(CHAR, CONST))
    return build.binary("+", base, address.offset.expression())


def _merged(stretches: Sequence[Stretch]) -> list[Stretch]:
    """Joins the stretches that overlap or nearly touch, and that the same positions have under the same tests."""
    runs: dict[Hashable, list[Stretch]] = {}
    for each in sorted(stretches, key=lambda each: each.start.offset.constant):
        offset = each.start.offset
        run = runs.setdefault((each.start.base, frozenset(offset.terms.items()), each.counts, *each.tests), [])
        if run and (ahead := offset.constant - run[-1].start.offset.constant) <= run[-1].size + _GAP_BYTES:
            run[-1] = run[-1]._replace(size=max(run[-1].size, ahead + each.size), read=run[-1].read + each.read)
        else:
            run.append(each)
    return [each for run in runs.values() for each in run]
