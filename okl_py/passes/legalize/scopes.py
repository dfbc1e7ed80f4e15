"""Declares a kernel's private arrays in its outermost scope, where a compiler cannot give two of them one place.

NVIDIA's OpenCL compiler has been seen to do so for two arrays of one inner block, while both were in use. An array
keeps no value from one entry of its block to the next, so a longer life changes nothing.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import initialisation
from okl_py.tree.types import CONST, Array


def declare_arrays_first(site: Site) -> Variant:
    body = site.variant.body
    if not site.target.may_overlay_arrays:
        return site.variant
    statements = list(walk.statements(body))
    staying = {*body, *(first for loop in statements if isinstance(loop, n.Loop) for first in loop.init)}
    declared = [s.symbol for s in statements if isinstance(s, n.Declare) and s not in staying]
    arrays = [s for s in declared if isinstance(s.type, Array) and s.storage is not n.Storage.SHARED]
    moved = {
        symbol: replace(symbol, qualifiers=symbol.qualifiers - CONST) for symbol in arrays if not symbol.is_constant
    }
    if len(moved) < 2:
        return site.variant
    body = walk.map_statements(
        body, lambda s: initialisation(s) if isinstance(s, n.Declare) and s.symbol in moved else (s,)
    )
    body = walk.rewrite_body(body, walk.substituting({old: build.variable(new) for old, new in moved.items()}))
    return site.with_body(*(n.Declare(symbol.span, symbol) for symbol in moved.values()), *body)
