"""Removes the comparisons that the loops and guards around them have settled, such as a gather's tests for its edges.

    for (int i = 0; i < n; ++i; @tile(...))              for (int i = 0; i < n; ++i; @tile(...))
      if (i + 1 >= 0 && i + 1 < n) ...                     if (i + 1 < n) ...

A comparison goes only if nothing in the nest writes its variables, so that the bounds around it still hold.
"""

from __future__ import annotations

from okl_py.derive import forms, loops
from okl_py.derive.meeting import Meetings
from okl_py.tree import build, walk
from okl_py.tree import nodes as n

_OPPOSITES = {"<": ">=", ">=": "<"}


def without_implied_tests(body: n.Body) -> n.Body:
    def in_nest(nest: n.Loop) -> n.Body:
        meetings = Meetings(nest, body)

        def simplified(test: n.Expr, branch: n.Stmt) -> n.Expr:
            if isinstance(test, n.Unary) and test.op == "!":
                return _opposite(simplified(test.operand, branch))
            return build.all_of(*(each for each in build.conjuncts(test) if not meetings.is_implied(each, branch)))

        def visit(statement: n.Stmt) -> n.Body:
            new = walk.map_bodies(statement, lambda inner: walk.flat_map(inner, visit))
            if not isinstance(new, n.If):
                return (new,)
            return forms.branch(simplified(new.condition, statement), new.body, new.otherwise, new.span)

        return visit(nest)

    return loops.map_nests(body, in_nest)


def _opposite(test: n.Expr) -> n.Expr:
    if (
        isinstance(test, n.Binary)
        and test.op in _OPPOSITES
        and test.left.type.is_integer
        and test.right.type.is_integer
    ):
        return build.binary(_OPPOSITES[test.op], test.left, test.right)
    return forms.negation(test)
