"""What the two kinds of staging share: the copy that a block makes together, and the phases around it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from okl_py.analysis.iteration_space import resolved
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
    is_needed: Callable[[n.Expr], n.Expr]
    """Gives the test that a place, counted from the start, is within the bounds."""

    @classmethod
    def of_tile(cls, share: Share, length: int) -> Side:
        def is_needed(at: n.Expr) -> n.Expr:
            return build.binary("<", at, build.subtract(share.end, share.tile_start)) if share.end else build.ONE

        return cls(share.coordinate, share.tile_start, length, is_needed)


class Block(NamedTuple):
    """The threads that copy together."""

    thread: n.Expr
    """The number of the current one."""
    size: int
    shares: Sequence[Share]

    def over(self, along: Side, across: Side, most_lanes: int, copy: Callable[[n.Expr, n.Expr], n.Stmt]) -> n.Body:
        """Runs `copy` once for each place in a rectangle. Up to `most_lanes` neighbouring threads go `along` it."""
        lanes = math.gcd(along.length, self.size)
        lanes = math.gcd(lanes, most_lanes) if lanes > most_lanes else lanes
        column, row = n.Symbol("column", INT, CONST), n.Symbol("row", INT, CONST)
        sides = (along, column, "%", lanes), (across, row, "/", self.size // lanes)
        body: n.Body = (copy(build.variable(column), build.variable(row)),)
        values = {side.variable: build.add(side.start, build.variable(at)) for side, at, _, _ in sides}
        values = {share.coordinate: share.tile_start for share in self.shares} | values
        used = walk.symbols_in(*body)
        body = *(n.Declare(NOWHERE, s, value, final=True) for s, value in values.items() if s in used), *body
        tests = [side.is_needed(build.variable(at)) for side, at, _, _ in sides]
        if across.length % (self.size // lanes):
            tests.append(build.binary("<", build.variable(row), build.literal(across.length)))
        body = build.when(build.all_of(*tests), body)
        for side, at, op, stride in sides:
            turn, turns = n.Symbol(f"{at.name}_turn", INT), -(-side.length // stride)
            own = build.binary(op, self.thread, build.literal(lanes))
            if turns == 1:
                body = (n.Block(NOWHERE, (n.Declare(NOWHERE, at, own), *body)),)
                continue
            value = build.add(own, build.multiply(build.literal(stride), build.variable(turn)))
            body = (
                build.counted(turn, build.literal(turns), (n.Declare(NOWHERE, at, value), *body), NOWHERE, "unroll"),
            )
        return body


def shared_array(name: str, element: Type, *lengths: int, alignment: int = 0) -> n.Symbol:
    for length in reversed(lengths):
        element = Array(element, length)
    return n.Symbol(f"{name}_staged", element, storage=n.Storage.SHARED, alignment=alignment)


def barrier() -> n.Stmt:
    """Every thread of a retiled block runs its `@inner` loops, so a barrier may stand inside them."""
    return n.Barrier(NOWHERE)


def for_any_thread(accesses: Accesses, place: n.Expr, *counters: n.Symbol) -> n.Expr | None:
    """A regular place as another thread can spell it: by the coordinates, some counters and the host's values."""
    place = resolved(accesses.facts, place)
    known = {*accesses.facts.host.symbols, *counters, *(each.symbol for each in accesses.space.coordinates)}
    return place if walk.symbols_in(place).keys() <= known else None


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
