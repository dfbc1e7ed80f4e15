"""Inserts a barrier wherever a hazard between the threads of a block cannot be ruled out.

    for (t ...; @inner) s[t] = a[t];              for (t ...; @inner) s[t] = a[t];
    for (t ...; @inner) b[t] = s[31 - t];         @barrier;
                                                  for (t ...; @inner) b[t] = s[31 - t];

One walk over the code that all threads run keeps the *pending* accesses, which are those made since the last barrier.
A statement that has a hazard with one of them gets a barrier before it.

The body of an ordinary loop is first walked as if nothing were pending. A second walk then *carries* through it the
accesses that arrive from before the loop or from its previous iteration. So nested loops need no fixed point.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.hazards import NOTHING, AccessSet, Hazards, joined, spaces_of
from okl_py.diagnostics import Span
from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Space


def insert_barriers(site: Site) -> Variant:
    """Users who turn barriers off answer for their own memory, but not for a variable that we made `@shared`."""
    if not (site.runs_threads or site.target.instrumented) or not loops.has_phases(site.loop):
        return site.variant
    if site.options.add_barriers and not loops.attribute(site.loop, "nobarrier"):
        hazards = Hazards.in_memory(site.facts, site.plan.extents)
        site = site.at(_with_barriers(site, hazards, obeys_nobarrier=True))
        if not any(loops.attribute(loop, "nobarrier") for loop in walk.parallel_loops([site.loop])):
            return site.variant
    made_shared = [site.facts.frame.cell(symbol) for symbol in walk.declared_in([site.loop]) if symbol.was_plain]
    return (
        _with_barriers(site, Hazards(site.facts, site.plan.extents, made_shared), obeys_nobarrier=False)
        if made_shared
        else site.variant
    )


def _with_barriers(site: Site, hazards: Hazards, obeys_nobarrier: bool) -> Variant:
    placer = _BarrierPlacer(hazards, site.loop, obeys_nobarrier)
    return site.with_body(walk.with_body(site.loop, placer.body(site.loop.body, NOTHING)[0]))


def _fences(pending: AccessSet) -> frozenset[Space]:
    """The kinds of memory that a barrier must fence to order some accesses."""
    return frozenset[Space]().union(*(spaces_of(use.cell) for use in pending))


def _barrier(span: Span, pending: AccessSet, reason: str) -> n.Stmt:
    return n.Barrier(span, "block", _fences(pending), reason)


def _still_pending(barrier: n.Barrier, pending: AccessSet) -> AccessSet:
    """The accesses that a barrier leaves unordered. A warp's barrier orders none for the block."""
    ordered = frozenset() if barrier.scope == "warp" else barrier.fences
    return {use: touches for use, touches in pending.items() if not spaces_of(use.cell) <= ordered}


def _is_inner_loop(statement: n.Stmt) -> bool:
    return isinstance(statement, n.ParallelLoop) and statement.level is n.Level.INNER


