"""The code with which the warps of a block work out one product of matrices, into `@shared` memory.

A warp takes one piece of the result at a time, which is a few fragments of eight rows by a few of eight columns. Lane
`4 * line + quad` loads row or column `line` of each fragment, at trip `quad` of every four. An instruction takes two
fragments of the paired side and one of the other, and leaves each lane four sums.

A row past the end repeats the last, and one whose guards fail is zero unless it is sure to be in bounds. No row or
column has any effect on another, and those are never used. A trip past the end adds -0 times 0, which changes no sum.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, product
from typing import NamedTuple

from okl_py.diagnostics import NOWHERE
from okl_py.machine.architecture import MatrixInstruction
from okl_py.passes.grouping.digits import digits_of, divided, flattened
from okl_py.passes.steps.tensor_cores.contractions import Contraction, Digits, MatrixProduct
from okl_py.passes.steps.tensor_cores.pieces import SideSize, Warps, column_stride, partition
from okl_py.passes.steps.tensor_cores.warp_loads import Line, Load, load, named
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, DOUBLE, INT, VOID, Array

_SIDES = 0, 1
"""The rows and the columns, as indices into what each has."""
_NAMES = "row", "column"
_PADDING = build.unary("-", build.literal(0.0, DOUBLE)), build.literal(0.0, DOUBLE)


class Lane(NamedTuple):
    """Where a thread is: in which warp, and at which row or column (`line`) and trip (`quad`) of each fragment."""

    warp: n.Expr
    line: n.Expr
    quad: n.Expr


def lane_of(thread: n.Expr, instruction: MatrixInstruction) -> tuple[n.Body, Lane]:
    """Takes the number of a thread apart, and gives the definitions that this needs."""
    definitions = list[n.Stmt]()
    quad, line, warp = digits_of(named("thread", thread, definitions), [instruction.depth, instruction.lines, INT.most])
    lane = Lane(named("warp", warp, definitions), named("line", line, definitions), named("quad", quad, definitions))
    return tuple(definitions), lane


class _Piece(NamedTuple):
    """One piece of the result, as one lane sees it."""

    lane: Lane
    batch: n.Expr
    firsts: list[n.Expr]
    """Its first row and its first column."""
    lines: list[list[Line]]
    """For each side, the lane's own row or column in each fragment."""


class _Instruction(NamedTuple):
    """One of the instructions that a piece needs for each run of trips."""

    upper: int
    """The first of its two fragments of the paired side."""
    other: int
    """Its fragment of the other side."""
    sums: n.Symbol


class _Term(NamedTuple):
    """One product of a trip, with a load for each fragment."""

    rows: list[Load]
    columns: list[Load]


