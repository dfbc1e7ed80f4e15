"""The values of a trial run: polynomials over *atoms*, which stand for whatever is not known until the launch.

Two values with the same `terms` are equal in every launch. Values with different terms may still be equal in some.
Unlike the polynomials of linear.py, these describe one moment of one run, so they can follow variables that change.
"""

from __future__ import annotations

from collections.abc import Hashable
from enum import IntFlag
from functools import reduce
from operator import or_
from typing import NamedTuple

from okl_py.tree import nodes as n

Terms = frozenset[tuple[tuple[int, ...], int]]
"""Each term is a product of atoms, which are numbered, with its coefficient. The empty product is the constant."""
_MOST_TERMS = 12
_LARGE_CONSTANT = 2**16
"""A size is not taken to outgrow a constant beyond this."""


class Taint(IntFlag):
    """Flags for what has gone into a value. Each bit from `FIRST_LOOP_BIT` up stands for the position in one loop."""

    DATA = 1
    """Something read from memory."""
    UNKNOWN = 2
    """Something that the run could not follow."""
    OPAQUE = 4
    """An integer such as `n % 2` or `min(n, 32)`, which need not grow with the sizes in it."""


FIRST_LOOP_BIT = 8


class SymbolicValue(NamedTuple):
    """A number or an address during a trial run."""

    terms: Terms
    taints: int = 0
    base: n.Symbol | None = None
    """For an address, the variable or the pointer parameter that it is an offset from."""

    @property
    def constant(self) -> int | None:
        """The number, if the value has no atoms."""
        return None if any(atoms for atoms, _ in self.terms) else sum(factor for _, factor in self.terms)

    @property
    def sign_for_large_sizes(self) -> int:
        """The sign that a value has once all the sizes in it are large enough, or zero if that does not settle it."""
        signs = {factor > 0 for atoms, factor in self.terms if atoms or abs(factor) > _LARGE_CONSTANT}
        if len(signs) != 1 or self.taints & (Taint.DATA | Taint.UNKNOWN | Taint.OPAQUE):
            return 0
        return 1 if signs.pop() else -1


def number(value: int, taints: int = 0) -> SymbolicValue:
    return SymbolicValue(frozenset({((), value)} if value else ()), taints)


def taints_of(*values: SymbolicValue) -> int:
    return reduce(or_, (value.taints for value in values), 0)


class Atoms:
    """Makes values. It numbers the atoms, so that a value stays small however it was computed."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def atom(self, key: Hashable, taints: int = 0, base: n.Symbol | None = None) -> SymbolicValue:
        """The atom for a key. Equal keys give the same atom."""
        return SymbolicValue(frozenset({((self._numbers.setdefault(key, len(self._numbers)),), 1)}), taints, base)

    def unknown(self, taints: int = Taint.UNKNOWN.value) -> SymbolicValue:
        """A new atom, which is equal to no other value."""
        return self.atom(object(), taints)

    def apply(self, operation: Hashable, *operands: SymbolicValue) -> SymbolicValue:
        """An atom for the result of an operation. It is the same atom whenever the operands are the same."""
        return self.atom((operation, *(operand.terms for operand in operands)), taints_of(*operands))

    def opaque(self, operation: Hashable, *operands: SymbolicValue) -> SymbolicValue:
        """As `apply`, for an integer result, which need not grow with the sizes in it."""
        value = self.apply(operation, *operands)
        return value._replace(taints=value.taints | Taint.OPAQUE)

    def add(self, left: SymbolicValue, right: SymbolicValue, factor: int = 1) -> SymbolicValue:
        """Gives `left + factor * right`."""
        return self._sum([*left.terms, *((atoms, factor * each) for atoms, each in right.terms)], left, right)

    def multiply(self, left: SymbolicValue, right: SymbolicValue) -> SymbolicValue:
        if sum(len(atoms) for atoms, _ in (*left.terms, *right.terms)) > _MOST_TERMS:
            return self.opaque("*", left, right)
        terms = [(tuple(sorted(a + b)), x * y) for a, x in left.terms for b, y in right.terms]
        return self._sum(terms, left, right)

    def _sum(
        self, terms: list[tuple[tuple[int, ...], int]], left: SymbolicValue, right: SymbolicValue
    ) -> SymbolicValue:
        """Collects like terms. A result that is too large becomes one atom."""
        factors: dict[tuple[int, ...], int] = {}
        for atoms, factor in terms:
            factors[atoms] = factors.get(atoms, 0) + factor
        total = frozenset([term for term in factors.items() if term[1]])
        if len(total) > _MOST_TERMS or any(abs(factor) >> 64 for _, factor in total):
            return self.atom(total, left.taints | right.taints | Taint.OPAQUE, left.base)
        return SymbolicValue(total, left.taints | right.taints, left.base)
