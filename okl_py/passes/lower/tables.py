"""Chooses the tables at file scope that go into a GPU's constant memory.

A multiply-add can take an operand straight from there, so a table of coefficients then needs no registers. But the
lanes of a warp are served one address at a time. So a table stays in global memory if most of the places that read it
give each position another element, or if it does not fit.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from okl_py.analysis.points_to import Frame
from okl_py.analysis.uniformity import Uniformity, Varies
from okl_py.passes.compilation import Compilation, Site, each_variant
from okl_py.plan import Variant
from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.types import Array, Space, holds_pointers


def place_tables(compilation: Compilation) -> Compilation:
    if not (room := compilation.target.constant_bytes):
        return compilation
    votes: Counter[n.Symbol] = Counter()  # A read that is the same for all positions counts for, and any other against.
    staying: set[n.Symbol] = set()
    for kernel in compilation.kernels:
        for nest in kernel.nests:
            facts = compilation.host_facts(kernel).of_nest(nest.variants[0].body)
            if any(access.cell.space is Space.CONSTANT for access in facts.accesses):
                for table, is_uniform in _reads(facts.frame, facts.uniformity, set()):
                    votes[table] += 1 if is_uniform else -1
                staying |= _must_stay_global(facts.body)
    chosen = set()
    for table in sorted(votes, key=lambda table: table.type.size):
        size = table.type.size + max(table.alignment, table.type.alignment)
        if votes[table] >= 0 and table not in staying and size <= room:
            chosen.add(table)
            room -= size

    def with_tables(site: Site) -> Variant:
        return replace(site.variant, plan=replace(site.plan, constant_tables=frozenset(chosen)))

    return each_variant(with_tables)(compilation) if chosen else compilation


def _reads(frame: Frame, uniformity: Uniformity, seen: set[Frame]) -> Iterator[tuple[n.Symbol, bool]]:
    """The table of each read, here or in a helper, and whether all positions read the same element there."""
    for cell, _, at in frame.within(frame.body):
        if cell.space is not Space.CONSTANT or cell.symbol is None:
            continue
        if isinstance(at, n.Call):
            if (callee := frame.callees[at]) not in seen:
                seen.add(callee)
                yield from _reads(callee, uniformity.inside(at), seen)
        elif isinstance(at, n.Expr) and isinstance(cell.symbol.type, Array) and not holds_pointers(cell.symbol.type):
            yield cell.symbol, not uniformity.of_expression(at) & Varies.IN_BLOCK


def _must_stay_global(body: n.Body) -> set[n.Symbol]:
    """The tables whose address is kept in another table, or may reach code that expects global memory."""
    nodes = list(walk.walk_with_helpers(*body))
    tables = {node.symbol for node in nodes if isinstance(node, n.Variable) and node.symbol.storage is n.Storage.FILE}
    handed_over = [part for node in nodes if isinstance(node, n.OpaqueCode) for part in walk.children(node)]
    if any(holds_pointers(part.type) or isinstance(part.type, Array) for part in handed_over):
        return tables
    return {symbol for table in tables if table.contents for symbol in walk.symbols_in(table.contents)}
