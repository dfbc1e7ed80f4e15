"""A kernel, with the facts about it that every later stage asks for."""

from __future__ import annotations

from okl_py.analysis import points_to
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Scalar, Space


def host_statements(body: n.Body) -> list[n.Stmt]:
    """The statements outside all parallel loops, and the outermost parallel loops themselves."""
    found: list[n.Stmt] = []
    for statement in body:
        found.append(statement)
        if not isinstance(statement, n.ParallelLoop):
            found += host_statements(tuple(walk.substatements(statement)))
    return found


class Facts:
    def __init__(self, function: n.Function, body: n.Body) -> None:
        self.function = function
        self.body = body
        self.frame = points_to.analyse(function.parameters, body)
        outside = host_statements(body)
        self.nests = [statement for statement in outside if isinstance(statement, n.ParallelLoop)]
        self.host_code = [statement for statement in outside if not isinstance(statement, n.ParallelLoop)]
        self.host_locals = [statement.symbol for statement in outside if isinstance(statement, n.Declare)]
        self.host = {*function.parameters, *self.host_locals}
        """The variables of the host code."""

    def parameters_accessed(self, writes: bool) -> frozenset[n.Symbol]:
        """The pointer parameters through which some nest may write, or else read."""
        cells = {access.cell for access in self.frame.within(self.body) if access.writes == writes}
        return frozenset(cell.symbol for cell in cells if cell.space is Space.GLOBAL and cell.symbol)

    def on_host(self, expr: n.Expr) -> n.Expr | None:
        """An expression of a nest as the host can evaluate it before the launch, if it can."""
        if expr.value is not None:
            return build.folded(expr)
        for access in self.frame.accesses(expr):
            if access.writes or access.cell.is_memory:
                return None
        constants = {}
        for node in walk.walk(expr):
            if isinstance(node, n.Foreign) or (isinstance(node, n.Builtin) and node.name.startswith("cluster")):
                return None
            if isinstance(node, n.Variable) and node.symbol not in self.host:
                if node.value is not None and isinstance(node.type, Scalar):
                    constants[node.symbol] = build.folded(node)
                elif self.frame.cell(node.symbol).space is not Space.CONSTANT:
                    return None
        return walk.rewrite(expr, walk.substituting(constants)) if constants else expr
