"""Picks the contenders for a GPU on which the cost model was never fitted: by lanes, occupancy and spills alone.

Those three follow from the architecture's record and the compiler's report, and need no timing. They cannot tell which
recipe is fastest, so this makes no cautious choice. It only has to offer a contest sound recipes that differ.
"""

from __future__ import annotations

import math

from okl_py.machine.architecture import UNREPORTED, Usage
from okl_py.passes.search.recipe import Recipe
from okl_py.passes.search.selection import Selection

_EXPONENT_OF_RESIDENT_TILES = 0.25
"""More tiles under way hide more of each one's waits, but by less and less."""
_EXPONENT_OF_RESIDENT_WARPS = 0.1
"""Of two recipes with as many tiles under way, the one that has more warps to switch between is preferred."""


class SelectionByOccupancy(Selection):
    def gain(self, recipe: Recipe) -> float:
        """A recipe's score over that of the given one. It is zero for one that spills more, or does not fit."""
        report, given = self.reports.get(recipe), self.reports.get(self._given)
        return 0 if report and given and adds_spills(report, given) else super().gain(recipe)

    def _time(self, recipe: Recipe, usage: Usage) -> float:
        """The reciprocal of the score, in no unit."""
        demand, blocks = self.demands[recipe], max(self.blocks(recipe, usage), 1)
        warps = self._machine.warps_in(demand.threads)
        lanes = demand.threads / (warps * self._machine.warp_threads)
        by_tiles = math.pow(blocks * demand.tiles, _EXPONENT_OF_RESIDENT_TILES)
        return 1 / (lanes * by_tiles * math.pow(blocks * warps, _EXPONENT_OF_RESIDENT_WARPS))


def adds_spills(usage: Usage, given: Usage) -> bool:
    """Nobody has measured what a spill costs on such a GPU, so no new one is accepted."""
    return given != UNREPORTED and usage.spill_bytes > given.spill_bytes
