"""Nests with a grid-stride loop, which the CPU modes interchange with the @inner loop.

Whatever a position declares before that loop must then outlive its iteration, and so must what it points at.
"""

from dataclasses import replace

from tests.nests import statements
from tests.nests.integers import Int, as_int
from tests.nests.memory import Place
from tests.nests.model import Compound, Parallel, inside
from tests.nests.statements import value


def nest(scope):
    draft = scope.draft
    width, blocks = draft.choice([4, 8, 13, 32]), draft.randint(1, 4)
    b, t, positions = Int("b", 0, blocks - 1), Int("t", 0, width - 1), width * blocks
    count = draft.scalar(draft.randint(positions // 2, 4 * positions))
    grid = draft.scalar(blocks) if draft.chance(0.4) else as_int(blocks)
    first, i = as_int(width) * b + t, Int("i", 0, count.low - 1)
    given = draft.array("x", draft.choice(["unsigned", "double"]), count.low, const=True)
    streamed, out = draft.array("y", "unsigned", count.low), draft.array("out", "unsigned", positions)

    scope, body, kept = scope.plus(integers=[b, t, t]), [], []
    for _ in range(draft.randint(1, 2)):
        if draft.uses("constant-addresses", 0.8):
            declarations, constant = statements.addressed_constant(scope)
        else:
            constant = draft.name("c")
            declarations = [f"const unsigned {constant} = {value(scope)};"]
        body, kept = body + declarations, [*kept, constant]
    if draft.uses("tables", 0.3):
        declaration, entry = statements.table_pointer(scope)
        body, scope = [*body, declaration], scope.plus(reads=[entry])
    scope = scope.plus(values=kept)

    element = Place(given.type, given.names[0], i, is_global=True)
    step = [f"sum += {draft.choice(kept)} * {statements.load(draft, element)};"]
    if draft.chance(0.4):
        own = [lambda _: Place("unsigned", streamed.names[0], i, is_global=True)]
        step += statements.work(replace(scope, depth=statements.DEEPEST - 1).plus(integers=[i], reads=own, writes=own))
    body += ["unsigned sum = 0;", Compound(f"for (int i = {first}; i < {count}; i += {grid * width})", step)]
    body.append(f"{out.names[0]}[{first}] += sum + {draft.choice([*kept, value(scope)])};")
    loops = [Parallel("b = 0", f"b < {grid}", "++b", "@outer"), Parallel("t = 0", f"t < {width}", "++t", "@inner", 0)]
    return inside(loops, body), [streamed, out]
