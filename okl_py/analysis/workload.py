"""Counts what one tile asks of a GPU: instructions, bytes, and transactions with the banks of the first-level cache.

These are estimates for a cost model. No result depends on them.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from okl_py.analysis.addresses import AddressReader
from okl_py.analysis.bounds import Bounds
from okl_py.analysis.facts import Facts
from okl_py.analysis.linear import Linear, Term
from okl_py.analysis.points_to import Frame
from okl_py.analysis.sizes import shared_layout
from okl_py.analysis.uniformity import Varies
from okl_py.machine.architecture import Architecture
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import DOUBLE, Scalar, Space

REGISTER_BYTES = 4
_UNKNOWN_TRIPS = 16
"""The guess for a loop whose length is not constant."""
DEEPEST_CALL = 3
"""Helpers that are called more deeply than this are not counted."""
MOST_RUNS = 2**60
"""Counts stop here, so that no power of one overflows."""
_LONG_OPERATION_INSTRUCTIONS = 12
"""A division, a root or the like counts as this many instructions."""
_CACHE_LINE_BYTES = 128
_LONG_STRIDE_BYTES = 2**16
"""It stands for any stride that puts each thread's element into a cache line of its own."""
_GRID_AXES = Varies.IN_GRID.value

Shape = tuple[int, ...]


class ThreadSet(NamedTuple):
    """The threads of a block that do some work, and whether the next tile's would do the very same."""

    positions: Shape
    """How many threads there are along each axis of the block."""
    differs: int
    """The axes of the grid along which neighbouring tiles cannot share the work, as in `Varies`."""


@dataclass
class Work:
    """What one thread of a `ThreadSet` does for one tile."""

    doubles: float = 0
    """Arithmetic instructions in double precision."""
    floats: float = 0
    """Arithmetic instructions in single precision."""
    others: float = 0
    """All instructions but the `doubles`. Those for addresses mostly fold away, and are not counted."""
    code: float = 0
    """Instructions in its code, if every constant loop is unrolled."""
    global_transactions: float = 0
    """The transactions of the thread's warp for global memory."""
    shared_transactions: float = 0
    """The transactions of the thread's warp for `@shared` memory."""
    loads: float = 0
    """Loads from global memory."""
    shared_loads: float = 0
    bytes: float = 0
    """The thread's share of the global bytes that no other tile touches."""
    scattered_bytes: float = 0
    """The part of `bytes` whose addresses follow no pattern that we see. Tiles nearby may share these in a cache."""


@dataclass
class Workload:
    """What one block does for one tile."""

    block: Shape
    work: dict[ThreadSet, Work] = field(default_factory=lambda: defaultdict(Work))
    barriers: float = 0
    shared_bytes: Counter[int] = field(default_factory=Counter)
    """The bytes of `@shared` memory, by the axes of the grid along which their contents differ."""
    kept_words: int = 0
    """The most words of floating-point variables that a thread has in scope at once."""


class _Frequency(NamedTuple):
    """How often the statement that is being counted runs, and in which function it stands."""

    frame: Frame
    loops: tuple[tuple[int, frozenset[n.Symbol]], ...] = ()
    """The trips of each ordinary loop inside the innermost `@inner` one, and the variables that change in it."""
    weight: float = 1
    """How often all those loops are reached."""
    differs: int = 0
    """How the loops around the statement vary, as in `Varies`."""
    positions: Shape | None = None
    """Inside a helper, how many positions make the call along each axis."""
    depth: int = 0
    """How many calls lead here from the nest."""
    rolled: int = 1
    """The part of `runs` that is due to loops that cannot be unrolled."""

    @property
    def runs(self) -> float:
        """How often one thread runs the statement for one tile."""
        return self.weight * math.prod(trips for trips, _ in self.loops)


def workload(machine: Architecture, facts: Facts, block: Shape, left_out: Container[n.Stmt] = ()) -> Workload:
    """Counts the work of a nest with a constant block, except for the statements that are `left_out`."""
    counter = _WorkCounter(machine, facts, block, left_out)
    counter.body(facts.body, _Frequency(facts.frame), set())
    for symbol in shared_layout(facts.body)[0]:
        counter.result.shared_bytes[facts.uniformity.of(symbol) & _GRID_AXES] += symbol.type.size
    counter.result.kept_words = _kept_words(facts.body, 0)
    return counter.result


def _kept_words(body: n.Body, depth: int) -> int:
    """The most words of floating-point variables that are in scope at once. `depth` counts the calls so far."""
    own = most = 0
    for statement in body:
        if isinstance(statement, n.Declare) and statement.symbol.storage is not n.Storage.SHARED:
            own += 0 if statement.symbol.type.is_integer else statement.symbol.type.size // REGISTER_BYTES
        calls = [node for node in walk.walk(*walk.expressions(statement)) if isinstance(node, n.Call)]
        helpers = [_kept_words(call.function.body or (), depth + 1) for call in calls if depth < DEEPEST_CALL]
        most = max(most, own + max([_kept_words(walk.substatements(statement), depth), *helpers]))
    return most


