"""Gives an element-wise nest a variant in which each thread takes several consecutive iterations.

The variant keeps the block and has fewer tiles. A thread whose iterations are all in range moves
each stream with one wide access; any other runs them one by one, as the source does. The host
picks the variant only if the real pointers are aligned, and overlap in no way that would matter.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.elementwise import Choice, Elementwise, NotElementwise, Stream, Version, versions
from okl_py.analysis.facts import Facts
from okl_py.analysis.linear import Linear
from okl_py.frontend.semantics.attributes import integers
from okl_py.options import Options
from okl_py.passes.lower.split import Variant
from okl_py.plan import LaunchPlan
from okl_py.tree import build, loops, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, CONST, INT, LONG, PLAIN, Array, Field, Pointer, Record, Scalar

WIDEST_ACCESS = 16
FEWEST_BLOCKS = 128
"""A smaller launch cannot fill a GPU, so it is better off with more threads than with wider ones."""
HEAVY = 64
"""The cost of an iteration above which registers matter more than wide accesses."""
_CHEAP_FUNCTIONS = ("abs", "fabs", "fmin", "fmax", "min", "max", "fma", "copysign", "floor", "ceil", "trunc")
_FUNCTION_COST = 24


def vectorize(kernel: Facts, nest: n.ParallelLoop, plan: LaunchPlan, options: Options) -> tuple[Variant | None, str]:
    """The variant, if there is to be one, and a remark that says what was done or why not."""
    attribute = loops.attribute(nest, "vectorize")
    wanted = integers(attribute, 0)[0] if attribute else options.vectorize
    try:
        if wanted == 1:
            raise NotElementwise("it is turned off")
        if plan.block is None or plan.masked or any(loop.axis for loop in walk.parallel_loops([nest])):
            raise NotElementwise("it needs one axis, with a constant block that its @inner loop fills")
        shape = Elementwise(kernel, nest, plan.block[0])
        width = _width(shape, plan.block[0], wanted)
    except NotElementwise as reason:
        return None, f"no, because {reason}"
    builder, fewest = _Builder(nest, shape, plan.block[0], width), 1 if wanted else FEWEST_BLOCKS * width
    worthwhile = build.ONE if wanted else build.binary(">=", plan.tiles[0], build.literal(fewest))
    if worthwhile.value == 0:
        return None, f"no, because it has fewer than {fewest} tiles; @vectorize(n) insists"
    if (safe := builder.condition()).value == 0:
        return None, "no, because an offset or a bound may wrap around"
    fewer = replace(plan, tiles=(build.divide_up(plan.tiles[0], build.literal(width)), *plan.tiles[1:]))
    names = ", ".join(dict.fromkeys(f"'{stream.pointer.name}'" for stream in builder.packed))
    when = "aligned and apart" + f", in a launch of {fewest} tiles or more" * (fewest > 1)
    variant = Variant("vector", builder.nest(), fewer, build.all_of(worthwhile, safe))
    return variant, f"{width} iterations a thread, with wide accesses to {names}, if those are {when}"


def _width(shape: Elementwise, block: int, wanted: int) -> int:
    all_versions = versions(shape.tree)
    sizes = [stream.element.size for version in all_versions for stream in version.streams if stream.written]
    if not sizes:
        raise NotElementwise("it writes no array one element an iteration")
    if not wanted and any(version.gathers for version in all_versions):
        raise NotElementwise("it gathers, which wide threads would scatter further; @vectorize(n) insists")
    if not wanted and max(_cost(version.body) for version in all_versions) > HEAVY:
        raise NotElementwise("its body is heavy, so registers matter more; @vectorize(n) insists")
    sizes += [stream.element.size for version in all_versions for stream in version.certain]
    width = WIDEST_ACCESS // max(sizes)
    while width > (wanted or width) or block % width:
        width //= 2
    if width == 1:
        raise NotElementwise(f"its block of {block} is odd")
    return width


def _cost(body: n.Body) -> int:
    cost = 0
    for node in walk.walk_with_helpers(*body):
        if isinstance(node, n.Loop):
            return HEAVY + 1
        if isinstance(node, n.Builtin) and node.name not in _CHEAP_FUNCTIONS:
            cost += _FUNCTION_COST
        elif isinstance(node, n.Binary | n.Assign | n.Builtin) and node.value is None:
            cost += 8 if getattr(node, "op", "") in ("/", "%") else 1
    return cost


class _Builder:
    def __init__(self, nest: n.ParallelLoop, shape: Elementwise, block: int, width: int) -> None:
        self._nest, self._shape, self._block, self._width = nest, shape, block, width
        self._span = nest.span
        self._packs: dict[Scalar, Record] = {}
        everywhere = [(version, stream) for version in versions(shape.tree) for stream in version.streams]
        anchor = next(stream.offset for _, stream in everywhere if stream.written)
        self.packed = [
            stream
            for version, stream in everywhere
            # A neighbour such as x[i + 1] can never be aligned together with x[i], so it stays scalar.
            if stream.written or (stream in version.certain and not self._is_neighbour(stream, version, anchor))
        ]

    def _is_neighbour(self, stream: Stream, version: Version, anchor: Linear) -> bool:
        several = sum(other.pointer is stream.pointer for other in version.streams) > 1
        shift = stream.offset.plus(anchor, -1).value
        return several and (shift is None or shift % self._width != 0)

    def nest(self) -> n.ParallelLoop:
        nest, shape, span = self._nest, self._shape, self._span
        width, share = build.literal(self._width), build.literal(self._block // self._width)
        groups = build.divide_up(nest.count, width)
        outer = loops.over(n.Level.OUTER, 0, "group", groups, (), span)
        inner = loops.over(n.Level.INNER, 0, "thread", build.literal(self._block), (), span)
        group, thread = build.variable(outer.iterator), build.variable(inner.iterator)
        type = loops.position_type(build.product(groups, width))
        define_tile, tile = build.define(
            "tile", build.add(build.multiply(build.converted(group, type), width), build.binary("/", thread, share))
        )
        define_lane, self._lane = build.define("lane", build.multiply(build.binary("%", thread, share), width))
        before = build.add(build.product(group, build.literal(self._block)), thread)
        define_first, self._first = build.define("first", build.multiply(before, width))

        end = build.add(self._first, width)
        whole = build.all_of(
            *(build.binary(">=", self._first, floor.expression()) for floor in shape.floors),
            *(build.binary("<=", end, ceiling.expression()) for ceiling in shape.ceilings),
        )
        work = self._wide(shape.tree)
        if whole.value != 1:
            work = (n.If(span, whole, work, self._one_by_one()),)
        start = (loops.declare_iterator(nest, tile), *shape.prelude)
        body = (
            define_tile,
            define_lane,
            define_first,
            *build.when(build.binary("<", tile, nest.count), (*start, *work), span),
        )
        return replace(outer, body=(replace(inner, body=body),))

    def _each(self, counter: n.Symbol, body: n.Body, pragma: str) -> n.Body:
        return (build.counted(counter, build.literal(self._width), body, self._span, pragma),)

    def _one_by_one(self) -> n.Body:
        inner, counter = self._shape.inner, n.Symbol("part", INT, writes=1)
        position = build.add(self._lane, build.variable(counter))
        body: n.Body = (loops.declare_iterator(inner, position), *inner.body)
        if inner.limit is not None:
            body = build.when(build.binary("<", position, inner.limit), body, self._span)
        return self._each(counter, body, "unroll 1")

    def _wide(self, tree: Choice | Version) -> n.Body:
        if isinstance(tree, Choice):
            return (n.If(self._span, tree.condition, self._wide(tree.then), self._wide(tree.otherwise)),)
        counter = n.Symbol("part", INT, writes=1)
        loads, stores = [], []
        lanes: dict[n.Node, n.Expr] = {}
        for stream in (stream for stream in tree.streams if stream in self.packed):
            pack = self._pack(stream.element)
            symbol = n.Symbol(
                f"{stream.pointer.name}_pack", pack, PLAIN if stream.written else CONST, writes=stream.written
            )
            pointer = build.cast(self._address(stream, self._first), Pointer(pack, symbol.qualifiers))
            loads.append(n.Declare(self._span, symbol, build.dereference(pointer) if stream.read else None))
            stores += [build.assign(build.dereference(pointer), build.variable(symbol))] * stream.written
            lane = build.index(build.member(build.variable(symbol), pack.fields[0]), build.variable(counter))
            lanes |= dict.fromkeys(stream.uses, lane)
        iterator = loops.declare_iterator(self._shape.inner, build.add(self._lane, build.variable(counter)))
        body = _without_unused((iterator, *walk.rewrite_body(tree.body, walk.replacing(lanes))))
        return (*loads, *self._each(counter, body, "unroll"), *stores)

    def _pack(self, element: Scalar) -> Record:
        if element not in self._packs:
            name = element.name.replace("unsigned ", "u")
            self._packs[element] = Record(f"{name}_x{self._width}")
            self._packs[element].define([Field("part", Array(element, self._width))], element.size * self._width)
        return self._packs[element]

    def _address(self, stream: Stream, at: n.Expr) -> n.Expr:
        offset = build.add(at, stream.offset.expression())
        pointer = build.variable(stream.pointer)
        return pointer if offset.value == 0 else build.binary("+", pointer, offset)

    def condition(self) -> n.Expr:
        """What the host must find true of the pointers."""
        tests: dict[object, n.Expr] = {key: _is_small(form) for key, form in self._shape.modular.items()}
        count = self._most_iterations()
        for stream in self.packed:
            size = build.literal(stream.element.size * self._width)
            tests[stream.pointer, stream.offset.key] = build.builtin(
                "aligned", BOOL, self._address(stream, build.ZERO), size
            )
        for version in versions(self._shape.tree):
            written = [stream for stream in version.streams if stream.written]
            for a, b in ((a, b) for a in written for b in version.streams if a is not b):
                if a.pointer.restrict and b.pointer.restrict and version.loads_first and not b.written:
                    continue
                first, second = (self._address(stream, build.ZERO) for stream in (a, b))
                sizes = [build.product(count, build.literal(stream.element.size, LONG)) for stream in (a, b)]
                test = build.builtin("apart", BOOL, first, sizes[0], second, sizes[1])
                # An update in place is safe if each iteration reads all that it needs before it writes.
                in_place = version.loads_first and not b.written and a.element is b.element
                key = frozenset((stream.pointer, stream.offset.key) for stream in (a, b)), in_place
                tests[key] = build.binary("||", test, build.binary("==", first, second)) if in_place else test
        return build.all_of(*tests.values())

    def _most_iterations(self) -> n.Expr:
        shape, launched = self._shape, build.product(self._nest.count, build.literal(self._block))
        if not shape.ceilings:
            return launched
        ceiling = shape.ceilings[0].expression()
        if shape.inner.limit is not None or ranges.within(ranges.of(ceiling), (-(2**48), 2**48)):
            return ceiling
        # A guard's bound may be anything, such as LONG_MAX, whose size in bytes would overflow.
        return build.extreme("max", build.extreme("min", ceiling, launched), build.ZERO)


def _is_small(form: Linear) -> n.Expr:
    value, most = form.expression(), build.literal(INT.most)
    return build.all_of(build.binary(">=", value, build.unary("-", most)), build.binary("<=", value, most))


def _without_unused(body: n.Body) -> n.Body:
    """Drop the leading index computations that the wide accesses have made unnecessary."""
    match body:
        case (n.Declare(symbol=symbol, init=n.Expr() as init) as first, *others):
            rest = _without_unused(tuple(others))
            pure = all(isinstance(part, n.Variable | n.Literal | n.Binary | n.Cast) for part in walk.walk(init))
            return rest if pure and symbol not in walk.symbols_in(*rest) else (first, *rest)
    return body
