"""Which numbers of which variables some plain code reads and writes.

The numbers of an object are counted from its start. A *region* is a set of them, at constant distances from a base that
is linear in the variables of the scopes around the code. Inside `for (i = 0; i < 8; ++i)`, the place `s[2][i]` is the
distance 16 from the base `i`. Outside the loop, it is the distances 16 to 23 from no base. So the analysis sees both
that one iteration reads only what it has just written, and that a whole loop overwrites an array.
"""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import NamedTuple

from okl_py.analysis.linear import Algebra, Linear, Term
from okl_py.derive import forms, loops
from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.types import Array, Pointer, Record

Base = frozenset[tuple[Term, int]]
Region = tuple[Base | None, int]
Regions = dict[Base | None, int]
"""For each base, a bit for each distance. None is an unknown base."""
Footprint = dict[n.Symbol, Regions]
"""The regions of each variable. Neither level is changed once it is shared."""

OUTPUT = n.Symbol("the output", Pointer(Record("text")))
"""What `printf` and `assert` write to."""
_NO_BASE: Base = frozenset()
_BIAS = 64
"""The bit for the distance zero. The bits below it are for the negative distances of a stencil."""
_MOST_BITS = 2**16
_ANYWHERE: Regions = {None: 1}


class Summary(NamedTuple):
    reads: Footprint
    """What the code may read before it has written it."""
    writes: Footprint
    kills: Footprint
    """What the code is sure to write."""


def whole(symbol: n.Symbol) -> Regions:
    length = forms.length_of(symbol.type)
    if isinstance(symbol.type, Pointer) or length > _MOST_BITS:
        return _ANYWHERE
    return {_NO_BASE: ((1 << length) - 1) << _BIAS}


def overlap(ours: Regions, theirs: Regions) -> bool:
    return any(a != b or a is None or x & y for a, x in ours.items() for b, y in theirs.items())


def meeting(ours: Footprint, theirs: Footprint) -> list[n.Symbol]:
    """The variables of which two footprints may have a number in common."""
    return [symbol for symbol, regions in ours.items() if symbol in theirs and overlap(regions, theirs[symbol])]


def joined(ours: Footprint, *others: Footprint) -> Footprint:
    result = dict(ours)
    for other in others:
        for symbol, regions in other.items():
            old = result.get(symbol)
            result[symbol] = regions if old is None or old == regions else _union(old, regions)
    return result


def _union(ours: Regions, theirs: Regions) -> Regions:
    return ours | {base: bits | ours.get(base, 0) for base, bits in theirs.items()}


def without(ours: Footprint, killed: Footprint) -> Footprint:
    result = dict(ours)
    for symbol in killed:
        if symbol in ours:
            gone = killed[symbol]
            left = {base: rest for base, bits in ours[symbol].items() if (rest := bits & ~gone.get(base, 0))}
            if not left or (_NO_BASE in gone and gone[_NO_BASE] == whole(symbol).get(_NO_BASE)):
                del result[symbol]
            else:
                result[symbol] = left
    return result


def only(footprint: Footprint, symbols: Container[n.Symbol]) -> Footprint:
    return {symbol: regions for symbol, regions in footprint.items() if symbol in symbols}


