"""Runs the iterations of a thread in step, so that they share their loads.

    v[at] = u[at - n] + u[at + n];               // with `at` for i + n * j

becomes, for a thread that marches through four values of `j`,

    const float *u_at = u + (i + n * j);
    for (part_j = 0; part_j < 4; ++part_j) v_value[part_j] = u_at[n * (part_j - 1)] + u_at[n * (part_j + 1)];
    for (part_j = 0; part_j < 4; ++part_j) v_at[n * part_j] = v_value[part_j];

No store stands between two loads, and once the loops are unrolled equal addresses are spelt alike. So the backend's
compiler makes each load once, and keeps it in a register. A long loop is run once for all the iterations, whose sums
are then a register tile. A thread that has iterations past the bounds runs the others one by one.

It is legal since iterations are independent, and the statements of each keep their order. An offset is the same
polynomial as before, in arithmetic that is wide enough for any address.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from okl_py.analysis.formulas import resolved
from okl_py.analysis.linear import MODULUS_OF_32_BITS, Linear, Term
from okl_py.diagnostics import NOWHERE
from okl_py.passes.steps.retiling.accesses import Accesses
from okl_py.passes.steps.retiling.late_stores import LoadsFirst
from okl_py.passes.steps.retiling.long_loops import in_step, phases_of
from okl_py.passes.steps.retiling.shares import Phases, Share
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, LONG, Pointer, Scalar

_MOST_UNROLLED_NODES = 6000


def in_registers(iteration: LoadsFirst, as_written: n.Body, shares: Sequence[Share]) -> n.Body:
    """The code of one thread."""
    accesses, phases = iteration.accesses, phases_of(iteration)
    pointers = _Pointers(accesses, shares)
    thread = Phases(accesses.space, shares, phases)

    def for_each(phase: n.Body) -> n.Body:
        return thread.for_each(with_short_loops_unrolled(accesses, phase, pointers.places))

    together = in_step(accesses, iteration.work, for_each, lambda loop: None)
    body = *pointers.declarations, *thread.declarations(), *together, *for_each(phases[-1])
    return body if thread.all_exist.value else (n.If(NOWHERE, thread.all_exist, body, thread.one_by_one(as_written)),)


def with_short_loops_unrolled(accesses: Accesses, body: n.Body, places: dict[n.Node, n.Expr]) -> n.Body:
    """A body with other `places`, and a pragma on each short loop, whose loads only then have constant offsets."""

    def size(node: n.Node) -> int:
        header = accesses.facts.definitions.counted.get(node) if isinstance(node, n.Loop) else None
        return (1 + sum(map(size, walk.children(node)))) * (len(header.values or ()) if header and header.values else 1)

    def visit(node: n.Node) -> n.Node | None:
        if not isinstance(node, n.Loop):
            return walk.copy(places[node]) if node in places else None
        if node.pragmas or not accesses.is_short_loop(node) or size(node) > _MOST_UNROLLED_NODES:
            return None
        return replace(walk.with_body(node, walk.rewrite_body(node.body, visit)), pragmas=("unroll",))

    return walk.rewrite_body(body, visit)


class _Pointers:
    """Spells each regular access from a pointer to where the thread's first iteration is."""

    def __init__(self, accesses: Accesses, shares: Sequence[Share]) -> None:
        self._accesses, self._shares, self._facts = accesses, shares, accesses.facts
        self._coordinates = {share.coordinate for share in shares}
        self._pointers: dict[object, n.Expr] = {}
        self.declarations: list[n.Stmt] = []
        self.places: dict[n.Node, n.Expr] = {}
        for access in accesses.within(*accesses.space.body):
            if isinstance(access.at, n.Index | n.Dereference) and (place := self._from_pointer(access.at)):
                self.places[access.at] = place

    def _from_pointer(self, place: n.Expr) -> n.Expr | None:
        address, size = self._accesses.address(place), place.type.size
        if not address or not _may_stand_for(address.base, place) or address.offset.modulus == MODULUS_OF_32_BITS:
            return None
        if not (elements := address.offset.divided_by(size)):
            return None
        spelt = list(map(self._spelt, elements.terms))
        if any(map(walk.may_trap, spelt)) or not walk.symbols_in(*spelt).keys() <= self._accesses.known:
            return None
        moving = [term for term in elements.terms if term.symbols & self._coordinates]
        rest = elements.without(*moving)
        anchor = Linear({term: elements.terms[term] for term in moving})
        if not anchor.depends_only_on({*self._facts.host.symbols, *self._coordinates}):
            return None
        parts = [(rest, build.ONE)]
        for share in (share for share in self._shares if share.iterations > 1):
            stride = self._accesses.algebra.derivative(anchor, share.coordinate)
            if stride is None or not stride.depends_only_on(self._facts.host.symbols):
                return None
            parts.append((stride, share.past_first()))
        return build.index(self._pointer(address.base, anchor), self._by_sizes(parts), place.span)

    def _spelt(self, term: Term) -> n.Expr:
        return resolved(self._facts, term.expr)

    def _pointer(self, base: n.Symbol, anchor: Linear) -> n.Expr:
        if not anchor.terms:
            return build.variable(base)
        if (key := (base, anchor.key)) not in self._pointers:
            at_first = walk.substituting({share.coordinate: share.first for share in self._shares})
            offset = walk.rewrite(resolved(self._facts, anchor.expression()), at_first)
            symbol = n.Symbol(f"{base.name}_at", base.type, CONST)
            self.declarations.append(n.Declare(NOWHERE, symbol, build.add(build.variable(base), offset)))
            self._pointers[key] = build.variable(symbol)
        return self._pointers[key]

    def _by_sizes(self, parts: Sequence[tuple[Linear, n.Expr]]) -> n.Expr:
        """A sum of polynomials, each times a counter, in which each product of the host's sizes stands once."""
        multiples = defaultdict[tuple[Term, ...], list[tuple[int, list[n.Expr]]]](list)
        for polynomial, counter in reversed(parts):
            for term, coefficient in polynomial.terms.items():
                factors = term.factors or (term,)
                sizes = tuple(factor for factor in factors if factor.symbols <= self._facts.host.symbols)
                others = [self._spelt(factor) for factor in factors if factor not in sizes]
                multiples[sizes].append((coefficient, [counter, *others]))
            multiples[()].append((polynomial.constant, [counter]))
        total = build.ZERO
        for sizes in sorted(multiples, key=lambda sizes: (len(sizes), [size.number for size in sizes])):
            total = _plus(total, [*map(self._spelt, sizes)], multiples[sizes])
        return total


