"""Chooses the size of each `@tile` loop that leaves it to us, so that the nest has a constant block.

    for (j ...; @tile(0, @outer, @inner))            for (j ...; @tile(8, @outer, @inner))
      for (i ...; @tile(0, @outer, @inner))            for (i ...; @tile(32, @outer, @inner))

The open axes share out the positions that the nest's other `@inner` loops leave of a block of 256, which every GPU
takes. Axis 0 comes first, since its neighbours are likeliest to be neighbours in memory.

Any size is legal, because the iterations are independent. It shows only in the order of a floating-point `@reduce`, so
a nest that has one gets the same block on every target.

A size of 0 is called *open*, since it leaves the choice to the compiler.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace

from okl_py.analysis.extents import LoopExtent, extents
from okl_py.diagnostics import Span, TranslationError
from okl_py.passes.compilation import Compilation, Site
from okl_py.passes.normalize import loop_headers
from okl_py.passes.normalize.axes import assign_axes
from okl_py.passes.normalize.nests import separate_nests
from okl_py.passes.normalize.parallel import find_parallel_loops
from okl_py.passes.normalize.tile_loops import checks_its_end, roles_of
from okl_py.passes.planning import declared_bound
from okl_py.plan import CompiledKernel
from okl_py.tree import build, loops, updates, walk
from okl_py.tree import nodes as n

_BLOCK_POSITIONS = 256
_FIRST_AXIS_ON_A_GPU = 32
"""One warp, whose accesses then fill whole lines of the cache."""
_FIRST_AXIS_ON_A_CPU = 64
"""Several vectors, so that the loop over them is worth starting."""
_MOST_POSITIONS_ALONG = (_BLOCK_POSITIONS, _BLOCK_POSITIONS, 64)
"""NVIDIA's GPUs allow no more than 64 along z."""


def choose_tile_sizes(compilation: Compilation, kernel: CompiledKernel) -> CompiledKernel:
    """The axes of the loops, and the extents of the others, are read from a draft in which each open size is one."""
    if not any(map(_open_tile, walk.statements(kernel.host.body or ()))):
        return kernel
    # A loop is known in the draft by its span, which a macro may have given to two loops.
    kernel = _with_open_loops_changed(kernel, lambda loop, _: replace(loop, span=copy(loop.span)))
    counts = {loop.span: _most_iterations(loop) for loop in _open_loops(kernel)}
    draft = separate_nests(compilation, find_parallel_loops(compilation, _with_sizes(kernel, lambda _: 1)))
    sizes: dict[Span, int] = {}
    for nest in draft.nests:
        site = Site(compilation, draft, nest, nest.variants[0])
        if any(loop.span in counts for loop in walk.parallel_loops([site.loop])):
            sizes |= _sizes_in(site.at(assign_axes(site)), counts)
    return _with_sizes(kernel, sizes.__getitem__)


def _open_tile(statement: n.Stmt) -> n.Attribute | None:
    """The `@tile` of a loop, if it has one of size 0."""
    tile = loops.attribute(statement, "tile") if isinstance(statement, n.Loop) else None
    size = tile and tile.arguments[0]
    return tile if isinstance(size, n.Expr) and size.type.is_integer and size.value == 0 else None


def _open_loops(kernel: CompiledKernel) -> list[n.Loop]:
    """The loops that leave their size to us. It is an error if the size would decide what one of them does."""
    found = []
    for loop in walk.statements(kernel.host.body or ()):
        if not (isinstance(loop, n.Loop) and (tile := _open_tile(loop))):
            continue
        first, second = (role and role[0] for role in roles_of(tile))
        if first is n.Level.INNER or second is not n.Level.INNER:
            problem = "only in @tile(0, @outer, @inner) and @tile(0, , @inner)"
        elif not checks_its_end(tile):
            problem = "only with the test for the loop's end, since the size would decide how far check=false runs"
        elif walk.holds_barrier(loop):
            problem = "only for a loop without a @barrier, since the size would decide which iterations wait there"
        elif any(symbol.storage is n.Storage.EXCLUSIVE for symbol in walk.symbols_in(loop)):
            problem = "only for a loop without @exclusive data, since the size would decide which iterations share that"
        else:
            found.append(loop)
            continue
        raise TranslationError(f"the compiler chooses the size of a @tile {problem}; give a size", tile.span)
    return found


