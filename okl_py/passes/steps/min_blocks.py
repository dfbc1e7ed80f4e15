"""Gives a variant a second launch bound, which tells the compiler how many registers it may take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from okl_py.diagnostics import Declined
from okl_py.passes.steps.step import TunedStep
from okl_py.plan import Remark, Variant


class MinBlocks(TunedStep[int]):
    name = "min_blocks"
    off = 0
    makes_variant = False

    def wanted(self) -> int | None:
        return self.site.plan.min_blocks or self.site.options.min_blocks

    def choices(self) -> Sequence[int]:
        return 0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32

    def check(self, setting: int) -> None:
        """A bound changes no result."""
        if not (self.site.runs_threads and self.site.plan.most_threads):
            raise Declined("its block has no qualifier")

    def rewrite(self, setting: int) -> tuple[Variant, Remark]:
        variant = replace(self.site.variant, plan=replace(self.site.plan, min_blocks=setting))
        return variant, Remark(self.name, True, f"registers for {setting} blocks on each multiprocessor")
