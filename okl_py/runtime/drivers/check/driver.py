"""The Check mode's driver: Serial, with each launch run under checker.cpp."""

from __future__ import annotations

import ctypes
import json
import math
import struct
import threading
import weakref
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from importlib.resources import files
from typing import Any

from okl_py import system
from okl_py.config.options import Options
from okl_py.diagnostics import CheckError, LaunchError, warn
from okl_py.loadable import CHECKED_SPACES, Entry, Loadable
from okl_py.runtime import cache
from okl_py.runtime.drivers.base import View
from okl_py.runtime.drivers.check.findings import Finding
from okl_py.runtime.drivers.cpu import libraries
from okl_py.runtime.drivers.cpu.driver import CpuKernel, SerialDriver
from okl_py.runtime.drivers.launching import DeviceLimits, LoadedKernel, Shape
from okl_py.storage import find_or_make

_MOST_POSITIONS = 2**21
"""The largest block. The checker's record of an access has only so many bits for the position."""
_CHECKER = ("backends/dialects/check.h", "runtime/drivers/check/records.h", "runtime/drivers/check/checker.cpp")
"""The files that make up the checker, in the order in which they are joined."""
_VARIABLE = struct.Struct("lPLl")
"""The layout of `Variable` in records.h."""
_LOCK = threading.RLock()
"""A loaded kernel is attached to one checker at a time, and devices share loaded kernels."""
system.at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


class _CheckerLaunch(ctypes.Structure):
    """The struct `Launch` of records.h."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("kernel", "attach")),
        *((name, ctypes.c_char_p) for name in ("arguments", "variables", "muted")),
        *((f"{name}_count", ctypes.c_long) for name in ("variable", "site", "iterator")),
        *((name, ctypes.c_long) for name in ("granule", "has_warp_barriers", "is_whole_program")),
    )


class _CheckerInstance:
    """One `Checker` of checker.cpp. It keeps its memory from one launch to the next."""

    def __init__(self, library: ctypes.CDLL) -> None:
        library.okl_checker_new.restype = ctypes.c_void_p
        library.okl_checker_run.restype = ctypes.c_char_p
        library.okl_checker_failure.restype = ctypes.c_char_p
        self._run, self._failure = library.okl_checker_run, library.okl_checker_failure
        self._handle = ctypes.c_void_p(library.okl_checker_new())
        if not self._handle:
            raise CheckError("there is no memory for the checker")
        weakref.finalize(self, library.okl_checker_delete, self._handle).atexit = False

    def run(self, launch: _CheckerLaunch) -> list[Any]:
        """Run a launch, and give the fields of each finding."""
        found = self._run(self._handle, ctypes.byref(launch))
        if found is None:
            raise LaunchError("the launch is too large to check; try smaller arrays or a smaller block")
        return list(json.loads(found))

    def failure(self) -> str:
        """Why the kernel itself stopped in the last run, if it did."""
        return (self._failure(self._handle) or b"").decode("utf-8", "replace")


class _UncheckedKernel(CpuKernel):
    """A device kernel without probes, as a native one is. It runs as it does in the Serial mode."""

    failure = CheckError


class CheckedKernel(LoadedKernel):
    """A device kernel with probes, whose launches run under the checker."""

    def __init__(self, entry: Entry, driver: CheckDriver, library: ctypes.CDLL) -> None:
        super().__init__(entry, driver.capabilities)
        assert entry.probes is not None
        self._probes = entry.probes
        self._driver = driver
        self._library = library
        """A reference that keeps the code at `_addresses` loaded."""
        self._pack = struct.Struct(entry.format).pack
        self._addresses = [
            ctypes.cast(library[name], ctypes.c_void_p) for name in (f"{entry.symbol}_packed", "okl_attach")
        ]
        self._muted = array("H", [0] * (len(self._probes["sites"]) + 1))
        """For each site in the source, the warnings that have been given already, as `Problems` in records.h."""
        self.run = self._run

    def _run(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> None:
        if block not in self.accepted:
            self.check(block)
        probes = self._probes
        counts = len(probes["variables"]), len(self._muted), len(probes["iterators"])
        data = self._pack(*arguments), self._variables(), bytes(self._muted)
        launch = _CheckerLaunch(*self._addresses, *data, *counts, probes["granule"], probes["has_warp_barriers"])
        findings = [Finding(probes, fields) for fields in self._driver.checker.run(launch)]
        for finding in findings:
            if not finding.is_warning:
                raise CheckError(*finding.report())
        for finding in findings:
            self._muted[finding.site] |= 1 << finding.problem.value
            warn(*finding.report())
        if failure := self._driver.checker.failure():
            raise CheckError(failure)

    def _variables(self) -> bytes:
        """Pack the checker's table of variables. The global ones are the pointer parameters, in their order."""
        views, packed = iter(self._driver.views), []
        for variable in self._probes["variables"]:
            if variable["space"] == "global":
                view = next(views)
                start, size, written = view.address, view.nbytes, variable["written"] and view.writable
            else:
                start, size, written = 0, variable["element"] * math.prod(variable["shape"]), True
            packed.append(_VARIABLE.pack(CHECKED_SPACES.index(variable["space"]), start, size, written))
        return b"".join(packed)


class CheckDriver(SerialDriver):
    mode = "Check"
    inspects_arguments = True
    measures_by_default = False
    flags = ("-O2",)

    def __init__(self, device_props: dict[str, Any]) -> None:
        super().__init__(device_props)
        self.capabilities = DeviceLimits(max_block_threads=_MOST_POSITIONS)
        self.views: Sequence[View] = ()

    @cached_property
    def checker(self) -> _CheckerInstance:
        texts = [files("okl_py").joinpath(path).read_text(encoding="utf-8") for path in _CHECKER]
        source = "\n".join(["#define OKL_CHECKER", *texts])
        key = cache.digest(f"{cache.compiler_identity()} {self.identity} {self.toolchain(Options())} {source}")

        def compile_and_store() -> cache.Built:
            built = cache.Built(Loadable("checker", [], [], source, "cpp"), self.compile(source, Options()), {})
            cache.store(key, built)
            return built

        built = find_or_make(key, partial(cache.find, key), compile_and_store)
        return _CheckerInstance(libraries.load(built.binary))

    def load(self, binary: bytes, entries: Sequence[Entry]) -> list[LoadedKernel]:
        library = libraries.load(binary)
        unchecked = partial(_UncheckedKernel, capabilities=self.capabilities, library=library)
        return [CheckedKernel(entry, self, library) if entry.probes else unchecked(entry) for entry in entries]

    @contextmanager
    def inspecting(self, views: Sequence[View]) -> Iterator[None]:
        with _LOCK:
            self.views = views
            try:
                yield
            finally:
                self.views = ()
