"""Gives the address of an lvalue as an array or a pointer, and an offset from it that is a polynomial."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import NamedTuple

from okl_py.analysis.linear import Algebra, Linear
from okl_py.tree import build, places, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Array, Pointer

RowHook = Callable[[Linear, int], Linear]
"""Is given a subscript into a row of an array and the row's length, and gives the subscript to use instead."""


class SymbolicAddress(NamedTuple):
    """A place in memory, relative to an array or to a pointer that does not change."""

    base: n.Symbol
    offset: Linear
    """The distance from the base in bytes, as a polynomial."""


class AddressReader:
    """Works out addresses, and sees through pointers that have only one value."""

    def __init__(self, algebra: Algebra, fixed: Container[n.Symbol]) -> None:
        """`fixed` has the pointers that keep their value for as long as matters, and so may serve as a base."""
        self.algebra = algebra
        self._fixed = fixed

    def of(self, lvalue: n.Expr, row: RowHook | None = None) -> SymbolicAddress | None:
        """The address of an lvalue, or None if it has no known base."""
        place = places.of(lvalue)
        address = SymbolicAddress(place.variable, Linear({})) if place.variable else None
        if place.pointer is not None:
            address = self.pointed_at(place.pointer)
        if address is None:
            return None
        if isinstance(place.root, n.Index):
            address = self._moved(address, self.algebra.of(place.root.index), place.root.type.size)
        for selector in place.selectors:
            if isinstance(selector, n.Member):
                address = self._moved(address, Linear({}, selector.field.offset), 1)
                continue
            subscript, array = self.algebra.of(selector.index), selector.base.type
            if row and address.offset.terms and isinstance(array, Array) and array.length:
                subscript = row(subscript, array.length)
            address = self._moved(address, subscript, selector.type.size)
        return address

    def pointed_at(self, pointer: n.Expr) -> SymbolicAddress | None:
        """The address that a pointer or an array stands for, or None if it has no known base."""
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
                return SymbolicAddress(symbol, Linear({})) if symbol in self._fixed else None
        return None

    def _moved(self, address: SymbolicAddress, count: Linear, element_bytes: int) -> SymbolicAddress:
        return SymbolicAddress(address.base, address.offset.plus(self.algebra.multiplied_out(count), element_bytes))
