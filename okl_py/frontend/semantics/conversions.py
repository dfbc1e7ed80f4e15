"""What may be assigned to what."""

from __future__ import annotations

from okl_py.diagnostics import Span, TranslationError, warn
from okl_py.frontend.semantics import numbers
from okl_py.frontend.semantics.context import Context
from okl_py.tree import build, places, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import (
    BOOL,
    CHAR,
    UNKNOWN,
    VOID,
    Array,
    Compound,
    Pointer,
    Record,
    Scalar,
    Type,
    combined,
    similar,
)


def is_null(expr: n.Expr) -> bool:
    return expr.value == 0 and not expr.type.is_float and (isinstance(expr, n.Literal) or expr.type.is_integer)


def assignable(context: Context, expr: n.Expr, type: Type) -> n.Expr:
    """Check that C converts `expr` to `type` by itself, and add a cast where C++ would not."""
    source = build.decayed(expr)
    if isinstance(type, Compound) and (numbers.is_number(source) or source is UNKNOWN):
        return numbers.converted(context, expr, type)
    if isinstance(source, Compound) and isinstance(type, Scalar):
        return numbers.converted(context, expr, type)
    if source is UNKNOWN and isinstance(type, Pointer) and type.target is CHAR:  # Ours is C++'s `signed char`.
        return build.cast(expr, type, expr.span)
    if (isinstance(source, Scalar) and isinstance(type, Scalar)) or UNKNOWN in (source, type):
        return expr
    if isinstance(type, Pointer) and is_null(expr):
        return build.zero(type, expr.span)
    if isinstance(type, Pointer) and isinstance(source, Pointer):
        lost = source.qualifiers - type.qualifiers
        if source.target == type.target or VOID in (source.target, type.target):
            if lost and not isinstance(expr, n.String) and not _names_file_scope(expr):
                warn(f"converting '{source}' to '{type}' discards '{min(lost)}'", expr.span)
            return build.cast(expr, type, expr.span) if lost or source.target != type.target else expr
        if _only_gains_const(source, type):  # C++ does this by itself, and OpenCL C does not.
            return build.cast(expr, type, expr.span)
    elif (source is type and isinstance(type, Record)) or (type is BOOL and isinstance(source, Pointer)):
        return expr
    raise TranslationError(f"cannot convert '{source}' to '{type}'", expr.span)


def _only_gains_const(source: Type, type: Type) -> bool:
    return similar(source, type) and combined(source, type) == type


def alike(left: n.Expr, right: n.Expr) -> tuple[n.Expr, n.Expr]:
    """Two operands, cast to one type if they are pointers to pointers that differ in qualifiers."""
    a, b = build.decayed(left), build.decayed(right)
    if isinstance(a, Pointer) and isinstance(b, Pointer) and a.target != b.target and similar(a, b):
        return build.converted(left, combined(a, b)), build.converted(right, combined(a, b))
    return left, right


def _names_file_scope(expr: n.Expr) -> bool:
    """Whether a pointer is into a file-scope variable, which is const even if the source does not say so."""
    while isinstance(expr, n.AddressOf | n.Dereference | n.Index | n.Member | n.Binary):
        expr = walk.children(expr)[0]
    return isinstance(expr, n.Variable) and expr.symbol.storage is n.Storage.FILE


def condition(context: Context, expr: n.Expr) -> n.Expr:
    expr = numbers.truth(context, expr)
    if isinstance(expr.type, Record) or expr.type is VOID:
        raise TranslationError(f"a value of type '{expr.type}' is neither true nor false", expr.span)
    return expr


def writable(place: n.Expr, span: Span) -> n.Expr:
    """Check the target of an assignment."""
    place = numbers.stored(place)
    symbol = places.of(place).variable
    if not build.is_lvalue(place) or isinstance(place.type, Array):
        raise TranslationError("this expression cannot be assigned to", span)
    if symbol and symbol.storage is n.Storage.FILE:
        raise TranslationError(f"'{symbol.name}' is read-only, as file-scope and static variables are", span)
    if "const" in build.qualifiers_of(place):
        raise TranslationError(f"cannot assign to {repr(symbol.name) if symbol else 'memory'}, which is const", span)
    return place


def referent(expr: n.Expr) -> n.Expr:
    """What a reference binds to. In C++, a `?:` or a comma may name an object, which this turns into an lvalue.

    So `c ? a : b` becomes `*(c ? &a : &b)`. A reference to a copy of its value would soon dangle.
    """
    match expr := numbers.stored(expr):
        case n.Conditional():
            then, otherwise = referent(expr.then), referent(expr.otherwise)
            if build.is_lvalue(then) and build.is_lvalue(otherwise) and then.type == otherwise.type:
                addresses = build.address_of(then, then.span), build.address_of(otherwise, otherwise.span)
                return build.dereference(build.conditional(expr.condition, *addresses, expr.span), expr.span)
        case n.Binary(op=",") if build.is_lvalue(last := referent(expr.right)):
            return build.dereference(build.binary(",", expr.left, build.address_of(last, last.span)), expr.span)
        case n.Member() if not build.is_lvalue(expr):
            return build.member(referent(expr.base), expr.field, expr.span)
    return expr


def is_temporary(reference: n.Expr) -> bool:
    """Whether `bind_reference` had to make a copy."""
    return isinstance(reference, n.AddressOf) and not build.is_lvalue(reference.operand)


def bind_reference(context: Context, expr: n.Expr, type: Type) -> n.Expr:
    """The pointer that stands for a reference to `expr`."""
    assert isinstance(type, Pointer)
    expr = numbers.stored(expr)
    if build.is_lvalue(expr) and expr.type == type.target:
        if not build.qualifiers_of(expr) <= type.qualifiers:
            raise TranslationError("the reference would lose this object's const or volatile", expr.span)
        return build.address_of(expr, expr.span)
    if build.is_lvalue(expr) and _only_gains_const(build.address_of(expr).type, type):
        return build.cast(build.address_of(expr, expr.span), type, expr.span)
    if "const" not in type.qualifiers or isinstance(type.target, Array):
        raise TranslationError(f"this reference needs a variable of type '{type.target}'", expr.span)
    value = assignable(context, expr, type.target)
    return n.AddressOf(
        expr.span, type, None, value if isinstance(value.type, Record) else build.cast(value, type.target)
    )
