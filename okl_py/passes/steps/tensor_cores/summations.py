"""Reads a constant loop as chains of multiply-adds, `r = fma(a, x, r)`, for any number of accumulators."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from functools import cache
from typing import NamedTuple

from okl_py.analysis.addresses import AddressReader
from okl_py.analysis.contexts import ConstantLoop, constant_loop, in_parts
from okl_py.analysis.facts import Facts
from okl_py.analysis.origins import has_effect
from okl_py.diagnostics import Declined
from okl_py.tree import build, places, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, DOUBLE, INT, Scalar

_MOST_STATEMENTS = 2000
"""The limit for one trip, with the loops inside it unrolled."""
_MOST_NODES = 200
"""The limit for one value, with its locals written out."""
_LONGEST_COUNTER_SPAN = 2**30
"""The limit from the counter's first value to its last, so that an `int` can hold the difference."""


class NoSum(Declined):
    """Raised for a loop whose trips add to different places, such as a loop over the fields of a system."""


class SeveralProducts(Declined):
    """Raised for a loop whose products the tensor cores would add in another order."""

    def __init__(self) -> None:
        super().__init__("a trip adds several products to one sum, and only 'reassociate' gives each a loop of its own")


class Product(NamedTuple):
    """One term of a sum, `first * second`."""

    first: n.Expr
    second: n.Expr
    is_subtracted: bool


class Summation(NamedTuple):
    """Loops in which every accumulator takes its first product for each `trip` below `trips`, and then its next."""

    trip: n.Symbol
    trips: int
    sums: dict[n.Expr, list[Product]]
    """The products of each accumulator. No factor uses a variable that the loop declares or changes."""

    def followed_by(self, other: Summation) -> Summation | None:
        """One summation for two in a row, if the second has as many trips and goes on with the same accumulators."""
        own = {updates.spelling(place): place for place in self.sums}
        if other.trips != self.trips or not own.keys() >= set(map(updates.spelling, other.sums)):
            return None
        renamed, sums = walk.substituting({other.trip: build.variable(self.trip)}), dict(self.sums)
        for place, products in other.sums.items():
            place = own[updates.spelling(place)]
            more = [Product(walk.rewrite(a, renamed), walk.rewrite(b, renamed), sign) for a, b, sign in products]
            sums[place] = [*sums[place], *more]
        factors = [factor for products in sums.values() for each in products for factor in (each.first, each.second)]
        reads_a_sum = {places.of(place).variable for place in sums} & walk.symbols_in(*factors).keys()
        return None if reads_a_sum else self._replace(sums=sums)


def multiplies(loop: n.Loop) -> bool:
    """Whether a loop has a product of reals and adds to a real, and so is worth a closer look."""
    reals = [node for node in walk.walk(*loop.body) if isinstance(node, n.Expr) and node.type.is_float]
    return any(getattr(node, "op", None) == "*" or _is_fma(node) for node in reals) and any(map(_adds, reals))


def summation(facts: Facts, whole: n.Loop, summed: n.Loop) -> Summation:
    """Reads `whole` as a sum over the trips of `summed`, which is `whole` or lies in it. Other loops are unrolled."""
    if not (constant := constant_loop(summed)) or not constant.values:
        raise Declined("its number of trips is not constant")
    counter, values = constant
    if abs(values.stop - values.start) > _LONGEST_COUNTER_SPAN:
        raise Declined("its counter goes too far")
    if _unrolled_length((whole,), summed) > _MOST_STATEMENTS:
        raise Declined("one trip has too many statements")
    trip = n.Symbol(counter.name, INT, CONST, range=(0, len(values) - 1))
    value = build.add(build.literal(values.start), build.multiply(build.literal(values.step), build.variable(trip)))
    reader = _SumReader(facts, whole, summed, build.converted(value, counter.type))
    reader.read((whole,))
    changing = {trip, *(places.of(target).variable for target in reader.sums)}
    subscripts = [subscript for target in reader.sums for subscript in places.of(target).subscripts]
    read = {access.cell.symbol for subscript in subscripts for access in facts.frame.accesses(subscript)}
    if changing & {*read, *walk.symbols_in(*subscripts)}:
        raise NoSum("its trips add to different places")
    factors = [factor for products in reader.sums.values() for each in products for factor in (each.first, each.second)]
    if not (factors and all(reader.sums.values())) or (changing - {trip}) & walk.symbols_in(*factors).keys():
        raise Declined("it is not a sum of products")
    return Summation(trip, len(values), reader.sums)


