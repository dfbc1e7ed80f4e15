"""Lowers `@inner` loops for a GPU: each thread runs the iteration at its own position."""

from __future__ import annotations

from okl_py.passes.compilation import Site
from okl_py.passes.lower.positions import at_positions
from okl_py.passes.lower.reconverge import close_jumps
from okl_py.plan import Variant
from okl_py.tree import loops
from okl_py.tree import nodes as n


def lower_to_threads(site: Site) -> Variant:
    if not site.target.threads:
        return site.variant
    positions = [loops.hardware("thread_index", axis) for axis in range(3)]
    loop = site.loop if site.target.open_branches else close_jumps(site.loop)
    return site.with_body(*at_positions((loop,), n.Level.INNER, positions))
