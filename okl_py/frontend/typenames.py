"""Which names are types at the parser's current place, since C's grammar depends on that."""

from __future__ import annotations

from collections.abc import Callable

from okl_py.frontend.lexer import Token
from okl_py.frontend.syntax import Syntax, unwrap_declarator
from okl_py.tree.types import PREDECLARED


class TypeNames:
    def __init__(self) -> None:
        self.candidates = set(PREDECLARED)
        """Every name that has been a type, so that all others need no look-up."""
        self._scopes = [dict.fromkeys(PREDECLARED, True)]
        """Whether each name is a type, the innermost scope last."""

    def is_type(self, name: str) -> bool:
        for scope in reversed(self._scopes):
            if name in scope:
                return scope[name]
        return False

    def _open(self, _: Syntax) -> None:
        self._scopes.append({})

    def _close(self, _: Syntax) -> None:
        self._scopes.pop()

    def _declare(self, name: Token | None, is_type: bool) -> None:
        if name is not None:
            self._scopes[-1][name.text] = is_type
            if is_type:
                self.candidates.add(name.text)

    def _tag(self, head: Syntax) -> None:
        if not any(head.children[-1].text in scope for scope in self._scopes):
            self._declare(head.children[-1], True)

    def _enumerator(self, enumerator: Syntax) -> None:
        self._declare(enumerator.children[0], False)

    def _declaration(self, declaration: Syntax) -> None:
        specifiers, *declarators = declaration.children
        is_typedef = "typedef" in [word.text for word in specifiers.children if isinstance(word, Token)]
        for declarator in declarators:
            self._declare(unwrap_declarator(declarator)[0], is_typedef)

    def _function_head(self, head: Syntax) -> None:
        name, layers = unwrap_declarator(head.children[1])
        self._declare(name, False)
        self._open(head)
        if layers[-1].rule == "callable":
            for parameter in layers[-1].children[1:]:
                self._declare(unwrap_declarator(parameter.children[1])[0], False)


ON_REDUCE: dict[str, Callable[[TypeNames, Syntax], None]] = {
    "open_block": TypeNames._open,
    "open_for": TypeNames._open,
    "function_head": TypeNames._function_head,
    "block": TypeNames._close,
    "for": TypeNames._close,
    "function": TypeNames._close,
    "declaration": TypeNames._declaration,
    "record_head": TypeNames._tag,
    "enum_head": TypeNames._tag,
    "enumerator": TypeNames._enumerator,
}
"""What the parser must call when it has built a node of each of these rules."""
