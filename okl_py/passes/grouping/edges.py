"""Interleaves a group at the edge of the grid, which lacks some members or fails some guards.

One by one, such a group shares no load and takes several times as long as a whole one. That matters in a grid with
several axes, whose edges are whole rows of groups. So the work of one tile `e`,

    double sum = 0;
    for (j = 0; j < n; ++j) sum += D[j] * u[e][j];
    v[e] = sum;

becomes, for a group of 4 that may reach past the tile `last`,

    for (copy = 0; copy < 4; ++copy) sum[copy] = 0;
    for (j = 0; j < n; ++j)
      for (copy = 0; copy < 4; ++copy) sum[copy] += D[j] * u[min(first + copy, last)][j];
    for (copy = 0; copy < 4; ++copy)
      if (first + copy <= last) v[first + copy] = sum[copy];

A missing member repeats the work of the last tile on its axis, in variables and `@shared` copies of its own, so the
loop needs no test for it. That is legal until the group first writes global memory or prints: up to there, the member
reads what that tile reads and computes what it computes. So it cannot leave an array, divide by zero or loop for ever
unless that tile does. From the first statement that may have such an effect, an atomic update or an `assert` included,
and in all of any loop around that, only the members that exist do anything. Whether one exists is the same for the
whole block, so a barrier may stand under that test. The source's own guards stay throughout.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from okl_py.passes.compilation import Site
from okl_py.passes.grouping import grids
from okl_py.passes.grouping.groups import Group
from okl_py.passes.grouping.interleave import Axes, Interleaving, Run, Uses
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, Space

Rolled = Callable[[Site, n.Body], n.Body]


def interleaved_edge(
    site: Site,
    body: n.Body,
    groups: Mapping[int, Group],
    tiles: Mapping[int, n.Symbol],
    whole: Interleaving,
    rolled: Rolled,
) -> n.Body | None:
    """The work of a group that is not whole, or None if that does as well to run its members one by one.

    `site` has a grid of `tiles` around `body`, the work of one tile with its guards. `whole` has interleaved that
    without them. The result is None too if the guards keep the members from sharing what matters there.
    The loops stay rolled, so that this code does not decide how many registers the device kernel takes.
    """
    has_long_edges = sum(count.value != 1 for count in site.plan.tiles) > 1
    if not (site.runs_threads and has_long_edges and whole.common_arrays):
        return None
    body = rolled(site, body)
    site = site.at(replace(site.variant, body=grids.over_grid(site.plan, tiles, body)))
    edge = _Edge(site, groups, tiles, rolled)
    if not edge.adopt_shared(whole):
        return None
    work = edge.body(body)
    return (*edge.definitions, *work) if edge.common_arrays.keys() >= _worth_sharing(site, whole) else None


def _worth_sharing(site: Site, whole: Interleaving) -> set[str]:
    """The arrays that a whole group shares. If loops read some of them, the others cost too little to count."""
    ordinary_loops = [each for each in walk.statements(site.variant.body) if isinstance(each, n.Loop)]
    in_loops = {access.cell.name for access in site.facts.frame.within(ordinary_loops)}
    return in_loops.intersection(whole.common_arrays) or set(whole.common_arrays)


class _Edge(Interleaving):
    """The interleaving of a group that may be short.

    It finds the first write by watching the statements go by, so `Interleaving` must visit them in their order.
    """

    def __init__(self, site: Site, groups: Mapping[int, Group], tiles: Mapping[int, n.Symbol], rolled: Rolled) -> None:
        super().__init__(site, groups, tiles, (), rolled)
        self.definitions: list[n.Stmt] = []
        """These define the number of the last tile on each axis, and go ahead of the interleaved code."""
        self._exists: dict[int, n.Expr] = {}
        """For each axis along which a group may be short, whether the current member exists."""
        self._members: dict[n.Symbol, n.Expr] = {}
        """The current member's own number on those axes."""
        self._may_have_written = False
        """Whether the group may have written more than its own data by the end of the current statement."""
        for axis, group in groups.items():
            if group.limit is not None:
                number = build.subtract(build.converted(group.limit, INT), build.ONE)
                definition, last = build.define(f"last_tile_{loops.AXES[axis]}", number)
                self.definitions.append(definition)
                member = self._members[tiles[axis]] = self._uses[tiles[axis]]
                self._exists[axis] = build.binary("<=", member, last)
                self._uses[tiles[axis]] = build.extreme("min", member, last)

    def _note_writes(self, statements: Iterable[n.Stmt]) -> None:
        written = {access.cell.space for access in self._frame.within(tuple(statements)) if access.writes}
        self._may_have_written |= not written <= {Space.PRIVATE, Space.SHARED}

    def _run(self, run: Run, later: list[dict[n.Symbol, None]], uses: dict[n.Symbol, n.Expr]) -> n.Body:
        self._note_writes(run.statements)
        return super()._run(run, later, uses)

    def _statement(self, statement: n.Stmt, uses: dict[n.Symbol, n.Expr]) -> n.Body:
        if self._axes(statement) or isinstance(statement, n.Loop):  # Otherwise each part of it comes by in its turn.
            self._note_writes([statement])
        return super()._statement(statement, uses)

    def _for_each(self, axes: Axes, body: n.Body, uses: Uses) -> n.Body:
        if self._may_have_written and body:
            exists = build.all_of(*(walk.copy(self._exists[axis]) for axis in axes if axis in self._exists))
            body, uses = build.when(exists, body, body[0].span), {**uses, **self._members}
        return super()._for_each(axes, body, uses)
