"""Finishes a tree through `@shared` memory within the first warp, so that the other warps need not wait for it.

A barrier of the block becomes one of the warp if only the first warp touches memory, from the barrier before it to the
one after it. No statement moves, so the sum keeps its order. A halving loop is written out first.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from okl_py.analysis.bounds import Bounds
from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.steps.step import Step
from okl_py.plan import Remark, Variant
from okl_py.tree import build, walk
from okl_py.tree import nodes as n

_WARP = 32
_MOST_HALVINGS, _MOST_NODES = 11, 200


class WarpFinish(Step[bool]):
    name = "warp_finish"

    def candidates(self) -> Sequence[bool]:
        if not self.site.options.warp_finish:
            raise Declined("it was not asked for")
        return [True]

    def check(self, setting: bool) -> None:
        site = self.site
        if not site.target.instrumented:  # The checker can judge the result.
            self.require_threads()
            if not site.target.shuffles:
                raise Declined("the target has no warps")
        if not site.plan.shared_bytes or ((site.plan.block and site.plan.most_threads) or 0) <= _WARP:
            raise Declined("it needs @shared memory, and a constant block of several warps")
        is_opaque = any(isinstance(node, n.Foreign | n.Asm | n.Label) for node in site.facts.notable)
        if is_opaque or site.plan.schedule.cooperative:
            raise Declined("its barriers may order more than can be seen")

    def rewrite(self, setting: bool) -> tuple[Variant, Remark]:
        body = walk.flat_map(_tile(self.site.loop).body, self._written_out)
        if sum(isinstance(statement, n.Barrier) for statement in body) < 2:
            raise Declined("it has no tree")
        body = walk.map_statements(body, lambda each: (replace(each),))  # What holds at one copy need not at another.
        variant = self._narrowed(self.site.at(_with_tile(self.site, body)))
        return variant, Remark(self.name, True, "where only the first warp works, the others do not wait for it")

    def _values(self, statement: n.Stmt) -> list[n.Expr]:
        """Those of the counter, if a statement is a short loop that halves a constant."""
        match statement:
            case n.Loop(
                init=(n.Declare(symbol=counter, init=n.Expr() as value),),
                condition=n.Expr() as test,
                step=n.Assign(op="/" | ">>" as op, target=n.Variable() as stepped, source=divisor),
            ) if stepped.symbol is counter and counter.type.is_integer and walk.holds_barrier(statement):
                body = statement.body
            case _:
                return []
        changes = any(a.writes and a.cell.symbol is counter for a in self.site.facts.frame.within(body))
        jumps = walk.jumps_out(body, n.Break) or walk.jumps_out(body, n.Continue)
        nodes = list(walk.walk(*body))
        is_addressed = any(isinstance(e, n.AddressOf) and counter in walk.symbols_in(e) for e in nodes)
        if changes or jumps or is_addressed or len(nodes) > _MOST_NODES or any(isinstance(s, n.Declare) for s in body):
            return []
        values: list[n.Expr] = []
        while (
            len(values) <= _MOST_HALVINGS
            and (value := build.converted(build.folded(value), counter.type)).value is not None
        ):
            if (holds := walk.rewrite(test, walk.substituting({counter: value})).value) != 1:
                return values if holds == 0 else []
            values.append(value)
            value = build.binary(op, value, divisor)
        return []

    def _written_out(self, statement: n.Stmt) -> n.Body:
        if not (isinstance(statement, n.Loop) and (values := self._values(statement))):
            return (statement,)
        (counter,) = walk.declared_in(statement.init)
        copies = [walk.rewrite_body(statement.body, walk.substituting({counter: value})) for value in values]
        return tuple(each for copy in copies for each in copy)

    def _narrowed(self, site: Site) -> Variant:
        tile, block = _tile(site.loop), site.plan.block or ()
        bounds, frame = Bounds(site.facts, site.plan.extents), site.facts.frame

        def is_of_first_warp(statement: n.Stmt) -> bool:
            if not any(access.cell.is_memory for access in frame.accesses(statement)):
                return True
            x, y, z = (bounds.at(statement).ranges[position][1] for position in bounds.positions)
            return x + block[0] * (y + block[1] * z) < _WARP

        body = list(tile.body)
        cuts = [
            at for at, statement in enumerate(body) if isinstance(statement, n.Barrier) and statement.scope == "block"
        ]
        spans = pairwise([-1, *cuts, len(body)])
        confined = [all(map(is_of_first_warp, walk.statements(body[start + 1 : end]))) for start, end in spans]
        for at, neighbours in zip(cuts, pairwise(confined), strict=True):
            if all(neighbours) and isinstance(barrier := body[at], n.Barrier):
                body[at] = replace(barrier, scope="warp")
        if tuple(body) == tile.body:
            raise Declined("no barrier has only the first warp at work on both sides")
        return _with_tile(site, tuple(body))


def _with_tile(site: Site, body: n.Body) -> Variant:
    tile = _tile(site.loop)
    return site.with_body(*walk.rewrite_body(site.variant.body, walk.replacing({tile: replace(tile, body=body)})))


def _tile(nest: n.ParallelLoop) -> n.ParallelLoop:
    """The innermost `@outer` loop that ends all those around it."""
    last = nest.body[-1] if nest.body else None
    return _tile(last) if isinstance(last, n.ParallelLoop) and last.level is n.Level.OUTER else nest
