"""Turns the updates that have one place for the whole nest into running totals, and one update for a group of tiles.

    for (e = 0; e < n; ++e; @outer)
      for (t = 0; t < 32; ++t; @inner) @reduce *dot += x[32 * e + t];

becomes

    for (group = 0; group < groups; ++group; @outer) {
      @exclusive double partial = 0;
      for (e = group; e < n; e += groups)
        for (t = 0; t < 32; ++t; @inner) partial += x[32 * e + t];
      the positions join their totals (see joining.py);
      the first position does totals[group] = partial;
    }

and one more block, which then adds up `totals` and updates `*dot`. A CPU does that in a loop after the nest. Only a
floating-point `@reduce` needs this second stage, since its order must be the same in every run. For integers and for
`@atomic`, each group updates the place atomically instead.

finding.py says why an update may be put off. Each variant is rewritten on its own, so a tile here may be several
tiles of the source that a step has grouped. Variants therefore add in different orders, and the choice among them
must follow from the sizes alone (see `LaunchPlan.is_ordered`).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from okl_py.passes.compilation import Compilation, Site
from okl_py.passes.grouping.dealing import Deal, most_groups
from okl_py.passes.reduce.joining import BlockJoin
from okl_py.passes.reduce.totals import Total, declarations
from okl_py.plan import CompiledKernel, LaunchPlan, Nest, Variant
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import DOUBLE, INT, Array, Pointer, Space

_FINISHING_THREADS = 256


class _Scratch(NamedTuple):
    """The memory in which the groups store their ordered totals: a row for each total, and a column for each group."""

    array: n.Symbol
    row_length: int
    columns: n.Expr
    """How many columns are added up afterwards."""
    setup: n.Body = ()
    """On a GPU, the host code that defines `array` and `columns`."""

    def cell(self, row: int, column: n.Expr) -> n.Expr:
        return build.index(build.variable(self.array), build.add(build.literal(row * self.row_length), column))


def reduce_across_grids(compilation: Compilation, kernel: CompiledKernel) -> CompiledKernel:
    """On a GPU, all variants of a nest and of its specialised copy use one scratch array and one finishing launch."""
    nests: list[Nest] = []
    scratches: dict[int, _Scratch] = {}
    for nest in kernel.nests:
        sites = [Site(compilation, kernel, nest, variant) for variant in nest.variants]
        first = sites[0]
        if not first.plan.grid_totals:
            variants = list(nest.variants)
        elif not _ordered(first, _totals(first)):
            variants = [_in_groups(site, _free_deal(site), None) for site in sites]
        elif not compilation.target.threads:
            variants = [_with_epilogue(site) for site in sites]
        elif scratch := scratches.get(first.plan.index):
            variants = [_within_scratch(site, scratch) for site in sites]
        else:
            variant, scratch = _with_new_scratch(first)
            scratches[first.plan.index] = scratch
            others = [_within_scratch(site, scratch) for site in sites[1:]]
            variants = [variant, *others, _finish(first, variant.plan, scratch)]
        nests.append(replace(nest, variants=tuple(variants)))
    return replace(kernel, nests=tuple(nests))


def _totals(site: Site) -> list[Total]:
    return [Total(site, reduction) for reduction in site.plan.grid_totals]


def _ordered(site: Site, totals: Sequence[Total]) -> list[Total]:
    """The totals that go through scratch memory. Groups that run one after another keep their order without it."""
    return [total for total in totals if total.is_ordered and site.target.concurrent_tiles]


def _free_deal(site: Site) -> Deal:
    return Deal(site, build.literal(most_groups(site.target)))


def _with_epilogue(site: Site) -> Variant:
    """A CPU keeps the scratch array on its stack, and adds it up once its threads are done."""
    deal, ordered, span = _free_deal(site), _ordered(site, _totals(site)), site.plan.span
    row_length = most_groups(site.target)
    scratch = _Scratch(n.Symbol("totals", Array(DOUBLE, len(ordered) * row_length)), row_length, deal.count)
    counter = n.Symbol("group", INT)
    joins: list[n.Stmt] = []
    for row, total in enumerate(ordered):
        definition, value = build.define("total", scratch.cell(row, build.variable(counter)), total.type)
        joins += definition, *total.delivered(value, atomically=False)
    variant, epilogue = _in_groups(site, deal, scratch), build.counted(counter, deal.count, tuple(joins), span)
    return replace(variant, body=(n.Declare(span, scratch.array), *variant.body), epilogue=(epilogue,))


def _with_new_scratch(site: Site) -> tuple[Variant, _Scratch]:
    """On a GPU, the launcher finds memory that no other work uses meanwhile."""
    deal, row_length = _free_deal(site), most_groups(site.target)
    size_bytes = len(_ordered(site, _totals(site))) * row_length * DOUBLE.size
    declaration, _ = build.define("totals", build.builtin("scratch", Pointer(DOUBLE), build.literal(size_bytes)))
    scratch = _Scratch(declaration.symbol, row_length, deal.count, (*deal.setup, declaration))
    variant = _in_groups(site, deal, scratch)
    return replace(variant, plan=replace(variant.plan, setup=(*variant.plan.setup, declaration))), scratch


def _within_scratch(site: Site, scratch: _Scratch) -> Variant:
    """A variant that fills the scratch array of the nest as written, and so may have no more groups than that."""
    site = site.at(replace(site.variant, plan=replace(site.plan, setup=(*site.plan.setup, *scratch.setup))))
    return _in_groups(site, Deal(site, scratch.columns), scratch)


def _in_groups(site: Site, deal: Deal, scratch: _Scratch | None) -> Variant:
    """The variant, with a block for each group of the deal. Its ordered totals go to `scratch`."""
    totals = _totals(site)
    ordered = _ordered(site, totals)

    def deliver(total: Total, value: n.Expr) -> n.Body:
        if scratch is None or total not in ordered:
            return total.delivered(value, atomically=True)
        row = ordered.index(total)
        store = build.assign(scratch.cell(row, deal.number), value)
        if scratch.columns is deal.count:
            return (store,)
        # The columns beyond this variant's groups are added up too, so the groups share out clearing them.
        counter = n.Symbol("spare", INT)
        clear = build.assign(scratch.cell(row, build.variable(counter)), total.identity)
        return store, _strided(counter, build.add(deal.number, deal.count), scratch.columns, deal.count, (clear,))

    def into_total(node: n.Node) -> n.Node | None:
        return totals[node.total].instead_of(node) if isinstance(node, n.Atomic) and node.total is not None else None

    # A tile's own joins end in a barrier, so their arrays can move out of the tile and serve this join too.
    own = [s for s in site.loop.body if isinstance(s, n.Declare) and s.symbol in site.plan.join_arrays]
    join = BlockJoin(site, [declaration.symbol for declaration in own])
    tiles = deal.over_tiles(walk.with_body(site.loop, tuple(s for s in site.loop.body if s not in own)))
    work = *declarations(totals), *walk.rewrite_body(tiles, into_total)
    work += join.joined(totals, deliver, Space.GLOBAL)
    nest = deal.over_groups(work)
    plan = replace(deal.plan, grid_totals=(), join_arrays=(), reserved_shared_bytes=0)
    return replace(site.variant, plan=plan, body=(walk.with_body(nest, (*join.declarations(), *nest.body)),))


def _finish(first: Site, plan: LaunchPlan, scratch: _Scratch) -> Variant:
    """One block, which adds up what the groups have stored. `plan` is that of the nest as written, in groups."""
    span, threads = plan.span, 1 if plan.one_thread else _FINISHING_THREADS
    plan = LaunchPlan(
        plan.kernel, plan.index, span, plan.setup, (build.ONE,) * 3, (build.literal(threads), build.ONE, build.ONE),
        block=(threads, 1, 1), exact=plan.exact, one_thread=plan.one_thread,
    )  # fmt: skip
    shell = loops.over(n.Level.OUTER, 0, "", build.ONE, loops.at_first_position((), [0], span), span)
    about = "runs after the nest, and adds up the totals of its groups in a fixed order"
    site = first.at(Variant(f"{plan.symbol}_finish", plan, (shell,), about, follows=True))
    join, totals = BlockJoin(site), _ordered(site, [Total(site, each) for each in first.plan.grid_totals])

    def gather(position: n.Expr) -> n.Body:
        counter = n.Symbol("group", INT)
        terms = [total.join(total.own, scratch.cell(row, build.variable(counter))) for row, total in enumerate(totals)]
        return (_strided(counter, position, scratch.columns, build.literal(threads), tuple(terms)),)

    joined = join.joined(totals, lambda total, value: total.delivered(value, atomically=False))
    body = *join.declarations(), *declarations(totals), *join.everywhere(gather), *joined
    return replace(site.variant, body=(replace(shell, body=body),))


def _strided(counter: n.Symbol, start: n.Expr, end: n.Expr, stride: n.Expr, body: n.Body) -> n.Stmt:
    """`for (counter = start; counter < end; counter += stride) body`"""
    span, use = body[0].span, build.variable(counter)
    step = n.Assign(span, INT, None, "+", use, stride)
    return n.Loop(span, (n.Declare(span, counter, start),), build.binary("<", use, end), step, body)
