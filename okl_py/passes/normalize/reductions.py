"""Holds each `@reduce` to its rules, and spells its place so that it can be named where the reduction ends.

A place that runs through a short constant loop becomes a choice among fixed places, each of which gets a total:

    for (k = 0; k < 2; ++k) @reduce sums[k] += x;

becomes

    for (k = 0; k < 2; ++k) { if (k == 0) @reduce sums[0] += x; if (k == 1) @reduce sums[1] += x; }

An update that has one place for each row of the block, and must be a reduction, is marked with the axes of its rows.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

from okl_py.analysis.points_to import Access
from okl_py.analysis.reductions import UpdatePlaces
from okl_py.analysis.rows import RowScope, inner_loops_around, row_scope
from okl_py.diagnostics import TranslationError
from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import build, loops, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, Space, Type

MOST_PLACES = 64
"""The most places that one `@reduce` may run through in constant loops. The total of each takes a register."""
_NO_ORDER = (
    "a @reduce of floating-point numbers needs one place for the whole nest, or one for each block or for each row of "
    "a block, since only then is its order fixed; use @atomic if the last bits may differ between runs"
)


def settle_reductions(site: Site) -> Variant:
    if not any(isinstance(node, n.Atomic) for node in site.facts.definitions.notable):
        return site.variant
    site = site.at(_one_place_each(site))
    places = _places(site)
    settled = {update: _for_each_row(site, places, update) for update in places.updates}
    settled |= {each: _settled(site, places, each) for each, new in settled.items() if each.reduces and new is each}
    _check_first_values(site)
    return site.with_body(*walk.rewrite_body(site.variant.body, walk.replacing(settled)))


def _check_first_values(site: Site) -> None:
    """A `@reduce` adds to what its variable holds, so something else must have set that."""
    statements = list(walk.statements(site.variant.body))
    reductions = {each.target: each for each in statements if isinstance(each, n.Atomic) and each.reduces}
    if not reductions:
        return
    unset = {each.symbol for each in statements if isinstance(each, n.Declare) and not each.init}
    writes = [each for each in site.facts.frame.within(site.variant.body) if each.writes and each.cell.symbol in unset]
    are_set = {each.cell.symbol for each in writes if each.at not in reductions}
    for cell, _, at in writes:
        if cell.symbol and cell.symbol not in are_set:
            message = f"nothing gives '{cell.name}' a first value, and a @reduce starts from that; a sum needs 0"
            raise TranslationError(message, at.span, [("its declaration", cell.symbol.span)])


def _places(site: Site) -> UpdatePlaces:
    """The analysis of the nest's updates, for a block of any size, since the nest has no plan yet."""
    axes, unknown = loops.inner_axes(site.variant.body), build.variable(n.Symbol("size", INT))
    return UpdatePlaces(site.facts, site.loop, tuple(unknown if axis in axes else build.ONE for axis in range(3)))


def _one_place_each(site: Site) -> Variant:
    """`sums[k]`, in a short constant loop over k, becomes a choice among `sums[0]`, `sums[1]` and so on."""
    places, counted = _places(site), site.facts.definitions.counted
    choices: dict[n.Stmt, n.Stmt] = {}
    unrolled: set[n.Stmt] = set()
    for update in (each for each in places.updates if _may_need_totals(site, places, each)):
        around = {
            counted[loop].counter: loop
            for loop in places.around[update]
            if isinstance(loop, n.Loop) and loop in counted and _is_short(counted[loop].values)
        }
        if not (outermost := next(iter(around.values()), None)):
            continue
        # The place is worked out again from the definitions of its variables, so what they read must not have changed.
        place = places.expanded(update.target, outermost)
        values = {counter: counted[around[counter]].values for counter in walk.symbols_in(place) if counter in around}
        count = math.prod(len(each or ()) for each in values.values())
        is_vouched = update.target.type.is_float  # The user promises that a floating-point place does not move.
        if not values or count > MOST_PLACES or not places.is_steady(update, place, outermost, is_vouched, around):
            continue
        definition, term = build.define("term", update.operand, _term_type(update))
        branches: list[n.Stmt] = []
        for numbers in itertools.product(*filter(None, values.values())):
            at = {c: build.converted(build.literal(number), c.type) for c, number in zip(values, numbers, strict=True)}
            test = build.all_of(*(build.binary("==", build.variable(counter), at[counter]) for counter in at))
            one = replace(update, target=walk.rewrite(place, walk.substituting(at)), operand=term)
            branches.append(n.If(update.span, test, (one,)))
        choices[update] = n.Block(update.span, (definition, *branches))
        unrolled |= {around[c] for c in values if not walk.holds_parallel_loop(around[c]) and not around[c].pragmas}

    def visit(statement: n.Stmt) -> n.Body:
        new = choices.get(statement) or walk.map_bodies(statement, lambda body: walk.flat_map(body, visit))
        return (replace(new, pragmas=("unroll",)) if statement in unrolled and isinstance(new, n.Loop) else new,)

    return site.with_body(*visit(site.loop))


