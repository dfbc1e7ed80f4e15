"""C types as NumPy dtypes, and which dtypes may stand for which types."""

from __future__ import annotations

from typing import Any

import numpy as np

from okl_py.loadable import Layout

DType = np.dtype[Any]
BFLOAT16 = np.dtype("V2")
_BYTES = tuple(np.dtype(name) for name in ("i1", "u1", "S1"))


def dtype_of(layout: Layout) -> DType:
    if isinstance(layout, list):
        return np.dtype((dtype_of(layout[0]), (layout[1],)))
    if isinstance(layout, dict):
        spec: Any = {**layout, "formats": [dtype_of(part) for part in layout["formats"]]}
        return np.dtype(spec)  # type: ignore[no-any-return]
    return np.dtype({"q": np.int64, "Q": np.uint64}.get(layout, layout))


def name_of(dtype: DType | None) -> str:
    """The name of a dtype in messages, which is also its name in PyTorch and JAX.

    NumPy has no bfloat16, so two opaque bytes stand for that.
    """
    return "bytes" if dtype is None else "bfloat16" if dtype == BFLOAT16 else str(dtype)


def is_same(a: DType, b: DType) -> bool:
    """Whether two dtypes are equal, where the bfloat16 of JAX's package ml_dtypes counts as ours."""
    return a == b or name_of(a) == name_of(b) == "bfloat16"


def is_compound(dtype: DType) -> bool:
    """Whether a dtype is a complex number or a two-byte real, which a launch passes as it does a struct."""
    return dtype.kind == "c" or dtype in (np.float16, BFLOAT16)


def _leaves(dtype: DType, offset: int = 0) -> list[tuple[int, DType, int]]:
    """The offset in bytes, the type and the count of each run of like scalars in a dtype."""
    if dtype.subdtype:
        element, count = dtype.subdtype[0], dtype.itemsize // dtype.subdtype[0].itemsize
        runs = (
            [run for at in range(count) for run in _leaves(element, offset + at * element.itemsize)]
            if element.names or element.subdtype
            else [(offset, element, count)]
        )
    elif dtype.fields:
        runs = [
            run for name in dtype.names or () for run in _leaves(dtype.fields[name][0], offset + dtype.fields[name][1])
        ]
    else:
        return [
            (offset, np.dtype(f"{dtype.byteorder}f{dtype.itemsize // 2}"), 2)
            if dtype.kind == "c"
            else (offset, dtype, 1)
        ]
    merged = runs[:1]
    for start, type, count in runs[1:]:
        last_start, last_type, last_count = merged[-1]
        if type == last_type and start == last_start + last_count * type.itemsize:
            merged[-1] = last_start, type, last_count + count
        else:
            merged.append((start, type, count))
    return merged


def same_layout(given: DType, wanted: DType) -> bool:
    """Whether two types have the same scalars at the same offsets, and the fields that share a name share an offset."""
    misplaced = any(
        name in (wanted.fields or ()) and given.fields[name][1] != wanted.fields[name][1]  # type: ignore[index]
        for name in given.names or ()
    )
    return given.itemsize == wanted.itemsize and _leaves(given) == _leaves(wanted) and not misplaced


def can_point_at(wanted: DType, given: DType) -> bool:
    """Whether an array of `given` may be passed for a pointer to `wanted`."""
    if given == wanted or (wanted == _BYTES[0] and given in _BYTES):
        return True
    if wanted == BFLOAT16:  # NumPy has no such type, so its bits will do, and so will the type of ml_dtypes.
        return given == np.uint16 or given.name == "bfloat16"
    if {given.kind, wanted.kind} == {"c", "f"}:
        return False
    if given.names or given.kind == "c":
        return same_layout(given, wanted)
    leaves = _leaves(wanted)  # A struct or array of one scalar type may be given as a flat array of those.
    return len(leaves) == 1 and leaves[0][1] == given and leaves[0][2] * given.itemsize == wanted.itemsize
