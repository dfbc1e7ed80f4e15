"""On a CPU, asks for the positions to run in the lanes of explicit vectors.

The step only notes the width in the plan. passes/lanes/ writes the vectors once the `@inner` loops are ordinary ones,
and says why that is legal.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from okl_py.analysis.points_to import OUTPUT
from okl_py.analysis.scratch import stale_reads
from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.cutting.cut import cut_at_barriers
from okl_py.passes.cutting.structure import Inseparable
from okl_py.passes.steps.step import Proposal, SearchedStep
from okl_py.plan import Remark, Variant
from okl_py.tree import nodes as n
from okl_py.tree import walk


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
        raise Declined("only a contest can tell whether it gains")

    def proposals(self) -> Sequence[Proposal]:
        self.check(bits := self.site.target.vector_unit.bits)
        return [Proposal({self.name: bits})]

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
        return variant, Remark(self.name, True, f"positions in vectors of {setting} bits")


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
            done.append(walk.with_body(new, (*new.body, n.Barrier(new.span))) if isinstance(new, n.Loop) and repeats_rows else new)
            follows_a_row |= holds_rows
        return tuple(done)

    if site.facts.opaque_code or stale_reads(site.facts) or any(each.cell is OUTPUT for each in site.facts.accesses):
        return site.variant
    try:
        return cut_at_barriers(site.at(site.with_body(*marked(site.variant.body, False))))
    except Inseparable:
        return site.variant
