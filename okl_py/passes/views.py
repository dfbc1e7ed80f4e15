"""Replaces variables by pointers into other memory: a CPU's heap, or a GPU's buffer of shared memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, VOID, Array, Field, Opaque, Pointer

_BUFFER = Opaque("okl_buffer")


def buffer_of(symbol: n.Symbol, size: n.Expr) -> tuple[n.Stmt, n.Expr]:
    """The declaration of memory on a CPU's heap, which lasts as long as its scope, and its address."""
    owner, buffer = build.define(f"{symbol.name}_memory", build.builtin("buffer", _BUFFER, size))
    return owner, build.member(buffer, Field("data", Pointer(VOID)))


def relocated(body: n.Body, addresses: Mapping[n.Symbol, n.Expr]) -> n.Body:
    """The body with a pointer to its address in the place of each variable. The body must no longer declare them."""
    declarations, views = [], {}
    for symbol, address in addresses.items():
        is_array = isinstance(symbol.type, Array)
        type = Pointer(build.pointee(symbol.type) if is_array else symbol.type, symbol.qualifiers - CONST)
        view = replace(symbol, type=type, qualifiers=CONST, storage=n.Storage.LOCAL, alignment=0, contents=None)
        declarations.append(n.Declare(symbol.span, view, build.cast(address, type)))
        views[symbol] = build.variable(view) if is_array else build.dereference(build.variable(view))

    def replacement(node: n.Node) -> n.Node | None:
        match node:
            case n.AddressOf(operand=n.Variable(symbol=symbol, type=Array())) if symbol in views:
                return build.cast(views[symbol], node.type)
            case n.Variable():
                return views.get(node.symbol)
        return None

    return *declarations, *walk.rewrite_body(body, replacement)
