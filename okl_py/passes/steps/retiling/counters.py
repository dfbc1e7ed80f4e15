"""Lets an `int` count each loop of an iteration whose header is in unsigned arithmetic, so that its trips are known.

    for (size_t p = 0; p < n; ++p) sum += x[p];        for (int p = 0; p < (long) n; ++p) sum += x[(size_t) p];

The host tests that both ends are within the range of an `int`, and not negative. The counter then has the same values.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.formulas import for_the_host, range_tests
from okl_py.analysis.iteration_space import IterationSpace
from okl_py.analysis.linear import Algebra
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG

_MOST_END = INT.most - 1


def with_signed_counters(space: IterationSpace) -> IterationSpace:
    for loop in walk.statements(space.body):
        if found := _signed(space, loop):
            return with_signed_counters(_replaced(space, loop, *found))
    return space


def _replaced(space: IterationSpace, old: n.Stmt, new: n.Stmt, test: n.Expr) -> IterationSpace:
    return space.with_body(walk.rewrite_body(space.body, lambda node: new if node is old else None), test)


def _signed(space: IterationSpace, loop: n.Stmt) -> tuple[n.Stmt, n.Expr] | None:
    """The new loop, and the host's test."""
    match loop:
        case n.Loop(
            init=(n.Declare(symbol=counter, init=n.Expr() as start),),
            condition=n.Binary(op="<" | "<=" as op, left=n.Variable(symbol=tested), right=bound),
            step=n.Increment(op="++", target=n.Variable(symbol=stepped))
            | n.Assign(op="+", target=n.Variable(symbol=stepped), source=n.Expr(value=1)),
        ) if counter is tested is stepped and counter.type.is_integer and counter.type.size >= INT.size:
            pass
        case _:
            return None
    facts, algebra = space.facts, space.facts.algebra()
    forms = algebra.of(build.converted(start, counter.type)), algebra.of(bound)
    first, last = (for_the_host(facts, form) for form in forms)
    is_exact = loop in facts.definitions.counted and not any(form.wraps for form in forms)
    is_written = any(each.writes and each.cell is facts.frame.cell(counter) for each in facts.frame.within(loop.body))
    if is_exact or is_written or facts.is_addressed(counter) or not (first and last and bound.type.is_integer):
        return None
    signed = n.Symbol(counter.name, INT, span=counter.span)
    use = build.variable(signed)
    body = walk.rewrite_body(loop.body, walk.substituting({counter: build.converted(use, counter.type)}))
    counting = build.counted(signed, build.ZERO, body, loop.span, *loop.pragmas)
    init = n.Declare(loop.span, signed, _exact(algebra, build.converted(first, INT)))
    test = build.binary(op, use, _exact(algebra, build.converted(last, LONG)))
    tests = [test for end in (first, last) for test in range_tests(end, 0, _MOST_END)]
    return replace(counting, init=(init,), condition=test), build.all_of(*tests)


def _exact(algebra: Algebra, end: n.Expr) -> n.Expr:
    """An end whose form does not wrap around, as that of `(long) n` does for a `size_t`.

    The `min` never changes a value that the host has tested, but it is a term of its own.
    """
    if not algebra.of(end).wraps:
        return end
    return build.builtin("min", INT, build.converted(end, INT), build.literal(_MOST_END))
