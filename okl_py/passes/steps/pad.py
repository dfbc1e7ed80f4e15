"""Lengthens the rows of `@shared` arrays, so that a warp's accesses fall into different banks, or can be wide.

    @shared double s[32][32];  ...  y[t] = s[t][k];

becomes

    @shared double s[32][33];  ...  y[t] = s[t][k];

It is legal for an array that is only ever indexed down to an element, with a last subscript that is shown to stay
inside its row. Real code does index across rows, and such an array stays as it is.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import cached_property

from okl_py.analysis.bounds import Bounds
from okl_py.analysis.linear import Linear
from okl_py.analysis.sizes import shared_layout
from okl_py.analysis.workload import MOST_RUNS, bank_transactions
from okl_py.diagnostics import Declined
from okl_py.passes.steps.effect import Effect, Estimates
from okl_py.passes.steps.step import SearchedStep
from okl_py.plan import Remark, Variant
from okl_py.tree import build, places, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Array, Scalar, Type, innermost

Padding = tuple[tuple[n.Symbol, int], ...]
"""Arrays, each with the number of elements to add to its rows."""
_MOST_SHARE_OF_THE_TRANSACTIONS = 0.9
"""An array is padded only if its accesses then take less than this share of the transactions that they take now."""
_TRANSACTIONS_OF_A_WIDE_ACCESS = 0.7
"""What an access costs, beside a narrow one, if the compiler can merge it with its neighbours in the row."""


class Pad(SearchedStep[Padding]):
    name = "pad"
    off = ()

    def wanted(self) -> Padding | None:
        amount = self.site.options.pad
        if amount and not self._accesses:
            raise Declined("it has no @shared array whose rows are shown to be indexed only within themselves")
        return None if amount is None else tuple((symbol, amount) for symbol in self._accesses if amount)

    def choices(self) -> Sequence[Padding]:
        best = {
            symbol: min(
                (0, 1, 2), key=lambda k: self._transactions(symbol, k) / (_MOST_SHARE_OF_THE_TRANSACTIONS if k else 1)
            )
            for symbol in self._accesses
        }
        return [tuple((symbol, amount) for symbol, amount in best.items() if amount)]

    def worth_weighing(self, settings: Sequence[Padding], before: Effect, estimates: Estimates) -> Sequence[Padding]:
        """Wide loads of padded rows take registers, which several tiles or the tensor cores have better use for."""
        return settings[-1:] if before.copies == 1 and not before.on_tensor_cores else settings[:1]

    @classmethod
    def as_property(cls, setting: Padding) -> object:
        return "auto" if setting else 0

    def of_rows(self, arrays: Container[n.Symbol], amount: Callable[[int], int]) -> Padding:
        """A setting that pads each of some arrays, where that is legal, by an `amount` for the length of its rows."""
        amounts = {symbol: amount(_shape(symbol.type)[-1]) for symbol in self._accesses if symbol in arrays}
        return tuple((symbol, amount) for symbol, amount in amounts.items() if amount)

    def check(self, setting: Padding) -> None:
        """Only arrays for which it is legal are ever in a setting."""

    def rewrite(self, setting: Padding) -> tuple[Variant, Remark]:
        padded = {
            symbol: replace(
                symbol, type=_longer(symbol.type, amount), alignment=max(symbol.alignment, self._wide_bytes)
            )
            for symbol, amount in setting
        }

        def replacement(node: n.Node) -> n.Node | None:
            if isinstance(node, n.Declare) and node.symbol in padded:
                return replace(node, symbol=padded[node.symbol])
            if not isinstance(node, n.Index) or (symbol := places.of(node).variable) not in padded:
                return None
            place = build.variable(padded[symbol], node.span)
            for subscript in places.of(node).subscripts:
                place = build.index(place, walk.rewrite(subscript, replacement), node.span)
            return place

        body = walk.rewrite_body(self.site.variant.body, replacement)
        variant = replace(self.site.variant, body=body)
        rows = ", ".join(f"'{symbol.name}' by {elements}" for symbol, elements in setting)
        return variant, Remark(self.name, True, f"it lengthens the rows of {rows}, which makes @shared memory faster")

    @property
    def _wide_bytes(self) -> int:
        return self.site.target.machine.banks.widest_access_bytes

    @cached_property
    def _bounds(self) -> Bounds:
        return Bounds(self.site.facts, self.site.plan.extents)

    @cached_property
    def _accesses(self) -> dict[n.Symbol, list[tuple[n.Stmt, list[Linear]]]]:
        """For each array that may be padded, the subscripts of each access."""
        shared = shared_layout(self.site.variant.body)[0]
        found: dict[n.Symbol, list[tuple[n.Stmt, list[Linear]]]] = {
            symbol: []
            for symbol in shared
            if len(_shape(symbol.type)) > 1 and isinstance(innermost(symbol.type), Scalar)
        }
        for statement in walk.statements(self.site.variant.body) if found else ():
            nodes = list(walk.walk(*walk.expressions(statement)))
            elements = [node for node in nodes if isinstance(node, n.Index) and isinstance(node.type, Scalar)]
            roots = {places.of(node).root: node for node in elements if node not in self.site.facts.addressed_places}
            for use in (node for node in nodes if isinstance(node, n.Variable) and node.symbol in found):
                forms = list(map(self._bounds.algebra.of, places.of(roots[use]).subscripts)) if use in roots else []
                row = 0, _shape(use.type)[-1] - 1
                if forms and ranges.within(self._bounds.of(forms[-1], self._bounds.at(statement)), row):
                    found[use.symbol].append((statement, forms))
                else:
                    del found[use.symbol]
        return {symbol: accesses for symbol, accesses in found.items() if accesses}

    def _transactions(self, symbol: n.Symbol, amount: int) -> float:
        """How many transactions the accesses to an array take."""
        *outer, row = _shape(symbol.type)
        size, block = innermost(symbol.type).size, self.site.plan.block or (self.site.target.machine.warp_threads, 1, 1)
        lengths = [*outer[1:], row + amount, size]
        strides = [math.prod(lengths[at:]) for at in range(len(lengths))]
        total = 0.0
        for statement, forms in self._accesses[symbol]:
            steps = tuple(
                sum(f.terms.get(p, 0) * s for f, s in zip(forms, strides, strict=True)) for p in self._bounds.positions
            )
            sweeps_row = forms[-1].terms and not any(position in forms[-1].terms for position in self._bounds.positions)
            is_wide = sweeps_row and (strides[-2] % self._wide_bytes == 0 or not any(steps))
            runs = min(self._bounds.trips(statement), MOST_RUNS)
            total += (
                runs
                * bank_transactions(self.site.target.machine, steps, block, size)
                * (_TRANSACTIONS_OF_A_WIDE_ACCESS if is_wide else 1)
            )
        return total


def _shape(type: Type) -> list[int]:
    return [type.length or 0, *_shape(type.element)] if isinstance(type, Array) else []


def _longer(type: Type, amount: int) -> Type:
    assert isinstance(type, Array) and type.length
    if isinstance(type.element, Array):
        return Array(_longer(type.element, amount), type.length)
    return Array(type.element, type.length + amount)