class _BarrierPlacer:
    """Its walks take the accesses that are pending before some code, and give the new code and those pending after."""

    def __init__(self, hazards: Hazards, nest: n.ParallelLoop, obeys_nobarrier: bool) -> None:
        self._hazards = hazards
        self._obeys_nobarrier = obeys_nobarrier
        self._nest = nest
        self._originals: dict[n.Stmt, n.Stmt] = {}
        """For each statement that has been given barriers, the original, which is the node that the analysis knows."""
        self._pending_at_jumps = NOTHING
        """The accesses that were pending at any `break` or `continue` of the current loop so far."""
        self._pending_at_switch = NOTHING
        """The accesses that were pending at the head of the current switch, and so are at each of its cases."""

    def body(self, body: n.Body, pending: AccessSet) -> tuple[n.Body, AccessSet]:
        result: list[n.Stmt] = []
        for statement in body:
            if isinstance(statement, n.Case | n.Label):
                landed = self._pending_at_switch if isinstance(statement, n.Case) else self._hazards.whole(self._nest)
                pending = joined(pending, landed)
            statements, pending = self._statement(statement, pending)
            result += statements
        return tuple(result), pending

    def _statement(self, statement: n.Stmt, pending: AccessSet) -> tuple[n.Body, AccessSet]:
        if isinstance(statement, n.Barrier):
            return (statement,), _still_pending(statement, pending)
        if isinstance(statement, n.Loop) and _has_inner_order(statement):
            return self._loop(statement, pending)
        is_whole = _is_inner_loop(statement) or isinstance(statement, n.Loop)
        touched = self._hazards.whole(statement) if is_whole else self._hazards.own(statement)
        barrier, pending = self._barrier_before(statement, pending, touched)
        if not self._has_nobarrier(statement):
            pending = joined(pending, touched)
        new = statement
        match statement:
            case n.ParallelLoop(level=n.Level.INNER):
                new = self._order_inner_loop(statement)
            case n.Break() | n.Continue():
                self._pending_at_jumps = joined(self._pending_at_jumps, pending)
            case n.If():
                then, after_then = self.body(statement.body, pending)
                otherwise, after_otherwise = self.body(statement.otherwise, pending)
                new, pending = replace(statement, body=then, otherwise=otherwise), joined(after_then, after_otherwise)
            case n.Block() | n.Switch() | n.ParallelLoop():
                outer = self._pending_at_switch
                self._pending_at_switch = pending if isinstance(statement, n.Switch) else outer
                body, after = self.body(statement.body, pending)
                self._pending_at_switch = outer
                new = walk.with_body(statement, body)
                pending = after if isinstance(statement, n.Block) else joined(after, pending, self._pending_at_jumps)
        return (*barrier, self._in_place_of(statement, new)), pending

    def _has_nobarrier(self, statement: n.Stmt) -> bool:
        is_marked = isinstance(statement, n.ParallelLoop) and loops.attribute(statement, "nobarrier") is not None
        return is_marked and self._obeys_nobarrier

    def _barrier_before(self, statement: n.Stmt, pending: AccessSet, touched: AccessSet) -> tuple[n.Body, AccessSet]:
        """The barrier, if any, that must precede some accesses, and what is still pending then."""
        reason = self._hazards.between(pending, touched)
        return ((_barrier(statement.span, pending, reason),), NOTHING) if reason else ((), pending)

    def _in_place_of(self, old: n.Stmt, new: n.Stmt) -> n.Stmt:
        """Remember which original a new statement stands for."""
        self._originals[new] = self._originals.get(old, old)
        return new

    def _order_inner_loop(self, loop: n.ParallelLoop) -> n.ParallelLoop:
        """Order the `@inner` loops that are nested in another, and the code between them."""
        if self._has_nobarrier(loop) or not loops.has_phases(loop):
            return loop
        outer, self._pending_at_jumps = self._pending_at_jumps, NOTHING
        loop = walk.with_body(loop, self.body(loop.body, NOTHING)[0])
        self._pending_at_jumps = outer
        return loop

    def _loop(self, loop: n.Loop, pending: AccessSet) -> tuple[n.Body, AccessSet]:
        """Order an ordinary loop: its body, then its header and its next iteration, then what precedes it."""
        header = joined(self._hazards.own(loop), self._hazards.whole(*loop.init))
        outer, self._pending_at_jumps = self._pending_at_jumps, NOTHING
        body, at_end = self.body(loop.body, header)
        at_end = joined(at_end, self._pending_at_jumps)
        if reason := self._hazards.between(at_end, header):
            last = _barrier(loop.span, self._hazards.whole(self._nest), reason)
            continues = set(walk.jumps_out(body, n.Continue))
            body = (*self._with_barrier_before(body, continues, last), last)
            at_end = self._pending_at_jumps
        elif not loop.independent:
            body = self._carried(body, at_end)[0]
        self._pending_at_jumps = outer
        new = self._in_place_of(loop, walk.with_body(loop, body))
        statements, pending = self._carried_into(new, pending)
        return statements, joined(pending, at_end, header)

    def _with_barrier_before(self, body: n.Body, chosen: set[n.Stmt], barrier: n.Stmt) -> n.Body:
        def visit(statement: n.Stmt) -> n.Body:
            new = walk.map_bodies(statement, lambda inner: self._with_barrier_before(inner, chosen, barrier))
            return (barrier, statement) if statement in chosen else (self._in_place_of(statement, new),)

        return walk.flat_map(body, visit)

    def _carried(self, body: n.Body, pending: AccessSet) -> tuple[n.Body, AccessSet]:
        """The second walk: order a body that has its barriers after further accesses, and give those still pending."""
        result: list[n.Stmt] = []
        escaped = NOTHING
        for statement in body:
            if _is_jumped_to(statement):
                pending = joined(pending, self._pending_at_switch)
            if pending and walk.has_jump_out([statement]):
                escaped = joined(escaped, pending)
            statements, pending = self._carried_into(statement, pending) if pending else ((statement,), pending)
            result += statements
        return tuple(result), joined(pending, escaped)

    def _carried_into(self, statement: n.Stmt, pending: AccessSet) -> tuple[n.Body, AccessSet]:
        if isinstance(statement, n.Barrier):
            if statement.reason:  # The compiler added it, so it can be made to fence these accesses too.
                return (replace(statement, fences=statement.fences | _fences(pending)),), NOTHING
            return (statement,), _still_pending(statement, pending)
        source = self._originals.get(statement, statement)
        if _is_inner_loop(statement) or not _has_inner_order(statement):
            barrier, pending = self._barrier_before(statement, pending, self._hazards.whole(source))
            return (*barrier, statement), pending
        first = source.init if isinstance(source, n.Loop) else ()
        barrier, pending = self._barrier_before(
            statement, pending, joined(self._hazards.own(source), self._hazards.whole(*first))
        )
        assert isinstance(statement, n.If | n.Block | n.Loop | n.Switch | n.ParallelLoop)
        outer = self._pending_at_switch
        self._pending_at_switch = pending if isinstance(statement, n.Switch) else outer
        body, after = self._carried(statement.body, pending)
        self._pending_at_switch = outer
        if isinstance(statement, n.Loop) and _barrier_count(body) > _barrier_count(statement.body):
            # What precedes a loop needs one barrier before it, not one in every iteration.
            reason = self._hazards.between(pending, self._hazards.whole(source)) or ""
            return (_barrier(statement.span, pending, reason), statement), NOTHING
        new: n.Stmt = walk.with_body(statement, body)
        if isinstance(new, n.If):
            otherwise, pending = self._carried(new.otherwise, pending)
            new = replace(new, otherwise=otherwise)
        is_sure = isinstance(statement, n.Block) or (isinstance(statement, n.Loop) and self._always_runs(source))
        return (*barrier, self._in_place_of(statement, new)), after if is_sure else joined(after, pending)

    def _always_runs(self, loop: n.Stmt) -> bool:
        assert isinstance(loop, n.Loop)
        header = self._hazards.facts.definitions.counted.get(loop)
        return not loop.tests_first or bool(header and header.values)


def _has_inner_order(statement: n.Stmt) -> bool:
    """Whether a statement must be ordered part by part, since it holds a parallel loop, a barrier or a label."""
    inside = walk.statements(walk.substatements(statement))
    return any(isinstance(each, n.ParallelLoop | n.Barrier | n.Label | n.Case) for each in inside)


def _is_jumped_to(statement: n.Stmt) -> bool:
    """Whether a switch around a statement may jump to it, or into it."""
    return bool(walk.cases_in([statement]))


def _barrier_count(body: n.Body) -> int:
    return sum(isinstance(statement, n.Barrier) for statement in walk.statements(body))
