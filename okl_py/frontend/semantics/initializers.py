"""Initialisers. Designators and elided braces are resolved into fully braced, positional lists."""

from __future__ import annotations

from dataclasses import dataclass, field

from okl_py import limits
from okl_py.diagnostics import Span, TranslationError
from okl_py.frontend.lexer import Token
from okl_py.frontend.semantics import conversions
from okl_py.frontend.semantics.context import Context
from okl_py.frontend.syntax import Syntax, is_rule, span_of
from okl_py.tree import build
from okl_py.tree import nodes as n
from okl_py.tree.arithmetic import wrap
from okl_py.tree.types import CHAR, UCHAR, Array, Compound, Record, Scalar, Type


@dataclass
class _Aggregate:
    """An array or record being filled in, and the position that the next item goes to."""

    type: Array | Record
    items: dict[int, _Aggregate | n.Expr] = field(default_factory=dict)
    at: int = 0

    @property
    def full(self) -> bool:
        if isinstance(self.type, Array):
            return self.at >= min(self.type.length or limits.OBJECT_BYTES, limits.INITIALISED_ELEMENTS)
        return self.at >= (1 if self.type.keyword == "union" else len(self.type.fields))

    def type_at(self, at: int) -> Type:
        return self.type.element if isinstance(self.type, Array) else self.type.fields[at].type

    def enter(self, span: Span) -> _Aggregate:
        type, item = self.type_at(self.at), self.items.get(self.at)
        if isinstance(type, Compound) or not isinstance(type, Array | Record):
            raise TranslationError(f"'{type}' has no parts to designate", span)
        if not isinstance(item, _Aggregate):
            item = self.items[self.at] = _Aggregate(type)
        return item

    def finish(self, span: Span) -> n.Expr:
        length = max(self.items, default=-1) + 1
        given = [self.items.get(at) or build.zero(self.type_at(at), span) for at in range(length)]
        items = [item.finish(span) if isinstance(item, _Aggregate) else item for item in given]
        type = Array(self.type.element, self.type.length or length) if isinstance(self.type, Array) else self.type
        return n.Braces(span, type, None, tuple(items))


def initializer(context: Context, syntax: Syntax | Token, type: Type) -> n.Expr:
    """The value that an expression or a braced list gives to an object of `type`."""
    if isinstance(syntax, Syntax) and syntax.rule == "braces":
        return braced(context, syntax.children, type, syntax.span)
    expr = context.expression(syntax)
    return _characters(expr, type) or conversions.assignable(context, expr, type)


def braced(context: Context, items: list[Syntax | Token], type: Type, span: Span) -> n.Expr:
    if isinstance(type, Compound) or not isinstance(type, Array | Record):
        if len(items) > 1 or (items and is_rule(items[0], "designated")):
            raise TranslationError(f"too many initialisers for '{type}'", span)
        return _item(initializer(context, items[0], type), type) if items else build.zero(type, span)
    if isinstance(type, Record) and not type.fields:
        raise TranslationError(f"'{type}' is incomplete", span)
    path = [_Aggregate(type)]
    for item in items:
        if isinstance(item, Syntax) and item.rule == "designated":
            *designators, item = item.children
            del path[1:]
            for number, designator in enumerate(designators):
                if number:
                    path.append(path[-1].enter(designator.span))
                path[-1].at = _designated(context, designator, path[-1].type)
        while path[-1].full:
            if len(path) == 1:
                raise TranslationError(f"too many initialisers for '{type}'", span_of(item))
            path.pop()
            path[-1].at += 1
        _place(context, item, path)
    return path[0].finish(span)


def _place(context: Context, item: Syntax | Token, path: list[_Aggregate]) -> None:
    type = path[-1].type_at(path[-1].at)
    if is_rule(item, "braces"):
        value = initializer(context, item, type)
    else:
        expr = context.expression(item)
        while isinstance(type, Array | Record) and expr.type is not type and not _characters(expr, type):
            if isinstance(type, Compound):
                break
            path.append(path[-1].enter(expr.span))
            type = path[-1].type_at(path[-1].at)
        value = _characters(expr, type) or _item(conversions.assignable(context, expr, type), type)
    path[-1].items[path[-1].at] = value
    path[-1].at += 1


def _item(expr: n.Expr, type: Type) -> n.Expr:
    """C++ forbids narrowing inside braces, so the conversion is written out."""
    if not isinstance(type, Scalar):
        return expr
    exact = build.converted(expr, type)
    return expr if expr.type.is_integer and expr.value is not None and expr.value == exact.value else exact


def _characters(expr: n.Expr, type: Type) -> n.Expr | None:
    if not (isinstance(expr, n.String) and isinstance(type, Array) and type.element in (CHAR, UCHAR)):
        return None
    if len(expr.data) > (type.length or len(expr.data)):
        raise TranslationError(f"the string is too long for '{type}'", expr.span)
    codes = tuple(build.literal(wrap(code, CHAR) if type.element is CHAR else code) for code in expr.data)
    return n.Braces(expr.span, Array(type.element, type.length or len(codes) + 1), None, codes)


def _designated(context: Context, designator: Syntax, type: Array | Record) -> int:
    (key,) = designator.children
    if isinstance(type, Array) and designator.rule == "index_designator":
        if (at := context.integer(key, "a designator")) >= 0:
            return at
    elif isinstance(type, Record) and designator.rule == "field_designator":
        names = [field.name for field in type.fields]
        if type.keyword == "union" and key.text in names[1:]:
            raise TranslationError("only a union's first member can be initialised; assign to this one", key)
        if key.text in names:
            return names.index(key.text)
    raise TranslationError(f"'{type}' has no such part", designator.span)
