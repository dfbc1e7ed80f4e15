"""The code with which the warps of a block work out one product of matrices, into `@shared` memory.

Lane `4 * group + quad` loads row or column `group` of each fragment, at step `quad` of every four. A row past the end
repeats the last, and one whose guards fail is zero unless it is sure to be in bounds. No row or column has any effect
on another, and those are never used. A step past the end adds -0 times 0, which changes no sum at all.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from okl_py.analysis.contractions import Contraction, Digits, Factor, MatrixProduct, distance
from okl_py.diagnostics import NOWHERE
from okl_py.passes.optimize.warp_tiles import DEPTH, FRAGMENT, Extent, Warps, column_stride, tiling
from okl_py.tree import build, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, CONST, DOUBLE, INT, VOID, Array, Pointer

_SIDES = "row", "column"
_PADDING = build.unary("-", build.literal(0.0, DOUBLE)), build.literal(0.0, DOUBLE)
_TO_DOUBLE = Pointer(DOUBLE, CONST)

Positions = Mapping[n.Symbol, n.Expr]


class Lane(NamedTuple):
    warp: n.Expr
    group: n.Expr
    quad: n.Expr


def lane_of(thread: n.Expr) -> tuple[n.Body, Lane]:
    definitions = list[n.Stmt]()
    thread = _named("thread", thread, definitions)
    quad, group, warp = _digits(thread, [DEPTH, FRAGMENT, INT.most])
    named = [_named(name, value, definitions) for name, value in zip(Lane._fields, (warp, group, quad), strict=True)]
    return tuple(definitions), Lane(*named)


class _Fragment(NamedTuple):
    """What one lane loads of eight rows or columns."""

    member: n.Expr
    positions: Positions
    is_wanted: n.Expr


class _Load(NamedTuple):
    value: n.Expr
    """In terms of the step."""
    is_read: n.Expr


class WarpProduct:
    def __init__(self, contraction: Contraction, matrices: MatrixProduct, warps: Warps, start: int) -> None:
        """Its result lies in the buffer from `start` on, column by column."""
        self._contraction, self.matrices, self._warps, self._start = contraction, matrices, warps, start
        self._sides = rows, columns = matrices.rows, matrices.columns
        extents = Extent(rows.length, rows.space), Extent(columns.length, columns.space)
        self._tiling = tiling(*extents, matrices.batches, warps)
        self._stride = column_stride(rows.length, self._tiling.paired)
        self.pieces = self._tiling.pieces * matrices.batches
        self.end = start + self._stride * columns.length * matrices.batches

    def own_element(self, members: tuple[int, int], position: Sequence[n.Expr]) -> n.Expr:
        """Where in the buffer one accumulator of one position is."""

        def number(digits: Digits, member: int) -> n.Expr:
            values = [build.literal(member) if axis is None else position[axis] for axis in digits]
            return flattened(values, [*digits.values()])

        row, column = (number(side.digits, member) for side, member in zip(self._sides, members, strict=True))
        return self._element(number(self.matrices.batch, 0), row, column)

    def code(self, buffer: n.Expr, lane: Lane, earlier_pieces: int, continues: bool) -> n.Stmt:
        """With `continues`, the sums start from what is in the buffer. The warps take turns with the pieces."""
        counter, body = n.Symbol("piece", INT), list[n.Stmt]()
        *places, batch = _digits(build.variable(counter), [*self._tiling.grid, self.matrices.batches])
        firsts = [
            _named(f"first_{name}", build.multiply(place, build.literal(count * FRAGMENT)), body)
            for name, place, count in zip(_SIDES, places, self._tiling.fragments, strict=True)
        ]
        batch = _named("batch", batch, body)
        setups: tuple[list[n.Stmt], list[n.Stmt]] = [], []
        fragments = [self._fragments(side, firsts[side], batch, lane, setups[side]) for side in (0, 1)]
        work = self._sums(
            fragments,
            lane,
            lambda row, column: build.index(buffer, self._element(batch, row, column)),
            firsts,
            continues,
        )
        for side in (1, 0):  # The source reads one side's factors only for someone on the other.
            wanted = build.any_of(*(fragment.is_wanted for fragment in fragments[side]))
            anyone = build.builtin("any_lane", INT, wanted) if self._sides[side].guards else build.ONE
            work = (*setups[side], *build.when(anyone, work))
        warps, shift = self._warps.number, -earlier_pieces % self._warps.number
        first = _divided("%", build.add(lane.warp, build.literal(shift)), warps) if shift else lane.warp
        return _stepping(counter, first, self.pieces, warps, (*body, *work), "unroll 1")

    def _element(self, batch: n.Expr, row: n.Expr, column: n.Expr) -> n.Expr:
        column = build.add(build.multiply(batch, build.literal(self.matrices.columns.length)), column)
        return build.add(
            build.add(build.multiply(column, build.literal(self._stride)), row), build.literal(self._start)
        )

    def _fragments(self, at: int, first: n.Expr, batch: n.Expr, lane: Lane, setup: list[n.Stmt]) -> list[_Fragment]:
        side, fragments = self._sides[at], []
        for offset in range(0, min(self._tiling.fragments[at] * FRAGMENT, side.length), FRAGMENT):
            index = build.add(build.add(first, build.literal(offset)), lane.group)
            if self._last_first(at) + offset + FRAGMENT > side.length:
                index = build.extreme("min", index, build.literal(side.length - 1))
            index = _named(_SIDES[at], index, setup)
            digits = _by_axis(batch, self.matrices.batch) | _by_axis(index, side.digits)
            positions = {each: digits.get(axis, build.ZERO) for axis, each in enumerate(self._contraction.positions)}
            is_wanted = walk.rewrite(build.all_of(*side.guards), walk.substituting(positions))
            is_wanted = (
                _named(f"has_{_SIDES[at]}", build.converted(is_wanted, BOOL), setup) if side.guards else build.ONE
            )
            fragments.append(_Fragment(digits[None], positions, is_wanted))
        return fragments

    def _last_first(self, at: int) -> int:
        """The first row or column of the last piece."""
        return (self._tiling.grid[at] - 1) * self._tiling.fragments[at] * FRAGMENT

    def _sums(
        self,
        fragments: list[list[_Fragment]],
        lane: Lane,
        element: Callable[[n.Expr, n.Expr], n.Expr],
        firsts: list[n.Expr],
        continues: bool,
    ) -> n.Body:
        paired, single = self._tiling.paired, 1 - self._tiling.paired
        pairs = product(range(0, len(fragments[paired]), 2), range(len(fragments[single])))
        sums = {pair: n.Symbol("sums", Array(DOUBLE, 4)) for pair in pairs}
        before: list[n.Stmt] = [n.Declare(NOWHERE, each, build.zero(each.type, NOWHERE)) for each in sums.values()]
        after: list[n.Stmt] = []
        for ((upper, other), symbol), at in product(sums.items(), range(4)):
            offsets = {paired: (upper + at // 2) * FRAGMENT, single: other * FRAGMENT + at % 2}
            own = {paired: lane.group, single: build.multiply(build.literal(2), lane.quad)}
            if all(offsets[side] < self._sides[side].length for side in (0, 1)):
                indices = [
                    build.add(build.add(firsts[side], own[side]), build.literal(offsets[side])) for side in (0, 1)
                ]
                is_inside = build.all_of(*(self._is_inside(side, indices[side], offsets[side]) for side in (0, 1)))
                kept, stored = build.index(build.variable(symbol), build.literal(at)), element(*indices)
                before += build.when(is_inside, (build.assign(kept, stored),)) if continues else ()
                after += build.when(is_inside, (build.assign(stored, kept),))
        return *before, *self._steps(fragments, sums, lane), *after

    def _is_inside(self, at: int, index: n.Expr, offset: int) -> n.Expr:
        may_pass_end = self._last_first(at) + offset - offset % FRAGMENT + FRAGMENT > self._sides[at].length
        return build.binary("<", index, build.literal(self._sides[at].length)) if may_pass_end else build.ONE

    def _steps(self, fragments: list[list[_Fragment]], sums: dict[tuple[int, int], n.Symbol], lane: Lane) -> n.Body:
        """A loop over the whole groups of steps, and then the last group if that is short."""
        before: list[n.Stmt] = []
        terms = [
            [[self._load(side, term, each, before) for each in fragments[side]] for side in (0, 1)]
            for term in range(len(self.matrices.subtracts))
        ]
        counter, (groups, rest) = n.Symbol("first_step", INT), divmod(self._contraction.steps, DEPTH)
        unrolled = min(
            max(self._warps.loads_in_flight(len(sums)) // (len(terms) * sum(map(len, fragments))), 1), groups
        )
        whole = self._group(terms, sums, build.add(build.variable(counter), lane.quad), build.ONE)
        loop = _stepping(counter, build.ZERO, groups * DEPTH, DEPTH, whole, f"unroll {unrolled}")
        is_step = build.binary("<", lane.quad, build.literal(rest))
        last = self._group(terms, sums, build.add(build.literal(groups * DEPTH), lane.quad), is_step)
        return *before, *([loop] if groups else []), *(last if rest else ())

    def _group(
        self, terms: list[list[list[_Load]]], sums: dict[tuple[int, int], n.Symbol], step: n.Expr, is_step: n.Expr
    ) -> n.Body:
        body, paired = list[n.Stmt](), self._tiling.paired
        at_step = walk.substituting({self._contraction.step: _named(self._contraction.step.name, step, body)})
        instruction = "mma" if self._warps.has_wide_instruction else "mma_by_halves"
        for loads in terms:
            values: tuple[list[n.Expr], list[n.Expr]] = [], []
            for side in (0, 1):
                for load in loads[side]:
                    value, is_read = walk.rewrite(load.value, at_step), build.all_of(load.is_read, is_step)
                    value = value if is_read.value else build.conditional(is_read, value, _PADDING[side])
                    values[side].append(_named(f"of_{_SIDES[side]}", value, body))
            for (upper, other), symbol in sums.items():
                operands = *[*values[paired], _PADDING[1]][upper : upper + 2], values[1 - paired][other]
                body.append(n.Evaluate(NOWHERE, build.builtin(instruction, VOID, build.variable(symbol), *operands)))
        return tuple(body)

    def _load(self, side: int, term: int, fragment: _Fragment, before: list[n.Stmt]) -> _Load:
        members = [member[term] for member in self._sides[side].members]
        value = self._factor(members, fragment, build.variable(self._contraction.step), before)
        value = build.unary("-", value) if self.matrices.subtracts[term] and side == 0 else value
        return _Load(value, build.ONE if all(map(_is_in_bounds, members)) else fragment.is_wanted)

    def _factor(self, members: list[Factor], fragment: _Fragment, step: n.Expr, before: list[n.Stmt]) -> n.Expr:
        """For a plain load, each lane points at its own member before the first step."""

        def at(factor: Factor, step: n.Expr) -> n.Expr:
            return walk.rewrite(factor.value, walk.substituting({**fragment.positions, self._contraction.step: step}))

        if members[0].address is None:
            return build.converted(at(members[0], step), DOUBLE)
        chosen = None
        for first, end, apart in reversed(_runs(members)):
            start = build.converted(build.address_of(at(members[first], build.ZERO)), _TO_DOUBLE)
            if apart:
                further = build.multiply(build.subtract(fragment.member, build.literal(first)), build.literal(apart))
                start = build.binary("+", start, further)
            is_in_run = build.binary("<", fragment.member, build.literal(end))
            chosen = build.conditional(is_in_run, start, chosen) if chosen else start
        assert chosen is not None
        if not fragment.is_wanted.value and any(_address_may_trap(member) for member in members):
            chosen = build.conditional(fragment.is_wanted, chosen, build.zero(_TO_DOUBLE, NOWHERE))
        pointer = _named("start", chosen, before)
        return build.index(pointer, build.multiply(step, build.literal(members[0].stride)))


def _is_in_bounds(factor: Factor) -> bool:
    """Whether it is a load that stays inside an array, whatever the guards say."""
    if factor.address is None or not isinstance(array := factor.address.base.type, Array) or _address_may_trap(factor):
        return False
    return ranges.within(ranges.of(factor.address.offset.expression()), (0, array.size - DOUBLE.size))


def _address_may_trap(factor: Factor) -> bool:
    return factor.address is None or any(walk.may_trap(term.expr) for term in factor.address.offset.terms)


def _runs(members: Sequence[Factor]) -> list[tuple[int, int, int]]:
    """The first, the end, and the elements between neighbours, of each run of members that lie evenly in one array."""
    runs: list[tuple[int, int, int]] = []
    for at, member in enumerate(members):
        apart = distance(members[at - 1], member) if at else None
        if apart is not None and (runs[-1][0] == at - 1 or runs[-1][2] == apart):
            runs[-1] = runs[-1][0], at + 1, apart
        else:
            runs.append((at, at + 1, 0))
    return runs


def flattened(digits: Sequence[n.Expr], counts: Sequence[int]) -> n.Expr:
    """The first digit counts fastest."""
    number = build.ZERO
    for digit, count in zip(reversed(digits), reversed(counts), strict=True):
        if count > 1:
            number = build.add(digit, build.multiply(build.literal(count), number))
    return number


def _digits(number: n.Expr, counts: Sequence[int]) -> list[n.Expr]:
    digits, total = [], math.prod(counts)
    for at, count in enumerate(counts):
        below = math.prod(counts[:at])
        digit = _divided("/", number, below) if below > 1 else number
        digit = _divided("%", digit, count) if below * count < total else digit
        digits.append(digit if count > 1 else build.ZERO)
    return digits


def _by_axis(number: n.Expr, digits: Digits) -> dict[int | None, n.Expr]:
    return dict(zip(digits, _digits(number, [*digits.values()]), strict=True))


def _divided(op: str, number: n.Expr, divisor: int) -> n.Expr:
    """The backend cannot tell that the number is not negative."""
    if divisor.bit_count() > 1:
        return build.binary(op, number, build.literal(divisor))
    op, operand = (">>", divisor.bit_length() - 1) if op == "/" else ("&", divisor - 1)
    return build.binary(op, number, build.literal(operand))


def _named(name: str, value: n.Expr, definitions: list[n.Stmt]) -> n.Expr:
    definition, use = build.named(name, value)
    definitions += definition
    return use


def _stepping(counter: n.Symbol, first: n.Expr, end: int, stride: int, body: n.Body, pragma: str) -> n.Stmt:
    loop = build.counted(counter, build.literal(end), body, NOWHERE, pragma)
    step = n.Assign(NOWHERE, INT, None, "+", build.variable(counter), build.literal(stride))
    return replace(loop, init=(n.Declare(NOWHERE, counter, first),), step=step)
