"""Scopes, and the rest of what checking carries from one construct to the next."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from okl_py import limits
from okl_py.diagnostics import Span, TranslationError
from okl_py.frontend.lexer import Token
from okl_py.frontend.syntax import Syntax, span_of
from okl_py.tree import nodes as n
from okl_py.tree.types import PLAIN, PREDECLARED, Field, Qualifiers, Type


@dataclass
class DimShape:
    """The sizes and the order of axes that a `@dim` gives.

    Sizes are checked at each use, as they may name later parameters.
    """

    sizes: list[Syntax | Token]
    order: tuple[int, ...]
    scope: Scope


@dataclass
class Declared:
    """A type as a declaration spells it, with what it says about the object that has the type."""

    type: Type
    qualifiers: Qualifiers = PLAIN
    restrict: bool = False
    reference: bool = False
    shape: DimShape | None = None
    storage: frozenset[str] = frozenset()
    """A typedef's `@shared` and `@exclusive`, which its local variables inherit."""


Meaning = n.Symbol | n.Function | Declared


@dataclass
class Scope:
    parent: Scope | None = None
    names: dict[str, Meaning] = field(default_factory=dict)
    """Ordinary names, and tags under keys such as `struct Box`."""
    of_parameters: bool = False

    def find(self, name: str) -> Meaning | None:
        scope: Scope | None = self
        while scope is not None:
            if name in scope.names:
                return scope.names[name]
            scope = scope.parent
        return None

    def visible(self) -> list[str]:
        return [*self.names, *(self.parent.visible() if self.parent else ())]


class Rules(NamedTuple):
    """The two checks that the language itself makes recursive. The lower files of this folder reach them here.

    A type may hold an expression, as in `float a[2 * N]`. An expression may need a helper that is written in OKL, as
    the product of two complex numbers does.
    """

    expression: Callable[[Context, Syntax | Token], n.Expr]
    function_definition: Callable[[Context, Syntax], None]


class Context:
    """The state of checking one file. `defined` has the names of the functions that have a body in that file."""

    def __init__(self, rules: Rules, defined: set[str], predeclared: Mapping[str, Type] = PREDECLARED) -> None:
        self.rules = rules
        self.predeclared = predeclared
        self.program = n.Program()
        self.scope = Scope(Scope(None, {name: Declared(type) for name, type in predeclared.items()}))
        self.file_scope = self.scope
        self.defined_functions = defined
        self.functions: dict[str, n.Function] = {}
        self.function: n.Function | None = None
        self.shapes: dict[n.Symbol | Field, DimShape] = {}
        self.references: set[n.Symbol | n.Function] = set()
        """C++ references, and functions that return one. They are pointers, dereferenced at each use."""
        self.defaults: dict[tuple[n.Function, int], Syntax | Token] = {}
        """Default arguments by position. They are checked at each call, in the file's scope."""
        self.generated: dict[tuple[str, Type], n.Function] = {}
        """The helpers that stand for vector operations and for the library, by name and the type that they are for."""
        self.sums: dict[n.Expr, tuple[str, n.Expr, n.Expr]] = {}
        """For each `+=` or `-=` of a complex place, its operator, target and operand, in case it is to be atomic."""
        self.spelt_out: dict[n.Expr, n.Assign] = {}
        """For each `x += e` on a vector that a helper makes, the `x = x + e` that it stands for, for the same use."""
        self.by_components: set[n.Function] = set()
        """The generated helpers that do the same to each component of their vectors."""
        self.has_foreign_header = False
        self._depth = 0

    def for_another_file(self) -> Context:
        """A context that sees none of this one's names, and shares its generated helpers."""
        other = Context(self.rules, set())
        other.generated = self.generated
        return other

    def expression(self, syntax: Syntax | Token) -> n.Expr:
        self._depth += 1
        if self._depth > limits.EXPRESSION_DEPTH:
            message = f"this expression is deeper than the limit of {limits.EXPRESSION_DEPTH:,} operators"
            raise TranslationError(message, span_of(syntax))
        result = self.rules.expression(self, syntax)
        self._depth -= 1
        return result

    def define_function(self, syntax: Syntax) -> None:
        self.rules.function_definition(self, syntax)

    def integer(self, syntax: Syntax | Token, what: str) -> int:
        expr = self.expression(syntax)
        if expr.value is None or not expr.type.is_integer:
            raise TranslationError(f"{what} must be an integer known when the kernel is built", span_of(syntax))
        return int(expr.value)

    @contextmanager
    def inside(self, scope: Scope | None = None) -> Iterator[None]:
        """Enter the given scope, or a new one within the current."""
        outer, self.scope = self.scope, scope or Scope(self.scope)
        yield
        self.scope = outer

    def declare(self, name: Span, meaning: Meaning) -> None:
        old = self.scope.names.get(name.text)
        if old is not None and not (isinstance(old, Declared) and old == meaning):
            notes = [] if isinstance(old, Declared) else [("the earlier declaration", old.span)]
            raise TranslationError(f"'{name.text}' is already declared in this scope", name, notes)
        self.scope.names[name.text] = meaning
