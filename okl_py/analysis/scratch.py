"""Follows scratch variables: plain variables that a parallel loop writes, although they are declared outside it.

As plain C there is one such variable, while on a GPU each thread has its own. The two agree if no read can meet a
*stale* byte: one that another iteration may have written last. The analysis follows the stale bytes through the
nest. A write clears them only if it is sure to happen, so constant loops are run and helpers are entered.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from okl_py.analysis.addresses import AddressReader, SymbolicAddress
from okl_py.analysis.facts import Facts
from okl_py.analysis.linear import Algebra, Linear
from okl_py.analysis.points_to import Access, Frame
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Array, Record, Space

ByteMasks = dict[n.Symbol, int]
"""For each variable, a mask with a bit for each of its bytes."""
_MOST_VISITS = 50_000
"""After visiting this many statements, the analysis stops running constant loops and entering helpers."""
_MOST_BYTES = 2**16
"""The bytes of a variable from here on share one bit, which no write clears."""


class StaleRead(NamedTuple):
    """A read of a scratch variable that may see what another iteration wrote."""

    at: n.Node
    is_certain: bool
    """False if a write that the analysis could not follow may have made it harmless."""


def scratch_writes(frame: Frame, loop: n.ParallelLoop) -> dict[n.Symbol, Access]:
    """The plain variables from outside a loop that it may write, each with one such write."""
    writes = {
        symbol: access
        for access in reversed(frame.within(loop.body))
        if access.writes and access.cell.space is Space.PRIVATE
        if (symbol := access.cell.symbol) and symbol.storage is n.Storage.LOCAL
    }
    declared = walk.declared_in(loop.body) if writes else set()
    return {symbol: access for symbol, access in reversed(writes.items()) if symbol not in declared}


def stale_reads(facts: Facts) -> dict[n.Symbol, list[StaleRead]]:
    """The stale reads of each scratch variable that has any."""
    if not _declares_variables_between_loops(facts, facts.body):
        return {}
    watched = {symbol for loop in walk.parallel_loops(facts.body) for symbol in scratch_writes(facts.frame, loop)}
    if not watched:
        return {}
    flow = _StaleByteFlow(watched, facts.definitions.is_structured)
    flow.body(facts.body, {}, _Environment(facts.frame, AddressReader(facts.algebra(), ())))
    return {symbol: list(reads.values()) for symbol, reads in flow.found.items()}


def _declares_variables_between_loops(facts: Facts, body: n.Body) -> bool:
    """A quick test of whether a nest can have a scratch variable at all."""
    holders = [statement for statement in body if walk.holds_parallel_loop(statement)]
    plain = [s.symbol for s in body if isinstance(s, n.Declare) and s.symbol.storage is n.Storage.LOCAL]
    if holders and any(map(facts.definitions.is_modified, plain)):
        return True
    return any(_declares_variables_between_loops(facts, walk.substatements(holder)) for holder in holders)


def _either(*states: ByteMasks) -> ByteMasks:
    """The bytes that are stale on any of some paths."""
    joined: ByteMasks = {}
    for state in states:
        for symbol, mask in state.items():
            joined[symbol] = joined.get(symbol, 0) | mask
    return joined


@dataclass(frozen=True)
class _Environment:
    """Where the analysis is: in the nest or in a helper, and in which trip of the loops that it runs."""

    frame: Frame
    addresses: AddressReader
    numbers: dict[n.Symbol, int] = field(default_factory=dict)
    """The values of the counters, and of a helper's integer parameters."""
    pointers: dict[n.Symbol, tuple[n.Symbol, int]] = field(default_factory=dict)
    """The variable and the byte that each of a helper's pointer parameters points at."""
    is_conditional: bool = False

    def number(self, form: Linear) -> int | None:
        """The value of a form here, if all its terms are known."""
        total = form.constant
        for term, factor in form.terms.items():
            if not isinstance(term.expr, n.Variable) or term.expr.symbol not in self.numbers:
                return None
            total += factor * self.numbers[term.expr.symbol]
        return total

    def value(self, expr: n.Expr) -> int | None:
        form = self.addresses.algebra.of(expr)
        return None if form.wraps or not expr.type.is_integer else self.number(form)

    def located(self, address: SymbolicAddress | None) -> tuple[n.Symbol, int] | None:
        """The variable and the byte within it that an address means here, if both are known."""
        if address is None or (offset := self.number(address.offset)) is None:
            return None
        base, start = self.pointers.get(address.base, (address.base, 0))
        return base, start + offset


