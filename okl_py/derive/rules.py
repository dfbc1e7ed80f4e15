"""The derivative of each operator and each function of the math library.

An operation has a *slope* for each operand: a function that multiplies a change by the partial derivative. The tangent
applies it to the change of the operand, and the adjoint to the gradient of the result.

At a kink, one side is taken. docs/derivatives.md lists which.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from okl_py.derive import forms
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.arithmetic import single
from okl_py.tree.types import FLOAT, INT

Slope = Callable[[n.Expr], n.Expr]
STEPS = frozenset(("ceil", "floor", "logb", "rint", "round", "trunc"))
"""The functions whose derivative is zero wherever they have one."""
_MARK = "with_derivative_of"


def with_derivative_of(value: n.Expr, model: n.Expr) -> n.Expr:
    """An expression that has the value of one, and the derivative of another."""
    return n.Builtin(value.span, value.type, None, _MARK, (value, model))


def value_of(expr: n.Expr) -> n.Expr:
    """An expression that passes on no derivative."""
    return with_derivative_of(expr, build.ZERO)


def is_value_alone(expr: n.Expr) -> bool:
    return isinstance(expr, n.Builtin) and expr.name == _MARK and expr.arguments[1].value == 0


def value_alone(node: n.Node) -> n.Node | None:
    """A replacement for `walk.rewrite` that undoes `with_derivative_of`."""
    if isinstance(node, n.Builtin) and node.name == _MARK:
        return walk.rewrite(node.arguments[0], value_alone)
    return None


def carriers(expr: n.Expr) -> list[n.Expr]:
    """The operands through which a change may reach the value of an expression that is no place."""
    if expr.type.is_integer or (isinstance(expr, n.Builtin) and expr.name in STEPS):
        return []
    if isinstance(expr, n.Builtin) and expr.name in (_MARK, "copysign", "ldexp", "nextafter"):
        return [expr.arguments[1 if expr.name == _MARK else 0]]
    return walk.children(expr)[1:] if isinstance(expr, n.Conditional) else walk.children(expr)


def as_choice(expr: n.Expr) -> tuple[n.Expr, n.Expr, n.Expr] | None:
    """A test and two sides, if the expression has the derivative of one of them, whatever the other's is."""
    match expr:
        case n.Conditional():
            return expr.condition, expr.then, expr.otherwise
        case n.Builtin(name="fmax" | "fmin", arguments=(a, b)):
            test = build.binary(">=" if expr.name == "fmax" else "<=", a, b)
            is_number = b.value is not None and not math.isnan(b.value)
            return test if is_number else build.any_of(test, build.builtin("isnan", INT, b)), a, b
        case n.Builtin(name="fdim", arguments=(a, b)):
            return build.binary(">", a, b), build.binary("-", a, b), build.literal(0, expr.type)
    return None


def slopes(expr: n.Expr) -> list[tuple[n.Expr, Slope]]:
    """The operands of an operation, each with its slope."""
    match expr:
        case n.Cast(operand=a) | n.Unary(op="+", operand=a):
            return [(a, _same)]
        case n.Unary(op="-", operand=a):
            return [(a, negative)]
        case n.Binary(op="+" | "-", left=a, right=b):
            return [(a, _same), (b, _same if expr.op == "+" else negative)]
        case n.Binary(op="*", left=a, right=b):
            return [(a, lambda d: times(d, b)), (b, lambda d: times(a, d))]
        case n.Binary(op="/", left=a, right=b):
            return [(a, lambda d: over(d, b)), (b, lambda d: negative(times(over(d, b), expr)))]
        case n.Builtin(name=name) if name in (_MARK, "nextafter"):
            return [(carriers(expr)[0], _same)]
        case n.Builtin(arguments=(x,)):
            return [(x, _of_one_argument(expr, x))]
        case n.Builtin():
            return _of_several_arguments(expr)
        case n.Foreign():
            forms.refuse(f"only the backend knows what '{expr.name}' does", expr.span)
    forms.refuse("complex numbers and numbers of two bytes have no derivatives; use float or double", expr.span)


