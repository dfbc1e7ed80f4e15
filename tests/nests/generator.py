"""Makes a program from a seed: one nest, or several with host code around them."""

from dataclasses import replace

from tests.nests import binning, blocks, elements, elementwise, nested_tiles, rows, strided
from tests.nests.choices import FORCED_PROPERTIES
from tests.nests.draft import Draft
from tests.nests.integers import Int
from tests.nests.model import Compound, Program
from tests.nests.statements import Scope

_SPECIAL_KINDS = {
    "elements": elements,
    "elementwise": elementwise,
    "grid-stride": strided,
    "binning": binning,
    "nested-tiles": nested_tiles,
    "rows": rows,
}


def generate(seed, without=()):
    """A program that has no race."""
    return _program(seed, Draft(seed, without))


def with_race(seed):
    """A program whose positions give a plain variable different values, or None if the seed has no place for that.

    A value that is wrongly taken to be uniform shows only here: the compiler must refuse it or give plain C's answer.
    """
    draft = Draft(seed, (), plants_races=True)
    program = _program(seed, draft)
    return program if draft.has_race else None


def _program(seed, draft):
    scope, body = Scope(draft, integers=(draft.scalar(draft.randint(1, 5)),)), []
    for _ in range(2 if draft.uses("host", 0.25) else 1):
        if draft.uses("host", 0.3):
            local = (scope.integer() * 2 + 1).named(draft.name("h"))
            body += [f"int {local} = {local.low - 1};", f"if ({scope.integers[0]} > 0) ++{local};"]
            scope = scope.plus(integers=[local])
        body += _on_host(replace(scope, reads=tuple(blocks.earlier_results(draft))))
    # Each round through the rows turns fusing off for other ones, so that every row is also run with it.
    rounds, row = divmod(seed, len(FORCED_PROPERTIES))
    properties = FORCED_PROPERTIES[row] | ({"fp_contract": False} if (row + rounds) % 5 == 4 else {})
    return Program(seed, list(draft.helpers.values()), draft.parameters, draft.values, body, properties, draft.used)


def _on_host(scope):
    draft = scope.draft
    if draft.uses("host", 0.12):
        sweep = Int(draft.name("sweep"), 0, 1)
        return [Compound(f"for (int {sweep} = 0; {sweep} < 2; ++{sweep})", _nest(scope.plus(integers=[sweep])))]
    if draft.uses("host", 0.08):
        return [Compound(f"if ({scope.integers[0]} > 0)", _nest(scope))]
    return _nest(scope)


def _nest(scope):
    draft = scope.draft
    kind = next((kind for feature, kind in _SPECIAL_KINDS.items() if draft.uses(feature, 0.17)), blocks)
    body, written = kind.nest(scope)
    draft.results += written
    return body
