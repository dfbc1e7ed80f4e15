"""Kernels written in the backend's own language (`okl/enabled: false`)."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from okl_py.diagnostics import BuildError, LaunchError, Source, TranslationError
from okl_py.loadable import Entry, Loadable, Parameter
from okl_py.runtime import cache, pickling, watching
from okl_py.runtime.building.builds import BuildRequest, cached
from okl_py.runtime.calls.arguments import Slot
from okl_py.runtime.drivers.base import View
from okl_py.runtime.drivers.launching import LoadedKernel, Shape
from okl_py.runtime.kernel import Kernel, shape_of
from okl_py.tree.types import round_up

_EXTENSIONS = {"CUDA": "cu", "HIP": "hip", "OpenCL": "cl"}
_LONGS = {("l", 4): "i", ("L", 4): "I", ("l", 8): "q", ("L", 8): "Q"}
"""NumPy's code for C's `long` has the system's size. These codes have one size everywhere."""


def _text(request: BuildRequest) -> str:
    """The source, after what the properties `defines`, `includes` and `headers` add."""
    from okl_py.backends.c.expressions import quoted
    from okl_py.frontend.lexer import spell, tokenize

    lines = []
    for name, value in request.options.defines:
        tokens = tokenize(Source("<defines>", f"{name} {value}"), directives=False)
        if not tokens or tokens[0].kind != "name" or any(token.kind == "stray" for token in tokens):
            raise TranslationError(f"the define {name!r} is not a valid macro")
        lines.append(f"#define {spell(tokens)}")
    for path in request.options.includes:
        if re.search(r'["\n\r]', path):
            raise TranslationError(f"the path {path!r} cannot stand in an #include")
        lines.append(f'#include "{os.path.abspath(path) if os.path.exists(path) else path}"')
    return "\n".join(
        [*lines, *request.options.headers, f"#line 1 {quoted(os.fsencode(request.filename))}", request.text]
    )


class NativeKernel(Kernel):
    """A kernel that we do not translate. Its arguments are checked as far as the backend reports its parameters."""

    def _build(self) -> cache.Built:
        request = self._request
        if not re.fullmatch(r"[A-Za-z_]\w*", self.name, re.ASCII):
            raise BuildError(f"{self.name!r} is not the name of a function")
        source = _text(request)
        if "include" in " ".join([source, *request.options.compiler_flags]):  # Only the backend knows what it reads.
            return self._compile(source)
        return cached(request, request.key(), lambda: self._compile(source))

    def _compile(self, source: str) -> cache.Built:
        """Compile the source. The result has an `Entry` only if the backend reported the signature.

        The signature is asked for here, and cached, because OpenCL reports it only for a program that it has just
        compiled.
        """
        request, driver = self._request, self._request.driver
        folder = os.path.dirname(os.path.abspath(request.filename))
        options = replace(request.options, include_paths=(folder, *request.options.include_paths))
        binary = driver.compile(driver.native_source(source, self.name), options)
        signature = driver.native_signature(binary, self.name)
        entries = [] if signature is None else [Entry(self.name, signature, [])]
        return cache.Built(Loadable(self.name, [], entries, source, _EXTENSIONS.get(driver.mode, "cpp")), binary, {})

    def _load(self, built: cache.Built) -> None:
        driver, entries = self._request.driver, built.loadable.entries
        self.source = built.loadable.source
        self._signature = entries[0].codes if entries else None
        self._run_dims: tuple[Shape, Shape] | None = ((1, 1, 1), (1, 1, 1)) if driver.shares_host_memory else None
        self._loaded: dict[tuple[str, ...], LoadedKernel] = {}
        self._info = []

    def set_run_dims(self, outer: Any, inner: Any) -> None:
        self._run_dims = shape_of(outer, "the grid", least=0), shape_of(inner, "the block", least=0)

    def _later_calls(self) -> pickling.MethodCalls:
        return [("set_run_dims", self._run_dims)] if self._run_dims else []

    def _address_of(self, view: View) -> int:
        return self._request.driver.native_address(view)

    def _bind(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        if named:
            raise LaunchError("a native kernel takes its arguments by position")
        if self._signature is not None and len(arguments) != len(self._signature):
            raise LaunchError(f"takes {len(self._signature)} argument(s), not {len(arguments)}")
        return list(arguments)

    def _call(self, arguments: list[Any]) -> None:
        if self._run_dims is None:
            raise LaunchError("a native kernel needs set_run_dims(outer, inner) before its launch")
        grid, block = self._run_dims
        known = self._signature or ["?"] * len(arguments)
        slots = [_slot(at, value, code) for at, (value, code) in enumerate(zip(arguments, known, strict=True))]
        function = self._function(slots)

        def launch(values: list[Any]) -> None:
            if 0 not in grid + block:
                watching.intercepted(function).run(grid, block, values)

        self._launch_checked(slots, arguments, launch)

    def _function(self, slots: list[Slot]) -> LoadedKernel:
        """Load the kernel for arguments of these types, which decide how they are packed."""
        types = [np.dtype("P") if slot.parameter.is_pointer or slot.dtype is None else slot.dtype for slot in slots]
        codes = tuple(
            "P" if s.parameter.is_pointer else f"{t.itemsize}s" if t.names else s.parameter.layout
            for s, t in zip(slots, types, strict=True)
        )
        if codes not in self._loaded:
            offsets, end = [], 0
            for type in types:
                offsets.append(round_up(end, _alignment(type)))
                end = offsets[-1] + type.itemsize
            entry = Entry(self.name, list(codes), [*offsets, max(end, 1)])
            (self._loaded[codes],) = self._request.driver.load(self._built.binary, [entry])
        return self._loaded[codes]


def _alignment(dtype: np.dtype[Any]) -> int:
    """The alignment of a type in C, in bytes. NumPy's is 1 for a structured dtype that lacks `align=True`."""
    dtype = dtype.base
    return max(_alignment(dtype[name]) for name in dtype.names) if dtype.names else dtype.alignment


def _slot(at: int, value: Any, known: str) -> Slot:
    """The parameter for an argument, given its code from `Driver.native_signature`, or `?` if that is unknown."""
    name = f"#{at + 1}"
    if known in ("P", "C"):
        read_only = isinstance(value, np.ndarray) and not value.flags.writeable
        return Slot(Parameter(name, "a pointer", None, True, writable=not read_only, is_written=known == "P"))
    if known.isalpha():
        return Slot(Parameter(name, str(np.dtype(known)), known, is_pointer=False))
    if not isinstance(value, np.generic):
        if known == "?" and not isinstance(value, Real):
            return _slot(at, value, "P")
        raise LaunchError(f"the argument {name} must be a NumPy scalar, since its type is not a plain number")
    dtype = value.dtype
    if dtype.kind not in "biuf" and not dtype.names:
        raise LaunchError(f"the argument {name} is a {dtype}; pass a real number, or a structured scalar")
    if known.isdigit() and dtype.itemsize != int(known):
        raise LaunchError(f"the argument {name} has {dtype.itemsize} bytes, but the parameter has {known}")
    layout = (
        {"names": ["bytes"], "formats": [dtype], "offsets": [0], "itemsize": dtype.itemsize}
        if dtype.names
        else _LONGS.get((dtype.char, dtype.itemsize), dtype.char)
    )
    return Slot(Parameter(name, str(dtype), layout, is_pointer=False))
