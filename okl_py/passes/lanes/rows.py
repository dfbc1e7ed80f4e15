"""Reads `@inner` loops that have become ordinary ones as rows of positions, and cuts those where a guard changes.

    for (y = 0; y < 4; ++y) {                    for (y = 0; y < 4; ++y)
      const int e = first + y;                     for (x = 0; x < 35; ++x) { const int e = first + y; a; b; }
      for (x = 0; x < 60; ++x) {                 for (y = 0; y < 4; ++y)
        if (x < 35) a;                             for (x = 35; x < 60; ++x) { const int e = first + y; b; }
        b;
      }
    }

A definition or a guard may move into the innermost loop if nothing in the loops can change its value.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from okl_py.analysis.facts import Facts
from okl_py.analysis.formulas import without_unused
from okl_py.passes.lanes import effects
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.simplify import simplify

_MOST_STRETCHES = 3
"""Each has its own copy of the code."""


@dataclass(frozen=True, eq=False)
class Axis:
    counter: n.Symbol
    count: n.Expr


class Rows(NamedTuple):
    around: tuple[Axis, ...]
    """The axes that number the rows, the outermost first."""
    along: Axis
    body: n.Body


class Stretch(NamedTuple):
    """Some positions of each row, and what they do."""

    first: int
    end: n.Expr
    body: n.Body


def holds_positions(statement: n.Stmt) -> bool:
    return any(isinstance(each, n.Loop) and each.independent for each in walk.statements([statement]))


def read(facts: Facts, loop: n.Stmt) -> Rows | None:
    """The rows that a statement runs, if it is nothing but loops over positions around one body."""
    if not (isinstance(loop, n.Loop) and loop.independent and (header := facts.definitions.counted.get(loop))):
        return None
    count = facts.algebra().of(header.bound)
    axis = Axis(header.counter, header.bound if count.value is None else build.literal(count.value))
    if not any(map(holds_positions, loop.body)):
        return Rows((), axis, loop.body)
    inside = _behind_definitions(facts, loop, loop.body)
    counts = [each.count for each in (*inside.around, inside.along)] if inside else []
    if not inside or not walk.declared_in([loop]).isdisjoint(walk.symbols_in(*counts)):
        return None
    can_move = not any(map(walk.may_trap, counts))
    return inside._replace(around=(axis, *inside.around)) if can_move else None


def _behind_definitions(facts: Facts, loop: n.Loop, body: n.Body) -> Rows | None:
    match body:
        case (n.Declare(init=n.Expr() as init) as first, *rest) if _is_invariant(facts, loop, init):
            inside = None if facts.definitions.is_modified(first.symbol) else _behind_definitions(facts, loop, (*rest,))
            return inside and inside._replace(body=(first, *inside.body))
        case (n.If(otherwise=()) as guard,) if _is_invariant(facts, loop, guard.condition):
            inside = _behind_definitions(facts, loop, guard.body)
            return inside and inside._replace(body=(walk.with_body(guard, inside.body),))
        case (n.Block() as block,):
            return _behind_definitions(facts, loop, block.body)
        case (only,):
            return read(facts, only)
    return None


def _is_invariant(facts: Facts, loop: n.Loop, expr: n.Expr) -> bool:
    counters = {header.counter for header in facts.definitions.counted.values()}
    written = [each.cell for each in facts.frame.within(loop.body) if each.writes and each.cell.symbol not in counters]
    cells = [each.cell for each in facts.frame.accesses(expr)]
    return effects.only_reads(expr) and not any(ours.may_alias(theirs) for ours in cells for theirs in written)


def stretches(facts: Facts, rows: Rows) -> list[Stretch]:
    """`facts` are those of a loop along a row with the rows' body."""
    count, thresholds = rows.along.count.value, _thresholds(facts, rows)
    cuts = sorted({at for at, _ in thresholds.values() if 0 < at < (count or 0)})
    if count is None or len(cuts) >= _MOST_STRETCHES:
        return [Stretch(0, rows.along.count, rows.body)]
    found = []
    for first, end in pairwise((0, *cuts, int(count))):
        outcomes = {
            test: build.literal(int((first < at) == holds_below)) for test, (at, holds_below) in thresholds.items()
        }
        body = simplify(walk.rewrite_body(rows.body, partial(_with_outcomes, outcomes=outcomes)))
        if body := _without_idle(facts, body):
            found.append(Stretch(first, build.literal(end), body))
    return found


def _thresholds(facts: Facts, rows: Rows) -> dict[n.Node, tuple[int, bool]]:
    """For each test of the position against a constant: where it changes, and whether it holds below that."""
    conditions, found = facts.conditions(), dict[n.Node, tuple[int, bool]]()
    position = conditions.algebra.term(rows.along.counter)
    for branch in (each for each in walk.statements(rows.body) if isinstance(each, n.If)):
        for test in build.conjuncts(branch.condition):
            comparison = conditions.comparison(test)
            if comparison and comparison.is_exact_ordering and effects.only_reads(test):
                slope, rest = comparison.excess.terms.get(position), comparison.excess.without(position).value
                if rest is not None and slope in (1, -1):
                    found[test] = (1 - rest, True) if slope == 1 else (rest, False)
    return found


def _with_outcomes(node: n.Node, outcomes: dict[n.Node, n.Expr]) -> n.Node | None:
    if not isinstance(node, n.If):
        return None
    tests = [outcomes.get(test, test) for test in build.conjuncts(node.condition)]
    is_open = any(test.value == 0 for test in tests) and not effects.only_reads(node.condition)
    body, otherwise = (
        walk.rewrite_body(each, lambda inner: _with_outcomes(inner, outcomes)) for each in (node.body, node.otherwise)
    )
    return n.If(node.span, node.condition if is_open else build.all_of(*tests), body, otherwise)


def _without_idle(facts: Facts, body: n.Body) -> n.Body:
    """A body without the branches that have become empty, and the definitions that only those needed."""

    def visit(statement: n.Stmt) -> n.Body:
        if not isinstance(statement, n.If | n.Block):
            return (statement,)
        statement = walk.map_bodies(statement, lambda inner: without_unused(inner, facts))
        return (
            (statement,)
            if walk.substatements(statement) or not effects.only_reads(*walk.expressions(statement))
            else ()
        )

    return without_unused(walk.map_statements(body, visit), facts)
