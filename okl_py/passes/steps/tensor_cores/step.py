"""Gives the loops that are products of matrices to the tensor cores.

    for (int t = 0; t < 35; ++t; @inner) {
      double sum = 0;
      for (int j = 0; j < 35; ++j) sum = fma(D[35 * j + t], s[j], sum);
      v[35 * e + t] = sum;
    }

becomes

    @barrier;
    ... whole warps multiply D by the s of all the block's tiles, with mma, into products ...
    @barrier;
    for (int t = 0; t < 35; ++t; @inner) {
      double sum = products[t];
      v[35 * e + t] = sum;
    }

It is legal since the loop writes nothing but its sums, and its factors can be spelt for any thread (see
analysis/origins.py), so it does not matter who runs it. The step takes only chains of `fma`, and the instruction adds
its products one by one, in order and fused, so each sum keeps its very bits.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

from okl_py.analysis.points_to import Frame
from okl_py.diagnostics import NOWHERE, Declined
from okl_py.passes.cutting.cut import cut_at_barriers
from okl_py.passes.cutting.structure import Inseparable
from okl_py.passes.grouping.digits import flattened
from okl_py.passes.steps.effect import Effect
from okl_py.passes.steps.grouping_step import GroupingStep
from okl_py.passes.steps.pack import Pack
from okl_py.passes.steps.pad import Pad
from okl_py.passes.steps.retiling.steps import on_tensor_cores
from okl_py.passes.steps.step import Concern, OnOffStep
from okl_py.passes.steps.tensor_cores.contractions import Contraction, Contractions
from okl_py.passes.steps.tensor_cores.pieces import ProductWork, Warps, in_whole_warps, product_work, row_padding
from okl_py.passes.steps.tensor_cores.warp_products import WarpProduct, lane_of
from okl_py.plan import LaunchPlan, Remark, Shape, Variant
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import DOUBLE, Array

_BUFFER = "products"


class TensorCores(GroupingStep[bool], OnOffStep):
    name = "tensor_cores"
    concern = Concern.GROUPING
    may_follow_staging = True

    def effect(self, setting: bool, before: Effect) -> Effect:
        return before._replace(on_tensor_cores=True)

    def work(self, effect: Effect) -> ProductWork:
        """For the cost model: what a block would do on the tensor cores, once its tiles are grouped."""
        if not self.legal_contractions:
            return ProductWork()
        x, *others = self.constant_block()
        block = x, math.prod(others) * effect.tiles_side_by_side, 1
        return product_work(
            self.legal_contractions, Warps.of(self.site.target.machine, block, effect.min_blocks), effect
        )

    @cached_property
    def legal_contractions(self) -> list[Contraction]:
        """The loops that the step would take, which are none if it declines."""
        try:
            self.check(True)
        except Declined:
            return []
        return self.contractions.found

    @property
    def replaced_loops(self) -> set[n.Loop]:
        """For the cost model: the loops that the threads would no longer run."""
        return {loop for contraction in self.legal_contractions for loop in contraction.loops}

    def check(self, setting: bool) -> None:
        site = self.site
        if not (site.target.machine.matrix_instruction and site.runs_threads):
            raise Declined("the target has no fast instruction for it")
        if any(isinstance(each, n.Barrier) and each.scope == "warp" and each.reason for each in site.facts.notable):
            raise Declined("each tile must stay within one warp")
        if self._is_staged:
            return  # The rewrite itself finds what stands in its way.
        if not self.contractions.found:
            raise Declined(self._summary() or "no loop inside @inner adds up products of reals")
        places = {contraction.loops[0].span for contraction in self.contractions.found}
        if not self.wanted() and any(loop.span in places for loop in self.contractions.obstacles):
            raise Declined("coarsening has made a copy of a loop that it cannot take")
        super().check(setting)

    @property
    def _is_staged(self) -> bool:
        """A staged nest has its factors in shared memory already, and retiling/fragments.py takes its loops."""
        return bool((tiling := self.site.variant.tiling) and tiling.staged_trips)

    @cached_property
    def contractions(self) -> Contractions:
        site, block = self.site, self.constant_block()
        self.require_structure()
        return Contractions(site.facts, block, site.plan.is_filled_by)

    def why_not_chosen(self) -> str:
        return f"{super().why_not_chosen()}: {self._summary()}"

    def _summary(self) -> str:
        """Says what becomes of each loop. One that coarsening has repeated is named once."""
        said, left = dict[str, str](), dict[str, str]()
        for contraction in self.contractions.found:
            said.setdefault(str(contraction.loops[0].span.position), f"multiplies {_shapes(contraction)}")
        for loop, reason in self.contractions.obstacles.items():
            left.setdefault(str(loop.span.position), f"stays as it is, since {reason}")
        said |= {at: f"{said[at]}, but a copy of it {text}" if at in said else text for at, text in left.items()}
        places = defaultdict(list)
        for position, text in said.items():
            places[text].append(position)
        return "; ".join(f"the loop at {' and at '.join(positions)} {text}" for text, positions in places.items())

    def rewrite(self, setting: bool) -> tuple[Variant, Remark]:
        if self._is_staged:
            variant, about = on_tensor_cores(self.site)
            return variant, Remark(self.name, True, about)
        factors = [
            factor for each in self.contractions.found for product in each.products for factor in product.factors
        ]
        pad, instruction = Pad(self.site), self.site.target.machine.matrix_instruction
        assert instruction
        read_along_rows = {factor.address.base for factor in factors if factor.address and factor.stride == 1}
        padding = pad.of_rows(read_along_rows, partial(row_padding, instruction))
        step = TensorCores(self.site.at(pad.rewrite(padding)[0])) if padding else self
        return step._with_products(), Remark(self.name, True, self._summary())

    def _with_products(self) -> Variant:
        site = self.site
        block = in_whole_warps(site.target.machine, site.plan.block or ())
        if block != site.plan.block:
            self._check_widening(block)
        warps = Warps.of(site.target.machine, block, site.plan.min_blocks or 0)
        block_products = [_BlockProduct(each, block, warps) for each in self.contractions.found]
        buffer = n.Symbol(_BUFFER, Array(DOUBLE, max(each.size for each in block_products)), storage=n.Storage.SHARED)
        body = _declaring(buffer, _with_markers(site.variant.body, block_products, build.variable(buffer)))
        try:
            cut = cut_at_barriers(site.at(replace(site.variant, plan=_widened(site.plan, block, body), body=body)))
        except Inseparable as obstacle:
            raise Declined(f"a barrier cannot pass the code at {obstacle.statement.span.position}") from None
        products = {each.marker: each.for_the_block(build.variable(buffer)) for each in block_products}
        body = walk.map_statements(cut.body, lambda statement: products.get(statement, (statement,)))
        body = _without_repeats(site.at(replace(cut, body=body)).facts.frame, body, products.keys(), False)[0]
        return replace(cut, body=body)

    def _check_widening(self, block: Shape) -> None:
        """The added threads run whatever no loop of the first axis masks, with no sums and no `@exclusive` values."""
        if math.prod(block[1:]) > 1 and Pack(self.site).may_count_on_warps():
            raise Declined("it orders its threads itself, and longer rows would change which of them share a warp")
        summed = {loop for contraction in self.contractions.found for loop in contraction.loops}
        for statement in _unmasked(self.site.variant.body):
            read = [access.cell.symbol for access in self.site.facts.frame.accesses(statement) if not access.writes]
            if statement in summed or any(symbol and symbol.storage is n.Storage.EXCLUSIVE for symbol in read):
                raise Declined(f"the threads that fill its last warp would run the code at {statement.span.position}")


class _BlockProduct:
    """One contraction, as the whole block does it. Its `marker` is the barrier at which the block turns to it."""

    def __init__(self, contraction: Contraction, block: Shape, warps: Warps) -> None:
        self.contraction, self._block = contraction, block
        self._warps = warps
        self._position = [loops.hardware("thread_index", axis) for axis in range(len(block))]
        self._products: list[WarpProduct] = []
        self.size = 0
        for matrices in contraction.products:
            self._products.append(WarpProduct(contraction, matrices, warps, self.size))
            self.size = self._products[-1].end
        self.marker: n.Stmt = self._barrier("the warps need every position's factors")

    @property
    def phase(self) -> n.Stmt | None:
        """The `@inner` loop before which the block does its part, so that no thread holds values meanwhile."""
        return None if any(map(self._continues, self._products)) else self.contraction.phase

    def for_a_position(self, buffer: n.Expr, marks: bool) -> n.Stmt:
        """What stands for the loops. The marker cuts the `@inner` loops where the block's part is to be."""
        before, after = [], []
        for product in self._products:
            for members, accumulator in product.matrices.accumulators.items():
                element = build.index(buffer, product.own_element(members, self._position))
                before += [build.assign(element, accumulator.place)] if self._continues(product) else []
                after.append(build.assign(accumulator.place, element))
        waits = [self._barrier("the last product's sums are taken")] if before else []
        return n.Block(
            self.contraction.loops[0].span, (*waits, *before, self.marker, *after) if marks else tuple(after)
        )

    def for_the_block(self, buffer: n.Expr) -> n.Body:
        definitions, lane = lane_of(flattened(self._position, self._block), self._warps.instruction)
        code, pieces = [], 0
        for product in self._products:
            code.append(product.code(buffer, lane, pieces, self._continues(product)))
            pieces += product.pieces
        is_whole = self._warps.number == self._warps.machine.warps_in(math.prod(self._block))
        work = build.when(
            build.ONE if is_whole else build.binary("<", lane.warp, build.literal(self._warps.number)), (*code,)
        )
        everyone = n.Block(self.contraction.loops[0].span, (*definitions, *work))
        return self.marker, everyone, self._barrier("each position needs its sums")

    def _continues(self, product: WarpProduct) -> bool:
        """Whether the sums must go on from the accumulators' values, to keep their order."""
        return not all(each.starts_at_zero for each in product.matrices.accumulators.values())

    def _barrier(self, reason: str) -> n.Stmt:
        return n.Barrier(self.contraction.loops[0].span, reason=reason)


