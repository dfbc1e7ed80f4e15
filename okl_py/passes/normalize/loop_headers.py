"""Reads the header of a parallel loop: its iterator, start, step and trip count, by C's rules."""

from __future__ import annotations

from okl_py.diagnostics import Span, TranslationError
from okl_py.tree import build, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, INT, LONG, ULONG, Scalar, common

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_MOST_ITERATIONS = 2**62


def read(loop: n.Loop, level: n.Level, axis: int | None, body: n.Body) -> n.ParallelLoop:
    """The parallel loop with the iterations of a `for` loop. It `requires` whatever makes their number finite."""
    match loop.init:
        case (n.Declare(symbol=n.Symbol(type=Scalar(is_integer=True) as type) as iterator, init=n.Expr() as first),):
            start = build.converted(first, type)
        case _:
            raise TranslationError("a parallel loop declares one integer iterator, with a start value", loop.span)
    op, bound = _condition(loop, iterator)
    rising, step = op[0] == "<", _step(loop, iterator)
    for node in walk.walk(start, bound, step):
        if isinstance(node, n.Assign | n.Increment) or _is_iterator(node, iterator):
            message = "the bounds and step of a parallel loop must be the same in every iteration"
            raise TranslationError(message, node.span)

    compared = common(type, bound.type)
    low, high = (build.converted(end, compared) for end in ((start, bound) if rising else (bound, start)))
    distance = _distance(low, high, inclusive=op[-1] == "=")
    stride = step if rising else _negated(step)
    requires = [_require(distance, build.binary(">", stride, build.ZERO), "steps away from its bound", loop.span)]
    if stride.value is None or stride.value <= 0:
        stride = build.extreme("max", stride, build.ONE)
    count = build.divide_up(distance, stride)
    if compared.size == 8:
        few = build.binary("<", distance, build.literal(_MOST_ITERATIONS))
        requires.append(
            _require(distance, few if compared is ULONG else build.ONE, "has too many iterations", loop.span)
        )
    fits = _stays_in_range(type, compared, op, low if rising else high, bound, stride, count)
    requires.append(_require(distance, fits, "would not end, since its iterator wraps around", loop.span))
    kept = tuple(require for require in requires if require)
    return n.ParallelLoop(loop.span, level, axis, iterator, start, step, distance, stride, count, body, None, kept)


def _is_iterator(expr: n.Node, iterator: n.Symbol) -> bool:
    return isinstance(expr, n.Variable) and expr.symbol is iterator


def _condition(loop: n.Loop, iterator: n.Symbol) -> tuple[str, n.Expr]:
    """The test as `iterator op bound`, with an integer bound."""
    test = loop.condition
    if isinstance(test, n.Binary) and test.op in _MIRRORED and iterator.type is not BOOL:
        for op, side, bound in ((test.op, test.left, test.right), (_MIRRORED[test.op], test.right, test.left)):
            if _is_iterator(side, iterator) and bound.type.is_float:
                rounded = build.builtin("ceil" if op in ("<", ">=") else "floor", bound.type, bound)
                return op, build.cast(rounded, LONG, bound.span)
            if _is_iterator(side, iterator) and bound.type.is_integer:
                return op, bound
    message = f"a parallel loop compares its iterator '{iterator.name}' to a number with <, <=, > or >="
    raise TranslationError(message, test.span if test else loop.span)


def _step(loop: n.Loop, iterator: n.Symbol) -> n.Expr:
    """What each iteration adds to the iterator, as a signed integer."""
    match loop.step:
        case n.Increment(op=op, target=target) if _is_iterator(target, iterator):
            return build.literal(1 if op == "++" else -1)
        case n.Assign(op="+" | "-" as op, target=target, source=amount) if _is_iterator(target, iterator):
            pass
        case n.Assign(op="", target=target, source=n.Binary(op="+" | "-" as op, left=left, right=amount)) if (
            _is_iterator(target, iterator)
            and (_is_iterator(left, iterator) or (op == "+" and _is_iterator(amount, iterator)))
        ):
            amount = amount if _is_iterator(left, iterator) else left
        case _:
            message = f"a parallel loop steps its iterator '{iterator.name}' with ++, --, += or -="
            raise TranslationError(message, loop.step.span if loop.step else loop.span)
    if not amount.type.is_integer:
        raise TranslationError(f"the step of a parallel loop is an integer, not '{amount.type}'", amount.span)
    amount = _signed(amount)
    return amount if op == "+" else _negated(amount)


def _signed(expr: n.Expr) -> n.Expr:
    """An integer as an `int` if it is sure to fit, and otherwise as a `long`."""
    if isinstance(expr, n.Cast) and expr.type is LONG and expr.operand.type is INT:
        return build.folded(expr.operand)  # The analyses would not see through a second cast, back to `int`.
    return build.folded(build.converted(expr, INT if ranges.within(ranges.of(expr), ranges.of_type(INT)) else LONG))


def _negated(expr: n.Expr) -> n.Expr:
    return expr.operand if isinstance(expr, n.Unary) and expr.op == "-" else build.folded(build.unary("-", expr))


def _distance(low: n.Expr, high: n.Expr, inclusive: bool) -> n.Expr:
    """`high - low`, plus one if the bound is inclusive, in a signed type in which that does not overflow."""
    if high.type is ULONG:
        distance = build.folded(build.builtin("distance", LONG, low, high))
    else:
        low, high = _signed(low), _signed(high)
        exact = ranges.combine("-", ranges.of(high), ranges.of(low))
        fits = exact is not None and ranges.within(exact, ranges.of_type(INT))
        distance = build.subtract(high if fits else build.converted(high, LONG), low)
    if inclusive:
        distance = build.add(build.converted(distance, LONG), build.ONE)
    return _signed(distance) if distance.value is not None else distance


def _stays_in_range(
    type: Scalar, compared: Scalar, op: str, start: n.Expr, bound: n.Expr, stride: n.Expr, count: n.Expr
) -> n.Expr:
    """The test that an iterator of `type` gets past its bound without wrapping around in that type or in `compared`."""
    if type is compared and type.signed:  # C leaves its overflow undefined, and every value used is valid.
        return build.ONE
    least, most = max(type.least, compared.least), min(type.most, compared.most)
    low, high = ranges.of(build.converted(bound, compared))
    beyond = ranges.of(stride)[1] - (op[-1] != "=")
    if (high + beyond <= most) if op[0] == "<" else (low - beyond >= least):
        return build.ONE
    wide = ULONG if compared is ULONG else LONG
    first, edge = build.converted(start, wide), build.literal(most if op[0] == "<" else least, wide)
    ends = (first, edge) if op[0] == "<" else (edge, first)
    return build.binary("<=", build.multiply(build.converted(count, LONG), stride), _distance(*ends, False))


def _require(distance: n.Expr, condition: n.Expr, problem: str, span: Span) -> n.Require | None:
    """The launch's check of a condition that a loop must meet unless it is empty. A constant one is decided here."""
    if condition.value:
        return None
    condition = build.binary("||", build.binary("<=", distance, build.ZERO), condition)
    if condition.value == 0:
        raise TranslationError(f"this loop {problem}", span)
    return None if condition.value else n.Require(span, condition, f"the loop {problem}")
