"""Makes the adjoint of a stencil a gather.

    for (int i = 1; i < n - 1; ++i; @tile(...)) {        for (int i = 0; i < n; ++i; @tile(...)) {
      @atomic grad_u[i - 1] += a[i] * grad_y[i];           double sum = 0;
      @atomic grad_u[i + 1] += b[i] * grad_y[i];           if (i < n - 2) sum += a[i + 1] * grad_y[i + 1], ...
    }                                                      if (i >= 2) sum += b[i - 1] * grad_y[i - 1], ...
                                                           if (was_added) grad_u[i] += sum;
                                                         }

Each addition has a *shift*: how far its element is from the iteration's own. The loops grow by the largest shifts, and
an iteration makes the additions with the shift `d` for the iteration that is `d` before it, if there is one. That only
numbers the same additions in another way, so it is right whatever the strides are. Away from the edges, a second copy
of the code makes no tests.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from okl_py.analysis.linear import Algebra, Linear
from okl_py.derive import effects, forms, loops
from okl_py.derive.effects import Effects
from okl_py.derive.gradients import Gradient
from okl_py.derive.slicing import sliced, without_unused_variables
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, INT, LONG

Shift = tuple[int, ...]
_MOST_SHIFT = 16
_MOST_ADDITIONS = 128
_MOST_NODES = 20_000
"""Each neighbour's terms are computed again. Beyond this size, atomic additions are cheaper."""


def as_gather(chain: list[n.Loop], body: n.Body, scattered: list[n.Symbol], host: n.Body) -> n.Body | None:
    """`body` only adds to gradients. Those that are not `scattered` by constant shifts stay with their iteration."""
    if not (loops.is_box(chain) and all(map(_steps_by_one, chain))):
        return None
    body = _unrolled(body, scattered)
    (nest,) = loops.around(chain, body)
    assert isinstance(nest, n.Loop)
    stencil = _Stencil(chain, body, loops.algebra_in(nest, host), Effects((*host, nest)))
    for gradient in scattered:
        stencil.add(gradient)
    return stencil.nest()


def _steps_by_one(loop: n.Loop) -> bool:
    found = loops.header(loop)
    return found.step.value == 1 and found.iterator.type in (INT, LONG) and loops.last_value(loop).type in (INT, LONG)


def _unrolled(body: n.Body, scattered: list[n.Symbol]) -> n.Body:
    """Unrolls the short loops that go through neighbours."""

    def visit(loop: n.Stmt) -> n.Body:
        values = loops.values_of(loop) if isinstance(loop, n.Loop) else None
        count = sum(forms.root(store.target) in scattered for _, store in forms.stores_in([loop])) if values else 0
        if isinstance(loop, n.Loop) and values and 0 < count * len(values) <= _MOST_ADDITIONS:
            return loops.unrolled(loop, values)
        return (loop,)

    return walk.map_statements(body, visit)


