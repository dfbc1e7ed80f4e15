"""Turns a launcher that makes at most one launch into statements for the binder, with the launch itself inline.

Each Python call and each tuple between the caller and the driver is a measurable part of a launch.
"""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Mapping
from typing import Any

from okl_py.runtime.drivers.base import Function

_PREFIX = "host_"
"""Keeps the launcher's names apart from the binder's."""
_LONGEST = 8000
_THROUGH_RUNNER = "return runners[{symbol!r}](({grid}), ({block}), ({values}))"


def inlined(
    source: str, launcher: Callable[..., Any], functions: Mapping[str, Function], arguments: str
) -> tuple[str, dict[str, Any]] | None:
    """The statements and the names that they need. None unless a launch is its last act."""
    if len(source) > _LONGEST:
        return None
    definition = next(
        d for d in ast.parse(source).body if isinstance(d, ast.FunctionDef) and d.name == launcher.__name__
    )
    if not _launches_last(definition.body[:-1]):
        return None
    rewriter = _Rewriter(functions, {_PREFIX + name: value for name, value in launcher.__globals__.items()}, launcher)
    parameters = "".join(f"{_PREFIX}{parameter.arg}, " for parameter in definition.args.args)
    rewriter.visit(definition)
    return "\n".join([f"({parameters}) = ({arguments})", *map(ast.unparse, definition.body)]), rewriter.names


def _launch_in(node: ast.AST) -> list[Any] | None:
    """The symbol, grid, block and values of a statement `launches.append((...))`."""
    match node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name("launches"), "append"), [ast.Tuple(parts)])):
            return parts
    return None


def _launches_last(body: list[ast.stmt]) -> bool:
    """Whether nothing can run after a launch."""
    match body:
        case [*before, ast.If(_, then, otherwise)]:
            ends_well = _launches_last(then) and _launches_last(otherwise)
        case [*before, last] if _launch_in(last):
            ends_well = True
        case _:
            before, ends_well = body, True
    return ends_well and not any(_launch_in(node) for statement in before for node in ast.walk(statement))


class _Rewriter(ast.NodeTransformer):
    def __init__(self, functions: Mapping[str, Function], names: dict[str, Any], launcher: Callable[..., Any]) -> None:
        self.names = names
        self._functions = functions
        self._locals = launcher.__code__.co_varnames

    def visit_Name(self, node: ast.Name) -> ast.AST:
        is_builtin = hasattr(builtins, node.id) and node.id not in self._locals and _PREFIX + node.id not in self.names
        return node if is_builtin else ast.Name(_PREFIX + node.id, node.ctx)

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        return None if ast.unparse(node) == "launches = []" else self.generic_visit(node)

    def visit_Return(self, node: ast.Return) -> ast.AST:
        return ast.Return(None)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Attribute(_, "quotient") as function, [dividend, ast.Constant(int(divisor))]) if (
                divisor > 0
            ):
                fallback = f"{ast.unparse(function)}(dividend, {divisor})"
                text = f"dividend // {divisor} if (dividend := {ast.unparse(dividend)}) >= 0 else {fallback}"
                return ast.parse(text, mode="eval").body
        return node

    def visit_Expr(self, node: ast.Expr) -> Any:
        if not (launch := _launch_in(node)):
            return self.generic_visit(node)
        symbol, *tuples = launch
        grid, block, values = ("".join(f"{ast.unparse(self.visit(item))}, " for item in each.elts) for each in tuples)
        suffix = str(len(self.names))
        template, names = self._functions[symbol.value].inline_run() or (_THROUGH_RUNNER, {})
        self.names |= {name + suffix: value for name, value in names.items()}
        spelt = {name: name + suffix for name in names}
        return ast.parse(template.format(symbol=symbol.value, grid=grid, block=block, values=values, **spelt)).body
