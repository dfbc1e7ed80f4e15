"""Under the property `reassociate`, puts the sums of a loop that only adds products in the order of the tensor cores.

    for (int j = 0; j < 35; ++j) r += A[j] * x[j] + B[j] * y[j];

becomes

    double part = 0;
    for (int j = 0; j < 35; ++j) part += A[j] * x[j];
    for (int j = 0; j < 35; ++j) part += B[j] * y[j];
    r += part;

Each product of an accumulator gets a loop of its own, which fusing then makes a chain of multiply-adds. An accumulator
that is not known to be zero gets a part that is, so that the tensor cores need not wait for its value.

It is legal since the loop writes nothing but its own variables and its accumulators, and reads no accumulator but to
add to it. So only the order of the additions changes, which the property permits. The pass asks nothing of the target,
and so threads, tensor cores and CPUs all add in this one order.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from okl_py.analysis.contexts import ConstantLoop, Point, constant_loop
from okl_py.analysis.facts import Facts
from okl_py.analysis.origins import Origins, has_effect
from okl_py.analysis.timeline import Timeline
from okl_py.passes.compilation import Site
from okl_py.passes.grouping.copies import array_of_copies, one_copy
from okl_py.passes.rounding.fuse import may_fuse, product_in
from okl_py.plan import Variant
from okl_py.tree import build, places, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import DOUBLE, INT

_MOST_PARTS = 64
"""The most elements of one accumulator that get parts, each of which takes registers."""
_MOST_LOOPS = 16
"""The most products of one accumulator that get a loop each."""
_ANY_BLOCK = (INT.most,) * 3


class _OtherWork(Exception):
    """Raised for a loop that does more than add products."""


class _Term(NamedTuple):
    """One product that an update adds to its accumulator."""

    product: n.Expr
    """A multiplication, or the source's own call of `fma`, whose last argument is the accumulator."""
    is_subtracted: bool


class _Update(NamedTuple):
    accumulator: n.Expr
    terms: dict[int, _Term]
    """The terms by the number of the copy of the loop that is to add them."""
    loops: tuple[n.Loop, ...]
    """The loops around the update that its accumulator's subscripts depend on."""


def reassociate(site: Site) -> Variant:
    if not (site.options.reassociate and may_fuse(site)):
        return site.variant
    starts = _Starts(site.facts)

    def visit(body: n.Body, is_in_inner_loop: bool) -> n.Body:
        def reordered(statement: n.Stmt) -> n.Body:
            if is_in_inner_loop and isinstance(statement, n.Loop):
                try:
                    return _Sums(site.facts, statement).reordered(starts)
                except _OtherWork:
                    pass
            enters = isinstance(statement, n.ParallelLoop) and statement.level is n.Level.INNER
            return (walk.map_bodies(statement, lambda inner: visit(inner, is_in_inner_loop or enters)),)

        return walk.flat_map(body, reordered)

    return site.with_body(*visit(site.variant.body, False))


