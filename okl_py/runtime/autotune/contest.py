"""The tally of one nest at one size: whose turn it is, and who has won.

Contenders are numbered, and 0 is the nest as written. Each runs once untimed and then twice in the heats. Those that
are not clearly beaten run three times more in the final. There are only these two stages, because a program that never
synchronises may be a thousand launches further on before the results of one are in.
"""

from __future__ import annotations

from collections import Counter, deque
from random import Random
from statistics import median

from okl_py.runtime.drivers.launching import PendingTime

Samples = dict[int, list[float]]
"""The samples of each contender, in seconds for one tile, so that launches of unequal size can be compared."""

HEAT_SAMPLES, FINAL_SAMPLES = 2, 5
_MOST_FINALIST_TIME_RATIO = 1.2
_MOST_UPSET_TIME_RATIO = 0.99


class Contest:
    """Only a launch that has been made changes it. Its caller keeps threads apart."""

    def __init__(self, times: Samples) -> None:
        self.times = times
        self.warm: set[int] = set()
        """Those that have had the launch that loads their code."""
        self._outstanding: deque[tuple[int, int, PendingTime]] = deque()
        self._random = Random(0)

    @property
    def _favourite(self) -> int:
        """The model's choice."""
        return 1 if 1 in self.times else 0

    @property
    def leader(self) -> int:
        """The favourite, unless another's median beats the favourite's least, which noise alone seldom brings about."""
        bar = _MOST_UPSET_TIME_RATIO * min(self.times[self._favourite], default=0)
        medians = {contender: median(times) for contender, times in self.times.items() if times}
        return min((each for each in medians if medians[each] < bar), key=medians.__getitem__, default=self._favourite)

    @property
    def is_over(self) -> bool:
        return all(len(self.times[contender]) >= count for contender, count in self._samples_wanted().items())

    def _samples_wanted(self) -> dict[int, int]:
        if any(len(times) < HEAT_SAMPLES for times in self.times.values()):
            return dict.fromkeys(self.times, HEAT_SAMPLES)
        heats = {contender: min(times[:HEAT_SAMPLES]) for contender, times in self.times.items()}
        bar = _MOST_FINALIST_TIME_RATIO * min(heats.values())
        return {each: FINAL_SAMPLES for each in heats if heats[each] <= bar or each == self._favourite}

    def next_turn(self) -> int | None:
        """Who is to run, or None if only results are wanting.

        Lots decide the order within a round, lest it keep step with a pattern in the program's own launches.
        """
        outstanding = Counter(contender for contender, _, _ in self._outstanding)
        rounds = {
            contender: samples + (contender in self.warm)
            for contender, wanted in self._samples_wanted().items()
            if (samples := len(self.times[contender]) + outstanding[contender]) < wanted
        }
        due = [contender for contender in rounds if rounds[contender] == min(rounds.values())]
        return self._random.choice(due) if due else None

    def record(self, contender: int, tiles: int, reading: PendingTime | None) -> None:
        """Count a launch. One with no reading has warmed the contender."""
        self.warm.add(contender)
        if reading and contender in self.times:
            self._outstanding.append((contender, tiles, reading))

    def collect(self) -> None:
        """Take the times of the launches that have ended."""
        while self._outstanding and (seconds := self._outstanding[0][2]()) is not None:
            contender, tiles, _ = self._outstanding.popleft()
            self.times[contender].append(seconds / tiles)

    def drop(self, contender: int) -> None:
        self.times.pop(contender, None)
        self._outstanding = deque(sample for sample in self._outstanding if sample[0] != contender)
