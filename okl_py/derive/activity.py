"""Finds which variables are *active*: those that may hold a value which depends on an input that matters.

A variable is active everywhere or nowhere. Each real array that the kernel writes is active, since it has a derivative
whatever it gets. Whatever would lose a derivative without a sign of it, such as a union, is refused here.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from okl_py.derive import forms, rules
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Compound, Pointer, Record, Type, innermost

_TAKES_BITS = re.compile(r"^as_|^__(float|double)_as_|^__double2(hi|lo)int$")
"""The backends' own functions that give the bits of a real, which may come back as a real through an integer."""


class Activity:
    def __init__(self, body: n.Body, inputs: Iterable[n.Symbol]) -> None:
        self.active = set(inputs)
        flows: dict[n.Symbol, set[n.Symbol]] = {}
        for target, source in _flows(body):
            for place in sources_of(source):
                flows.setdefault(forms.root(place), set()).add(forms.root(target))
        pending = list(self.active)
        while pending:
            reached = flows.get(pending.pop(), set()) - self.active
            self.active |= reached
            pending += reached

    def check(self, body: n.Body) -> None:
        for statement in walk.statements(body):
            self._check(statement)

    def is_active(self, place: n.Expr) -> bool:
        """Whether a place has a derivative. The integers of an active struct have none."""
        return place.type.is_float and forms.root(place) in self.active

    def varies(self, expr: n.Expr) -> bool:
        return any(forms.root(place) in self.active for place in sources_of(expr))

    def _check(self, statement: n.Stmt) -> None:
        store = forms.as_store(statement)
        for place in (*([store.target] if store else ()), *forms.places_in(*forms.operands_of(statement))):
            if forms.root(place) in self.active:
                _check_access(place)
        for node in walk.walk(*forms.operands_of(statement)):
            if isinstance(node, n.Foreign) and _TAKES_BITS.search(node.name) and any(map(self.varies, node.arguments)):
                forms.refuse(f"'{node.name}' hands on a real number as bits", node.span)
        if isinstance(statement, n.Declare) and statement.symbol in self.active:
            check_type(statement.symbol)
        if isinstance(statement, n.Atomic) and self.is_active(statement.target):
            if statement.result:
                forms.refuse(
                    "the value that this update hands back depends on the order of the iterations", statement.span
                )
            if statement.op in ("*", "/"):
                forms.refuse("a product over iterations has no derivative here; add up logarithms", statement.span)
            if statement.op in ("+", "-") or is_claim(statement) or rules.is_value_alone(statement.operand):
                return
            reason = "the result of this update depends on the order of the iterations"
            if statement.op != "==":
                reason = f"its loop also uses '{forms.root(statement.target).name}' in another way; use a second array"
            forms.refuse(reason, statement.span)


def is_claim(statement: n.Stmt) -> bool:
    """Whether a statement is `if (x == e) x = e`, which changes no value but gives `x` the derivative of `e`."""
    expected = statement.expected if isinstance(statement, n.Atomic) and not statement.result else None
    return isinstance(statement, n.Atomic) and expected is not None and updates.same(expected, statement.operand)


def sources_of(expr: n.Expr) -> Iterator[n.Expr]:
    """The places from which a change may reach the value of an expression."""
    pending = [expr]
    while pending:
        part = pending.pop()
        if not forms.is_place(part):
            pending += rules.carriers(part)
        elif forms.holds_reals(part.type):
            yield part


def _flows(body: n.Body) -> Iterator[tuple[n.Expr, n.Expr]]:
    for statement in walk.statements(body):
        pairs = []
        if isinstance(statement, n.Declare) and statement.init:
            pairs.append((build.variable(statement.symbol), statement.init))
        elif store := forms.as_store(statement):
            pairs.append((store.target, store.source))
        if isinstance(statement, n.Atomic) and statement.result:
            pairs.append((statement.result, statement.target))
        yield from (pair for pair in pairs if forms.holds_reals(pair[0].type))


def check_type(symbol: n.Symbol) -> None:
    """An active variable holds its reals as plain `float` and `double`."""
    for type in _types_in(symbol.type.target if isinstance(symbol.type, Pointer) else symbol.type):
        if isinstance(type, Compound):
            forms.refuse(f"'{symbol.name}' holds '{type}', and only float and double have derivatives", symbol.span)
        if isinstance(type, Pointer):
            forms.refuse(f"'{symbol.name}' holds pointers", symbol.span)
        if isinstance(type, Record) and type.keyword == "union" and forms.holds_reals(type):
            forms.refuse(f"'{symbol.name}' has a union, which may hand on a real number as bits", symbol.span)


def _types_in(type: Type) -> list[Type]:
    type = innermost(type)
    fields = type.fields if isinstance(type, Record) else ()
    return [type, *(inner for field in fields for inner in _types_in(field.type))]


def _check_access(place: n.Expr) -> None:
    """A cast of a pointer may regroup numbers, as from `float` to `float4`, but not read them as another type."""
    own = forms.numbers_in(forms.root(place).type)
    while not isinstance(place, n.Variable):
        if isinstance(place, n.Cast) and (len(own) != 1 or forms.numbers_in(place.type) != own):
            forms.refuse(f"this reads the bits of '{forms.root(place).name}' as another type", place.span)
        place = walk.children(place)[0]
