"""Everything that looks like a call: helpers, the library, `@dim` accesses and the backend's own."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from functools import partial

from okl_py.diagnostics import Span, TranslationError
from okl_py.frontend.lexer import Token
from okl_py.frontend.semantics import conversions, initializers, library, numbers, vectors
from okl_py.frontend.semantics.arity import check_arity
from okl_py.frontend.semantics.context import Context, DimShape, Scope
from okl_py.frontend.syntax import Syntax, is_rule, words_in
from okl_py.frontend.terminals import NUMBER_HINTS
from okl_py.tree import build, mathlib, ranges
from okl_py.tree import nodes as n
from okl_py.tree import types as t

_SYNONYMS = {"labs": "abs", "llabs": "abs", "scalbn": "ldexp", "nearbyint": "rint"}
_ON_ANY_NUMBER = ("min", "max", "abs", "clamp")
_LETTERS: dict[str, t.Type] = {"i": t.INT, "l": t.LONG, "b": t.BOOL, "v": t.VOID}
_WIDE_FORMAT = re.compile(rb"(%%)|(%[-+ #0-9.*]*)(?:ll|z|t|j)(?=[diouxX])")
"""Every 64-bit integer is a `long`, and `l` is the only name for one that every backend's printf knows."""


def call(context: Context, syntax: Syntax) -> n.Expr:
    callee, *arguments = syntax.children
    meaning = context.scope.find(callee.text) if isinstance(callee, Token) else None
    if isinstance(meaning, n.Function):
        return _helper(context, meaning, arguments, callee)
    if isinstance(callee, Token) and callee.text.isidentifier() and meaning is None:
        vector = context.predeclared.get(callee.text.removeprefix("make_"))
        if isinstance(vector, t.Vector):
            check_arity(callee, len(vector.fields), len(arguments))
            return initializers.braced(context, arguments, vector, callee)
        return _library(context, callee, [context.expression(argument) for argument in arguments])
    base = context.expression(callee)
    key = meaning if isinstance(meaning, n.Symbol) else base.field if isinstance(base, n.Member) else None
    if key not in context.shapes or not build.pointee(base.type).size:
        raise TranslationError("this is neither a function nor an array with a @dim", base.span)
    return _dim_access(context, base, context.shapes[key], [context.expression(a) for a in arguments])


def _helper(context: Context, function: n.Function, arguments: list[Syntax | Token], name: Span) -> n.Expr:
    if function.is_kernel:
        raise TranslationError(f"'{function.name}' is a @kernel, which only the host can call", name)
    missing = range(len(arguments), len(function.parameters))
    if not missing or not all((function, at) in context.defaults for at in missing):
        check_arity(name, len(function.parameters), len(arguments))
    values = [
        _argument(context, syntax, function, p) for syntax, p in zip(arguments, function.parameters, strict=False)
    ]
    for at in missing:
        default = context.defaults.pop((function, at))  # So that it cannot be defined by itself.
        with context.inside(context.file_scope):
            values.append(_argument(context, default, function, function.parameters[at]))
        context.defaults[function, at] = default
    result = n.Call(name, function.result, None, function, tuple(values))
    return build.dereference(result, name) if function in context.references else result


def _argument(context: Context, syntax: Syntax | Token, function: n.Function, parameter: n.Symbol) -> n.Expr:
    if parameter not in context.references:
        return initializers.initializer(context, syntax, parameter.type)
    if is_rule(syntax, "braces"):
        value = initializers.initializer(context, syntax, build.pointee(parameter.type))
        return conversions.bind_reference(context, value, parameter.type)
    value = context.expression(syntax)
    # A copy of a `?:` is better where it will do, since on OpenCL no pointer can choose between two kinds of memory.
    referent = value if _only_reads(function) else conversions.referent(value)
    return conversions.bind_reference(context, referent, parameter.type)


