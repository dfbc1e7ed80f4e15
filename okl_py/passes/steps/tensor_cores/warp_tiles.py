"""How the warps of a block share out a product of matrices, and what that costs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from okl_py.analysis.workload import bank_passes
from okl_py.machine.multiprocessor import WARP, registers_for, warps_in
from okl_py.passes.steps.tensor_cores.contractions import Contraction, MatrixProduct
from okl_py.plan import Shape
from okl_py.tree.types import DOUBLE, Space, round_up

FRAGMENT, DEPTH = 8, 4
"""One load of a warp takes so many rows or columns, at so many steps. An instruction takes two such by one."""
LOAD_CYCLES = {Space.GLOBAL: 7.1, Space.SHARED: 2.0}
INSTRUCTION_CYCLES = 4.7
"""Of a multiprocessor's pipes, for the load of a fragment and for an instruction. The cost model's fit has cheaper
loads, with which `tiling` would choose pieces that are up to a tenth slower."""
_STEP_CYCLES, _TENSOR_CORES, _RESIDENT_WARPS = 60, 4, 20
_REGISTER_COST = 0.07
"""What the eight registers for one more instruction of a step add to its time."""
_OTHER_REGISTERS = 24
_FEWEST_LOADS = 12
"""In flight at a time. With fewer, a warp waits for the operator at every step."""
_MOST_INSTRUCTIONS, _MOST_UNBOUNDED_INSTRUCTIONS = 8, 5


class Warps(NamedTuple):
    """Those of a block that are whole."""

    number: int
    registers: int
    """The most that a thread may have."""
    is_bounded: bool
    """Whether the compiler gains nothing by taking fewer."""

    @classmethod
    def of(cls, block: Shape, min_blocks: int) -> Warps:
        threads = math.prod(in_whole_warps(block))
        return cls(threads // WARP, registers_for(warps_in(threads) * max(min_blocks, 1)), min_blocks > 0)

    def unrolling(self, tiling: Tiling, terms: int) -> int:
        """How many groups of steps have their loads in flight together. With no bound, more would cost blocks."""
        spare = (self.registers - _OTHER_REGISTERS - 8 * tiling.instructions) // 2 if self.is_bounded else 0
        return max(max(spare, _FEWEST_LOADS) // (terms * sum(tiling.fragments)), 1)

    @property
    def has_wide_instruction(self) -> bool:
        """Under a tighter bound the assembler refuses it, so it is done as two, which take twice as long."""
        return self.registers >= 64

    @property
    def most_instructions(self) -> int:
        """For each step of a piece."""
        most = _MOST_INSTRUCTIONS if self.is_bounded else _MOST_UNBOUNDED_INSTRUCTIONS
        return min(max((self.registers - _OTHER_REGISTERS) // 12, 1), most)


class Extent(NamedTuple):
    """Of the rows or of the columns."""

    length: int
    space: Space


class Tiling(NamedTuple):
    """A warp takes one piece of the result at a time."""

    fragments: tuple[int, int]
    """The rows and the columns of a piece."""
    paired: int
    """0 if an instruction takes two fragments of rows, and 1 if of columns."""
    grid: tuple[int, int]
    """The pieces of one product."""

    @property
    def pieces(self) -> int:
        return math.prod(self.grid)

    @property
    def instructions(self) -> int:
        return math.prod(self.fragments) // 2


@cache
def tiling(rows: Extent, columns: Extent, batches: int, warps: Warps) -> Tiling:
    """Large pieces need fewer loads, and small ones less padding, fewer registers and fewer idle warps."""

    def cycles(each: Tiling) -> float:
        loads = each.fragments[0] * LOAD_CYCLES[rows.space] + each.fragments[1] * LOAD_CYCLES[columns.space]
        pieces, products = each.pieces * batches, each.instructions * INSTRUCTION_CYCLES
        waits = round_up(pieces, warps.number) * (_STEP_CYCLES + _TENSOR_CORES * products) / _RESIDENT_WARPS
        return math.hypot(pieces * loads, pieces * products, waits) * (1 + _REGISTER_COST * each.instructions)

    tilings = [
        Tiling((high, wide), paired, (-(-rows.length // (high * FRAGMENT)), -(-columns.length // (wide * FRAGMENT))))
        for high, wide, paired in product(range(1, 9), range(1, 9), (0, 1))
        if (high, wide)[paired] % 2 == 0 and high * wide <= 2 * warps.most_instructions
    ]
    return min(tilings, key=cycles)


def row_padding(row: int) -> int:
    """What to add to the rows of a `@shared` array, so that the steps of four rows lie in different banks."""
    return (DEPTH - row) % (2 * DEPTH) if row > 2 * DEPTH else 0


def column_stride(rows: int, paired: int) -> int:
    """The elements from one column of the result to the next, padded so that a warp's stores spread over the banks."""

    def passes(stride: int) -> float:
        steps = (2 * stride, 1, 0) if paired == 0 else (2, stride, 0)
        return bank_passes(tuple(step * DOUBLE.size for step in steps), (DEPTH, 4, 1), DOUBLE.size)

    return min(range(rows, rows + 4), key=passes)