class _StaleByteFlow:
    """A forward data-flow analysis. Each method takes the stale bytes before some code, and gives those after it."""

    def __init__(self, watched: set[n.Symbol], is_structured: bool) -> None:
        self.found: dict[n.Symbol, dict[n.Node, StaleRead]] = {}
        self._watched = watched
        self._is_structured = is_structured
        self._doubtful: set[n.Symbol] = set()
        """The variables with a write that could not be followed exactly, so that no stale read of them is certain."""
        self._written: ByteMasks = {}
        self._at_jumps: ByteMasks = {}
        """The bytes that are stale at any jump out of the current body."""
        self._summaries: dict[n.Stmt, tuple[ByteMasks, ByteMasks]] = {}
        self._relevant: dict[tuple[Frame, n.Stmt], bool] = {}
        self._calls: list[n.Call] = []
        self._visits = 0

    def body(self, body: n.Body, stale: ByteMasks, env: _Environment, at_case: ByteMasks | None = None) -> ByteMasks:
        """`at_case` is given for the body of a switch, and has the bytes that are stale at the jump to a label."""
        for statement in body:
            if isinstance(statement, n.Label) or (isinstance(statement, n.Case) and at_case is None):
                stale = {symbol: self._whole(symbol) for symbol in self._watched}
                self._doubtful |= self._watched
            elif isinstance(statement, n.Case):
                stale = _either(stale, at_case or {})
            stale = self._statement(statement, stale, env)
        return stale

    def _statement(self, statement: n.Stmt, stale: ByteMasks, env: _Environment) -> ByteMasks:
        self._visits += 1
        if not self._is_relevant(statement, env.frame):
            if _jumps(statement):
                self._at_jumps = _either(self._at_jumps, stale)
            return stale
        if isinstance(statement, n.Loop):
            return self._loop(statement, self.body(statement.init, stale, env), env)
        stale, branch = self._expressions(statement, stale, env), replace(env, is_conditional=True)
        match statement:
            case n.Declare():
                return {symbol: mask for symbol, mask in stale.items() if symbol is not statement.symbol}
            case n.ParallelLoop():
                inside = walk.declared_in(statement.body)
                written = self._summary(statement, env)[0]
                stale = _either(stale, {symbol: mask for symbol, mask in written.items() if symbol not in inside})
                self._left_by_jumps(statement.body, stale, replace(env, is_conditional=False))
            case n.If():
                return _either(self.body(statement.body, stale, branch), self.body(statement.otherwise, stale, branch))
            case n.Block():
                return self.body(statement.body, stale, env)
            case n.Switch():
                has_default = any(case.value is None for case in walk.cases_in(statement.body))
                at_end = self.body(statement.body, stale, branch, at_case=stale)
                return _either(at_end, self._at_jumps, {} if has_default else stale)
            case n.Return():
                self._at_jumps = _either(self._at_jumps, stale)
        return stale

    def _left_by_jumps(self, body: n.Body, stale: ByteMasks, env: _Environment) -> ByteMasks:
        """The state at the end of a body, or wherever it is left early."""
        outer, self._at_jumps = self._at_jumps, {}
        stale = _either(self.body(body, stale, env), self._at_jumps)
        returns = self._calls and any(isinstance(s, n.Return) for s in walk.statements(body))
        self._at_jumps = _either(outer, self._at_jumps) if returns else outer
        return stale

    def _loop(self, loop: n.Loop, stale: ByteMasks, env: _Environment) -> ByteMasks:
        if walk.holds_parallel_loop(loop):
            stale = _either(stale, self._summary(loop, env)[1])
        elif header := env.frame.definitions.counted.get(loop):
            start, bound = env.value(header.start), env.value(header.bound)
            if start is not None and bound is not None and not walk.jumps_out(loop.body, n.Break):
                values = header._replace(start=build.literal(start), bound=build.literal(bound)).values or range(0)
                if not values[max(_MOST_VISITS - self._visits, 0) :]:
                    for value in values:
                        at = replace(env, numbers={**env.numbers, header.counter: value})
                        stale = self._left_by_jumps(loop.body, stale, at)
                    return stale
        if loop.tests_first:
            stale = self._expressions(loop, stale, env, [loop.condition] if loop.condition else [])
        at_end = self._left_by_jumps(loop.body, stale, replace(env, is_conditional=True))
        self._expressions(loop, at_end, env)
        return _either(stale, at_end) if loop.tests_first else at_end

    def _summary(self, loop: n.Loop | n.ParallelLoop, env: _Environment) -> tuple[ByteMasks, ByteMasks]:
        """What one trip through a loop's body may write, and what it may leave stale."""
        if loop not in self._summaries:
            saved = self.found, self._written, self._doubtful
            self.found, self._written, self._doubtful = {}, {}, set()
            left = self._left_by_jumps(loop.body, {}, env)
            self._summaries[loop] = self._written, left
            self.found, self._written, self._doubtful = saved
        self._written = _either(self._written, self._summaries[loop][0])
        return self._summaries[loop]

    def _expressions(
        self, statement: n.Stmt, stale: ByteMasks, env: _Environment, parts: list[n.Expr] | None = None
    ) -> ByteMasks:
        """Follows a statement's own expressions, or some `parts` of them."""
        accesses = [a for node in ([statement] if parts is None else parts) for a in env.frame.accesses(node)]
        if isinstance(statement, n.Atomic) and statement.row_axes and statement.space is Space.PRIVATE:
            # Every thread of the row will make this write alike, once the row's loop has ended.
            accesses = [access for access in accesses if not (access.writes and access.at is statement.target)]
        optional, entered = walk.optional_parts(statement), set()
        for access in (access for access in accesses if access.cell.symbol in self._watched):
            at = access.at
            if isinstance(at, n.Call) and at not in self._calls and self._visits < _MOST_VISITS:
                after = stale if at in entered else self._call(at, stale, env)
                entered.add(at)
            else:
                after = self._access(access, stale, env)
            stale = _either(stale, after) if at in optional else after
        return stale

    def _call(self, call: n.Call, stale: ByteMasks, env: _Environment) -> ByteMasks:
        frame = env.frame.callees[call]
        steady = [p for p in call.function.parameters if not frame.definitions.is_modified(p)]
        inside = _Environment(frame, AddressReader(Algebra(frame.definitions, ()), steady))
        for parameter, argument in zip(call.function.parameters, call.arguments, strict=True):
            if parameter in steady and (number := env.value(build.converted(argument, parameter.type))) is not None:
                inside.numbers[parameter] = number
            elif parameter in steady and (place := env.located(env.addresses.pointed_at(argument))):
                inside.pointers[parameter] = place
        outer = self._at_jumps
        self._calls.append(call)
        stale = self._left_by_jumps(frame.body, stale, inside)
        self._calls.pop()
        self._at_jumps = outer
        return stale

    def _access(self, access: Access, stale: ByteMasks, env: _Environment) -> ByteMasks:
        symbol, at = access.cell.symbol, access.at
        assert symbol is not None
        exact = self._bytes(symbol, at, env)
        mask = exact or self._whole(symbol)
        if not access.writes:
            if mask & stale.get(symbol, 0):
                is_certain = symbol not in self._doubtful and not isinstance(at, n.OpaqueCode | n.Call)
                where = self._calls[0] if self._calls else at
                self.found.setdefault(symbol, {}).setdefault(where, StaleRead(where, is_certain))
            return stale
        self._written[symbol] = self._written.get(symbol, 0) | mask
        if not exact or self._calls or (env.is_conditional and isinstance(symbol.type, Array | Record)):
            self._doubtful.add(symbol)
        return {**stale, symbol: stale.get(symbol, 0) & ~exact}

    def _bytes(self, symbol: n.Symbol, at: n.Node, env: _Environment) -> int:
        """The mask of the bytes of a variable that an access touches, or zero if they are not known exactly."""
        lvalues = [at]
        if isinstance(at, n.Builtin):  # The math library writes one number through each pointer.
            lvalues = [build.dereference(argument) for argument in at.arguments if build.pointee(argument.type).size]
        mask = 0
        for lvalue in lvalues:
            if not isinstance(lvalue, n.Variable | n.Index | n.Member | n.Dereference):
                return 0
            if (place := env.located(env.addresses.of(lvalue))) is None:
                return 0
            if place[0] is symbol:
                if not 0 <= place[1] <= _MOST_BYTES - lvalue.type.size:
                    return 0
                mask |= ((1 << lvalue.type.size) - 1) << place[1]
        return mask

    @staticmethod
    def _whole(symbol: n.Symbol) -> int:
        """The mask of all the bytes of a variable."""
        return (1 << min(symbol.type.size, _MOST_BYTES + 1)) - 1

    def _is_relevant(self, statement: n.Stmt, frame: Frame) -> bool:
        """Whether a statement, or one inside it, may matter to a watched variable."""
        if (frame, statement) not in self._relevant:
            touches = any(access.cell.symbol in self._watched for access in frame.accesses(statement))
            declares = isinstance(statement, n.Declare) and statement.symbol in self._watched
            inside = [self._is_relevant(inner, frame) for inner in walk.substatements(statement)]
            self._relevant[frame, statement] = touches or declares or any(inside) or not self._is_structured
        return self._relevant[frame, statement]


def _jumps(statement: n.Stmt) -> bool:
    """Whether a statement may end otherwise than at its end."""
    returns = any(isinstance(inner, n.Return) for inner in walk.statements([statement]))
    return returns or walk.has_jump_out([statement])
