"""Estimates the registers and spills of a recipe, from what the compiler has said of others for the same nest."""

from __future__ import annotations

import math
from collections.abc import Sequence

from okl_py.multiprocessor import MOST_REGISTERS, Usage
from okl_py.passes.optimize.cost import Model
from okl_py.passes.optimize.recipe import Recipe

_ROOM, _SQUEEZED = 1.3, 0.9
"""What the compiler takes if a bound allows it, and the least that it can do with, to what it takes with none."""


class Registers:
    def __init__(self, model: Model) -> None:
        self._model, counted = model, model.workload()
        loads = sum(work.loads for who, work in counted.work.items() if who.differs)
        doubles = sum(work.doubles for work in counted.work.values())
        self._kept = counted.kept_words
        self._needs = {1: min(max(13 + 3 * math.sqrt(loads) + 1.4 * math.sqrt(doubles), 32), MOST_REGISTERS)}
        """By the tiles of a thread, the registers that it takes with no bound."""
        self._is_guessed = True

    def learn(self, recipe: Recipe, usage: Usage) -> None:
        need = usage.registers + math.sqrt(2 * usage.spill_bytes / recipe.copies)
        if recipe.copies == 1 and not self._is_guessed:
            return
        if not usage.spill_bytes and recipe.min_blocks:  # It may have taken more than it needs.
            need = min(need, self._need(recipe.copies))
        self._needs[recipe.copies], self._is_guessed = need, False

    def estimate(self, recipe: Recipe) -> Usage:
        need, most = self._need(recipe.copies), self._model.most_registers(recipe)
        registers = min(round(need * _ROOM if recipe.min_blocks else need), most)
        return Usage(registers, round(max(need * _SQUEEZED - most, 0) ** 2 * recipe.copies / 2))

    def worthwhile(self, recipe: Recipe, bounds: Sequence[int]) -> list[int]:
        """Of some values of `min_blocks`, those that can be met, and leave about as many registers as are needed."""
        need, limits = self._need(recipe.copies), {}
        for bound in filter(None, bounds):
            most = self._model.most_registers(recipe._replace(min_blocks=bound))
            if most >= 0.7 * min(need, MOST_REGISTERS) and self._model.resident(recipe, most) >= bound:
                limits[min(most, round(2 * need))] = bound
        return [*limits.values(), 0] if 0 in bounds else list(bounds)

    def _need(self, copies: int) -> float:
        """Growth is scaled to fit the nearest count of tiles that is known."""
        single = self._needs[1]

        def growth(count: int) -> float:
            return min(single * (math.pow(count, 0.55) - 1), (count - 1) * (self._kept + 0.5))

        nearest = min(self._needs, key=lambda known: abs(math.log(known / copies)) if known > 1 else math.inf)
        return single + growth(copies) * (max(self._needs[nearest] - single, 0) / growth(nearest) if nearest > 1 else 1)
