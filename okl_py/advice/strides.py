"""Advice on accesses to global memory in which neighbouring threads are far apart.

    for (i = 0; i < rows; ++i; @tile(256, @outer, @inner))
      for (j = 0; j < n; ++j) y[n * i + j] = 0;

Here the 32 threads of a warp write to 32 segments of memory, where one or two would hold all their values.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice, product
from typing import NamedTuple

from okl_py.advice.subject import Advice, Subject, active_threads, listed, may_be_rare
from okl_py.analysis.addresses import AddressReader
from okl_py.analysis.bounds import Bounds
from okl_py.analysis.linear import Linear
from okl_py.analysis.uniformity import Varies
from okl_py.analysis.uniformity import along as along_axis
from okl_py.passes.compilation import Site
from okl_py.tree import nodes as n
from okl_py.tree.types import Space

_SEGMENT_BYTES = 64
"""A GPU moves global memory in pieces of about this size."""
_LEAST_WASTE = 4
"""An access is strided if a warp touches at least so many times the bytes that it asks for."""
_LEAST_SHARE = 1 / 4
"""An access matters if it runs at least this share as often as the nest's most frequent one."""
_MOST_FIELDS = 32
"""Up to so many values for each thread look like the fields of a record, and more like a row of a matrix."""
_FAR_BYTES = 2**20
"""It stands for a stride that only the launch knows."""


class _Access(NamedTuple):
    """A load or a store whose address grows evenly from one thread to the next."""

    statement: n.Stmt
    at: n.Expr
    array: n.Symbol
    writes: bool
    offset: Linear
    strides: list[Linear]
    """The bytes between neighbouring threads, along each axis of the block."""


def strided_access(subject: Subject) -> Iterator[Advice]:
    """Arrays that have the same stride and the same remedy share one piece of advice."""
    if not subject.has_warps or subject.is_small:
        return
    reader = _Reader(subject.site)
    alike: dict[tuple[str, str], list[_Access]] = defaultdict(list)
    for access in filter(reader.is_strided, reader.accesses):
        if reader.matters(access) and (remedy := reader.remedy(access)):
            cures = partial(_is_free_of, access)
            if not subject.is_cured(cures):
                alike[_distance(access), subject.remedy(cures, remedy)].append(access)
    for (distance, remedy), accesses in alike.items():
        uses = [
            f"{verb} {listed(names)}"
            for verb, writes in (("read", False), ("write", True))
            if (names := [access.array.name for access in accesses if access.writes == writes])
        ]
        problem = (
            f"Neighbouring threads {' and '.join(uses)} at places that are {distance} apart. "
            "A GPU's memory is fast only if they take neighbouring elements."
        )
        yield Advice("strided_access", accesses[0].at.span, problem, remedy)


def _is_free_of(access: _Access, site: Site) -> bool:
    """Only a new tiling changes which thread takes which element."""
    if site.variant.tiling is None:
        return False
    reader = _Reader(site)
    same = (each for each in reader.accesses if (each.array, each.writes) == (access.array, access.writes))
    return not any(map(reader.is_strided, same))


def _distance(access: _Access) -> str:
    """Spells the stride along the first axis, as in "19 elements" or "'nx * ny' elements"."""
    stride, size = access.strides[0], access.at.type.size
    if stride.value is not None:
        is_member = isinstance(access.at, n.Member) or stride.value % size
        return f"{abs(stride.value):,} bytes" if is_member else f"{abs(stride.value) // size:,} elements"
    (term, factor), *others = stride.terms.items()
    parts = [each.expr for each in term.factors or (term,)]
    names = [part.symbol.name for part in parts if isinstance(part, n.Variable)]
    if others or stride.constant or len(names) < len(parts) or abs(factor) != size:
        return "a whole row"
    return f"'{' * '.join(names)}' elements"


