"""On a CPU, takes out of each row of positions what is the same for all of it, since that would stop vectorising.

    @exclusive int e;                            int e[1];
    for (t = 0; t < 64; ++t; @inner)             for (t = 0; t < 64; ++t; @inner) e[0] = list[at];
      e = list[at];
    for (t = 0; t < 64; ++t; @inner)             if (at < count)
      if (at < count && t < 35) v[35 * e + t] = 0;   for (t = 0; t < 35; ++t; @inner) v[35 * e[0] + t] = 0;

One copy of a variable serves a row if it has one assignment, which gives each position the same value and is made at
most once. A position that does not make it has no value to read. A guard may leave the loop if the first position would
evaluate it anyway, and no position can change its outcome.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from okl_py.analysis.along_rows import AlongRow, innermost_inner_loops, with_a_value_for_each
from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT


def share_common_values(site: Site) -> Variant:
    if site.target.threads or site.target.instrumented or not site.options.optimize:
        return site.variant
    if not site.facts.definitions.is_structured or site.facts.opaque_code:
        return site.variant
    site = site.at(site.with_body(*_with_one_copy(site)))
    guarded = {
        loop: new for loop in innermost_inner_loops(site.variant.body) if (new := _with_guard_outside(site, loop))
    }
    return site.with_body(*walk.rewrite_body(site.variant.body, walk.replacing(guarded))) if guarded else site.variant


def _with_one_copy(site: Site) -> n.Body:
    body, facts = site.variant.body, site.facts
    per_position = with_a_value_for_each(body, 0)
    unset = [s for s in walk.statements(body) if isinstance(s, n.Declare) and s.symbol in per_position and not s.init]
    candidates = {s.symbol: s for s in unset if s.symbol.type.is_integer and not facts.is_addressed(s.symbol)}
    if not candidates:
        return body
    writes = Counter(access.cell.symbol for access in facts.accesses if access.writes)
    loops = [each for each in walk.statements(body) if isinstance(each, n.Loop)]
    for loop in (each for each in innermost_inner_loops(body) if each.axis == 0):
        for statement in walk.statements(loop.body):
            match statement:
                case n.Evaluate(expr=n.Assign(op="", target=n.Variable(symbol=symbol), source=value)):
                    if (
                        symbol not in candidates
                        or writes[symbol] > 1
                        or not AlongRow(facts, loop, per_position).common(value)
                    ):
                        continue
                    around = (set(walk.statements([each])) for each in loops)
                    if all(candidates[symbol] in inside for inside in around if statement in inside):
                        per_position.remove(symbol)

    def visit(statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.Declare) and statement.symbol in candidates.keys() - per_position:
            return (replace(statement, axes=tuple(axis for axis in statement.axes or () if axis)),)
        return (statement,)

    return walk.map_statements(body, visit)


def _with_guard_outside(site: Site, loop: n.ParallelLoop) -> n.Stmt | None:
    match loop.body:
        case (*before, n.If(otherwise=()) as guard) if all(map(_only_defines, before)):
            tests = build.conjuncts(guard.condition)
        case _:
            return None
    row = AlongRow(site.facts, loop, with_a_value_for_each(site.variant.body, loop.axis or 0))
    has_a_position, outside, count = (loop.count.value or 0) > 0 and loop.limit is None, list[n.Expr](), loop.count
    while tests:
        test, assigned = row.common(tests[0]), {cell.symbol for cell in row.written}
        if test and assigned.isdisjoint(walk.symbols_in(test)) and (has_a_position or not _may_trap(test)):
            outside.append(test)
        elif (end := _constant_end(loop, tests[0])) and count.value is not None:
            count = build.literal(min(end, count.value))
        else:
            break
        tests = tests[1:]
    if not outside and count is loop.count:
        return None
    shorter = replace(loop, count=count, body=(*before, *build.when(build.all_of(*tests), guard.body, guard.span)))
    return n.If(guard.span, build.all_of(*outside), (shorter,)) if outside else shorter


def _may_trap(test: n.Expr) -> bool:
    """Any operation on reals may, in a program that has enabled floating-point exceptions."""
    return walk.may_trap(test) or any(isinstance(each, n.Expr) and each.type.is_float for each in walk.walk(test))


def _only_defines(statement: n.Stmt) -> bool:
    return isinstance(statement, n.Declare) and (statement.init is None or updates.is_repeatable(statement.init))


def _constant_end(loop: n.ParallelLoop, test: n.Expr) -> int | None:
    """How many positions pass a test, if that is `iterator < constant`."""
    match test:
        case n.Binary(op="<", left=n.Variable(symbol=symbol), right=n.Expr(value=int(end))) if symbol is loop.iterator:
            is_plain = (loop.start.value, loop.step.value, symbol.type) == (0, 1, INT) and not loop.strip_positions
            return end if is_plain and end > 0 else None
    return None
