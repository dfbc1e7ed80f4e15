"""Calls that a program makes to the functions of library.h and bits.h, such as `memcpy` and `okl_popcount`."""

from __future__ import annotations

import re

from okl_py.diagnostics import TranslationError
from okl_py.frontend.lexer import Token
from okl_py.frontend.semantics import conversions, headers, numbers
from okl_py.frontend.semantics.arity import check_arity
from okl_py.frontend.semantics.context import Context, Declared
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree import types as t

_COPIES = ("memcpy", "memmove")
_ON_REALS = ("fpclassify", "isgreater", "isgreaterequal", "isless", "islessequal", "islessgreater", "isunordered")
_ON_BITS = {"popcount": 1, "clz": 1, "philox": 2, "random": 3, "randomf": 3, "normal": 3, "normalf": 3}
"""The number of arguments of each function of bits.h that a program may call, with `okl_` before its name."""


def has(name: str) -> bool:
    """Whether library.h has a function. The cheap tests come first, so that most programs never read the file."""
    return (name in _ON_REALS or name.startswith(("mem", "str"))) and name in headers.definitions("library.h")


def call(context: Context, callee: Token, arguments: list[n.Expr]) -> n.Expr:
    type: t.Type = t.UCHAR
    if callee.text in _ON_REALS:
        type = numbers.real_type([argument.type for argument in arguments])
    elif callee.text in _COPIES and len(arguments) == 3:
        type = _unit_of_copy(callee, *arguments)
        target = conversions.assignable(context, arguments[0], t.Pointer(t.VOID))
        source = conversions.assignable(context, arguments[1], t.Pointer(t.VOID, t.CONST))
        arguments = [_recast(target, t.Pointer(type)), _recast(source, t.Pointer(type, t.CONST)), arguments[2]]
    function = _function(context, callee.text, type)
    check_arity(callee, len(function.parameters), len(arguments))
    return _converting_call(context, callee, function, arguments)


def is_on_bits(name: str) -> bool:
    return name.removeprefix("okl_") in _ON_BITS and name.startswith("okl_")


def call_on_bits(context: Context, callee: Token, arguments: list[n.Expr]) -> n.Expr:
    """A call of a function of bits.h. The last argument of a random number, its sequence, is zero if left out."""
    name = callee.text.removeprefix("okl_")
    if _ON_BITS[name] == 3 and len(arguments) == 2:
        arguments = [*arguments, build.ZERO]
    check_arity(callee, _ON_BITS[name], len(arguments))
    for argument in arguments if name != "philox" else ():
        if not argument.type.is_integer:
            raise TranslationError(f"'{callee.text}' takes integers, not '{argument.type}'", argument.span)
    types: dict[str, t.Type] = {}
    if _ON_BITS[name] == 1:
        types["T"] = t.ULONG if arguments[0].type.size == t.ULONG.size else t.UINT
    if name == "philox":  # The caller's vectors may have another layout than ours, as they do under `okl run`.
        vectors = [argument.type for argument in arguments if isinstance(argument.type, t.Vector)]
        types = {type.name: type for type in vectors if type is not t.PREDECLARED[type.name]}
    return _converting_call(context, callee, headers.instance(context.rules, "bits.h", name, **types), arguments)


def _converting_call(context: Context, callee: Token, function: n.Function, arguments: list[n.Expr]) -> n.Expr:
    """Call a helper, with each argument converted to the type of its parameter."""
    pairs = zip(arguments, function.parameters, strict=True)
    values = [conversions.assignable(context, argument, parameter.type) for argument, parameter in pairs]
    return n.Call(callee, function.result, None, function, tuple(values))


def _function(context: Context, name: str, type: t.Type) -> n.Function:
    if (name, type) not in context.generated:
        own = context.for_another_file()
        own.scope.names["T"] = Declared(type)
        own.define_function(headers.definitions("library.h")[name])
        function = context.generated[name, type] = own.functions[name]
        if type is not t.UCHAR:
            function.name = "_".join([name, *re.findall(r"\w+", str(type).replace("*", " pointer"))])
    return context.generated[name, type]


def _unit_of_copy(callee: Token, target: n.Expr, source: n.Expr, size: n.Expr) -> t.Type:
    """Bytes, unless the objects hold pointers. Those are copied whole, so that it stays known where they point."""
    a, b = (t.innermost(build.pointee(uncast(side).type)) for side in (target, source))
    if not t.holds_pointers(a) and not t.holds_pointers(b):
        return t.UCHAR
    if not t.similar(a, b) or not is_multiple(size, a.size):
        message = f"{callee.text} copies pointers only as whole objects of one type: give the size as count * sizeof"
        raise TranslationError(message, callee)
    return a


def is_multiple(size: n.Expr, unit: int) -> bool:
    """Whether a size is sure to be a multiple of some bytes, as `count * sizeof(double)` is of eight."""
    if size.value is not None:
        return size.value % unit == 0
    is_product = isinstance(size, n.Binary) and size.op == "*" and size.type.is_integer
    return is_product and any(is_multiple(factor, unit) for factor in walk.children(size))


def uncast(pointer: n.Expr) -> n.Expr:
    while isinstance(pointer, n.Cast) and isinstance(pointer.operand.type, t.Pointer | t.Array):
        pointer = pointer.operand
    return pointer


def _recast(pointer: n.Expr, type: t.Pointer) -> n.Expr:
    return build.converted(uncast(pointer), type)
