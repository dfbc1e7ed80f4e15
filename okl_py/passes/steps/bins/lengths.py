"""Estimates how many elements of an array some scattered updates can reach, as the host can work it out.

The estimate only decides whether bins pay and how many there are. Unless it `is_proved`, each update tests its index
and goes to the array itself if that has no bin. So a `@dim`, or a clamp anywhere in the nest, is evidence enough.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from okl_py.analysis.bounds import Bounds, KnownRanges
from okl_py.analysis.facts import Facts
from okl_py.analysis.formulas import may_fail_on_host
from okl_py.tree import build, ranges, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG

_MOST_ELEMENTS = 2**20
"""A range as wide as this is that of a type or of a whole grid, and says nothing about bins."""
_FEW_ELEMENTS = 1024
"""So many bins are cheap, and it is not worth looking for a tighter bound that only the launch knows."""
_DEEPEST_DEFINITION = 12
_LONGEST_SHIFT_BITS = 30


class Lengths:
    def __init__(self, facts: Facts, block: Sequence[n.Expr]) -> None:
        self._facts, self.bounds = facts, Bounds(facts, block)
        self._limits: dict[object, list[tuple[n.Expr, str]]] = defaultdict(list)
        """For the spelling of an integer, what the nest compares it with. The operator has the integer on its left."""
        self._values: dict[n.Symbol, list[n.Expr]] = defaultdict(list)
        """What the nest assigns to each variable."""
        for node in walk.walk(*facts.body):
            match node:
                case n.Binary(op="<" | "<=" | ">" | ">=" as op, left=left, right=right):
                    self._limits[_spelling(left)].append((right, op))
                    self._limits[_spelling(right)].append((left, op.translate(str.maketrans("<>", "><"))))
                case n.Declare(symbol=symbol, init=n.Expr() as value):
                    self._values[symbol].append(value)
                case n.Assign(op="", target=n.Variable(symbol=symbol), source=value):
                    self._values[symbol].append(value)

    def of(self, dim: Sequence[n.Expr | None], indices: Sequence[tuple[n.Stmt, n.Expr]]) -> n.Expr | None:
        """A `long` that is likely to exceed each index, which is given with its statement."""
        lasts = [self._last(index, self.bounds.at(statement), 0) for statement, index in indices]
        sizes = [size and self._on_host(size) for size in dim]
        found = [reduce(_product, filter(None, sizes))] if sizes and all(sizes) else []
        if all(lasts):
            found.append(build.add(build.extreme("max", *filter(None, lasts)), build.literal(1, LONG)))
        short = [length for length in found if 0 < (length.value or 0) <= _FEW_ELEMENTS]
        return build.extreme("min", *short or found) if found else None

    def is_proved(self, statement: n.Stmt, index: n.Expr, length: n.Expr) -> bool:
        """Whether an index is sure to be at least zero, and below a length."""
        form = self.bounds.algebra.of(index)
        low, high = self.bounds.of(form, self.bounds.at(statement))
        return not form.wraps and low >= 0 and high < (length.value or 0)

    def _last(self, expr: n.Expr, known: KnownRanges, depth: int) -> n.Expr | None:
        """The greatest value that an integer seems to be meant to have."""
        if depth > _DEEPEST_DEFINITION:
            return None
        if (exact := self._on_host(expr)) or not expr.type.is_integer:
            return exact
        high = self.bounds.of(self.bounds.algebra.of(expr), known)[1]
        constant = build.literal(high, LONG) if 0 <= high < _MOST_ELEMENTS else None
        if constant and high < _FEW_ELEMENTS:
            return constant
        return self._compared(expr) or self._from_operands(expr, known, depth + 1) or constant

    def _compared(self, expr: n.Expr) -> n.Expr | None:
        """`bin < n` and `bin >= n` both suggest that the last is `n - 1`. A test against zero is for the other end."""
        lasts = [
            build.subtract(limit, build.ONE) if op in ("<", ">=") else limit
            for other, op in self._limits.get(_spelling(expr), ())
            if (limit := self._on_host(other)) and (limit.value is None or limit.value > 1)
        ]
        return build.extreme("max", *lasts) if lasts else None

    def _from_operands(self, expr: n.Expr, known: KnownRanges, depth: int) -> n.Expr | None:
        def lasts(*operands: n.Expr) -> list[n.Expr]:
            return [last for operand in operands if (last := self._last(operand, known, depth))]

        match expr:
            case n.Cast(operand=operand):
                return next(iter(lasts(operand)), None)
            case n.Variable(symbol=symbol):
                found = [last for last in lasts(*self._values.get(symbol, ())[:4]) if last.value != 0]
                return build.extreme("max", *found) if found else None
            case n.Binary(op="+" | "|" | "*" as op) if len(both := lasts(expr.left, expr.right)) == 2:
                return _product(*both) if op == "*" else build.add(*both)
            case n.Binary(op="-" | "/" | ">>" | "<<" as op, right=n.Expr(value=int(amount))) if amount > 0:
                if (left := lasts(expr.left)) and (op in "-/" or amount < 20):
                    return build.folded(build.binary(op, _clamped(left[0]), build.literal(amount)))
            case n.Binary(op="%", right=right) if divisor := lasts(right):
                return build.subtract(divisor[0], build.ONE)
            case n.Binary(op="&") | n.Builtin(name="min") if found := lasts(*walk.children(expr)):
                return build.extreme("min", *found)
            case n.Builtin(name="max") if len(both := lasts(*expr.arguments)) == 2:
                return build.extreme("max", *both)
            case n.Call(function=n.Function(library=name), arguments=(_, _, high)) if name.startswith("clamp"):
                return next(iter(lasts(high)), None)
            case n.Conditional() if len(both := lasts(expr.then, expr.otherwise)) == 2:
                return build.extreme("max", *both)
        return None

    def _on_host(self, expr: n.Expr) -> n.Expr | None:
        """An integer as a `long`, if the host can evaluate it even where the nest would not have."""
        value = self._facts.on_host(expr) if expr.type.is_integer else None
        return value and _without_failure(value)


def _without_failure(value: n.Expr) -> n.Expr | None:
    """An integer as a `long` that the host can always work out, and that has its value if that is a likely size.

    The nest may guard `1 << bits` or `nx * ny * nz` against overflow. The host evaluates an estimate outside any guard.
    """
    if not may_fail_on_host(value):
        return build.folded(build.converted(value, LONG)) if value.type.size < LONG.size else _clamped(value)
    if isinstance(value, n.Cast) and value.operand.type.is_float and not may_fail_on_host(value.operand):
        least, most = (build.literal(float(end), value.operand.type) for end in (0, _MOST_ELEMENTS))
        below = build.builtin("fmin", most.type, value.operand, most)  # It also stands in for a NaN.
        return _clamped(build.cast(build.builtin("fmax", most.type, below, least), LONG))
    parts = [_without_failure(part) if part.type.is_integer else None for part in walk.children(value)]
    match value, [part and _clamped(part) for part in parts]:
        case n.Cast(), [n.Expr() as operand]:
            return operand
        case n.Binary(op="<<" | ">>" as op), [n.Expr() as left, n.Expr() as count]:
            count = build.extreme("max", build.extreme("min", count, build.literal(_LONGEST_SHIFT_BITS)), build.ZERO)
            return _clamped(build.binary(op, left, count))
        case n.Binary(op="+" | "-" | "*" as op), [n.Expr() as left, n.Expr() as right]:
            return _clamped(build.binary(op, left, right))
        case n.Binary(op="/"), [n.Expr() as left, n.Expr(value=int(divisor)) as right] if divisor > 0:
            return build.binary("/", left, right)
        case n.Builtin(name="min" | "max" as name), [n.Expr() as left, n.Expr() as right]:
            return build.extreme(name, left, right)
    return None


def _spelling(expr: n.Expr) -> object:
    """`(unsigned) bin < n` is a test of `bin`."""
    is_plain_cast = isinstance(expr, n.Cast) and expr.operand.type.is_integer
    return _spelling(walk.children(expr)[0]) if is_plain_cast else updates.spelling(expr)


def _clamped(size: n.Expr) -> n.Expr:
    """A size within the range of an `int`, so that no product of two overflows."""
    size = build.folded(build.converted(size, LONG))
    if ranges.within(ranges.of(size), ranges.of_type(INT)):
        return size
    return build.extreme("max", build.extreme("min", size, build.literal(INT.most)), build.ZERO)


def _product(left: n.Expr, right: n.Expr) -> n.Expr:
    return _clamped(build.multiply(_clamped(left), _clamped(right)))
