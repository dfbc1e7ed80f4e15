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

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial

from okl_py.backends.okl.parallel_loops import as_written
from okl_py.derive import effects, forms, loops
from okl_py.derive.effects import Effects, Footprint
from okl_py.passes.normalize import tile_loops
from okl_py.tree import build, walk
from okl_py.tree import loops as parallel_loops
from okl_py.tree import nodes as n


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
    are_independent = second and (first or (second[0] is n.Level.INNER and not _meets_itself(loop, tile, host)))
    has_positions = walk.holds_barrier(loop) or any(s.storage is n.Storage.EXCLUSIVE for s in forms.mentioned_by(loop))
    if are_independent and not has_positions:
        return (loop if tile_loops.checks_its_end(tile) else _in_whole_tiles(loop, tile),)
    others = tuple(attribute for attribute in loop.attributes if attribute is not tile)
    halves = tile_loops.split(replace(loops.header(loop), body=loop.body), tile, others)
    return walk.map_statements(
        (halves,), lambda s: (_with_blocks_outside(as_written(s)) if isinstance(s, n.ParallelLoop) else s,)
    )


def _in_whole_tiles(loop: n.Loop, tile: n.Attribute) -> n.Loop:
    """A loop with `check=false`, as one that ends where its last tile does."""
    header, size = replace(loops.header(loop), body=loop.body), tile.arguments[0]
    assert isinstance(size, n.Expr)
    whole = as_written(replace(header, count=build.multiply(build.divide_up(header.count, size), size)))
    attributes = tuple(replace(each, keywords=()) if each is tile else each for each in loop.attributes)
    return replace(whole, attributes=attributes)


def _with_blocks_outside(loop: n.Loop) -> n.Loop:
    """Two nested `@tile` loops leave an `@outer` loop inside an `@inner` one. They change places."""
    nested = loops.loops_in(loop.body, loops.is_outer) if loops.is_inner(loop) else []
    if not nested:
        return loop
    body = None if loops.is_inner(nested[0]) else body_without(loop, nested[0])
    if body is None:
        reason = "nested tiles with a @barrier or @exclusive data need independent bounds"
        forms.refuse(f"{reason}, and all their work in the innermost loop", loop.span)
    return replace(nested[0], body=(_with_blocks_outside(replace(loop, body=body)),))


def body_without(parent: n.Loop, child: n.Loop) -> n.Body | None:
    """A loop's body with that of a loop inside it in the latter's place, if each iteration can repeat all the rest."""
    rest, header = forms.replacing(parent.body, {child: ()}), replace(child, body=())
    own = walk.declared_in(rest)
    is_simple = all(isinstance(each, n.Declare | n.If) for each in walk.statements(rest))
    is_steady = forms.written_by(child).isdisjoint({*own, *forms.read_by(*rest)})
    is_free = forms.read_by(header).isdisjoint({*own, loops.iterator_of(parent)})
    is_safe = child in parent.body or not any(map(walk.may_trap, forms.operands_of(header)))
    return (
        forms.replacing(parent.body, {child: child.body}) if is_simple and is_steady and is_free and is_safe else None
    )


def _meets_itself(loop: n.Loop, tile: n.Attribute, host: n.Body) -> bool:
    """Whether a position of a block-stride loop comes back to an element, as in `s[c % 64] = s[c % 64] / 2 + x[c]`."""
    header, size, algebra = loops.header(loop), tile.arguments[0], loops.algebra_of(host)
    if not (isinstance(size, n.Expr) and size.value and header.step.value):
        return False

    def offset_at(place: n.Expr, trip: int) -> Hashable:
        value = build.converted(build.literal(trip * int(header.step.value or 0)), header.iterator.type)
        place = forms.written_out(place, algebra.definitions, walk.declared_in(loop.body))
        offset = effects.offset_of(forms.substituted(place, {header.iterator: value}), algebra)
        return offset.key if offset else object()

    outside = forms.written_by(loop) - walk.declared_in([loop])
    stores = [store for each, store in forms.stores_in([loop]) if isinstance(each, n.Evaluate)]
    reads = [place for each in walk.statements(loop.body) for place in forms.places_in(*forms.operands_of(each))]
    for store in stores:
        if forms.root(store.target) in outside and offset_at(store.target, 0) != offset_at(store.target, 1):
            # The order of additions alone does not matter.
            others = (*reads, *(each.target for each in stores if not store.adds))
            for other in (each for each in others if forms.root(each) is forms.root(store.target)):
                trips = (0, int(size.value)), (int(size.value), 0)
                if any(offset_at(store.target, ours) == offset_at(other, theirs) for ours, theirs in trips):
                    return True
    return False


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
