"""Along which axes of the block and of the grid each variable and statement may differ.

What does not vary along the `@inner` axes is the same for a whole block, so it may decide about a barrier.
What does not vary along an `@outer` axis is the same for neighbouring blocks, so they may share it.

Variation flows from iterators to the statements that use them, on to what those write, and from a branch, loop
or jump to the writes that it controls. The order of statements is ignored. Memory that is read at one address
has one value for all: a program in which it had not would have a race.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from enum import IntFlag
from typing import TypeVar

from okl_py.analysis.definitions import Definitions
from okl_py.analysis.points_to import Cell, Frame
from okl_py.tree import build, intrinsics, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Space


class Varies(IntFlag):
    """Flags for how a value may differ: one bit for each axis of the block, one for each of the grid, and memory."""

    NEVER = 0
    IN_BLOCK = 0b000111
    IN_GRID = 0b111000
    WITH_MEMORY = 0b1000000
    """The value depends on something that only the device has."""
    ALWAYS = 0b1111111


def along(level: n.Level, axis: int) -> int:
    """The bit of `Varies` for one axis of the block or of the grid."""
    return 1 << (axis + (3 if level is n.Level.OUTER else 0))


Vertex = n.Stmt | n.Symbol
V = TypeVar("V", bound=Vertex)


class Uniformity:
    """Gives sets of `Varies` flags, as plain integers for speed."""

    def __init__(
        self, body: n.Body, frame: Frame, definitions: Definitions, varying: Mapping[V, int] | None = None
    ) -> None:
        """`varying` says how some statements or variables count as differing, whatever they use."""
        self._frame = frame
        self._variation: dict[Vertex, int] = defaultdict(int)
        self._variation.update((varying or {}).items())
        self._flows: dict[Vertex, list[Vertex]] = defaultdict(list)
        self._depths: dict[n.Symbol, int] = {}
        """How many branches and loops are around each declaration."""
        self._controls: dict[n.Stmt, tuple[n.Stmt, ...]] = {}
        self._written = {access.cell for access in frame.within(body) if access.writes}
        self._is_structured = definitions.is_structured
        self._unpredictable_helpers: dict[n.Function, bool] = {}
        self._visit(body, ())
        self._propagate()

    def of(self, vertex: Vertex) -> int:
        """How a variable or a statement's own expressions vary. For a loop or a switch, that includes when it ends."""
        return self._variation[vertex]

    def of_expression(self, expr: n.Expr) -> int:
        """How the value or the effects of an expression vary."""
        if any(map(self._is_unpredictable, walk.walk(expr))):
            return Varies.ALWAYS.value
        cells = [access.cell for access in self._frame.accesses(expr)]
        variation = Varies.WITH_MEMORY.value if any(cell.is_memory for cell in cells) else 0
        for symbol in (*walk.symbols_in(expr), *(cell.symbol for cell in cells if cell.space is not Space.CONSTANT)):
            variation |= self._variation[symbol] if symbol else Varies.ALWAYS.value
        return variation

    def of_value(self, expr: n.Expr) -> int:
        """How the value alone varies. A helper may work on what varies, and still return the same to all."""
        if not isinstance(expr, n.Call) or not _can_be_followed(frame := self._frame.callees[expr]):
            return self.of_expression(expr)
        inside, variation = self.inside(expr), 0
        for statement in walk.statements(frame.body):
            if isinstance(statement, n.Return):
                for cause in (statement, *inside._controls[statement]):
                    variation |= inside.of(cause)
        return variation

    def inside(self, call: n.Call) -> Uniformity:
        """The same analysis for the body of a helper, as one call runs it."""
        frame = self._frame.callees[call]
        given = {symbol: self.of(symbol) for access in self._frame.accesses(call) if (symbol := access.cell.symbol)}
        given.update(zip(call.function.parameters, map(self.of_expression, call.arguments), strict=True))
        return Uniformity(frame.body, frame, frame.definitions, given)

    def controls(self, statement: n.Stmt, outermost: n.Stmt) -> tuple[n.Stmt, ...]:
        """The branches and loops around a statement, from one of them inwards."""
        around = self._controls[statement]
        return around[around.index(outermost) :]

    def _visit(self, body: n.Body, controls: tuple[n.Stmt, ...]) -> None:
        for statement in body:
            self._controls[statement] = controls
            if isinstance(statement, n.Loop):
                self._note_header(statement, controls)
            else:
                self._note(statement, controls)
            if isinstance(statement, n.Block):
                self._visit(statement.body, controls)
            elif isinstance(statement, n.If):
                self._visit(statement.body + statement.otherwise, (*controls, statement))
            elif isinstance(statement, n.Loop | n.ParallelLoop | n.Switch):
                self._visit(statement.body, (*controls, statement))

    def _note_header(self, loop: n.Loop, controls: tuple[n.Stmt, ...]) -> None:
        """Links the parts of a header, which vary together. A jump makes the loop vary, but not its counter."""
        header = replace(loop, init=(), body=())
        self._variation[header] = self._variation[loop]
        self._visit(loop.init, controls)
        self._note(header, controls)
        self._flows[header] += (loop, *loop.init)
        for first in loop.init:
            self._flows[first].append(header)
        written = {a.cell.symbol for part in (loop, *loop.init) for a in self._frame.accesses(part) if a.writes}
        self._flows[loop] += filter(None, written - walk.declared_in(loop.init))

    def _note(self, statement: n.Stmt, controls: tuple[n.Stmt, ...]) -> None:
        """Adds the edges along which variation flows into and out of one statement."""
        for node in walk.walk(*walk.expressions(statement)):
            if isinstance(node, n.Variable):
                self._flows[node.symbol].append(statement)
            elif self._is_unpredictable(node):
                self._variation[statement] = Varies.ALWAYS.value
        for access in self._frame.accesses(statement):
            if access.writes:
                self._note_write(access.cell, statement, controls)
            else:
                self._note_read(access.cell, statement)
        match statement:
            case n.Declare(symbol=symbol):
                self._depths[symbol] = len(controls)
                self._flows[statement].append(symbol)
                self._flows[symbol].append(statement)
                if symbol.storage is n.Storage.EXCLUSIVE or statement.axes:
                    self._variation[symbol] |= Varies.IN_BLOCK.value | Varies.WITH_MEMORY.value
            case n.ParallelLoop(iterator=iterator):
                self._variation[iterator] |= along(statement.level, statement.axis or 0)
                for part in (statement.start, statement.step):
                    self._note(value := n.Evaluate(part.span, part), controls)
                    self._flows[value].append(iterator)
            case n.Break() | n.Continue():
                self._note_jump(statement, controls)
            case n.Asm() | n.Goto():
                self._variation[statement] = Varies.ALWAYS.value
            case n.Loop() if not self._is_structured:
                self._variation[statement] = Varies.ALWAYS.value

    def _note_read(self, cell: Cell, statement: n.Stmt) -> None:
        if cell.is_memory:
            self._variation[statement] |= Varies.WITH_MEMORY.value
        if cell.space is Space.GLOBAL:
            if cell in self._written or cell.symbol is None:
                self._variation[statement] |= Varies.IN_GRID.value
        elif cell.symbol:
            self._flows[cell.symbol].append(statement)

    def _note_write(self, cell: Cell, statement: n.Stmt, controls: tuple[n.Stmt, ...]) -> None:
        """An effect on memory belongs to one position, and on global memory to one block, whatever is written."""
        if cell.is_memory:
            self._variation[statement] |= Varies.IN_BLOCK.value | Varies.WITH_MEMORY.value
        if cell.space is Space.GLOBAL:
            self._variation[statement] |= Varies.IN_GRID.value
        elif symbol := cell.symbol:
            self._flows[symbol].append(statement)
            for cause in (statement, *controls[self._depths.get(symbol, 0) :]):
                self._flows[cause].append(symbol)
            if not self._is_structured:
                self._variation[statement] = Varies.ALWAYS.value

    def _note_jump(self, jump: n.Stmt, controls: tuple[n.Stmt, ...]) -> None:
        """Whatever decides about a jump decides how much runs of the statement that it leaves."""
        for at in reversed(range(len(controls))):
            left = controls[at]
            if isinstance(left, n.Loop | n.ParallelLoop) or (isinstance(left, n.Switch) and isinstance(jump, n.Break)):
                for cause in controls[at + 1 :]:
                    self._flows[cause].append(left)
                return

    def _is_unpredictable(self, node: n.Node) -> bool:
        """Whether a node may give or do something different each time, for all that we can see."""
        if isinstance(node, n.Call):
            if node.function not in self._unpredictable_helpers:
                inside = walk.walk_with_helpers(*node.function.body or ())
                self._unpredictable_helpers[node.function] = any(map(_is_unpredictable_itself, inside))
            return self._unpredictable_helpers[node.function]
        return _is_unpredictable_itself(node)

    def _propagate(self) -> None:
        pending = list(self._variation)
        while pending:
            source = pending.pop()
            for target in self._flows.get(source, ()):
                variation = self._variation[source]
                if isinstance(target, n.Symbol) and target.storage is n.Storage.SHARED:  # A block has one.
                    variation &= ~Varies.IN_BLOCK.value
                if variation & ~self._variation[target]:
                    self._variation[target] |= variation
                    pending.append(target)


def _can_be_followed(helper: Frame) -> bool:
    """Whether a helper has no `goto` and no recursion, whose shared frame would hide writes to a caller's locals."""
    is_recursive = any(helper in frame.callees.values() for frame in helper.reached())
    return helper.definitions.is_structured and not is_recursive


def _is_unpredictable_itself(node: n.Node) -> bool:
    if isinstance(node, n.Builtin):
        return intrinsics.of(node).is_positional or intrinsics.of(node).is_output
    if isinstance(node, n.Index | n.Dereference | n.Member):
        return "volatile" in build.qualifiers_of(node)
    return isinstance(node, n.OpaqueCode)
