"""The `@dim` of each kernel's parameters, which the runtime holds arrays against."""

from __future__ import annotations

from okl_py.diagnostics import TranslationError
from okl_py.frontend.lexer import Token
from okl_py.frontend.semantics.context import Context, DimShape, Scope
from okl_py.frontend.syntax import Syntax, words_in
from okl_py.tree import nodes as n


def note_parameter_shapes(context: Context) -> None:
    """Fill in `Program.dims`, once the whole file has been read."""
    shapes, context.shapes = context.shapes, {}  # So that a @dim cannot be defined by itself.
    for kernel in context.program.kernels:
        parameters = Scope(context.file_scope, {parameter.name: parameter for parameter in kernel.parameters})
        for parameter in kernel.parameters:
            if shape := shapes.get(parameter):
                sizes = [_size(context, shape.sizes[axis], shape, parameters) for axis in reversed(shape.order)]
                context.program.dims[parameter] = parameter.dim = tuple(sizes)


def _size(context: Context, size: Syntax | Token, shape: DimShape, parameters: Scope) -> n.Expr | None:
    """One size of a `@dim`, or None unless it is made of parameters and constants.

    No access reads the slowest size, so that one may be anything.
    """
    words = words_in([size])
    scope = Scope(parameters, {name: meaning for name in words if (meaning := shape.scope.find(name))})
    if any(word.isidentifier() and not isinstance(scope.find(word), n.Symbol) for word in words):
        return None
    outer, context.scope = context.scope, scope
    try:
        return context.expression(size)
    except TranslationError:
        return None
    finally:
        context.scope = outer
