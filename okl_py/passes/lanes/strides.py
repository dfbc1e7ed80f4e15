"""How each value in the body of a loop changes from one iteration to the next.

A *stride* of 0 means that the value is the same, and any other number that an integer or a pointer grows by so much.
None means that nothing is known. The order of statements is ignored, so a variable has one stride throughout.

Memory that is read at one address has one value for all iterations, since they would have a race if it had not.
"""

from __future__ import annotations

from okl_py.passes.lanes import effects
from okl_py.tree import build, places, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG, UINT, ULONG, Array, Pointer, Type

Stride = int | None
_EXACT_TYPES = INT, LONG, ULONG
"""A signed sum does not overflow, and an `unsigned long` one wraps around only as an address does."""
_MOST_STRIDE = 2**20
"""A larger one counts as unknown, so that its multiples fit an `int`."""


class Strides:
    def __init__(self, body: n.Body, counter: n.Symbol) -> None:
        self.own = walk.declared_in(body)
        """The variables of which each iteration has its own."""
        self.apart: set[n.Stmt] = set()
        """The statements that cannot be run once for several iterations, but only for each in turn."""
        self.forks: set[n.Stmt] = set()
        """The branches that some iterations may take and others not."""
        pointed_into = {symbol for symbol in places.pointed_into(*body) & self.own if not symbol.is_constant}
        self._known: dict[n.Symbol, Stride] = {counter: 1, **dict.fromkeys(pointed_into)}
        before = None
        while before != self._known:
            before = dict(self._known)
            self._visit(body)

    def of_variable(self, symbol: n.Symbol) -> Stride:
        return self._known.get(symbol, 0)

    def of(self, expr: n.Expr) -> Stride:
        """The stride of a value. That of a pointer is in elements."""
        if expr.value is not None:
            return 0
        match expr:
            case n.Variable() | n.Index() | n.Dereference() | n.Member() if isinstance(expr.type, Array):
                return _in_elements(self.of_address(expr), build.pointee(expr.type))
            case n.Variable():
                return self.of_variable(expr.symbol)
            case n.AddressOf():
                return _in_elements(self.of_address(expr.operand), expr.operand.type)
            case n.Index() | n.Dereference() | n.Member():
                return 0 if self.of_address(expr) == 0 else None
            case n.Cast():
                return _converted(self.of(expr.operand), build.decayed(expr.operand), expr.type)
        strides = [self.of(operand) for operand in walk.children(expr)]
        return 0 if all(stride == 0 for stride in strides) else _of_arithmetic(expr, strides)

    def of_address(self, place: n.Expr) -> Stride:
        """By how many bytes a place moves. It is unknown within a variable that differs between the iterations."""
        root, selectors = whole = places.of(place)
        parts: list[tuple[Stride, int]] = []
        if whole.pointer is None:
            parts.append(
                (0 if (self.of_variable(whole.variable) if whole.variable else self.of(root)) == 0 else None, 1)
            )
        else:
            parts.append((self.of(whole.pointer), root.type.size))
        indices = (each for each in (root, *selectors) if isinstance(each, n.Index))
        parts += [(self.of(each.index), each.type.size) for each in indices]
        return None if any(stride is None for stride, _ in parts) else sum((s or 0) * size for s, size in parts)

    def _visit(self, body: n.Body) -> None:
        for statement in body:
            self._visit(walk.substatements(statement))
            if isinstance(statement, n.Loop) and statement.step:
                self._note_effect(n.Evaluate(statement.span, statement.step))
            self._note_effect(statement)
            if self._is_apart(statement):
                self.apart.add(statement)
            elif isinstance(statement, n.If) and self.of(statement.condition) != 0:
                self.forks.add(statement)
            else:
                continue
            self._known |= dict.fromkeys(self.changed_by(statement))

    def changed_by(self, statement: n.Stmt) -> set[n.Symbol]:
        """An iteration's own variables that a statement assigns to, and that outlive it."""
        return (effects.written(statement) & self.own) - walk.declared_in([statement])

    def _note_effect(self, statement: n.Stmt) -> None:
        if isinstance(statement, n.Declare) and (init := statement.init):
            stride, type = self.of(init) if not isinstance(init, n.Braces) or init.items else 0, statement.symbol.type
            if statement.final and type in (INT, UINT):  # The values of an iterator fit its type.
                self._note(statement.symbol, self._of_iterator(init))
            else:
                self._note(statement.symbol, _converted(stride, build.decayed(init), type))
        elif (store := effects.as_store(statement)) and (symbol := places.of(store.target).variable) in self.own:
            value = build.binary(store.op, store.target, store.source) if store.op else store.source
            stride = _converted(self.of(value), build.decayed(value), store.target.type)
            if not isinstance(store.target, n.Variable):
                stride = 0 if stride == self.of_address(store.target) == 0 else None
            self._note(symbol, stride)

    def _of_iterator(self, init: n.Expr) -> Stride:
        match init:
            case n.Binary(op="+", left=start, right=n.Variable() as position) if self.of(start) == 0:
                return self.of(position)
        return self.of(init)

    def _note(self, symbol: n.Symbol | None, stride: Stride) -> None:
        if symbol and self._known.setdefault(symbol, stride) != stride:
            self._known[symbol] = None

    def _is_apart(self, statement: n.Stmt) -> bool:
        match statement:
            case n.Evaluate():
                return not effects.as_store(statement)
            case n.Declare() | n.If():
                return not effects.only_reads(*walk.expressions(statement))
            case n.Loop():
                return not self._has_common_header(statement) or self._is_left_by_some(statement)
        return not isinstance(statement, n.Block | n.Break | n.Continue)

    def _has_common_header(self, loop: n.Loop) -> bool:
        """Whether a loop's header, if it is run for the first iteration, does all that it would for the others."""
        parts = *loop.init, *([n.Evaluate(loop.span, loop.step)] if loop.step else [])
        for part in parts:
            store = effects.as_store(part)
            symbol = part.symbol if isinstance(part, n.Declare) else store and places.of(store.target).variable
            if part in self.apart or not symbol or symbol not in self.own or self.of_variable(symbol) is None:
                return False
        return loop.condition is None or (effects.only_reads(loop.condition) and self.of(loop.condition) == 0)

    def _is_left_by_some(self, loop: n.Loop) -> bool:
        jumps = {*walk.jumps_out(loop.body, n.Break), *walk.jumps_out(loop.body, n.Continue)}
        differing = (each for each in walk.statements(loop.body) if each in self.apart or each in self.forks)
        return bool(jumps) and not jumps.isdisjoint(walk.statements(differing))


