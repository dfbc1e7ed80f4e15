"""Makes a program from a seed: one nest, or several with host code around them."""

from dataclasses import replace

from tests.nests import blocks, elements, elementwise
from tests.nests.choices import FORCED_PROPERTIES
from tests.nests.draft import Draft
from tests.nests.integers import Int
from tests.nests.model import Compound, Program
from tests.nests.statements import Scope


def generate(seed, without=()):
    draft = Draft(seed, without)
    scope, body = Scope(draft, integers=(draft.scalar(draft.randint(1, 5)),)), []
    for _ in range(2 if draft.uses("host", 0.25) else 1):
        if draft.uses("host", 0.3):
            local = (scope.integer() * 2 + 1).named(draft.name("h"))
            body += [f"int {local} = {local.low - 1};", f"if ({scope.integers[0]} > 0) ++{local};"]
            scope = scope.plus(integers=[local])
        body += _on_host(replace(scope, reads=tuple(blocks.earlier_results(draft))))
    # A generator of its own picks the properties, so that a new row of the table changes no seed's kernel.
    properties = Draft(seed + 1, ()).choice(FORCED_PROPERTIES)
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
    kind = elements if draft.uses("elements", 0.2) else elementwise if draft.uses("elementwise", 0.2) else blocks
    body, written = kind.nest(scope)
    draft.results += written
    return body
