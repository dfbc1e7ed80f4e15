"""Hands each device kernel the variables of the host code that it uses.

A constant is declared again in the device kernel. Any other variable becomes a parameter, which the launch passes.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.facts import HostFacts
from okl_py.diagnostics import TranslationError
from okl_py.passes.compilation import Site
from okl_py.plan import Nest, Variant
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, Array, Field, Pointer, Record, Space, holds_pointers


def capture(site: Site) -> Nest:
    """A variant that the runtime puts in the place of another takes that one's arguments."""
    host, fixed = site.compilation.host_facts(site.kernel), site.compilation.fixed
    replaced = next((each for each in site.nest.variants if fixed and each.symbol == fixed.symbol), site.variant)
    variants = [_captured(host, each, replaced if each.condition is None else each) for each in site.nest.variants]
    return replace(site.nest, variants=tuple(variants))


def _captured(host: HostFacts, variant: Variant, model: Variant) -> Variant:
    """The variant with its parameters: all of the kernel's, then the host's locals and the sizes that `model` uses.

    `model` is the variant whose arguments it is launched with, which is mostly the variant itself.
    """
    parameters = list(host.function.parameters)
    arguments = [build.variable(parameter) for parameter in parameters]
    sizes = [s.symbol for s in walk.statements((*model.plan.setup, *model.launch)) if isinstance(s, n.Declare)]
    candidates = [*host.locals, *sizes]
    used = walk.symbols_in(*model.body) if candidates else {}
    constants: list[n.Stmt] = []
    replacements: dict[n.Symbol, n.Expr] = {}
    for symbol in (symbol for symbol in candidates if symbol in used):
        value = build.variable(symbol, symbol.span)
        if value.value is not None:
            constants.append(n.Declare(symbol.span, symbol, build.folded(value)))
            continue
        _check_can_be_passed(host, symbol)
        if isinstance(symbol.type, Array):  # C passes an array by value only inside a struct.
            box = Record(f"{symbol.name}_array")
            box.define([Field("elements", symbol.type)])
            parameter = n.Symbol(symbol.name, box, symbol.qualifiers & CONST, n.Storage.PARAMETER, symbol.span)
            replacements[symbol] = build.member(build.variable(parameter), box.fields[0])
            symbol, value = parameter, build.dereference(build.cast(value, Pointer(box, CONST)))
        parameters.append(symbol)
        arguments.append(value)
    body = walk.rewrite_body(variant.body, walk.substituting(replacements)) if replacements else variant.body
    pointers = [parameter for parameter in parameters if isinstance(parameter.type, Pointer)]
    return replace(
        variant,
        body=(*constants, *body),
        is_captured=True,
        parameters=tuple(parameters),
        moved_pointers=frozenset(p for p in pointers if host.definitions.is_modified(p) or p in host.locals),
        launch=walk.map_statements(
            variant.launch, lambda s: (replace(s, arguments=tuple(arguments)) if isinstance(s, n.Launch) else s,)
        ),
    )


def _check_can_be_passed(host: HostFacts, symbol: n.Symbol) -> None:
    """Refuse a variable that holds an address on the host, which would mean nothing on a device."""
    if isinstance(symbol.type, Pointer):
        if all(cell.space is Space.GLOBAL for cell, _ in host.frame.targets(build.variable(symbol))):
            return
    elif not holds_pointers(symbol.type):
        return
    message = f"device code cannot use '{symbol.name}': of the host's pointers, only plain ones into arguments reach it"
    raise TranslationError(message, symbol.span)
