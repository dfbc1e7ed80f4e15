"""Arithmetic on `float4` and its kin, as helper functions that every backend can print."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from okl_py.diagnostics import Span, TranslationError
from okl_py.frontend.semantics.context import Context
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.arithmetic import single
from okl_py.tree.types import CONST, DOUBLE, FLOAT, Scalar, Type, Vector, common

_NAMES = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}
GEOMETRY = {"dot": 2, "cross": 2, "distance": 2, "length": 1, "normalize": 1}
"""OpenCL's geometric functions, and how many arguments each takes."""


def operate(context: Context, op: str, left: n.Expr, right: n.Expr, span: Span) -> n.Expr:
    """`left op right` on each component. One side may be a scalar."""
    if op not in _NAMES:
        raise TranslationError(f"'{op}' does not apply to '{left.type}' and '{right.type}'", span)
    return each(context, _NAMES[op], lambda operands: build.binary(op, operands[0], operands[1]), (left, right), span)


def each(
    context: Context, name: str, operation: Callable[[list[n.Expr]], n.Expr], arguments: Sequence[n.Expr], span: Span
) -> n.Expr:
    """An operation on each component of some vectors. A scalar stands for all the components of one."""
    vector = _vector_of(arguments, span)

    def result(parameters: list[n.Expr]) -> n.Expr:
        columns = zip(*[_components(parameter, vector) for parameter in parameters], strict=True)
        return _assembled(vector, [operation(list(column)) for column in columns], span)

    call = _call(context, name, result, arguments, span)
    context.by_components.add(call.function)
    return call


def components_of(function: n.Function, arguments: Sequence[n.Expr]) -> list[n.Expr]:
    """What a helper that `each` has made computes for each component, before that is converted to the vector's type."""
    match function.body:
        case (n.Return(expr=n.Braces(items=items)),):
            given = walk.substituting(dict(zip(function.parameters, arguments, strict=True)))
            return [walk.rewrite(item.operand if isinstance(item, n.Cast) else item, given) for item in items]
    raise AssertionError("such a helper only returns its components")


def geometry(context: Context, name: str, arguments: Sequence[n.Expr], span: Span) -> n.Expr:
    vector = _vector_of(arguments, span)
    if not vector.element.is_float or (name == "cross" and len(vector.fields) == 2):
        raise TranslationError(f"'{name}' does not apply to '{vector}'", span)

    def result(parameters: list[n.Expr]) -> n.Expr:
        first, last = parameters[0], parameters[-1]
        a, b = _components(first, vector), _components(last, vector)
        match name:
            case "dot":
                return reduce(build.add, map(build.multiply, a, b))
            case "cross":
                pairs = ((1, 2), (2, 0), (0, 1))
                items = [build.subtract(build.multiply(a[i], b[j]), build.multiply(a[j], b[i])) for i, j in pairs]
                return _assembled(vector, items, span)
            case "distance":
                return geometry(context, "length", [operate(context, "-", first, last, span)], span)
            case "length":
                return build.builtin("sqrt", vector.element, geometry(context, "dot", [first, first], span), span=span)
        length = geometry(context, "length", [first], span)
        return build.conditional(length, operate(context, "/", first, length, span), first)

    return _call(context, name, result, arguments, span)


def _vector_of(arguments: Sequence[n.Expr], span: Span) -> Vector:
    vector = next(argument.type for argument in arguments if isinstance(argument.type, Vector))
    if not all(argument.type is vector or isinstance(argument.type, Scalar) for argument in arguments):
        listed = " and ".join(f"'{argument.type}'" for argument in arguments)
        raise TranslationError(f"'{span.text}' does not apply to {listed}", span)
    return vector


def _components(value: n.Expr, vector: Vector) -> list[n.Expr]:
    return [build.member(value, field) if value.type is vector else value for field in vector.fields]


def _assembled(vector: Vector, items: list[n.Expr], span: Span) -> n.Expr:
    return n.Braces(span, vector, None, tuple(build.converted(item, vector.element) for item in items))


def _call(
    context: Context, name: str, result: Callable[[list[n.Expr]], n.Expr], arguments: Sequence[n.Expr], span: Span
) -> n.Call:
    """Call the helper that returns `result` of its parameters, and define it if this is its first use."""
    vector = _vector_of(arguments, span)
    types: list[Type] = [_parameter_type(argument, vector) for argument in arguments]
    name = "_".join([name, *(str(type).replace(" ", "_") for type in types)])
    if (name, vector) not in context.generated:
        parameters = tuple(n.Symbol("abc"[at], type, CONST, n.Storage.PARAMETER) for at, type in enumerate(types))
        value = result(list(map(build.variable, parameters)))
        context.generated[name, vector] = n.Function(name, value.type, parameters, span, (n.Return(span, value),))
    function = context.generated[name, vector]
    values = map(_passed, arguments, types)
    return n.Call(span, function.result, None, function, tuple(values))


def _passed(argument: n.Expr, type: Type) -> n.Expr:
    """A double that a float holds exactly is printed as one, for devices that have no doubles."""
    narrows = argument.type is DOUBLE and type is FLOAT
    return build.folded(build.cast(argument, type, argument.span)) if narrows else argument


def _parameter_type(argument: n.Expr, vector: Vector) -> Type:
    """A scalar has the type in which C would combine it with one component, so that nothing of it is cut off first."""
    if not isinstance(argument.type, Scalar):
        return vector
    # A double holds more than twice a float's digits, so with a constant such as 0.5 both give the same float.
    if vector.element is FLOAT and argument.value is not None and single(argument.value) == argument.value:
        return FLOAT
    return common(vector.element, argument.type)
