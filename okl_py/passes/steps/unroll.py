"""Asks for short constant loops to be unrolled.

    for (int k = 0; k < 8; ++k) r[k] = u[id + 64 * k];

becomes

    #pragma unroll
    for (int k = 0; k < 8; ++k) r[k] = u[id + 64 * k];

It is legal since a pragma changes no result.

A private array can live in registers only if every subscript is a constant, so loops that index one always are: the
backends' compilers unroll small loops by themselves, but not the large ones in which this matters most. Unrolling
the others too lets the compiler issue loads earlier, at a cost in registers.

AMD's compiler is the exception. It favours loops over private arrays by itself, and a pragma that takes it further
can cost thousands of spills. There both kinds of loop are left to a contest, which sees the spills and the time.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from okl_py.analysis.definitions import Counted, Definitions
from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.steps.effect import Effect, Estimates
from okl_py.passes.steps.step import Concern, SearchedStep, Step
from okl_py.plan import Remark, Variant
from okl_py.tree import build, intrinsics, places, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Array

_MOST_TRIPS = 32
_MOST_NODES = 40_000
"""Tree nodes that a loop may grow to, with its helpers inlined and the loops inside it unrolled as well."""
_NODES_PER_INSTRUCTION = 8
_INSTRUCTIONS_OF_A_DIVISION = 8


class Unroll(Step[tuple[n.Loop, ...]]):
    """Unrolls, in every variant, the loops that index a private array. The setting is those loops."""

    name = "unroll"

    def candidates(self) -> Sequence[tuple[n.Loop, ...]]:
        self.require_threads()
        if self.site.target.spills_unrolled_arrays:
            raise Declined("it may cause spills on this target, so it is left to 'unroll_trips'")
        loops = _Loops(self.site, _MOST_TRIPS)
        chosen = tuple(loop for loop in loops.short() if loops.indexes_private_array(loop)) if loops.arrays else ()
        if not chosen:
            raise Declined("no short constant loop indexes a private array")
        return [chosen]

    def check(self, setting: tuple[n.Loop, ...]) -> None:
        pass

    def rewrite(self, setting: tuple[n.Loop, ...]) -> tuple[Variant, Remark]:
        spans = tuple(loop.span for loop in setting)
        remark = Remark(self.name, True, "short loops are unrolled, so that private arrays can be registers", spans)
        return self.site.with_body(*_with_pragma(self.site.variant.body, setting, "unroll")), remark


class UnrollShortLoops(SearchedStep[int]):
    """Unrolls the other constant loops too. The setting is the most trips that such a loop may have."""

    name = "unroll_trips"
    off = 1
    concern = Concern.LATENCY
    is_dispensable = True

    def wanted(self) -> int | None:
        return self.site.options.unroll_trips or None

    def choices(self) -> Sequence[int]:
        return 1, 64

    def effect(self, setting: int, before: Effect) -> Effect:
        """The model counts every constant loop as unrolled already."""
        return before

    def worth_weighing(self, settings: Sequence[int], before: Effect, estimates: Estimates) -> Sequence[int]:
        """It pays only with registers to spare. A packed block with no bound gets too few, and products take all."""
        is_starved = before.tiles_side_by_side > 1 and before.copies == 1 and not before.min_blocks
        return settings[:1] if is_starved or before.on_tensor_cores else settings[-1:]

    def check(self, setting: int) -> None:
        loops = _Loops(self.site, setting)
        if not (chosen := loops.worth_unrolling()):
            raise Declined(f"no other constant loop without a barrier has up to {setting} trips")
        if self.wanted() is None and sum(map(loops.size, chosen)) > _MOST_NODES:
            raise Declined("the code would crowd the instruction cache")

    def rewrite(self, setting: int) -> tuple[Variant, Remark]:
        chosen = _Loops(self.site, setting).worth_unrolling()
        remark = Remark(self.name, True, f"constant loops of up to {setting} trips are unrolled")
        return self.site.with_body(*_with_pragma(self.site.variant.body, chosen, "unroll")), remark


def rolled(site: Site, body: n.Body) -> n.Body:
    """Forbids unrolling in some statements that seldom run, so that they stay small and take few registers."""
    loops = _Loops(site, _MOST_TRIPS)
    counted = [s for s in walk.statements(body) if isinstance(s, n.Loop) and s in loops.counted]
    return _with_pragma(body, (loop for loop in counted if not loops.indexes_private_array(loop)), "unroll 1")


def _with_pragma(body: n.Body, loops: Iterable[n.Loop], pragma: str) -> n.Body:
    def visit(statement: n.Stmt) -> n.Body:
        new = walk.map_bodies(statement, lambda inner: walk.flat_map(inner, visit))
        return (replace(new, pragmas=(pragma,)) if isinstance(new, n.Loop) and statement in chosen else new,)

    chosen = set(loops)
    return walk.flat_map(body, visit)


class _Loops:
    """The constant loops of a variant, and how large each would grow."""

    def __init__(self, site: Site, most_trips: int) -> None:
        self._site, self._most_trips = site, most_trips
        declared = [s.symbol for s in walk.statements(site.variant.body) if isinstance(s, n.Declare)]
        self._helper_sizes: dict[n.Function, int] = {}
        self.arrays = {s for s in declared if isinstance(s.type, Array) and s.storage is not n.Storage.SHARED}

    @cached_property
    def counted(self) -> dict[n.Loop, Counted]:
        return self._site.facts.definitions.counted

    def short(self) -> list[n.Loop]:
        """The constant loops that have no pragma yet, and would not grow too large."""
        return [
            loop
            for loop in self.counted
            if not loop.pragmas and self._trips(loop) > 1 and self.size(loop) <= _MOST_NODES
        ]

    def worth_unrolling(self) -> list[n.Loop]:
        """A loop around whole phases has nothing to overlap, so it counts only if `Unroll` has left it to us."""
        takes_arrays = self._site.target.spills_unrolled_arrays
        return [
            loop
            for loop in self.short()
            if not walk.holds_barrier(loop) or (takes_arrays and self.indexes_private_array(loop))
        ]

    def indexes_private_array(self, loop: n.Loop) -> bool:
        derived = {self.counted[loop].counter}
        for node in walk.walk(*loop.body) if self.arrays else ():
            if isinstance(node, n.Declare) and node.symbol.type.is_integer:
                init = self._site.facts.definitions.value_of(node.symbol)
                if init and derived & walk.symbols_in(init).keys():
                    derived.add(node.symbol)
            is_private_element = isinstance(node, n.Index) and places.of(node).variable in self.arrays
            if is_private_element and derived & walk.symbols_in(node).keys():
                return True
        return False

    def _trips(self, loop: n.Loop) -> int:
        """How many trips a short loop with a constant header makes. Any other loop counts as making one."""
        values = self.counted[loop].values
        return 1 if values is None or values[self._most_trips :] else len(values)

    def size(self, loop: n.Loop) -> int:
        return self._size(loop, self._site.facts.definitions, {})

    def _size(self, statement: n.Stmt, definitions: Definitions, counters: Mapping[n.Symbol, range]) -> int:
        """`counters` gives the values of the counter of each unrolled loop around the statement."""
        copies = 1
        if isinstance(statement, n.Loop) and (header := definitions.counted.get(statement)):
            values = _widest(header, counters)
            if values and not values[self._most_trips :]:
                copies, counters = len(values), {**counters, header.counter: values}
        size = sum(map(self._node_size, walk.walk(*walk.expressions(statement))))
        size += sum([self._size(inner, definitions, counters) for inner in walk.substatements(statement)])
        return copies * size

    def _node_size(self, node: n.Node) -> int:
        match node:
            case n.Expr(value=int() | float()):
                return 1
            case n.Call(function=helper):
                if helper not in self._helper_sizes:
                    self._helper_sizes[helper] = 1  # A recursive call is not inlined.
                    body, inside = helper.body or (), Definitions(helper.body or ())
                    self._helper_sizes[helper] += sum([self._size(each, inside, {}) for each in body])
                return self._helper_sizes[helper]
            case n.Builtin() if intrinsics.of(node).cost > 1:
                return _NODES_PER_INSTRUCTION * intrinsics.of(node).cost
            case n.Binary(op="/") | n.Assign(op="/") if node.type.is_float:
                return _NODES_PER_INSTRUCTION * _INSTRUCTIONS_OF_A_DIVISION
        return 1


def _widest(header: Counted, counters: Mapping[n.Symbol, range]) -> range | None:
    """The values of a loop such as `j < i` in its longest run. It becomes constant once `i` is unrolled."""
    used = walk.symbols_in(header.start, header.bound).keys() & counters.keys()
    found = []
    for end in (0, -1):
        at = walk.substituting({each: build.converted(build.literal(counters[each][end]), each.type) for each in used})
        found.append(header._replace(start=walk.rewrite(header.start, at), bound=walk.rewrite(header.bound, at)).values)
    return max(filter(None, found), key=lambda values: len(values[: _MOST_TRIPS**2]), default=None)
