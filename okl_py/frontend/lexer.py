"""Cuts source text into preprocessing tokens."""

from __future__ import annotations

import re

from okl_py import limits
from okl_py.diagnostics import Source, Span, TranslationError

# White space includes Unicode's, which comes with code that is pasted from a web page or a paper.
_SPACE = r"(?:[ \t\f\v\xa0\u2000-\u200b\u202f\u3000\ufeff]++|//[^\n]*+|/\*.*?\*/)*+"
_PATTERNS = {
    "name": r"[A-Za-z_]\w*+",
    "number": r"\.?\d(?:[eEpP][-+]|[\w.]|'\w)*+",
    "newline": r"\n|\Z",
    "open_comment": r"/\*.*",
    "punctuator": r"\.\.\.|<<=|>>=|->|\+\+|--|<<|>>|&&|\|\||##|[-+*/%&|^<>=!]=|[][(){}.,;:?~!<>=+*/%&|^@#-]",
    "string": r'"(?:[^"\\\n]|\\[^\n])*+"',
    "character": r"'(?:[^'\\\n]|\\[^\n])*+'",
    "stray": r"[\"'][^\n]*+|\\[^\s\"'/]|.",  # A backslash takes the next character with it, as in OCCA.
}
_SPACE_AND_TOKEN = re.compile(f"({_SPACE})({'|'.join(_PATTERNS.values())})", re.DOTALL | re.ASCII)
_TOKEN = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS.items()), re.DOTALL | re.ASCII)


class Token(Span):
    """`kind` is a key of `_PATTERNS`, or one that the preprocessor makes."""

    __slots__ = ("kind", "spaced")

    def __init__(
        self, kind: str, text: str, source: Source, offset: int, spaced: bool, expansion: Span | None = None
    ) -> None:
        self.kind = kind
        self.text = text
        self.source = source
        self.offset = offset
        self.spaced = spaced
        self.expansion = expansion

    def respelt(self, kind: str, text: str, spaced: bool | None = None) -> Token:
        """Another token, in this one's place."""
        spaced = self.spaced if spaced is None else spaced
        return Token(kind, text, self.source, self.offset, spaced, self.expansion)


class Directive(Token):
    """A line that starts with `#`, carried as one token until the preprocessor reaches it."""

    __slots__ = ("line", "line_end")

    def __init__(self, line: list[Token], line_end: int) -> None:
        super().__init__("directive", "#", line[0].source, line[0].offset, True, line[0].expansion)
        self.line = line[1:]
        self.line_end = line_end


def tokenize(source: Source, directives: bool = True) -> list[Token]:
    if (nul := source.text.find("\0")) >= 0:
        message = "stray NUL character; is this a binary file, or UTF-16 without a byte order mark?"
        raise TranslationError(message, Span("\0", source, nul))
    pieces = _SPACE_AND_TOKEN.split(source.text, limits.EXPANDED_TOKENS + 1)
    spaces, texts = pieces[1::3], pieces[2::3]
    kinds = {text: _first_token(text)[0] for text in set(texts)}
    tokens: list[Token] = []
    line_start, end, previous_end = 0, 0, -1
    for space, text in zip(spaces, texts[: limits.EXPANDED_TOKENS], strict=False):
        kind, start = kinds[text], end + len(space)
        end = start + len(text)
        if kind == "newline":
            if directives and line_start < len(tokens) and tokens[line_start].text == "#":
                tokens[line_start:] = [Directive(tokens[line_start:], start)]
            line_start = len(tokens)
        elif kind == "open_comment":
            raise TranslationError("this comment is never closed", Span("/*", source, start))
        else:
            tokens.append(Token(kind, text, source, start, start != previous_end))
            previous_end = end
    if len(texts) > limits.EXPANDED_TOKENS:
        message = f"the file has more than the limit of {limits.EXPANDED_TOKENS:,} tokens and lines"
        raise TranslationError(message, Span(" ", source, end))
    return tokens


def _first_token(text: str) -> tuple[str, str]:
    """The kind and the text of the token with which a text starts."""
    match = _TOKEN.match(text)
    assert match and match.lastgroup, "any character is a stray, if nothing else"
    return match.lastgroup, match[0]


def kind_of(text: str) -> str | None:
    """The kind of token that the whole of `text` spells, if it spells one."""
    kind, first = _first_token(text)
    return kind if first == text and kind not in ("newline", "open_comment", "stray") else None


def spell(tokens: list[Token]) -> str:
    return "".join((" " if token.spaced and at > 0 else "") + token.text for at, token in enumerate(tokens))
