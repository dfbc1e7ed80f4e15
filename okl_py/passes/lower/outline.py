"""Gives the tile of an OpenMP kernel a function of its own, since GCC forgets `restrict` inside a parallel region.

#pragma omp parallel for                     #pragma omp parallel for
for (tile_x ...) { work }                    for (tile_x ...) k_tile(a, b, tile_x);
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import VOID


def outline_tile(site: Site) -> Variant:
    variant = site.variant
    has_restrict = variant.keeps_restrict and any(parameter.restrict for parameter in variant.parameters)
    if site.target.threads or not (site.target.concurrent_tiles and has_restrict):
        return variant
    at = next(at for at, statement in enumerate(variant.body) if isinstance(statement, n.Loop))
    before, tiles, after = variant.body[:at], variant.body[at], variant.body[at + 1 :]
    assert isinstance(tiles, n.Loop)
    constants = [s for s in before if isinstance(s, n.Declare) and s.init and s.init.value is not None]
    used = walk.symbols_in(tiles)
    totals = [s.symbol for s in before if isinstance(s, n.Declare) and s not in constants and s.symbol in used]

    def outlined(loop: n.Loop, parameters: tuple[n.Symbol, ...]) -> n.Loop:
        """The loops over tiles, which all have the nest's span, with a call in the innermost."""
        parameters = (*parameters, *walk.declared_in(loop.init))
        match loop.body:
            case (n.Loop(span=span) as inner,) if span is loop.span:
                return replace(loop, body=(outlined(inner, parameters),))
        tile = n.Function(f"{site.plan.kernel}_tile", VOID, parameters, loop.span, (*constants, *loop.body))
        call = n.Call(loop.span, VOID, None, tile, tuple(map(build.variable, parameters)))
        return replace(loop, body=(n.Evaluate(loop.span, call),))

    return site.with_body(*(before if after else ()), outlined(tiles, (*variant.parameters, *totals)), *after)
