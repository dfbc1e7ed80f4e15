"""Separates the edges of a stencil whose subscripts wrap around or are clamped, so that the rest can be a gather.

    grad_u[(i + 1) % n] += g;                if (i + 1 >= 0 && i + 1 < n) grad_u[i + 1] += g;
                                             and, in a later nest,
                                             if (!(i + 1 >= 0 && i + 1 < n)) grad_u[(i + 1) % n] += g;

What a subscript comes to away from the edges is only a guess. A test at run time checks it, so each addition is made
once and to its own element, however wrong the guess is.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from okl_py.analysis.linear import Algebra, Linear, Term
from okl_py.derive import forms, loops
from okl_py.derive.placing.shifts import Distance
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG


class Split(NamedTuple):
    """What some additions become."""

    inside: dict[n.Stmt, n.Body]
    at_edges: dict[n.Stmt, n.Body]


def split_at_edges(chain: list[n.Loop], gradients: Container[n.Symbol], algebra: Algebra) -> Split:
    guesser, split = _Guesser(chain, algebra), Split({}, {})
    for site, (target, op, source) in forms.stores_in(chain[-1].body):
        tests: list[n.Expr] = []
        subscripts = forms.subscripts(target) if forms.root(target) in gradients else []
        plain = walk.rewrite(target, walk.replacing({each: guesser.inside(each, tests) for each in subscripts}))
        if plain is not target:
            is_inside = build.all_of(*{updates.spelling(test): test for test in tests}.values())
            split.inside[site] = forms.branch(is_inside, (build.assign(plain, source, op),))
            split.at_edges[site] = forms.branch(walk.copy(is_inside), (), (site,))
    return split


class _Guesser:
    def __init__(self, chain: list[n.Loop], algebra: Algebra) -> None:
        self._algebra, self._iterators = algebra, set(map(loops.iterator_of, chain))
        declarations = (each for each in walk.statements(chain[-1].body) if isinstance(each, n.Declare))
        self._first_values = {each.symbol: each.init for each in declarations if each.symbol.type in (INT, LONG)}
        self._loops = {
            algebra.term(loops.iterator_of(loop)): loop for loop in chain if loops.header(loop).step.value == 1
        }
        self._written = forms.written_by(*chain[-1].body)
        for loop in (each for each in loops.all_loops(chain[-1].body) if each.init):
            self._first_values.pop(loops.iterator_of(loop), None)  # A counter does not keep its first value.

    def inside(self, expr: n.Expr, tests: list[n.Expr]) -> n.Expr:
        """An expression that equals the given one wherever the new `tests` hold. It may be that very one."""

        def visit(node: n.Node) -> n.Node | None:
            assert isinstance(node, n.Expr)
            return self._integer(node, tests) if node.type in (INT, LONG) and node.value is None else node

        return walk.rewrite(expr, visit)

    def _integer(self, expr: n.Expr, tests: list[n.Expr]) -> n.Expr | None:
        """It gives None if the operands are to be visited."""
        match expr:
            case n.Variable() if (first := self._first_values.get(expr.symbol)) and self._never_changes(first):
                first = build.converted(first, expr.type)
                if expr.symbol in self._written:
                    return self._checked(expr, [first], tests)
                return expr if (plain := self.inside(first, tests)) is first else plain
            case n.Binary(op="%" | "&"):
                return self._without_wrapping(expr, tests)
            case n.Binary(op="&&" | "||"):  # No test may come out of a side that might not be evaluated.
                return expr
            case n.Conditional():
                return self._checked(expr, [expr.then, expr.otherwise], tests)
            case n.Builtin() | n.Call():
                return self._checked(expr, walk.children(expr), tests)
        return None if isinstance(expr, n.Binary | n.Unary | n.Cast) else expr

    def _never_changes(self, value: n.Expr) -> bool:
        return self._written.isdisjoint(walk.symbols_in(value))

    def _checked(self, expr: n.Expr, candidates: list[n.Expr], tests: list[n.Expr]) -> n.Expr:
        """Guesses the simplest candidate that follows the iterations, such as `i + 1` in `min(i + 1, n - 1)`."""
        guesses = [self.inside(each, []) for each in candidates if each.type in (INT, LONG)]
        guesses = [each for each in guesses if self._follows(self._algebra.of(each)) and not walk.may_trap(each)]
        if not guesses:
            return expr
        guess = build.converted(min(guesses, key=lambda each: len(self._algebra.of(each).terms)), expr.type)
        tests += *self._within_its_loop(guess), build.binary("==", expr, guess)
        return walk.copy(guess)

    def _within_its_loop(self, guess: n.Expr) -> list[n.Expr]:
        """Tests that show stencils.py that the loop need not grow. They only leave more to the edges."""
        return [
            test
            for term, factor in self._algebra.of(guess).terms.items()
            if factor == 1 and (loop := self._loops.get(term)) and self._is_alone(term, guess)
            for test in (
                build.binary(">=", walk.copy(guess), loops.header(loop).start),
                build.binary("<", walk.copy(guess), Distance(1).added_to(loops.last_value(loop))),
            )
        ]

    def _is_alone(self, iterator: Term, guess: n.Expr) -> bool:
        others = self._algebra.of(guess).without(iterator).terms
        return all(term.symbols.isdisjoint({*self._iterators, *self._algebra.host}) for term in others)

    def _without_wrapping(self, expr: n.Binary, tests: list[n.Expr]) -> n.Expr:
        """`(i + n - 1) % n` is `i - 1` if that is from 0 to below `n`, since the dividend is then not negative."""
        own_tests: list[n.Expr] = []
        left = self.inside(expr.left, own_tests)
        dividend, period = self._algebra.of(left), self._algebra.of(expr.right)
        period = period.plus(Linear({}, int(expr.op == "&")))
        is_signed = {expr.left.type, expr.right.type} <= {INT, LONG} and not (dividend.wraps or period.wraps)
        is_bare = not dividend.constant and all(term.symbols <= self._iterators for term in dividend.terms)
        if is_bare or not (is_signed and self._follows(dividend) and period.depends_only_on(self._algebra.host)):
            return expr
        if term := next(iter(period.terms), None):
            periods = dividend.terms.get(term, 0) // period.terms[term]
        else:
            periods = round(dividend.constant / max(period.constant, 1))
        guess = dividend.plus(period, -max(periods, 0)).expression(INT if expr.type is INT else LONG)
        # A term has the spelling that the algebra met first, which may be from another scope.
        if not walk.symbols_in(guess).keys() <= {
            *walk.symbols_in(left, expr.right),
            *self._iterators,
            *self._algebra.host,
        }:
            return expr
        if expr.op == "&":
            tests += *self._within_its_loop(guess), build.binary("==", expr, guess)
        else:
            tests += *own_tests, build.binary(">=", guess, build.ZERO), build.binary("<", walk.copy(guess), expr.right)
        return walk.copy(guess)

    def _follows(self, form: Linear) -> bool:
        """Whether a form grows with the iterators, and has none of them inside another term."""
        slopes = [form.slope(self._algebra.term(iterator)) for iterator in self._iterators]
        return any(slopes) and all(slope is not None and slope >= 0 for slope in slopes)
