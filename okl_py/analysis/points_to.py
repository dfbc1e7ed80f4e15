"""Which objects each statement reads and writes, through pointers and helpers too.

The analysis ignores the order of statements, and looks at a helper once for each set of objects
that its arguments point into, up to a limit. A pointer kept in a struct is tracked by field, not by struct.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from okl_py import limits
from okl_py.analysis.definitions import Definitions
from okl_py.diagnostics import TranslationError
from okl_py.tree import build, intrinsics, places, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Array, Field, Pointer, Record, Space, Type, holds_pointers, innermost

_SPACES = {n.Storage.SHARED: Space.SHARED, n.Storage.FILE: Space.CONSTANT}
_PER_BLOCK_STORAGE = (n.Storage.SHARED, n.Storage.EXCLUSIVE)
_VALUE_SOURCES = (n.Variable, n.Index, n.Member, n.Dereference, n.Call, n.Foreign)
_MOST_FRAMES = 32
"""Once a helper has this many frames, its calls share one if their arguments point into the same kinds of memory."""


@dataclass(eq=False, slots=True)
class Cell:
    """A variable, or the global memory that a kernel's parameter points at."""

    name: str
    space: Space
    symbol: n.Symbol | None = None
    is_helpers: bool = False
    """Whether it is a helper's own, so that the nest need not know what happens to it."""

    @property
    def is_memory(self) -> bool:
        """Whether other threads can reach it."""
        return self.space in (Space.GLOBAL, Space.SHARED)

    def may_alias(self, other: Cell) -> bool:
        """Whether two cells may be the same memory. Two parameters may, unless one is `@restrict`."""
        if self is other or OUTPUT in (self, other):
            return self is other
        if self.symbol is None or other.symbol is None:
            return self.is_memory and other.is_memory
        return self.space is other.space is Space.GLOBAL and not (self.symbol.restrict or other.symbol.restrict)


ANYWHERE = Cell("memory", Space.GLOBAL)
"""What a pointer of unknown origin points at."""
OUTPUT = Cell("the output of printf", Space.GLOBAL)
_STRINGS = Cell("a string", Space.CONSTANT)
_EXPOSED = Cell("an address", Space.PRIVATE)
"""Holds each pointer that the analysis has lost sight of."""
_CALLERS_LOCAL = Cell("a caller's local", Space.PRIVATE, is_helpers=True)
"""In a helper's effects, this stands for every local of the helpers that call it. To list them could take very long."""
_TEMPORARY = Cell("a temporary", Space.PRIVATE, is_helpers=True)

Pointee = tuple[Cell, Field | None]
"""An object that a pointer may point into, and the field if it is known to point at one."""
Targets = frozenset[Pointee]
_NOWHERE: Targets = frozenset()
_UNKNOWN: Targets = frozenset({(ANYWHERE, None)})


class Access(NamedTuple):
    """One read or write of an object."""

    cell: Cell
    writes: bool
    at: n.Node
    """The lvalue, or the call within which the access happens."""


class _SharedState:
    """What all the frames of one analysis share."""

    def __init__(self) -> None:
        self.held: dict[Cell | Field, Targets] = {}
        """Where the pointers in each variable and each field may point."""
        self.frames: dict[tuple[n.Function, Hashable], Frame] = {}
        self.frame_counts: Counter[n.Function] = Counter()
        self.is_closed = True
        """Whether no address can come from outside as a number."""
        self.round = 0
        self.changed = False

    def hold(self, holder: Cell | Field, targets: Targets) -> None:
        """Notes that a variable or a field may hold pointers into some targets."""
        if not targets <= (old := self.held.get(holder, _NOWHERE)):
            self.held[holder] = old | targets
            self.changed = True


def analyse(parameters: Iterable[n.Symbol], body: n.Body, definitions: Definitions) -> Frame:
    """The frame of a kernel, each of whose pointer parameters points at global memory."""
    frame = Frame(_SharedState(), None, body, definitions, None)
    for parameter in parameters:
        if isinstance(parameter.type, Pointer):
            frame.common.hold(frame.cell(parameter), frozenset({(Cell(parameter.name, Space.GLOBAL, parameter), None)}))
        for field in _pointer_fields(parameter.type, set()):
            frame.common.hold(field, _UNKNOWN)
        frame.common.is_closed &= not _holds_wide_integers(parameter.type, set())
    return _settled(frame)


