"""Shares out a block's `@shared` memory among the arrays that may have bins."""

from __future__ import annotations

from collections.abc import Mapping

from okl_py.passes.compilation import Site
from okl_py.passes.steps.bins.arrays import Kind, Scatter
from okl_py.passes.steps.bins.windows import total_for
from okl_py.tree import build

_USUAL_OPEN_BYTES = 16 * 1024
"""The arrays whose lengths are not constant share so much. More would keep blocks off a multiprocessor."""
_MOST_BYTES = 64 * 1024
"""With more bins than fit in this, a multiprocessor holds too few threads to keep the memory busy."""


class Rooms:
    """How many bins each array gets under one setting of the step."""

    def __init__(self, site: Site, scatters: Mapping[Kind, Scatter], setting: int, is_forced: bool) -> None:
        """A `setting` above one is the number of bins for each array whose length is not constant.

        Unless the step `is_forced`, an array of whose length nothing is known gets bins only if no other does.
        """
        self._scatters = scatters
        self._sizes = {kind: _bin_bytes(site, kind, scatter) for kind, scatter in scatters.items()}
        free = min(site.target.most_shared_bytes, _MOST_BYTES) - site.variant.shared_bytes
        self.bins: dict[Kind, int] = {}
        for kind, scatter in scatters.items():
            length = int(scatter.length.value or 0) if scatter.length else 0
            if 0 < length * self._sizes[kind] <= free:
                self.bins[kind], free = length, free - length * self._sizes[kind]
        others = {kind: scatter for kind, scatter in scatters.items() if kind not in self.bins}
        chosen = [kind for kind, each in others.items() if is_forced or (each.length and each.length.value is None)]
        if not (chosen or self.bins):
            chosen = [kind for kind, each in others.items() if each.length is None and each.follows_data]
        bytes_per_bin = max(sum(self._sizes[kind] for kind in chosen), 1)
        room = setting if setting > 1 else min(free, _USUAL_OPEN_BYTES) // bytes_per_bin
        self.bins |= dict.fromkeys(chosen if room > 0 else (), room)
        self.boldest = free // bytes_per_bin if chosen and free // bytes_per_bin >= 2 * room else None
        """The setting that takes all the memory that may pay, if that gives many more bins than this one."""

    @property
    def size_bytes(self) -> int:
        return sum(room * self._sizes[kind] for kind, room in self.bins.items())

    @property
    def are_lengths_known(self) -> bool:
        """Whether the launch, if not the compiler, can tell how many bins each array needs."""
        return all(self._scatters[kind].length for kind in self.bins)

    @property
    def longest_constant(self) -> int:
        lengths = (self._scatters[kind].length for kind in self.bins)
        return max((int(length.value or 0) for length in lengths if length), default=0)

    @property
    def trips(self) -> int:
        """A guess at how often one position updates the bins of one array."""
        return max(1, *(self._scatters[kind].trips for kind in self.bins))


def _bin_bytes(site: Site, kind: Kind, scatter: Scatter) -> int:
    return total_for(site, kind.place(build.ZERO), scatter.updates).type.size
