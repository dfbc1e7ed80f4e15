"""Finds how many iterations a parallel loop has at most, in terms that the host can evaluate before the launch.

A bound that may divide by zero is retraced (see retrace.py) if an `if`, a loop or a `continue` may keep it from being
evaluated. A division by zero that the host does reach is a `LaunchError`.
"""

from __future__ import annotations

from dataclasses import dataclass

from okl_py.analysis import retrace
from okl_py.analysis.facts import Facts
from okl_py.analysis.linear import Algebra, Linear
from okl_py.diagnostics import TranslationError
from okl_py.tree import build, loops, ranges, walk
from okl_py.tree import nodes as n

_MOST_ALTERNATIVES = 8


@dataclass(frozen=True)
class LoopExtent:
    """What the host knows of the number of iterations of one parallel loop."""

    loop: n.ParallelLoop
    most: n.Expr
    """The greatest count that the loop has in one launch."""
    uniform: bool
    """Whether the loop has that count every time that it runs."""
    bound: int | None = None
    """A constant that `most` never exceeds."""


def extents(facts: Facts, nest: n.ParallelLoop) -> list[LoopExtent]:
    """The extent of every loop that has a say in the launch, outermost first."""
    algebra, found = facts.algebra(), []

    def visit(body: n.Body, around: tuple[LoopExtent, ...], is_guarded: bool) -> None:
        for statement in body:
            if not isinstance(statement, n.ParallelLoop):
                visit(walk.substatements(statement), around, is_guarded or not isinstance(statement, n.Block))
                is_guarded |= bool(walk.jumps_out([statement], n.Continue))
            elif loops.spans_block(statement):
                visit(statement.body, around, is_guarded)
            else:
                found.append(_extent(facts, algebra, statement, around, is_guarded))
                visit(statement.body, (*around, found[-1]), is_guarded)

    visit((nest,), (), False)
    return found


def _constant(loop: n.ParallelLoop, count: int, uniform: bool = True) -> LoopExtent:
    return LoopExtent(loop, build.literal(max(count, 0)), uniform, max(count, 0))


def _extent(
    facts: Facts, algebra: Algebra, loop: n.ParallelLoop, around: tuple[LoopExtent, ...], guarded: bool
) -> LoopExtent:
    """Tries the cheapest way first: a constant, the count itself, its maximum over the loops `around`, and a retrace.

    `guarded` says that the loop may be skipped, so that its bounds need not be safe to evaluate.
    """
    if loop.count.value is not None:
        return _constant(loop, int(loop.count.value))
    distance, stride = algebra.of(loop.distance), algebra.of(_unclamped(loop.stride))
    own = facts.algebra(at_once=True) if any(not term.pure for term in distance.terms) else algebra
    own_distance, own_stride = own.of(loop.distance), own.of(_unclamped(loop.stride))
    if _is_upper_bound(own_distance, own_stride) and (count := _quotient(own_distance, own_stride)) is not None:
        # Bounds that wrap around, or a step that is not positive, make the loop empty instead.
        return _constant(loop, count, not own_distance.wraps and own_stride.value is not None)
    caps = [form for form in _alternatives(own, own_distance) if _is_upper_bound(form, own_stride)]
    counts = [count for form in caps if (count := _quotient(form, own_stride)) is not None]
    bound = max(min(counts), 0) if counts else None

    def retraced() -> LoopExtent | None:
        most = retrace.greatest_count(facts, loop, {each.loop: each.most for each in around}) if around else None
        return LoopExtent(loop, most, False, bound) if most else None

    if guarded and any(map(walk.may_divide_by_zero, walk.walk(loop.distance))) and (found := retraced()):
        return found
    if (direct := facts.on_host(loop.count)) is not None:
        return LoopExtent(loop, direct, True, bound)
    alternatives = _alternatives(algebra, distance)
    maxima = [_maximum(algebra, form, around) for form in alternatives if _is_upper_bound(form)]
    known = [most for maximum in maxima if (most := facts.on_host(maximum.expression())) is not None]
    divisor = facts.on_host(loop.stride if stride.value is None else build.literal(stride.value))
    is_capped = distance.wraps and bound is not None
    if (divisor is None or len(known) < len(alternatives)) and not is_capped and (found := retraced()):
        return found
    if divisor is not None and known:
        most = build.divide_up(build.extreme("min", *known), divisor)
        uniform = not distance.wraps and distance.depends_only_on(facts.host.symbols) and len(known) == len(maxima)
        return (
            LoopExtent(loop, most, uniform, bound) if most.value is None else _constant(loop, int(most.value), uniform)
        )
    if bound is not None:
        return _constant(loop, bound, False)
    unknown = [f"'{s.name}'" for s in walk.symbols_in(loop.count) if s not in facts.host.symbols and s.value is None]
    # In `t < counts[b]` the host knows the range of `b`, and only the element is beyond it.
    reads_memory = any(access.cell.is_memory for access in facts.frame.accesses(loop.count))
    culprit = "device memory" if reads_memory or not unknown else unknown[0]
    message = (
        f"the host cannot size this @{loop.level.value} loop, since its bounds depend on {culprit}; "
        "loop up to a bound that the host knows, and test for the real one inside"
    )
    if loop.level is n.Level.INNER:
        message += ", or let a fixed number of threads share the loop, as with @tile(32, , @inner)"
    raise TranslationError(message, loop.span)


