"""Storage for variables with a value at each position of a block that is run as loops.

Each such variable gets one more subscript, for the position. In a block of 32, `@exclusive float r[4]` becomes
`float r[4][32]`, in which the lanes of a vector are adjacent. It becomes `float r[32][4]` if a pointer into `r` is
formed, and goes to the heap if the size of the block is not known.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from okl_py.passes.views import buffer_of
from okl_py.tree import build, loops, places, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import assignments
from okl_py.tree.types import CONST, INT, LONG, Array, Pointer, innermost, with_element

_MOST_INTERLEAVED_BYTES = 128 * 1024
"""The largest array, over all positions, in which the position is made the last subscript."""


def bytes_per_position(nest: n.ParallelLoop) -> int:
    return sum(declaration.symbol.type.size for declaration in _per_position(nest))


def _per_position(nest: n.ParallelLoop) -> list[n.Declare]:
    return [s for s in walk.statements(nest.body) if isinstance(s, n.Declare) and s.axes is not None]


def _with_one_shape_each(body: n.Body) -> n.Body:
    """Copies of a body declare one variable, but cuts may give it other axes in each. Then each shape gets a symbol."""
    symbols: dict[n.Symbol, dict[tuple[int, ...] | None, n.Symbol]] = {}
    for each in (s for s in walk.statements(body) if isinstance(s, n.Declare)):
        shapes = symbols.setdefault(each.symbol, {})
        if each.axes not in shapes:
            shapes[each.axes] = replace(each.symbol) if shapes else each.symbol

    def scope(statements: n.Body, uses: dict[n.Symbol, n.Expr]) -> n.Body:
        """A declaration changes `uses` for the statements that follow it."""
        done = list[n.Stmt]()
        for each in statements:
            if isinstance(each, n.Declare) and len(symbols[each.symbol]) > 1:
                uses[each.symbol] = build.variable(own := symbols[each.symbol][each.axes])
                each = replace(each, symbol=own)
            if isinstance(each, n.Loop):
                inside = dict(uses)
                each = replace(each, init=scope(each.init, inside), body=scope(each.body, dict(inside)))
            else:
                inside, each = uses, walk.map_bodies(each, lambda inner: scope(inner, dict(uses)))
            done.append(walk.map_expressions(each, partial(walk.rewrite, replacement=walk.substituting(inside))))
        return tuple(done)

    return scope(body, {}) if any(len(shapes) > 1 for shapes in symbols.values()) else body


class ExclusiveStorage:
    """The storage of one nest's variables, and the rewriting of their uses."""

    def __init__(self, nest: n.ParallelLoop, block: tuple[n.Expr, ...], positions_last: bool, room: int | None) -> None:
        """With `room`, a block that is not constant has at most that many positions, and needs no heap."""
        self._room = room
        self.counters = [n.Symbol(f"lane_{axis}", INT) for axis in loops.AXES]
        """The current position on each axis. The loops that stand for `@inner` ones must count with these."""
        self._block = block
        self._places: dict[n.Symbol, tuple[n.Expr, n.Expr, bool]] = {}
        """For each variable: its storage, the subscript of the current position, and whether that is last."""
        self._storage: dict[n.Symbol, n.Body] = {}
        """For each variable, the statements that take the place of its declaration."""
        self._buffers: list[n.Stmt] = []
        """The declarations of memory on the heap. They start the tile, since C++ lets no jump pass them."""
        arrays = {d.symbol for d in _per_position(nest) if isinstance(d.symbol.type, Array)}
        self._transposable = arrays - places.pointed_into(nest) if arrays and positions_last else set()
        """The arrays whose last subscript may be the position."""

    def apply(self, body: n.Body) -> n.Body:
        """The body with the declarations and the uses of the variables rewritten."""
        body = walk.map_statements(_with_one_shape_each(body), self._declaration)
        body = walk.rewrite_body(body, self._use) if self._places else body
        return (*self._buffers, *body)

    def _declaration(self, statement: n.Stmt) -> n.Body:
        if not isinstance(statement, n.Declare):
            return (statement,)
        symbol, axes = statement.symbol, statement.axes
        if axes is None:
            return (statement,)
        if symbol not in self._storage:  # A copy of a body declares the same variables again.
            self._storage[symbol] = self._allocate(statement, axes)
        if statement.init is None:
            return self._storage[symbol]
        initialise = assignments(n.Variable(statement.span, symbol.type, None, symbol), statement.init)
        for axis in axes:
            initialise = (build.counted(self.counters[axis], self._block[axis], initialise, statement.span),)
        return (*self._storage[symbol], *initialise)

    def _allocate(self, statement: n.Declare, axes: tuple[int, ...]) -> n.Body:
        """Give a variable its place. The result stands where it was declared."""
        symbol = statement.symbol
        count = build.product(build.ONE, *(self._block[axis] for axis in axes))
        position = build.ZERO
        for axis in reversed(axes):
            position = build.add(
                build.variable(self.counters[axis]),
                build.ZERO if position.value == 0 else build.multiply(self._block[axis], position),
            )
        stored = replace(
            symbol,
            qualifiers=symbol.qualifiers - CONST,
            storage=n.Storage.LOCAL,
            restrict=False,
            value=None,
            contents=None,
        )
        length = self._room if count.value is None else max(int(count.value), 1)
        last = (
            length is not None and symbol in self._transposable and length * symbol.type.size <= _MOST_INTERLEAVED_BYTES
        )
        result: n.Body = ()
        if length is not None:
            row = Array(innermost(symbol.type) if last else symbol.type, length)
            stored.type = with_element(symbol.type, row) if last else row
            result = (n.Declare(statement.span, stored),)
        else:
            owner, data = buffer_of(symbol, build.multiply(count, build.literal(symbol.type.size, LONG)))
            stored.type, stored.qualifiers, stored.alignment = (Pointer(symbol.type, stored.qualifiers), CONST, 0)
            self._buffers += (owner, n.Declare(statement.span, stored, build.cast(data, stored.type)))
        self._places[symbol] = build.variable(stored), position, last
        return result

    def _use(self, node: n.Node) -> n.Node | None:
        if not isinstance(node, n.Variable | n.Index):
            return None
        base, steps = places.of(node)
        if not isinstance(base, n.Variable) or base.symbol not in self._places:
            return None
        if not all(isinstance(step, n.Index) for step in steps):
            return None
        place, position, last = self._places[base.symbol]
        subscripts = [walk.rewrite(subscript, self._use) for subscript in places.of(node).subscripts]
        for subscript in (*subscripts, position) if last else (position, *subscripts):
            place = build.index(place, subscript, node.span)
        return place