def _with_markers(body: n.Body, block_products: Sequence[_BlockProduct], buffer: n.Expr) -> n.Body:
    """Only the first contraction of a phase can be done ahead of it, since all use one buffer."""
    by_loop = {loop: each for each in block_products for loop in each.contraction.loops}
    early = {}
    for each in block_products:
        loops_of_the_phase = filter(by_loop.__contains__, walk.statements([each.phase] if each.phase else []))
        if each.phase and next(loops_of_the_phase) is each.contraction.loops[0]:
            early[each.phase] = each

    def visit(statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.Loop) and (each := by_loop.get(statement)):
            is_first = statement is each.contraction.loops[0]
            return (each.for_a_position(buffer, each not in early.values()),) if is_first else ()
        new = walk.map_bodies(statement, lambda inner: walk.flat_map(inner, visit))
        return (early[statement].marker, new) if statement in early else (new,)

    return walk.flat_map(body, visit)


def _shapes(contraction: Contraction) -> str:
    shapes = []
    for product in contraction.products:
        depth = contraction.trips * len(product.subtracts)
        times = f" {product.batches} times" if product.batches > 1 else ""
        shapes.append(f"{product.rows.length} x {depth} by {depth} x {product.columns.length}{times}")
    return ", ".join(shapes)


def _declaring(symbol: n.Symbol, body: n.Body) -> n.Body:
    """The nest, with one more variable at the start of each tile."""
    tile = walk.parallel_loops(body, n.Level.OUTER)[-1]
    return walk.rewrite_body(
        body, walk.replacing({tile: walk.with_body(tile, (n.Declare(NOWHERE, symbol), *tile.body))})
    )


