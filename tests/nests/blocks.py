"""A nest of several phases: its grid, its block, and the storage that the phases work on."""

import math
from dataclasses import replace

from tests.nests import fused, phases, sharing, statements
from tests.nests.draft import REALS
from tests.nests.integers import Int, as_int, flat
from tests.nests.memory import Area, Place
from tests.nests.model import Parallel, PerPosition, inside
from tests.nests.statements import below, load, value

_LINES = [(1,), (2,), (4,), (5,), (7,), (8,), (8,), (13,), (16,), (32,), (33,), (64,)]
_BOXES = [(2, 2), (3, 3), (4, 4), (5, 3), (8, 2), (3, 4), (1, 5), (8, 5), (2, 2, 2), (3, 3, 2), (4, 2, 3)]
_TYPES = ["unsigned"] * 5 + ["double", "double", "unsigned short"]


def nest(scope):
    draft = scope.draft
    shape = draft.choice(_BOXES if draft.uses("axes", 0.7) else _LINES)
    extents = tuple(draft.scalar(size) if draft.uses("run-time-extents", 0.4) else as_int(size) for size in shape)
    loops, block = _grid(draft, draft.block_count(math.prod(shape)))
    blocks, body = block.high + 1, []
    sizes = draft.array("sizes", "int", blocks, below=max(shape) + 2, const=True).names[0]
    team = phases.Team(extents, block, sizes)

    number = block.named(draft.name("block"))
    owner = f"{draft.permutation(blocks)}[{block}]" if draft.uses("indirection", 0.25) else block
    body.append(f"const int {number} = {owner};")
    given = _global_area(draft, team, number, body, const=True)[0]
    scope = replace(scope, continues="continue").plus(integers=[number], reads=[sharing.anywhere(given)])
    if draft.uses("atomics", 0.4):
        totals = draft.array("totals", "unsigned", 5)
        team = replace(team, totals=((_in_argument(totals), draft.choice(["+=", "^="])),))
    written = []
    if draft.uses("global", 0.6):
        area, argument = _global_area(draft, team, number, body)
        team, written = replace(team, areas=(area,)), [argument]
    scope, team = _plain_variables(scope, team, body)

    out = draft.array("out", "unsigned", blocks * math.prod(shape))
    result = Area(
        "unsigned", ((out.names[0], as_int(math.prod(shape)) * number),), "planar", 1, extents, is_global=True
    )
    body += _with_storage(scope, team, result, draft.randint(2, 4))
    if draft.uses("fused-reductions", 0.5):
        body += phases.everywhere(
            draft, team, lambda at: fused.reductions(draft, result.at(draft, 0, at), number, blocks)
        )
    if carried := team.variable("carried"):
        body += phases.by_first(draft, team, [f"{result.at(draft, 0, [0] * len(shape))} += {carried};"])
    return inside(loops, body), [*written, out]


def _in_argument(argument):
    return lambda scope: Place(argument.type, scope.draft.choice(argument.names), below(scope, argument.size), True)


def earlier_results(draft):
    return [_in_argument(argument) for argument in draft.results[-2:]]