def _may_need_totals(site: Site, places: UpdatePlaces, update: n.Atomic) -> bool:
    """Whether several positions make an update that must be a reduction, and it is not one for each row as it is."""
    if not places.is_private(update):
        return update.reduces and not _own_row(site, places, update)
    symbols = {cell.symbol for cell in places.cells(update)}
    declares = [symbols <= walk.declared_in(loop.body) for loop in inner_loops_around(places, update)]
    is_in_a_rows_variable = any(declares) and not all(declares)
    return is_in_a_rows_variable and not (updates.why_irreducible(update) or _own_row(site, places, update))


def _is_short(values: range | None) -> bool:
    return bool(values and not values[MOST_PLACES:])


def _term_type(update: n.Atomic) -> Type:
    return update.operand.type if update.operand.type.size else update.target.type


def _own_row(site: Site, places: UpdatePlaces, update: n.Atomic) -> RowScope | None:
    """The rows of an update, if each has a place of its own, and nothing but a reduction can give the right answer.

    In memory, an `@atomic` and any update of an integer are right as they are.
    """
    is_private = places.is_private(update)
    if updates.why_irreducible(update) or not (is_private or updates.is_ordered(update)):
        return None
    if (row := row_scope(places, update)) is None or row.is_local:
        return row
    named = _iterators_in(site, places, update)
    is_own = all(loop.iterator in named or loop.count.value == 1 for loop in row.across)
    return row if is_own and not is_private and _is_the_blocks_own(site, places, update) else None


def _for_each_row(site: Site, places: UpdatePlaces, update: n.Atomic) -> n.Atomic:
    """The update with the axes of its rows, and its place as that is named after them. Or else the update itself."""
    if (row := _own_row(site, places, update)) is None:
        return update
    if use := places.premature_use(update, row.loop):
        if not update.reduces:
            return update
        raise _too_early(use, update, "its @inner loop")
    return replace(update, target=row.place, row_axes=row.along, space=Space.PRIVATE if row.is_local else None)


def _too_early(use: Access, update: n.Atomic, scope: str) -> TranslationError:
    message = f"'{use.cell.name}' is used before a @reduce into it is complete, which is when {scope} ends"
    return TranslationError(message, use.at.span, [("the @reduce", update.span)])


def _settled(site: Site, places: UpdatePlaces, update: n.Atomic) -> n.Atomic:
    """The update with its place as it is named at the end of its scope. Raises if it breaks a rule."""
    scope, place = next(places.scopes(update), (None, update.target))
    if scope and (use := places.premature_use(update, scope)):
        raise _too_early(use, update, "the nest" if scope is site.loop else "its @inner loop")
    if update.target.type.is_integer or places.is_private(update):  # Any order gives the same bits.
        return replace(update, target=place)
    if scope is site.loop:
        _check_tiles_can_share_a_block(site, update)
    elif (scope is None and places.inner_loop(update)) or not _is_the_blocks_own(site, places, update):
        raise TranslationError(_NO_ORDER, update.span)
    return replace(update, target=place)


def _check_tiles_can_share_a_block(site: Site, update: n.Atomic) -> None:
    if obstacle := site.facts.sees_the_grid:
        message = "a @reduce across the grid gives each block several @outer iterations, which this code would notice"
        raise TranslationError(message, obstacle.span, [("the @reduce", update.span)])


def _is_the_blocks_own(site: Site, places: UpdatePlaces, update: n.Atomic) -> bool:
    """Whether each tile updates a place of its own: a variable, or an element indexed by every `@outer` iterator."""
    if places.space(update) in (Space.SHARED, Space.PRIVATE):
        return True
    return {loop.iterator for loop in places.grid} <= _iterators_in(site, places, update)


def _iterators_in(site: Site, places: UpdatePlaces, update: n.Atomic) -> set[n.Symbol]:
    """The variables that index the place of an update, in a way that gives another place for each of their values."""
    starts = {loop.iterator: loop.start for loop in inner_loops_around(places, update)}
    found: set[n.Symbol] = set()
    pending: list[n.Node] = [places.expanded(update.target, site.loop)]
    while pending:
        match pending.pop():
            case n.Variable(symbol=symbol):
                found.add(symbol)
                pending += [places.expanded(starts.pop(symbol), site.loop)] if symbol in starts else []
            case n.Index() | n.Member() | n.Dereference() as node if node.type.is_integer:
                pass  # A number from a table may be the same for two blocks.
            case n.Binary(op="/", left=n.Variable(symbol=symbol), right=size):
                steps = [loop.step for loop in places.grid if loop.iterator is symbol and loop.start.value == 0]
                found |= {symbol} if any(updates.same(step, size) for step in steps) else set()
            case (
                n.Binary(op="+" | "-" | "*" | "<<")
                | n.Cast()
                | n.Index()
                | n.Member()
                | n.Dereference()
                | n.AddressOf() as node
            ):
                pending += walk.children(node)
    return found
