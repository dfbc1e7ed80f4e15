"""Loads a compiled CPU kernel into this process, and unloads it when nothing refers to it any more."""

from __future__ import annotations

import _ctypes
import ctypes
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from okl_py import system
from okl_py.diagnostics import BuildError
from okl_py.runtime.cache import FOLDER, digest
from okl_py.runtime.drivers.cpu import openmp
from okl_py.storage import cache_folder

_loaded: weakref.WeakValueDictionary[bytes, ctypes.CDLL] = weakref.WeakValueDictionary()


def load(binary: bytes) -> ctypes.CDLL:
    """Load a binary. It stays loaded for as long as the result lives, or any function that ctypes has taken from it."""
    if (library := _loaded.get(binary)) is None:
        library = _loaded[binary] = _load_from_a_file(binary)
        # The cycle collector runs the callbacks of weak references ahead of any `__del__`, which may still launch a
        # kernel. It cannot see into a NumPy array, so a token in one dies only when the library is really destroyed.
        token = _Token()
        vars(library)["_token"] = np.array(token, object)
        weakref.finalize(token, _ctypes.dlclose, library._handle).atexit = False
    return library


class _Token:
    """An object that a library owns, and whose finalizer unloads that library."""


def _load_from_a_file(binary: bytes) -> ctypes.CDLL:
    """The system's loader takes only files, so the binary is written to one, which is deleted once it is mapped.

    For a path that it has seen, the loader gives the earlier library. The digest in the name makes that harmless.
    """
    problems = []
    for folder in _folders():
        try:
            with tempfile.NamedTemporaryFile(prefix=f"okl-{digest(binary)}-", suffix=".so", dir=folder) as file:
                file.write(binary)
                file.flush()
                with _floating_point_kept():
                    return openmp.load(file.name, binary)
        except OSError as error:
            problems.append(f"\n  {error}")
    raise BuildError(
        "cannot load the compiled kernel; if no folder below can be written and allows execution, "
        f"set TMPDIR to one that does:{''.join(problems)}"
    )


def _folders() -> Iterator[Path | None]:
    """The folders to try for a library's file. Any may be full, read-only or mounted `noexec`.

    The cache comes last, since it is often on a network.
    """
    yield None  # The temporary folder, which TMPDIR can move.
    yield from system.MEMORY_FOLDERS
    if cache := cache_folder(FOLDER):
        yield cache


@contextmanager
def _floating_point_kept() -> Iterator[None]:
    """Restore the thread's floating-point modes afterwards.

    A library that is linked with -ffast-math sets the thread that loads it to flush subnormals.
    """
    environment = ctypes.create_string_buffer(256)  # More than any processor's fenv_t.
    system.math_library().fegetenv(environment)
    try:
        yield
    finally:
        system.math_library().fesetenv(environment)
