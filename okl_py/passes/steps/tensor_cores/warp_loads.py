"""How one lane of a warp finds its factors: those of one row, or of one column, at any trip."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from okl_py.diagnostics import NOWHERE
from okl_py.passes.steps.tensor_cores.contractions import Contraction, Factor, distance
from okl_py.tree import build, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, DOUBLE, INT, LONG, Array, Pointer

_TO_DOUBLE = Pointer(DOUBLE, CONST)


class Line(NamedTuple):
    """The row or the column that a lane has of one fragment."""

    member: n.Expr
    positions: Mapping[n.Symbol, n.Expr]
    is_wanted: n.Expr
    """Whether it passes its guards."""


class Load(NamedTuple):
    value: n.Expr
    """The factor, in terms of the trip."""
    is_read: n.Expr
    """Where this fails, the value must not be evaluated."""


class _EvenMembers(NamedTuple):
    """Members that lie evenly in one array."""

    first: int
    end: int
    apart: int
    """The distance from one member to the next, in elements."""


def load(contraction: Contraction, members: Sequence[Factor], line: Line, before: list[n.Stmt]) -> Load:
    """How a lane reads one factor, which each member of a side has in its own form.

    For a plain load, a statement is added to `before` that points the lane at its own row, ahead of the first trip.
    """
    trip, is_read = build.variable(contraction.trip), build.ONE if all(map(_is_in_bounds, members)) else line.is_wanted

    def at(member: int, trip: n.Expr) -> n.Expr:
        return walk.rewrite(members[member].value, walk.substituting({**line.positions, contraction.trip: trip}))

    if members[0].address is None:  # Then all members have the same.
        return Load(build.converted(at(0, trip), DOUBLE), is_read)

    def start_in(run: _EvenMembers) -> n.Expr:
        start = build.converted(build.address_of(at(run.first, build.ZERO)), _TO_DOUBLE)
        within = build.subtract(line.member, build.literal(run.first))
        return build.binary("+", start, _scaled(within, len(members), run.apart)) if run.apart else start

    *runs, last = _runs(members)
    start = start_in(last)
    for run in reversed(runs):
        start = build.conditional(build.binary("<", line.member, build.literal(run.end)), start_in(run), start)
    if not line.is_wanted.value and any(map(_address_may_trap, members)):
        start = build.conditional(line.is_wanted, start, build.zero(_TO_DOUBLE, NOWHERE))
    pointer = named("start", start, before)
    return Load(build.index(pointer, _scaled(trip, contraction.trips, members[0].stride)), is_read)


def named(name: str, value: n.Expr, definitions: list[n.Stmt]) -> n.Expr:
    """Gives a value a variable, unless it is simple, and adds that to the `definitions`."""
    definition, use = build.named(name, value)
    definitions += definition
    return use


def _scaled(index: n.Expr, count: int, stride: int) -> n.Expr:
    """An index below `count` times a stride. The product is a `long` if an `int` might overflow."""
    return build.multiply(index, build.literal(stride, INT if count * abs(stride) <= INT.most else LONG))


def _is_in_bounds(factor: Factor) -> bool:
    """Whether it is a load that stays inside an array, whatever the guards say."""
    if factor.address is None or not isinstance(array := factor.address.base.type, Array) or _address_may_trap(factor):
        return False
    return ranges.within(ranges.of(factor.address.offset.expression()), (0, array.size - DOUBLE.size))


def _address_may_trap(factor: Factor) -> bool:
    if factor.address is None or any(walk.may_trap(term.expr) for term in factor.address.offset.terms):
        return True
    return any(map(_leaves_its_row, walk.walk(factor.value)))


def _leaves_its_row(node: n.Node) -> bool:
    """Whether a subscript is too large at some position. C forbids that, even if the element is inside the array."""
    if not (isinstance(node, n.Index) and isinstance(node.base.type, Array)):
        return False
    is_known = all(symbol.range for symbol in walk.symbols_in(node.index))
    return is_known and not ranges.within(ranges.of(node.index), (0, (node.base.type.length or 0) - 1))


def _runs(members: Sequence[Factor]) -> list[_EvenMembers]:
    runs = [_EvenMembers(0, 1, 0)]
    for at in range(1, len(members)):
        apart, last = distance(members[at - 1], members[at]), runs[-1]
        if apart is not None and (last.first == at - 1 or last.apart == apart):
            runs[-1] = _EvenMembers(last.first, at + 1, apart)
        else:
            runs.append(_EvenMembers(at, at + 1, 0))
    return runs
