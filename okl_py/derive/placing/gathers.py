"""Splits the adjoint of a simple nest, so that each iteration can gather what others would have scattered to it.

A simple nest is one chain of parallel loops. The additions to its gradients only read what the nest does not add to. So
any iteration can compute any other's, provided that whatever clears a gradient waits for a second nest. stencils.py
does that for neighbours. For a product such as `C(j, i) += A(p, i) * B(j, p)`, two loops change places:

    for (i ...; @tile(16, @outer, @inner))               for (i ...; @tile(16, @outer, @inner))
      for (j ...; @tile(16, @outer, @inner))               for (p ...; @tile(16, @outer, @inner))
        for (p ...)                                          for (j ...)
          @atomic grad_A(p, i) += grad_C(j, i) * B(j, p);      grad_A(p, i) += grad_C(j, i) * B(j, p);
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from okl_py.derive import effects, forms, gradients, loops
from okl_py.derive.effects import Effects
from okl_py.derive.meeting import Meetings
from okl_py.derive.placing import stencils
from okl_py.derive.placing.edges import split_at_edges
from okl_py.derive.placing.tiles import as_tiles
from okl_py.derive.slicing import sliced, without_unused_variables
from okl_py.tree import nodes as n
from okl_py.tree import walk


def with_gathers(body: n.Body) -> n.Body:
    facts = Effects(body)
    return loops.map_nests(body, lambda nest: _split(nest, body, facts))


def _split(nest: n.Loop, host: n.Body, facts: Effects) -> n.Body:
    chain = loops.chain_of(nest)
    body = chain[-1].body
    if loops.loops_in(body) or n.Atomic in map(type, walk.statements(body)):
        return (nest,)

    if any(map(_header_may_trap, chain)):
        return (nest,)

    def slice_for(symbols: set[n.Symbol], changes: Mapping[n.Stmt, n.Body] | None = None) -> n.Body:
        code = forms.replacing(body, changes) if changes else body
        return without_unused_variables(sliced(facts, code, {symbol: effects.whole(symbol) for symbol in symbols}))

    own, meetings = walk.declared_in([nest]), Meetings(nest, host)
    written = forms.written_by(nest) - own
    summed = {s for s in gradients.only_added_to(nest) - own if forms.written_by(*slice_for({s})) - own == {s}}
    additions = [each for each, store in forms.stores_in(body) if forms.root(store.target) in summed]
    meeting = meetings.meeting(additions)
    roots = [symbol for each in additions if each in meeting for symbol in forms.written_by(each)]
    scattered = list(dict.fromkeys(roots))
    swapped = {s: code for s in scattered if (code := _swapped(chain, slice_for({s}), s, meetings))}
    gathered = [s for s in scattered if s not in swapped]
    products = tuple(each for code in swapped.values() for each in code)
    if gathered:
        split = split_at_edges(chain, gathered, meetings.algebra)
        tiles, sums = as_tiles(chain, slice_for(summed - swapped.keys(), split.inside), meetings.algebra)
        if stencil := stencils.as_gather(tiles, sums, gathered, host):
            rest = slice_for(written, dict.fromkeys(additions, ()) | split.at_edges)
            return forms.with_own_symbols((*products, *stencil, *loops.around(chain, rest)))
    if not products:
        return (nest,)
    return forms.with_own_symbols((*products, *loops.around(chain, slice_for(written - swapped.keys()))))


def _swapped(chain: list[n.Loop], body: n.Body, gradient: n.Symbol, meetings: Meetings) -> n.Body | None:
    """The nest for one gradient, if all its additions are in one loop that can take the place of a parallel one."""
    *start, loop = body
    if not loops.is_box(chain) or loops.all_loops(start):
        return None
    if not (isinstance(loop, n.Loop) and loop.init and loops.header(loop).step.value):
        return None
    inside, varying = walk.declared_in([loop]), walk.declared_in([*start, *chain[:1]]) - {loops.iterator_of(loop)}
    if forms.written_by(loop) - inside != {gradient} or gradient in forms.written_by(*start):
        return None
    if _header_may_trap(loop) or not varying.isdisjoint(forms.read_by(replace(loop, body=()))):
        return None
    targets = [store.target for _, store in forms.stores_in([loop]) if forms.root(store.target) is gradient]
    offsets = [effects.offset_of(target, meetings.algebra) for target in targets]
    if not (offset := offsets[0]) or any(other is None or other.key != offset.key for other in offsets):
        return None
    used = {symbol for term in offset.terms for symbol in term.symbols}
    absent = [each for each in chain if loops.iterator_of(each) not in used]
    if len(absent) != 1 or loops.iterator_of(loop) not in used or not loops.is_tiled(absent[0]):
        return None
    if not loops.may_grow(absent[0]):
        return None
    serial = replace(absent[0], attributes=(), body=(*start, *loop.body))
    parallel = replace(loop, attributes=absent[0].attributes, pragmas=())
    return loops.around([parallel if each is absent[0] else each for each in chain], (serial,))


def _header_may_trap(loop: n.Loop) -> bool:
    """Such a header may rely on the loops around it not to be empty, so neither it nor they can change."""
    return any(map(walk.may_trap, forms.operands_of(loop)))
