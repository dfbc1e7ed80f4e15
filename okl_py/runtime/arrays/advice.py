"""Suffixes for messages about an array, which say what to do in the words of that array's own library."""

from __future__ import annotations

from typing import Any

import numpy as np

from okl_py.runtime.arrays.dtypes import BFLOAT16, name_of
from okl_py.runtime.arrays.tensors import is_tensor


def _library(array: object) -> str:
    if isinstance(array, np.ndarray):
        return "numpy"
    return "torch" if is_tensor(array) else type(array).__module__.partition(".")[0].replace("jaxlib", "jax")


def to_make_contiguous(array: object) -> str:
    call = {"numpy": "numpy.ascontiguousarray", "cupy": "cupy.ascontiguousarray", "torch": ".contiguous()"}
    return f"; pass {call[library]} of it" if (library := _library(array)) in call else ""


def to_convert(array: object, dtype: np.dtype[Any] | None) -> str:
    library = _library(array)
    if dtype is None or not (dtype.kind in "biufc" or (dtype == BFLOAT16 and library in ("torch", "jax"))):
        return ""
    if library == "torch":
        return f"; convert it with .to(torch.{name_of(dtype)})"
    module = {"numpy": "numpy", "cupy": "cupy", "jax": "jax.numpy", "pyopencl": "numpy"}.get(library)
    return f"; convert it with .astype({module}.{name_of(dtype)})" if module else ""


def to_write(array: object) -> str:
    return "; JAX's arrays never change, so use okl_py.jax_call" if _library(array) == "jax" else ""


def to_copy_to_host(array: object) -> str:
    call = {"torch": ".cpu()", "cupy": ".get()", "pyopencl": ".get()", "jax": "jax.device_get"}.get(_library(array))
    return f"; {call} gives a copy on the host" if call else ""
