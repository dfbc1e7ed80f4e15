"""On a CPU, asks for the positions to run in the lanes of explicit vectors.

    for (x = 0; x < 32; ++x; @inner) v[x] = 2 * u[x];

becomes, in the end,

    for (x = 0; x < 32; x += 8) store8(&v[x], 2 * load8(&u[x]));

The step only notes the width in the plan. passes/lanes/ writes the vectors once the `@inner` loops are ordinary ones,
and says why that is legal.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

from okl_py.analysis.points_to import OUTPUT
from okl_py.analysis.scratch import stale_reads
from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.cutting.cut import cut_at_barriers
from okl_py.passes.cutting.structure import Inseparable
from okl_py.passes.steps.pack import Pack
from okl_py.passes.steps.retiling.nest import Iterations
from okl_py.passes.steps.retiling.steps import BlockShape
from okl_py.passes.steps.step import Proposal, SearchedStep
from okl_py.plan import Remark, Variant
from okl_py.tree import nodes as n
from okl_py.tree import walk

_WIDEST_AT_FULL_SPEED = 256
"""Some processors run wider vectors at a lower clock, or in two halves."""
_BLOCKS_FOR_PRODUCTS = (64, 512), (64, 64)
_PACKS = 16, 4
_MOST_ROWS = 128
_ENOUGH_ROWS = 8
"""A tile with so many rows can share each load of the operator among them without a pack."""
_MOST_NODES_IN_A_NEEDLESS_PACK = 1500
"""A pack of such tiles seldom wins, and that of a larger nest may take g++ half a minute."""
_MOST_PACKED_BYTES = 128 * 1024
"""The `@shared` data of a pack should leave most of the second-level cache to the operator."""


class Simd(SearchedStep[int]):
    """The setting is the bits of a vector."""

    name = "simd"
    off = 0
    is_modelled = False

    def wanted(self) -> int | None:
        bits = self.site.options.simd
        return self.site.target.vector_unit.bits if bits is True else bits

    def choices(self) -> Sequence[int]:
        self.check(self.site.target.vector_unit.bits)
        raise Declined("only timing could tell whether it gains")

    def proposals(self) -> Sequence[Proposal]:
        """Vectors alone, and with the other steps that give a loop of sums more rows to share its loads."""
        self.check(bits := self.site.target.vector_unit.bits)
        others = [*self._blocks(), *self._packs(), {}]
        narrower = [Proposal({self.name: bits // 2} | others[0])] if bits > _WIDEST_AT_FULL_SPEED else []
        return [*(Proposal({self.name: bits} | settings) for settings in others), *narrower]

    def _blocks(self) -> list[dict[str, Hashable]]:
        """Tall tiles for a product, or any sum over pairs, so that many rows share each panel."""
        try:
            iterations = Iterations(self.site)
        except Declined:
            return []
        is_product = iterations.staged_loops and len(iterations.coordinates) > 1
        return [{BlockShape.name: shape} for shape in _BLOCKS_FOR_PRODUCTS if is_product]

    def _packs(self) -> list[dict[str, Hashable]]:
        """Several tiles side by side, if the nest is a sum over a short row of an operator that they share."""
        site, (_, *rows) = self.site, self.site.plan.block or (0, _MOST_ROWS)
        inner = walk.parallel_loops([site.loop], n.Level.INNER)
        if not any(isinstance(each, n.Loop) for each in walk.statements(inner)):
            return []
        if math.prod(rows) >= _ENOUGH_ROWS and sum(1 for _ in walk.walk(site.loop)) > _MOST_NODES_IN_A_NEEDLESS_PACK:
            return []
        fitting = (count for count in _PACKS if count * site.variant.shared_bytes <= _MOST_PACKED_BYTES)
        return [{Pack.name: count} for count in fitting if count * math.prod(rows) <= _MOST_ROWS]

    @classmethod
    def as_property(cls, setting: int) -> object:
        return setting or False

    def check(self, setting: int) -> None:
        self.require_optimisation()
        if self.site.target.threads:
            raise Declined("it is for a CPU")
        self.require_structure()
        nodes = walk.walk_with_helpers(*self.site.variant.body)
        if not any(isinstance(node, n.Expr) and node.type.is_float for node in nodes):
            raise Declined("it has no float or double")

    def rewrite(self, setting: int) -> tuple[Variant, Remark]:
        variant = replace(_distributed(self.site), plan=replace(self.site.plan, vector_bits=setting))
        return variant, Remark(self.name, True, f"the @inner loops run in vectors of {setting} bits")


def _distributed(site: Site) -> Variant:
    """The variant with each row of positions alone in the loops around it, so that several rows can run in step.

    passes/cutting/ makes the cuts, and says why they are legal.
    """

    def marked(body: n.Body, is_inside: bool) -> n.Body:
        done, follows_a_row = list[n.Stmt](), False
        for statement in body:
            holds_rows = walk.holds_parallel_loop(statement)
            is_inner = isinstance(statement, n.ParallelLoop) and statement.level is n.Level.INNER
            done += [n.Barrier(statement.span)] if is_inside and holds_rows and follows_a_row else []
            new = walk.map_bodies(statement, partial(marked, is_inside=is_inside or is_inner))
            repeats_rows = is_inside and holds_rows and isinstance(new, n.Loop)
            done.append(
                walk.with_body(new, (*new.body, n.Barrier(new.span)))
                if isinstance(new, n.Loop) and repeats_rows
                else new
            )
            follows_a_row |= holds_rows
        return tuple(done)

    if site.facts.opaque_code or stale_reads(site.facts) or any(each.cell is OUTPUT for each in site.facts.accesses):
        return site.variant
    try:
        return cut_at_barriers(site.at(site.with_body(*marked(site.variant.body, False))))
    except Inseparable:
        return site.variant
