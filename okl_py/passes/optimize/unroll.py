"""Asks for short constant loops to be unrolled. A pragma changes no result.

A private array can live in registers only if every subscript is a constant, so loops that index one always are: the
backends' compilers unroll small loops by themselves, but not the large ones in which this matters most. Unrolling
the others too lets the compiler issue loads earlier, at a cost in registers.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from okl_py.analysis.definitions import Counted
from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.optimize.step import Step, TunedStep
from okl_py.plan import Remark, Variant
from okl_py.tree import nodes as n
from okl_py.tree import places, walk
from okl_py.tree.types import Array

MOST_TRIPS = 32
BUDGET = 40_000
"""Tree nodes that a loop may grow to, with the constant loops inside it unrolled as well."""


class Unroll(Step[tuple[n.Loop, ...]]):
    name = "unroll"

    def candidates(self) -> Sequence[tuple[n.Loop, ...]]:
        self.require_threads()
        loops = _Loops(self.site, MOST_TRIPS)
        chosen = tuple(loop for loop in loops.short() if loops.indexes_private_array(loop)) if loops.arrays else ()
        if not chosen:
            raise Declined("no short constant loop indexes a private array")
        return [chosen]

    def check(self, setting: tuple[n.Loop, ...]) -> None:
        pass

    def rewrite(self, setting: tuple[n.Loop, ...]) -> tuple[Variant, Remark]:
        spans = tuple(loop.span for loop in setting)
        remark = Remark(self.name, True, "short constant loops, so that private arrays can be registers", spans)
        return self.site.with_body(*_with_pragma(self.site.variant.body, setting, "unroll")), remark


class UnrollShortLoops(TunedStep[int]):
    """The setting is the most trips that a loop may have."""

    name = "unroll_trips"
    off = 1

    def wanted(self) -> int | None:
        return self.site.options.unroll_trips or None

    def choices(self) -> Sequence[int]:
        return 1, 64

    def check(self, setting: int) -> None:
        loops = _Loops(self.site, setting)
        if not (chosen := loops.without_barriers()):
            raise Declined(f"no other constant loop without a barrier has up to {setting} trips")
        if self.wanted() is None and sum(map(loops.size, chosen)) > BUDGET:
            raise Declined("the code would crowd the instruction cache")

    def rewrite(self, setting: int) -> tuple[Variant, Remark]:
        chosen = _Loops(self.site, setting).without_barriers()
        remark = Remark(self.name, True, f"constant loops of up to {setting} trips are unrolled")
        return self.site.with_body(*_with_pragma(self.site.variant.body, chosen, "unroll")), remark


def rolled(site: Site, body: n.Body) -> n.Body:
    """Some of a nest's statements, as code that seldom runs: it had better be small, and take few registers."""
    loops = _Loops(site, MOST_TRIPS)
    counted = [s for s in walk.statements(body) if isinstance(s, n.Loop) and s in loops.counted]
    return _with_pragma(body, (loop for loop in counted if not loops.indexes_private_array(loop)), "unroll 1")


def _with_pragma(body: n.Body, loops: Iterable[n.Loop], pragma: str) -> n.Body:
    def visit(statement: n.Stmt) -> n.Body:
        new = walk.map_bodies(statement, lambda inner: walk.flat_map(inner, visit))
        return (replace(new, pragmas=(pragma,)) if isinstance(new, n.Loop) and statement in chosen else new,)

    chosen = set(loops)
    return walk.flat_map(body, visit)


class _Loops:
    def __init__(self, site: Site, most_trips: int) -> None:
        self._site, self._most_trips = site, most_trips
        declared = [s.symbol for s in walk.statements(site.variant.body) if isinstance(s, n.Declare)]
        self.arrays = {s for s in declared if isinstance(s.type, Array) and s.storage is not n.Storage.SHARED}

    @cached_property
    def counted(self) -> dict[n.Loop, Counted]:
        return self._site.facts.definitions.counted

    def short(self) -> list[n.Loop]:
        """The constant loops that have no pragma yet, and would not grow too large."""
        return [
            loop for loop in self.counted if not loop.pragmas and self._trips(loop) > 1 and self.size(loop) <= BUDGET
        ]

    def without_barriers(self) -> list[n.Loop]:
        """A loop around whole phases has nothing to overlap."""
        return [loop for loop in self.short() if not walk.holds_barrier(loop)]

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

    def _trips(self, statement: n.Stmt) -> int:
        """Those of a short loop whose header is constant. Any other statement counts once."""
        header = self.counted.get(statement) if isinstance(statement, n.Loop) else None
        values = header.values if header else None
        return 1 if values is None or values[self._most_trips :] else len(values)

    def size(self, statement: n.Stmt) -> int:
        size = sum(1 for _ in walk.walk(*walk.expressions(statement)))
        size += sum([self.size(inner) for inner in walk.substatements(statement)])
        return size * self._trips(statement)
