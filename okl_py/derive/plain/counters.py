"""Sorts loops into `for` loops, whose iterations are known when they start, and `while` loops.

The difference matters to the adjoint, which can count a `for` loop backwards, but must run a `while` loop to find its
iterations.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from okl_py.derive import forms, loops
from okl_py.diagnostics import TranslationError
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Scalar

_MOST_UNROLLED_TRIPS = 12


def with_declared_counters(body: n.Body) -> n.Body:
    """`int i; for (i = 0; ...)` becomes `for (int i = 0; ...)`, if nothing but such loops uses `i`."""
    outside = Counter(node.symbol for node in walk.walk(*body) if isinstance(node, n.Variable))
    starts = {loop: start for loop in loops.all_loops(body) if (start := _start_of(loop))}
    for loop, (counter, _) in starts.items():
        outside[counter] -= sum(isinstance(node, n.Variable) and node.symbol is counter for node in walk.walk(loop))

    def visit(loop: n.Stmt) -> n.Body:
        if isinstance(loop, n.Loop) and (start := _start_of(loop)) and outside[start[0]] == 0:
            own = n.Symbol(start[0].name, start[0].type)
            loop = replace(loop, init=(n.Declare(loop.span, own, start[1]),))
            return (forms.substituted(loop, {start[0]: build.variable(own)}),)
        return (loop,)

    return walk.map_statements(body, visit) if starts else body


def _start_of(loop: n.Loop) -> tuple[n.Symbol, n.Expr] | None:
    match loop.init:
        case (n.Evaluate(expr=n.Assign(op="", target=n.Variable(symbol=counter), source=start)),):
            is_own = counter.storage is n.Storage.LOCAL and counter not in walk.symbols_in(start)
            return (counter, start) if is_own and counter.type.is_integer else None
    return None


def is_counted(loop: n.Loop) -> bool:
    """Whether the header of a loop tells its iterations, provided that the body changes nothing which it reads."""
    if not loop.tests_first or walk.jumps_out(loop.body, n.Break):
        return False
    try:
        found = loops.header(loop)
    except TranslationError:
        return False
    is_signed = isinstance(found.iterator.type, Scalar) and found.iterator.type.signed and found.iterator.type.size >= 4
    return not found.requires or (is_signed and found.step.value is None) or found.step.value == found.stride.value == 1


def with_true_headers(body: n.Body) -> n.Body:
    """A `for` loop whose body changes its iterator, its bound or its step becomes a `while` loop."""

    def visit(loop: n.Stmt) -> n.Body:
        if not (isinstance(loop, n.Loop) and loop.init and loop.condition and loop.step):
            return (loop,)
        used = {forms.root(place) for place in forms.places_in(*forms.operands_of(loop))}
        if loops.is_parallel(loop) or used.isdisjoint(forms.written_by(loop)):
            return (loop,)
        step = build.assign(build.variable(loops.iterator_of(loop)), loops.header(loop).step, "+")
        return *loop.init, n.Loop(loop.span, (), loop.condition, None, (*loop.body, step))

    return walk.map_statements(body, visit)


def with_short_loops_unrolled(body: n.Body) -> n.Body:
    """Unrolls a short loop such as `for (int alive = 128; alive > 0; alive /= 2)`.

    The `@inner` loops inside it then have constant sizes, and the adjoint has no counter to keep.
    """
    result: list[n.Stmt] = []
    for statement in body:
        statement = walk.map_bodies(statement, with_short_loops_unrolled)
        match result[-1:], statement:
            case [n.Declare(symbol=counter) as first], n.Loop(init=()) as loop if values := _values(first, loop):
                for value in values[:-1]:
                    result += forms.with_own_symbols(loop.body[:-1], {counter: value})
                result.append(build.assign(build.variable(counter), values[-1]))
            case _:
                result.append(statement)
    return tuple(result)


def _values(first: n.Declare, loop: n.Loop) -> list[n.Expr] | None:
    """The values of a counter that only the last statement of the loop changes, with the one that ends the loop."""
    counter, step = first.symbol, forms.as_store(loop.body[-1]) if loop.body else None
    if not (step and first.init and loop.condition and counter.type.is_integer and forms.root(step.target) is counter):
        return None
    if counter in forms.written_by(*loop.body[:-1]) or isinstance(loop.body[-1], n.Atomic):
        return None
    following = build.binary(step.op, step.target, step.source) if step.op else step.source
    values, value = list[n.Expr](), first.init
    while (
        len(values) <= _MOST_UNROLLED_TRIPS
        and (value := build.folded(build.cast(value, counter.type))).value is not None
    ):
        values.append(value)
        goes_on = forms.substituted(loop.condition, {counter: value}).value
        if not goes_on:
            return None if goes_on is None else values
        value = forms.substituted(following, {counter: value})
    return None
