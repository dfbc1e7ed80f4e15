"""Expressions: one function for each rule of the grammar."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from okl_py.diagnostics import Span, TranslationError, did_you_mean
from okl_py.frontend import literals
from okl_py.frontend.lexer import Token
from okl_py.frontend.semantics import calls, comma_subscripts, conversions, initializers, numbers, typenames, vectors
from okl_py.frontend.semantics.context import Context
from okl_py.frontend.syntax import Syntax, is_rule
from okl_py.frontend.terminals import NUMBER_HINTS
from okl_py.tree import build, places, updates
from okl_py.tree import nodes as n
from okl_py.tree import types as t
from okl_py.tree.arithmetic import COMPARISONS

_INTEGER_OPERATORS = ("%", "&", "|", "^", "<<", ">>")
_BACKEND_NAMES = ("threadIdx", "blockIdx", "blockDim", "gridDim", "warpSize", "CLK_", "__")
_NAME_HINTS = {
    "I": "; the imaginary unit needs #include <complex.h>",
    "inf": "; C spells it INFINITY",
    "True": "; C spells it true",
    "False": "; C spells it false",
    **dict.fromkeys(("np", "numpy", "math"), "; C's math functions need no prefix, as in sqrt(x)"),
    **{name: f"; the attribute is spelt @{name}" for name in ("outer", "inner")},
}
"""The hint that ends the message, for each undeclared name whose intended meaning is clear."""


def expression(context: Context, syntax: Syntax | Token) -> n.Expr:
    if isinstance(syntax, Syntax):
        if syntax.rule not in _RULES:
            raise TranslationError("expected an expression", syntax.span)
        result = _RULES[syntax.rule](context, syntax)
        return numbers.widened(context, result) if result.type.__class__ is t.Half else result
    if syntax.kind == "number":
        value, type = literals.number(syntax)
        return n.Literal(syntax, type, value, syntax.text)
    if syntax.kind == "character":
        return n.Literal(syntax, t.INT, literals.character(syntax), syntax.text)
    return numbers.widened(context, _name(context, syntax))


def _name(context: Context, name: Token) -> n.Expr:
    meaning = context.scope.find(name.text)
    if isinstance(meaning, n.Symbol):
        use = n.Variable(name, meaning.type, meaning.value, meaning)
        return build.dereference(use, name) if meaning in context.references else use
    if meaning is not None:
        raise TranslationError(
            f"'{name.text}' is a {'function' if isinstance(meaning, n.Function) else 'type'}, not a value", name
        )
    if name.text in ("true", "false"):
        return n.Literal(name, t.BOOL, int(name.text == "true"), name.text)
    if name.text == "nullptr":
        return build.zero(t.Pointer(t.VOID), name)
    if name.text in NUMBER_HINTS and not context.has_foreign_header:
        raise TranslationError(f"'{name.text}' is not declared{NUMBER_HINTS[name.text]}", name)
    if name.text.startswith(_BACKEND_NAMES) or context.has_foreign_header:
        context.program.foreign_names.add(name.text)
        return n.Foreign(name, t.UNKNOWN, None, name.text, (), False)
    variables = [other for other in context.scope.visible() if isinstance(context.scope.find(other), n.Symbol)]
    hint = _NAME_HINTS.get(name.text) or did_you_mean(name.text, variables) or "; is a define missing?"
    raise TranslationError(f"'{name.text}' is not declared{hint}", name)


def _string(context: Context, syntax: Syntax) -> n.Expr:
    data = b"".join(map(literals.string, syntax.children))
    return n.String(syntax.span, t.Array(t.CHAR, len(data) + 1), None, data)


def _binary(context: Context, syntax: Syntax) -> n.Expr:
    left, op, right = syntax.children
    return _operate(context, op.text, context.expression(left), context.expression(right), op)


def _operate(context: Context, op: str, left: n.Expr, right: n.Expr, span: Span) -> n.Expr:
    a, b = left.type, right.type
    if isinstance(a, t.Scalar) and isinstance(b, t.Scalar):
        valid = op not in _INTEGER_OPERATORS or (a.is_integer and b.is_integer)
    elif op != "," and (isinstance(a, t.Complex) or isinstance(b, t.Complex)):
        if op in ("&&", "||"):
            return _operate(context, op, numbers.truth(context, left), numbers.truth(context, right), span)
        return numbers.operate(context, op, left, right, span)
    elif op == "," or t.UNKNOWN in (a, b):
        valid = True
    elif isinstance(a, t.Vector) or isinstance(b, t.Vector):
        return vectors.operate(context, op, left, right, span)
    elif op in ("&&", "||"):
        valid = bool(conversions.condition(context, left) and conversions.condition(context, right))
    else:
        left, right = conversions.alike(left, right)
        a, b = build.decayed(left), build.decayed(right)
        if op in COMPARISONS:
            valid = _meet_as_pointers(left, right)
        elif isinstance(a, t.Pointer) and isinstance(b, t.Pointer):
            valid = op == "-" and a.target == b.target and a.target.size > 0
        else:
            pointer, offset = (b, a) if op == "+" and a.is_integer else (a, b)
            valid = op in ("+", "-") and offset.is_integer and build.pointee(pointer).size > 0
    if not valid:
        raise TranslationError(f"'{op}' does not apply to '{a}' and '{b}'", span)
    return build.binary(op, left, right, span)


def _meet_as_pointers(left: n.Expr, right: n.Expr) -> bool:
    a, b = build.decayed(left), build.decayed(right)
    if isinstance(a, t.Pointer) and isinstance(b, t.Pointer):
        return a.target == b.target or t.VOID in (a.target, b.target)
    return any(isinstance(p, t.Pointer) and conversions.is_null(other) for p, other in ((a, right), (b, left)))


def _assignment(context: Context, syntax: Syntax) -> n.Expr:
    target_syntax, sign, source_syntax = syntax.children
    target, op = conversions.writable(context.expression(target_syntax), sign), sign.text[:-1]
    if not op:
        source = initializers.initializer(context, source_syntax, target.type)
        return n.Assign(target.span, target.type, None, op, target, source)
    source = context.expression(source_syntax)
    if isinstance(target.type, t.Compound) or (isinstance(source.type, t.Complex) and numbers.is_number(target.type)):
        update = numbers.updated(context, target, source, lambda old, value: _operate(context, op, old, value, sign))
        if op in ("+", "-") and isinstance(target.type, t.Complex):
            context.sums[update] = op, target, source
        return update
    result = conversions.assignable(context, _operate(context, op, target, source, sign), target.type)
    if isinstance(target.type, t.Vector):
        assignment = n.Assign(target.span, target.type, None, "", target, result)
        if updates.is_repeatable(target):
            return assignment
        update = numbers.updated(context, target, source, lambda old, value: _operate(context, op, old, value, sign))
        context.spelt_out[update] = assignment
        return update
    return n.Assign(target.span, target.type, None, op, target, source)


def _conditional(context: Context, syntax: Syntax) -> n.Expr:
    test, then, otherwise = [context.expression(child) for child in syntax.children]
    then, otherwise = numbers.balanced(context, *conversions.alike(then, otherwise))
    a, b = then.type, otherwise.type
    are_numbers = isinstance(a, t.Scalar) and isinstance(b, t.Scalar)
    if not (are_numbers or a is b or t.UNKNOWN in (a, b) or _meet_as_pointers(then, otherwise)):
        raise TranslationError(f"the branches of '?:' have the unrelated types '{a}' and '{b}'", syntax.span)
    return build.conditional(conversions.condition(context, test), then, otherwise, syntax.span)


def _increment(context: Context, target: n.Expr, op: Token, prefix: bool) -> n.Expr:
    target = conversions.writable(target, op)
    if isinstance(target.type, t.Half):
        return numbers.updated(
            context, target, build.ONE, lambda old, one: build.binary(op.text[0], old, one), not prefix
        )
    if target.type is t.BOOL or not (isinstance(target.type, t.Scalar) or build.pointee(target.type).size):
        raise TranslationError(f"'{op.text}' does not apply to '{target.type}'", op)
    return n.Increment(op if prefix else target.span, target.type, None, op.text, target, prefix)


def _prefix(context: Context, syntax: Syntax) -> n.Expr:
    op, operand = syntax.children[0], context.expression(syntax.children[1])
    type = operand.type
    if op.text in ("++", "--"):
        return _increment(context, operand, op, prefix=True)
    if op.text == "*":
        if isinstance(type, t.Scalar):
            hint = "; if a power is meant, write pow(x, y)" if _follows_a_star(op) else ""
            raise TranslationError(f"cannot index or dereference a value of type '{type}'{hint}", operand.span)
        return build.dereference(_pointer(operand), op)
    if op.text == "&":
        if not build.is_lvalue(operand := numbers.stored(operand)):
            raise TranslationError("this expression has no address", op)
        return build.address_of(operand, op)
    if op.text == "!":
        operand = conversions.condition(context, operand)
    elif op.text != "~" and isinstance(type, t.Complex):
        return numbers.negated(context, operand, op) if op.text == "-" else operand
    elif op.text == "-" and isinstance(type, t.Vector):
        return vectors.operate(context, "*", build.literal(-1), operand, op)
    elif not (type.is_integer or type is t.UNKNOWN or (type.is_float and op.text != "~")):
        raise TranslationError(f"'{op.text}' does not apply to '{type}'", op)
    return build.unary(op.text, operand, op)


def _follows_a_star(op: Token) -> bool:
    """Whether an operator is the second half of Python's `**`."""
    return op.source.text.endswith("*", 0, op.offset)


