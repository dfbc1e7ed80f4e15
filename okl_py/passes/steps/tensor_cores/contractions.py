"""Finds the loops that, taken over all the positions of a block, are products of matrices.

In `r += D[i][m] * u[e][m]`, the first factor depends on some axes of the block, which give the rows, and the second on
others, which give the columns. An axis on which both depend gives a batch of separate products. Accumulators that
share factors give more rows, or more columns, of one product: each distinct factor is a *member* of its side.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import dropwhile, pairwise
from typing import NamedTuple

from okl_py.analysis.addresses import AddressReader, SymbolicAddress
from okl_py.analysis.conditions import ConditionReader
from okl_py.analysis.contexts import Point
from okl_py.analysis.facts import Facts
from okl_py.analysis.origins import ActivePositions, Origins
from okl_py.analysis.timeline import Timeline
from okl_py.analysis.uniformity import Varies
from okl_py.diagnostics import Declined
from okl_py.passes.steps.tensor_cores.summations import NoSum, Product, Summation, multiplies, summation
from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.types import DOUBLE, Space

Digits = dict[int | None, int]
"""A row, column or batch number in mixed radix, fastest digit first, with the radix of each.

A digit is an axis of the block, or None for the member.
"""


class Factor(NamedTuple):
    """One operand of a product in the loop, spelt so that any thread can evaluate it."""

    value: n.Expr
    """The operand in terms of the positions and of the trip number."""
    axes: frozenset[int]
    """The axes of the block that it depends on."""
    address: SymbolicAddress | None
    """Set for a plain load that moves by `stride` elements in each trip."""
    stride: int
    key: Hashable


class Side(NamedTuple):
    """The rows of a product, or its columns: one for each member, at each position on the axes."""

    members: tuple[tuple[Factor, ...], ...]
    """Each member has one factor for every term: each product that an accumulator takes once a trip."""
    digits: Digits
    guards: tuple[n.Expr, ...]
    differs: bool
    """Whether it differs between tiles."""
    space: Space

    @property
    def length(self) -> int:
        return math.prod(self.digits.values())


class Accumulator(NamedTuple):
    """The variable or element to which a position adds its products."""

    place: n.Expr
    starts_at_zero: bool


class MatrixProduct(NamedTuple):
    """One product of matrices, or a batch of them, that a block works out in a loop."""

    rows: Side
    columns: Side
    batch: Digits
    subtracts: tuple[bool, ...]
    """For every term, whether it is subtracted."""
    accumulators: dict[tuple[int, int], Accumulator]
    """The accumulators, by the numbers of their row member and their column member."""

    @property
    def batches(self) -> int:
        return math.prod(self.batch.values())

    @property
    def factors(self) -> list[Factor]:
        return [factor for side in (self.rows, self.columns) for member in side.members for factor in member]


class Contraction(NamedTuple):
    """Loops that add up products, seen over a whole block."""

    loops: tuple[n.Loop, ...]
    """The loop, and those right after it that go on with its sums."""
    positions: Sequence[n.Symbol]
    counts: tuple[int, ...]
    """On each axis, the positions from here on do not reach the loop."""
    trip: n.Symbol
    """The variable that numbers the loop's trips from zero."""
    trips: int
    """The number of trips."""
    products: list[MatrixProduct]
    repeats: int
    """A guess at how often a block reaches it."""
    phase: n.Stmt | None
    """The outermost `@inner` loop around it, if its factors and guards have their values before that starts."""


