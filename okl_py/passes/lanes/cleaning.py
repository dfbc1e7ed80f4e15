"""Makes the body of a loop plain enough for vectors: helpers are inlined, and structs become their members.

    double2 r = scaled(u[i], a);                 double r_x = a * u[i].x, r_y = a * u[i].y;
    v[i] = r;                                    v[i].x = r_x; v[i].y = r_y;

Each rewrite keeps every operation and its order, so none changes a value.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from itertools import takewhile

from okl_py.analysis.definitions import Definitions
from okl_py.passes.lanes import effects
from okl_py.tree import build, loops, places, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import initialisation
from okl_py.tree.simplify import simplify
from okl_py.tree.types import CONST, VOID, Array, Field, Record, Scalar

_DEEPEST_INLINING = 4
_MOST_INLINED_NODES = 4000
_MOST_MEMBERS = 8


def cleaned(body: n.Body, unwritten: Container[n.Symbol]) -> n.Body:
    """`unwritten` has the arrays and the pointers to memory that the loop leaves as they are."""
    body = loops.run_once(_without_skips(body), body[0].span) if body else ()
    for _ in range(_DEEPEST_INLINING):
        body = walk.map_statements(body, _with_calls_inlined)
    body = _without_single_trips(simplify(body))
    body = walk.map_statements(_Members(body).body(), _with_plain_initialiser)
    changing = effects.written(*body) | places.pointed_into(*body) | effects.shared_variables(*body)
    return _with_late_loads(body, unwritten, changing)


def _with_late_loads(body: n.Body, unwritten: Container[n.Symbol], changing: set[n.Symbol]) -> n.Body:
    """A load moves past the loops that do not need it, whose sums then have all the registers."""
    done, waiting = list[n.Stmt](), dict[n.Symbol, n.Stmt]()
    for at, statement in enumerate(body):
        used = walk.symbols_in(statement)
        done += [waiting.pop(symbol) for symbol in list(waiting) if symbol in used]
        match statement:
            case n.Declare(symbol=symbol, init=n.Index(base=n.Variable(symbol=array), index=index)):
                is_stable = array in unwritten and changing.isdisjoint(used) and not walk.may_trap(index)
                if is_stable and _has_loop_before_use(symbol, body[at + 1 :]):
                    waiting[symbol] = statement
                    continue
        done.append(walk.map_bodies(statement, lambda inner: _with_late_loads(inner, unwritten, changing)))
    return *done, *waiting.values()


def _has_loop_before_use(symbol: n.Symbol, body: n.Body) -> bool:
    before = tuple(takewhile(lambda statement: symbol not in walk.symbols_in(statement), body))
    return any(isinstance(each, n.Loop) for each in walk.statements(before))


def _without_skips(body: n.Body) -> n.Body:
    """`if (a) continue; work` as `if (!a) work`."""
    for at, statement in enumerate(body):
        match statement:
            case n.If(body=(n.Continue(),), otherwise=()):
                rest = _without_skips(body[at + 1 :])
                return *body[:at], n.If(statement.span, build.unary("!", statement.condition), rest)
    return body


def _with_plain_initialiser(statement: n.Stmt) -> n.Body:
    """A declaration keeps its initialiser only if that is a constant, or one value that does nothing else."""
    if not (isinstance(statement, n.Declare) and statement.init) or statement.symbol.is_constant:
        return (statement,)
    if effects.only_reads(statement.init) and not isinstance(statement.symbol.type, Array):
        return (statement,)
    return replace(statement, init=None), *initialisation(statement)


def _without_single_trips(body: n.Body) -> n.Body:
    def visit(loop: n.Stmt) -> n.Body:
        header = Definitions((loop,)).counted.get(loop) if isinstance(loop, n.Loop) else None
        if not (header and header.values and len(header.values[:2]) == 1 and isinstance(loop, n.Loop)):
            return (loop,)
        if walk.has_jump_out(loop.body):
            return (loop,)
        value = build.converted(build.literal(header.values[0]), header.counter.type)
        return (n.Block(loop.span, walk.rewrite_body(loop.body, walk.substituting({header.counter: value}))),)

    return simplify(walk.map_statements(body, visit))


# Helpers


def _with_calls_inlined(statement: n.Stmt) -> n.Body:
    """A call is moved ahead of its statement if that is sure to make it, and has no other effect until the end."""
    match statement:
        case n.Evaluate(expr=n.Call() as call) if _can_be_inlined(call):
            return (n.Block(statement.span, _inlined(call, None)),)
        case n.Evaluate() if effects.as_store(statement):
            pass
        case n.Declare(init=n.Expr() as init) if effects.only_reads(init) and not statement.symbol.is_constant:
            if statement.symbol in walk.symbols_in(init):
                return (statement,)
        case _:
            return (statement,)
    before: list[n.Stmt] = []
    optional = walk.optional_parts(statement)

    def visit(node: n.Node) -> n.Node | None:
        if not isinstance(node, n.Call) or node in optional or node.type is VOID or not _can_be_inlined(node):
            return None
        result = n.Symbol(f"{node.function.name}_value", node.type)
        before.extend((n.Declare(node.span, result), n.Block(node.span, _inlined(node, result))))
        return build.variable(result)

    statement = walk.rewrite(statement, visit)
    return *before, statement


def _can_be_inlined(call: n.Call) -> bool:
    body = call.function.body
    if not body or call.function.library or not effects.only_reads(*call.arguments):
        return False
    returns_early = any(isinstance(each, n.Return) and each is not body[-1] for each in walk.statements(body))
    return not returns_early and sum(1 for _ in walk.walk(*body)) <= _MOST_INLINED_NODES


def _inlined(call: n.Call, result: n.Symbol | None) -> n.Body:
    """The helper's body with variables of its own. The address of a variable stands for its parameter itself."""
    helper, body = call.function, call.function.body or ()
    is_modified, passing = Definitions(body).is_modified, list[n.Stmt]()
    fresh = {symbol: replace(symbol) for symbol in walk.declared_in(body)}
    values = {symbol: build.variable(new) for symbol, new in fresh.items()}
    for parameter, argument in zip(helper.parameters, call.arguments, strict=True):
        is_address = isinstance(argument, n.AddressOf) and isinstance(argument.operand, n.Variable)
        if is_address and not is_modified(parameter) and parameter not in places.pointed_into(*body):
            values[parameter] = argument
            continue
        if isinstance(argument, n.AddressOf) and not build.is_lvalue(argument.operand):
            temporary = n.Symbol(parameter.name, argument.operand.type)
            passing.append(n.Declare(call.span, temporary, argument.operand))
            argument = build.address_of(build.variable(temporary))
        local = replace(parameter, storage=n.Storage.LOCAL, restrict=False)
        passing.append(n.Declare(call.span, local, argument))
        values[parameter] = build.variable(local)

    def visit(statement: n.Stmt) -> n.Body:
        match statement:
            case n.Declare():
                return (replace(statement, symbol=fresh[statement.symbol]),)
            case n.Return(expr=n.Expr() as value):
                return (build.assign(build.variable(result), value) if result else n.Evaluate(value.span, value),)
        return () if isinstance(statement, n.Return) else (statement,)

    return *passing, *walk.map_statements(walk.rewrite_body(body, walk.substituting(values)), visit)


