"""What an atomic update computes, as ordinary expressions and statements."""

from __future__ import annotations

from okl_py.tree import build, intrinsics, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Scalar, Type, common

CHOICES = ("min", "max", "<", ">", "==")
"""The updates that either store their operand or leave the place alone."""


def is_compound(op: str) -> bool:
    """Whether C writes an update as `target op= operand`."""
    return bool(op) and op not in CHOICES


def updated(op: str, old: n.Expr, operand: n.Expr, expected: n.Expr | None = None) -> n.Expr:
    """The next value of a place. It may mention `old` and `operand` several times."""
    if op in ("min", "max"):
        assert isinstance(old.type, Scalar) and isinstance(operand.type, Scalar)
        type = common(old.type, operand.type)
        old, operand = build.converted(old, type), build.converted(operand, type)
        if type.is_integer:
            return build.builtin(op, type, old, operand)
        # Backends differ in which of two zeros their `fmin` and `fmax` give. An update keeps the old one.
        beats = build.binary("<" if op == "min" else ">", operand, old)
        return build.conditional(build.any_of(beats, build.binary("!=", old, old)), operand, old)
    if op in CHOICES:
        test = build.binary(op, old, expected) if expected else build.binary(op, operand, old)
        return build.conditional(test, build.converted(operand, old.type), old)
    return build.binary(op, old, operand) if op else operand


def plain(update: n.Atomic, pointer: Type | None = None) -> n.Stmt:
    """The update for a place that nothing else touches meanwhile. `pointer` is the type of its address."""
    op, target, operand, result = update.op, update.target, update.operand, update.result
    body: n.Body = ()
    if (result or op in CHOICES) and not is_repeatable(target):
        declaration, address = build.define("place", build.address_of(target), pointer)
        body, target = (declaration,), build.dereference(address)
    if op in CHOICES:
        setup, operand = build.named("operand", operand)
        body += setup
    if result:
        body += (build.assign(result, target),)
    if op in CHOICES:
        op, operand = "", updated(op, target, operand, update.expected)
    body += (n.Evaluate(update.span, n.Assign(update.span, target.type, None, op, target, operand)),)
    return body[0] if len(body) == 1 else n.Block(update.span, body)


def is_repeatable(expr: n.Expr) -> bool:
    """Whether evaluating an expression surely does nothing but give a value."""
    return not any(
        isinstance(node, n.Assign | n.Increment | n.Call | n.Foreign)
        or (isinstance(node, n.Builtin) and not intrinsics.of(node).is_pure)
        for node in walk.walk(expr)
    )


def same(a: n.Expr, b: n.Expr) -> bool:
    """Whether two expressions are written alike, and assign nothing."""
    return spelling(a) == spelling(b)


def spelling(expr: n.Expr) -> object:
    """A key that is equal for expressions that are written alike, and assign nothing. `*p` is like `p[0]`."""
    expr = _as_subscript(expr)
    if expr.value is not None and not isinstance(expr, n.Variable | n.Index):
        return expr.value, expr.type.is_integer
    if isinstance(expr, n.Assign | n.Increment):
        return object()
    details = [getattr(expr, name, None) for name in ("symbol", "op", "field", "function", "name", "data")]
    return expr.__class__, expr.type, *details, *map(spelling, walk.children(expr))


def _as_subscript(expr: n.Expr) -> n.Expr:
    return build.index(expr.pointer, build.ZERO) if isinstance(expr, n.Dereference) else expr


def why_irreducible(update: n.Atomic) -> str:
    """Why the operands of many such updates cannot be combined first, if they cannot."""
    type, operand = update.target.type, update.operand.type
    assert isinstance(type, Scalar)
    if update.result or update.op not in ("+", "-", "*", "&", "|", "^", "min", "max", "<", ">"):
        return "its result depends on the order of the iterations"
    if type.is_float:
        return ""
    is_exact = not isinstance(operand, Scalar) or common(type, operand) is type
    if operand.is_float or (update.op in CHOICES and not is_exact):
        return f"each step would convert from '{operand}' to '{type}'; cast the term"
    return ""


def is_ordered(update: n.Atomic) -> bool:
    """Whether it is a floating-point `@reduce`, whose terms must be combined in one order everywhere."""
    return update.reduces and update.target.type.is_float
