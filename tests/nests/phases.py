"""The phases of a block, and the code between them.

A team is the positions that work together: a block, or inside an @inner loop the positions of one of its iterations.
"""

from dataclasses import dataclass, replace

from tests.nests import sharing, statements
from tests.nests.draft import IDENTITIES
from tests.nests.integers import Int, as_int
from tests.nests.memory import Area, Place
from tests.nests.model import Barrier, Compound, Parallel, PerPosition, Uniform, inside
from tests.nests.statements import DEEPEST, below, store, value, work


@dataclass(frozen=True)
class Team:
    extents: tuple[Int, ...]
    """Those of the axes that have no loop yet, the fastest first."""
    block: Int
    """The block's number, as the host can work it out."""
    sizes: str
    """An array of small integers, one for each block."""
    areas: tuple[Area, ...] = ()
    private: tuple = ()
    """Functions from a scope to an @exclusive place."""
    totals: tuple = ()
    """Atomics that the whole grid shares."""
    rows: tuple[Int, ...] = ()
    """The iterators of the @inner loops around the team."""
    plain: tuple[tuple[str, str], ...] = ()
    """The block's plain variables, by feature."""

    def variable(self, feature):
        return dict(self.plain).get(feature)


def sequence(scope, team, count):
    """Some phases, with control flow and other code between them."""
    body = []
    for _ in range(count):
        body += statements.jump(scope) + _between(scope, team) + (_around(scope, team) or _phase(scope, team))
    return body


def _readable(scope, team):
    return scope.plus(reads=map(sharing.anywhere, team.areas))


def _around(scope, team):
    draft, reading = scope.draft, _readable(scope, team)

    def contents(inner):
        return sequence(replace(inner, reads=scope.reads), team, draft.choice([1, 1, 2]))

    if not team.rows:
        return statements.control(reading, contents, 0.15)
    if scope.depth < DEEPEST:
        if draft.uses("nested-counted-loops", 0.15):
            return statements.for_loop(reading, contents, as_int(draft.randint(2, 3)))
        if draft.uses("nested-loops", 0.2):
            return draft.choice([statements.for_loop, statements.while_loop])(reading, contents)
        if draft.uses("nested-branches", 0.15):
            return statements.branch(reading, contents)
        if draft.uses("nested-jumps", 0.08):
            return statements.switch(reading, contents)
    return []


def _between(scope, team):
    draft = scope.draft
    if draft.uses("once", 0.15):
        straight = team.rows and not draft.uses("nested-loops", 0.5)
        once = replace(scope, may_break=False, continues="", depth=DEEPEST if straight else DEEPEST - 1)
        return work(sharing.alone(once, team.areas))
    if team.rows:
        return []
    if team.variable("state") and draft.chance(0.3):
        state, side = team.variable("state"), team.variable("side")
        return [draft.choice([f"{state} = 3u * {state} + {value(_readable(scope, team))};", f"{side} = 1 - {side};"])]
    if team.variable("alike") and draft.chance(0.25):
        alike = team.variable("alike")
        return _set_by_all(scope, team, alike) + _phase(scope.plus(values=[alike] * 3), team)
    return [Barrier()] if draft.uses("barriers", 0.05) else []


def _phase(scope, team):
    draft = scope.draft
    scope = replace(scope, may_break=False, continues="continue")
    if len(team.extents) > 1 and draft.uses("nested", 0.4):
        return _nested(scope, team)
    if not team.rows and draft.uses("barriers", 0.15):
        return _with_barriers(scope, team)
    if not team.rows and team.variable("carried") and draft.chance(0.3):
        carried, reading = team.variable("carried"), _readable(scope, team)
        return by_first(draft, team, [f"{carried} = 5u * {carried} + {value(reading)};"])
    if not team.rows and team.variable("pivot") and draft.chance(0.3):
        return _set_by_one(scope, team, team.variable("pivot"), scope.integers)
    if not team.rows and scope.depth < DEEPEST and draft.uses("pivot", 0.08):
        return _elimination(scope, team)
    if team.extents[0].low > 1 and len(team.extents) == 1 and draft.uses("tree-reductions", 0.1):
        return _tree_reduction(scope, team)
    if len(team.extents) > 1 and not team.rows and draft.uses("shallow", 0.1):
        loop, x = _loop(draft, team, 0, ())
        position = [x, *[as_int(0)] * (len(team.extents) - 1)]
        return inside([loop], _body(scope, replace(team, private=()), position))
    loops, position = _loops(draft, team)
    return inside(loops, _body(scope, team, position))