class _SumReader:
    """Runs one trip symbolically, replacing each local by its value, and gathers the products in `sums`."""

    def __init__(self, facts: Facts, whole: n.Loop, summed: n.Loop, counter_value: n.Expr) -> None:
        self._facts, self._summed, self._counter_value = facts, summed, counter_value
        self._addresses = AddressReader(facts.algebra(), ())
        self._constant_loop = cache(constant_loop)
        self._own = walk.declared_in([whole])
        self._locals: dict[Hashable, n.Expr] = {}
        self._copies: dict[n.Symbol | None, set[Hashable]] = defaultdict(set)
        """For each variable, the locals whose values mention it."""
        self._targets: dict[Hashable, n.Expr] = {}
        self._starts: dict[n.Symbol, Hashable] = {}
        """For each variable with accumulators, the part of their offsets that is not constant."""
        self._added_in_this_run: set[n.Expr] = set()
        """The accumulators that have had a product since the summed loop last started."""
        self.sums: dict[n.Expr, list[Product]] = {}

    def read(self, body: n.Body) -> None:
        for statement in walk.flat_map(body, in_parts):
            match statement:
                case n.Declare():
                    pass
                case n.Block():
                    self.read(statement.body)
                case n.If() if (holds := self._value(statement.condition).value) is not None:
                    self.read(statement.body if holds else statement.otherwise)
                case n.Loop() if constant := self._constant_loop(statement):
                    self._loop(statement, constant)
                case n.Evaluate(expr=n.Assign() as assignment):
                    self._assignment(assignment)
                case _:
                    raise Declined(f"it does more than add products, at {statement.span.position}")

    def _loop(self, loop: n.Loop, constant: ConstantLoop) -> None:
        constants = (build.literal(value, constant.counter.type) for value in constant.values)
        if loop is self._summed:
            self._added_in_this_run.clear()
        for value in [self._counter_value] if loop is self._summed else constants:
            self._locals[constant.counter, ()] = value
            self.read(loop.body)

    def _assignment(self, assignment: n.Assign) -> None:
        target, source = assignment.target, self._value(assignment.source)
        if (symbol := places.of(target).variable) in self._own:
            if assignment.op or not isinstance(target.type, Scalar):
                raise Declined(f"it does more than add products, at {assignment.span.position}")
            self._locals[local := self._local(target)] = build.converted(source, target.type)
            for mentioned in walk.symbols_in(source):
                self._copies[mentioned].add(local)
            return
        if symbol is None or symbol.storage is n.Storage.SHARED or "volatile" in build.qualifiers_of(target):
            raise Declined(f"it writes to memory, at {assignment.span.position}")
        if target.type is not DOUBLE:
            raise Declined(f"'{symbol.name}' is not a double")
        target = self._accumulator(written := self._value(target))
        product, addend = _multiply_add(source, assignment.op)
        if isinstance(addend, n.Builtin) and _is_fma(addend):
            raise SeveralProducts
        if not updates.same(addend, written) and self._key(addend) != self._key(target):
            raise Declined(f"it sets '{symbol.name}' anew at each trip")
        if target in self._added_in_this_run:
            raise SeveralProducts
        self._added_in_this_run.add(target)
        self.sums[target].append(product)
        for outdated in self._copies.pop(symbol, ()):
            self._locals.pop(outdated, None)

    def _accumulator(self, target: n.Expr) -> n.Expr:
        """The one spelling of an accumulator. Two in one variable must lie a constant apart, or they might be one."""
        base, terms, _ = key = self._key(target)
        if base is None or places.of(target).union or self._starts.setdefault(base, terms) != terms:
            raise Declined("some of its accumulators may be one and the same")
        target = self._targets.setdefault(key, target)
        self.sums.setdefault(target, [])
        return target

    def _key(self, place: n.Expr) -> tuple[n.Symbol | None, Hashable, int]:
        """The variable of a place, and the terms and the constant of its offset."""
        address = self._addresses.of(place) if places.of(place).variable else None
        if address is None or address.offset.wraps:
            return None, None, 0
        return address.base, frozenset(address.offset.terms.items()), address.offset.constant

    def _local(self, place: n.Expr) -> Hashable:
        """A key for one element of a variable that the loop declares."""
        found = places.of(place)
        subscripts = tuple(self._value(subscript).value for subscript in found.subscripts)
        if None in subscripts or len(subscripts) != len(found.selectors):
            raise Declined(f"'{place.span.text}' is not a plain local")
        return found.variable, subscripts

    def _value(self, expr: n.Expr) -> n.Expr:
        """An expression with the loop's locals replaced by their values."""

        def known(node: n.Node) -> n.Node | None:
            if has_effect(node):
                raise Declined(f"it does more than add products, at {node.span.position}")
            if not isinstance(node, n.Expr) or places.of(node).variable not in self._own:
                return None
            if node.value is not None:
                return build.folded(node)
            if (key := self._local(node)) not in self._locals:
                raise Declined(f"'{node.span.text}' is not a plain local")
            return self._locals[key]

        value = walk.rewrite(expr, known)
        if any(at == _MOST_NODES for at, _ in enumerate(walk.walk(value))):
            raise Declined("a factor is too long")
        return value