def in_whole_warps(block: Shape) -> Shape:
    """The block with longer rows, if that fills its last warp, or gives it its first."""
    rows, room = math.prod(block[1:]), warps_in(math.prod(block)) * WARP
    return (-(-room // rows), *block[1:]) if room % rows == 0 or room == WARP else block


class Effort(NamedTuple):
    """Of one block, for all its contractions."""

    global_loads: float = 0
    shared_loads: float = 0
    """Of a warp, each of one fragment."""
    bytes: float = 0
    """Of the factors in global memory that no other tile reads."""
    instructions: float = 0
    sums: float = 0
    """How many pass through `@shared` memory."""
    stops: float = 0
    """How often the block stops for a product."""
    pieces: float = 0
    own_instructions: float = 0
    waits: float = 0
    """Those of its busiest warp: the last are for the loads of some steps."""
    shared_bytes: int = 0
    registers: int = 0
    """For the sums and the factors of one step."""


def effort(contractions: Sequence[Contraction], warps: Warps, pack: int, copies: int) -> Effort:
    """The contractions are those of one tile. It foresees what they become once tiles are packed and coarsened."""
    totals: dict[str, float] = defaultdict(float)
    most_sums = registers = 0
    for contraction in contractions:
        runs, (groups, rest) = contraction.runs, divmod(contraction.steps, DEPTH)
        pieces = instructions = waits = sums = 0
        for matrices in contraction.products:
            rows, columns, batches = _batched(matrices, pack, copies)
            chosen, terms = tiling(rows, columns, batches, warps), len(matrices.subtracts)
            own, depth = chosen.pieces * batches, (groups + bool(rest)) * terms
            for side, count in zip((rows, columns), chosen.fragments, strict=True):
                loads = runs * own * depth * min(count, -(-side.length // FRAGMENT))
                totals["global_loads" if side.space is Space.GLOBAL else "shared_loads"] += loads
            for each in (matrices.rows, matrices.columns):
                elements = each.length * matrices.batches * contraction.steps * terms * pack * copies
                totals["bytes"] += runs * elements * DOUBLE.size if each.differs and each.space is Space.GLOBAL else 0
            pieces, instructions = pieces + own, instructions + own * depth * chosen.instructions
            waits += own * (1 + -(-groups // warps.unrolling(chosen, terms)))
            sums += column_stride(rows.length, chosen.paired) * columns.length * batches
            registers = max(registers, 8 * chosen.instructions + 2 * sum(chosen.fragments))
        totals["instructions"] += runs * instructions * (1 if warps.has_wide_instruction else 2)
        totals["sums"] += runs * sums
        totals["stops"] += runs
        busiest = runs * -(-pieces // warps.number) / pieces
        for name, count in (("pieces", pieces), ("own_instructions", instructions), ("waits", waits)):
            totals[name] += busiest * count
        most_sums = max(most_sums, sums)
    return Effort(**totals, shared_bytes=most_sums * DOUBLE.size, registers=registers)


def _batched(matrices: MatrixProduct, pack: int, copies: int) -> tuple[Extent, Extent, int]:
    """More tiles lengthen the side that differs between them. Packed ones each have their own `@shared` data."""
    sides = matrices.rows, matrices.columns
    lengths, batches = [side.length for side in sides], matrices.batches
    for tiles, has_own_shared in ((pack, True), (copies, False)):
        differs = [side.differs or (has_own_shared and side.space is Space.SHARED) for side in sides]
        if all(differs):
            batches *= tiles
        else:
            lengths[0 if differs[0] else 1] *= tiles
    return Extent(lengths[0], sides[0].space), Extent(lengths[1], sides[1].space), batches
