"""Values for running a nest on paper: polynomials over whatever is not known until the launch.

Two values with the same `terms` are equal in every launch. Values with different terms may still be equal in some.
"""

from __future__ import annotations

from collections.abc import Hashable
from enum import IntFlag
from functools import reduce
from operator import or_
from typing import NamedTuple

from okl_py.tree import nodes as n

Terms = frozenset[tuple[tuple[int, ...], int]]
"""Each term is a product of atoms, which are numbered, with its factor. The empty product is the constant."""
_MOST_TERMS = 12
_LARGE = 2**16
"""A size is not taken to outgrow a constant beyond this."""


class Origin(IntFlag):
    """What has gone into a value. Each higher bit stands for the position of one loop."""

    DATA = 1
    """Something read from memory."""
    UNKNOWN = 2
    """Something that the run could not follow."""
    OPAQUE = 4
    """An integer such as `n % 2` or `min(n, 32)`, which need not grow with the sizes in it."""


FIRST_LOOP_BIT = 8


class Value(NamedTuple):
    terms: Terms
    origins: int = 0
    base: n.Symbol | None = None
    """For an address, the variable or the pointer parameter that it is an offset from."""

    @property
    def constant(self) -> int | None:
        return None if any(atoms for atoms, _ in self.terms) else sum(factor for _, factor in self.terms)

    @property
    def sign_for_large_sizes(self) -> int:
        """The sign that a value has once all the sizes in it are large enough, or zero if that does not settle it."""
        signs = {factor > 0 for atoms, factor in self.terms if atoms or abs(factor) > _LARGE}
        if len(signs) != 1 or self.origins & (Origin.DATA | Origin.UNKNOWN | Origin.OPAQUE):
            return 0
        return 1 if signs.pop() else -1


def number(value: int, origins: int = 0) -> Value:
    return Value(frozenset({((), value)} if value else ()), origins)


def origins_of(*values: Value) -> int:
    return reduce(or_, (value.origins for value in values), 0)


class Atoms:
    """Makes values. It numbers the atoms, so that a value stays small however it was computed."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def atom(self, key: Hashable, origins: int = 0, base: n.Symbol | None = None) -> Value:
        return Value(frozenset({((self._numbers.setdefault(key, len(self._numbers)),), 1)}), origins, base)

    def unknown(self, origins: int = Origin.UNKNOWN.value) -> Value:
        """A value that is like no other."""
        return self.atom(object(), origins)

    def apply(self, operation: Hashable, *operands: Value) -> Value:
        return self.atom((operation, *(operand.terms for operand in operands)), origins_of(*operands))

    def opaque(self, operation: Hashable, *operands: Value) -> Value:
        """As `apply`, for an integer."""
        value = self.apply(operation, *operands)
        return value._replace(origins=value.origins | Origin.OPAQUE)

    def add(self, left: Value, right: Value, factor: int = 1) -> Value:
        """Gives `left + factor * right`."""
        return self._sum([*left.terms, *((atoms, factor * each) for atoms, each in right.terms)], left, right)

    def multiply(self, left: Value, right: Value) -> Value:
        if sum(len(atoms) for atoms, _ in (*left.terms, *right.terms)) > _MOST_TERMS:
            return self.opaque("*", left, right)
        terms = [(tuple(sorted(a + b)), x * y) for a, x in left.terms for b, y in right.terms]
        return self._sum(terms, left, right)

    def _sum(self, terms: list[tuple[tuple[int, ...], int]], left: Value, right: Value) -> Value:
        factors: dict[tuple[int, ...], int] = {}
        for atoms, factor in terms:
            factors[atoms] = factors.get(atoms, 0) + factor
        total = frozenset([term for term in factors.items() if term[1]])
        if len(total) > _MOST_TERMS or any(abs(factor) >> 64 for _, factor in total):
            return self.atom(total, left.origins | right.origins | Origin.OPAQUE, left.base)
        return Value(total, left.origins | right.origins, left.base)