def _only_reads(function: n.Function) -> bool:
    """Whether a helper can neither change nor hand on what its arguments point at."""
    types = [parameter.type for parameter in function.parameters]
    reached = [type.target if isinstance(type, t.Pointer) and "const" in type.qualifiers else type for type in types]
    return not any(map(t.holds_pointers, [function.result, *reached]))


def _dim_access(context: Context, base: n.Expr, shape: DimShape, indices: list[n.Expr]) -> n.Expr:
    if len(indices) != len(shape.sizes):
        message = f"this array has {len(shape.sizes)} dimension(s) by its @dim, but {len(indices)} indices are given"
        raise TranslationError(message, base.span)
    # A size means what it did at the @dim. A name unknown there, as in a typedef, is sought at the use.
    scope, declared_in = Scope(context.scope), shape.scope
    scope.names = {name: meaning for name in words_in(shape.sizes) if (meaning := declared_in.find(name))}
    context.shapes, shapes = {}, context.shapes  # So that a @dim cannot be defined by itself.
    with context.inside(scope):
        sizes = [context.expression(shape.sizes[axis]) for axis in shape.order[:-1]]
    context.shapes = shapes
    for operand in (*indices, *sizes):
        if not operand.type.is_integer and operand.type is not t.UNKNOWN:
            raise TranslationError(f"sizes and indices of a @dim are integers, not '{operand.type}'", operand.span)
    offset = indices[shape.order[-1]]
    for axis, size in reversed(list(zip(shape.order, sizes, strict=False))):
        step = build.binary("*", size, offset)
        if _may_overflow(base, step):
            step = build.binary("*", build.converted(size, t.LONG), offset)
        offset = build.binary("+", indices[axis], step)
    element = build.index(base, offset, base.span)
    assert isinstance(element, n.Index)
    return replace(element, dim_order=shape.order)


def _may_overflow(base: n.Expr, step: n.Expr) -> bool:
    """Whether a product in the index of a `@dim` needs 64 bits. Each subscript may be small, and the array huge."""
    if not step.type.is_integer or step.type.size == t.LONG.size or (isinstance(base.type, t.Array) and base.type.size):
        return False
    is_shared = isinstance(base, n.Variable) and base.symbol.points_into is t.Space.SHARED
    return not (is_shared or ranges.within(ranges.of(step), (-(2**30), 2**30)))