def _without_repeats(frame: Frame, body: n.Body, markers: Container[n.Stmt], is_settled: bool) -> tuple[n.Body, bool]:
    """Drop a marker where the block is settled: since the last barrier, nothing has written memory or read sums."""
    result: list[n.Stmt] = []
    for statement in body:
        if isinstance(statement, n.Barrier):
            result += [] if is_settled and statement in markers else [statement]
            is_settled = statement.scope == "block"
        elif isinstance(statement, n.Case):
            result.append(statement)
            is_settled = False
        elif isinstance(statement, n.Block):
            inside, is_settled = _without_repeats(frame, statement.body, markers, is_settled)
            result.append(walk.with_body(statement, inside))
        else:
            result.append(walk.map_bodies(statement, lambda inner: _without_repeats(frame, inner, markers, False)[0]))
            touched = (a for a in frame.within([statement]) if a.writes or a.cell.name == _BUFFER)
            is_settled = is_settled and not any(access.cell.is_memory for access in touched)
    return tuple(result), is_settled


def _unmasked(body: n.Body) -> Iterator[n.Stmt]:
    """The statements that are run at every position of the first axis, however long that is."""
    for statement in body:
        yield statement
        match statement:
            case n.ParallelLoop(level=n.Level.INNER, axis=0) if not loops.spans_block(statement):
                pass
            case _:
                yield from _unmasked(walk.substatements(statement))


def _widened(plan: LaunchPlan, block: Shape, body: n.Body) -> LaunchPlan:
    """The loops of a longer axis no longer fill it, so they get masks."""
    if block == plan.block:
        return plan
    shorter = {loop.iterator for loop in walk.parallel_loops(body, n.Level.INNER) if not loop.axis}
    return replace(plan, block=block, extents=tuple(map(build.literal, block)), filling=plan.filling - shorter)
