"""The adjoint of a list of statements: a sweep forwards that computes what is needed, and then a sweep backwards.

The adjoint of any statement expects the variables as they were before that statement, and may leave them in any state.
So a branch tests its condition again and sweeps its own body, and nothing is kept of what happens inside it. Only a
variable that is overwritten between the two sweeps is saved:

    double v = x[i];                         double v = x[i];
    v = v * v;                               const double v_before = v;
    y[i] = sin(v);                           v = v * v;
                                             double grad_v = grad_y[i] * cos(v);
                                             v = v_before;
                                             grad_v = 2 * v * grad_v;
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.derive import effects, forms, loops, rules
from okl_py.derive.activity import Activity, is_claim
from okl_py.derive.blocks import Block
from okl_py.derive.effects import Footprint
from okl_py.derive.gradients import Gradient, Gradients
from okl_py.derive.reverse.serial_loops import LoopReversal
from okl_py.derive.reverse.snapshots import Keeper, Scope, Snapshots
from okl_py.derive.reverse.stores import Stores
from okl_py.derive.reverse.undoing import UndoLog
from okl_py.derive.signature import Signature
from okl_py.derive.slicing import slice_of
from okl_py.tree import build, walk
from okl_py.tree import nodes as n

_ONLY_FOR_THE_ORIGINAL = ("nobarrier", "min_blocks")


class Sweeps:
    def __init__(
        self, body: n.Body, activity: Activity, gradients: Gradients, stores: Stores, signature: Signature
    ) -> None:
        self._activity, self._gradients, self._stores = activity, gradients, stores
        self._keeper = Keeper(body, signature)
        self._facts = self._keeper.facts
        self._values: dict[n.Stmt, n.Body] = {}
        self._restored: dict[n.Stmt, list[n.Symbol]] = {}
        """For each ordinary loop, the memory that its adjoint writes and yet leaves as it was."""
        self.result = walk.map_statements(_with_rooms_in_blocks(self._body(body, Scope())), self._cleared_if_copied)

    def _statement(self, statement: n.Stmt, scope: Scope) -> n.Body:
        if self._activity.active.isdisjoint(self._facts.of_statement(statement).writes):
            return ()
        if isinstance(statement, n.If):
            first, second = self._body(statement.body, scope), self._body(statement.otherwise, scope)
            return forms.branch(statement.condition, first, second, statement.span)
        if not isinstance(statement, n.Loop):
            code = self._stores.adjoint(statement)
            # Within an `@inner` loop, OKL gives no position to an exchange that stands between further ones.
            for axis in (
                sorted(scope.missing) if scope.is_inner and n.Atomic in map(type, walk.statements(code)) else ()
            ):
                code = (loops.inner_loop(loops.new_counter("once")[0], build.ONE, axis, code),)
            return code
        if not loops.is_parallel(statement):
            backward = self._body(statement.body, scope)
            (forward,) = self._for_values(statement)
            assert isinstance(forward, n.Loop)
            if not backward:
                return ()
            reversal = LoopReversal(forward, backward, scope, self._keeper)
            code, self._restored[statement] = reversal.code(), reversal.restored
            return code
        inside = scope.inside(statement, scope.block or Block(statement, self._facts.algebra))
        return loops.around([_for_the_adjoint(statement)], self._body(statement.body, inside))

    def _body(self, body: n.Body, scope: Scope) -> n.Body:
        backward = [self._statement(statement, scope) for statement in body]
        if not any(backward):
            return ()
        needs = [self._needs(code) for code in backward]
        forward: list[n.Body] = [()] * len(body)
        live: Footprint = {}
        for at in reversed(range(len(body))):
            for statement in self._for_values(body[at]):
                forward[at] = slice_of(self._facts, statement, live)
            for statement in forward[at]:
                live = self._facts.live_before(statement, live)
            live = effects.joined(live, needs[at])
        self._restore(body, forward, backward, needs, scope)
        return (*(each for code in forward for each in code), *self._with_gradients(body, backward[::-1], scope))

    def _needs(self, code: n.Body) -> Footprint:
        """The original's variables that some code reads."""
        reads = self._facts.of(*code).reads
        return {symbol: regions for symbol, regions in reads.items() if not isinstance(symbol, Gradient)}

    def _for_values(self, statement: n.Stmt) -> n.Body:
        """A statement without what only directs derivatives."""
        if statement not in self._values:
            new = walk.map_expressions(statement, lambda expr: walk.rewrite(expr, rules.value_alone))
            new = walk.map_bodies(new, lambda inner: walk.flat_map(inner, self._for_values))
            is_idle = is_claim(statement)
            self._values[statement] = () if is_idle else (_for_the_adjoint(new) if isinstance(new, n.Loop) else new,)
        return self._values[statement]

    def _restore(
        self, body: n.Body, forward: list[n.Body], backward: list[n.Body], needs: list[Footprint], scope: Scope
    ) -> None:
        """Adds to both sweeps whatever brings back the values that each statement's adjoint needs."""
        changed: Footprint = {}
        first_need: dict[n.Symbol, int] = {}
        copies: list[list[n.Symbol]] = [[] for _ in forward]
        traces: list[Footprint] = []  # This has what the adjoint of each statement leaves changed.
        for statement, code in zip(body, backward, strict=True):
            writes = self._facts.of(*code).writes
            traces.append(effects.only(writes, writes.keys() - self._restored.get(statement, ())))
        for at in reversed(range(len(forward))):
            changed = effects.joined(changed, self._facts.of(*forward[at]).writes)
            for symbol in effects.meeting(needs[at], changed):
                if scope.can_copy(symbol):
                    copies[at].append(symbol)
                    del changed[symbol]
                else:
                    first_need[symbol] = at
            changed = effects.joined(changed, traces[at])
            for declaration in (each for each in forward[at] if isinstance(each, n.Declare)):
                changed.pop(declaration.symbol, None)
        for at, copied in enumerate(copies):
            undo: n.Body = ()
            if logged := [symbol for symbol, first in first_need.items() if first <= at]:
                ours = UndoLog(forward[at], logged, scope, self._keeper)
                spoilt = [symbol for symbol in logged if first_need[symbol] < at and symbol in traces[at]]
                theirs = UndoLog(backward[at], spoilt, scope, self._keeper)
                forward[at], undo = (*ours.declarations, *ours.body), ours.undo
                backward[at] = (*theirs.declarations, *theirs.body, *theirs.undo)
            if copied:
                snapshots = Snapshots(copied, scope, self._keeper)
                forward[at] = (*snapshots.declarations, *snapshots.save(), *forward[at])
                backward[at] = (*snapshots.restore(), *backward[at])
            backward[at] = (*undo, *backward[at])  # It may change variables, in finding the elements again.

    def _with_gradients(self, body: n.Body, backward: list[n.Body], scope: Scope) -> n.Body:
        """The backward sweep, in which the gradient of each of the body's variables is declared as zero."""
        declared = [
            each.symbol for each in body if isinstance(each, n.Declare) and each.symbol in self._activity.active
        ]
        waiting = [self._gradients.variable(symbol) for symbol in declared if scope.block]
        result: list[n.Stmt] = []
        for statement in (each for code in backward for each in code):
            own = self._facts.of_statement(statement)
            new = [symbol for symbol in waiting if symbol in own.reads or symbol in own.writes]
            waiting = [symbol for symbol in waiting if symbol not in new]
            result += (*map(_zeros, new), statement)
        return tuple(result)

    def _cleared_if_copied(self, statement: n.Stmt) -> n.Body:
        """A snapshot copies all of a variable, so none of it may be undefined."""
        if isinstance(statement, n.Declare) and statement.symbol in self._keeper.copied and not statement.init:
            return (_zeros(statement.symbol),)
        return (statement,)