def _of_arithmetic(expr: n.Expr, strides: list[Stride]) -> Stride:
    if None in strides or not (expr.type in _EXACT_TYPES or isinstance(expr.type, Pointer)):
        return None
    first, last = strides[0] or 0, strides[-1] or 0
    match expr:
        case n.Unary(op="-"):
            stride = -first
        case n.Binary(op="+" | "-" as op):
            stride = first + last if op == "+" else first - last
        case n.Binary(op="*", left=n.Expr(value=int(factor))) | n.Binary(op="*", right=n.Expr(value=int(factor))):
            stride = factor * (first + last)
        case _:
            return None
    return stride if abs(stride) <= _MOST_STRIDE else None


def _converted(stride: Stride, source: Type, target: Type) -> Stride:
    if isinstance(source, Pointer) and isinstance(target, Pointer):
        keeps_stride = source.target == target.target
    else:
        keeps_stride = target in _EXACT_TYPES and (
            source is target or (source.is_integer and source.size <= 4 < target.size)
        )
        keeps_stride |= (source, target) == (LONG, ULONG)
    return stride if stride == 0 or keeps_stride else None


def _in_elements(stride_bytes: Stride, element: Type) -> Stride:
    if stride_bytes is None or not element.size or stride_bytes % element.size:
        return None
    return stride_bytes // element.size
