"""Gets a kernel's binary: from the cache, or else from the translator and the backend's compiler."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

from okl_py.diagnostics import BuildError, Source, recorded_warnings, warn_again
from okl_py.loadable import Loadable, Specialization
from okl_py.options import Options
from okl_py.runtime import backend_includes, cache
from okl_py.runtime.drivers.base import Driver


@dataclass(frozen=True)
class Request:
    driver: Driver
    filename: str
    text: str
    name: str
    options: Options

    def key(self, specialization: Specialization | None = None) -> str:
        driver, options = self.driver, self.options
        options = replace(options, verbose=False, specialize=False, defines=tuple(sorted(options.defines)))
        toolchain = cache.compiler_identity(), driver.mode, driver.identity, driver.toolchain(options)
        facts = toolchain, backend_includes.search_path(), self.filename, self.name, options, specialization
        return cache.digest(repr(facts) + self.text)

    def say(self, message: str) -> None:
        if self.options.verbose:
            print(f"okl: {self.name} ({self.driver.mode}): {message}", file=sys.stderr)


def cached(request: Request, key: str, make: Callable[[], cache.Built]) -> cache.Built:
    """The cache's entry, or else what `make` builds. Either way, the warnings are those of the first build."""
    if built := cache.find(key):
        request.say(f"loaded from the cache entry {key}")
        for record in built.warnings:
            warn_again(record)
        return built
    request.say(f"compiling into the cache entry {key}")
    with recorded_warnings() as records:
        built = replace(make(), warnings=records)
    cache.store(key, built)
    return built


def build(request: Request, specialization: Specialization | None = None) -> cache.Built:
    return cached(request, request.key(specialization), lambda: _translate_and_compile(request, specialization))


def _translate_and_compile(request: Request, specialization: Specialization | None) -> cache.Built:
    from okl_py.translation.one_kernel import translate_kernel  # A cached build loads no translator.

    source, driver, options = Source(request.filename, request.text), request.driver, request.options
    loadable, inputs = translate_kernel(
        source, request.name, driver.mode, options, specialization, driver.usage(options)
    )
    inputs = backend_includes.backend_inputs(loadable.source, request.options.compiler_flags) | inputs
    digests = {path: None if data is None else cache.digest(data) for path, data in inputs.items()}
    return cache.Built(loadable, _compile(request, loadable), digests)


def _compile(request: Request, loadable: Loadable) -> bytes:
    try:
        return request.driver.compile(loadable.source, request.options)
    except BuildError as error:
        used, limit = (
            max(entry.shared_bytes for entry in loadable.entries),
            request.driver.capabilities.max_shared_bytes,
        )
        cause = f"@shared takes {used} bytes, but this device allows {limit}\n" if limit and used > limit else ""
        raise BuildError(f"kernel '{request.name}': {cause}{error}") from None