def trips(frame: Frame, loop: n.Loop) -> int:
    """A guess at the trips of a loop. One that starts at some position and has a constant end counts from zero."""
    header = frame.definitions.counted.get(loop)
    if header and header.values is not None:
        return len(header.values[: 2**20])
    if header and header.op == "<" and header.step > 1 and header.bound.value is not None:
        return max(-(-int(header.bound.value) // header.step), 1)
    return _UNKNOWN_TRIPS


@cache
def bank_transactions(machine: Architecture, steps: Shape, block: Shape, size: int) -> float:
    """How many transactions one warp's access takes, for the worse of a block's first two warps.

    Each thread touches `size` bytes. Neighbours along each axis of the block are `steps` bytes apart.
    """
    (x, y, z), width, banks = block, machine.warp_threads, machine.banks
    threads = [(at % x, at // x % y, at // (x * y)) for at in range(min(x * y * z, 2 * width))]
    offsets = [sum(map(int.__mul__, steps, thread)) // banks.word_bytes for thread in threads]
    warps = [offsets[at : at + width] for at in range(0, len(offsets), width)]
    words = [{offset + part for offset in warp for part in range(-(-size // banks.word_bytes))} for warp in warps]
    return max(max(Counter(word % banks.number for word in each).values()) for each in words)


class _WorkCounter:
    """Walks a nest and its helpers, and adds the work of each statement to `result`."""

    def __init__(self, machine: Architecture, facts: Facts, block: Shape, left_out: Container[n.Stmt]) -> None:
        self._machine, self._left_out = machine, left_out
        self._facts, self._bounds = facts, Bounds(facts, [build.literal(size) for size in block])
        self._addresses = AddressReader(self._bounds.algebra, facts.host.symbols)
        self.result = Workload(block)

    def body(self, body: Sequence[n.Stmt], where: _Frequency, loaded: set[Hashable]) -> None:
        """Counts some statements. `loaded` has the addresses whose values would still be held in registers."""
        for statement in (statement for statement in body if statement not in self._left_out):
            varies = Varies.ALWAYS if where.depth else self._facts.uniformity.of(statement)
            match statement:
                case n.Barrier():
                    self.result.barriers += where.runs
                case n.ParallelLoop():
                    self.body(statement.body, where._replace(loops=(), weight=where.runs), set())
                case n.Loop():
                    changing = frozenset(walk.declared_in([statement]) | walk.symbols_in(*statement.init).keys())
                    count = min(trips(where.frame, statement), math.ceil(MOST_RUNS / max(where.runs, 1)))
                    loops = *where.loops, (count, changing)
                    header = where.frame.definitions.counted.get(statement)
                    rolled = where.rolled * (1 if header and header.values is not None else count)
                    inside = where._replace(loops=loops, differs=where.differs | varies, rolled=rolled)
                    self.body(statement.body, inside, loaded)
                case n.If() if (
                    statement.otherwise and not where.depth and self._fails_only_at_the_end(statement.condition)
                ):
                    self._expressions(statement, where, loaded)
                    self.body(statement.body, where, loaded)
                case n.If():
                    self._expressions(statement, where, loaded)
                    by_data = varies & Varies.WITH_MEMORY and not walk.holds_parallel_loop(statement)
                    inside = where._replace(weight=where.weight / 2) if by_data or statement.otherwise else where
                    self.body(statement.body + statement.otherwise, inside, loaded)
                case _:
                    self._expressions(statement, where, loaded)
                    self.body(walk.substatements(statement), where, loaded)

    def _fails_only_at_the_end(self, test: n.Expr) -> bool:
        """Whether a test is like `first + 7 < n`, which we take to hold for all but the last blocks."""
        if not (isinstance(test, n.Binary) and test.op == "<" and test.right.value is None):
            return False
        left, right = map(self._facts.uniformity.of_expression, (test.left, test.right))
        return bool(left) and not left & ~Varies.IN_GRID and not right

    def _positions(self, statement: n.Stmt) -> Shape:
        """How many positions reach a statement, along each axis."""
        known = self._bounds.at(statement)
        ranges = (self._bounds.of_term(position, known) for position in self._bounds.positions)
        return tuple(
            max(min(high - low + 1, size), 0) for (low, high), size in zip(ranges, self.result.block, strict=True)
        )

    def _expressions(self, statement: n.Stmt, where: _Frequency, loaded: set[Hashable]) -> None:
        if not (nodes := list(walk.walk(*walk.expressions(statement)))):
            return
        positions = where.positions or self._positions(statement)
        differs = _GRID_AXES if where.depth else (self._facts.uniformity.of(statement) | where.differs) & _GRID_AXES
        doubles, floats = _arithmetic(nodes)
        work = self.result.work[ThreadSet(positions, differs)]
        work.doubles += doubles * where.runs
        work.floats += floats * where.runs
        work.others += floats * where.runs
        work.code += (doubles + floats) * where.runs / where.rolled
        for cell, writes, at in where.frame.accesses(statement):
            if cell.is_memory and isinstance(at, n.Index | n.Member | n.Dereference):
                self._access(at, cell.space, writes, positions, where, loaded)
        for call in (node for node in nodes if isinstance(node, n.Call)) if where.depth < DEEPEST_CALL else ():
            if callee := where.frame.callees.get(call):
                inside = _Frequency(
                    callee, weight=where.runs, positions=positions, depth=where.depth + 1, rolled=where.rolled
                )
                self.body(callee.body, inside, set())

    def _access(
        self, at: n.Expr, space: Space, writes: bool, positions: Shape, where: _Frequency, loaded: set[Hashable]
    ) -> None:
        """Counts one load or store. It is repeated only in the loops that change its address."""
        size, address = at.type.size, None if where.depth else self._addresses.of(at)
        banks, warp_bytes = self._machine.banks, size * self._machine.warp_threads
        runs, threads_per_byte = where.runs, 1
        transactions = float(-(-warp_bytes // (banks.number * banks.word_bytes)))
        differs = _GRID_AXES if where.depth or (writes and space is Space.GLOBAL) else self._differs(at, where)
        is_regular = False
        if address:
            offset = address.offset
            if (key := (address.base, offset.key, offset.constant, writes)) in loaded:
                return
            loaded.add(key)
            symbols = {symbol for term in offset.terms for symbol in term.symbols}
            runs = where.weight * math.prod(count for count, changing in where.loops if changing & symbols)
            steps, rest = self._steps(offset, space)
            is_common = not any(map(self._varies_in_block, rest.terms))
            if is_regular := is_common or steps[0] != 0:
                transactions = bank_transactions(self._machine, steps, self.result.block, size)
            if space is Space.GLOBAL and abs(steps[0]) >= _CACHE_LINE_BYTES:  # A transaction serves only one line.
                transactions = max(transactions, min(positions[0], self._machine.warp_threads))
            if is_common:
                threads_per_byte = math.prod(count for count, step in zip(positions, steps, strict=True) if not step)
                if space is Space.SHARED and transactions == 1 and size in rest.terms.values() and not writes:
                    transactions = max(size / banks.widest_access_bytes, 0.5)
        work = self.result.work[ThreadSet(positions, differs)]
        work.others += runs
        work.code += runs / where.rolled
        if space is Space.SHARED:
            work.shared_transactions += runs * transactions
            work.shared_loads += 0 if writes else runs
            return
        work.global_transactions += runs * transactions
        work.loads += 0 if writes else runs
        work.bytes += runs * size / max(threads_per_byte, 1) if differs else 0
        work.scattered_bytes += runs * size if differs and not is_regular else 0

    def _steps(self, offset: Linear, space: Space) -> tuple[Shape, Linear]:
        """The bytes between neighbouring threads along each axis, and the part of an offset that those leave out.

        In global memory a stride that is known only at the launch, as in `x[n * t]`, is taken to be a long one.
        """
        positions = self._bounds.positions
        steps, rest = [offset.terms.get(position, 0) for position in positions], offset.without(*positions)
        for term in list(rest.terms) if space is Space.GLOBAL else ():
            varying = list(filter(self._varies_in_block, term.factors))
            if len(varying) == 1 and varying[0] in positions:
                axis = positions.index(varying[0])
                steps[axis], rest = _LONG_STRIDE_BYTES ** (axis + 1), rest.without(term)
        return tuple(steps), rest

    def _varies_in_block(self, term: Term) -> bool:
        if any(position.symbols <= term.symbols for position in self._bounds.positions):
            return True
        return any(self._facts.uniformity.of(symbol) & Varies.IN_BLOCK for symbol in term.symbols)

    def _differs(self, at: n.Expr, where: _Frequency) -> int:
        """The axes of the grid along which the address of an access differs."""
        return (self._facts.uniformity.of_expression(at) | where.differs) & _GRID_AXES


def _arithmetic(nodes: Sequence[n.Node]) -> tuple[float, float]:
    """Counts the floating-point instructions in double precision, and the others. A multiply-add is one."""
    counts = {True: 0.0, False: 0.0}
    for node in nodes:
        if isinstance(node, n.Binary | n.Assign | n.Builtin) and isinstance(node.type, Scalar):
            if node.type.is_integer or node.value is not None:
                continue
            op = node.name if isinstance(node, n.Builtin) else node.op
            is_short = op in ("+", "-", "*", "fabs", "min", "max", "fma", "multiply_add")
            counts[node.type is DOUBLE] += 0 if not op else 1 if is_short else _LONG_OPERATION_INSTRUCTIONS
    return counts[True], counts[False]
