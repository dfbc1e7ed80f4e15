"""Makes the iterations of each parallel loop independent in the way that they look.

Some `@tile` loops hide an ordinary loop, whose order matters, and are split. Each `@inner` loop gets the number of its
axis, which would otherwise change if a loop inside it were dropped. A variable that each iteration uses by itself is
declared inside the loop, since its gradient must be the iteration's own too:

    double v;                                for (int t = 0; t < 64; ++t; @inner(0)) {
    for (int t = 0; t < 64; ++t; @inner) {     double v;
      v = x[t];                                v = x[t];
      y[t] = v * v;                            y[t] = v * v;
    }                                        }
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from okl_py.backends.okl.parallel_loops import as_written
from okl_py.derive import effects, forms, loops
from okl_py.derive.effects import Effects, Footprint
from okl_py.derive.meeting import Meetings
from okl_py.passes.normalize import tile_loops
from okl_py.tree import build, walk
from okl_py.tree import loops as parallel_loops
from okl_py.tree import nodes as n
from okl_py.tree.types import Pointer


def with_independent_iterations(body: n.Body) -> n.Body:
    body = walk.map_statements(walk.map_statements(body, partial(_split, host=body)), _with_declarations_sunk)
    body = loops.map_nests(body, lambda nest: (_numbered(nest, frozenset(), set(), _is_one_chain(nest)),))
    body = _with_own_variables(Effects(body), body, {})
    for loop in loops.loops_in(body, loops.is_outer):
        _check_exclusive_data(loop)
    return body


def _check_exclusive_data(parent: n.Loop) -> None:
    """An `@outer` loop that is alone in its parent may get a block for each iteration, or one for all of them."""
    match loops.outermost(parent.body, lambda loop: bool(loops.loops_in([loop]))):
        case [child] if loops.is_outer(child):
            rest = forms.replacing(parent.body, {child: ()})
            initialised = {each.symbol for each in walk.statements(rest) if isinstance(each, n.Declare) and each.init}
            for statement, store in forms.stores_in(child.body):
                symbol = forms.root(store.target)
                if symbol.storage is n.Storage.EXCLUSIVE and symbol in initialised | forms.written_by(*rest):
                    reason = f"'{symbol.name}' may carry a value from one block to another"
                    forms.refuse(f"{reason}; declare it inside the innermost @outer loop", statement.span)


def _split(loop: n.Stmt, host: n.Body) -> n.Body:
    if not (isinstance(loop, n.Loop) and (tile := parallel_loops.attribute(loop, "tile"))):
        return (loop,)
    first, second = tile_loops.roles_of(tile)
    are_independent = second and (first or second[0] is n.Level.INNER)
    has_positions = walk.holds_barrier(loop) or any(s.storage is n.Storage.EXCLUSIVE for s in forms.mentioned_by(loop))
    if are_independent and not first and _reads_other_iterations(loop, host):
        are_independent = False  # The iterations that one position takes are in order, as for `s[c % 64] *= x[c]`.
    if are_independent and tile_loops.checks_its_end(tile) and not has_positions:
        return (loop,)
    others = tuple(attribute for attribute in loop.attributes if attribute is not tile)
    halves = tile_loops.split(replace(loops.header(loop), body=loop.body), tile, others)
    return walk.map_statements((halves,), lambda s: (as_written(s) if isinstance(s, n.ParallelLoop) else s,))


def _reads_other_iterations(loop: n.Loop, host: n.Body) -> bool:
    """Whether an iteration may read an element that another assigns to. Indices from memory are trusted to differ."""
    algebra = loops.algebra_of(host)

    def is_indirect(place: n.Expr) -> bool:
        offset = effects.offset_of(place, algebra)
        terms = (term.expr for term in (offset.terms if offset else ()))
        return any(isinstance(node, n.Index) for node in walk.walk(*terms))

    stores = [s for s, store in forms.stores_in([loop]) if isinstance(s, n.Evaluate) and not is_indirect(store.target)]
    arrays = {s for s in forms.written_by(*stores) if isinstance(s.type, Pointer) or s.storage is n.Storage.SHARED}
    body, reads = forms.with_reads_as_stores(loop.body, arrays)
    if not reads:
        return False
    meetings = Meetings(replace(loop, body=body), host)
    pairs = ((store, read) for store in stores for read in reads if forms.written_by(store) == forms.written_by(read))
    return any(0 in meetings.levels_that_meet(store, read) for store, read in pairs)


def _with_declarations_sunk(parent: n.Stmt) -> n.Body:
    """Real constants move into a nested `@outer` loop, since its blocks could not add up their gradients."""
    nested = loops.loops_in(walk.substatements(parent), loops.is_outer) if loops.is_parallel(parent) else []
    if not (nested and isinstance(parent, n.Loop)):
        return (parent,)
    child, written = nested[0], forms.written_by(parent)
    rest = forms.replacing(parent.body, {child: (replace(child, body=()),)})
    sunk: list[n.Stmt] = []
    for each in reversed(parent.body):
        if isinstance(each, n.Declare) and each.symbol.type.is_float and each.symbol.storage is n.Storage.LOCAL:
            is_used = each.symbol in forms.mentioned_by(*(other for other in rest if other not in sunk))
            if not is_used and written.isdisjoint({each.symbol, *forms.read_by(each)}):
                sunk.insert(0, each)
    changes: dict[n.Stmt, n.Body] = {**dict.fromkeys(sunk, ()), child: (replace(child, body=(*sunk, *child.body)),)}
    return (replace(parent, body=forms.replacing(parent.body, changes)),)


def _is_one_chain(nest: n.Loop) -> bool:
    return len(loops.chain_of(nest)) == len(loops.loops_in([nest]))


def _numbered(statement: n.Stmt, above: frozenset[int], below: set[int], keeps_tiles: bool) -> n.Stmt:
    """Numbers the `@inner` axes by the rule of passes/normalize/axes.py. The axes that it uses are added to `below`."""
    if not (isinstance(statement, n.Loop) and loops.is_inner(statement)):
        return walk.map_bodies(statement, lambda body: tuple([_numbered(s, above, below, keeps_tiles) for s in body]))
    given = {axis for level, axis in loops.roles(statement) if level is n.Level.INNER and axis is not None}
    taken: set[int] = set()
    body = tuple([_numbered(inner, above | given, taken, keeps_tiles) for inner in statement.body])

    def number(attribute: n.Attribute) -> n.Attribute:
        if attribute.name == "tile":
            halves = [number(each) if isinstance(each, n.Attribute) else each for each in attribute.arguments[::-1]]
            return attribute if keeps_tiles else replace(attribute, arguments=tuple(halves[::-1]))
        if attribute.name != "inner" or attribute.arguments:
            return attribute
        axis = next((free for free in range(3) if free not in taken | above | given), 0)
        taken.add(axis)
        return loops.inner_attribute(axis)

    attributes = tuple(map(number, statement.attributes))
    below |= taken | given
    return replace(statement, body=body, attributes=attributes)


def _with_own_variables(facts: Effects, body: n.Body, live: Footprint) -> n.Body:
    """`live` has what is read after the body."""
    result = []
    for statement in reversed(body):
        own, inside = facts.of_statement(statement), live
        if isinstance(statement, n.Loop) and not loops.is_parallel(statement):
            inside = effects.joined(live, own.reads, facts.over_all_trips(statement, facts.of(*statement.body).reads))
        new = walk.map_bodies(statement, partial(_with_own_variables, facts, live=inside))
        if isinstance(new, n.Loop) and loops.is_parallel(new):
            new = with_copies(facts, new, [symbol for symbol in _scratch_of(facts, new) if symbol not in live])
        result.append(new)
        live = facts.live_before(statement, live)
    return tuple(reversed(result))


def _scratch_of(facts: Effects, loop: n.Loop) -> list[n.Symbol]:
    """The variables from outside a loop in which no iteration reads what another has written."""
    own = facts.of(*loop.body)
    plain = forms.written_by(*(each for each in walk.statements(loop.body) if isinstance(each, n.Evaluate)))
    kinds = (n.Storage.LOCAL,) if loops.is_inner(loop) else (n.Storage.LOCAL, n.Storage.SHARED, n.Storage.EXCLUSIVE)
    found = [symbol for symbol in own.writes if symbol in plain and symbol.storage in kinds]
    if loops.is_inner(loop) and walk.holds_barrier(loop):  # The compiler refuses such a loop if iterations may meet.
        return found
    carried = effects.meeting(*(facts.over_all_trips(loop, footprint) for footprint in (own.reads, own.writes)))
    return [symbol for symbol in found if symbol not in carried]


def with_copies(facts: Effects, loop: n.Loop, variables: Iterable[n.Symbol]) -> n.Loop:
    """The loop in which each iteration works on copies of some variables, and leaves those themselves alone."""
    copies = {
        symbol: n.Symbol(symbol.name, symbol.type, span=symbol.span) if loops.is_inner(loop) else replace(symbol)
        for symbol in variables
    }
    if not copies:
        return loop
    start: list[n.Stmt] = []
    # No barrier brings another position's value into a plain variable.
    reads = facts.of(*walk.map_statements(loop.body, lambda s: () if isinstance(s, n.Barrier) else (s,))).reads
    for symbol, copy in copies.items():
        start.append(n.Declare(symbol.span, copy))
        if symbol in reads:
            start += forms.copying(build.variable(copy), build.variable(symbol))
    uses = {symbol: build.variable(copy) for symbol, copy in copies.items()}
    return replace(loop, body=(*start, *(forms.substituted(statement, uses) for statement in loop.body)))
