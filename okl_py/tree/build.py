"""Constructors that give each expression its type and, if it is constant, its value.

`unary`, `binary`, `conditional` and `cast` keep what they are given. The rest are for generated
code, and leave out what a person would not write, such as `0 + x`.
"""

from __future__ import annotations

import struct
from functools import reduce

from okl_py.diagnostics import NOWHERE, Span
from okl_py.tree import mathlib, ranges
from okl_py.tree import nodes as n
from okl_py.tree.arithmetic import COMPARISONS, Number, convert, operate
from okl_py.tree.types import (
    BOOL,
    CHAR,
    CONST,
    INT,
    LONG,
    PLAIN,
    UNKNOWN,
    Array,
    Field,
    Pointer,
    Qualifiers,
    Record,
    Scalar,
    Type,
    common,
    promoted,
)


def literal(value: Number, type: Type | None = None, span: Span = NOWHERE) -> n.Expr:
    return n.Literal(span, type or (INT if abs(value) <= INT.most else LONG), value, "")


ZERO = literal(0)
ONE = literal(1)
_SMALL = 2**20
"""Constants below this are merged in sums; larger ones are left where they were put to avoid overflow."""


def string(text: str) -> n.Expr:
    return n.String(NOWHERE, Array(CHAR, None), None, text.encode())


def variable(symbol: n.Symbol, span: Span = NOWHERE) -> n.Expr:
    return n.Variable(span, symbol.type, symbol.value, symbol)


def qualifiers_of(place: n.Expr) -> Qualifiers:
    """Whether the object that an lvalue names is const or volatile."""
    match place:
        case n.Variable():
            return place.symbol.qualifiers
        case n.Index(base=base) | n.Dereference(pointer=base):
            return base.type.qualifiers if isinstance(base.type, Pointer) else qualifiers_of(base)
        case n.Member():
            return qualifiers_of(place.base) | place.field.qualifiers
    return CONST if isinstance(place, n.String) else PLAIN


def is_lvalue(expr: n.Expr) -> bool:
    while isinstance(expr, n.Member):
        expr = expr.base
    if isinstance(expr, n.Variable):
        return expr.symbol.storage is not n.Storage.ENUMERATOR
    return isinstance(expr, n.Index | n.Dereference | n.String)


def decayed(expr: n.Expr) -> Type:
    """The type of an expression's value: an array gives a pointer to its first element."""
    return Pointer(expr.type.element, qualifiers_of(expr)) if isinstance(expr.type, Array) else expr.type


def pointee(type: Type) -> Type:
    if isinstance(type, Array):
        return type.element
    return type.target if isinstance(type, Pointer) else UNKNOWN


def unary(op: str, operand: n.Expr, span: Span = NOWHERE) -> n.Expr:
    type, value = INT if op == "!" else promoted(operand.type), operand.value
    if value is not None and isinstance(type, Scalar):
        if op == "-":
            value = -value if type.is_float else operate("-", 0, value, type)
        elif op != "+":
            value = int(not value) if op == "!" else convert(~int(value), type)
    return n.Unary(span, type, value, op, operand)


def binary(op: str, left: n.Expr, right: n.Expr, span: Span = NOWHERE) -> n.Expr:
    a, b = left.type, right.type
    value: Number | None = None
    type: Type
    if op in ("&&", "||"):
        type = INT
        if left.value is not None:
            decisive = left if bool(left.value) == (op == "||") else right
            value = None if decisive.value is None else int(bool(decisive.value))
    elif op == ",":
        type = decayed(right)
    elif isinstance(a, Scalar) and isinstance(b, Scalar):
        operands = common(a, a if op in ("<<", ">>") else b)
        type = INT if op in COMPARISONS else operands
        if left.value is not None and right.value is not None:
            value = operate(op, left.value, right.value, operands)
    elif op in COMPARISONS:
        type = INT
    elif isinstance(a, Pointer | Array):
        type = LONG if isinstance(b, Pointer | Array) else decayed(left)
    else:
        type = decayed(right) if isinstance(b, Pointer | Array) else UNKNOWN
    return n.Binary(span, type, value, op, left, right)


