"""How the warps of a block share out a product of matrices, and what that costs.

The result is cut into *pieces*, and a warp works out one piece at a time. A piece is a few fragments of rows by a few
fragments of columns; machine/architecture.py says what a fragment is. A *run of trips* is as many
trips of the contraction's loop as a fragment is deep.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from okl_py.analysis.workload import bank_transactions
from okl_py.machine.architecture import Architecture, MatrixInstruction
from okl_py.passes.steps.effect import Effect
from okl_py.passes.steps.tensor_cores.contractions import Contraction, MatrixProduct
from okl_py.plan import Shape
from okl_py.tree.types import DOUBLE, Space, round_up

_CYCLES_PER_FRAGMENT = {Space.GLOBAL: 7.1, Space.SHARED: 2.0}
"""These weights only shape the pieces of one product. The cost model then prices the result by its own."""
_LATENCY_CYCLES_PER_RUN = 60
_USUAL_RESIDENT_WARPS = 20
_SLOWDOWN_PER_INSTRUCTION = 0.07
"""What the registers for one more instruction in each run add to the time of a piece."""
_REGISTERS_PER_DOUBLE = 2
_REGISTERS_FOR_THE_SUMS_OF_AN_INSTRUCTION = 8
_REGISTERS_PER_INSTRUCTION = 12
"""This counts the registers for an instruction's factors too."""
_REGISTERS_FOR_ALL_ELSE = 24
_FEWEST_LOADS_IN_FLIGHT = 12
"""With fewer, a warp waits for its factors at every run."""
_MOST_INSTRUCTIONS_PER_RUN = 8
_MOST_INSTRUCTIONS_PER_RUN_WITHOUT_A_BOUND = 5
_MOST_FRAGMENTS_PER_SIDE = 8


