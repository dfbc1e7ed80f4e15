"""Prepares an `@inner` loop to be cut at its barriers, so that only blocks, `if` and loops without jumps hold those.

No jump may pass a cut, so `break`, `continue` and `switch` become flags and branches:

    for (k = 0; k < n; ++k) {                bool going = true;
      if (done) break;                       for (k = 0; going && k < n;) {
      @barrier;                                if (done) going = false;
    }                                          if (going) { @barrier; }
                                               if (going) ++k;
                                             }

Other positions will run between the segments of a position. So each position gets its own copy of the scratch variables
that it borrows from outside the loop, and parts of the loop's header that the body may change are saved before it.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby

from okl_py.analysis.points_to import Frame
from okl_py.analysis.scratch import scratch_writes
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import assignments, initialisation
from okl_py.tree.types import BOOL, Array, Pointer, Record

Exits = dict[type[n.Stmt], list[n.Expr]]
"""The flags to clear in the place of a `break`, and in the place of a `continue`."""


class Inseparable(Exception):
    """An `@inner` loop cannot be cut at its barriers, because of `statement`."""

    def __init__(self, statement: n.Stmt) -> None:
        self.statement = statement


def self_contained(frame: Frame, statement: n.Stmt) -> n.Body:
    """The statement with a saved header and its own scratch variables for each `@inner` loop that holds a barrier."""
    if not walk.holds_barrier(statement):
        return (statement,)
    new = walk.map_bodies(statement, lambda body: walk.flat_map(body, lambda inner: self_contained(frame, inner)))
    if not isinstance(statement, n.ParallelLoop) or not isinstance(new, n.ParallelLoop):
        return (new,)
    written = {access.cell for access in frame.within([statement]) if access.writes}
    setup: list[n.Stmt] = []

    def saved(part: n.Expr) -> n.Expr:
        if not any(cell.may_alias(access.cell) for access in frame.accesses(part) for cell in written):
            return part
        declaration, use = build.define(f"{statement.iterator.name}_range", part)
        setup.append(declaration)
        return use

    new = _with_own_scratch(frame, statement, walk.map_expressions(new, saved))
    return *setup, new


def _with_own_scratch(frame: Frame, original: n.ParallelLoop, loop: n.ParallelLoop) -> n.ParallelLoop:
    """`loop` with a local copy of each outer variable that it writes. `original` is that loop as `frame` knows it."""
    copies = {symbol: replace(symbol) for symbol in scratch_writes(frame, original)}
    outside = map(build.variable, walk.symbols_in(original).keys() - walk.declared_in([original]) - copies.keys())
    if any(cell.symbol in copies for use in outside if isinstance(use.type, Pointer) for cell, _ in frame.targets(use)):
        raise Inseparable(loop)
    start: list[n.Stmt] = []
    for symbol, copy in copies.items():
        start.append(n.Declare(symbol.span, copy))
        if isinstance(symbol.type, Array | Record):  # It may write some parts, and read the others.
            start += assignments(build.variable(copy), build.variable(symbol))
    uses = {symbol: build.variable(copy) for symbol, copy in copies.items()}
    return replace(loop, body=(*start, *walk.rewrite_body(loop.body, walk.substituting(uses)))) if copies else loop


def without_jumps(statement: n.Stmt) -> n.Body:
    """The statement with flags for the jumps of each loop and switch that holds a barrier."""
    if not walk.holds_barrier(statement):
        return (statement,)
    for inner in walk.statements([statement]):
        if isinstance(inner, n.Goto):
            raise Inseparable(inner)
    if isinstance(statement, n.Switch):
        statement = _as_branches(statement)
    elif isinstance(statement, n.Loop | n.ParallelLoop):
        statement = _as_plain_loop(statement)
    return (walk.map_bodies(statement, lambda body: walk.flat_map(body, without_jumps)),)


def _flag(name: str, at: n.Stmt) -> tuple[n.Stmt, n.Expr]:
    """The declaration of a flag that starts true, and a use of it."""
    symbol = n.Symbol(name, BOOL)
    return n.Declare(at.span, symbol, build.ONE), build.variable(symbol, at.span)


def _as_plain_loop(loop: n.Loop | n.ParallelLoop) -> n.Stmt:
    """The flag `going` stays true until a `break`, and `running` until either jump ends the current iteration."""
    breaks, continues = (walk.jumps_out(loop.body, kind) for kind in (n.Break, n.Continue))
    if not (breaks or continues):
        return loop
    start_loop, going = _flag("going", loop)
    start_iteration, running = _flag("running", loop)
    if continues:
        body = start_iteration, *_guarded(loop.body, running, {n.Break: [going, running], n.Continue: [running]})
    else:
        body = _guarded(loop.body, going, {n.Break: [going]})
    if not breaks or isinstance(loop, n.ParallelLoop):
        return replace(loop, body=body)
    step = build.when(going, (n.Evaluate(loop.span, loop.step),), loop.span) if loop.step else ()
    condition = build.binary("&&", going, loop.condition) if loop.condition else going
    plain = replace(loop, init=(), condition=condition, step=None, body=(*body, *step))
    return n.Block(loop.span, (start_loop, *loop.init, plain))


def _guarded(body: n.Body, running: n.Expr, exits: Exits) -> n.Body:
    """The body with each jump replaced as `exits` says, and the statements after a jump guarded by `running`."""
    for at, statement in enumerate(body):
        if not any(walk.jumps_out([statement], kind) for kind in exits):  # type: ignore[arg-type]
            continue
        if isinstance(statement, n.Break | n.Continue):
            return *body[:at], *(build.assign(flag, build.ZERO) for flag in exits[type(statement)])
        if isinstance(statement, n.Switch):
            statement = _as_branches(statement)
        statement = walk.map_bodies(statement, lambda inner: _guarded(inner, running, exits))
        rest = _guarded(body[at + 1 :], running, exits)
        return *body[:at], statement, *(build.when(running, rest, statement.span) if rest else ())
    return body


def _as_branches(switch: n.Switch) -> n.Stmt:
    """Each run of statements after a label runs if the switch enters at that label or an earlier one."""
    cases = walk.cases_in(switch.body)
    if not set(cases) <= set(switch.body):
        raise Inseparable(switch)
    keep_subject, subject = build.define("subject", build.unary("+", switch.subject))
    entry = build.literal(next((at for at, case in enumerate(cases) if case.value is None), len(cases)))
    for at, case in enumerate(cases):
        if case.value is not None:
            matches = build.binary("==", subject, build.literal(case.value, subject.type))
            entry = build.conditional(matches, build.literal(at), entry)
    keep_entry, entry = build.define("entry", entry)
    start, inside = _flag("inside", switch)
    result = [keep_subject, keep_entry, start]
    result += [replace(s, init=None) for s in switch.body if isinstance(s, n.Declare)]  # Later runs see them too.
    labels = -1
    for is_label, group in groupby(switch.body, key=lambda statement: isinstance(statement, n.Case)):
        run = tuple(group)
        if is_label:
            labels += len(run)
        elif labels >= 0:
            run = walk.flat_map(run, lambda s: initialisation(s) if isinstance(s, n.Declare) else (s,))
            is_reached = build.binary("&&", inside, build.binary("<=", entry, build.literal(labels)))
            result += build.when(is_reached, _guarded(run, inside, {n.Break: [inside]}), switch.span)
    return n.Block(switch.span, tuple(result))
