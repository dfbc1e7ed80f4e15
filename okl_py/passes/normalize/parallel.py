"""Turns `for` loops with `@outer`, `@inner` or `@tile` into parallel loops. A `@tile` loop such as

    for (int i = 0; i < n; ++i; @tile(16, @outer, @inner))

becomes two:

    for (int i_tile = 0; i_tile < n; i_tile += 16; @outer)
      for (int i = i_tile; i < i_tile + 16; ++i; @inner) if (i < n)

The test at the end is the second loop's `limit`, and no statement of its own.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.diagnostics import TranslationError
from okl_py.frontend.semantics.attributes import integers
from okl_py.passes.compilation import Compilation
from okl_py.passes.normalize import loop_headers
from okl_py.passes.rounding.headers import as_ordinary_loop
from okl_py.plan import CompiledKernel
from okl_py.tree import build, loops, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG

_KINDS = ("outer", "inner", "tile")


def find_parallel_loops(compilation: Compilation, kernel: CompiledKernel) -> CompiledKernel:
    return replace(kernel, host=replace(kernel.host, body=with_parallel_loops(kernel.host.body or ())))


def with_parallel_loops(body: n.Body) -> n.Body:
    return walk.map_statements(body, lambda s: (_convert(s) if isinstance(s, n.Loop) and s.attributes else s,))


def _convert(loop: n.Loop) -> n.Stmt:
    kinds = [attribute for attribute in loop.attributes if attribute.name in _KINDS]
    others = tuple(attribute for attribute in loop.attributes if attribute.name not in _KINDS)
    if not kinds:
        raise TranslationError(f"@{others[0].name} applies to an @outer or @inner loop", others[0].span)
    if len(kinds) > 1:
        raise TranslationError(f"a loop cannot be both @{kinds[0].name} and @{kinds[1].name}", kinds[1].span)
    for statement in walk.jumps_out(loop.body, n.Break):
        message = f"break cannot leave an @{kinds[0].name} loop, whose iterations have no order; use continue"
        raise TranslationError(message, statement.span)
    if kinds[0].name == "tile":
        return _split_tile_loop(loop_headers.read(loop, n.Level.OUTER, None, loop.body), kinds[0], others)
    return replace(loop_headers.read(loop, *_level_and_axis(kinds[0]), loop.body), attributes=others)


def _level_and_axis(attribute: n.Node) -> tuple[n.Level, int | None]:
    if not isinstance(attribute, n.Attribute) or attribute.name not in ("outer", "inner"):
        raise TranslationError("after its size, @tile takes @outer or @inner for each of its two loops", attribute.span)
    return n.Level(attribute.name), next(iter(integers(attribute, 0, 2)), None)


def _split_tile_loop(loop: n.ParallelLoop, tile: n.Attribute, others: tuple[n.Attribute, ...]) -> n.Stmt:
    """A loop `across` the range in strides of the size, around a loop `within` one stride.

    Either is an ordinary loop if the `@tile` gives it no role. The first gets the loop's `others` attributes.
    """
    size, *roles = tile.arguments
    if not isinstance(size, n.Expr) or not size.type.is_integer or (size.value is not None and size.value <= 0):
        raise TranslationError("the size of a @tile is a positive integer", size.span)
    size = build.folded(build.converted(size, INT if size.type.size < 8 or size.value is not None else LONG))
    requires = loop.requires
    if size.value is None:
        positive = build.binary(">", size, build.ZERO)
        requires += (n.Require(tile.span, positive, "the size of the @tile is {}, not positive", (size,)),)
    check = dict(tile.keywords).get("check", build.ONE)
    if check.value is None:
        raise TranslationError("'check' is true or false", check.span)

    def times_size(amount: n.Expr) -> n.Expr:
        product = build.multiply(amount, size)
        exact = amount.value == 1 or product.value is not None
        return product if exact else build.multiply(build.converted(amount, LONG), size)

    first = n.Symbol(f"{loop.iterator.name}_tile", loop.iterator.type)
    stride = times_size(loop.stride)
    count = build.divide_up(loop.distance, stride)
    across = replace(loop, iterator=first, step=times_size(loop.step), stride=stride, count=count, requires=requires)
    within = replace(loop, start=build.variable(first), distance=size, stride=build.ONE, count=size, requires=())
    if check.value and (loop.count.value is None or size.value is None or loop.count.value % size.value):
        within = replace(within, limit=_remaining(loop, build.variable(first)))
    if len(roles) == 2 and [_level_and_axis(role)[0] for role in roles] == [n.Level.INNER, n.Level.OUTER]:
        raise TranslationError("an @outer loop cannot be inside an @inner loop", roles[1].span)
    if others and not roles:
        raise TranslationError(f"@{others[0].name} applies to an @outer or @inner loop", others[0].span)

    def with_role(half: n.ParallelLoop, body: n.Body, at: int) -> n.Stmt:
        if at >= len(roles):
            # The iterations of an @inner loop are independent, and so are those that one position takes.
            is_inner = bool(roles) and _level_and_axis(roles[0])[0] is n.Level.INNER
            return replace((as_ordinary_loop if roles else loops.serial)(half, body), independent=is_inner)
        level, axis = _level_and_axis(roles[at])
        return replace(half, level=level, axis=axis, body=body, attributes=() if at else others, from_tile=True)

    return with_role(across, (with_role(within, loop.body, 1),), 0)


def _remaining(loop: n.ParallelLoop, first: n.Expr) -> n.Expr:
    """How many iterations of the loop there are from the one whose iterator is `first`."""
    narrow = loop.distance.type is INT and loop.iterator.type is INT and ranges.of(loop.start)[0] >= 0
    type = INT if narrow else LONG
    done = build.subtract(build.converted(first, type), build.converted(loop.start, type))
    if loop.step.value is None:
        return build.subtract(loop.count, build.binary("/", done, loop.step))
    return build.divide_up((build.subtract if loop.step.value > 0 else build.add)(loop.distance, done), loop.stride)
