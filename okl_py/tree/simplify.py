"""The one simplifier: folds integer constants, and drops operations and casts that change nothing.

Every rule gives the same value and type as what it replaces, and leaves out no side effect. Arithmetic on reals
stays as written, and so does a constant that has a name.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from okl_py.diagnostics import NOWHERE
from okl_py.tree import build, helpers, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.arithmetic import COMPARISONS
from okl_py.tree.types import CONST, INT, Scalar, common

_LEAVES = (n.Literal, n.String)
_RIGHT_IDENTITIES = {"+": 0, "-": 0, "*": 1, "/": 1, "<<": 0, ">>": 0}
_LEFT_IDENTITIES = {"+": 0, "*": 1}
_CONVERTING = frozenset({"+", "-", "*", "/", "%", *COMPARISONS})
"""Operators that bring both operands to their common type."""


def simplify(
    body: n.Body,
    known: Mapping[n.Symbol, n.Expr] | None = None,
    is_modified: Callable[[n.Symbol], bool] | None = None,
    copies: helpers.Copies | None = None,
) -> n.Body:
    """`known` has constants to put in the place of variables. Given `is_modified`, they spread through other ones.

    Given `copies`, which keeps the results, the functions that are called are simplified too.
    """
    return _Simplifier(dict(known or {}), is_modified, copies).body(body)


@dataclass
class _Simplifier:
    _known: dict[n.Symbol, n.Expr]
    _is_modified: Callable[[n.Symbol], bool] | None
    _copies: helpers.Copies | None

    def body(self, body: n.Body) -> n.Body:
        body = walk.flat_map(body, self._statement)
        # Nothing follows a last block that its declarations could be seen by.
        return (*body[:-1], *body[-1].body) if body and isinstance(body[-1], n.Block) else body

    def _statement(self, statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.Loop):  # The rest of a loop's header is in the scope of its first part.
            statement = replace(statement, init=self.body(statement.init))
            return (walk.with_body(walk.map_expressions(statement, self._expression), self.body(statement.body)),)
        statement = walk.map_bodies(walk.map_expressions(statement, self._expression), self.body)
        match statement:
            case n.Declare(init=n.Expr() as init):
                return self._declaration(statement, init)
            case n.If(condition=n.Literal(value=value)) if not _is_landed_in(statement):
                return _in_own_scope(statement, statement.body if value else statement.otherwise)
            case n.Block():
                return _in_own_scope(statement, statement.body)
        return (statement,)

    def _declaration(self, declaration: n.Declare, init: n.Expr) -> n.Body:
        symbol = declaration.symbol
        self._known.pop(symbol, None)  # A pass may declare one symbol in several scopes.
        if not symbol.type.is_integer or symbol.storage is not n.Storage.LOCAL:
            return (declaration,)
        if declaration.final and isinstance(init, n.Variable) and _is_twin(symbol, init.symbol):
            self._known[symbol] = init
            return ()
        if isinstance(init, n.Cast) and init.type is symbol.type and init.span is NOWHERE:
            return (replace(declaration, init=init.operand),)
        if self._is_modified and symbol.value is None and not self._is_modified(symbol):
            value = build.cast(init, symbol.type).value
            if value is not None:
                constant = replace(symbol, qualifiers=symbol.qualifiers | CONST, value=value)
                self._known[symbol] = build.variable(constant)
                return (replace(declaration, symbol=constant),)
        return (declaration,)

    def _expression(self, expr: n.Expr) -> n.Expr:
        if isinstance(expr, n.Variable):
            return self._known.get(expr.symbol, expr)
        if isinstance(expr, _LEAVES):
            return expr
        if isinstance(expr, n.AddressOf):
            return self._address(expr)
        new = walk.map_children(expr, self._expression)
        if new.value is not None and new.type.is_integer and new.type.size >= INT.size and _is_nameless(new):
            return build.folded(new)
        if isinstance(new, n.Binary):
            return _binary(new)
        if (
            isinstance(new, n.Dereference)
            and isinstance(new.pointer, n.AddressOf)
            and build.is_lvalue(new.pointer.operand)
        ):
            return new.pointer.operand
        if isinstance(new, n.Cast):
            return _cast(new)
        if isinstance(new, n.Conditional) and isinstance(new.condition, n.Literal) and isinstance(new.type, Scalar):
            return build.converted(new.then if new.condition.value else new.otherwise, new.type)
        if isinstance(new, n.Call) and (copies := self._copies) is not None:
            return helpers.calling(new, helpers.rewritten(new.function, copies, partial(simplify, copies=copies)))
        return new

    def _address(self, address: n.AddressOf) -> n.Expr:
        """An object must not become a number, nor a temporary copy the object itself."""
        new = walk.map_children(address, self._expression)
        return new if build.is_lvalue(new.operand) == build.is_lvalue(address.operand) else self._renamed(address)

    def _renamed(self, expr: n.Expr) -> n.Expr:
        variables = {symbol: use for symbol, use in self._known.items() if isinstance(use, n.Variable)}
        return walk.rewrite(expr, walk.substituting(variables))


def _is_twin(symbol: n.Symbol, other: n.Symbol) -> bool:
    return (symbol.name, symbol.type) == (other.name, other.type) and other.qualifiers == CONST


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
    if op in _CONVERTING and isinstance(right, n.Cast) and _is_implied(right, left):
        return build.binary(op, left, right.operand, binary.span)
    if op in _CONVERTING and isinstance(left, n.Cast) and _is_implied(left, right):
        return build.binary(op, left.operand, right, binary.span)
    return binary


def _is_implied(cast: n.Cast, other: n.Expr) -> bool:
    """Whether C would make a cast by itself, beside the other operand."""
    source, type = cast.operand.type, cast.type
    return (
        type is other.type and isinstance(source, Scalar) and isinstance(type, Scalar) and common(source, type) is type
    )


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
