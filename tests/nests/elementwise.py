"""Nests of one phase, in which each iteration writes its own element. Most can be vectorised."""

from dataclasses import replace

from tests.nests import fused, statements
from tests.nests.draft import REALS
from tests.nests.integers import Int
from tests.nests.memory import Place
from tests.nests.model import Compound, Parallel, inside

_TYPES = ["unsigned", "unsigned", "unsigned char", "unsigned short", "float", "double"]


def nest(scope):
    draft = scope.draft
    loops, start, guard, i = _plane(draft) if draft.uses("tiles", 0.15) else line(draft)
    type, size = draft.choice(_TYPES), i.high + 9
    twice, swapped = draft.uses("aliases", 0.4), draft.uses("host", 0.2)
    out = draft.array("y", type, size, twice=twice, may_restrict=not swapped)
    given = draft.array(
        "x", type if swapped else draft.choice(_TYPES), size, const=not swapped, may_restrict=not swapped
    )
    swapped = swapped and not twice
    at = i + draft.choice([0, 0, 0, 1, 4, draft.scalar(draft.choice([0, 3, 8]))])

    def own(scope):
        return Place(type, draft.choice(out.names), at, is_global=True)

    def stream(scope):
        return Place(given.type, given.names[0], i + draft.choice([0, 0, 0, 1, 8]), is_global=True)

    scope = scope.plus(integers=[i], reads=[own, stream], writes=[own])
    if draft.chance(0.25):
        body = statements.work(replace(scope, continues="continue"))
    else:
        streaming = replace(scope, reads=(own, stream, stream))
        update, value = f"{own(scope)} {draft.choice(['=', '+='])}", f"({statements.value(streaming)}) % 251u"
        body = [f"{update} {statements.inexact(type, value) if type in REALS else value};"]
    if draft.uses("fused-reductions", 0.5):
        body += fused.reductions(draft, stream(scope))
    body = inside(loops, [*start, *([Compound(guard, body)] if guard else body)])
    if swapped:
        (x,), (y,), sweep = given.names, out.names, draft.name("sweep")
        swap = [f"{type} *swap = {x};", f"{x} = {y};", f"{y} = swap;"]
        body = [Compound(f"for (int {sweep} = 0; {sweep} < 3; ++{sweep})", body + swap)]
    return body, [out]


def line(draft):
    """Loops, the statements that start their body, the guard of the rest, and the index."""
    block = draft.choice([4, 6, 8, 8, 16, 32, 7])
    blocks = draft.block_count(block // 2)
    count = block * blocks - draft.choice([0, 1, draft.randrange(block)])
    bound, i = draft.scalar(count) if draft.chance(0.8) else count, Int("i", 0, count - 1)
    if draft.uses("tiles", 0.7):
        first, step = draft.choice([(0, 1), (0, 1), (0, 1), (1, 1), (4, 1), (0, 2)])
        return [Parallel(f"i = {first}", f"i < {bound}", f"i += {step}", f"@tile({block}, @outer, @inner)")], [], "", i
    if draft.chance(0.5):
        outer = Parallel("b = 0", f"b < {bound}", f"b += {block}", "@outer")
        return [outer, Parallel("i = b", f"i < b + {block}", "++i", "@inner", 0)], [], f"if (i < {bound})", i
    outer = Parallel("b = 0", f"b < ({bound} + {block - 1}) / {block}", "++b", "@outer")
    inner = Parallel("t = 0", f"t < {block}", "++t", "@inner", 0)
    return [outer, inner], [f"const int i = {block} * b + t;"], f"if (i < {bound})", i


def _plane(draft):
    rows, columns = draft.scalar(draft.randint(1, 11)), draft.scalar(draft.randint(1, 19))
    loops = [
        Parallel(f"{name} = 0", f"{name} < {count}", f"++{name}", f"@tile({draft.randint(2, 5)}, @outer, @inner)")
        for name, count in (("row", rows), ("column", columns))
    ]
    return loops, [f"const int i = {columns} * row + column;"], "", Int("i", 0, rows.low * columns.low - 1)