class WarpProduct:
    """Writes the code for one product of matrices."""

    def __init__(self, contraction: Contraction, matrices: MatrixProduct, warps: Warps, start: int) -> None:
        """Its result lies in the buffer from `start` on, column by column."""
        self._contraction, self.matrices, self._warps, self._start = contraction, matrices, warps, start
        self._fragment_lines, self._depth = warps.instruction.lines, warps.instruction.depth
        self._sides = rows, columns = matrices.rows, matrices.columns
        sizes = SideSize(rows.length, rows.space), SideSize(columns.length, columns.space)
        self._partition = partition(*sizes, matrices.batches, warps)
        self._paired, self._single = self._partition.paired, 1 - self._partition.paired
        self._stride = column_stride(warps, rows.length, self._paired)
        self.pieces = self._partition.pieces * matrices.batches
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
        counter, warps = n.Symbol("piece", INT), self._warps.number
        shift = -earlier_pieces % warps
        first = divided("%", build.add(lane.warp, build.literal(shift)), warps) if shift else lane.warp
        body = self._one_piece(build.variable(counter), buffer, lane, continues)
        return _stepping(counter, first, self.pieces, warps, body, "unroll 1")

    def _element(self, batch: n.Expr, row: n.Expr, column: n.Expr) -> n.Expr:
        column = build.add(build.multiply(batch, build.literal(self.matrices.columns.length)), column)
        return build.add(
            build.add(build.multiply(column, build.literal(self._stride)), row), build.literal(self._start)
        )

    def _one_piece(self, number: n.Expr, buffer: n.Expr, lane: Lane, continues: bool) -> n.Body:
        body = list[n.Stmt]()
        *in_grid, batch = digits_of(number, [*self._partition.grid, self.matrices.batches])
        firsts = [
            named(f"first_{name}", build.multiply(place, build.literal(count * self._fragment_lines)), body)
            for name, place, count in zip(_NAMES, in_grid, self._partition.fragments, strict=True)
        ]
        batch, setups = named("batch", batch, body), [list[n.Stmt]() for _ in _SIDES]
        lines = [[*self._lines(side, firsts[side], batch, lane, setups[side])] for side in _SIDES]
        work = self._sums(_Piece(lane, batch, firsts, lines), buffer, continues)
        for side in reversed(_SIDES):  # The source reads one side's factors only for someone on the other.
            wanted = build.any_of(*(line.is_wanted for line in lines[side]))
            anyone = build.builtin("any_lane", INT, wanted) if self._sides[side].guards else build.ONE
            work = (*setups[side], *build.when(anyone, work))
        return *body, *work

    def _lines(self, at: int, first: n.Expr, batch: n.Expr, lane: Lane, setup: list[n.Stmt]) -> Iterator[Line]:
        side = self._sides[at]
        for offset in range(
            0, min(self._partition.fragments[at] * self._fragment_lines, side.length), self._fragment_lines
        ):
            index = build.add(build.add(first, build.literal(offset)), lane.line)
            if self._may_pass_end(at, offset):
                index = build.extreme("min", index, build.literal(side.length - 1))
            digits = _by_axis(batch, self.matrices.batch) | _by_axis(named(_NAMES[at], index, setup), side.digits)
            positions = {each: digits.get(axis, build.ZERO) for axis, each in enumerate(self._contraction.positions)}
            is_wanted = walk.rewrite(build.all_of(*side.guards), walk.substituting(positions))
            if side.guards:
                is_wanted = named(f"has_{_NAMES[at]}", build.converted(is_wanted, BOOL), setup)
            yield Line(digits[None], positions, is_wanted)

    def _may_pass_end(self, side: int, offset: int) -> bool:
        """Whether the last piece has too few rows or columns to fill the fragment that holds one."""
        last_first = (self._partition.grid[side] - 1) * self._partition.fragments[side] * self._fragment_lines
        return last_first + offset - offset % self._fragment_lines + self._fragment_lines > self._sides[side].length

    def _sums(self, piece: _Piece, buffer: n.Expr, continues: bool) -> n.Body:
        pairs = product(range(0, len(piece.lines[self._paired]), 2), range(len(piece.lines[self._single])))
        instructions = [_Instruction(*pair, n.Symbol("sums", Array(DOUBLE, 4))) for pair in pairs]
        before: list[n.Stmt] = [n.Declare(NOWHERE, i.sums, build.zero(i.sums.type, NOWHERE)) for i in instructions]
        after: list[n.Stmt] = []
        for instruction in instructions:
            for kept, element, is_inside in self._results(piece, instruction):
                stored = build.index(buffer, element)
                before += build.when(is_inside, (build.assign(kept, stored),)) if continues else ()
                after += build.when(is_inside, (build.assign(stored, kept),))
        terms = [self._trips(piece, at, instructions) for at in range(len(self.matrices.subtracts))]
        return *before, *chain(*terms), *after

    def _results(self, piece: _Piece, instruction: _Instruction) -> Iterator[tuple[n.Expr, n.Expr, n.Expr]]:
        """Each sum that an instruction leaves a lane, its place in the buffer, and whether it has one."""
        own = {self._paired: piece.lane.line, self._single: build.multiply(build.literal(2), piece.lane.quad)}
        for at, (lower, odd) in enumerate(product(range(2), range(2))):
            offsets = {
                self._paired: (instruction.upper + lower) * self._fragment_lines,
                self._single: instruction.other * self._fragment_lines + odd,
            }
            if any(offsets[side] >= self._sides[side].length for side in _SIDES):
                continue
            indices = [build.add(build.add(piece.firsts[s], own[s]), build.literal(offsets[s])) for s in _SIDES]
            tests = [
                build.binary("<", indices[side], build.literal(self._sides[side].length))
                for side in _SIDES
                if self._may_pass_end(side, offsets[side])
            ]
            kept = build.index(build.variable(instruction.sums), build.literal(at))
            yield kept, self._element(piece.batch, *indices), build.all_of(*tests)

    def _trips(self, piece: _Piece, at: int, instructions: list[_Instruction]) -> n.Body:
        """The code for one term: a loop over the whole runs of trips, and then the last run if that is short."""
        before, quad = list[n.Stmt](), piece.lane.quad
        term = self._term(piece, at, before)
        counter, (runs, rest) = n.Symbol("first_trip", INT), divmod(self._contraction.trips, self._depth)
        unrolled = min(self._warps.unrolling(self._partition, len(self.matrices.subtracts)), runs)
        whole = self._run_of_trips(term, instructions, build.add(build.variable(counter), quad), build.ONE)
        loop = _stepping(counter, build.ZERO, runs * self._depth, self._depth, whole, f"unroll {unrolled}")
        is_trip = build.binary("<", quad, build.literal(rest))
        last = self._run_of_trips(term, instructions, build.add(build.literal(runs * self._depth), quad), is_trip)
        return *before, *([loop] if runs else []), *(last if rest else ())

    def _term(self, piece: _Piece, at: int, before: list[n.Stmt]) -> _Term:
        rows, columns = (
            [load(self._contraction, [member[at] for member in side.members], line, before) for line in lines]
            for side, lines in zip(self._sides, piece.lines, strict=True)
        )
        if self.matrices.subtracts[at]:
            rows = [each._replace(value=build.unary("-", each.value)) for each in rows]
        return _Term(rows, columns)

    def _run_of_trips(self, term: _Term, instructions: list[_Instruction], trip: n.Expr, is_trip: n.Expr) -> n.Body:
        """The instructions for as many trips as one fragment is deep, of which `trip` is the lane's own."""
        body = list[n.Stmt]()
        at_trip = walk.substituting({self._contraction.trip: named(self._contraction.trip.name, trip, body)})
        name = "mma" if self._warps.has_whole_instruction else "mma_by_halves"

        def operand(side: int, each: Load) -> n.Expr:
            value, is_read = walk.rewrite(each.value, at_trip), build.all_of(each.is_read, is_trip)
            value = value if is_read.value else build.conditional(is_read, value, _PADDING[side])
            return named(f"of_{_NAMES[side]}", value, body)

        operands = [[operand(side, each) for each in term[side]] for side in _SIDES]
        paired, single = [*operands[self._paired], build.literal(0.0, DOUBLE)], operands[self._single]
        for upper, other, sums in instructions:
            call = build.builtin(name, VOID, build.variable(sums), *paired[upper : upper + 2], single[other])
            body.append(n.Evaluate(NOWHERE, call))
        return tuple(body)


def _by_axis(number: n.Expr, digits: Digits) -> dict[int | None, n.Expr]:
    return dict(zip(digits, digits_of(number, [*digits.values()]), strict=True))


def _stepping(counter: n.Symbol, first: n.Expr, end: int, stride: int, body: n.Body, pragma: str) -> n.Stmt:
    loop = build.counted(counter, build.literal(end), body, NOWHERE, pragma)
    step = n.Assign(NOWHERE, INT, None, "+", build.variable(counter), build.literal(stride))
    return replace(loop, init=(n.Declare(NOWHERE, counter, first),), step=step)
