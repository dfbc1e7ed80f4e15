"""Puts several tiles in one block, if all tiles add to the whole of one gradient, such as that of a small operator.

    for (int e = 0; e < n; ++e; @outer) {                for (int first = 0; first < n; first += 14; @outer) {
      @shared double s[35];                                @shared double s[14][35];
      for (int i = 0; i < 35; ++i; @inner(0))              for (int tile = 0; tile < 14; ++tile; @inner(1))
        ... s[i] ...                                         for (int i = 0; i < 35; ++i; @inner(0)) {
    }                                                          const int e = first + tile;
                                                               if (e < n) ... s[tile][i] ...
                                                         } }

Tiles are independent, so they may run side by side. transposing.py then adds up their terms within the block, which
makes one atomic addition where each tile made its own.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.derive import effects, forms, gradients, loops
from okl_py.derive.blocks import Block
from okl_py.derive.meeting import Meetings
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, INT, Array, Pointer

_MOST_TILES = 16
_MOST_POSITIONS = 512
_MOST_NODES_OF_A_SMALL_NEST = 1200
_MOST_POSITIONS_OF_A_LARGE_NEST = 192
"""More code needs more registers, and two blocks should still fit on a multiprocessor."""
_MOST_SHARED_BYTES = 72 * 2**10
"""With more, and what tensor cores need besides, a multiprocessor would hold only one block."""


def tiles_to_pack(nest: n.Loop, meetings: Meetings, shared_bytes: int, most_shared_bytes: int) -> int:
    """How many tiles a block should take, if each needs so many bytes of `@shared` memory."""
    block = Block(nest, meetings.algebra)
    if len(block.sizes) == 3 or not any(_adds_to_an_operator(each, meetings) for each in walk.statements(nest.body)):
        return 1
    is_small = sum(1 for _ in walk.walk(nest)) <= _MOST_NODES_OF_A_SMALL_NEST
    positions = _MOST_POSITIONS if is_small else _MOST_POSITIONS_OF_A_LARGE_NEST
    room = min(_MOST_SHARED_BYTES, most_shared_bytes)
    return min(_MOST_TILES, positions // block.positions, room // max(shared_bytes, 1))


def _adds_to_an_operator(statement: n.Stmt, meetings: Meetings) -> bool:
    """Whether a position goes through elements of a gradient in global memory that are the same for all tiles."""
    store = gradients.as_addition(statement)
    if not (store and isinstance(forms.root(store.target).type, Pointer)):
        return False
    offset, inside = effects.offset_of(store.target, meetings.algebra), meetings.contexts[statement][1:]
    serial = {each.term for each in inside if not loops.is_parallel(each.loop) and loops.values_of(each.loop)}
    return (
        offset is not None
        and offset.terms.keys() <= {each.term for each in inside}
        and bool(serial & offset.terms.keys())
    )


def packed(nest: n.Loop, tiles: int, meetings: Meetings) -> n.Loop | None:
    """The nest with several tiles in each block. It is None unless each tile is only phases of constant sizes."""
    header = loops.header(nest)
    if len(nest.attributes) > 1 or loops.is_tiled(nest) or len(loops.loops_in([nest], loops.is_outer)) > 1:
        return None
    if not (header.step.value and header.step.value > 0 and header.iterator.type is INT and nest.condition):
        return None
    first, start = loops.new_counter(f"{header.iterator.name}_first")
    body = _Packer(nest, tiles, start, meetings).body(nest.body, ())
    advance = n.Assign(nest.span, INT, None, "+", start, build.literal(header.step.value * tiles))
    test = forms.substituted(nest.condition, {header.iterator: start})
    init = (n.Declare(nest.span, first, header.start),)
    return replace(nest, init=init, condition=test, step=advance, body=forms.with_own_symbols(body)) if body else None


class _Packer:
    def __init__(self, nest: n.Loop, tiles: int, start: n.Expr, meetings: Meetings) -> None:
        self._nest, self._tiles, self._start, self._algebra = nest, tiles, start, meetings.algebra
        self._axis = min({0, 1, 2} - Block(nest, meetings.algebra).sizes.keys())
        self._written = forms.written_by(nest)
        self._counter, self._tile = loops.new_counter("tile")
        self._shared: dict[n.Symbol, n.Expr] = {}
        """The tile's own part of each `@shared` variable."""

    def body(self, body: n.Body, constants: n.Body) -> n.Body | None:
        """`constants` has the tile's plain variables so far, which each phase declares again."""
        result: list[n.Stmt] = []
        for statement in body:
            code: n.Body | None = None
            if isinstance(statement, n.Declare) and statement.symbol.storage is n.Storage.SHARED:
                whole = replace(statement.symbol, type=Array(statement.symbol.type, self._tiles))
                self._shared[statement.symbol] = build.index(build.variable(whole), self._tile)
                code = (replace(statement, symbol=whole, init=statement.init and forms.zero(whole.type)),)
            elif isinstance(statement, n.Declare) and statement.symbol.storage is n.Storage.EXCLUSIVE:
                code = None if forms.read_by(statement) else (statement,)
            elif isinstance(statement, n.Declare):
                if self._written.isdisjoint({statement.symbol, *forms.read_by(statement)}):
                    code, constants = (), (*constants, statement)
            elif isinstance(statement, n.Loop) and loops.is_inner(statement):
                code = self._phase(loops.chain_of(statement), constants)
            elif isinstance(statement, n.Loop) and (values := loops.values_of(statement)):
                inside = self.body(statement.body, constants)
                code = inside and loops.around([loops.over_range(loops.iterator_of(statement), values)], inside)
            if code is None:
                return None
            result += code
        return tuple(result)

    def _phase(self, chain: list[n.Loop], constants: n.Body) -> n.Body | None:
        """Each loop counts from zero, since its own header may depend on the tile."""
        body, loops_around = chain[-1].body, list[n.Loop]()
        if loops.loops_in(body) or any(map(loops.is_tiled, chain)):
            return None
        for loop in reversed(chain):
            count, iterator = loops.positions_of(loop, self._algebra), loops.iterator_of(loop)
            if count.value is None or not self._written.isdisjoint(forms.read_by(replace(loop, body=()))):
                return None
            if loops.values_of(loop) != range(int(count.value)):
                iterator, position = loops.new_counter(f"{iterator.name}_at")
                body = loops.at_trip(loop, position, body)
            loops_around.insert(0, loops.inner_loop(iterator, build.folded(count), loops.axis_of(loop)))
        header = loops.header(self._nest)
        own = replace(header.iterator, qualifiers=CONST)
        declaration = n.Declare(
            header.span, own, build.add(self._start, build.multiply(build.folded(header.step), self._tile))
        )
        guarded = n.If(header.span, self._nest.condition or build.ONE, (*constants, *body))
        guarded = forms.substituted(guarded, {**self._shared, header.iterator: build.variable(own)})
        tiles = loops.inner_loop(self._counter, build.literal(self._tiles), self._axis)
        return loops.around([tiles, *loops_around], (declaration, guarded))
