"""The contest of one nest in one size class: whose turn it is, and who has won.

Contenders are numbered, and 0 is the nest as written. As each joins, it runs once untimed and then twice in its heat.
When all have joined, the best few meet the nest as written in the final. The heats may have been seconds apart, so
only the final decides. There are only these two stages, because a program that never synchronises may be a thousand
launches further on before the results of one are in.
"""

from __future__ import annotations

from collections import Counter, deque
from random import Random
from statistics import median

from okl_py.runtime.drivers.launching import PendingTime

Samples = dict[int, list[float]]
"""The samples of each contender, in seconds for one tile, so that launches of unequal size can be compared."""

AS_WRITTEN = 0
HEAT_SAMPLES = 2
FINAL_SAMPLES = 4
_MOST_FINALISTS = 5
"""The nest as written is in the final besides."""
_MOST_FINALIST_TIME_RATIO = 1.2
"""A contender reaches the final if its best time in the heats is at most this times the best of all."""
_MOST_UPSET_TIME_RATIO = 0.99
"""To beat the nest as written, a contender's median time must be below this times that one's best time."""


class Contest:
    """The samples so far. Asking whose turn it is counts no launch; `record` does. The caller must hold a lock."""

    def __init__(self, times: Samples | None = None) -> None:
        """`times` are those of a contest that is over."""
        self.times = times or {AS_WRITTEN: []}
        self.is_closed = times is not None
        """Whether all contenders have joined."""
        self.warm: set[int] = set()
        """The contenders that have had their first, untimed launch, which loads their code."""
        self.dropped: set[int] = set()
        self._outstanding: deque[tuple[int, int, PendingTime]] = deque()
        """The contender, the count of tiles and the coming time of each timed launch that is yet to be collected."""
        self._random = Random(0)

    def join(self, contender: int) -> None:
        if contender not in self.dropped:
            self.times.setdefault(contender, [])

    def drop(self, contender: int) -> None:
        self.dropped.add(contender)
        self.times.pop(contender, None)
        self._outstanding = deque(sample for sample in self._outstanding if sample[0] != contender)

    @property
    def leader(self) -> int:
        """The contender that would win now.

        That is the nest as written, unless another's median time beats its best, which noise alone seldom brings about.
        """
        samples = self._deciding_samples()
        bar = _MOST_UPSET_TIME_RATIO * min(samples.get(AS_WRITTEN, ()), default=0)
        medians = {contender: median(times) for contender, times in samples.items()}
        return min((each for each in medians if medians[each] < bar), key=medians.__getitem__, default=AS_WRITTEN)

    def gain(self, contender: int) -> float | None:
        """A contender's speed over that of the nest as written, if the samples that decide include both."""
        samples = self._deciding_samples()
        if not {contender, AS_WRITTEN} <= samples.keys() or not median(samples[contender]):
            return None
        return median(samples[AS_WRITTEN]) / median(samples[contender])

    def _deciding_samples(self) -> Samples:
        """Those of the final once that is over, and until then those of the heats that are."""
        if self.is_over:
            return {each: self.times[each][HEAT_SAMPLES:] for each in self._samples_wanted()}
        return {each: times[:HEAT_SAMPLES] for each, times in self.times.items() if len(times) >= HEAT_SAMPLES}

    @property
    def lacks_samples(self) -> bool:
        return any(len(self.times[contender]) < count for contender, count in self._samples_wanted().items())

    @property
    def is_over(self) -> bool:
        return self.is_closed and not self.lacks_samples

    def _samples_wanted(self) -> dict[int, int]:
        """How many samples each contender needs, for those that are in the present stage."""
        if len(self.times) == 1:
            return {}
        if not self.is_closed or any(len(times) < HEAT_SAMPLES for times in self.times.values()):
            return dict.fromkeys(self.times, HEAT_SAMPLES)
        heats = {contender: min(times[:HEAT_SAMPLES]) for contender, times in self.times.items()}
        bar = _MOST_FINALIST_TIME_RATIO * min(heats.values())
        close = sorted((each for each in heats if heats[each] <= bar and each != AS_WRITTEN), key=heats.__getitem__)
        return dict.fromkeys([AS_WRITTEN, *close[:_MOST_FINALISTS]], HEAT_SAMPLES + FINAL_SAMPLES)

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

    def collect(self) -> bool:
        """Take the times of the launches that have ended, and say whether there were any."""
        before = len(self._outstanding)
        while self._outstanding and (seconds := self._outstanding[0][2]()) is not None:
            contender, tiles, _ = self._outstanding.popleft()
            self.times[contender].append(seconds / tiles)
        return len(self._outstanding) < before
