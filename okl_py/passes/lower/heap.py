"""Moves large variables of a CPU's kernels and helpers to the heap, since a thread's stack may be small."""

from __future__ import annotations

from okl_py.analysis.sizes import private_bytes
from okl_py.passes.compilation import Site
from okl_py.passes.views import buffer_of, relocated
from okl_py.plan import Variant
from okl_py.tree import build, helpers, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import initialisation
from okl_py.tree.types import LONG, Array, Record

_TILE_STACK_BYTES = 256 * 1024
"""What the variables of one tile may take of the stack."""
_HELPER_STACK_BYTES = 16 * 1024
"""What the variables of one helper may take of the stack. It is less, since helpers nest and may recurse."""
_SMALL_BYTES = 256
"""A variable of up to this size always stays on the stack."""


def move_to_heap(site: Site) -> Variant:
    if site.target.threads:
        return site.variant
    body = _within_budget(site.loop.body, _TILE_STACK_BYTES)
    copies: helpers.Copies = {}

    def replacement(node: n.Node) -> n.Node | None:
        if not isinstance(node, n.Call):
            return None
        function = helpers.rewritten(node.function, copies, in_a_helper)
        return helpers.calling(walk.map_children(node, lambda each: walk.rewrite(each, replacement)), function)

    def in_a_helper(body: n.Body) -> n.Body:
        return walk.rewrite_body(_within_budget(body, _HELPER_STACK_BYTES), replacement)

    if private_bytes(body) > _HELPER_STACK_BYTES:
        body = walk.rewrite_body(body, replacement)
    return site.with_body(*site.variant.body[:-1], walk.with_body(site.loop, body))


def _within_budget(body: n.Body, budget: int) -> n.Body:
    """The body with only its smallest variables, up to `budget` bytes, on the stack.

    Each of the others has one buffer on the heap, however often its scope is entered.
    """
    declared = dict.fromkeys(s.symbol for s in walk.statements(body) if isinstance(s, n.Declare))
    owners, addresses = [], {}
    for symbol in sorted(declared, key=lambda symbol: symbol.type.size):
        budget -= symbol.type.size
        if budget < 0 and symbol.type.size > _SMALL_BYTES and isinstance(symbol.type, Array | Record):
            owner, addresses[symbol] = buffer_of(symbol, build.literal(symbol.type.size, LONG))
            owners.append(owner)
    if not owners:
        return body
    body = walk.map_statements(
        body, lambda s: initialisation(s) if isinstance(s, n.Declare) and s.symbol in addresses else (s,)
    )
    return *owners, *relocated(body, addresses)
