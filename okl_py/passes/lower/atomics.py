"""Makes an atomic update a plain one where nothing else can run at the same time.

Each update that stays atomic is given the space of its target, by which a dialect chooses the instruction.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import nodes as n
from okl_py.tree import updates, walk
from okl_py.tree.types import Space


def lower_atomics(site: Site) -> Variant:
    body = site.variant.body
    if not any(isinstance(statement, n.Atomic) for statement in walk.statements(body)):
        return site.variant
    contended = {Space.GLOBAL} if site.target.concurrent_tiles else set()
    if site.runs_threads:
        contended.add(Space.SHARED)

    def visit(statement: n.Stmt) -> n.Body:
        if not isinstance(statement, n.Atomic):
            return (statement,)
        spaces = {a.cell.space for a in site.facts.frame.accesses(statement) if a.at is statement.target}
        if not spaces & contended:
            return (updates.plain(statement),)
        return (replace(statement, space=spaces.pop() if len(spaces) == 1 else None),)

    return site.with_body(*walk.map_statements(body, visit))
