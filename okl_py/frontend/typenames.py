"""Which names are types at the parser's current place, since C's grammar depends on that."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable

from okl_py.frontend.lexer import Token
from okl_py.frontend.syntax import Syntax, unwrap_declarator
from okl_py.tree.types import PREDECLARED


class TypeNames:
    def __init__(self) -> None:
        self.candidates = set(PREDECLARED)
        """Every name that has been a type, so that all others need no look-up."""
        self._is_type = ChainMap(dict.fromkeys(PREDECLARED, True))
        self.on_reduce: dict[str, Callable[[Syntax], None]] = {
            "open_block": self._open,
            "open_for": self._open,
            "function_head": self._function_head,
            "block": self._close,
            "for": self._close,
            "function": self._close,
            "declaration": self._declaration,
            "record_head": self._tag,
            "enum_head": self._tag,
            "enumerator": lambda syntax: self._declare(syntax.children[0], False),
        }

    def is_type(self, name: str) -> bool:
        return self._is_type.get(name, False)

    def _open(self, _: Syntax) -> None:
        self._is_type.maps.insert(0, {})

    def _close(self, _: Syntax) -> None:
        del self._is_type.maps[0]

    def _declare(self, name: Token | None, is_type: bool) -> None:
        if name is not None:
            self._is_type[name.text] = is_type
            if is_type:
                self.candidates.add(name.text)

    def _tag(self, head: Syntax) -> None:
        if head.children[-1].text not in self._is_type:
            self._declare(head.children[-1], True)

    def _declaration(self, declaration: Syntax) -> None:
        specifiers, *declarators = declaration.children
        is_typedef = any(isinstance(word, Token) and word.text == "typedef" for word in specifiers.children)
        for declarator in declarators:
            self._declare(unwrap_declarator(declarator)[0], is_typedef)

    def _function_head(self, head: Syntax) -> None:
        name, layers = unwrap_declarator(head.children[1])
        self._declare(name, False)
        self._open(head)
        if layers[-1].rule == "callable":
            for parameter in layers[-1].children[1:]:
                self._declare(unwrap_declarator(parameter.children[1])[0], False)