def _suffix(context: Context, syntax: Syntax) -> n.Expr:
    return _increment(context, context.expression(syntax.children[0]), syntax.children[1], prefix=False)


def _pointer(expr: n.Expr) -> n.Expr:
    if not build.pointee(expr.type).size and expr.type is not t.UNKNOWN:
        raise TranslationError(f"cannot index or dereference a value of type '{expr.type}'", expr.span)
    return expr


def _index(context: Context, syntax: Syntax) -> n.Expr:
    base, subscript = context.expression(syntax.children[0]), context.expression(syntax.children[1])
    if syntax.rule == "comma_index":
        comma_subscripts.check(context, syntax.children[0], base, syntax.children[1], subscript)
    if base.type.is_integer and isinstance(subscript.type, t.Pointer | t.Array):
        base, subscript = subscript, base
    if isinstance(base, n.Index) and isinstance(base.base, n.Variable) and isinstance(base.type, t.Scalar):
        raise _one_subscript_too_many(context, base.base.symbol, base)
    _pointer(base)
    if not subscript.type.is_integer and subscript.type is not t.UNKNOWN:
        raise TranslationError(f"a subscript must be an integer, not '{subscript.type}'", subscript.span)
    return build.index(base, subscript, syntax.span)


def _one_subscript_too_many(context: Context, array: n.Symbol, element: n.Expr) -> TranslationError:
    """The error for `a[j][i]`, where `a[j]` is already a number."""
    if array in context.shapes:
        cure = f"the indices of its @dim go in parentheses: '{array.name}(...)'"
    else:
        cure = f"work out one index, or give it a @dim and write '{array.name}(i, j)'"
    fault = f"an element of '{array.name}' has the type '{element.type}', and takes no second subscript"
    return TranslationError(f"{fault}; {cure}", element.span)


