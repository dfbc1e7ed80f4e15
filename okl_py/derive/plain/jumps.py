"""Replaces `continue`, `break`, `return` and `switch` by branches, which can be run backwards.

    if (a) { x = 1; continue; }              if (a) x = 1;
    y = 2;                                   else y = 2;

Where a branch only sometimes jumps, the jump sets a flag, and the rest of the body tests that.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from okl_py.derive import forms
from okl_py.diagnostics import NOWHERE
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL

Jump = type[n.Break | n.Continue | n.Return]
_TRUE, _FALSE = (n.Literal(NOWHERE, BOOL, value, text) for value, text in ((1, "true"), (0, "false")))


def flag(name: str) -> tuple[n.Declare, n.Expr]:
    symbol = n.Symbol(name, BOOL)
    return n.Declare(NOWHERE, symbol, _FALSE), build.variable(symbol)


def raising(flag: n.Expr) -> n.Stmt:
    return build.assign(flag, _TRUE)


def without(kind: Jump, body: n.Body) -> n.Body:
    """The body with no jump of a kind to its end. It must have no such jump inside a loop or a block."""
    declaration, jumped = flag("skipped")
    result = _structured(body, kind, jumped)
    if declaration.symbol in forms.read_by(*result):
        return declaration, *result
    return walk.map_statements(result, lambda s: () if (t := forms.as_store(s)) and t.target is jumped else (s,))


def replacing(kind: type[n.Break | n.Continue], body: n.Body, replacement: n.Body) -> n.Body:
    """Replaces the jumps that belong to the loop around `body`."""
    jumps = set(walk.jumps_out(body, kind))
    return walk.map_statements(body, lambda s: replacement if s in jumps else (s,)) if jumps else body


def while_loop(loop: n.Loop, before_test: n.Body, advance: n.Body) -> n.Body:
    """Any loop as a `while` loop with no jumps. A flag says that it is over, unless its test alone does.

    `before_test` has the effects of the test, and `advance` those of the step.
    """
    assert loop.condition
    if not (loop.tests_first or before_test) and loop.condition.value == 0:
        return without(n.Continue, replacing(n.Break, loop.body, (n.Continue(loop.span),)))
    if loop.tests_first and not before_test and not walk.jumps_out(loop.body, n.Break):
        return (replace(loop, body=without(n.Continue, loop.body) + advance, pragmas=()),)
    declaration, done = flag("done")
    going_on = forms.negation(done)
    body = without(n.Continue, replacing(n.Break, loop.body, (raising(done), n.Continue(loop.span))))
    test = (*before_test, *forms.branch(forms.negation(loop.condition), (raising(done),)))
    first = forms.with_own_symbols(test) if loop.tests_first else ()
    return declaration, *first, n.Loop(loop.span, (), going_on, None, (*body, *forms.branch(going_on, advance + test)))


def _structured(body: n.Body, kind: Jump, jumped: n.Expr) -> n.Body:
    for at, statement in enumerate(body):
        if isinstance(statement, kind):
            return *body[:at], raising(jumped)
        if not (isinstance(statement, n.If) and _holds((statement,), kind)):
            continue
        first, second, rest = statement.body, statement.otherwise, body[at + 1 :]
        if _always(first, kind):
            second, rest = second + rest, ()
        elif _always(second, kind):
            first, rest = first + rest, ()
        first, second, rest = (_structured(part, kind, jumped) for part in (first, second, rest))
        guarded = forms.branch(forms.negation(jumped), rest)
        return *body[:at], n.If(statement.span, statement.condition, first, second), *guarded
    return body


def _holds(body: n.Body, kind: Jump) -> bool:
    return any(isinstance(s, kind) or (isinstance(s, n.If) and _holds(walk.substatements(s), kind)) for s in body)


def _always(body: n.Body, kind: Jump) -> bool:
    branches = (each for each in body if isinstance(each, n.If))
    return kind in map(type, body) or any(_always(s.body, kind) and _always(s.otherwise, kind) for s in branches)


def cases(switch: n.Switch, subject: n.Expr) -> Iterator[tuple[n.Expr | None, n.Body]]:
    """The test for each group of labels, and all the code that runs from there. The default is last, with no test."""
    for case in set(walk.cases_in(switch.body)) - set(switch.body):
        forms.refuse("a 'case' inside another statement is a jump into it", case.span)
    default, labels = None, list[int | None]()
    for at, statement in enumerate(switch.body):
        if isinstance(statement, n.Case):
            labels.append(statement.value)
            continue
        passed = [replace(each, init=None) for each in switch.body[:at] if isinstance(each, n.Declare)]
        code = (*passed, *(each for each in switch.body[at:] if not isinstance(each, n.Case)))
        if None in labels:
            default = code
        elif labels:
            yield _is_among(subject, labels), code
        labels = []
    if labels and None not in labels:
        yield _is_among(subject, labels), ()
    yield None, default or ()


def _is_among(subject: n.Expr, labels: list[int | None]) -> n.Expr:
    return build.any_of(*(build.binary("==", subject, build.literal(label or 0)) for label in labels))
