"""Maps a nest's logical tiles onto the physical grid, on the host and on the device at once."""

from __future__ import annotations

from okl_py.diagnostics import NOWHERE
from okl_py.plan import LaunchPlan, Target, Variant
from okl_py.tree import build, loops, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import LONG


def chunk_starts(variant: Variant) -> set[n.Symbol]:
    """If a lowered variant's grid may take several launches, the host's variables for the first block of each."""
    return walk.declared_in(first for s in walk.statements(variant.launch) if isinstance(s, n.Loop) for first in s.init)


class Grid:
    """One block for each tile. Where the backend's grid is too small for that, there are several launches."""

    def __init__(self, symbol: str, plan: LaunchPlan, target: Target) -> None:
        self.symbol, self.plan, self.target = symbol, plan, target
        self.tiles, self.block = plan.groups or plan.tiles, (build.ONE,) * 3 if plan.one_thread else plan.extents
        self._setup: list[n.Stmt] = []
        self._chunk_starts: dict[int, n.Symbol] = {}
        """For each axis that may need several launches, the variable for the first block of the current one."""
        self.blocks, self.positions = self._arrange()
        """The physical grid, and the position of a block's tile on each axis."""

    def on_device(self, body: n.Body) -> n.Body:
        """The device kernel's body, given that of one tile."""
        return self._masked(body, [axis for axis in range(3) if self._is_padded(axis)])

    def on_host(self) -> n.Body:
        """The host code that launches the grid, as yet with no arguments."""
        chunks = list(self.blocks)
        for axis, first in self._chunk_starts.items():
            left = build.subtract(self.blocks[axis], build.variable(first))
            chunks[axis] = build.extreme("min", left, build.literal(self._most_blocks(axis)))
        body: n.Body = (n.Launch(self.plan.span, self.symbol, tuple(chunks), self.block, (), len(self._chunk_starts)),)
        for axis, first in self._chunk_starts.items():
            use = build.variable(first)
            step = n.Assign(NOWHERE, LONG, None, "+", use, build.literal(self._most_blocks(axis)))
            test = build.binary("<", use, self.blocks[axis])
            body = (n.Loop(NOWHERE, (n.Declare(NOWHERE, first, build.ZERO),), test, step, body),)
        return (*self._setup, *body)

    def _arrange(self) -> tuple[list[n.Expr], list[n.Expr]]:
        """The count of blocks on each axis, rounded up to whole clusters, and the current block's position there."""
        blocks = [
            build.multiply(build.divide_up(tiles, build.literal(size)), build.literal(size)) if size > 1 else tiles
            for tiles, size in zip(self.tiles, self.plan.schedule.cluster, strict=True)
        ]
        return blocks, [self._block_index(axis, blocks[axis]) for axis in range(3)]

    def _define(self, name: str, value: n.Expr) -> n.Expr:
        """Compute a value once on the host, and let the device read it."""
        setup, use = build.named(name, value)
        self._setup += setup
        return use

    def _most_blocks(self, axis: int) -> int:
        """The most blocks that one launch may have along an axis, in whole clusters."""
        limit = self.target.grid_limits[axis]
        if self.target.axis_thread_limit:
            limit = min(
                limit, self.target.axis_thread_limit // int(self.block[axis].value or self.target.block_limit or 1)
            )
        return limit - limit % self.plan.schedule.cluster[axis]

    def _block_index(self, axis: int, blocks: n.Expr) -> n.Expr:
        """The current block's index among all the `blocks` of an axis, however many launches those take."""
        type = loops.position_type(blocks)
        if ranges.of(blocks)[1] <= self._most_blocks(axis):
            return loops.hardware("block_index", axis, type)
        first = self._chunk_starts[axis] = n.Symbol(f"first_{loops.AXES[axis]}", LONG)
        return build.add(build.converted(build.variable(first), type), loops.hardware("block_index", axis, type))

    def _is_padded(self, axis: int) -> bool:
        """Whether rounding up to whole clusters may add blocks that have no tile."""
        schedule, count = self.plan.schedule, self.tiles[axis].value
        size = schedule.cluster[axis]
        return size > 1 and not schedule.cooperative and (count is None or count % size != 0)

    def _masked(self, body: n.Body, axes: list[int]) -> n.Body:
        return build.when(build.all_of(*(build.binary("<", self.positions[a], self.tiles[a]) for a in axes)), body)
