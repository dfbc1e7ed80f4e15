"""What an expression may change, as far as its spelling shows. The passes of this folder ask before each rewrite."""

from __future__ import annotations

from okl_py.tree import build, intrinsics, places, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Array, Pointer, holds_pointers


def only_reads(*roots: n.Expr) -> bool:
    """Whether some expressions do nothing but give values, so that they may be evaluated again."""
    return not any(map(_has_effect, walk.walk(*roots)))


def _has_effect(node: n.Node) -> bool:
    match node:
        case n.Assign() | n.Increment() | n.Foreign():
            return True
        case n.Builtin():
            return intrinsics.of(node).writes_arguments or intrinsics.of(node).is_output
        case n.Call():
            return any(map(_may_write_through, node.function.parameters)) or _casts_pointers(node.function)
        case n.Variable() | n.Index() | n.Dereference() | n.Member():
            return "volatile" in build.qualifiers_of(node)
    return False


def _may_write_through(parameter: n.Symbol) -> bool:
    """A helper reaches memory that outlives it only through its parameters."""
    type = parameter.type
    if isinstance(type, Pointer):
        return type.qualifiers != {"const"} or holds_pointers(type.target)
    return holds_pointers(type)


def _casts_pointers(helper: n.Function) -> bool:
    inside = walk.walk_with_helpers(*helper.body or ())
    return any(isinstance(node, n.Cast) and isinstance(node.type, Pointer) for node in inside)


def as_store(statement: n.Stmt) -> n.Assign | None:
    """The assignment that a statement is, if it does nothing else. `++x` counts as `x += 1`."""
    match statement:
        case n.Evaluate(expr=n.Assign() as store) if only_reads(store.target, store.source):
            return store
        case n.Evaluate(expr=n.Increment(op=op, target=target)) if only_reads(target):
            return n.Assign(statement.span, target.type, None, op[0], target, build.ONE)
    return None


def written(*roots: n.Node) -> set[n.Symbol]:
    """The variables that are assigned to by name, wholly or in part."""
    targets: list[n.Expr | None] = []
    for node in walk.walk(*roots):
        if isinstance(node, n.Assign | n.Increment | n.Atomic):
            targets += node.target, getattr(node, "result", None)
    return {symbol for target in targets if target and (symbol := places.of(target).variable)}


def shared_variables(*roots: n.Node) -> set[n.Symbol]:
    """The `@shared` variables that are mentioned, other than arrays. One position may change such a one for itself."""
    return {s for s in walk.symbols_in(*roots) if s.storage is n.Storage.SHARED and not isinstance(s.type, Array)}
