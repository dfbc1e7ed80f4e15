"""Cuts each `@inner` loop that holds a barrier into *segments*: copies of the loop, with the barriers between them.

    for (t ...; @inner) {                    @exclusive int v;
      const int i = 32 * g + t;              for (t ...; @inner) { const int i = 32 * g + t; v = a[i]; s[t] = v; }
      int v = a[i]; s[t] = v;                @barrier;
      @barrier;                              for (t ...; @inner) { const int i = 32 * g + t; a[i] = v - s[0]; }
      a[i] = v - s[0];
    }

A variable that outlives a cut gets a value for each position, as `v` does, unless its definition can be repeated.

A branch or loop around a barrier is *lifted* out of the `@inner` loop if it is the same for all positions. If it is
not, the whole block goes through it, and each position runs only the segments that its own tests lead to.

A cut is legal wherever it is made, since each position still runs its own statements in their order. A CPU that runs
the segments one after another then gives what the barrier promises.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

from okl_py.analysis.uniformity import Uniformity, Varies
from okl_py.passes.compilation import Site
from okl_py.passes.cutting.lifting import unliftable
from okl_py.passes.cutting.structure import self_contained, without_jumps
from okl_py.plan import Variant
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import assignments, initialisation
from okl_py.tree.types import BOOL, UINT, VOID, Space


def cut_at_barriers(site: Site) -> Variant:
    """The variant with no barrier inside an `@inner` loop. Raises `Inseparable` if some loop cannot be cut."""
    site = replace_loops_with_barriers(site, lambda loop: self_contained(site.facts.frame, loop))
    site = replace_loops_with_barriers(site, without_jumps)
    return replace_loops_with_barriers(site, _Cutter(site).run).variant


def replace_loops_with_barriers(site: Site, function: Callable[[n.ParallelLoop], n.Body]) -> Site:
    """Replace each outermost `@inner` loop that holds a barrier by the statements that `function` gives for it."""

    def visit(statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.ParallelLoop) and statement.level is n.Level.INNER:
            return function(statement) if walk.holds_barrier(statement) else (statement,)
        return (walk.map_bodies(statement, lambda body: walk.flat_map(body, visit)),)

    return site.at(site.with_body(*visit(site.loop)))


@dataclass(frozen=True)
class _Surroundings:
    """The loops, branches and definitions that a segment must be put inside, to be run by the right positions."""

    axes: tuple[int, ...] = ()
    """The axes of the loops among them."""
    wrap: Callable[[n.Body, n.Body], n.Body] = lambda segment, otherwise: segment
    """Puts a segment inside them. Its second argument is the code for the positions that fail one of their tests."""

    def around(self, *segment: n.Stmt) -> n.Body:
        """The statements by which the whole block runs a segment."""
        return self.wrap(segment, ()) if segment else ()

    def into(self, loop: n.ParallelLoop) -> _Surroundings:
        """These surroundings, with an `@inner` loop inside them."""
        axes = tuple(sorted((*self.axes, loop.axis or 0)))
        return _Surroundings(axes, lambda segment, otherwise: self.wrap((replace(loop, body=segment),), otherwise))

    def under(self, test: n.Expr) -> _Surroundings:
        """These surroundings, with a guard inside them."""
        return _Surroundings(
            self.axes, lambda segment, otherwise: self.wrap((n.If(test.span, test, segment, otherwise),), otherwise)
        )

    def after(self, definition: n.Declare) -> _Surroundings:
        """These surroundings, with a definition that is repeated ahead of each segment that uses it.

        Each repetition is a new node, since what an analysis finds at one need not hold at another.
        """

        def wrap(segment: n.Body, otherwise: n.Body) -> n.Body:
            is_used = definition.symbol in walk.symbols_in(*segment)
            return self.wrap((replace(definition), *segment) if is_used else segment, otherwise)

        return _Surroundings(self.axes, wrap)


class _Cutter:
    """Cuts the loops of one nest, which structure.py has prepared."""

    def __init__(self, site: Site) -> None:
        self._site, self._facts = site, site.facts
        self._axes = loops.inner_axes(site.variant.body)
        self._uniformity = Uniformity(
            site.variant.body,
            site.facts.frame,
            site.facts.definitions,
            dict.fromkeys(unliftable(site.facts), Varies.IN_BLOCK.value),
        )
        self._lifted: set[n.Symbol] = set()
        """The variables that are now declared outside the `@inner` loops, with one value for the whole block.

        It has only those in scope, since another scope may declare the same symbol and need no cut.
        """

    def run(self, loop: n.ParallelLoop) -> n.Body:
        return (n.Block(loop.span, self._split((loop,), _Surroundings())),)

    def _split(self, body: n.Body, surroundings: _Surroundings) -> n.Body:
        """The statements that the whole block runs, given those that one position runs within some surroundings."""
        lifted_outside = self._lifted
        self._lifted = lifted_outside | {s.symbol for s in body if isinstance(s, n.Declare) and self._is_uniform(s)}
        cuts = [self._needs_cut(statement) for statement in body]
        result: list[n.Stmt] = []
        segment: list[n.Stmt] = []
        repeated: list[n.Declare] = []
        for at, statement in enumerate(body):
            if cuts[at]:
                while segment and segment[-1] in repeated:
                    segment.pop()
                result += surroundings.around(*segment)
                surroundings, segment, repeated = reduce(_Surroundings.after, repeated, surroundings), [], []
                result += self._cut_through(statement, surroundings)
            elif not isinstance(statement, n.Declare):
                segment.append(statement)
            elif statement.symbol in self._lifted:
                result.append(statement)
            elif statement.axes is not None:
                result.append(replace(statement, init=None, axes=tuple(sorted((*surroundings.axes, *statement.axes)))))
                segment += loops.at_every_position(initialisation(statement), statement.axes, statement.span)
            elif not any(cuts[at:]):
                segment.append(statement)
            elif self._can_be_repeated(statement):
                segment.append(statement)
                repeated.append(statement)
            else:
                result.append(n.Declare(statement.span, statement.symbol, axes=surroundings.axes))
                segment += initialisation(statement)
        self._lifted = lifted_outside
        return *result, *surroundings.around(*segment)

    def _is_uniform(self, statement: n.Stmt) -> bool:
        return not self._uniformity.of(statement) & Varies.IN_BLOCK

    def _needs_cut(self, statement: n.Stmt) -> bool:
        """Whether a statement cannot be part of a segment, since it holds a barrier or writes a lifted variable."""
        accesses = self._facts.frame.within([statement])
        return walk.holds_barrier(statement) or any(a.writes and a.cell.symbol in self._lifted for a in accesses)

    def _can_be_repeated(self, node: n.Declare | n.Expr) -> bool:
        """Whether a definition or a test gives the same each time that a position evaluates it."""
        definitions = self._facts.definitions
        symbol = node.symbol if isinstance(node, n.Declare) else None
        if symbol and (self._facts.is_addressed(symbol) or not definitions.value_of(symbol)):
            return False
        calls = [part for part in walk.walk(node) if isinstance(part, n.Call | n.Foreign | n.Builtin)]
        if any(call.value is None and getattr(call, "name", "") != "multiply_add" for call in calls):
            return False
        return all(
            not a.writes and not a.cell.is_memory and a.cell.symbol and not definitions.is_modified(a.cell.symbol)
            for a in self._facts.frame.accesses(node)
        )

    def _cut_through(self, statement: n.Stmt, surroundings: _Surroundings) -> n.Body:
        """The statements that the whole block runs for one that needs a cut."""
        match statement:
            case n.Barrier(reason="", scope="block") if self._site.target.instrumented:
                return *surroundings.wrap(_roll_call(statement, True), _roll_call(statement, False)), statement
            case n.ParallelLoop():
                return self._split(statement.body, surroundings.into(statement))
            case n.If() if not self._is_uniform(statement):
                return (self._divergent_branch(statement, surroundings),)
            case n.Loop() if not self._is_uniform(statement):
                return (self._divergent_loop(statement, surroundings),)
            case n.Loop():
                lifted_outside, self._lifted = self._lifted, self._lifted | walk.declared_in(statement.init)
                body, self._lifted = self._split(statement.body, surroundings), lifted_outside
                return (replace(statement, body=body),)
        return (walk.map_bodies(statement, lambda body: self._split(body, surroundings)),)

    def _divergent_branch(self, branch: n.If, surroundings: _Surroundings) -> n.Stmt:
        """The block goes through both arms, and each segment is guarded by the outcome of its position's test."""
        taken, result = branch.condition, list[n.Stmt]()
        if not self._can_be_repeated(taken):
            flag = n.Symbol("taken", BOOL, span=branch.span)
            taken = build.variable(flag, branch.span)
            result += (
                n.Declare(branch.span, flag, axes=surroundings.axes),
                *surroundings.around(build.assign(taken, branch.condition)),
            )
        first = self._split(branch.body, surroundings.under(taken))
        second = self._split(branch.otherwise, surroundings.under(build.unary("!", taken, branch.span)))
        if any(isinstance(each, n.Declare) for each in first) and second:  # The arms may be copies of one body.
            first = (n.Block(branch.span, first),)
        result += *first, *second
        return n.Block(branch.span, tuple(result))

    def _divergent_loop(self, loop: n.Loop, surroundings: _Surroundings) -> n.Stmt:
        """The block repeats the body until its last position has left the loop. A flag masks those that have."""
        flag = n.Symbol("looping", BOOL, span=loop.span)
        looping, inside = build.variable(flag, loop.span), surroundings.under(build.variable(flag, loop.span))
        condition = loop.condition or build.ONE
        start: list[n.Stmt] = [n.Declare(loop.span, flag, axes=surroundings.axes)]
        start += [n.Declare(s.span, s.symbol, axes=surroundings.axes) for s in loop.init if isinstance(s, n.Declare)]
        first = walk.flat_map(loop.init, lambda s: initialisation(s) if isinstance(s, n.Declare) else (s,))
        start += surroundings.around(*first, build.assign(looping, condition if loop.tests_first else build.ONE))
        setup, vote = self._vote(loop, inside)
        step = [n.Evaluate(loop.span, loop.step)] if loop.step else []
        body = *vote, *self._split(loop.body, inside), *inside.around(*step, build.assign(looping, condition))
        return n.Block(loop.span, (*start, *setup, n.Loop(loop.span, (), None, None, body)))

    def _vote(self, loop: n.Loop, inside: _Surroundings) -> tuple[n.Body, n.Body]:
        """The code before a divergent loop, and the code that starts each iteration and breaks if no position is left.

        Each position that is still `inside` adds one to a counter. The loop ends when the counter has not grown.
        """
        span, has_threads = loop.span, self._site.runs_threads
        counter = n.Symbol("votes", UINT, storage=n.Storage.SHARED if has_threads else n.Storage.LOCAL)
        earlier = n.Symbol("earlier_votes", UINT)
        votes, zero = build.variable(counter), build.literal(0, UINT)
        count, counted = build.define("counted", votes)
        leave = n.If(span, build.binary("==", counted, build.variable(earlier)), (n.Break(span),))
        decide = leave, *assignments(build.variable(earlier), counted)
        if not has_threads:
            start = n.Declare(span, counter, zero), n.Declare(span, earlier, zero)
            return start, (*inside.around(build.assign(votes, build.ONE, "+")), count, *decide)
        wait = n.Barrier(span, "block", frozenset({Space.SHARED}), "the block goes round until its last thread is done")
        reset = loops.at_first_position((build.assign(votes, zero),), self._axes, span)
        cast = inside.around(n.Atomic(span, "+", votes, build.literal(1, UINT)))
        setup = n.Declare(span, counter), n.Declare(span, earlier, zero), *reset, wait
        return setup, (*cast, wait, count, wait, *decide)


def _roll_call(barrier: n.Barrier, present: bool) -> n.Body:
    """Tells an instrumented target whether this position would have reached a barrier."""
    return (n.Evaluate(barrier.span, build.builtin("roll_call", VOID, build.literal(int(present)))),)