class Warps(NamedTuple):
    """The whole warps of a block, which work out its products."""

    machine: Architecture
    number: int
    registers: int
    """The most registers that a thread may have."""
    is_bounded: bool
    """Whether the block has a second launch bound, so that the compiler gains nothing by taking fewer registers."""

    @classmethod
    def of(cls, machine: Architecture, block: Shape, min_blocks: int) -> Warps:
        threads = math.prod(in_whole_warps(machine, block))
        registers = machine.registers_for(machine.warps_in(threads) * max(min_blocks, 1))
        return cls(machine, threads // machine.warp_threads, registers, min_blocks > 0)

    @property
    def instruction(self) -> MatrixInstruction:
        assert self.machine.matrix_instruction
        return self.machine.matrix_instruction

    @property
    def has_whole_instruction(self) -> bool:
        """If not, each instruction is done as two halves, which take twice as long."""
        return self.registers >= self.instruction.fewest_registers

    @property
    def most_instructions(self) -> int:
        """How many instructions each run of a piece may have, for the registers that they take."""
        most = _MOST_INSTRUCTIONS_PER_RUN if self.is_bounded else _MOST_INSTRUCTIONS_PER_RUN_WITHOUT_A_BOUND
        return min(max((self.registers - _REGISTERS_FOR_ALL_ELSE) // _REGISTERS_PER_INSTRUCTION, 1), most)

    def unrolling(self, partition: Partition, terms: int) -> int:
        """How many runs of trips have their loads in flight together. With no bound, more would cost blocks."""
        taken = _REGISTERS_FOR_ALL_ELSE + _REGISTERS_FOR_THE_SUMS_OF_AN_INSTRUCTION * partition.instructions
        spare_doubles = (self.registers - taken) // _REGISTERS_PER_DOUBLE if self.is_bounded else 0
        return terms * max(max(spare_doubles, _FEWEST_LOADS_IN_FLIGHT) // (terms * sum(partition.fragments)), 1)


class SideSize(NamedTuple):
    """How many rows or columns a product has, and which memory their factors are in."""

    length: int
    space: Space


class Partition(NamedTuple):
    """How the result of one product is cut into pieces."""

    fragments: tuple[int, int]
    """How many fragments of rows and of columns a piece has."""
    paired: int
    """0 if an instruction takes two fragments of rows, and 1 if it takes two of columns."""
    grid: tuple[int, int]
    """How many pieces lie along the rows and along the columns."""

    @property
    def pieces(self) -> int:
        return math.prod(self.grid)

    @property
    def instructions(self) -> int:
        """How many instructions one run of trips takes for a piece."""
        return math.prod(self.fragments) // 2


@cache
def partition(rows: SideSize, columns: SideSize, batches: int, warps: Warps) -> Partition:
    """Large pieces need fewer loads, and small ones less padding, fewer registers and fewer idle warps."""
    lines, counts = warps.instruction.lines, range(1, _MOST_FRAGMENTS_PER_SIDE + 1)

    def cycles(each: Partition) -> float:
        high, wide = each.fragments
        loads = high * _CYCLES_PER_FRAGMENT[rows.space] + wide * _CYCLES_PER_FRAGMENT[columns.space]
        pieces, products = each.pieces * batches, each.instructions * warps.instruction.cycles
        latency = _LATENCY_CYCLES_PER_RUN + warps.machine.registers.schedulers * products
        waits = round_up(pieces, warps.number) * latency / _USUAL_RESIDENT_WARPS
        return math.hypot(pieces * loads, pieces * products, waits) * (
            1 + _SLOWDOWN_PER_INSTRUCTION * each.instructions
        )

    partitions = [
        Partition((high, wide), paired, (-(-rows.length // (high * lines)), -(-columns.length // (wide * lines))))
        for high, wide, paired in product(counts, counts, (0, 1))
        if (high, wide)[paired] % 2 == 0 and high * wide <= 2 * warps.most_instructions
    ]
    return min(partitions, key=cycles)


def row_padding(instruction: MatrixInstruction, row: int) -> int:
    """What to add to the rows of a `@shared` array, so that the rows of one fragment lie in different banks."""
    depth = instruction.depth
    return (depth - row) % (2 * depth) if row > 2 * depth else 0


def column_stride(warps: Warps, rows: int, paired: int) -> int:
    """The elements from one column of the result to the next, padded so that a warp's stores spread over the banks."""

    def transactions(stride: int) -> float:
        strides = (2 * stride, 1, 0) if paired == 0 else (2, stride, 0)
        half_warp = warps.instruction.depth, warps.instruction.lines // 2, 1
        return bank_transactions(warps.machine, tuple(each * DOUBLE.size for each in strides), half_warp, DOUBLE.size)

    return min(range(rows, rows + 4), key=transactions)


def in_whole_warps(machine: Architecture, block: Shape) -> Shape:
    """The block with longer rows, if that fills its last warp, or gives it its first."""
    rows, room = math.prod(block[1:]), machine.warps_in(math.prod(block)) * machine.warp_threads
    return (-(-room // rows), *block[1:]) if room % rows == 0 or room == machine.warp_threads else block


class ProductWork(NamedTuple):
    """What one block does on the tensor cores, over all its contractions."""

    global_fragments: float = 0
    shared_fragments: float = 0
    """These two count the fragments that its warps load from each kind of memory."""
    bytes: float = 0
    """The size of the factors in global memory that no other tile reads."""
    cycles: float = 0
    """How long it keeps the tensor cores busy."""
    stops: float = 0
    """How often the block stops for a contraction."""
    busiest_instructions: float = 0
    busiest_waits: float = 0
    """These two count what its busiest warp does. A wait is for the loads of the trips that are unrolled together."""
    shared_bytes: int = 0
    registers: int = 0
    """The registers that a thread needs for the sums and the factors of one run of trips."""


def product_work(contractions: Sequence[Contraction], warps: Warps, effect: Effect) -> ProductWork:
    """Foresees what the contractions of one tile become once the tiles are grouped as the `effect` says."""
    totals: dict[str, float] = defaultdict(float)
    instruction, most_sums, registers, issued = warps.instruction, 0, 0, 0
    for contraction in contractions:
        repeats, (whole_runs, rest) = contraction.repeats, divmod(contraction.trips, instruction.depth)
        pieces = instructions = waits = sums = 0
        for matrices in contraction.products:
            rows, columns, batches = _grouped(matrices, effect)
            chosen, terms = partition(rows, columns, batches, warps), len(matrices.subtracts)
            own_pieces, depth = chosen.pieces * batches, (whole_runs + bool(rest)) * terms
            for side, count in zip((rows, columns), chosen.fragments, strict=True):
                loads = repeats * own_pieces * depth * min(count, -(-side.length // instruction.lines))
                totals["global_fragments" if side.space is Space.GLOBAL else "shared_fragments"] += loads
            for each in (matrices.rows, matrices.columns):
                elements = each.length * matrices.batches * contraction.trips * terms * effect.tiles_per_block
                totals["bytes"] += (
                    repeats * elements * DOUBLE.size if each.differs and each.space is Space.GLOBAL else 0
                )
            pieces += own_pieces
            instructions += own_pieces * depth * chosen.instructions
            waits += own_pieces * (1 + -(-terms * whole_runs // warps.unrolling(chosen, terms)))
            sums += column_stride(warps, rows.length, chosen.paired) * columns.length * batches
            for_sums = _REGISTERS_FOR_THE_SUMS_OF_AN_INSTRUCTION * chosen.instructions
            registers = max(registers, for_sums + _REGISTERS_PER_DOUBLE * sum(chosen.fragments))
        issued += repeats * instructions * (1 if warps.has_whole_instruction else 2)
        totals["stops"] += repeats
        busiest = repeats * -(-pieces // warps.number) / pieces
        totals["busiest_instructions"] += busiest * instructions
        totals["busiest_waits"] += busiest * waits
        most_sums = max(most_sums, sums)
    totals["cycles"] = instruction.cycles * issued
    return ProductWork(**totals, shared_bytes=most_sums * DOUBLE.size, registers=registers)


def _grouped(matrices: MatrixProduct, effect: Effect) -> tuple[SideSize, SideSize, int]:
    """The rows, the columns and the number of products, for a group of tiles.

    More tiles lengthen the side that differs between them. Tiles side by side each have their own `@shared` data.
    """
    sides = matrices.rows, matrices.columns
    lengths, batches = [side.length for side in sides], matrices.batches
    for tiles, has_own_shared in ((effect.tiles_side_by_side, True), (effect.copies, False)):
        differs = [side.differs or (has_own_shared and side.space is Space.SHARED) for side in sides]
        if all(differs):
            batches *= tiles
        else:
            lengths[0 if differs[0] else 1] *= tiles
    return SideSize(lengths[0], sides[0].space), SideSize(lengths[1], sides[1].space), batches
