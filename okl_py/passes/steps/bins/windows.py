"""The code for one array's bins, which stand for a *window* of consecutive elements of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from okl_py.analysis.stretches import are_apart
from okl_py.passes.compilation import Site
from okl_py.passes.reduce.totals import Total
from okl_py.passes.steps.bins.arrays import Kind, Scatter
from okl_py.plan import Reduction
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, UINT, ULONG, Array


def total_for(site: Site, place: n.Expr, members: Sequence[n.Atomic]) -> Total:
    """A bin is a total whose terms come in any order. This gives its type, its first value and its delivery."""
    return Total(site, Reduction(place, tuple(replace(update, reduces=False) for update in members)))


class Window:
    def __init__(self, site: Site, kind: Kind, scatter: Scatter, room: int) -> None:
        """There is `room` for so many bins. If the length is known only at the launch, fewer may be in use."""
        self._site, self._kind, self._scatter, self._room = site, kind, scatter, room
        self._total, name = total_for(site, kind.place(build.ZERO), scatter.updates), kind.pointer.name
        self.bins = n.Symbol(f"{name}_bins", Array(self._total.type, room), storage=n.Storage.SHARED)
        is_open = scatter.length is not None and scatter.length.value is None
        self.wanted_length = scatter.length if scatter.length and is_open else build.literal(room)
        at_least_one = build.extreme("max", self.wanted_length, build.ONE)
        self._length_on_host = build.converted(build.extreme("min", at_least_one, build.literal(room)), INT)
        self.setup, self.length = build.named(f"{name}_length", self._length_on_host)
        self.origin_definition, self._origin = build.named(f"{name}_origin", scatter.origin)

    @property
    def description(self) -> str:
        about = "up to " if self.length.value is None else ""
        return f"{about}{self._room} {'bin' if self._room == 1 else 'bins'} of its own for '{self._kind.pointer.name}'"

    def conditions(self) -> list[n.Expr]:
        """The host's tests that the bins suffice, and that no other pointer reaches the elements of the window."""
        tests = [build.binary("<=", self.wanted_length, build.literal(self._room))]
        element_bytes = build.literal(build.pointee(self._kind.start.type).size)
        others_bytes = build.product(build.subtract(self._length_on_host, build.ONE), element_bytes)
        for start, size_bytes, provisos in self._scatter.origins:
            tests += *provisos, *are_apart(start, build.add(size_bytes, others_bytes), self._scatter.witnesses)
        return list({updates.spelling(test): test for test in tests}.values())

    def instead_of(self, update: n.Atomic) -> n.Stmt:
        """The update of a bin. If the index may have none, the update goes to the array in that case."""
        update = replace(update, reduces=False)
        index = build.subtract(self._kind.index_of(update), walk.copy(self._origin))

        def binned(at: n.Expr) -> n.Stmt:
            operand = build.converted(update.operand, self._total.type)
            return replace(update, target=self._bin(at), operand=operand)

        if self._scatter.is_proved and self._scatter.length and self._scatter.length.value == self._room:
            return binned(index)
        definition, at = build.named("bin", index)
        unsigned = build.converted(at, UINT if at.type.size <= UINT.size else ULONG)
        has_bin = build.binary("<", unsigned, build.converted(self.length, unsigned.type))
        direct = replace(update, target=self._element(walk.copy(at)), operand=walk.copy(update.operand))
        return n.Block(update.span, (*definition, n.If(update.span, has_bin, (binned(walk.copy(at)),), (direct,))))

    def cleared(self, lane: n.Expr) -> n.Stmt:
        counter = n.Symbol("bin", INT)
        return self._over_bins(counter, lane, build.assign(self._bin(build.variable(counter)), self._total.identity))

    def delivered(self, lane: n.Expr) -> n.Stmt:
        counter = n.Symbol("bin", INT)
        total = total_for(self._site, self._element(build.variable(counter)), self._scatter.updates)
        definition, value = build.define("total", self._bin(build.variable(counter)))
        return self._over_bins(counter, lane, definition, *total.delivered(value, atomically=True))

    def _bin(self, at: n.Expr) -> n.Expr:
        return build.index(build.variable(self.bins), at)

    def _element(self, at: n.Expr) -> n.Expr:
        return self._kind.place(build.add(walk.copy(self._origin), at))

    def _over_bins(self, counter: n.Symbol, lane: n.Expr, *body: n.Stmt) -> n.Stmt:
        """The loop in which one of the block's threads takes its share of the bins."""
        span, threads = self._site.plan.span, build.literal(self._site.plan.most_threads or 1)
        step = n.Assign(span, INT, None, "+", build.variable(counter), threads)
        loop = build.counted(counter, self.length, body, span, "unroll 1")
        return replace(loop, init=(n.Declare(span, counter, walk.copy(lane)),), step=step)
