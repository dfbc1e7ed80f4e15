"""The last resort for sizing a loop: a host function that retraces the nest and keeps the greatest count.

The function is a slice of the nest: what the loop's bounds depend on, and the branches and jumps that may keep it
from running, where its bounds may mean nothing. A test that only the device can make is taken to go both ways. It
takes time in proportion to the iterations that it retraces, at each launch.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from okl_py.analysis.facts import Facts
from okl_py.analysis.uniformity import Varies
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import LONG

KeptJumps = frozenset[type[n.Stmt]]
"""Which of `break`, `continue` and `case` still have their loop or switch, at some place in the slice."""
_JUMPS_OF_A_LOOP: KeptJumps = frozenset({n.Break, n.Continue})


class _OnlyOnDevice(Exception):
    """Raised where the slice would need a value that only the device has."""


def greatest_count(facts: Facts, target: n.ParallelLoop, most: Mapping[n.Stmt, n.Expr]) -> n.Expr | None:
    """A call of a host function that gives the greatest count of `target`, or None if only the device can tell.

    `most` has the greatest counts of the parallel loops around it.
    """
    if not facts.definitions.is_structured:
        return None
    slicer = _Slicer(facts, target, most)
    try:
        while True:
            body = slicer.slice(facts.body, frozenset())
            mentioned = walk.symbols_in(*body)
            if mentioned.keys() - slicer.counters <= slicer.relevant:
                break
            slicer.relevant |= mentioned.keys()
    except _OnlyOnDevice:
        return None
    parameters = tuple(symbol for symbol in mentioned if symbol in facts.host.symbols)
    result = n.Return(target.span, build.variable(slicer.most))
    body = (n.Declare(target.span, slicer.most, build.ZERO), *body, result)
    function = n.Function(f"most_{target.iterator.name}", LONG, parameters, target.span, body)
    return n.Call(target.span, LONG, None, function, tuple(map(build.variable, parameters)))


class _Slicer:
    """Cuts a nest down to the statements that the `relevant` variables and the target loop depend on."""

    def __init__(self, facts: Facts, target: n.ParallelLoop, most: Mapping[n.Stmt, n.Expr]) -> None:
        self._frame, self._uniformity = facts.frame, facts.uniformity
        self._target, self._most_around = target, most
        self.most = n.Symbol("most", LONG)
        self.relevant: set[n.Symbol] = set()
        self.counters: set[n.Symbol] = set()
        """The counters of the ordinary loops that stand for parallel ones. Each slice has new ones."""

    def slice(self, body: n.Body, kept: KeptJumps) -> n.Body:
        return walk.flat_map(body, lambda statement: self._statement(statement, kept))

    def _is_known(self, *expressions: n.Expr) -> bool:
        """Whether the host can evaluate some expressions."""
        return not any(self._uniformity.of_expression(expr) & Varies.WITH_MEMORY for expr in expressions)

    def _known(self, statement: n.Stmt) -> n.Body:
        """Keeps a statement in the slice, which fails unless the host can run it."""
        if isinstance(statement, n.Asm | n.Atomic) or not self._is_known(*walk.expressions(statement)):
            raise _OnlyOnDevice
        return (statement,)

    def _writes_relevant(self, *statements: n.Stmt) -> bool:
        accesses = [access for statement in statements for access in self._frame.accesses(statement)]
        return any(access.writes and access.cell.symbol in self.relevant for access in accesses)

    def _matters(self, statement: n.Stmt) -> bool:
        """Whether a statement holds the target loop, or writes a relevant variable."""
        inside = list(walk.statements([statement]))
        return self._target in inside or self._writes_relevant(*inside)

    def _statement(self, statement: n.Stmt, kept: KeptJumps) -> n.Body:
        if statement is self._target:
            most = build.variable(self.most)
            self._known(n.Evaluate(statement.span, self._target.count))
            return (build.assign(most, build.extreme("max", most, self._target.count)),)
        match statement:
            case n.Declare() if statement.symbol in self.relevant:
                return self._known(statement)
            case n.Break() | n.Continue() | n.Case():
                return (statement,) if type(statement) in kept else ()
            case n.Block():
                return self._in_block(statement, self.slice(statement.body, kept))
            case n.If():
                return self._branch(statement, kept)
            case n.Switch():
                return self._switch(statement, kept)
            case n.ParallelLoop() | n.Loop() if not self._matters(statement):
                return ()
            case n.ParallelLoop():
                return self._parallel_loop(statement)
            case n.Loop():
                return self._loop(statement)
        return self._known(statement) if self._writes_relevant(statement) else ()

    @staticmethod
    def _in_block(statement: n.Stmt, body: n.Body) -> n.Body:
        return (n.Block(statement.span, body),) if body else ()

    def _branch(self, branch: n.If, kept: KeptJumps) -> n.Body:
        """A test that the host cannot make is dropped, and both arms run one after the other."""
        is_kept = self._is_known(branch.condition) or bool(self._writes_relevant(branch) and self._known(branch))
        then, otherwise = (
            self.slice(part, kept if is_kept else frozenset()) for part in (branch.body, branch.otherwise)
        )
        if not is_kept:
            return *self._in_block(branch, then), *self._in_block(branch, otherwise)
        return (
            (replace(branch, body=then, otherwise=otherwise),)
            if then or otherwise or self._writes_relevant(branch)
            else ()
        )

    def _switch(self, switch: n.Switch, kept: KeptJumps) -> n.Body:
        if not (self._matters(switch) or (n.Continue in kept and walk.jumps_out([switch], n.Continue))):
            return ()
        if not (self._is_known(switch.subject) or (self._writes_relevant(switch) and self._known(switch))):
            return self._in_block(switch, self.slice(switch.body, frozenset()))
        return (replace(switch, body=self.slice(switch.body, kept | {n.Break, n.Case})),)

    def _parallel_loop(self, loop: n.ParallelLoop) -> n.Body:
        body = self.slice(loop.body, _JUMPS_OF_A_LOOP)
        if loop.iterator not in self.relevant:
            return self._in_block(loop, loops.run_once(body, loop.span))
        if not self._is_known(loop.count):
            if loop not in self._most_around:
                raise _OnlyOnDevice
            loop = replace(loop, count=self._most_around[loop], distance=self._most_around[loop], limit=None)
        self._known(loop)
        serial = loops.serial(loop, body)
        self.counters |= walk.declared_in(serial.init)
        return (serial,)

    def _loop(self, loop: n.Loop) -> n.Body:
        body, inside = self.slice(loop.body, _JUMPS_OF_A_LOOP), walk.declared_in(loop.body)
        changing = {access.cell.symbol for access in self._frame.within([loop]) if access.writes} - inside
        if not changing & self.relevant:  # Every trip is like the first.
            once = n.Loop(loop.span, (), build.ZERO, None, body, tests_first=False)
            return self._in_block(loop, (*self.slice(loop.init, frozenset()), once))
        loses_an_exit = len(walk.jumps_out(body, n.Break)) < len(walk.jumps_out(loop.body, n.Break))
        if loses_an_exit and loop not in self._frame.definitions.counted:
            raise _OnlyOnDevice
        self._known(loop)
        return (replace(loop, init=self.slice(loop.init, frozenset()), body=body, pragmas=()),)
