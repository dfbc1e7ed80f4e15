"""Runs the simplifier over all that will be printed: host code, device kernels and their helpers."""

from __future__ import annotations

from dataclasses import replace

from okl_py.passes.compilation import Compilation, each_kernel, each_variant
from okl_py.plan import CompiledKernel
from okl_py.tree import nodes as n
from okl_py.tree.simplify import simplify


def tidy(compilation: Compilation) -> Compilation:
    helpers: dict[n.Function, n.Function] = {}

    def host(_: Compilation, kernel: CompiledKernel) -> CompiledKernel:
        return replace(kernel, host=replace(kernel.host, body=simplify(kernel.host.body or (), helpers=helpers)))

    device = each_variant(lambda site: site.with_body(*simplify(site.variant.body, helpers=helpers)))
    return each_kernel(host)(device(compilation))