def conditional(condition: n.Expr, then: n.Expr, otherwise: n.Expr, span: Span = NOWHERE) -> n.Expr:
    a, b, value = decayed(then), decayed(otherwise), None
    type: Type
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        type = common(a, b)
        chosen = then if condition.value else otherwise
        if condition.value is not None and chosen.value is not None:
            value = convert(chosen.value, type)
    elif isinstance(a, Pointer) and isinstance(b, Pointer):
        type = Pointer(a.target if a.target.size else b.target, a.qualifiers | b.qualifiers)
    else:
        type = b if isinstance(b, Pointer) or b is UNKNOWN else a
    return n.Conditional(span, type, value, condition, then, otherwise)


def cast(operand: n.Expr, type: Type, span: Span = NOWHERE) -> n.Expr:
    constant = operand.value is not None and isinstance(type, Scalar)
    return n.Cast(span, type, convert(operand.value, type) if constant else None, operand)  # type: ignore[arg-type]


def builtin(name: str, type: Type, *arguments: n.Expr, span: Span = NOWHERE) -> n.Expr:
    values = [argument.value for argument in arguments if argument.value is not None]
    if name == "float_of_bits" and values:
        return n.Builtin(span, type, struct.unpack("f", struct.pack("I", values[0]))[0], name, arguments)
    constant = name in mathlib.ON_HOST and len(values) == len(arguments)
    value = convert(mathlib.evaluate(name, *values), type) if constant and isinstance(type, Scalar) else None
    return n.Builtin(span, type, value, name, arguments)


def index(base: n.Expr, subscript: n.Expr, span: Span = NOWHERE) -> n.Expr:
    element, value = pointee(base.type), None
    if subscript.value is not None and isinstance(element, Scalar):
        entry = _table_entry(base, int(subscript.value))
        value = None if entry is None or entry.value is None else convert(entry.value, element)
    return n.Index(span, element, value, base, subscript)


def _table_entry(table: n.Expr, at: int) -> n.Expr | None:
    """What a const array's initialiser puts at one position."""
    items = None
    if isinstance(table, n.Variable) and isinstance(table.type, Array):
        items = table.symbol.contents
    elif isinstance(table, n.Index) and table.index.value is not None:
        items = _table_entry(table.base, int(table.index.value))
    return items.items[at] if isinstance(items, n.Braces) and 0 <= at < len(items.items) else None


def member(base: n.Expr, field: Field, span: Span = NOWHERE) -> n.Expr:
    return n.Member(span, field.type, None, base, field)


def dereference(pointer: n.Expr, span: Span = NOWHERE) -> n.Expr:
    return n.Dereference(span, pointee(pointer.type), None, pointer)


def address_of(place: n.Expr, span: Span = NOWHERE) -> n.Expr:
    if isinstance(place, n.Dereference) and isinstance(place.pointer.type, Pointer):
        return place.pointer
    return n.AddressOf(span, Pointer(place.type, qualifiers_of(place)), None, place)


def converted(expr: n.Expr, type: Type) -> n.Expr:
    """The expression as a value of `type`, with a cast only if it needs one."""
    if expr.type == type:
        return expr
    result = cast(expr, type, expr.span)
    simple = isinstance(expr, n.Literal) and result.value is not None and type is not BOOL
    return n.Literal(expr.span, type, result.value, "") if simple and type.size >= 4 else result


def zero(type: Type, span: Span) -> n.Expr:
    """Zero, the null pointer, or an aggregate of those."""
    if isinstance(type, Array | Record):
        return n.Braces(span, type, None, ())
    return converted(ZERO, type) if isinstance(type, Scalar) else n.Literal(span, type, 0, "")


def folded(expr: n.Expr) -> n.Expr:
    return expr if expr.value is None else literal(expr.value, promoted(expr.type), expr.span)


def _without_constant(expr: n.Expr) -> tuple[n.Expr, int]:
    """Splits a generated `long` sum `x + c`."""
    match expr:
        case n.Binary(op="+" | "-", left=left, right=n.Expr(value=int(constant))) if expr.span is NOWHERE:
            if left.type is expr.type is LONG and abs(constant) < _SMALL:
                return left, constant if expr.op == "+" else -constant
    return expr, 0


def _regrouped(op: str, left: n.Expr, right: n.Expr) -> n.Expr | None:
    """`(a + 1) - (b + 1)` as `a - b`, if there are constants to merge."""
    (a, first), (b, second) = _without_constant(left), _without_constant(right)
    if left.type is not LONG or right.type not in (INT, LONG) or not (second or (first and right.value is not None)):
        return None
    sign = 1 if op == "+" else -1
    if right.value is not None:
        return add(a, literal(first + sign * right.value)) if abs(right.value) < _SMALL else None
    return add((add if op == "+" else subtract)(a, b), literal(first + sign * second))


