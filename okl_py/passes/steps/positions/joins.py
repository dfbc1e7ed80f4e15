"""Keeps the first fold of a join in registers, where each thread has all the totals that it folds.

With 16 threads of 16 positions each,

    for (thread = 0; thread < 16; ++thread; @inner)
      for (part = 0; part < 16; ++part) partials[thread + 16 * part] = partial[part];
    @barrier;
    for (thread = 0; thread < 16; ++thread; @inner) partials[thread] = partials[thread] + partials[thread + 16] + ...;

becomes

    @exclusive float own[16];
    for (thread = 0; thread < 16; ++thread; @inner)
      for (part = 0; part < 16; ++part) own[part] = partial[part];
    for (thread = 0; thread < 16; ++thread; @inner) partials[thread] = own[0] + own[1] + ...;

The fold adds the same numbers in the same order. It is the only reader of what was stored, since the rest of a join
reads only what the fold writes (see reduce/joining.py). The array then shrinks to the items that are still used.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.bounds import Bounds
from okl_py.analysis.linear import Linear
from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import build, loops, places, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, Array, Space


def with_folds_in_registers(site: Site, parts: int) -> Variant:
    if not site.plan.join_arrays or loops.inner_axes(site.variant.body) != (0,):
        return site.variant
    variant = site.with_body(*_Folds(site, parts).body(site.variant.body))
    return variant if variant is site.variant else _with_short_arrays(site.at(variant))


class _Folds:
    def __init__(self, site: Site, parts: int) -> None:
        self._facts, self._parts, self._threads = site.facts, parts, site.plan.most_threads or 1
        self._arrays, self._algebra = site.plan.join_arrays, site.facts.algebra()

    def body(self, body: n.Body) -> n.Body:
        match body:
            case (n.ParallelLoop() as stores, n.Barrier() as barrier, n.ParallelLoop() as fold, *rest):
                if private := self._private(stores, barrier, fold):
                    return *private, *self.body(tuple(rest))
        return (walk.map_bodies(body[0], self.body), *self.body(body[1:])) if body else ()

    def _private(self, stores: n.ParallelLoop, barrier: n.Barrier, fold: n.ParallelLoop) -> n.Body | None:
        """The stores and the fold through private arrays, unless they are no such pair or cross between threads."""
        stored, folded = self._items(stores, writes=True), self._items(fold, writes=False)
        arrays = dict.fromkeys(stored.values())
        is_fold = arrays.keys() == {*folded.values()} == {*self._items(fold, writes=True).values()}
        if not (arrays and is_fold) or self._items(stores, writes=False):
            return None
        own = {
            array: n.Symbol("own", Array(build.pointee(array.type), self._parts), storage=n.Storage.EXCLUSIVE)
            for array in arrays
        }
        private = {}
        for loop, items in ((stores, stored), (fold, folded)):
            for item, array in items.items():
                if (part := self._part_of(item, loop)) is None:
                    return None
                private[item] = build.index(build.variable(own[array]), part)
        kept = (barrier,) if Space.GLOBAL in barrier.fences else ()
        declarations = [n.Declare(stores.span, symbol, axes=(0,)) for symbol in own.values()]
        return *declarations, *walk.rewrite_body((stores, *kept, fold), walk.replacing(private))

    def _items(self, loop: n.ParallelLoop, writes: bool) -> dict[n.Node, n.Symbol]:
        """The items of the join's arrays that a loop writes, or that it reads."""
        accesses = (access for access in self._facts.frame.within([loop]) if access.writes == writes)
        return {at: cell.symbol for cell, _, at in accesses if cell.symbol and cell.symbol in self._arrays}

    def _part_of(self, item: n.Node, loop: n.ParallelLoop) -> n.Expr | None:
        """Which of the thread's own positions has an item, if one of them is sure to."""
        if not (isinstance(item, n.Index) and isinstance(item.base, n.Variable)):
            return None
        ahead = self._algebra.of(item.index).plus(self._algebra.of(build.variable(loop.iterator)), -1)
        counters = {header.counter for header in self._facts.definitions.counted.values()} & walk.declared_in([loop])
        is_whole = not any(number % self._threads for number in (ahead.constant, *ahead.terms.values()))
        if not (is_whole and ahead.depends_only_on(counters)):
            return None
        terms = {term: factor // self._threads for term, factor in ahead.terms.items()}
        return Linear(terms, ahead.constant // self._threads).expression(INT)


def _with_short_arrays(site: Site) -> Variant:
    bounds, lengths = Bounds(site.facts, site.plan.extents), dict[n.Symbol, int]()
    for statement in walk.statements(site.variant.body):
        for node in walk.walk(*walk.expressions(statement)):
            if isinstance(node, n.Index) and (array := places.of(node).variable) and array in site.plan.join_arrays:
                last = bounds.of(bounds.algebra.of(node.index), bounds.at(statement))[1]
                lengths[array] = max(lengths.get(array, 1), last + 1)
    types = {array: Array(build.pointee(array.type), length) for array, length in lengths.items()}
    short = {array: replace(array, type=type) for array, type in types.items() if type.size < array.type.size}

    def replacement(node: n.Node) -> n.Node | None:
        if isinstance(node, n.Variable | n.Declare) and (symbol := short.get(node.symbol)):
            return build.variable(symbol) if isinstance(node, n.Variable) else replace(node, symbol=symbol)
        return None

    plan = replace(site.plan, join_arrays=tuple(short.get(array, array) for array in site.plan.join_arrays))
    return replace(site.variant, plan=plan, body=walk.rewrite_body(site.variant.body, replacement))
