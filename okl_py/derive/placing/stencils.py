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
of the code makes no tests. shifts.py finds the shifts.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

from okl_py.analysis.linear import Linear
from okl_py.derive import effects, forms, loops
from okl_py.derive.effects import Effects
from okl_py.derive.gradients import Gradient
from okl_py.derive.meeting import Meetings
from okl_py.derive.placing import shifts
from okl_py.derive.placing.shifts import Distance, Shift
from okl_py.derive.slicing import sliced, without_unused_variables
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, INT, LONG

_MOST_ADDITIONS = 128
_MOST_NODES = 20_000
"""Each neighbour's terms are computed again. Beyond this size, atomic additions are cheaper."""


def as_gather(chain: list[n.Loop], body: n.Body, scattered: list[n.Symbol], host: n.Body) -> n.Body | None:
    """`body` only adds to gradients. Those that are not `scattered` by shifts stay with their iteration."""
    if not (loops.is_box(chain) and all(map(_steps_by_one, chain))):
        return None
    body = _unrolled(body, scattered)
    (nest,) = loops.around(chain, body)
    assert isinstance(nest, n.Loop)
    stencil = _Stencil(chain, body, Meetings(nest, host), Effects((*host, nest)))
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


class _Addition(NamedTuple):
    site: n.Stmt
    target: n.Expr
    shift: Shift
    rest: Linear
    """The offset of the target, without the shift."""


