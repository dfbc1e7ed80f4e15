"""Gives a variant a second launch bound, which tells the compiler how many registers it may take.

    __launch_bounds__(128)

becomes, with the setting 8:

    __launch_bounds__(128, 8)

It is legal since the body does not change, and the first bound is still the size of the block.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from okl_py.diagnostics import Declined
from okl_py.passes.steps.effect import Effect, Estimates
from okl_py.passes.steps.step import Concern, SearchedStep
from okl_py.plan import Remark, Variant


class MinBlocks(SearchedStep[int]):
    name = "min_blocks"
    off = 0
    concern = Concern.REGISTERS
    makes_variant = False
    may_follow_staging = True

    def wanted(self) -> int | None:
        return self.site.plan.min_blocks or self.site.options.min_blocks

    def choices(self) -> Sequence[int]:
        if not self.site.target.bounds_registers:
            raise Declined("this backend's qualifier cannot limit the registers")
        return 0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32

    def effect(self, setting: int, before: Effect) -> Effect:
        return before._replace(min_blocks=setting)

    def worth_weighing(self, settings: Sequence[int], before: Effect, estimates: Estimates) -> Sequence[int]:
        """The bounds that can be met. Of those that leave a thread as many registers, the tightest is kept."""
        most = estimates.most_blocks(before)
        bounds = {
            estimates.most_registers(self.effect(bound, before)): bound for bound in settings[1:] if bound <= most
        }
        return [*bounds.values(), self.off] if most else []

    def check(self, setting: int) -> None:
        """A bound changes no result."""
        if not (self.site.runs_threads and self.site.plan.most_threads):
            raise Declined("its block has no qualifier")

    def rewrite(self, setting: int) -> tuple[Variant, Remark]:
        variant = replace(self.site.variant, plan=replace(self.site.plan, min_blocks=setting))
        blocks = f"{setting} blocks" if setting > 1 else "1 block"
        return variant, Remark(
            self.name, True, f"the compiler must leave registers for {blocks} on each multiprocessor"
        )
