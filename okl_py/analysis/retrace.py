"""The last resort for sizing a loop: a host function that retraces the nest and keeps the greatest count.

The function is a slice of the nest: only what the loop's bounds depend on. It takes time in
proportion to the iterations that it retraces, at each launch.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.facts import Facts
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import LONG


def greatest_count(facts: Facts, around: tuple[n.ParallelLoop, ...], target: n.ParallelLoop) -> n.Expr | None:
    """A call that gives the greatest count of `target`, or None if the host cannot work that out."""
    if not around:
        return None
    holders = {s for s in walk.statements(around[:1]) if isinstance(s, n.If) and target in walk.statements([s])}
    guarded = _retraced(facts, around, target, holders) if holders else None
    return guarded or _retraced(facts, around, target, set())


def _retraced(
    facts: Facts, around: tuple[n.ParallelLoop, ...], target: n.ParallelLoop, guards: set[n.If]
) -> n.Expr | None:
    """`guards` are branches to keep, since the bounds may be meaningless where the loop does not run."""
    slicer = _Slicer(facts, target, guards)
    while True:
        body = slicer.slice(around[:1], False)[0]
        mentioned = walk.symbols_in(*body)
        if mentioned.keys() <= slicer.relevant:
            break
        slicer.relevant |= mentioned.keys()
    on_device = any(access.cell.is_memory for access in facts.frame.within(body))
    per_thread = any(symbol.storage is n.Storage.EXCLUSIVE for symbol in mentioned)
    unknown = any(isinstance(node, n.Foreign | n.Asm | n.Atomic) for node in walk.walk(*body))
    if on_device or per_thread or unknown or any(isinstance(s, n.Goto) for s in walk.statements(around[:1])):
        return None
    parameters = tuple(symbol for symbol in mentioned if symbol in facts.host.symbols)
    result = n.Return(target.span, build.variable(slicer.most))
    body = (n.Declare(target.span, slicer.most, build.ZERO), *body, result)
    function = n.Function(f"most_{target.iterator.name}", LONG, parameters, target.span, body)
    return n.Call(target.span, LONG, None, function, tuple(map(build.variable, parameters)))


class _Slicer:
    def __init__(self, facts: Facts, target: n.ParallelLoop, guards: set[n.If]) -> None:
        self._guards = guards
        self._frame = facts.frame
        self._target = target
        self.most = n.Symbol("most", LONG)
        self.relevant: set[n.Symbol] = set()

    def slice(self, body: n.Body, keep_jumps: bool) -> tuple[n.Body, bool]:
        """What is left of a body, and whether any of it changes a variable or the flow of control."""
        kept: list[n.Stmt] = []
        acts = False
        for statement in body:
            statements, acting = self._statement(statement, keep_jumps)
            kept += statements
            acts |= acting
        return tuple(kept), acts

    def _writes_relevant(self, statements: list[n.Stmt]) -> bool:
        accesses = [access for statement in statements for access in self._frame.accesses(statement)]
        return any(access.writes and access.cell.symbol in self.relevant for access in accesses)

    def _statement(self, statement: n.Stmt, keep_jumps: bool) -> tuple[n.Body, bool]:
        if statement is self._target:
            most = build.variable(self.most)
            return (build.assign(most, build.extreme("max", most, self._target.count)),), False
        acts = self._writes_relevant([statement])
        match statement:
            case n.Declare():
                return ((statement,) if acts or statement.symbol in self.relevant else ()), acts
            case n.ParallelLoop():
                body, acts = self.slice(statement.body, False)
                if statement.iterator not in self.relevant:
                    return body, acts
                serial = loops.serial(statement, body)
                self.relevant |= walk.declared_in(serial.init)  # Each slice has new counters.
                return (serial,), acts
            case n.Loop() if self._writes_relevant(list(walk.statements([statement]))):
                return (replace(statement, body=self.slice(statement.body, True)[0], pragmas=()),), True
            case n.Loop():
                return self.slice((*statement.init, *statement.body), False)
            case n.If():
                (then, a), (otherwise, b) = (
                    self.slice(part, keep_jumps) for part in (statement.body, statement.otherwise)
                )
                if acts or a or b or statement in self._guards:
                    return (replace(statement, body=then, otherwise=otherwise),), True
                return (*then, *otherwise), False
            case n.Switch():
                inside = list(walk.statements(statement.body))
                if not (
                    acts or self._writes_relevant(inside) or (keep_jumps and walk.jumps_out([statement], n.Continue))
                ):
                    return self.slice(statement.body, False)
                return (replace(statement, body=self.slice(statement.body, True)[0]),), True
            case n.Block():
                return self.slice(statement.body, keep_jumps)
            case n.Break() | n.Continue() | n.Case():
                acts = keep_jumps
        return ((statement,) if acts else ()), acts