def add(left: n.Expr, right: n.Expr) -> n.Expr:
    if merged := _regrouped("+", left, right):
        return merged
    if right.value is not None and -INT.most <= right.value < 0:
        return folded(binary("-", left, literal(-right.value, right.type)))
    result = binary("+", left, right)
    if left.value == 0 or right.value == 0:
        return converted(right if left.value == 0 else left, result.type)
    return folded(result)


def subtract(left: n.Expr, right: n.Expr) -> n.Expr:
    if merged := _regrouped("-", left, right):
        return merged
    result = binary("-", left, right)
    return converted(left, result.type) if right.value == 0 else folded(result)


def multiply(left: n.Expr, right: n.Expr) -> n.Expr:
    result = binary("*", left, right)
    if left.value == 1 or right.value == 1:
        return converted(right if left.value == 1 else left, result.type)
    return folded(result)


def product(*factors: n.Expr) -> n.Expr:
    """The product of some sizes, computed as a `long`."""
    return reduce(multiply, factors[1:], converted(factors[0], LONG))


def divide_up(dividend: n.Expr, divisor: n.Expr) -> n.Expr:
    """Round a positive quotient up, without overflow. Any other comes out as zero or less."""
    if divisor.value == 1:
        return dividend
    divisor = divisor if divisor.type is INT else converted(divisor, LONG)
    return folded(binary("/", add(converted(dividend, LONG), subtract(divisor, ONE)), divisor))


def extreme(name: str, *operands: n.Expr) -> n.Expr:
    """The `min` or `max` of signed integers."""
    type = INT if all(operand.type is INT for operand in operands) else LONG
    values = [converted(operand, type) for operand in operands]
    return reduce(lambda a, b: folded(builtin(name, type, a, b)), values)


def conjuncts(condition: n.Expr) -> list[n.Expr]:
    """The operands of a chain of `&&`."""
    if isinstance(condition, n.Binary) and condition.op == "&&":
        return [*conjuncts(condition.left), *conjuncts(condition.right)]
    return [condition]


def all_of(*conditions: n.Expr) -> n.Expr:
    open_conditions = [part for condition in conditions for part in conjuncts(condition) if not part.value]
    if any(condition.value == 0 for condition in open_conditions):
        return ZERO
    return reduce(lambda a, b: binary("&&", a, b), open_conditions) if open_conditions else ONE


def speculative(condition: n.Expr) -> n.Expr:
    """A test of the host's that is false wherever C leaves its value undefined, and not an error.

    It is for tests that are made from a nest's expressions, which the nest itself may evaluate only under a guard.
    """
    return condition if condition.value is not None else builtin("holds", BOOL, condition)


def any_of(*conditions: n.Expr) -> n.Expr:
    return reduce(lambda a, b: binary("||", a, b), conditions)


def assign(target: n.Expr, source: n.Expr, op: str = "") -> n.Stmt:
    return n.Evaluate(source.span, n.Assign(source.span, target.type, None, op, target, source))


def define(name: str, init: n.Expr, type: Type | None = None) -> tuple[n.Declare, n.Expr]:
    """Declare a new const variable; give its declaration and a use of it."""
    symbol = n.Symbol(name, type or init.type, CONST, range=ranges.of(init) if init.type.is_integer else None)
    return n.Declare(NOWHERE, symbol, init), variable(symbol)


def named(name: str, value: n.Expr) -> tuple[n.Body, n.Expr]:
    """As `define`, but a constant or a variable needs no name."""
    if value.value is not None or isinstance(value, n.Variable):
        return (), folded(value)
    declaration, use = define(name, value)
    return (declaration,), use


def when(condition: n.Expr, body: n.Body, span: Span = NOWHERE) -> n.Body:
    if condition.value is not None:
        return body if condition.value else ()
    return (n.If(span, condition, body),)


def counted(counter: n.Symbol, count: n.Expr, body: n.Body, span: Span = NOWHERE, *pragmas: str) -> n.Loop:
    """`for (counter = 0; counter < count; ++counter) body`"""
    use = variable(counter)
    step = n.Increment(span, counter.type, None, "++", use, True)
    return n.Loop(span, (n.Declare(span, counter, ZERO),), binary("<", use, count), step, body, True, pragmas)
