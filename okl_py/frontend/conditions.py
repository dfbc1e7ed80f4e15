"""The value of the expression after `#if`, in which every integer has 64 bits. As in OCCA, it may hold reals."""

from __future__ import annotations

import math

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
_INTEGER_OPERATORS = ("%", "&", "|", "^", "<<", ">>", "~")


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
    for token in tokens:
        if token.kind == "number" and literals.number(token, widest=True)[1].is_float:
            warn(f"C allows only integers in #{directive.text}; test a macro that is an integer instead", token)
            break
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
        return build.literal(*literals.number(syntax, widest=True))
    match syntax.rule, syntax.children:
        case "binary", [left, op, right] if op.text != ",":
            a, b = _checked(op, _evaluate(left), _evaluate(right))
            result = build.binary(op.text, a, b)
        case "prefix", [op, operand] if op.text in ("+", "-", "!", "~"):
            (a,) = _checked(op, _evaluate(operand))
            result = build.unary(op.text, a)
        case "conditional", [condition, then, otherwise]:
            result = build.conditional(_evaluate(condition), _evaluate(then), _evaluate(otherwise))
        case _:
            raise TranslationError("the preprocessor cannot evaluate this", syntax.span)
    return build.cast(result, LONG) if result.type is INT else result


def _checked(op: Token, *operands: Expr) -> tuple[Expr, ...]:
    """The operands, if the operator has a meaning for them."""
    if any(operand.type.is_float for operand in operands):
        if op.text in _INTEGER_OPERATORS:
            raise TranslationError(f"'{op.text}' does not apply to a real number", op)
        if op.text in ("==", "!=") and _are_equal_in_other_bits(*operands):
            message = (
                "these numbers are equal, but not to OCCA, which compares their bits; give both the same type and sign"
            )
            raise TranslationError(message, op)
    return operands


def _are_equal_in_other_bits(a: Expr, b: Expr) -> bool:
    """OCCA takes `1.0 == 1` and `-0.0 == 0.0` to be false. Either answer would be wrong for some program."""
    if a.value is None or b.value is None or a.value != b.value:
        return False
    return a.type is not b.type if a.value else math.copysign(1, a.value) != math.copysign(1, b.value)
