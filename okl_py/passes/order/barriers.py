"""Inserts a barrier wherever a hazard between the threads of a block cannot be ruled out.

One walk over the code that all threads run keeps what is *pending*: touched since the last barrier. The body of a
loop is walked as if nothing were, and what reaches it from its back edge or from outside is then carried through it.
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
        site = site.at(_ordered(site, hazards, obeys_nobarrier=True))
        if not any(loops.attribute(loop, "nobarrier") for loop in walk.parallel_loops([site.loop])):
            return site.variant
    ours = [site.facts.frame.cell(symbol) for symbol in walk.declared_in([site.loop]) if symbol.was_plain]
    return _ordered(site, Hazards(site.facts, site.plan.extents, ours), obeys_nobarrier=False) if ours else site.variant


def _ordered(site: Site, hazards: Hazards, obeys_nobarrier: bool) -> Variant:
    placer = _Placer(hazards, site.loop, obeys_nobarrier)
    return site.with_body(walk.with_body(site.loop, placer.body(site.loop.body, NOTHING)[0]))


def _fences(pending: AccessSet) -> frozenset[Space]:
    return frozenset[Space]().union(*(spaces_of(use.cell) for use in pending))


def _barrier(span: Span, pending: AccessSet, reason: str) -> n.Stmt:
    return n.Barrier(span, "block", _fences(pending), reason)


def _past(barrier: n.Barrier, pending: AccessSet) -> AccessSet:
    ordered = frozenset() if barrier.scope == "warp" else barrier.fences
    return {use: touches for use, touches in pending.items() if not spaces_of(use.cell) <= ordered}


def _is_inner_loop(statement: n.Stmt) -> bool:
    return isinstance(statement, n.ParallelLoop) and statement.level is n.Level.INNER


class _Placer:
    def __init__(self, hazards: Hazards, nest: n.ParallelLoop, obeys_nobarrier: bool) -> None:
        self._hazards = hazards
        self._obeys_nobarrier = obeys_nobarrier
        self._nest = nest
        self._sources: dict[n.Stmt, n.Stmt] = {}
        """For a statement that has got barriers inside, the one that the analysis knows."""
        self._at_jumps = NOTHING
        self._at_switch = NOTHING

    def body(self, body: n.Body, pending: AccessSet) -> tuple[n.Body, AccessSet]:
        result: list[n.Stmt] = []
        for statement in body:
            if isinstance(statement, n.Case | n.Label):
                landed = self._at_switch if isinstance(statement, n.Case) else self._hazards.whole(self._nest)
                pending = joined(pending, landed)
            statements, pending = self._statement(statement, pending)
            result += statements
        return tuple(result), pending

    def _statement(self, statement: n.Stmt, pending: AccessSet) -> tuple[n.Body, AccessSet]:
        if isinstance(statement, n.Barrier):
            return (statement,), _past(statement, pending)
        if isinstance(statement, n.Loop) and _has_steps(statement):
            return self._loop(statement, pending)
        is_whole = _is_inner_loop(statement) or isinstance(statement, n.Loop)
        touched = self._hazards.whole(statement) if is_whole else self._hazards.own(statement)
        barrier, pending = self._before(statement, pending, touched)
        if not self._is_exempt(statement):
            pending = joined(pending, touched)
        new = statement
        match statement:
            case n.ParallelLoop(level=n.Level.INNER):
                new = self._within(statement)
            case n.Break() | n.Continue():
                self._at_jumps = joined(self._at_jumps, pending)
            case n.If():
                then, after_then = self.body(statement.body, pending)
                otherwise, after_otherwise = self.body(statement.otherwise, pending)
                new, pending = replace(statement, body=then, otherwise=otherwise), joined(after_then, after_otherwise)
            case n.Block() | n.Switch() | n.ParallelLoop():
                outer = self._at_switch
                self._at_switch = pending if isinstance(statement, n.Switch) else outer
                body, after = self.body(statement.body, pending)
                self._at_switch = outer
                new = walk.with_body(statement, body)
                pending = after if isinstance(statement, n.Block) else joined(after, pending, self._at_jumps)
        return (*barrier, self._in_place_of(statement, new)), pending

    def _is_exempt(self, statement: n.Stmt) -> bool:
        is_marked = isinstance(statement, n.ParallelLoop) and loops.attribute(statement, "nobarrier") is not None
        return is_marked and self._obeys_nobarrier

    def _before(self, statement: n.Stmt, pending: AccessSet, touched: AccessSet) -> tuple[n.Body, AccessSet]:
        """The barrier, if any, that must precede some accesses, and what is still pending then."""
        reason = self._hazards.between(pending, touched)
        return ((_barrier(statement.span, pending, reason),), NOTHING) if reason else ((), pending)

    def _in_place_of(self, old: n.Stmt, new: n.Stmt) -> n.Stmt:
        self._sources[new] = self._sources.get(old, old)
        return new

    def _within(self, loop: n.ParallelLoop) -> n.ParallelLoop:
        """Order the `@inner` loops that are nested in another, and the code between them."""
        if self._is_exempt(loop) or not loops.has_phases(loop):
            return loop
        outer, self._at_jumps = self._at_jumps, NOTHING
        loop = walk.with_body(loop, self.body(loop.body, NOTHING)[0])
        self._at_jumps = outer
        return loop

    def _loop(self, loop: n.Loop, pending: AccessSet) -> tuple[n.Body, AccessSet]:
        header = joined(self._hazards.own(loop), self._hazards.whole(*loop.init))
        outer, self._at_jumps = self._at_jumps, NOTHING
        body, at_end = self.body(loop.body, header)
        at_end = joined(at_end, self._at_jumps)
        if reason := self._hazards.between(at_end, header):
            last = _barrier(loop.span, self._hazards.whole(self._nest), reason)
            continues = set(walk.jumps_out(body, n.Continue))
            body = (*self._preceded(body, continues, last), last)
            at_end = self._at_jumps
        elif not loop.independent:
            body = self._carried(body, at_end)[0]
        self._at_jumps = outer
        new = self._in_place_of(loop, walk.with_body(loop, body))
        statements, pending = self._carried_into(new, pending)
        return statements, joined(pending, at_end, header)

    def _preceded(self, body: n.Body, chosen: set[n.Stmt], barrier: n.Stmt) -> n.Body:
        def visit(statement: n.Stmt) -> n.Body:
            new = walk.map_bodies(statement, lambda inner: self._preceded(inner, chosen, barrier))
            return (barrier, statement) if statement in chosen else (self._in_place_of(statement, new),)

        return walk.flat_map(body, visit)

    def _carried(self, body: n.Body, pending: AccessSet) -> tuple[n.Body, AccessSet]:
        """Order a body that has its own barriers after some more accesses. Gives those that may outlast it."""
        result: list[n.Stmt] = []
        escaped = NOTHING
        for statement in body:
            if _is_jumped_to(statement):
                pending = joined(pending, self._at_switch)
            if pending and _is_left(statement):
                escaped = joined(escaped, pending)
            statements, pending = self._carried_into(statement, pending) if pending else ((statement,), pending)
            result += statements
        return tuple(result), joined(pending, escaped)

    def _carried_into(self, statement: n.Stmt, pending: AccessSet) -> tuple[n.Body, AccessSet]:
        if isinstance(statement, n.Barrier):
            if statement.reason:  # It is ours, and may as well fence these too.
                return (replace(statement, fences=statement.fences | _fences(pending)),), NOTHING
            return (statement,), _past(statement, pending)
        source = self._sources.get(statement, statement)
        if _is_inner_loop(statement) or not _has_steps(statement):
            barrier, pending = self._before(statement, pending, self._hazards.whole(source))
            return (*barrier, statement), pending
        first = source.init if isinstance(source, n.Loop) else ()
        barrier, pending = self._before(
            statement, pending, joined(self._hazards.own(source), self._hazards.whole(*first))
        )
        assert isinstance(statement, n.If | n.Block | n.Loop | n.Switch | n.ParallelLoop)
        outer = self._at_switch
        self._at_switch = pending if isinstance(statement, n.Switch) else outer
        body, after = self._carried(statement.body, pending)
        self._at_switch = outer
        if isinstance(statement, n.Loop) and _count(body) > _count(statement.body):
            # What precedes a loop needs one barrier before it, not one in every pass.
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


def _has_steps(statement: n.Stmt) -> bool:
    """Whether the threads may meet inside a statement, or enter it midway."""
    inside = walk.statements(walk.substatements(statement))
    return any(isinstance(each, n.ParallelLoop | n.Barrier | n.Label | n.Case) for each in inside)


def _is_jumped_to(statement: n.Stmt) -> bool:
    """Whether a switch around a statement may jump to it, or into it."""
    return bool(walk.cases_in([statement]))


def _is_left(statement: n.Stmt) -> bool:
    return bool(walk.jumps_out([statement], n.Break) or walk.jumps_out([statement], n.Continue))


def _count(body: n.Body) -> int:
    return sum(isinstance(statement, n.Barrier) for statement in walk.statements(body))