class _Stencil:
    def __init__(self, chain: list[n.Loop], body: n.Body, meetings: Meetings, facts: Effects) -> None:
        self._chain, self._body, self._meetings, self._facts = chain, body, meetings, facts
        self._algebra = meetings.algebra
        self._iterators = [loops.iterator_of(loop) for loop in chain]
        self._own = walk.declared_in(body)
        self._sites: dict[n.Stmt, tuple[Shift, n.Symbol]] = {}
        """The shift of each addition that is gathered, and the sum that it goes to."""
        self._elements: dict[n.Symbol, n.Expr] = {}
        """The element of the gradient for each sum."""
        self._flags: dict[n.Symbol, n.Symbol] = {}
        """For each sum, whether anything was added to it. If not, its element may be outside the array."""
        self._host_code: list[n.Stmt] = []

    def add(self, gradient: n.Symbol) -> None:
        """Gathers a gradient, if each addition to it has a shift, and some that differ go to one element."""
        additions = []
        for site, store in forms.stores_in(self._body):
            if forms.root(store.target) is gradient:
                if (shifted := self._shift_of(store.target)) is None:
                    return
                additions.append(_Addition(site, store.target, *shifted))
        groups = _by_element(additions)
        has_neighbours = any(len({each.shift for each in group}) > 1 for group in groups)
        if len(self._chain) == 1 and (has_neighbours or _reaches_back(additions)):
            groups = _by_element(self._with_rows(additions))
        if all(len({each.shift for each in group}) == 1 for group in groups):
            return
        for group in groups:
            nearest = min(group, key=lambda each: [(len(d.sizes), abs(d.constant)) for d in each.shift])
            target = self._spelt_out(nearest.target)
            self._elements[total := Gradient("sum", target.type)] = self._moved(target, nearest.shift)
            self._flags[total] = n.Symbol("was_added", BOOL)
            self._sites |= {each.site: (each.shift, total) for each in group}

    def _with_rows(self, additions: list[_Addition]) -> list[_Addition]:
        """In a single loop over all points, the neighbour in the next row is some iterations away too.

        Under a guard that distance may be anything, and the loop must not grow by it.
        """
        centre, result = min((each.rest for each in additions), key=lambda rest: len(rest.terms)), []
        for each in additions:
            apart = each.site in self._body and shifts.rows_apart(each.rest, centre, self._iterators[0], self._algebra)
            result.append(each._replace(shift=(apart.plus(each.shift[0].constant),), rest=centre) if apart else each)
        return result

    def _spelt_out(self, target: n.Expr) -> n.Expr:
        return forms.written_out(target, self._algebra.definitions, self._own)

    def _shift_of(self, target: n.Expr) -> tuple[Shift, Linear] | None:
        """The shift of a place, and its offset without that."""
        offset = effects.offset_of(target, self._algebra)
        if offset is None or offset.wraps or not all(t.pure and self._own.isdisjoint(t.symbols) for t in offset.terms):
            return None
        subscripts = forms.subscripts(self._spelt_out(target))
        loads = (node for node in walk.walk(*subscripts) if isinstance(node, n.Index))
        if not self._own.isdisjoint(walk.symbols_in(*subscripts)) or any(map(self._moves, loads)):
            return None
        if not (subscripts and self._moves(subscripts[0])):  # The next row of an array is not the end of this one.
            return None
        return shifts.constant_shift(offset, forms.root(target), self._iterators, self._algebra)

    def _moves(self, expr: n.Expr) -> bool:
        return not walk.symbols_in(expr).keys().isdisjoint(self._iterators)

    def _moved(self, node: forms.N, shift: Shift) -> forms.N:
        """Some code as the iteration that is `shift` before this one would run it."""
        values = {
            s: distance.added_to(build.variable(s), -1) for s, distance in zip(self._iterators, shift, strict=True)
        }
        return walk.rewrite(forms.substituted(node, values), shifts.with_one_constant)

    def nest(self) -> n.Body | None:
        if not self._sites:
            return None
        centre = (Distance(),) * len(self._chain)
        every = dict.fromkeys((centre, *(shift for shift, _ in self._sites.values())))
        parts = {shift: self._part(shift) for shift in sorted(every, key=lambda shift: [d.constant for d in shift])}
        parts = {shift: code for shift, code in parts.items() if not all(isinstance(each, n.Declare) for each in code)}
        if sum(1 for code in parts.values() for _ in walk.walk(*code)) > _MOST_NODES:
            return None
        reaches = [self._reach(site, shift) for site, (shift, _) in self._sites.items()]
        reaches += [(centre, centre)] if centre in parts else []
        lows, highs = [low for low, _ in reaches], [high for _, high in reaches]
        least, most = self._extreme("min", lows), self._extreme("max", highs)
        growing = (loop for loop, low, high in zip(self._chain, least, most, strict=True) if low != high)
        if not all(map(loops.may_grow, growing)):
            return None
        at_edges = (forms.branch(self._within([shift], [shift], least, most), code) for shift, code in parts.items())
        is_inside = self._within(lows, highs, least, most)
        body = forms.branch(is_inside, self._summing(parts.values()), self._summing(at_edges))
        return *self._host_code, *loops.around(map(_grown, self._chain, least, most), body)

    def _reach(self, site: n.Stmt, shift: Shift) -> tuple[Shift, Shift]:
        """How far the ends of each loop must move for an addition. A guard that spares some iterations lessens that."""
        least, most = [], []
        for counter, distance in zip(self._meetings.contexts[site], shift, strict=False):
            first, last = counter.lowest[-1], counter.highest[-1]
            least.append(distance.plus(max(_gap(bound, first) for bound in counter.lowest)))
            most.append(distance.plus(min(_gap(bound, last) for bound in counter.highest)))
        return tuple(least), tuple(most)

    def _extreme(self, choose: str, reaches: Iterable[Shift]) -> Shift:
        """For each loop, the `min` or the `max` of some distances. The host works out one that depends on sizes."""
        result = []
        for distances in zip(*reaches, strict=True):
            first, *others = shifts.extremes(choose, distances)
            if others:
                value = build.extreme(choose, *(each.added_to(build.ZERO) for each in (first, *others)))
                declaration, _ = forms.constant(f"{choose}_shift", value)
                self._host_code.append(declaration)
                first = Distance(0, frozenset({(self._algebra.term(declaration.symbol), 1)}))
            result.append(first)
        return tuple(result)

    def _part(self, shift: Shift) -> n.Body:
        """The slice for the additions with one shift. With no shift, it also has those that are not gathered."""

        def visit(statement: n.Stmt) -> n.Body:
            if not (statement in self._sites and (store := forms.as_store(statement))):
                return (statement,)
            own, total = self._sites[statement]
            flag = build.assign(build.variable(self._flags[total]), build.ONE)
            return (build.assign(build.variable(total), store.source, store.op), flag) if own == shift else ()

        body, is_shifted = walk.map_statements(self._body, visit), any(each != Distance() for each in shift)
        results = {*self._flags, *self._flags.values()} if is_shifted else forms.written_by(*body) - self._own
        body = without_unused_variables(
            sliced(self._facts, body, {symbol: effects.whole(symbol) for symbol in results})
        )
        return forms.with_own_symbols(tuple([self._moved(statement, shift) for statement in body]))

    def _within(self, lows: list[Shift], highs: list[Shift], least: Shift, most: Shift) -> n.Expr:
        """Whether the iterators are within their loops, with the starts moved by any of `lows` and the ends by `highs`.

        The loops themselves have moved by `least` and `most`, so those need no test.
        """
        tests = []
        for at, loop in enumerate(self._chain):
            iterator = build.variable(loops.iterator_of(loop))
            for low in shifts.extremes("max", (each[at] for each in lows)):
                if low != least[at]:
                    tests.append(build.binary(">=", iterator, self._bound(loops.header(loop).start, low)))
            for high in shifts.extremes("min", (each[at] for each in highs)):
                if high != most[at]:
                    tests.append(build.binary("<", iterator, self._bound(loops.last_value(loop), high.plus(1))))
        return build.all_of(*tests)

    def _bound(self, end: n.Expr, distance: Distance) -> n.Expr:
        """Sizes cancel here, so that `nx - nx` is not printed."""
        form = self._algebra.of(moved := distance.added_to(end))
        return form.expression(INT) if distance.sizes and moved.type is INT and not form.wraps else moved

    def _summing(self, parts: Iterable[n.Body]) -> n.Body:
        """Some parts, between the start of the sums and their addition to memory."""
        code = [statement for part in parts for statement in part]
        sure = forms.written_by(*(statement for statement in code if forms.as_store(statement)))
        last: n.Body = ()
        for total, element in self._elements.items():
            exists = build.ONE if total in sure else build.variable(self._flags[total])
            last += forms.branch(exists, (build.assign(walk.copy(element), build.variable(total), "+"),))
        return *(n.Declare(each.span, each, build.ZERO) for each in (*self._flags, *self._flags.values())), *code, *last


def _gap(bound: Linear, end: Linear) -> int:
    """How far a guard's bound is beyond an end of its loop. It is zero if that is not known."""
    difference = bound.plus(end, -1)
    return 0 if difference.wraps else difference.value or 0


def _by_element(additions: list[_Addition]) -> list[list[_Addition]]:
    """The additions in groups, whose elements differ only by their shifts."""
    groups: dict[Hashable, list[_Addition]] = {}
    for each in additions:
        groups.setdefault(each.rest.key, []).append(each)
    return list(groups.values())


def _reaches_back(additions: list[_Addition]) -> bool:
    """Tells `u[p - nx]`, which is a neighbour, from `u[p + count]`, which is most often another field."""
    return any(coefficient < 0 for each in additions for coefficient in each.rest.terms.values())


def _grown(loop: n.Loop, least: Distance, most: Distance) -> n.Loop:
    start = n.Declare(loop.span, loops.iterator_of(loop), least.added_to(loops.header(loop).start))
    test = build.binary("<", build.variable(start.symbol), most.plus(1).added_to(loops.last_value(loop)))
    return replace(loop, init=(start,), condition=test)
