"""Breaks a long line of C at its loosest operators, and aligns the rest with the bracket that they are in."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

WIDTH = 110
_HANG = 4
_DEEPEST_ALIGNMENT = 48
"""The contents of a bracket that opens beyond this column start a line of their own."""
_NARROWEST = 24
"""Code with no more room than this stays on one line, however long."""
_TOKENS = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[()\[\]{}]|[;,] | (?:\|\||&&|[?:+-]) )""")
_BREAKS = (("; ",), (", ",), (" ? ", " : "), (" || ",), (" && ",), (" + ", " - "))
"""Loosest first."""
_ONE_TO_A_LINE = frozenset({"; ", " ? ", " : ", " || ", " && "})


@dataclass
class _Bracketed:
    opening: str
    parts: list[str | _Bracketed] = field(default_factory=list)
    closing: str = ""

    def __str__(self) -> str:
        return self.opening + _flat(self.parts) + self.closing


def broken(text: str, indent: int) -> str:
    """A statement or a header that starts at column `indent`. Lines after the first have their indentation."""
    if indent + len(text) <= WIDTH or text.startswith("#") or "\n" in text:
        return text
    tokens = [token for token in _TOKENS.split(text) if token]
    if any("//" in token for token in tokens if token[0] != '"'):
        return text
    return _laid_out(_nested(tokens), indent, indent + _HANG, indent, 0)


def _nested(tokens: list[str]) -> list[str | _Bracketed]:
    stack = [_Bracketed("")]
    for token in tokens:
        if token in ("(", "[", "{"):
            stack[-1].parts.append(inner := _Bracketed(token))
            stack.append(inner)
        elif token in (")", "]", "}") and len(stack) > 1:
            stack.pop().closing = token
        else:
            stack[-1].parts.append(token)
    return stack[0].parts


def _flat(parts: list[str | _Bracketed]) -> str:
    """It does not recurse, since brackets may nest deeper than Windows's stack allows."""
    pieces, pending = [], parts[::-1]
    while pending:
        if isinstance(part := pending.pop(), str):
            pieces.append(part)
        else:
            pending += (part.closing, *reversed(part.parts), part.opening)
    return "".join(pieces)


def _end(text: str, column: int) -> int:
    """The column after some text that starts at `column`."""
    _, newline, last = text.rpartition("\n")
    return len(last) if newline else column + len(last)


def _laid_out(parts: list[str | _Bracketed], column: int, margin: int, indent: int, trailing: int) -> str:
    """`parts` start at `column` of a line with `indent`, go on at `margin`, and have `trailing` characters after."""
    text = _flat(parts)
    if column + len(text) + trailing <= WIDTH or margin > WIDTH - _NARROWEST:
        return text
    for operators in _BREAKS:
        if any(part in operators for part in parts):
            return _operands(parts, operators, column, margin, indent, trailing)
    brackets = [at for at, part in enumerate(parts) if isinstance(part, _Bracketed) and part.parts]
    if not brackets:
        return text
    at = max(brackets, key=lambda at: len(str(parts[at])))
    longest = parts[at]
    assert isinstance(longest, _Bracketed)
    before, after = _flat(parts[:at]) + longest.opening, longest.closing + _flat(parts[at + 1 :])
    column += len(before)
    if column > max(_DEEPEST_ALIGNMENT, margin + 2 * _HANG):
        column = indent = indent + _HANG
        before += "\n" + " " * column
    return before + _laid_out(longest.parts, column, column, max(indent, margin - _HANG), trailing + len(after)) + after


def _operands(
    parts: list[str | _Bracketed], operators: tuple[str, ...], column: int, margin: int, indent: int, trailing: int
) -> str:
    """Break after operators: after each if it is a logical one, and otherwise only where a line is full."""
    operands: list[list[str | _Bracketed]] = [[]]
    for part in parts:
        if isinstance(part, str) and part in operators:
            operands[-1].append(part.rstrip())
            operands.append([])
        else:
            operands[-1].append(part)
    pieces: list[str] = []
    for operand in operands:
        after = trailing if operand is operands[-1] else 0
        if pieces and (operators[0] in _ONE_TO_A_LINE or column + 1 + len(_flat(operand)) + after > WIDTH):
            pieces.append("\n" + " " * margin)
            column = indent = margin
        elif pieces:
            pieces.append(" ")
            column += 1
        pieces.append(_laid_out(operand, column, margin + _HANG, indent, after))
        column = _end(pieces[-1], column)
    return "".join(pieces)
