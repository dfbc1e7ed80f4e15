"""What host code launches for the call of a contest: the contender whose turn it is, or else the best so far.

All contenders give the same bits, so any may serve any launch. None is repeated, and nothing waits for the device.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from textwrap import indent
from time import perf_counter
from typing import Any

from okl_py.loadable import Specialization
from okl_py.runtime import cache
from okl_py.runtime.autotune import store
from okl_py.runtime.autotune.contest import AS_WRITTEN, Contest
from okl_py.runtime.autotune.roster import Roster
from okl_py.runtime.building.builds import BuildRequest
from okl_py.runtime.drivers.launching import (
    HeldLaunch,
    InlineRun,
    LoadedKernel,
    OpenChoice,
    PendingTime,
    RefusedLaunch,
    Shape,
    TimedLaunch,
)
from okl_py.runtime.drivers.stand_in import StandIn

_MOST_PASTED_WINNERS = 4
"""The fast path tests for them one after another, so further ones are looked up instead."""
_INLINE_START = """
contest_tiles = {blocks}
contest_arguments = {arguments}
try:
"""
_INLINE_END = """
except {refused}:
    pass
return {run}((contest_tiles, 1, 1), ({block}), contest_arguments)
"""


def contested_nests(
    request: BuildRequest,
    specialization: Specialization | None,
    built: cache.Built,
    functions: Mapping[str, LoadedKernel],
    on_verdict: Callable[[], None] = lambda: None,
) -> dict[str, ContestedNest]:
    """The nests of a build that have contests, by the symbol that its host code calls for each."""
    nests = {}
    for entry in built.loadable.contests:
        function = functions[entry.as_written]
        as_written = StandIn(function.entry, entry.launcher, {entry.as_written: function})
        roster = Roster(request, specialization, built.inputs, as_written)
        if request.options.autotune is True:
            roster.fill_now()
        nests[entry.symbol] = ContestedNest(entry.symbol, roster, on_verdict)
    return nests


def contest_info(nest: Mapping[str, Any], contested: Mapping[str, ContestedNest]) -> dict[str, Any]:
    """The `contenders`, `contests` and `measured` that `kernel.info` adds to the report of a contested nest."""
    for each in contested.values():
        if nest["contenders"] and nest["contenders"][0]["symbol"] == each.roster.function(AS_WRITTEN).entry.symbol:
            contests = each.contests()
            others = [dict(contender.info) for contender in each.roster.contenders]
            measured = each.roster.stored_verdicts()
            return {"contenders": [*nest["contenders"], *others], "contests": contests, "measured": measured}
    return {}


class ContestedNest(LoadedKernel):
    """Its grid is the nest's tiles. Launches whose tiles lie between the same powers of two are one *size class*."""

    def __init__(self, symbol: str, roster: Roster, on_verdict: Callable[[], None]) -> None:
        """`on_verdict` is called whenever `inline_run` would give something else than before."""
        self.as_written = roster.function(AS_WRITTEN)
        super().__init__(replace(self.as_written.entry, symbol=symbol), self.as_written.capabilities)
        self.roster, self._on_verdict = roster, on_verdict
        self._choices: dict[int, _Choice] = {}
        self._lock = threading.Lock()
        self.may_be_pasted = True
        """False if the fast path must not run a winner directly, since something else has the first say."""
        self.run = self._run

    def _choice(self, grid: Shape) -> _Choice:
        size_class = math.prod(grid).bit_length()
        with self._lock:
            if size_class not in self._choices:
                self._choices[size_class] = _Choice(self.roster, size_class, self._on_verdict)
            return self._choices[size_class]

    def _run(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> None:
        x, y, z = grid
        choice = self._choices.get((x * y * z).bit_length()) or self._choice(grid)
        if choice.is_final or not choice.wants_turns:
            try:
                if not self.roster.counts_heat:
                    return choice.leading.run(grid, block, arguments)
                start = perf_counter()
                choice.leading.run(grid, block, arguments)
                return self.roster.add_heat(perf_counter() - start)
            except RefusedLaunch:  # The longer way does without the leader.
                pass
        choice.launch(grid, block, arguments, is_watched=False)

    def timed_launches(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> list[TimedLaunch]:
        return self._choice(grid).launch(grid, block, arguments, is_watched=True)

    def prepared(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> Callable[[], bytes | None]:
        """A CPU refuses no launch of a winner, so a replay goes straight to that once there is one."""
        if not self.roster.driver.shares_host_memory:
            return super().prepared(grid, block, arguments)
        if (choice := self._choice(grid)).is_final:
            return choice.leading.prepared(grid, block, arguments)
        winner: Callable[[], bytes | None] | None = None

        def launch() -> bytes | None:
            nonlocal winner
            if winner is None:
                if not choice.is_final:
                    self._run(grid, block, arguments)
                    return None
                winner = choice.leading.prepared(grid, block, arguments)
            return winner()

        return launch

    def check_code(self, block: Shape) -> None:
        """A launch is refused only if the nest as written cannot make it."""
        self.as_written.check_code(block)

    def device_launches(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> Iterator[HeldLaunch]:
        return self._choice(grid).leading.device_launches(grid, block, arguments)

    def open_choices(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> Iterator[OpenChoice]:
        return iter([] if (choice := self._choice(grid)).is_final else [choice])

    def inline_run(self) -> InlineRun | None:
        """The host code and the launch of each winner, so that a settled launch passes through no further call."""
        if not self.may_be_pasted:
            return None
        with self._lock:
            settled = {size: choice.leading for size, choice in self._choices.items() if choice.is_final}
        branches, objects = [], {"refused": RefusedLaunch, "run": self.run}
        for size_class, winner in list(settled.items())[:_MOST_PASTED_WINNERS]:
            if inline := winner.inline_run():
                template, own = inline
                fields = {name: f"{{{name}_of_{size_class}}}" for name in own}
                body = template.format(arguments="contest_arguments", **fields)
                test = f"{2 ** (size_class - 1)} <= contest_tiles < {2**size_class}"
                branches.append(f"if {test}:\n{indent(body, '    ')}")
                objects |= {f"{name}_of_{size_class}": value for name, value in own.items()}
        return (_INLINE_START + indent("\n".join(branches), "    ") + _INLINE_END, objects) if branches else None

    def contests(self) -> list[dict[str, Any]]:
        with self._lock:
            choices = sorted(self._choices.items())
        return [choice.info() for _, choice in choices]


class _Choice:
    """Holds the contest of one size class, from the samples that an earlier process has stored if there are any."""

    def __init__(self, roster: Roster, size_class: int, on_verdict: Callable[[], None]) -> None:
        self._roster, self._size_class, self._on_verdict = roster, size_class, on_verdict
        self._contest, self._lock = Contest(), threading.Lock()
        self._changes_seen, self._lacks_samples = 0, False
        self.leader, self.leading, self.is_final = AS_WRITTEN, roster.function(AS_WRITTEN), False
        if self._recall():
            self._take_stock()
        else:
            self.leading.make_quick()
            roster.want()

    @property
    def wants_turns(self) -> bool:
        return self._lacks_samples or (self._changes_seen != self._roster.changes and not self.is_final)

    def launch(self, grid: Shape, block: Shape, arguments: Sequence[Any], is_watched: bool) -> list[TimedLaunch]:
        """Make one launch, which is timed if it counts in the contest or `is_watched` by a profile."""
        thread_clock = self._roster.driver.thread_clock()
        while True:
            contender, is_turn = self._choose()
            is_sample = is_turn and contender in self._contest.warm
            try:
                function, timed = self._roster.function(contender), []
                start, busy_before = perf_counter(), thread_clock() if thread_clock else 0
                if is_sample or is_watched:
                    timed = function.timed_launches(grid, block, arguments)
                else:
                    function.run(grid, block, arguments)
                break
            except RefusedLaunch:
                if contender == AS_WRITTEN:
                    raise
                self._drop(contender)
        reading = _total(timed, at_most=thread_clock() - busy_before if thread_clock else math.inf)
        if self._roster.counts_heat:
            self._roster.add_heat(perf_counter() - start)
        with self._lock:
            if is_turn:
                self._contest.record(contender, math.prod(grid), reading if is_sample else None)
            gain = self._contest.gain(contender) if is_watched else None
        return [each._replace(gain=gain) for each in timed]

    def info(self) -> dict[str, Any]:
        with self._lock:
            if self._roster.driver.can_time():
                self._update()
            return {
                "tiles": [2 ** (self._size_class - 1), 2**self._size_class - 1],
                "seconds_per_tile": {contender: list(times) for contender, times in self._contest.times.items()},
                "winner": self.leader if self.is_final else None,
                "variant": self.leading.entry.symbol,
                "gain": self._contest.gain(self.leader),
            }

    def _choose(self) -> tuple[int, bool]:
        """The contender for the next launch, and whether that is its turn in the contest."""
        if not self.wants_turns or not self._roster.driver.can_time():
            return self.leader, False
        with self._lock:
            self._update()
            due = self._contest.next_turn()
            return (self.leader, False) if due is None else (due, True)

    def _update(self) -> None:
        """Let in the contenders that have become ready, and collect the times that are."""
        if self.is_final:
            return
        changes, is_closed = self._roster.changes, self._roster.is_closed
        has_news, self._changes_seen = changes != self._changes_seen, changes
        if has_news and not (is_closed and self._recall()):
            for contender in self._roster.ready:
                self._contest.join(contender)
            self._contest.is_closed = is_closed
        if self._contest.collect() or has_news:
            self._take_stock()
            had_all = len(self._roster.ready) == len(self._roster.contenders)
            if self.is_final and had_all and (key := self._roster.verdict_key(self._size_class)):
                store.store_verdict(key, self._contest.times)

    def _recall(self) -> bool:
        """Take a stored verdict, if there is one and the device accepts its winner."""
        if (key := self._roster.verdict_key(self._size_class)) and (times := store.find_verdict(key)):
            with suppress(RefusedLaunch):
                self._loaded((stored := Contest(times)).leader)
                self._contest = stored
                return True
        return False

    def _drop(self, contender: int) -> None:
        """Take a contender that the device has refused out of the contest, even if it had won."""
        with self._lock:
            self._contest.drop(contender)
            self._take_stock()

    def _take_stock(self) -> None:
        """Bring up to date what launches read without the lock."""
        contest, was_final = self._contest, self.is_final
        try:
            self.leading, self.leader = self._loaded(contest.leader), contest.leader
        except RefusedLaunch:
            contest.drop(contest.leader)
            return self._take_stock()
        self._lacks_samples, self.is_final = contest.lacks_samples, contest.is_over
        self.leading.make_quick()
        if self.is_final or was_final:
            self._on_verdict()

    def _loaded(self, contender: int) -> StandIn:
        function = self._roster.function(contender)
        if contender != AS_WRITTEN and not function.accepts_constant_block():
            raise RefusedLaunch("the device cannot run the contender")
        return function


def _total(launches: Sequence[TimedLaunch], at_most: float) -> PendingTime:
    """`at_most` is the time for which their thread had a core, since a wait for one is no fault of the contender."""

    def reading() -> float | None:
        seconds = [launch.reading() for launch in launches]
        return None if None in seconds else min(sum(filter(None, seconds)), at_most)

    return reading
