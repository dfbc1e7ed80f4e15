"""Gets a kernel's binary: from the cache, or else from the translator and the backend's compiler."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from okl_py.config.options import Options
from okl_py.diagnostics import BuildError, Source, recorded_warnings, warn_again
from okl_py.loadable import Loadable, Specialization
from okl_py.runtime import cache
from okl_py.runtime.building import backend_includes
from okl_py.runtime.drivers.base import Driver
from okl_py.storage import find_or_make


@dataclass(frozen=True)
class BuildRequest:
    """All that a user's call gives for a build. `text` is the source, and `name` is the kernel's."""

    driver: Driver
    filename: str
    text: str
    name: str
    options: Options
    properties: Mapping[str, Any] = field(default_factory=dict)
    """The properties, as the user gave them, from which `options` was read."""
    is_whole_file: bool = False
    """Whether every kernel of the source is to be built. Then `name` is only for messages."""

    def key(self, specialization: Specialization | None = None) -> str:
        """The cache's key: a digest of all that decides the binary, but for the files that the source includes."""
        driver, options = self.driver, self.options
        options = replace(options, verbose=False, specialize=False, defines=tuple(sorted(options.defines)))
        options = replace(options, autotune=bool(options.autotune))  # When contenders are built changes no binary.
        toolchain = cache.compiler_identity(), driver.mode, driver.identity, driver.toolchain(options)
        name = None if self.is_whole_file else self.name
        facts = toolchain, backend_includes.search_path(), self.filename, name, options, specialization
        return cache.digest(repr(facts) + self.text)

    def say(self, message: str) -> None:
        """Print a message, under the property `verbose`."""
        if self.options.verbose:
            print(f"okl: {self.name} ({self.driver.mode}): {message}", file=sys.stderr)


def cached(request: BuildRequest, key: str, make: Callable[[], cache.Built]) -> cache.Built:
    """The cache's entry, or else what `make` builds. Either way, the warnings are those of the first build.

    Of the threads and processes that want one key at once, one builds it under the claim of that name.
    """

    def load() -> cache.Built | None:
        if built := cache.find(key):
            request.say(f"loaded from the cache entry {key}")
            for record in built.warnings:
                warn_again(record)
        return built

    def make_and_store() -> cache.Built:
        request.say(f"compiling into the cache entry {key}")
        with recorded_warnings() as records:
            built = replace(make(), warnings=records)
        cache.store(key, built)
        return built

    return find_or_make(key, load, make_and_store)


def build(request: BuildRequest, specialization: Specialization | None = None) -> cache.Built:
    return cached(request, request.key(specialization), lambda: _translate_and_compile(request, specialization))


def _translate_and_compile(request: BuildRequest, specialization: Specialization | None) -> cache.Built:
    from okl_py.translation import one_kernel  # A cached build loads no translator.

    source, driver, options = Source(request.filename, request.text), request.driver, request.options
    if request.is_whole_file:
        loadable, inputs = one_kernel.translate_module(source, driver.mode, options, driver.usage(options))
    else:
        loadable, inputs = one_kernel.translate_kernel(
            source, request.name, driver.mode, options, specialization, driver.usage(options)
        )
    folder_flags = [f"-I{folder}" for folder in options.include_paths]
    headers = backend_includes.backend_inputs(loadable.source, [*folder_flags, *options.compiler_flags])
    loadable = replace(loadable, source=backend_includes.stamped(loadable.source, headers))
    digests = {path: None if data is None else cache.digest(data) for path, data in (headers | inputs).items()}
    return cache.Built(loadable, _compile(request, loadable), digests)


def _compile(request: BuildRequest, loadable: Loadable) -> bytes:
    try:
        return request.driver.compile(loadable.source, request.options)
    except BuildError as error:
        used = max(entry.shared_bytes for kernel in (loadable, *loadable.members) for entry in kernel.entries)
        limit = request.driver.capabilities.max_shared_bytes
        cause = f"@shared takes {used} bytes, but this device allows {limit}\n" if limit and used > limit else ""
        subject = request.filename if request.is_whole_file else f"kernel '{request.name}'"
        raise BuildError(f"{subject}: {cause}{error}") from None
