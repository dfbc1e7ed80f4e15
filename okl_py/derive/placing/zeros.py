"""Follows the gradients that are known to be zero, so that nothing is added to one or computed from one.

    double grad_v = 0;                       double grad_v = seed * a;
    grad_v += seed * a;

A backend's compiler may not do this, since `0 + x` is not `x` if that is a negative zero.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.derive import forms, gradients, loops
from okl_py.derive.gradients import Gradient
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Scalar


def without_known_zeros(body: n.Body) -> n.Body:
    return _body(body, set())


def _body(body: n.Body, zeros: set[n.Symbol]) -> n.Body:
    """Changes `zeros` to the variables that are zero after the body."""
    result: list[n.Stmt] = []
    for statement in body:
        result += _statement(statement, zeros)
    return tuple(result)


def _statement(statement: n.Stmt, zeros: set[n.Symbol]) -> n.Body:
    if isinstance(statement, n.If):
        theirs = set(zeros)
        first, second = _body(statement.body, zeros), _body(statement.otherwise, theirs)
        zeros &= theirs
        return forms.branch(statement.condition, first, second, statement.span)
    if isinstance(statement, n.Loop):
        written = forms.written_by(statement)
        if loops.is_parallel(statement):
            zeros -= {symbol for symbol in written if symbol.storage is not n.Storage.EXCLUSIVE}
        while True:
            after = set(zeros)
            body = _body(statement.body, after)
            if zeros <= after:
                return loops.around([statement], body)
            zeros &= after
    if isinstance(statement, n.Declare):
        if statement.init and _is_followed(statement.symbol) and _is_zero(statement.init, zeros):
            zeros.add(statement.symbol)
            return (replace(statement, init=build.ZERO),)
        return (statement,)
    store = forms.as_store(statement)
    if not store or not isinstance(symbol := forms.root(store.target), Gradient):
        return (statement,)
    if isinstance(statement, n.Atomic):
        zeros.discard(symbol)
        return (statement,)
    if _is_zero(store.source, zeros):
        if store.adds or symbol in zeros:
            return ()
        zeros |= {symbol} if _is_followed(symbol) else set()
        return (build.assign(store.target, build.ZERO),)
    if symbol not in zeros:
        return (statement,)
    zeros.remove(symbol)
    return (build.assign(store.target, gradients.amount_of(store)),)


def _is_followed(symbol: n.Symbol) -> bool:
    return isinstance(symbol, Gradient) and isinstance(symbol.type, Scalar) and symbol.storage is not n.Storage.SHARED


def _is_zero(value: n.Expr, zeros: set[n.Symbol]) -> bool:
    """A value that is stored in a gradient is linear in those that it reads."""
    read = {symbol for symbol in walk.symbols_in(value) if isinstance(symbol, Gradient)}
    return read <= zeros if read else value.value == 0
