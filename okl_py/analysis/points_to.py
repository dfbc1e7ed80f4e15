"""Which objects each statement reads and writes, through pointers and helpers too.

The analysis ignores the order of statements, and looks at a helper once for each set of objects
that its arguments point into. A pointer kept in a struct is tracked by field, not by struct.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from okl_py import limits
from okl_py.diagnostics import TranslationError
from okl_py.tree import build, mathlib, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Array, Field, Pointer, Record, Space, Type, holds_pointers, innermost

_SPACES = {n.Storage.SHARED: Space.SHARED, n.Storage.FILE: Space.CONSTANT}
_OBSERVED = (n.Storage.SHARED, n.Storage.EXCLUSIVE)


@dataclass(eq=False, slots=True)
class Cell:
    """A variable, or the global memory that a kernel's parameter points at."""

    name: str
    space: Space
    symbol: n.Symbol | None = None

    @property
    def is_memory(self) -> bool:
        """Whether other threads can reach it."""
        return self.space in (Space.GLOBAL, Space.SHARED)

    def may_alias(self, other: Cell) -> bool:
        if self is other or OUTPUT in (self, other):
            return self is other
        if self.symbol is None or other.symbol is None:
            return self.is_memory and other.is_memory
        return self.space is other.space is Space.GLOBAL and not (self.symbol.restrict or other.symbol.restrict)


ANYWHERE = Cell("memory", Space.GLOBAL)
"""What a pointer of unknown origin points at."""
OUTPUT = Cell("the output of printf", Space.GLOBAL)
_STRINGS = Cell("a string", Space.CONSTANT)
_TEMPORARY = Cell("a temporary", Space.PRIVATE)

Place = tuple[Cell, Field | None]
Places = frozenset[Place]
_NOWHERE: Places = frozenset()
_UNKNOWN: Places = frozenset({(ANYWHERE, None)})


class Access(NamedTuple):
    cell: Cell
    writes: bool
    at: n.Node
    """The lvalue, or the call within which the access happens."""


class PointsTo:
    """What all the frames of one kernel share."""

    def __init__(self) -> None:
        self.held: dict[Cell | Field, Places] = {}
        self.frames: dict[tuple[n.Function, tuple[Places, ...]], Frame] = {}
        self.round = 0
        self.changed = False

    def hold(self, holder: Cell | Field, targets: Places) -> None:
        if not targets <= (old := self.held.get(holder, _NOWHERE)):
            self.held[holder] = old | targets
            self.changed = True


def analyse(parameters: Iterable[n.Symbol], body: n.Body) -> Frame:
    """The frame of a kernel, each of whose pointer parameters points at global memory."""
    memory = PointsTo()
    frame = Frame(memory, None, body, None)
    for parameter in parameters:
        if isinstance(parameter.type, Pointer):
            memory.hold(frame.cell(parameter), frozenset({(Cell(parameter.name, Space.GLOBAL, parameter), None)}))
        for field in _pointer_fields(parameter.type, set()):
            memory.hold(field, _UNKNOWN)
    memory.changed = True
    while memory.changed:
        memory.changed = False
        memory.round += 1
        frame.refresh()
    return frame


def _pointer_fields(type: Type, seen: set[Type]) -> list[Field]:
    while isinstance(type, Pointer | Array):
        type = build.pointee(type)
    if not isinstance(type, Record) or type in seen:
        return []
    seen.add(type)
    own = [field for field in type.fields if isinstance(innermost(field.type), Pointer)]
    return own + [found for field in type.fields for found in _pointer_fields(field.type, seen)]


def _overlaid(place: n.Expr) -> list[Field]:
    """If a place is part of a union, all the pointers in that: writing one may change each."""
    found: list[Field] = []
    while isinstance(place, n.Member) or (isinstance(place, n.Index) and isinstance(place.base.type, Array)):
        place = place.base
        if isinstance(place.type, Record) and place.type.keyword == "union":
            found = _pointer_fields(place.type, set())
    return found


