"""On a CPU, gives each of the loops that `reassociate` has made of one an `@inner` loop of its own.

    for (int t = 0; t < 35; ++t; @inner) {
      double r = 0;
      for (int j = 0; j < 35; ++j) r = fma(A[35 * j + t], x[j], r);
      for (int j = 0; j < 35; ++j) r = fma(B[35 * j + t], y[j], r);
    }

becomes

    @exclusive double r;
    for (int t = 0; t < 35; ++t; @inner) { r = 0; for (int j = 0; j < 35; ++j) r = fma(A[35 * j + t], x[j], r); }
    for (int t = 0; t < 35; ++t; @inner) for (int j = 0; j < 35; ++j) r = fma(B[35 * j + t], y[j], r);

GCC vectorises across the positions only if they have one ordinary loop. Without that, each would wait for its own long
chain of multiply-adds. passes/cutting/ makes the cuts, and says why they are legal.
"""

from __future__ import annotations

from itertools import pairwise

from okl_py.analysis.scratch import stale_reads
from okl_py.passes.compilation import Site
from okl_py.passes.cutting.cut import cut_at_barriers
from okl_py.passes.cutting.structure import Inseparable
from okl_py.plan import Variant
from okl_py.tree import nodes as n
from okl_py.tree import walk

_REASON = "the next loop is vectorised by itself"


def distribute_sums(site: Site) -> Variant:
    target, options = site.target, site.options
    if target.threads or target.instrumented or not (options.reassociate and options.optimize and site.plan.block):
        return site.variant
    if stale_reads(site.facts):  # A variable may carry values between iterations, which must then run one by one.
        return site.variant

    def visit(statement: n.Stmt) -> n.Body:
        if not (isinstance(statement, n.ParallelLoop) and statement.level is n.Level.INNER):
            return (walk.map_bodies(statement, lambda body: walk.flat_map(body, visit)),)
        is_ordered = any(isinstance(node, n.Atomic | n.OpaqueCode) for node in walk.walk_with_helpers(statement))
        return (statement,) if is_ordered else _marked((statement,))

    if (marked := site.with_body(*walk.flat_map(site.variant.body, visit))) is site.variant:
        return marked
    try:
        site = site.at(cut_at_barriers(site.at(marked)))
    except Inseparable:
        return site.variant
    return site.with_body(*walk.map_statements(site.variant.body, lambda each: () if _is_mark(each) else (each,)))


def _marked(body: n.Body) -> n.Body:
    """Some statements with a barrier between each two copies of one loop."""
    copies = {second for first, second in pairwise(body) if isinstance(second, n.Loop) and first.span is second.span}
    marked: list[n.Stmt] = []
    for statement in body:
        marked += [n.Barrier(statement.span, reason=_REASON)] if statement in copies else []
        marked.append(walk.map_bodies(statement, _marked))
    return tuple(marked)


def _is_mark(statement: n.Stmt) -> bool:
    return isinstance(statement, n.Barrier) and statement.reason == _REASON
