"""Spells code that uses a tile's number and a position by the one number that counts on through all the tiles.

    const int first = 1 + 32 * tile;             const int first = 1;
    if (position < n - first)                    if (along < n - first)
      y[first + position] = 0;                     y[first + along] = 0;

Here `along` stands for `32 * tile + position`. That is possible only if the code uses the two in no other way.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from okl_py.analysis.definitions import Definitions
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.arithmetic import COMPARISONS
from okl_py.tree.types import INT, LONG


class _UsedApart(Exception):
    """Some value depends on the tile or on the position, other than through their sum."""


class _Parts(NamedTuple):
    """An integer as `rest + tiles * tile + positions * position`."""

    rest: n.Expr
    tiles: int = 0
    positions: int = 0
    is_exact: bool = True
    """If not, that holds only modulo the range of the integer's type."""


def merged(
    body: n.Body, tile: n.Symbol, position: n.Symbol, size: int, along: n.Symbol, iterators: Container[n.Symbol]
) -> n.Body | None:
    """The body in terms of `along`, which is `size * tile + position`. The `iterators` are known not to wrap around."""
    try:
        return _Merger(Definitions(body), tile, position, size, along, iterators).body(body)
    except _UsedApart:
        return None


class _Merger:
    def __init__(
        self,
        definitions: Definitions,
        tile: n.Symbol,
        position: n.Symbol,
        size: int,
        along: n.Symbol,
        iterators: Container[n.Symbol],
    ) -> None:
        self._definitions, self._size, self._along, self._iterators = definitions, size, along, iterators
        self._partial = {tile: _Parts(build.ZERO, tiles=1), position: _Parts(build.ZERO, positions=1)}
        """The variables that hold only a part of the sum. Each is left with its value at the very first position."""

    def body(self, body: n.Body) -> n.Body:
        return tuple([self._statement(statement) for statement in body])

    def _statement(self, statement: n.Stmt) -> n.Stmt:
        match statement:
            case n.Declare(symbol=symbol, init=n.Expr() as init) if self._may_be_partial(symbol):
                parts = self._converted(init, build.variable(symbol))
                if not self._is_whole(parts):
                    kept = n.Symbol(symbol.name, symbol.type, symbol.qualifiers, span=symbol.span)
                    is_exact = parts.is_exact or symbol in self._iterators
                    self._partial[symbol] = parts._replace(rest=build.variable(kept), is_exact=is_exact)
                    return n.Declare(statement.span, kept, parts.rest, final=statement.final)
            case n.Loop():  # The rest of its header is in the scope of its first part.
                return walk.map_children(statement, self._node)
        return walk.map_bodies(walk.map_expressions(statement, self._whole), self.body)

    def _node(self, node: n.Node) -> n.Node:
        return self._whole(node) if isinstance(node, n.Expr) else self.body((node,))[0]  # type: ignore[arg-type]

    def _may_be_partial(self, symbol: n.Symbol) -> bool:
        is_plain = self._definitions.value_of(symbol) is not None and not self._definitions.is_addressed(symbol)
        return is_plain and symbol.type.is_integer and symbol.type.size >= INT.size

    def _is_whole(self, parts: _Parts) -> bool:
        return parts.tiles == self._size * parts.positions

    def _whole(self, expr: n.Expr) -> n.Expr:
        return self._joined(self._parts(expr), expr)

    def _joined(self, parts: _Parts, like: n.Expr) -> n.Expr:
        """The value of some parts, with the type of the expression that they are `like`."""
        if not self._is_whole(parts):
            raise _UsedApart
        if not parts.positions:
            return parts.rest
        along = build.converted(build.variable(self._along), like.type)
        amount = build.multiply(build.literal(abs(parts.positions)), along)
        return build.converted((build.add if parts.positions > 0 else build.subtract)(parts.rest, amount), like.type)

    def _parts(self, expr: n.Expr) -> _Parts:
        match expr:
            case n.Variable() if expr.symbol in self._partial:
                return self._partial[expr.symbol]
            case n.Cast() if expr.type.is_integer and expr.type.size >= INT.size:
                parts = self._converted(expr.operand, expr)
                return parts._replace(rest=build.cast(parts.rest, expr.type, expr.span))
            case n.Binary(op="+" | "-" | "*" | "<<") if expr.type.is_integer and expr.left.type.is_integer:
                return self._combined(expr)
            case n.Binary(left=left, right=right) if expr.op in COMPARISONS and {left.type, right.type} <= {INT, LONG}:
                return _Parts(self._compared(expr))
        return _Parts(walk.map_children(expr, self._whole))

    def _converted(self, operand: n.Expr, like: n.Expr) -> _Parts:
        """The parts of an operand that is converted to the type of another expression."""
        parts = self._parts(operand)
        if operand.type.size < like.type.size and not parts.is_exact:
            return _Parts(self._joined(parts, operand))
        keeps_value = like.type in (INT, LONG) and operand.type.size <= like.type.size
        return parts._replace(is_exact=parts.is_exact and keeps_value)

    def _combined(self, expr: n.Binary) -> _Parts:
        match expr.op, expr.left.value, expr.right.value:
            case "+" | "-", _, _:
                factors = 1, 1 if expr.op == "+" else -1
            case "*", int(factor), _:
                factors = 0, factor
            case "*", _, int(factor):
                factors = factor, 0
            case "<<", _, int(bits) if 0 <= bits < 31:
                factors = 1 << bits, 0
            case _:
                return _Parts(walk.map_children(expr, self._whole))
        left, right = self._converted(expr.left, expr), self._converted(expr.right, expr)
        is_same = left.rest is expr.left and right.rest is expr.right
        return _Parts(
            expr if is_same else build.binary(expr.op, left.rest, right.rest, expr.span),
            factors[0] * left.tiles + factors[1] * right.tiles,
            factors[0] * left.positions + factors[1] * right.positions,
            left.is_exact and right.is_exact,
        )

    def _compared(self, test: n.Binary) -> n.Expr:
        """In `position < n - first` the parts are on both sides, and all move to the left."""
        left, right = self._parts(test.left), self._parts(test.right)
        if self._is_whole(right) or not (left.is_exact and right.is_exact):
            return walk.map_children(test, self._whole)
        wide = build.converted(left.rest, LONG)
        moved = _Parts(wide, left.tiles - right.tiles, left.positions - right.positions)
        return build.binary(test.op, self._joined(moved, wide), right.rest, test.span)
