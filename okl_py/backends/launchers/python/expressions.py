"""Prints host expressions as Python that computes what C computes.

Each integer carries the range that it can have, so that only results that may leave their type are
wrapped or checked.
"""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from okl_py.backends.c.names import Names
from okl_py.diagnostics import TranslationError
from okl_py.tree import build, mathlib, ranges
from okl_py.tree import nodes as n
from okl_py.tree.arithmetic import COMPARISONS
from okl_py.tree.types import BOOL, DOUBLE, FLOAT, Array, Pointer, Record, Scalar, Type, common

CONDITIONAL, OR, AND, NOT, COMPARISON, UNARY, ATOM = 1, 2, 3, 4, 5, 12, 13
_PRECEDENCE = {
    "|": 6,
    "^": 7,
    "&": 8,
    "<<": 9,
    ">>": 9,
    "+": 10,
    "-": 10,
    "*": 11,
    "//": 11,
    "%": 11,
    "or": OR,
    "and": AND,
}
_LONGEST_CHAIN = 24
"""Python's own compiler recurses, so a longer run of operators is cut into steps."""
_MAY_FAIL = re.compile(r"\bokl\.(checked|truncate|shift|evaluate)\(")
"""The calls that may raise an error, in an expression that reads no memory and divides by no variable."""


class Python(NamedTuple):
    text: str
    precedence: int = ATOM
    range: ranges.Range | None = None

    def at(self, least: int) -> str:
        return self.text if self.precedence >= least else f"({self.text})"


def code_of(type: Type) -> str:
    return repr(type.code if isinstance(type, Scalar) else "P" if isinstance(type, Pointer) else type.size)


def _call(name: str, *arguments: object, range: ranges.Range | None = None) -> Python:
    return Python(f"{name}({', '.join(a.text if isinstance(a, Python) else str(a) for a in arguments)})", ATOM, range)


def _infix(op: str, left: Python, right: Python, range: ranges.Range | None = None) -> Python:
    precedence = _PRECEDENCE.get(op, COMPARISON)
    return Python(f"{left.at(precedence + (op in COMPARISONS))} {op} {right.at(precedence + 1)}", precedence, range)


def _number(value: int | float) -> Python:
    if isinstance(value, int):
        return Python(str(value), UNARY if value < 0 else ATOM, (value, value))
    sign = "-" if value < 0 else ""
    return Python(repr(value) if math.isfinite(value) else f"{sign}okl.{abs(value)}", UNARY)


def _scaled(count: Python, size: int) -> Python:
    if count.range and count.range[0] == count.range[1]:
        return _number(count.range[0] * size) if count.text.lstrip("-").isdigit() else _infix("*", _number(size), count)
    return count if size == 1 else _infix("*", _number(size), count)


def _offset(address: Python, op: str, distance: Python) -> Python:
    return address if distance.text == "0" else _infix(op, address, distance)


def _fitted(value: Python, type: Type, may_wrap: bool) -> Python:
    """An exact integer result as a value of `type`."""
    assert isinstance(type, Scalar)
    whole = ranges.of_type(type)
    if value.range and ranges.within(value.range, whole):
        return value
    if not type.signed:
        return _infix("&", value, Python(hex(type.most)), whole)
    return _call("okl.wrap" if may_wrap else "okl.checked", value, type.bits, range=whole)


def convert(value: Python, source: Type, type: Type) -> Python:
    if source is type or not isinstance(type, Scalar):
        return value
    if type is BOOL:
        return _call("bool", value, range=(0, 1))
    if type.is_float:
        return _call("okl.single", value) if type is FLOAT else value if source.is_float else _call("float", value)
    if source.is_float:
        return _call("okl.truncate", value, type.least, type.most, range=ranges.of_type(type))
    return _fitted(value if isinstance(source, Scalar) else _call("okl.number", value), type, may_wrap=True)


