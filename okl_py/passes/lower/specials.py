"""Spells infinities and NaNs by their bits, for a compiler that would work them out as the kernel runs.

Elsewhere they are printed as `1.0f / 0.0f` and `0.0f / 0.0f`, which need no header. NVIDIA's compilers do not fold such
a division, and it takes their slow path, in every thread that starts a `@reduce` of a least or a greatest.
"""

from __future__ import annotations

import math
import struct

from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import FLOAT, UINT


def spell_special_values(site: Site) -> Variant:
    if site.target.folds_special_values:
        return site.variant
    return site.with_body(*walk.rewrite_body(site.variant.body, _by_bits))


def _by_bits(node: n.Node) -> n.Node | None:
    if isinstance(node, n.Declare) and node.symbol.contents:  # A constant array may become a static one.
        return node
    if not isinstance(node, n.Literal | n.Unary | n.Binary) or node.value is None or math.isfinite(node.value):
        return None
    (bits,) = struct.unpack("I", struct.pack("f", math.nan if math.isnan(node.value) else node.value))
    literal = n.Literal(node.span, UINT, bits, f"{bits:#x}U")
    return build.converted(build.builtin("float_of_bits", FLOAT, literal), node.type)
