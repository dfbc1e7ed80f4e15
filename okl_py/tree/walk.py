"""Visiting and rewriting trees."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any, TypeVar

from okl_py.tree import build
from okl_py.tree import nodes as n

N = TypeVar("N", bound=n.Node)
_EXPRESSION_FIELDS = ("Expr", "Expr | None", "tuple[Expr, ...]")
_NODES: list[Any] = [cls for cls in vars(n).values() if isinstance(cls, type) and issubclass(cls, n.Node)]
_CHILD_FIELDS = {cls: [f.name for f in fields(cls) if f.type in (*_EXPRESSION_FIELDS, "Body")] for cls in _NODES}
_BODY_FIELDS = {cls: [f.name for f in fields(cls) if f.type == "Body"] for cls in _NODES}
_OWN_FIELDS = {cls: [f.name for f in fields(cls) if f.type in _EXPRESSION_FIELDS] for cls in _NODES}
_ALL_FIELDS = {cls: [f.name for f in fields(cls)] for cls in _NODES}
_GET_FIELDS = {cls: attrgetter(*names, "span") for cls, names in _ALL_FIELDS.items()}


def _lister(cls: Any, names: list[str]) -> Callable[[Any], list[Any]] | None:
    """A function such as `lambda node: [node.condition, *node.body]`, which is much faster than a loop over names."""
    forms = {"Expr": "node.{0}", "Expr | None": "*(() if node.{0} is None else (node.{0},))"}
    items = [forms.get(f.type, "*node.{0}").format(f.name) for f in fields(cls) if f.name in names]  # type: ignore[arg-type]
    return eval(f"lambda node: [{', '.join(items)}]") if items else None


_CHILDREN = {cls: _lister(cls, names) for cls, names in _CHILD_FIELDS.items()}
_EXPRESSIONS = {cls: _lister(cls, names) for cls, names in _OWN_FIELDS.items()}
_SUBSTATEMENTS = {cls: _lister(cls, names) for cls, names in _BODY_FIELDS.items()}


def children(node: n.Node) -> list[Any]:
    lister = _CHILDREN[node.__class__]
    return lister(node) if lister else []


def walk(*roots: n.Node) -> Iterator[n.Node]:
    """Every node, parents first and in source order. It does not follow calls."""
    return _preorder(roots, _CHILDREN)


def _preorder(roots: Iterable[N], listers: Mapping[type, Callable[[Any], list[Any]] | None]) -> Iterator[N]:
    stack = list(roots)
    stack.reverse()
    while stack:
        node = stack.pop()
        yield node
        if lister := listers[node.__class__]:
            below = lister(node)
            below.reverse()
            stack += below


def walk_with_helpers(*roots: n.Node) -> Iterator[n.Node]:
    """Every node of the roots, and of each function that they reach."""
    pending, seen = [roots], set()
    while pending:
        for node in walk(*pending.pop()):
            yield node
            if isinstance(node, n.Call) and node.function not in seen:
                seen.add(node.function)
                pending.append(node.function.body or ())


def is_recursive(function: n.Function) -> bool:
    return any(
        isinstance(node, n.Call) and node.function is function for node in walk_with_helpers(*function.body or ())
    )


def substatements(statement: n.Stmt) -> n.Body:
    lister = _SUBSTATEMENTS[statement.__class__]
    return tuple(lister(statement)) if lister else ()


def statements(body: Iterable[n.Stmt]) -> Iterator[n.Stmt]:
    """Every statement, parents first and in source order."""
    return _preorder(body, _SUBSTATEMENTS)


def expressions(statement: n.Stmt) -> list[n.Expr]:
    """The expressions that a statement evaluates itself, not through a statement within it."""
    lister = _EXPRESSIONS[statement.__class__]
    return lister(statement) if lister else []


def parallel_loops(body: Iterable[n.Stmt], level: n.Level | None = None) -> list[n.ParallelLoop]:
    return [s for s in statements(body) if isinstance(s, n.ParallelLoop) and level in (None, s.level)]


def symbols_in(*roots: n.Node) -> dict[n.Symbol, None]:
    """The variables that are mentioned, as a set in order of first use."""
    return {node.symbol: None for node in walk(*roots) if isinstance(node, n.Variable)}


def declared_in(body: Iterable[n.Stmt]) -> set[n.Symbol]:
    found = [s for s in statements(body) if isinstance(s, n.Declare | n.ParallelLoop)]
    return {s.symbol if isinstance(s, n.Declare) else s.iterator for s in found}


def jumps_out(body: Iterable[n.Stmt], kind: type[n.Break | n.Continue]) -> list[n.Stmt]:
    """The `break` or `continue` statements that belong to the loop around `body`."""
    found: list[n.Stmt] = []
    for statement in body:
        if isinstance(statement, kind):
            found.append(statement)
        elif statement.__class__ in (n.If, n.Block) or (isinstance(statement, n.Switch) and kind is n.Continue):
            found += jumps_out(substatements(statement), kind)
    return found


def has_jump_out(body: Sequence[n.Stmt]) -> bool:
    """Whether a `break` or a `continue` belongs to the loop around `body`."""
    return bool(jumps_out(body, n.Break) or jumps_out(body, n.Continue))


def cases_in(body: Iterable[n.Stmt]) -> list[n.Case]:
    """The labels that belong to the switch around `body`."""
    found: list[n.Case] = []
    for statement in body:
        if isinstance(statement, n.Case):
            found.append(statement)
        elif statement.__class__ in (n.If, n.Block, n.Loop):
            found += cases_in(substatements(statement))
    return found


def _with(node: N, changes: Mapping[str, Any]) -> N:
    """As `dataclasses.replace`, which is several times slower."""
    cls = node.__class__
    values = list(_GET_FIELDS[cls](node)[:-1])
    for name, value in changes.items():
        values[_ALL_FIELDS[cls].index(name)] = value
    return cls(*values)


def map_bodies(statement: N, function: Callable[[n.Body], n.Body]) -> N:
    """The statement with `function` applied to each list of statements that it holds."""
    changes = {}
    for name in _BODY_FIELDS[statement.__class__]:
        old = getattr(statement, name)
        if old and (new := function(old)) != old:
            changes[name] = new
    return _with(statement, changes) if changes else statement


def with_body(statement: N, body: n.Body) -> N:
    """The statement with another `body`, or itself if that is no different."""
    return statement if body == statement.body else _with(statement, {"body": body})  # type: ignore[attr-defined]


def flat_map(body: n.Body, function: Callable[[n.Stmt], n.Body]) -> n.Body:
    """Replace each statement of one list by the statements that `function` gives for it."""
    return tuple([new for old in body for new in function(old)])


def map_statements(body: n.Body, function: Callable[[n.Stmt], n.Body]) -> n.Body:
    """Replace each statement, innermost first, by the statements that `function` gives for it."""
    result: list[n.Stmt] = []
    for statement in body:
        if _BODY_FIELDS[statement.__class__]:
            statement = map_bodies(statement, lambda inner: map_statements(inner, function))
        result += function(statement)
    return tuple(result)


def map_expressions(statement: N, function: Callable[[n.Expr], n.Expr]) -> N:
    """The statement with `function` applied to each expression that it evaluates itself."""
    return map_children(statement, function, _OWN_FIELDS)


def map_children(node: N, function: Callable[[Any], Any], fields: Mapping[Any, list[str]] = _CHILD_FIELDS) -> N:
    """The node with `function` applied to each child, and with its constant value worked out again."""
    changes = {}
    for name in fields[node.__class__]:
        old = getattr(node, name)
        if old is not None:
            new = tuple([function(item) for item in old]) if old.__class__ is tuple else function(old)
            if new != old:
                changes[name] = new
    return _refolded(_with(node, changes)) if changes else node


def _refolded(node: Any) -> Any:
    match node:
        case n.Unary():
            return build.unary(node.op, node.operand, node.span)
        case n.Binary():
            return build.binary(node.op, node.left, node.right, node.span)
        case n.Conditional():
            return build.conditional(node.condition, node.then, node.otherwise, node.span)
        case n.Index() if node.index.value is not None or node.value is not None:
            return build.index(node.base, node.index, node.span)
        case n.Cast():
            return build.cast(node.operand, node.type, node.span)
        case n.Builtin():
            return build.builtin(node.name, node.type, *node.arguments, span=node.span)
    return node


def rewrite(root: N, replacement: Callable[[n.Node], n.Node | None]) -> N:
    """Replace each node for which `replacement` gives one, and look inside the others."""
    new: Any = replacement(root)
    if new is None and _CHILD_FIELDS[root.__class__]:
        return map_children(root, lambda child: rewrite(child, replacement))
    return new or root


def rewrite_body(body: n.Body, replacement: Callable[[n.Node], n.Node | None]) -> n.Body:
    return tuple([rewrite(statement, replacement) for statement in body])


def replacing(nodes: Mapping[Any, n.Node]) -> Callable[[n.Node], n.Node | None]:
    """A replacement for `rewrite` that exchanges particular nodes."""
    return nodes.get


def substituting(values: Mapping[n.Symbol, n.Expr]) -> Callable[[n.Node], n.Node | None]:
    """A replacement for `rewrite` that puts an expression in the place of each variable given.

    Each use gets its own copy, since analyses tell the uses of a place apart by their nodes.
    """
    return lambda node: copy(values[node.symbol]) if isinstance(node, n.Variable) and node.symbol in values else None


def copy(expr: n.Expr) -> n.Expr:
    """An equal expression, in which each use of a variable is a new node."""
    if isinstance(expr, n.Variable):
        return n.Variable(expr.span, expr.type, expr.value, expr.symbol)
    return map_children(expr, copy)


def optional_parts(statement: n.Stmt) -> set[n.Node]:
    """What a statement may leave unevaluated."""
    found: set[n.Node] = set()
    for node in walk(*expressions(statement)):
        is_lazy = isinstance(node, n.Conditional) or (isinstance(node, n.Binary) and node.op in ("&&", "||"))
        if is_lazy and node not in found:
            found.update(walk(*children(node)[1:]))
    return found


def may_trap(expr: n.Expr) -> bool:
    """Whether an expression may fail or never end for some values, so that it must stay under its guards."""
    parts = [node for node in walk(expr) if isinstance(node, n.Expr) and node.value is None]
    return any(
        isinstance(part, n.Call | n.Foreign | n.Index | n.Dereference) or may_divide_by_zero(part) for part in parts
    )


def may_divide_by_zero(node: n.Node) -> bool:
    divides = isinstance(node, n.Binary | n.Assign) and node.op in ("/", "%") and node.type.is_integer
    return divides and children(node)[1].value in (None, 0, -1)


def holds_barrier(*body: n.Stmt) -> bool:
    return n.Barrier in map(type, statements(body))


def holds_parallel_loop(statement: n.Stmt) -> bool:
    """Whether a statement is a parallel loop, or has one inside."""
    return n.ParallelLoop in map(type, statements([statement]))
