"""Gives an element-wise nest a variant in which each thread takes consecutive iterations, with wide accesses.

    for (i = 0; i < n; ++i; @tile(256, @outer, @inner)) y[i] += x[i];

becomes, for `float`, a nest with the same block and a quarter of the tiles, in which each thread runs

    if (first + 4 <= n) {
      float_x4 y_pack = *(float_x4 *) (y + first), x_pack = *(const float_x4 *) (x + first);
      for (part = 0; part < 4; ++part) y_pack.part[part] += x_pack.part[part];
      *(float_x4 *) (y + first) = y_pack;
    } else
      for (part = 0; part < 4; ++part) if (first + part < n) y[first + part] += x[first + part];

Iterations are independent, so one thread may take several. Moving its loads first and its stores last is legal if no
store reaches an element that the thread loads through another pointer, and a wide access needs an aligned address.
The host tests both on the real pointers, and otherwise launches the nest as written.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from okl_py.analysis.elementwise import Choice, Elementwise, UnitStrideArray, Version, versions
from okl_py.analysis.linear import Linear
from okl_py.diagnostics import Declined
from okl_py.frontend.semantics.attributes import integers
from okl_py.machine.architecture import WIDEST_ACCESS_BYTES
from okl_py.passes.compilation import Site
from okl_py.passes.grouping.flat_loops import MOST_LIGHT_INSTRUCTIONS, flat_loop, in_range, instructions
from okl_py.passes.grouping.groups import Group, count_of_groups, whole_or_one_by_one
from okl_py.passes.steps.step import Step
from okl_py.plan import Remark, Variant
from okl_py.tree import build, loops, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import (
    BOOL,
    CONST,
    INT,
    LONG,
    PLAIN,
    ULONG,
    Array,
    Compound,
    Field,
    Pointer,
    Record,
    Scalar,
    Type,
)

_MOST_ELEMENTS = 2**48
"""The size in bytes of so many elements still fits a `long`."""
_FEWEST_BLOCKS = 128
"""A smaller launch cannot fill a GPU, so it is better off with more threads than with wider ones."""


class Vectorize(Step[int]):
    """The setting is the number of iterations that a thread takes."""

    name = "vectorize"
    adds_variant = True

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        attribute = loops.attribute(site.loop, "vectorize")
        self.wanted = integers(attribute, 0)[0] if attribute else site.options.vectorize

    @cached_property
    def _shape(self) -> Elementwise:
        return flat_loop(self.site)

    def candidates(self) -> Sequence[int]:
        self.require_threads()
        if self.wanted == 1:
            raise Declined("it is turned off")
        if self.site.plan.ordered_groups:
            raise Declined("it reduces, in an order that must not depend on how its arrays are aligned")
        if self.site.plan.grid_totals and not self.wanted:
            raise Declined("its reduction gives each thread several loads at a time already; @vectorize(n) forces it")
        all_versions = versions(self._shape.tree)
        sizes = [array.element.size for version in all_versions for array in version.arrays if array.written]
        if not sizes and not (self.site.plan.grid_totals and any(version.certain for version in all_versions)):
            raise Declined("it writes no array one element an iteration")
        if not self.wanted and any(version.gathers for version in all_versions):
            raise Declined("it gathers through an index, which gains nothing from it; @vectorize(n) forces it")
        if not self.wanted and max(instructions(version.body) for version in all_versions) > MOST_LIGHT_INSTRUCTIONS:
            raise Declined("its body is heavy, so registers matter more; @vectorize(n) forces it")
        sizes += [array.element.size for version in all_versions for array in version.certain]
        if max(sizes) == WIDEST_ACCESS_BYTES and not self.wanted:
            return [1]  # One element fills an access, once it is known to be aligned.
        widest = min(WIDEST_ACCESS_BYTES // max(sizes), self.wanted or WIDEST_ACCESS_BYTES)
        return [width for width in (2, 4, 8, 16) if width <= max(widest, 2)]

    def cost(self, setting: int) -> float:
        """The accesses to one array that an iteration takes."""
        return 1 / setting

    def check(self, setting: int) -> None:
        """`Elementwise` has shown that iterations can be merged, provided that they are of one tile."""
        if self._shape.block % setting:
            raise Declined(f"its block of {self._shape.block} is odd")

    def rewrite(self, setting: int) -> tuple[Variant, Remark]:
        plan, builder = self.site.plan, _WideNest(self.site, self._shape, setting)
        fewest = 1 if self.wanted else _FEWEST_BLOCKS * setting
        worthwhile = build.ONE if self.wanted else build.binary(">=", plan.tiles[0], build.literal(fewest))
        if worthwhile.value == 0:
            raise Declined(f"it has fewer than {fewest} tiles; @vectorize(n) forces it")
        if (safe := builder.condition()).value == 0:
            raise Declined("an offset or a bound may wrap around")
        nest = builder.nest()
        setup, groups = build.named("groups", count_of_groups(plan.tiles[0], setting))
        plan = replace(
            plan, setup=(*plan.setup, *setup), tiles=(groups, *plan.tiles[1:]), filling=frozenset({nest.iterator})
        )
        names = ", ".join(dict.fromkeys(f"'{array.pointer.name}'" for array in builder.widened))
        share = f"{setting} iterations" if setting > 1 else "1 iteration"
        about = f"each thread takes {share}, with wide accesses to {names}, if those are aligned and apart"
        if fewest > 1:
            about += f", in a launch of {fewest} tiles or more"
        variant = Variant(f"{self.site.variant.symbol}_vector", plan, (nest,), about, build.all_of(worthwhile, safe))
        return variant, Remark(self.name, True, about)


class _WideNest:
    """Builds the nest in which a thread takes `width` iterations, and the host's condition for launching it."""

    def __init__(self, site: Site, shape: Elementwise, width: int) -> None:
        self._site, self._nest, self._span = site, site.loop, site.loop.span
        self._shape, self._block, self._width = shape, shape.block, width
        self._wide_types: dict[Type, Record] = {}
        everywhere = [(version, array) for version in versions(shape.tree) for array in version.arrays]
        written = [array for _, array in everywhere if array.written]
        anchor = (written or [array for version, array in everywhere if array in version.certain])[0].offset
        self.widened = {
            array: None
            for version, array in everywhere
            # A neighbour such as x[i + 1] can never be aligned together with x[i], so it stays scalar.
            if array.written or (array in version.certain and not self._is_neighbour(array, version, anchor))
        }
        """The arrays that get wide accesses, as a set that keeps their order."""

    def _is_neighbour(self, array: UnitStrideArray, version: Version, anchor: Linear) -> bool:
        several = version.arrays_per_pointer[array.pointer] > 1
        shift = array.offset.plus(anchor, -1).value
        return several and (shift is None or shift % self._width != 0)

    def nest(self) -> n.ParallelLoop:
        nest, shape, span = self._nest, self._shape, self._span
        width, threads_of_a_tile = build.literal(self._width), build.literal(self._block // self._width)
        groups = count_of_groups(nest.count, self._width)
        outer = loops.over(n.Level.OUTER, 0, "group", groups, (), span)
        inner = loops.over(n.Level.INNER, 0, "thread", build.literal(self._block), (), span)
        group, thread = build.variable(outer.iterator), build.variable(inner.iterator)
        type = loops.position_type(build.product(groups, width))
        define_tile, tile = build.define(
            "tile",
            build.add(
                build.multiply(build.converted(group, type), width), build.binary("/", thread, threads_of_a_tile)
            ),
        )
        define_lane, self._lane = build.define(
            "lane", build.multiply(build.binary("%", thread, threads_of_a_tile), width)
        )
        before = build.add(build.product(group, build.literal(self._block)), thread)
        define_first, self._first = build.define("first", build.multiply(before, width))

        own = Group(self._first, self._width)
        guards = in_range(shape, own.first, own.end)
        work = whole_or_one_by_one(self._site, [own], guards, self._wide(shape.tree), lambda at: self._one(at[0]))
        start = (loops.declare_iterator(nest, tile), *shape.prelude)
        body = (
            define_tile,
            define_lane,
            define_first,
            *build.when(build.binary("<", tile, nest.count), (*start, *work), span),
        )
        return replace(outer, body=(replace(inner, body=body),))

    def _one(self, part: n.Expr) -> n.Body:
        """One of the thread's iterations, as the source has it."""
        inner, position = self._shape.inner, build.add(self._lane, part)
        body: n.Body = (loops.declare_iterator(inner, position), *inner.body)
        if inner.limit is not None:
            body = build.when(build.binary("<", position, inner.limit), body, self._span)
        return body

    def _wide(self, tree: Choice | Version) -> n.Body:
        """All of the thread's iterations: the wide loads, then the arithmetic, then the wide stores."""
        if isinstance(tree, Choice):
            return (n.If(self._span, tree.condition, self._wide(tree.then), self._wide(tree.otherwise)),)
        counter = n.Symbol("part", INT)
        loads, stores = [], []
        lanes: dict[n.Node, n.Expr] = {}
        for array in (array for array in tree.arrays if array in self.widened):
            pack = self._wide_type(array.element)
            symbol = n.Symbol(f"{array.pointer.name}_pack", pack, PLAIN if array.written else CONST)
            pointer = build.cast(self._address(array, self._first), Pointer(pack, symbol.qualifiers))
            loads.append(n.Declare(self._span, symbol, build.dereference(pointer) if array.read else None))
            if array.written:
                stores.append(build.assign(build.dereference(pointer), build.variable(symbol)))
            lane = build.index(build.member(build.variable(symbol), pack.fields[0]), build.variable(counter))
            lanes |= dict.fromkeys(array.uses, lane)
        iterator = loops.declare_iterator(self._shape.inner, build.add(self._lane, build.variable(counter)))
        body = _without_unused((iterator, *walk.rewrite_body(tree.body, walk.replacing(lanes))))
        return (*loads, build.counted(counter, build.literal(self._width), body, self._span, "unroll"), *stores)

    def _wide_type(self, element: Scalar | Compound) -> Record:
        """An aligned struct of `width` elements, which the backend moves with one instruction."""
        if element not in self._wide_types:
            name = element.name.replace("unsigned ", "u")
            self._wide_types[element] = Record(f"{name}_x{self._width}")
            self._wide_types[element].define([Field("part", Array(element, self._width))], element.size * self._width)
        return self._wide_types[element]

    def _address(self, array: UnitStrideArray, at: n.Expr | None = None) -> n.Expr:
        """The address of an array's element in the iteration `at`. Without that, the host's address of the first."""
        offset = build.add(at, array.offset.expression()) if at else _evaluable(array.offset)
        pointer = build.variable(array.pointer)
        return pointer if offset.value == 0 else build.binary("+", pointer, offset)

    def condition(self) -> n.Expr:
        """What the host must find true of the pointers."""
        tests: dict[object, n.Expr] = {key: _fits_an_int(form) for key, form in self._shape.modular.items()}
        count = self._most_iterations()
        for array in self.widened:
            size = build.literal(array.element.size * self._width)
            tests[array.pointer, array.offset.key] = build.builtin("aligned", BOOL, self._address(array), size)
        for version in versions(self._shape.tree):
            written = [array for array in version.arrays if array.written]
            for a, b in ((a, b) for a in written for b in version.arrays if a is not b):
                if a.pointer.restrict and b.pointer.restrict and version.loads_first and not b.written:
                    continue
                first, second = (self._address(array) for array in (a, b))
                sizes = [build.product(count, build.literal(array.element.size, LONG)) for array in (a, b)]
                test = build.builtin("apart", BOOL, first, sizes[0], second, sizes[1])
                # An update in place is safe if each iteration reads all that it needs before it writes.
                in_place = version.loads_first and not b.written and a.element is b.element
                key = frozenset((array.pointer, array.offset.key) for array in (a, b)), in_place
                tests[key] = build.binary("||", test, build.binary("==", first, second)) if in_place else test
        return build.all_of(*tests.values())

    def _most_iterations(self) -> n.Expr:
        """A bound on the iterations that run, and so on the elements of each array that the nest touches."""
        shape, launched = self._shape, build.product(self._nest.count, build.literal(self._block))
        if not shape.ceilings:
            return launched
        ceiling = _evaluable(shape.ceilings[0])
        if shape.inner.limit is not None or ranges.within(ranges.of(ceiling), (-_MOST_ELEMENTS, _MOST_ELEMENTS)):
            return ceiling
        # A guard's bound may be anything, such as LONG_MAX, whose size in bytes would overflow.
        return build.extreme("max", build.extreme("min", ceiling, launched), build.ZERO)


def _evaluable(form: Linear) -> n.Expr:
    """A form as the host can always evaluate it: wrapping around where the source, if it got there, would overflow."""

    def visit(expr: n.Expr) -> n.Expr:
        expr = walk.map_children(expr, visit)
        if isinstance(expr, n.Unary) and expr.op == "-" and expr.value is None:
            return visit(build.binary("-", build.zero(expr.type, expr.span), expr.operand))
        if not (isinstance(expr, n.Binary) and expr.op in ("+", "-", "*") and expr.type in (INT, LONG)):
            return expr
        exact = ranges.combine(expr.op, ranges.of(expr.left), ranges.of(expr.right))
        if exact and ranges.within(exact, ranges.of_type(expr.type)):
            return expr
        left, right = (build.converted(side, ULONG) for side in (expr.left, expr.right))
        return build.cast(build.binary(expr.op, left, right), expr.type)

    return visit(form.expression())


def _fits_an_int(form: Linear) -> n.Expr:
    value, most = _evaluable(form), build.literal(INT.most)
    return build.all_of(build.binary(">=", value, build.unary("-", most)), build.binary("<=", value, most))


def _without_unused(body: n.Body) -> n.Body:
    """Drop the leading index computations that the wide accesses have made unnecessary."""
    match body:
        case (n.Declare(symbol=symbol, init=n.Expr() as init) as first, *others):
            rest = _without_unused(tuple(others))
            pure = all(isinstance(part, n.Variable | n.Literal | n.Binary | n.Cast) for part in walk.walk(init))
            return rest if pure and symbol not in walk.symbols_in(*rest) else (first, *rest)
    return body
