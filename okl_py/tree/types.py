"""C's types, with one size and layout on every backend.

A type carries no qualifiers of its own. `const` and `volatile` belong to whatever names an object:
a variable, a field, or the pointer that points at it. Scalars are therefore singletons.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from functools import cache

Qualifiers = frozenset[str]
PLAIN: Qualifiers = frozenset()
CONST: Qualifiers = frozenset({"const"})


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


class Space(Enum):
    """The kind of memory that an object is in."""

    PRIVATE = "private"
    SHARED = "shared"
    GLOBAL = "global"
    CONSTANT = "constant"

    __hash__ = object.__hash__  # That of `Enum` is written in Python, and the analyses hash spaces all the time.


class Type:
    size: int
    alignment: int
    is_integer = False
    is_float = False


class Opaque(Type):
    """A type without values to compute on: `void`, or the result of a function unknown to us."""

    size = 0
    alignment = 1

    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        return self.name


class Scalar(Type):
    def __init__(self, name: str, code: str, size: int) -> None:
        self.name = name
        self.code = code
        """The type's letter in Python's `struct` module, which NumPy knows too."""
        self.size = self.alignment = size
        self.is_float = code in "fd"
        self.is_integer = not self.is_float
        self.signed = code.islower()
        self.bits = 1 if code == "?" else 8 * size
        self.least = -(1 << (self.bits - 1)) if self.signed else 0
        self.most = (1 << (self.bits - self.signed)) - 1

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Pointer(Type):
    target: Type
    qualifiers: Qualifiers = PLAIN
    """The qualifiers of what it points at."""
    space: Space | None = None
    size = 8
    alignment = 8

    def __str__(self) -> str:
        return _spelt(self)


@dataclass(frozen=True)
class Array(Type):
    element: Type
    length: int | None

    def __post_init__(self) -> None:
        vars(self).update(size=self.element.size * (self.length or 0), alignment=self.element.alignment)

    def __str__(self) -> str:
        return _spelt(self)


def _spelt(type: Type) -> str:
    """Spells a type as in a cast: `const double *const *`, or `int (*)[3]`."""
    declarator, qualifiers = "", PLAIN
    while isinstance(type, Pointer | Array):
        if isinstance(type, Pointer):
            declarator = "*" + " ".join([*sorted(qualifiers), declarator]).rstrip()
            qualifiers, type = type.qualifiers, type.target
        else:
            declarator = f"({declarator})" if declarator.startswith("*") else declarator
            declarator, type = f"{declarator}[{type.length or ''}]", type.element
    base = " ".join([*sorted(qualifiers), str(type)])
    return base + declarator if declarator.startswith("[") else f"{base} {declarator}"


@dataclass(eq=False)
class Field:
    name: str
    """Empty for an anonymous struct or union."""
    type: Type
    qualifiers: Qualifiers = PLAIN
    offset: int = 0


class Record(Type):
    """A struct or union. It is incomplete, with size 0, until `define` gives it fields."""

    def __init__(self, name: str, keyword: str = "struct") -> None:
        self.name = name
        self.keyword = keyword
        self.fields: tuple[Field, ...] = ()
        self.size, self.alignment = 0, 1
        self.depth, self.holds_pointers = 0, False

    def define(self, fields: list[Field], alignment: int = 1) -> None:
        end = 0
        for field in fields:
            field.offset = 0 if self.keyword == "union" else round_up(end, field.type.alignment)
            end = max(end, field.offset + field.type.size)
        self.fields = tuple(fields)
        self.alignment = max(alignment, *(field.type.alignment for field in fields))
        self.size = round_up(end, self.alignment)
        self.depth = 1 + max(depth_of(field.type) for field in fields)
        self.holds_pointers = any(holds_pointers(field.type) for field in fields)

    def __str__(self) -> str:
        return self.name or f"unnamed {self.keyword}"


class Vector(Record):
    """`float4` and its kin: structs with CUDA's layout, unless they are given another alignment or some padding."""

    def __init__(self, name: str, element: Scalar, width: int, alignment: int = 0, padding: int = 0) -> None:
        super().__init__(name)
        self.element = element
        self.padding = padding
        """How many unused components follow the last."""
        alignment = alignment or (element.size if width == 3 else min(16, element.size * width))
        self.define([Field(axis, element) for axis in "xyzw"[:width]], alignment)
        self.size = (width + padding) * element.size


class Compound(Record):
    """One number to the source, and a struct to the passes. frontend/semantics/numbers.py has its arithmetic."""

    def __init__(self, name: str, spelling: str, code: str, element: Scalar, *fields: str) -> None:
        super().__init__(name)
        self.spelling, self.element = spelling, element
        self.code = code
        """The type as NumPy knows it."""
        self.define([Field(field, element) for field in fields])

    def __str__(self) -> str:
        return self.spelling


