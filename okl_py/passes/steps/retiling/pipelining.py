"""Stages what a long loop loads, a run of trips at a time, while the threads work on an earlier run.

    for (p = 0; p < k; ++p) sum = fma(A[p + k * i], B[j + n * p], sum);

becomes, for runs of 16 trips and three buffers,

    for (ahead = 0; ahead < k / 16 + 2; ++ahead) {
      wait until the copies of run `ahead - 2` have arrived; @barrier;
      the block begins to copy run `ahead` of A and of B to the buffer `ahead % 3`;
      if (ahead >= 2)
        for (trip = 0; trip < 16; ++trip)
          for each of the thread's iterations: sum = fma(A_staged[buffer][trip][i], B_staged[buffer][trip][j], sum);
    }
    the same for the trips that are left;

Each sum gets the same terms in the same order, whatever they are. A load may be made early and by another thread
because its iteration is sure to make it, and stores nothing before the loop ends. Nothing past the bounds is copied.
The iterations there compute with whatever the buffer holds, if that can do no harm, and their results are dropped.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from okl_py.analysis.iteration_space import MOST_COORDINATE
from okl_py.diagnostics import NOWHERE
from okl_py.machine.architecture import WIDEST_ACCESS_BYTES
from okl_py.passes.grouping.copies import one_copy
from okl_py.passes.grouping.flat_loops import instructions
from okl_py.passes.steps.retiling.accesses import Accesses
from okl_py.passes.steps.retiling.shares import Phases
from okl_py.passes.steps.retiling.staging import (
    Block,
    Side,
    Sweep,
    barrier,
    by_address,
    for_any_thread,
    name_of,
    shared_array,
)
from okl_py.plan import Target, Tiling
from okl_py.tree import build, places, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, INT, VOID, Pointer

ROW_PADDING = 4
"""With so many more elements in a row, neither the copies nor the loads of a warp meet in one bank."""
_SECTOR_BYTES = 32
"""The least that global memory delivers. A copy that transposes takes no more from a row, to keep to its banks."""
_MOST_UNROLLED_INSTRUCTIONS = 5000


class Operand(NamedTuple):
    """A load that moves with the loop's counter, and with just one of the tile's two coordinates."""

    uses: Sequence[n.Expr]
    place: n.Expr
    """The load as any thread can spell it."""
    axis: int
    is_along_trips: bool
    """Whether it is contiguous along the counter, and not along its coordinate."""


def operands_of(accesses: Accesses, loop: n.Loop) -> list[Operand]:
    """The loads of a long loop that gain from staging: a block makes each many times, or makes them across rows."""
    if walk.jumps_out(loop.body, n.Continue):
        return []
    counter, coordinates = accesses.trips(loop)[0], [each.symbol for each in accesses.by_memory[:2]]
    found = []
    for uses in by_address(accesses, accesses.certain_loads(loop.body)):
        place = for_any_thread(accesses, uses[0], counter)
        mentioned = walk.symbols_in(place) if place else {}
        axes = [axis for axis, coordinate in enumerate(coordinates) if coordinate in mentioned]
        if place and counter in mentioned and len(axes) == 1:
            is_along_trips = not accesses.is_contiguous(uses[0], coordinates[axes[0]])
            if len(coordinates) > 1 or (is_along_trips and accesses.is_contiguous(uses[0], counter)):
                found.append(Operand(uses, place, axes[0], is_along_trips))
    return found


class _Copy(NamedTuple):
    """The code that stages one operand."""

    before_the_loop: n.Body
    in_each_run: n.Body


class Pipeline:
    """One long loop, with its operands staged."""

    def __init__(self, accesses: Accesses, loop: n.Loop, tiling: Tiling, block: Block, target: Target) -> None:
        self.accesses, self.loop, self.tiling, self.block, self._target = accesses, loop, tiling, block, target
        self.operands = operands_of(accesses, loop)
        self._counter, first, trips = accesses.trips(loop)
        self.condition = build.all_of(
            build.binary(">", trips, build.ZERO), build.binary("<=", trips, build.literal(MOST_COORDINATE))
        )
        """The host's test that an `int` can count the trips."""
        self._first, self._trips = build.converted(first, self._counter.type), build.converted(trips, INT)
        self.arrays = [self._array(operand) for operand in self.operands]

    def _keeps_rows(self, operand: Operand) -> bool:
        """Whether the trips stay contiguous. A thread wants neighbouring iterations so, but a fragment takes either."""
        return self.tiling.on_tensor_cores and operand.is_along_trips

    def _array(self, operand: Operand) -> n.Symbol:
        trips, length = self.tiling.staged_trips, self.tiling.tile[operand.axis]
        rows, columns = (length, trips) if self._keeps_rows(operand) else (trips, length)
        name, element = name_of(self.accesses, operand.uses[0]), operand.place.type
        alignment = max(WIDEST_ACCESS_BYTES, element.alignment)
        return shared_array(name, element, self.tiling.buffers, rows, columns + ROW_PADDING, alignment=alignment)

    def cell(self, operand: Operand, buffer: n.Expr, trip: n.Expr, offset: n.Expr) -> n.Expr:
        """Where an operand is staged, for one trip of a run and one offset in the tile."""
        within = [offset, trip] if self._keeps_rows(operand) else [trip, offset]
        return one_copy(self.arrays[self.operands.index(operand)], [buffer, *within])

    def code(self, thread: Phases, whole_run: WholeRun | None) -> n.Body:
        """`whole_run` writes the work of a run that has all its trips, unless the threads are to do it themselves."""
        length, lead = build.literal(self.tiling.staged_trips), build.literal(self.tiling.buffers - 1)
        runs, left = (build.folded(build.binary(op, self._trips, length)) for op in "/%")
        ahead = n.Symbol("ahead", INT)
        define_run, run = build.define("run", build.subtract(build.variable(ahead), lead))
        define_buffer, buffer = build.define("buffer", self._buffer(run))
        work = whole_run(self, thread, buffer) if whole_run else self._on_threads(thread, run, buffer, length)
        copies = [self._copy(operand, build.variable(ahead)) for operand in self.operands]
        before = [statement for copy in copies for statement in copy.before_the_loop]
        body = (
            *self._arrival(self.tiling.buffers - 2),
            *(statement for copy in copies for statement in copy.in_each_run),
            define_run,
            *build.when(build.binary(">=", run, build.ZERO), (define_buffer, *work)),
        )
        pipeline = build.counted(ahead, build.add(runs, lead), body, self.loop.span, "unroll 1")
        if left.value == 0:
            return *before, pipeline
        return *before, pipeline, *self._arrival(0), *self._on_threads(thread, runs, self._buffer(runs), left)

    def _buffer(self, run: n.Expr) -> n.Expr:
        return build.folded(build.binary("%", run, build.literal(self.tiling.buffers)))

    def _arrival(self, later_runs: int) -> n.Body:
        """After this a run's copies can be seen, and every thread is done with the buffer that is filled next."""
        wait = n.Evaluate(NOWHERE, build.builtin("await_copies", VOID, build.literal(later_runs)))
        return (wait, barrier()) if any(map(self._is_asynchronous, self.operands)) else (barrier(),)

    def _is_asynchronous(self, operand: Operand) -> bool:
        type = operand.place.type
        return self._target.copies_asynchronously and type.size == type.alignment and type.size in (4, 8, 16)

    def _copy(self, operand: Operand, run: n.Expr) -> _Copy:
        """A pointer that moves on with the runs saves most of the arithmetic, if the operand's strides are constant."""
        length, share = build.literal(self.tiling.staged_trips), self.block.shares[operand.axis]
        done = build.multiply(length, run)
        sweep = self._sweep(operand, done)
        cell = self.cell(operand, self._buffer(run), sweep.place[self._counter], sweep.place[share.coordinate])
        strides = {each: self.accesses.stride_in_elements(operand.uses[0], each) for each in sweep.own}
        if not ((per_trip := strides[self._counter]) and (per_iteration := strides[share.coordinate])):
            return _Copy((), sweep.each(self._transfer(operand, cell, walk.copy(operand.place))))
        starts = {each.coordinate: each.tile_start for each in self.block.shares} | {self._counter: self._first}
        firsts = {each: build.add(start, sweep.own.get(each, build.ZERO)) for each, start in starts.items()}
        first = walk.rewrite(
            operand.place, walk.substituting({s: build.converted(v, s.type) for s, v in firsts.items()})
        )
        pointer = n.Symbol(f"{name_of(self.accesses, operand.uses[0])}_next", Pointer(first.type, CONST))
        offset = build.add(
            build.multiply(per_trip, sweep.past_own[self._counter]),
            build.multiply(per_iteration, sweep.past_own[share.coordinate]),
        )
        copies = sweep.each(self._transfer(operand, cell, build.index(build.variable(pointer), offset)))
        move_on = build.assign(build.variable(pointer), build.multiply(per_trip, length), "+")
        start = n.Declare(NOWHERE, pointer, build.converted(build.address_of(first), pointer.type))
        return _Copy((start,), (*copies, move_on))

    def _sweep(self, operand: Operand, done: n.Expr) -> Sweep:
        """Neighbouring threads go the way in which the operand is contiguous. `done` counts the earlier runs' trips."""
        left = build.subtract(self._trips, done)
        trips = Side(self._counter, build.add(self._first, done), self.tiling.staged_trips, left)
        tile = Side.of_tile(self.block.shares[operand.axis], self.tiling.tile[operand.axis])
        if not operand.is_along_trips:
            return Sweep(self.block, tile, trips, self.block.size)
        lanes = self.block.size if self._keeps_rows(operand) else max(_SECTOR_BYTES // operand.place.type.size, 1)
        return Sweep(self.block, trips, tile, lanes)

    def _transfer(self, operand: Operand, cell: n.Expr, place: n.Expr) -> n.Stmt:
        if not self._is_asynchronous(operand):
            return build.assign(cell, place)
        source = build.converted(build.address_of(place), Pointer(place.type, CONST))
        return n.Evaluate(place.span, build.builtin("copy_async", VOID, build.address_of(cell), source))

    def _on_threads(self, thread: Phases, run: n.Expr, buffer: n.Expr, trips: n.Expr) -> n.Body:
        trip, cells = n.Symbol("trip", INT), dict[n.Node, n.Expr]()
        for operand in self.operands:
            share = self.block.shares[operand.axis]
            cell = self.cell(operand, buffer, build.variable(trip), build.add(share.offset, share.past_first()))
            cells |= dict.fromkeys(operand.uses, cell)
        phase = walk.rewrite_body(self.loop.body, lambda node: walk.copy(cells[node]) if node in cells else None)
        body = thread.for_each(phase, is_guarded=not self._is_harmless(thread, phase))
        if self._counter in walk.symbols_in(*body):
            done = build.add(build.multiply(build.literal(self.tiling.staged_trips), run), build.variable(trip))
            body = (n.Declare(NOWHERE, self._counter, build.add(self._first, done), final=True), *body)
        arithmetic = walk.rewrite_body(
            self.loop.body,
            lambda node: build.zero(node.type, node.span) if node in cells and isinstance(node, n.Expr) else None,
        )
        length = (trips.value or 0) * instructions(arithmetic) * math.prod(self.tiling.iterations)
        pragma = "unroll" if 0 < length <= _MOST_UNROLLED_INSTRUCTIONS else "unroll 1"
        return (build.counted(trip, trips, body, self.loop.span, pragma),)

    def _is_harmless(self, thread: Phases, phase: n.Body) -> bool:
        """Whether a trip may run with any values at all: it cannot trap or hang, and loads only what others do too."""
        coordinates = {share.coordinate for share in self.block.shares[:2]}
        certain = self.accesses.certain_loads(self.loop.body)
        spelt = {load: for_any_thread(self.accesses, load, self._counter) for load in certain}
        common = {load for load, place in spelt.items() if place and coordinates.isdisjoint(walk.symbols_in(place))}
        for node in walk.walk_with_helpers(*thread.with_formulas(phase)):
            if isinstance(node, n.Loop | n.Goto) or walk.may_divide_by_zero(node):
                return False
            if isinstance(node, n.Call) and walk.is_recursive(node.function):
                return False
            if isinstance(node, n.Index | n.Dereference) and node not in common and not self._is_in_bounds(node):
                return False
        return True

    def _is_in_bounds(self, place: n.Index | n.Dereference) -> bool:
        """A cell of a buffer is, and so is a constant element of an array."""
        whole = places.of(place)
        return whole.variable in self.arrays or bool(whole.variable and None not in (s.value for s in whole.subscripts))


WholeRun = Callable[[Pipeline, Phases, n.Expr], n.Body]
