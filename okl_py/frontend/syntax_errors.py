"""Says what is wrong when the parser meets a token that it cannot use."""

from __future__ import annotations

import re
import unicodedata

from okl_py.diagnostics import Span, TranslationError, did_you_mean
from okl_py.frontend import tables
from okl_py.frontend.lexer import Token
from okl_py.frontend.slips import doubles_a_line_continuation
from okl_py.frontend.terminals import NUMBER_HINTS, TYPE_WORDS
from okl_py.tree.types import PREDECLARED

_CPLUSPLUS = {
    "template": "templates", "typename": "templates", "class": "classes", "public": "classes",
    "private": "classes", "namespace": "namespaces", "using": "'using' declarations",
    "operator": "overloaded operators", "new": "'new' expressions", "delete": "'delete' expressions",
    "try": "exceptions", "throw": "exceptions", "decltype": "'decltype' specifiers",
}  # fmt: skip
_SHAPES = (
    (r": \^ :|\^ : :", "namespaces"),
    (r"\w < \^ (int|float|double|long|unsigned|bool|char|short|\w+ [>,])", "templates"),
    (r"\benum class\b|\bstruct \w+ \^ :", "classes"),
    (r"\bstruct (\w+) \|.*(\) (const )?\^ \{|\b\1 \( \^|\^ ~)", "classes"),
    (r"[=(,] \^ \[ [&=]? ?\]", "lambdas"),
)
_OUR_SPELLINGS = {
    "float32": "float", "float64": "double", "int32": "int", "int64": "long",
    "complex64": "float _Complex", "complex128": "double _Complex",
    "__global__": "@kernel", "__shared__": "@shared",
}  # fmt: skip
"""OKL's word for each of NumPy's and CUDA's that the parser takes for an unknown type."""
_CLOSERS = ("';'", "')'", "']'", "':'", "'('")


def unexpected(terminals: list[tuple[str, Token]], at: int, stack: list[int]) -> TranslationError:
    terminal, token = terminals[at]
    before_terminal, before = terminals[at - 1] if at else ("", token)
    after_terminal = terminals[min(at + 1, len(terminals) - 1)][0]
    if construct := _cplusplus(terminals, at):
        return TranslationError(f"{construct[0]} are not part of OKL", construct[1])
    if missing := _unknown_number(terminals, at):
        return missing
    if terminal == "STRAY" and doubles_a_line_continuation(token):
        return TranslationError("two backslashes end this line; keep one to continue it, or none to end it", token)
    if terminal == "STRAY":
        return TranslationError(_stray(token.text), token)
    if terminal == "INCLUDE":
        return TranslationError(f"cannot find the file {token.text}", token)

    def accepts(wanted: str) -> bool:
        return _accepts(list(stack), wanted)

    starts_a_declaration = before_terminal == "NAME" and terminal in ("NAME", "TYPE_WORD", "TYPE_NAME")
    word = before if starts_a_declaration else token
    if word.text in _OUR_SPELLINGS and (starts_a_declaration or accepts("TYPE_NAME")):
        return TranslationError(f"unknown type '{word.text}'; in OKL, write {_OUR_SPELLINGS[word.text]}", word)
    if terminal == "NAME" and accepts("TYPE_NAME") and after_terminal == "'('":
        return TranslationError(f"the function '{token.text}' has no return type", token)
    if terminal == "NAME" and (accepts("TYPE_NAME") or before_terminal == "NAME"):
        name = token if accepts("TYPE_NAME") else before
        if name is token or (at > 1 and terminals[at - 2][0] in ("';'", "'{'", "'}'", "'('")):
            hint = did_you_mean(name.text, (*TYPE_WORDS, *PREDECLARED)) or "; is a define missing?"
            return TranslationError(f"unknown type '{name.text}'{hint}", name)

    found = "at the end of the input" if terminal == tables.END else f"before '{token.text[:40]}'"
    if terminal == tables.END and accepts("'}'"):
        return TranslationError(f"expected '}}' {found}", token)
    if accepts("NUMBER") and not accepts("';'"):
        return TranslationError(f"expected an expression {found}", token)
    for closer in _CLOSERS:
        if accepts(closer) and not accepts("TYPE_NAME") and not accepts("NAME"):
            # What is missing belongs at the end of the last token, which may be lines above this one.
            end = Span(" ", before.source, before.offset + len(before.text) - 1, before.expansion)
            same_line = before.position[:2] == token.position[:2]
            return TranslationError(f"expected {closer} {found}", token if same_line else end)
    wanted = "a statement" if accepts("'if'") else "a type" if accepts("TYPE_NAME") else "a name"
    return TranslationError(
        f"expected {wanted} {found}" if accepts("NAME") or accepts("TYPE_NAME") else f"invalid syntax {found}", token
    )


def _unknown_number(terminals: list[tuple[str, Token]], at: int) -> TranslationError | None:
    """The error, if it lies just after a type that needs a header or another spelling."""
    for near in range(max(at - 4, 1), min(at + 1, len(terminals) - 1)):
        (before, previous), (kind, word), (after, _) = terminals[near - 1 : near + 2]
        if kind == "NAME" and word.text == "complex" and previous.text in ("float", "double") and after != "'='":
            return TranslationError("'complex' needs #include <complex.h>; without that, write _Complex", word)
        is_first = all(token.text != word.text for _, token in terminals[:near]) if word.text in NUMBER_HINTS else False
        if kind == "NAME" and is_first and before not in ("TYPE_WORD", "TYPE_NAME", "'*'"):
            return TranslationError(f"unknown type '{word.text}'{NUMBER_HINTS[word.text]}", word)
    return None


def _cplusplus(terminals: list[tuple[str, Token]], at: int) -> tuple[str, Token] | None:
    """The construct of C++ that the tokens around an error suggest, and where it is."""
    for kind, word in (terminals[at], terminals[at - 1]):
        if kind == "NAME" and word.text in _CPLUSPLUS:
            return _CPLUSPLUS[word.text], word

    def spelt(start: int, end: int) -> str:
        return " ".join(token.text for _, token in terminals[max(start, 0) : end])

    depth, opening = 0, at
    while opening > 0 and depth >= 0:
        opening -= 1
        depth += (terminals[opening][0] == "'}'") - (terminals[opening][0] == "'{'")
    # `^` marks the error, and the text before `|` is what leads to the innermost open brace.
    around = f"{spelt(opening - 3, opening)} | {spelt(at - 4, at)} ^ {spelt(at, at + 4)}"
    return next(((name, terminals[at][1]) for pattern, name in _SHAPES if re.search(pattern, around)), None)


def _stray(text: str) -> str:
    if text[0] in ("'", '"'):
        return f"this {text[0]} is never closed"
    if text == "...":
        return "functions with a variable number of arguments are not part of OKL"
    if text == "\x1b":
        return "stray escape character; was this text saved from a terminal, with its colours?"
    name = "" if text.isascii() else unicodedata.name(text, "")
    return f"stray {text!a} ({name.lower()}) in the program" if name else f"stray {text!a} in the program"


def _accepts(stack: list[int], terminal: str) -> bool:
    """Whether the parser would shift `terminal`. Its table alone overstates that, being LALR."""
    states, rules, _ = tables.load()
    while (action := states[stack[-1]].get(terminal)) is not None and action < 0:
        rule = rules[~action]
        del stack[len(stack) - rule.length :]
        stack.append(states[stack[-1]][rule.origin])
    return action is not None
