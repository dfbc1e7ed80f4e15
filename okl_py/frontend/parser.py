"""Runs Lark's LALR tables over our tokens.

Lark's own driver classifies a lookahead once, before the reductions that may declare or hide a
typedef. This one asks again after each, and does no work for rules that only pass a child up.
"""

from __future__ import annotations

from typing import Any

from okl_py import limits
from okl_py.diagnostics import NOWHERE, Span, TranslationError, warn
from okl_py.frontend import tables
from okl_py.frontend.lexer import Token
from okl_py.frontend.slips import Terminals, slips
from okl_py.frontend.syntax import Syntax
from okl_py.frontend.syntax_errors import unexpected
from okl_py.frontend.terminals import classify
from okl_py.frontend.typenames import ON_REDUCE, TypeNames


def parse(tokens: list[Token], start: str = "unit") -> Any:
    """The `Syntax` of a start rule, or the `Token` if an expression is no more than that."""
    terminals = classify(tokens)
    last = tokens[-1] if tokens else Token("end", "", NOWHERE.source, 0, False)
    terminals.append((tables.END, last))
    try:
        return _run(terminals, start)
    except TranslationError:
        if not (ignored := slips(terminals)):
            raise
    syntax = _run([pair for at, pair in enumerate(terminals) if at not in ignored], start)
    for at, message in sorted(ignored.items()):
        warn(message, terminals[at][1])
    return syntax


def _run(terminals: Terminals, start: str) -> Any:
    states, rules, entries = tables.load()
    state, accepting = entries[start]
    type_names = TypeNames()
    candidates, goto = type_names.candidates, tables.goto
    stack: list[int] = [state]
    values: list[Any] = []

    for at, (terminal, token) in enumerate(terminals):
        # A word that may be a type has no fixed terminal: each state reads it anew.
        fixed = None if terminal == "TYPE_WORD" or (terminal == "NAME" and token.text in candidates) else terminal
        while True:
            actions = states[state]
            action = actions.get(fixed or _reading(terminals, at, actions, type_names))
            if action is None:
                if state == accepting and terminal == tables.END:
                    return values[0]
                raise unexpected(terminals, at, stack)
            if action >= 0:
                break
            origin, length, name, kept, plain = rules[~action]
            if kept is None:
                state = stack[-1] = goto(stack[-2], origin, fixed)
                continue
            base = len(values) - length
            parts = values[base:]
            del values[base:], stack[base + 1 :]
            value: Any = parts if plain else _children(parts, kept)
            if name:
                first = parts[0] if parts else token
                value = Syntax(name, value, first if first.__class__ is Token else _start_of(first, token))
                if name in ON_REDUCE:
                    ON_REDUCE[name](type_names, value)
                    if terminal == "NAME" and token.text in candidates:
                        fixed = None
            elif origin[0] != "_":
                value = value[0]
            state = goto(stack[-1], origin, fixed)
            stack.append(state)
            values.append(value)
        state = action
        stack.append(state)
        values.append(token)
        if len(stack) > limits.NESTING:
            raise TranslationError(
                f"brackets or statements nest deeper than the limit of {limits.NESTING:,} open symbols", token
            )
    raise AssertionError("the end of the input is never shifted")


def _children(parts: list[Any], kept: list[int]) -> Any:
    children: list[Any] = []
    for position in kept:
        part = parts[position] if position >= 0 else None
        if part.__class__ is not list:
            children.append(part)
        elif children:
            children += part
        else:
            children = part  # Reused, so that a left-recursive list grows in linear time.
    return children


def _start_of(first: Any, lookahead: Token) -> Span:
    while first.__class__ is list:
        first = first[0] if first else lookahead
    return first.span if first.__class__ is Syntax else first or lookahead


def _reading(terminals: Terminals, at: int, actions: dict[str, int], type_names: TypeNames) -> str:
    """The terminal for a word that may be a type, a functional cast or an ordinary name."""
    terminal, token = terminals[at]
    if terminal == "NAME" and not type_names.is_type(token.text):
        return terminal
    readings = ["TYPE_NAME", "NAME"] if terminal == "NAME" else [terminal]
    if terminals[at + 1][0] in ("'('", "'{'"):
        readings.insert(1 if _opens_declarator(terminals, at + 1) else 0, "CAST_TYPE")
    elif terminals[at + 1][0] == "':'" and terminal == "NAME":
        readings.reverse()
    for reading in readings:
        if reading in actions:
            return reading
    return terminal


def _opens_declarator(terminals: Terminals, at: int) -> bool:
    """Tell the parenthesis of `int (*p)[3]`, `int (x) = 1` or `(int (*))` from that of `int(*p)`."""
    starts_statement = terminals[at - 2][0] in ("';'", "'{'", "'}'")
    end = at + 1
    while terminals[end][0] in ("'('", "'*'", "'&'", "QUALIFIER", "DECLARATION_ATTRIBUTE"):
        end += 1
    prefix = [terminal for terminal, _ in terminals[at + 1 : end]]
    if "'*'" in prefix and (starts_statement or terminals[end][0] in ("')'", "'['")):  # A type's `*` has no operand.
        return True
    end += terminals[end][0] == "NAME"
    return "'('" not in prefix and terminals[end][0] == "')'" and terminals[end + 1][0] in ("'['", "'('", "'='")
