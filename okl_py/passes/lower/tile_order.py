"""The tile scheduler: swizzled orders, and persistent blocks that take tile after tile.

Its *unit* is a cluster of tiles, which is one tile if there are no clusters. The physical grid is a line of units, and
each block decodes its number into coordinates. Units are numbered in *bands*: across a band first, then along it, then
band by band, then through the third axis. With bands of two that run along x, a grid of 3 x 4 is taken in this order:

    0  2  4
    1  3  5
    6  8 10
    7  9 11

The raster "auto" runs the bands along the shorter side, and along y if the grid is square.

A persistent launch never has more blocks than tiles. Their number comes from CUDA's occupancy queries, from threads and
shared memory on HIP, and is the number of compute units on OpenCL. A barrier orders the reuse of `@shared` memory.
"""

from __future__ import annotations

from okl_py.diagnostics import NOWHERE
from okl_py.passes.grouping.groups import before_next_tile
from okl_py.passes.lower.grid import Grid
from okl_py.plan import LaunchPlan, Target
from okl_py.tree import build, loops
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG, ULONG

_FEWEST_UNITS_ON_SHORTER_SIDE = {1: 2, 2: 3, 3: 6}
"""By the base-2 logarithm of a band's width, the fewest units that the grid's shorter side must have for it."""


def is_scheduled(plan: LaunchPlan) -> bool:
    """Whether the tiles are taken in any other way than by one block each, in the hardware's own order."""
    schedule = plan.schedule
    return schedule.persistent or (plan.tiles[1].value != 1 and (schedule.swizzle > 1 or schedule.raster == "y"))


def _choose(condition: n.Expr, then: n.Expr, otherwise: n.Expr) -> n.Expr:
    """A `?:`, or one of its arms if the condition is constant."""
    if condition.value is not None:
        return then if condition.value else otherwise
    return build.conditional(condition, then, otherwise)


def _divide_or_shift(op: str, left: n.Expr, right: n.Expr) -> n.Expr:
    """A division or a shift, which is left out if it would change nothing."""
    unchanged = right.value == (1 if op == "/" else 0)
    return left if unchanged else build.folded(build.binary(op, left, right))


class ScheduledGrid(Grid):
    """A grid whose blocks work out their tiles from the number of their unit."""

    def __init__(self, symbol: str, plan: LaunchPlan, target: Target) -> None:
        self._decode: list[n.Stmt] = []
        """The device's definitions that lead from the number of a unit to the position of a tile."""
        self._unit = n.Symbol("unit", LONG)
        super().__init__(symbol, plan, target)

    def on_device(self, body: n.Body) -> n.Body:
        schedule = self.plan.schedule
        padded = [axis for axis in range(3) if self._is_padded(axis) or (self._banded and axis < 2)]
        body = (*self._decode, *self._masked(body, padded))
        width = build.literal(schedule.cluster[0])
        first = n.Declare(
            NOWHERE, self._unit, _divide_or_shift("/", self._first_block, width), final=not schedule.persistent
        )
        if not schedule.persistent:
            return (first, *body)
        body += before_next_tile(self.plan, self.target, self.plan.shared_bytes > 0)
        unit = build.variable(self._unit)
        step = n.Assign(NOWHERE, LONG, None, "+", unit, _divide_or_shift("/", loops.hardware("grid_extent", 0), width))
        return (n.Loop(NOWHERE, (first,), build.binary("<", unit, self._units), step, body),)

    def _arrange(self) -> tuple[list[n.Expr], list[n.Expr]]:
        schedule = self.plan.schedule
        sizes = [build.literal(size) for size in schedule.cluster]
        across = [
            self._define(f"units_{axis}", build.divide_up(tiles, size))
            for axis, tiles, size in zip(loops.AXES, self.tiles, sizes, strict=True)
        ]
        units = self._decoded(*across)
        launched = self._units
        if schedule.persistent:
            threads = build.product(*self.block)
            name = build.string(self.symbol)
            launched = build.extreme("min", build.builtin("resident", INT, name, threads), build.product(*across))
        blocks = [self._define("blocks", build.product(launched, sizes[0])), *sizes[1:]]
        self._first_block = loops.hardware("block_index", 0) if schedule.persistent else self._block_index(0, blocks[0])

        positions = []
        for axis, (unit, size) in enumerate(zip(units, sizes, strict=True)):
            if size.value != 1:
                rank = loops.hardware("block_index", axis)
                unit = build.add(build.multiply(unit, size), rank if axis else build.binary("%", rank, size))
            # Padding may lie just past the range of an int that the tiles fill, and must not wrap into it.
            type = loops.position_type(build.add(build.converted(self.tiles[axis], LONG), build.literal(128)))
            positions.append(self._local(f"tile_{loops.AXES[axis]}", build.converted(unit, type)))
        return blocks, positions

    def _decoded(self, x: n.Expr, y: n.Expr, z: n.Expr) -> tuple[n.Expr, n.Expr, n.Expr]:
        """The coordinates of the current unit among `x * y * z`."""
        schedule = self.plan.schedule
        if y.value == 1 or schedule.raster != "auto":
            along_x = build.literal(int(y.value == 1 or schedule.raster == "x"))
        else:
            along_x = self._define("along_x", build.binary("<", x, y))
        shorter, shift = build.extreme("min", x, y), build.ZERO
        for bits, needed in _FEWEST_UNITS_ON_SHORTER_SIDE.items():
            if 1 << bits <= schedule.swizzle and y.value != 1:
                shift = _choose(build.binary(">=", shorter, build.literal(needed)), build.literal(bits), shift)
        shift = self._define("band_bits", shift)
        self._banded = shift.value != 0
        width = _divide_or_shift("<<", build.ONE, shift)
        length = self._define("band_length", _choose(along_x, x, y))
        bands = self._define("bands", build.divide_up(_choose(along_x, y, x), width))
        self._units = self._define("units", build.product(length, bands, width, z))

        unit = build.variable(self._unit)
        step = _divide_or_shift(">>", unit, shift)
        if bands.value == 1 and z.value == 1:
            band, along = build.ZERO, step
        else:
            band, along = self._divide(step, length, "band", "along")
        layer, band = (build.ZERO, band) if z.value == 1 else self._divide(band, bands, "layer", "band_in_layer")
        if self._banded:
            within = build.binary("&", unit, build.subtract(width, build.ONE))
            band = self._local("across", build.add(build.binary("<<", band, shift), within))
        return _choose(along_x, along, band), _choose(along_x, band, along), layer

    def _local(self, name: str, value: n.Expr) -> n.Expr:
        """Compute a value on the device, once for each unit."""
        setup, use = build.named(name, value)
        self._decode += setup
        return use

    def _divide(self, dividend: n.Expr, divisor: n.Expr, name: str, remainder_name: str) -> tuple[n.Expr, n.Expr]:
        """Quotient and remainder, by a multiplication and a shift whose constants the host works out."""
        if divisor.value is not None:
            quotient = _divide_or_shift("/", dividend, divisor)
        else:
            reciprocal = self._define(f"{name}_reciprocal", build.builtin("reciprocal", ULONG, divisor))
            shift = self._define(f"{name}_shift", build.builtin("ceil_log2", INT, divisor))
            doubled = build.multiply(build.literal(2), build.cast(dividend, ULONG))
            quotient = build.cast(
                build.binary(">>", build.builtin("high_product", ULONG, doubled, reciprocal), shift), LONG
            )
        quotient = self._local(name, quotient)
        return quotient, self._local(remainder_name, build.subtract(dividend, build.multiply(quotient, divisor)))
