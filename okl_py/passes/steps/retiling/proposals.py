"""The tilings that are worth timing, by the pattern of a nest's accesses. docs/benchmarks.md has what they achieve.

- In a product, or any sum over pairs, a long loop makes loads that each ignore one coordinate. It is staged, with up to
  8 x 8 sums for a thread, and a product of doubles goes to the tensor cores.
- In a sum along rows, each thread of a long loop reads a row of its own. It is staged.
- In a transpose, a load or a store runs across the rows of the others. It is staged.
- In a filter, or among all pairs of particles, a long loop makes loads that all iterations share. A thread takes
  several iterations.
- In a stencil, one array is loaded at several places that move in step, or are clamped or periodic. A thread takes
  several iterations, and marches across rows and planes.
- Any nest with two or three coordinates is also tried with another block.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from okl_py.analysis.workload import REGISTER_BYTES
from okl_py.diagnostics import Declined
from okl_py.machine.architecture import PORTABLE_SHARED_BYTES
from okl_py.passes.grouping.flat_loops import instructions
from okl_py.passes.steps.retiling.fragments import products_in
from okl_py.passes.steps.retiling.long_loops import phases_of
from okl_py.passes.steps.retiling.nest import Iterations
from okl_py.passes.steps.retiling.pipelining import ROW_PADDING
from okl_py.passes.steps.step import Proposal
from okl_py.plan import Shape, Target
from okl_py.shapes import padded
from okl_py.tree import build, walk
from okl_py.tree import nodes as n


class _Shape(NamedTuple):
    block: Shape
    iterations: Shape = ()
    staged_trips: int = 0
    min_blocks: int = 0
    on_tensor_cores: bool = False
    is_safe: bool = False
    """Whether it may be taken untimed."""


# Each list has the most promising first. Smaller tiles follow, for launches that the large ones would not fill.
_FOR_PRODUCTS_OF_DOUBLES = (
    _Shape((8, 16), (8, 8), 16, 2, on_tensor_cores=True),
    _Shape((16, 16), (8, 4), 16, 2, on_tensor_cores=True),
    _Shape((8, 16), (8, 4), 16, 3, on_tensor_cores=True, is_safe=True),
    _Shape((8, 16), (4, 2), 16, 4, on_tensor_cores=True),
)
_FOR_SUMS = (
    _Shape((16, 16), (8, 8), 16, 2),
    _Shape((16, 16), (8, 8), 8, 2),
    _Shape((16, 8), (8, 8), 16, 3),
    _Shape((16, 8), (4, 8), 16, 3),
    _Shape((16, 16), (4, 4), 16, 2, is_safe=True),
    _Shape((8, 32), (2, 4), 16),
    _Shape((16, 16), (2, 2), 16, is_safe=True),
    _Shape((16, 16), (1, 1), 16),
)
_FOR_SUMS_ALONG_ROWS = _Shape((64,), (), 32), _Shape((128,), (), 16), _Shape((32,), (), 64)
_FOR_TRANSPOSITIONS = (
    _Shape((32, 4), (1, 8), 1, is_safe=True),
    _Shape((32, 8), (1, 4), 1),
    _Shape((64, 4), (1, 8), 1),
)
_FOR_STENCILS = {
    2: (_Shape((128, 2), (1, 4)), _Shape((64, 4), (1, 8)), _Shape((128, 1), (1, 16)), _Shape((64, 4), (1, 2))),
    3: (
        _Shape((64, 2), (1, 2, 4)),
        _Shape((64, 4), (1, 1, 4)),
        _Shape((64, 2), (1, 4, 2)),
        _Shape((32, 4), (1, 4, 4)),
        _Shape((64, 4), (1, 1, 8)),
        _Shape((128, 2), (1, 1, 2)),
    ),
}
_FOR_LONG_LOOPS = {
    1: (_Shape((128,), (2,)), _Shape((128,), (4,))),
    2: (_Shape((32, 4), (2, 4)), _Shape((32, 8), (1, 4))),
}
_FOR_LIGHT_BODIES = _Shape((128, 2), (1, 4)), _Shape((64, 4), (2, 2))
_BLOCKS = _Shape((128, 2)), _Shape((32, 8)), _Shape((256,))

_MOST_WORDS_OF_SUMS = 64
"""The registers that a thread's sums may take, beside its operands and addresses."""
_MOST_INSTRUCTIONS_OF_A_THREAD = 3000
_MOST_LIGHT_INSTRUCTIONS = 60
_FEWEST_SAFE_TILES = 1024
"""A launch with so many tiles as written fills a GPU with the tiles of a safe proposal too."""


def buffers_for(target: Target) -> int:
    """A plain copy has arrived by the next barrier, so it gains nothing from a third buffer."""
    return 3 if target.copies_asynchronously else 2


