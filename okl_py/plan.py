"""What the passes work on: kernels, their nests, and each nest's variants with their launch plans."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, NamedTuple

from okl_py.analysis.sizes import shared_layout
from okl_py.diagnostics import Span
from okl_py.machine.architecture import PORTABLE_SHARED_BYTES, TYPICAL, Architecture
from okl_py.machine.processor import NARROWEST, VectorUnit
from okl_py.tree import build, loops
from okl_py.tree import nodes as n

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Target:
    """What passes may know of a target."""

    threads: bool = True
    """Whether each position of a block is a thread. If not, `@inner` loops stay loops."""
    block_limit: int | None = None
    """The most threads that a block may have, if that is known before the launch."""
    block_axis_limits: Shape | None = None
    """The most threads that a block may have along each axis."""
    grid_limits: Shape = (2**31 - 1,) * 3
    """The most blocks that one launch may have along each axis."""
    axis_thread_limit: int | None = None
    """The most threads that a grid may have along one axis."""
    static_shared_limit: int | None = None
    """The most bytes of shared memory that a device kernel may declare. More is requested at the launch."""
    constant_bytes: int = 0
    """The room for a file's tables in constant memory, if the compiler does not put them there by itself."""
    shared_alignment: int = 0
    """The bytes of the widest load from shared memory, if the target's compiler gains from arrays aligned for it."""
    clusters: bool = False
    """Whether the blocks of a cluster can work together."""
    cluster_hints: bool = False
    """Whether a grid is laid out in clusters even without `clusters`, since some of the target's devices gain."""
    address_spaces: bool = False
    """Whether a pointer's type must say what kind of memory it points into."""
    buffers: bool = False
    """Whether a pointer argument is a handle, so that an offset into it travels separately."""
    emulates_threads: bool = False
    """Whether threads are loops that its compiler makes, which cannot be trusted with barriers."""
    may_overlay_arrays: bool = False
    """Whether its compiler may give one place to two arrays of an inner block."""
    merges_read_only_loads: bool = False
    """Whether its compiler may be NVIDIA's, which can take a load from a written array for a read-only one."""
    has_read_only_loads: bool = False
    """Whether one load can be marked as reading memory that the kernel never writes."""
    keeps_special_values: bool = False
    """Whether no flag lets its compiler assume that there are no infinities, NaNs or negative zeros."""
    folds_special_values: bool = True
    """Whether its compiler takes `1.0f / 0.0f` for a constant, and does not divide as the kernel runs."""
    may_lack_fma: bool = False
    """Whether its compiler may find no instruction for a multiply-add, which then rounds twice."""
    sinks_multiply_adds: bool = False
    """Whether its compiler moves a multiply-add into the branch that needs its result, away from its loads."""
    prefetches: bool = False
    """Whether one instruction brings a range of memory into the cache."""
    copies_asynchronously: bool = False
    """Whether a thread can begin a copy from global to shared memory, and work on while that is under way."""
    adds_doubles_in_memory: bool = False
    """Whether an atomic addition to a `double` in global memory is one instruction, which no thread waits for."""
    architecture: Architecture | None = None
    """The record of its hardware, if that is known."""
    has_cost_model: bool = False
    """Whether the cost model was fitted to its kind of GPU. If not, no searched step is taken on the model's word."""
    bounds_registers: bool = False
    """Whether its qualifier can say for how many blocks the compiler must leave registers."""
    has_warp_barriers: bool = False
    """Whether the threads of a warp can wait for each other alone."""
    spills_unrolled_arrays: bool = False
    """Whether its compiler unrolls loops over private arrays as far as that pays, and spills if it must go further."""
    vector_unit: VectorUnit = NARROWEST
    """The vectors of a CPU, as far as they are known."""
    concurrent_tiles: bool = True
    """Whether several tiles may run at the same time."""
    instrumented: bool = False
    """Whether each access is checked, as in the Check mode. The nest then gets a GPU's barriers and no optimisation."""

    @property
    def machine(self) -> Architecture:
        """The record that a step goes by, which is a typical one if the target has none."""
        return self.architecture or TYPICAL

    @property
    def most_shared_bytes(self) -> int:
        """The shared memory that a block can count on."""
        return self.architecture.most_shared_bytes if self.architecture else PORTABLE_SHARED_BYTES


@dataclass(frozen=True)
class Schedule:
    """How tiles are dealt to the blocks of the physical grid."""

    cluster: Shape = (1, 1, 1)
    """The blocks of a cluster along each axis."""
    cooperative: bool = False
    """Whether blocks work together across their cluster, so that none of them may be padding."""
    swizzle: int = 1
    """The greatest width, in clusters, of the bands in which the grid is traversed."""
    raster: str = "auto"
    """The axis that those bands run along: `x`, `y`, or `auto` for the shorter one."""
    persistent: bool = False
    """Whether only as many blocks are launched as the device holds at once, each of which takes tile after tile."""

    @property
    def clustered(self) -> bool:
        return self.cluster != (1, 1, 1)


