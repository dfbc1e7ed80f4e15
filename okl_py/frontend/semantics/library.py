"""Calls of the functions in library.h, complex.h and bits.h. Each becomes a helper, which every backend takes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import reduce
from pathlib import Path

from okl_py.config.options import Options
from okl_py.diagnostics import Source, Span, TranslationError
from okl_py.frontend.lexer import Token
from okl_py.frontend.once import once
from okl_py.frontend.parser import parse
from okl_py.frontend.preprocessor import Preprocessor
from okl_py.frontend.semantics import conversions, expressions, statements
from okl_py.frontend.semantics.context import Context, Declared
from okl_py.frontend.syntax import Syntax, unwrap_declarator, words_in
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree import types as t

_COPIES = ("memcpy", "memmove")
_ON_REALS = ("fpclassify", "isgreater", "isgreaterequal", "isless", "islessequal", "islessgreater", "isunordered")
_ON_BITS = {"popcount": 1, "clz": 1, "philox": 2, "random": 3, "randomf": 3, "normal": 3, "normalf": 3}
"""With `okl_` before them, and how many arguments each takes."""


@once
def _definitions(header: str = "library.h") -> dict[str, Syntax]:
    source = Source("<library>", Path(__file__).with_name(header).read_text(encoding="utf-8"))
    _, *functions = parse(Preprocessor(Options()).run(source)).children
    names = [unwrap_declarator(function.children[0].children[1])[0] for function in functions]
    return {name.text: function for name, function in zip(names, functions, strict=True) if name}


def has(name: str) -> bool:
    """The cheap tests come first, so that most programs never read library.h."""
    return (name in _ON_REALS or name.startswith(("mem", "str"))) and name in _definitions()


def call(context: Context, callee: Token, arguments: list[n.Expr]) -> n.Expr:
    type: t.Type = t.UCHAR
    if callee.text in _ON_REALS:
        type = real_type([argument.type for argument in arguments])
    elif callee.text in _COPIES and len(arguments) == 3:
        type = _unit_of_copy(callee, *arguments)
        target = conversions.assignable(arguments[0], t.Pointer(t.VOID))
        source = conversions.assignable(arguments[1], t.Pointer(t.VOID, t.CONST))
        arguments = [_recast(target, t.Pointer(type)), _recast(source, t.Pointer(type, t.CONST)), arguments[2]]
    function = _function(context, callee.text, type)
    conversions.count_arguments(callee, len(function.parameters), len(arguments))
    values = [conversions.assignable(a, p.type) for a, p in zip(arguments, function.parameters, strict=True)]
    return n.Call(callee, function.result, None, function, tuple(values))


def is_on_bits(name: str) -> bool:
    return name.removeprefix("okl_") in _ON_BITS and name.startswith("okl_")


def call_on_bits(callee: Token, arguments: list[n.Expr]) -> n.Expr:
    """The stream of a random number is zero unless it is given."""
    name = callee.text.removeprefix("okl_")
    if _ON_BITS[name] == 3 and len(arguments) == 2:
        arguments = [*arguments, build.ZERO]
    conversions.count_arguments(callee, _ON_BITS[name], len(arguments))
    for argument in arguments if name != "philox" else ():
        if not argument.type.is_integer:
            raise TranslationError(f"'{callee.text}' takes integers, not '{argument.type}'", argument.span)
    types = {"T": t.ULONG if arguments[0].type.size == t.ULONG.size else t.UINT} if _ON_BITS[name] == 1 else {}
    if name == "philox":  # The caller's vectors may have another layout than ours, as they do under `okl run`.
        vectors = [argument.type for argument in arguments if isinstance(argument.type, t.Vector)]
        own = {type.name: type for type in vectors if type is not t.PREDECLARED[type.name]}
        return applied("bits.h", name, callee, arguments, **own)
    return applied("bits.h", name, callee, arguments, **types)


def applied(header: str, name: str, span: Span, arguments: Sequence[n.Expr], **types: t.Type) -> n.Expr:
    """A call of a function of complex.h or bits.h. `types` are what the header's type names stand for."""
    function = _instance(header, name, **types)
    values = [conversions.assignable(a, p.type) for a, p in zip(arguments, function.parameters, strict=True)]
    return n.Call(span, function.result, None, function, tuple(values))


@once
def _instance(header: str, name: str, **types: t.Type) -> n.Function:
    """All translations share these, since they involve no type of any program, and no pass changes a function."""
    definitions, context = _definitions(header), Context(expressions.expression, set(), t.PREDECLARED | types)
    for word in (definitions.keys() & words_in([definitions[name]])) - {name}:
        context.scope.names[word] = _instance(header, word, **types)
    statements.function_definition(context, definitions[name], None)
    function = context.functions[name]
    suffix = [str(type).replace("unsigned ", "u") for word, type in types.items() if word == "T"]
    function.name, function.library = "_".join([name, *suffix]), name
    return function


def real_type(types: Iterable[t.Type]) -> t.Scalar:
    """The type in which the math library computes: that of `x + y`, or `double` if that is an integer."""
    type = reduce(t.common, [type if isinstance(type, t.Scalar) else t.DOUBLE for type in types], t.INT)
    return type if type.is_float else t.DOUBLE


def _function(context: Context, name: str, type: t.Type) -> n.Function:
    if (name, type) not in context.generated:
        own = context.for_another_file()
        own.scope.names["T"] = Declared(type)
        statements.function_definition(own, _definitions()[name], None)
        function = context.generated[name, type] = own.functions[name]
        if type is not t.UCHAR:
            function.name = "_".join([name, *re.findall(r"\w+", str(type).replace("*", " pointer"))])
    return context.generated[name, type]


def _unit_of_copy(callee: Token, target: n.Expr, source: n.Expr, size: n.Expr) -> t.Type:
    """Bytes, unless the objects hold pointers. Those are copied whole, so that it stays known where they point."""
    a, b = (t.innermost(build.pointee(_uncast(side).type)) for side in (target, source))
    if not t.holds_pointers(a) and not t.holds_pointers(b):
        return t.UCHAR
    if not t.similar(a, b) or not _is_multiple(size, a.size):
        message = f"{callee.text} copies pointers only as whole objects of one type: give the size as count * sizeof"
        raise TranslationError(message, callee)
    return a


def _is_multiple(size: n.Expr, unit: int) -> bool:
    if size.value is not None:
        return size.value % unit == 0
    is_product = isinstance(size, n.Binary) and size.op == "*" and size.type.is_integer
    return is_product and any(_is_multiple(factor, unit) for factor in walk.children(size))


def _uncast(pointer: n.Expr) -> n.Expr:
    while isinstance(pointer, n.Cast) and isinstance(pointer.operand.type, t.Pointer | t.Array):
        pointer = pointer.operand
    return pointer


def _recast(pointer: n.Expr, type: t.Pointer) -> n.Expr:
    return build.converted(_uncast(pointer), type)
