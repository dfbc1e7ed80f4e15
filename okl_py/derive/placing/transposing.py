"""Turns the adjoint of a small matrix product within a block into the transposed product.

If all positions read `s[m]`, then all add to `grad_s[m]`. Each position takes one `m` instead, and goes through what
the others have left in `@shared` memory:

    for (int n = 0; n < 35; ++n; @inner)                 for (int n = 0; n < 35; ++n; @inner)
      for (int m = 0; m < 35; ++m)                         staged[0][n] = grad_r;
        @atomic grad_s[m] += D[n + 35 * m] * grad_r;     for (int m = 0; m < 35; ++m; @inner)
                                                           for (int n = 0; n < 35; ++n)
                                                             grad_s[m] += D[n + 35 * m] * staged[0][n];

The same terms are added, only later. That is right if the phase does nothing to the gradient but add to it, and the
loop over `m` changes nothing that the terms read. products.py finds such loops.
"""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import takewhile

from okl_py.derive import forms, loops
from okl_py.derive.blocks import Block
from okl_py.derive.effects import Effects
from okl_py.derive.meeting import Meetings
from okl_py.derive.placing import packing
from okl_py.derive.placing.owners import with_exclusive_gradients
from okl_py.derive.placing.products import Operand, Product, products_in
from okl_py.derive.placing.rows import with_rows_as_loops
from okl_py.derive.placing.terms import one_product_each
from okl_py.derive.placing.turns import Turns, guards_of
from okl_py.diagnostics import NOWHERE
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, PLAIN, Array, Pointer, Type

_FEWEST_TRIPS_TO_SPLIT = 16
_FREE_BYTES = 16 * 2**10
"""Products that stage no more than this together do so at once. Larger ones take turns, with the same memory."""


def with_transposed_products(body: n.Body, most_shared_bytes: int) -> n.Body:
    def transposed(nest: n.Loop, room: int) -> n.Body:
        nest = with_rows_as_loops(nest, Meetings(nest, body))
        facts = Effects((*loops.map_nests(body, lambda _: ()), nest))
        return _Nest(nest, Meetings(nest, body), facts, room).transposed()

    def in_nest(nest: n.Loop) -> n.Body:
        """The nest as it is shows how much shared memory a tile needs, once some gradients have left that."""
        alone, meetings = transposed(nest, most_shared_bytes), Meetings(nest, body)
        needed = _shared_bytes(with_exclusive_gradients(alone))
        tiles = packing.tiles_to_pack(nest, meetings, needed, most_shared_bytes)
        if tiles < 2 or not (several := packing.packed(nest, tiles, meetings)):
            return alone
        together = transposed(several, most_shared_bytes + tiles * (_shared_bytes(alone) - needed))
        return together if _shared_bytes(with_exclusive_gradients(together)) <= most_shared_bytes else alone

    return loops.map_nests(body, in_nest)


def _shared_bytes(body: n.Body) -> int:
    return sum(symbol.type.size for symbol in walk.declared_in(body) if symbol.storage is n.Storage.SHARED)


