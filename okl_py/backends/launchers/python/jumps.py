"""Removes `goto` from host code, since Python has none.

A jump sets a variable to its label's number. While that is set, every statement is skipped and only
the branches and loops that hold the label are entered, in circles, until the label clears it.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from itertools import groupby

from okl_py.diagnostics import NOWHERE, TranslationError
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import initialisation
from okl_py.tree.types import INT


def without_jumps(body: n.Body) -> n.Body:
    statements = list(walk.statements(body))
    if not any(isinstance(statement, n.Goto) for statement in statements):
        return body
    jumps = _Jumps([statement.name for statement in statements if isinstance(statement, n.Label)])
    # Variables must keep their values while a jump goes round.
    variables = [replace(statement, init=None) for statement in statements if isinstance(statement, n.Declare)]
    circle = n.Loop(NOWHERE, (), build.variable(jumps.target), None, jumps.body(body), tests_first=False)
    return n.Declare(NOWHERE, jumps.target, build.ZERO), *variables, circle


def _is_jump(statement: n.Stmt) -> bool:
    return any(isinstance(inner, n.Goto | n.Label) for inner in walk.statements([statement]))


def _initialisation(statement: n.Stmt) -> n.Body:
    return initialisation(statement) if isinstance(statement, n.Declare) else (statement,)


class _Jumps:
    def __init__(self, labels: list[str]) -> None:
        self.target = n.Symbol("jump", INT)
        self._numbers = {label: build.literal(number) for number, label in enumerate(labels, 1)}
        self._jump = build.variable(self.target)
        self._running = build.unary("!", self._jump)

    def body(self, body: n.Body) -> n.Body:
        result: list[n.Stmt] = []
        for special, group in groupby(body, key=lambda s: isinstance(s, n.Case) or _is_jump(s)):
            if special:
                result += [new for old in group for new in self._statement(old)]
            else:
                result += build.when(self._running, walk.map_statements(tuple(group), _initialisation))
        return tuple(result)

    def _test(self, condition: n.Expr, body: n.Body) -> n.Expr:
        """`condition`, except during a jump: then whether its label is in `body`."""
        numbers = [self._numbers[s.name] for s in walk.statements(body) if isinstance(s, n.Label)]
        tests = [build.binary("==", self._jump, number) for number in numbers]
        return reduce(lambda a, b: build.binary("||", a, b), tests, build.binary("&&", self._running, condition))

    def _statement(self, statement: n.Stmt) -> n.Body:
        match statement:
            case n.Goto():
                return build.when(self._running, (build.assign(self._jump, self._numbers[statement.label]),))
            case n.Label():
                return build.when(self._test(build.ZERO, (statement,)), (build.assign(self._jump, build.ZERO),))
            case n.If():
                statement = replace(statement, condition=self._test(statement.condition, statement.body))
            case n.Switch():
                if any(isinstance(inner, n.Label) for inner in walk.statements(statement.body)):
                    raise TranslationError("in host code, a switch cannot hold the label of a goto", statement.span)
                return build.when(self._running, (walk.map_bodies(statement, self.body),))
            case n.Loop(step=step, body=body):
                step = step and build.conditional(self._jump, build.ZERO, build.binary(",", step, build.ZERO))
                condition = self._test(statement.condition or build.ONE, body)
                loop = replace(statement, init=(), condition=condition, step=step, body=self.body(body))
                return *self.body(statement.init), loop
        return (walk.map_bodies(statement, self.body),)