class Frame:
    """A kernel, or a helper with particular arguments."""

    def __init__(self, memory: PointsTo, function: n.Function | None, body: n.Body, caller: Frame | None) -> None:
        self.memory = memory
        self.function = function
        self.body = body
        self.caller = caller
        self.depth: int = caller.depth + 1 if caller else 0
        self.result = Cell("result", Space.PRIVATE)
        self.callees: dict[n.Call, Frame] = {}
        self._cells: dict[n.Symbol, Cell] = {}
        self._known: dict[n.Node, list[Access]] = {}
        self._effects: dict[tuple[Cell, bool], None] = {}
        self._recursive_effects: dict[n.Call, int] = {}
        self._found: list[Access] = []
        self._round = 0

    def refresh(self) -> None:
        if self._round == self.memory.round:
            return
        self._round, self._known = self.memory.round, {}
        accesses = self.within(self.body)
        if self.function:
            own = set(self._cells.values())
            self._effects |= {(access.cell, access.writes): None for access in accesses if access.cell not in own}

    def cell(self, symbol: n.Symbol) -> Cell:
        if symbol not in self._cells:
            self._cells[symbol] = Cell(symbol.name, _SPACES.get(symbol.storage, Space.PRIVATE), symbol)
            if symbol.storage is n.Storage.FILE and symbol.init and holds_pointers(symbol.type):
                self.memory.hold(self._cells[symbol], self.targets(symbol.init))
        return self._cells[symbol]

    def within(self, body: Iterable[n.Stmt]) -> list[Access]:
        """The accesses of some statements, and of all those inside them."""
        return [access for statement in walk.statements(body) for access in self.accesses(statement)]

    def accesses(self, node: n.Node) -> list[Access]:
        """The accesses of an expression, or of a statement's own expressions, in order.

        Reads of private numbers that never change are left out.
        """
        if node not in self._known:
            outer, self._found = self._found, []
            self._value(node) if isinstance(node, n.Expr) else self._statement(node)
            self._known[node], self._found = self._found, outer
        return self._known[node]

    def targets(self, pointer: n.Expr) -> Places:
        """The places that a pointer may point into."""
        outer, self._found = self._found, []
        places, self._found = self._value(pointer), outer
        return places

    def held_at(self, places: Places) -> Places:
        """Where the pointers that are stored at some places may point."""
        held = self.memory.held
        found = [
            _UNKNOWN if cell.space is Space.GLOBAL else held.get(field or cell, _NOWHERE) for cell, field in places
        ]
        return found[0] if len(found) == 1 else _NOWHERE.union(*found)

    def _statement(self, statement: n.Node) -> None:
        match statement:
            case n.Declare(symbol=symbol, init=init):
                if init is not None:
                    self.memory.hold(self.cell(symbol), self._value(init))
            case n.Return(expr=n.Expr() as expr):
                self.memory.hold(self.result, self._value(expr))
            case n.Atomic():
                self._value(statement.operand)
                self._update(statement.target, True, _NOWHERE)
            case n.Asm():
                for output in statement.operands[: statement.outputs]:
                    self._update(output, True, _UNKNOWN if isinstance(output.type, Pointer) else _NOWHERE)
                self._escape(statement.operands[statement.outputs :], statement)
            case n.Stmt():
                for expr in walk.expressions(statement):
                    self._value(expr)

    def _value(self, expr: n.Expr) -> Places:
        """Record the accesses of an expression; give what it points into, if it is a pointer."""
        if expr.value is not None:
            return _NOWHERE
        match expr:
            case n.Variable(symbol=symbol) if not symbol.writes and _is_plain(symbol):
                return _NOWHERE
            case n.Binary():
                left, right = self._value(expr.left), self._value(expr.right)
                return (right if expr.op == "," else left or right) if isinstance(expr.type, Pointer) else _NOWHERE
            case n.Index() | n.Variable() | n.Member() | n.Dereference():
                places = self._places(expr)
                if isinstance(expr.type, Array):
                    return places
                self._found += [Access(cell, False, expr) for cell, _ in places]
                return self.held_at(places) if isinstance(expr.type, Pointer) else _NOWHERE
            case n.Assign():
                return self._update(expr.target, bool(expr.op), self._value(expr.source))
            case n.Increment():
                return self._update(expr.target, True, _NOWHERE)
            case n.AddressOf():
                return self._places(expr.operand)
            case n.Call():
                return self._call(expr)
            case n.String():
                return frozenset({(_STRINGS, None)})
            case n.Braces():
                return self._braces(expr)
            case n.Builtin(name="printf"):
                self._found.append(Access(OUTPUT, True, expr))
            case n.Foreign() | n.Builtin() if expr.name != "cluster_peer":
                self._escape(expr.arguments, expr)
                return _UNKNOWN if isinstance(expr, n.Foreign) else _NOWHERE
        operands = [self._value(operand) for operand in walk.children(expr)]
        if not isinstance(expr.type, Pointer):
            return _NOWHERE
        if isinstance(expr, n.Cast) and expr.operand.type.is_integer:
            return _UNKNOWN
        return _NOWHERE.union(*operands[isinstance(expr, n.Conditional) :])

    def _places(self, place: n.Expr) -> Places:
        match place:
            case n.Variable():
                return frozenset({(self.cell(place.symbol), None)})
            case n.Index():
                self._value(place.index)
                return self._value(place.base)
            case n.Dereference():
                return self._value(place.pointer)
            case n.Member():
                return frozenset({(cell, place.field) for cell, _ in self._places(place.base)})
        self._value(place)
        return frozenset({(_TEMPORARY, None)})

    def _update(self, target: n.Expr, reads: bool, stored: Places) -> Places:
        places = self._places(target)
        for cell, field in places:
            self._found += [Access(cell, writes, target) for writes in ((False, True) if reads else (True,))]
            if isinstance(target.type, Pointer):
                for holder in (field or cell, *_overlaid(target)):
                    self.memory.hold(holder, stored)
        return self.held_at(places) if isinstance(target.type, Pointer) else _NOWHERE

    def _braces(self, braces: n.Braces) -> Places:
        items = [self._value(item) for item in braces.items]
        if not isinstance(braces.type, Record):
            return _NOWHERE.union(*items)
        for field, targets in zip(braces.type.fields, items, strict=False):
            for holder in _pointer_fields(braces.type, set()) if braces.type.keyword == "union" else [field]:
                self.memory.hold(holder, targets)
        return _NOWHERE

    def _escape(self, arguments: Iterable[n.Expr], at: n.Node) -> None:
        """Code that we cannot see may read through each pointer, and write unless it is to const."""
        for argument in arguments:
            places, type = self._value(argument), build.decayed(argument)
            if isinstance(type, Pointer):
                is_result = isinstance(at, n.Builtin) and at.name in mathlib.SIGNATURES
                kinds = (True,) if is_result else (False,) if "const" in type.qualifiers else (False, True)
                self._found += [Access(cell, writes, at) for cell, _ in places for writes in kinds]

    def _call(self, call: n.Call) -> Places:
        function = call.function
        arguments = tuple([self._value(argument) for argument in call.arguments])
        callee: Frame | None = self
        while callee is not None and callee.function is not function:  # Recursion shares one frame.
            callee = callee.caller
        recursive = callee is not None
        callee = callee or self.memory.frames.get((function, arguments))
        if callee is None:
            if self.depth >= limits.CALL_DEPTH:
                raise TranslationError(f"calls nest deeper than the limit of {limits.CALL_DEPTH}", call.span)
            callee = self.memory.frames[function, arguments] = Frame(self.memory, function, function.body or (), self)
        changed, effects = self.memory.changed, len(callee._effects)
        for parameter, targets in zip(function.parameters, arguments, strict=True):
            self.memory.hold(callee.cell(parameter), targets)
        if not recursive:
            self.memory.changed = changed  # The callee is yet to read them.
        elif self._recursive_effects.get(call) != effects:
            self._recursive_effects[call] = effects
            self.memory.changed = True
        callee.refresh()
        self.callees[call] = callee
        self._found += [Access(cell, writes, call) for cell, writes in callee._effects]
        return self.memory.held.get(callee.result, _NOWHERE)


def _is_plain(symbol: n.Symbol) -> bool:
    """Whether a variable is a number that only its own thread sees."""
    return (symbol.type.is_integer or symbol.type.is_float) and symbol.storage not in _OBSERVED