class Contractions:
    """Searches a nest, and keeps its contractions in `found`."""

    def __init__(self, facts: Facts, block: Sequence[int], fills: Callable[[n.ParallelLoop], bool]) -> None:
        self._facts, self._block, self._fills = facts, block, fills
        self._taken: set[n.Loop] = set()
        self.found: list[Contraction] = []
        obstacles = [each for loop in _outermost(facts.body, False) for each in self._search(loop)]
        self.obstacles = {loop: str(reason) for loop, reason in obstacles}
        """For each other loop that multiplies, why it is no contraction."""

    @cached_property
    def _timeline(self) -> Timeline:
        return Timeline(self._facts, self._block, self._fills)

    @cached_property
    def _conditions(self) -> ConditionReader:
        return self._facts.conditions(at_once=True)

    @cached_property
    def _next_loops(self) -> dict[n.Stmt, n.Loop]:
        """For each statement that a loop follows at once, that loop."""
        owners = walk.statements(self._facts.body)
        bodies = (getattr(owner, name, ()) for owner in owners for name in ("body", "otherwise"))
        return {first: second for body in bodies for first, second in pairwise(body) if isinstance(second, n.Loop)}

    def _search(self, loop: n.Loop) -> list[tuple[n.Loop, Declined]]:
        """Adds the contractions in a loop to `found`. Gives the reason for each innermost sum that is none."""
        if loop in self._taken or not multiplies(loop):
            return []
        reasons, found = [], len(self.found)
        for summed in _perfect_nest(loop):
            try:
                self.found.append(self._longest(loop, summation(self._facts, loop, summed)))
                self._taken.update(self.found[-1].loops)
                return []
            except Declined as reason:
                reasons.append(reason.with_traceback(None))
        inside = [each for inner in _outermost(loop.body, True) for each in self._search(inner)]
        inside = [(inner, reason) for inner, reason in inside if not isinstance(reason, NoSum)]
        return inside if inside or len(self.found) > found else [(loop, reasons[0])]

    def _longest(self, loop: n.Loop, sums: Summation) -> Contraction:
        """The contraction of a loop with those that go on with its sums, or else of the loop alone."""
        loops, joined = [loop], sums
        while (after := self._next_loops.get(loops[-1])) and (longer := self._continued(joined, after)):
            loops, joined = [*loops, after], longer
        if len(loops) > 1:
            with suppress(Declined):
                return self._contraction(tuple(loops), joined)
        return self._contraction((loop,), sums)

    def _continued(self, sums: Summation, loop: n.Loop) -> Summation | None:
        for summed in _perfect_nest(loop):
            with suppress(Declined):
                return sums.followed_by(summation(self._facts, loop, summed))
        return None

    def _contraction(self, loops: tuple[n.Loop, ...], sums: Summation) -> Contraction:
        point, *others = (point for point in self._timeline.points if point.statement in loops[:1])
        around = [each for each in point.loops if isinstance(each.statement, n.Loop)]
        if others or any(each.is_in_inner_loop and not each.constant_loop for each in around):
            raise Declined("a loop around it may differ between positions")
        origins = Origins(self._timeline, self._conditions, point)
        active = origins.active()
        if not all(active.counts):
            raise Declined("no position reaches it")
        products = _ProductFinder(origins, active, sums).products()
        repeats = math.prod(len(each.constant_loop.values) for each in around if each.constant_loop)
        phase = self._phase(point, [*active.tests.values(), *(f.value for each in products for f in each.factors)])
        return Contraction(
            loops, self._timeline.positions, active.counts, sums.trip, sums.trips, products, repeats, phase
        )

    def _phase(self, point: Point, values: list[n.Expr]) -> n.Stmt | None:
        """The outermost `@inner` loop around a point, if some values are already settled when that starts."""
        first, *others = dropwhile(lambda loop: not loop.inner_loop, point.loops)
        if not all(loop.inner_loop for loop in others) or walk.holds_barrier(first.statement):
            return None
        try:
            for cell in {access.cell for value in values for access in self._facts.frame.accesses(value)}:
                self._timeline.require_unchanged(cell, first, point)
        except Declined:
            return None
        return first.statement


class _OrientedSum(NamedTuple):
    """The products of one accumulator, with each factor assigned to the rows or to the columns."""

    accumulator: Accumulator
    rows: tuple[Factor, ...]
    columns: tuple[Factor, ...]
    subtracts: tuple[bool, ...]


