"""A kernel as `help`, `inspect` and editors see it."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Sequence

from okl_py.loadable import Loadable
from okl_py.runtime.calls.arguments import Slot
from okl_py.runtime.calls.dims import Dims

_NUMBERS = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def python_names(slots: Sequence[Slot]) -> list[str]:
    """The parameters' names. One that Python cannot spell as a keyword argument, such as `in`, becomes `in_`."""
    given = [slot.parameter.name for slot in slots]
    names: list[str] = []
    for original in given:
        name = original.replace("$", "_")
        while keyword.iskeyword(name) or name in names or (name != original and name in given):
            name += "_"
        names.append(name)
    return names


def signature(slots: Sequence[Slot]) -> inspect.Signature:
    def annotation(slot: Slot) -> object:
        is_number = not slot.parameter.is_pointer and slot.dtype is not None and slot.dtype.kind in _NUMBERS
        return _NUMBERS[slot.dtype.kind] if is_number and slot.dtype else slot.parameter.declaration

    parameters = [
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation(slot))
        for name, slot in zip(python_names(slots), slots, strict=True)
    ]
    return inspect.Signature(parameters, return_annotation=None)


def _spelt(size: object, is_operand: bool = False) -> str:
    """One size of a `@dim` as text."""
    if not isinstance(size, list):
        return "?" if size is None else str(size)
    text = f"{_spelt(size[1], True)} {size[0]} {_spelt(size[2], True)}"
    return f"({text})" if is_operand else text


def docstring(loadable: Loadable, slots: Sequence[Slot], dims: Dims) -> str:
    names, rows = python_names(slots), []
    for name, slot in zip(names, slots, strict=True):
        parameter = slot.parameter
        notes = [parameter.declaration]
        if parameter.shape:
            notes.append(f"of the shape ({', '.join(map(_spelt, parameter.shape))})")
        if parameter.is_written:
            notes.append("written")
        if parameter.name in dims.names:
            notes.append("which a call by keyword may leave to an array's shape")
        rows.append(f"    {name}: {', '.join(notes)}")
    parts = f"{loadable.name}({', '.join(names)})", loadable.comment, "\n".join(["Parameters:", *rows] if rows else [])
    return "\n\n".join(filter(None, parts))
