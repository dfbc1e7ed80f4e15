"""Carries derivatives through host code, which cannot add to a gradient, since that is in device memory.

Host code sees only the numbers that the caller passes. So it runs in the forward mode, once for each that matters, and
a nest multiplies by the result:

    const double h = dt * dt;                const double h_by_dt = dt + dt;
    ... y[i] = h * x[i];                     ... grad_dt[0] += grad_y[i] * x[i] * h_by_dt;
"""

from __future__ import annotations

from collections.abc import Mapping

from okl_py.derive import forms, loops
from okl_py.derive.activity import Activity
from okl_py.derive.gradients import Route
from okl_py.derive.tangent import Tangents
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Array, Record


def with_slopes(body: n.Body, numbers: Mapping[n.Symbol, n.Expr]) -> tuple[n.Body, dict[n.Symbol, list[Route]]]:
    """The code that also computes the slopes, and the routes of the host's variables. `numbers` has the gradients."""
    host_code = loops.map_nests(body, lambda _: ())
    routes: dict[n.Symbol, list[Route]] = {}
    start: list[n.Stmt] = []
    modes: list[Tangents] = []
    for number, gradient in numbers.items():
        activity = Activity(host_code, [number])
        is_changed = number in forms.written_by(*host_code)
        for part in _reals_of(build.variable(number)) if is_changed or len(activity.active) > 1 else ():
            name = f"{number.name}_{part.field.name}" if isinstance(part, n.Member) else number.name
            unit = n.Symbol(f"{number.name}_by_{name}", number.type)
            start += (
                n.Declare(number.span, unit, forms.zero(unit.type)),
                build.assign(forms.rerooted(part, build.variable(unit)), build.ONE),
            )
            modes.append(mode := Tangents(activity, {number: unit}, f"{{}}_by_{name}"))
            start += mode.start(host_code)
            for symbol in activity.active - (set() if is_changed else {number}):
                routes.setdefault(symbol, []).append(Route(forms.rerooted(part, gradient), mode.symbol(symbol)))

    def visit(statement: n.Stmt) -> n.Body:
        if loops.is_parallel(statement):
            return (statement,)
        if isinstance(statement, n.If | n.Loop):
            return (walk.map_bodies(statement, lambda inner: walk.flat_map(inner, visit)),)
        return *(each for mode in modes for each in mode.statement(statement)[:-1]), statement

    return (*start, *walk.flat_map(body, visit)), routes


def _reals_of(place: n.Expr) -> list[n.Expr]:
    if isinstance(place.type, Array):
        parts = [build.index(place, build.literal(at)) for at in range(place.type.length or 0)]
    elif isinstance(place.type, Record):
        parts = [build.member(place, field) for field in place.type.fields]
    else:
        return [place] if place.type.is_float else []
    return [real for part in parts for real in _reals_of(part)]
