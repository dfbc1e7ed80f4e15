"""How the positions of one phase share memory. This is why a generated nest has no race.

In a phase, each area is used in one of these ways:

- all positions read any of it;
- all update it atomically, with one operator that commutes;
- each writes the elements at a one-to-one function of its coordinates, and reads only those, or some that none writes;
- one position does what it likes with it.
"""

from dataclasses import replace

from tests.nests.integers import as_int
from tests.nests.statements import below, held, moved


def anywhere(area, position=None):
    """Any element. Coordinates near `position` are the likeliest, since there a barrier is hardest to decide."""

    def place(scope):
        draft, coordinates = scope.draft, []
        for axis, extent in enumerate(area.free_extents):
            if position is None or draft.chance(0.2):
                coordinates.append(below(scope, extent))
            else:
                coordinates.append(position[axis] if draft.chance(0.5) else moved(draft, position[axis], extent))
        return area.at(draft, below(scope, area.planes), coordinates)

    return place


def alone(scope, areas):
    """The scope of code that has some areas to itself."""
    places = [anywhere(area) for area in areas]
    return scope.plus(reads=places, writes=places)


def own_coordinate(draft, iterator, extent, body):
    """A one-to-one function of an iterator. Any declarations that it needs are added to `body`."""
    coordinate = iterator if draft.chance(0.6) else moved(draft, iterator, extent)
    coordinate = draft.disguised(coordinate, 0.08)
    if draft.uses("indirection", 0.08):
        coordinate = replace(
            coordinate.named(f"{draft.permutation(extent.low)}[{coordinate}]"), low=0, high=extent.low - 1
        )
    if draft.uses("index-variables", 0.3):
        declaration, coordinate = held(draft, coordinate, iterator)
        body += declaration
    return coordinate


def divide(scope, uniform, areas, position):
    """Share out some areas. `uniform` is the scope around the phase. Gives declarations, and the scope after them."""
    draft, body = scope.draft, []
    arrays = [area for area in areas if area.layout != "scalar"]
    written = draft.sample(arrays, min(len(arrays), draft.choice([0, 1, 1, 1, 2] if scope.writes else [1, 1, 2])))
    for area in draft.sample(areas, len(areas)):
        if area in written:
            scope = _owned(scope, uniform, area, position, body)
        elif area.type == "unsigned" and draft.uses("atomics", 0.2):
            scope = scope.plus(atomics=[(anywhere(area, position), draft.choice(["+=", "-=", "^=", "|="]))])
        else:
            scope = scope.plus(reads=[anywhere(area, position)])
    return body, scope


def _owned(scope, uniform, area, position, body):
    draft, extents = scope.draft, area.free_extents
    own = [own_coordinate(draft, iterator, extent, body) for iterator, extent in zip(position, extents, strict=True)]
    if len(own) > 1 and extents[0].low == extents[1].low and draft.chance(0.2):
        own[:2] = own[1], own[0]
    span, room = own[0].high - own[0].low + 1, extents[0].low - 1 - own[0].high

    def mine(scope):
        return area.at(draft, below(scope, area.planes), own)

    if span <= room and draft.uses("regions", 0.7):
        beyond = [own[0] + draft.choice([span, room]), *own[1:]]
        return scope.plus(reads=[mine, lambda scope: area.at(draft, below(scope, area.planes), beyond)], writes=[mine])
    if area.planes > 1 and area.layout == "planar" and not area.fixed and draft.uses("regions", 0.3):
        size = as_int(1)
        for extent in extents:
            size *= extent
        shift = draft.choice([1, size - 1, _steady(uniform, size.low + 1)])
        shifted = [lambda scope: area.at(draft, 0, own, shift)]
        return scope.plus(reads=shifted, writes=shifted)
    if area.planes > 1 and draft.uses("regions", 0.5):
        plane = _steady(uniform, area.planes)
        other = as_int(1) - plane if area.planes == 2 else (plane + 1) % area.planes

        def elsewhere(scope):
            return area.at(draft, other, [moved(draft, *pair) for pair in zip(position, extents, strict=True)])

        return scope.plus(reads=[elsewhere], writes=[lambda scope: area.at(draft, plane, own)])
    return scope.plus(reads=[mine], writes=[mine])


def _steady(uniform, count):
    """An integer below `count` that is the same for all positions, throughout the phase."""
    return below(replace(uniform, reads=(), values=()), count)
