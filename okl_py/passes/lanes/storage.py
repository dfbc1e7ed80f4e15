"""Where the lanes of a vector keep the variables of their iterations.

| A variable that | Becomes |
| --- | --- |
| has a known stride | itself, with the first lane's value |
| is a real, or an array of them | a vector, or an array of vectors |
| is anything else, or is assigned to lane by lane | an array with an element for each lane |
"""

from __future__ import annotations

from collections.abc import Container

from okl_py.passes.lanes import effects
from okl_py.passes.lanes.strides import Strides
from okl_py.tree import build, places, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, Array, Scalar, innermost, lanes_of, with_element


class LaneStorage:
    def __init__(self, body: n.Body, strides: Strides, lanes: int, used: int) -> None:
        self._strides, self._lanes, self._used = strides, lanes, used
        self._pointed_into = places.pointed_into(*body)
        in_memory = self._pointed_into | self._stored_lane_by_lane(body)
        differing = [symbol for symbol in strides.own if strides.of_variable(symbol) is None]
        self.vectors = {s for s in differing if innermost(s.type).is_float and s not in in_memory}
        """The variables that become vectors, or arrays of them."""
        self.symbols = {symbol: self._with_lanes(symbol) for symbol in differing}
        """What takes the place of each variable that has no known stride."""

    def _stored_lane_by_lane(self, body: n.Body) -> set[n.Symbol]:
        strides, found = self._strides, set[n.Symbol]()
        for statement in walk.statements(body):
            store = effects.as_store(statement)
            is_scattered = store and not self._has_common_subscripts(store.target)
            if statement in strides.apart or statement in strides.forks or is_scattered:
                found |= strides.changed_by(statement)
        return found

    def _has_common_subscripts(self, place: n.Expr) -> bool:
        return all(self._strides.of(subscript) == 0 for subscript in places.of(place).subscripts)

    def _has_lanes_last(self, symbol: n.Symbol) -> bool:
        """Whether the lanes of each element are neighbours. They cannot be if a pointer may run through the array."""
        return isinstance(innermost(symbol.type), Scalar) and symbol not in self._pointed_into

    def _with_lanes(self, symbol: n.Symbol) -> n.Symbol:
        element = innermost(symbol.type)
        if symbol in self.vectors:
            assert isinstance(element, Scalar)
            return n.Symbol(symbol.name, with_element(symbol.type, lanes_of(element, self._lanes)), symbol.qualifiers)
        row = Array(element if self._has_lanes_last(symbol) else symbol.type, self._used)
        type = with_element(symbol.type, row) if self._has_lanes_last(symbol) else row
        return n.Symbol(symbol.name, type, symbol.qualifiers - CONST, alignment=symbol.alignment)

    def in_lane(self, node: n.Node, lane: n.Expr, plain: Container[n.Symbol] = ()) -> n.Node | None:
        """A replacement that gives what one lane has for each variable, other than the `plain` ones."""
        whole = places.of(node) if isinstance(node, n.Variable | n.Index) else None
        if not (whole and (symbol := whole.variable)) or symbol in plain:
            return None
        if stride := self._strides.of_variable(symbol):
            return build.add(build.variable(symbol), build.multiply(build.literal(stride), lane))
        if symbol not in self.symbols:
            return None
        place = build.variable(self.symbols[symbol])
        if not self._has_lanes_last(symbol):
            return build.index(place, lane) if isinstance(node, n.Variable) else None
        for subscript in whole.subscripts:
            place = build.index(place, walk.rewrite(subscript, lambda each: self.in_lane(each, lane, plain)))
        if symbol in self.vectors:
            return build.builtin("lane", innermost(symbol.type), place, lane)
        return build.index(place, lane)

    def at(self, expr: n.Expr, lane: n.Expr) -> n.Expr:
        return walk.rewrite(expr, lambda node: self.in_lane(node, lane))

    def whole_vector(self, place: n.Expr) -> n.Expr | None:
        """The vector that a place has become, if it has."""
        whole = places.of(place)
        if not whole.variable or whole.variable not in self.vectors or not self._has_common_subscripts(place):
            return None
        vector = build.variable(self.symbols[whole.variable])
        for subscript in whole.subscripts:
            vector = build.index(vector, subscript)
        return vector

    def first_of_neighbours(self, place: n.Expr) -> n.Expr | None:
        """The address of the first lane's place, if those of the other lanes follow it."""
        symbol = places.of(place).variable
        if symbol and symbol in self.symbols:
            is_row = symbol not in self.vectors and self._has_lanes_last(symbol) and self._has_common_subscripts(place)
        else:
            is_row = build.is_lvalue(place) and self._strides.of_address(place) == place.type.size
        return build.address_of(self.at(place, build.ZERO)) if is_row else None
