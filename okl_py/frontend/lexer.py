"""Cuts source text into preprocessing tokens."""

from __future__ import annotations

import re
from itertools import islice

from okl_py import limits
from okl_py.diagnostics import Source, Span, TranslationError

# White space includes Unicode's, which comes with code that is pasted from a web page or a paper.
_TOKEN = re.compile(
    r"""
    (?:[ \t\f\v\xa0\u2000-\u200b\u202f\u3000\ufeff]++|//[^\n]*+|/\*.*?\*/)*+
    (?: (?P<name>[A-Za-z_]\w*+)
      | (?P<number>\.?\d(?:[eEpP][-+]|[\w.]|'\w)*+)
      | (?P<newline>\n|\Z)
      | (?P<open_comment>/\*)
      | (?P<punctuator>\.\.\.|<<=|>>=|->|\+\+|--|<<|>>|&&|\|\||\#\#|[-+*/%&|^<>=!]=|[][(){}.,;:?~!<>=+*/%&|^@\#-])
      | (?P<string>"(?:[^"\\\n]|\\[^\n])*+")
      | (?P<character>'(?:[^'\\\n]|\\[^\n])*+')
      | (?P<stray>["'][^\n]*+|.)
    )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)


class Token(Span):
    """`kind` is a group of the pattern above, or one that the preprocessor makes."""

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
    tokens: list[Token] = []
    line_start, previous_end = 0, -1
    matches = _TOKEN.finditer(source.text)
    for match in islice(matches, limits.EXPANDED_TOKENS):
        kind = match.lastgroup or ""
        start, end = match.span(kind)
        if kind == "newline":
            if directives and line_start < len(tokens) and tokens[line_start].text == "#":
                tokens[line_start:] = [Directive(tokens[line_start:], start)]
            line_start = len(tokens)
        elif kind == "open_comment":
            raise TranslationError("this comment is never closed", Span("/*", source, start))
        else:
            tokens.append(Token(kind, match[kind], source, start, start != previous_end))
            previous_end = end
    if surplus := next(matches, None):
        message = f"the file has more than the limit of {limits.EXPANDED_TOKENS:,} tokens and lines"
        raise TranslationError(message, Span(" ", source, surplus.start()))
    return tokens


def kind_of(text: str) -> str | None:
    """The kind of token that the whole of `text` spells, if it spells one."""
    match = _TOKEN.match(text)
    if match is None or match.lastgroup in (None, "newline", "open_comment", "stray"):
        return None
    return match.lastgroup if match[match.lastgroup or 0] == text else None


def spell(tokens: list[Token]) -> str:
    return "".join(" " * (token.spaced and at > 0) + token.text for at, token in enumerate(tokens))
