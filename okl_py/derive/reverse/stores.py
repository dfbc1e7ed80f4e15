"""The adjoint of one assignment.

    y[i] = a * sin(b);                       const double seed = grad_y[i];
                                             grad_y[i] = 0;
                                             grad_a += seed * sin(b);
                                             grad_b += a * seed * cos(b);

The *seed* is the gradient of the new value. The old value of the target had no effect, unless the source reads it. The
code reads every variable as it was before the assignment.
"""

from __future__ import annotations

from collections.abc import Container

from okl_py.derive import forms, gradients, rules
from okl_py.derive.activity import Activity, is_claim
from okl_py.derive.gradients import Gradient, Gradients
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Pointer, Scalar


class Stores:
    """`repeated` has the stores that several iterations may make, all with the same value."""

    def __init__(self, activity: Activity, places: Gradients, repeated: Container[n.Stmt]) -> None:
        self._activity, self._gradients, self._repeated = activity, places, repeated

    def adjoint(self, statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.Declare):
            if not (
                statement.init
                and isinstance(statement.symbol.type, Scalar)
                and self._has_gradient(target := build.variable(statement.symbol))
            ):
                return ()
            return self._spread(statement.init, self._gradients.of(target))
        store = forms.as_store(statement)
        if not (store and self._has_gradient(store.target)):
            return ()
        store = store if isinstance(statement, n.Atomic) else _as_update(store)
        gradient, root = self._gradients.of(store.target), forms.root(store.target)
        if is_claim(statement):
            return forms.branch(build.binary("==", store.target, store.source), self._taken(gradient, store.source))
        if store.op and not store.adds:  # A least or a greatest value, whose terms have claims.
            return ()
        if not store.op and statement in self._repeated:
            return self._taken(gradient, store.source)
        in_memory = isinstance(root.type, Pointer) or root.storage is n.Storage.SHARED
        before: n.Body = ()
        seed = gradient
        if in_memory or root in walk.symbols_in(store.source):
            before, seed = gradients.named("seed", gradient)
        spread = self._spread(store.source, rules.negative(seed) if store.op == "-" else seed)
        clear = () if store.op else (build.assign(walk.copy(gradient), build.ZERO),)
        return (*before, *clear, *spread) if before and spread else (*spread, *clear)

    def _has_gradient(self, place: n.Expr) -> bool:
        return self._activity.is_active(place) and self._gradients.has_own(forms.root(place))

    def _taken(self, gradient: n.Expr, source: n.Expr) -> n.Body:
        """An exchange gives the whole gradient to one of the iterations that make a store, and zero to the others."""
        seed = build.variable(symbol := Gradient("seed", gradient.type))
        exchange = n.Atomic(source.span, "", gradient, build.ZERO, result=seed)
        return n.Declare(source.span, symbol), exchange, *self._spread(source, seed)

    def _spread(self, expr: n.Expr, seed: n.Expr) -> n.Body:
        """Adds to the gradient of each place in an expression, given that of its value."""
        if not self._activity.varies(expr):
            return ()
        if forms.is_place(expr):
            return self._gradients.adding(expr, seed)
        if choice := rules.as_choice(expr):
            test, first, second = choice
            return forms.branch(test, self._spread(first, seed), self._spread(second, seed))
        varying = [(operand, slope) for operand, slope in rules.slopes(expr) if self._activity.varies(operand)]
        code: n.Body = ()
        is_negation, magnitude = rules.without_sign(seed)
        if len(varying) > 1 and not forms.is_place(magnitude):
            code, seed = gradients.named("seed", magnitude)
            seed = rules.negative(seed) if is_negation else seed
        return (*code, *(each for operand, slope in varying for each in self._spread(operand, slope(walk.copy(seed)))))


def _as_update(store: forms.Store) -> forms.Store:
    """Reads `x = x + e` as `x += e`, which leaves the gradient of `x` as it is."""
    target, op, source = store
    if not op and isinstance(source, n.Binary) and source.op in ("+", "-"):
        if updates.same(source.left, target):
            return forms.Store(target, source.op, source.right)
        if source.op == "+" and updates.same(source.right, target):
            return forms.Store(target, "+", source.left)
    return store
