"""Picks the contenders for a GPU on which the cost model was never fitted: by lanes, occupancy and spills alone.

Those three follow from the architecture's record and the compiler's report, and need no timing. They cannot tell which
recipe is fastest, so this makes no cautious choice. It only has to offer a contest sound recipes that differ.
"""

from __future__ import annotations

import math

from okl_py.machine.architecture import UNREPORTED, Usage
from okl_py.passes.search.recipe import Recipe
from okl_py.passes.search.selection import Selection

_EXPONENT_OF_OCCUPANCY = 0.2
"""More work under way hides more of its waits, but by less and less."""


class SelectionByOccupancy(Selection):
    def gain(self, recipe: Recipe) -> float:
        """A recipe's score over that of the given one. It is zero for one that spills more, or is of no use."""
        report, given = self.reports.get(recipe), self.reports.get(self._given)
        if (report and given and adds_spills(report, given)) or self._has_idle_bound(recipe):
            return 0
        return super().gain(recipe)

    def _has_idle_bound(self, recipe: Recipe) -> bool:
        """Whether it adds a bound that leaves a thread all the registers that it would have without one."""
        demand = self.demands[recipe]
        is_added = demand.is_bounded and not self.demands[self._given].is_bounded
        return is_added and demand.most_registers == self._machine.registers_for(self._machine.warps_in(demand.threads))

    def _time(self, recipe: Recipe, usage: Usage) -> float:
        """The reciprocal of the score, in no unit.

        Occupancy is the geometric mean of the resident warps and the resident tiles. So a thread that takes several
        tiles is forgiven some of the registers that this costs.
        """
        demand, blocks = self.demands[recipe], max(self.blocks(recipe, usage), 1)
        warps = self._machine.warps_in(demand.threads)
        lanes = demand.threads / (warps * self._machine.warp_threads)
        return 1 / (lanes * math.pow(blocks * math.sqrt(warps * demand.tiles), _EXPONENT_OF_OCCUPANCY))


def adds_spills(usage: Usage, given: Usage) -> bool:
    """Nobody has measured what a spill costs on such a GPU, so no new one is accepted."""
    return given != UNREPORTED and usage.spill_bytes > given.spill_bytes