class _Sums:
    """A loop, with any loops inside it, that does nothing but add products to variables."""

    def __init__(self, facts: Facts, whole: n.Loop) -> None:
        self._facts, self._whole, self._own = facts, whole, walk.declared_in([whole])
        self._updates: dict[n.Stmt, _Update] = {}
        self._products: Counter[object] = Counter()
        """How many products each accumulator has so far, by its spelling."""
        self._operands: list[n.Expr] = []
        self._read((whole,), ())
        variables = (places.of(update.accumulator).variable for update in self._updates.values())
        written = set(map(facts.frame.cell, filter(None, variables)))
        read = (access.cell for operand in self._operands for access in facts.frame.accesses(operand))
        if not self._updates or any(any(map(cell.may_alias, written)) for cell in read):
            raise _OtherWork
        if any(map(has_effect, walk.walk(*self._operands))) or max(self._products.values()) > _MOST_LOOPS:
            raise _OtherWork
        if any(isinstance(part, n.Expr) and "volatile" in build.qualifiers_of(part) for part in walk.walk(whole)):
            raise _OtherWork

    def _read(self, body: n.Body, around: tuple[n.Loop, ...]) -> None:
        for statement in body:
            match statement:
                case n.Loop() if header := self._facts.definitions.counted.get(statement):
                    self._operands += header.start, header.bound
                    if header.counter not in self._own:
                        raise _OtherWork
                    self._read(statement.body, (*around, statement))
                case n.Block():
                    self._read(statement.body, around)
                case n.Declare():
                    self._operands += filter(None, [statement.init])
                case n.Evaluate(expr=n.Assign(target=target) as assignment):
                    if (symbol := places.of(target).variable) not in self._own:
                        self._updates[statement] = self._update(assignment, around)
                    elif assignment.op or symbol in walk.symbols_in(assignment.source):
                        raise _OtherWork  # It has a sum of its own, which each copy would repeat.
                    else:
                        self._operands += target, assignment.source
                case _:
                    raise _OtherWork

    def _update(self, assignment: n.Assign, around: tuple[n.Loop, ...]) -> _Update:
        target, place = assignment.target, places.of(assignment.target)
        if not place.variable or place.variable.storage is n.Storage.SHARED or target.type is not DOUBLE or place.union:
            raise _OtherWork
        mentioned, counted = walk.symbols_in(*place.subscripts), self._facts.definitions.counted
        loops = tuple(loop for loop in around if counted[loop].counter in mentioned)
        if loops == around or mentioned.keys() & self._own - {counted[loop].counter for loop in loops}:
            raise _OtherWork  # No loop is sure to keep adding to one place.
        terms, key = _terms_of(assignment), updates.spelling(target)
        self._operands += *place.subscripts, *(factor for term in terms for factor in walk.children(term.product)[:2])
        first = self._products[key]
        self._products[key] += len(terms)
        return _Update(target, dict(enumerate(terms, first)), loops)

    def reordered(self, starts: _Starts) -> n.Body:
        before, after, parts = list[n.Stmt](), list[n.Stmt](), dict[object, n.Expr]()
        for update in {updates.spelling(each.accumulator): each for each in self._updates.values()}.values():
            if (counters := self._counters(update)) is None or starts.is_zero(self._whole, update, counters):
                continue
            symbol = array_of_copies(n.Symbol("part", DOUBLE), [each.bounds[1] + 1 for each in counters])
            part = one_copy(symbol, [build.variable(each.counter) for each in counters])
            parts[updates.spelling(update.accumulator)] = part
            before.append(n.Declare(self._whole.span, symbol, build.zero(symbol.type, self._whole.span)))
            addition = build.assign(walk.copy(update.accumulator), part, "+")
            for loop in reversed(update.loops):
                addition = walk.with_body(loop, (addition,))
            after.append(_with_new_variables(addition))
        if (count := max(self._products.values())) == 1 and not parts:
            return (self._whole,)
        return *before, *(self._copy(number, parts) for number in range(count)), *after

    def _counters(self, update: _Update) -> list[ConstantLoop] | None:
        """The counters that choose the element of an accumulator, or None if its elements cannot have parts."""
        counters = [loop for loop in map(constant_loop, update.loops) if loop and loop.values and loop.bounds[0] >= 0]
        if len(counters) < len(update.loops) or math.prod(each.bounds[1] + 1 for each in counters) > _MOST_PARTS:
            return None
        # A part is added even if the loop has no trips, and a subscript from outside the loop may then be anything.
        subscripts = walk.symbols_in(*places.of(update.accumulator).subscripts)
        is_fixed = all(symbol in self._own or symbol.is_constant for symbol in subscripts)
        loops = (each for each in walk.statements([self._whole]) if isinstance(each, n.Loop))
        return counters if is_fixed or all(self._facts.definitions.counted[each].values for each in loops) else None

    def _copy(self, number: int, parts: dict[object, n.Expr]) -> n.Stmt:
        """The loop with one term of each accumulator, and with only the variables that those need."""

        def kept(statement: n.Stmt) -> n.Body:
            if not (update := self._updates.get(statement)):
                inside = walk.map_bodies(statement, lambda body: walk.flat_map(body, kept))
                return () if isinstance(inside, n.Loop | n.Block) and not inside.body else (inside,)
            place = parts.get(updates.spelling(update.accumulator), update.accumulator)
            return (_adding(statement, place, update.terms[number]),) if number in update.terms else ()

        (loop,) = kept(self._whole)
        return _with_new_variables(_without_unused_variables(loop))


