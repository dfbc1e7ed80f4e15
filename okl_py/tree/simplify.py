"""The one simplifier: folds integer constants, and drops operations and casts that change nothing.

Every rule gives the same value and type as what it replaces, and leaves out no side effect. Arithmetic on reals
stays as written, and so does a constant that has a name.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from okl_py.tree import build, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.arithmetic import COMPARISONS
from okl_py.tree.types import CONST, INT, Scalar, common

_LEAVES = (n.Literal, n.String)
_RIGHT_IDENTITIES = {"+": 0, "-": 0, "*": 1, "/": 1, "<<": 0, ">>": 0}
_LEFT_IDENTITIES = {"+": 0, "*": 1}
_CONVERTING = frozenset({"+", "-", "*", "/", "%", *COMPARISONS})
"""Operators that bring both operands to their common type."""


def simplify(
    body: n.Body, known: Mapping[n.Symbol, n.Expr] = {}, is_modified: Callable[[n.Symbol], bool] | None = None
) -> n.Body:
    """`known` has constants to put in the place of variables. Given `is_modified`, they spread through other ones."""
    return _Simplifier(dict(known), is_modified).body(body)


class _Simplifier:
    def __init__(self, known: dict[n.Symbol, n.Expr], is_modified: Callable[[n.Symbol], bool] | None) -> None:
        self._known = known
        self._is_modified = is_modified

    def body(self, body: n.Body) -> n.Body:
        return walk.flat_map(body, self._statement)

    def _statement(self, statement: n.Stmt) -> n.Body:
        statement = walk.map_bodies(walk.map_expressions(statement, self._expression), self.body)
        match statement:
            case n.If(condition=n.Literal(value=value)) if not _is_landed_in(statement):
                return _in_own_scope(statement, statement.body if value else statement.otherwise)
            case n.Block():
                return _in_own_scope(statement, statement.body)
            case n.Declare(init=n.Expr() as init):
                return (self._declaration(statement, init),)
        return (statement,)

    def _declaration(self, declaration: n.Declare, init: n.Expr) -> n.Stmt:
        symbol = declaration.symbol
        if self._is_modified and symbol.type.is_integer and symbol.storage is n.Storage.LOCAL:
            value = build.cast(init, symbol.type).value
            if value is not None and symbol.value is None and not self._is_modified(symbol):
                constant = replace(symbol, qualifiers=symbol.qualifiers | CONST, value=value)
                self._known[symbol] = build.variable(constant)
                return replace(declaration, symbol=constant)
        return declaration

    def _expression(self, expr: Any) -> n.Expr:
        kind = expr.__class__
        if kind is n.Variable:
            return self._known.get(expr.symbol, expr)
        if kind in _LEAVES:
            return expr  # type: ignore[no-any-return]
        if kind is n.AddressOf:
            return self._address(expr)
        new: n.Expr = walk.map_children(expr, self._expression)
        if new.value is not None and new.type.is_integer and new.type.size >= INT.size and _is_nameless(new):
            return build.folded(new)
        if isinstance(new, n.Binary):
            return _binary(new)
        if isinstance(new, n.Cast):
            return _cast(new)
        if isinstance(new, n.Conditional) and isinstance(new.condition, n.Literal) and isinstance(new.type, Scalar):
            return build.converted(new.then if new.condition.value else new.otherwise, new.type)
        return new

    def _address(self, address: n.AddressOf) -> n.Expr:
        """An object must not become a number, nor a temporary copy the object itself."""
        new = walk.map_children(address, self._expression)
        return new if build.is_lvalue(new.operand) == build.is_lvalue(address.operand) else self._renamed(address)

    def _renamed(self, expr: n.Expr) -> n.Expr:
        variables = {symbol: use for symbol, use in self._known.items() if isinstance(use, n.Variable)}
        return walk.rewrite(expr, walk.substituting(variables))


def _is_nameless(constant: n.Expr) -> bool:
    return not isinstance(constant, n.Index) and all(isinstance(part, n.Literal) for part in walk.children(constant))


def _is_landed_in(branch: n.If) -> bool:
    return any(isinstance(inner, n.Label | n.Case) for inner in walk.statements([branch]))


def _in_own_scope(statement: n.Stmt, body: n.Body) -> n.Body:
    if not any(isinstance(inner, n.Declare | n.Pragma) for inner in body):
        return body
    return (statement if isinstance(statement, n.Block) else n.Block(statement.span, body),)


def _binary(binary: n.Binary) -> n.Expr:
    op, left, right = binary.op, binary.left, binary.right
    if not (left.type.is_integer and right.type.is_integer):
        return binary
    if isinstance(right, n.Literal) and right.value == _RIGHT_IDENTITIES.get(op) and left.type is binary.type:
        return left
    if isinstance(left, n.Literal) and left.value == _LEFT_IDENTITIES.get(op) and right.type is binary.type:
        return right
    if op in _CONVERTING and _is_implied(right, left):
        return build.binary(op, left, right.operand, binary.span)  # type: ignore[attr-defined]
    if op in _CONVERTING and _is_implied(left, right):
        return build.binary(op, left.operand, right, binary.span)  # type: ignore[attr-defined]
    return binary


def _is_implied(operand: n.Expr, other: n.Expr) -> bool:
    """Whether an operand is a cast that C would make by itself, beside the other."""
    if not isinstance(operand, n.Cast) or operand.type is not other.type:
        return False
    source = operand.operand.type
    return isinstance(source, Scalar) and isinstance(other.type, Scalar) and common(source, other.type) is other.type


def _cast(cast: n.Cast) -> n.Expr:
    operand = cast.operand
    if not (isinstance(cast.type, Scalar) and isinstance(operand.type, Scalar)):
        return cast
    if operand.type is cast.type:
        return operand
    if isinstance(operand, n.Cast) and operand.type.is_integer and operand.operand.type.is_integer:
        keeps_value = ranges.within(ranges.of(operand.operand), ranges.of_type(operand.type))
        return build.converted(operand.operand, cast.type) if keeps_value else cast
    return cast
