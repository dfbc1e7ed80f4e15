"""Code that all the positions of a block run together, between the `@inner` loops that a nest already has."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import cached_property
from itertools import groupby

from okl_py.analysis.linear import Algebra
from okl_py.derive import forms, loops
from okl_py.shapes import PORTABLE_BLOCK_THREADS
from okl_py.tree import build, ranges, walk
from okl_py.tree import loops as parallel_loops
from okl_py.tree import nodes as n
from okl_py.tree.types import Type

_WARP = 32


class Block:
    """The block of one nest. New loops stay within its size, as far as that is constant."""

    def __init__(self, nest: n.Loop, algebra: Algebra) -> None:
        self._nest = nest
        counts = [
            (loops.axis_of(loop), loops.positions_of(loop, algebra)) for loop in loops.loops_in([nest], loops.is_inner)
        ]
        capped = _by_axis((axis, _capped(count)) for axis, count in counts)
        most = math.prod(max(int(count.value or 1) for count in each) for each in capped.values())
        self._counts = capped if most <= _declared_bound(nest) else _by_axis(counts)

    @cached_property
    def sizes(self) -> dict[int, int]:
        """A constant number of positions for each axis."""
        found = {axis: max(int(count.value or 0) for count in counts) for axis, counts in sorted(self._counts.items())}
        may_grow = list(found) == [0] and not parallel_loops.attribute(self._nest, "max_inner_dims")
        return {axis: size or (_WARP if may_grow else 1) for axis, size in found.items()}

    @property
    def positions(self) -> int:
        return math.prod(self.sizes.values())

    def at_every_position(self, body: n.Body, axes: Collection[int]) -> n.Body:
        """Runs code at each position that any loop of the nest has, along some axes."""
        outer = {loops.iterator_of(loop) for loop in loops.loops_in([self._nest], loops.is_outer)}
        inside = walk.declared_in(self._nest.body) - outer
        for axis in sorted(axes):
            counts = self._counts[axis]
            varying = [count for count in counts if count.value is None]
            for count in varying:
                if not inside.isdisjoint(walk.symbols_in(count)):
                    reason = "all @exclusive data must be reached, but this size of a loop changes within the block"
                    forms.refuse(reason, next(iter(inside & walk.symbols_in(count).keys())).span)
            fixed = [build.literal(self.sizes[axis])] if len(varying) < len(counts) else []
            count = build.extreme("max", *fixed, *dict.fromkeys(varying))
            body = (loops.inner_loop(loops.new_counter("xyz"[axis])[0], count, axis, body),)
        return body

    def share_of(self, type: Type) -> int:
        """How many elements of an array each position takes."""
        return -(-math.prod(forms.shape_of(type)) // self.positions)

    def for_each_element(self, variables: list[n.Symbol], action: Callable[[n.Expr, n.Expr], n.Body]) -> n.Body:
        """Deals out the elements of `@shared` variables. `action` gets one, and its number in the position's share."""
        counters = {axis: loops.new_counter("xyz"[axis]) for axis in self.sizes}
        number: n.Expr = build.ZERO
        for axis in reversed(self.sizes):
            if self.sizes[axis] > 1:
                number = build.add(counters[axis][1], build.multiply(build.literal(self.sizes[axis]), number))
        declaration, position = build.named("position", number)
        body = (*declaration, *(each for symbol in variables for each in self._share(symbol, position, action)))
        for axis, size in self.sizes.items():
            body = (loops.inner_loop(counters[axis][0], build.literal(size), axis, body),)
        return body

    def _share(self, symbol: n.Symbol, position: n.Expr, action: Callable[[n.Expr, n.Expr], n.Body]) -> n.Body:
        shape, share = forms.shape_of(symbol.type), self.share_of(symbol.type)
        counter, turn = loops.new_counter("turn")
        turn = turn if share > 1 else build.ZERO
        declaration, at = build.named("at", build.add(position, build.multiply(build.literal(self.positions), turn)))
        element = build.variable(symbol)
        for axis, length in enumerate(shape):
            stride = math.prod(shape[axis + 1 :])
            subscript = at if stride == 1 else build.binary("/", at, build.literal(stride))
            subscript = (
                build.binary("%", subscript, build.literal(length)) if math.prod(shape[:axis]) > 1 else subscript
            )
            element = build.index(element, subscript if length > 1 else build.ZERO)
        is_exact = math.prod(shape) % self.positions == 0
        guard = build.ONE if is_exact else build.binary("<", at, build.literal(math.prod(shape)))
        body = (*declaration, *forms.branch(guard, action(element, turn)))
        return (build.counted(counter, build.literal(share), body),) if share > 1 else body


def _by_axis(counts: Iterable[tuple[int, n.Expr]]) -> dict[int, list[n.Expr]]:
    found: dict[int, list[n.Expr]] = {}
    for axis, count in counts:
        found.setdefault(axis, []).append(count)
    return found


def _capped(count: n.Expr) -> n.Expr:
    """The block of a loop up to `min(count[b], 64)` has 64 positions."""
    cap = ranges.of(count)[1]
    return build.literal(cap) if 0 < cap <= PORTABLE_BLOCK_THREADS else count


def _declared_bound(nest: n.Loop) -> float:
    bound = parallel_loops.attribute(nest, "max_inner_dims")
    return math.prod(each.value or 1 for each in bound.arguments if isinstance(each, n.Expr)) if bound else math.inf


def with_shared_data_cleared(body: n.Body) -> n.Body:
    """Gives the zeros that `@shared` variables are declared with to an `@inner` loop, as OKL wants."""

    def starts_as_zeros(statement: n.Stmt) -> bool:
        return (
            isinstance(statement, n.Declare) and statement.symbol.storage is n.Storage.SHARED and bool(statement.init)
        )

    def clear(element: n.Expr, _: n.Expr) -> n.Body:
        return forms.for_each_number(element.type, lambda part: (build.assign(part(element), build.ZERO),))

    def visit(statements: n.Body, block: Block) -> n.Body:
        result: list[n.Stmt] = []
        for are_zeros, run in groupby(statements, starts_as_zeros):
            if are_zeros:
                declarations = [replace(each, init=None) for each in run if isinstance(each, n.Declare)]
                result += (*declarations, *block.for_each_element([each.symbol for each in declarations], clear))
            else:
                result += (walk.map_bodies(each, lambda inner: visit(inner, block)) for each in run)
        return tuple(result)

    algebra = loops.algebra_of(body)
    return loops.map_nests(body, lambda nest: visit((nest,), Block(nest, algebra)))
