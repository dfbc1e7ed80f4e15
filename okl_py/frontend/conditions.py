"""The value of the expression after `#if`, in which every integer has 64 bits."""

from __future__ import annotations

from okl_py import limits
from okl_py.diagnostics import TranslationError, warn
from okl_py.frontend import literals
from okl_py.frontend.lexer import Token
from okl_py.frontend.parser import parse
from okl_py.frontend.syntax import Syntax
from okl_py.tree import build
from okl_py.tree.nodes import Expr
from okl_py.tree.types import INT, LONG

_WITHOUT_MEANING = ("sizeof", "__has_include")


def holds(directive: Token, tokens: list[Token]) -> bool:
    """Evaluate a condition whose macros are expanded."""
    if not tokens:
        raise TranslationError(f"expected an expression after #{directive.text}", directive)
    if len(tokens) > 2 * limits.EXPRESSION_DEPTH:
        raise TranslationError(f"the condition has more than {limits.EXPRESSION_DEPTH:,} terms", directive)
    for token, following in zip(tokens, [*tokens[1:], directive], strict=True):
        if token.text in _WITHOUT_MEANING or (token.text.isidentifier() and following.text == "("):
            raise TranslationError(f"#{directive.text} cannot evaluate '{token.text}'", token)
    numbers = [t.respelt("number", str(int(t.text == "true"))) if t.text.isidentifier() else t for t in tokens]
    value = _evaluate(parse(_without_assignments(directive, numbers), "expression")).value
    if value is None:
        raise TranslationError("the condition divides by zero, overflows or shifts too far", tokens[0])
    return bool(value)


def _without_assignments(directive: Token, tokens: list[Token]) -> list[Token]:
    """OCCA takes `#if X=1`. Its `=` binds more loosely than any other operator, and gives its right side."""
    kept: list[Token] = []
    starts = [0]
    for token in tokens:
        if token.text == "=" and len(kept) > starts[-1]:
            warn(f"'=' in #{directive.text} gives its right side, whatever the left is; write '==' to compare", token)
            del kept[starts[-1] :]
            continue
        kept.append(token)
        if token.text == "(":
            starts.append(len(kept))
        elif token.text == ")" and len(starts) > 1:
            starts.pop()
    return kept


def _evaluate(syntax: Syntax | Token) -> Expr:
    if isinstance(syntax, Token):
        if syntax.kind == "character":
            return build.literal(literals.character(syntax), LONG)
        value, type = literals.number(syntax, widest=True)
        if type.is_float:
            raise TranslationError("the preprocessor computes with integers only", syntax)
        return build.literal(value, type)
    match syntax.rule, syntax.children:
        case "binary", [left, op, right] if op.text != ",":
            result = build.binary(op.text, _evaluate(left), _evaluate(right))
        case "prefix", [op, operand] if op.text in ("+", "-", "!", "~"):
            result = build.unary(op.text, _evaluate(operand))
        case "conditional", [condition, then, otherwise]:
            result = build.conditional(_evaluate(condition), _evaluate(then), _evaluate(otherwise))
        case _:
            raise TranslationError("the preprocessor cannot evaluate this", syntax.span)
    return build.cast(result, LONG) if result.type is INT else result
