"""On a CPU, asks for the positions to run in the lanes of explicit vectors.

The step only notes the width in the plan. passes/lanes/ writes the vectors once the `@inner` loops are ordinary ones,
and says why that is legal.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from okl_py.diagnostics import Declined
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
        variant = replace(self.site.variant, plan=replace(self.site.plan, vector_bits=setting))
        return variant, Remark(self.name, True, f"positions in vectors of {setting} bits")
