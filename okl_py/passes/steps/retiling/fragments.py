"""Gives the runs of a staged loop to the tensor cores, if all that the loop does is add up products of doubles.

    for (trip = 0; trip < 16; ++trip)
      for each of the thread's iterations: sum = fma(A_staged[trip][i], B_staged[trip][j], sum);

becomes

    for (slice = 0; slice < 4; ++slice)
      for each two by two of them: mma(the four sums, two fragments of A_staged, one of B_staged);

A lane's iterations are just the sums that the instruction keeps in that lane, so the code before and after the loop
finds them where it left them. It is legal since the instruction adds its products one by one, in order and fused.
"""

from __future__ import annotations

from typing import NamedTuple

from okl_py.analysis.formulas import resolved
from okl_py.diagnostics import NOWHERE, Declined
from okl_py.machine.architecture import MatrixInstruction
from okl_py.passes.steps.retiling.accesses import Accesses
from okl_py.passes.steps.retiling.pipelining import Pipeline, operands_of
from okl_py.passes.steps.retiling.shares import Phases
from okl_py.plan import Tiling
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import DOUBLE, INT, VOID, Array

WARP_SHAPE = 4, 8
"""The lanes of a warp along the two coordinates. Each has runs of two sums along the first."""


class Product(NamedTuple):
    """`sum = fma(factors[0], factors[1], sum)`. A factor has the operands of one axis, and the host's values."""

    sum: n.Symbol
    factors: tuple[n.Expr, n.Expr]


def products_in(accesses: Accesses, loop: n.Loop) -> list[Product]:
    """Raises `Declined` if the loop does anything else."""
    operands = {use: operand for operand in operands_of(accesses, loop) for use in operand.uses}
    values: dict[n.Symbol, n.Expr] = {}
    products: list[Product] = []

    def spelt_out(expr: n.Expr) -> n.Expr:
        """It keeps the nodes of the operands, by which they are known."""

        def visit(node: n.Node) -> n.Node | None:
            if isinstance(node, n.Variable) and node.symbol in values:
                return values[node.symbol]
            if isinstance(node, n.Variable) or (isinstance(node, n.Expr) and node.value is not None):
                return resolved(accesses.facts, node)
            return node if node in operands else None

        return walk.rewrite(expr, visit)

    def axis_of(factor: n.Expr) -> int | None:
        """Another lane works a factor out, even past the bounds, so it must need nothing of its iteration."""
        unknowns = {node: n.Symbol("operand", node.type) for node in operands}
        axes = {operands[node].axis for node in walk.walk(factor) if node in operands}
        rest = walk.rewrite(factor, walk.replacing({node: build.variable(each) for node, each in unknowns.items()}))
        is_common = walk.symbols_in(rest).keys() <= {*accesses.facts.host.symbols, *unknowns.values()}
        is_plain = updates.is_repeatable(rest) and not walk.may_trap(rest)
        return axes.pop() if len(axes) == 1 and is_common and is_plain else None

    for statement in loop.body:
        match statement:
            case n.Declare(symbol=symbol, init=n.Expr() as init) if accesses.facts.definitions.value_of(symbol):
                if updates.is_repeatable(init):
                    values[symbol] = build.converted(spelt_out(init), symbol.type)
                    continue
            case n.Evaluate(expr=n.Assign(op="", target=n.Variable(symbol=total), source=source)):
                if (pair := _factors(source, total)) and all(total is not each.sum for each in products):
                    by_axis = {axis_of(factor): factor for factor in map(spelt_out, pair)}
                    if by_axis.keys() == {0, 1} and total not in walk.declared_in(loop.body):
                        products.append(Product(total, (by_axis[0], by_axis[1])))
                        continue
        raise Declined(f"the statement at {statement.span.position} adds no fused product of two staged doubles")
    return products


def _factors(source: n.Expr, total: n.Symbol) -> tuple[n.Expr, n.Expr] | None:
    match source:
        case n.Builtin(name="fma" | "multiply_add", arguments=(left, right, n.Variable(symbol=addend))):
            return (left, right) if addend is total and source.type is total.type is DOUBLE else None
    return None


def require_whole_fragments(tiling: Tiling, instruction: MatrixInstruction) -> None:
    if len(tiling.threads) < 2:
        raise Declined("its iterations have one coordinate, so no factor is a matrix")
    if any(threads % lanes for threads, lanes in zip(tiling.threads, WARP_SHAPE, strict=False)):
        raise Declined(f"its block is no multiple of {WARP_SHAPE[0]} x {WARP_SHAPE[1]}")
    if any(count % 2 for count in tiling.iterations[:2]):
        raise Declined("a thread's iterations are no multiple of 2 x 2")
    if tiling.staged_trips % instruction.depth:
        raise Declined(f"its runs are no multiple of {instruction.depth} trips")


class Fragments:
    """Writes a whole run as matrix instructions."""

    def __init__(self, instruction: MatrixInstruction, builtin: str, lane: n.Expr, first_column: n.Expr) -> None:
        """`first_column` is the offset in the tile of the warp's first iteration along the first coordinate."""
        self._instruction, self._builtin, self._lane, self._first_column = instruction, builtin, lane, first_column

    def __call__(self, pipeline: Pipeline, thread: Phases, buffer: n.Expr) -> n.Body:
        x, y, *_ = thread.shares
        depth, lines = build.literal(self._instruction.depth), build.literal(self._instruction.lines)
        counters = n.Symbol("slice", INT), n.Symbol("rows", INT), n.Symbol("columns", INT)
        slice_, rows, columns = map(build.variable, counters)
        trip = build.add(build.multiply(depth, slice_), build.binary("%", self._lane, depth))
        column = build.add(self._first_column, build.binary("/", self._lane, depth))
        part_x, part_y = (
            [build.add(build.multiply(build.literal(2), each), build.literal(at)) for at in (0, 1)]
            for each in (columns, rows)
        )

        def factor(value: n.Expr, offset: n.Expr) -> n.Expr:
            cells = {use: pipeline.cell(each, buffer, trip, offset) for each in pipeline.operands for use in each.uses}
            return build.converted(
                walk.rewrite(value, lambda node: walk.copy(cells[node]) if node in cells else None), DOUBLE
            )

        body: list[n.Stmt] = []
        for total, (along_x, along_y) in products_in(pipeline.accesses, pipeline.loop):
            sums = [thread.copy_of(total, {x.part: i, y.part: j}) for j in part_y for i in part_x]
            piece = n.Symbol(f"{total.name}_piece", Array(DOUBLE, len(sums)))
            halves = [factor(along_y, build.add(y.offset, y.past_first(part))) for part in part_y]
            across = factor(along_x, build.add(column, build.multiply(lines, columns)))
            body += [
                n.Declare(NOWHERE, piece, n.Braces(NOWHERE, piece.type, None, tuple(sums))),
                n.Evaluate(NOWHERE, build.builtin(self._builtin, VOID, build.variable(piece), *halves, across)),
                *(
                    build.assign(walk.copy(each), build.index(build.variable(piece), build.literal(at)))
                    for at, each in enumerate(sums)
                ),
            ]
        counts = pipeline.tiling.staged_trips // self._instruction.depth, y.iterations // 2, x.iterations // 2
        loops: n.Body = tuple(body)
        for counter, count in zip(reversed(counters), reversed(counts), strict=True):
            loops = (build.counted(counter, build.literal(count), loops, pipeline.loop.span, "unroll"),)
        return loops
