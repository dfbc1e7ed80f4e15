"""Runs the simplifier over all that will be printed: host code, device kernels and their helpers."""

from __future__ import annotations

from dataclasses import replace

from okl_py.passes.compilation import Compilation, each_kernel, each_variant
from okl_py.plan import CompiledKernel
from okl_py.tree.helpers import Copies
from okl_py.tree.simplify import simplify


def tidy(compilation: Compilation) -> Compilation:
    copies: Copies = {}

    def host(_: Compilation, kernel: CompiledKernel) -> CompiledKernel:
        return replace(kernel, host=replace(kernel.host, body=simplify(kernel.host.body or (), copies=copies)))

    device = each_variant(lambda site: site.with_body(*simplify(site.variant.body, copies=copies)))
    return each_kernel(host)(device(compilation))
