"""The types that specifiers and declarators spell."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from okl_py import limits
from okl_py.diagnostics import Span, TranslationError
from okl_py.frontend.lexer import Token
from okl_py.frontend.semantics.context import Context, Declared, DimShape
from okl_py.frontend.syntax import Syntax, span_of, unwrap_declarator
from okl_py.frontend.terminals import TYPE_WORDS
from okl_py.tree import nodes as n
from okl_py.tree import types as t

AUTO = t.Opaque("auto")
_SPELLINGS: dict[t.Type, str] = {
    t.VOID: "void", AUTO: "auto", t.BOOL: "bool", t.FLOAT: "float", t.DOUBLE: "double",
    t.COMPLEX[t.FLOAT]: "_Complex float", t.COMPLEX[t.DOUBLE]: "_Complex double",
    t.FLOAT16: "_Float16", t.BFLOAT16: "__bf16",
    t.CHAR: "char, char signed", t.UCHAR: "char unsigned",
    t.SHORT: "short, int short, short signed, int short signed", t.USHORT: "short unsigned, int short unsigned",
    t.INT: "int, signed, int signed", t.UINT: "unsigned, int unsigned",
    t.LONG: "long, int long, long signed, int long signed, long long, int long long, long long signed, "
            "int long long signed",
    t.ULONG: "long unsigned, int long unsigned, long long unsigned, int long long unsigned",
}  # fmt: skip
_BY_WORDS = {words: type for type, spellings in _SPELLINGS.items() for words in spellings.split(", ")}


@dataclass
class Specifiers:
    base: Declared
    words: set[str] = field(default_factory=set)
    """The qualifiers and storage classes, such as `const`, `static` and `typedef`."""
    attributes: dict[str, Syntax] = field(default_factory=dict)


@dataclass
class Declarator:
    name: Token | None
    span: Span
    declared: Declared
    attributes: dict[str, Syntax]
    parameters: list[Syntax] | None = None
    """The syntax of the parameters if this declares a function, whose result is then `declared`."""

    def allow_only(self, what: str, *allowed: str) -> None:
        for name, attribute in self.attributes.items():
            if name not in allowed:
                raise TranslationError(f"{name} does not apply to {what}", attribute.span)


def specifiers(context: Context, syntax: Syntax) -> Specifiers:
    result, type_words = Specifiers(Declared(t.INT)), []
    for at, part in enumerate(syntax.children):
        if isinstance(part, Syntax):
            if part.span.text == "aligned" and at and _defines_record(syntax.children[at - 1]):
                _align(context, result.base.type, part)
            elif part.rule == "attribute":
                result.attributes[part.children[0].text] = part
            else:
                result.base = Declared((_record if part.rule == "record" else _enum)(context, part))
        elif part.text in TYPE_WORDS:
            type_words.append(part.text)
        elif part.text in ("const", "volatile", "restrict", "static", "extern", "typedef", "inline"):
            result.words.add(part.text)
        else:
            result.base = named_type(context, part)
    if type_words:
        key = " ".join(sorted(type_words))
        if key not in _BY_WORDS:
            reason = "no GPU has it; use double" if key.endswith("double long") else "these words do not combine"
            raise TranslationError(f"'{' '.join(type_words)}' is not a type of OKL: {reason}", syntax.span)
        result.base = Declared(_BY_WORDS[key])
    if result.words:
        result.base = _qualified(result.base, result.words)
    return result


def named_type(context: Context, name: Token) -> Declared:
    """The type that one word names."""
    if name.text in _BY_WORDS:
        return Declared(_BY_WORDS[name.text])
    for prefix in ("", "struct ", "union ", "enum "):
        if isinstance(meaning := context.scope.find(prefix + name.text), Declared):
            return meaning
    raise TranslationError(f"'{name.text}' is not a type here", name)


def _qualified(declared: Declared, words: set[str]) -> Declared:
    qualifiers = declared.qualifiers | (words & {"const", "volatile"})
    restrict = declared.restrict or "restrict" in words
    return Declared(declared.type, qualifiers, restrict, declared.reference, declared.shape, declared.storage)


def declarator(context: Context, base: Specifiers, syntax: Syntax | Token | None, span: Span) -> Declarator:
    name, layers = unwrap_declarator(syntax)
    result = Declarator(name, name or span, base.base, dict(base.attributes))
    for layer in layers:
        declared, marks = result.declared, []
        if result.parameters is not None or (declared.reference and layer.rule in ("pointer", "array")):
            what = "references" if declared.reference else "functions"
            raise TranslationError(f"OKL has no pointers to, or arrays of, {what}", layer.span)
        if layer.rule == "attributed_declarator":
            marks = layer.children[1:]
        elif layer.rule == "pointer":
            marks = layer.children[0].children
            pointer = t.Pointer(declared.type, declared.qualifiers)
            result.declared = Declared(pointer, shape=declared.shape, storage=declared.storage)
        elif layer.rule == "reference":
            result.declared = replace(declared, reference=True)
        elif layer.rule == "array":
            marks = [mark for mark in layer.children[1].children if span_of(mark).text != "const"]
            result.declared = replace(declared, type=_array(context, declared.type, layer, result))
        elif layer.rule == "callable":
            result.parameters = layer.children[1:]
        if marks:
            result.attributes |= {mark.children[0].text: mark for mark in marks if isinstance(mark, Syntax)}
            result.declared = _qualified(result.declared, {mark.text for mark in marks if isinstance(mark, Token)})
    if not isinstance(result.declared.type, t.Scalar) and t.depth_of(result.declared.type) > limits.TYPE_DEPTH:
        raise TranslationError(f"this type nests deeper than the limit of {limits.TYPE_DEPTH}", result.span)
    if result.attributes:
        _apply_attributes(context, result, "typedef" in base.words)
    return result


def type_name(context: Context, syntax: Syntax) -> t.Type:
    """The type in a cast or after `sizeof`."""
    named = declarator(context, specifiers(context, syntax.children[0]), syntax.children[1], syntax.span)
    named.allow_only("a type", "@globalPtr", "@shared")
    if named.declared.reference:
        raise TranslationError("OKL has no casts to references; cast a pointer instead", syntax.span)
    return named.declared.type


def require_complete(type: t.Type, what: str, span: Span) -> None:
    if not type.size and type is not t.UNKNOWN:
        raise TranslationError(f"{what} has the incomplete type '{type}'", span)
    if type.size > limits.OBJECT_BYTES:
        raise TranslationError(f"{what} takes {type.size:,} bytes; the limit is {limits.OBJECT_BYTES:,}", span)


def alignment(context: Context, attributes: dict[str, Syntax]) -> int:
    if "aligned" not in attributes:
        return 0
    attribute = attributes["aligned"]
    bytes = context.integer(attribute.children[1], "an alignment") if len(attribute.children) == 2 else 16
    if not 0 < bytes <= 1024 or bytes & (bytes - 1):
        raise TranslationError("an alignment is a power of two, up to 1024", attribute.span)
    return bytes


def _array(context: Context, element: t.Type, layer: Syntax, within: Declarator) -> t.Array:
    if context.scope.of_parameters and isinstance(element, t.Array) and element.length is None:
        cure = "for others, declare a pointer with a @dim, such as 'float *a @dim(nx, ny)'"
        raise TranslationError(f"an array's sizes after the first must be constants; {cure}", layer.span)
    require_complete(element, "an array's element", layer.span)
    size = layer.children[2]
    if size is None:
        return t.Array(element, None)
    if context.scope.of_parameters and context.expression(size).value is None:
        return t.Array(element, None)  # As in `void f(int n, float x[n])`.
    what = "a @shared array" if "@shared" in within.attributes else "an array"
    length = context.integer(size, f"the size of {what}")
    if length <= 0:
        raise TranslationError(f"the size of an array must be positive, not {length}", span_of(size))
    return t.Array(element, length)


def _apply_attributes(context: Context, target: Declarator, of_typedef: bool) -> None:
    """Fold the attributes that describe the type into `declared`. The others stay for the caller."""
    declared = target.declared = replace(target.declared)
    for name in ("@restrict", "@dim", "@dimOrder"):
        if (attribute := target.attributes.pop(name, None)) is None:
            continue
        arguments = attribute.children[1:]
        for_later_pointers = of_typedef and name != "@restrict"
        if not isinstance(declared.type, t.Pointer | t.Array) and not for_later_pointers:
            raise TranslationError(f"{name} applies to pointers and arrays, not to '{declared.type}'", attribute.span)
        if name == "@restrict":
            declared.restrict = True
        elif name == "@dim":
            if not arguments:
                raise TranslationError("@dim needs at least one size", attribute.span)
            declared.shape = DimShape(arguments, tuple(range(len(arguments))), context.scope)
        elif declared.shape is None:
            raise TranslationError("@dimOrder needs a @dim", attribute.span)
        else:
            order = tuple(context.integer(argument, "an argument of @dimOrder") for argument in arguments)
            rank = len(declared.shape.sizes)
            if sorted(order) != list(range(rank)):
                raise TranslationError(f"@dimOrder must list each of 0 to {rank - 1} once", attribute.span)
            declared.shape = replace(declared.shape, order=order)


def _record(context: Context, syntax: Syntax) -> t.Type:
    head, *body = syntax.children
    keyword, *tag = (token.text for token in head.children if isinstance(token, Token))
    record = t.Record("".join(tag), keyword)
    if tag:
        key = f"{keyword} {tag[0]}"
        known = context.scope.names.get(key) if body else context.scope.find(key)
        if isinstance(known, Declared) and isinstance(known.type, t.Record):
            record = known.type
        else:
            context.scope.names[key] = Declared(record)
    if body:
        fields = [field for member in body[0].children for field in _fields(context, member)]
        if record.fields:
            raise TranslationError(f"'{keyword} {record}' is already defined", syntax.span)
        names = [field.name for field in fields if field.name]
        if not fields or len(set(names)) < len(names):
            raise TranslationError(f"a {keyword} needs members, each with a name of its own", syntax.span)
        record.define(fields)
    for attribute in (part for part in head.children if isinstance(part, Syntax)):
        if not body or attribute.span.text != "aligned":
            raise TranslationError(
                f"only a {keyword}'s definition takes an attribute, and only 'aligned'", attribute.span
            )
        _align(context, record, attribute)
    return record


def _defines_record(part: Syntax | Token) -> bool:
    return isinstance(part, Syntax) and part.rule == "record" and len(part.children) > 1


def _align(context: Context, record: t.Type, attribute: Syntax) -> None:
    assert isinstance(record, t.Record)
    record.define(list(record.fields), max(record.alignment, alignment(context, {"aligned": attribute})))


def _fields(context: Context, member: Syntax) -> list[t.Field]:
    base = specifiers(context, member.children[0])
    if len(member.children) == 1 and isinstance(base.base.type, t.Record) and not base.base.type.name:
        return [t.Field("", base.base.type, base.base.qualifiers)]
    fields = []
    for syntax in member.children[1:]:
        if syntax.rule == "bit_field":
            raise TranslationError("bit-fields are not part of OKL, since OpenCL has none", syntax.span)
        named = declarator(context, base, syntax, member.span)
        named.allow_only("a member", "@globalPtr", "@shared")
        if named.parameters is not None or named.declared.reference or base.words & {"static", "typedef"}:
            raise TranslationError("classes are not part of OKL: a struct holds plain data only", named.span)
        require_complete(named.declared.type, f"the member '{named.span.text}'", named.span)
        fields.append(t.Field(named.span.text, named.declared.type, named.declared.qualifiers))
        if named.declared.shape:
            context.shapes[fields[-1]] = named.declared.shape
    return fields


def _enum(context: Context, syntax: Syntax) -> t.Type:
    for part in syntax.children:
        if part.rule == "enum_head":
            context.scope.names[f"enum {part.children[0].text}"] = Declared(t.INT)
            continue
        value = -1
        for name, given in (enumerator.children for enumerator in part.children):
            value = value + 1 if given is None else context.integer(given, "an enumerator")
            if not t.INT.least <= value <= t.INT.most:
                raise TranslationError(f"the enumerator '{name.text}' does not fit in an int", name)
            context.declare(name, n.Symbol(name.text, t.INT, t.CONST, n.Storage.ENUMERATOR, name, value=value))
    return t.INT
