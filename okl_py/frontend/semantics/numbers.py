"""Complex numbers and numbers of two bytes. Both are structs to the passes, and their arithmetic is helpers.

A `_Float16` or `__bf16` is widened to `float` wherever it appears. What needs the object itself takes that off again.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Iterable
from functools import reduce

from okl_py.diagnostics import NOWHERE, Span, TranslationError
from okl_py.frontend.lexer import Token
from okl_py.frontend.once import once
from okl_py.frontend.semantics import headers
from okl_py.frontend.semantics.arity import check_arity
from okl_py.frontend.semantics.context import Context, Rules
from okl_py.tree import build, updates
from okl_py.tree import nodes as n
from okl_py.tree import types as t
from okl_py.tree.arithmetic import divide, half_bits, half_value

_OPERATORS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}
_FOLDED: dict[str, Callable[[complex, complex], complex]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: _quotient(a, b),
    "add_real": lambda a, b: complex(a.real + b.real, a.imag),
    "multiply_real": lambda a, b: complex(a.real * b.real, a.imag * b.real),
    "divide_real": lambda a, b: complex(divide(a.real, b.real), divide(a.imag, b.real)),
    "negate": lambda a, _: -a,
    "conj": lambda a, _: a.conjugate(),
    "convert": lambda a, _: a,
}
"""The functions of complex.h that are evaluated here for constants, so that a file-scope initialiser may use them."""
_GENERIC = "exp log sqrt pow sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
_FUNCTIONS = frozenset({"creal", "cimag", "conj", "cabs", "carg", "cproj", *(f"c{name}" for name in _GENERIC.split())})
_FOR_COMPLEX = {"abs": "cabs", "fabs": "cabs", **{name: f"c{name}" for name in _GENERIC.split()}}
"""The complex function that a real function's name means for a complex argument, as in <tgmath.h>."""


def is_number(type: t.Type) -> bool:
    return isinstance(type, t.Scalar | t.Compound)


def real_type(types: Iterable[t.Type]) -> t.Scalar:
    """The type in which the math library computes: that of `x + y`, or `double` if that is an integer."""
    type = reduce(t.common, [type if isinstance(type, t.Scalar) else t.DOUBLE for type in types], t.INT)
    return type if type.is_float else t.DOUBLE


def converted(context: Context, expr: n.Expr, type: t.Type) -> n.Expr:
    """A number as another kind of number."""
    if stored(expr).type is type:
        return stored(expr)
    if isinstance(type, t.Complex):
        return _as_complex(context, expr, type)
    expr = truth(context, expr) if type is t.BOOL else expr
    real = _part(context, expr, 0) if isinstance(expr.type, t.Complex) else widened(context, expr)
    return _narrowed(context, real, type) if isinstance(type, t.Half) else build.converted(real, type)


# Numbers of two bytes


def widened(context: Context, expr: n.Expr) -> n.Expr:
    """A two-byte number as a `float`. Any other expression is given back as it is."""
    if not isinstance(type := expr.type, t.Half):
        return expr
    return n.Call(expr.span, t.FLOAT, None, _widening(context.rules, type), (expr,))


def stored(expr: n.Expr) -> n.Expr:
    """The two-byte object inside an expression that `widened` made. Any other expression is given back as it is."""
    return expr.arguments[0] if isinstance(expr, n.Call) and expr.function.library == "widen" else expr


@once
def _widening(rules: Rules, type: t.Half) -> n.Function:
    number = n.Symbol("number", type, t.CONST, n.Storage.PARAMETER)
    bits = build.member(build.variable(number), type.fields[0])
    value = headers.call(rules, "bits.h", f"{type.name}_value", NOWHERE, [bits])
    return n.Function(f"from_{type.name}", t.FLOAT, (number,), body=(n.Return(NOWHERE, value),), library="widen")


def _narrowed(context: Context, real: n.Expr, type: t.Half) -> n.Expr:
    if (value := _constant_real(real)) is not None:
        return n.Braces(real.span, type, None, (build.literal(half_bits(value, type)),))
    is_exact = real.type is t.FLOAT or (real.type.is_integer and (real.type.size <= 2 or type is t.FLOAT16))
    function = _narrowing(context.rules, type, t.FLOAT if is_exact else t.DOUBLE)
    return n.Call(real.span, type, None, function, (real,))


