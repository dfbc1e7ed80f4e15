"""What the two kinds of staging share: the copy that a block makes together, and the phases around it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from okl_py.analysis.formulas import resolved
from okl_py.diagnostics import NOWHERE
from okl_py.passes.steps.retiling.accesses import Accesses
from okl_py.passes.steps.retiling.shares import Share
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, INT, Array, Type


class Side(NamedTuple):
    """One direction of a rectangle that is staged."""

    variable: n.Symbol
    """The coordinate or the counter that runs along it."""
    start: n.Expr
    length: int
    needed: n.Expr | None
    """How many places from the start on are within the bounds, unless it is known that all are."""

    @classmethod
    def of_tile(cls, share: Share, length: int) -> Side:
        return cls(
            share.coordinate, share.tile_start, length, share.end and build.subtract(share.end, share.tile_start)
        )


class Block(NamedTuple):
    """The threads that copy together."""

    thread: n.Expr
    """The number of the current one."""
    size: int
    shares: Sequence[Share]


class Sweep:
    """Deals the places of a rectangle to a block's threads. Up to `most_lanes` neighbouring threads go `along` it."""

    def __init__(self, block: Block, along: Side, across: Side, most_lanes: int) -> None:
        lanes = math.gcd(along.length, block.size)
        lanes = math.gcd(lanes, most_lanes) if lanes > most_lanes else lanes
        self._block, self._sides, self._gaps = block, (along, across), (lanes, block.size // lanes)
        self._places = n.Symbol("column", INT, CONST), n.Symbol("row", INT, CONST)
        self._turns = [n.Symbol(f"{place.name}_turn", INT) for place in self._places]
        self.own = {
            side.variable: build.binary(op, block.thread, build.literal(lanes))
            for side, op in zip(self._sides, "%/", strict=True)
        }
        """How far the thread's first place is from the start of each side, by the side's variable."""
        self.place = {side.variable: build.variable(at) for side, at in zip(self._sides, self._places, strict=True)}
        """Likewise for the current place."""
        self.past_own = {
            side.variable: build.multiply(build.literal(gap), build.variable(turn)) if side.length > gap else build.ZERO
            for side, gap, turn in zip(self._sides, self._gaps, self._turns, strict=True)
        }
        """The difference of those two."""

    def each(self, copy: n.Stmt) -> n.Body:
        """Runs a statement for each of the thread's places that is within the bounds."""
        values = {share.coordinate: share.tile_start for share in self._block.shares}
        values |= {side.variable: build.add(side.start, self.place[side.variable]) for side in self._sides}
        used = walk.symbols_in(copy)
        body = *(n.Declare(NOWHERE, s, value, final=True) for s, value in values.items() if s in used), copy
        tests = [build.binary("<", self.place[side.variable], side.needed) for side in self._sides if side.needed]
        if (across := self._sides[1]).length % self._gaps[1]:
            tests.append(build.binary("<", self.place[across.variable], build.literal(across.length)))
        loops = build.when(build.all_of(*tests), body)
        for side, gap, place, turn in zip(self._sides, self._gaps, self._places, self._turns, strict=True):
            loops = n.Declare(NOWHERE, place, build.add(self.own[side.variable], self.past_own[side.variable])), *loops
            if side.length > gap:
                loops = (build.counted(turn, build.literal(-(-side.length // gap)), loops, NOWHERE, "unroll"),)
        return loops if isinstance(loops[0], n.Loop) else (n.Block(NOWHERE, loops),)


def shared_array(name: str, element: Type, *lengths: int, alignment: int = 0) -> n.Symbol:
    for length in reversed(lengths):
        element = Array(element, length)
    return n.Symbol(f"{name}_staged", element, storage=n.Storage.SHARED, alignment=alignment)


def barrier() -> n.Stmt:
    """Every thread of a retiled block runs its `@inner` loops, so a barrier may stand inside them."""
    return n.Barrier(NOWHERE)


def for_any_thread(accesses: Accesses, place: n.Expr, *counters: n.Symbol) -> n.Expr | None:
    """A regular place as another thread can spell it: by the coordinates, some counters and the host's values.

    A sweep goes on past a diagonal edge, so it cannot take a place that moves with both of the edge's coordinates.
    """
    place = resolved(accesses.facts, place)
    coordinates = (each.symbol for each in accesses.space.coordinates)
    known = {*accesses.facts.host.symbols, *counters, *accesses.outer_counters, *coordinates}
    used, edge = walk.symbols_in(place).keys(), accesses.space.diagonal
    return place if used <= known and not (edge and edge.signs.keys() <= used) else None


def by_address(accesses: Accesses, places: Sequence[n.Expr]) -> list[list[n.Expr]]:
    """Regular places, with those that are one and the same together."""
    groups: dict[object, list[n.Expr]] = {}
    for place in places:
        address = accesses.address(place)
        assert address
        groups.setdefault((address.base, address.offset.key, address.offset.modulus, place.type), []).append(place)
    return list(groups.values())


def name_of(accesses: Accesses, place: n.Expr) -> str:
    address = accesses.address(place)
    assert address
    return address.base.name
