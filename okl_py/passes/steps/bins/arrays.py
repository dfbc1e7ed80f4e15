"""Finds the arrays that a nest only scatters updates over, and what the host must test before those are put off.

An update may be put off if it commutes with the others, nobody is handed the old value, and no other access could tell.
One in another tile could not, since it would race with the update. So only those that may follow it in its own tile
matter. If such an access goes through another pointer, the launch tests that the two arrays are apart.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from okl_py.analysis.addresses import AddressReader
from okl_py.analysis.facts import Facts
from okl_py.analysis.linear import Linear, Term
from okl_py.analysis.reductions import UpdatePlaces, combiner
from okl_py.analysis.stretches import Stretch, stretch_at, stretches
from okl_py.diagnostics import Declined, Span
from okl_py.passes.compilation import Site
from okl_py.passes.steps.bins.lengths import Lengths
from okl_py.tree import build, places, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Field, Pointer, Scalar, Space


class Kind(NamedTuple):
    """What the updates that share bins have in common."""

    pointer: n.Symbol
    """The host's pointer to the array."""
    fields: tuple[Field, ...]
    """The members that lead from an element of the array to the number, if it is an array of structs."""
    type: Scalar
    op: str

    @property
    def start(self) -> n.Expr:
        """The array as a flat one, whose elements each have one bin."""
        pointer = build.variable(self.pointer)
        return pointer if self.fields else build.converted(pointer, Pointer(self.type))

    def place(self, index: n.Expr) -> n.Expr:
        place = build.index(self.start, index)
        for field in self.fields:
            place = build.member(place, field)
        return place

    def index_of(self, update: n.Atomic) -> n.Expr:
        """The inverse of `place`."""
        element = places.of(update.target).root if self.fields else update.target
        if isinstance(element, n.Index) and updates.same(element.base, self.start):
            return element.index
        return build.binary("-", build.address_of(element), self.start)


class Scatter(NamedTuple):
    """The updates of one kind, in the nest as written."""

    updates: tuple[n.Atomic, ...]
    origin: n.Expr
    """The index of the first element that they are likely to reach. It may follow from the `@outer` iterators."""
    length: n.Expr | None
    """How many elements from there on they are likely to reach, if anything tells."""
    is_proved: bool
    """Whether they are sure to reach no others."""
    trips: int
    """A guess at how often one position makes one of them."""
    witnesses: Sequence[Stretch]
    """What the accesses through other pointers may touch, of those that must not reach the elements."""
    origins: Sequence[Stretch]
    """Where the elements at the origins of all tiles lie, if there are witnesses."""
    follows_data: bool
    """Whether data chooses the elements, and chooses among the same ones in every tile."""

    def has_copy(self, update: n.Atomic) -> bool:
        """Whether an update of a later form of the nest stands for one of these. Other steps make updates too."""
        return any(update.span is each.span for each in self.updates)


def kind_of(facts: Facts, update: n.Atomic) -> Kind | None:
    """It is None unless the update is sure to go to an element of one of the host's arrays."""
    cells = {access.cell for access in facts.frame.accesses(update) if access.at is update.target}
    type, (root, selectors) = update.target.type, places.of(update.target)
    if update.total is not None or [cell.space for cell in cells] != [Space.GLOBAL] or not isinstance(type, Scalar):
        return None
    pointer = cells.pop().symbol
    if pointer is None or facts.definitions.is_modified(pointer) or not isinstance(pointer.type, Pointer):
        return None
    fields = tuple(selector.field for selector in selectors if isinstance(selector, n.Member))
    is_element = isinstance(root, n.Index) and updates.same(root.base, build.variable(pointer))
    is_member = is_element and len(fields) == len(selectors)
    return Kind(pointer, fields if is_member else (), type, combiner(update.op))


