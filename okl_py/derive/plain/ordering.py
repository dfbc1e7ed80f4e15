"""Makes an ordinary loop of each parallel one whose iterations OKL runs in order, so that the adjoint reverses it.

    double last[4];                                  double last[4];
    for (int t = 0; t < 64; ++t; @inner)             for (int t = 0; t < 64; ++t)
      last[pick[t]] = x[t];                            last[pick[t]] = x[t];

One thread runs a block whose positions may meet in a plain variable. One block runs a nested `@outer` loop whose
iterations have the same `@shared` or `@exclusive` data.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.derive import effects, forms, loops
from okl_py.derive.effects import Effects
from okl_py.derive.meeting import Meetings
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import initialisation
from okl_py.tree.types import PLAIN

_MOST_SHARED_BYTES = 4096


def with_ordered_loops(body: n.Body) -> n.Body:
    facts = Effects(body)

    def in_nest(nest: n.Loop) -> n.Body:
        def visit(loop: n.Loop) -> n.Body:
            if not loops.is_inner(loop):
                is_ordered = _writes_data_of_the_block(loop) or _where_iterations_meet(facts, loop, nest, body)
                inside = loops.map_nests(loop.body, visit)
                return (replace(loop, body=inside, attributes=() if is_ordered else loop.attributes),)
            store = _where_iterations_meet(facts, loop, nest, body)
            if store is None:
                return (walk.with_body(loop, loops.map_nests(loop.body, visit)),)
            if walk.holds_barrier(loop) or any(s.storage is n.Storage.EXCLUSIVE for s in forms.mentioned_by(loop)):
                (symbol,) = forms.written_by(store)
                reason = (
                    f"iterations with a @barrier or @exclusive data may depend on each other through '{symbol.name}'"
                )
                forms.refuse(f"{reason}; declare it inside the loop, or as @shared", store.span)
            return walk.map_statements((loop,), lambda s: (replace(s, attributes=()) if isinstance(s, n.Loop) else s,))

        return (walk.with_body(nest, loops.map_nests(nest.body, visit)),)

    return loops.map_nests(body, in_nest)


def with_shared_arrays(body: n.Body) -> n.Body:
    """Makes `@shared` each plain array of a block in which the positions choose elements.

    The compiler would do that for the array's derivative, but only where it can follow the subscripts of derived code.
    """

    def in_block(block: n.Loop) -> n.Body:
        phases = loops.outermost(block.body, loops.is_inner)
        if any(attribute.name == "nobarrier" for loop in loops.all_loops([block]) for attribute in loop.attributes):
            return (block,)
        chosen = {symbol for phase in phases for symbol in _chosen_from(phase)} - walk.declared_in(phases)
        chosen -= {symbol for phase in phases for symbol in _set_alike(phase)}
        uses: dict[n.Symbol, n.Expr] = {}
        changes: dict[n.Stmt, n.Body] = {}
        for each in walk.statements(block.body):
            if isinstance(each, n.Declare) and each.symbol in chosen:
                shared = replace(each.symbol, storage=n.Storage.SHARED, qualifiers=PLAIN)
                uses[each.symbol] = build.variable(shared)
                changes[each] = n.Declare(each.span, shared), *initialisation(each)
        return tuple(forms.substituted(each, uses) for each in forms.replacing((block,), changes)) if uses else (block,)

    def is_block(loop: n.Stmt) -> bool:
        return not loops.is_inner(loop) and loops.loops_in([loop], loops.is_outer) == [loop]

    return loops.map_outermost(body, is_block, in_block)


def _chosen_from(phase: n.Loop) -> set[n.Symbol]:
    """The small plain arrays of reals that a loop uses with subscripts which unrolling would not make constant."""
    counters = {
        loops.iterator_of(each) for each in loops.all_loops([phase]) if not each.attributes and loops.values_of(each)
    }
    places = (node for node in walk.walk(phase) if isinstance(node, n.Index) and node.index.value is None)
    roots = {forms.root_of(place) for place in places if not walk.symbols_in(place.index).keys() <= counters}
    plain = (s for s in roots if s and s.storage is n.Storage.LOCAL and not s.is_constant)
    return {symbol for symbol in plain if forms.holds_reals(symbol.type) and symbol.type.size <= _MOST_SHARED_BYTES}


def _set_alike(phase: n.Loop) -> set[n.Symbol]:
    """The variables that several iterations may still write, for which the compiler gives each thread a copy."""
    varying = _varying_in(phase)
    return forms.written_by(*(each for each, _ in forms.stores_in([phase]) if _is_uniform(each, varying)))


def _writes_data_of_the_block(loop: n.Loop) -> bool:
    outside = forms.written_by(loop) - walk.declared_in([loop])
    return any(symbol.storage in (n.Storage.SHARED, n.Storage.EXCLUSIVE) for symbol in outside)


def _where_iterations_meet(facts: Effects, loop: n.Loop, nest: n.Loop, host: n.Body) -> n.Stmt | None:
    """A store to a plain variable, of a number that another iteration may read or give another value."""
    plain = forms.written_by(*(each for each in walk.statements(loop.body) if isinstance(each, n.Evaluate)))
    variables = {symbol for symbol in plain - walk.declared_in([loop]) if symbol.storage is n.Storage.LOCAL}
    if not variables:
        return None
    body, reads = forms.with_reads_as_stores(loop.body, variables)
    probed = replace(loop, body=body)
    (whole,) = forms.replacing((nest,), {loop: (probed,)})
    assert isinstance(whole, n.Loop)
    meetings, summary = Meetings(whole, host), facts.of(*loop.body)
    level, carried = len(meetings.contexts[probed]), effects.meeting(summary.reads, summary.writes)
    varying = _varying_in(loop)
    stores = {each: store for each, store in forms.stores_in(loop.body) if forms.root(store.target) in variables}
    for statement, store in stores.items():
        symbol = forms.root(store.target)
        # If all iterations store the same, and read only what they have stored, their order does not matter.
        is_alike = symbol not in carried and _is_uniform(statement, varying)
        others = [each for each in stores if each is not statement] if is_alike else [*stores, *reads]
        for other in others:
            if symbol in forms.written_by(other) and level in meetings.levels_that_meet(statement, other):
                return statement
    return None


def _varying_in(loop: n.Loop) -> set[n.Symbol]:
    """The variables that a loop declares or writes, but for constants that are the same in all its iterations."""
    written = forms.written_by(loop)
    varying = walk.declared_in([loop]) | written
    iterators = {loops.iterator_of(each) for each in loops.all_loops([loop]) if each.init}
    for each in walk.statements(loop.body):
        if isinstance(each, n.Declare) and each.symbol not in written | iterators and _is_uniform(each, varying):
            varying.discard(each.symbol)
    return varying


def _is_uniform(statement: n.Stmt, varying: set[n.Symbol]) -> bool:
    return not any(s in varying or s.storage is n.Storage.EXCLUSIVE for s in forms.read_by(statement))