def _of_one_argument(call: n.Builtin, x: n.Expr) -> Slope:
    def f(name: str, argument: n.Expr = x) -> n.Expr:
        return build.builtin(name, call.type, argument)

    def number(value: float) -> n.Expr:
        return build.literal(single(value) if call.type is FLOAT else value, call.type)

    one, square = build.ONE, times(x, x)
    pi, ln2, ln10 = number(math.pi), number(math.log(2)), number(math.log(10))
    bell = times(number(2 / math.sqrt(math.pi)), f("exp", negative(square)))
    factors = {
        "sin": f("cos"), "cos": negative(f("sin")), "tan": plus(one, times(call, call)),
        "sinpi": times(pi, f("cospi")), "cospi": negative(times(pi, f("sinpi"))),
        "sinh": f("cosh"), "cosh": f("sinh"), "tanh": minus(one, times(call, call)),
        "asin": f("rsqrt", minus(one, square)), "acos": negative(f("rsqrt", minus(one, square))),
        "asinh": f("rsqrt", plus(square, one)), "acosh": f("rsqrt", minus(square, one)),
        "exp": call, "expm1": f("exp"), "exp2": times(ln2, call), "exp10": times(ln10, call),
        "erf": bell, "erfc": negative(bell), "rsqrt": times(times(times(number(-0.5), call), call), call),
    }  # fmt: skip
    divisors = {
        "sqrt": times(build.literal(2), call), "cbrt": times(times(build.literal(3), call), call),
        "log": x, "log1p": plus(one, x), "log2": times(ln2, x), "log10": times(ln10, x),
        "atan": plus(one, square), "atanh": minus(one, square),
    }  # fmt: skip
    if call.name in factors:
        return lambda d: times(d, factors[call.name])
    if call.name in divisors:
        return lambda d: over(d, divisors[call.name])
    if call.name == "fabs":
        return lambda d: times(d, _sign(x))
    forms.refuse(f"the derivative of '{call.name}' needs the digamma function, which OKL lacks", call.span)


def _of_several_arguments(call: n.Builtin) -> list[tuple[n.Expr, Slope]]:
    def f(name: str, *arguments: n.Expr) -> n.Expr:
        return build.builtin(name, call.type, *arguments)

    a, b, *rest = call.arguments
    match call.name:
        case "fma":
            return [(a, lambda d: times(d, b)), (b, lambda d: times(a, d)), (rest[0], _same)]
        case "hypot":
            return [(a, lambda d: times(d, over(a, call))), (b, lambda d: times(d, over(b, call)))]
        case "atan2":
            square = plus(times(a, a), times(b, b))
            return [(a, lambda d: times(d, over(b, square))), (b, lambda d: negative(times(d, over(a, square))))]
        case "pow":
            lower = build.folded(minus(b, build.ONE))
            by_base = _unless_zero(b, times(b, a if lower.value == 1 else f("pow", a, lower)))
            by_exponent = _unless_zero(a, times(call, f("log", a)))
            return [(a, lambda d: times(d, by_base)), (b, lambda d: times(d, by_exponent))]
        case "fmod" | "remainder":
            quotient = f("rint", over(minus(a, call), b))
            return [(a, _same), (b, lambda d: negative(times(d, quotient)))]
        case "copysign":
            return [(a, lambda d: times(times(d, _sign(a)), f("copysign", build.literal(1, call.type), b)))]
    assert call.name == "ldexp", call.name
    return [(a, lambda d: f("ldexp", build.converted(d, call.type), b))]


def _same(change: n.Expr) -> n.Expr:
    return change


def _sign(x: n.Expr) -> n.Expr:
    return minus(build.binary(">", x, build.ZERO), build.binary("<", x, build.ZERO))


def _unless_zero(test: n.Expr, value: n.Expr) -> n.Expr:
    if test.value is not None:
        return value if test.value else build.literal(0, value.type)
    return build.conditional(build.binary("==", test, build.ZERO), build.ZERO, value)


# Arithmetic that moves each minus sign of a real number outwards, where it can become a subtraction.


def without_sign(expr: n.Expr) -> tuple[bool, n.Expr]:
    """Whether an expression is a negation, and what it negates or else the expression itself."""
    if isinstance(expr, n.Unary) and expr.op == "-" and expr.type.is_float:
        return True, expr.operand
    return False, expr


def negative(expr: n.Expr) -> n.Expr:
    is_negation, rest = without_sign(expr)
    return rest if is_negation else build.unary("-", expr)


def plus(a: n.Expr, b: n.Expr) -> n.Expr:
    is_negation, rest = without_sign(b)
    return build.binary("-" if is_negation else "+", a, rest)


def minus(a: n.Expr, b: n.Expr) -> n.Expr:
    return build.binary("-", a, b)


def times(a: n.Expr, b: n.Expr) -> n.Expr:
    return _product("*", a, b)


def over(a: n.Expr, b: n.Expr) -> n.Expr:
    return _product("/", a, b)


def _product(op: str, a: n.Expr, b: n.Expr) -> n.Expr:
    (first, a), (second, b) = without_sign(a), without_sign(b)
    product = build.binary(op, a, b)
    return product if first == second else build.unary("-", product)
