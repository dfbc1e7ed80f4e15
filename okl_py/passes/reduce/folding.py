"""The fold, of which the whole order of a reduction is made, as code for threads and as code for a loop.

To *fold* a list to a width of 16 is to combine into each of its first 16 items every 16th item after it, in turn:

    for (at = 0; at < 16; ++at)
      for (other = at + 16; other < count; other += 16) list[at] += list[other];

The items are independent, so each may have a thread or a lane of a vector, and neighbours read neighbouring memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from okl_py.diagnostics import NOWHERE
from okl_py.passes.reduce.totals import Total
from okl_py.tree import build
from okl_py.tree import nodes as n
from okl_py.tree.types import INT

# A total's bits depend on these widths, which the manual gives.
GRID_WIDTH = 4096
BLOCK_WIDTH = 256
LAST_WIDTH = 16
_TURNS_AT_ONCE = 16
"""A thread has so many of its loads under way."""


class Row(NamedTuple):
    """A list of parts of one total, in memory."""

    total: Total
    at: Callable[[n.Expr], n.Expr]
    """Gives the item at an index."""


def shortened(count: n.Expr, width: int) -> n.Expr:
    """The length of a list after a fold."""
    return build.extreme("min", count, build.literal(width))


def fold_one(rows: Sequence[Row], count: n.Expr, width: int, index: n.Expr) -> tuple[n.Body, list[n.Expr]]:
    """Code that works out the item at one index of each folded row and changes no row, and the values of those items.

    The turns that all items take come first, so that no test stands between their loads.
    """
    symbols = [n.Symbol("folded", row.total.type) for row in rows]
    values = [build.variable(symbol) for symbol in symbols]
    counter, size = n.Symbol("turn", INT), build.literal(width)
    turns = build.folded(build.binary("/", count, size)) if width > 1 else count

    def item(turn: n.Expr) -> n.Expr:
        return build.add(index, build.multiply(size, turn))

    def take(turn: n.Expr) -> n.Body:
        return tuple(row.total.join(value, row.at(item(turn))) for row, value in zip(rows, values, strict=True))

    body: n.Body = tuple(n.Declare(NOWHERE, s, row.total.identity) for s, row in zip(symbols, rows, strict=True))
    if turns.value != 0:
        pragma = "unroll" if turns.value and turns.value <= _TURNS_AT_ONCE else f"unroll {_TURNS_AT_ONCE}"
        body += (build.counted(counter, turns, take(build.variable(counter)), NOWHERE, pragma),)
    if width > 1 and (count.value is None or count.value % width):
        body += build.when(build.binary("<", item(turns), count), take(turns))
    return body, values


def fold_one_in_place(rows: Sequence[Row], count: n.Expr, width: int, index: n.Expr) -> n.Body:
    """One thread's share of a fold. It writes an item that no other thread reads meanwhile."""
    body, values = fold_one(rows, count, width, index)
    return *body, *(build.assign(row.at(index), value) for row, value in zip(rows, values, strict=True))


def fold_in_loops(
    rows: Sequence[Row], count: n.Expr, widths: Sequence[int], *pragmas: str
) -> tuple[n.Body, list[n.Expr]]:
    """Code that folds the rows to each width and then to one item, going through memory in order, and those items."""
    body: n.Body = ()
    length = count
    for width in widths:
        if length.value is None or length.value > width:
            body += (_fold_loop(rows, length, width, pragmas),)
        length = shortened(count, width)
    last, values = fold_one(rows, length, 1, build.ZERO)
    return (*body, *last), values


def _fold_loop(rows: Sequence[Row], count: n.Expr, width: int, pragmas: Sequence[str]) -> n.Stmt:
    start, counter, size = n.Symbol("first", INT), n.Symbol("at", INT), build.literal(width)
    first, at = build.variable(start), build.variable(counter)
    is_even = count.value is not None and count.value % width == 0
    items = size if is_even else shortened(build.subtract(count, first), width)
    joins = tuple(row.total.join(row.at(at), row.at(build.add(first, at))) for row in rows)
    test, step = build.binary("<", first, count), n.Assign(NOWHERE, INT, None, "+", first, size)
    turn = build.counted(counter, items, joins, NOWHERE, *pragmas)
    return n.Loop(NOWHERE, (n.Declare(NOWHERE, start, size),), test, step, (turn,))
