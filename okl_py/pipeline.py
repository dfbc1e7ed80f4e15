"""The order of the passes."""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis import validation
from okl_py.analysis.facts import Facts
from okl_py.analysis.scratch import check_scratch
from okl_py.backends.c.dialect import Dialect
from okl_py.diagnostics import Source
from okl_py.frontend.parser import parse
from okl_py.frontend.preprocessor import Preprocessor
from okl_py.frontend.semantics import typed_program
from okl_py.options import Options
from okl_py.passes.lower.split import Splitter
from okl_py.passes.normalize.axes import keep_one_chain, number_axes
from okl_py.passes.normalize.parallel import find_parallel_loops
from okl_py.passes.normalize.wrap import complete
from okl_py.passes.optimize.unroll import unroll
from okl_py.passes.optimize.vectorize import vectorize
from okl_py.passes.order.barriers import insert_barriers
from okl_py.passes.order.fission import hoist_barriers
from okl_py.passes.planning import make_plan
from okl_py.plan import CompiledKernel, Target
from okl_py.tree import nodes as n
from okl_py.tree import walk


def read_program(
    source: Source, dialect: Dialect, options: Options, only_kernel: str | None = None
) -> tuple[n.Program, dict[str, bytes | None]]:
    """The checked program, and the files that it was read from (see `Preprocessor.inputs`)."""
    preprocessor = Preprocessor(options, dialect.macros())
    program = typed_program(parse(preprocessor.run(source)), only_kernel)
    for helper in program.helpers:
        validation.check_helper(helper)
    return program, preprocessor.inputs


def compile_kernel(function: n.Function, options: Options, target: Target) -> CompiledKernel:
    kernel = Facts(function, find_parallel_loops(function.body or ()))
    validation.check_kernel(kernel)
    optimize = options.optimize and not target.instrumented
    splitter = Splitter(kernel, target, simd=optimize)
    plans, launches = [], {}
    for index, written in enumerate(kernel.nests):
        check_scratch(kernel.frame, written)
        nest = complete(kernel.frame, number_axes(keep_one_chain(kernel.frame, written)))
        plan = make_plan(kernel, nest, index, options, target)
        if options.add_barriers and (target.threads or target.instrumented):
            nest = insert_barriers(kernel, nest, plan)
        nest = hoist_barriers(kernel, nest, plan, target)
        variant = None
        if optimize and target.threads:
            body, unrolled = unroll(nest.body)
            nest = replace(nest, body=body)
            variant, vectorized = vectorize(kernel, nest, plan, options)
            plan = replace(plan, vectorized=vectorized, unrolled=tuple(loop.span for loop in unrolled))
        plans.append(plan)
        launches[written] = splitter.split(nest, plan, variant)
    host = replace(function, body=walk.rewrite_body(kernel.body, walk.replacing(launches)))
    read, written_to = (kernel.parameters_accessed(writes) for writes in (False, True))
    return CompiledKernel(host, tuple(splitter.device_kernels), tuple(plans), read, written_to)
