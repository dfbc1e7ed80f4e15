"""Gives the tile of an OpenMP kernel a function of its own, since GCC forgets `restrict` inside a parallel region."""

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
    *constants, tiles = variant.body
    assert isinstance(tiles, n.Loop)

    def outlined(loop: n.Loop, parameters: tuple[n.Symbol, ...]) -> n.Loop:
        parameters = (*parameters, *walk.declared_in(loop.init))
        match loop.body:
            case (n.Loop(span=span) as inner,) if span is loop.span:
                return replace(loop, body=(outlined(inner, parameters),))
        tile = n.Function(f"{site.plan.kernel}_tile", VOID, parameters, loop.span, (*constants, *loop.body))
        call = n.Call(loop.span, VOID, None, tile, tuple(map(build.variable, parameters)))
        return replace(loop, body=(n.Evaluate(loop.span, call),))

    return site.with_body(outlined(tiles, variant.parameters))
