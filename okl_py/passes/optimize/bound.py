"""Gives a variant a second launch bound, which tells the compiler how many registers it may take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from okl_py.diagnostics import Declined
from okl_py.multiprocessor import registers_for, warps_in
from okl_py.passes.optimize.step import TunedStep
from okl_py.passes.optimize.warp_tiles import WIDE_INSTRUCTION_REGISTERS
from okl_py.plan import Remark, Variant
from okl_py.tree import nodes as n
from okl_py.tree import walk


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
        plan, body = replace(self.site.plan, min_blocks=setting), self.site.variant.body
        if registers_for(warps_in(plan.most_threads or 1) * setting) < WIDE_INSTRUCTION_REGISTERS:
            body = walk.rewrite_body(body, _by_halves)
        variant = replace(self.site.variant, plan=plan, body=body)
        return variant, Remark(self.name, True, f"registers for {setting} blocks on each multiprocessor")


def _by_halves(node: n.Node) -> n.Node | None:
    return replace(node, name="mma_by_halves") if isinstance(node, n.Builtin) and node.name == "mma" else None