def _select(context: Context, syntax: Syntax) -> n.Expr:
    base, op, name = context.expression(syntax.children[0]), *syntax.children[1:]
    if op.text == "->":
        base = build.dereference(_pointer(base), base.span)
    if base.type is t.UNKNOWN:
        return build.member(base, t.Field(name.text, t.UNKNOWN), syntax.span)
    for field in _member_path(base.type, name):
        base = build.member(base, field, syntax.span)
    return base


def _member_path(type: t.Type, name: Token) -> list[t.Field]:
    if not (path := _path_to(type, name.text)):
        names = [field.name for field in type.fields] if isinstance(type, t.Record) else []
        hint = "; did you mean '->'?" if isinstance(type, t.Pointer) else did_you_mean(name.text, names)
        hint = "; use creal and cimag" if isinstance(type, t.Complex) else hint
        raise TranslationError(f"'{type}' has no member '{name.text}'{hint}", name)
    return path


def _path_to(type: t.Type, name: str) -> list[t.Field]:
    """The fields that lead to a member, through any anonymous structs and unions."""
    for field in type.fields if isinstance(type, t.Record) and not isinstance(type, t.Compound) else ():
        if field.name == name:
            return [field]
        if not field.name and (rest := _path_to(field.type, name)):
            return [field, *rest]
    return []


def _cast(context: Context, syntax: Syntax) -> n.Expr:
    *_, type_syntax, operand = syntax.children
    return _convert(context, context.expression(operand), typenames.type_name(context, type_syntax), syntax.span)


