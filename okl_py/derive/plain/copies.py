"""Writes `memcpy` and `memset` on reals as loops over whole numbers, for flattening.py. The library's go byte by byte.

    memset(u, 0, sizeof u);                  for (int at = 0; at < 3; ++at) u[at] = 0;

Any other use of <string.h> stays as the library has it, and is refused if a derivative would pass through it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

from okl_py.derive import forms
from okl_py.diagnostics import Span
from okl_py.frontend.semantics.library import is_multiple, uncast
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, INT, LONG, Pointer, Type, innermost

N = TypeVar("N", bound=n.Node)


def with_whole_numbers(call: n.Call) -> n.Call:
    """For a function of <string.h>, the call of a helper that does the same, and whose errors point at the call."""
    helper = call.function
    if helper.span.source.name != "<library>" or helper.library or helper.body is None:
        return call
    typed = _typed(call) if helper.name in ("memcpy", "memset") else None
    return typed or replace(call, function=replace(helper, body=tuple(_at(call.span, each) for each in helper.body)))


def _typed(call: n.Call) -> n.Call | None:
    target, source, size = call.arguments
    is_copy = call.function.name == "memcpy"
    pointers = [uncast(each) for each in ((target, source) if is_copy else (target,))]
    unit = _unit([innermost(build.pointee(each.type)) for each in pointers], size)
    if unit is None or not (is_copy or source.value == 0):
        return None
    count = build.binary("/", size, build.literal(unit.size))
    count = build.converted(count, LONG) if count.value is None else build.literal(count.value)
    types = Pointer(unit), Pointer(unit, CONST)
    arguments = (*(build.cast(each, type, call.span) for each, type in zip(pointers, types, strict=False)), count)
    names = ("to", "from", "count") if is_copy else ("to", "count")
    parameters = tuple(n.Symbol(name, each.type) for name, each in zip(names, arguments, strict=True))
    counter = n.Symbol("at", INT if count.type is INT else LONG)
    elements = [build.index(build.variable(each), build.variable(counter)) for each in parameters[:-1]]
    store = build.assign(elements[0], elements[1] if is_copy else forms.zero(unit))
    loop = build.counted(counter, build.variable(parameters[-1]), (store,))
    body = _at(call.span, loop), n.Return(call.span, build.variable(parameters[0]))
    return replace(call, function=replace(call.function, parameters=parameters, body=body), arguments=arguments)


def _unit(elements: list[Type], size: n.Expr) -> Type | None:
    """The type that all the arrays hold, or else the one kind of real that they are made of."""
    for types in (set(elements), {number for each in elements for number in forms.numbers_in(each)}):
        unit = next(iter(types), None)
        if unit and len(types) == 1 and forms.holds_reals(unit) and is_multiple(size, unit.size):
            return unit
    return None


def _at(span: Span, node: N) -> N:
    return replace(walk.map_children(node, lambda child: _at(span, child)), span=span)
