"""The contest of one nest in one size class: whose turn it is, and who has won.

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

HEAT_SAMPLES = 2
FINAL_SAMPLES = 5
"""The samples of a finalist, which include its samples from the heats."""
_MOST_FINALIST_TIME_RATIO = 1.2
"""A contender reaches the final if its best time in the heats is at most this times the best of all."""
_MOST_UPSET_TIME_RATIO = 0.99
"""To beat the favourite, a contender's median time must be below this times the favourite's best time."""


class Contest:
    """The samples so far. Asking whose turn it is counts no launch; `record` does. The caller must hold a lock."""

    def __init__(self, times: Samples) -> None:
        self.times = times
        self.warm: set[int] = set()
        """The contenders that have had their first, untimed launch, which loads their code."""
        self._outstanding: deque[tuple[int, int, PendingTime]] = deque()
        """The contender, the count of tiles and the coming time of each timed launch that is yet to be collected."""
        self._random = Random(0)

    @property
    def _favourite(self) -> int:
        """The contender that the cost model ranks first, or the nest as written if that one was dropped."""
        return 1 if 1 in self.times else 0

    @property
    def leader(self) -> int:
        """The contender that would win now.

        That is the favourite, unless another's median time beats the favourite's best, which noise alone seldom brings
        about.
        """
        bar = _MOST_UPSET_TIME_RATIO * min(self.times[self._favourite], default=0)
        medians = {contender: median(times) for contender, times in self.times.items() if times}
        return min((each for each in medians if medians[each] < bar), key=medians.__getitem__, default=self._favourite)

    @property
    def is_over(self) -> bool:
        return all(len(self.times[contender]) >= count for contender, count in self._samples_wanted().items())

    def _samples_wanted(self) -> dict[int, int]:
        """How many samples each contender needs, for those that are in the present stage."""
        if any(len(times) < HEAT_SAMPLES for times in self.times.values()):
            return dict.fromkeys(self.times, HEAT_SAMPLES)
        heats = {contender: min(times[:HEAT_SAMPLES]) for contender, times in self.times.items()}
        bar = _MOST_FINALIST_TIME_RATIO * min(heats.values())
        return {each: FINAL_SAMPLES for each in heats if heats[each] <= bar or each == self._favourite}

    def next_turn(self) -> int | None:
        """The contender that is to run next, or None if all turns are taken and only their times are missing.

        The order within a round is random, so that it cannot keep step with a pattern in the program's own launches.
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
        """Count a turn that has been launched. An untimed one has only warmed the contender."""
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
