"""What the author of a nest could change to make it faster, for `okl explain`.

Each piece of advice is one function from a `Subject`, and keeps three rules. It reports only what an analysis or the
backend's compiler has shown. It is silent if a variant that the build gets anyway cures the problem. It names a change.
"""

from __future__ import annotations

from okl_py.advice.atomics import contended_histogram, contended_total
from okl_py.advice.blocks import idle_lanes, missing_bound, spills
from okl_py.advice.strides import strided_access
from okl_py.advice.subject import Advice, Subject

_PIECES = missing_bound, contended_total, contended_histogram, strided_access, spills, idle_lanes
"""The pieces that tend to matter most come first."""


def advise(subject: Subject) -> list[Advice]:
    """The Check mode is not for speed, so it gets none."""
    return [] if subject.site.target.instrumented else [advice for piece in _PIECES for advice in piece(subject)]
