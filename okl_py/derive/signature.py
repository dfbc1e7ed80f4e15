"""The parameters of a derived kernel, and what a caller must pass for each."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Literal, NamedTuple

from okl_py.derive import activity, forms
from okl_py.derive.gradients import Gradient
from okl_py.diagnostics import TranslationError, did_you_mean
from okl_py.tree import build
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, LONG, PLAIN, Pointer, Type

Role = Literal["original", "tangent", "gradient", "work", "length"]


class Parameter(NamedTuple):
    name: str
    role: Role
    of: str
    """The name of the original parameter that it belongs to."""
    copies: int = 1
    """A work array has this many times the elements of the original. What they hold does not matter."""


class Signature:
    """It starts with the original's parameters, and grows as the derivation asks for more."""

    def __init__(self, kernel: n.Function) -> None:
        self.symbols = {symbol: Parameter(symbol.name, "original", symbol.name) for symbol in kernel.parameters}
        self._lengths: dict[n.Symbol, n.Symbol] = {}

    def tangent(self, original: n.Symbol) -> n.Symbol:
        return self._add(replace(original, name=f"tangent_{original.name}"), "tangent", original)

    def gradient(self, original: n.Symbol) -> n.Symbol:
        return self._add(_array_like(original, f"grad_{original.name}", Gradient), "gradient", original)

    def work(self, original: n.Symbol, prefix: str, copies: int = 1) -> n.Symbol:
        if not build.pointee(original.type).size:
            forms.refuse(f"the adjoint needs a copy of '{original.name}'; give its elements a type", original.span)
        array = _array_like(original, f"{prefix}_{original.name}")
        return self._add(array if copies == 1 else replace(array, dim=()), "work", original, copies)

    def length(self, original: n.Symbol) -> n.Symbol:
        if original not in self._lengths:
            length = n.Symbol(f"length_{original.name}", LONG, CONST, n.Storage.PARAMETER)
            self._lengths[original] = self._add(length, "length", original)
        return self._lengths[original]

    def _add(self, symbol: n.Symbol, role: Role, original: n.Symbol, copies: int = 1) -> n.Symbol:
        taken, name, number = {each.name for each in self.symbols}, symbol.name, 0
        while name in taken:
            number += 1
            name = f"{symbol.name}_{number}"
        symbol = replace(symbol, name=name)
        self.symbols[symbol] = Parameter(name, role, original.name, copies)
        return symbol


def _array_like(original: n.Symbol, name: str, kind: type[n.Symbol] = n.Symbol) -> n.Symbol:
    element: Type = original.type.target if isinstance(original.type, Pointer) else original.type
    return kind(name, Pointer(element), PLAIN, n.Storage.PARAMETER, original.span, restrict=True, dim=original.dim)


def chosen_inputs(kernel: n.Function, wrt: Collection[str] | None) -> list[n.Symbol]:
    """The parameters that `wrt` names. With no names, these are all the real arrays."""
    real = {symbol.name: symbol for symbol in kernel.parameters if forms.holds_reals(symbol.type)}
    if wrt is None:
        return [symbol for symbol in real.values() if isinstance(symbol.type, Pointer)]
    for name in wrt:
        if name not in real:
            if any(symbol.name == name for symbol in kernel.parameters):
                raise TranslationError(f"wrt names '{name}', which holds no real numbers", kernel.span)
            message = f"wrt names '{name}', which is no parameter of '{kernel.name}'{did_you_mean(name, real)}"
            raise TranslationError(message, kernel.span)
    return [symbol for symbol in real.values() if symbol.name in wrt]


def with_derivatives(kernel: n.Function, inputs: list[n.Symbol], written: Collection[n.Symbol]) -> list[n.Symbol]:
    """The parameters that get a derivative: the inputs that matter, and the real arrays that the kernel writes."""
    arrays = [symbol for symbol in kernel.parameters if isinstance(symbol.type, Pointer) and symbol in written]
    outputs = [symbol for symbol in arrays if forms.holds_reals(symbol.type)]
    if not outputs:
        raise TranslationError(
            f"cannot differentiate '{kernel.name}', which writes no array of real numbers", kernel.span
        )
    found = [symbol for symbol in kernel.parameters if symbol in inputs or symbol in outputs]
    for symbol in found:
        activity.check_type(symbol)
    return found
