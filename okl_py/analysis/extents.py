"""How many iterations a parallel loop has at most, as the host can tell before the launch."""

from __future__ import annotations

from dataclasses import dataclass

from okl_py.analysis import retrace
from okl_py.analysis.facts import Facts
from okl_py.analysis.linear import Algebra, Linear
from okl_py.diagnostics import TranslationError
from okl_py.tree import build, loops, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import UINT, ULONG

_MOST_ALTERNATIVES = 8


@dataclass(frozen=True)
class Extent:
    loop: n.ParallelLoop
    most: n.Expr
    """The greatest count that the loop has in one launch."""
    uniform: bool
    """Whether the loop has that count every time that it runs."""
    bound: int | None = None
    """A constant that `most` never exceeds."""


def extents(facts: Facts, nest: n.ParallelLoop) -> list[Extent]:
    """The extent of every loop that has a say in the launch, outermost first."""
    algebra, found = facts.algebra(), []

    def visit(statement: n.Stmt, around: tuple[n.ParallelLoop, ...]) -> None:
        if isinstance(statement, n.ParallelLoop):
            if not loops.spans_block(statement):
                found.append(_extent(facts, algebra, statement, around))
            around = (*around, statement)
        for inner in walk.substatements(statement):
            visit(inner, around)

    visit(nest, ())
    return found


def _constant(loop: n.ParallelLoop, count: int, uniform: bool = True) -> Extent:
    return Extent(loop, build.literal(max(count, 0)), uniform, max(count, 0))


def _extent(facts: Facts, algebra: Algebra, loop: n.ParallelLoop, around: tuple[n.ParallelLoop, ...]) -> Extent:
    if loop.count.value is not None:
        return _constant(loop, int(loop.count.value))
    distance, stride = algebra.of(loop.distance), algebra.of(_unclamped(loop.stride))
    exact = not _may_wrap(loop.distance)
    own = facts.algebra(at_once=True) if any(not term.pure for term in distance.terms) else algebra
    own_distance, own_stride = own.of(loop.distance), own.of(_unclamped(loop.stride))
    if (count := _quotient(own_distance, own_stride)) is not None:
        return _constant(loop, count, exact)
    counts = [count for form in _alternatives(own, own_distance) if (count := _quotient(form, own_stride)) is not None]
    bound = max(min(counts), 0) if counts else None
    if (direct := facts.on_host(loop.count)) is not None:
        return Extent(loop, direct, True, bound)

    alternatives = _alternatives(algebra, distance)
    maxima = [facts.on_host(_maximum(algebra, form, around).expression()) for form in alternatives]
    divisor = facts.on_host(loop.stride if stride.value is None else build.literal(stride.value))
    known = [maximum for maximum in maxima if maximum is not None]
    if (divisor is None or len(known) < len(maxima)) and (searched := retrace.greatest_count(facts, around, loop)):
        return Extent(loop, searched, False, bound)
    if divisor is not None and known:
        most = build.divide_up(build.extreme("min", *known), divisor)
        uniform = exact and distance.depends_only_on(facts.host.symbols) and len(known) == len(maxima)
        return Extent(loop, most, uniform, bound) if most.value is None else _constant(loop, int(most.value), uniform)
    if bound is not None:
        return _constant(loop, bound, False)
    culprit = next(
        (f"'{s.name}'" for s in walk.symbols_in(loop.count) if s not in facts.host.symbols and s.value is None),
        "device memory",
    )
    message = (
        f"the host cannot size this @{loop.level.value} loop, since its bounds depend on {culprit}; "
        "loop up to a bound that the host knows, and test for the real one inside"
    )
    raise TranslationError(message, loop.span)


def _may_wrap(distance: n.Expr) -> bool:
    """Unsigned bounds that wrap around make a loop empty, although their linear forms are a constant apart."""
    return any(isinstance(node, n.Expr) and node.type in (UINT, ULONG) for node in walk.walk(distance))


def _unclamped(stride: n.Expr) -> n.Expr:
    """A stride that is not constant is kept above zero by a `max`, and the launcher checks that it is."""
    clamped = isinstance(stride, n.Builtin) and stride.name == "max" and stride.arguments[1].value == 1
    return stride.arguments[0] if clamped and isinstance(stride, n.Builtin) else stride


def _quotient(distance: Linear, stride: Linear) -> int | None:
    if distance.value is not None and stride.value is not None:
        return -(-distance.value // stride.value) if stride.value > 0 else None
    for term, factor in stride.terms.items():
        count = distance.terms.get(term, 0) // factor
        return count if count and distance.plus(stride, -count).value == 0 else None
    return None


def _alternatives(algebra: Algebra, form: Linear) -> list[Linear]:
    """Forms of which `form` is the least. `min(b + 32, n) - b` gives `32` and `n - b`."""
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


def _maximum(algebra: Algebra, form: Linear, around: tuple[n.ParallelLoop, ...]) -> Linear:
    """Put each iterator at the end of its range at which `form` is greatest."""
    for loop in reversed(around):
        term, step = algebra.term(loop.iterator), algebra.of(loop.step).value
        if term in form.terms and step is not None:
            end = algebra.of(loop.start)
            if form.terms[term] * step > 0:
                end = end.plus(algebra.of(loop.count).plus(Linear({}, -1)), step)
            form = form.without(term).plus(end, form.terms[term])
    return form
