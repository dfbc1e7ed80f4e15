"""Lowers `@inner` loops for a GPU: each thread runs the iteration at its own position.

for (int t = 0; t < 32; ++t; @inner) a[t] = 1;       const int t = threadIdx.x;
for (int i = 2; i < 10; ++i; @inner) b[i] = 2;       a[t] = 1;
                                                     if (t < 8) { const int i = 2 + t; b[i] = 2; }
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from okl_py.diagnostics import NOWHERE
from okl_py.passes.compilation import Site
from okl_py.passes.positions import at_positions
from okl_py.plan import Variant
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, INT


def lower_to_threads(site: Site) -> Variant:
    if not site.runs_threads:
        return site.variant
    inner = walk.parallel_loops(site.variant.body, n.Level.INNER)
    declarations, positions = [], {}
    for axis in loops.inner_axes(site.variant.body):
        symbol = _position(axis, [loop for loop in inner if loop.axis == axis])
        declarations.append(n.Declare(NOWHERE, symbol, loops.hardware("thread_index", axis)))
        positions[axis] = build.variable(symbol)
    body = at_positions(site.plan, site.loop.body, n.Level.INNER, positions)
    return site.with_body(replace(site.loop, body=(*declarations, *body)))


def _position(axis: int, along: list[n.ParallelLoop]) -> n.Symbol:
    """The variable for a thread's position on an axis.

    It takes the commonest name among the iterators that equal it, so that the simplifier can drop their declarations.
    """
    plain = [loop.iterator for loop in along if loop.start.value == 0 and loop.step.value == 1]
    names = Counter(iterator.name for iterator in plain if iterator.name and iterator.type is INT)
    return n.Symbol(names.most_common(1)[0][0] if names else f"thread_{loops.AXES[axis]}", INT, CONST)