class Complex(Compound):
    pass


class Half(Compound):
    pass


class Lanes(Type):
    """An explicit vector of a CPU, which no source can name. `lanes_of` makes the one object for each."""

    def __init__(self, element: Scalar, count: int) -> None:
        self.element, self.count = element, count
        self.size, self.alignment = element.size * count, element.size

    def __str__(self) -> str:
        return f"okl_{self.element}{self.count}"


@cache
def lanes_of(element: Scalar, count: int) -> Lanes:
    return Lanes(element, count)


def with_element(type: Type, element: Type) -> Type:
    """An array type of the same shape, with another type for its innermost elements."""
    return Array(with_element(type.element, element), type.length) if isinstance(type, Array) else element


def innermost(type: Type) -> Type:
    """The element of an array of any rank, or any other type itself."""
    while isinstance(type, Array):
        type = type.element
    return type


def holds_pointers(type: Type) -> bool:
    type = innermost(type)
    return type.holds_pointers if isinstance(type, Record) else isinstance(type, Pointer)


def similar(a: Type, b: Type) -> bool:
    """Whether two types differ in nothing but qualifiers."""
    if isinstance(a, Pointer) and isinstance(b, Pointer):
        return similar(a.target, b.target)
    if isinstance(a, Array) and isinstance(b, Array):
        return a.length == b.length and similar(a.element, b.element)
    return a is b


def combined(a: Type, b: Type) -> Type:
    """The least qualified type that C++ converts two similar types to. Above a level that differs, all are const."""
    if isinstance(a, Pointer) and isinstance(b, Pointer):
        target = combined(a.target, b.target)
        return Pointer(target, a.qualifiers | b.qualifiers | (PLAIN if a.target == b.target else CONST))
    if isinstance(a, Array) and isinstance(b, Array):
        return Array(combined(a.element, b.element), a.length)
    return a


def depth_of(type: Type) -> int:
    """How many pointers, arrays and structs lie within one another."""
    depth = 0
    while isinstance(type, Pointer | Array):
        depth, type = depth + 1, type.target if isinstance(type, Pointer) else type.element
    return depth + type.depth if isinstance(type, Record) else depth


VOID = Opaque("void")
UNKNOWN = Opaque("unknown")
BOOL = Scalar("bool", "?", 1)
CHAR = Scalar("char", "b", 1)
UCHAR = Scalar("unsigned char", "B", 1)
SHORT = Scalar("short", "h", 2)
USHORT = Scalar("unsigned short", "H", 2)
INT = Scalar("int", "i", 4)
UINT = Scalar("unsigned int", "I", 4)
LONG = Scalar("long", "q", 8)
ULONG = Scalar("unsigned long", "Q", 8)
FLOAT = Scalar("float", "f", 4)
DOUBLE = Scalar("double", "d", 8)
COMPLEX = {
    real: Complex(f"{real}_complex", f"{real} _Complex", real.code.upper(), real, "real", "imag")
    for real in (FLOAT, DOUBLE)
}
FLOAT16 = Half("float16", "_Float16", "e", USHORT, "bits")
BFLOAT16 = Half("bfloat16", "__bf16", "V2", USHORT, "bits")

SHORT_NAMES = {
    "char": CHAR, "uchar": UCHAR, "short": SHORT, "ushort": USHORT, "int": INT, "uint": UINT,
    "long": LONG, "ulong": ULONG, "float": FLOAT, "double": DOUBLE,
}  # fmt: skip
PREDECLARED: dict[str, Type] = {
    **{name: scalar for name, scalar in SHORT_NAMES.items() if name.startswith("u")},
    **{f"int{t.bits}_t": t for t in (CHAR, SHORT, INT, LONG)},
    **{f"uint{t.bits}_t": t for t in (UCHAR, USHORT, UINT, ULONG)},
    "size_t": ULONG,
    "ptrdiff_t": LONG,
    "intptr_t": LONG,
    "uintptr_t": ULONG,
    **{f"{name}{n}": Vector(f"{name}{n}", t, n) for name, t in SHORT_NAMES.items() for n in (2, 3, 4)},
}
"""Type names that need no header. A program may declare them again."""

_BY_RANK = (INT, UINT, LONG, ULONG, FLOAT, DOUBLE)


def promoted(type: Type) -> Type:
    return INT if type.is_integer and type.size < 4 else type


@cache
def common(left: Scalar, right: Scalar) -> Scalar:
    """The result of C's usual arithmetic conversions."""
    return next((scalar for scalar in reversed(_BY_RANK) if scalar in (left, right)), INT)
