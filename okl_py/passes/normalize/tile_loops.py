"""Splits a `@tile` loop into its two loops.

    for (int i = 0; i < n; ++i; @tile(16, @outer, @inner))

becomes

    for (int i_tile = 0; i_tile < n; i_tile += 16; @outer)
      for (int i = i_tile; i < i_tile + 16; ++i; @inner) if (i < n)

The test at the end is the second loop's `limit`, and no statement of its own.

In a *block-stride loop* the first half is an ordinary loop and the second is `@inner`. The two change places, so that
each position runs through its own iterations and waits for no other, as one would write it by hand:

    for (int i = 0; i < n; ++i; @tile(16, , @inner))

becomes

    for (int i_first = 0; i_first < 16; ++i_first; @inner)
      for (int i = i_first; i < n; i += 16)

That is legal because the iterations of a loop that is marked `@inner` are independent.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.diagnostics import TranslationError
from okl_py.frontend.semantics.attributes import integers
from okl_py.passes.rounding.headers import as_ordinary_loop, unfused
from okl_py.tree import build, loops, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG, Type

Role = tuple[n.Level, int | None]
"""The level of a parallel loop, and its axis if the source gives one."""


def role_of(attribute: n.Node) -> Role:
    if not isinstance(attribute, n.Attribute) or attribute.name not in ("outer", "inner"):
        raise TranslationError("after its size, @tile takes @outer or @inner for each of its two loops", attribute.span)
    return n.Level(attribute.name), next(iter(integers(attribute, 0, 2)), None)


def roles_of(tile: n.Attribute) -> tuple[Role | None, Role | None]:
    """The roles of the two halves. A half that is left out has none, and is an ordinary loop."""
    given = [None if isinstance(each, n.Attribute) and not each.name else role_of(each) for each in tile.arguments[1:]]
    first, second, *_ = *given, None, None
    if first and second and (first[0], second[0]) == (n.Level.INNER, n.Level.OUTER):
        raise TranslationError("an @outer loop cannot be inside an @inner loop", tile.arguments[2].span)
    return first, second


def checks_its_end(tile: n.Attribute) -> bool:
    check = dict(tile.keywords).get("check", build.ONE)
    if check.value is None:
        raise TranslationError("'check' is true or false", check.span)
    return bool(check.value)


def split(loop: n.ParallelLoop, tile: n.Attribute, others: tuple[n.Attribute, ...]) -> n.Stmt:
    """A loop `across` the range in strides of the size, around a loop `within` one stride.

    The first of them that is parallel gets the loop's `others` attributes.
    """
    size, (first, second) = _size(tile), roles_of(tile)
    if others and not (first or second):
        raise TranslationError(f"@{others[0].name} applies to an @outer or @inner loop", others[0].span)
    if size.value is None:
        positive = build.binary(">", size, build.ZERO)
        require = n.Require(tile.span, positive, "the size of the @tile is {}, not positive", (size,))
        loop = replace(loop, requires=(*loop.requires, require))
    across, within = _halves(loop, size, checks_its_end(tile))
    if first:
        # The iterations of an @inner loop are independent, and so are those that one position takes.
        is_inner = first[0] is n.Level.INNER
        half = (
            _in_role(within, second) if second else replace(as_ordinary_loop(within, loop.body), independent=is_inner)
        )
        return replace(_in_role(across, first), body=(half,), attributes=others)
    if not second:
        return loops.serial(across, (loops.serial(within, loop.body),))
    # A barrier is reached by the iterations of one stride together, so those stay the iterations of one loop.
    if second[0] is n.Level.OUTER or walk.holds_barrier(loop):
        half = replace(_in_role(within, second), attributes=others, requires=loop.requires)
        return as_ordinary_loop(across, (half,))
    count = loop.count if checks_its_end(tile) else build.multiply(across.count, size)
    return replace(_block_stride_loop(loop, size, count), axis=second[1], attributes=others)


def _size(tile: n.Attribute) -> n.Expr:
    size = tile.arguments[0]
    if not isinstance(size, n.Expr) or not size.type.is_integer or (size.value is not None and size.value <= 0):
        raise TranslationError("the size of a @tile is a positive integer, or 0 to leave it to the compiler", size.span)
    return build.folded(build.converted(size, INT if size.type.size < 8 or size.value is not None else LONG))


def _halves(loop: n.ParallelLoop, size: n.Expr, checks: bool) -> tuple[n.ParallelLoop, n.ParallelLoop]:
    def times_size(amount: n.Expr) -> n.Expr:
        product = build.multiply(amount, size)
        exact = amount.value == 1 or product.value is not None
        return product if exact else build.multiply(build.converted(amount, LONG), size)

    first = n.Symbol(f"{loop.iterator.name}_tile", loop.iterator.type)
    stride = times_size(loop.stride)
    count = build.divide_up(loop.distance, stride)
    across = replace(loop, iterator=first, step=times_size(loop.step), stride=stride, count=count)
    within = replace(loop, start=build.variable(first), distance=size, stride=build.ONE, count=size, requires=())
    if checks and (loop.count.value is None or size.value is None or loop.count.value % size.value):
        within = replace(within, limit=_remaining(loop, build.variable(first)))
    return across, within


def _in_role(half: n.ParallelLoop, role: Role) -> n.ParallelLoop:
    return replace(half, level=role[0], axis=role[1], from_tile=True)


def _remaining(loop: n.ParallelLoop, first: n.Expr) -> n.Expr:
    """How many iterations of the loop there are from the one whose iterator is `first`."""
    narrow = loop.distance.type is INT and loop.iterator.type is INT and ranges.of(loop.start)[0] >= 0
    type = INT if narrow else LONG
    done = build.subtract(build.converted(first, type), build.converted(loop.start, type))
    if loop.step.value is None:
        return build.subtract(loop.count, build.binary("/", done, loop.step))
    return build.divide_up((build.subtract if loop.step.value > 0 else build.add)(loop.distance, done), loop.stride)


def _block_stride_loop(loop: n.ParallelLoop, size: n.Expr, count: n.Expr) -> n.ParallelLoop:
    """An `@inner` loop of `size` positions, each of which takes every `size`th of the loop's `count` iterations."""
    name, span = loop.iterator.name, loop.span
    positions = loops.over(n.Level.INNER, 0, f"{name}_first", size, (), span)
    position = build.variable(positions.iterator)
    counter_type, requires = _counter_for(loop, size, count)
    counter = n.Symbol(f"{name}_at", counter_type)
    at = build.variable(counter)
    define_start, start = build.named(f"{name}_start", unfused(loop.start))
    define_count, count = build.named(f"{name}_count", unfused(count))
    loop = replace(loop, start=start, step=unfused(loop.step))
    if walk.parallel_loops(loop.body):
        # The loops inside may need barriers, which are cheapest where all positions make the same number of trips.
        first, own = build.ZERO, build.add(at, position)
        body = build.when(build.binary("<", own, count), (loops.declare_iterator(loop, own), *loop.body), span)
    else:
        first, body = position, (loops.declare_iterator(loop, at), *loop.body)
    test, advance = build.binary("<", at, count), n.Assign(span, counter.type, None, "+", at, unfused(size))
    trips = n.Loop(
        span, (n.Declare(span, counter, first),), test, advance, body, independent=not loops.has_phases(loop)
    )
    # Being final, like the iterator, marks them as parts of a header, which `fast_math` leaves exact.
    header = [replace(each, final=True) for each in (*define_start, *define_count) if isinstance(each, n.Declare)]
    return replace(positions, body=(*header, trips), requires=requires)