def _most_iterations(loop: n.Loop) -> int:
    """As many positions as a loop has a use for."""
    count = loop_headers.read(loop, n.Level.OUTER, None, ()).count.value
    return _BLOCK_POSITIONS if count is None else max(int(count), 1)


def _with_sizes(kernel: CompiledKernel, size_of: Callable[[Span], int]) -> CompiledKernel:
    def with_size(loop: n.Loop, tile: n.Attribute) -> n.Loop:
        sized = replace(tile, arguments=(build.literal(size_of(loop.span)), *tile.arguments[1:]))
        return replace(loop, attributes=tuple(sized if each is tile else each for each in loop.attributes))

    return _with_open_loops_changed(kernel, with_size)


def _with_open_loops_changed(kernel: CompiledKernel, change: Callable[[n.Loop, n.Attribute], n.Loop]) -> CompiledKernel:
    def visit(loop: n.Stmt) -> n.Body:
        return (change(loop, tile) if isinstance(loop, n.Loop) and (tile := _open_tile(loop)) else loop,)

    return replace(kernel, host=replace(kernel.host, body=walk.map_statements(kernel.host.body or (), visit)))


def _sizes_in(site: Site, counts: dict[Span, int]) -> dict[Span, int]:
    """The size for each open loop of a nest. `counts` has their `_most_iterations`."""
    inner = [extent for extent in extents(site.facts, site.loop) if extent.loop.level is n.Level.INNER]
    open_loops = [extent.loop for extent in inner if extent.loop.span in counts]
    declared = declared_bound(site.loop, site.options)
    bound = declared.shape if declared else (_BLOCK_POSITIONS,)
    limits = bound if len(bound) == len(loops.AXES) else None
    total = min(math.prod(bound), _BLOCK_POSITIONS)
    block = [
        max((_most(each, limits, open_loops[0]) for each in inner if each.loop.axis == axis), default=1)
        for axis in range(len(loops.AXES))
    ]
    axes = sorted({loop.axis or 0 for loop in open_loops})
    # Each axis first takes no more than its share. What the short ones leave then goes to the others, in order.
    for shares in (_shares(site, len(axes)), [total] * len(axes)):
        for axis, share in zip(axes, shares, strict=True):
            room = max(total * block[axis] // math.prod(block), 1)
            needed = max(counts[loop.span] for loop in open_loops if loop.axis == axis)
            size = min(share, _power_of_two_within(room), needed, limits[axis] if limits else total)
            block[axis] = max(block[axis], min(size, _MOST_POSITIONS_ALONG[axis]))
    return {loop.span: min(block[loop.axis or 0], counts[loop.span]) for loop in open_loops}


def _shares(site: Site, axes: int) -> list[int]:
    """The block for so many open axes, if nothing else has a say."""
    has_order = any(isinstance(node, n.Atomic) and updates.is_ordered(node) for node in site.facts.notable)
    like_a_gpu = site.target.threads or site.target.instrumented or has_order
    first = _FIRST_AXIS_ON_A_GPU if like_a_gpu else _FIRST_AXIS_ON_A_CPU
    rest = _BLOCK_POSITIONS // first
    return [[_BLOCK_POSITIONS], [first, rest], [first, rest // 2, 2]][axes - 1]


def _most(extent: LoopExtent, limits: tuple[int, ...] | None, open_loop: n.ParallelLoop) -> int:
    """The most positions that a loop may have, given the `limits` that the user has declared for each axis."""
    if extent.bound is not None:
        return max(extent.bound, 1)
    if limits:
        return limits[extent.loop.axis or 0]
    message = (
        "the compiler cannot choose the size of this @tile, since the rest of its block is not known before the "
        "launch; give a size, or bound each axis with @max_inner_dims(x, y)"
    )
    raise TranslationError(message, open_loop.span, [("this loop has no constant size", extent.loop.span)])


def _power_of_two_within(most: int) -> int:
    return 1 << (most.bit_length() - 1)