def _set_by_all(scope, team, variable):
    """A phase in which every position gives a plain variable the same value, unless the draft plants races."""
    draft = scope.draft

    def contents(position):
        argument = scope.integer()
        if draft.plants_races:
            argument, draft.has_race = argument + position[0], True
        if not draft.uses("helper-locals", 0.7):
            return [f"{variable} = {argument} + 7u;"]
        return [f"{variable} = {draft.helper(draft.choice(IDENTITIES), 'unsigned')}({argument});"]

    return everywhere(draft, team, contents)


def _set_by_one(scope, team, variable, integers):
    """A phase in which one position sets a plain variable. Some of the uniform `integers` say which position."""
    draft = scope.draft
    picks = [draft.choice(integers) for _ in team.extents]
    chosen = [pick if pick.high < size.low else pick % size for pick, size in zip(picks, team.extents, strict=True)]

    def contents(position):
        reading = _readable(scope, team).plus(integers=position, reads=team.private)
        return [Compound(_only(position, chosen), [f"{variable} = {value(reading)};"])]

    return everywhere(draft, team, contents)


def _elimination(scope, team):
    """A loop over rows, as in Gaussian elimination. In each, the row's own position sets a pivot that all then use."""
    draft, count = scope.draft, min(team.extents[0].low, 3)
    row, pivot = Int(draft.name("row"), 0, count - 1), draft.name("pivot")
    scope = scope.deeper().plus(integers=[row])
    body = [f"unsigned {pivot} = 1;", *_set_by_one(scope, team, pivot, [row])]
    loops, position = _loops(draft, team)
    body += inside(loops, _body(scope.plus(values=[pivot] * 3), team, position))
    return [Compound(f"for (int {row} = 0; {row} < {count}; ++{row})", body)]


def _header(draft, axis):
    return draft.name("xyz"[axis]), f"@inner({axis})" if draft.chance(0.2) else "@inner"


def _loop(draft, team, axis, rows, whole=False):
    """An @inner loop, and its iterator as a coordinate."""
    (t, attribute), extent = _header(draft, axis), team.extents[axis]
    start, condition, step, iterator = f"{t} = 0", f"{t} < {extent}", f"++{t}", Int(t, 0, extent.low - 1)
    if draft.uses("capped-extents", 0.15):
        width = extent.low + draft.randrange(3) if whole else draft.randint(1, extent.low + 1)
        condition = f"{t} < min({draft.scalar(width)}, {extent})"
    elif not whole and extent.low > 1 and draft.uses("ragged", 0.3):
        some = draft.randrange(1, extent.low)
        match draft.randrange(7):
            case 0:
                condition, iterator = f"{t} < {some}", Int(t, 0, some - 1)
            case 1:
                start, iterator = f"{t} = {some}", Int(t, some, extent.low - 1)
            case 2:
                start, condition, step = f"{t} = {extent - 1}", f"{t} >= 0", f"--{t}"
            case 3:
                condition, step, iterator = f"{t} < {extent * 2}", f"{t} += 2", Int(t, 0, 2 * extent.low - 1) // 2
            case 4 if draft.uses("indirection"):
                condition = f"{t} < min({team.sizes}[{team.block}], {extent})"
            case 5 if rows and rows[-1].high < extent.low:
                condition = f"{t} <= {rows[-1] if draft.uses('uncapped-extents') else f'min({rows[-1]}, {extent - 1})'}"
            case _:
                condition = f"{t} < min({draft.disguised(team.block + some - 1, 0.5)}, {extent})"
    return Parallel(start, condition, step, attribute, axis), iterator


def _loops(draft, team, whole=False):
    """A loop for each of a team's axes, the outermost first, and the position, the fastest coordinate first."""
    loops, rows = [], team.rows
    for axis in reversed(range(len(team.extents))):
        loop, iterator = _loop(draft, team, axis, rows, whole)
        loops, rows = [*loops, loop], (*rows, iterator)
    return loops, list(rows[::-1][: len(loops)])


def everywhere(draft, team, contents):
    """A phase in which every position runs `contents(position)`."""
    loops, position = _loops(draft, team, whole=True)
    return inside(loops, contents(position))


def by_first(draft, team, body):
    return everywhere(draft, team, lambda position: [Compound(_only(position, [0] * len(position)), body)])


def _only(position, chosen):
    return f"if ({' && '.join(f'{iterator} == {at}' for iterator, at in zip(position, chosen, strict=True))})"