class _Nest:
    def __init__(self, nest: n.Loop, meetings: Meetings, facts: Effects, most_shared_bytes: int) -> None:
        self._nest, self._meetings, self._facts = nest, meetings, facts
        self._block = Block(nest, meetings.algebra)
        self._room = most_shared_bytes - _shared_bytes((nest,))
        self._slots: dict[Type, int] = {}
        """For each type, how many values a position stages at once."""
        self._arrays: dict[Type, n.Symbol] = {}

    def transposed(self) -> n.Body:
        chain = list(takewhile(lambda loop: not loops.is_inner(loop), loops.chain_of(self._nest)))
        if not chain or loops.loops_in(chain[-1].body, loops.is_outer):
            return (self._nest,)
        rounds = {phase: self._rounds(phase) for phase in loops.outermost(chain[-1].body, loops.is_inner)}
        for type, slots in self._slots.items():
            shape = type
            for size in (*self._block.sizes.values(), slots):
                shape = Array(shape, size)
            self._arrays[type] = n.Symbol("staged", shape, PLAIN, n.Storage.SHARED)
        body = loops.map_outermost(chain[-1].body, loops.is_inner, lambda phase: self._phase(phase, rounds[phase]))
        return loops.around(chain, (*(n.Declare(NOWHERE, stage) for stage in self._arrays.values()), *body))

    def _rounds(self, phase: n.Loop) -> list[list[Product]]:
        """The products of a phase that fit in shared memory, in the groups that are staged together."""
        chain = loops.chain_of(phase)
        if sorted(map(loops.axis_of, chain)) != list(self._block.sizes):
            return []
        rounds: list[list[Product]] = []
        for product in products_in(chain, self._meetings, self._facts):
            free = min(max(_FREE_BYTES, self._bytes({})), self._room)
            joined = next((each for each in rounds if self._bytes(_slots_of([*each, product])) <= free), [])
            slots = _slots_of([*joined, product])
            if self._bytes(slots) <= self._room:
                self._slots = _most(self._slots, slots)
                rounds += [] if joined else [joined]
                joined.append(product)
        return rounds

    def _bytes(self, slots: dict[Type, int]) -> int:
        """The size of the staging arrays, if they must also have some slots."""
        return self._block.positions * sum(type.size * count for type, count in _most(self._slots, slots).items())

    def _phase(self, phase: n.Loop, rounds: list[list[Product]]) -> n.Body:
        """The first round is staged by the phase itself. The operands of the others wait in `@exclusive` arrays."""
        chain = loops.chain_of(phase)
        before: list[n.Stmt] = []
        after: list[n.Stmt] = []
        staging: dict[n.Stmt, list[n.Stmt]] = {}
        for number, products in enumerate(rounds):
            firsts = _first_slots(products)
            held = {
                type: n.Symbol("held", Array(type, slots), PLAIN, n.Storage.EXCLUSIVE)
                for type, slots in (_slots_of(products) if number else {}).items()
            }
            for type, symbol in held.items():
                before.append(n.Declare(NOWHERE, symbol, forms.zero(symbol.type)))
                counter, slot = loops.new_counter("slot")
                copy = build.assign(self._staged(chain, type, slot), build.index(build.variable(symbol), slot))
                after += loops.around(
                    chain, (build.counted(counter, build.literal(forms.length_of(symbol.type)), (copy,)),)
                )
            for operand, first in firsts.items():
                slot, type = operand.slot(first), operand.place.type
                target = build.index(build.variable(held[type]), slot) if number else self._staged(chain, type, slot)
                staging.setdefault(operand.before, []).extend(
                    loops.around(operand.within, (build.assign(target, operand.place),))
                )
            for product in products:
                values = {
                    place: self._staged(chain, place.type, each.slot(firsts[each]))
                    for place, each in product.operands.items()
                }
                after += self._gather(chain, product, values)
        moved = {site for products in rounds for product in products for site in product.sites}

        def visit(statement: n.Stmt) -> n.Body:
            rest = walk.map_bodies(statement, lambda inner: walk.flat_map(inner, visit))
            return () if statement in moved else (*staging.get(statement, ()), rest)

        return forms.with_own_symbols((*before, *visit(phase), *after)) if rounds else (phase,)

    def _staged(self, chain: list[n.Loop], type: Type, slot: n.Expr) -> n.Expr:
        place = build.index(build.variable(self._arrays[type]), slot)
        for loop in sorted(chain, key=loops.axis_of, reverse=True):
            place = build.index(place, loops.trip_of(loop))
        return place

    def _gather(self, chain: list[n.Loop], product: Product, staged: dict[n.Expr, n.Expr]) -> n.Body:
        """The phase in which the positions take the trips of the product's loop."""
        sizes = {loop: self._block.sizes[loops.axis_of(loop)] for loop in product.positions}
        width, values = math.prod(sizes.values()), product.values
        is_global = all(isinstance(symbol.type, Pointer) for symbol in forms.written_by(*product.sites))
        guards = guards_of(product, self._meetings.algebra)
        is_operator = is_global and (width < len(values) or guards)
        may_count_up = loops.iterator_of(product.loop).type.size >= INT.size  # A narrow one may have no room to end.
        if len(sizes) == 1 and may_count_up and not is_operator:
            role = loops.inner_attribute(loops.axis_of(product.positions[0]))
            if len(values) > width:
                role = n.Attribute(NOWHERE, "tile", (build.literal(width), n.Attribute(NOWHERE, ""), role))
            loop = replace(loops.over_range(loops.iterator_of(product.loop), values), attributes=(role,))
            terms = walk.rewrite_body(product.terms, walk.replacing(staged))
            parts = one_product_each(terms, self._facts) if width >= _FEWEST_TRIPS_TO_SPLIT else [terms]
            return loops.around([loop if each in sizes else each for each in chain], product.summing(parts, staged))
        parallel, position = {}, build.ZERO
        for loop, size in reversed(sizes.items()):
            counter, at = loops.new_counter("xyz"[loops.axis_of(loop)])
            parallel[loop] = loops.inner_loop(counter, build.literal(size), loops.axis_of(loop))
            position = build.add(at, build.multiply(build.literal(size), position))
        code = Turns(product, staged, position, width).code(guards, self._facts)
        return loops.around([parallel.get(loop, loop) for loop in chain], code)


def _first_slots(products: list[Product]) -> dict[Operand, int]:
    firsts: dict[Operand, int] = {}
    for operand in dict.fromkeys(operand for product in products for operand in product.operands.values()):
        firsts[operand] = sum(other.slots for other in firsts if other.place.type is operand.place.type)
    return firsts


def _slots_of(products: list[Product]) -> dict[Type, int]:
    return {operand.place.type: first + operand.slots for operand, first in _first_slots(products).items()}


def _most(ours: dict[Type, int], theirs: dict[Type, int]) -> dict[Type, int]:
    return {type: max(ours.get(type, 0), theirs.get(type, 0)) for type in ours | theirs}
