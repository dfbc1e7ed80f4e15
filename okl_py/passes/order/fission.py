"""Moves barriers out of `@inner` loops, by cutting each such loop in two at its barrier.

Every thread then reaches every barrier, however the loops are masked, and a CPU that runs the
loops one after another gives what the barrier promises.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Protocol

from okl_py.analysis.points_to import Frame
from okl_py.analysis.scratch import scratch_writes
from okl_py.diagnostics import TranslationError, warn
from okl_py.passes.compilation import Site
from okl_py.plan import LaunchPlan, Target, Variant
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import assignments, initialisation
from okl_py.tree.types import BOOL, VOID, Array, Pointer, Record


class Wrap(Protocol):
    """Puts statements inside the loops and branches around them. Positions that branch away run `missed`."""

    def __call__(self, piece: n.Body, missed: n.Body = (), /) -> n.Body: ...


class _Inseparable(Exception):
    def __init__(self, statement: n.Stmt) -> None:
        self.statement = statement


def _under(test: n.Expr, wrap: Wrap) -> Wrap:
    return lambda piece, missed=(): wrap((n.If(test.span, test, piece, missed),), missed)


def _roll_call(barrier: n.Barrier, present: bool) -> n.Body:
    """Tells an instrumented target whether this position would have reached a barrier."""
    return (n.Evaluate(barrier.span, build.builtin("roll_call", VOID, build.literal(int(present)))),)


def _per_position(declaration: n.Declare, axes: tuple[int, ...]) -> n.Stmt:
    return n.Declare(declaration.span, declaration.symbol, axes=axes)


def _nest_after_continue(body: n.Body) -> n.Body:
    """Turn `if (c) continue; rest` into `if (c) {} else { rest }`."""
    for at, statement in enumerate(body):
        if isinstance(statement, n.If) and statement.body and isinstance(statement.body[-1], n.Continue):
            rest = _nest_after_continue((*statement.otherwise, *body[at + 1 :]))
            return (*body[:at], replace(statement, body=statement.body[:-1], otherwise=rest))
    return body


def _with_own_scratch(frame: Frame, loop: n.ParallelLoop) -> n.ParallelLoop:
    """Give each iteration a copy of the outer variables that it uses as scratch, so that they survive a cut."""
    copies: dict[n.Symbol, n.Expr] = {}
    start: list[n.Stmt] = []
    for symbol in dict.fromkeys(cell.symbol for cell, _ in scratch_writes(frame, loop)):
        assert symbol is not None
        copy = replace(symbol)
        copies[symbol] = build.variable(copy)
        start.append(n.Declare(symbol.span, copy))
        if isinstance(symbol.type, Array | Record):  # It may write some parts, and read the others.
            start += assignments(copies[symbol], build.variable(symbol))
    outside = map(build.variable, walk.symbols_in(loop).keys() - walk.declared_in([loop]) - copies.keys())
    if any(cell.symbol in copies for use in outside if isinstance(use.type, Pointer) for cell, _ in frame.targets(use)):
        raise _Inseparable(loop)
    return replace(loop, body=(*start, *walk.rewrite_body(loop.body, walk.substituting(copies)))) if copies else loop


def hoist_barriers(site: Site) -> Variant:
    target = site.target

    def visit(statement: n.Stmt) -> n.Body:
        if not (isinstance(statement, n.ParallelLoop) and statement.level is n.Level.INNER):
            return (walk.map_bodies(statement, lambda body: tuple([new for old in body for new in visit(old)])),)
        if not walk.holds_barrier(statement):
            return (statement,)
        try:
            return (_Fission(site.facts.frame, statement, target.instrumented).run(),)
        except _Inseparable as obstacle:
            if target.instrumented and (stepped := _in_lockstep(site.facts.frame, statement)):
                return (stepped,)
            return (_left_in_place(statement, obstacle.statement, site.plan, target),)

    return site.with_body(*visit(site.loop))


def _in_lockstep(frame: Frame, loop: n.ParallelLoop) -> n.Stmt | None:
    """What a GPU does with a loop that is left in place: it has only the user's barriers, wherever they are."""
    (bare,) = walk.map_statements((loop,), lambda s: () if isinstance(s, n.Barrier) and s.reason else (s,))
    assert isinstance(bare, n.ParallelLoop)
    try:
        return _Fission(frame, bare, roll_calls=True, lockstep=True).run()
    except _Inseparable:
        return None