def _body(uniform, team, position):
    """What a position does in one phase."""
    draft, guard, body = uniform.draft, "", []
    x = position[0]
    if x.low < x.high and draft.uses("guards", 0.25):
        pivot = draft.choice([(x.low + x.high + 1) // 2, draft.randint(x.low + 1, x.high)])
        guard, x = draft.choice(
            [(f"if ({x} < {pivot})", replace(x, high=pivot - 1)), (f"if ({x} >= {pivot})", replace(x, low=pivot))]
        )
        position = [x, *position[1:]]
    scope = uniform.plus(integers=position[::-1], reads=team.private, writes=team.private)
    if draft.chance(0.2):
        scope = scope.plus(atomics=team.totals)
    if draft.uses("guards", 0.1):
        guard = _only(position, [draft.randint(iterator.low, iterator.high) for iterator in position])
        scope = sharing.alone(scope, team.areas)
    else:
        body, scope = sharing.divide(scope, uniform, list(team.areas), position)
    if (scratch := team.variable("scratch")) and draft.chance(0.4):
        body, scope = [*body, f"{scratch} = {value(scope)};"], scope.plus(values=[scratch] * 2)
    body += work(scope)
    return [Compound(guard, body)] if guard else body


def _nested(scope, team):
    """An @inner loop whose iterations are teams. Each has a part of some areas to itself, and may read the others."""
    draft, axis, body = scope.draft, len(team.extents) - 1, []
    loop, row = _loop(draft, team, axis, team.rows)
    arrays = [area for area in team.areas if area.layout != "scalar"]
    divided = draft.sample(arrays, draft.randint(1, len(arrays)))
    parts = tuple(area.part(sharing.own_coordinate(draft, row, team.extents[axis], body)) for area in divided)
    others = [sharing.anywhere(area) for area in team.areas if area not in divided]
    scope = replace(scope, continues="nested-jumps").plus(integers=[row], reads=others)
    smaller = replace(team, extents=team.extents[:axis], areas=parts, rows=(*team.rows, row))
    return inside([loop], body + sequence(scope, smaller, draft.randint(2, 3)))


def _with_barriers(scope, team):
    """Several phases in one @inner loop, with a local that lives through them."""
    draft = scope.draft
    loops, position = _loops(draft, team)
    local = Place("unsigned", draft.name("own"))
    first = PerPosition(local.type, local.base, init=value(scope.plus(integers=position)), exclusive=False)
    scope, team = replace(scope, continues=""), replace(team, private=(*team.private, lambda _: local))

    def stretch(scope):
        return [Compound("", _body(scope, team, position)), Barrier()]

    k, count = draft.name("k"), draft.choice([as_int(2), draft.scalar(2), team.block % 2 + 1])
    counting = scope.deeper().plus(integers=[Int(k, 0, 1)])
    if draft.uses("barriers-in-while", 0.3):
        loop = Compound(f"while ({k} < {count})", [*stretch(counting), Uniform(f"++{k};")])
        middle = [Uniform(f"int {k} = 0;"), loop]
    else:
        middle = [Compound(f"for (int {k} = 0; {k} < {count}; ++{k})", stretch(counting))] if draft.chance(0.4) else []
    return inside(loops, [first, *stretch(scope), *middle, stretch(scope)[0]])


def _tree_reduction(scope, team):
    """Halving over the greatest power of two that fits. In each step, the elements that are read are not written."""
    draft, half = scope.draft, 1 << (team.extents[0].low.bit_length() - 2)
    area = draft.choice([area for area in team.areas if area.layout != "scalar"])
    alive, plane = Int(draft.name("alive"), 1, half), below(replace(scope, reads=(), values=()), area.planes)
    loop, x = _loop(draft, team, 0, (), whole=True)
    body = store(scope, area.at(draft, plane, [x]), statements.load(draft, area.at(draft, plane, [x + alive])))
    if draft.chance(0.5):
        step = inside([loop], [Compound(f"if ({x} < {alive})", body)])
    else:
        # The host cannot retrace a loop that is under a test of device memory, so there the bound needs a cap.
        bound = alive if scope.depth == 0 and draft.uses("uncapped-extents") else f"min({alive}, {half})"
        step = inside([replace(loop, condition=f"{x} < {bound}")], body)
    if draft.uses("nested-loops" if team.rows else "while", 0.4):
        return [f"int {alive} = {half};", Compound(f"while ({alive} > 0)", [*step, f"{alive} /= 2;"])]
    return [Compound(f"for (int {alive} = {half}; {alive} > 0; {alive} /= 2)", step)]
