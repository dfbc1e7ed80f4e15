"""Loads a compiled CPU kernel into this process, and leaves the process as it was."""

from __future__ import annotations

import ctypes
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from okl_py.diagnostics import BuildError
from okl_py.runtime.drivers import openmp

_LIBM = ctypes.CDLL("libm.so.6")
_numbers = itertools.count()


@cache
def load(binary: bytes) -> ctypes.CDLL:
    """Load from a file in memory, which needs no folder that is writable and allows execution."""
    path = ""
    try:
        with open(os.memfd_create("okl kernel"), "wb") as file, _floating_point_kept():
            file.write(binary)
            file.flush()
            path = _new_path(file.fileno())
            return openmp.load(path, binary)
    except OSError as error:
        raise BuildError(f"cannot load the compiled kernel: {str(error).removeprefix(f'{path}: ')}") from None


def _new_path(descriptor: int) -> str:
    """A path to an open file, spelt as none was before.

    Descriptors are reused, and for a path that it has seen, the loader gives the earlier library.
    So a serial number is written into the path, in binary, with steps that lead nowhere.
    """
    steps = "".join("./" if digit == "1" else "/" for digit in f"{next(_numbers):b}")
    return f"{os.path.realpath('/proc/self/fd')}/{steps}{descriptor}"


@contextmanager
def _floating_point_kept() -> Iterator[None]:
    """A library that is linked with -ffast-math sets the thread that loads it to flush subnormals."""
    environment = ctypes.create_string_buffer(256)  # More than any processor's fenv_t.
    _LIBM.fegetenv(environment)
    try:
        yield
    finally:
        _LIBM.fesetenv(environment)
