"""Reads and writes the headers of loops in the plain form, where a parallel loop is a `for` with attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from okl_py.analysis.definitions import Definitions
from okl_py.analysis.linear import Algebra
from okl_py.derive import forms
from okl_py.diagnostics import NOWHERE
from okl_py.passes.normalize import loop_headers, tile_loops
from okl_py.tree import build, walk
from okl_py.tree import loops as parallel_loops
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, INT, Pointer


def header(loop: n.Loop) -> n.ParallelLoop:
    """The iterator, start, step and count of any `for` loop."""
    return loop_headers.read(loop, n.Level.OUTER, None, ())


def iterator_of(loop: n.Loop) -> n.Symbol:
    (declaration,) = loop.init
    assert isinstance(declaration, n.Declare)
    return declaration.symbol


def roles(loop: n.Stmt) -> list[tile_loops.Role]:
    """The level and the axis of a parallel loop, or of each parallel half of a `@tile` loop."""
    found: list[tile_loops.Role] = []
    for attribute in loop.attributes if isinstance(loop, n.Loop) else ():
        if attribute.name == "tile":
            found += filter(None, tile_loops.roles_of(attribute))
        elif attribute.name in ("outer", "inner"):
            found.append(tile_loops.role_of(attribute))
    return found


def is_parallel(statement: n.Stmt) -> bool:
    return isinstance(statement, n.Loop) and bool(statement.attributes)


def is_inner(statement: n.Stmt) -> bool:
    return any(level is n.Level.INNER for level, _ in roles(statement))


def is_outer(statement: n.Stmt) -> bool:
    return any(level is n.Level.OUTER for level, _ in roles(statement))


def is_tiled(loop: n.Loop) -> bool:
    return parallel_loops.attribute(loop, "tile") is not None


def may_grow(loop: n.Loop) -> bool:
    """Whether a parallel loop can make more trips while its block stays the same."""
    tile = parallel_loops.attribute(loop, "tile")
    first = tile_loops.roles_of(tile)[0] if tile else roles(loop)[0]
    return not first or first[0] is n.Level.OUTER


def axis_of(loop: n.Loop) -> int:
    """The axis of an `@inner` loop."""
    return next(axis or 0 for level, axis in reversed(roles(loop)) if level is n.Level.INNER)


def positions_of(loop: n.Loop, algebra: Algebra) -> n.Expr:
    """How many positions an `@inner` loop takes."""
    count, tile = header(loop).count, parallel_loops.attribute(loop, "tile")
    if tile and isinstance(size := tile.arguments[0], n.Expr):
        if tile_loops.roles_of(tile)[1]:
            return size
        count = build.divide_up(count, size)
    form = algebra.of(count)
    return count if form.value is None else build.literal(form.value)


def all_loops(body: Iterable[n.Stmt]) -> list[n.Loop]:
    return [each for each in walk.statements(body) if isinstance(each, n.Loop)]


def loops_in(body: Iterable[n.Stmt], wanted: Callable[[n.Stmt], bool] = is_parallel) -> list[n.Loop]:
    return [each for each in walk.statements(body) if isinstance(each, n.Loop) and wanted(each)]


def map_outermost(body: n.Body, wanted: Callable[[n.Stmt], bool], change: Callable[[n.Loop], n.Body]) -> n.Body:
    """Replaces each loop that is `wanted` and is inside no other such loop."""

    def visit(statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.Loop) and wanted(statement):
            return change(statement)
        return (walk.map_bodies(statement, lambda inner: walk.flat_map(inner, visit)),)

    return walk.flat_map(body, visit)


def map_nests(body: n.Body, change: Callable[[n.Loop], n.Body]) -> n.Body:
    return map_outermost(body, is_parallel, change)


def outermost(body: n.Body, wanted: Callable[[n.Stmt], bool]) -> list[n.Loop]:
    found: list[n.Loop] = []
    for statement in body:
        if isinstance(statement, n.Loop) and wanted(statement):
            found.append(statement)
        else:
            found += outermost(walk.substatements(statement), wanted)
    return found


def nests_in(body: n.Body) -> list[n.Loop]:
    return outermost(body, is_parallel)


def chain_of(loop: n.Loop) -> list[n.Loop]:
    """A parallel loop, and those inside it that are each the whole body of the one before."""
    match loop.body:
        case (n.Loop() as only,) if is_parallel(only):
            return [loop, *chain_of(only)]
    return [loop]


def is_box(chain: list[n.Loop]) -> bool:
    """Whether no loop of a chain has a header that depends on another's iterator."""
    iterators = set(map(iterator_of, chain))
    return all(forms.read_by(replace(loop, body=())) & iterators == {iterator_of(loop)} for loop in chain)


def around(chain: Iterable[n.Loop], body: n.Body) -> n.Body:
    """Some loops, the outermost first, around another body."""
    for loop in reversed(list(chain)) if body else ():
        body = (replace(loop, body=body),)
    return body


def inner_loop(counter: n.Symbol, count: n.Expr, axis: int, body: n.Body = ()) -> n.Loop:
    return replace(build.counted(counter, count, body), attributes=(inner_attribute(axis),))


def inner_attribute(axis: int) -> n.Attribute:
    return n.Attribute(NOWHERE, "inner", (build.literal(axis),))


