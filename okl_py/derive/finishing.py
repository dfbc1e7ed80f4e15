"""The last touches to derived code, which make it valid OKL and easier to read."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from itertools import islice

from okl_py.derive import forms, loops
from okl_py.derive.gradients import Gradient, addition
from okl_py.derive.plain.rounding import without_idle_casts
from okl_py.derive.slicing import without_dead_code, without_unused_variables
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, Scalar

_MOST_PASSED = 6
"""How many statements a declaration may move past, to join one."""
_MOST_NODES_OF_A_SUM = 400
"""A longer sum goes on in further statements."""


def finished(body: n.Body, results: list[n.Symbol]) -> n.Body:
    body = _with_late_declarations(forms.with_own_symbols(without_dead_code(body, results)))
    body = without_idle_casts(_without_sure_flags(body))
    mentions = Counter(node.symbol for node in walk.walk(*body) if isinstance(node, n.Variable))
    body = walk.map_statements(_with_fewer_names(body, mentions), _plainer)
    written = forms.written_by(*body) | {loops.iterator_of(loop) for loop in loops.all_loops(body) if loop.init}

    def as_const(statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.Declare) and statement.symbol.storage is n.Storage.LOCAL:
            return (replace(statement, final=statement.symbol not in written),)
        return (statement,)

    if not loops.loops_in(body):  # A kernel needs a nest, even if it has nothing to do.
        return (loops.elementwise(build.ZERO, lambda _: ()),)
    return loops.map_nests(walk.map_statements(body, as_const), _with_inner_loop)


def _with_late_declarations(body: n.Body) -> n.Body:
    """`double v; ...; v = e;` becomes `double v = e;`."""
    waiting: dict[n.Symbol, n.Declare] = {}
    result: list[n.Stmt] = []
    for statement in body:
        if isinstance(statement, n.Declare) and not statement.init and _is_plain_number(statement.symbol):
            waiting[statement.symbol] = statement
            continue
        store, used = forms.as_store(statement), forms.mentioned_by(statement) if waiting else set()
        target = forms.root(store.target) if isinstance(statement, n.Evaluate) and store and not store.op else None
        if store and target and target in waiting and target not in forms.read_by(statement):
            statement = replace(waiting.pop(target), init=store.source)
        result += [waiting.pop(symbol) for symbol in list(waiting) if symbol in used]
        if isinstance(statement, n.Loop):
            result.append(walk.with_body(statement, _with_late_declarations(statement.body)))
        else:
            result.append(walk.map_bodies(statement, _with_late_declarations))
    return tuple(result)


def _without_sure_flags(body: n.Body) -> n.Body:
    """A flag that says whether anything was added to a sum needs no test, if it is only ever true."""
    flags = (each for each in walk.statements(body) if isinstance(each, n.Declare) and each.symbol.type is BOOL)
    sure = {each.symbol for each in flags if each.init and each.init.value} - forms.written_by(*body)

    def visit(statement: n.Stmt) -> n.Body:
        match statement:
            case n.If(condition=n.Variable(symbol=flag)) if flag in sure:
                return statement.body
        return (statement,)

    return without_unused_variables(walk.map_statements(body, visit)) if sure else body


def _with_fewer_names(body: n.Body, mentions: Counter[n.Symbol]) -> n.Body:
    """Joins the declaration of a gradient to the next statement that has it, if that adds to it or is its one use."""
    result: list[n.Stmt] = []
    for statement in body:
        if isinstance(statement, n.If | n.Loop):
            result.append(walk.map_bodies(statement, lambda inner: _with_fewer_names(inner, mentions)))
            continue
        passed: list[n.Stmt] = []
        while result and len(passed) < _MOST_PASSED and not isinstance(result[-1], n.If | n.Loop):
            last = result.pop()
            both = (
                _joined(last, statement, mentions) if isinstance(last, n.Declare) and _may_pass(last, passed) else None
            )
            statement, passed = (both, passed) if both else (statement, [last, *passed])
        result += passed
        result.append(statement)
    return tuple(result)


def _may_pass(declaration: n.Declare, others: list[n.Stmt]) -> bool:
    """Whether the declaration of a gradient can move past some statements."""
    if not isinstance(declaration.symbol, Gradient):
        return False
    is_changed = not forms.written_by(*others).isdisjoint(forms.read_by(declaration))
    return not is_changed and declaration.symbol not in forms.mentioned_by(*others)


def _joined(first: n.Declare, second: n.Stmt, mentions: Counter[n.Symbol]) -> n.Stmt | None:
    symbol, store = first.symbol, forms.as_store(second)
    if not (
        isinstance(symbol, Gradient) and _is_plain_number(symbol) and first.init and first.init.type is symbol.type
    ):
        return None
    is_read = symbol in forms.read_by(second)
    if symbol not in forms.written_by(second):
        return forms.substituted(second, {symbol: first.init}) if is_read and mentions[symbol] == 1 else None
    if not (isinstance(second, n.Evaluate) and store and store.adds) or is_read:
        return None
    if next(islice(walk.walk(first.init), _MOST_NODES_OF_A_SUM, None), None):
        return None
    mentions[symbol] -= 1
    return replace(first, init=build.binary(store.op, first.init, store.source))


def _plainer(statement: n.Stmt) -> n.Body:
    """`grad_x += -seed;` becomes `grad_x -= seed;`, and `grad_v = grad_v;` goes."""
    store = forms.as_store(statement) if isinstance(statement, n.Evaluate) else None
    if not (store and isinstance(forms.root(store.target), Gradient)):
        return (statement,)
    if not store.op and updates.same(store.target, store.source):
        return ()
    return (addition(store.target, store.source) if store.op == "+" else statement,)


def _is_plain_number(symbol: n.Symbol) -> bool:
    return symbol.storage is n.Storage.LOCAL and isinstance(symbol.type, Scalar)


def _with_inner_loop(loop: n.Loop) -> n.Body:
    """An `@outer` loop needs an `@inner` one, even if its slice has no use for any."""
    if loops.is_inner(loop):
        return (loop,)
    body = loops.map_outermost(loop.body, loops.is_parallel, _with_inner_loop)
    idle = () if loops.loops_in(body) else (loops.inner_loop(loops.new_counter("idle")[0], build.ONE, 0),)
    return (replace(loop, body=(*body, *idle)),)
