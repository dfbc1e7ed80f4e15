"""The syntax tree, whose shape is that of okl.lark."""

from __future__ import annotations

from typing import Any

from okl_py.diagnostics import Span
from okl_py.frontend.lexer import Token


class Syntax:
    """One use of a grammar rule. A child is a `Syntax`, a `Token`, or None for an absent `[option]`."""

    __slots__ = ("children", "rule", "span")

    def __init__(self, rule: str, children: list[Any], span: Span) -> None:
        self.rule = rule
        self.children = children
        self.span = span


def span_of(syntax: Syntax | Token) -> Span:
    return syntax.span if isinstance(syntax, Syntax) else syntax


def is_rule(syntax: object, rule: str) -> bool:
    return isinstance(syntax, Syntax) and syntax.rule == rule


def words_in(parts: list[Any]) -> list[str]:
    """The text of every token under some children."""
    words, pending = [], list(parts)
    while pending:
        part = pending.pop()
        if isinstance(part, Syntax):
            pending += part.children
        elif part is not None:
            words.append(part.text)
    return words


def unwrap_declarator(declarator: Syntax | Token | None) -> tuple[Token | None, list[Syntax]]:
    """The name that a declarator declares, and its layers in the order in which they derive the type."""
    layers = []
    while isinstance(declarator, Syntax):
        layers.append(declarator)
        declarator = declarator.children[1 if declarator.rule == "pointer" else 0]
    return declarator, layers