def elementwise(count: n.Expr, body: Callable[[n.Expr], n.Body]) -> n.Loop:
    """A nest with an iteration for each element of an array."""
    counter = n.Symbol("at", count.type)
    halves = n.Attribute(NOWHERE, "outer"), n.Attribute(NOWHERE, "inner")
    tile = n.Attribute(NOWHERE, "tile", (build.literal(256), *halves))
    return replace(build.counted(counter, count, body(build.variable(counter))), attributes=(tile,))


def counting_down(counter: n.Symbol, first: n.Expr, last: n.Expr, body: n.Body, step: int = -1) -> n.Loop:
    """`for (counter = first; counter >= last; --counter) body`, or the same with any other constant step."""
    use = build.variable(counter)
    advance: n.Expr = n.Increment(NOWHERE, counter.type, None, "--" if step < 0 else "++", use, True)
    if abs(step) != 1:
        advance = n.Assign(NOWHERE, counter.type, None, "-" if step < 0 else "+", use, build.literal(abs(step)))
    test = build.binary(">=" if step < 0 else "<=", use, last)
    return n.Loop(NOWHERE, (n.Declare(NOWHERE, counter, first),), test, advance, body)


def over_range(counter: n.Symbol, values: range) -> n.Loop:
    """A loop with no body yet, whose counter takes some constant values."""
    if values.step != 1:
        return counting_down(counter, build.literal(values[0]), build.literal(values[-1]), (), values.step)
    loop = build.counted(counter, build.literal(values.stop), ())
    return replace(loop, init=(n.Declare(NOWHERE, counter, build.literal(values.start)),))


def at_trip(loop: n.Loop, trip: n.Expr, body: n.Body) -> n.Body:
    """The body of a `for` loop by itself, with the value that the iterator has after some trips."""
    if not loop.init or iterator_of(loop) not in forms.read_by(*body):
        return body
    declaration = parallel_loops.declare_iterator(header(loop), trip)
    assert isinstance(declaration, n.Declare)
    symbol = replace(declaration.symbol, qualifiers=CONST)
    renamed = {declaration.symbol: build.variable(symbol)}
    return replace(declaration, symbol=symbol), *(forms.substituted(statement, renamed) for statement in body)


def values_of(loop: n.Loop) -> range | None:
    """The values of the iterator of a `for` loop, if they are constants."""
    if not loop.init:
        return None
    found = header(loop)
    start, step, count = found.start.value, found.step.value, found.count.value
    if start is None or not step or count is None:
        return None
    return range(int(start), int(start + step * max(count, 0)), int(step))


def trip_of(loop: n.Loop) -> n.Expr:
    """How many trips a `for` loop with a constant step has made before the current one."""
    found, iterator = header(loop), build.variable(iterator_of(loop))
    step = int(found.step.value or 0)
    distance = build.subtract(iterator, found.start) if step > 0 else build.subtract(found.start, iterator)
    return distance if abs(step) == 1 else build.binary("/", distance, build.literal(abs(step)))


def last_value(loop: n.Loop) -> n.Expr:
    """The last value of the iterator of a `for` loop that steps by one."""
    test, found = loop.condition, header(loop)
    assert isinstance(test, n.Binary)
    bound = test.right if isinstance(test.left, n.Variable) and test.left.symbol is found.iterator else test.left
    if bound.type is not found.iterator.type:
        return parallel_loops.iterator_at(found, build.subtract(found.count, build.ONE))
    return bound if test.op.endswith("=") else build.add(bound, build.literal(-int(found.step.value or 0)))


def unrolled(loop: n.Loop, values: Iterable[int]) -> n.Body:
    iterator = iterator_of(loop)
    literals = (build.converted(build.literal(value), iterator.type) for value in values)
    return tuple(each for value in literals for each in forms.with_own_symbols(loop.body, {iterator: value}))


def new_counter(name: str) -> tuple[n.Symbol, n.Expr]:
    counter = n.Symbol(name, INT)
    return counter, build.variable(counter)


class _PlainDefinitions(Definitions):
    """In the plain form nothing but its loop changes an iterator, whatever its type and its step are."""

    def __init__(self, body: n.Body, around: Definitions | None = None) -> None:
        super().__init__(body, around)
        self._iterators = {iterator_of(loop) for loop in all_loops(body) if loop.init}

    def is_steady(self, symbol: n.Symbol) -> bool:
        return symbol in self._iterators or super().is_steady(symbol)


def algebra_in(nest: n.Loop, host: n.Body) -> Algebra:
    """For the expressions of a nest, during which the host's variables keep their values."""
    host_code = map_nests(host, lambda _: ())
    outside = walk.declared_in(host_code) | {s for s in walk.symbols_in(nest) if s.storage is n.Storage.PARAMETER}
    return Algebra(_PlainDefinitions((nest,), _PlainDefinitions(host_code)), outside, read_only=_read_only((nest,)))


def algebra_of(body: n.Body) -> Algebra:
    return Algebra(_PlainDefinitions(body), (), read_only=_read_only(body))


def _read_only(body: n.Body) -> set[n.Symbol]:
    return {symbol for symbol in walk.symbols_in(*body) if isinstance(symbol.type, Pointer)} - forms.written_by(*body)