def analyse_within(host: Frame, body: n.Body, definitions: Definitions) -> Frame:
    """The frame of a nest, which starts from all that is known of its host code."""
    frame = Frame(_SharedState(), None, body, definitions, None)
    frame.common.held, frame.cells = dict(host.common.held), dict(host.cells)
    frame.common.is_closed = host.common.is_closed
    return _settled(frame)


def _settled(frame: Frame) -> Frame:
    """Repeats the analysis until no pointer gains a target."""
    frame.common.changed = True
    while frame.common.changed:
        frame.common.changed = False
        frame.common.round += 1
        frame.refresh()
    return frame


def _pointer_fields(type: Type, seen: set[Type]) -> list[Field]:
    """The fields that hold pointers, in a type and in everything that it leads to."""
    while isinstance(type, Pointer | Array):
        type = build.pointee(type)
    if not isinstance(type, Record) or type in seen:
        return []
    seen.add(type)
    own = [field for field in type.fields if isinstance(innermost(field.type), Pointer)]
    return own + [found for field in type.fields for found in _pointer_fields(field.type, seen)]


def _overlaid(lvalue: n.Expr) -> list[Field]:
    """If an lvalue is part of a union, all the pointers in that: writing one may change each."""
    union = places.of(lvalue).union
    return _pointer_fields(union, set()) if union else []


def _shares_bytes_with_a_number(lvalue: n.Expr) -> bool:
    """Whether an lvalue is in a union through which a pointer could be read or written as an integer."""
    union = places.of(lvalue).union
    return union is not None and _holds_wide_integers(union, set())


def _holds_wide_integers(type: Type, seen: set[Type]) -> bool:
    """Whether a value, or what it points at, may hold an address as a number."""
    while isinstance(type, Pointer | Array):
        type = build.pointee(type)
    if not isinstance(type, Record) or type in seen:
        return type.is_integer and type.size == Pointer.size
    seen.add(type)
    return any(_holds_wide_integers(field.type, seen) for field in type.fields)


