"""The layout of `float4` and its kin in an OCCA program.

OKL's own vectors have CUDA's layout on every mode. OCCA leaves these names to each backend, and a program lays out
its arrays and structs to match, so `okl run` must use the backend's layout too.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from okl_py.tree.types import PREDECLARED, Type, Vector


@cache
def of_occa(mode: str) -> Mapping[str, Type]:
    """All predeclared types, with the vectors that a kernel has on this mode when OCCA translates it."""
    if mode == "CUDA":
        return PREDECLARED
    return {name: _laid_out(type, mode) if isinstance(type, Vector) else type for name, type in PREDECLARED.items()}


def _laid_out(vector: Vector, mode: str) -> Vector:
    width = len(vector.fields)
    padding = 1 if width == 3 and mode != "HIP" else 0
    if mode == "OpenCL" or (mode == "HIP" and width != 3):
        alignment = (width + padding) * vector.element.size
    else:  # On a CPU they are the classes occa::type2 and occa::type4, which ask for no alignment of their own.
        alignment = vector.element.size
    return Vector(vector.name, vector.element, width, alignment, padding)
