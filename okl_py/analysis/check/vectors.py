"""Arithmetic on `float4` and its kin, as helper functions that every backend can print."""

from __future__ import annotations

from okl_py.analysis.check.context import Context
from okl_py.diagnostics import Span, TranslationError
from okl_py.tree import build
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, Scalar, Type, Vector

_NAMES = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}


def operate(context: Context, op: str, left: n.Expr, right: n.Expr, span: Span) -> n.Expr:
    """`left op right` on each component. One side may be a scalar."""
    vector = left.type if isinstance(left.type, Vector) else right.type
    assert isinstance(vector, Vector)
    if op not in _NAMES or not all(side.type is vector or isinstance(side.type, Scalar) for side in (left, right)):
        raise TranslationError(f"'{op}' does not apply to '{left.type}' and '{right.type}'", span)
    types: list[Type] = [vector if side.type is vector else vector.element for side in (left, right)]
    name = "_".join([_NAMES[op], *(str(type).replace(" ", "_") for type in types)])
    if name not in context.generated:
        a, b = (n.Symbol(letter, type, CONST, n.Storage.PARAMETER) for letter, type in zip("ab", types, strict=True))
        items = []
        for field in vector.fields:
            x, y = (build.member(build.variable(s), field) if s.type is vector else build.variable(s) for s in (a, b))
            items.append(build.converted(build.binary(op, x, y), vector.element))
        body = (n.Return(span, n.Braces(span, vector, None, tuple(items))),)
        context.generated[name] = n.Function(name, vector, (a, b), span, body)
    return n.Call(span, vector, None, context.generated[name], (left, right))
