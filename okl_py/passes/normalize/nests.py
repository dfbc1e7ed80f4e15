"""Takes a kernel's nests out of its host code, and holds both to the rules of OKL."""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis import validation
from okl_py.passes.compilation import Compilation
from okl_py.plan import CompiledKernel, LaunchPlan, Nest, Variant
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Space


def separate_nests(compilation: Compilation, kernel: CompiledKernel) -> CompiledKernel:
    """Each outermost parallel loop becomes a nest with one variant, and a `Launch` takes its place in the host code."""
    validation.check_placement(kernel.host)
    nests: list[Nest] = []

    def visit(statement: n.Stmt) -> n.Body:
        if not isinstance(statement, n.ParallelLoop):
            return (walk.map_bodies(statement, lambda body: walk.flat_map(body, visit)),)
        plan = LaunchPlan(kernel.host.name, len(nests), statement.span)
        loop = _with_preconditions_for_the_host(statement)
        nests.append(Nest((Variant(plan.symbol, plan, (loop,)),), loop))
        return (n.Launch(statement.span, plan.symbol),)

    host = replace(kernel.host, body=walk.flat_map(kernel.host.body or (), visit))
    return CompiledKernel(host, tuple(nests))


def _with_preconditions_for_the_host(nest: n.ParallelLoop) -> n.ParallelLoop:
    """The nest in which what a loop `requires` names none of the nest's own variables, which the host does not have.

    A constant gives way to its value. A precondition that needs any other such variable cannot be tested, and goes.
    """
    own = walk.declared_in([nest])

    def needs_nest(node: n.Node) -> bool:
        return not own.isdisjoint(walk.symbols_in(node))

    def folded(node: n.Node) -> n.Node | None:
        return build.folded(node) if isinstance(node, n.Expr) and node.value is not None and needs_nest(node) else None

    def visit(loop: n.Stmt) -> n.Body:
        if not isinstance(loop, n.ParallelLoop) or not any(map(needs_nest, loop.requires)):
            return (loop,)
        requires = (walk.rewrite(require, folded) for require in loop.requires)
        return (replace(loop, requires=tuple(each for each in requires if not needs_nest(each))),)

    (result,) = walk.map_statements((nest,), visit)
    assert isinstance(result, n.ParallelLoop)
    return result


def check_rules(compilation: Compilation, kernel: CompiledKernel) -> CompiledKernel:
    """Check the host code and each nest, and record the parameters through which the kernel reads and writes."""
    host = compilation.host_facts(kernel)
    validation.check_host_code(host)
    read: set[n.Symbol] = set()
    written: set[n.Symbol] = set()
    for nest in kernel.nests:
        facts = host.of_nest(nest.variants[0].body)
        validation.check_nest(facts, nest.written)
        for cell, writes, _ in facts.accesses:
            if cell.space is Space.GLOBAL and cell.symbol:
                (written if writes else read).add(cell.symbol)
    return replace(kernel, read=frozenset(read), written=frozenset(written))
