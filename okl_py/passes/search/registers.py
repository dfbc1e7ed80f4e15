"""Estimates the registers and spills of a recipe, from what the compiler has said of others for the same nest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

from okl_py.machine.multiprocessor import MOST_REGISTERS, Usage
from okl_py.passes.search.model import Model
from okl_py.passes.search.recipe import Recipe

_ROOM, _SQUEEZED = 1.3, 0.9
"""What the compiler takes if a bound allows it, and the least that it can do with, to what it takes with none."""
_FIXED, _FEWEST_BESIDE_PRODUCTS, _STRAY_SPILL_BYTES = 22, 40, 64


class Registers:
    tensor_cores = False
    """Which recipes it speaks of."""

    def __init__(self, model: Model) -> None:
        self._model, self._is_guessed = model, True

    @cached_property
    def _needs(self) -> dict[int, float]:
        """By the tiles of a thread, the registers that it takes with no bound."""
        work = self._model.workload(tensor_cores=self.tensor_cores).work
        loads = sum(each.loads for who, each in work.items() if who.differs)
        return {1: min(self._guess(loads, sum(each.doubles for each in work.values())), MOST_REGISTERS)}

    def _guess(self, loads: float, doubles: float) -> float:
        return max(13 + 3 * math.sqrt(loads) + 1.4 * math.sqrt(doubles), 32)

    def _growth(self, copies: int) -> float:
        kept = self._model.workload().kept_words
        return min(self._needs[1] * (math.pow(copies, 0.55) - 1), (copies - 1) * (kept + 0.5))

    def learn(self, recipe: Recipe, usage: Usage) -> None:
        need = usage.registers + math.sqrt(2 * usage.spill_bytes / recipe.copies)
        if recipe.tensor_cores or (recipe.copies == 1 and not self._is_guessed):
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
        single, growth = self._needs[1], self._growth
        nearest = min(self._needs, key=lambda known: abs(math.log(known / copies)) if known > 1 else math.inf)
        return single + growth(copies) * (max(self._needs[nearest] - single, 0) / growth(nearest) if nearest > 1 else 1)


class RegistersBesideProducts(Registers):
    """The products take what a bound leaves them, so with no spills a report tells only the most the rest needs."""

    tensor_cores = True
    _as_written, _correction = MOST_REGISTERS, 1.0

    def _guess(self, loads: float, doubles: float) -> float:
        return 20 + 2.2 * math.sqrt(loads) + 3.3 * math.sqrt(doubles)

    def _need(self, copies: int) -> float:
        single = max(min(self._needs[1], self._as_written), _FEWEST_BESIDE_PRODUCTS)
        return (_FIXED + (single - _FIXED) * math.pow(copies, 0.8)) * self._correction

    def learn(self, recipe: Recipe, usage: Usage) -> None:
        if not recipe.tensor_cores:
            self._as_written = min(self._as_written, usage.registers) if self._is_guessed else self._as_written
            self._is_guessed = False
        elif usage.spill_bytes > _STRAY_SPILL_BYTES:
            need = (usage.registers + math.sqrt(2 * usage.spill_bytes / recipe.copies)) / _SQUEEZED
            self._correction *= math.sqrt(need / self._need(recipe.copies))
        elif not usage.spill_bytes and recipe.copies == 1:
            self._correction *= min(usage.registers / self._need(1), 1)

    def estimate(self, recipe: Recipe) -> Usage:
        registers, spill_bytes = super().estimate(recipe)
        most, for_products = self._model.most_registers(recipe), _FIXED + self._model.effort(recipe).registers
        return Usage(most if recipe.min_blocks else min(max(registers, for_products), most), spill_bytes)
