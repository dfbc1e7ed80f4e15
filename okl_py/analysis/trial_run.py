"""Runs a few iterations of a nest symbolically, and lists the accesses that each makes to memory the nest writes.

Positions are numbers, and all else is symbolic (see symbolic.py). An ordinary loop makes its first trip only. Sizes are
taken to be large, so `i < n` holds. Past any other test that cannot be decided, an access carries it as a condition.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from okl_py.analysis.definitions import Definitions
from okl_py.analysis.facts import Facts
from okl_py.analysis.symbolic import FIRST_LOOP_BIT, Atoms, SymbolicValue, Taint, number, taints_of
from okl_py.tree import build, intrinsics, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.arithmetic import COMPARISONS, convert, operate
from okl_py.tree.types import INT, LONG, Array, Pointer, Scalar, Space, Type, common

_MOST_EVALUATIONS = 60_000
"""The run gives up after evaluating this many expressions."""
_DEEPEST_CALL = 8
_HIDDEN = Taint.UNKNOWN | Taint.OPAQUE
_SURE_DISTANCE_IN_A_TILE_LOOP = 2
"""A `@tile` loop is taken to have two iterations this far apart. Any other loop is only taken to have neighbours."""


class UndecidedTest(NamedTuple):
    """A test that the run could not decide, and the outcome that it has assumed."""

    test: SymbolicValue
    holds: bool


class TracedAccess(NamedTuple):
    """One access to memory."""

    address: SymbolicValue
    stored: SymbolicValue | None
    """The value that is written, or None for a read."""
    conditions: tuple[UndecidedTest, ...]
    at: n.Expr


class Trace(NamedTuple):
    """What one iteration of a parallel loop has done."""

    position: int
    is_certain: bool
    """False if a sensible launch may not have this iteration."""
    accesses: list[TracedAccess]


class TooLargeToRun(Exception):
    """The nest is too large to be run to its end."""


class TrialRun:
    """An interpreter over symbolic values, for one nest."""

    def __init__(
        self,
        facts: Facts,
        first: int,
        distances: Callable[[n.ParallelLoop], Sequence[int]],
        compare: Callable[[n.ParallelLoop, int, Sequence[Trace]], None],
    ) -> None:
        """Each parallel loop runs at position `first`, and at its `distances` from there.

        Then `compare` is given the loop, its bit in `SymbolicValue.taints`, and the traces.
        """
        self._facts, self._first, self._distances, self._compare = facts, first, distances, compare
        self.has_skipped_code = False
        """Whether a test of a position has kept the run from some code."""
        self._atoms = Atoms()
        self._written = {access.cell for access in facts.accesses if access.writes and access.cell.is_memory}
        self._host_values: dict[n.Symbol, SymbolicValue] = {}
        self._changing: dict[n.Symbol, bool] = {}
        self._assigned: dict[n.Stmt, list[n.Symbol]] = {}
        self._bits: dict[n.Stmt, int] = {}
        self._helpers: dict[n.Function, Definitions] = {}
        self._definitions = facts.definitions
        self._values: dict[n.Symbol, SymbolicValue] = {}
        self._conditions: tuple[UndecidedTest, ...] = ()
        self._trace: list[TracedAccess] = []
        self._results: list[tuple[SymbolicValue, tuple[UndecidedTest, ...]]] = []
        self._explores = self._sizes_are_large = True
        """Only the first iteration of a loop explores, which is to try several iterations of the loops inside it."""
        self._evaluations = self._depth = 0

    # Statements. Each method says whether the code after them may be reached.

    def run(self, body: n.Body) -> bool:
        return all(map(self._statement, body))

    def _statement(self, statement: n.Stmt) -> bool:
        match statement:
            case n.Declare(symbol=symbol, init=init):
                self._set(symbol, self._converted(self._value(init), init, symbol.type) if init else None)
            case n.Evaluate():
                self._value(statement.expr)
            case n.Block():
                return self.run(statement.body)
            case n.If(body=body, otherwise=otherwise):
                test = self._value(statement.condition)
                goes_on = self._branch(test, lambda: self.run(body), lambda: self.run(otherwise))
                if test.constant is not None and test.taints >= FIRST_LOOP_BIT:
                    self.has_skipped_code |= not goes_on or bool(otherwise if test.constant else body)
                return goes_on
            case n.Loop():
                self._loop(statement)
            case n.ParallelLoop():
                self._parallel_loop(statement)
            case n.Return(expr=expr):
                self._results.append((self._value(expr) if expr else number(0), self._conditions))
                return False
            case n.Break() | n.Continue():
                return False
            case n.Switch() | n.Atomic():
                self._forget(statement)
                if walk.jumps_out([statement], n.Continue) or _returns(statement):
                    self._conditions += (UndecidedTest(self._atoms.unknown(), True),)
        return True

    def _branch(self, test: SymbolicValue, then: Callable[[], bool], otherwise: Callable[[], bool]) -> bool:
        """Runs the arm that a test chooses. If it is undecided, runs both and merges what they leave."""
        if test.constant is not None:
            return then() if test.constant else otherwise()
        values, conditions, ends = self._values, self._conditions, []
        for holds, arm in ((True, then), (False, otherwise)):
            self._values, self._conditions = dict(values), (*conditions, UndecidedTest(test, holds))
            if arm():
                ends.append((self._values, self._conditions))
        if len(ends) == 2:
            (ours, first), (theirs, second) = ends
            self._values = {
                each: ours[each] if ours[each] == theirs[each] else self._atoms.unknown() for each in values
            }
            has_jumps = max(len(first), len(second)) > len(conditions) + 1
            self._conditions = (*conditions, UndecidedTest(self._atoms.unknown(), True)) if has_jumps else conditions
        elif ends:
            self._values, self._conditions = ends[0]
        return bool(ends)

    def _loop(self, loop: n.Loop) -> None:
        conditions = self._conditions
        self.run(loop.init)
        for counter in walk.declared_in(loop.init) & self._values.keys():
            value = self._values[counter]
            self._values[counter] = value._replace(taints=value.taints | self._bit(loop))
        test = self._value(loop.condition) if loop.condition and loop.tests_first else number(1)
        self._branch(test, lambda: self.run(loop.body), lambda: True)
        self._forget(loop)
        self._conditions = (*conditions, UndecidedTest(self._atoms.unknown(), True)) if _returns(loop) else conditions

    def _parallel_loop(self, loop: n.ParallelLoop) -> None:
        self._forget(loop)
        ends = [self._value(end) for end in (loop.count, loop.limit) if end]
        count = min([ranges.of(loop.count)[1], *(end.constant for end in ends if end.constant is not None)])
        # The grid may well have a single tile, and an index that is worked out for a later one may meet any other.
        may_be_single = loop.level is n.Level.OUTER and ends[0].constant is None
        first = 0 if may_be_single else max(min(self._first, count - 2), 0)
        further = [first + distance for distance in self._distances(loop)] if self._explores else []
        is_constant = all(end.constant is not None for end in ends)
        grows = loop.level is n.Level.INNER and self._grows(loop)
        start, step = self._value(loop.start), self._value(loop.step)
        saved = self._values, self._conditions, self._trace, self._explores, self._sizes_are_large
        values, conditions, accesses, explores, sizes_are_large = saved
        traces = []
        for position in (position for position in (first, *further) if position < count):
            iterator = self._atoms.add(start, self._atoms.multiply(step, number(position, self._bit(loop))))
            self._values, self._conditions, self._trace = {**values, loop.iterator: iterator}, conditions, []
            self._explores = explores and position == first
            self._sizes_are_large = sizes_are_large and position - first <= (
                _SURE_DISTANCE_IN_A_TILE_LOOP if loop.limit else 1
            )
            traces.append(Trace(position, is_constant or (grows and self._sizes_are_large), self._trace))
            self.run(loop.body)
        self._values, self._conditions, self._trace, self._explores, self._sizes_are_large = saved
        accesses += traces[0].accesses if traces else ()
        if len(traces) > 1:
            self._compare(loop, self._bit(loop), traces)

    def _grows(self, loop: n.ParallelLoop) -> bool:
        """Whether a loop has as many iterations as one likes, or fills its block, once the sizes are large."""
        end = self._value(loop.distance if loop.limit is None else loop.limit)
        return end.sign_for_large_sizes > 0 and self._value(loop.stride).constant is not None

    def _bit(self, loop: n.Stmt) -> int:
        """The taint of the values that depend on the position or the trip in a loop."""
        return self._bits.setdefault(loop, FIRST_LOOP_BIT << len(self._bits))

    def _forget(self, statement: n.Stmt) -> None:
        """Makes each variable unknown that a statement may change."""
        if statement not in self._assigned:
            inside = Definitions((statement,))
            self._assigned[statement] = [symbol for symbol in walk.symbols_in(statement) if inside.is_modified(symbol)]
        for symbol in self._assigned[statement]:
            if symbol in self._values:
                self._values[symbol] = self._atoms.unknown()

    def _set(self, symbol: n.Symbol, value: SymbolicValue | None) -> None:
        """Gives a variable its first value, if it is a private number or pointer that no pointer can change."""
        is_private = symbol.storage in (n.Storage.LOCAL, n.Storage.PARAMETER)
        is_exposed = self._definitions.is_addressed(symbol) and self._definitions.is_modified(symbol)
        if is_private and isinstance(symbol.type, Scalar | Pointer) and not is_exposed:
            self._values[symbol] = value or self._atoms.unknown()

    # Expressions

    def _value(self, expr: n.Expr) -> SymbolicValue:
        self._evaluations += 1
        if self._evaluations > _MOST_EVALUATIONS:
            raise TooLargeToRun
        if expr.value is not None:
            return number(expr.value) if isinstance(expr.value, int) else self._atoms.atom(expr.value)
        match expr:
            case n.Variable(symbol=symbol) if symbol in self._values:
                return self._values[symbol]
            case n.Variable(symbol=symbol, type=Scalar() | Pointer()) if symbol in self._facts.host.symbols:
                return self._of_the_host(symbol)
            case n.Variable() | n.Index() | n.Member() | n.Dereference():
                address = self._address(expr)
                return address if isinstance(expr.type, Array) else self._load(address, expr)
            case n.AddressOf():
                return self._address(expr.operand)
            case n.Assign():
                return self._assign(expr.target, expr.op, expr.source)
            case n.Increment():
                self._assign(expr.target, expr.op[0], build.ONE)
                return self._atoms.unknown()
            case n.Binary(op="&&"):
                return self._choice(expr.left, expr.right, build.ZERO)
            case n.Binary(op="||"):
                return self._choice(expr.left, build.ONE, expr.right)
            case n.Conditional():
                return self._choice(expr.condition, expr.then, expr.otherwise)
            case n.Binary():
                return self._operate(expr.op, expr.left, self._value(expr.left), expr.right)
            case n.Unary(op="!"):
                return self._operate("==", expr.operand, self._value(expr.operand), build.ZERO)
            case n.Unary(op="-"):
                return self._operate("-", build.ZERO, number(0), expr.operand)
            case n.Cast():
                return self._converted(self._value(expr.operand), expr.operand, expr.type)
            case n.Call():
                return self._call(expr)
        operands = [self._value(operand) for operand in walk.children(expr)]
        if isinstance(expr, n.Builtin) and expr.name == "distance":
            return self._atoms.add(operands[1], operands[0], -1)
        if isinstance(expr, n.Builtin) and intrinsics.of(expr).is_pure:
            return (self._atoms.opaque if expr.type.is_integer else self._atoms.apply)(expr.name, *operands)
        return self._atoms.unknown()

    def _of_the_host(self, symbol: n.Symbol) -> SymbolicValue:
        """The value of a host variable. Only a parameter is a size; a local stands for its only definition."""
        if symbol not in self._host_values:
            definitions, is_pointer = self._facts.host.definitions, isinstance(symbol.type, Pointer)
            is_size = symbol.storage is n.Storage.PARAMETER and not definitions.is_modified(symbol)
            taints = 0 if is_size or is_pointer else Taint.OPAQUE.value
            self._host_values[symbol] = self._atoms.atom(symbol, taints, symbol if is_pointer else None)
            init = definitions.value_of(symbol)
            if init and symbol.type.is_integer and not any(map(definitions.is_modified, walk.symbols_in(init))):
                self._host_values[symbol] = self._converted(self._value(init), init, symbol.type)
        return self._host_values[symbol]

    def _converted(self, value: SymbolicValue, source: n.Expr, type: Type) -> SymbolicValue:
        if source.type == type or (isinstance(type, Pointer) and isinstance(source.type, Pointer | Array)):
            return value
        if isinstance(type, Scalar) and type.is_integer and source.type.is_integer:
            if value.constant is not None:
                return number(int(convert(value.constant, type) or 0), value.taints)
            if type.size >= INT.size:
                return value
        return self._atoms.opaque(type, value) if type.is_integer else self._atoms.apply(type, value)

    def _operate(self, op: str, left: n.Expr, a: SymbolicValue, right: n.Expr) -> SymbolicValue:
        """Applies a binary operator. `a` is the value of `left`, which has been evaluated already."""
        atoms, b = self._atoms, self._value(right)
        if op == ",":
            return b
        if isinstance(left.type, Pointer | Array) and right.type.is_integer and op in ("+", "-"):
            return atoms.add(a, b, build.pointee(left.type).size * (1 if op == "+" else -1))
        if not (isinstance(left.type, Scalar) and isinstance(right.type, Scalar)):
            return atoms.unknown()
        type = common(left.type, left.type if op in ("<<", ">>") else right.type)
        if type.is_float and op in COMPARISONS:  # Such a test is taken to depend on the data, not to pick a position.
            return atoms.apply(op, a, b)._replace(taints=Taint.DATA | taints_of(a, b) & Taint.UNKNOWN)
        if type.is_float:
            return atoms.apply(op, a, b)
        if a.constant is not None and b.constant is not None:
            folded = operate(op, a.constant, b.constant, type)
            return atoms.unknown() if folded is None else number(int(folded), taints_of(a, b))
        if op in ("<", "<=", ">", ">=") and self._sizes_are_large and taints_of(a, b) >= FIRST_LOOP_BIT:
            may_wrap = not type.signed and any(factor < 0 for _, factor in (*a.terms, *b.terms))
            if not may_wrap and (sign := atoms.add(a, b, -1).sign_for_large_sizes):
                return number(int(operate(op, sign, 0, LONG) or 0), taints_of(a, b))
        if op in ("+", "-"):
            return atoms.add(a, b, 1 if op == "+" else -1)
        return atoms.multiply(a, b) if op == "*" else atoms.opaque(op, a, b)

    def _choice(self, condition: n.Expr, then: n.Expr, otherwise: n.Expr) -> SymbolicValue:
        """The value of a `?:`, or of an `&&` or `||` that is written as one."""
        test, found = self._value(condition), list[SymbolicValue]()

        def take(arm: n.Expr) -> bool:
            found.append(self._value(arm))
            return True

        self._branch(test, lambda: take(then), lambda: take(otherwise))
        if len(found) == 2:
            return self._atoms.opaque("?", test, *found)
        is_logical = then is build.ONE or otherwise is build.ZERO
        chosen = number(int(bool(found[0].constant))) if is_logical and found[0].constant is not None else found[0]
        return chosen._replace(taints=taints_of(test, found[0]) if chosen.constant is not None else chosen.taints)

    def _call(self, call: n.Call) -> SymbolicValue:
        function, arguments = call.function, [self._value(argument) for argument in call.arguments]
        if function not in self._helpers:
            self._helpers[function] = Definitions(function.body or ())
        if self._depth >= _DEEPEST_CALL:
            return self._atoms.unknown()
        saved = self._values, self._conditions, self._definitions, self._results
        self._values, self._definitions, self._results = {}, self._helpers[function], []
        for parameter, argument, value in zip(function.parameters, call.arguments, arguments, strict=True):
            self._set(parameter, self._converted(value, argument, parameter.type))
        self._depth += 1
        self.run(function.body or ())
        self._depth -= 1
        results = self._results
        self._values, self._conditions, self._definitions, self._results = saved
        return results[0][0] if len(results) == 1 and results[0][1] == self._conditions else self._atoms.unknown()

    # Memory

    def _address(self, place: n.Expr) -> SymbolicValue:
        match place:
            case n.Variable(symbol=symbol):
                return self._atoms.atom(("&", symbol), base=symbol if symbol.storage is n.Storage.SHARED else None)
            case n.Index():
                return self._atoms.add(self._value(place.base), self._value(place.index), place.type.size)
            case n.Member():
                return self._atoms.add(self._address(place.base), number(place.field.offset))
            case n.Dereference():
                return self._value(place.pointer)
        self._value(place)
        return self._atoms.unknown()

    def _load(self, address: SymbolicValue, place: n.Expr) -> SymbolicValue:
        if address.base is None:
            return self._atoms.unknown()
        if not self._is_changing(address.base):
            return self._atoms.atom((place.type, address.terms), Taint.DATA | address.taints & _HIDDEN)
        self._note(address, None, place)
        return self._atoms.unknown(Taint.DATA | Taint.UNKNOWN)

    def _assign(self, target: n.Expr, op: str, source: n.Expr) -> SymbolicValue:
        symbol = target.symbol if isinstance(target, n.Variable) and target.symbol in self._values else None
        address = None if symbol else self._address(target)
        if op:
            old = self._load(address, target) if address else self._value(target)
            value = self._operate(op, target, old, source)
            value = self._converted(value, build.binary(op, target, source), target.type)
        else:
            value = self._converted(self._value(source), source, target.type)
        if symbol:
            self._values[symbol] = value
        elif address and address.base:
            self._note(address, value, target)
        return value

    def _note(self, address: SymbolicValue, stored: SymbolicValue | None, place: n.Expr) -> None:
        """Adds an access to the trace of the current iteration."""
        if "volatile" not in build.qualifiers_of(place):
            self._trace.append(TracedAccess(address, stored, self._conditions, place))

    def _is_changing(self, base: n.Symbol) -> bool:
        """Whether an array is `@shared`, or the nest may write to it."""
        if base not in self._changing:
            frame = self._facts.frame
            cells = {frame.cell(base)} if base.storage is n.Storage.SHARED else set()
            cells = cells or {cell for cell, _ in frame.targets(build.variable(base))}
            self._changing[base] = any(cell.space is Space.SHARED or cell in self._written for cell in cells)
        return self._changing[base]


def _returns(statement: n.Stmt) -> bool:
    return any(isinstance(inner, n.Return) for inner in walk.statements([statement]))
