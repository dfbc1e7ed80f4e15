"""Makes a `@shared` gradient `@exclusive`, if each of its elements is used by only one position.

    @shared double grad_s[4][35] = {};                   @exclusive double grad_s[4] = {};
    for (int m = 0; m < 35; ++m; @inner)                 for (int m = 0; m < 35; ++m; @inner)
      for (int f = 0; f < 4; ++f) grad_s[f][m] += ...;     for (int f = 0; f < 4; ++f) grad_s[f] += ...;
    for (int n = 0; n < 35; ++n; @inner)                 for (int n = 0; n < 35; ++n; @inner)
      grad_q[n] += grad_s[0][n];                           grad_q[n] += grad_s[0];

That is common once a product is transposed: the position that stored an element also gathers its gradient. It is legal
since, for each axis of the block, one subscript is the position in every access. Those subscripts then name the
position's own copy, and nothing else does.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from okl_py.analysis.linear import Algebra
from okl_py.derive import effects, forms, loops
from okl_py.derive.gradients import Gradient
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Array, Type

_MOST_NUMBERS = 32
"""With more of these for a position, they would not stay in registers."""


class _Access(NamedTuple):
    place: n.Expr
    chain: list[n.Loop]
    """The `@inner` loops around it."""


def with_exclusive_gradients(body: n.Body) -> n.Body:
    return loops.map_nests(body, lambda nest: _in_nest(nest, loops.algebra_in(nest, body)))


def _in_nest(nest: n.Loop, algebra: Algebra) -> n.Body:
    axes = {loops.axis_of(loop) for loop in loops.loops_in([nest], loops.is_inner) if not _has_one_trip(loop)}
    counters = {loops.iterator_of(loop) for loop in loops.all_loops([nest]) if _is_constant_and_serial(loop)}
    result: n.Body = (nest,)
    room = _MOST_NUMBERS
    for symbol, accesses in _accesses(nest).items():
        owners = [_dimensions_of(axis, accesses, algebra) for axis in axes]
        if not all(owners) or not all(chain and not loops.loops_in(chain[-1].body) for _, chain in accesses):
            continue
        kept = [at for at in range(len(forms.shape_of(symbol.type))) if at not in map(min, owners)]
        subscripts = [forms.subscripts(access.place)[at] for access in accesses for at in kept]
        own = replace(symbol, type=_with_dimensions(symbol.type, kept), storage=n.Storage.EXCLUSIVE, alignment=0)
        # Registers have no addresses, so a compiler must know each subscript once it has unrolled the loops.
        if all(algebra.of(each).depends_only_on(counters) for each in subscripts) and forms.length_of(own.type) <= room:
            result, room = _replaced(result, symbol, own, kept), room - forms.length_of(own.type)
    return result


def _has_one_trip(loop: n.Loop) -> bool:
    return not loops.is_tiled(loop) and len(loops.values_of(loop) or ()) == 1


def _is_constant_and_serial(loop: n.Loop) -> bool:
    return not loops.is_parallel(loop) and bool(loops.values_of(loop))


def _accesses(nest: n.Loop) -> dict[n.Symbol, list[_Access]]:
    """All accesses of each `@shared` gradient. One that is updated atomically is left out."""
    found: dict[n.Symbol, list[_Access]] = {}
    for access in _accesses_in((nest,), []):
        symbol = forms.root(access.place)
        if isinstance(symbol, Gradient) and symbol.storage is n.Storage.SHARED:
            found.setdefault(symbol, []).append(access)
    atomic = forms.written_by(*(each for each in walk.statements([nest]) if isinstance(each, n.Atomic)))
    return {symbol: accesses for symbol, accesses in found.items() if symbol not in atomic}


def _accesses_in(body: n.Body, chain: list[n.Loop]) -> Iterator[_Access]:
    for statement in body:
        store = forms.as_store(statement)
        for place in forms.places_in(*forms.operands_of(statement), *([store.target] if store else [])):
            yield _Access(place, chain)
        inside = [*chain, statement] if isinstance(statement, n.Loop) and loops.is_inner(statement) else chain
        yield from _accesses_in(tuple(walk.substatements(statement)), inside)


def _dimensions_of(axis: int, accesses: list[_Access], algebra: Algebra) -> set[int]:
    """The dimensions whose subscript is the position on an axis, in every access."""
    found = set(range(len(forms.shape_of(forms.root(accesses[0].place).type))))
    for place, chain in accesses:
        loop = next((each for each in chain if loops.axis_of(each) == axis), None)
        if not loop or any(map(loops.is_tiled, chain)) or not loops.header(loop).step.value:
            return set()
        if effects.offset_of(place, algebra) is None:
            return set()
        position = algebra.of(loops.trip_of(loop))
        forms_of_subscripts = enumerate(map(algebra.of, forms.subscripts(place)))
        found &= {at for at, form in forms_of_subscripts if form.key == position.key and not form.wraps}
    return found


def _with_dimensions(type: Type, kept: list[int], at: int = 0) -> Type:
    if not isinstance(type, Array):
        return type
    element = _with_dimensions(type.element, kept, at + 1)
    return Array(element, type.length) if at in kept else element


def _replaced(body: n.Body, shared: n.Symbol, own: n.Symbol, kept: list[int]) -> n.Body:
    rank = len(forms.shape_of(shared.type))

    def visit(node: n.Node) -> n.Node | None:
        if isinstance(node, n.Declare) and node.symbol is shared:
            return n.Declare(node.span, own, forms.zero(own.type))
        if isinstance(node, n.Variable | n.Index) and forms.root_of(node) is shared:
            subscripts, place = forms.subscripts(node), build.variable(own)
            if len(subscripts) == rank:
                for at in kept:
                    place = build.index(place, subscripts[at])
                return place
        return None

    return walk.rewrite_body(body, visit)
