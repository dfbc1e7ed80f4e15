"""Observers of the pipeline: one verifies what each pass gives, and one prints it as OKL."""

from __future__ import annotations

import sys
from collections.abc import Collection
from functools import partial
from itertools import takewhile

from okl_py.backends.okl.printer import as_okl
from okl_py.passes.compilation import Compilation, Site
from okl_py.pipeline import STAGES, Observer, Stage
from okl_py.plan import CompiledKernel, Variant
from okl_py.tree import nodes as n
from okl_py.tree import verify, walk


def verify_stage(stage: Stage, compilation: Compilation) -> None:
    passed = [*takewhile(lambda earlier: earlier.name != stage.name, STAGES), stage]
    names = [name for each in passed for name in each.promises]
    try:
        for kernel in compilation.kernels:
            verify.verify(kernel.host.body or (), kernel.host.parameters)
            for nest in kernel.nests:
                for variant in nest.variants:
                    site = Site(compilation, kernel, nest, variant)
                    verify.verify(variant.body, _inputs(kernel, variant), [_promise(name, site) for name in names])
    except verify.MalformedTree as fault:
        fault.add_note(f"after the pass '{stage.name}'")
        raise


def _promise(name: str, site: Site) -> verify.Promise:
    """The check of that name. The tree alone does not say which loops mask threads, so that check is told."""
    check = getattr(verify, name)
    return partial(check, has_every_thread=site.has_every_thread) if check is verify.no_barrier_is_masked else check


def printing_after(names: Collection[str]) -> Observer:
    def observe(stage: Stage, compilation: Compilation) -> None:
        if stage.name in names or "all" in names:
            print(f"// After {stage.name}\n{as_text(compilation)}", file=sys.stderr)

    return observe


def as_text(compilation: Compilation) -> str:
    """Each variant of each nest as a kernel of its own, after any host code that is more than a launch."""
    parts = []
    for kernel in compilation.kernels:
        host = kernel.host
        if not all(isinstance(statement, n.Launch) for statement in host.body or ()):
            parts.append(as_okl(host.name, host.parameters, host.body or ()))
        for variant in kernel.device_kernels:
            used = walk.symbols_in(*variant.body)
            inputs = [symbol for symbol in _inputs(kernel, variant) if symbol in used or symbol in host.parameters]
            name = variant.symbol.removeprefix("_occa_")
            parts.append(as_okl(name, inputs, variant.body, compilation.member_types))
    return "\n".join(parts)


def _inputs(kernel: CompiledKernel, variant: Variant) -> list[n.Symbol]:
    """What a variant may use without declaring it: any of the host's variables, until it has its own parameters."""
    if variant.is_captured:
        return list(variant.signature or variant.parameters)
    host_code = walk.statements((*(kernel.host.body or ()), *variant.plan.setup, *variant.launch))
    return [*kernel.host.parameters, *(s.symbol for s in host_code if isinstance(s, n.Declare))]
