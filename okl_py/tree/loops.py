"""Parallel loops in terms of ordinary statements."""

from __future__ import annotations

from collections.abc import Iterable

from okl_py.diagnostics import NOWHERE, Span
from okl_py.tree import build, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG, UNKNOWN, Type

AXES = "xyz"
MOST_SHORT_TRIPS = 12
"""A constant loop that is no longer is short: steps write it out, where they would share or block a longer one."""


def position_type(count: n.Expr) -> Type:
    """The narrowest of `int` and `long` that holds every position of a loop."""
    return INT if ranges.of(count)[1] <= INT.most else LONG


def iterator_at(loop: n.ParallelLoop, position: n.Expr) -> n.Expr:
    """The value of a loop's iterator at a position."""
    narrow = loop.iterator.type.size < 8 and ranges.of(loop.distance)[1] <= INT.most
    if loop.step.value != 1 and not narrow:
        position = build.converted(position, LONG)
    if loop.step.value is not None and loop.step.value < 0:
        return build.subtract(loop.start, build.multiply(build.literal(-loop.step.value), position))
    return build.add(loop.start, build.multiply(loop.step, position))


def declare_iterator(loop: n.ParallelLoop, position: n.Expr) -> n.Stmt:
    value = iterator_at(loop, position)
    if isinstance(value, n.Cast) and value.type.size >= loop.iterator.type.size:
        value = value.operand
    return n.Declare(loop.span, loop.iterator, value, final=True)


def run_once(body: n.Body, span: Span) -> n.Body:
    """One iteration's body outside any loop: `continue` must still end it."""
    return (n.Loop(span, (), build.ZERO, None, body, tests_first=False),) if walk.jumps_out(body, n.Continue) else body


def active_count(loop: n.ParallelLoop) -> n.Expr:
    """How many positions run a loop's body, once its limit is taken into account."""
    if loop.limit is not None:
        return build.extreme("min", loop.count, loop.limit)
    # OpenMP converts a loop's bound to the type of its counter, where a very negative one would wrap.
    return loop.count if ranges.of(loop.count)[0] >= INT.least else build.extreme("max", loop.count, build.ZERO)


def serial(loop: n.ParallelLoop, body: n.Body) -> n.Loop:
    """An ordinary loop with the same iterations."""
    count = active_count(loop)
    counter = n.Symbol(f"{loop.iterator.name}_at", position_type(count))
    first = declare_iterator(loop, build.variable(counter))
    return build.counted(counter, count, (first, *body), loop.span)


def over(level: n.Level, axis: int, name: str, count: n.Expr, body: n.Body, span: Span) -> n.ParallelLoop:
    """A parallel loop from zero to `count`. An empty name says that nothing uses the iterator."""
    iterator = n.Symbol(name, position_type(count))
    return n.ParallelLoop(span, level, axis, iterator, build.ZERO, build.ONE, count, build.ONE, count, body)


def at_first_position(body: n.Body, axes: Iterable[int], span: Span) -> n.Body:
    """Statements that run once, although there are several positions on some axes."""
    for axis in axes:
        body = (over(n.Level.INNER, axis, "", build.ONE, body, span),)
    return body


def at_every_position(body: n.Body, axes: Iterable[int], span: Span) -> n.Body:
    """Statements that run at each position of the block on some axes."""
    for axis in axes if body else ():
        body = (over(n.Level.INNER, axis, "", block_extent(axis), body, span),)
    return body


def has_phases(loop: n.ParallelLoop) -> bool:
    """Whether a loop holds other parallel loops in any way but as a perfect nest."""
    match loop.body:
        case (n.ParallelLoop() as inner,):
            return has_phases(inner)
    return any(map(walk.holds_parallel_loop, loop.body))


def has_visible_iterator(loop: n.ParallelLoop) -> bool:
    """Whether a loop has an iterator. One that only gives its statements a position has none."""
    return bool(loop.iterator.name)


def hardware(name: str, axis: int, type: Type = INT) -> n.Expr:
    """Reads `thread_index`, `block_index` or `grid_extent` on one axis, and converts it from the backend's type."""
    return build.cast(n.Builtin(NOWHERE, UNKNOWN, None, name, (build.literal(axis),)), type)


def block_extent(axis: int) -> n.Expr:
    """The size of the block on one axis, whatever that turns out to be."""
    return build.builtin("block_extent", INT, build.literal(axis))


def spans_block(loop: n.ParallelLoop) -> bool:
    """Whether a loop takes its count from the block, and so has no say in its size."""
    return isinstance(loop.count, n.Builtin) and loop.count.name == "block_extent"


def inner_axes(body: n.Body) -> tuple[int, ...]:
    return tuple(sorted({loop.axis or 0 for loop in walk.parallel_loops(body, n.Level.INNER)}))


def attribute(loop: n.ParallelLoop | n.Loop, name: str) -> n.Attribute | None:
    return next((found for found in loop.attributes if found.name == name), None)
