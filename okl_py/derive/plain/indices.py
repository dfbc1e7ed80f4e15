"""Writes out the indices that a helper or an `@exclusive` variable would hide from the analyses of subscripts.

A helper such as `int at(int i, int j) { return i + 64 * j; }` is replaced by its expression. An `@exclusive` index is
computed again in each phase that uses it:

    @exclusive int e;                                    for (int t = 0; t < 4; ++t; @inner) {
    for (int t = 0; t < 4; ++t; @inner) e = first + t;     const int e = first + t;
    for (int t = 0; t < 4; ++t; @inner)                    if (e < n) ...
      if (e < n) ...                                     }

That is legal if the index has one assignment, which every position makes, and whose value depends only on the position
and on variables that never change.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from okl_py.derive import forms, loops
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, INT, LONG

_INDEX_OPERATORS = ("+", "-", "*", "%", "<", "<=", ">", ">=", "==", "!=", "min", "max")


def with_index_helpers_written_out(body: n.Body) -> n.Body:
    def visit(statement: n.Stmt) -> n.Body:
        is_simple = isinstance(statement, n.Declare) or forms.as_store(statement)
        return (walk.rewrite(statement, _written_out) if is_simple else statement,)

    def in_nest(nest: n.Loop) -> n.Body:
        return walk.map_statements((nest,), visit)

    return loops.map_nests(body, in_nest)


def _written_out(node: n.Node, callers: tuple[n.Function, ...] = ()) -> n.Node | None:
    """No argument has an effect in the plain form, so it may be evaluated any number of times."""
    match node:
        case n.Call(function=n.Function(body=(n.Return(expr=n.Expr() as result),)) as helper) if helper not in callers:
            result = walk.rewrite(result, partial(_written_out, callers=(*callers, helper)))
            if node.type in (INT, LONG) and all(map(_is_index_arithmetic, walk.walk(result))):
                arguments = (walk.rewrite(each, partial(_written_out, callers=callers)) for each in node.arguments)
                values = {
                    s: build.converted(each, s.type) for s, each in zip(helper.parameters, arguments, strict=True)
                }
                return build.converted(forms.substituted(result, values), node.type)
    return None


def _is_index_arithmetic(node: n.Node) -> bool:
    if isinstance(node, n.Binary | n.Builtin):
        return (node.op if isinstance(node, n.Binary) else node.name) in _INDEX_OPERATORS
    return isinstance(node, n.Variable | n.Literal | n.Conditional | n.Cast)


def with_indices_computed_again(body: n.Body) -> n.Body:
    written = forms.written_by(*body)

    def in_block(statement: n.Stmt) -> n.Body:
        if not (isinstance(statement, n.Loop) and loops.is_outer(statement) and not loops.is_inner(statement)):
            return (statement,)
        for symbol in [each.symbol for each in statement.body if isinstance(each, n.Declare)]:
            if symbol.storage is n.Storage.EXCLUSIVE and symbol.type.is_integer:
                statement = replace(statement, body=_without(symbol, statement.body, written) or statement.body)
        return (statement,)

    return walk.map_statements(body, in_block)


def _without(index: n.Symbol, body: n.Body, written: set[n.Symbol]) -> n.Body | None:
    """The body of a block without one index, which its first user must assign."""
    users = [each for each in body if index in forms.mentioned_by(each)]
    first = users[0] if users else None
    stores = [(each, store) for each, store in forms.stores_in(body) if index in forms.written_by(each)]
    if not (isinstance(first, n.Loop) and loops.is_inner(first) and len(stores) == 1):
        return None
    chain, (assignment, store) = loops.chain_of(first), stores[0]
    if assignment not in chain[-1].body or not isinstance(assignment, n.Evaluate) or store.op:
        return None
    before = chain[-1].body[: chain[-1].body.index(assignment)]
    used, own = walk.symbols_in(store.source).keys(), walk.declared_in(chain[-1].body)
    if walk.may_trap(store.source) or used & (written | own) or index in forms.read_by(*before):
        return None
    if any(symbol.storage is n.Storage.EXCLUSIVE for symbol in used) or (sizes := _sizes(chain)) is None:
        return None

    phases = [each for each in loops.outermost(tuple(users), loops.is_inner) if index in forms.mentioned_by(each)]
    changes: dict[n.Stmt, n.Body] = {}
    for phase in phases:
        theirs = loops.chain_of(phase)
        if _sizes(theirs) != sizes:
            return None
        iterators = {loops.axis_of(loop): build.variable(loops.iterator_of(loop)) for loop in theirs}
        value = forms.substituted(
            store.source, {loops.iterator_of(loop): iterators[loops.axis_of(loop)] for loop in chain}
        )
        constant = n.Symbol(index.name, index.type, CONST, span=index.span)
        rest = (each for each in theirs[-1].body if each is not assignment)
        uses = (forms.substituted(each, {index: build.variable(constant)}) for each in rest)
        changes[phase] = loops.around(theirs, (n.Declare(assignment.span, constant, value), *uses))
    result = forms.replacing(body, changes)
    return None if index in forms.mentioned_by(*result) else result


def _sizes(chain: list[n.Loop]) -> dict[int, object] | None:
    """The type and the constant values of each axis's iterator, if a chain has nothing but those loops."""
    if loops.loops_in(chain[-1].body) or any(loops.is_tiled(loop) or not loops.values_of(loop) for loop in chain):
        return None
    return {loops.axis_of(loop): (loops.iterator_of(loop).type, loops.values_of(loop)) for loop in chain}