# Structs


class _Members:
    """Gives each member of a small struct a variable, if the struct is only ever copied whole or used by member."""

    def __init__(self, body: n.Body) -> None:
        self._body = body
        whole = {s for s in walk.declared_in(body) if _is_flat(s) and not s.is_constant} - places.pointed_into(*body)
        for statement in walk.statements(body) if whole else ():
            copy = _as_copy(statement)
            roots = [side for side in copy if not isinstance(side, n.Variable)] if copy else walk.expressions(statement)
            parts = (
                part for node in walk.walk(*roots) if not isinstance(node, n.Member) for part in walk.children(node)
            )
            whole -= {node.symbol for node in (*roots, *parts) if isinstance(node, n.Variable)}
            if isinstance(statement, n.Declare) and statement.init and not copy:
                whole.discard(statement.symbol)
            if isinstance(statement, n.Loop):
                whole -= {*walk.declared_in(loop_start := statement.init), *walk.symbols_in(*loop_start)}
        self._members = {
            symbol: {f: n.Symbol(f"{symbol.name}_{f.name}", f.type, symbol.qualifiers - CONST) for f in _fields(symbol)}
            for symbol in whole
        }

    def body(self) -> n.Body:
        if not self._members:
            return self._body
        return walk.rewrite_body(walk.map_statements(self._body, self._split), self._use)

    def _use(self, node: n.Node) -> n.Node | None:
        if isinstance(node, n.Member) and isinstance(node.base, n.Variable) and node.base.symbol in self._members:
            return build.variable(self._members[node.base.symbol][node.field], node.span)
        return None

    def _split(self, statement: n.Stmt) -> n.Body:
        declares = isinstance(statement, n.Declare) and statement.symbol in self._members
        copy = _as_copy(statement)
        if not (declares or any(isinstance(side, n.Variable) and side.symbol in self._members for side in copy or ())):
            return (statement,)
        if isinstance(statement, n.Declare):
            own = self._members.get(statement.symbol)
            if not own:
                assert statement.init
                items = tuple(_member(statement.init, field) for field in _fields(statement.symbol))
                return (replace(statement, init=n.Braces(statement.span, statement.symbol.type, None, items)),)
            init = statement.init
            return tuple(n.Declare(statement.span, own[field], init and _member(init, field)) for field in own)
        assert copy and isinstance(copy[0].type, Record)
        target, source = copy
        if not (isinstance(target, n.Variable) and target.symbol in self._members):
            items = tuple(_member(source, field) for field in copy[0].type.fields)
            return (build.assign(target, n.Braces(statement.span, target.type, None, items)),)
        values = {field: build.define(field.name, _member(source, field), field.type) for field in copy[0].type.fields}
        stores = (build.assign(build.member(walk.copy(target), field), use) for field, (_, use) in values.items())
        return (n.Block(statement.span, (*(declaration for declaration, _ in values.values()), *stores)),)