class Scatters:
    """Sorts the updates of the nest as written into those that may have bins, and the others."""

    def __init__(self, site: Site) -> None:
        self._site, self._facts = site, site.facts
        self._places = UpdatePlaces(site.facts, site.loop, site.plan.extents)
        self._lengths = Lengths(site.facts, site.plan.extents)
        self._addresses = AddressReader(site.facts.algebra(), site.facts.host.symbols)
        self.found: dict[Kind, Scatter] = {}
        self.reasons: list[str] = []
        """Why each of the other arrays can have no bins."""
        self.obstacles: dict[Kind, Declined] = {}
        """The same, for those whose updates are sure to go to one array."""
        by_kind: dict[Kind, list[n.Atomic]] = {}
        others: set[Span] = set()
        for update in self._places.updates:
            if (kind := kind_of(site.facts, update)) and not self._may_be_ordered(update):
                by_kind.setdefault(kind, []).append(update)
                continue
            others.add(update.span)
            if not kind and update.total is None and self._places.space(update) is Space.GLOBAL:
                place = update.span.position
                self.reasons.append(f"the update at {place} may go to several arrays, or its pointer is assigned to")
        for kind, members in by_kind.items():
            try:
                if any(update.span in others for update in members):  # `has_copy` could not tell the two apart.
                    raise Declined("a macro repeats one of its updates as a reduction")
                self.found[kind] = self._scatter(kind, members)
            except Declined as reason:
                self.obstacles[kind] = reason
                self.reasons.append(f"'{kind.pointer.name}' can have no bins, since {reason}")

    def _may_be_ordered(self, update: n.Atomic) -> bool:
        """The total of a block's floating-point `@reduce` is by now an atomic update that one position makes."""
        return update.target.type.is_float and (update.reduces or self._places.is_made_by_one(update))

    def _scatter(self, kind: Kind, members: list[n.Atomic]) -> Scatter:
        witnesses = {witness for update in members for witness in self._witnesses(update)}
        origin, indices = build.ZERO, [kind.index_of(update) for update in members]
        forms = [form for update in members if (form := self._form_of_index(kind, update))]
        is_irregular, in_all_tiles = not forms or self._is_scattered_within_a_tile(forms), True
        if len(forms) == len(members):
            moving = [self._part_for_the_tile(form) for form in forms]
            in_all_tiles = not any(part.terms for part in moving)
            if not in_all_tiles and is_irregular and len({part.key for part in moving}) == 1:
                origin, forms = moving[0].expression(), [form.plus(moving[0], -1) for form in forms]
            has_pointers = any(isinstance(each, n.Binary) and isinstance(each.left.type, Pointer) for each in indices)
            if has_pointers or origin.value != 0:
                indices = [form.expression() for form in forms]
        pairs, length = list(zip(members, indices, strict=True)), None
        if in_all_tiles or origin.value != 0:
            length = self._lengths.of(kind.pointer.dim if in_all_tiles else (), pairs)
        return Scatter(
            updates=tuple(members),
            origin=origin,
            length=length,
            is_proved=length is not None and all(self._lengths.is_proved(*pair, length) for pair in pairs),
            trips=max(map(self._lengths.bounds.trips, members)),
            witnesses=stretches(self._facts, witnesses),
            origins=[stretch_at(self._facts, update, kind.place(origin)) for update in members if witnesses],
            follows_data=in_all_tiles and is_irregular,
        )

    def _witnesses(self, update: n.Atomic) -> list[n.Node]:
        """The author of a `@reduce` promises that no other pointer reaches its place before it is complete."""
        if obstacle := updates.why_irreducible(update):
            raise Declined(obstacle)
        if "volatile" in build.qualifiers_of(update.target):
            raise Declined("it is volatile")
        if any(access.writes and access.at is not update.target for access in self._facts.frame.accesses(update)):
            raise Declined("an update has side effects")
        found = list(self._places.possible_witnesses(update, self._site.loop, in_operands=True))
        if own := next((access for access in found if access.cell in self._places.cells(update)), None):
            place = own.at.span.position
            remedy = f"move the other use of '{own.cell.name}', at {place}, into a nest of its own"
            raise Declined(f"the nest also uses it at {place}", remedy)
        return [] if update.reduces else [access.at for access in found]

    def _form_of_index(self, kind: Kind, update: n.Atomic) -> Linear | None:
        """The index as a polynomial, with any pointers in between seen through."""
        size = build.pointee(kind.start.type).size
        address = self._addresses.of(places.of(update.target).root if kind.fields else update.target)
        if address is None or address.base is not kind.pointer or (offset := address.offset).wraps:
            return None
        return offset.divided_by(size)

    def _part_for_the_tile(self, index: Linear) -> Linear:
        """The terms of an index that follow from the tile's number, as `256 * row` does in `256 * row + x[i]`."""
        host = self._facts.host.symbols
        tiles = {loop.iterator for loop in self._places.grid if self._is_plain(loop)}
        return Linear(
            {
                term: factor
                for term, factor in index.terms.items()
                if term.symbols & tiles and all(_is_one_of(each, tiles | host) for each in term.factors or (term,))
            }
        )

    def _is_plain(self, loop: n.ParallelLoop) -> bool:
        """Whether the iterator of an `@outer` loop can be worked out from its position, whatever guards the loop."""
        parts = loop.start, loop.step
        is_on_host = walk.symbols_in(*parts).keys() <= self._facts.host.symbols
        return is_on_host and all(self._facts.on_host(part) and not walk.may_trap(part) for part in parts)

    def _is_scattered_within_a_tile(self, indices: Sequence[Linear]) -> bool:
        """Whether an index has more to it than loops' iterators, with which each position would have its own bin."""
        iterators = {loop.iterator for loop in walk.parallel_loops([self._site.loop])}
        regular = iterators | self._facts.host.symbols | {h.counter for h in self._facts.definitions.counted.values()}
        terms = [each for index in indices for term in index.terms for each in term.factors or (term,)]
        return not all(_is_one_of(term, regular) for term in terms)


def _is_one_of(term: Term, symbols: Container[n.Symbol]) -> bool:
    return isinstance(term.expr, n.Variable) and term.expr.symbol in symbols
