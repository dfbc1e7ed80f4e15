"""Turns many updates of one place into running totals, and one update for a block or a group of tiles.

A `@reduce` says that this is legal. For an `@atomic` it is if the operation commutes, nobody is handed the value, and
no other access could tell that it came later. Integers and `@atomic` then go to memory atomically. A `@reduce` of
floating-point numbers must keep its order, so each group stores its total, and those are added up after the nest.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from okl_py.analysis.reductions import UpdatePlaces, combiner
from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.grouping.groups import Groups, most_groups
from okl_py.passes.one_thread import without_emulated_threads
from okl_py.passes.reduce.totals import MOST_SHARED_BYTES, Combiner, Total
from okl_py.passes.steps.specialize import Specialize
from okl_py.plan import LaunchPlan, Nest, Remark, Schedule, Variant
from okl_py.tree import build, loops, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import DOUBLE, INT, Array, Pointer, Space

_FINISHING_BLOCK = 256
_PORTABLE_SHARED_BYTES = 32 * 1024
Found = dict[n.ParallelLoop, list[tuple[n.Expr, list[n.Atomic]]]]
"""For each scope, its places, and the updates of each."""


def lower_reductions(site: Site) -> Nest:
    """The checker takes a `@reduce` for atomic, and so finds whatever races with it."""
    has_updates = any(isinstance(node, n.Atomic) for node in site.facts.definitions.notable)
    return _Nest(site).result() if has_updates and not site.target.instrumented else site.nest


class _Search:
    """Finds the reductions of one variant."""

    def __init__(self, site: Site) -> None:
        self._site, self._places = site, UpdatePlaces(site.facts, site.loop, site.plan.extents)
        self.found: Found = {}
        self._members: dict[Hashable, list[n.Atomic]] = {}
        self.reasons: list[str] = []
        for update in self._places.updates:
            try:
                self._add(update, *self._scope(update))
            except Declined as reason:
                self.reasons.append(f"the update at {update.span.position} stays as it is, since {reason}")

    def _add(self, update: n.Atomic, scope: n.ParallelLoop, place: n.Expr) -> None:
        key = scope, updates.spelling(place), combiner(update.op)
        if key not in self._members:
            self.found.setdefault(scope, []).append((place, self._members.setdefault(key, [])))
        self._members[key].append(update)

    def _scope(self, update: n.Atomic) -> tuple[n.ParallelLoop, n.Expr]:
        site, places = self._site, self._places
        is_required = update.reduces and update.target.type.is_float
        if places.space(update) is Space.PRIVATE:
            raise Declined("no other thread has its place")
        if not update.reduces:
            self._check_wanted(update)
        reason = "its place is not the same across a block"
        for scope, place in places.scopes(update):
            is_tied = site.facts.sees_the_grid or (site.plan.schedule != Schedule() and not is_required)
            if scope is site.loop and is_tied:
                continue
            if scope is not site.loop and places.is_made_by_one(update):
                reason = "only one position of a block makes it"
            elif not update.reduces and (witness := places.possible_witness(update, scope)):
                advice = "" if witness.cell in places.cells(update) else "; @restrict says not"
                reason = f"'{witness.cell.name}' might reach its place, at {witness.at.span.position}{advice}"
            else:
                return scope, place
        raise Declined(reason)

    def _check_wanted(self, update: n.Atomic) -> None:
        site = self._site
        if not site.options.optimize:
            raise Declined("optimisation is off")
        if obstacle := updates.why_irreducible(update):
            raise Declined(obstacle)
        if "volatile" in build.qualifiers_of(update.target):
            raise Declined("its place is volatile")
        if site.facts.opaque_code:
            raise Declined("only the backend knows what some of the nest does")
        if site.plan.block != (1, 1, 1) and self._places.is_made_by_one(update):
            raise Declined("only one position of a block makes it")
        if site.runs_threads and site.variant.shared_bytes + MOST_SHARED_BYTES > _PORTABLE_SHARED_BYTES:
            raise Declined("the block has no @shared memory to spare")
        factors = *site.options.coarsen, site.options.pack
        is_asked = any(loops.attribute(site.loop, name) for name in ("coarsen", "pack"))
        if max(factors) > 1 or is_asked or site.options.tensor_cores:
            raise Declined("another arrangement of the blocks is asked for")


class _Nest:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._groups: Groups | None = None
        self._scratch: n.Declare | None = None
        self._ordered: list[Total] = []
        """Those that the groups store, each in its row of `_scratch`."""

    def result(self) -> Nest:
        site = self._site
        search = _Search(site)
        if not search.found:
            return replace(site.nest, remarks=(*site.nest.remarks, Remark("reduce", False, search.reasons[0])))
        variants = [first := self._variant(site.at(without_emulated_threads(site)))]
        if len(site.nest.variants) > 1 and site.compilation.fixed:  # It must have the same grid, and the same order.
            variants.append(Specialize(site.at(first)).rewrite(site.compilation.fixed)[0])
        if self._ordered and site.target.threads:
            variants.append(self._finish(first.plan))
        spans = tuple(update.span for found in search.found.values() for _, members in found for update in members)
        extent = f"each of up to {most_groups(site)} groups of tiles" if self._groups else "each block"
        about = "; ".join([*search.reasons, f"updates are combined, so that {extent} makes one"])
        remarks = *site.nest.remarks, Remark("reduce", True, about, spans)
        return replace(site.nest, variants=tuple(variants), remarks=remarks)

    def _variant(self, site: Site) -> Variant:
        totals = {
            scope: [Total(site, place, members) for place, members in found]
            for scope, found in _Search(site).found.items()
        }
        block, across_grid = Combiner(site), totals.pop(site.loop, [])

        def visit(statement: n.Stmt) -> n.Body:
            if isinstance(statement, n.ParallelLoop) and statement in totals:
                return (_within_block(site, block, statement, totals[statement]),)
            return (walk.map_bodies(statement, lambda body: walk.flat_map(body, visit)),)

        variant = site.with_body(*visit(site.loop))
        if across_grid:
            variant = self._across_grid(site.at(variant), block, across_grid)
        nest = walk.with_body(variant.loop, (*block.declarations(), *variant.loop.body))
        plan = replace(variant.plan, reduces=True)
        return replace(variant, plan=plan, body=(*variant.body[:-1], nest))

    def _across_grid(self, site: Site, block: Combiner, totals: list[Total]) -> Variant:
        groups = self._groups = Groups(site)
        self._ordered = [total for total in totals if total.is_ordered and site.target.concurrent_tiles]
        scratch = self._scratch = _scratch(site, len(self._ordered) * most_groups(site))

        def deliver(total: Total, value: n.Expr) -> n.Body:
            if total in self._ordered:
                return (build.assign(self._slot(total, groups.number), value),)
            return total.delivered(value, atomically=True)

        work = *_starts(totals), *_accumulated(groups.tiles(site), totals)
        work += block.joined(totals, deliver, Space.GLOBAL)
        variant = replace(site.variant, plan=groups.plan(site.plan), body=groups.around(work, site.plan.span))
        if not self._ordered:
            return variant
        if site.target.threads:
            return replace(variant, plan=replace(variant.plan, setup=(*variant.plan.setup, scratch)))
        counter = n.Symbol("group", INT)
        joins: list[n.Stmt] = []
        for total in self._ordered:
            definition, value = build.define("total", self._slot(total, build.variable(counter)), total.type)
            joins += definition, *total.delivered(value, atomically=False)
        epilogue = build.counted(counter, groups.count, tuple(joins), site.plan.span)
        return replace(variant, body=(scratch, *variant.body), epilogue=(epilogue,))

    def _slot(self, total: Total, group: n.Expr) -> n.Expr:
        assert self._scratch
        row = build.literal(self._ordered.index(total) * most_groups(self._site))
        return build.index(build.variable(self._scratch.symbol), build.add(row, group))

    def _finish(self, first: LaunchPlan) -> Variant:
        """One block, which adds up what the groups have stored."""
        assert self._groups
        span, size, count = first.span, 1 if first.one_thread else _FINISHING_BLOCK, self._groups.count
        plan = LaunchPlan(
            first.kernel, first.index, span, first.setup, (build.ONE,) * 3, (build.literal(size), build.ONE, build.ONE),
            block=(size, 1, 1), exact=first.exact, one_thread=first.one_thread, reduces=True,
        )  # fmt: skip
        shell = loops.over(n.Level.OUTER, 0, "", build.ONE, loops.at_first_position((), [0], span), span)
        about = "runs after the nest, and adds up the totals of its groups in a fixed order"
        site = self._site.at(Variant(f"{first.symbol}_finish", plan, (shell,), about, follows=True))
        block, totals = Combiner(site), {Total(site, each.place, each.members): each for each in self._ordered}

        def gathered(lane: n.Expr) -> n.Body:
            counter = n.Symbol("group", INT)
            group = build.variable(counter)
            joins = tuple(total.join(total.own, self._slot(stored, group)) for total, stored in totals.items())
            step = n.Assign(span, INT, None, "+", group, build.literal(size))
            return (n.Loop(span, (n.Declare(span, counter, lane),), build.binary("<", group, count), step, joins),)

        joined = block.joined(list(totals), lambda total, value: total.delivered(value, atomically=False))
        body = *block.declarations(), *_starts(list(totals)), *block.everywhere(gathered), *joined
        return replace(site.variant, plan=plan, body=(replace(shell, body=body),))


def _scratch(site: Site, count: int) -> n.Declare:
    """A CPU has room on its stack. For a GPU the launcher finds memory that no other work uses meanwhile."""
    if not site.target.threads:
        return n.Declare(site.plan.span, n.Symbol("totals", Array(DOUBLE, count)))
    return build.define("totals", build.builtin("scratch", Pointer(DOUBLE), build.literal(count * DOUBLE.size)))[0]


def _within_block(site: Site, block: Combiner, loop: n.ParallelLoop, totals: list[Total]) -> n.Stmt:
    """Other blocks may have the same place, in global memory or in a cluster. Whatever follows finds it complete."""
    frame = site.facts.frame
    is_global = {
        t: any(cell.space is Space.GLOBAL for cell, _ in frame.targets(build.address_of(t.place))) for t in totals
    }
    has_peers = site.plan.schedule.cooperative
    fences = [Space.GLOBAL] * any(is_global.values())
    joined = block.joined(totals, lambda total, value: total.delivered(value, is_global[total] or has_peers), *fences)
    return n.Block(loop.span, (*_starts(totals), *_accumulated((loop,), totals), *joined, *block.barrier(*fences)))


def _starts(totals: Sequence[Total]) -> n.Body:
    return tuple(total.declaration() for total in totals)


def _accumulated(body: n.Body, totals: Sequence[Total]) -> n.Body:
    private = {update: total.instead_of(update) for total in totals for update in total.members}
    return walk.rewrite_body(body, walk.replacing(private))
