"""Moves the stores of an iteration to its end, so that a thread can do the loads of all its iterations first.

    C[at] = 0;                                   float C_value = 0;
    for (p = 0; p < k; ++p) C[at] += A[p];       for (p = 0; p < k; ++p) C_value += A[p];
    y[i] = 2 * x[i];                             const float y_value = 2 * x[i];
                                                 C[at] = C_value;
                                                 y[i] = y_value;

The stores keep their order among themselves, and each value is converted as the store would have. Moving a store past
a load is legal if the two touch other bytes. Where that is not known the host tests it, on the real pointers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from okl_py.analysis.formulas import is_formula, resolved
from okl_py.analysis.iteration_space import IterationSpace
from okl_py.analysis.points_to import OUTPUT
from okl_py.passes.steps.retiling.accesses import Accesses
from okl_py.passes.steps.retiling.counters import with_signed_counters
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Scalar, Space


class LoadsFirst(NamedTuple):
    """An iteration in three parts, which together are the body of its `accesses`."""

    accesses: Accesses
    work: n.Body
    """These statements write no memory."""
    stores: n.Body
    """Each of these stores a variable, at a place whose address needs no load."""
    rest: n.Body
    """Whatever follows the first statement that the stores cannot pass."""


def loads_first(space: IterationSpace) -> LoadsFirst:
    accesses = Accesses(with_signed_counters(space))
    while promoted := _with_running_value(accesses):
        accesses = Accesses(promoted)
    work, stores, tests, passed = list[n.Stmt](), list[n.Stmt](), list[n.Expr](), list[n.Stmt]()
    for statement in accesses.space.body:
        own, store = accesses.within(statement), _as_store(accesses, statement)
        if any(each.writes and not (store and each.at is store.target) for each in own):
            break
        earlier = [each for each in accesses.within(*passed) if each.writes]
        if (test := accesses.apart(earlier, [each for each in own if not each.writes])).value == 0:
            break
        passed.append(statement)
        tests.append(test)
        if store is None:
            work.append(statement)
            continue
        value = build.binary(store.op, walk.copy(store.target), store.source) if store.op else store.source
        symbol = n.Symbol(f"{own[-1].cell.name}_value", store.target.type)
        work.append(n.Declare(statement.span, symbol, value, final=True))
        stores.append(build.assign(store.target, build.variable(symbol)))
    rest = accesses.space.body[len(passed) :]
    return LoadsFirst(Accesses(accesses.space.with_body((*work, *stores, *rest), *tests)), (*work,), (*stores,), rest)


def _as_store(accesses: Accesses, statement: n.Stmt) -> n.Assign | None:
    """The assignment that a statement is, if that is surely to global memory, at an address that holds later."""
    match statement:
        case n.Evaluate(expr=n.Assign(target=target) as store) if isinstance(target.type, Scalar) or not store.op:
            cells = [each.cell for each in accesses.facts.frame.accesses(statement) if each.at is target]
            is_global = {cell.space for cell in cells} == {Space.GLOBAL}  # Reads of a local are not kept in order.
            while isinstance(target, n.Member):
                target = target.base
            is_known = all(is_formula(accesses.facts, part) for part in walk.children(target))
            return store if is_global and is_known else None
    return None


def _with_running_value(accesses: Accesses) -> IterationSpace | None:
    """The space in which a variable stands for one element that a long loop updates, if there is such an element."""
    everything = accesses.within(*accesses.space.body)
    for place, is_reached in _updated_in_loops(accesses, accesses.space.body, ()):
        own = [each for each in everything if _is_same_place(accesses, each.at, place)]
        apart = accesses.apart(
            [next(each for each in own if each.at is place)], [each for each in everything if each not in own]
        )
        if apart.value != 0 and all(each.cell is not OUTPUT for each in everything):
            rewritten = _promoted(accesses, place, {each.at for each in own}, own[0].cell.name)
            if rewritten:
                return accesses.space.with_body(rewritten, is_reached, apart)
    return None


def _updated_in_loops(accesses: Accesses, body: n.Body, around: Sequence[n.Loop]) -> Iterator[tuple[n.Expr, n.Expr]]:
    """Each element that long loops store to in every trip, with the host's test that they all have a trip."""
    headers = [accesses.trips(loop) for loop in around]
    is_reached = build.all_of(*(build.binary(">", trips, build.ZERO) for _, _, trips in headers))
    for statement in body:
        if isinstance(statement, n.Loop):
            if accesses.is_long_loop(statement) and not walk.jumps_out(statement.body, n.Continue):
                yield from _updated_in_loops(accesses, statement.body, (*around, statement))
        elif around and (store := _as_store(accesses, statement)):
            stays = not any(accesses.moves_with(store.target, counter) for counter, _, _ in headers)
            if stays and isinstance(store.target.type, Scalar):
                yield store.target, is_reached


def _is_same_place(accesses: Accesses, other: n.Node, place: n.Expr) -> bool:
    ours, theirs = accesses.address(place), accesses.address(other)
    if not (ours and theirs and isinstance(other, n.Expr) and other.type == place.type):
        return False
    return (ours.base, ours.offset.key, ours.offset.modulus) == (theirs.base, theirs.offset.key, theirs.offset.modulus)


def _promoted(accesses: Accesses, place: n.Expr, uses: set[n.Node], name: str) -> n.Body | None:
    """The element is loaded before its first use, unless that only sets it, and is stored when the iteration ends."""
    body, symbol = accesses.space.body, n.Symbol(f"{name}_value", place.type)
    place = resolved(accesses.facts, place)
    known = {*accesses.facts.host.symbols, *(each.symbol for each in accesses.space.coordinates)}
    updated = {s.target for s in walk.statements(body) if isinstance(s, n.Atomic)}
    if updated & uses or not walk.symbols_in(place).keys() <= known:
        return None
    at = next(at for at, statement in enumerate(body) if not uses.isdisjoint(walk.walk(statement)))
    rest = walk.rewrite_body(body[at:], lambda node: build.variable(symbol) if node in uses else None)
    match rest[0]:
        case n.Evaluate(expr=n.Assign(op="", target=n.Variable() as target, source=value)) if (
            target.symbol is symbol and symbol not in walk.symbols_in(value)
        ):
            rest = rest[1:]
        case _:
            value = walk.copy(place)
    return *body[:at], n.Declare(place.span, symbol, value), *rest, build.assign(place, build.variable(symbol))