@once
def _narrowing(rules: Rules, type: t.Half, source: t.Scalar) -> n.Function:
    number = n.Symbol("number", source, t.CONST, n.Storage.PARAMETER)
    value = build.variable(number)
    if source is t.DOUBLE:
        value = headers.call(rules, "bits.h", "rounded_to_odd", NOWHERE, [value])
    result = n.Braces(NOWHERE, type, None, (headers.call(rules, "bits.h", f"{type.name}_bits", NOWHERE, [value]),))
    return n.Function(f"to_{type.name}", type, (number,), body=(n.Return(NOWHERE, result),), library="narrow")


def _constant_real(expr: n.Expr) -> float | None:
    number = stored(expr)
    if isinstance(number, n.Braces) and isinstance(number.type, t.Half):
        return half_value(int(number.items[0].value or 0) if number.items else 0, number.type)
    return expr.value


# Complex numbers


def _constant(expr: n.Expr) -> complex | None:
    if isinstance(expr, n.Variable) and expr.symbol.storage is n.Storage.FILE and expr.symbol.contents:
        expr = expr.symbol.contents
    if not isinstance(expr, n.Braces):
        return expr.value
    parts = [item.value for item in expr.items if item.value is not None]
    return complex(*parts) if len(parts) == len(expr.items) else None


def _quotient(a: complex, b: complex) -> complex:
    """Divide two constants, with the range and the infinities of `divide` in complex.h. Python's `/` has neither."""
    from fractions import Fraction

    if not b:
        return complex(divide(a.real, b.real), divide(a.imag, b.real))
    if cmath.isinf(a) and cmath.isfinite(b):
        direction = _direction(a) * b.conjugate()
        return complex(direction.real * math.inf, direction.imag * math.inf)
    if cmath.isfinite(a) and cmath.isinf(b):
        return _quotient(a / max(abs(a.real), abs(a.imag), 1), _direction(b)) * 0
    rough = a / b
    if not (cmath.isfinite(a) and cmath.isfinite(b)):
        return rough
    x, y, c, d = map(Fraction, (a.real, a.imag, b.real, b.imag))

    def part(numerator: Fraction, estimate: float) -> float:
        if not numerator:
            return estimate if estimate == 0 else 0.0  # A fraction has no negative zero.
        try:
            return float(numerator / (c * c + d * d))
        except OverflowError:
            return math.inf if numerator > 0 else -math.inf

    return complex(part(x * c + y * d, rough.real), part(y * c - x * d, rough.imag))


def _direction(infinity: complex) -> complex:
    return complex(*(math.copysign(math.isinf(part), part) for part in (infinity.real, infinity.imag)))


def _assembled(type: t.Complex, real: n.Expr, imaginary: n.Expr, span: Span) -> n.Expr:
    return n.Braces(span, type, None, tuple(build.converted(part, type.element) for part in (real, imaginary)))


def _as_complex(context: Context, expr: n.Expr, type: t.Complex) -> n.Expr:
    if expr.type is type:
        return expr
    if not isinstance(expr.type, t.Complex):
        return _assembled(type, widened(context, expr), build.ZERO, expr.span)
    return _call(context, "convert", type, expr.span, expr)


def _part(context: Context, number: n.Expr, at: int) -> n.Expr:
    """A part of an array's element is taken from the whole element, so that memory is read in one access."""
    type = number.type
    assert isinstance(type, t.Complex)
    if (value := _constant(number)) is not None:
        return build.literal((value.real, value.imag)[at], type.element, number.span)
    if isinstance(number, n.Variable):
        return build.cast(build.member(number, type.fields[at], number.span), type.element, number.span)
    return _call(context, ("real_part", "imaginary_part")[at], type, number.span, number)


def _call(context: Context, name: str, type: t.Complex, span: Span, *arguments: n.Expr) -> n.Expr:
    values = [value for value in map(_constant, arguments) if value is not None]
    if name in _FOLDED and len(values) == len(arguments):
        value = _FOLDED[name](values[0], values[-1])
        return _assembled(type, build.literal(value.real, t.DOUBLE), build.literal(value.imag, t.DOUBLE), span)
    other = next(each for each in t.COMPLEX.values() if each is not type)
    return headers.call(context.rules, "complex.h", name, span, arguments, C=type, T=type.element, Other=other)


def _common(*numbers: n.Expr) -> t.Complex:
    return t.COMPLEX[real_type(e.type.element if isinstance(e.type, t.Complex) else e.type for e in numbers)]


