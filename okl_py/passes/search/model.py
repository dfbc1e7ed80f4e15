"""The cost model: how many cycles of a multiprocessor one tile takes, under a recipe.

Three pipes can be full: loads and stores, arithmetic, and memory. Besides, a block takes some time however empty
they are, which other blocks hide. The more blocks there are to take turns, the closer the time comes to the greatest
of the four, and the fewer, to their sum. docs/performance.md says how the constants were fitted.
"""

from __future__ import annotations

import math
from functools import cache, cached_property
from typing import NamedTuple

from okl_py.analysis.uniformity import along
from okl_py.analysis.workload import Workload, workload
from okl_py.diagnostics import Declined
from okl_py.machine.multiprocessor import MULTIPROCESSORS, WARP, Usage, registers_for, warps_in
from okl_py.passes.compilation import Site
from okl_py.passes.search.fits import FITS
from okl_py.passes.search.recipe import Recipe, Rewriter
from okl_py.passes.search.waits import waits
from okl_py.passes.steps.pad import Padding
from okl_py.passes.steps.post_updates import PostUpdates
from okl_py.passes.steps.prefetch.step import Prefetch
from okl_py.passes.steps.tensor_cores.contractions import Contraction
from okl_py.passes.steps.tensor_cores.step import TensorCores
from okl_py.passes.steps.tensor_cores.warp_tiles import DEPTH, FRAGMENT, INSTRUCTION_CYCLES, Effort, Warps, effort
from okl_py.plan import Shape
from okl_py.tree.nodes import Level
from okl_py.tree.types import Space

_OTHER_INSTRUCTION, _BARRIER_WARP, _DOUBLE = 0.25, 18, 4.5
"""In cycles, for one of each: the first of a pipe, and the others of a block's own time."""
_OWN_LOAD, _COMMON_LOAD = 30, 64
"""Of a block's own time, for a thread of 64 registers."""
_GLOBAL_FRAGMENT, _SHARED_FRAGMENT, _SUM = 5.8, 1.4, 0.12
_PIECE, _OWN_INSTRUCTION, _FRAGMENTS_WAIT = 325, 15, 150
"""On tensor cores: three of the pipe for loads and stores, and three of the busiest warp's own time."""
_LONG_PRODUCT = 12
"""Steps."""
_CACHE_BYTES = 380_000
"""A multiprocessor's share of the second-level cache."""
_MOST_PREFETCHED_BYTES, _LEAST_PREFETCHED_BYTES = 140_000, 16
"""For the tiles of one multiprocessor, beyond which they evict each other's; and for each thread, to be worth it."""
_POSTED = 0.12
"""What posted updates save of the time of a nest that only gathers and scatters, beyond their waits."""
_SCHEDULERS = 4


class Demand(NamedTuple):
    """What a recipe asks for, whatever registers it gets. The first six are for each tile."""

    global_passes: float
    shared_passes: float
    product_cycles: float
    """Of the same pipe, for tensor cores."""
    arithmetic: float
    """In cycles."""
    bytes: float
    scattered_bytes: float
    waits: float
    """For global memory, one after another."""
    fixed_cycles: float
    load_cycles: float
    """Of a block's own time: those that do not depend on its registers, and those that do."""
    loads_per_operation: float
    lanes: float
    """The share of the warps' lanes that have work."""
    shared_bytes: int


