"""Puts each statement that uses `@exclusive` data between `@inner` loops into loops over all the positions.

    @exclusive double v = x[b];              @exclusive double v;
                                             for (int x = 0; x < 64; ++x; @inner(0)) v = x[b];

That is what the statement means, and it shows the adjoint that many positions add to the gradient of `x[b]`.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.derive import forms, loops
from okl_py.derive.blocks import Block
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import initialisation


def with_positions(body: n.Body) -> n.Body:
    algebra = loops.algebra_of(body)

    def in_nest(nest: n.Loop) -> n.Body:
        block = Block(nest, algebra)
        return _statement(nest, block, frozenset(block.sizes))

    return loops.map_nests(body, in_nest)


def without_common_indices(body: n.Body) -> n.Body:
    """Replaces an `@exclusive` integer that only ever gets one value of the block's, as in `e = elements[b]`.

    The analyses of subscripts then see that all positions have the same.
    """
    written, values = forms.written_by(*body), dict[n.Symbol, n.Expr]()
    declared = [each for each in walk.statements(body) if isinstance(each, n.Declare)]
    stores = list(forms.stores_in(body))
    for at, declaration in enumerate(declared):
        symbol = declaration.symbol
        if symbol.storage is not n.Storage.EXCLUSIVE or not symbol.type.is_integer or declaration.init:
            continue
        own = [(each, store) for each, store in stores if symbol in forms.written_by(each)]
        if own and all(
            isinstance(s, n.Evaluate) and not store.op and updates.same(store.source, own[0][1].source)
            for s, store in own
        ):
            later = {each.symbol for each in declared[at:]}
            if all(
                s not in written and s not in later and s.storage is not n.Storage.EXCLUSIVE
                for s in walk.symbols_in(own[0][1].source)
            ):
                values[symbol] = build.converted(own[0][1].source, symbol.type)
    body = forms.replacing(body, {each: () for each, store in stores if forms.root(store.target) in values})
    return tuple(forms.substituted(statement, values) for statement in body)


def _is_exclusive(symbol: n.Symbol) -> bool:
    return symbol.storage is n.Storage.EXCLUSIVE


def _statement(statement: n.Stmt, block: Block, missing: frozenset[int]) -> n.Body:
    """`missing` has the axes on which no loop around the statement gives it a position."""
    if isinstance(statement, n.Loop) and loops.is_inner(statement):
        if not loops.loops_in(statement.body):
            return (statement,)
        missing -= {loops.axis_of(statement)}
    if loops.loops_in([statement]) or walk.holds_barrier(statement):
        return (walk.map_bodies(statement, lambda body: walk.flat_map(body, lambda s: _statement(s, block, missing))),)
    if isinstance(statement, n.Declare) and statement.symbol.storage is n.Storage.EXCLUSIVE:
        if not statement.init or all(symbol.is_constant for symbol in forms.read_by(statement)):
            return (statement,)
        return replace(statement, init=None), *block.at_every_position(initialisation(statement), missing)
    if not any(s.storage is n.Storage.EXCLUSIVE and not s.is_constant for s in forms.mentioned_by(statement)):
        return (statement,)
    declared = walk.declared_in([statement])
    is_mixed = not all(map(_is_exclusive, forms.written_by(statement) - declared))
    is_common = not any(map(_is_exclusive, walk.symbols_in(*forms.operands_of(statement))))
    if any(map(_is_exclusive, declared)) or (is_mixed and is_common and isinstance(statement, n.If | n.Loop)):
        return (walk.map_bodies(statement, lambda body: walk.flat_map(body, lambda s: _statement(s, block, missing))),)
    if isinstance(statement, n.Declare) or is_mixed:
        forms.refuse(
            "this takes a value from @exclusive data, outside the @inner loops that give it a position", statement.span
        )
    return block.at_every_position((statement,), missing)
