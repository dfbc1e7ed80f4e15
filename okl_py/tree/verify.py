"""Checks that a tree is well formed. A failure is a fault of the pass that made the tree, never of the source.

Scopes and types are always checked. What holds only from some pass on is a `Promise`, which that pass's stage names.
Types are compared as C lays them out: qualifiers and address spaces do not count, and `UNKNOWN` fits anywhere.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from okl_py.diagnostics import NOWHERE, Span
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.arithmetic import Number, convert
from okl_py.tree.types import BOOL, UNKNOWN, VOID, Array, Opaque, Pointer, Record, Scalar, Type

Promise = Callable[[n.Body], None]
"""A check that raises `MalformedTree` unless a body has some property."""

_VISIBLE_EVERYWHERE = (n.Storage.FILE, n.Storage.ENUMERATOR)


class MalformedTree(AssertionError):
    def __init__(self, node: n.Node, problem: str, near: Span = NOWHERE) -> None:
        """`near` places a generated node, which has no position of its own."""
        if node.span is not NOWHERE:
            place = f"at {node.span.position}"
        else:
            place = "in generated code" if near is NOWHERE else f"in generated code near {near.position}"
        super().__init__(f"{type(node).__name__} {place}: {problem}")
        self.node, self.problem = node, problem


def verify(body: n.Body, visible: Iterable[n.Symbol], promises: Iterable[Promise] = ()) -> None:
    """Check a body in which `visible` are in scope, and each helper that it reaches. Promises are about the body."""
    pending: list[tuple[n.Body, Iterable[n.Symbol], Type]] = [(body, visible, VOID)]
    seen: set[n.Function] = set()
    while pending:
        statements, parameters, result = pending.pop()
        checker = _FunctionChecker(parameters, result)
        checker.function(statements)
        for helper in checker.called:
            if helper not in seen:
                seen.add(helper)
                pending.append((helper.body or (), helper.parameters, helper.result))
    for promise in promises:
        promise(body)


# Scopes and jumps.


class _Enclosure(NamedTuple):
    """Which jumps and labels the statements around a statement allow."""

    takes_break: bool = False
    takes_continue: bool = False
    takes_case: bool = False
    span: Span = NOWHERE
    """The nearest place in the source, by which a message locates generated code."""


class _FunctionChecker:
    """Checks one function in one walk, and keeps track of the variables that are in scope."""

    def __init__(self, visible: Iterable[n.Symbol], result: Type) -> None:
        self.called: list[n.Function] = []
        self._visible = dict.fromkeys(visible)
        """The variables in scope, in the order of their declarations, so that leaving a scope pops its own."""
        self._result = result
        self._labels: set[str] = set()
        self._gotos: list[n.Goto] = []

    def function(self, body: n.Body) -> None:
        self._scope(body, _Enclosure())
        for goto in self._gotos:
            if goto.label not in self._labels:
                raise MalformedTree(goto, f"there is no label '{goto.label}'")

    def _scope(self, body: n.Body, around: _Enclosure) -> None:
        before = len(self._visible)
        for statement in body:
            self._statement(statement, around)
        self._leave(before)

    def _leave(self, count: int) -> None:
        while len(self._visible) > count:
            self._visible.popitem()

    def _statement(self, statement: n.Stmt, around: _Enclosure) -> None:
        if statement.span is not NOWHERE:
            around = around._replace(span=statement.span)
        before = len(self._visible)
        if isinstance(statement, n.Loop):
            for first in statement.init:
                self._statement(first, around)
        try:
            self._without_substatements(statement, around)
        except MalformedTree as error:
            raise MalformedTree(error.node, error.problem, around.span) from None
        match statement:
            case n.Loop():
                self._scope(statement.body, around._replace(takes_break=True, takes_continue=True))
                self._leave(before)
            case n.ParallelLoop():
                self._scope(statement.body, _Enclosure(takes_continue=True, span=around.span))
                self._leave(before)
            case n.Switch():
                self._scope(statement.body, around._replace(takes_break=True, takes_case=True))
            case n.If():
                self._scope(statement.body, around)
                self._scope(statement.otherwise, around)
            case n.Block():
                self._scope(statement.body, around)

    def _without_substatements(self, statement: n.Stmt, around: _Enclosure) -> None:
        """Check a statement, apart from the statements within it."""
        if isinstance(statement, n.Declare):  # As in C, a variable is in scope in its own initialiser.
            self._declare(statement.symbol, statement)
        self._expressions(walk.expressions(statement))
        if isinstance(statement, n.ParallelLoop):
            self._expressions([part for require in statement.requires for part in walk.expressions(require)])
            self._declare(statement.iterator, statement)
        self._jump(statement, around)
        if isinstance(statement, n.Return) and statement.expr:
            _check_conversion(statement.expr, self._result)
        _check_types(statement)

    def _declare(self, symbol: n.Symbol, statement: n.Stmt) -> None:
        if symbol in self._visible:
            raise MalformedTree(statement, f"'{symbol.name}' is declared again while it is in scope")
        self._visible[symbol] = None

    def _expressions(self, roots: list[n.Expr]) -> None:
        # Operands come first, so that the node that is blamed is the one that is wrong.
        for expr in reversed(list(walk.walk(*roots))):
            if isinstance(expr, n.Variable):
                if expr.symbol not in self._visible and expr.symbol.storage not in _VISIBLE_EVERYWHERE:
                    raise MalformedTree(expr, f"'{expr.symbol.name}' is not in scope")
            elif isinstance(expr, n.Call):
                self.called.append(expr.function)
            _check_types(expr)

    def _jump(self, statement: n.Stmt, around: _Enclosure) -> None:
        match statement:
            case n.Break() if not around.takes_break:
                raise MalformedTree(statement, "no ordinary loop or switch takes it")
            case n.Continue() if not around.takes_continue:
                raise MalformedTree(statement, "no loop takes it")
            case n.Case() if not around.takes_case:
                raise MalformedTree(statement, "no switch takes it")
            case n.Label():
                if statement.name in self._labels:
                    raise MalformedTree(statement, f"the function has another label '{statement.name}'")
                self._labels.add(statement.name)
            case n.Goto():
                self._gotos.append(statement)


# Types.


def _check_types(node: n.Node) -> None:
    """Check one node against its operands."""
    match node:
        case n.Variable():
            _check_agrees(node, build.variable(node.symbol), f"'{node.symbol.name}' has")
        case n.Unary():
            _check_agrees(node, build.unary(node.op, node.operand))
        case n.Binary():
            _check_agrees(node, build.binary(node.op, node.left, node.right))
        case n.Conditional():
            _check_condition(node.condition)
            _check_agrees(node, build.conditional(node.condition, node.then, node.otherwise))
        case n.Cast():
            _check_agrees(node, build.cast(node.operand, node.type))
        case n.Builtin():
            _check_agrees(node, build.builtin(node.name, node.type, *node.arguments))
        case n.Index():
            _check_pointer(node.base)
            _check_integer(node.index)
            _check_agrees(node, build.index(node.base, node.index))
        case n.Dereference():
            _check_pointer(node.pointer)
            _check_agrees(node, build.dereference(node.pointer))
        case n.AddressOf():
            _check_has_type(node, Pointer(node.operand.type))
        case n.Member():
            _check_member(node)
        case n.Increment():
            _check_assignable(node.target)
            _check_has_type(node, node.target.type)
        case n.Assign():
            _check_assignment(node.target, node.op, node.source)
            _check_has_type(node, node.target.type)
        case n.Atomic():
            _check_assignment(node.target, "", updates.updated(node.op, node.target, node.operand, node.expected))
            if node.result:
                _check_assignment(node.result, "", node.target)
        case n.Call():
            _check_call(node)
        case n.Braces():
            _check_braces(node)
        case n.Declare():
            _check_initialiser(node)
        case n.If() | n.Loop() | n.Require() if node.condition:
            _check_condition(node.condition)
        case n.Switch():
            _check_integer(node.subject)
        case n.ParallelLoop():
            for part in (build.variable(node.iterator), *walk.expressions(node)):
                _check_integer(part)


def _same_layout(a: Type, b: Type) -> bool:
    while isinstance(a, Pointer | Array) and a.__class__ is b.__class__:
        if isinstance(a, Array) and isinstance(b, Array) and a.length and b.length and a.length != b.length:
            return False
        a, b = build.pointee(a), build.pointee(b)
    return a is b or UNKNOWN in (a, b)


def _same_value(a: Number | None, b: Number | None) -> bool:
    return a == b or (a != a and b != b)  # A NaN is the same constant as a NaN.


def _check_has_type(expr: n.Expr, type: Type, origin: str = "its operands give") -> None:
    if not _same_layout(expr.type, type):
        raise MalformedTree(expr, f"it has the type '{expr.type}', but {origin} '{type}'")


def _check_agrees(expr: n.Expr, rebuilt: n.Expr, origin: str = "its operands give") -> None:
    """Check that an expression has the type and the constant value of one `rebuilt` from its operands."""
    _check_has_type(expr, rebuilt.type, origin)
    if not _same_value(expr.value, rebuilt.value):
        raise MalformedTree(expr, f"it has the value {expr.value}, but {origin} {rebuilt.value}")


def _check_integer(expr: n.Expr) -> None:
    if not expr.type.is_integer and expr.type is not UNKNOWN:
        raise MalformedTree(expr, f"an integer is needed here, not '{expr.type}'")


def _check_condition(expr: n.Expr) -> None:
    if isinstance(expr.type, Record) or expr.type is VOID:
        raise MalformedTree(expr, f"a value of type '{expr.type}' is neither true nor false")


def _check_pointer(expr: n.Expr) -> None:
    if not isinstance(expr.type, Pointer | Array) and expr.type is not UNKNOWN:
        raise MalformedTree(expr, f"a pointer or an array is needed here, not '{expr.type}'")


def _check_member(member: n.Member) -> None:
    record = member.base.type
    if not isinstance(record, Opaque) and not (isinstance(record, Record) and member.field in record.fields):
        raise MalformedTree(member, f"'{member.field.name}' is not a field of '{record}'")
    _check_has_type(member, member.field.type, "its field has")


def _check_assignable(expr: n.Expr) -> None:
    if isinstance(expr.type, Array) or not (build.is_lvalue(expr) or expr.type is UNKNOWN):
        raise MalformedTree(expr, "it cannot be assigned to")


def _check_assignment(target: n.Expr, op: str, source: n.Expr) -> None:
    _check_assignable(target)
    _check_conversion(build.binary(op, target, source, source.span) if op else source, target.type)


def _check_conversion(expr: n.Expr, type: Type) -> None:
    """Check that C turns an expression into a value of `type` by itself."""
    source = expr.type if isinstance(type, Array) else build.decayed(expr)
    if _same_layout(source, type) or (isinstance(source, Scalar) and isinstance(type, Scalar)):
        return
    if isinstance(source, Pointer) and (type is BOOL or (isinstance(type, Pointer) and type.target is VOID)):
        return
    raise MalformedTree(expr, f"its type '{source}' does not convert to '{type}'")


def _check_call(call: n.Call) -> None:
    name, parameters = call.function.name, call.function.parameters
    if len(call.arguments) != len(parameters):
        raise MalformedTree(call, f"'{name}' takes {len(parameters)} argument(s), not {len(call.arguments)}")
    for argument, parameter in zip(call.arguments, parameters, strict=True):
        _check_conversion(argument, parameter.type)
    _check_has_type(call, call.function.result, f"'{name}' returns")


def _check_braces(braces: n.Braces) -> None:
    type, count = braces.type, len(braces.items)
    if isinstance(type, Array):
        parts = [type.element] * min(count, type.length or count)
    elif isinstance(type, Record):
        parts = [field.type for field in (type.fields[:1] if type.keyword == "union" else type.fields)]
    else:
        raise MalformedTree(braces, f"'{type}' is not an aggregate")
    if count > len(parts):
        raise MalformedTree(braces, f"'{type}' has no room for {count} items")
    for item, part in zip(braces.items, parts, strict=False):
        _check_conversion(item, part)


def _check_initialiser(declaration: n.Declare) -> None:
    symbol, init = declaration.symbol, declaration.init
    if init is None:
        return
    _check_conversion(init, symbol.type)
    if symbol.value is not None and isinstance(symbol.type, Scalar):
        value = None if init.value is None else convert(init.value, symbol.type)
        if not _same_value(value, symbol.value):
            problem = f"'{symbol.name}' is the constant {symbol.value}, but its initialiser has the value {value}"
            raise MalformedTree(declaration, problem)


# Promises.


def no_loop_attributes(body: n.Body) -> None:
    """Every loop that had an attribute has become a parallel loop."""
    for statement in walk.statements(body):
        if isinstance(statement, n.Loop) and statement.attributes:
            raise MalformedTree(statement, f"an ordinary loop still has @{statement.attributes[0].name}")


def axes_are_numbered(body: n.Body) -> None:
    """Every parallel loop has an axis, which no loop of its level around it has."""
    for loop, path in _with_parallel_loops_around(body):
        if isinstance(loop, n.ParallelLoop):
            if loop.axis is None:
                raise MalformedTree(loop, "it has no axis")
            if any((other.level, other.axis) == (loop.level, loop.axis) for other in path):
                raise MalformedTree(loop, f"a loop around it is @{loop.level.value}({loop.axis}) too")


def outer_loops_form_one_chain(body: n.Body) -> None:
    """In each nest, an `@outer` loop holds at most one other directly, and not within an ordinary loop."""
    parents: set[n.ParallelLoop] = set()
    pending: list[tuple[n.Stmt, n.ParallelLoop | None, bool]] = [(s, None, False) for s in reversed(body)]
    while pending:
        statement, parent, repeated = pending.pop()
        if isinstance(statement, n.ParallelLoop) and statement.level is n.Level.OUTER:
            if parent and repeated:
                raise MalformedTree(statement, "an ordinary loop stands between it and the @outer loop around it")
            if parent in parents:
                raise MalformedTree(statement, "the @outer loop around it holds another beside it")
            if parent:
                parents.add(parent)
            parent, repeated = statement, False
        repeated = repeated or isinstance(statement, n.Loop)
        pending += [(inner, parent, repeated) for inner in reversed(walk.substatements(statement))]


def outer_loops_are_outermost(body: n.Body) -> None:
    """No `@outer` loop is inside an `@inner` loop."""
    for loop, path in _with_parallel_loops_around(body):
        is_outer = isinstance(loop, n.ParallelLoop) and loop.level is n.Level.OUTER
        if is_outer and any(other.level is n.Level.INNER for other in path):
            raise MalformedTree(loop, "it is still inside an @inner loop", path[-1].span)


def no_barrier_is_masked(body: n.Body, has_every_thread: Callable[[n.ParallelLoop], bool] = lambda loop: False) -> None:
    """No barrier is inside an `@inner` loop, except one of the user's own in loops that every thread enters."""
    for statement, path in _with_parallel_loops_around(body):
        if not isinstance(statement, n.Barrier):
            continue
        for loop in path:
            if loop.level is n.Level.INNER and (statement.reason or not has_every_thread(loop)):
                raise MalformedTree(statement, "it is still inside an @inner loop", loop.span)


def no_inner_loops(body: n.Body) -> None:
    """Every `@inner` loop has been lowered, to threads or to an ordinary loop."""
    if left := walk.parallel_loops(body, n.Level.INNER):
        raise MalformedTree(left[0], "an @inner loop is left")


def no_parallel_loops(body: n.Body) -> None:
    """The `@outer` loops have been lowered too."""
    if left := walk.parallel_loops(body):
        raise MalformedTree(left[0], f"an @{left[0].level.value} loop is left")


def _with_parallel_loops_around(body: n.Body) -> Iterator[tuple[n.Stmt, tuple[n.ParallelLoop, ...]]]:
    """Each statement, with the parallel loops around it from the outermost."""
    pending: list[tuple[n.Stmt, tuple[n.ParallelLoop, ...]]] = [(statement, ()) for statement in reversed(body)]
    while pending:
        statement, path = pending.pop()
        yield statement, path
        if isinstance(statement, n.ParallelLoop):
            path = (*path, statement)
        pending += [(inner, path) for inner in reversed(walk.substatements(statement))]
