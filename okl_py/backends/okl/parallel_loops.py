"""Finds a `for` header for a parallel loop: the reverse of `passes/normalize/loop_headers.py`."""

from __future__ import annotations

from dataclasses import replace

from okl_py.diagnostics import NOWHERE
from okl_py.tree import build, loops, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG, Scalar, common


def as_written(loop: n.ParallelLoop) -> n.Loop:
    """An ordinary loop with the same iterations, and the attributes that make it parallel.

    `limit` becomes a guard. `requires` is left out, since it follows from a header.
    """
    attributes = (_role(loop), *loop.attributes)
    iterator = loop.iterator if loop.iterator.name else replace(loop.iterator, name="position")
    rising = _rises(loop)
    if rising is None:
        return replace(_by_position(loop), attributes=attributes)

    use, body = build.variable(iterator), loop.body
    if loop.limit is not None:
        body = (n.If(loop.span, _is_within(loop, use, _covered_by(loop, loop.limit), rising), body),)
    is_consistent = _same(loop.count, build.divide_up(loop.distance, loop.stride))
    whole_steps = loop.step.value is None or abs(loop.step.value) == loop.stride.value or _steps_away(loop)
    distance = loop.distance if is_consistent and whole_steps else _covered_by(loop, loop.count)
    init = n.Declare(loop.span, iterator, loop.start)
    test = _is_within(loop, use, distance, rising)
    return n.Loop(loop.span, (init,), test, _advance(use, loop.step), body, attributes=attributes)


def _role(loop: n.ParallelLoop) -> n.Attribute:
    """`@outer` or `@inner`. Only the `@inner` loop of a `@tile` may have an `@outer` loop inside it."""
    role = n.Attribute(loop.span, loop.level.value, () if loop.axis is None else (build.literal(loop.axis),))
    if loop.level is n.Level.INNER and walk.parallel_loops(loop.body, n.Level.OUTER):
        return n.Attribute(loop.span, "tile", (build.ONE, role))
    return role


def _by_position(loop: n.ParallelLoop) -> n.Loop:
    """The form for a loop whose direction is known only at run time."""
    counter = n.Symbol(f"{loop.iterator.name}_at", loops.position_type(loop.count))
    position = build.variable(counter)
    body = (loops.declare_iterator(loop, position), *loop.body)
    if loop.limit is not None:
        body = (n.If(loop.span, build.binary("<", position, loop.limit), body),)
    first = n.Declare(loop.span, counter, build.literal(0, counter.type))
    return replace(build.counted(counter, loop.count, body, loop.span), init=(first,))


def _rises(loop: n.ParallelLoop) -> bool | None:
    if loop.step.value:
        return (loop.step.value > 0) != _steps_away(loop)
    match loop.stride:
        case n.Builtin(name="max", arguments=(stride, n.Expr(value=1))) | stride:
            if _same(stride, loop.step):
                return True
            if _same(stride, _negated(loop.step)):
                return False
    return None


def _steps_away(loop: n.ParallelLoop) -> bool:
    """Whether the loop is valid only if it is empty, as `for (i = 0; i < n; --i)` is."""
    conditions = [require.condition for require in loop.requires]
    return any(isinstance(test, n.Binary) and test.op == "||" and test.right.value == 0 for test in conditions)


def _advance(iterator: n.Expr, step: n.Expr) -> n.Expr:
    if step.value in (1, -1):
        return n.Increment(NOWHERE, iterator.type, None, "++" if step.value == 1 else "--", iterator, True)
    is_negation = (step.value or 0) < 0 or (isinstance(step, n.Unary) and step.op == "-")
    op, amount = ("-", _negated(step)) if is_negation else ("+", step)
    return n.Assign(NOWHERE, iterator.type, None, op, iterator, amount)


def _covered_by(loop: n.ParallelLoop, iterations: n.Expr) -> n.Expr:
    """How far the iterator moves in some iterations."""
    stride = build.literal(abs(loop.step.value)) if loop.step.value else loop.stride
    if stride.value == 1:
        return iterations
    return build.multiply(build.converted(iterations, LONG), stride)


def _is_within(loop: n.ParallelLoop, iterator: n.Expr, distance: n.Expr, rising: bool) -> n.Expr:
    """The test that the iterator is less than `distance` from its start."""
    op = "<" if rising else ">"
    match distance:
        case n.Binary(op="+", left=rest, right=n.Expr(value=1)) if distance.span is NOWHERE and distance.type is LONG:
            op, distance = f"{op}=", _unwidened(rest)
    bound = _bound(loop.start, distance, rising)
    narrow = _unwidened(bound)
    compared = common(iterator.type, narrow.type)
    is_exact = all(ranges.within(ranges.of(side), ranges.of_type(compared)) for side in (iterator, narrow))
    return build.binary(op, iterator, narrow if is_exact else bound)


def _bound(start: n.Expr, distance: n.Expr, rising: bool) -> n.Expr:
    match distance:
        case n.Binary(op="-", left=high, right=low) | n.Builtin(name="distance", arguments=(low, high)):
            if _same(low if rising else high, start) and (distance.span is NOWHERE):
                return high if rising else low
    if not rising and _same(distance, start):
        return build.ZERO
    if rising and start.value == 0:
        return distance if distance.type is LONG or start.type is INT else build.converted(distance, LONG)
    move = build.add if rising else build.subtract
    bound = move(build.converted(start, LONG), distance)
    if bound.value is not None:
        return build.literal(bound.value)
    return move(start, distance) if start.type is INT and distance.value is not None else bound


def _negated(expr: n.Expr) -> n.Expr:
    return expr.operand if isinstance(expr, n.Unary) and expr.op == "-" else build.folded(build.unary("-", expr))


def _unwidened(expr: n.Expr) -> n.Expr:
    """An integer without the casts around it that keep its value."""
    while isinstance(expr, n.Cast) and isinstance(expr.type, Scalar) and expr.operand.type.is_integer:
        if not ranges.within(ranges.of(expr.operand), ranges.of_type(expr.type)):
            break
        expr = expr.operand
    return expr


def _same(first: n.Expr, second: n.Expr) -> bool:
    """Whether two integers are written alike, but for casts that keep a value."""
    first, second = _unwidened(first), _unwidened(second)
    if first is second or first.value is not None or second.value is not None:
        return first.value == second.value
    labels = ("__class__", "op", "name", "symbol", "field", "function")
    if any(getattr(first, label, None) != getattr(second, label, None) for label in labels):
        return False
    parts = walk.children(first), walk.children(second)
    return first.type == second.type and len(parts[0]) == len(parts[1]) and all(map(_same, *parts))
