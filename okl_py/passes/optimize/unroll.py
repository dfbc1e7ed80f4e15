"""Asks for short constant loops to be unrolled where their counter indexes a private array.

Such an array can live in registers only if every subscript is a constant. The backends' compilers
unroll small loops by themselves, but not the large ones in which this matters most.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.arithmetic import COMPARISONS
from okl_py.tree.types import Array

MOST_TRIPS = 32
BUDGET = 40_000
"""Tree nodes that a loop may grow to, with the constant loops inside it unrolled as well."""


def unroll(body: n.Body) -> tuple[n.Body, list[n.Loop]]:
    """The body with its pragmas added, and the loops that got one."""
    declared = [s.symbol for s in walk.statements(body) if isinstance(s, n.Declare)]
    arrays = {s for s in declared if isinstance(s.type, Array) and s.storage is not n.Storage.SHARED}
    chosen: list[n.Loop] = []

    def visit(statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.Loop) and not statement.pragmas and (counted := _trips(statement)):
            counter, trips = counted
            if trips > 1 and _subscripts_with(statement, counter, arrays) and _unrolled_size(statement) <= BUDGET:
                statement = replace(statement, pragmas=("unroll",))
                chosen.append(statement)
        return (statement,)

    return (walk.map_statements(body, visit) if arrays else body), chosen


def _trips(loop: n.Loop) -> tuple[n.Symbol, int] | None:
    """The counter and trip count of a short loop whose header is constant."""
    match loop.init, loop.condition, loop.step:
        case (
            (n.Declare(symbol=counter, init=n.Expr(value=int(at))),),
            n.Binary(op=op, left=n.Variable() as tested, right=n.Expr(value=int(bound))),
            n.Increment(target=n.Variable() as stepped)
            | n.Assign(target=n.Variable() as stepped, op="+" | "-") as step,
        ) if op in COMPARISONS and tested.symbol is stepped.symbol is counter and counter.writes == 1:
            amount = step.source.value if isinstance(step, n.Assign) else 1
            for trips in range(MOST_TRIPS + 1 if amount else 0):
                if not COMPARISONS[op](at + trips * (amount or 0) * (1 if step.op[0] == "+" else -1), bound):
                    return counter, trips
    return None


def _subscripts_with(loop: n.Loop, counter: n.Symbol, arrays: set[n.Symbol]) -> bool:
    derived = {counter}
    for node in walk.walk(*loop.body):
        if isinstance(node, n.Declare) and node.init and node.symbol.type.is_integer and not node.symbol.modified:
            derived |= {node.symbol} if derived & walk.symbols_in(node.init).keys() else set()
        elif isinstance(node, n.Index):
            base = node.base
            while isinstance(base, n.Index):
                base = base.base
            if isinstance(base, n.Variable) and base.symbol in arrays and derived & walk.symbols_in(node.index).keys():
                return True
    return False


def _unrolled_size(statement: n.Stmt) -> int:
    size = sum(1 for _ in walk.walk(*walk.expressions(statement)))
    size += sum([_unrolled_size(inner) for inner in walk.substatements(statement)])
    counted = _trips(statement) if isinstance(statement, n.Loop) else None
    return size * (counted[1] if counted else 1)
