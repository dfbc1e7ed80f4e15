"""Nests with a reduction for each row of a block, along any of its axes, whose loops may be block-stride ones.

Reals keep to whole numbers here, so that plain C's order gives the same bits as the compiler's.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from tests.nests import statements
from tests.nests.integers import Int, as_int, flat
from tests.nests.memory import Place
from tests.nests.model import Compound, Parallel, inside

_SIDES = {2: [1, 2, 3, 5, 8, 17, 33, 40], 3: [1, 2, 3, 5]}
"""The counts of iterations that a loop may have, by the depth of the nest."""
_MOST_ITERATIONS = 140


class _Loop(NamedTuple):
    header: Parallel
    number: Int
    """The number of the current iteration, from zero."""
    strides: bool


def nest(scope):
    draft = scope.draft
    depth = draft.choice([2, 2, 3])
    sides = [draft.choice(_SIDES[depth]) for _ in range(depth)]
    while math.prod(sides) > _MOST_ITERATIONS:
        sides[draft.randrange(depth)] = draft.randint(2, 4)
    axes = [f"({axis})" for axis in draft.sample(range(depth), depth)] if draft.uses("axes", 0.4) else [""] * depth
    is_open = draft.uses("open-tiles", 0.2)
    loops = [_loop(draft, side, f"@inner{axis}", is_open) for side, axis in zip(sides, axes, strict=True)]
    blocks = draft.block_count(math.prod(sides))
    b = Int("b", 0, blocks - 1)
    at = flat([*(loop.number for loop in reversed(loops)), b], [*reversed(sides), blocks])
    terms = draft.array("x", "unsigned", at.high + 1, const=True).names[0]
    innermost = {"integers": [loop.number for loop in loops], "reads": [lambda _: Place("unsigned", terms, at, True)]}
    scope = scope.plus(integers=[b])
    make = _in_variables if draft.chance(0.6) else _in_memory
    body, written = make(scope, scope.plus(**innermost), loops, b, at)
    if draft.uses("for", 0.2):
        again = draft.name("again")
        body = [Compound(f"for (int {again} = 0; {again} < {draft.scalar(2)}; ++{again})", body)]
    return inside([Parallel("b = 0", f"b < {draft.scalar(blocks)}", "++b", "@outer")], body), written


def _loop(draft, side, role, is_open):
    """The compiler can choose a size only where it knows the rest of the block."""
    name, strides = draft.name("i"), draft.uses("block-stride", 0.4)
    at_run_time = not is_open and draft.uses("run-time-extents", 0.25)
    if strides:
        size = draft.choice([2, 3, 4, 8])
        role = f"@tile({0 if is_open else draft.scalar(size) if at_run_time else size}, , {role})"
    count = draft.scalar(side) if at_run_time or (strides and not is_open and draft.chance(0.7)) else as_int(side)
    first, step = draft.choice([(1, 1), (2, 3)]) if draft.uses("ragged", 0.3) else (0, 1)
    end, number = count * step + first, Int(name, 0, side - 1)
    if draft.uses("ragged", 0.15):
        header = Parallel(f"{name} = {end - step}", f"{name} >= {first}", f"{name} -= {step}", role)
    else:
        header = Parallel(f"{name} = {first}", f"{name} < {end}", f"{name} += {step}", role)
    return _Loop(header, replace((number - first) // step, low=0, high=side - 1), strides)


def _within(loops, body):
    return inside([loop.header for loop in loops], body)


def _flat(loops, b):
    numbers = [*(loop.number for loop in reversed(loops)), b]
    return flat(numbers, [number.high + 1 for number in numbers])


def _term(scope, type):
    text = statements.value(scope)
    return text if type == "unsigned" else f"({type}) (({text}) % 61u)"


def _guarded(scope, updates):
    """The updates, perhaps under a guard, in a loop, or after a `continue`."""
    draft = scope.draft
    if draft.uses("branches", 0.3):
        updates = [Compound(f"if ({statements.condition(scope)})", updates)]
    if draft.uses("for", 0.25):
        trip = draft.name("trip")
        updates = [Compound(f"for (int {trip} = 0; {trip} < {scope.integer() % 3}; ++{trip})", updates)]
    return [f"if ({statements.condition(scope)}) continue;", *updates] if draft.uses("continue", 0.2) else updates


def _in_variables(scope, innermost, loops, b, at):
    """Each row has a variable of its own, which it then stores, and which its positions may read again."""
    draft, depth = scope.draft, scope.draft.randint(1, len(loops) - 1)
    across, along = loops[:depth], loops[depth:]
    scope = scope.plus(integers=[loop.number for loop in across])
    row, body = _flat(across, b), []
    by_row, by_position = (draft.array("y", "unsigned", index.high + 1) for index in (row, at))
    for _ in range(draft.randint(1, 2)):
        declaration, updates, result = _variable(scope, innermost)
        reduction = _within(along, _guarded(innermost, updates))
        if draft.uses("nested-loops", 0.15):
            trip = draft.name("trip")
            reduction = [Compound(f"for (int {trip} = 0; {trip} < {scope.integer() % 3}; ++{trip})", reduction)]
        elif draft.uses("nested-branches", 0.2):
            reduction = [Compound(f"if ({statements.condition(scope)})", reduction)]
        body += [declaration, *reduction, f"{by_row.names[0]}[{row}] += {result};"]
        scope, innermost = scope.plus(values=[result]), innermost.plus(values=[result])
        if draft.chance(0.5):
            body += _within(along, [f"{by_position.names[0]}[{at}] += {result} + {statements.value(innermost)};"])
    return _within(across, body), [by_row, by_position]


def _variable(scope, innermost):
    """A declaration, the statements that update the variable, and an `unsigned` that shows its value."""
    draft, name = scope.draft, scope.draft.name("sum")
    type, attribute = draft.choice(["unsigned", "float", "double"]), draft.choice(["@reduce", "@reduce", "@atomic"])
    first, term = _term(scope, type), _term(innermost, type)
    if draft.uses("vector-updates", 0.3):
        vector = f"{type.replace('unsigned', 'uint')}3"
        update = f"{attribute} {name} += make_{vector}({term}, 1, {_term(innermost, type)});"
        return (
            f"{vector} {name} = {{{first}, 2, 3}};",
            [update],
            f"((unsigned) ({name}.x + 3 * {name}.y + 5 * {name}.z))",
        )
    if draft.chance(0.25):
        update = Compound("for (int d = 0; d < 2; ++d)", [f"{attribute} {name}[d] += {term} + d;"])
        return f"{type} {name}[2] = {{{first}, 1}};", [update], f"((unsigned) ({name}[0] + 3 * {name}[1]))"
    forms = ["{0} += {1};", "{0} += {1};", "{0} = fmax({0}, {1});" if type != "unsigned" else "{0} ^= {1};"]
    return (
        f"{type} {name} = {first};",
        [f"{attribute} {draft.choice(forms).format(name, term)}"],
        f"((unsigned) {name})",
    )


def _in_memory(scope, innermost, loops, b, at):
    """The iterators of some loops name a place in global or `@shared` memory, and the rows run along the others."""
    draft, type = scope.draft, scope.draft.choice(["float", "double"])
    along = draft.sample(loops, draft.randint(1, len(loops) - 1))
    # A place is worked out again after the rows' loops, by which time a block-stride loop inside them has moved on.
    along += [loop for loop in loops[min(map(loops.index, along)) :] if loop.strides]
    across = [loop for loop in loops if loop not in along]
    if any(loop.header.step[-1] != "1" for loop in across):  # With a division in its index, two rows might share it.
        return _in_variables(scope, innermost, loops, b, at)
    row = _flat(across, b)
    if draft.uses("vector-updates", 0.3):
        sums = draft.array("sums", type, 3 * (row.high + 1))
        update = f"@reduce (({type}3 *) {sums.names[0]})[{row}] += make_{type}3({_term(innermost, type)}, 1, 2);"
        return _within(loops, _guarded(innermost, [update])), [sums]
    sums = draft.array("sums", type, row.high + 1)
    if not (across and draft.uses("shared", 0.5)):
        return _within(loops, _guarded(innermost, [f"@reduce {sums.names[0]}[{row}] += {_term(innermost, type)};"])), [
            sums
        ]
    name, own = draft.name("s"), _flat(across, as_int(0))
    body = [f"@shared {type} {name}[{own.high + 1}];", *_within(across, [f"{name}[{own}] = 1;"])]
    body += _within(loops, _guarded(innermost, [f"@reduce {name}[{own}] += {_term(innermost, type)};"]))
    return body + _within(across, [f"{sums.names[0]}[{row}] += {name}[{own}];"]), [sums]
