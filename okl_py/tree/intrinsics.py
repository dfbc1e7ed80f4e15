"""What each `Builtin` does besides giving a value. Analyses ask here, and never go by a name."""

from __future__ import annotations

from typing import NamedTuple

from okl_py.tree import mathlib
from okl_py.tree import nodes as n


class Intrinsic(NamedTuple):
    writes_arguments: bool = False
    """Whether it writes through each pointer that it is given, unless that points to const."""
    is_output: bool = False
    """Whether it is seen from outside, so that each call must be made as often as the source makes it."""
    is_positional: bool = False
    """Whether its value depends on the thread or block that calls it, so that the host cannot call it."""
    cooperates: bool = False
    """Whether it needs the blocks of a cluster to run together."""
    is_approximate: bool = False
    """Whether each backend has its own value for it, so that the host cannot work out the device's."""
    cost: int = 1
    """A rough count of the instructions that it takes."""

    @property
    def is_pure(self) -> bool:
        """Whether it does nothing, and its value follows from those of its arguments."""
        return not (self.writes_arguments or self.is_output or self.is_positional)


_ONE_INSTRUCTION = "abs min max fabs fmin fmax fma multiply_add copysign floor ceil trunc"
_OF_THE_COMPILER = "distance ceil_log2 reciprocal high_product aligned apart holds resident scratch block_extent"
_QUICK = "reciprocal sqrt rsqrt exp2 log2 sin cos"
_TABLE = {
    **{
        name: Intrinsic(writes_arguments=not signature.islower(), cost=24)
        for name, signature in mathlib.SIGNATURES.items()
    },
    **dict.fromkeys(f"{_ONE_INSTRUCTION} {_OF_THE_COMPILER}".split(), Intrinsic()),
    **{f"quick_{name}": Intrinsic(is_approximate=True, cost=4) for name in _QUICK.split()},
    **dict.fromkeys(("thread_index", "block_index", "grid_extent"), Intrinsic(is_positional=True)),
    **dict.fromkeys(("cluster_rank", "cluster_size", "cluster_peer"), Intrinsic(is_positional=True, cooperates=True)),
    "prefetch": Intrinsic(),
    "load_read_only": Intrinsic(),
    "float_of_bits": Intrinsic(),
    "pinned": Intrinsic(cost=0),
    "with_derivative_of": Intrinsic(cost=0),
    "fast_math": Intrinsic(),
    **dict.fromkeys((f"lanes_{name}" for name in ("of_one", "each", "all", "converted", "load")), Intrinsic()),
    **dict.fromkeys(("lanes_store", "lanes_interleave"), Intrinsic(writes_arguments=True)),
    "lane": Intrinsic(),
    "this_lane": Intrinsic(is_positional=True),
    "any_lane": Intrinsic(is_positional=True),
    **dict.fromkeys(("mma", "mma_by_halves", "copy_async"), Intrinsic(writes_arguments=True, is_positional=True)),
    "await_copies": Intrinsic(is_positional=True),
    "reported_assert": Intrinsic(writes_arguments=True, is_output=True, cost=24),
    **dict.fromkeys(("printf", "assert", "roll_call", "buffer"), Intrinsic(is_output=True, cost=24)),
}
_PROBE = Intrinsic(is_output=True, is_positional=True)
PROBE_PREFIX = "check_"
"""Starts the name of each of the Check mode's probes."""


def of(call: n.Builtin) -> Intrinsic:
    return _PROBE if call.name.startswith(PROBE_PREFIX) else _TABLE[call.name]
