"""Takes the construct that an error is in out of a file's tokens, so that another reading can find the next error.

The parser and the checker stop at their first error, and stay simple for that. This needs only its place.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from okl_py.diagnostics import Span, TranslationError
from okl_py.frontend.lexer import Token

_HEADS = {"for": "for ( ; ; )", "while": "while ( 1 )", "if": "if ( 1 )", "switch": "switch ( 1 )"}
"""What stands in for a faulty one, so that its body is still read."""
_NO_TYPES = ("return", "goto", "else", "do", "case", "sizeof")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class _TokenRange(NamedTuple):
    """The tokens of a statement without those inside it, of the head of a function or struct, or of a brace."""

    start: int
    end: int
    function: range | None
    """The tokens of the function that it is part of."""


def _place(span: Span) -> tuple[tuple[int, int], ...]:
    return tuple((id(each.source), each.offset) for each in span.trail())


class Recovery:
    def __init__(self, tokens: list[Token]) -> None:
        self._written = tokens
        self._current = [[token] for token in tokens]
        """What stands in the place of each token now."""
        self._indices = {_place(token): at for at, token in reversed(list(enumerate(tokens)))}
        self._partners = _partners(tokens)
        self._pieces = list(self._split()) if self._partners else []
        self._lost: list[tuple[str, range]] = []
        """The names whose declarations are gone, and where that may be felt."""
        self.patched: set[int] = set()
        """The places at which something has been taken out."""

    @property
    def tokens(self) -> list[Token]:
        return [token for tokens in self._current for token in tokens]

    def index_of(self, span: Span | None) -> int | None:
        return None if span is None else self._indices.get(_place(span))

    def end_of_function(self, name: Span) -> int:
        at = self.index_of(name)
        functions = (piece.function for piece in self._pieces if piece.function and at in piece.function)
        return next(functions, range(len(self._written))).stop

    def is_consequence(self, error: TranslationError) -> bool:
        """Whether it comes of what was taken out."""
        if (at := self.index_of(error.span)) is None:
            return False
        word = self._written[at].text
        is_lost = any(at in scope and (name == word or f"'{name}'" in error.message) for name, scope in self._lost)
        return is_lost or self._current[at] != [self._written[at]]

    def take_out(self, error: TranslationError) -> bool:
        """False if nothing more can be found: the brackets do not match, or the error is at no construct."""
        at = self.index_of(error.span)
        found = [
            number for number, piece in enumerate(self._pieces) if at is not None and piece.start <= at < piece.end
        ]
        if not found or at is None:
            return False
        piece, before = self._pieces[found[0]], self.tokens
        if self._written[at].text in ("{", "}") and piece.end - piece.start == 1 and found[0]:  # A `;` is missing.
            piece = self._pieces[found[0] - 1]
        words = [token.text for token in self._written[piece.start : piece.end]]
        if piece.function and piece.start == piece.function.start:
            self._replace(piece.start, piece.function.stop, "")
            self._lose(words[: words.index("(")], None)
        elif words[-1] == ")" and (head := self._head_of(piece)) is not None:
            self._mend_head(piece, head, at)
        elif {"struct", "union"} & set(words) and self._partners.get(piece.end, 0) > piece.end:
            last = next((each for each in self._pieces if each.start > self._partners[piece.end]), self._pieces[-1])
            self._replace(piece.start, last.end, ";")
            self._lose([*words, *(token.text for token in self._written[last.start : last.end])], piece.function)
        elif words[0] not in ("{", "}"):
            kept = piece.start + (words[0] in ("else", "do") and at > piece.start)
            self._replace(kept, piece.end, ";")
            self._lose(words, piece.function)
        self.patched.add(piece.end - 1)
        return [token.text for token in self.tokens] != [token.text for token in before]

    def _head_of(self, piece: _TokenRange) -> int | None:
        """Where the keyword is, if the piece ends with the parentheses of a loop or a branch."""
        keyword = self._partners[piece.end - 1] - 1
        return keyword if keyword >= piece.start and self._written[keyword].text in _HEADS else None

    def _mend_head(self, piece: _TokenRange, head: int, at: int) -> None:
        """A `for` keeps its variables, unless the error is in their declaration."""
        words = [token.text for token in self._written[head : piece.end]]
        self._replace(piece.start + (self._written[piece.start].text == "else" and at > piece.start), head, "")
        if words[0] == "for" and ";" in words and not head + 1 < at <= head + words.index(";"):
            self._replace(head + words.index(";") + 1, piece.end, "; )")
        else:
            self._replace(head, piece.end, _HEADS[words[0]])
            self._lose(words[2:], piece.function)

    def _replace(self, start: int, end: int, text: str) -> None:
        if start < end:
            kinds = {
                word: "name" if word.isalpha() else "number" if word == "1" else "punctuator" for word in text.split()
            }
            self._current[start:end] = [[] for _ in range(start, end)]
            self._current[start] = [self._written[start].respelt(kinds[word], word) for word in text.split()]

    def _lose(self, words: list[str], function: range | None) -> None:
        self._lost += [(name, function or range(len(self._written))) for name in _declared(words)]

    def _split(self) -> Iterator[_TokenRange]:
        tokens, start, at, function = self._written, 0, 0, None
        while at < len(tokens):
            text, words = tokens[at].text, (token.text for token in tokens[start:at])
            is_block = text == "{" and _opens_block(list(words))
            if is_block and function is None and at and tokens[at - 1].text == ")":
                function = range(start, self._partners[at] + 1)
            if is_block or text == "}" or tokens[at].kind in ("pragma", "include"):
                yield from [_TokenRange(start, at, function)] if start < at else []
                start, is_last = at, True
            elif text in _CLOSERS:
                at, is_last = self._partners[at], text == "(" and at > 0 and tokens[at - 1].text in _HEADS
            else:
                is_last = text == ";"
            at += 1
            if is_last or at == len(tokens):
                yield _TokenRange(start, at, function)
                start, function = at, function if function and at < function.stop else None


def _partners(tokens: list[Token]) -> dict[int, int]:
    """The index of each bracket's partner, by its own index. The result is empty unless all brackets match."""
    partners, opened = {}, []
    for at, token in enumerate(tokens):
        if token.text in _CLOSERS:
            opened.append(at)
        elif token.text in _CLOSERS.values():
            if not opened or _CLOSERS[tokens[opened[-1]].text] != token.text:
                return {}
            partners[at], partners[opened[-1]] = opened[-1], at
            opened.pop()
    return {} if opened else partners


def _opens_block(before: list[str]) -> bool:
    """Whether a brace after the start of a statement holds statements or members, and not values."""
    if "=" in before or "enum" in before or "return" in before:
        return False
    return not before or before[-1] in (")", "else", "do", ":", '"C"') or "struct" in before or "union" in before


def _declared(words: list[str]) -> set[str]:
    """The names that a faulty statement seems to declare."""
    names, depth, is_value = set(), 0, False
    for previous, word in zip(["}", *words], words, strict=False):
        follows_type = previous in ("*", "&", ",") or (previous.isidentifier() and previous not in _NO_TYPES)
        if word.isidentifier() and ("enum" in words or len(words) == 2 or (follows_type and not (depth or is_value))):
            names.add(word)
        depth += (word in _CLOSERS) - (word in _CLOSERS.values())
        is_value = word != "," and (is_value or word.endswith("=") or word == ";") if depth == 0 else is_value
    return names
