"""Rewrites a least or a greatest value over iterations, whose derivative is that of the term which wins.

No iteration knows whether it wins until all have run. So a slice of the loop first finds the value alone, and the loop
itself then compares each term with that. For a variable, the terms that tie share the derivative equally:

    for (...; @inner)                        double best = top;
      @reduce top = max(top, x[t]);          for (...; @inner) @reduce best = max(best, x[t]);
                                             int ties = top == best;
                                             for (...; @inner) if (x[t] == best) @reduce ties += 1;
                                             top = top == best ? top / ties : 0;
                                             for (...; @inner) if (x[t] == best) @reduce top += x[t] / ties;

An element of an array has no room beside it for a count. Each term that equals it *claims* it, and one succeeds.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import replace

from okl_py.derive import effects, forms, loops, rules
from okl_py.derive.activity import Activity
from okl_py.derive.effects import Effects
from okl_py.derive.meeting import Meetings
from okl_py.derive.plain.parallel import with_copies
from okl_py.derive.plain.promotion import with_elements_in_variables
from okl_py.derive.slicing import slice_of
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, Pointer

_EXTREMES = ("min", "max", "<", ">")


def with_winners(body: n.Body, inputs: list[n.Symbol]) -> n.Body:
    """A slice may hold further such updates, of variables that are new, so this repeats until none is left."""
    body = loops.map_nests(body, _with_own_updates_plain)
    while (new := _body(body, Activity(body, inputs).active, body)) != body:
        body = new
    return body


def _with_own_updates_plain(loop: n.Loop) -> n.Body:
    """An update of a variable that one iteration has to itself is an ordinary assignment."""
    own = walk.declared_in(loop.body) | {s for s in forms.written_by(loop) if s.storage is n.Storage.EXCLUSIVE}

    def visit(statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.Loop) and loops.is_parallel(statement):
            return _with_own_updates_plain(statement)
        if _is_extreme(statement) and (store := forms.as_store(statement)) and forms.root(store.target) in own:
            value = updates.updated(store.op, walk.copy(store.target), store.source)
            return (replace(build.assign(store.target, value), span=statement.span),)
        return (walk.map_bodies(statement, lambda inner: walk.flat_map(inner, visit)),)

    return (walk.with_body(loop, walk.flat_map(loop.body, visit)),)


def holds_extreme(loop: n.Loop) -> bool:
    return any(map(_is_extreme, walk.statements(loop.body)))


def _is_extreme(statement: n.Stmt) -> bool:
    if not isinstance(statement, n.Atomic) or statement.result:
        return False
    return statement.op in _EXTREMES and statement.target.type.is_float and not rules.is_value_alone(statement.operand)


def _body(body: n.Body, active: Container[n.Symbol], host: n.Body) -> n.Body:
    """Each update is handled at the outermost parallel loop that does nothing else with its place."""
    result: list[n.Stmt] = []
    pending = list(reversed(body))
    while pending:
        statement = pending.pop()
        if isinstance(statement, n.Loop) and loops.is_parallel(statement):
            inside = [each for each in walk.statements(statement.body) if isinstance(each, n.Atomic)]
            extremes = [each for each in inside if _is_extreme(each) and forms.root(each.target) in active]
            if found := _complete(statement, extremes, host):
                rewrite = _shared_equally if all(_is_variable(each.target) for each in found) else _claimed
                pending += reversed(rewrite(statement, found))
                continue
            _check_apart(statement, extremes, host)
        result.append(walk.map_bodies(statement, lambda inner: _body(inner, active, host)))
    return tuple(result)


def _complete(loop: n.Loop, extremes: list[n.Atomic], host: n.Body) -> list[n.Atomic]:
    """The updates of one variable, or of one array, that are complete when the loop ends."""
    found = [update for update in extremes if not _is_used_early(update, loop, host)]
    found = [update for update in found if forms.root(update.target) is forms.root(found[0].target)]
    if all(_is_variable(update.target) for update in found):
        return [update for update in found if updates.same(update.target, found[0].target)]
    return found


def _is_used_early(update: n.Atomic, loop: n.Loop, host: n.Body) -> bool:
    """Whether a loop may use the place of an update in another way, or use a value that a slice of it would change."""
    symbol = forms.root(update.target)
    is_stored = symbol in forms.written_by(*(each for each in walk.statements([loop]) if isinstance(each, n.Evaluate)))
    is_read = symbol in forms.read_by(loop)
    if update.reduces and isinstance(symbol.type, Pointer) and not loops.loops_in(loops.chain_of(loop)[-1].body):
        return is_stored and is_read  # The place is complete only when the loop ends, so the others are elsewhere.
    if (is_stored and is_read) or symbol in walk.declared_in([loop]):
        return True
    if not (is_stored or is_read):
        return False
    # Between two runs of the loop, each access may meet every other.
    body, reads = forms.with_reads_as_stores((loop,), {symbol})
    meetings = Meetings(loops.inner_loop(loops.new_counter("run")[0], build.literal(2), 0, body), host)
    stores = (each for each, store in forms.stores_in([loop]) if forms.root(store.target) is symbol)
    others = (*reads, *(each for each in stores if isinstance(each, n.Evaluate)))
    return any(0 in meetings.levels_that_meet(update, other) for other in others)


def _check_apart(loop: n.Loop, extremes: list[n.Atomic], host: n.Body) -> None:
    """An update that is left to a loop inside this one needs a place that no other iteration of this one updates."""
    if not extremes:
        return
    meetings = Meetings(loop, host)
    reads = (place for each in walk.statements([loop]) for place in forms.places_in(*forms.operands_of(each)))
    targets = (store.target for each, store in forms.stores_in([loop]) if isinstance(each, n.Evaluate))
    own = set(map(updates.spelling, (*reads, *targets)))  # A plain access to any other place would be a race.
    for update in (each for each in extremes if updates.spelling(each.target) not in own):
        symbol = forms.root(update.target)
        others = (each for each in extremes if forms.root(each.target) is symbol)
        if any(0 in meetings.levels_that_meet(update, other) for other in others):
            forms.refuse(f"its loop also uses '{symbol.name}' in another way; use a second array", update.span)


def _is_variable(place: n.Expr) -> bool:
    is_fixed = all(subscript.value is not None for subscript in forms.subscripts(place))
    return is_fixed and not isinstance(forms.root(place).type, Pointer)


def _shared_equally(loop: n.Loop, found: list[n.Atomic]) -> n.Body:
    target, name = found[0].target, forms.root(found[0].target).name
    symbols = n.Symbol(f"{name}_best", target.type), n.Symbol("ties", INT)
    best, ties = map(build.variable, symbols)

    def if_best(update: n.Atomic, place: n.Expr, amount: n.Expr) -> n.Body:
        wins = build.binary("==", _term(update), best)
        return forms.branch(wins, (replace(update, op="+", target=place, operand=amount),))

    def extreme(update: n.Atomic) -> n.Body:
        return (replace(update, target=best, operand=rules.value_of(update.operand)),)

    stays = build.binary("==", target, best)
    return (
        n.Declare(loop.span, symbols[0], rules.value_of(target)),
        *_pass_for(symbols[0], loop, found, extreme),
        n.Declare(loop.span, symbols[1], stays),
        *_pass_for(symbols[1], loop, found, lambda update: if_best(update, ties, build.ONE)),
        build.assign(target, build.conditional(stays, rules.over(target, ties), build.ZERO)),
        *_replacing(loop, found, lambda update: if_best(update, target, rules.over(update.operand, ties))),
        build.assign(target, rules.with_derivative_of(best, target)),
    )


def _claimed(loop: n.Loop, found: list[n.Atomic]) -> n.Body:
    def claim(update: n.Atomic) -> n.Body:
        term = _term(update)
        return (n.Atomic(update.span, "==", update.target, term, expected=term),)

    def extreme(update: n.Atomic) -> n.Body:
        return (replace(update, operand=rules.value_of(update.operand)),)

    return *_pass_for(forms.root(found[0].target), loop, found, extreme), *_replacing(loop, found, claim)


def _term(update: n.Atomic) -> n.Expr:
    return build.converted(update.operand, update.target.type)


def _replacing(loop: n.Loop, found: list[n.Atomic], change: Callable[[n.Atomic], n.Body]) -> n.Body:
    return forms.replacing((loop,), {update: change(update) for update in found})


def _pass_for(result: n.Symbol, loop: n.Loop, found: list[n.Atomic], change: Callable[[n.Atomic], n.Body]) -> n.Body:
    """A slice of the loop that makes only the changed updates, and leaves all that the loop itself will read."""
    facts, chain = Effects((loop,)), loops.chain_of(loop)
    others = [each for each, store in forms.stores_in([loop]) if forms.root(store.target) is result]
    changes: dict[n.Stmt, n.Body] = {**dict.fromkeys(others, ()), **{update: change(update) for update in found}}
    innermost = replace(chain[-1], body=forms.replacing(chain[-1].body, changes))
    if not loops.loops_in(innermost.body):
        registers = [symbol for symbol in facts.of(innermost).writes if symbol.storage is n.Storage.EXCLUSIVE]
        innermost = with_copies(facts, innermost, registers)
    (whole,) = with_elements_in_variables(facts, loops.around(chain[:-1], (innermost,)))
    body = slice_of(facts, whole, {result: effects.whole(result)})
    for symbol in effects.meeting(facts.of(*body).writes, facts.of(loop).reads):
        if symbol is not result:
            reason = (
                f"the terms are computed twice, but the loop also updates '{symbol.name}'; do that in an earlier loop"
            )
            forms.refuse(reason, found[0].span)
    return forms.with_own_symbols(body)
