"""Takes out of an `@inner` loop an assignment by which every iteration gives a plain variable the same value.

    for (int t = 0; t < 32; ++t; @inner) { high = room + 32; ... }

becomes

    high = room + 32; for (int t = 0; t < 32; ++t; @inner) { ... }

Code for OCCA does this to name `@shared` data between loops. Each thread can then keep the variable in a register.

It is legal since the loop has an iteration, the first one reaches the assignment before any other use of the variable,
and the loop changes neither the variable nor its value in any other way. The value reads no memory that the nest
writes, since the user's barriers may order that read only where it stands.
"""

from __future__ import annotations

from okl_py.analysis.invariants import Invariants
from okl_py.analysis.scratch import stale_reads
from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.types import Pointer, Scalar


def hoist_common_values(site: Site) -> Variant:
    """One assignment moves at a time, since the next may use its variable."""
    while stale_reads(site.facts) and site.facts.definitions.is_structured and (found := _first_movable(site)):
        site = site.at(site.with_body(*_moved(site.variant.body, *found)))
    return site.variant


def _first_movable(site: Site) -> tuple[n.ParallelLoop, n.Stmt] | None:
    """The first assignment that can move, preceded by its loop."""
    for loop in walk.parallel_loops(site.variant.body, n.Level.INNER):
        if not loop.count.value or loop.count.value < 0 or loop.limit or walk.jumps_out(loop.body, n.Continue):
            continue
        for at, statement in enumerate(loop.body):
            match statement:
                case n.Evaluate(expr=n.Assign(op="", target=n.Variable(type=Scalar() | Pointer())) as assignment):
                    if _can_move(site, loop, at, assignment):
                        return loop, statement
    return None


def _can_move(site: Site, loop: n.ParallelLoop, at: int, assignment: n.Assign) -> bool:
    """Whether the assignment, which is statement number `at` of the loop's body, can precede the loop."""
    assert isinstance(assignment.target, n.Variable)
    symbol, frame, inside = assignment.target.symbol, site.facts.frame, walk.declared_in([loop])
    if symbol.storage is not n.Storage.LOCAL or inside & walk.symbols_in(assignment).keys():
        return False
    cell = frame.cell(symbol)
    writes = [access.at for access in frame.within([loop]) if access.writes and access.cell is cell]
    is_used_before = any(access.cell is cell for access in (*frame.accesses(loop), *frame.within(loop.body[:at])))
    if writes != [assignment.target] or is_used_before:
        return False
    written = {access.cell for access in site.facts.accesses if access.writes and access.cell.is_memory}
    if any(any(map(access.cell.may_alias, written)) for access in frame.accesses(assignment.source)):
        return False
    return Invariants(site.facts, loop).holds(assignment.source)


def _moved(body: n.Body, loop: n.ParallelLoop, assignment: n.Stmt) -> n.Body:
    def visit(statement: n.Stmt) -> n.Body:
        if statement is loop:
            return assignment, walk.with_body(loop, tuple(each for each in loop.body if each is not assignment))
        return (walk.map_bodies(statement, lambda inner: walk.flat_map(inner, visit)),)

    return walk.flat_map(body, visit)
