"""The forward mode: each active variable gets a tangent, which is set just before the variable itself.

    const double r = x[i] * x[i];            const double tangent_r = tangent_x[i] * x[i] + x[i] * tangent_x[i];
    y[i] = sin(r);                           const double r = x[i] * x[i];
                                             tangent_y[i] = tangent_r * cos(r);
                                             y[i] = sin(r);

A tangent is stored where its variable is, and is touched by the same iteration at the same time. So the result has a
race only if the original has.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from okl_py.derive import forms, rules
from okl_py.derive.activity import Activity, is_claim
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Scalar


class Tangents:
    """`given` has the tangents of the parameters, and `naming` is the format for the names of the others."""

    def __init__(self, activity: Activity, given: Mapping[n.Symbol, n.Symbol], naming: str) -> None:
        self._activity, self._naming = activity, naming
        self._given, self._symbols = given, dict(given)

    def symbol(self, original: n.Symbol) -> n.Symbol:
        if original not in self._symbols:
            self._symbols[original] = forms.beside(original, self._naming.format(original.name))
        return self._symbols[original]

    def body(self, body: n.Body) -> n.Body:
        return *self.start(body), *walk.map_statements(body, self.statement)

    def start(self, body: n.Body) -> n.Body:
        """Declares the tangents of the parameters that have none from the caller, but that the code makes active."""
        parameters = [symbol for symbol in walk.symbols_in(*body) if symbol.storage is n.Storage.PARAMETER]
        own = [symbol for symbol in parameters if symbol in self._activity.active and symbol not in self._given]
        return tuple(n.Declare(symbol.span, self.symbol(symbol), forms.zero(symbol.type)) for symbol in own)

    def statement(self, statement: n.Stmt) -> n.Body:
        """A statement that holds no other, after the one that sets its tangent."""
        if isinstance(statement, n.Declare) and statement.symbol in self._activity.active:
            return self._declaration(statement), statement
        store = forms.as_store(statement)
        if not (store and self._activity.is_active(store.target)):
            return (statement,)
        target, change = self._place(store.target), self._change(store.source)
        if not isinstance(statement, n.Atomic):
            if change is None and store.adds:
                return (statement,)
            return build.assign(target, change or build.ZERO, store.op), statement
        if is_claim(statement):
            old = n.Symbol("replaced", target.type)
            swap = n.Atomic(statement.span, "", target, change or build.ZERO, result=build.variable(old))
            return forms.branch(build.binary("==", store.target, store.source), (n.Declare(statement.span, old), swap))
        return (replace(statement, target=target, operand=change), statement) if change else (statement,)

    def _declaration(self, declaration: n.Declare) -> n.Stmt:
        symbol, init = declaration.symbol, declaration.init
        change = self._change(init) if init and isinstance(symbol.type, Scalar) else None
        return n.Declare(declaration.span, self.symbol(symbol), init and (change or forms.zero(symbol.type)))

    def _place(self, place: n.Expr) -> n.Expr:
        return forms.rerooted(place, build.variable(self.symbol(forms.root(place))))

    def _change(self, expr: n.Expr) -> n.Expr | None:
        """The tangent of an expression, or None if that is zero."""
        if forms.is_place(expr):
            return self._place(expr) if self._activity.is_active(expr) else None
        if not self._activity.varies(expr):
            return None
        if choice := rules.as_choice(expr):
            test, *sides = choice
            first, second = (self._change(side) or build.ZERO for side in sides)
            return build.conditional(test, first, second)
        terms = [_applied(slope, change) for operand, slope in rules.slopes(expr) if (change := self._change(operand))]
        return reduce(rules.plus, terms)


def _applied(slope: rules.Slope, change: n.Expr) -> n.Expr:
    """A side of a choice that has no change stays zero, even at a pole such as that of `sqrt(max(x, 0))`."""
    if change is build.ZERO:
        return change
    if isinstance(change, n.Conditional) and build.ZERO in (change.then, change.otherwise):
        return build.conditional(change.condition, _applied(slope, change.then), _applied(slope, change.otherwise))
    return slope(change)
