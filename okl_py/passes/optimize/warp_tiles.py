"""How the warps of a block share out a product of matrices, and what that costs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from okl_py.analysis.contractions import Contraction, MatrixProduct
from okl_py.analysis.workload import bank_passes
from okl_py.multiprocessor import WARP, warps_in
from okl_py.plan import Shape
from okl_py.tree.types import DOUBLE, Space, round_up

FRAGMENT, DEPTH = 8, 4
"""One load of a warp takes so many rows or columns, at so many steps. An instruction takes two such by one."""
PASSES = {Space.GLOBAL: 4.0, Space.SHARED: 2.5}
"""Through the banks, for one load."""
INSTRUCTION_CYCLES = 4
WIDE_INSTRUCTION_REGISTERS = 64
"""Under a tighter bound the assembler refuses the instruction, so it is done as two, which take twice as long."""
_MOST_INSTRUCTIONS = 4
"""For each step of a piece. Each keeps eight registers."""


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
def tiling(rows: Extent, columns: Extent, batches: int, warps: int) -> Tiling:
    """Large pieces need fewer loads, and small ones less padding, fewer registers and fewer idle warps."""

    def cycles(each: Tiling) -> float:
        loads = each.fragments[0] * PASSES[rows.space] + each.fragments[1] * PASSES[columns.space]
        pieces = each.pieces * batches
        piece = math.hypot(loads, each.instructions * INSTRUCTION_CYCLES) * (1 + 0.04 * each.instructions)
        return piece * math.pow(pieces, 0.6) * math.pow(round_up(pieces, warps), 0.4)

    tilings = [
        Tiling((high, wide), paired, (-(-rows.length // (high * FRAGMENT)), -(-columns.length // (wide * FRAGMENT))))
        for high, wide, paired in product(range(1, 9), range(1, 9), (0, 1))
        if (high, wide)[paired] % 2 == 0 and high * wide <= 2 * _MOST_INSTRUCTIONS
    ]
    return min(tilings, key=cycles)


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
    instructions: float = 0
    sums: float = 0
    """How many pass through `@shared` memory."""
    stops: float = 0
    rounds: float = 0
    steps: float = 0
    """How often the block stops for a product; and the pieces and the steps that its busiest warp takes in all."""
    shared_bytes: int = 0
    registers: int = 0
    """For the sums and the factors of one step."""


def effort(contractions: Sequence[Contraction], block: Shape, pack: int, copies: int) -> Effort:
    """The contractions are those of one tile. It foresees what they become once tiles are packed and coarsened."""
    warps = warps_in(math.prod(block) * pack)
    totals: Counter[str] = Counter()
    most_sums = registers = 0
    for contraction in contractions:
        runs, pieces, steps, sums = contraction.runs, 0, 0, 0
        for matrices in contraction.products:
            rows, columns, batches = _batched(matrices, pack, copies)
            chosen, depth = (
                tiling(rows, columns, batches, warps),
                -(-contraction.steps // DEPTH) * len(matrices.subtracts),
            )
            own = chosen.pieces * batches
            for side, count in zip((rows, columns), chosen.fragments, strict=True):
                loads = runs * own * depth * min(count, -(-side.length // FRAGMENT))
                totals["global_loads" if side.space is Space.GLOBAL else "shared_loads"] += loads
            totals["instructions"] += runs * own * depth * chosen.instructions
            pieces, steps = pieces + own, steps + own * depth
            sums += column_stride(rows.length, chosen.paired) * columns.length * batches
            registers = max(registers, 8 * chosen.instructions + 2 * sum(chosen.fragments))
        rounds = -(-pieces // warps)
        totals.update(sums=runs * sums, stops=runs, rounds=runs * rounds, steps=runs * rounds * steps // pieces)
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
