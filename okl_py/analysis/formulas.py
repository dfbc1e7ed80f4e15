"""A formula is an expression that reads no memory and has one value wherever its variables are in scope.

So any thread can work it out again, and the host can if it has only the host's variables.
"""

from __future__ import annotations

from itertools import count

from okl_py.analysis.facts import Facts
from okl_py.analysis.linear import Linear
from okl_py.diagnostics import Declined
from okl_py.tree import build, places, ranges, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, Pointer, Scalar

_MOST_SUBSTITUTIONS = 200


def resolved(facts: Facts, expr: n.Expr) -> n.Expr:
    """An expression in which each local constant that reads no memory has given way to its definition.

    An array or a struct stays, but for those of its elements whose values are known. So does a variable after `&`.
    It raises `Declined` if the result would be very long, as it is where each definition uses the last one twice.
    """
    substitutions = count(1)

    def visit(node: n.Node) -> n.Node | None:
        if _points_at_variable(node) or (isinstance(node, n.Variable) and node.symbol in facts.host.symbols):
            return node
        if isinstance(node, n.Variable | n.Index | n.Member) and node.value is not None:
            return build.literal(node.value, node.type, node.span) if isinstance(node.type, Scalar) else None
        if not (isinstance(node, n.Variable) and isinstance(node.type, Scalar | Pointer)):
            return None
        init = facts.definitions.value_of(node.symbol)
        if init is None or not is_formula(facts, init) or node.symbol in walk.symbols_in(init):
            return None
        if next(substitutions) > _MOST_SUBSTITUTIONS:
            raise Declined(f"the expression at {expr.span.position} is built from too many definitions")
        return build.converted(walk.rewrite(init, visit), node.type)

    return walk.rewrite(expr, visit)


def is_formula(facts: Facts, expr: n.Expr) -> bool:
    if not updates.is_repeatable(expr) or any(map(_points_at_variable, walk.walk(expr))):
        return False
    symbols = walk.symbols_in(expr).keys() - facts.host.symbols
    is_steady = all(map(facts.definitions.is_steady, symbols))
    return is_steady and not any(access.cell.is_memory for access in facts.frame.accesses(expr))


def _points_at_variable(node: n.Node) -> bool:
    """Each copy of a variable has its own address, whereas `&a[i]` is only `a + i` if `a` is a pointer."""
    return isinstance(node, n.AddressOf) and places.of(node.operand).pointer is None


def for_the_host(facts: Facts, form: Linear) -> n.Expr | None:
    """A form as a `long` that the host can always evaluate, if it has only the host's variables."""
    if not form.depends_only_on(facts.host.symbols):
        return None
    value = facts.on_host(resolved(facts, form.expression()))
    return None if value is None or walk.may_trap(value) else value


def may_fail_on_host(expr: n.Expr) -> bool:
    """Whether the host may refuse a launch for evaluating an expression. It does so wherever C has no value."""
    parts = (node for node in walk.walk(expr) if isinstance(node, n.Expr) and node.value is None)
    return walk.may_trap(expr) or any(map(_may_have_no_value, parts))


def _may_have_no_value(expr: n.Expr) -> bool:
    type = expr.type
    if not (isinstance(type, Scalar) and type.is_integer) or type is BOOL:
        return False
    match expr:
        case n.Binary(op="<<" | ">>", right=count) if not ranges.within(ranges.of(count), (0, type.bits - 1)):
            return True
        case n.Binary(op="+" | "-" | "*" | "<<") if type.least < 0:
            exact = ranges.combine(expr.op, ranges.of(expr.left), ranges.of(expr.right))
            return not (exact and ranges.within(exact, ranges.of_type(type)))
        case n.Unary(op="-", operand=operand):
            return ranges.of(operand)[0] == type.least < 0
        case n.Cast(operand=operand):
            return operand.type.is_float
    return isinstance(expr, n.Builtin) and expr.name not in ("min", "max")


def without_unused(body: n.Body, facts: Facts) -> n.Body:
    """A body without those of its own definitions that nothing uses, and that do nothing."""
    kept: list[n.Stmt] = []
    used: set[n.Symbol] = set()
    for statement in reversed(body):
        match statement:
            case n.Declare(symbol=symbol, init=init) if symbol not in used and (not init or is_formula(facts, init)):
                continue
        kept.append(statement)
        used.update(walk.symbols_in(statement))
    return tuple(reversed(kept))


def range_tests(value: n.Expr, least: int, most: int) -> list[n.Expr]:
    """The tests that an integer is within some limits, less those that are known to hold."""
    low, high = ranges.of(value)
    above = [build.binary(">=", value, build.literal(least))] if low < least else []
    return above + ([build.binary("<=", value, build.literal(most))] if high > most else [])