def for_nest(iterations: Iterations, target: Target) -> list[Proposal]:
    proposals = (_proposal(iterations, target, shape) for shape in _shapes(iterations, target))
    return [proposal for proposal in proposals if proposal.provided.value != 0]


def _shapes(iterations: Iterations, target: Target) -> Iterator[_Shape]:
    rank, work = len(iterations.coordinates), iterations.loads_first.work
    if iterations.staged_loops and rank > 1:
        if target.machine.matrix_instruction and _has_only_products(iterations):
            yield from _FOR_PRODUCTS_OF_DOUBLES
        words = _words_of_sums(iterations)
        yield from (each for each in _FOR_SUMS if words * math.prod(each.iterations) <= _MOST_WORDS_OF_SUMS)
        return
    if iterations.staged_loops:
        yield from _FOR_SUMS_ALONG_ROWS
    elif rank > 1 and iterations.transposition.places:
        yield from _FOR_TRANSPOSITIONS
    if _shares_loads_in_loops(iterations):
        yield from _FOR_LONG_LOOPS[min(rank, 2)]
    elif rank > 1 and _has_neighbours(iterations):
        most = _MOST_INSTRUCTIONS_OF_A_THREAD / max(instructions(work), 1)
        yield from (each for each in _FOR_STENCILS[rank] if math.prod(each.iterations) <= most)
    elif rank > 1 and iterations.loads_first.stores and instructions(work) <= _MOST_LIGHT_INSTRUCTIONS:
        yield from _FOR_LIGHT_BODIES
    if rank > 1:
        yield from _BLOCKS


def _proposal(iterations: Iterations, target: Target, shape: _Shape) -> Proposal:
    """It is provided that the launch fills at least half of a tile along each coordinate."""
    tile = [threads * count for threads, count in zip(padded(shape.block), padded(shape.iterations), strict=True)]
    lengths = [coordinate.length for coordinate in iterations.coordinates]
    fills = [
        build.binary(">=", length, build.literal(size // 2))
        for length, size in zip(lengths, tile, strict=False)
        if size > 3
    ]
    trips = _trips_that_fit(iterations, target, tile, shape.staged_trips)
    settings = {
        "block_shape": shape.block,
        "iterations": shape.iterations if math.prod(shape.iterations) > 1 else (),
        "stage": (trips, buffers_for(target)) if trips else (),
        "min_blocks": shape.min_blocks if target.has_cost_model else 0,
        "tensor_cores": shape.on_tensor_cores,
    }
    return Proposal(settings, _FEWEST_SAFE_TILES if shape.is_safe else None, build.all_of(*fills))


def _trips_that_fit(iterations: Iterations, target: Target, tile: list[int], trips: int) -> int:
    """Runs are halved until the buffers leave room for a second block, or else fit the memory that any GPU has."""
    operands = [operand for found in iterations.staged_loops.values() for operand in found]
    one_trip = buffers_for(target) * sum((tile[each.axis] + ROW_PADDING) * each.place.type.size for each in operands)
    room = target.architecture.most_shared_bytes // 2 if target.architecture else PORTABLE_SHARED_BYTES
    while trips > 4 and trips * one_trip > room:
        trips //= 2
    return trips


def _has_only_products(iterations: Iterations) -> bool:
    try:
        return all(len(products_in(iterations.accesses, loop)) == 1 for loop in iterations.staged_loops)
    except Declined:
        return False


def _words_of_sums(iterations: Iterations) -> int:
    """The registers that one iteration keeps through its staged loops."""
    outside = {s.symbol for phase in phases_of(iterations.loads_first) for s in phase if isinstance(s, n.Declare)}
    kept = outside & walk.symbols_in(*iterations.staged_loops).keys()
    is_modified = iterations.accesses.facts.definitions.is_modified
    return sum(-(-symbol.type.size // REGISTER_BYTES) for symbol in kept if is_modified(symbol))


def _shares_loads_in_loops(iterations: Iterations) -> bool:
    accesses = iterations.accesses
    coordinates = [coordinate.symbol for coordinate in iterations.coordinates]
    return any(not accesses.moves_with(load, each) for load in accesses.loads_in_long_loops for each in coordinates)


def _has_neighbours(iterations: Iterations) -> bool:
    """Whether some array is loaded at several places, or in a loop, that move alike from one row to the next.

    A place that is clamped to the array or wraps around has no stride. All such places in an array count as alike.
    """
    accesses, row, seen = iterations.accesses, iterations.coordinates[-1].symbol, dict[object, object]()
    for load in (each.at for each in accesses.within(*iterations.loads_first.work)):
        if (address := accesses.address(load)) and accesses.moves_with(load, row):
            stride, offset = accesses.stride(load, row), address.offset
            is_in_loop = any(term.symbols & accesses.counters for term in offset.terms)
            if is_in_loop or seen.setdefault((address.base, stride and stride.key), offset.key) != offset.key:
                return True
    return False
