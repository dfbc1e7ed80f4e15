"""Finds whether two parts of a nest may touch the same memory from different threads of a block."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from okl_py.analysis.facts import Facts
from okl_py.analysis.points_to import ANYWHERE, OUTPUT, Cell
from okl_py.analysis.regions import AccessRegion, Regions
from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.types import Space

_MOST_REGIONS = 48
"""An object that is touched in more ways than this counts as touched anywhere."""


class CellUse(NamedTuple):
    """The reading or the writing of one object."""

    cell: Cell
    writes: bool


AccessSite = tuple[n.Stmt, n.Node]
"""A statement, and the lvalue or call in it."""
AccessSet = Mapping[CellUse, frozenset[AccessSite]]
"""The accesses of some code, by their object and by whether they write."""
NOTHING: AccessSet = {}


def joined(*access_sets: AccessSet) -> AccessSet:
    """The union of some sets of accesses."""
    parts: dict[CellUse, list[frozenset[AccessSite]]] = {}
    for accesses in access_sets:
        for use, sites in accesses.items():
            parts.setdefault(use, []).append(sites)
    return {use: sets[0] if len(sets) == 1 else frozenset[AccessSite]().union(*sets) for use, sets in parts.items()}


def spaces_of(cell: Cell) -> frozenset[Space]:
    """The address spaces that a barrier must fence to order the accesses to a cell."""
    return frozenset({Space.SHARED, Space.GLOBAL} if cell is ANYWHERE else {cell.space})


class Hazards:
    """Looks for hazards between the statements of one nest, on the `watched` cells only."""

    def __init__(
        self, facts: Facts, block: tuple[n.Expr, ...], watched: Iterable[Cell], during: n.Stmt | None = None
    ) -> None:
        """`during` narrows the question to the accesses of one run of a statement."""
        self.facts, self._block, self._during = facts, block, during
        self._watched = set(watched)
        self._regions: dict[AccessSite, tuple[Hashable, AccessRegion]] = {}
        self._whole: dict[n.Stmt, AccessSet] = {}

    @classmethod
    def in_memory(cls, facts: Facts, block: tuple[n.Expr, ...]) -> Hazards:
        """Watches all the memory that something in the nest may write."""
        uses = {(a.cell, a.writes) for a in facts.accesses if a.cell.is_memory and a.cell is not OUTPUT}
        written = [cell for cell, writes in uses if writes]
        return cls(facts, block, (cell for cell, _ in uses if any(map(cell.may_alias, written))))

    @cached_property
    def regions(self) -> Regions:
        return Regions(self.facts, self._block, self._during)

    def own(self, statement: n.Stmt) -> AccessSet:
        """The accesses of a statement's own expressions, without those of the statements inside it."""
        accesses = [access for access in self.facts.frame.accesses(statement) if access.cell in self._watched]
        return joined(*({CellUse(a.cell, a.writes): frozenset({(statement, a.at)})} for a in accesses))

    def whole(self, *body: n.Stmt) -> AccessSet:
        """The accesses of some statements, and of everything inside them."""
        for statement in body:
            if statement not in self._whole:
                self._whole[statement] = joined(self.own(statement), self.whole(*walk.substatements(statement)))
        return joined(*[self._whole[statement] for statement in body])

    def between(self, earlier: AccessSet, later: AccessSet) -> str | None:
        """Describes a hazard between two sets of accesses, or gives None if there can be none."""
        pairs = [(a, b) for a in earlier for b in later if (a.writes or b.writes) and a.cell.may_alias(b.cell)]
        pairs.sort(key=lambda p: (p[0].cell is not p[1].cell, p[0].cell.name, p[1].cell.name, p[0].writes, p[1].writes))
        for a, b in pairs:
            first, second = ("written" if use.writes else "read" for use in (a, b))
            if a.cell is b.cell:
                if self._may_meet(earlier[a], later[b]):
                    return f"'{a.cell.name}' is {first}, then {second}, perhaps by another thread"
            elif self._may_meet(earlier[a], later[b], anywhere=True):
                overlap = "and they may overlap; @restrict would rule that out"
                return f"'{a.cell.name}' is {first}, then '{b.cell.name}' is {second}, {overlap}"
        return None

    def _may_meet(self, earlier: frozenset[AccessSite], later: frozenset[AccessSite], anywhere: bool = False) -> bool:
        """Whether different threads may touch one byte. With `anywhere`, the offsets are of different objects."""
        meet = self.regions.differing_axes if anywhere else self.regions.may_meet
        if meet(self._region(next(iter(earlier)))[1], self._region(next(iter(later)))[1]):  # One pair often does.
            return True
        ours, theirs = (dict(map(self._region, sites)).values() for sites in (earlier, later))
        return max(len(ours), len(theirs)) > _MOST_REGIONS or any(meet(a, b) for a in ours for b in theirs)

    def _region(self, site: AccessSite) -> tuple[Hashable, AccessRegion]:
        if site not in self._regions:
            region = self.regions.region(*site)
            self._regions[site] = self.regions.key(region), region
        return self._regions[site]