class _Reader:
    """Finds the strides of one variant's accesses. Gathers, and accesses in helpers, have none that it can tell."""

    def __init__(self, site: Site) -> None:
        self._site, self._facts = site, site.facts
        self._bounds = Bounds(site.facts, site.plan.extents)
        self._algebra = self._bounds.algebra
        self._positions = [symbol for position in self._bounds.positions for symbol in position.symbols]
        self._headers = {header.counter: header for header in site.facts.definitions.counted.values()}
        self._most_trips = 1
        self.accesses: list[_Access] = []
        addresses = AddressReader(self._algebra, site.facts.host.symbols)
        for statement in (point.statement for point in site.facts.contexts.points):
            for cell, writes, at in site.facts.frame.accesses(statement):
                if cell.space is not Space.GLOBAL:
                    continue
                self._most_trips = max(self._most_trips, self._bounds.trips(statement))
                if isinstance(at, n.Index | n.Member | n.Dereference) and (address := addresses.of(at)):
                    strides = [self._stride(address.offset, position) for position in self._positions]
                    if len(known := list(filter(None, strides))) == len(strides):
                        self.accesses.append(_Access(statement, at, address.base, writes, address.offset, known))

    def _stride(self, offset: Linear, position: n.Symbol) -> Linear | None:
        """How an offset grows from one thread to the next, also through a counter that starts at the position."""
        stride = self._algebra.derivative(offset, position)
        for symbol in {symbol for term in offset.terms for symbol in term.symbols}:
            if stride and self._facts.uniformity.of(symbol) & Varies.IN_BLOCK:
                if (header := self._headers.get(symbol)) is None:
                    return None
                start = self._algebra.multiplied_out(self._algebra.of(header.start))
                of_start, by_counter = self._stride(start, position), self._algebra.derivative(offset, symbol)
                if of_start is None or of_start.value is None or by_counter is None:
                    return None
                stride = stride.plus(by_counter, of_start.value)
        return stride if stride and stride.depends_only_on(self._facts.host.symbols) else None

    def is_strided(self, access: _Access) -> bool:
        """Counts the segments that the first warp touches. Its later rows may fill the gaps that the first leaves."""
        plan, warp_threads = self._site.plan, self._site.target.machine.warp_threads
        if plan.block is None and any(extent.value != 1 for extent in plan.extents[1:]):
            return False  # Only the launch knows which threads share a warp.
        dx, dy, dz = (
            _FAR_BYTES ** (axis + 1) if stride.value is None else stride.value
            for axis, stride in enumerate(access.strides)
        )
        block, active = plan.block or (warp_threads, 1, 1), active_threads(self._bounds, access.statement)
        warp = islice(product(*map(range, reversed(block))), warp_threads)
        offsets = {dx * x + dy * y + dz * z for z, y, x in warp if x < active[0] and y < active[1] and z < active[2]}
        touched_bytes = len({offset // _SEGMENT_BYTES for offset in offsets}) * _SEGMENT_BYTES
        is_wide = abs(dx) >= _SEGMENT_BYTES and min(active[0], block[0]) > _LEAST_WASTE
        return is_wide and touched_bytes >= _LEAST_WASTE * len(offsets) * access.at.type.size

    def matters(self, access: _Access) -> bool:
        """What all the tiles read alike, such as a small matrix, stays in the cache."""
        is_streamed = self._facts.uniformity.of_expression(access.at) & Varies.IN_GRID
        is_frequent = self._bounds.trips(access.statement) >= _LEAST_SHARE * self._most_trips
        return bool(is_streamed) and is_frequent and not may_be_rare(self._site, access.statement)

    def remedy(self, access: _Access) -> str | None:
        """There is none for a lone `x[stride * i]`, whose stride may be one, or for the edge of a grid."""
        stride, own, along = access.strides[0].value, self._index_of_threads(access), self._index_along_memory(access)
        is_record = stride and (isinstance(access.at, n.Member) or abs(stride) <= _MOST_FIELDS * access.at.type.size)
        if is_record and (along is None or along in self._headers):
            return f"Give each field an array of its own, or store the data with '{own}' as its fastest index."
        if along is None:
            return None
        has_others = any(each.strides[0].value == each.at.type.size and self.matters(each) for each in self.accesses)
        how = ", by way of a @shared copy" if has_others else ""
        if along in self._headers:
            how = ", by making its loop the innermost parallel one"
        return (
            f"Store the data with '{own}' as its fastest index, "
            f"or let neighbouring threads take neighbouring values of '{along.name}'{how}."
        )

    def _loops(self, access: _Access) -> list[n.Stmt]:
        """The loops around an access, innermost first."""
        return [point.statement for point in reversed(self._facts.contexts.of(access.statement).loops)]

    def _index_of_threads(self, access: _Access) -> str:
        """The name of the variable that tells neighbouring threads apart: a counter that starts at `t`, or else `t`."""
        in_offset = {symbol for term in access.offset.terms for symbol in term.symbols}
        for counter in self._headers:
            if counter in in_offset and self._facts.uniformity.of(counter) & along_axis(n.Level.INNER, 0):
                return counter.name
        loops = (loop for loop in self._loops(access) if isinstance(loop, n.ParallelLoop))
        return next(loop.iterator.name for loop in loops if loop.level is n.Level.INNER and not loop.axis)

    def _index_along_memory(self, access: _Access) -> n.Symbol | None:
        """The variable of a loop whose next iteration takes the next element."""
        for loop in self._loops(access):
            if isinstance(loop, n.ParallelLoop) and loop.level is n.Level.INNER:
                index, growth, step = loop.iterator, access.strides[loop.axis or 0], 1
            elif isinstance(loop, n.ParallelLoop):
                index, step = loop.iterator, int(loop.step.value or 0)
                growth = self._algebra.derivative(access.offset, index) or Linear({})
            elif isinstance(loop, n.Loop) and (header := self._facts.definitions.counted.get(loop)):
                index, step = header.counter, header.step
                growth = self._algebra.derivative(access.offset, index) or Linear({})
                if access.strides[0].terms and header.values is not None and len(header.values) <= _LEAST_WASTE:
                    continue  # So few values suggest that the unknown stride is short.
            else:
                continue
            if abs(step * (growth.value or 0)) == access.at.type.size:
                return index
        return None