class _Stencil:
    def __init__(self, chain: list[n.Loop], body: n.Body, algebra: Algebra, facts: Effects) -> None:
        self._chain, self._body, self._algebra, self._facts = chain, body, algebra, facts
        self._iterators = [loops.iterator_of(loop) for loop in chain]
        self._own = walk.declared_in(body)
        self._sites: dict[n.Stmt, tuple[Shift, n.Symbol]] = {}
        """The shift of each addition that is gathered, and the sum that it goes to."""
        self._elements: dict[n.Symbol, n.Expr] = {}
        """The element of the gradient for each sum."""
        self._flags: dict[n.Symbol, n.Symbol] = {}
        """For each sum, whether anything was added to it. If not, its element may be outside the array."""

    def add(self, gradient: n.Symbol) -> None:
        """Gathers a gradient, if each addition to it has a shift, and some that differ go to one element."""
        found: dict[Hashable, list[tuple[n.Stmt, n.Expr, Shift]]] = {}
        for site, store in forms.stores_in(self._body):
            if forms.root(store.target) is gradient:
                if (shifted := self._shift_of(store.target)) is None:
                    return
                found.setdefault(shifted[1].key, []).append((site, store.target, shifted[0]))
        if all(len({shift for *_, shift in sites}) == 1 for sites in found.values()):
            return
        for sites in found.values():
            _, target, shift = min(sites, key=lambda site: sum(map(abs, site[2])))
            if not self._own.isdisjoint(walk.symbols_in(target)):
                target = walk.rewrite(target, self._spelt_out)
            self._elements[total := Gradient("sum", target.type)] = self._moved(target, shift)
            self._flags[total] = n.Symbol("was_added", BOOL)
            self._sites |= {site: (shift, total) for site, _, shift in sites}

    def _spelt_out(self, node: n.Node) -> n.Node | None:
        if isinstance(node, n.Variable) and node.symbol in self._own:
            value = self._algebra.definitions.value_of(node.symbol)
            return value and walk.rewrite(build.converted(value, node.type), self._spelt_out)
        return None

    def _shift_of(self, target: n.Expr) -> tuple[Shift, Linear] | None:
        """The shift of a place, and its offset without that."""
        offset = effects.offset_of(target, self._algebra)
        if offset is None or offset.wraps or not all(t.pure and self._own.isdisjoint(t.symbols) for t in offset.terms):
            return None
        if not self._own.isdisjoint(walk.symbols_in(walk.rewrite(target, self._spelt_out))):
            return None
        strides = [self._algebra.derivative(offset, iterator) for iterator in self._iterators]
        if not all(s is not None and all(t.symbols.isdisjoint(self._iterators) for t in s.terms) for s in strides):
            return None
        shift = [0] * len(strides)
        known = [(at, stride) for at, stride in enumerate(strides) if stride and (stride.terms or stride.constant)]
        for at, stride in sorted(known, key=lambda pair: _rank(pair[1]), reverse=True):
            if stride.terms:
                leading = max(stride.terms, key=lambda term: len(term.factors))
                count = round(offset.terms.get(leading, 0) / stride.terms[leading])
            else:  # The members of a struct are no neighbours.
                length = forms.length_of(build.pointee(forms.root(target).type))
                count = round(offset.constant // length * length / stride.constant)
            if abs(count) <= _MOST_SHIFT:
                shift[at], offset = count, offset.plus(stride, -count)
        return tuple(shift), offset

    def _moved(self, node: forms.N, shift: Shift) -> forms.N:
        """Some code as the iteration that is `shift` before this one would run it."""
        pairs = zip(self._iterators, shift, strict=True)
        values = {s: build.add(build.variable(s), build.literal(-distance)) for s, distance in pairs if distance}
        return walk.rewrite(forms.substituted(node, values), _with_one_constant)

    def nest(self) -> n.Body | None:
        if not self._sites:
            return None
        centre = (0,) * len(self._chain)
        parts = {shift: self._part(shift) for shift in sorted({centre, *(shift for shift, _ in self._sites.values())})}
        parts = {shift: code for shift, code in parts.items() if not all(isinstance(each, n.Declare) for each in code)}
        if sum(1 for code in parts.values() for _ in walk.walk(*code)) > _MOST_NODES:
            return None
        least, most = (tuple(map(choose, zip(*parts, strict=True))) for choose in (min, max))
        growing = (loop for loop, low, high in zip(self._chain, least, most, strict=True) if low != high)
        if not all(loops.is_outer(loop) or loops.is_tiled(loop) for loop in growing):  # The block must keep its size.
            return None
        at_edges = [
            each
            for shift, code in parts.items()
            for each in forms.branch(self._exists(shift, shift, least, most), code)
        ]
        inside = [each for code in parts.values() for each in code]
        sure = {total for site, (_, total) in self._sites.items() if site in self._body}
        body = forms.branch(
            self._exists(least, most, least, most), self._summing(inside, sure), self._summing(at_edges, set())
        )
        return loops.around(map(_grown, self._chain, least, most), body)

    def _part(self, shift: Shift) -> n.Body:
        """The slice for the additions with one shift. With no shift, it also has those that are not gathered."""

        def visit(statement: n.Stmt) -> n.Body:
            if not (statement in self._sites and (store := forms.as_store(statement))):
                return (statement,)
            own, total = self._sites[statement]
            flag = build.assign(build.variable(self._flags[total]), build.ONE)
            return (build.assign(build.variable(total), store.source, store.op), flag) if own == shift else ()

        body = walk.map_statements(self._body, visit)
        results = {*self._flags, *self._flags.values()} if any(shift) else forms.written_by(*body) - self._own
        body = without_unused_variables(
            sliced(self._facts, body, {symbol: effects.whole(symbol) for symbol in results})
        )
        return forms.with_own_symbols(tuple([self._moved(statement, shift) for statement in body]))

    def _exists(self, first: Shift, last: Shift, least: Shift, most: Shift) -> n.Expr:
        """Whether there are iterations at all shifts from `first` to `last`, in loops that have grown by others."""
        tests = []
        for at, loop in enumerate(self._chain):
            iterator = build.variable(self._iterators[at])
            if last[at] > least[at]:
                tests.append(build.binary(">=", iterator, _plus(loops.header(loop).start, last[at])))
            if first[at] < most[at]:
                tests.append(build.binary("<", iterator, _plus(loops.last_value(loop), first[at] + 1)))
        return build.all_of(*tests)

    def _summing(self, code: list[n.Stmt], sure: set[n.Symbol]) -> n.Body:
        """`sure` has the sums that something is added to, so that their elements exist."""
        last: n.Body = ()
        for total, element in self._elements.items():
            exists = build.ONE if total in sure else build.variable(self._flags[total])
            last += forms.branch(exists, (build.assign(walk.copy(element), build.variable(total), "+"),))
        return *(n.Declare(each.span, each, build.ZERO) for each in (*self._flags, *self._flags.values())), *code, *last


def _rank(stride: Linear) -> tuple[int, int]:
    degree = max((len(term.factors) or 1 for term in stride.terms), default=0)
    return degree, max(map(abs, (*stride.terms.values(), stride.constant)))


def _grown(loop: n.Loop, least: int, most: int) -> n.Loop:
    start = n.Declare(loop.span, loops.iterator_of(loop), _plus(loops.header(loop).start, least))
    test = build.binary("<", build.variable(start.symbol), _plus(loops.last_value(loop), most + 1))
    return replace(loop, init=(start,), condition=test)


def _plus(expr: n.Expr, constant: int) -> n.Expr:
    return walk.rewrite(build.add(expr, build.literal(constant)), _with_one_constant)


def _with_one_constant(node: n.Node) -> n.Node | None:
    """A replacement for `walk.rewrite` that makes `i + 1 - 2` into `i - 1`."""
    total, rest, count = 0, node, 0
    while isinstance(rest, n.Binary) and rest.op in ("+", "-") and rest.type is rest.left.type is INT:
        if not isinstance(rest.right, n.Literal):
            break
        total, rest, count = total + int(rest.right.value or 0) * (1 if rest.op == "+" else -1), rest.left, count + 1
    if count < 2 or not isinstance(rest, n.Expr):
        return None
    return build.add(walk.rewrite(rest, _with_one_constant), build.literal(total))
