"""The launch plan of an `@outer` nest. Qualifiers, launchers, checks and reports all read it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from okl_py.diagnostics import Span
from okl_py.tree import nodes as n

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Target:
    """What passes may know of a target."""

    threads: bool = True
    """Whether each position of a block is a thread. If not, `@inner` loops stay loops."""
    block_limit: int | None = None
    block_axis_limits: Shape | None = None
    grid_limits: Shape = (2**31 - 1,) * 3
    axis_thread_limit: int | None = None
    """The most threads that a grid may have along one axis."""
    static_shared_limit: int | None = None
    """Beyond this, shared memory is requested at the launch."""
    clusters: bool = False
    """Whether the blocks of a cluster can work together."""
    cluster_hints: bool = False
    """Whether a grid is laid out in clusters all the same, which some of the target's devices then honour."""
    address_spaces: bool = False
    """Whether a pointer's type must say what kind of memory it points into."""
    buffers: bool = False
    """Whether a pointer argument is a handle, so that an offset into it travels separately."""
    open_branches: bool = True
    """Whether code may follow the last barrier of a branch."""
    concurrent_tiles: bool = True
    instrumented: bool = False
    """Whether a target without threads wants barriers all the same, and no optimisation."""


@dataclass(frozen=True)
class Schedule:
    """How tiles are dealt to the blocks of the physical grid."""

    cluster: Shape = (1, 1, 1)
    cooperative: bool = False
    """Whether blocks work together across their cluster, so that none of them may be padding."""
    swizzle: int = 1
    raster: str = "auto"
    persistent: bool = False

    @property
    def clustered(self) -> bool:
        return self.cluster != (1, 1, 1)


@dataclass(frozen=True)
class LaunchPlan:
    """One top-level `@outer` nest. docs/api.md lists the attributes that are public."""

    kernel: str
    index: int
    span: Span = field(repr=False)
    tiles: tuple[n.Expr, ...] = field(repr=False)
    """The logical tile count on each axis. The physical grid follows from it and from `schedule`."""
    extents: tuple[n.Expr, ...] = field(repr=False)
    """The block's size on each axis."""
    block: Shape | None
    """`extents`, if they are constant and the block is not empty."""
    bound: Shape | None
    """For a block that is not constant: the greatest size on each axis, or one number for the total."""
    reason: str
    """Why the block is constant, bounded or unknown."""
    masked: frozenset[n.Symbol] = field(repr=False)
    """The iterators of the loops that may be shorter than their axis."""
    exact: bool
    """Whether a constant block's qualifier is a requirement, not a hint."""
    min_blocks: int | None
    simd_length: int | None
    shared_bytes: int
    schedule: Schedule
    vectorized: str = "no, because optimisation is off or the mode has no GPU threads"
    unrolled: tuple[Span, ...] = field(default=(), repr=False)

    @property
    def symbol(self) -> str:
        return f"_occa_{self.kernel}_{self.index}"

    @property
    def most_threads(self) -> int | None:
        shape = self.block or self.bound
        return math.prod(shape) if shape else None


@dataclass(frozen=True)
class DeviceKernel:
    """A nest, or a variant of it, with no parallel loops left."""

    symbol: str
    plan: LaunchPlan
    parameters: tuple[n.Symbol, ...]
    body: n.Body
    dynamic_shared: int = 0
    """Bytes of shared memory to request at the launch."""
    moved_pointers: frozenset[n.Symbol] = frozenset()
    """Pointers that host code may have moved. On a target with `buffers`, an offset in bytes follows each."""
    offsets_everywhere: bool = False
    """Whether an offset follows every pointer, as this package's runtime passes them."""
    probes: dict[str, Any] | None = None
    """On an instrumented target, what the numbers in its probes stand for."""

    @property
    def keeps_restrict(self) -> bool:
        """False if host code made a second pointer into some argument, which is then no longer exclusive."""
        return all(pointer.storage is n.Storage.PARAMETER for pointer in self.moved_pointers)


@dataclass(frozen=True)
class CompiledKernel:
    """A `@kernel`: host code whose `Launch` statements start its device kernels."""

    host: n.Function
    device_kernels: tuple[DeviceKernel, ...]
    plans: tuple[LaunchPlan, ...]
    read: frozenset[n.Symbol]
    written: frozenset[n.Symbol]
    """The parameters through which it may read, and write."""