def _with_rooms_in_blocks(body: n.Body) -> n.Body:
    """Moves the `@exclusive` variables that snapshots have declared inside `@inner` loops to where OKL wants them."""

    def is_room(statement: n.Stmt) -> bool:
        return isinstance(statement, n.Declare) and statement.symbol.storage is n.Storage.EXCLUSIVE

    def hoisted(phase: n.Loop) -> n.Body:
        rooms = [each for each in walk.statements(phase.body) if is_room(each)]
        return (*rooms, *walk.map_statements((phase,), lambda s: () if is_room(s) else (s,))) if rooms else (phase,)

    return loops.map_outermost(
        body, lambda loop: loops.is_inner(loop) and not loops.loops_in([loop], loops.is_outer), hoisted
    )


def _zeros(variable: n.Symbol) -> n.Declare:
    """OKL has no initialiser for `@shared` data. blocks.py writes that out, once the block has its final shape."""
    return n.Declare(variable.span, variable, forms.zero(variable.type))


def _for_the_adjoint(loop: n.Loop) -> n.Loop:
    """The loop without the promises that held of the original's barriers and registers."""
    kept = tuple(attribute for attribute in loop.attributes if attribute.name not in _ONLY_FOR_THE_ORIGINAL)
    return loop if kept == loop.attributes else replace(loop, attributes=kept)
