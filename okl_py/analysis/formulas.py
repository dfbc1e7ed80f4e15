"""A formula is an expression that reads no memory and has one value wherever its variables are in scope.

So any thread can work it out again, and the host can if it has only the host's variables.
"""

from __future__ import annotations

from okl_py.analysis.facts import Facts
from okl_py.analysis.linear import Linear
from okl_py.tree import build, ranges, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Scalar


def resolved(facts: Facts, expr: n.Expr) -> n.Expr:
    """An expression in which each local constant that reads no memory has given way to its definition."""

    def visit(node: n.Node) -> n.Node | None:
        if not isinstance(node, n.Variable) or node.symbol in facts.host.symbols:
            return None
        if node.value is not None and isinstance(node.type, Scalar):
            return build.literal(node.value, node.type, node.span)
        init = facts.definitions.value_of(node.symbol)
        if init is None or not is_formula(facts, init) or node.symbol in walk.symbols_in(init):
            return None
        return build.converted(walk.rewrite(init, visit), node.type)

    return walk.rewrite(expr, visit)


def is_formula(facts: Facts, expr: n.Expr) -> bool:
    if not updates.is_repeatable(expr) or any(isinstance(node, n.AddressOf) for node in walk.walk(expr)):
        return False
    symbols = walk.symbols_in(expr).keys() - facts.host.symbols
    is_steady = all(map(facts.definitions.is_steady, symbols))
    return is_steady and not any(access.cell.is_memory for access in facts.frame.accesses(expr))


def for_the_host(facts: Facts, form: Linear) -> n.Expr | None:
    """A form as a `long` that the host can always evaluate, if it has only the host's variables."""
    if not form.depends_only_on(facts.host.symbols):
        return None
    value = facts.on_host(resolved(facts, form.expression()))
    return None if value is None or walk.may_trap(value) else value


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
