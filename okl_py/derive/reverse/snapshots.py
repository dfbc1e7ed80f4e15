"""Copies of whole variables, from which an adjoint brings back the values that have since been overwritten.

| The variable is | Its copy is | And is made |
| --- | --- | --- |
| an iteration's own, or the host's | a variable of the same kind | by a plain assignment |
| `@exclusive` | `@exclusive` | at every position |
| `@shared` | `@exclusive`, so that it takes no shared memory | by the positions together |
| an argument | a work array that the caller passes | by a nest |

Only code that has a variable to itself can copy it. undoing.py has the way for memory that other iterations use too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from okl_py.derive import forms, loops
from okl_py.derive.blocks import Block
from okl_py.derive.effects import Effects
from okl_py.derive.reverse.carrying import Carrying
from okl_py.derive.signature import Signature
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import LONG, PLAIN, Array, Pointer, Scalar, Type, innermost


class Scope(NamedTuple):
    """Where some code stands."""

    own: frozenset[n.Symbol] = frozenset()
    """The variables that are declared inside the innermost parallel loop around it."""
    block: Block | None = None
    """None in host code."""
    is_inner: bool = False
    missing: frozenset[int] = frozenset()
    """The axes on which only the loops inside the code give positions."""

    def inside(self, loop: n.Loop, block: Block) -> Scope:
        """The scope of the body of a parallel loop."""
        missing = self.missing if self.block else frozenset(block.sizes)
        missing -= {loops.axis_of(loop)} if loops.is_inner(loop) else set()
        own, is_inner = frozenset(walk.declared_in(loop.body)), self.is_inner or loops.is_inner(loop)
        return Scope(own, block, is_inner, missing if loops.loops_in(loop.body) else frozenset())

    def can_copy(self, symbol: n.Symbol) -> bool:
        return self.block is None or symbol in self.own or symbol.storage is n.Storage.EXCLUSIVE


class Keeper:
    """What all the snapshots and logs of one adjoint share."""

    def __init__(self, body: n.Body, signature: Signature) -> None:
        self.body, self.facts, self.signature = body, Effects(body), signature
        self.carrying = Carrying(self.facts, body)
        self.copied: set[n.Symbol] = set()
        """The variables that are copied whole. They start as zeros, so that no copy reads unwritten data."""


class Snapshots:
    """Room for some variables. With several `slots`, each copy takes the number of one."""

    def __init__(self, variables: list[n.Symbol], scope: Scope, keeper: Keeper, slots: int = 0) -> None:
        self._scope, self._signature, self._slots = scope, keeper.signature, slots
        keeper.copied.update(variables)
        self._rooms = {symbol: self._room(symbol) for symbol in variables}

    def _room(self, symbol: n.Symbol) -> n.Symbol:
        if isinstance(symbol.type, Pointer):
            return self._signature.work(symbol, "saved", self._slots or 1)
        type: Type = symbol.type
        if symbol.storage is n.Storage.SHARED and self._scope.block:
            type = Array(innermost(type), self._scope.block.share_of(type))
        storage = n.Storage.EXCLUSIVE if self._is_per_position(symbol) else n.Storage.LOCAL
        name = f"{symbol.name}_{'tape' if self._slots else 'before'}"
        return n.Symbol(name, Array(type, self._slots) if self._slots else type, PLAIN, storage, symbol.span)

    def _is_per_position(self, symbol: n.Symbol) -> bool:
        return symbol.storage in (n.Storage.SHARED, n.Storage.EXCLUSIVE) and bool(self._scope.missing)

    @property
    def declarations(self) -> n.Body:
        return tuple(n.Declare(room.span, room) for room in self._rooms.values() if not isinstance(room.type, Pointer))

    def save(self, slot: n.Expr | None = None) -> n.Body:
        return self._copy(slot, lambda variable, room: forms.copying(room, variable))

    def restore(self, slot: n.Expr | None = None) -> n.Body:
        return self._copy(slot, forms.copying)

    def _copy(self, slot: n.Expr | None, copy: Callable[[n.Expr, n.Expr], n.Body]) -> n.Body:
        def room_of(symbol: n.Symbol) -> n.Expr:
            room = build.variable(self._rooms[symbol])
            return room if slot is None else build.index(room, slot)

        def copy_element(element: n.Expr, turn: n.Expr) -> n.Body:
            return copy(element, build.index(room_of(forms.root(element)), turn))

        code, everywhere, shared = list[n.Stmt](), list[n.Stmt](), list[n.Symbol]()
        for symbol, room in self._rooms.items():
            if isinstance(symbol.type, Pointer):
                code.append(copying_nest(symbol, room, build.variable(self._signature.length(symbol)), copy, slot))
            elif symbol.storage is n.Storage.SHARED:
                shared.append(symbol)
            else:
                (everywhere if self._is_per_position(symbol) else code).extend(
                    copy(build.variable(symbol), room_of(symbol))
                )
        if block := self._scope.block:
            code += block.at_every_position(tuple(everywhere), self._scope.missing) if everywhere else ()
            code += block.for_each_element(shared, copy_element) if shared else ()
        return tuple(code)


def copying_nest(
    array: n.Symbol,
    room: n.Symbol,
    length: n.Expr,
    copy: Callable[[n.Expr, n.Expr], n.Body],
    slot: n.Expr | None = None,
) -> n.Stmt:
    """A nest that calls `copy` with each element of an argument, and the one for it in a work array."""
    start = build.ZERO if slot is None else build.multiply(build.converted(slot, LONG), length)
    ours, theirs = build.variable(array), build.variable(room)
    return loops.elementwise(length, lambda at: copy(build.index(ours, at), build.index(theirs, build.add(start, at))))


def numbers_to_copy(symbol: n.Symbol, scope: Scope) -> int:
    """How many numbers one position keeps for a copy of a variable."""
    if symbol.storage is n.Storage.SHARED and scope.block:
        return scope.block.share_of(symbol.type) * forms.length_of(innermost(symbol.type))
    return 1 if isinstance(symbol.type, Scalar) else forms.length_of(symbol.type)
