"""Hands each device kernel the variables of the host code that it uses.

A constant is declared again in the device kernel. Any other variable becomes a parameter, which the launch passes.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from okl_py.analysis.facts import HostFacts
from okl_py.diagnostics import TranslationError
from okl_py.passes.compilation import Site
from okl_py.passes.lower.grid import chunk_starts
from okl_py.plan import Nest, Variant
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, Array, Field, Pointer, Record, Scalar, Space, holds_pointers


def capture(site: Site) -> Nest:
    host = site.compilation.host_facts(site.kernel)
    may_be_specialized = site.compilation.for_runtime and site.plan.block is None
    variants = [
        _captured(host, site.nest, each, _for_specializing(host, site.nest, each) if may_be_specialized else ())
        for each in site.nest.variants
    ]
    nest = replace(site.nest, variants=tuple(variants))
    return replace(nest, contest=nest.contest and nest.contest._replace(launch=_contest_call(host, nest)))


def _for_specializing(host: HostFacts, nest: Nest, variant: Variant) -> set[n.Symbol]:
    """What the launcher of a specialised copy needs, which sees only the arguments of the launch that it replaces."""
    if variant.follows:
        return set()
    plan = nest.variants[0].plan
    sizes = walk.declared_in(plan.setup) - walk.symbols_in(*plan.extents).keys()
    return sizes | {*_mentioned(host, nest)} | chunk_starts(variant)


def _contest_call(host: HostFacts, nest: Nest) -> n.Launch:
    """It passes all that a contender might need, since those are made later and see nothing else."""
    first = nest.variants[0]
    launch = next(s for s in walk.statements(first.launch) if isinstance(s, n.Launch))
    sizes = [s.symbol for s in first.plan.setup if isinstance(s, n.Declare)]
    used = [symbol for symbol in walk.symbols_in(*launch.arguments) if symbol in host.locals]
    variables = dict.fromkeys((*_mentioned(host, nest), *used, *sizes))
    passed = [*host.function.parameters, *(symbol for symbol in variables if symbol.value is None)]
    arguments = tuple(_as_passed(symbol)[1] for symbol in passed)
    return n.Launch(launch.span, f"{first.symbol}_contest", first.plan.tiles, launch.block, arguments)


def _mentioned(host: HostFacts, nest: Nest) -> list[n.Symbol]:
    """The host's locals that the source of a nest names, and that a launch can pass.

    A step may spell one by its definition, so those that the definitions name count too.
    """
    names = walk.symbols_in(nest.written)
    for symbol in reversed(host.locals):
        if symbol in names and (value := host.definitions.value_of(symbol)):
            names |= dict.fromkeys(each for each in walk.symbols_in(value) if isinstance(each.type, Scalar))
    return [symbol for symbol in host.locals if symbol in names and _can_be_passed(host, symbol)]


def _as_passed(symbol: n.Symbol) -> tuple[n.Symbol, n.Expr]:
    """The parameter and the argument for a variable. C passes an array by value only inside a struct."""
    value = build.variable(symbol, symbol.span)
    if not isinstance(symbol.type, Array):
        return symbol, value
    box = Record(f"{symbol.name}_array")
    box.define([Field("elements", symbol.type)])
    parameter = n.Symbol(symbol.name, box, symbol.qualifiers & CONST, n.Storage.PARAMETER, symbol.span)
    return parameter, build.dereference(build.cast(value, Pointer(box, CONST)))


def _captured(host: HostFacts, nest: Nest, variant: Variant, extras: Collection[n.Symbol]) -> Variant:
    """It takes all the kernel's parameters, then the host's locals and launch's sizes that it uses or are `extras`."""
    parameters = list(host.function.parameters)
    arguments = [build.variable(parameter) for parameter in parameters]
    setup = dict.fromkeys((*nest.variants[0].plan.setup, *variant.plan.setup))
    sizes = [s.symbol for s in walk.statements((*setup, *variant.launch)) if isinstance(s, n.Declare)]
    candidates = [*host.locals, *sizes]
    used = walk.symbols_in(*variant.body) if candidates else {}
    constants: list[n.Stmt] = []
    replacements: dict[n.Symbol, n.Expr] = {}
    for symbol in (symbol for symbol in candidates if symbol in used or (symbol in extras and symbol.value is None)):
        value = build.variable(symbol, symbol.span)
        if value.value is not None:
            constants.append(n.Declare(symbol.span, symbol, build.folded(value)))
            continue
        if not _can_be_passed(host, symbol):
            problem = "of the host's pointers, only plain ones into arguments reach it"
            raise TranslationError(f"device code cannot use '{symbol.name}': {problem}", symbol.span)
        parameter, argument = _as_passed(symbol)
        if parameter is not symbol and isinstance(parameter.type, Record):
            replacements[symbol] = build.member(build.variable(parameter), parameter.type.fields[0])
        parameters.append(parameter)
        arguments.append(argument)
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


def _can_be_passed(host: HostFacts, symbol: n.Symbol) -> bool:
    """False for a variable that holds an address on the host, which would mean nothing on a device."""
    if isinstance(symbol.type, Pointer):
        return all(cell.space is Space.GLOBAL for cell, _ in host.frame.targets(build.variable(symbol)))
    return not holds_pointers(symbol.type)