def _unrolled_length(body: n.Body, summed: n.Loop) -> int:
    """An upper bound on the statements in one trip of `summed`, once the other loops are unrolled."""
    length = 0
    for statement in walk.flat_map(body, in_parts):
        if isinstance(statement, n.Loop):
            constant = None if statement is summed else constant_loop(statement)
            length += (len(constant.values) if constant else 1) * max(_unrolled_length(statement.body, summed), 1)
        else:
            length += _unrolled_length(walk.substatements(statement), summed)
        length += 1
    return length


def _adds(node: n.Node) -> bool:
    """Whether a node is an assignment that builds on the old value of its target."""
    if not isinstance(node, n.Assign):
        return False
    return node.op in ("+", "-") or places.of(node.target).variable in walk.symbols_in(node.source)


def _is_fma(node: n.Node) -> bool:
    return isinstance(node, n.Builtin) and node.name in ("fma", "multiply_add")


def _multiply_add(source: n.Expr, op: str) -> tuple[Product, n.Expr]:
    """The product and the addend of the fused multiply-add that an assignment with the operator `op` stores."""
    if op in ("+", "-") and isinstance(source, n.Builtin) and _is_fma(source):
        raise SeveralProducts if _is_product(source.arguments[2]) else Declined("it is not a sum of products")
    if _is_product(source) and source.type is not DOUBLE:
        raise Declined(f"'{source.span.text}' is not in double precision")
    if op or not (isinstance(source, n.Builtin) and _is_fma(source)):
        is_unfused = any(map(_is_product, (source, *walk.children(source))))
        raise Declined("its products are not fused with their sums" if is_unfused else "it is not a sum of products")
    *factors, addend = source.arguments
    is_subtracted = False
    for at, factor in enumerate(factors):
        while isinstance(factor, n.Unary) and factor.op == "-" and factor.type.is_float:
            factor, is_subtracted = factor.operand, not is_subtracted
        factors[at] = factor
    return Product(factors[0], factors[1], is_subtracted), addend


def _is_product(node: n.Node) -> bool:
    return _is_fma(node) or (isinstance(node, n.Binary) and node.op == "*")