def _left_in_place(loop: n.ParallelLoop, obstacle: n.Stmt, plan: LaunchPlan, target: Target) -> n.Stmt:
    """Where a loop cannot be cut, a GPU can still obey the user's own barriers if no thread is masked."""
    notes = [("threads may part ways here", obstacle.span)]
    masked = any(not plan.is_filled_by(s) or s.limit for s in walk.parallel_loops([loop]) if walk.holds_barrier(s))

    def visit(statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.Barrier) and statement.reason:
            if target.threads:
                warn(f"nested @inner loops cannot be ordered here, although {statement.reason}", statement.span, notes)
            return ()
        if isinstance(statement, n.Barrier) and (masked or not target.threads):
            message = "not every iteration of the @inner loop is sure to reach this @barrier; end the loop before it"
            raise TranslationError(message, statement.span, notes)
        return (statement,)

    return walk.map_statements((loop,), visit)[0]


class _Fission:
    def __init__(self, frame: Frame, loop: n.ParallelLoop, roll_calls: bool, lockstep: bool = False) -> None:
        """`roll_calls` precede the user's barriers. `lockstep` cuts even loops whose trip count may vary."""
        self._frame = frame
        self._loop = loop
        self._roll_calls = roll_calls
        self._lockstep = lockstep
        self._varying = walk.declared_in([loop])
        """Variables that may differ between positions."""
        self._written = {access.cell for access in frame.within([loop]) if access.writes}
        for statement in walk.statements([loop]):
            if isinstance(statement, n.Goto):
                raise _Inseparable(statement)

    def run(self) -> n.Stmt:
        return n.Block(self._loop.span, self.split((self._loop,), (), lambda piece, missed=(): piece))

    def split(self, body: n.Body, axes: tuple[int, ...], wrap: Wrap) -> n.Body:
        """Statements for the whole block, given those of one position and the loops to `wrap` them in."""
        result: list[n.Stmt] = []
        piece: list[n.Stmt] = []
        last = max((at for at, statement in enumerate(body) if walk.holds_barrier(statement)), default=-1)
        for at, statement in enumerate(body):
            if at <= last and walk.holds_barrier(statement):
                result += wrap(tuple(piece)) if piece else ()
                result += self._around_barrier(statement, axes, wrap)
                piece = []
            elif isinstance(statement, n.Declare) and at < last:
                if (
                    statement.init
                    and self._frame.definitions.value_of(statement.symbol)
                    and self._can_be_shared(statement.init)
                ):
                    self._varying.discard(statement.symbol)
                    result.append(statement)
                    continue
                result.append(_per_position(statement, axes))
                piece += initialisation(statement)
            else:
                piece.append(statement)
        return (*result, *(wrap(tuple(piece)) if piece else ()))

    def _around_barrier(self, statement: n.Stmt, axes: tuple[int, ...], wrap: Wrap) -> n.Body:
        match statement:
            case n.Barrier(reason="", scope="block") if self._roll_calls:
                return (*wrap(_roll_call(statement, True), _roll_call(statement, False)), statement)
            case n.Barrier():
                return (statement,)
            case n.Block():
                return (replace(statement, body=self.split(statement.body, axes, wrap)),)
            case n.ParallelLoop(level=n.Level.INNER, axis=int(axis)):
                statement = _with_own_scratch(
                    self._frame, replace(statement, body=_nest_after_continue(statement.body))
                )
                self._varying |= walk.declared_in(statement.body)
                self._forbid_continue(statement.body)
                header = walk.expressions(statement)
                if not any(a.cell in self._written for expr in header for a in self._frame.accesses(expr)):
                    inside = tuple(sorted((*axes, axis)))
                    return self.split(
                        statement.body, inside, lambda piece, missed=(): wrap((replace(statement, body=piece),), missed)
                    )
            case n.If() if self._uniform(statement.condition):
                return (walk.map_bodies(statement, lambda body: self.split(body, axes, wrap)),)
            case n.If():
                return self._divergent(statement, axes, wrap)
            case n.Loop() if self._uniform_loop(statement):
                self._forbid_continue(statement.body)
                return (replace(statement, body=self.split(statement.body, axes, wrap)),)
            case n.Loop() if self._lockstep and not walk.jumps_out(statement.body, n.Break):
                return self._divergent_loop(statement, axes, wrap)
        raise _Inseparable(statement)

    def _forbid_continue(self, body: n.Body) -> None:
        """`continue` can end only the last piece of an iteration."""
        last = max(at for at, statement in enumerate(body) if walk.holds_barrier(statement))
        for jump in walk.jumps_out(body[: last + 1], n.Continue):
            raise _Inseparable(jump)

    def _divergent(self, branch: n.If, axes: tuple[int, ...], wrap: Wrap) -> n.Body:
        """Each position remembers its way, and all of them pass the barriers of both branches."""
        flag = n.Symbol("taken", BOOL, span=branch.span)
        taken = build.variable(flag, branch.span)
        self._varying.add(flag)
        result = [n.Declare(branch.span, flag, axes=axes), *wrap((build.assign(taken, branch.condition),))]
        for test, body in ((taken, branch.body), (build.unary("!", taken, branch.span), branch.otherwise)):
            result += self.split(body, axes, _under(test, wrap))
        return (n.Block(branch.span, tuple(result)),)

    def _divergent_loop(self, loop: n.Loop, axes: tuple[int, ...], wrap: Wrap) -> n.Body:
        """The block goes round until its last position has left the loop."""
        self._forbid_continue(loop.body)
        own, any_ = (n.Symbol(name, BOOL) for name in ("looping", "any_looping"))
        looping, any_looping = build.variable(own, loop.span), build.variable(any_)
        inside = _under(looping, wrap)
        result: list[n.Stmt] = [n.Declare(loop.span, own, axes=axes), n.Declare(loop.span, any_, build.ZERO)]
        start: list[n.Stmt] = []
        for first in loop.init:
            if isinstance(first, n.Declare):
                result.append(_per_position(first, axes))
                start += initialisation(first)
            else:
                start.append(first)

        def test(condition: n.Expr | None) -> n.Body:
            return build.assign(looping, condition or build.ONE), build.assign(any_looping, looping, "|")

        result += wrap((*start, *test(loop.condition if loop.tests_first else None)))
        step = (n.Evaluate(loop.span, loop.step),) if loop.step else ()
        again = build.assign(any_looping, build.ZERO), *inside((*step, *test(loop.condition)))
        result.append(n.Loop(loop.span, (), any_looping, None, (*self.split(loop.body, axes, inside), *again)))
        return (n.Block(loop.span, tuple(result)),)

    def _uniform(self, node: n.Node, own: frozenset[n.Symbol] = frozenset()) -> bool:
        """Whether an expression has the same value at every position, and changes only `own` variables."""
        if any(isinstance(part, n.Foreign) for part in walk.walk(node)):
            return False
        accesses = [access for access in self._frame.accesses(node) if access.cell.symbol not in own]
        if any(a.writes or a.cell.is_memory or a.cell in self._written for a in accesses):
            return False
        symbols = walk.symbols_in(node).keys() - own
        return not any(symbol in self._varying or symbol.storage is n.Storage.EXCLUSIVE for symbol in symbols)

    def _can_be_shared(self, init: n.Expr) -> bool:
        """Whether to evaluate an initialiser once for the block, even if no position reaches it."""
        parts = [part for part in walk.walk_with_helpers(init) if isinstance(part, n.Binary) and part.op in "/%"]
        return self._uniform(init) and all(part.right.value is not None for part in parts)

    def _uniform_loop(self, loop: n.Loop) -> bool:
        counters = frozenset(walk.declared_in(loop.init))
        header = [*loop.init, *walk.expressions(loop)]
        if any(access.writes and access.cell.symbol in counters for access in self._frame.within(loop.body)):
            return False
        if walk.jumps_out(loop.body, n.Break) or not all(self._uniform(part, counters) for part in header):
            return False
        self._varying -= counters
        self._written -= {self._frame.cell(counter) for counter in counters}
        return True
