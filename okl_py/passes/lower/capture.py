"""Hands a device kernel the variables of the host code that it uses."""

from __future__ import annotations

from typing import NamedTuple

from okl_py.analysis.facts import Facts
from okl_py.diagnostics import TranslationError
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, Array, Field, Pointer, Record, Space, holds_pointers


class Captured(NamedTuple):
    parameters: tuple[n.Symbol, ...]
    arguments: tuple[n.Expr, ...]
    body: n.Body
    moved_pointers: frozenset[n.Symbol]
    """Pointer parameters that may point past the start of an argument."""


def capture(kernel: Facts, body: n.Body, inputs: list[n.Symbol]) -> Captured:
    """A device kernel takes all of the kernel's parameters, then the host's locals and `inputs` that it uses."""
    parameters = list(kernel.function.parameters)
    arguments = [build.variable(parameter) for parameter in parameters]
    candidates = [*kernel.host_locals, *inputs]
    used = walk.symbols_in(*body) if candidates else {}
    constants: list[n.Stmt] = []
    replacements: dict[n.Symbol, n.Expr] = {}
    for symbol in (symbol for symbol in candidates if symbol in used):
        value = build.variable(symbol, symbol.span)
        if value.value is not None:
            constants.append(n.Declare(symbol.span, symbol, build.folded(value)))
            continue
        _check_portable(kernel, symbol)
        if isinstance(symbol.type, Array):  # C passes an array by value only inside a struct.
            box = Record(f"{symbol.name}_array")
            box.define([Field("elements", symbol.type)])
            parameter = n.Symbol(symbol.name, box, symbol.qualifiers & CONST, n.Storage.PARAMETER, symbol.span)
            replacements[symbol] = build.member(build.variable(parameter), box.fields[0])
            symbol, value = parameter, build.dereference(build.cast(value, Pointer(box, CONST)))
        parameters.append(symbol)
        arguments.append(value)
    if replacements:
        body = walk.rewrite_body(body, walk.substituting(replacements))
    pointers = [parameter for parameter in parameters if isinstance(parameter.type, Pointer)]
    moved = frozenset(p for p in pointers if p.modified or p.storage is not n.Storage.PARAMETER)
    return Captured(tuple(parameters), tuple(arguments), (*constants, *body), moved)


def _check_portable(kernel: Facts, symbol: n.Symbol) -> None:
    if isinstance(symbol.type, Pointer):
        if all(cell.space is Space.GLOBAL for cell, _ in kernel.frame.targets(build.variable(symbol))):
            return
    elif not holds_pointers(symbol.type):
        return
    message = f"device code cannot use '{symbol.name}': of the host's pointers, only plain ones into arguments reach it"
    raise TranslationError(message, symbol.span)
