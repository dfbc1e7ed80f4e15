"""Estimates the registers and spills of a recipe, from what the compiler has said of others for the same nest.

A thread's *need* is the number of registers that it takes if no bound limits it. It starts as a guess from the counts
of loads and operations, and each report of the compiler corrects it. The formulas were fitted to such reports.
"""

from __future__ import annotations

import math
from functools import cached_property

from okl_py.machine.architecture import Architecture, Usage
from okl_py.passes.search.demand import Demands
from okl_py.passes.steps.effect import Effect

_SHARE_OF_THE_NEED_UNDER_A_LOOSE_BOUND = 1.3
"""A compiler that is given a bound takes more than it needs, if the bound allows that."""
_SHARE_OF_THE_NEED_WITHOUT_SPILLS = 0.9
"""A compiler can do with this much less than it needs before it spills."""
_REGISTERS_THAT_TILES_SHARE = 22
_FEWEST_REGISTERS_BESIDE_PRODUCTS = 40
_STRAY_SPILL_BYTES = 64
"""So few spills say nothing about the need."""


class Registers:
    """The estimates for recipes that leave all the arithmetic to the threads."""

    on_tensor_cores = False

    def __init__(self, demands: Demands, machine: Architecture) -> None:
        self._demands, self._machine = demands, machine
        self._is_guessed = True

    def most(self, effect: Effect) -> int:
        """The most registers that a thread may take, for the block and its bound."""
        warps = self._machine.warps_in(self._demands.threads(effect))
        return self._machine.registers_for(warps * max(effect.min_blocks, 1))

    def needed(self, copies: int) -> float:
        """The need of a thread with so many tiles. Its growth is scaled to fit the nearest count that is known."""
        single = self._needs[1]
        nearest = min(self._needs, key=lambda known: abs(math.log(known / copies)) if known > 1 else math.inf)
        scale = max(self._needs[nearest] - single, 0) / self._growth(nearest) if nearest > 1 else 1
        return single + self._growth(copies) * scale

    def estimate(self, effect: Effect) -> Usage:
        need, most = self.needed(effect.copies), self.most(effect)
        taken = need * _SHARE_OF_THE_NEED_UNDER_A_LOOSE_BOUND if effect.min_blocks else need
        missing = max(need * _SHARE_OF_THE_NEED_WITHOUT_SPILLS - most, 0)
        return Usage(min(round(taken), most), round(missing**2 * effect.copies / 2))

    def learn(self, effect: Effect, usage: Usage) -> None:
        if effect.on_tensor_cores or (effect.copies == 1 and not self._is_guessed):
            return
        need = _with_spills(usage, effect.copies)
        if not usage.spill_bytes and effect.min_blocks:  # It may have taken more than it needs.
            need = min(need, self.needed(effect.copies))
        self._needs[effect.copies], self._is_guessed = need, False

    @cached_property
    def _needs(self) -> dict[int, float]:
        """The needs that are known, by the number of tiles that a thread takes."""
        work = self._demands.workload(Effect(on_tensor_cores=self.on_tensor_cores)).work
        loads = sum(each.loads for who, each in work.items() if who.differs)
        guess = self._guess(loads, sum(each.doubles for each in work.values()))
        return {1: min(guess, self._machine.registers.most_per_thread)}

    def _guess(self, loads: float, doubles: float) -> float:
        return max(13 + 3 * math.sqrt(loads) + 1.4 * math.sqrt(doubles), 32)

    def _growth(self, copies: int) -> float:
        """The registers that further tiles add, which are at most the values that each must keep."""
        kept = self._demands.workload(Effect()).kept_words
        return min(self._needs[1] * (math.pow(copies, 0.55) - 1), (copies - 1) * (kept + 0.5))


class RegistersBesideProducts(Registers):
    """The estimates for recipes that use the tensor cores.

    The products take whatever a bound leaves them. So a report with no spills gives only the most that the rest needs.
    """

    on_tensor_cores = True

    def __init__(self, demands: Demands, machine: Architecture) -> None:
        super().__init__(demands, machine)
        self._as_written = machine.registers.most_per_thread
        """What the nest takes on the threads alone, which the part beside the products cannot exceed."""
        self._correction = 1.0

    def needed(self, copies: int) -> float:
        single = max(min(self._needs[1], self._as_written), _FEWEST_REGISTERS_BESIDE_PRODUCTS)
        own = single - _REGISTERS_THAT_TILES_SHARE
        return (_REGISTERS_THAT_TILES_SHARE + own * math.pow(copies, 0.8)) * self._correction

    def estimate(self, effect: Effect) -> Usage:
        registers, spill_bytes = super().estimate(effect)
        most = self.most(effect)
        for_products = _REGISTERS_THAT_TILES_SHARE + self._demands.products(effect).registers
        return Usage(most if effect.min_blocks else min(max(registers, for_products), most), spill_bytes)

    def learn(self, effect: Effect, usage: Usage) -> None:
        if not effect.on_tensor_cores:
            self._as_written = min(self._as_written, usage.registers) if self._is_guessed else self._as_written
            self._is_guessed = False
        elif usage.spill_bytes > _STRAY_SPILL_BYTES:
            need = _with_spills(usage, effect.copies) / _SHARE_OF_THE_NEED_WITHOUT_SPILLS
            self._correction *= math.sqrt(need / self.needed(effect.copies))
        elif not usage.spill_bytes and effect.copies == 1:
            self._correction *= min(usage.registers / self.needed(1), 1)

    def _guess(self, loads: float, doubles: float) -> float:
        return 20 + 2.2 * math.sqrt(loads) + 3.3 * math.sqrt(doubles)


def _with_spills(usage: Usage, copies: int) -> float:
    """The registers that would have held what was spilled too. It undoes the formula of `Registers.estimate`."""
    return usage.registers + math.sqrt(2 * usage.spill_bytes / copies)
