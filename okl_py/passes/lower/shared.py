"""Gives a GPU kernel's `@shared` variables their storage, and the plan their size."""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.sizes import shared_layout
from okl_py.diagnostics import NOWHERE
from okl_py.passes.compilation import Site
from okl_py.passes.views import relocated
from okl_py.plan import Variant
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import UCHAR, Array


def record_shared_size(site: Site) -> Variant:
    """Launchers and reports read the size from the plan, since the declarations are about to be lowered."""
    return replace(site.variant, plan=replace(site.plan, shared_bytes=site.variant.shared_bytes))


def place_shared_memory(site: Site) -> Variant:
    """Declares the variables in the device kernel's outermost scope, as OpenCL demands and the others allow.

    If they are too large to declare, they become parts of one buffer that is requested at the launch.
    """
    if not site.target.threads:
        return site.variant
    offsets, size = shared_layout(site.variant.body)
    body = walk.map_statements(site.variant.body, lambda s: () if getattr(s, "symbol", None) in offsets else (s,))
    if size <= (site.target.static_shared_limit or size):
        aligned = _aligned(list(offsets), site) if site.options.optimize else {}
        if aligned:
            body = walk.rewrite_body(body, walk.substituting({old: build.variable(aligned[old]) for old in aligned}))
        return site.with_body(*(n.Declare(symbol.span, aligned.get(symbol, symbol)) for symbol in offsets), *body)
    return replace(site.variant, body=_in_one_buffer(offsets, body), dynamic_shared=size)


def _aligned(symbols: list[n.Symbol], site: Site) -> dict[n.Symbol, n.Symbol]:
    """The arrays, aligned so that neighbouring elements can be loaded together, if the padding surely fits.

    NVRTC up to 13.0 gives shared memory 64-bit addresses, and then merges fewer loads than nvcc unless it is told.
    """
    widest = site.target.shared_alignment
    padded = sum(symbol.type.size + max(widest, symbol.alignment, symbol.type.alignment) for symbol in symbols)
    if padded > (site.target.static_shared_limit or padded):
        return {}
    narrow = [s for s in symbols if max(s.alignment, s.type.alignment) < widest <= s.type.size]
    return {symbol: replace(symbol, alignment=widest) for symbol in narrow if isinstance(symbol.type, Array)}


def _in_one_buffer(offsets: dict[n.Symbol, int], body: n.Body) -> n.Body:
    alignment = max(16, *(symbol.alignment for symbol in offsets))
    buffer = n.Symbol("shared_memory", Array(UCHAR, None), storage=n.Storage.SHARED, alignment=alignment)
    start = build.variable(buffer)
    addresses = {symbol: build.add(start, build.literal(at)) if at else start for symbol, at in offsets.items()}
    return n.Declare(NOWHERE, buffer), *relocated(body, addresses)
