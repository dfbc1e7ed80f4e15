"""Puts each nest's launch into the host code: its sizes, its checks, and the choice among its variants.

const long tiles_x = (n + 255) / 256;
if (tiles_x > 0) {
  require(what the plan promises);
  if (the condition of the last variant) launch that; else launch the nest as written;
}
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from okl_py.passes.compilation import Compilation, Site
from okl_py.plan import CompiledKernel, LaunchPlan, Nest, Variant
from okl_py.shapes import describe
from okl_py.tree import build, walk
from okl_py.tree import nodes as n


def write_launches(compilation: Compilation, kernel: CompiledKernel) -> CompiledKernel:
    """A build for one shape of block has dropped the other nests, whose placeholders stay."""
    launches = {}
    for nest in kernel.nests:
        as_written = replace(nest.variants[0], body=(nest.written,))
        launches[as_written.symbol] = _host_code(Site(compilation, kernel, nest, as_written))
    body = walk.map_statements(
        kernel.host.body or (), lambda s: (launches.get(s.kernel, s) if isinstance(s, n.Launch) else s,)
    )
    return replace(kernel, host=replace(kernel.host, body=body))


def _host_code(site: Site) -> n.Stmt:
    """The code that takes a nest's place. As in C, it evaluates no other loop's bounds if the outermost is empty."""
    loop, plan = site.loop, site.plan
    sizes = [*plan.tiles, *plan.extents]
    first = sizes.pop(loop.axis or 0)
    first_setup = [s for s in plan.setup if isinstance(s, n.Declare) and s.symbol in walk.symbols_in(first)]
    others = build.all_of(*(build.binary(">", size, build.ZERO) for size in sizes))
    rest = (
        *_requires_within(site, loop.body),
        *(statement for statement in plan.setup if statement not in first_setup),
        *build.when(others, (*_size_checks(plan), *launch_of_chosen_variant(site.nest)), loop.span),
    )
    nonempty = build.when(build.binary(">", first, build.ZERO), rest, loop.span)
    return n.Block(loop.span, (*_requires(site, loop), *first_setup, *nonempty))


def launch_of_chosen_variant(nest: Nest) -> n.Body:
    """Calls the nest's contest if its condition holds, or else launches the last variant whose condition does."""
    first, *others = nest.variants
    launch, span = first.launch, first.plan.span
    for variant in (variant for variant in others if not variant.follows):
        launch = (n.If(span, variant.condition, own_launch(nest, variant), launch),)
    if nest.contest and nest.contest.launch:
        launch = (n.If(span, nest.contest.condition, (nest.contest.launch,), launch),)
    return *launch, *(statement for variant in others if variant.follows for statement in variant.launch)


def own_launch(nest: Nest, variant: Variant) -> n.Body:
    """Launches one variant, once the sizes of the nest as written are defined."""
    defined = nest.variants[0].plan.setup
    return *(statement for statement in variant.plan.setup if statement not in defined), *variant.launch


def _requires(site: Site, loop: n.ParallelLoop) -> list[n.Stmt]:
    """The loop's preconditions that the host can test."""
    tests = [(require, site.facts.on_host(require.condition)) for require in loop.requires]
    return [replace(require, condition=test) for require, test in tests if test is not None]


def _requires_within(site: Site, body: n.Body) -> n.Body:
    """The preconditions of the loops in a body, under those of their guards that the host can evaluate."""

    def visit(statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.If) and walk.holds_parallel_loop(statement):
            then, otherwise = (_requires_within(site, part) for part in (statement.body, statement.otherwise))
            test = site.facts.on_host(statement.condition) if then or otherwise else None
            return (
                (n.If(statement.span, test, then, otherwise),) if test and not walk.may_trap(test) else then + otherwise
            )
        own = _requires(site, statement) if isinstance(statement, n.ParallelLoop) else []
        return *own, *_requires_within(site, walk.substatements(statement))

    return walk.flat_map(body, visit)


def _size_checks(plan: LaunchPlan) -> n.Body:
    """The checks that the grid and the block of a launch are within what the device kernel was compiled for."""
    checks: list[n.Stmt] = []

    def require(conditions: Iterable[n.Expr], what: str, sizes: tuple[n.Expr, ...], problem: str) -> None:
        if not (condition := build.all_of(*conditions)).value:
            checks.append(n.Require(plan.span, condition, f"the {what} of {{}} x {{}} x {{}} {problem}", sizes))

    def at_most(size: n.Expr, most: int) -> n.Expr:
        return build.binary("<=", size, build.literal(most))

    def divides(count: n.Expr, size: int) -> n.Expr:
        return build.ONE if size == 1 else build.unary("!", build.binary("%", count, build.literal(size)))

    if bound := plan.bound:
        sizes = (build.product(*plan.extents),) if len(bound) == 1 else plan.extents
        problem = f"exceeds the bound of {describe(bound)}, {plan.reason}"
        require(map(at_most, sizes, bound), "block", plan.extents, problem)
    if plan.schedule.cooperative:
        cluster = plan.schedule.cluster
        problem = f"is not a whole number of clusters of {describe(cluster)}, which blocks that cooperate need"
        require(map(divides, plan.tiles, cluster), "grid", plan.tiles, problem)
    if most := plan.most_positions:
        problem = f"is too large for its @exclusive data or its reductions; the limit is {most} positions"
        require([at_most(build.product(*plan.extents), most)], "block", plan.extents, problem)
    return tuple(checks)