def _convert(context: Context, operand: n.Expr, type: t.Type, span: Span) -> n.Expr:
    source = build.decayed(operand)
    if isinstance(type, t.Pointer) and conversions.is_null(operand):
        return build.zero(type, span)
    if isinstance(type, t.Compound) or (isinstance(source, t.Complex) and isinstance(type, t.Scalar)):
        return conversions.assignable(context, operand, type)
    if isinstance(type, t.Record) and source is type:
        return operand
    if type.is_integer and (offset := _offset_from_null(operand)):
        return build.cast(offset, type, span)
    are_numbers = isinstance(source, t.Scalar) and isinstance(type, t.Scalar)
    addresses = all(side.is_integer or isinstance(side, t.Pointer) for side in (source, type))
    if not (are_numbers or addresses or type is t.VOID or (source is t.UNKNOWN and type.size)):
        raise TranslationError(f"cannot cast '{source}' to '{type}'", span)
    return build.cast(operand, type, span)


def _offset_from_null(pointer: n.Expr) -> n.Expr | None:
    """The value of `&((T *) 0)->member`, with which programs define an `offsetof` of their own."""
    if not isinstance(pointer, n.AddressOf):
        return None
    place = places.of(pointer.operand)
    if not isinstance(place.root, n.Dereference) or not conversions.is_null(place.root.pointer):
        return None
    offset = build.literal(0, t.ULONG)
    for selector in place.selectors:
        if isinstance(selector, n.Member):
            offset = build.add(offset, build.literal(selector.field.offset, t.ULONG))
        else:
            offset = build.add(offset, build.multiply(selector.index, build.literal(selector.type.size, t.ULONG)))
    return offset


def _functional_cast(context: Context, syntax: Syntax) -> n.Expr:
    name, *arguments = syntax.children
    type = typenames.named_type(context, name).type
    if isinstance(type, t.Vector) and len(arguments) not in (0, len(type.fields)):
        raise TranslationError(f"'{type}' takes {len(type.fields)} components", name)
    if len(arguments) == 1 and (isinstance(type, t.Compound) or not isinstance(type, t.Record)):
        return _convert(context, context.expression(arguments[0]), type, name)
    return _compound(context, arguments, type, name)


def _braced_cast(context: Context, syntax: Syntax) -> n.Expr:
    name, braces = syntax.children
    return _compound(context, braces.children, typenames.named_type(context, name).type, name)


def _compound_literal(context: Context, syntax: Syntax) -> n.Expr:
    type_syntax, braces = syntax.children
    return _compound(context, braces.children, typenames.type_name(context, type_syntax), syntax.span)


def _compound(context: Context, items: list[Syntax | Token], type: t.Type, span: Span) -> n.Expr:
    if isinstance(type, t.Array):
        raise TranslationError("OKL has no array literals; declare an array instead", span)
    typenames.require_complete(type, "this value", span)
    return build.converted(initializers.braced(context, items, type, span), type)


def _sizeof(context: Context, syntax: Syntax) -> n.Expr:
    (operand,) = syntax.children
    is_type = is_rule(operand, "type")
    type = typenames.type_name(context, operand) if is_type else numbers.stored(context.expression(operand)).type
    if not type.size:
        raise TranslationError(f"'{type}' has no known size", syntax.span)
    return build.literal(type.size if syntax.rule == "sizeof" else type.alignment, t.ULONG, syntax.span)


def _offsetof(context: Context, syntax: Syntax) -> n.Expr:
    type_syntax, first, *designators = syntax.children
    type, offset = typenames.type_name(context, type_syntax), build.literal(0, t.ULONG, syntax.span)
    for designator in [Syntax("field_designator", [first], first), *designators]:
        (key,) = designator.children
        if designator.rule == "field_designator":
            path = _member_path(type, key)
            type, step = path[-1].type, build.literal(sum(field.offset for field in path), t.ULONG)
        else:
            subscript = context.expression(key)
            if not isinstance(type, t.Array) or not subscript.type.is_integer:
                raise TranslationError("a subscript in offsetof needs an array and an integer", designator.span)
            type = type.element
            step = build.multiply(subscript, build.literal(type.size, t.ULONG))
        offset = build.add(offset, step)
    return replace(offset, span=syntax.span)


_RULES: dict[str, Callable[[Context, Syntax], n.Expr]] = {
    "string": _string,
    "binary": _binary,
    "assignment": _assignment,
    "conditional": _conditional,
    "prefix": _prefix,
    "suffix": _suffix,
    "index": _index,
    "comma_index": _index,
    "select": _select,
    "call": calls.call,
    "cast": _cast,
    "functional_cast": _functional_cast,
    "braced_cast": _braced_cast,
    "compound_literal": _compound_literal,
    "sizeof": _sizeof,
    "alignof": _sizeof,
    "offsetof": _offsetof,
}