def _fields(symbol: n.Symbol) -> tuple[Field, ...]:
    return symbol.type.fields if isinstance(symbol.type, Record) else ()


def _is_flat(symbol: n.Symbol) -> bool:
    """Whether a variable is a struct of a few numbers with no padding, whose bytes a copy would have to keep."""
    type, fields = symbol.type, _fields(symbol)
    if not isinstance(type, Record) or type.keyword != "struct" or len(fields) > _MOST_MEMBERS:
        return False
    return all(isinstance(each.type, Scalar) for each in fields) and sum(each.type.size for each in fields) == type.size


def _as_copy(statement: n.Stmt) -> tuple[n.Expr, n.Expr] | None:
    """The target and the source of a statement that copies a struct, if the source's members can be had one by one."""
    if isinstance(statement, n.Declare) and statement.init and effects.only_reads(statement.init):
        target, source = build.variable(statement.symbol), statement.init
    elif store := effects.as_store(statement):
        target, source = store.target, store.source
    else:
        return None
    is_one_by_one = isinstance(source, n.Braces) or (build.is_lvalue(source) and not places.of(source).union)
    return (target, source) if isinstance(target.type, Record) and is_one_by_one else None


def _member(value: n.Expr, field: Field) -> n.Expr:
    if not isinstance(value, n.Braces):
        return build.member(walk.copy(value), field)
    assert isinstance(value.type, Record)
    at = value.type.fields.index(field)
    return build.converted(value.items[at], field.type) if at < len(value.items) else build.zero(field.type, value.span)
