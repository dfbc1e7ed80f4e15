"""How the accesses of an iteration move through global memory as its coordinates grow."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from okl_py.analysis.addresses import AddressReader, SymbolicAddress
from okl_py.analysis.formulas import for_the_host
from okl_py.analysis.iteration_space import Coordinate, IterationSpace
from okl_py.analysis.linear import MODULUS_OF_32_BITS, Linear
from okl_py.analysis.points_to import Access
from okl_py.analysis.stretches import are_apart, stretches
from okl_py.diagnostics import Declined
from okl_py.machine.architecture import WIDEST_ACCESS_BYTES
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.loops import MOST_SHORT_TRIPS
from okl_py.tree.types import BOOL, CHAR, CONST, LONG, Pointer, Space

_TYPICAL_SIZE = 100
"""What an unknown size counts for, when strides are compared."""


class Accesses:
    def __init__(self, space: IterationSpace) -> None:
        self.space, self.facts = space, space.facts
        self.algebra = space.facts.algebra()
        self._reader = AddressReader(self.algebra, self.facts.host.symbols)
        self.counters = {header.counter for header in self.facts.definitions.counted.values()}
        self.known = {*self.facts.host.symbols, *self.counters, *(each.symbol for each in space.coordinates)}
        """The variables from which a regular address follows."""

    def within(self, *body: n.Stmt) -> list[Access]:
        """The accesses to global memory that some statements make. Output counts as a write."""
        return [access for access in self.facts.frame.within(body) if access.cell.space is Space.GLOBAL]

    def certain_loads(self, body: n.Body) -> list[n.Expr]:
        """The regular loads that are made whenever some statements are run, which have no jumps between them."""
        return [
            access.at
            for statement in body
            if isinstance(statement, n.Declare | n.Evaluate)
            for access in self.within(statement)
            if not access.writes and access.at not in walk.optional_parts(statement)
            if isinstance(access.at, n.Expr) and self.address(access.at)
        ]

    def address(self, place: n.Node) -> SymbolicAddress | None:
        """The address of a *regular* access: one that follows from the coordinates, counters and host's values."""
        if not isinstance(place, n.Index | n.Dereference | n.Member):
            return None
        address = self._reader.of(place)
        is_regular = address and isinstance(address.base.type, Pointer) and address.offset.depends_only_on(self.known)
        return address if is_regular else None

    def stride(self, place: n.Node, variable: n.Symbol) -> Linear | None:
        """By how many bytes a regular access moves when a variable grows by one, if that is always alike."""
        address = self.address(place)
        stride = address and self.algebra.derivative(address.offset, variable)
        return stride if stride and stride.depends_only_on(self.facts.host.symbols) else None

    def stride_in_elements(self, place: n.Expr, variable: n.Symbol) -> n.Expr | None:
        """The stride as a `long`, if it is a multiple of the place's size and no index wraps around."""
        address, stride, size = self.address(place), self.stride(place, variable), place.type.size
        if not (address and stride) or address.offset.modulus == MODULUS_OF_32_BITS:
            return None
        elements = stride.divided_by(size)
        return for_the_host(self.facts, elements) if elements else None

    def moves_with(self, place: n.Node, variable: n.Symbol) -> bool:
        stride = self.stride(place, variable)
        return stride is None or stride.value != 0

    def is_contiguous(self, place: n.Node, variable: n.Symbol) -> bool:
        """Whether neighbours along a variable touch the same lines of the cache."""
        stride = self.stride(place, variable)
        most = max(place.type.size, WIDEST_ACCESS_BYTES) if isinstance(place, n.Expr) else 0
        return bool(stride and stride.value and abs(stride.value) <= most)

    def is_across_rows(self, place: n.Node) -> bool:
        """Whether an access is contiguous along the second coordinate, so that a warp along the first would scatter."""
        x, y, *_ = (each.symbol for each in (*self.by_memory, self.by_memory[0]))
        return self.is_contiguous(place, y) and self.moves_with(place, x) and not self.is_contiguous(place, x)

    def is_long_loop(self, statement: n.Stmt) -> bool:
        """Whether a statement is a loop that counts up alike in all iterations, and is too long to unroll."""
        header = self.facts.definitions.counted.get(statement) if isinstance(statement, n.Loop) else None
        if not header or header.step != 1 or walk.jumps_out(walk.substatements(statement), n.Break):
            return False
        ends = self.algebra.of(header.start), self.algebra.of(header.bound)
        is_alike = all(not end.wraps and for_the_host(self.facts, end) for end in ends)
        return is_alike and (not self.is_short_loop(statement) or self.holds_long_loop(statement))

    def is_short_loop(self, statement: n.Stmt) -> bool:
        """Whether a statement is a constant loop of few trips."""
        header = self.facts.definitions.counted.get(statement) if isinstance(statement, n.Loop) else None
        return header is not None and header.values is not None and len(header.values) <= MOST_SHORT_TRIPS

    def holds_long_loop(self, loop: n.Stmt) -> bool:
        """Whether each trip of a loop is sure to run a long one."""
        body = tuple(walk.substatements(loop))
        return any(map(self.is_long_loop, body)) and not walk.jumps_out(body, n.Continue)

    @cached_property
    def outer_counters(self) -> set[n.Symbol]:
        """The counters of the long loops around other ones. All of a block's threads have them at the same values."""
        found, body = set(), self.space.body
        while loops := [each for each in body if self.is_long_loop(each) and self.holds_long_loop(each)]:
            found |= {self.trips(loop)[0] for loop in loops if isinstance(loop, n.Loop)}
            body = tuple(statement for loop in loops for statement in walk.substatements(loop))
        return found

    def trips(self, loop: n.Loop) -> tuple[n.Symbol, n.Expr, n.Expr]:
        """A long loop's counter, and its first value and count of trips as the host spells them."""
        header = self.facts.definitions.counted[loop]
        start, bound = self.algebra.of(header.start), self.algebra.of(header.bound)
        count = bound.plus(start, -1).plus(Linear({}, 1 if header.op == "<=" else 0))
        first, trips = for_the_host(self.facts, start), for_the_host(self.facts, count)
        assert first and trips
        return header.counter, first, trips

    @cached_property
    def loads_in_long_loops(self) -> list[n.Node]:
        return [each.at for each in self.within(*filter(self.is_long_loop, self.space.body)) if not each.writes]

    @cached_property
    def by_memory(self) -> list[Coordinate]:
        """The coordinates in the order of the block's axes.

        The first is the one along which most of the traffic is contiguous. The second is the one that gains most from
        being in the same block: the rest of the traffic is contiguous along it, or a long loop's loads ignore it.
        """
        accesses, in_loops = self.within(*self.space.body), self.loads_in_long_loops

        def order(coordinate: Coordinate) -> tuple[int, int, int]:
            symbol = coordinate.symbol
            contiguous = [each for each in accesses if self.is_contiguous(each.at, symbol)]
            weight = sum(8 if each.at in in_loops else 3 if each.writes else 2 for each in contiguous)
            strides = [_typical(stride) for each in accesses if (stride := self.stride(each.at, symbol))]
            return -weight, -sum(not self.moves_with(load, symbol) for load in in_loops), max(strides, default=0)

        return sorted(self.space.coordinates, key=order)

    def apart(self, stores: Iterable[Access], others: Iterable[Access]) -> n.Expr:
        """The host's test that, within each iteration, some stores miss some other accesses. It is zero if none can."""
        tests: dict[object, n.Expr] = {}
        for store, other in ((store, other) for other in others for store in stores):
            if store.cell.may_alias(other.cell):
                key, test = self._test_of_pair(store, other)
                tests.setdefault(key, test)
        return build.all_of(*tests.values())

    def _test_of_pair(self, store: Access, other: Access) -> tuple[object, n.Expr]:
        """Two accesses that move in step are as far apart in one iteration as in any other."""
        ours, theirs = self.address(store.at), self.address(other.at)
        if not (ours and theirs and isinstance(store.at, n.Expr) and isinstance(other.at, n.Expr)):
            return None, build.ZERO
        sizes = store.at.type.size, other.at.type.size
        lead = theirs.offset.plus(ours.offset, -1)
        key = ours.base, theirs.base, lead.key, sizes
        if lead.wraps or (distance := for_the_host(self.facts, lead)) is None:
            return (store.at, other.at), self._test_of_whole_arrays(store.at, other.at)
        if ours.base is theirs.base and lead.value is not None:
            return key, build.ZERO if -sizes[1] < lead.value < sizes[0] else build.ONE
        start = build.add(build.cast(build.variable(theirs.base), Pointer(CHAR, CONST)), distance)
        first, second = (build.literal(size, LONG) for size in sizes)
        return key, build.builtin("apart", BOOL, build.variable(ours.base), first, start, second)

    def _test_of_whole_arrays(self, store: n.Node, other: n.Node) -> n.Expr:
        bounds = {each.symbol: (each.first, build.subtract(each.end, build.ONE)) for each in self.space.coordinates}
        try:
            (written, *_), others = stretches(self.facts, [store], bounds), stretches(self.facts, [other], bounds)
        except Declined:
            return build.ZERO
        return build.all_of(*written.provisos, *are_apart(written.start, written.size_bytes, others))


def _typical(stride: Linear) -> int:
    sizes = (abs(factor) * _TYPICAL_SIZE ** len(term.factors or (term,)) for term, factor in stride.terms.items())
    return int(sum(sizes)) + abs(stride.constant)
