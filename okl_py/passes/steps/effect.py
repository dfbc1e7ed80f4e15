"""What a step tells the cost model about itself, and what it may ask the model in return."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple, Protocol

from okl_py.tree import nodes as n


class Effect(NamedTuple):
    """What some steps would make of a nest, in the terms of the cost model. The default is the nest as written.

    The search weighs hundreds of recipes, and rewriting the nest for each would take too long. So a step that has
    many settings describes them here. Any other step lets the model count the rewritten nest, through `rewrites`.
    """

    rewrites: tuple[tuple[str, Hashable], ...] = ()
    """The steps, each with its setting, that the model applies before it counts the nest's instructions."""
    tiles_side_by_side: int = 1
    """How many tiles share a block, each with threads of its own."""
    tiles_per_thread: tuple[int, int] = (1, 1)
    """How many tiles each thread takes, along the first two axes of the grid."""
    min_blocks: int = 0
    """How many blocks the compiler must leave registers for, or zero if it is left to itself."""
    on_tensor_cores: bool = False
    posted_updates: frozenset[n.Stmt] = frozenset()
    """The updates for whose old values no thread waits."""
    prefetched_bytes: int = 0
    serial_prefetches: int = 0
    """These two are for one tile. If each position asks for a stretch of its own, all but the first must take turns."""

    @property
    def copies(self) -> int:
        """All the tiles of one thread."""
        return self.tiles_per_thread[0] * self.tiles_per_thread[1]

    @property
    def tiles_per_block(self) -> int:
        return self.tiles_side_by_side * self.copies


class Estimates(Protocol):
    """The cost model, as a step sees it when it says which of its settings are worth a thought."""

    def threads(self, effect: Effect) -> int:
        """The size of the block."""

    def instructions(self, effect: Effect) -> float:
        """The length of the code, with which the time to compile it grows."""

    def most_registers(self, effect: Effect) -> int:
        """How many registers a thread may take, for the block and its bound."""

    def most_blocks(self, effect: Effect) -> int:
        """How many blocks one multiprocessor could hold, however few registers they took. It is zero if none fits."""