class _ProductFinder:
    """Gathers the accumulators of a loop into as few products of matrices as it can."""

    def __init__(self, origins: Origins, active: ActivePositions, sums: Summation) -> None:
        self._origins, self._active, self._summation = origins, active, sums
        self._facts, self._positions = origins.timeline.facts, origins.timeline.positions
        self._addresses = AddressReader(origins.algebra, self._facts.host.symbols)
        self._axes = {symbol: axis for axis, symbol in enumerate(self._positions) if active.counts[axis] > 1}
        self._factors: dict[Hashable, Factor] = {}

    def products(self) -> list[MatrixProduct]:
        sums = [self._sum(place, products) for place, products in self._summation.sums.items()]
        rows: dict[Hashable, list[_OrientedSum]] = defaultdict(list)
        repeats: Counter[Hashable] = Counter()
        for each in sums:
            key = _keys(each.rows), each.subtracts, _keys(each.columns)
            rows[*key[:2], _kind(each.columns), repeats[key]].append(each)
            repeats[key] += 1
        grids: dict[Hashable, list[list[_OrientedSum]]] = defaultdict(list)
        for row in rows.values():
            grids[_kind(row[0].rows), row[0].subtracts, *(_keys(each.columns) for each in row)].append(row)
        return [self._product(grid) for grid in grids.values()]

    def _sum(self, place: n.Expr, products: list[Product]) -> _OrientedSum:
        pairs = [self._oriented(self._factor(each.first), self._factor(each.second)) for each in products]
        rows, columns = zip(*pairs, strict=True)
        subtracts = tuple(each.is_subtracted for each in products)
        return _OrientedSum(Accumulator(place, self._origins.is_zero(place)), rows, columns, subtracts)

    def _oriented(self, first: Factor, second: Factor) -> tuple[Factor, Factor]:
        """The row factor and the column factor. The row factor is the one with the lowest axis that the other lacks."""
        if first.axes == second.axes:
            raise Declined("no axis of the block tells its two factors apart")
        return (first, second) if min(first.axes ^ second.axes) in first.axes else (second, first)

    def _factor(self, expr: n.Expr) -> Factor:
        form = self._origins.algebra.of(expr)
        key = expr.type, form.key, form.wraps
        if key not in self._factors:
            value = self._origins.value(expr)
            self._factors[key] = Factor(value, self._axes_of(value), *self._load(value), key)
        return self._factors[key]

    def _axes_of(self, expr: n.Expr) -> frozenset[int]:
        return frozenset(self._axes[symbol] for symbol in walk.symbols_in(expr) if symbol in self._axes)

    def _load(self, value: n.Expr) -> tuple[SymbolicAddress | None, int]:
        """The address of a plain load of a double, and the elements by which it moves in each trip."""
        if not (isinstance(value, n.Index | n.Dereference) and value.type is DOUBLE):
            return None, 0
        if not (address := self._addresses.of(value)) or address.offset.wraps:
            return None, 0
        slope = address.offset.slope(self._origins.algebra.term(self._summation.trip))
        return (None, 0) if slope is None or slope % value.type.size else (address, slope // value.type.size)

    def _product(self, grid: list[list[_OrientedSum]]) -> MatrixProduct:
        """Makes one product of a grid of sums, which share their row factors across and their column factors down."""
        down, across = _by_address([row[0].rows[0] for row in grid]), _by_address([each.columns[0] for each in grid[0]])
        grid = [[grid[i][j] for j in across] for i in down]
        rows, columns = tuple(row[0].rows for row in grid), tuple(each.columns for each in grid[0])
        of_rows, of_columns = ({axis for factor in side[0] for axis in factor.axes} for side in (rows, columns))
        batch = of_rows & of_columns
        if not (of_rows := of_rows - batch):
            raise Declined("no axis of the block tells its two factors apart")
        of_columns = set(self._axes.values()) - of_rows - batch
        guards = [(test, self._axes_of(test) - batch) for test in self._active.tests.values()]
        on_rows = [test for test, axes in guards if axes and axes <= of_rows]
        on_columns = [test for test, axes in guards if axes <= of_columns]
        if len(on_rows) + len(on_columns) < len(guards):
            raise Declined("a guard depends on both the row and the column")
        if on_columns and any(map(walk.may_trap, on_rows)):
            raise Declined("a guard on its rows reads memory or divides")
        sides = self._side(rows, of_rows, on_rows), self._side(columns, of_columns, on_columns)
        accumulators = {(i, j): each.accumulator for i, row in enumerate(grid) for j, each in enumerate(row)}
        return MatrixProduct(*sides, self._counts(batch), grid[0][0].subtracts, accumulators)

    def _side(self, members: tuple[tuple[Factor, ...], ...], axes: set[int], guards: list[n.Expr]) -> Side:
        facts, values = self._facts, [factor.value for factor in members[0]]
        differs = any(facts.uniformity.of_expression(value) & Varies.IN_GRID for value in values)
        spaces = {access.cell.space for value in values for access in facts.frame.accesses(value)}
        space = Space.SHARED if Space.SHARED in spaces else Space.GLOBAL
        counts = self._counts(axes) | {None: len(members)}
        digits = sorted(counts.items(), key=lambda digit: self._spacing(members, digit[0]))
        return Side(members, dict(digits), tuple(guards), differs, space)

    def _spacing(self, members: tuple[tuple[Factor, ...], ...], axis: int | None) -> float:
        """How many elements apart neighbours lie along one digit. Rows are numbered in that order, for even loads."""
        if axis is None:
            return abs(distance(members[0][0], members[min(1, len(members) - 1)][0]) or math.inf)
        address, position = members[0][0].address, self._origins.algebra.term(self._positions[axis])
        return abs(address.offset.terms.get(position, 0)) / DOUBLE.size if address else 0

    def _counts(self, axes: set[int]) -> Digits:
        return {axis: self._active.counts[axis] for axis in sorted(axes)}


def distance(first: Factor, second: Factor) -> int | None:
    """How many elements apart two loads lie, if that is constant."""
    if not (first.address and second.address and first.address.base is second.address.base):
        return None
    size = second.address.offset.plus(first.address.offset, -1).value
    return None if size is None or size % DOUBLE.size else size // DOUBLE.size


def _by_address(members: Sequence[Factor]) -> list[int]:
    """An order in which the members in each array follow one another, evenly and in different banks."""
    arrays = [member.address and member.address.base for member in members]
    offsets = [member.address.offset.constant if member.address else 0 for member in members]
    return sorted(range(len(members)), key=lambda at: (arrays.index(arrays[at]), offsets[at]))


def _keys(factors: tuple[Factor, ...]) -> Hashable:
    return tuple(factor.key for factor in factors)


def _kind(factors: tuple[Factor, ...]) -> Hashable:
    """A key that is equal for members which differ only in where they start, so that a pointer can choose one."""
    return tuple((factor.axes, factor.stride) if factor.address else factor.key for factor in factors)


def _outermost(body: n.Body, is_in_inner_loop: bool) -> list[n.Loop]:
    """The outermost ordinary loops inside `@inner` loops. `is_in_inner_loop` says whether `body` is in one."""
    found = []
    for statement in body:
        if is_in_inner_loop and isinstance(statement, n.Loop):
            found.append(statement)
        else:
            enters = isinstance(statement, n.ParallelLoop) and statement.level is n.Level.INNER
            found += _outermost(walk.substatements(statement), is_in_inner_loop or enters)
    return found


def _perfect_nest(loop: n.Loop) -> list[n.Loop]:
    """A loop, and each loop that is the whole body of the one before."""
    match loop.body:
        case (n.Loop() as inner,):
            return [loop, *_perfect_nest(inner)]
    return [loop]
