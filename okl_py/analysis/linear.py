"""Writes integer expressions as sums of terms, so that they can be compared and unknown terms can cancel.

`Algebra.of` gives the *linear form* of an expression. In it, a product of two unknowns is one term, as the source
spells it: `i + n * (j + n * k)` has the terms `i` and `n * (j + n * k)`. Such a form can go back into generated code,
since it makes no product that the source does not.

`Algebra.multiplied_out` turns a form into a *polynomial*, whose terms are monomials: `i + n*j + n*n*k`. Polynomials
that are equal have equal terms, so the offsets of a stencil's neighbours differ by exactly `1`, `n` or `n*n`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass

from okl_py.analysis.definitions import Definitions
from okl_py.tree import build, intrinsics, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG, UINT, ULONG, Array, Scalar

MODULUS_OF_32_BITS = 2**32
_MOST_MONOMIALS = 32
"""A product that would give more monomials than this stays one term, so that a chain of products cannot explode."""
_HIGHEST_DEGREE = 6
"""A product that would give a monomial with more factors than this stays one term too."""


@dataclass(eq=False, slots=True)
class Term:
    """An expression that is not a sum. Within one algebra, equal expressions share one term."""

    expr: n.Expr
    symbols: frozenset[n.Symbol]
    """The variables that its value comes from, after those with a known definition have been seen through."""
    pure: bool
    """False if it reads memory or calls a function, so that its symbols alone do not settle its value."""
    number: int
    """Counts the terms of an algebra in the order that they were made."""
    operands: tuple[Linear, Linear] | None = None
    """The two sides of a product as the source spells it, if that can be multiplied out."""
    factors: tuple[Term, ...] = ()
    """The factors of a monomial, by their numbers and with repeats. Any other term has none."""


@dataclass(slots=True)
class Linear:
    """A constant, plus terms that each have a coefficient other than zero.

    It is linear in its terms, but a term need not be linear in its variables: ask `slope` about those.
    """

    terms: dict[Term, int]
    constant: int = 0
    modulus: int = 0
    """Zero if the form is exact. If arithmetic that wraps around went into it, it is exact only modulo this."""

    @property
    def wraps(self) -> bool:
        return self.modulus != 0

    def plus(self, other: Linear, factor: int = 1) -> Linear:
        """Gives `self + factor * other`."""
        return Linear(dict(self.terms), self.constant, self.modulus).absorb(other, factor)

    def absorb(self, other: Linear, factor: int) -> Linear:
        """As `plus`, but changes this form, which must not be shared yet."""
        for term, coefficient in other.terms.items():
            self.terms[term] = self.terms.get(term, 0) + factor * coefficient
            if not self.terms[term]:
                del self.terms[term]
        self.constant += factor * other.constant
        if other.modulus:
            self.modulus = math.gcd(self.modulus, other.modulus)
        return self

    def without(self, *terms: Term) -> Linear:
        kept = {term: factor for term, factor in self.terms.items() if term not in terms}
        return Linear(kept, self.constant, self.modulus)

    def divided_by(self, divisor: int) -> Linear | None:
        """The exact quotient, as of bytes by the size of an element. It is None unless every factor is a multiple."""
        if any(factor % divisor for factor in (self.constant, *self.terms.values())):
            return None
        return Linear({term: factor // divisor for term, factor in self.terms.items()}, self.constant // divisor)

    def slope(self, variable: Term) -> int | None:
        """How much the form grows when a variable grows by one. None if it is inside another term, as in `n * x`."""
        if any(term is not variable and variable.symbols <= term.symbols for term in self.terms):
            return None
        return self.terms.get(variable, 0)

    @property
    def value(self) -> int | None:
        """The value of a form that is constant."""
        return None if self.terms else self.constant

    @property
    def key(self) -> Hashable:
        """Two forms have equal keys if they have the same terms and constant. The modulus is left out."""
        return frozenset(self.terms.items()), self.constant

    def depends_only_on(self, symbols: Collection[n.Symbol]) -> bool:
        return all(term.pure and all(symbol in symbols for symbol in term.symbols) for term in self.terms)

    def expression(self, type: Scalar = LONG) -> n.Expr:
        """The sum as an expression of a type that holds it, in exact arithmetic even if the form wraps."""
        total = build.literal(0, type)
        for term, factor in sorted(self.terms.items(), key=lambda item: item[1] < 0):
            product = build.multiply(build.literal(abs(factor)), build.converted(term.expr, type))
            total = (build.add if factor > 0 else build.subtract)(total, product)
        return build.add(total, build.literal(self.constant))


class Algebra:
    """Gives expressions their linear forms, seeing through variables that are only ever initialised.

    `host` holds the variables of the host code, none of which changes while a nest runs.
    `at_once` says that all expressions are evaluated at one moment, so that equal reads of memory agree.
    `read_only` has the pointers to memory that nothing writes, whose elements are then as good as constants.
    """

    def __init__(
        self,
        definitions: Definitions,
        host: Collection[n.Symbol],
        at_once: bool = False,
        read_only: Collection[n.Symbol] = (),
    ) -> None:
        self._read_only = read_only
        self.definitions = definitions
        self.host = host
        self._at_once = at_once
        self._terms: dict[object, Term] = {}
        self._forms: dict[n.Symbol, Linear] = {}
        self._polynomials: dict[Term, Linear] = {}

    def term(self, symbol: n.Symbol) -> Term:
        """The term that stands for a variable itself, whatever its definition is."""
        if symbol not in self._terms:
            self._terms[symbol] = Term(build.variable(symbol), frozenset({symbol}), True, len(self._terms))
        return self._terms[symbol]

    def define_iterator(self, loop: n.ParallelLoop, position: Term) -> None:
        """Let a loop's iterator stand for `start + step * position`, if the step is constant."""
        if (step := self.of(loop.step).value) is not None:
            self._forms[loop.iterator] = self.of(loop.start).plus(Linear({position: step}))

    def of(self, expr: n.Expr) -> Linear:
        total = Linear({})
        self._add(expr, 1, total)
        return total

    def multiplied_out(self, form: Linear) -> Linear:
        """A form as a polynomial. A monomial's own expression is computed in `long`, and may overflow even that."""
        if not any(term.operands for term in form.terms):
            return form
        total = Linear({}, form.constant, form.modulus)
        for term, coefficient in form.terms.items():
            total.absorb(self._polynomial(term), coefficient)
        return total

    def derivative(self, polynomial: Linear, variable: n.Symbol) -> Linear | None:
        """How much a polynomial grows when a variable grows by one. None unless it is linear in that variable."""
        total, own = Linear({}), self.term(variable)
        for term, coefficient in polynomial.terms.items():
            if variable in term.symbols:
                factors = term.factors or (term,)
                others = [factor for factor in factors if variable not in factor.symbols]
                if len(others) != len(factors) - 1 or own not in factors:
                    return None
                total.absorb(self._monomial(*others), coefficient)
        return total

    def divided(self, polynomial: Linear, factor: Term) -> tuple[Linear, Linear]:
        """The `low` and the `high` of `low + factor * high`, where no monomial of `low` has that factor."""
        low, high = Linear({}, polynomial.constant), Linear({})
        for term, coefficient in polynomial.terms.items():
            factors = list(term.factors or (term,))
            if factor in factors:
                factors.remove(factor)
                high.absorb(self._monomial(*factors), coefficient)
            else:
                low.absorb(Linear({term: 1}), coefficient)
        return low, high

    def _polynomial(self, term: Term) -> Linear:
        if term not in self._polynomials:
            product = self._product(*map(self.multiplied_out, term.operands)) if term.operands else None
            self._polynomials[term] = product or Linear({term: 1})
        return self._polynomials[term]

    def _product(self, left: Linear, right: Linear) -> Linear | None:
        """The product of two polynomials, unless it is too large."""
        ours, theirs = _monomials(left), _monomials(right)
        degree = sum(max((len(factors) for factors, _ in side), default=0) for side in (ours, theirs))
        if len(ours) * len(theirs) > _MOST_MONOMIALS or degree > _HIGHEST_DEGREE:
            return None
        total = Linear({}, 0, math.gcd(left.modulus, right.modulus))
        for (first, x), (second, y) in itertools.product(ours, theirs):
            total.absorb(self._monomial(*first, *second), x * y)
        return total

    def _monomial(self, *unordered: Term) -> Linear:
        if len(unordered) < 2:
            return Linear({unordered[0]: 1}) if unordered else Linear({}, 1)
        factors = tuple(sorted(unordered, key=lambda factor: factor.number))
        if factors not in self._terms:
            expr = build.product(*[factor.expr for factor in factors])
            symbols = frozenset[n.Symbol]().union(*[factor.symbols for factor in factors])
            pure = all(factor.pure for factor in factors)
            self._terms[factors] = Term(expr, symbols, pure, len(self._terms), factors=factors)
        return Linear({self._terms[factors]: 1})

    def _add(self, expr: n.Expr, factor: int, total: Linear) -> None:
        """Adds `factor * expr` to `total`."""
        if _may_wrap(expr):
            total.absorb(self._wrapping(expr), factor)
        else:
            self._add_exactly(expr, factor, total)

    def _wrapping(self, expr: n.Expr) -> Linear:
        """The form of an expression that may wrap around.

        The least of some numbers need not stay the least once they wrap, so a sum with a `min` or the like is one term.
        """
        form = Linear({}, 0, 2 ** (8 * expr.type.size))
        self._add_exactly(expr, 1, form)
        if any(isinstance(term.expr, n.Builtin | n.Conditional) for term in form.terms):
            return self._as_term(expr, (expr.type, form.key), [form], True)
        return form

    def _add_exactly(self, expr: n.Expr, factor: int, total: Linear) -> None:
        if not expr.type.is_integer:
            total.absorb(self._not_a_sum(expr), factor)
        elif expr.value is not None:
            total.constant += factor * int(expr.value)
        elif isinstance(expr, n.Variable):
            total.absorb(self._variable(expr.symbol), factor)
        elif isinstance(expr, n.Binary) and expr.op in ("+", "-") and expr.left.type.is_integer:
            self._add(expr.left, factor, total)
            self._add(expr.right, factor if expr.op == "+" else -factor, total)
        elif isinstance(expr, n.Builtin) and expr.name == "distance":
            self._add(expr.arguments[1], factor, total)
            self._add(expr.arguments[0], -factor, total)
        elif isinstance(expr, n.Unary) and expr.op in ("+", "-"):
            self._add(expr.operand, factor if expr.op == "+" else -factor, total)
        elif isinstance(expr, n.Cast) and _keeps_bits(expr):
            self._add(expr.operand, factor, total)
        else:
            total.absorb(self._not_a_sum(expr), factor)

    def outlasts(self, form: Linear, symbol: n.Symbol) -> bool:
        """Whether a form keeps its value from the declaration of a variable to the end of its scope."""
        fixed = () if symbol in self.host else self.host
        steady = self.definitions.is_steady
        return all(term.pure and all(used in fixed or steady(used) for used in term.symbols) for term in form.terms)

    def _variable(self, symbol: n.Symbol) -> Linear:
        if symbol not in self._forms:
            self._forms[symbol] = Linear({self.term(symbol): 1})
            if (init := self.definitions.value_of(symbol)) is not None:
                form = self.of(build.converted(init, symbol.type))
                may_wrap = symbol.type is UINT and min([form.constant, *form.terms.values()]) < 0
                if self.outlasts(form, symbol) and not may_wrap:
                    self._forms[symbol] = form
        return self._forms[symbol]

    def _not_a_sum(self, expr: n.Expr) -> Linear:
        """The form of any other expression: a multiple of a form, a constant, or else a single term."""
        if isinstance(expr, n.Variable):
            return Linear({self.term(expr.symbol): 1})
        operands = walk.children(expr)
        forms = [
            self.of(operand) if operand.value is None or operand.type.is_integer else Linear({}) for operand in operands
        ]
        if isinstance(expr, n.Binary) and expr.type.is_integer and expr.op in ("*", "<<"):
            left, right = forms
            if right.value is not None and (expr.op == "*" or 0 <= right.value < 63):
                return Linear({}).absorb(left, right.value if expr.op == "*" else 1 << right.value)
            if left.value is not None and expr.op == "*":
                return Linear({}).absorb(right, left.value)
        if operands and expr.type.is_integer and not any(form.terms or form.modulus for form in forms):
            known = {old: _as_literal(old, form) for old, form in zip(operands, forms, strict=True)}
            if (value := walk.map_children(expr, known.__getitem__).value) is not None:
                return Linear({}, int(value))
        identity = getattr(expr, "op", None) or getattr(expr, "name", None) or getattr(expr, "field", None)
        keys = [(each.type, each.value, form.key, form.modulus) for each, form in zip(operands, forms, strict=True)]
        array = expr.base.symbol if isinstance(expr, n.Index) and isinstance(expr.base, n.Variable) else None
        is_pure = _is_pure(expr) or array in self._read_only
        return self._as_term(expr, (type(expr), identity, expr.type, expr.value, *keys), forms, is_pure)

    def _as_term(self, expr: n.Expr, key: object, parts: list[Linear], is_pure_itself: bool) -> Linear:
        """Makes one term of an expression whose operands have the forms `parts`. Equal `key`s share a term."""
        terms = [term for form in parts for term in form.terms]
        pure = is_pure_itself and all(term.pure for term in terms)
        if not (pure or (self._at_once and (is_pure_itself or isinstance(expr, n.Index | n.Dereference)))):
            key = expr  # Each evaluation may give another value, so only the very same node is equal.
        if key not in self._terms:
            symbols = frozenset[n.Symbol]().union(*[term.symbols for term in terms])
            self._terms[key] = Term(expr, symbols, pure, len(self._terms), _operands_of_product(expr, parts))
        return Linear({self._terms[key]: 1})


