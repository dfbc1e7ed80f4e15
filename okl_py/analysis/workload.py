"""Counts what one tile asks of a GPU: instructions, passes through the banks, bytes, and waits for memory.

These are estimates for a cost model. No result depends on them.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from okl_py.analysis.addresses import Addresses
from okl_py.analysis.bounds import Bounds
from okl_py.analysis.facts import Facts
from okl_py.analysis.points_to import Frame
from okl_py.analysis.sizes import shared_layout
from okl_py.analysis.uniformity import Varies
from okl_py.machine.architecture import WARP
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import DOUBLE, Scalar, Space

_BANKS, _BANK_BYTES, WIDE_BYTES = 32, 4, 16
_UNKNOWN_TRIPS, DEEPEST_CALL = 16, 3
MOST_RUNS = 2**60
"""Counts stop here, so that no power of one overflows."""
_LONG_OPERATION = 12
"""Instructions for a division, a root or the like."""
_ANY_TILE = Varies.IN_GRID.value

Shape = tuple[int, ...]


class Who(NamedTuple):
    """Who does some work."""

    positions: Shape
    """How many along each axis of the block."""
    differs: int
    """The axes of the grid along which neighbouring tiles cannot share it, as in `Varies`."""


@dataclass
class Work:
    """Of one thread."""

    doubles: float = 0
    floats: float = 0
    """Arithmetic instructions, in double and in single precision."""
    others: float = 0
    """All instructions but the `doubles`. Those for addresses mostly fold away, and are not counted."""
    code: float = 0
    """Instructions in its code, if every constant loop is unrolled."""
    global_passes: float = 0
    shared_passes: float = 0
    """How often its warp goes through the banks of the first-level cache, for global and for `@shared` memory."""
    loads: float = 0
    """From global memory."""
    shared_loads: float = 0
    bytes: float = 0
    """Its share of those that no other tile touches."""
    scattered_bytes: float = 0
    """Those of them whose addresses follow no pattern that we see, and which the tiles nearby may share in a cache."""


@dataclass
class Workload:
    block: Shape
    work: dict[Who, Work] = field(default_factory=lambda: defaultdict(Work))
    barriers: float = 0
    shared_bytes: Counter[int] = field(default_factory=Counter)
    """By the axes of the grid along which their contents differ."""
    kept_words: int = 0
    """The most words of floating-point variables that a thread has in scope at once."""


class _Place(NamedTuple):
    frame: Frame
    loops: tuple[tuple[int, frozenset[n.Symbol]], ...] = ()
    """The trips of each ordinary loop inside the innermost `@inner` one, and the variables that change in it."""
    weight: float = 1
    """How often all those loops are reached."""
    differs: int = 0
    positions: Shape | None = None
    """Inside a helper, those of the call."""
    depth: int = 0
    rolled: int = 1
    """The part of `runs` that is due to loops that cannot be unrolled."""

    @property
    def runs(self) -> float:
        return self.weight * math.prod(trips for trips, _ in self.loops)


def workload(facts: Facts, block: Shape, left_out: Container[n.Stmt] = ()) -> Workload:
    counter = _Counter(facts, block, left_out)
    counter.body(facts.body, _Place(facts.frame), set())
    for symbol in shared_layout(facts.body)[0]:
        counter.result.shared_bytes[facts.uniformity.of(symbol) & _ANY_TILE] += symbol.type.size
    counter.result.kept_words = _kept_words(facts.body, 0)
    return counter.result


def _kept_words(body: n.Body, depth: int) -> int:
    own = most = 0
    for statement in body:
        if isinstance(statement, n.Declare) and statement.symbol.storage is not n.Storage.SHARED:
            own += 0 if statement.symbol.type.is_integer else statement.symbol.type.size // _BANK_BYTES
        calls = [node for node in walk.walk(*walk.expressions(statement)) if isinstance(node, n.Call)]
        helpers = [_kept_words(call.function.body or (), depth + 1) for call in calls if depth < DEEPEST_CALL]
        most = max(most, own + max([_kept_words(walk.substatements(statement), depth), *helpers]))
    return most


def trips(frame: Frame, loop: n.Loop) -> int:
    """A loop that starts at some position and has a constant end is taken to start at zero."""
    header = frame.definitions.counted.get(loop)
    if header and header.values is not None:
        return len(header.values[: 2**20])
    if header and header.op == "<" and header.step > 1 and header.bound.value is not None:
        return max(-(-int(header.bound.value) // header.step), 1)
    return _UNKNOWN_TRIPS


@cache
def bank_passes(steps: Shape, block: Shape, size: int) -> float:
    """For a warp's access to `size` bytes, which lie `steps` bytes apart along each axis. The worse of two warps."""
    x, y, z = block
    threads = [(at % x, at // x % y, at // (x * y)) for at in range(min(x * y * z, 2 * WARP))]
    offsets = [sum(map(int.__mul__, steps, thread)) // _BANK_BYTES for thread in threads]
    warps = [offsets[at : at + WARP] for at in range(0, len(offsets), WARP)]
    words = [{offset + part for offset in warp for part in range(-(-size // _BANK_BYTES))} for warp in warps]
    return max(max(Counter(word % _BANKS for word in each).values()) for each in words)


class _Counter:
    def __init__(self, facts: Facts, block: Shape, left_out: Container[n.Stmt]) -> None:
        self._left_out = left_out
        self._facts, self._bounds = facts, Bounds(facts, [build.literal(size) for size in block])
        self._addresses = Addresses(self._bounds.algebra, facts.host.symbols)
        self.result = Workload(block)

    def body(self, body: Sequence[n.Stmt], place: _Place, loaded: set[Hashable]) -> None:
        """`loaded` has what the compiler would still hold in registers."""
        for statement in (statement for statement in body if statement not in self._left_out):
            varies = Varies.ALWAYS if place.depth else self._facts.uniformity.of(statement)
            match statement:
                case n.Barrier():
                    self.result.barriers += place.runs
                case n.ParallelLoop():
                    self.body(statement.body, place._replace(loops=(), weight=place.runs), set())
                case n.Loop():
                    changing = frozenset(walk.declared_in([statement]) | walk.symbols_in(*statement.init).keys())
                    count = min(trips(place.frame, statement), math.ceil(MOST_RUNS / max(place.runs, 1)))
                    loops = *place.loops, (count, changing)
                    header = place.frame.definitions.counted.get(statement)
                    rolled = place.rolled * (1 if header and header.values is not None else count)
                    inside = place._replace(loops=loops, differs=place.differs | varies, rolled=rolled)
                    self.body(statement.body, inside, loaded)
                case n.If():
                    self._expressions(statement, place, loaded)
                    by_data = varies & Varies.WITH_MEMORY and not walk.holds_parallel_loop(statement)
                    inside = place._replace(weight=place.weight / 2) if by_data or statement.otherwise else place
                    self.body(statement.body + statement.otherwise, inside, loaded)
                case _:
                    self._expressions(statement, place, loaded)
                    self.body(walk.substatements(statement), place, loaded)

    def _positions(self, statement: n.Stmt) -> Shape:
        known = self._bounds.at(statement)
        ranges = (self._bounds.of_term(position, known) for position in self._bounds.positions)
        return tuple(
            max(min(high - low + 1, size), 0) for (low, high), size in zip(ranges, self.result.block, strict=True)
        )

    def _expressions(self, statement: n.Stmt, place: _Place, loaded: set[Hashable]) -> None:
        if not (nodes := list(walk.walk(*walk.expressions(statement)))):
            return
        positions = place.positions or self._positions(statement)
        differs = _ANY_TILE if place.depth else (self._facts.uniformity.of(statement) | place.differs) & _ANY_TILE
        doubles, floats = _arithmetic(nodes)
        work = self.result.work[Who(positions, differs)]
        work.doubles += doubles * place.runs
        work.floats += floats * place.runs
        work.others += floats * place.runs
        work.code += (doubles + floats) * place.runs / place.rolled
        for cell, writes, at in place.frame.accesses(statement):
            if cell.is_memory and isinstance(at, n.Index | n.Member | n.Dereference):
                self._access(at, cell.space, writes, positions, place, loaded)
        for call in (node for node in nodes if isinstance(node, n.Call)) if place.depth < DEEPEST_CALL else ():
            if callee := place.frame.callees.get(call):
                inside = _Place(
                    callee, weight=place.runs, positions=positions, depth=place.depth + 1, rolled=place.rolled
                )
                self.body(callee.body, inside, set())

    def _access(
        self, at: n.Expr, space: Space, writes: bool, positions: Shape, place: _Place, loaded: set[Hashable]
    ) -> None:
        size, address = at.type.size, None if place.depth else self._addresses.of(at)
        runs, passes, threads_per_byte = place.runs, -(-size * WARP // (_BANKS * _BANK_BYTES)) * 1.0, 1
        differs = _ANY_TILE if place.depth or (writes and space is Space.GLOBAL) else self._differs(at, place)
        is_regular = False
        if address:
            offset = address.offset
            if (key := (address.base, offset.key, offset.constant, writes)) in loaded:
                return
            loaded.add(key)
            symbols = {symbol for term in offset.terms for symbol in term.symbols}
            runs = place.weight * math.prod(count for count, changing in place.loops if changing & symbols)
            steps = tuple(offset.terms.get(position, 0) for position in self._bounds.positions)
            rest = offset.without(*self._bounds.positions)
            is_common = not any(self._facts.uniformity.of(s) & Varies.IN_BLOCK for t in rest.terms for s in t.symbols)
            if is_regular := is_common or steps[0] != 0:
                passes = bank_passes(steps, self.result.block, size)
            if is_common:
                threads_per_byte = math.prod(count for count, step in zip(positions, steps, strict=True) if not step)
                if space is Space.SHARED and passes == 1 and size in rest.terms.values() and not writes:
                    passes = max(size / WIDE_BYTES, 0.5)
        work = self.result.work[Who(positions, differs)]
        work.others += runs
        work.code += runs / place.rolled
        if space is Space.SHARED:
            work.shared_passes += runs * passes
            work.shared_loads += 0 if writes else runs
            return
        work.global_passes += runs * passes
        work.loads += 0 if writes else runs
        work.bytes += runs * size / max(threads_per_byte, 1) if differs else 0
        work.scattered_bytes += runs * size if differs and not is_regular else 0

    def _differs(self, at: n.Expr, place: _Place) -> int:
        return (self._facts.uniformity.of_expression(at) | place.differs) & _ANY_TILE


def _arithmetic(nodes: Sequence[n.Node]) -> tuple[float, float]:
    """Floating-point instructions, in double precision and not. A product that is added to is one with its sum."""
    counts = {True: 0.0, False: 0.0}
    for node in nodes:
        if isinstance(node, n.Binary | n.Assign | n.Builtin) and isinstance(node.type, Scalar):
            if node.type.is_integer or node.value is not None:
                continue
            op = node.name if isinstance(node, n.Builtin) else node.op
            operands = walk.children(node)
            is_fused = op in ("+", "-") and any(isinstance(each, n.Binary) and each.op == "*" for each in operands)
            is_short = op in ("+", "-", "*", "fabs", "min", "max", "fma")
            counts[node.type is DOUBLE] += 0 if is_fused or not op else 1 if is_short else _LONG_OPERATION
    return counts[True], counts[False]
