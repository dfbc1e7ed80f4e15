"""Decides which loops make up the grid, and gives every parallel loop its axis.

for (g ...; @outer)                           for (g ...; @outer(0))
  for (y ...; @inner) for (x ...; @inner)       for (y ...; @inner(1)) for (x ...; @inner(0))
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.points_to import Frame
from okl_py.diagnostics import TranslationError
from okl_py.passes.compilation import Site
from okl_py.passes.rounding.headers import as_ordinary_loop
from okl_py.plan import Variant
from okl_py.tree import nodes as n
from okl_py.tree import walk

Axes = frozenset[tuple[n.Level, int]]


def assign_axes(site: Site) -> Variant:
    return site.with_body(_numbered(_with_one_chain(site, site.loop)))


def _with_one_chain(site: Site, loop: n.ParallelLoop) -> n.ParallelLoop:
    """Make nested `@outer` loops ordinary where other work must come before or after all their iterations.

    Blocks cannot wait for each other. So a nested `@outer` loop is a further axis of the grid only
    if it is all that its parent does to memory; otherwise each block runs the whole of it.
    """
    nested = walk.parallel_loops(loop.body, n.Level.OUTER)
    if not nested:
        return loop
    child = nested[0]
    if _stands_alone(site.facts.frame, loop, child):
        kept = _with_one_chain(site, child)
        return walk.with_body(loop, walk.map_statements(loop.body, lambda s: (kept if s is child else s,)))

    def serial(statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.ParallelLoop) and statement.level is n.Level.OUTER:
            return (as_ordinary_loop(statement, statement.body),)
        return (statement,)

    return replace(loop, body=walk.map_statements(loop.body, serial))


def _stands_alone(frame: Frame, parent: n.ParallelLoop, child: n.ParallelLoop) -> bool:
    """Whether each iteration of `child` can be a tile of its own, which repeats the rest of the parent's body.

    That rest must write no memory, and read none that the child writes. It must have no parallel loop beside the child,
    no ordinary loop around it, and no label.
    """
    inside = set(walk.statements(child.body))
    written = {access.cell for access in frame.within(child.body) if access.writes and access.cell.is_memory}
    for statement in walk.statements(parent.body):
        if statement in inside:
            continue
        if isinstance(statement, n.Loop) and child in walk.statements([statement]):
            return False
        if isinstance(statement, n.ParallelLoop) and child not in walk.statements([statement]):
            return False
        accesses = frame.accesses(statement)
        if isinstance(statement, n.Label) or any(
            any(map(a.cell.may_alias, written)) or (a.writes and a.cell.is_memory) for a in accesses
        ):
            return False
    return True


def _numbered(nest: n.ParallelLoop) -> n.ParallelLoop:
    """An unnumbered loop takes the first axis that no loop within it, and no numbered one around it, has."""

    def visit(statement: n.Stmt, above: Axes, below: set[tuple[n.Level, int]]) -> n.Stmt:
        """`above` has the axes of the numbered loops around the statement. Its own are added to `below`."""
        if not isinstance(statement, n.ParallelLoop):
            return walk.map_bodies(statement, lambda body: tuple([visit(s, above, below) for s in body]))
        level, axis = statement.level, statement.axis
        if (level, axis) in above:
            raise TranslationError(f"a loop around this one is @{level.value}({axis}) too", statement.span)
        own: set[tuple[n.Level, int]] = set()
        around = above if axis is None else above | {(level, axis)}
        body = tuple([visit(inner, around, own) for inner in statement.body])
        if axis is None:
            axis = next((free for free in range(3) if (level, free) not in own | above), None)
            if axis is None:
                raise TranslationError(f"no @{level.value} axis is left for this loop", statement.span)
        below |= own | {(level, axis)}
        return walk.with_body(statement, body) if axis == statement.axis else replace(statement, axis=axis, body=body)

    numbered = visit(nest, frozenset(), set())
    assert isinstance(numbered, n.ParallelLoop)
    return numbered
