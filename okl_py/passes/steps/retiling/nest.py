"""Writes the nest for a tiling: its grid and block, each thread's share of the iterations, and the thread's code."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property, partial

from okl_py.analysis.iteration_space import Coordinate
from okl_py.diagnostics import NOWHERE, Declined
from okl_py.machine.architecture import WIDEST_ACCESS_BYTES
from okl_py.passes.compilation import Site
from okl_py.passes.steps.retiling.accesses import Accesses
from okl_py.passes.steps.retiling.fragments import WARP_SHAPE, Fragments
from okl_py.passes.steps.retiling.late_stores import LoadsFirst, loads_first
from okl_py.passes.steps.retiling.long_loops import in_step, innermost_loops, phases_of
from okl_py.passes.steps.retiling.pipelining import Operand, Pipeline, operands_of
from okl_py.passes.steps.retiling.reading import space_of
from okl_py.passes.steps.retiling.registers import in_registers
from okl_py.passes.steps.retiling.shares import Phases, Share
from okl_py.passes.steps.retiling.staging import Block
from okl_py.passes.steps.retiling.transposing import Transposition
from okl_py.plan import Tiling, Variant
from okl_py.shapes import padded
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG

_ALIGNED_ITERATIONS = 32
"""The first tile of a row begins at a multiple of this, so that each warp's accesses begin on a line of the cache."""


class Iterations:
    """What the steps know of the nest as written. The constructor declines one that cannot be tiled anew."""

    def __init__(self, site: Site) -> None:
        self.space = space_of(site.at(site.nest.variants[0]))

    @cached_property
    def loads_first(self) -> LoadsFirst:
        return loads_first(self.space)

    @property
    def accesses(self) -> Accesses:
        return self.loads_first.accesses

    @property
    def coordinates(self) -> list[Coordinate]:
        """In the order of a tiling's shapes."""
        return self.accesses.by_memory

    @cached_property
    def staged_loops(self) -> dict[n.Loop, list[Operand]]:
        """The long loops that have something to stage."""
        found = innermost_loops(self.loads_first)
        return {loop: operands for loop in found if (operands := operands_of(self.accesses, loop))}

    @cached_property
    def transposition(self) -> Transposition:
        return Transposition(self.loads_first)


def retiled(site: Site, iterations: Iterations, tiling: Tiling) -> Variant:
    return _Nest(site, iterations, tiling).variant()


