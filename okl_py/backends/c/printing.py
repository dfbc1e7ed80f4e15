"""What a dialect may ask of the printer that calls it."""

from __future__ import annotations

from typing import Protocol

from okl_py.backends.c.names import Names
from okl_py.tree import nodes as n
from okl_py.tree.types import Qualifiers, Type


class Printing(Protocol):
    program: n.Program
    names: Names

    def require(self, definition: str) -> None:
        """Put a top-level piece ahead of the one being printed, unless it is there already."""

    def text_so_far(self) -> str:
        """The top-level pieces that are finished."""

    def line(self, text: str) -> None:
        """Add a line to the piece being printed."""

    def function(self, head: str, parameters: list[str], body: n.Body) -> None:
        """Add a function's definition to the piece being printed."""

    def try_block(self, body: n.Body, caught: str, handler: n.Body) -> n.Stmt:
        """A statement that prints as C++'s `try`, where `caught` declares the exception."""

    def parameter(self, symbol: n.Symbol, may_restrict: bool = ...) -> str:
        """Name a parameter, and give its declaration."""

    def declarator(self, type: Type, name: str = ..., qualifiers: Qualifiers = ...) -> str:
        """The declaration of `name`, or without one the type's own name."""

    def listed(self, items: tuple[n.Expr, ...]) -> str:
        """Expressions as the arguments of a call."""

    def unary_operand(self, expr: n.Expr) -> str:
        """An expression that is fit to follow a cast."""
