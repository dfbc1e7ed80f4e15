"""Resolves names and checks types, which turns a syntax tree into a typed `Program`.

The files form layers, from the top: statements and declarations; expressions and calls; initialisers and conversions;
numbers; the headers; the context. Where the language leads back up, the way is through `Context.rules`.
"""

from __future__ import annotations

from collections.abc import Mapping

from okl_py.frontend.lexer import Token
from okl_py.frontend.semantics import declarations, expressions, headers, statements
from okl_py.frontend.semantics.context import Context, Rules
from okl_py.frontend.semantics.parameter_shapes import note_parameter_shapes
from okl_py.frontend.syntax import Syntax, is_rule, unwrap_declarator
from okl_py.tree.nodes import Expr, Program
from okl_py.tree.types import PREDECLARED, UINT, ULONG, Type

_RULES = Rules(expressions.expression, statements.function_definition)


def typed_program(
    unit: Syntax, only_kernel: str | None = None, predeclared: Mapping[str, Type] = PREDECLARED
) -> Program:
    """Check a whole file. With `only_kernel`, the bodies of all other kernels are passed over."""
    items = _file_scope_items(unit)
    defined = [unwrap_declarator(item.children[0].children[1])[0] for item in items if is_rule(item, "function")]  # type: ignore[union-attr]
    context = Context(_RULES, {name.text for name in defined if name}, predeclared)
    for item in items:
        if isinstance(item, Token):
            context.program.directives.append(f"#{item.kind} {item.text}")
            context.has_foreign_header |= item.kind == "include"
        elif item.rule == "function":
            statements.function_definition(context, item, only_kernel)
        elif item.rule == "static_assertion":
            declarations.static_assertion(context, item)
        else:
            declarations.declaration(context, item)
    note_parameter_shapes(context)
    return context.program


def popcount(number: Expr) -> Expr:
    """A call of `okl_popcount`, for code that the compiler writes."""
    type = ULONG if number.type.size == ULONG.size else UINT
    return headers.call(_RULES, "bits.h", "popcount", number.span, [number], T=type)


def _file_scope_items(syntax: Syntax | Token) -> list[Syntax | Token]:
    if isinstance(syntax, Syntax) and syntax.rule in ("unit", "linkage"):
        inside = syntax.children[1:] if syntax.rule == "linkage" else syntax.children
        return [item for child in inside for item in _file_scope_items(child)]
    return [syntax]