def _operands_of_product(expr: n.Expr, parts: list[Linear]) -> tuple[Linear, Linear] | None:
    """An exact product of a side that wraps is left whole, since its polynomial would no longer be exact."""
    if not (isinstance(expr, n.Binary) and expr.op == "*" and expr.type.is_integer and len(parts) == 2):
        return None
    left, right = parts
    return (left, right) if _may_wrap(expr) or not (left.wraps or right.wraps) else None


def _monomials(polynomial: Linear) -> list[tuple[tuple[Term, ...], int]]:
    """The factors and the coefficient of each monomial. The constant is the one with no factors."""
    found = [(term.factors or (term,), coefficient) for term, coefficient in polynomial.terms.items()]
    return [*found, ((), polynomial.constant)] if polynomial.constant else found


def _as_literal(expr: n.Expr, form: Linear) -> n.Expr:
    return expr if expr.value is not None else build.converted(build.literal(form.constant), expr.type)


def _keeps_bits(cast: n.Cast) -> bool:
    """Whether a cast keeps a value, at least modulo 2**32."""
    source, type = cast.operand.type, cast.type
    return source.is_integer and (type.size >= max(source.size, INT.size) or _keeps_value(cast))


def _keeps_value(cast: n.Cast) -> bool:
    return ranges.within(ranges.of_type(cast.operand.type), ranges.of_type(cast.type))


def _may_wrap(expr: n.Expr) -> bool:
    """Whether the outermost operation of an expression is a ring operation that C computes modulo a power of two."""
    if expr.value is not None:
        return False
    if isinstance(expr, n.Cast):
        return _keeps_bits(expr) and not _keeps_value(expr)
    return expr.type in (UINT, ULONG) and isinstance(expr, n.Unary | n.Binary) and expr.op in ("+", "-", "*", "<<")


def _is_pure(expr: n.Expr) -> bool:
    if isinstance(expr, n.Builtin):
        return intrinsics.of(expr).is_pure
    if isinstance(expr, n.Index):
        return isinstance(expr.base.type, Array) and "const" in build.qualifiers_of(expr)
    return isinstance(expr, n.Literal | n.Unary | n.Binary | n.Conditional | n.Cast | n.Member)