class _Starts:
    """Says which accumulators are zero before their loop, as the step for the tensor cores will find too."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    @cached_property
    def _timeline(self) -> Timeline:
        return Timeline(self._facts, _ANY_BLOCK, lambda loop: False)

    @cached_property
    def _points(self) -> dict[n.Stmt, Point]:
        return {point.statement: point for point in self._timeline.points}

    def is_zero(self, loop: n.Loop, update: _Update, counters: list[ConstantLoop]) -> bool:
        origins = Origins(self._timeline, self._facts.conditions(at_once=True), self._points[loop])
        for numbers in itertools.product(*(each.values for each in counters)):
            at = {each.counter: build.literal(number) for each, number in zip(counters, numbers, strict=True)}
            if not origins.is_zero(walk.rewrite(update.accumulator, walk.substituting(at))):
                return False
        return True


def _terms_of(assignment: n.Assign) -> list[_Term]:
    """The terms of `r += ...`, `r -= ...`, `r = r + ...` or `r = fma(a, x, r)`."""
    target, source = assignment.target, assignment.source
    if isinstance(source, n.Builtin) and source.name == "fma" and not assignment.op:
        if source.type is DOUBLE and updates.same(source.arguments[2], target):
            return [_Term(source, False)]
        raise _OtherWork
    operands = _operands(source, assignment.op == "-")
    if not assignment.op:
        itself = next((each for each in operands if not each[1] and updates.same(each[0], target)), None)
        operands = [each for each in operands if itself and each is not itself]
    if assignment.op not in ("", "+", "-") or not operands:
        raise _OtherWork
    terms = []
    for operand, is_subtracted in operands:
        if not (found := product_in(operand, DOUBLE)):
            raise _OtherWork
        terms.append(_Term(found[0], found[1] != is_subtracted))
    return terms


def _operands(expr: n.Expr, is_subtracted: bool) -> list[tuple[n.Expr, bool]]:
    """The operands of a sum from left to right, each with whether it is subtracted."""
    found, pending = [], [(expr, is_subtracted)]
    while pending:
        expr, is_subtracted = pending.pop()
        if isinstance(expr, n.Binary) and expr.op in ("+", "-") and expr.type is DOUBLE:
            pending += (expr.right, is_subtracted != (expr.op == "-")), (expr.left, is_subtracted)
        elif isinstance(expr, n.Unary) and expr.op == "-" and expr.type is DOUBLE:
            pending.append((expr.operand, not is_subtracted))
        else:
            found.append((expr, is_subtracted))
    return found


def _adding(update: n.Stmt, place: n.Expr, term: _Term) -> n.Stmt:
    """The statement that adds one term of an update to a place."""
    op, source = "-" if term.is_subtracted else "+", term.product
    if isinstance(source, n.Builtin):
        op, source = "", replace(source, arguments=(*source.arguments[:2], place))
    return n.Evaluate(update.span, n.Assign(update.span, DOUBLE, None, op, place, source))


def _without_unused_variables(loop: n.Stmt) -> n.Stmt:
    """A loop without the declarations that nothing in it mentions."""
    used = walk.symbols_in(loop)
    (rest,) = walk.map_statements((loop,), lambda s: () if isinstance(s, n.Declare) and s.symbol not in used else (s,))
    return loop if rest is loop else _without_unused_variables(rest)


def _with_new_variables(statement: n.Stmt) -> n.Stmt:
    """A copy of a statement, which shares neither its nodes nor the variables that it declares with the original."""
    symbols = {symbol: replace(symbol) for symbol in walk.declared_in([statement])}

    def renamed(node: n.Node) -> n.Node | None:
        if isinstance(node, n.Variable):
            return build.variable(symbols.get(node.symbol, node.symbol), node.span)
        if isinstance(node, n.Declare):
            return replace(node, symbol=symbols[node.symbol], init=node.init and walk.rewrite(node.init, renamed))
        return None

    return walk.rewrite(statement, renamed)
