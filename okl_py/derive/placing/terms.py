"""Splits the body of a transposed product, so that each part adds one product to each element.

    double g = a[n] * p[n];                  sum += a[n] * p[n];
    g += b[n] * q[n];                        and, in a loop of its own,
    sum += g;                                sum += b[n] * q[n];

Tensor cores take only such loops. The optimiser may not split a user's loop so, since that changes the order of a sum,
but the order of an adjoint's sums is ours to choose.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from okl_py.derive import effects, forms, gradients, loops, rules
from okl_py.derive.effects import Effects
from okl_py.derive.slicing import sliced
from okl_py.tree import nodes as n
from okl_py.tree import updates, walk


def one_product_each(body: n.Body, facts: Effects) -> list[n.Body]:
    """Slices of a body that only adds to gradients. Together they make its additions."""
    targets = forms.written_by(*body) - walk.declared_in(body)
    body = _without_subtotals(body, targets)
    seen: Counter[Hashable] = Counter()
    turns: dict[n.Stmt, int] = {}
    for site, store in forms.stores_in(body):
        if forms.root(store.target) in targets:
            turns[site] = seen[updates.spelling(store.target)]
            seen[updates.spelling(store.target)] += 1
    live = {symbol: effects.whole(symbol) for symbol in targets}
    parts = (
        forms.replacing(body, {site: () for site in turns if turns[site] != turn}) for turn in range(max(seen.values()))
    )
    return [sliced(facts, part, live) for part in parts]


def _without_subtotals(body: n.Body, targets: set[n.Symbol]) -> n.Body:
    """What is added up in a variable, only for that to be added to a target, goes to the target at once."""
    body = tuple([walk.map_bodies(statement, lambda inner: _without_subtotals(inner, targets)) for statement in body])
    for last in body:
        store = gradients.as_addition(last)
        if store and forms.root(store.target) in targets and isinstance(store.source, n.Variable):
            changes: dict[n.Stmt, n.Body] = {}
            for statement, amount in _terms_of(store.source.symbol, body, last).items():
                amount = rules.negative(amount) if store.op == "-" else amount
                changes[statement] = () if amount.value == 0 else (gradients.addition(walk.copy(store.target), amount),)
            body = forms.replacing(body, changes | {last: ()}) if changes else body
    return body


def _terms_of(subtotal: n.Symbol, body: n.Body, use: n.Stmt) -> dict[n.Stmt, n.Expr]:
    """What each statement of a body adds to a variable that has one use. It is empty if anything else changes that."""
    before, after = body[: body.index(use)], body[body.index(use) + 1 :]
    if subtotal not in walk.declared_in(before) or subtotal in forms.read_by(*before) | forms.mentioned_by(*after):
        return {}
    terms: dict[n.Stmt, n.Expr] = {}
    for statement in before:
        store = forms.as_store(statement)
        if isinstance(statement, n.Declare) and statement.symbol is subtotal:
            terms |= {statement: statement.init} if statement.init else {}
        elif store and forms.root(store.target) is subtotal and store.adds == bool(terms):
            terms[statement] = gradients.amount_of(store)
        elif subtotal in forms.written_by(statement):
            if not (terms and (inner := _terms_in_a_loop(subtotal, statement))):
                return {}
            terms |= inner
    later = before[before.index(next(iter(terms))) + 1 :] if terms else ()
    return terms if walk.declared_in(later).isdisjoint(forms.read_by(use)) else {}


def _terms_in_a_loop(subtotal: n.Symbol, loop: n.Stmt) -> dict[n.Stmt, n.Expr]:
    """The same for a constant loop with no other loop or branch in it."""
    if not (isinstance(loop, n.Loop) and loops.values_of(loop)) or any(map(walk.substatements, loop.body)):
        return {}
    stores = {each: store for each, store in forms.stores_in(loop.body) if forms.root(store.target) is subtotal}
    if not all(store.adds for store in stores.values()):
        return {}
    return {each: gradients.amount_of(store) for each, store in stores.items()}
