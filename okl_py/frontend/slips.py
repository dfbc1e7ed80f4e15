"""Finds the spare tokens that OCCA passes over although C does not. The parser looks only after a syntax error."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise

from okl_py.frontend.lexer import Token

Terminals = list[tuple[str, Token]]

_CLOSERS = {"'('": "')'", "'['": "']'", "'{'": "'}'"}
_WITH_HEADERS = ("'for'", "'if'", "'while'", "'switch'")


class _Inside(Enum):
    """What a pair of brackets holds."""

    FILE = auto()
    PARAMETERS = auto()
    ATTRIBUTE = auto()
    HEADER = auto()
    BRACES = auto()
    EXPRESSION = auto()


def slips(terminals: Terminals) -> dict[int, str]:
    """The position of each token to drop, with its warning."""
    found = {at: about_backslash(token) for at, (_, token) in enumerate(terminals) if is_spare_backslash(token)}
    positions = [at for at in range(len(terminals)) if at not in found]
    rest = [terminals[at] for at in positions]
    for at, message in (*_spare_punctuation(rest), *_commas_after_variable_arguments(rest)):
        found[positions[at]] = message
    return found


def doubles_a_line_continuation(token: Token) -> bool:
    """Whether this is the first of two backslashes that end a line, where it matters whether that line goes on.

    OCCA drops both and ends the line, which cuts a macro short. C joins the lines.
    """
    after = token.offset + 1
    joins_text = token.source.has_splice_at(after) and token.source.text[after : after + 1] not in ("", "\n")
    return token.text[0] == "\\" and joins_text and (token.expansion is not None or len(token.text) > 1)


def is_spare_backslash(token: Token) -> bool:
    """Whether a token is a backslash that can be dropped.

    One that ends a define's value cannot, since in OCCA it swallows the line after that define.
    """
    if token.kind != "stray" or token.text[0] != "\\":
        return False
    return token.offset + 1 < len(token.source.text) and not doubles_a_line_continuation(token)


def about_backslash(token: Token) -> str:
    """The lexer gives a backslash the character that follows it, since OCCA drops that too."""
    follower = f" together with the {token.text[1]!a} after it" if len(token.text) > 1 else ""
    return f"this backslash does not end its line, and is ignored{follower}; remove it"


def _commas_after_variable_arguments(terminals: Terminals) -> Iterator[tuple[int, str]]:
    """A comma at the end of a macro's `__VA_ARGS__` shows as one before a `)` of that macro's body."""
    for at, ((first, comma), (second, closer)) in enumerate(pairwise(terminals)):
        if (first, second) == ("','", "')'") and closer.expansion not in (None, comma.expansion):
            yield at, "a comma follows the last argument of a macro; remove it"


def _spare_punctuation(terminals: Terminals) -> Iterator[tuple[int, str]]:
    for at, inside in _enclosed_punctuation(terminals):
        terminal, following = terminals[at][0], terminals[at + 1][0]
        if terminal == "';'":
            if inside is _Inside.EXPRESSION:
                yield at, "this ';' is inside an expression, and is ignored; remove it"
        elif inside is _Inside.PARAMETERS and following == "')'" and terminals[at - 1][0] != "'('":
            yield at, "a comma follows the last parameter; remove it"
        elif inside is _Inside.ATTRIBUTE and following == "')'":
            yield at, "a comma follows the last argument of an attribute; remove it"


def _enclosed_punctuation(terminals: Terminals) -> Iterator[tuple[int, _Inside]]:
    """The position of each `,` and `;` in brackets, and what those hold. Unmatched brackets give nothing."""
    opened: list[tuple[str, _Inside, list[int]]] = []  # The closer, what is inside, and the punctuation so far.
    in_initializer = False
    for at, (terminal, _) in enumerate(terminals):
        at_file_scope = not opened or opened[-1][1] is _Inside.FILE
        if at_file_scope:
            in_initializer = terminal == "'='" or (in_initializer and terminal != "';'")
        if terminal in _CLOSERS:
            inside = _opened_by(terminal, terminals[at - 1][0], in_code=in_initializer or not at_file_scope)
            opened.append((_CLOSERS[terminal], inside, []))
        elif opened and terminal in ("','", "';'"):
            opened[-1][2].append(at)
        elif opened and terminal in _CLOSERS.values():
            closer, inside, punctuation = opened.pop()
            if terminal != closer:
                return
            yield from ((position, inside) for position in punctuation)


def _opened_by(bracket: str, before: str, in_code: bool) -> _Inside:
    if bracket == "'{'":
        return _Inside.FILE if before == "STRING" else _Inside.BRACES  # A string is that of `extern "C" {`.
    if before.endswith("ATTRIBUTE_CALL"):
        return _Inside.ATTRIBUTE
    if before in _WITH_HEADERS:
        return _Inside.HEADER
    return _Inside.PARAMETERS if bracket == "'('" and not in_code else _Inside.EXPRESSION
