"""Finds the pointer parameters that host code only swaps, as a loop over time steps does with its two arrays.

    float *old = from; from = to; to = old;

Each of them always points at the start of one of their arguments, so a `@dim` that they share describes all of those.
"""

from __future__ import annotations

from okl_py.analysis.facts import HostFacts
from okl_py.tree import nodes as n
from okl_py.tree import walk


def swap_group(host: HostFacts, parameter: n.Symbol) -> set[n.Symbol]:
    """The parameters that trade arguments with this one, itself included. It is empty if they change in other ways."""
    if not host.definitions.is_modified(parameter):
        return {parameter}
    if any(isinstance(node, n.Asm | n.Atomic) for node in host.definitions.notable):
        return set()
    values = _values_given(host.body)
    group = _origins(host, values, parameter)
    # After a copy in one direction alone, the argument that was replaced may never be used.
    return group if all(_origins(host, values, other) == group for other in group) else set()


def _values_given(body: n.Body) -> dict[n.Symbol, list[n.Expr | None]]:
    """What is assigned to each variable. None stands for an update such as `+=`."""
    values: dict[n.Symbol, list[n.Expr | None]] = {}
    for node in walk.walk(*body):
        match node:
            case n.Declare(symbol=symbol, init=n.Expr() as source):
                values.setdefault(symbol, []).append(source)
            case n.Assign(target=n.Variable(symbol=symbol), op="", source=source):
                values.setdefault(symbol, []).append(source)
            case n.Assign(target=n.Variable(symbol=symbol)) | n.Increment(target=n.Variable(symbol=symbol)):
                values.setdefault(symbol, []).append(None)
    return values


def _origins(host: HostFacts, values: dict[n.Symbol, list[n.Expr | None]], pointer: n.Symbol) -> set[n.Symbol]:
    """The parameters whose arguments plain copies may bring to a pointer. It is empty if anything else may come."""
    found, pending = {pointer}, [pointer]
    while pending:
        symbol = pending.pop()
        if host.definitions.is_addressed(symbol):
            return set()
        for source in values.get(symbol, ()):
            if not isinstance(source, n.Variable):
                return set()
            if source.symbol not in found:
                found.add(source.symbol)
                pending.append(source.symbol)
    return found.intersection(host.function.parameters)