class Effects:
    """The effects of the statements of one kernel, and of any new ones that change no integer which it does not."""

    def __init__(self, body: n.Body) -> None:
        self.algebra = loops.algebra_of(body)
        self._has_barriers = walk.holds_barrier(*body)
        self._summaries: dict[n.Stmt, Summary] = {}
        self._blocks: dict[n.Symbol, dict[int, int]] = {}
        """For each `@exclusive` variable whose block is regular, the block's size on each axis."""
        self._written = forms.written_by(*body)
        for nest in loops.nests_in(body):
            self._note_block(nest)

    def _note_block(self, nest: n.Loop) -> None:
        """A block is regular if its size is constant, and each phase is a chain of loops over the same axes."""
        chains = [loops.chain_of(phase) for phase in loops.outermost((nest,), loops.is_inner)]
        sizes: dict[int, int] = {}
        for loop in (loop for chain in chains for loop in chain):
            count = None if loops.is_tiled(loop) else loops.positions_of(loop, self.algebra).value
            if count is None:
                return
            sizes[loops.axis_of(loop)] = max(sizes.get(loops.axis_of(loop), 0), int(count))
        if all(len(chain) == len(sizes) and not loops.loops_in(chain[-1].body) for chain in chains):
            self._blocks |= {s: sizes for s in walk.declared_in([nest]) if s.storage is n.Storage.EXCLUSIVE}

    def of(self, *body: n.Stmt) -> Summary:
        """The effects of some statements, on the variables that they do not declare themselves."""
        reads: Footprint = {}
        writes: Footprint = {}
        kills: Footprint = {}
        for statement in reversed(body):
            own = self.of_statement(statement)
            reads = self.live_before(statement, reads)
            writes, kills = joined(writes, own.writes), joined(kills, own.kills)
            if isinstance(statement, n.Declare):
                writes, kills = _outside(writes, statement.symbol), _outside(kills, statement.symbol, is_sure=True)
        return Summary(reads, writes, kills)

    def live_before(self, statement: n.Stmt, live: Footprint) -> Footprint:
        """What may be read from a statement on, if `live` may be read after it."""
        if self._has_barriers and walk.holds_barrier(statement):
            # From there on, a position may read what any other has written.
            return {symbol: whole(symbol) for symbol in joined(live, self.of_statement(statement).reads)}
        own = self.of_statement(statement)
        live = _outside(live, statement.symbol) if isinstance(statement, n.Declare) else without(live, own.kills)
        return joined(live, own.reads)

    def of_statement(self, statement: n.Stmt) -> Summary:
        if statement not in self._summaries:
            self._summaries[statement] = self._summary(statement)
        return self._summaries[statement]

    def _summary(self, statement: n.Stmt) -> Summary:
        reads = self._footprint(forms.places_in(*forms.operands_of(statement)))
        if isinstance(statement, n.Declare):
            own = {statement.symbol: whole(statement.symbol)}
            return Summary(reads, own, own)
        if store := forms.as_store(statement):
            target = self._footprint([store.target])
            if isinstance(statement, n.Atomic):
                result = self._footprint(filter(None, [statement.result]))
                return Summary(joined(reads, target), joined(target, result), result)
            if store.op:
                return Summary(joined(reads, target), target, {})
            return Summary(reads, target, target if self._region(store.target) else {})
        if isinstance(statement, n.If):
            first, second = self.of(*statement.body), self.of(*statement.otherwise)
            both = without(first.kills, without(first.kills, second.kills))
            return Summary(joined(reads, first.reads, second.reads), joined(first.writes, second.writes), both)
        if isinstance(statement, n.Loop):
            return self._of_loop(statement, reads)
        return Summary(reads, {OUTPUT: _ANYWHERE} if isinstance(statement, n.Evaluate) else {}, {})

    def _of_loop(self, loop: n.Loop, header: Footprint) -> Summary:
        body = self.of(*loop.body)
        kills = self.over_all_trips(loop, body.kills, is_sure=True)
        if loops.is_inner(loop):
            # Each position has its own `@exclusive` data, so only what all of them write is overwritten.
            count, axis = loops.positions_of(loop, self.algebra).value, loops.axis_of(loop)
            reached = {symbol for symbol, sizes in self._blocks.items() if count and sizes.get(axis) == count}
            by_all = _outside(only(body.kills, reached), loops.iterator_of(loop), is_sure=True)
            kills = {s: regions for s, regions in kills.items() if s.storage is not n.Storage.EXCLUSIVE} | by_all
        reads = self.over_all_trips(loop, joined(header, body.reads))
        return Summary(reads, self.over_all_trips(loop, body.writes), kills)

    def over_all_trips(self, loop: n.Loop, footprint: Footprint, is_sure: bool = False) -> Footprint:
        """The footprint of a loop, from that of one iteration. One that `is_sure` may only come out too small."""
        if not loop.init:
            return {} if is_sure else footprint
        header = loops.header(loop)
        term, start = self.algebra.term(header.iterator), self.steady_form(header.start)
        step, count = header.step.value, self.algebra.of(header.count).value
        if is_sure and (count or 0) <= 0:
            return {}
        result: Footprint = {}
        for symbol, regions in footprint.items():
            spread: Regions = {}
            for base, bits in regions.items():
                factor = dict(base or ()).get(term)
                moved = None
                if base and factor and start is not None and step and count is not None:
                    first = Linear(dict(base)).without(term).plus(start, factor)
                    moved = _spread(first, bits, factor * int(step), count)
                spread = _union(spread, moved or {base: bits})
            result[symbol] = spread
        return _outside(result, header.iterator, is_sure)

    def never_changes(self, symbol: n.Symbol) -> bool:
        """Whether a variable keeps its first value to the end of its scope, or nothing writes through a pointer."""
        is_steady = isinstance(symbol.type, Pointer) or self.algebra.definitions.is_steady(symbol)
        return is_steady and symbol not in self._written

    def _footprint(self, places: Iterable[n.Expr]) -> Footprint:
        result: Footprint = {}
        for place in places:
            symbol = forms.root(place)
            if symbol.storage not in (n.Storage.FILE, n.Storage.ENUMERATOR):
                regions = self._region(place) or whole(symbol)
                result[symbol] = _union(result[symbol], regions) if symbol in result else regions
        return result

    def _region(self, place: n.Expr) -> Regions | None:
        offset = None if isinstance(place.type, Pointer) else offset_of(place, self.algebra)
        if offset is None or not self._is_steady(offset):
            return None
        return _spread(offset, ((1 << forms.length_of(place.type)) - 1) << _BIAS, 0, 1)

    def steady_form(self, expr: n.Expr) -> Linear | None:
        """An integer as a polynomial, if it is made of variables that keep their values."""
        form = self.algebra.multiplied_out(self.algebra.of(expr))
        return form if self._is_steady(form) else None

    def _is_steady(self, form: Linear) -> bool:
        is_steady = self.algebra.definitions.is_steady
        return all(term.pure and all(map(is_steady, term.symbols)) for term in form.terms)