class _Nest:
    def __init__(self, site: Site, iterations: Iterations, tiling: Tiling) -> None:
        self._site, self._iterations, self._tiling = site, iterations, tiling
        self._as_written = site.nest.variants[0].plan
        self._setup, self._tiles = list[n.Stmt](), list[n.Expr]()
        self._outer, self._inner = list[n.ParallelLoop](), list[n.ParallelLoop]()
        self._definitions: list[n.Stmt] = []
        """What each thread works out first."""
        self._shared: list[n.Symbol] = []
        self._conditions: list[n.Expr] = []
        for axis, (coordinate, threads) in enumerate(zip(iterations.coordinates, tiling.threads, strict=True)):
            name = f"thread_{coordinate.symbol.name}"
            self._inner.append(loops.over(n.Level.INNER, axis, name, build.literal(threads), (), site.plan.span))
        self._shares = [self._share(axis, coordinate) for axis, coordinate in enumerate(iterations.coordinates)]

    def variant(self) -> Variant:
        body = self._code()
        definitions = _those_used(self._definitions, body)
        body = (*definitions, *body)
        for loop in self._inner:
            body = (replace(loop, body=body),)
        body = (*(n.Declare(NOWHERE, symbol) for symbol in self._shared), *body)
        for loop in self._outer:
            body = (replace(loop, body=body),)
        block, ones = padded(self._tiling.threads), [build.ONE] * len(loops.AXES)
        plan = replace(
            self._site.plan,
            setup=(*self._as_written.setup, *self._setup),
            tiles=(*self._tiles, *ones)[: len(ones)],
            extents=tuple(map(build.literal, block)),
            block=block,
            bound=None,
            filling=frozenset(),
        )
        condition = build.all_of(*self._conditions)
        return replace(self._site.variant, plan=plan, body=body, condition=condition, tiling=self._tiling)

    # Who takes which iterations

    def _share(self, axis: int, coordinate: Coordinate) -> Share:
        name, length = coordinate.symbol.name, self._tiling.tile[axis]
        origin = first = self._on_host(f"{name}_first", coordinate.first)
        if axis == 0 and not self._tiling.staged_trips:
            rounded = build.binary("&", first, build.literal(-_ALIGNED_ITERATIONS))
            origin = first if rounded.value == first.value is not None else self._on_host(f"{name}_origin", rounded)
        end = self._on_host(f"{name}_end", coordinate.end)
        extent = build.subtract(build.converted(end, LONG), origin)
        self._tiles.append(count := self._on_host(f"tiles_{name}", build.divide_up(extent, build.literal(length))))
        self._outer.append(loops.over(n.Level.OUTER, axis, f"tile_{name}", count, (), self._site.plan.span))
        before = build.multiply(build.literal(length), build.variable(self._outer[-1].iterator))
        tile_start = self._define(f"{name}_tile", build.add(origin, before))
        is_ragged = length > 1 and (extent.value is None or extent.value % length != 0)
        offset, run, gap = self._dealt(axis)
        return Share(
            coordinate.symbol,
            tile_start,
            offset=self._define(f"{name}_offset", offset),
            floor=None if origin is first else first,
            end=end if is_ragged else None,
            iterations=self._tiling.iterations[axis],
            run=run,
            gap=gap,
            part=n.Symbol(f"part_{name}", INT),
        )

    def _dealt(self, axis: int) -> tuple[n.Expr, int, int]:
        """The offset of a thread's first iteration in the tile, the length of its runs, and the gap between them."""
        tiling, thread = self._tiling, build.variable(self._inner[axis].iterator)
        threads, count = tiling.threads[axis], tiling.iterations[axis]
        if tiling.on_tensor_cores and axis < len(WARP_SHAPE):
            run, lanes = 2 - axis, build.literal(WARP_SHAPE[0])
            lane = build.binary("/" if axis else "%", self._lane, lanes)
            return (
                build.add(self._warp_starts[axis], build.multiply(build.literal(run), lane)),
                run,
                run * WARP_SHAPE[axis],
            )
        if tiling.staged_trips and (staged := self._iterations.staged_loops):
            sizes = [each.place.type.size for operands in staged.values() for each in operands]
            run = math.gcd(count, max(WIDEST_ACCESS_BYTES // max(sizes), 1))  # One load from a buffer serves a run.
        else:
            run = 1 if axis == 0 or tiling.staged_trips else count  # Neighbours in a thread share their loads.
        return build.multiply(build.literal(run), thread) if threads > 1 else build.ZERO, run, run * threads

    @cached_property
    def _thread(self) -> n.Expr:
        """A staged block has two axes at most."""
        x, *y = (build.variable(loop.iterator) for loop in self._inner[:2])
        return self._define("thread", build.add(x, build.multiply(self._inner[0].count, y[0]))) if y else x

    @cached_property
    def _lane(self) -> n.Expr:
        return self._define("lane", build.binary("%", self._thread, build.literal(math.prod(WARP_SHAPE))))

    @cached_property
    def _warp_starts(self) -> list[n.Expr]:
        """On the tensor cores, each warp has a rectangle of the tile, which begins at these offsets."""
        warp = self._define("warp", build.binary("/", self._thread, build.literal(math.prod(WARP_SHAPE))))
        in_a_row = build.literal(self._tiling.threads[0] // WARP_SHAPE[0])
        return [
            build.multiply(build.literal(lanes * count), build.binary(op, warp, in_a_row))
            for op, lanes, count in zip("%/", WARP_SHAPE, self._tiling.iterations, strict=False)
        ]

    def _on_host(self, name: str, value: n.Expr) -> n.Expr:
        setup, use = build.named(name, build.folded(build.converted(value, INT)))
        self._setup += setup
        return use

    def _define(self, name: str, value: n.Expr) -> n.Expr:
        definition, use = build.named(name, value)
        self._definitions += definition
        return use

    # What a thread does

    def _code(self) -> n.Body:
        space, iteration = self._iterations.space, self._iterations.loads_first
        if math.prod(self._tiling.iterations) == 1 and not self._tiling.staged_trips:
            self._conditions.append(space.condition)
            return Phases(space, self._shares, []).one_by_one(space.body)
        self._conditions.append(iteration.accesses.space.condition)
        if not self._tiling.staged_trips:
            return in_registers(iteration, space.body, self._shares)
        block = Block(self._thread, math.prod(self._tiling.threads), self._shares)
        if self._iterations.staged_loops:
            return self._with_pipelines(block)
        self._conditions.append(self._iterations.transposition.condition)
        self._shared, body = self._iterations.transposition.code(self._tiling, block)
        return body

    def _with_pipelines(self, block: Block) -> n.Body:
        iteration = self._iterations.loads_first
        accesses, phases = iteration.accesses, phases_of(iteration)
        thread = Phases(accesses.space, self._shares, phases)
        for_each = partial(thread.for_each, is_guarded=True)

        def staged(loop: n.Loop) -> n.Body | None:
            if loop not in self._iterations.staged_loops:
                return None
            pipeline = Pipeline(accesses, loop, self._tiling, block, self._site.target)
            self._shared += pipeline.arrays
            self._conditions.append(pipeline.condition)
            return pipeline.code(thread, self._fragments() if self._tiling.on_tensor_cores else None)

        body = *in_step(accesses, iteration.work, for_each, staged), *for_each(phases[-1])
        return build.when(self._has_iterations(), (*thread.declarations(zeroed=True), *body))

    def _has_iterations(self) -> n.Expr:
        """The test that the block's tile does not lie wholly beyond a diagonal edge."""
        if not (edge := self._iterations.space.diagonal):
            return build.ONE
        ends = {
            share.coordinate: (share.tile_start, build.add(share.tile_start, build.literal(length - 1)))
            for share, length in zip(self._shares, self._tiling.tile, strict=True)
        }
        return edge.holds(edge.best(ends))

    def _fragments(self) -> Fragments:
        machine = self._site.target.machine
        if (instruction := machine.matrix_instruction) is None:
            raise Declined("the target has no fast instruction for it")
        warps = machine.warps_in(math.prod(self._tiling.threads)) * (self._site.plan.min_blocks or 1)
        is_whole = machine.registers_for(warps) >= instruction.fewest_registers
        return Fragments(instruction, "mma" if is_whole else "mma_by_halves", self._lane, self._warp_starts[0])


def _those_used(definitions: list[n.Stmt], body: n.Body) -> list[n.Stmt]:
    kept: list[n.Stmt] = []
    used = walk.symbols_in(*body)
    for definition in reversed(definitions):
        if isinstance(definition, n.Declare) and definition.symbol in used:
            kept.insert(0, definition)
            used |= walk.symbols_in(definition)
    return kept
