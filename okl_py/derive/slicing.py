"""Removes the statements that nothing needs. A *slice* of some code is the part of it that computes some values."""

from __future__ import annotations

from dataclasses import replace

from okl_py.derive import effects, forms, loops
from okl_py.derive.effects import Effects, Footprint
from okl_py.tree import nodes as n
from okl_py.tree import walk


def sliced(facts: Effects, body: n.Body, live: Footprint) -> n.Body:
    """The part of a body that computes what is `live` after it. Variables that it only writes stay declared."""
    kept: list[n.Stmt] = []
    for statement in reversed(body):
        for new in reversed(slice_of(facts, statement, live)):
            kept.append(new)
            live = facts.live_before(new, live)
    return tuple(reversed(kept))


def slice_of(facts: Effects, statement: n.Stmt, live: Footprint) -> n.Body:
    if isinstance(statement, n.Declare):
        if statement.symbol in live or not statement.init:
            return (statement,)
        return () if "const" in statement.symbol.qualifiers else (replace(statement, init=None),)
    if isinstance(statement, n.Barrier):
        return (statement,)
    if not effects.meeting(facts.of_statement(statement).writes, live) and not walk.holds_barrier(statement):
        return ()
    if isinstance(statement, n.If):
        first, second = (_unless_idle(sliced(facts, side, live)) for side in (statement.body, statement.otherwise))
        is_same = (first, second) == (statement.body, statement.otherwise)
        return (statement,) if is_same else forms.branch(statement.condition, first, second, statement.span)
    if isinstance(statement, n.Loop):
        body = _unless_idle(loop_body(facts, statement, live))
        return (walk.with_body(statement, body),) if body else ()
    return (statement,)


def loop_body(facts: Effects, loop: n.Loop, live: Footprint) -> n.Body:
    """An iteration must also compute what later ones read, unless the loop is parallel."""
    if loops.is_parallel(loop):
        return sliced(facts, loop.body, live)
    writes = facts.of_statement(loop).writes
    needed = facts.of_statement(replace(loop, body=())).reads if not loop.init else {}
    while True:
        live = effects.joined(live, needed)
        body = sliced(facts, loop.body, live)
        needed = effects.only(facts.over_all_trips(loop, facts.of(*body).reads), writes)
        if effects.joined(live, needed) == live or body == loop.body:
            return body


def _unless_idle(body: n.Body) -> n.Body:
    return () if all(isinstance(statement, n.Declare) for statement in body) else body


def without_dead_code(body: n.Body, results: list[n.Symbol], keeps_output: bool = True) -> n.Body:
    """A whole kernel's code without what neither its `results` nor its output depend on."""
    live = {symbol: effects.whole(symbol) for symbol in (*results, *([effects.OUTPUT] if keeps_output else []))}
    return without_unused_variables(sliced(Effects(body), body, live))


def without_unused_variables(body: n.Body) -> n.Body:
    used = forms.mentioned_by(*body)

    def visit(statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.Loop):
            return (walk.with_body(statement, walk.flat_map(statement.body, visit)),)
        if isinstance(statement, n.Declare) and statement.symbol not in used:
            return ()
        return (walk.map_bodies(statement, lambda inner: walk.flat_map(inner, visit)),)

    return walk.flat_map(body, visit)
