"""Finds in one walk where each variable gets its values, and which loops are counted."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from okl_py.tree import nodes as n
from okl_py.tree import places, ranges, walk
from okl_py.tree.types import INT, LONG, Array, Record, Scalar, promoted

_NOTABLE = (n.Call, n.Builtin, n.Foreign, n.Asm, n.Atomic, n.Barrier, n.Goto, n.Label, n.Switch, n.Pragma)
_WATCHED = frozenset({*_NOTABLE, n.Assign, n.Increment, n.AddressOf, n.Declare, n.Loop, n.ParallelLoop})
"""The walk skips every other class of node at once."""


class Counted(NamedTuple):
    """The header of a counted loop, in which nothing else changes the counter and the counter cannot wrap around.

    It stands for `for (int counter = start; counter op bound; counter += step)`.
    """

    counter: n.Symbol
    start: n.Expr
    op: str
    bound: n.Expr
    step: int

    @property
    def values(self) -> range | None:
        """The values that the counter takes, if its start and its bound are constant."""
        if self.start.value is None or self.bound.value is None:
            return None
        inclusive = {"<=": 1, ">=": -1}.get(self.op, 0)
        return range(int(self.start.value), int(self.bound.value) + inclusive, self.step)


class Definitions:
    """What some statements, and the host code `around` them, do to each variable. It does not look into helpers."""

    def __init__(self, body: n.Body, around: Definitions | None = None) -> None:
        self._around = around
        self._inits: dict[n.Symbol, n.Expr | None] = {}
        self._writes: Counter[n.Symbol] = Counter()
        self._addressed: set[n.Symbol] = set()
        self.addressed_places: set[n.Expr] = set()
        """The operand of each `&`. A reference parameter has become a pointer, so its argument is among them."""
        self.notable: list[n.Node] = []
        """The calls, jumps and other rare nodes, so that nobody needs another walk to look for one."""
        loops = []
        for node in walk.walk(*body):
            if node.__class__ not in _WATCHED:
                continue
            if isinstance(node, _NOTABLE):
                self.notable.append(node)
            match node:
                case n.Declare(symbol=symbol, init=init):  # A pass may declare one symbol in several scopes.
                    self._inits[symbol] = init if self._inits.get(symbol, init) is init else None
                case n.Assign(target=target) | n.Increment(target=target):
                    self._note_write(target)
                case n.Atomic():
                    for place in filter(None, (node.target, node.result)):
                        self._note_write(place)
                case n.AddressOf():
                    self._note_address(node.operand)
                case n.Asm():
                    for output in node.operands[: node.outputs]:
                        self._note_write(output)
                case n.Loop():
                    loops.append(node)
                case n.ParallelLoop():
                    self._inits[node.iterator] = None
        self.is_structured = not any(map(_may_be_entered_midway, self.notable))
        """Whether every branch and loop is entered at its head."""
        headers = {loop: header for loop in loops if (header := _header(loop))} if self.is_structured else {}
        steps = Counter(header.counter for header in headers.values())
        self.counted = {loop: h for loop, h in headers.items() if self._writes[h.counter] == steps[h.counter]}
        """The header of each counted loop."""
        self._counters = {header.counter for header in self.counted.values()}

    def _note_write(self, lvalue: n.Expr) -> None:
        if symbol := places.of(lvalue).variable:
            self._writes[symbol] += 1

    def _note_address(self, lvalue: n.Expr) -> None:
        self.addressed_places.add(lvalue)
        if symbol := places.of(lvalue).variable:
            self._addressed.add(symbol)
            if "const" not in symbol.qualifiers:
                self._note_write(lvalue)

    def declares(self, symbol: n.Symbol) -> bool:
        return symbol in self._inits

    def is_modified(self, symbol: n.Symbol) -> bool:
        """Whether a variable may change after its declaration. An array may, through any pointer to it."""
        if symbol in self._writes or (isinstance(symbol.type, Array | Record) and "const" not in symbol.qualifiers):
            return True
        return self._around is not None and self._around.is_modified(symbol)

    def is_addressed(self, symbol: n.Symbol) -> bool:
        """Whether a pointer to a variable may exist. Even if it is const, no copy can then stand for it."""
        return symbol in self._addressed or isinstance(symbol.type, Array | Record)

    def is_steady(self, symbol: n.Symbol) -> bool:
        """Whether a variable keeps its value through each run of any inner scope, as a counted loop's counter does."""
        return symbol in self._counters or not self.is_modified(symbol)

    def value_of(self, symbol: n.Symbol) -> n.Expr | None:
        """The initialiser of a plain variable that has no other value."""
        if symbol.storage is not n.Storage.LOCAL or self.is_modified(symbol):
            return None
        return self._inits.get(symbol) or (self._around.value_of(symbol) if self._around else None)


def _may_be_entered_midway(node: n.Node) -> bool:
    """Whether a node lets control jump into the middle of a branch or a loop."""
    if isinstance(node, n.Switch):
        return not set(walk.cases_in(node.body)) <= set(node.body)
    return isinstance(node, n.Label)


def _header(loop: n.Loop) -> Counted | None:
    """The header of a loop that looks counted. The caller checks that nothing else writes the counter."""
    match loop.init, loop.condition, loop.step:
        case (
            (n.Declare(symbol=counter, init=n.Expr() as start),),
            n.Binary(op="<" | "<=" | ">" | ">=" as op, left=n.Variable() as tested, right=bound),
            n.Increment(target=n.Variable() as stepped)
            | n.Assign(target=n.Variable() as stepped, op="+" | "-") as step,
        ) if tested.symbol is stepped.symbol is counter:
            amount = step.source.value if isinstance(step, n.Assign) else 1
            if not (isinstance(amount, int) and start.type.is_integer and bound.type.is_integer):
                return None
            header = Counted(counter, start, op, bound, amount if step.op[0] == "+" else -amount)
            towards_bound = header.step > 0 if op[0] == "<" else header.step < 0
            return header if towards_bound and _is_exact(header) else None
    return None


def _is_exact(header: Counted) -> bool:
    """Whether a counter takes the values that it would in exact arithmetic."""
    type, values = header.counter.type, header.values
    if not isinstance(type, Scalar) or not type.is_integer:
        return False
    if values is not None:
        ends = min(values.start, values.stop + values.step), max(values.start, values.stop + values.step)
        if ranges.within(ends, (0, type.most)):
            return True
    fits = ranges.within(ranges.of(header.start), ranges.of_type(type))
    return fits and type in (INT, LONG) and promoted(header.bound.type) in (INT, LONG)