def operate(context: Context, op: str, left: n.Expr, right: n.Expr, span: Span) -> n.Expr:
    """A binary operation of which at least one side is complex.

    As in C, a real side is not given an imaginary part to multiply by.
    """
    if op not in (*_OPERATORS, "==", "!=") or not (is_number(left.type) and is_number(right.type)):
        raise TranslationError(f"'{op}' does not apply to '{left.type}' and '{right.type}'", span)
    type = _common(left, right)
    a, b = _as_complex(context, left, type), _as_complex(context, right, type)
    if op not in _OPERATORS:
        equal = _call(context, "equal", type, span, a, b)
        return equal if op == "==" else build.unary("!", equal, span)
    if isinstance(right.type, t.Scalar):
        real = build.converted(right, type.element)
        if op == "-":
            op, real = "+", build.unary("-", real)
        return _call(context, f"{_OPERATORS[op]}_real", type, span, a, real)
    if isinstance(left.type, t.Scalar) and op != "/":
        return operate(context, op.replace("-", "+"), negated(context, b, span) if op == "-" else b, left, span)
    return _call(context, _OPERATORS[op], type, span, a, b)


def negated(context: Context, number: n.Expr, span: Span) -> n.Expr:
    assert isinstance(number.type, t.Complex)
    return _call(context, "negate", number.type, span, number)


def truth(context: Context, expr: n.Expr) -> n.Expr:
    return operate(context, "!=", expr, build.ZERO, expr.span) if isinstance(expr.type, t.Complex) else expr


def balanced(context: Context, then: n.Expr, otherwise: n.Expr) -> tuple[n.Expr, n.Expr]:
    """The branches of a `?:`, in one type if one is complex."""
    types = then.type, otherwise.type
    if not all(map(is_number, types)) or not any(isinstance(type, t.Complex) for type in types):
        return then, otherwise
    type = _common(then, otherwise)
    return _as_complex(context, then, type), _as_complex(context, otherwise, type)


def call(context: Context, callee: Token, arguments: list[n.Expr]) -> n.Expr | None:
    """A function of <complex.h>, if that is what is called."""
    name, has_complex = callee.text, any(isinstance(argument.type, t.Complex) for argument in arguments)
    if not all(is_number(argument.type) for argument in arguments):
        return None
    if name in ("CMPLX", "CMPLXF", "__builtin_complex"):
        check_arity(callee, 2, len(arguments))
        type = _common(*arguments) if name.islower() else t.COMPLEX[t.FLOAT if name[-1] == "F" else t.DOUBLE]
        real, imaginary = (converted(context, argument, type.element) for argument in arguments)
        return _assembled(type, real, imaginary, callee)
    is_single = name not in _FUNCTIONS and name[:-1] in _FUNCTIONS and name[-1] == "f"
    name = name[:-1] if is_single else _FOR_COMPLEX.get(name, name) if has_complex else name
    if name not in _FUNCTIONS:
        return None
    check_arity(callee, 2 if name == "cpow" else 1, len(arguments))
    type = t.COMPLEX[t.FLOAT] if is_single else _common(*arguments)
    numbers = [_as_complex(context, argument, type) for argument in arguments]
    if name in ("creal", "cimag"):
        return _part(context, numbers[0], 0 if name == "creal" else 1)
    return _call(context, name, type, callee, *numbers)


# Assignment


def updated(
    context: Context,
    target: n.Expr,
    operand: n.Expr,
    result: Callable[[n.Expr, n.Expr], n.Expr],
    gives_old: bool = False,
) -> n.Expr:
    """A compound assignment, or an increment. Where the target must be evaluated only once, a helper makes it."""

    def assignment(place: n.Expr, value: n.Expr) -> n.Expr:
        source = converted(context, result(widened(context, place), value), place.type)
        return n.Assign(target.span, place.type, None, "", place, source)

    if updates.is_repeatable(target) and not gives_old:
        return assignment(target, operand)
    address, span = build.address_of(target), target.span
    parameters = [
        n.Symbol(name, e.type, t.CONST, n.Storage.PARAMETER) for name, e in (("place", address), ("operand", operand))
    ]
    place, value = build.dereference(build.variable(parameters[0])), build.variable(parameters[1])
    body: n.Body = (n.Return(span, assignment(place, value)),)
    if gives_old:
        definition, old = build.define("old", place)
        body = definition, n.Evaluate(span, assignment(place, value)), n.Return(span, old)
    return n.Call(
        span, target.type, None, n.Function("update", target.type, tuple(parameters), span, body), (address, operand)
    )
