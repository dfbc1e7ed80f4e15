"""Removes guards such as `e < elements`, which fail only at the end of the grid, from a group of tiles.

    if (8 * g + t < elements) y[8 * g + t] = 0;      // with t from 0 to 7

becomes, for the groups whose last tile has `8 * g + 7 < elements`,

    y[8 * g + t] = 0;

That is legal because the left side grows with the tile, and the position is taken at its worst. So a guard that holds
there holds throughout the group. The caller keeps the guarded body for the other groups.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping

from okl_py.analysis.bounds import Bounds, KnownRanges
from okl_py.analysis.linear import Linear, Term
from okl_py.passes.compilation import Site
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT


class Guards:
    """Gathers the guards of a body, and the conditions under which a whole group passes them all.

    Such a guard compares an `@outer` iterator, plus something bounded, with what the size of the grid comes from.
    """

    def __init__(self, site: Site, bounds: Bounds) -> None:
        self._bounds = bounds
        self._iterators = {loop.iterator: loop for loop in walk.parallel_loops([site.loop], n.Level.OUTER)}
        self._sizes = walk.symbols_in(*site.plan.tiles, *site.plan.setup).keys()
        self._worst: dict[Hashable, Linear] = {}
        """Forms that must be at most zero. Of those with the same terms, only the strictest is kept."""

    def _assume(self, test: n.Expr, holds: bool, known: KnownRanges) -> bool:
        """Whether a test is such a guard. If so, `conditions` from now on make it come out as `holds`."""
        comparison = self._bounds.conditions.comparison(test, holds)
        if not (comparison and comparison.is_exact_ordering):
            return False
        form = comparison.excess
        tiles = [term for term in form.terms if _is_among(term, self._iterators)]
        sizes = [term for term in form.terms if _is_among(term, self._sizes)]
        rest = form.without(*tiles, *sizes)
        if not tiles or any(form.terms[term] < 0 for term in tiles):
            return False
        if not all(term.pure for term in rest.terms) or any(walk.may_trap(term.expr) for term in rest.terms):
            return False
        most = self._bounds.of(rest, known)[1]
        if most > INT.most // 2 or not (
            sizes or self._holds_midway(Linear({term: form.terms[term] for term in tiles}, most))
        ):
            return False
        worst = Linear({term: form.terms[term] for term in (*tiles, *sizes)}, most)
        key = frozenset(worst.terms.items())
        self._worst[key] = max(worst, self._worst.get(key, worst), key=lambda each: each.constant)
        return True

    def _holds_midway(self, form: Linear) -> bool:
        """Whether a form is at most zero in the middle of a constant grid.

        A test that fails earlier picks out a few tiles, and most groups would not pass it.
        """
        loops = [self._iterators[symbol] for term in form.terms for symbol in term.symbols]
        middles = [
            build.add(loop.start, build.multiply(loop.step, build.binary("/", loop.count, build.literal(2)))).value
            for loop in loops
        ]
        return (
            None not in middles
            and sum(f * int(m or 0) for f, m in zip(form.terms.values(), middles, strict=True)) + form.constant <= 0
        )

    def conditions(self, last: Mapping[n.Symbol, n.Expr]) -> list[n.Expr]:
        """The tests under which every guard holds, up to the tile at which the iterators have the values `last`."""
        tests = []
        for form in self._worst.values():
            limit = Linear({term: -factor for term, factor in form.terms.items() if factor < 0})
            test = build.binary("<=", form.plus(limit).expression(), limit.expression())
            tests.append(walk.rewrite(test, walk.substituting(last)))
        return tests

    def removed(self, body: n.Body) -> n.Body:
        """The body without its guards, for the tiles at which the `conditions` hold."""
        return walk.flat_map(body, self._statement)

    def _statement(self, statement: n.Stmt) -> n.Body:
        known = self._bounds.at(statement)

        def without_guards(test: n.Expr) -> n.Expr:
            parts = build.conjuncts(test)
            left = [part for part in parts if not self._assume(part, True, known)]
            return test if len(left) == len(parts) else build.all_of(*left)

        def in_conditional(node: n.Node) -> n.Node | None:
            if not isinstance(node, n.Conditional) or (test := without_guards(node.condition)) is node.condition:
                return None
            return build.conditional(test, node.then, node.otherwise, node.span)

        if isinstance(statement, n.If):
            ends = len(statement.body) == 1 and isinstance(statement.body[0], n.Continue)
            if ends and self._assume(statement.condition, False, known):
                return (n.Block(statement.span, self.removed(statement.otherwise)),) if statement.otherwise else ()
            test = without_guards(statement.condition)
            if test.value:
                return (n.Block(statement.span, self.removed(statement.body)),)
            return (n.If(statement.span, test, self.removed(statement.body), self.removed(statement.otherwise)),)
        return (
            walk.map_bodies(
                walk.map_expressions(statement, lambda expr: walk.rewrite(expr, in_conditional)), self.removed
            ),
        )


def _is_among(term: Term, symbols: Container[n.Symbol]) -> bool:
    return isinstance(term.expr, n.Variable) and term.expr.symbol in symbols
