"""Prints expressions as C, with only the parentheses that precedence or a reader needs."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from dataclasses import replace

from okl_py.backends.c.dialect import PLAIN_CHAR, Dialect
from okl_py.backends.c.names import Names
from okl_py.tree import build
from okl_py.tree import nodes as n
from okl_py.tree.arithmetic import COMPARISONS
from okl_py.tree.types import CHAR, FLOAT, INT, LONG, UINT, ULONG, UNKNOWN, Array, Field, Pointer, Record, Scalar, Type

Printed = tuple[str, int]
"""Text, and the precedence of its outermost operator."""

COMMA, ASSIGNMENT, CONDITIONAL, UNARY, POSTFIX = 1, 2, 3, 14, 15
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")
PRECEDENCE = {",": COMMA} | {op: at for at, ops in enumerate(_LEVELS, CONDITIONAL + 1) for op in ops.split()}
_MISLEADING = {"||": ("&&",), **dict.fromkeys(("<<", ">>"), ("+", "-")), **dict.fromkeys("|^&", tuple(PRECEDENCE))}
"""Operators that compilers warn about under each of these, unless they are in parentheses."""
_SUFFIXES: dict[Type, str] = {UINT: "U", LONG: "L", ULONG: "UL", FLOAT: "f"}
_PORTABLE_LITERAL = re.compile(
    r"(0[xX][\da-fA-F]+|\d+)[uU]?[lL]?|[\d.]+([eE][-+]?\d+)?[fF]?|'[ -\[\]-~]'|'\\[nt0]'|true|false"
)
_METHODS: dict[type[n.Expr], str] = {
    n.Literal: "_literal", n.String: "_string", n.Variable: "_variable", n.Unary: "_unary",
    n.Dereference: "_dereference", n.AddressOf: "_address_of", n.Increment: "_increment", n.Binary: "_binary",
    n.Assign: "_assign", n.Conditional: "_conditional", n.Cast: "_cast", n.Index: "_index", n.Member: "_member",
    n.Call: "_call", n.Foreign: "_foreign", n.Braces: "_compound", n.Builtin: "_builtin",
}  # fmt: skip


def number(value: int | float, type: Type) -> Printed:
    suffix = _SUFFIXES.get(type, "")
    if isinstance(value, float) and not math.isfinite(value):
        return f"({0.0 if math.isnan(value) else math.copysign(1, value)}{suffix} / 0.0{suffix})", POSTFIX
    if isinstance(type, Scalar) and type in (INT, LONG) and value == type.least:
        return f"({value + 1}{suffix} - 1)", POSTFIX
    text = f"{float(value) if type.is_float else value!r}{suffix}"
    return text, UNARY if text[0] == "-" else POSTFIX


def quoted(data: bytes) -> str:
    """A string literal that nothing in `data` can end, or turn into a trigraph."""
    escapes = {10: "\\n", 9: "\\t", 34: '\\"', 92: "\\\\"}
    text = "".join(escapes.get(code) or (chr(code) if 32 <= code < 127 else f"\\{code:03o}") for code in data)
    return '"' + re.sub(r"(?<=\?)\?", r"\\?", text) + '"'


def with_plain_char(type: Type) -> Type:
    """The type as C++ code that is not ours writes it: with `char` where we have `signed char`."""
    if isinstance(type, Pointer):
        return replace(type, target=with_plain_char(type.target))
    if isinstance(type, Array):
        return Array(with_plain_char(type.element), type.length)
    return PLAIN_CHAR if type is CHAR else type


class ExpressionPrinter(ABC):
    def __init__(self, dialect: Dialect, names: Names) -> None:
        self.dialect = dialect
        self.names = names

    @abstractmethod
    def declarator(self, type: Type, name: str = "") -> str: ...

    @abstractmethod
    def name_of(self, symbol: n.Symbol) -> str: ...

    @abstractmethod
    def helper(self, function: n.Function) -> str: ...

    @abstractmethod
    def _builtin(self, call: n.Builtin) -> Printed: ...

    def text(self, expr: n.Expr, least: int = COMMA) -> str:
        text, precedence = getattr(self, _METHODS[expr.__class__])(expr)
        return text if precedence >= least else f"({text})"

    def unary_operand(self, expr: n.Expr) -> str:
        return self.text(expr, UNARY)

    def listed(self, items: tuple[n.Expr, ...]) -> str:
        return ", ".join([self.text(item, ASSIGNMENT) for item in items])

    def library_argument(self, value: n.Expr) -> str:
        """An argument for code that is not ours, to which a string literal is made of plain `char`."""
        return quoted(value.data) if isinstance(value, n.String) else self.text(value, ASSIGNMENT)

    def initializer(self, value: n.Expr) -> str:
        if not isinstance(value, n.Braces):
            return self.text(value, ASSIGNMENT)
        if not value.items:
            return self.dialect.zeroes
        return f"{{{', '.join([self.initializer(item) for item in value.items])}}}"

    def field_name(self, field: Field) -> str:
        return self.names.unreserved(field.name) if field.name else f"unnamed_at_{field.offset}"

    def _literal(self, literal: n.Literal) -> Printed:
        if literal.text and _PORTABLE_LITERAL.fullmatch(literal.text):
            return literal.text, POSTFIX
        assert literal.value is not None
        return number(literal.value, literal.type)

    def _string(self, string: n.String) -> Printed:
        if self.dialect.char == "char":
            return quoted(string.data), POSTFIX
        return f"(const {self.dialect.char} *) {quoted(string.data)}", UNARY

    def _variable(self, variable: n.Variable) -> Printed:
        return self.name_of(variable.symbol), POSTFIX

    def _unary(self, unary: n.Unary) -> Printed:
        return self._prefixed(unary.op, unary.operand)

    def _index(self, index: n.Index) -> Printed:
        return f"{self.text(index.base, POSTFIX)}[{self.text(index.index, ASSIGNMENT)}]", POSTFIX

    def _dereference(self, dereference: n.Dereference) -> Printed:
        return self._prefixed("*", dereference.pointer)

    def _cast(self, cast: n.Cast) -> Printed:
        operand = cast.operand
        # To NVRTC, one cast that changes a string's type and drops its `const` is no constant, though two are.
        is_direct = isinstance(cast.type, Pointer) and "const" in cast.type.qualifiers
        text = quoted(operand.data) if isinstance(operand, n.String) and is_direct else self.unary_operand(operand)
        return f"({self.declarator(cast.type)}) {text}", UNARY

    def _call(self, call: n.Call) -> Printed:
        return f"{self.helper(call.function)}({self.listed(call.arguments)})", POSTFIX

    def _foreign(self, foreign: n.Foreign) -> Printed:
        if not foreign.called:
            return foreign.name, POSTFIX
        is_intrinsic = foreign.name.startswith("__")  # Such as `__ldg`, whose result has the type pointed at.
        arguments = foreign.arguments if is_intrinsic else map(self._as_plain, foreign.arguments)
        return f"{foreign.name}({', '.join(map(self.library_argument, arguments))})", POSTFIX

    def _as_plain(self, value: n.Expr) -> n.Expr:
        """A pointer to characters in the type that the backend's own functions take and give."""
        type = build.decayed(value)
        if self.dialect.char == "char" or isinstance(value, n.String) or (plain := with_plain_char(type)) == type:
            return value
        return build.cast(value, plain) if isinstance(type, Pointer) else value

    def _prefixed(self, op: str, operand: n.Expr) -> Printed:
        text = self.unary_operand(operand)
        return (f"{op}({text})" if op[-1] == text[0] and op[-1] in "+-&" else op + text), UNARY

    def _address_of(self, address: n.AddressOf) -> Printed:
        if isinstance(address.operand, n.String) and self.dialect.char != "char":
            return self._cast(n.Cast(address.span, address.type, None, address.operand))
        if build.is_lvalue(address.operand):
            return self._prefixed("&", address.operand)
        type, value = self.declarator(address.operand.type), self.text(address.operand, ASSIGNMENT)
        if self.dialect.cplusplus:
            return f"&static_cast<{type} const &>({value})", UNARY
        return f"(__private {type}[1]) {{{value}}}", POSTFIX

    def _increment(self, increment: n.Increment) -> Printed:
        if increment.prefix:
            return self._prefixed(increment.op, increment.target)
        return self.text(increment.target, POSTFIX) + increment.op, POSTFIX

    def _binary(self, binary: n.Binary) -> Printed:
        if binary.left.type is UNKNOWN and (binary.op == "-" or binary.op in COMPARISONS):
            binary = replace(binary, right=self._as_plain(binary.right))
        elif binary.right.type is UNKNOWN and binary.op in COMPARISONS:
            binary = replace(binary, left=self._as_plain(binary.left))
        precedence, parts = PRECEDENCE[binary.op], []
        misleading = _MISLEADING.get(binary.op, ())
        left: n.Expr = binary
        while isinstance(left, n.Binary) and PRECEDENCE[left.op] == precedence:  # A long sum is one loop.
            confusing = isinstance(left.right, n.Binary) and left.right.op in misleading
            parts.append(self.text(left.right, UNARY if confusing else precedence + 1))
            parts.append(", " if left.op == "," else f" {left.op} ")
            left = left.left
        parts.append(self.text(left, UNARY if isinstance(left, n.Binary) and left.op in misleading else precedence))
        return "".join(reversed(parts)), precedence

    def _assign(self, assign: n.Assign) -> Printed:
        return (f"{self.unary_operand(assign.target)} {assign.op}= {self.text(assign.source, ASSIGNMENT)}", ASSIGNMENT)

    def _conditional(self, conditional: n.Conditional) -> Printed:
        test = conditional.condition
        if test.type.is_float and not self.dialect.cplusplus:  # OpenCL wants an integer.
            test = build.binary("!=", test, build.ZERO)
        sides = [conditional.then, conditional.otherwise]
        if conditional.type is UNKNOWN:
            sides = [self._as_plain(side) for side in sides]
        elif self.dialect.char != "char" and with_plain_char(conditional.type) != conditional.type:
            sides = [build.cast(side, conditional.type) if side.type is UNKNOWN else side for side in sides]
        then, otherwise = (self.text(side, CONDITIONAL) for side in sides)
        return f"{self.text(test, CONDITIONAL + 1)} ? {then} : {otherwise}", CONDITIONAL

    def _member(self, member: n.Member) -> Printed:
        name = self.field_name(member.field) if isinstance(member.base.type, Record) else member.field.name
        if isinstance(member.base, n.Dereference):
            return f"{self.text(member.base.pointer, POSTFIX)}->{name}", POSTFIX
        return f"{self.text(member.base, POSTFIX)}.{name}", POSTFIX

    def _compound(self, braces: n.Braces) -> Printed:
        type, items = self.declarator(braces.type), self.initializer(braces)
        return f"{type}{items}" if self.dialect.cplusplus else f"({type}) {items}", POSTFIX
