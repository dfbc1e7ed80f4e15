"""Sorts loops into `for` loops, whose iterations are known when they start, and `while` loops.

The difference matters to the adjoint, which can count a `for` loop backwards, but must run a `while` loop to find its
iterations.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from okl_py.derive import forms, loops
from okl_py.diagnostics import TranslationError
from okl_py.tree import build, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, Pointer, Scalar

_MOST_UNROLLED_TRIPS = 12
_MOST_GUARDED_TRIPS = 16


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
        return as_while(loop)

    return walk.map_statements(body, visit)


def as_while(loop: n.Loop) -> n.Body:
    step = build.assign(build.variable(loops.iterator_of(loop)), loops.header(loop).step, "+")
    return *loop.init, n.Loop(loop.span, (), loop.condition, None, (*loop.body, step))


def with_constant_bounds(body: n.Body) -> n.Body:
    """Gives constant bounds to each short loop that updates memory in place, so that a log has room for its trips.

    for (int j = k + 1; j < 4; ++j)          for (int j = 1; j < 4; ++j) if (j >= k + 1 && j < 4)
    """
    written = forms.written_by(*body)
    known: dict[n.Symbol, n.Expr] = {}  # For each integer, a stand-in that has its range.

    def range_of(expr: n.Expr) -> ranges.Range:
        return ranges.of(forms.substituted(expr, known))

    def visit(statement: n.Stmt) -> n.Body:
        match statement:
            case n.Declare(symbol=symbol, init=n.Expr() as init) if symbol.type is INT and symbol not in written:
                known[symbol] = build.variable(replace(symbol, range=range_of(build.converted(init, INT))))
        if not (isinstance(statement, n.Loop) and statement.init):
            return (walk.map_bodies(statement, lambda inner: walk.flat_map(inner, visit)),)
        header, values = loops.header(statement), range(0)
        if header.step.value in (1, -1) and header.iterator.type is (last := loops.last_value(statement)).type is INT:
            step = int(header.step.value)
            low, high = (header.start, last)[::step]
            ends = range_of(low)[0], range_of(high)[1]
            values = range(ends[0], ends[1] + 1)[::step]
            known[header.iterator] = build.variable(replace(header.iterator, range=ends if values else None))
        loop = walk.with_body(statement, walk.flat_map(statement.body, visit))
        is_short = 0 < len(values) <= _MOST_GUARDED_TRIPS and header.count.value is None
        if not is_short or loops.loops_in([loop]) or not _updates_memory(loop):
            return (loop,)
        iterator = build.variable(header.iterator)
        tests = (build.binary(op, iterator, end) for op, end in ((">=", low), ("<=", high)) if end.value is None)
        body = forms.branch(build.all_of(*tests), loop.body)
        return (replace(loops.over_range(header.iterator, values), span=loop.span, body=body),)

    return walk.flat_map(body, visit)


def _updates_memory(loop: n.Loop) -> bool:
    both = forms.written_by(loop) & forms.read_by(loop)
    return any(isinstance(symbol.type, Pointer) or symbol.storage is n.Storage.SHARED for symbol in both)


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
