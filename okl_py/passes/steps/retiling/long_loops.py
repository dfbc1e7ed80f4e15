"""Cuts an iteration into phases around its long loops, each of which a thread runs once for all its iterations.

    sum = 0;                                     for each iteration: sum = 0;
    for (p = 0; p < m; ++p)                      for (p = 0; p < m; ++p)
      for (q = 0; q < k; ++q) sum += ...;          for (q = 0; q < k; ++q)
                                                     for each iteration: sum += ...;

It is legal since such a loop has the same trips in every iteration, and the statements of each keep their order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from okl_py.passes.steps.retiling.accesses import Accesses
from okl_py.passes.steps.retiling.late_stores import LoadsFirst
from okl_py.tree import build
from okl_py.tree import nodes as n


def phases_of(iteration: LoadsFirst) -> list[n.Body]:
    """A long loop with no other inside it is a phase alone. The last phase has the stores."""
    return [*_phases(iteration.accesses, iteration.work), (*iteration.stores, *iteration.rest)]


def innermost_loops(iteration: LoadsFirst) -> list[n.Loop]:
    """The long loops that are phases."""
    accesses = iteration.accesses
    return [loop for phase in _phases(accesses, iteration.work) if (loop := _long_loop(accesses, phase))]


def in_step(
    accesses: Accesses, work: n.Body, for_each: Callable[[n.Body], n.Body], as_whole: Callable[[n.Loop], n.Body | None]
) -> n.Body:
    """The work of all a thread's iterations. `as_whole` may write an innermost loop in a way of its own."""
    code: list[n.Stmt] = []
    for piece in _cut(accesses, work):
        if not (loop := _long_loop(accesses, piece)):
            code += for_each(piece)
        elif accesses.holds_long_loop(loop):
            code.append(_with_host_header(accesses, loop, in_step(accesses, loop.body, for_each, as_whole)))
        else:
            code += as_whole(loop) or [_with_host_header(accesses, loop, for_each(loop.body))]
    return tuple(code)


def _phases(accesses: Accesses, body: n.Body) -> Iterator[n.Body]:
    for piece in _cut(accesses, body):
        loop = _long_loop(accesses, piece)
        yield from _phases(accesses, loop.body) if loop and accesses.holds_long_loop(loop) else [piece]


def _cut(accesses: Accesses, body: n.Body) -> Iterator[n.Body]:
    """Each long loop alone, and the statements between them."""
    pieces: list[n.Body] = [()]
    for statement in body:
        is_long = accesses.is_long_loop(statement)
        pieces[-1:] = [pieces[-1], (statement,), ()] if is_long else [(*pieces[-1], statement)]
    return filter(None, pieces)


def _long_loop(accesses: Accesses, piece: n.Body) -> n.Loop | None:
    return piece[0] if isinstance(piece[0], n.Loop) and accesses.is_long_loop(piece[0]) else None


def _with_host_header(accesses: Accesses, loop: n.Loop, body: n.Body) -> n.Loop:
    """A long loop around another body, with a header that needs no variable of an iteration."""
    counter, first, trips = accesses.trips(loop)
    if accesses.facts.definitions.counted[loop].bound.type.size > counter.type.size:
        trips = build.extreme("max", trips, build.ZERO)  # A very negative bound would wrap around when it is narrowed.
    start = n.Declare(loop.span, counter, build.converted(first, counter.type))
    test = build.binary("<", build.variable(counter), build.converted(build.add(first, trips), counter.type))
    return replace(loop, init=(start,), condition=test, body=body)
