"""Where an adjoint keeps the gradient of each place."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from okl_py.derive import forms, rules
from okl_py.tree import build
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, PLAIN


class Gradient(n.Symbol):
    """A variable or a parameter that holds gradients. Every value that is stored in one is linear in others."""

    __slots__ = ()


class Route(NamedTuple):
    """Says that the gradient of a host variable goes straight to that of a number which the caller passed."""

    gradient: n.Expr
    slopes: n.Symbol
    """The host variable that has the derivatives of that variable by that number."""


class Gradients:
    def __init__(self, parameters: Mapping[n.Symbol, n.Expr], routes: Mapping[n.Symbol, list[Route]]) -> None:
        self._roots, self._routes = dict(parameters), routes

    def has_own(self, symbol: n.Symbol) -> bool:
        return symbol not in self._routes

    def variable(self, symbol: n.Symbol) -> n.Symbol:
        """The gradient of a variable of a nest."""
        if symbol not in self._roots:
            own = Gradient(
                f"grad_{symbol.name}", symbol.type, PLAIN, symbol.storage, symbol.span, alignment=symbol.alignment
            )
            self._roots[symbol] = build.variable(own)
        return forms.root(self._roots[symbol])

    def of(self, place: n.Expr) -> n.Expr:
        self.variable(forms.root(place))
        return forms.rerooted(place, self._roots[forms.root(place)])

    def adding(self, place: n.Expr, amount: n.Expr) -> n.Body:
        routes = self._routes.get(forms.root(place))
        if routes is None:
            return (addition(self.of(place), amount),)
        slopes = (forms.rerooted(place, build.variable(route.slopes)) for route in routes)
        return tuple(
            addition(route.gradient, rules.times(amount, slope)) for route, slope in zip(routes, slopes, strict=True)
        )


def addition(target: n.Expr, amount: n.Expr) -> n.Stmt:
    is_negation, amount = rules.without_sign(amount)
    return build.assign(target, amount, "-" if is_negation else "+")


def named(name: str, value: n.Expr) -> tuple[n.Body, n.Expr]:
    """A gradient that is used several times, in a variable of its own."""
    symbol = Gradient(name, value.type, CONST)
    return (n.Declare(value.span, symbol, value),), build.variable(symbol)


def as_addition(statement: n.Stmt) -> forms.Store | None:
    """What a statement stores, if it only adds to a gradient."""
    store = forms.as_store(statement)
    return store if store and store.adds and isinstance(forms.root(store.target), Gradient) else None


def amount_of(store: forms.Store) -> n.Expr:
    """What a store adds, or what it assigns. That is negated for a subtraction."""
    return rules.negative(store.source) if store.op == "-" else store.source


def only_added_to(*body: n.Stmt) -> set[n.Symbol]:
    """The gradients that some code adds to, and neither reads nor sets. The order of such additions does not matter."""
    stores = [(forms.root(store.target), as_addition(each)) for each, store in forms.stores_in(body)]
    return {root for root, adds in stores if adds} - {root for root, adds in stores if not adds} - forms.read_by(*body)