def _library(context: Context, callee: Token, arguments: list[n.Expr]) -> n.Expr:
    name, forced = callee.text, None
    if name not in mathlib.SIGNATURES and name.endswith("f") and name[:-1] in mathlib.SIGNATURES:
        name, forced = name[:-1], t.FLOAT
    name = _SYNONYMS.get(name, name)
    known = all(argument.type is not t.UNKNOWN for argument in arguments)
    if number := numbers.call(context, callee, arguments):
        return number
    if library.is_on_bits(name):
        return library.call_on_bits(context, callee, arguments)
    if name in NUMBER_HINTS and not context.has_foreign_header:
        raise TranslationError(f"unknown type '{name}'{NUMBER_HINTS[name]}", callee)
    if known and any(isinstance(argument.type, t.Vector) for argument in arguments):
        if name in vectors.GEOMETRY:
            check_arity(callee, vectors.GEOMETRY[name], len(arguments))
            return vectors.geometry(context, name, arguments, callee)
        if len(arguments) <= 3 and (name in _ON_ANY_NUMBER or set(mathlib.SIGNATURES.get(name, "?")) <= set("r:")):
            return vectors.each(context, callee.text, partial(_library, context, callee), arguments, callee)
    if name == "clamp" and known:
        check_arity(callee, 3, len(arguments))
        at_least = _library(context, callee.respelt("name", "max"), arguments[:2])
        return _library(context, callee.respelt("name", "min"), [at_least, arguments[2]])
    if name in _ON_ANY_NUMBER and known:
        check_arity(callee, 1 if name == "abs" else 2, len(arguments))
        type = t.common(_scalar(arguments[0]), t.LONG if callee.text[0] == "l" else _scalar(arguments[-1]))
        operands = [build.converted(argument, type) for argument in arguments]
        if name == "abs" and not type.signed:
            return operands[0]
        return build.builtin(f"f{name}" if type.is_float else name, type, *operands, span=callee)
    if name in mathlib.SIGNATURES and known:
        return _math(context, callee, name, arguments, forced)
    if library.has(name):
        return library.call(context, callee, arguments)
    if name == "__okl_assert":
        check_arity(callee, 2, len(arguments))
        return _assertion(context, callee.expansion or callee, *arguments)
    if name == "printf":
        if not arguments or not isinstance(arguments[0], n.String):
            raise TranslationError("printf needs a string literal as its format", callee)
        for argument in (argument for argument in arguments if isinstance(argument.type, t.Complex)):
            raise TranslationError("printf takes no complex number; print its creal and its cimag", argument.span)
        format = _WIDE_FORMAT.sub(lambda match: match[1] or match[2] + b"l", arguments[0].data)
        return n.Builtin(callee, t.INT, None, name, (replace(arguments[0], data=format), *arguments[1:]))
    if name in ("okl_cluster_rank", "okl_cluster_size"):
        check_arity(callee, 0, len(arguments))
        return n.Builtin(callee, t.INT, None, name.removeprefix("okl_"), ())
    if name == "okl_cluster_peer":
        check_arity(callee, 2, len(arguments))
        if not isinstance(pointer := build.decayed(arguments[0]), t.Pointer):
            raise TranslationError("okl_cluster_peer takes a pointer into @shared memory", arguments[0].span)
        rank = conversions.assignable(context, arguments[1], t.INT)
        return n.Builtin(callee, pointer, None, "cluster_peer", (arguments[0], rank))
    context.program.foreign_names.add(callee.text)
    return n.Foreign(callee, t.UNKNOWN, None, callee.text, tuple(arguments), True)


def _assertion(context: Context, use: Span, condition: n.Expr, text: n.Expr) -> n.Expr:
    """What the macro `assert` stands for."""
    if not isinstance(text, n.String):
        raise TranslationError("expected the text of the condition", text.span)
    if (condition := conversions.condition(context, condition)).type not in (t.INT, t.BOOL):
        condition = build.binary("!=", condition, build.ZERO, condition.span)
    file, line, _ = use.position
    data = os.fsencode(f"{file}:{line}: assertion failed: ") + text.data
    message = n.String(use, t.Array(t.CHAR, len(data) + 1), None, data)
    return n.Builtin(use, t.VOID, None, "assert", (condition, message))


def _scalar(argument: n.Expr) -> t.Scalar:
    if not isinstance(argument.type, t.Scalar):
        raise TranslationError(f"expected a number, not '{argument.type}'", argument.span)
    return argument.type


def _math(context: Context, callee: Token, name: str, arguments: list[n.Expr], forced: t.Scalar | None) -> n.Expr:
    """As in OpenCL, an integer beside a `float` becomes one, so `pow(x, 2)` needs no `double`."""
    result, _, letters = mathlib.SIGNATURES[name].partition(":")
    check_arity(callee, len(letters), len(arguments))
    reals = [_scalar(argument) for argument, letter in zip(arguments, letters, strict=True) if letter == "r"]
    types = _LETTERS | {"r": forced or numbers.real_type(reals)}
    operands = []
    for argument, letter in zip(arguments, letters, strict=True):
        type = types[letter] if letter.islower() else t.Pointer(types[letter.lower()])
        checked = conversions.assignable(context, argument, type)
        operands.append(build.converted(checked, type) if letter.islower() else checked)
    if result == "l":
        rounded = build.builtin(name.lstrip("l"), types["r"], *operands, span=callee)
        return build.cast(rounded, t.LONG, callee)
    if name == "signbit":  # C's gives any number other than zero.
        return build.cast(build.builtin(name, t.INT, *operands, span=callee), t.BOOL, callee)
    return build.builtin(name, types[result], *operands, span=callee)
