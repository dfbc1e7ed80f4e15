"""What a case of the suite consists of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

KERNELS = Path(__file__).with_name("kernels")


@dataclass
class Problem:
    """A kernel's arguments at one size, with the right answer and the peers that give it too."""

    args: tuple
    out: object
    """The array among the arguments that holds the result. It is set to zero before each check."""
    right: object
    """What `out[checked]` must hold."""
    checked: object = ...
    tolerance: float = 1e-4
    """The largest error allowed, as a part of the largest right value."""
    other_results: tuple = ()
    """Arrays that are only compared with those of `optimize: false`."""
    has_float_atomics: bool = False
    """If so, the last bits may differ from one launch to the next."""
    bytes: float = 0
    """The least traffic to memory."""
    flops: float = 0
    peers: dict = field(default_factory=dict)
    """By name, a function that prepares a call. The call returns its result, or fills `out` and returns None."""
    slow_peers: dict = field(default_factory=dict)
    """Those that compile for seconds before their first call."""
    host_peers: dict = field(default_factory=dict)
    """Those for Serial."""


class Case(NamedTuple):
    """A kernel. It can be built without its data."""

    file: str
    kernel: str
    problem: Callable
    """Given NumPy or CuPy, and whether to fill a GPU, it makes the `Problem`."""
    defines: dict | None = None
    on_one_core: Callable | None = None
    """Like `problem`, at the size at which Serial times it. Without this, Serial only checks the case."""

    def request(self, props):
        """The arguments of `buildKernel`."""
        return KERNELS / self.file, self.kernel, props | {"defines": (self.defines or {}) | props.get("defines", {})}


def noise(xp, *shape, dtype=np.float32, seed=0):
    """Random numbers from 0 to 1, made where `xp` keeps its arrays."""
    return xp.random.default_rng(seed).random(shape, dtype)