def offset_of(place: n.Expr, algebra: Algebra) -> Linear | None:
    """How many numbers of its root come before a place, as a polynomial. It is None inside a union or behind a cast."""
    match place:
        case n.Variable():
            return Linear({})
        case n.Index(base=n.Variable() | n.Expr(type=Array())) if start := offset_of(place.base, algebra):
            return start.plus(algebra.multiplied_out(algebra.of(place.index)), forms.length_of(place.type))
        case n.Member(base=n.Expr(type=Record() as record)) if forms.has_parts(record):
            before = record.fields[: record.fields.index(place.field)]
            start = offset_of(place.base, algebra)
            return start and start.plus(Linear({}, sum(forms.length_of(field.type) for field in before)))
    return None


def shifted(bits: int, distance: int) -> int:
    return bits << distance if distance >= 0 else bits >> -distance


def _spread(start: Linear, bits: int, stride: int, count: int) -> Regions | None:
    """The regions of `count` copies of some bits, `stride` apart from `start` on. None if they do not fit."""
    ends = start.constant, start.constant + stride * max(count - 1, 0)
    lowest = (bits & -bits).bit_length() - 1
    if lowest + min(ends) < 0 or bits.bit_length() + max(ends) > _MOST_BITS + _BIAS:
        return None
    total = 0
    for trip in range(max(count, 1) if stride else 1):
        total |= shifted(bits, start.constant + stride * trip)
    return {frozenset(start.terms.items()): total}


def _outside(footprint: Footprint, variable: n.Symbol, is_sure: bool = False) -> Footprint:
    """A footprint as it is seen from outside the scope of a variable."""
    result = {symbol: regions for symbol, regions in footprint.items() if symbol is not variable}
    for symbol, regions in list(result.items()):
        kept = {b: bits for b, bits in regions.items() if not (b and any(variable in term.symbols for term, _ in b))}
        if len(kept) == len(regions):
            continue
        if not is_sure:
            result[symbol] = _union(kept, whole(symbol))
        elif kept:
            result[symbol] = kept
        else:
            del result[symbol]
    return result
