"""Inserts a barrier wherever a hazard between the threads of a block cannot be ruled out."""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.hazards import Footprint, Footprints, conflict
from okl_py.diagnostics import Span
from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import loops, walk
from okl_py.tree import nodes as n

_NOTHING: Footprint = frozenset()


def insert_barriers(site: Site) -> Variant:
    nest, is_wanted = site.loop, site.options.add_barriers and (site.target.threads or site.target.instrumented)
    if not is_wanted or loops.attribute(nest, "nobarrier"):
        return site.variant
    footprints = Footprints(site.facts, nest, site.plan.extents)
    placer = _Placer(footprints, footprints.of_body(nest.body))
    return site.with_body(walk.with_body(nest, placer.body(nest.body, _NOTHING)[0]))


def _barrier(span: Span, pending: Footprint, reason: str) -> n.Stmt:
    return n.Barrier(span, "block", frozenset(touch.cell.space for touch in pending), reason)


def _count(body: n.Body) -> int:
    return sum(isinstance(statement, n.Barrier) for statement in walk.statements(body))


class _Placer:
    """Walks code that all threads run, keeping what has been touched since the last barrier."""

    def __init__(self, footprints: Footprints, everything: Footprint) -> None:
        self._footprints = footprints
        self._everything = everything
        self._at_jumps = _NOTHING
        self._at_switch = _NOTHING
        self._done: set[n.Stmt] = set()

    def body(self, body: n.Body, pending: Footprint) -> tuple[n.Body, Footprint]:
        result: list[n.Stmt] = []
        for statement in body:
            if isinstance(statement, n.Case | n.Label):
                pending |= self._at_switch if isinstance(statement, n.Case) else self._everything
            statements, pending = self._statement(statement, pending)
            result += statements
        return tuple(result), pending

    def _after(self, pending: Footprint, touched: Footprint, span: Span) -> tuple[n.Body, Footprint]:
        """The barrier, if any, that must precede some accesses, and what is still pending then."""
        reason = conflict(pending, touched)
        return ((_barrier(span, pending, reason),), _NOTHING) if reason else ((), pending)

    def _statement(self, statement: n.Stmt, pending: Footprint) -> tuple[n.Body, Footprint]:
        if isinstance(statement, n.Barrier):
            ordered = () if statement.scope == "warp" else statement.fences
            return (statement,), frozenset(touch for touch in pending if touch.cell.space not in ordered)
        if isinstance(statement, n.ParallelLoop) and statement.level is n.Level.INNER:
            touched = self._footprints.of_body((statement,))
            barrier, pending = self._after(pending, touched, statement.span)
            opted_out = loops.attribute(statement, "nobarrier")
            return (*barrier, self._within(statement)), pending if opted_out else pending | touched
        if isinstance(statement, n.Loop):
            return self._loop(statement, pending)
        own = self._footprints.of(statement)
        barrier, pending = self._after(pending, own, statement.span)
        pending |= own
        match statement:
            case n.Break() | n.Continue():
                self._at_jumps |= pending
            case n.If():
                then, after_then = self.body(statement.body, pending)
                otherwise, after_otherwise = self.body(statement.otherwise, pending)
                statement, pending = replace(statement, body=then, otherwise=otherwise), after_then | after_otherwise
            case n.Block() | n.Switch() | n.ParallelLoop():
                outer = self._at_switch
                self._at_switch = pending if isinstance(statement, n.Switch) else outer
                body, after = self.body(statement.body, pending)
                self._at_switch = outer
                skipped = _NOTHING if isinstance(statement, n.Block) else pending | self._at_jumps
                statement, pending = replace(statement, body=body), after | skipped
        return (*barrier, statement), pending

    def _within(self, loop: n.ParallelLoop) -> n.ParallelLoop:
        """Order the `@inner` loops that are nested in another, and the code between them."""
        if (
            loop in self._done
            or loops.attribute(loop, "nobarrier")
            or not any(map(walk.holds_parallel_loop, loop.body))
        ):
            return loop
        outer, self._at_jumps = self._at_jumps, _NOTHING
        loop = replace(loop, body=self.body(loop.body, _NOTHING)[0])
        self._at_jumps = outer
        self._done.add(loop)
        return loop

    def _loop(self, loop: n.Loop, pending: Footprint) -> tuple[n.Body, Footprint]:
        if not any(isinstance(s, n.ParallelLoop | n.Barrier | n.Label) for s in walk.statements(loop.body)):
            touched = self._footprints.of_body((loop,))
            barrier, pending = self._after(pending, touched, loop.span)
            return (*barrier, loop), pending | touched
        header = self._footprints.of(loop) | self._footprints.of_body(loop.init)
        outer, self._at_jumps = self._at_jumps, _NOTHING
        before, pending = self._after(pending, header, loop.span)

        body, at_end = self.body(loop.body, header)
        if reason := conflict(at_end | self._at_jumps, header):
            last = _barrier(loop.span, self._everything, reason)
            continues = set(walk.jumps_out(body, n.Continue))
            body = (*walk.map_statements(body, lambda s: (last, s) if s in continues else (s,)), last)
            at_end = _NOTHING
        if not loop.independent:
            body, at_end = self.body(body, header | at_end | self._at_jumps)
        # What precedes the loop needs one barrier before it, not one in every pass.
        if pending:
            steady = self._at_jumps
            entered, after = self.body(body, header | pending)
            if _count(entered) > _count(body):
                reason = conflict(pending, self._footprints.of_body(body)) or ""
                before, pending, self._at_jumps = (_barrier(loop.span, pending, reason),), _NOTHING, steady
            else:
                at_end |= after
        at_exit = at_end | header | self._at_jumps | (pending if loop.tests_first else _NOTHING)
        self._at_jumps = outer
        return (*before, replace(loop, body=body)), at_exit