class Model:
    def __init__(self, site: Site, rewriter: Rewriter) -> None:
        self._site, self._rewriter = site, rewriter
        self._unit = site.target.multiprocessor or MULTIPROCESSORS[90]
        self._block = site.plan.block or (1, 1, 1)
        # Printed source may be compiled for any GPU, so only a build counts on this one's shared memory.
        is_known = site.compilation.measure is not None
        self.most_shared = self._unit.most_shared_bytes if is_known else site.target.static_shared_limit or 2**15
        self.most_shared = max(self.most_shared, site.variant.shared_bytes)
        self._workloads: dict[tuple[Padding, bool], Workload] = {}
        self._waits: dict[bool, float] = {}
        self._efforts: dict[Recipe, Effort] = {}
        self._demands: dict[Recipe, Demand] = {}

    def threads(self, recipe: Recipe) -> int:
        return math.prod(self._block) * recipe.pack

    def resident(self, recipe: Recipe, registers: int) -> int:
        shared = self._demand(recipe).shared_bytes
        return self._unit.resident(self.threads(recipe), registers, shared) if shared <= self.most_shared else 0

    def learn(self, recipe: Recipe, shared_bytes: int) -> None:
        """Padding and alignment are known only once a recipe has been applied."""
        self._demands[_without_small_steps(recipe)] = self._demand(recipe)._replace(shared_bytes=shared_bytes)

    def tiles_at_once(self, recipe: Recipe, registers: int) -> int:
        """How many fill the GPU."""
        return self._unit.on_largest_card * self.resident(recipe, registers) * recipe.pack * recipe.copies

    def code(self, recipe: Recipe) -> float:
        """Instructions, by which the time to compile it grows."""
        counted = self.workload(tensor_cores=recipe.tensor_cores)
        return sum(_copies(recipe, who.differs) * work.code for who, work in counted.work.items())

    def most_registers(self, recipe: Recipe) -> int:
        return registers_for(warps_in(self.threads(recipe)) * max(recipe.min_blocks, 1))

    def time(self, recipe: Recipe, usage: Usage) -> float:
        """Infinite if no block fits."""
        if not (blocks := self.resident(recipe, usage.registers)):
            return math.inf
        fit, pipes = FITS[recipe.tensor_cores], self._cycles(recipe, usage, blocks).values()
        overlap = fit.overlap + (0.46 * math.log2(blocks) if blocks > 1 else fit.drift * math.log2(recipe.pack))
        warps = warps_in(self.threads(recipe))
        imbalance = -(-warps // _SCHEDULERS) * _SCHEDULERS / warps if warps > _SCHEDULERS else 1
        total: float = sum(cycles**overlap for cycles in pipes) ** (1 / overlap) * imbalance**fit.imbalance
        return total * self._risk(recipe, usage, blocks)

    def gains_from_prefetch(self, recipe: Recipe) -> bool:
        blocks = self.resident(recipe, self.most_registers(recipe) if recipe.min_blocks else 64)
        asked, tiles = self._rewriter.step(Prefetch).bytes, blocks * recipe.pack * recipe.copies
        return asked >= _LEAST_PREFETCHED_BYTES * math.prod(self._block) and asked * tiles <= _MOST_PREFETCHED_BYTES

    def _risk(self, recipe: Recipe, usage: Usage, blocks: int) -> float:
        """Large groups leave more idle in the last wave and strain the compiler. Spills cost more than their passes."""
        fit = FITS[recipe.tensor_cores]
        groups = (1 + fit.pack * (recipe.pack - 1)) * math.pow(max(*recipe.coarsen, 2) / 2, fit.coarsen)
        groups *= 1 + fit.last_wave * blocks * self.threads(recipe) * recipe.copies / 1000
        groups *= 1 if recipe.min_blocks else 1 + fit.unbounded
        demand = self._demand(recipe)
        posted = _POSTED * demand.scattered_bytes / demand.bytes if recipe.post_updates and demand.bytes else 0
        return groups * (1 + 0.02 * math.log1p(usage.spill_bytes / 16)) * (1 - min(posted, _POSTED))

    def describe(self, recipe: Recipe, usage: Usage) -> str:
        demand, blocks = self._demand(recipe), self.resident(recipe, usage.registers)
        cycles = self._cycles(recipe, usage, max(blocks, 1))
        spills = f" and {usage.spill_bytes} bytes spilled" if usage.spill_bytes else ""
        return (
            f"{demand.loads_per_operation:.2f} loads for each multiply-add, {demand.lanes:.0%} of the lanes, "
            f"{demand.shared_bytes} shared bytes, {usage.registers} registers{spills}, "
            f"limited by {max(cycles, key=cycles.__getitem__)}"
        )

    def _cycles(self, recipe: Recipe, usage: Usage, blocks: int) -> dict[str, float]:
        demand, tiles = self._demand(recipe), recipe.pack * recipe.copies
        # Shared memory is taken from the first-level cache, and what resident tiles gather competes for the second.
        misses = 3 * (blocks * demand.shared_bytes / (self._unit.shared_kib * 1024)) ** 2
        fit, scattered = FITS[recipe.tensor_cores], demand.scattered_bytes
        missed = fit.scattered + fit.crowding * math.log1p(scattered * tiles * blocks / _CACHE_BYTES)
        fixed = fit.start + (fit.prefetched_wait if recipe.prefetch else fit.wait) * demand.waits + demand.fixed_cycles
        spills = fit.spilled_byte * usage.spill_bytes * warps_in(self.threads(recipe)) / tiles
        # A thread has as many loads in flight as it has registers to spare.
        scarcity = fit.load * (64 * recipe.copies**fit.sharing / usage.registers) ** fit.scarcity
        return {
            "loads and stores": fit.global_pass * demand.global_passes * (1 + misses)
            + fit.shared_pass * demand.shared_passes
            + demand.product_cycles
            + spills,
            "arithmetic": demand.arithmetic,
            "memory": (fit.regular * (demand.bytes - scattered) + missed * scattered) / self._unit.bytes,
            "latency": (fixed + demand.load_cycles * scarcity) / (blocks * tiles),
        }

    def workload(self, pad: Padding = (), tensor_cores: bool = False) -> Workload:
        """With `tensor_cores`, of what they leave to the threads."""
        if (pad, tensor_cores) not in self._workloads:
            padded = self._site.at(self._rewriter.apply(Recipe(pad)).variant)
            step = TensorCores(padded) if pad else self._rewriter.step(TensorCores)
            left_out = {each.loop for each in _contractions(step)} if tensor_cores else ()
            self._workloads[pad, tensor_cores] = workload(padded.facts, self._block, left_out)
        return self._workloads[pad, tensor_cores]

    def effort(self, recipe: Recipe) -> Effort:
        if not recipe.tensor_cores:
            return Effort()
        if recipe not in self._efforts:
            warps = Warps.of((self._block[0], math.prod(self._block[1:]) * recipe.pack, 1), recipe.min_blocks)
            self._efforts[recipe] = effort(self._contractions, warps, recipe.pack, recipe.copies)
        return self._efforts[recipe]

    @property
    def has_promising_product(self) -> bool:
        """A short product with an operator in `@shared` memory saves fewer loads than its sums take."""
        return any(
            each.steps >= _LONG_PRODUCT or any(Space.GLOBAL in (p.rows.space, p.columns.space) for p in each.products)
            for each in self._contractions
        )

    @cached_property
    def _contractions(self) -> list[Contraction]:
        return _contractions(self._rewriter.step(TensorCores))

    def _waiting(self, posted: bool) -> float:
        if posted not in self._waits:
            self._waits[posted] = waits(self._site.facts, self._rewriter.step(PostUpdates).updates if posted else ())
        return self._waits[posted]

    def _demand(self, recipe: Recipe) -> Demand:
        if (key := _without_small_steps(recipe)) not in self._demands:
            self._demands[key] = self._add_up(recipe)
        return self._demands[key]

    def _add_up(self, recipe: Recipe) -> Demand:
        counted, tiles = self.workload(recipe.pad, recipe.tensor_cores), recipe.pack * recipe.copies
        global_passes = shared_passes = arithmetic = own = scattered = loading = loads = operations = lanes = 0.0
        products = self.effort(recipe)
        fixed = _BARRIER_WARP * (4 + warps_in(self.threads(recipe))) * (counted.barriers + products.stops)
        fixed += (
            _PIECE * products.pieces + _OWN_INSTRUCTION * products.own_instructions + _FRAGMENTS_WAIT * products.waits
        )
        for who, work in counted.work.items():
            copies, threads = _copies(recipe, who.differs), math.prod(who.positions) * recipe.pack
            warps, halves = (_groups(who.positions, self._block, recipe.pack, size) for size in (WARP, WARP // 2))
            global_passes += copies * work.global_passes * halves / 2
            shared_passes += copies * work.shared_passes * warps
            arithmetic += copies * warps * (work.doubles * WARP / self._unit.doubles + work.others * _OTHER_INSTRUCTION)
            own += copies * work.bytes * threads
            scattered += copies * work.scattered_bytes * threads
            fixed += copies * work.doubles * _DOUBLE
            loading += copies * work.loads * (_OWN_LOAD if who.differs else _COMMON_LOAD)
            loads += copies * threads * (work.loads + work.shared_loads)
            operations += copies * threads * (work.doubles + work.floats)
            lanes += copies * warps * WARP * (work.doubles + work.floats)
        shared = sum(_copies(recipe, differs) * size for differs, size in counted.shared_bytes.items()) * recipe.pack
        fragments = _GLOBAL_FRAGMENT * products.global_loads + _SHARED_FRAGMENT * products.shared_loads
        arithmetic += INSTRUCTION_CYCLES * products.instructions
        loads += WARP * (products.global_loads + products.shared_loads)
        on_tensor_cores = 2 * FRAGMENT**2 * DEPTH * products.instructions
        return Demand(
            global_passes=global_passes / tiles,
            shared_passes=shared_passes / tiles,
            product_cycles=(fragments + _SUM * products.sums) / tiles,
            arithmetic=arithmetic / tiles,
            bytes=(own + products.bytes) / tiles,
            scattered_bytes=scattered / tiles,
            waits=self._waiting(recipe.post_updates),
            fixed_cycles=fixed,
            load_cycles=loading,
            loads_per_operation=loads / max(operations + on_tensor_cores, 1),
            lanes=operations / lanes if lanes else 1,
            shared_bytes=shared + products.shared_bytes,
        )


def _without_small_steps(recipe: Recipe) -> Recipe:
    """All that its demand depends on. The bound decides how warps share out a product."""
    return recipe._replace(prefetch=False, min_blocks=recipe.min_blocks if recipe.tensor_cores else 0)


def _contractions(step: TensorCores) -> list[Contraction]:
    try:
        step.check(True)
    except Declined:
        return []
    return step.contractions.found


def _copies(recipe: Recipe, differs: int) -> int:
    """How often a thread does something that differs along some axes of the grid."""
    return math.prod(factor for axis, factor in enumerate(recipe.coarsen) if differs & along(Level.OUTER, axis))


@cache
def _groups(positions: Shape, block: Shape, pack: int, size: int) -> int:
    """How many groups of so many consecutive threads have one of the positions, in a block of packed tiles."""
    (x, y, z), (wide, high, deep) = block, positions
    rows = [((tile * z + k) * y + j) * x for tile in range(pack) for k in range(deep) for j in range(high)]
    return len({group for row in rows for group in range(row // size, (row + wide - 1) // size + 1)}) if wide else 0
