"""Macro expansion over a stack of pending tokens."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable

from okl_py import limits
from okl_py.diagnostics import TranslationError, warn
from okl_py.frontend.lexer import Token
from okl_py.frontend.macros import Macro, respaced, substitute
from okl_py.frontend.predefined import BUILT_IN, predefined_macros

Pending = list[Token]
"""Tokens yet to be read, the next one last. A `macro_end` token closes each macro's replacement."""


class Expander:
    """The macro table. A macro is inactive until its replacement has been read to the end."""

    def __init__(self) -> None:
        self.macros = dict(predefined_macros())
        self.active: set[str] = set()
        self._budget = limits.EXPANDED_TOKENS
        self._argument_depth = 0
        counter = itertools.count()
        self._computed: dict[str, Callable[[Token], Token]] = {
            "__LINE__": lambda use: use.respelt("number", str(use.position.line)),
            "__COUNTER__": lambda use: use.respelt("number", str(next(counter))),
            "__FILE__": lambda use: _quoted(use, use.position.file),
            "__DATE__": lambda use: _quoted(use, time.strftime("%b %e %Y")),
            "__TIME__": lambda use: _quoted(use, time.strftime("%H:%M:%S")),
        }
        self.names = {*self.macros, *self._computed}

    def define(self, macro: Macro) -> None:
        name = macro.name.text
        old = self.macros.get(name)
        if old and old.name.source.name != BUILT_IN and not old.same_as(macro):
            warn(f"the macro '{name}' is redefined", macro.name, [("its earlier definition", old.name)])
        self.macros[name] = macro
        self.names.add(name)

    def undefine(self, name: str) -> None:
        self.macros.pop(name, None)
        self.names.discard(name)

    def charge(self, tokens: int, span: Token) -> None:
        self._budget -= tokens
        if self._budget < 0:
            limit = f"{limits.EXPANDED_TOKENS:,}"
            raise TranslationError(f"macros and includes expand to more than the limit of {limit} tokens", span)

    def take(self, pending: Pending) -> Token | None:
        """The next token, unexpanded."""
        while pending:
            token = pending.pop()
            if token.kind != "macro_end":
                return token
            self.active.discard(token.text)
        return None

    def expand(self, tokens: list[Token], in_condition: bool = False) -> list[Token]:
        """Expand a list that holds no directives, such as an argument or the rest of a directive's line."""
        pending, result = tokens[::-1], []
        while token := self.take(pending):
            if in_condition and token.text == "defined":
                result.append(self._defined(token, pending))
            elif token.kind != "name" or token.text not in self.names:
                result.append(token)
            elif kept := self.replace(token, pending, self.take):
                result.append(kept)
        return result

    def replace(self, use: Token, pending: Pending, take: Callable[[Pending], Token | None]) -> Token | None:
        """Push a macro's replacement onto `pending`, or give the token that stands in its place."""
        macro = self.macros.get(use.text)
        if macro is None:
            return self._computed[use.text](use)
        if use.text in self.active:
            return use.respelt("inert_name", use.text)
        arguments: list[list[Token]] = []
        if macro.parameters is not None:
            while pending and pending[-1].kind == "macro_end":
                self.active.discard(pending.pop().text)
            if not pending or pending[-1].text != "(":
                return use
            pending.pop()
            arguments = self._arguments(macro, use, pending, take)
        if len(self.active) + self._argument_depth >= limits.MACRO_DEPTH:
            raise TranslationError(f"macros nest deeper than the limit of {limits.MACRO_DEPTH:,}", use)
        if macro.parameters is None and len(macro.body) == 1 and macro.body[0].kind == "number":  # Most macros.
            number = macro.body[0]
            self.charge(1, use)
            return Token("number", number.text, number.source, number.offset, use.spaced, use)
        self._argument_depth += 1
        replacement = respaced(substitute(macro, use, arguments, self.expand, self.charge), use)
        self._argument_depth -= 1
        if len(replacement) == 1 and replacement[0].kind == "number":
            return replacement[0]
        self.charge(1, use)
        self.active.add(use.text)
        pending.append(use.respelt("macro_end", use.text))
        pending += reversed(replacement)
        return None

    def _arguments(
        self, macro: Macro, use: Token, pending: Pending, take: Callable[[Pending], Token | None]
    ) -> list[list[Token]]:
        wanted = len(macro.parameters or ())
        arguments: list[list[Token]] = [[]]
        depth = 0
        while (token := take(pending)) and token.kind != "file_end" and (depth or token.text != ")"):
            depth += (token.text == "(") - (token.text == ")")
            if token.text == "," and not depth and not (macro.variadic and len(arguments) == wanted):
                arguments.append([])
            else:
                inert = token.kind == "name" and token.text in self.active
                arguments[-1].append(token.respelt("inert_name", token.text) if inert else token)
        if token is None or token.text != ")":
            raise TranslationError(f"the arguments of the macro '{use.text}' are never closed", use)
        self.charge(sum(map(len, arguments)) // 4, use)
        if macro.variadic and len(arguments) == wanted - 1:
            arguments.append([])
        if not wanted and arguments == [[]]:
            return []
        if wanted and arguments[wanted:] == [[]]:  # OCCA allows this.
            warn(f"a comma follows the last argument of the macro '{use.text}'; remove it", use)
            arguments.pop()
        if len(arguments) != wanted:
            message = f"the macro '{use.text}' takes {wanted} argument(s), not {len(arguments)}"
            raise TranslationError(message, use, [("its definition", macro.name)])
        return arguments

    def _defined(self, operator: Token, pending: Pending) -> Token:
        name = self.take(pending)
        if name and name.text == "(":
            name, close = self.take(pending), self.take(pending)
            if close is None or close.text != ")":
                raise TranslationError("expected a name and ')' after 'defined('", operator)
        if name is None or not name.text.isidentifier():
            raise TranslationError("expected the name of a macro after 'defined'", operator)
        return operator.respelt("number", str(int(name.text in self.names)))


def _quoted(use: Token, text: str) -> Token:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return use.respelt("string", f'"{escaped}"')
