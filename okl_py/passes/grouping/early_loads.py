"""Gives each load from global memory a statement of its own, so that a group's members can all load before any waits.

    if (i < n) y[i] = exp(x[i]);

becomes

    const bool taken = i < n;
    const float x_value = taken ? x[i] : 0;
    if (taken) y[i] = exp(x_value);

That changes nothing for one member: it makes the same loads, under the same guards and before the same writes. But
interleave.py runs each statement for all members in turn. A backend's compiler could not do that by itself, since it
moves no load out of a branch, or ahead of a store that may alias it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile

from okl_py.analysis.facts import Facts
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, Record, Scalar, Space


class EarlyLoads:
    """Rewrites statements of the nest that `facts` describes."""

    def __init__(self, facts: Facts, differs: Callable[[n.Stmt], object] = lambda _: True) -> None:
        """`differs` says whether a branch may go different ways for the members. If not, its loads stay inside."""
        self._frame, self._differs = facts.frame, differs
        self.values: set[n.Symbol] = set()
        """The variables that loads now set."""
        self._movable: set[n.Symbol] = set()
        """The variables whose definitions do nothing but give a value."""

    def body(self, body: n.Body) -> n.Body:
        return walk.flat_map(body, self._statement)

    def _statement(self, statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.Loop):
            return (walk.with_body(statement, self.body(statement.body)),)
        if isinstance(statement, n.Switch):  # A jump to a case may not pass a definition.
            return (statement,)
        loads = self._sure_loads(statement)
        if isinstance(statement, n.Declare) and self._is_movable(statement):
            self._movable.add(statement.symbol)
            if statement.init in loads:
                self.values.add(statement.symbol)
                return (statement,)
        named = {load: build.define(f"{name}_value", load) for load, name in loads.items()}
        definitions = [definition for definition, _ in named.values()]
        self.values.update(definition.symbol for definition in definitions)
        self._movable.update(definition.symbol for definition in definitions)
        uses = walk.replacing({load: use for load, (_, use) in named.items()})
        new = walk.map_expressions(walk.map_bodies(statement, self.body), lambda expr: walk.rewrite(expr, uses))
        return *definitions, self._with_loads_ahead(new) if isinstance(new, n.If) and self._differs(statement) else new

    def _sure_loads(self, statement: n.Stmt) -> dict[n.Expr, str]:
        """The outermost global loads that a statement makes before it changes anything, each with its array's name."""
        match statement:
            case n.Evaluate(expr=n.Assign(target=target)) | n.Atomic(target=target):
                written: n.Expr | None = target
            case n.Declare(axes=None) | n.If():
                written = None
            case _:
                return {}
        accesses = self._frame.accesses(statement)
        if any(access.writes and access.at is not written for access in accesses):
            return {}
        read = {a.at: a.cell.name for a in accesses if a.cell.space is Space.GLOBAL and a.at is not written}
        loads, passed = dict[n.Expr, str](), walk.optional_parts(statement)
        for node in walk.walk(*walk.expressions(statement)):
            if isinstance(node, n.Index | n.Member | n.Dereference) and node in read and node not in passed:
                passed.update(walk.walk(node))
                is_plain = isinstance(node.type, Scalar | Record) and "volatile" not in build.qualifiers_of(node)
                if is_plain and not (isinstance(statement, n.Declare) and statement.symbol in walk.symbols_in(node)):
                    loads[node] = read[node]
        return loads

    def _is_movable(self, declaration: n.Declare) -> bool:
        init = declaration.init
        if init is None or isinstance(init, n.Braces) or declaration.axes is not None:
            return False
        is_plain = isinstance(declaration.symbol.type, Scalar | Record) and isinstance(init.type, Scalar | Record)
        return is_plain and not any(access.writes for access in self._frame.accesses(declaration))

    def _with_loads_ahead(self, branch: n.If) -> n.Stmt:
        """Takes the definitions that start a branch out of it, as far as the last load among them."""
        body = branch.body
        while len(body) == 1 and isinstance(body[0], n.Block):
            body = body[0].body
        leading = list(takewhile(self._may_leave_its_branch, body))
        ends = [at for at, each in enumerate(leading, 1) if isinstance(each, n.Declare) and each.symbol in self.values]
        if branch.otherwise or not ends:
            return branch
        decision, taken = build.define("taken", build.converted(branch.condition, BOOL))
        self._movable.add(decision.symbol)
        ahead = [_guarded(each, taken) for each in body[: ends[-1]]]
        return n.Block(branch.span, (decision, *ahead, n.If(branch.span, taken, body[ends[-1] :])))

    def _may_leave_its_branch(self, statement: n.Stmt) -> bool:
        return isinstance(statement, n.Declare) and statement.symbol in self._movable


def _guarded(definition: n.Stmt, taken: n.Expr) -> n.Stmt:
    """A definition that is evaluated only for a member that takes the branch, and is zero for the others."""
    assert isinstance(definition, n.Declare) and definition.init
    if definition.init.value is not None:
        return definition
    zero = build.zero(definition.init.type, definition.span)
    return replace(definition, init=build.conditional(walk.copy(taken), definition.init, zero))