class Tiling(NamedTuple):
    """How the iterations of a nest are dealt to blocks and threads, once its own tiles are set aside.

    Each shape has an entry for each coordinate, and begins with the one along which memory is contiguous.
    """

    threads: Shape
    iterations: Shape
    """How many each thread takes."""
    staged_trips: int = 0
    """If it is not zero, data goes through shared memory. A loop's data does so for this many trips at a time."""
    buffers: int = 0
    """How many such runs of trips shared memory holds."""
    on_tensor_cores: bool = False

    @property
    def tile(self) -> Shape:
        """The iterations of one block."""
        return tuple(threads * iterations for threads, iterations in zip(self.threads, self.iterations, strict=True))


class Reduction(NamedTuple):
    """The updates that combine terms into one place, by one operation."""

    place: n.Expr
    """It is spelt with no variable that is declared inside the reduction's scope."""
    updates: tuple[n.Atomic, ...]


@dataclass(frozen=True)
class OrderedGroups:
    """How the tiles of a nest go to the totals that are stored for a floating-point `@reduce`. All variants agree."""

    tiles: tuple[n.Expr, ...]
    """The counts of tiles of the nest as written."""
    counts: tuple[n.Expr, ...]
    """The count of groups on each axis."""
    most: int
    """The most groups that a launch has."""
    is_light: bool
    """Whether the nest is a light one, which is dealt in batches. If not, each tile joins its own positions."""
    totals: n.Symbol
    """The pointer to the stored totals."""

    @property
    def count(self) -> n.Expr:
        return reduce(build.multiply, self.counts)


@dataclass(frozen=True)
class LaunchPlan:
    """How one variant is launched. Qualifiers, launchers, checks and reports all read it.

    docs/api.md lists the attributes that are public.
    """

    kernel: str
    index: int
    """The number of the nest within its kernel, from zero."""
    span: Span = field(repr=False)
    setup: n.Body = field(default=(), repr=False)
    """Host code that defines those of `tiles` and `extents` that are not constant."""
    tiles: tuple[n.Expr, ...] = field(default=(), repr=False)
    """The logical tile count on each axis. The physical grid follows from it and from `schedule`."""
    extents: tuple[n.Expr, ...] = field(default=(), repr=False)
    """The block's size on each axis."""
    block: Shape | None = None
    """`extents`, if they are constant and the block is not empty."""
    bound: Shape | None = None
    """For a block that is not constant: the greatest size on each axis, or one number for the total."""
    reason: str = ""
    """Why the block is constant, bounded or unknown."""
    filling: frozenset[n.Symbol] = field(default=frozenset(), repr=False)
    """The iterators of loops that are shown to be as long as their axis each time that they run."""
    exact: bool = True
    """Whether a constant block's qualifier is a requirement, not a hint."""
    min_blocks: int | None = None
    """How many blocks the backend's compiler must leave registers for, on each multiprocessor."""
    simd_length: int | None = None
    """The size of a sub-group that `@simd_length` asks for."""
    shared_bytes: int = 0
    """The size of the `@shared` data. One pass records it, once it is final; earlier passes ask the variant."""
    schedule: Schedule = Schedule()
    one_thread: str = ""
    """Why one thread of a GPU runs the whole block, if it does."""
    vector_bits: int = 0
    """If it is not zero, a CPU runs the positions in explicit vectors of this width."""
    most_positions: int | None = None
    """How many positions a block that is run as loops has room for, if they have data of their own."""
    grid_totals: tuple[Reduction, ...] = field(default=(), repr=False)
    """The reductions across the whole grid, until their updates are rewritten."""
    ordered_groups: OrderedGroups | None = field(default=None, repr=False)
    """If some of those are floating-point `@reduce`s, the groups of tiles that each store a total for them."""
    join_arrays: tuple[n.Symbol, ...] = field(default=(), repr=False)
    """The `@shared` arrays of the reductions within a block, which those across the grid may use again."""
    reserved_shared_bytes: int = 0
    """The room that the steps must leave for the `@shared` arrays of the `grid_totals`."""
    groups: tuple[n.Expr, ...] | None = field(default=None, repr=False)
    """If each block runs several tiles to keep its totals, the count of blocks on each axis."""
    constant_tables: frozenset[n.Symbol] = field(default=frozenset(), repr=False)
    """The file's tables that are in constant memory. All of a file's plans agree about them."""

    def is_filled_by(self, loop: n.ParallelLoop) -> bool:
        """Whether a loop has an iteration at every position of its axis, so that none needs a mask."""
        size = (self.tiles if loop.level is n.Level.OUTER else self.extents)[loop.axis or 0]
        is_size = loop.count is size or (size.value is not None and loop.count.value == size.value)
        return is_size or loop.iterator in self.filling or loops.spans_block(loop)

    def definition(self, size: n.Expr) -> n.Expr:
        """One of `tiles` or `extents`, in terms of the source's own variables."""
        for statement in self.setup:
            if isinstance(statement, n.Declare) and isinstance(size, n.Variable) and statement.symbol is size.symbol:
                return statement.init or size
        return size

    @property
    def symbol(self) -> str:
        """The name of the device kernel for the nest as written."""
        return f"_occa_{self.kernel}_{self.index}"

    @property
    def most_threads(self) -> int | None:
        """The most threads that a block has, if the block is constant or bounded."""
        shape = self.block or self.bound
        return math.prod(shape) if shape else None