def without_strides(statement: n.Stmt) -> n.Body:
    """Undoes `_block_stride_loop`, for an analysis that asks about iterations: each gets a position of its own.

    Any other statement stays as it is, and so does a loop whose trips may have to wait for each other.
    """
    match statement:
        case n.ParallelLoop(from_tile=False, body=(*header, n.Loop(independent=True) as trips)):
            test = trips.condition
            assert isinstance(test, n.Binary) and isinstance(test.left, n.Variable)
            body = walk.rewrite_body(trips.body, walk.substituting({statement.iterator: build.ZERO}))
            whole = replace(statement, iterator=test.left.symbol, distance=test.right, count=test.right, body=body)
            return *header, whole
    return (statement,)


def _counter_for(loop: n.ParallelLoop, size: n.Expr, count: n.Expr) -> tuple[Type, tuple[n.Require, ...]]:
    """The type of a counter that may pass `count` by almost `size`, and all that the host must then check.

    An `int` is quicker. It is taken if it cannot overflow, or if the host is sure to be able to test for that.
    """
    last = build.add(build.converted(count, LONG), size)
    if ranges.of(last)[1] <= INT.most:
        return INT, loop.requires
    of_arguments = all(each.storage is n.Storage.PARAMETER or each.is_constant for each in walk.symbols_in(last))
    if not (count.type is size.type is INT and of_arguments) or walk.may_trap(last):
        return LONG, loop.requires
    fits = build.binary("<=", last, build.literal(INT.most))
    return INT, (*loop.requires, n.Require(loop.span, fits, "the loop ends too near to the greatest int; use a long"))
