"""Nests of two or three `@tile` loops inside one another, whose `@outer` halves the compiler must move outermost."""

from dataclasses import replace

from tests.nests import statements
from tests.nests.integers import Int, as_int, flat
from tests.nests.memory import Place
from tests.nests.model import Compound, Parallel

_LONGEST_SIDE = {2: 13, 3: 6}
"""The most iterations of one loop, by the depth of the nest."""


def nest(scope):
    """Each iteration updates its own element. It may add up products first, which the tensor cores can take."""
    draft = scope.draft
    depth = draft.choice([2, 2, 3])
    sides = [draft.randint(1, _LONGEST_SIDE[depth]) for _ in range(depth)]
    roles = [("@outer", "@inner")] * depth
    if draft.chance(0.3):
        outer, inner = (draft.sample(range(depth), depth) for _ in range(2))
        roles = [(f"@outer({x})", f"@inner({y})") for x, y in zip(outer, inner, strict=True)]

    top = body = []
    coordinates, is_open = [], draft.uses("open-tiles", 0.3)
    for side, role in zip(sides, roles, strict=True):
        loop, coordinate = _tile_loop(draft, body, side, role, coordinates, is_open)
        coordinates.append(coordinate)
        scope = replace(scope, continues="continue").plus(integers=[coordinate])
        body.append(loop)
        scope, body = _between(scope, loop.body, coordinate)

    at = flat(coordinates[::-1], sides[::-1])
    out = draft.array("y", "unsigned", at.high + 1)
    own = [lambda _: Place("unsigned", out.names[0], at, is_global=True)]
    if draft.uses("contractions", 0.8):
        body += _product(draft, *coordinates[-2:], own[0](scope))
    elif draft.chance(0.5):
        body += statements.work(scope.plus(reads=own, writes=own))
    body.append(f"{own[0](scope)} += {statements.value(scope)};")
    if draft.uses("atomics", 0.2):
        total = draft.array("total", "unsigned", 1).names[0]
        body.append(f"{draft.choice(['@atomic', '@reduce'])} {total}[0] += {at};")
    return top, [out]


def _tile_loop(draft, before, side, roles, around, is_open):
    """A loop of at most `side` iterations, and the number of the current one. Its bound may be defined in `before`."""
    name = draft.name("i")
    count = draft.scalar(side) if draft.chance(0.8) else as_int(side)
    if around and draft.uses("ragged", 0.3):  # The header then depends on the position, and cannot move.
        count = count - draft.choice(around) % 3
    if around and draft.uses("index-variables", 0.3):
        defined = count.named(draft.name("count"))
        before.append(f"const int {defined} = {count};")
        count = defined
    size = draft.randint(2, 4)
    if is_open:
        size = draft.choice([0, 0, size])
    elif draft.uses("run-time-extents", 0.15):
        size = draft.scalar(size)
    attribute = f"@tile({size}, {', '.join(roles)})"
    first, step = draft.choice([(0, 1), (0, 1), (0, 1), (1, 1), (2, 3)])
    if around and draft.uses("ragged", 0.15):
        first = around[-1]
    end = count * step + first
    number = Int(name, 0, side - 1) if (first, step) == (0, 1) else (Int(name, 0, 0) - first) // step
    number = replace(number, low=0, high=side - 1)
    if draft.uses("ragged", 0.15):
        return Parallel(f"{name} = {end - step}", f"{name} >= {first}", f"{name} -= {step}", attribute), number
    return Parallel(f"{name} = {first}", f"{name} < {end}", f"{name} += {step}", attribute), number


def _between(scope, body, coordinate):
    """Start a loop's body with a definition and a guard, perhaps. Gives the scope and the list for what follows."""
    draft = scope.draft
    if draft.chance(0.4):
        name = draft.name("c")
        body.append(f"const unsigned {name} = {statements.value(scope)};")
        scope = scope.plus(values=[name])
    if draft.uses("continue", 0.2):
        body.append(f"if ({coordinate % 4} == 2) continue;")
    if draft.uses("guards", 0.3):
        body.append(Compound(f"if ({coordinate % 5} != 3)", []))
        body = body[-1].body
    return scope, body


def _product(draft, row, column, place):
    length = draft.randint(2, 6)
    sizes = (length * (i.high + 1) for i in (row, column))
    left, right = (draft.array("D", "double", size, const=True, inexact=True).names[0] for size in sizes)
    factors = f"{left}[{as_int(length) * row} + m], {right}[{as_int(length) * column} + m]"
    return [
        "double sum = 0;",
        Compound(f"for (int m = 0; m < {length}; ++m)", [f"ADD_PRODUCT(double, sum, {factors});"]),
        f"{place} += (unsigned) (unsigned long) (sum * 0x1p52);",
    ]