class Frame:
    """The accesses of a kernel's host code, of a nest, or of a helper with particular arguments."""

    def __init__(
        self,
        common: _SharedState,
        function: n.Function | None,
        body: n.Body,
        definitions: Definitions,
        caller: Frame | None,
    ) -> None:
        self.common = common
        self.definitions = definitions
        self.function = function
        self.body = body
        self.caller = caller
        self.depth: int = caller.depth + 1 if caller else 0
        self.result = Cell("result", Space.PRIVATE)
        self.callees: dict[n.Call, Frame] = {}
        self.cells: dict[n.Symbol, Cell] = {}
        self._known: dict[n.Node, list[Access]] = {}
        self._effects: dict[tuple[Cell, bool], None] = {}
        self._recursive_effects: dict[n.Call, int] = {}
        self._found: list[Access] = []
        self._round = 0

    def refresh(self) -> None:
        """Analyses the body again, once in each round."""
        if self._round == self.common.round:
            return
        self._round, self._known = self.common.round, {}
        accesses = self.within(self.body)
        if self.function:
            own = {_TEMPORARY, *(cell for cell in self.cells.values() if cell.is_helpers)}
            outside = (access for access in accesses if access.cell not in own)
            self._effects |= {(_CALLERS_LOCAL if a.cell.is_helpers else a.cell, a.writes): None for a in outside}

    @cached_property
    def _exposed_locals(self) -> list[Cell]:
        """What the functions that this one calls may reach when they touch a local of a helper, which a nest lacks."""
        if not self.function:
            return []
        symbols = filter(self.definitions.is_addressed, walk.symbols_in(*self.body))
        return [*(cell for cell in map(self.cell, symbols) if cell.is_helpers), _CALLERS_LOCAL]

    def cell(self, symbol: n.Symbol) -> Cell:
        if symbol not in self.cells:
            is_helpers = self.function is not None and symbol.storage is not n.Storage.FILE
            self.cells[symbol] = Cell(symbol.name, _SPACES.get(symbol.storage, Space.PRIVATE), symbol, is_helpers)
            if symbol.contents and holds_pointers(symbol.type):
                self.common.hold(self.cells[symbol], self.targets(symbol.contents))
        return self.cells[symbol]

    def reached(self) -> list[Frame]:
        """This frame, and those of every helper that it reaches."""
        found, seen = [self], {self}
        for frame in found:
            callees = [callee for callee in dict.fromkeys(frame.callees.values()) if callee not in seen]
            seen.update(callees)
            found += callees
        return found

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

    def targets(self, pointer: n.Expr) -> Targets:
        """What a pointer may point into."""
        outer, self._found = self._found, []
        targets, self._found = self._value(pointer), outer
        return targets

    def held_at(self, targets: Targets) -> Targets:
        """Where the pointers that are stored at some targets may point."""
        held = self.common.held
        found = [
            self._anywhere() if cell.space is Space.GLOBAL else held.get(field or cell, _NOWHERE)
            for cell, field in targets
        ]
        return found[0] if len(found) == 1 else _NOWHERE.union(*found)

    def _statement(self, statement: n.Node) -> None:
        match statement:
            case n.Declare(symbol=symbol, init=init):
                if init is not None:
                    self.common.hold(self.cell(symbol), self._value(init))
            case n.Return(expr=n.Expr() as expr):
                self.common.hold(self.result, self._value(expr))
            case n.Atomic():
                for operand in filter(None, (statement.expected, statement.operand, statement.group)):
                    self._value(operand)
                self._update(statement.target, True, _NOWHERE)
                if statement.result:
                    self._update(statement.result, False, _NOWHERE)
            case n.Asm():
                for output in statement.operands[: statement.outputs]:
                    self._update(output, True, _UNKNOWN if isinstance(output.type, Pointer) else _NOWHERE)
                self._escape(statement.operands[statement.outputs :], statement)
            case n.Stmt():
                for expr in walk.expressions(statement):
                    self._value(expr)

    def _value(self, expr: n.Expr) -> Targets:
        """Records the accesses of an expression, and gives what it points into if it is a pointer."""
        if expr.value is not None:
            return _NOWHERE
        match expr:
            case n.Variable(symbol=symbol) if _is_plain(symbol) and not self.definitions.is_modified(symbol):
                return _NOWHERE
            case n.Binary():
                left, right = self._value(expr.left), self._value(expr.right)
                return (right if expr.op == "," else left or right) if isinstance(expr.type, Pointer) else _NOWHERE
            case n.Index() | n.Variable() | n.Member() | n.Dereference():
                targets = self._locate(expr)
                if isinstance(expr.type, Array):
                    return targets
                self._found += [Access(cell, False, expr) for cell, _ in targets]
                if not isinstance(expr.type, Pointer):
                    return _NOWHERE
                is_punned = isinstance(expr, n.Member) and _shares_bytes_with_a_number(expr)
                return self.held_at(targets) | self._anywhere() if is_punned else self.held_at(targets)
            case n.Assign():
                return self._update(expr.target, bool(expr.op), self._value(expr.source))
            case n.Increment():
                return self._update(expr.target, True, _NOWHERE)
            case n.AddressOf():
                return self._locate(expr.operand)
            case n.Call():
                return self._call(expr)
            case n.String():
                return frozenset({(_STRINGS, None)})
            case n.Braces():
                return self._braces(expr)
            case n.Foreign():
                self._escape(expr.arguments, expr)
                return _UNKNOWN.union(*map(self.targets, expr.arguments))
            case n.Builtin() if intrinsics.of(expr).writes_arguments:
                self._escape(expr.arguments, expr)
                return _NOWHERE
            case n.Builtin() if intrinsics.of(expr).is_output:
                self._found.append(Access(OUTPUT, True, expr))
        operands = [self._value(operand) for operand in walk.children(expr)]
        if isinstance(expr, n.Cast) and expr.type.size == Pointer.size and not isinstance(expr.type, Pointer):
            self.common.hold(_EXPOSED, operands[0])
        if not isinstance(expr.type, Pointer):
            return _NOWHERE
        if isinstance(expr, n.Cast) and expr.operand.type.is_integer:
            return self._from_integer(expr.operand)
        return _NOWHERE.union(*(operands[1:] if isinstance(expr, n.Conditional) else operands))

    def _from_integer(self, address: n.Expr) -> Targets:
        """The targets of a pointer that is made from an integer: any exposed object, or memory from outside."""
        casts = [node for node in walk.walk(address) if isinstance(node, n.Cast) and node.type.size == Pointer.size]
        pointers = [cast.operand for cast in casts if isinstance(cast.operand.type, Pointer | Array)]
        theirs = set(walk.walk(*pointers))
        others = (node for node in walk.walk(address) if isinstance(node, _VALUE_SOURCES) and node not in theirs)
        if pointers and not any(node.type.size >= Pointer.size and node.value is None for node in others):
            return _NOWHERE.union(*map(self.targets, pointers))
        is_made_here = self.common.is_closed and not any(
            isinstance(node, n.Foreign) for node in self.definitions.notable
        )
        return self.common.held.get(_EXPOSED, _NOWHERE) if is_made_here else self._anywhere()

    def _anywhere(self) -> Targets:
        return _UNKNOWN | self.common.held.get(_EXPOSED, _NOWHERE)

    def _locate(self, place: n.Expr) -> Targets:
        """Records the accesses that finding an lvalue takes, and gives what it may be a part of."""
        match place:
            case n.Variable():
                return frozenset({(self.cell(place.symbol), None)})
            case n.Index():
                self._value(place.index)
                return self._value(place.base)
            case n.Dereference():
                return self._value(place.pointer)
            case n.Member():
                return frozenset({(cell, place.field) for cell, _ in self._locate(place.base)})
        self._value(place)
        return frozenset({(_TEMPORARY, None)})

    def _update(self, target: n.Expr, reads: bool, stored: Targets) -> Targets:
        """Records a write, and a read before it if it `reads`. `stored` is where a pointer that is stored may point."""
        targets = self._locate(target)
        for cell, field in targets:
            self._found += [Access(cell, writes, target) for writes in ((False, True) if reads else (True,))]
            if isinstance(target.type, Pointer):
                for holder in (field or cell, *_overlaid(target)):
                    self.common.hold(holder, stored)
                if cell.space is Space.GLOBAL or _shares_bytes_with_a_number(target):
                    self.common.hold(_EXPOSED, stored)
        return self.held_at(targets) if isinstance(target.type, Pointer) else _NOWHERE

    def _braces(self, braces: n.Braces) -> Targets:
        items = [self._value(item) for item in braces.items]
        if not isinstance(braces.type, Record):
            return _NOWHERE.union(*items)
        for field, targets in zip(braces.type.fields, items, strict=False):
            for holder in _pointer_fields(braces.type, set()) if braces.type.keyword == "union" else [field]:
                self.common.hold(holder, targets)
        return _NOWHERE

    def _escape(self, arguments: Iterable[n.Expr], at: n.Node) -> None:
        """Records what opaque code may do: read through each pointer, and write through it unless it is to const."""
        for argument in arguments:
            targets, type = self._value(argument), build.decayed(argument)
            if isinstance(type, Pointer):
                is_result = isinstance(at, n.Builtin)
                kinds = (False,) if "const" in type.qualifiers else (True,) if is_result else (False, True)
                self._found += [Access(cell, writes, at) for cell, _ in targets for writes in kinds]

    def _call(self, call: n.Call) -> Targets:
        function = call.function
        arguments = tuple([self._value(argument) for argument in call.arguments])
        callee: Frame | None = self
        while callee is not None and callee.function is not function:  # Recursion shares one frame.
            callee = callee.caller
        recursive = callee is not None
        callee = callee or self._frame_for(call, arguments)
        changed, effects = self.common.changed, len(callee._effects)
        for parameter, targets in zip(function.parameters, arguments, strict=True):
            self.common.hold(callee.cell(parameter), targets)
        if callee._round != self.common.round:
            self.common.changed = changed  # The callee is yet to read them.
        elif recursive and self._recursive_effects.get(call) != effects:
            self._recursive_effects[call] = effects
            self.common.changed = True
        callee.refresh()
        self.callees[call] = callee
        for cell, writes in callee._effects:
            cells = self._exposed_locals if cell is _CALLERS_LOCAL else [cell]
            self._found += [Access(each, writes, call) for each in cells]
        return self.common.held.get(callee.result, _NOWHERE)

    def _frame_for(self, call: n.Call, arguments: tuple[Targets, ...]) -> Frame:
        """The frame of a helper for the targets of its arguments."""
        function, frames = call.function, self.common.frames
        key: Hashable = arguments
        if (function, key) not in frames and self.common.frame_counts[function] >= _MOST_FRAMES:
            key = tuple(frozenset(cell.space for cell, _ in targets) for targets in arguments)
        if (function, key) not in frames:
            if self.depth >= limits.CALL_DEPTH:
                raise TranslationError(f"calls nest deeper than the limit of {limits.CALL_DEPTH}", call.span)
            body = function.body or ()
            frames[function, key] = Frame(self.common, function, body, Definitions(body), self)
            self.common.frame_counts[function] += 1
        return frames[function, key]


def _is_plain(symbol: n.Symbol) -> bool:
    """Whether a variable is a number that only its own thread sees."""
    return (symbol.type.is_integer or symbol.type.is_float) and symbol.storage not in _PER_BLOCK_STORAGE
