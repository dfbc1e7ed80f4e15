"""A flat loop is a nest that amounts to one loop, whose iterations are numbered through all its tiles.

A `@tile` loop is the usual example. Its guards only bound the number of an iteration, so one test of a group's first
and last iteration can stand for all of them.
"""

from __future__ import annotations

from okl_py.analysis.elementwise import Elementwise
from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.tree import build, intrinsics, walk
from okl_py.tree import nodes as n

MOST_LIGHT_INSTRUCTIONS = 64
"""An iteration of up to so many is light: it waits for memory. In a heavier one, registers matter more."""
_DIVISION_INSTRUCTIONS = 8


def flat_loop(site: Site) -> Elementwise:
    """Raises `Declined` unless the nest is a flat loop."""
    plan, parallel = site.plan, walk.parallel_loops([site.loop])
    if plan.block is None or any(loop.axis or not plan.is_filled_by(loop) for loop in parallel):
        raise Declined("it needs one axis, with a constant block that its @inner loop fills")
    return Elementwise(site.facts, site.loop, plan.block[0])


def light_flat_loop(site: Site) -> Elementwise | None:
    """The nest as a flat loop, if its iterations are light and its guards are exact for any sizes."""
    try:
        flat = flat_loop(site)
    except Declined:
        return None
    is_exact = site.facts.definitions.is_structured and not flat.modular
    return flat if is_exact and instructions(flat.unguarded) <= MOST_LIGHT_INSTRUCTIONS else None


def is_light_nest(site: Site) -> bool:
    """Whether each position does little, and does it alone. Unlike a flat loop, it may have any grid and any block."""
    statements = list(walk.statements(site.loop.body))
    keeps_data = any(isinstance(each, n.Declare) and each.symbol.storage is not n.Storage.LOCAL for each in statements)
    if keeps_data or any(isinstance(each, n.Barrier) for each in statements):
        return False
    innermost = [loop for loop in walk.parallel_loops([site.loop]) if not any(map(walk.holds_parallel_loop, loop.body))]
    is_one_body = len(innermost) == 1 and not any(isinstance(each, n.Loop) for each in statements)
    is_plain = is_one_body and site.facts.definitions.is_structured
    return is_plain and instructions(innermost[0].body) <= MOST_LIGHT_INSTRUCTIONS


def in_range(flat: Elementwise, first: n.Expr, end: n.Expr) -> list[n.Expr]:
    """The conditions under which all the iterations from `first` to `end - 1` pass the loop's guards."""
    return [
        *(build.binary(">=", first, floor.expression()) for floor in flat.floors),
        *(build.binary("<=", end, ceiling.expression()) for ceiling in flat.ceilings),
    ]


def instructions(body: n.Body) -> int:
    """Roughly how many instructions a body takes. One that holds a loop counts as just too many to be light."""
    count = 0
    for node in walk.walk_with_helpers(*body):
        if isinstance(node, n.Loop):
            return MOST_LIGHT_INSTRUCTIONS + 1
        if isinstance(node, n.Builtin) and node.value is None:
            count += intrinsics.of(node).cost
        elif isinstance(node, n.Binary | n.Assign) and node.value is None:
            count += _DIVISION_INSTRUCTIONS if node.op in ("/", "%") else 1
    return count
