"""Moves barriers out of `@inner` loops, by cutting each such loop into pieces at its barriers.

Every thread then reaches every barrier, however the loops are masked, and a CPU that runs the pieces one after
another gives what the barrier promises. Each position still runs its own statements in their order, so the cut is
legal wherever it is made. A branch or loop around a barrier is *lifted* out if it is the same for all positions.
If not, the whole block goes through it, and each position runs the pieces that are on its own way.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

from okl_py.analysis.facts import Facts
from okl_py.analysis.uniformity import Uniformity, Varies
from okl_py.diagnostics import TranslationError
from okl_py.passes.compilation import Site
from okl_py.passes.normalize.one_thread import on_one_thread, without_added_barriers
from okl_py.passes.order.structure import Inseparable, self_contained, without_jumps
from okl_py.plan import Variant
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import assignments, initialisation
from okl_py.tree.types import BOOL, UINT, VOID, Space


def hoist_barriers(site: Site) -> Variant:
    if not any(map(walk.holds_barrier, walk.parallel_loops([site.loop], n.Level.INNER))):
        return site.variant
    try:
        return cut_at_barriers(site)
    except Inseparable as obstacle:
        return _left_whole(site, obstacle.statement)


def cut_at_barriers(site: Site) -> Variant:
    """Raises `Inseparable` if some loop cannot be cut."""
    site = _each_cut_loop(site, lambda loop: self_contained(site.facts.frame, loop))
    site = _each_cut_loop(site, without_jumps)
    return _each_cut_loop(site, _Fission(site).run).variant


def _each_cut_loop(site: Site, function: Callable[[n.ParallelLoop], n.Body]) -> Site:
    def visit(statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.ParallelLoop) and statement.level is n.Level.INNER:
            return function(statement) if walk.holds_barrier(statement) else (statement,)
        return (walk.map_bodies(statement, lambda body: walk.flat_map(body, visit)),)

    return site.at(site.with_body(*visit(site.loop)))


def _left_whole(site: Site, obstacle: n.Stmt) -> Variant:
    """One thread needs none of the compiler's barriers, and a GPU obeys the user's own if no thread is masked."""
    inner = [loop for loop in walk.parallel_loops([site.loop], n.Level.INNER) if walk.holds_barrier(loop)]
    barriers = [s for loop in inner for s in walk.statements(loop.body) if isinstance(s, n.Barrier)]
    if added := next((barrier for barrier in barriers if barrier.reason), None):
        if site.target.threads:
            cause = f"nested @inner loops cannot be ordered here, although {added.reason}"
            return hoist_barriers(site.at(on_one_thread(site, cause, "avoid this jump or pointer", obstacle.span)))
        return hoist_barriers(_each_cut_loop(site, lambda loop: without_added_barriers((loop,))))
    if all(map(site.has_every_thread, inner)):
        return site.variant
    message = "not every iteration of the @inner loop is sure to reach this @barrier; end the loop before it"
    raise TranslationError(message, barriers[0].span, [("threads may part ways here", obstacle.span)])


@dataclass(frozen=True)
class _Way:
    """The loops, branches and definitions that a piece must be put inside, to be run by the right positions."""

    axes: tuple[int, ...] = ()
    wrap: Callable[[n.Body, n.Body], n.Body] = lambda piece, missed: piece
    """Given a piece, and what the positions that branch away run instead."""

    def around(self, *piece: n.Stmt) -> n.Body:
        return self.wrap(piece, ()) if piece else ()

    def into(self, loop: n.ParallelLoop) -> _Way:
        axes = tuple(sorted((*self.axes, loop.axis or 0)))
        return _Way(axes, lambda piece, missed: self.wrap((replace(loop, body=piece),), missed))

    def under(self, test: n.Expr) -> _Way:
        return _Way(self.axes, lambda piece, missed: self.wrap((n.If(test.span, test, piece, missed),), missed))

    def after(self, definition: n.Declare) -> _Way:
        """Each piece gets a statement of its own, since what is known at one need not hold at another."""

        def wrap(piece: n.Body, missed: n.Body) -> n.Body:
            is_used = definition.symbol in walk.symbols_in(*piece)
            return self.wrap((replace(definition), *piece) if is_used else piece, missed)

        return _Way(self.axes, wrap)


class _Fission:
    def __init__(self, site: Site) -> None:
        self._site, self._facts = site, site.facts
        self._axes = loops.inner_axes(site.variant.body)
        self._uniformity = Uniformity(
            site.variant.body,
            site.facts.frame,
            site.facts.definitions,
            dict.fromkeys(_unliftable(site.facts), Varies.IN_BLOCK.value),
        )
        self._lifted: set[n.Symbol] = set()

    def run(self, loop: n.ParallelLoop) -> n.Body:
        return (n.Block(loop.span, self._split((loop,), _Way())),)

    def _split(self, body: n.Body, way: _Way) -> n.Body:
        """Statements for the whole block, given those of one position."""
        self._lifted |= {s.symbol for s in body if isinstance(s, n.Declare) and self._is_uniform(s)}
        cuts = [self._is_cut(statement) for statement in body]
        result: list[n.Stmt] = []
        piece: list[n.Stmt] = []
        repeated: list[n.Declare] = []
        for at, statement in enumerate(body):
            if cuts[at]:
                while piece and piece[-1] in repeated:
                    piece.pop()
                result += way.around(*piece)
                way, piece, repeated = reduce(_Way.after, repeated, way), [], []
                result += self._at_cut(statement, way)
            elif not isinstance(statement, n.Declare):
                piece.append(statement)
            elif statement.symbol in self._lifted:
                result.append(statement)
            elif statement.axes is not None:
                result.append(replace(statement, init=None, axes=tuple(sorted((*way.axes, *statement.axes)))))
                piece += loops.at_every_position(initialisation(statement), statement.axes, statement.span)
            elif not any(cuts[at:]):
                piece.append(statement)
            elif self._can_be_repeated(statement):
                piece.append(statement)
                repeated.append(statement)
            else:
                result.append(n.Declare(statement.span, statement.symbol, axes=way.axes))
                piece += initialisation(statement)
        return *result, *way.around(*piece)

    def _is_uniform(self, statement: n.Stmt) -> bool:
        return not self._uniformity.of(statement) & Varies.IN_BLOCK

    def _is_cut(self, statement: n.Stmt) -> bool:
        accesses = self._facts.frame.within([statement])
        return walk.holds_barrier(statement) or any(a.writes and a.cell.symbol in self._lifted for a in accesses)

    def _can_be_repeated(self, node: n.Declare | n.Expr) -> bool:
        """Whether a definition or a test gives the same each time that a position evaluates it."""
        definitions = self._facts.definitions
        symbol = node.symbol if isinstance(node, n.Declare) else None
        if symbol and (definitions.is_addressed(symbol) or not definitions.value_of(symbol)):
            return False
        if any(isinstance(part, n.Call | n.Foreign | n.Builtin) and part.value is None for part in walk.walk(node)):
            return False
        return all(
            not a.writes and not a.cell.is_memory and a.cell.symbol and not definitions.is_modified(a.cell.symbol)
            for a in self._facts.frame.accesses(node)
        )

    def _at_cut(self, statement: n.Stmt, way: _Way) -> n.Body:
        match statement:
            case n.Barrier(reason="", scope="block") if self._site.target.instrumented:
                return *way.wrap(_roll_call(statement, True), _roll_call(statement, False)), statement
            case n.ParallelLoop():
                return self._split(statement.body, way.into(statement))
            case n.If() if not self._is_uniform(statement):
                return (self._divergent_branch(statement, way),)
            case n.Loop() if not self._is_uniform(statement):
                return (self._divergent_loop(statement, way),)
            case n.Loop():
                self._lifted |= walk.declared_in(statement.init)
                return (replace(statement, body=self._split(statement.body, way)),)
        return (walk.map_bodies(statement, lambda body: self._split(body, way)),)

    def _divergent_branch(self, branch: n.If, way: _Way) -> n.Stmt:
        taken, result = branch.condition, list[n.Stmt]()
        if not self._can_be_repeated(taken):
            flag = n.Symbol("taken", BOOL, span=branch.span)
            taken = build.variable(flag, branch.span)
            result += n.Declare(branch.span, flag, axes=way.axes), *way.around(build.assign(taken, branch.condition))
        result += self._split(branch.body, way.under(taken))
        result += self._split(branch.otherwise, way.under(build.unary("!", taken, branch.span)))
        return n.Block(branch.span, tuple(result))

    def _divergent_loop(self, loop: n.Loop, way: _Way) -> n.Stmt:
        """The block goes round until its last position has left the loop."""
        flag = n.Symbol("looping", BOOL, span=loop.span)
        looping, inside = build.variable(flag, loop.span), way.under(build.variable(flag, loop.span))
        condition = loop.condition or build.ONE
        start: list[n.Stmt] = [n.Declare(loop.span, flag, axes=way.axes)]
        start += [n.Declare(s.span, s.symbol, axes=way.axes) for s in loop.init if isinstance(s, n.Declare)]
        first = walk.flat_map(loop.init, lambda s: initialisation(s) if isinstance(s, n.Declare) else (s,))
        start += way.around(*first, build.assign(looping, condition if loop.tests_first else build.ONE))
        setup, vote = self._vote(loop, inside)
        step = [n.Evaluate(loop.span, loop.step)] if loop.step else []
        body = *vote, *self._split(loop.body, inside), *inside.around(*step, build.assign(looping, condition))
        return n.Block(loop.span, (*start, *setup, n.Loop(loop.span, (), None, None, body)))

    def _vote(self, loop: n.Loop, inside: _Way) -> tuple[n.Body, n.Body]:
        """What precedes a loop, and what leaves it unless some position is still `inside`. Each such casts a vote."""
        span, has_threads = loop.span, self._site.runs_threads
        counter = n.Symbol("votes", UINT, storage=n.Storage.SHARED if has_threads else n.Storage.LOCAL)
        earlier = n.Symbol("earlier_votes", UINT)
        votes, zero = build.variable(counter), build.literal(0, UINT)
        count, counted = build.define("counted", votes)
        leave = n.If(span, build.binary("==", counted, build.variable(earlier)), (n.Break(span),))
        decide = leave, *assignments(build.variable(earlier), counted)
        if not has_threads:
            setup = n.Declare(span, counter, zero), n.Declare(span, earlier, zero)
            return setup, (*inside.around(build.assign(votes, build.ONE, "+")), count, *decide)
        wait = n.Barrier(span, "block", frozenset({Space.SHARED}), "the block goes round until its last thread is done")
        reset = loops.at_first_position((build.assign(votes, zero),), self._axes, span)
        cast = inside.around(n.Atomic(span, "+", votes, build.literal(1, UINT)))
        return (n.Declare(span, counter), n.Declare(span, earlier, zero), *reset, wait), (
            *cast,
            wait,
            count,
            wait,
            *decide,
        )


def _roll_call(barrier: n.Barrier, present: bool) -> n.Body:
    """Tells an instrumented target whether this position would have reached a barrier."""
    return (n.Evaluate(barrier.span, build.builtin("roll_call", VOID, build.literal(int(present)))),)


def _unliftable(facts: Facts) -> set[n.Stmt]:
    """Statements in `@inner` loops that the whole block must not run in one position's place, uniform or not.

    It would run them even if no position gets there, and the barriers were placed for the positions that do.
    """
    written = {access.cell for access in facts.accesses if access.writes}
    found: set[n.Stmt] = set()

    def visit(body: n.Body, is_inner: bool, is_reached: bool) -> None:
        for statement in body:
            read = [access.cell for access in facts.frame.accesses(statement) if access.cell.is_memory]
            is_unsafe = not is_reached and (bool(read) or _may_fail(facts, statement))
            if is_inner and (
                is_unsafe or _takes_jumps(statement) or any(cell.may_alias(other) for cell in read for other in written)
            ):
                found.add(statement)
            if isinstance(statement, n.ParallelLoop) and statement.level is n.Level.INNER:
                visit(statement.body, True, is_reached and (statement.count.value or 0) > 0 and not statement.limit)
            else:
                is_open = not is_inner or isinstance(statement, n.Block)
                visit(walk.substatements(statement), is_inner, is_reached and is_open)
                if isinstance(statement, n.Loop) and is_reached:
                    found.difference_update(statement.init)
                    visit(statement.init, is_inner, True)

    visit(facts.body, False, True)
    return found


def _takes_jumps(statement: n.Stmt) -> bool:
    """Such a statement has no barrier by now, and cannot be cut for any other reason."""
    if not isinstance(statement, n.Loop | n.ParallelLoop):
        return isinstance(statement, n.Switch)
    return bool(walk.jumps_out(statement.body, n.Break) or walk.jumps_out(statement.body, n.Continue))


def _may_fail(facts: Facts, statement: n.Stmt) -> bool:
    """Whether a statement's own expressions may trap, or it is a loop that may never end."""
    if any(map(walk.may_trap, walk.expressions(statement))):
        return True
    if not isinstance(statement, n.Loop) or statement in facts.definitions.counted:
        return False
    counters = walk.declared_in(statement.init)
    is_closed = walk.symbols_in(*statement.init, *walk.expressions(statement)).keys() <= counters
    return not (counters and is_closed) or any(
        a.writes and a.cell.symbol in counters for a in facts.frame.within(statement.body)
    )