def _grid(draft, count):
    """@outer loops of about `count` iterations in all, and the number of a block."""
    rows = draft.choice([2, 3]) if draft.uses("grids", 0.4) else 1
    counts = [max(count // rows, 1), rows] if rows > 1 else [count]
    loops, coordinates = [], []
    for count in counts:
        b = draft.name("b")
        first, step = (draft.randrange(4), draft.randint(1, 3)) if draft.uses("grids", 0.5) else (0, 1)
        last = first + step * (count - 1)
        end = last + draft.randint(1, step)
        bound = draft.scalar(end) if draft.chance(0.7) else end
        tiled = len(counts) == 1 and draft.uses("tiles", 0.2)
        attribute = draft.choice(["@tile(2, @outer)", "@tile(3, @outer, @outer)"]) if tiled else "@outer"
        if draft.uses("grids", 0.15):
            loops.append(Parallel(f"{b} = {last}", f"{b} >= {first}", f"{b} -= {step}", attribute))
        else:
            loops.append(Parallel(f"{b} = {first}", f"{b} < {bound}", f"{b} += {step}", attribute))
        coordinates.append((Int(b, first, last) - first) // step)
    return loops[::-1], flat(coordinates, counts)


def _global_area(draft, team, number, body, const=False):
    type, planes = draft.choice(_TYPES), draft.randint(1, 2)
    size = planes * math.prod(extent.low for extent in team.extents)
    twice = not const and draft.uses("aliases", 0.7)
    argument = draft.array("in" if const else "g", type, size * (number.high + 1), const=const, twice=twice)
    views = [(name, as_int(size) * number) for name in argument.names]
    if draft.uses("pointers", 0.4):
        name = draft.name("part")
        body.append(f"{'const ' if const else ''}{type} *{name} = {views[-1][0]} + {views[-1][1]};")
        views.append((name, as_int(0)))
    layout = draft.choice(["planar", "planar", "interleaved"])
    area = Area(type, tuple(views), layout, planes, team.extents, is_global=True)
    if draft.uses("dims", 0.5):
        draft.parameters[-1] += area.dim_attributes(number.high + 1)
        area = replace(area, dim_call=f"{argument.names[-1]}({{}}, {number})")
    return area, argument


def _shared_area(draft, team, body):
    name, type, planes = draft.name("s"), draft.choice(_TYPES), draft.choice([1, 2, 2, 3])
    layout = draft.choice(["planar", "planar", "interleaved", "subscripts", "subscripts"])
    sizes, views = [extent.low for extent in team.extents], [(name, as_int(0))]
    area = Area(type, (), layout, planes, team.extents)
    if layout == "subscripts":
        lengths = [sizes[0] + draft.randrange(2), *sizes[1:], *([planes] if planes > 1 else [])]
        body.append(f"@shared {type} {name}{''.join(f'[{length}]' for length in reversed(lengths))};")
    else:
        if draft.uses("dims", 0.4):
            area = replace(area, dim_call=f"{name}({{}})")
        attributes = area.dim_attributes() if area.dim_call else ""
        body.append(f"@shared {type} {name}[{planes * math.prod(sizes)}]{attributes};")
        if draft.uses("pointers", 0.4):
            views.append((draft.name("view"), as_int(0)))
            body.append(f"{type} *{views[-1][0]} = {name};")
    return replace(area, views=tuple(views))


def _plain_variables(scope, team, body):
    draft, plain = scope.draft, {}
    for feature in ("scratch", "state", "carried", "alike", "pivot"):
        if draft.uses(feature, 0.4):
            plain[feature] = draft.name(feature)
            init = "" if feature == "scratch" else f" = {value(scope, 0)}"
            body.append(f"unsigned {plain[feature]}{init};")
    if "state" in plain:
        plain["side"] = draft.name("side")
        body.append(f"int {plain['side']} = 0;")
        scope = scope.plus(integers=[Int(plain["side"], 0, 1)])
    scope = scope.plus(values=[plain[feature] for feature in ("state", "alike", "pivot") if feature in plain])
    return scope, replace(team, plain=tuple(plain.items()))


def _with_storage(scope, team, result, count):
    """Declare @shared and @exclusive data, fill it, work on it, and add what it holds at the end to `result`."""
    draft, body, areas, private, unset = scope.draft, [], [], [], []
    while len(areas) < 2 and draft.uses("shared", 0.3 if areas else 0.9):
        areas.append(_shared_area(draft, team, body))
    if not areas and not team.areas:
        team = replace(team, areas=(result,))
    if draft.uses("shared-scalars", 0.4):
        name = draft.name("s")
        body += [f"@shared unsigned {name};", *phases.by_first(draft, team, [f"{name} = {value(scope)};"])]
        areas.append(Area("unsigned", ((name, as_int(0)),), "scalar", 1, ()))
    while len(private) < 3 and draft.uses("exclusive", 0.3 if private else 0.9):
        name, length, initialised = draft.name("own"), draft.choice([0, 0, 2, 3]), draft.chance(0.4)
        items = ", ".join(value(scope, 0) for _ in range(draft.randint(1, length or 1)))
        init = (f"{{{items}}}" if length else items) if initialised else ""
        body.append(PerPosition("unsigned", name, f"[{length}]" if length else "", init))
        places = [Place("unsigned", name, as_int(at)) for at in range(length)] or [Place("unsigned", name)]
        private, unset = private + places, unset + ([] if initialised else places)
        team = replace(team, private=(*team.private, _exclusive(name, length)))

    def elements(position, areas):
        return [area.at(draft, plane, position) for area in areas for plane in range(area.planes)]

    def fill(position):
        places = elements(position, [area for area in areas if area.layout != "scalar"]) + unset
        texts = [value(scope.plus(integers=position), 0) for _ in places]
        return [
            f"{place} = ({text} + {flat(position, team.extents).operand()}){' % 61u' if place.type in REALS else ''};"
            for place, text in zip(places, texts, strict=True)
        ]

    def collect(position):
        total = result.at(draft, 0, position)
        return [f"{total} = 3u * {total} + {load(draft, place)};" for place in elements(position, areas) + private]

    if unset or any(area.layout != "scalar" for area in areas):
        body += phases.everywhere(draft, team, fill)
    working = replace(team, areas=(*team.areas, *areas))
    body += phases.sequence(scope, working, count)
    if scope.depth == 0 and draft.uses("inner-scopes", 0.2):
        body += statements.control(scope, lambda inner: _with_storage(inner, working, result, 1), 1)
    return body + (phases.everywhere(draft, team, collect) if areas or private else [])


def _exclusive(name, length):
    return lambda scope: Place("unsigned", name, below(scope, length) if length else None)
