"""Runs host code that asks `choose(nest, tiles)` which contender to launch, and so holds the contests.

The first run of the host code, which only checks, takes the winners that are known. Where a contest is still open it
guesses the nest as written, and that brings about a second run. Only the second run hands out the turns of a contest,
so no turn is ever spent on a launch that does not follow.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from okl_py.backends import host
from okl_py.runtime import cache, watching
from okl_py.runtime.autotune.contest import Contest
from okl_py.runtime.autotune.store import ContestStore
from okl_py.runtime.building.specializations import Specializations
from okl_py.runtime.calls.host_code import HostCode, RequestedLaunch
from okl_py.runtime.drivers.base import Driver
from okl_py.runtime.drivers.launching import LoadedKernel, RefusedLaunch


class _OpenContest(Exception):
    """The fast path has met a contest that is still open."""


@dataclass(frozen=True)
class _Choice:
    """The contender that was chosen for one launch of a nest."""

    nest: str
    tiles: int
    contender: int
    is_turn: bool = False
    """Whether the launch counts in the contest."""


def _size_class(tiles: int) -> int:
    """Launches whose counts of tiles lie between the same powers of two share a contest, which this numbers."""
    return tiles.bit_length()


class Autotuner(HostCode):
    """Host code with a contest for each nest and size class. Contender 0 of a nest is the nest as written."""

    def __init__(
        self,
        driver: Driver,
        built: cache.Built,
        functions: Mapping[str, LoadedKernel],
        specializations: Mapping[str, Specializations],
    ) -> None:
        super().__init__(driver, built.loadable, functions, specializations)
        self._driver, self._store = driver, ContestStore(driver, built)
        self._contenders = {nest["symbol"]: nest.get("contenders") or [] for nest in built.loadable.info}
        self._optional = {each["symbol"] for contenders in self._contenders.values() for each in contenders[1:]}
        self._first_run = self._choosing_by(self._winner_or_guess)
        self._contests: dict[str, dict[int, Contest]] = {nest: {} for nest in self._contenders}
        self._winners: dict[str, dict[int, int]] = {nest: {} for nest in self._contenders}
        """The winner of each contest that is over, by the symbol of its nest and by its size class."""
        self._lock = threading.Lock()

    def fast_path_names(self) -> dict[str, Any]:
        """The fast path launches known winners only. It leaves an open contest or a refused launch to `run`."""
        winners = self._winners

        def choose(nest: str, tiles: int) -> int:
            try:
                return winners[nest][tiles.bit_length()]  # This is `_size_class`, without the cost of a call.
            except KeyError:
                raise _OpenContest from None

        def run_again(arguments: Sequence[Any]) -> None:
            with host.silenced():
                self.run(arguments)

        own = {"choose": choose, "detours": (_OpenContest, RefusedLaunch), "run_again": run_again}
        return super().fast_path_names() | own

    def _winner_or_guess(self, nest: str, tiles: int) -> int:
        if (winner := self._winners[nest].get(_size_class(tiles))) is None:
            self._guesses += 1
        return winner or 0

    def _second_run(self, arguments: Sequence[Any], made: int) -> None:
        """Make all launches but the first `made`, and time those that are turns of a contest.

        When a contender is refused, it is dropped, and the host code runs again to go on from that launch.
        """
        can_time = self._driver.can_time() and not watching.is_recording()
        choices: list[_Choice] = []

        def choose(nest: str, tiles: int) -> int:
            choices.append(choice := self._choose(nest, tiles, can_time))
            return choice.contender

        def launches() -> Iterator[tuple[RequestedLaunch, _Choice | None]]:
            for launch in self._choosing_by(choose)(*arguments):
                yield launch, choices.pop() if choices else None

        while True:
            for launch, choice in islice(launches(), made, None):
                try:
                    self._launch(launch, choice)
                except RefusedLaunch:
                    if not choice or choice.contender == 0:
                        raise
                    self._drop(choice)
                    break
                made += 1
            else:
                return

    def _choose(self, nest: str, tiles: int, can_time: bool) -> _Choice:
        """Choose the winner if there is one, or else the contender whose turn it is, or else the leader."""
        size = _size_class(tiles)
        with self._lock:
            if size not in self._contests[nest]:
                self._open(nest, size)
            if can_time:
                self._settle(nest, size)
            if (winner := self._winners[nest].get(size)) is not None:
                return _Choice(nest, tiles, winner)
            contest = self._contests[nest][size]
            if can_time and (due := contest.next_turn()) is not None:
                return _Choice(nest, tiles, due, is_turn=True)
            return _Choice(nest, tiles, contest.leader)

    def _open(self, nest: str, size: int) -> None:
        """Start the contest of a size class, from the samples that an earlier process has stored if there are any."""
        untried: dict[int, list[float]] = {contender: [] for contender in range(len(self._contenders[nest]))}
        contest = self._contests[nest][size] = Contest(self._store.find(nest, size) or untried)
        if contest.is_over:
            self._winners[nest][size] = contest.leader

    def _settle(self, nest: str, size: int) -> None:
        """Collect the times that are ready, and declare a winner if they are enough."""
        if size not in self._winners[nest]:
            contest = self._contests[nest][size]
            contest.collect()
            if contest.is_over:
                self._winners[nest][size] = contest.leader
                self._store.store(nest, size, contest.times)

    def _launch(self, launch: RequestedLaunch, choice: _Choice | None) -> None:
        """Make one launch. A contender's first turn loads its code, and so is not timed."""
        symbol, grid, block, values = launch
        function = self._checked(symbol, block, values)
        if not choice or not choice.is_turn:
            return function.run(grid, block, values)
        contest, reading = self._contests[choice.nest][_size_class(choice.tiles)], None
        if choice.contender in contest.warm:
            reading = function.run_timed(grid, block, values)
        else:
            function.run(grid, block, values)
        with self._lock:
            contest.record(choice.contender, choice.tiles, reading)

    def _drop(self, choice: _Choice) -> None:
        """Take a contender that the device has refused out of its contest, even if it had won."""
        size = _size_class(choice.tiles)
        with self._lock:
            self._contests[choice.nest][size].drop(choice.contender)
            self._winners[choice.nest].pop(size, None)

    def contests_of(self, nest: str) -> list[dict[str, Any]]:
        """The nest's contests, as `kernel.info` shows them."""
        with self._lock:
            if self._driver.can_time():
                for size in self._contests[nest]:
                    self._settle(nest, size)
            return [
                {
                    "tiles": [2 ** (size - 1), 2**size - 1],
                    "seconds_per_tile": {contender: list(times) for contender, times in contest.times.items()},
                    "winner": self._winners[nest].get(size),
                }
                for size, contest in sorted(self._contests[nest].items())
            ]
