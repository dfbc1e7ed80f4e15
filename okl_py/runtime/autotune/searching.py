"""Builds the contenders of one nest, through the cache. This runs in a worker, or under `autotune: true` in the build.

Each binary is stored as soon as it is compiled, and the search always takes the same course. So one that was cut short
loses only the time that it spent in Python.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from okl_py.config.options import Options
from okl_py.diagnostics import BuildError, Source, warnings_already_given
from okl_py.loadable import Loadable, Specialization
from okl_py.machine.architecture import UNREPORTED, Usage
from okl_py.runtime import cache
from okl_py.runtime.autotune import store
from okl_py.runtime.drivers.base import Compiler


@dataclass(frozen=True)
class Job:
    """All that a process needs to search one nest."""

    key: str
    """A digest of the rest, and of the toolchain."""
    compiler: Compiler
    mode: str
    filename: str
    text: str
    kernel: str
    options: Options
    specialization: Specialization | None
    symbol: str
    """The symbol of the nest as written."""
    inputs: cache.Inputs
    """What the kernel's own build has read. A contender must be of the very same source."""


class ChangedSource(Exception):
    """A file that the kernel includes is no longer as it was when the kernel was built."""


def search(job: Job, threads: int) -> Iterator[tuple[store.Contender, cache.Built]]:
    """Each contender as soon as it is built, best first. So many `threads` run the backend's compiler."""
    from okl_py.translation.contenders import translate_contenders  # A cached build loads no translator.

    binaries, source = _Binaries(job), Source(job.filename, job.text)
    usage_of = binaries.usage_of if job.compiler.reports_usage else None
    listed, known = list[store.Contender](), len(store.find_listing(job.key).contenders)
    _require_current(job)
    with warnings_already_given():
        found = translate_contenders(
            source, job.kernel, job.mode, job.options, job.specialization, job.symbol, usage_of, threads
        )
        for loadable, properties in found:
            if built := binaries.of(loadable):
                info = built.loadable.info[0] | {"properties": properties}
                listed.append(store.Contender(binaries.key(loadable), info))
                if len(listed) > known:
                    store.store_listing(job.key, store.Listing(listed, is_complete=False))
                yield listed[-1], built
    _require_current(job)
    if listed or not binaries.has_refusals:  # A compiler that refuses all may only lack room or memory today.
        store.store_listing(job.key, store.Listing(listed, is_complete=True))


class _Binaries:
    """Compiles the loadables of one job, unless the cache has them."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._known: dict[str, cache.Built | None] = {}

    @property
    def has_refusals(self) -> bool:
        return None in self._known.values()

    def key(self, loadable: Loadable) -> str:
        return cache.digest(self._job.key + loadable.source + loadable.launcher.source)

    def of(self, loadable: Loadable) -> cache.Built | None:
        """It is None if the backend's compiler refuses the loadable."""
        if (key := self.key(loadable)) not in self._known:
            self._known[key] = cache.find(key) or self._compiled(key, loadable)
        return self._known[key]

    def usage_of(self, loadable: Loadable) -> Usage | None:
        if (built := self.of(loadable)) is None:
            return None
        (info,) = built.loadable.info
        return Usage(info["registers"], info["spill_bytes"]) if "registers" in info else UNREPORTED

    def _compiled(self, key: str, loadable: Loadable) -> cache.Built | None:
        # An OpenCL driver's own cache knows a program by its text alone, and would miss a change to a header.
        source = f"{loadable.source}// This is the build {key}.\n"
        try:
            binary, usage = self._job.compiler.compile_with_usage(source, self._job.options)
        except BuildError:
            return None
        _require_current(self._job)
        (info,) = loadable.info
        reported = usage[info["symbol"]]._asdict() if info["symbol"] in usage else {}
        cache.store(key, built := cache.Built(replace(loadable, source=source, info=[info | reported]), binary, {}))
        return built


def _require_current(job: Job) -> None:
    if not cache.is_current(job.inputs):
        raise ChangedSource(f"a file that {job.filename} includes has changed")