def _may_stand_for(base: n.Symbol, place: n.Expr) -> bool:
    """Whether an element of a pointer has a place's type, and no `const` that a cast has taken from the place."""
    type = base.type
    return isinstance(type, Pointer) and type.target == place.type and type.qualifiers <= build.qualifiers_of(place)


def _plus(total: n.Expr, sizes: Sequence[n.Expr], multiples: Sequence[tuple[int, list[n.Expr]]]) -> n.Expr:
    """Adds the product of some sizes and a sum of multiples."""
    times = build.literal(0, LONG)
    for coefficient, factors in multiples:
        if coefficient:
            product = reduce(build.multiply, map(_signed, factors), build.literal(abs(coefficient), LONG))
            times = (build.add if coefficient > 0 else _minus)(times, product)
    if times.value == 0:
        return total
    if sizes and times.value is not None and times.value < 0:
        return _minus(total, build.product(*map(_signed, sizes), build.literal(-times.value)))
    return build.add(total, build.product(*map(_signed, sizes), times))


def _minus(total: n.Expr, amount: n.Expr) -> n.Expr:
    return build.folded(build.unary("-", amount)) if total.value == 0 else build.subtract(total, amount)


def _signed(factor: n.Expr) -> n.Expr:
    return factor if isinstance(factor.type, Scalar) and factor.type.signed else build.converted(factor, LONG)