class PythonExpressions(ABC):
    def __init__(self, names: Names) -> None:
        self.names = names
        self.in_memory: set[n.Symbol] = set()
        """Scalars whose address is taken. Like aggregates, their Python variables hold an address."""

    @abstractmethod
    def name_of(self, symbol: n.Symbol) -> str: ...

    @abstractmethod
    def helper(self, function: n.Function) -> str: ...

    def temporary(self, name: str) -> str:
        return self.names.local(object(), name)

    def is_plain(self, place: n.Expr) -> bool:
        """Whether an lvalue is a Python variable that holds its value."""
        if not isinstance(place, n.Variable) or isinstance(place.type, Array | Record):
            return False
        return place.symbol not in self.in_memory and place.symbol.storage is not n.Storage.FILE

    def converted(self, expr: n.Expr, type: Type) -> Python:
        constant = build.cast(expr, type).value
        return convert(self.value(expr), expr.type, type) if constant is None else _number(constant)

    def test(self, expr: n.Expr) -> Python:
        """A value of which only the truth matters."""
        if isinstance(expr, n.Binary) and expr.op in ("&&", "||") and expr.value is None:
            operands, first = [], expr
            left: n.Expr = first
            while isinstance(left, n.Binary) and left.op == first.op:
                operands.append(left.right)
                left = left.left
            word = "and" if first.op == "&&" else "or"
            parts = [self.test(operand).at(_PRECEDENCE[word] + 1) for operand in (left, *reversed(operands))]
            return Python(f" {word} ".join(parts), _PRECEDENCE[word])
        return self.value(expr)

    def value(self, expr: n.Expr) -> Python:
        """The Python that gives an expression's value, or an aggregate's address."""
        if expr.value is not None:
            return _number(expr.value)
        match expr:
            case n.Variable() if self.is_plain(expr):
                return Python(self.name_of(expr.symbol), ATOM, ranges.of(expr) if expr.type.is_integer else None)
            case n.Variable() | n.Index() | n.Member() | n.Dereference():
                return self._load(self.address(expr), expr.type)
            case n.AddressOf():
                return (
                    self.address(expr.operand)
                    if build.is_lvalue(expr.operand)
                    else self.stored(expr.operand.type, expr.operand)
                )
            case n.Binary(op="&&" | "||"):
                return _call("bool", self.test(expr), range=(0, 1))
            case n.Binary():
                return self._chain(expr)
            case n.Unary():
                return self._unary(expr)
            case n.Cast():
                return self.converted(expr.operand, expr.type)
            case n.Conditional():
                then, otherwise = (self.converted(expr.then, expr.type), self.converted(expr.otherwise, expr.type))
                text = f"{then.at(OR)} if {self.test(expr.condition).at(OR)} else {otherwise.text}"
                ends = [*then.range, *otherwise.range] if then.range and otherwise.range else None
                return Python(text, CONDITIONAL, (min(ends), max(ends)) if ends else None)
            case n.Assign() | n.Increment():
                return self._update(expr)
            case n.Call(function=function):
                arguments = [
                    self.converted(a, p.type) for a, p in zip(expr.arguments, function.parameters, strict=True)
                ]
                return _call(self.helper(function), *arguments, range=ranges.of(expr))
            case n.Builtin():
                return self._builtin(expr)
            case n.Braces():
                return self.stored(expr.type, expr)
            case n.String():
                return _call("okl.variable", len(expr.data) + 1, (0, len(expr.data), expr.data))
        raise TranslationError(
            f"host code cannot use '{expr.span.text}', which only a backend's compiler knows", expr.span
        )

    def address(self, place: n.Expr) -> Python:
        match place:
            case n.Variable():
                return Python(self.name_of(place.symbol))
            case n.Index():
                return _offset(self.value(place.base), "+", _scaled(self.value(place.index), place.type.size))
            case n.Member():
                return _offset(self.value(place.base), "+", _number(place.field.offset))
            case n.Dereference():
                return self.value(place.pointer)
        return self.value(place)

    def stored(self, type: Type, init: n.Expr | None) -> Python:
        """New memory that holds a value."""
        parts = [
            f"({at}, {code_of(part)}, {self.converted(item, part).text})" for at, part, item in _leaves(0, type, init)
        ]
        return _call("okl.variable", type.size, *parts)

    def updated(self, update: n.Assign | n.Increment, old: Python) -> Python:
        """The new value of an assignment's target."""
        type = update.target.type
        op, source = (update.op, update.source) if isinstance(update, n.Assign) else (update.op[0], build.ONE)
        if not op:
            return self.converted(source, type)
        operation = build.binary(op, update.target, source)
        assert isinstance(operation, n.Binary)
        return convert(self._operate(operation, old), operation.type, type)

    def _load(self, address: Python, type: Type) -> Python:
        return (
            address
            if isinstance(type, Array | Record)
            else _call("okl.load", address, code_of(type), range=ranges.of_type(type))
        )

    def _update(self, update: n.Assign | n.Increment) -> Python:
        target, whole = update.target, ranges.of_type(update.type)
        gives_old = isinstance(update, n.Increment) and not update.prefix
        if self.is_plain(target):
            old = self.value(target)
            steps = [old.text, f"({old.text} := {self.updated(update, old).text})"]
            return Python(f"({', '.join(steps)})[0]" if gives_old else steps[1], ATOM, whole)
        if isinstance(update, n.Assign) and not update.op:
            return _call(
                "okl.store", self.address(target), code_of(target.type), self.updated(update, Python("")), range=whole
            )
        address, old = Python(self.temporary("address")), Python(self.temporary("old"), ATOM, whole)
        store = _call("okl.store", address, code_of(target.type), self.updated(update, old))
        steps = [
            f"{address.text} := {self.address(target).text}",
            f"{old.text} := {self._load(address, target.type).text}",
            store.text,
        ]
        return Python(f"({', '.join(steps)})[{1 if gives_old else 2}]", ATOM, whole)

    def _unary(self, unary: n.Unary) -> Python:
        if unary.op == "!":
            return Python(f"not {self.test(unary.operand).at(COMPARISON)}", NOT, (0, 1))
        operand = self.value(unary.operand)
        if unary.op == "+":
            return operand
        less = unary.op == "~"
        result = Python(
            unary.op + operand.at(ATOM), UNARY, operand.range and (-operand.range[1] - less, -operand.range[0] - less)
        )
        return result if unary.type.is_float else _fitted(result, unary.type, may_wrap=False)

    def _chain(self, binary: n.Binary) -> Python:
        spine = [binary]
        while isinstance(left := spine[-1].left, n.Binary) and left.value is None and left.op not in ("&&", "||"):
            spine.append(left)
        result, steps = self.value(spine[-1].left), []
        partial = self.temporary("partial") if len(spine) > _LONGEST_CHAIN else ""
        for count, operation in enumerate(reversed(spine)):
            if count and count % _LONGEST_CHAIN == 0:
                steps.append(f"{partial} := {result.text}")
                result = Python(partial, ATOM, result.range)
            result = self._operate(operation, result)
        return Python(f"({', '.join(steps)}, {result.text})[-1]", ATOM, result.range) if steps else result

    def _operate(self, binary: n.Binary, left: Python) -> Python:
        op, a, b = binary.op, binary.left.type, binary.right.type
        if op == ",":
            right = self.value(binary.right)
            return Python(f"({left.text}, {right.text})[1]", ATOM, right.range)
        if not (isinstance(a, Scalar) and isinstance(b, Scalar)):
            return self._on_pointers(binary, left, self.value(binary.right))
        type = common(a, a if op in ("<<", ">>") else b)
        left = convert(left, a, type)
        if op in ("<<", ">>"):
            count = self.value(binary.right)
            if not (count.range and ranges.within(count.range, (0, type.bits - 1))):
                count = _call("okl.shift", count, type.bits)
            return _fitted(_infix(op, left, count, ranges.of_type(type) if op == ">>" else None), type, may_wrap=True)
        right = self.converted(binary.right, type)
        if op in COMPARISONS:
            return _infix(op, left, right, (0, 1))
        if type.is_float:
            return convert(_call("okl.divide", left, right) if op == "/" else _infix(op, left, right), DOUBLE, type)
        x, y = left.range or ranges.of_type(type), right.range or ranges.of_type(type)
        exact = ranges.of_type(type) if op in "&|^" else ranges.combine(op, x, y)
        if op in "/%" and (x[0] < 0 or y[0] <= 0):
            result = self.quotient(left, right) if op == "/" else _call("okl.remainder", left, right)
            result = result._replace(range=exact)
        else:
            result = _infix(op.replace("/", "//"), left, right, exact)
        return _fitted(result, type, may_wrap=False)

    def quotient(self, left: Python, right: Python) -> Python:
        """C's division, for integers that may be negative or a divisor that may be zero."""
        return _call("okl.quotient", left, right)

    def _on_pointers(self, binary: n.Binary, left: Python, right: Python) -> Python:
        if binary.op in COMPARISONS:
            return _infix(binary.op, left, right, (0, 1))
        if not isinstance(binary.type, Pointer):
            return _infix(
                "//", _infix("-", left, right), _number(build.pointee(binary.left.type).size), ranges.of(binary)
            )
        pointer, count = (right, left) if binary.left.type.is_integer else (left, right)
        return _offset(pointer, binary.op, _scaled(count, binary.type.target.size))

    def _builtin(self, call: n.Builtin) -> Python:
        name, whole = call.name, ranges.of(call) if call.type.is_integer else None
        if name in ("printf", "resident", "scratch"):
            texts = [
                repr(a.data.decode("utf-8", "replace")) if isinstance(a, n.String) else self.value(a)
                for a in call.arguments
            ]
            return _call("okl.printf" if name == "printf" else name, *texts, range=whole)
        if name == "assert":
            condition, message = call.arguments
            assert isinstance(message, n.String)
            return _call("okl.require", self.test(condition), repr(message.data.decode("utf-8", "replace")))
        if name == "holds":
            test = self.test(call.arguments[0])
            return _call("okl.holds", f"lambda: {test.text}") if _MAY_FAIL.search(test.text) else test
        arguments = [self.value(argument) for argument in _operands(call)]
        if name == "aligned":
            return _infix("==", _infix("%", arguments[0], arguments[1]), _number(0))
        if name == "apart":
            p, p_size, q, q_size = arguments
            return _infix("or", _infix("<=", _infix("+", p, p_size), q), _infix("<=", _infix("+", q, q_size), p))
        if name in ("min", "max"):
            return _call(name, *arguments, range=whole)
        if name == "multiply_add":
            name = "fma"
        if name not in mathlib.ON_HOST:
            raise TranslationError(
                f"host code cannot call '{call.span.text}'; call it inside an @outer loop", call.span
            )
        result = _call("okl.evaluate", repr(name), *arguments, range=None if name == "abs" else whole)
        return convert(result, DOUBLE, call.type) if call.type.is_float else _fitted(result, call.type, may_wrap=False)


def _operands(call: n.Builtin) -> list[n.Expr]:
    """The arguments of a call. Those of `max(max(a, b), c)` are `a`, `b` and `c`."""
    backwards = list(reversed(call.arguments))
    while call.name in ("min", "max") and isinstance(first := backwards[-1], n.Builtin) and first.name == call.name:
        backwards[-1:] = reversed(first.arguments)
    return backwards[::-1]


def _leaves(offset: int, type: Type, init: n.Expr | None) -> Iterator[tuple[int, Type, n.Expr]]:
    if not isinstance(init, n.Braces):
        yield from [(offset, type, init)] if init else []
    elif isinstance(type, Array):
        for at, item in enumerate(init.items):
            yield from _leaves(offset + at * type.element.size, type.element, item)
    elif isinstance(type, Record):
        for field, item in zip(type.fields, init.items, strict=False):
            yield from _leaves(offset + field.offset, field.type, item)