def _is_upper_bound(distance: Linear, stride: Linear | None = None) -> bool:
    """Whether a form is at least the distance that it stands for.

    A form that wraps equals the distance modulo a power of two, so it is no less only if it cannot be negative.
    """
    if stride is not None and stride.wraps and stride.value is None:
        return False
    terms = distance.terms.items()
    return not distance.wraps or (distance.constant >= 0 and all(f > 0 and ranges.of(t.expr)[0] >= 0 for t, f in terms))


def _unclamped(stride: n.Expr) -> n.Expr:
    """A stride without the `max(stride, 1)` around it. The launcher checks that a stride is positive."""
    clamped = isinstance(stride, n.Builtin) and stride.name == "max" and stride.arguments[1].value == 1
    return stride.arguments[0] if clamped and isinstance(stride, n.Builtin) else stride


def _quotient(distance: Linear, stride: Linear) -> int | None:
    """The count of a loop, if its distance is a constant multiple of its stride or both are constant."""
    if distance.value is not None and stride.value is not None:
        return -(-distance.value // stride.value) if stride.value > 0 else None
    for term, factor in stride.terms.items():
        count = distance.terms.get(term, 0) // factor
        return count if count and distance.plus(stride, -count).value == 0 else None
    return None


def _alternatives(algebra: Algebra, form: Linear) -> list[Linear]:
    """The forms of which `form` is the least. `min(b + 32, n) - b` gives `32` and `n - b`."""
    pending = [form]
    done: list[Linear] = []
    while pending:
        form = pending.pop()
        for term, factor in form.terms.items():
            choices = _choices(algebra, term.expr, "min" if factor > 0 else "max")
            if choices and len(pending) + len(done) < _MOST_ALTERNATIVES:
                pending += [form.without(term).plus(choice, factor) for choice in choices]
                break
        else:
            done.append(form)
    return done


def _choices(algebra: Algebra, expr: n.Expr, extreme: str) -> list[Linear]:
    """The operands of a `min` or a `max`, whether it is written as a call or with `?:`."""
    match expr:
        case n.Builtin(name=name, arguments=(a, b)) if name == extreme:
            pass
        case n.Conditional(condition=n.Binary(op="<" | "<=" | ">" | ">=" as op) as test, then=a, otherwise=b):
            smaller, larger = (test.left, test.right) if op[0] == "<" else (test.right, test.left)
            wanted = (smaller, larger) if extreme == "min" else (larger, smaller)
            if [algebra.of(side).key for side in wanted] != [algebra.of(a).key, algebra.of(b).key]:
                return []
        case _:
            return []
    # A negative int that is converted to unsigned is not the smaller one.
    exact = all(ranges.within(ranges.of(side), ranges.of_type(expr.type)) for side in (a, b))
    return [algebra.of(a), algebra.of(b)] if exact else []


def _maximum(algebra: Algebra, form: Linear, around: tuple[LoopExtent, ...]) -> Linear:
    """An upper bound of a form, in which each iterator is at the end of its range that makes the form greatest."""
    for extent in reversed(around):
        loop = extent.loop
        term, step, start = algebra.term(loop.iterator), algebra.of(loop.step).value, algebra.of(loop.start)
        if term in form.terms and step is not None and not start.wraps:
            count = algebra.of(loop.count)
            count = algebra.of(extent.most) if count.wraps or not all(each.pure for each in count.terms) else count
            end = start.plus(count.plus(Linear({}, -1)), step) if form.terms[term] * step > 0 else start
            form = form.without(term).plus(end, form.terms[term])
    return form
