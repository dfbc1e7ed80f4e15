"""Lays out a nest with a constant block in source order, to tell what may be written between two statements."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from okl_py.analysis.contexts import Guard, Point
from okl_py.analysis.facts import Facts
from okl_py.analysis.points_to import Access, Cell
from okl_py.diagnostics import Declined
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, INT


class Timeline:
    """Says where each variable is declared and written. An initialiser, and each operand of a comma, is a point."""

    def __init__(self, facts: Facts, block: Sequence[int], fills: Callable[[n.ParallelLoop], bool]) -> None:
        """`fills` says whether a loop has an iteration at each position of its axis."""
        self.facts, self.block, self._fills = facts, tuple(block), fills
        self.positions = [
            n.Symbol(x, INT, CONST, range=(0, size - 1)) for x, size in zip(loops.AXES, block, strict=True)
        ]
        """A variable for each axis of the block, which stands for the position on that axis."""
        self.points = facts.contexts_in_parts.points
        self.declarations: dict[n.Symbol, list[Point]] = defaultdict(list)
        self._writes: dict[Cell, list[Point]] = defaultdict(list)
        self._masks: dict[Point, list[Guard]] = {}
        """For each `@inner` loop, the guards that keep out the positions for which it has no iteration."""
        for point in self.points:
            self._note(point)

    def position(self, loop: n.ParallelLoop) -> n.Expr:
        return build.variable(self.positions[loop.axis or 0])

    def guards(self, point: Point) -> list[Guard]:
        """The guards of a point and the masks of the `@inner` loops around it, in the order that they are met."""
        masks = [mask for loop in point.loops for mask in self._masks.get(loop, ())]
        return sorted([*point.context.guards, *masks], key=lambda guard: guard.point.at)

    def inner_guards(self, point: Point) -> list[Guard]:
        """The guards of a point that may let some positions of a block through and not others."""
        return [guard for guard in self.guards(point) if guard.point.is_in_inner_loop or guard.point.inner_loop]

    def writes_to(self, symbol: n.Symbol) -> Sequence[Point]:
        """The points that may write a variable, by its name or through a pointer, in source order."""
        return self._writes.get(self.facts.frame.cell(symbol), ())

    def require_unchanged(self, cell: Cell, first: Point, second: Point) -> None:
        """Declines if anything from `first` until `second` may write to a cell."""
        meanwhile = between(first, second)
        for written, points in self._writes.items():
            if written.may_alias(cell) and any(point.at in meanwhile for point in points):
                raise Declined(f"'{cell.name}' may change after it is read at {first.statement.span.position}")

    def _note(self, point: Point) -> None:
        statement = point.statement
        self._note_writes(self.facts.frame.accesses(statement), point)
        match statement:
            case n.Declare():
                self.declarations[statement.symbol].append(point)
            case n.Loop():
                for symbol in walk.declared_in(statement.init):
                    self.declarations[symbol].append(point)
                self._note_writes(self.facts.frame.within(statement.init), point)
            case n.ParallelLoop(level=n.Level.INNER):
                ends = filter(None, (None if self._fills(statement) else statement.count, statement.limit))
                tests = [build.binary("<", self.position(statement), end) for end in ends]
                self._masks[point] = [Guard(point, test, is_sufficient=True) for test in tests]

    def _note_writes(self, accesses: Iterable[Access], point: Point) -> None:
        for cell in {access.cell for access in accesses if access.writes}:
            self._writes[cell].append(point)


def between(first: Point, second: Point) -> range:
    """The numbers of the points that may run from one until another. A loop around only one of them counts whole."""
    start = next((loop.at for loop in first.loops_apart_from(second)), first.at)
    stop = next((loop.end for loop in second.loops_apart_from(first)), second.at)
    return range(start, stop)
