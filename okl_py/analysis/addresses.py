"""Gives the address of an lvalue as an array or a pointer, and an offset from it that is a polynomial."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import NamedTuple

from okl_py.analysis.linear import Algebra, Linear
from okl_py.tree import build, places, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Array, Pointer

Row = Callable[[Linear, int], Linear]
"""May replace the subscript into a row of an array, given the row's length."""


class Address(NamedTuple):
    base: n.Symbol
    offset: Linear
    """The distance from the base in bytes, as a polynomial."""


class Addresses:
    """It sees through pointers that have one value. `fixed` are those that may serve as a base."""

    def __init__(self, algebra: Algebra, fixed: Container[n.Symbol]) -> None:
        self.algebra = algebra
        self._fixed = fixed

    def of(self, lvalue: n.Expr, row: Row | None = None) -> Address | None:
        place = places.of(lvalue)
        address = Address(place.variable, Linear({})) if place.variable else None
        if place.pointer is not None:
            address = self.pointed_at(place.pointer)
        if address is None:
            return None
        if isinstance(place.root, n.Index):
            address = self._moved(address, self.algebra.of(place.root.index), place.root.type.size)
        for step in place.steps:
            if isinstance(step, n.Member):
                address = self._moved(address, Linear({}, step.field.offset), 1)
                continue
            subscript, array = self.algebra.of(step.index), step.base.type
            if row and address.offset.terms and isinstance(array, Array) and array.length:
                subscript = row(subscript, array.length)
            address = self._moved(address, subscript, step.type.size)
        return address

    def pointed_at(self, pointer: n.Expr) -> Address | None:
        match pointer:
            case n.Expr(type=Array()):
                return self.of(pointer)
            case n.AddressOf():
                return self.of(pointer.operand)
            case n.Cast(operand=n.Expr(type=Pointer() | Array())):
                return self.pointed_at(pointer.operand)
            case n.Binary(op="+" | "-" as op, left=n.Expr(type=Pointer() | Array()), right=count):
                start, size = self.pointed_at(pointer.left), build.pointee(pointer.type).size
                return start and self._moved(start, self.algebra.of(count), size if op == "+" else -size)
            case n.Variable(symbol=symbol):
                init = None if symbol in self.algebra.host else self.algebra.definitions.value_of(symbol)
                found = self.pointed_at(init) if init and symbol not in walk.symbols_in(init) else None
                if found and self.algebra.outlasts(found.offset, symbol):
                    return found
                return Address(symbol, Linear({})) if symbol in self._fixed else None
        return None

    def _moved(self, address: Address, count: Linear, element_bytes: int) -> Address:
        return Address(address.base, address.offset.plus(self.algebra.multiplied_out(count), element_bytes))