@dataclass(frozen=True)
class Variant:
    """One form of a nest, on its way from parallel loops to a device kernel."""

    symbol: str
    """The name of its device kernel."""
    plan: LaunchPlan
    body: n.Body
    about: str = ""
    """How it differs from the nest as written."""
    condition: n.Expr = build.ONE
    """When the host launches it. A step adds what its rewrite counts on, and the nest as written serves otherwise."""
    tiling: Tiling | None = None
    """Set if steps have tiled the nest's iterations anew."""
    follows: bool = False
    """Whether it is launched after whichever other variant is, to finish that one's reductions."""
    epilogue: n.Body = ()
    """The code that finishes the reductions on a CPU, after all the tiles."""
    launch: n.Body = ()
    """The host code that starts it."""
    is_captured: bool = False
    """Whether it sees nothing of the host code but its `parameters`."""
    parameters: tuple[n.Symbol, ...] = ()
    """The variables that receive the arguments of its `Launch`, in their order."""
    signature: tuple[n.Symbol, ...] | None = None
    """The parameters as the device kernel declares them, if the target cannot take them as they are."""
    reports_failure: bool = False
    """Whether the signature ends with a buffer for the message of a failed `assert`."""
    dynamic_shared: int = 0
    """Bytes of shared memory to request at the launch."""
    moved_pointers: frozenset[n.Symbol] = frozenset()
    """Pointers that host code may have moved. On a target with `buffers`, an offset in bytes follows each."""
    probes: dict[str, Any] | None = None
    """On an instrumented target, what the numbers in its probes stand for."""

    @property
    def loop(self) -> n.ParallelLoop:
        """The outermost `@outer` loop, until that is lowered."""
        loop = self.body[-1]
        assert isinstance(loop, n.ParallelLoop)
        return loop

    @cached_property
    def shared_bytes(self) -> int:
        """The size of the `@shared` variables that the body declares or has reserved, until those are lowered."""
        return shared_layout(self.body)[1] + self.plan.reserved_shared_bytes

    @property
    def keeps_restrict(self) -> bool:
        """False if host code made a second pointer into some argument, which is then no longer exclusive."""
        return all(pointer.storage is n.Storage.PARAMETER for pointer in self.moved_pointers)


class Remark(NamedTuple):
    """What a step of the optimiser did to a nest, or why it did nothing."""

    step: str
    applied: bool
    reason: str
    places: tuple[Span, ...] = ()


class ContestCall(NamedTuple):
    """How host code hands a launch to the runtime, which then launches the contender whose turn it is."""

    condition: n.Expr
    """When it does so, instead of launching the nest as written."""
    properties: Mapping[str, Any]
    """The properties that would force the nest as written."""
    launch: n.Launch | None = None
    """The call, once its arguments are known. It names no device kernel, and its grid is the nest's tiles."""


@dataclass(frozen=True)
class Nest:
    """A top-level `@outer` loop. The host launches the last of its variants whose condition holds."""

    variants: tuple[Variant, ...]
    """The first variant is the nest as written, which can serve any launch."""
    written: n.ParallelLoop
    """The loops that the plan was made from, before the normal form. The host checks their preconditions."""
    remarks: tuple[Remark, ...] = ()
    contest: ContestCall | None = None


@dataclass(frozen=True)
class CompiledKernel:
    """A `@kernel`: host code, and the nests that it launches."""

    host: n.Function
    nests: tuple[Nest, ...] = ()
    read: frozenset[n.Symbol] = frozenset()
    """The parameters through which the kernel may read."""
    written: frozenset[n.Symbol] = frozenset()
    """The parameters through which the kernel may write."""

    @property
    def device_kernels(self) -> list[Variant]:
        return [variant for nest in self.nests for variant in nest.variants]

    @property
    def plans(self) -> list[LaunchPlan]:
        """The plan of each nest as written."""
        return [nest.variants[0].plan for nest in self.nests]
