"""Macro definitions, and the substitution of arguments into their bodies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from okl_py.diagnostics import TranslationError, warn
from okl_py.frontend.lexer import Token, kind_of, spell
from okl_py.frontend.slips import about_backslash, is_spare_backslash

Expand = Callable[[list[Token]], list[Token]]


@dataclass(slots=True)
class Macro:
    name: Token
    parameters: list[str] | None
    """The names of the parameters, or None for an object-like macro."""
    variadic: bool
    body: list[Token]
    pastes: bool

    def same_as(self, other: Macro) -> bool:
        return self.parameters == other.parameters and spell(self.body) == spell(other.body)


def parse_definition(directive: Token, line: list[Token]) -> Macro:
    """Read what follows `#define`."""
    if not line or line[0].kind != "name" or line[0].text == "defined":
        raise TranslationError("expected the name of a macro", line[0] if line else directive)
    name, body, parameters, variadic = line[0], line[1:], None, False
    if body and body[0].text == "(" and not body[0].spaced:
        parameters, variadic, body = _parameters(body)
    texts = [token.text for token in body]
    for at, text in enumerate(texts):
        if text == "##" and at in (0, len(body) - 1):
            raise TranslationError("'##' cannot stand at either end of a macro", body[at])
        if text == "#" and parameters is not None and "".join(texts[at + 1 : at + 2]) not in parameters:
            raise TranslationError("'#' must be followed by a parameter of the macro", body[at])
    return Macro(name, parameters, variadic, body, "##" in texts)


def _parameters(tokens: list[Token]) -> tuple[list[str], bool, list[Token]]:
    close = next((at for at, token in enumerate(tokens) if token.text == ")"), None)
    if close is None:
        raise TranslationError("the macro's parameter list is never closed", tokens[0])
    listed = []
    for token in tokens[1:close]:
        if is_spare_backslash(token):
            warn(about_backslash(token), token)
        else:
            listed.append(token)
    variadic = bool(listed) and listed[-1].text == "..."
    if variadic:
        dots = listed.pop()
        if len(listed) % 2 == 0:  # `...` alone, not `rest...`
            listed.append(dots.respelt("name", "__VA_ARGS__"))
    names: list[str] = []
    for at, token in enumerate(listed):
        if at % 2 == 0 and token.kind == "name" and token.text not in names:
            names.append(token.text)
        elif at % 2 == 0 or token.text != "," or at == len(listed) - 1:
            raise TranslationError("expected distinct parameter names, separated by commas", token)
    return names, variadic, tokens[close + 1 :]


def substitute(
    macro: Macro, use: Token, arguments: list[list[Token]], expand: Expand, charge: Callable[[int, Token], None]
) -> list[Token]:
    """The macro's body with its arguments in place. `charge` is told of the work before it is done."""
    charge(len(macro.body), use)
    body = [Token(t.kind, t.text, t.source, t.offset, t.spaced, use) for t in macro.body]
    if not arguments and not macro.pastes:
        return body
    written = dict(zip(macro.parameters or (), arguments, strict=True))
    if macro.variadic:
        body = _optional_parts(body, bool(arguments[-1]))
    expanded: dict[str, list[Token]] = {}
    result: list[Token] = []
    at, pasting, left_is_empty = 0, False, False
    while at < len(body):
        token, at = body[at], at + 1
        if token.text == "##":
            pasting = True
            continue
        if token.text == "#" and macro.parameters is not None:
            piece, at = [_stringify(token, written[body[at].text])], at + 1
            charge(len(piece[0].text) // 8, use)
        elif token.text not in written:
            piece = [token]
        elif pasting or (at < len(body) and body[at].text == "##"):
            piece = respaced(written[token.text], token)
        else:
            if token.text not in expanded:
                expanded[token.text] = expand(written[token.text])
            piece = respaced(expanded[token.text], token)
        charge(len(piece) - 1, use)
        if pasting and not left_is_empty:
            if macro.variadic and result[-1].text == "," and written.get(token.text) is arguments[-1]:
                left_is_empty = not piece  # GNU's `, ## __VA_ARGS__` drops the comma, and pastes nothing.
                result[-1:] = [result[-1], *piece] if piece else []
            elif piece:
                charge((len(result[-1].text) + len(piece[0].text)) // 8, use)
                result[-1:] = [_paste(result[-1], piece[0], use), *piece[1:]]
        else:
            result += piece
            left_is_empty = not piece
        pasting = False
    return result


def respaced(tokens: list[Token], like: Token) -> list[Token]:
    """The tokens, with white space before the first exactly if there is some before `like`."""
    if not tokens or tokens[0].spaced == like.spaced:
        return tokens
    return [tokens[0].respelt(tokens[0].kind, tokens[0].text, like.spaced), *tokens[1:]]


def _optional_parts(body: list[Token], keep: bool) -> list[Token]:
    """Resolve each `__VA_OPT__(...)`."""
    result: list[Token] = []
    depth, opened = 0, False
    for token in body:
        if token.text == "__VA_OPT__":
            opened = True
        elif opened or depth:
            if opened and token.text != "(":
                raise TranslationError("expected '(' after __VA_OPT__", token)
            depth += (token.text == "(") - (token.text == ")")
            if keep and depth and not opened:
                result.append(token)
            opened = False
        else:
            result.append(token)
    while result and result[0].text == "##":
        del result[0]
    return result


def _stringify(operator: Token, argument: list[Token]) -> Token:
    escaped = [
        t.respelt(t.kind, t.text.replace("\\", "\\\\").replace('"', '\\"')) if t.text[0] in "\"'" else t
        for t in argument
    ]
    return operator.respelt("string", f'"{spell(escaped)}"')


def _paste(left: Token, right: Token, use: Token) -> Token:
    text = left.text + right.text
    if left.text == "@" and right.kind == "name":
        raise TranslationError("'@' and an attribute's name are two tokens; drop the '##'", use)
    if (kind := kind_of(text)) is None:
        raise TranslationError(f"pasting '{left.text}' and '{right.text}' does not give a valid token", use)
    return left.respelt(kind, text)
