"""Keeps an element of memory in a variable while one iteration writes it and reads it back.

    y[i] = 2 * x[i];                         double y_element = 2 * x[i];
    z[i] = y[i] * y[i];                      z[i] = y_element * y_element;
                                             y[i] = y_element;

The adjoint can then compute the value again without writing to `y`. No other iteration may touch the element, or the
loop would have a race. If it is written only under a condition, a flag says whether the variable holds it yet, so that
no access is made that the original does not make.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from itertools import chain

from okl_py.derive import effects, forms, loops
from okl_py.derive.effects import Effects
from okl_py.derive.plain import jumps
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Pointer, Scalar


def with_elements_in_variables(facts: Effects, body: n.Body) -> n.Body:
    def visit(loop: n.Stmt) -> n.Body:
        if (
            not (isinstance(loop, n.Loop) and loops.is_parallel(loop))
            or loops.loops_in(loop.body)
            or walk.holds_barrier(loop)
        ):
            return (loop,)
        atomic = forms.written_by(*(each for each in walk.statements(loop.body) if isinstance(each, n.Atomic)))
        code = loop.body
        for array in facts.of(*loop.body).writes:
            if (isinstance(array.type, Pointer) or array.storage is n.Storage.SHARED) and array not in atomic:
                code = _promoted(facts, code, array)
        return (walk.with_body(loop, code),)

    return walk.map_statements(body, visit)


def _accesses(statement: n.Stmt, array: n.Symbol) -> tuple[list[n.Expr], list[n.Expr]]:
    """The places in an array that a statement itself reads, and the one that it writes."""
    store = forms.as_store(statement)
    reads = [place for place in forms.places_in(*forms.operands_of(statement)) if forms.root(place) is array]
    return reads, [store.target] if store and forms.root(store.target) is array else []


def _reads_back(body: n.Body, array: n.Symbol) -> bool:
    """Whether a read of the array may follow a write."""
    is_written = False
    for statement in walk.statements(body):
        reads, writes = _accesses(statement, array)
        is_written = is_written or (isinstance(statement, n.Loop) and array in forms.written_by(statement))
        if reads and is_written:
            return True
        is_written = is_written or bool(writes)
    return False


def _promoted(facts: Effects, body: n.Body, array: n.Symbol) -> n.Body:
    if not _reads_back(body, array):
        return body
    users = [at for at, statement in enumerate(body) if array in forms.mentioned_by(statement)]
    start, end = users[0], users[-1] + 1
    elements = _elements(facts, body[start:end], array) if len(users) > 1 or isinstance(body[start], n.Loop) else None
    if elements is None:
        return tuple([walk.map_bodies(each, lambda inner: _promoted(facts, inner, array)) for each in body])
    code = body[start:end]
    for place, uses in elements:
        code = _in_variable(code, place, uses)
    return *body[:start], *code, *body[end:]


def _elements(facts: Effects, body: n.Body, array: n.Symbol) -> list[tuple[n.Expr, list[n.Expr]]] | None:
    """Each element, as code before the body names it, with its uses.

    All must be a constant distance apart, and stay the same through the body.
    """
    changing = walk.declared_in(body) | forms.written_by(*body)
    elements: dict[int, list[n.Expr]] = {}
    bases: set[Hashable] = set()
    for place in (p for statement in walk.statements(body) for side in _accesses(statement, array) for p in side):
        offset = effects.offset_of(place, facts.algebra)
        if offset is None or not isinstance(place.type, Scalar):
            return None
        if any(not term.pure or not changing.isdisjoint(term.symbols) for term in offset.terms):
            return None
        bases.add(frozenset(offset.terms.items()))
        elements.setdefault(offset.constant, []).append(place)

    found = []
    for uses in elements.values():
        names = chain(uses, (forms.written_out(use, facts.algebra.definitions, changing) for use in uses))
        name = next((each for each in names if changing.isdisjoint(walk.symbols_in(*forms.subscripts(each)))), None)
        if name is None:
            return None
        found.append((name, uses))
    return found if len(bases) == 1 else None


def _in_variable(body: n.Body, place: n.Expr, places: list[n.Expr]) -> n.Body:
    def stores_it(statement: n.Stmt) -> bool:
        return (store := forms.as_store(statement)) is not None and store.target in places

    if not any(map(stores_it, walk.statements(body))):
        return body
    symbol = n.Symbol(f"{forms.root(place).name}_element", place.type, span=place.span)
    value = build.variable(symbol)
    if any(map(stores_it, body)):
        inside = walk.rewrite_body(body, lambda node: walk.copy(value) if node in places else None)
        return n.Declare(place.span, symbol, walk.copy(place)), *inside, build.assign(walk.copy(place), value)
    declaration, is_stored = jumps.flag("is_stored")

    def read(node: n.Node) -> n.Node | None:
        return build.conditional(is_stored, value, walk.copy(place)) if node in places else None

    def visit(statement: n.Stmt) -> n.Body:
        if not (stores_it(statement) and (store := forms.as_store(statement))):
            return (walk.map_expressions(statement, lambda expr: walk.rewrite(expr, read)),)
        source = build.binary(store.op, store.target, store.source) if store.op else store.source
        return replace(build.assign(value, walk.rewrite(source, read)), span=statement.span), jumps.raising(is_stored)

    last = forms.branch(is_stored, (build.assign(walk.copy(place), value),))
    return n.Declare(place.span, symbol, build.ZERO), declaration, *walk.map_statements(body, visit), *last
