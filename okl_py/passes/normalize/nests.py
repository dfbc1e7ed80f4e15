"""Takes a kernel's nests out of its host code, and holds both to the rules of OKL."""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis import validation
from okl_py.passes.compilation import Compilation
from okl_py.plan import CompiledKernel, LaunchPlan, Nest, Variant
from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.types import Space


def separate_nests(compilation: Compilation, kernel: CompiledKernel) -> CompiledKernel:
    """Each outermost parallel loop becomes a nest with one variant, and a `Launch` takes its place in the host code."""
    validation.check_placement(kernel.host)
    nests: list[Nest] = []

    def visit(statement: n.Stmt) -> n.Body:
        if not isinstance(statement, n.ParallelLoop):
            return (walk.map_bodies(statement, lambda body: walk.flat_map(body, visit)),)
        plan = LaunchPlan(kernel.host.name, len(nests), statement.span)
        nests.append(Nest((Variant(plan.symbol, plan, (statement,)),), statement))
        return (n.Launch(statement.span, plan.symbol),)

    host = replace(kernel.host, body=walk.flat_map(kernel.host.body or (), visit))
    return CompiledKernel(host, tuple(nests))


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
