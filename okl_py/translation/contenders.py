"""Translates the contenders of one nest, each into a `Loadable` of its own.

Such a loadable has one device kernel, and a launcher that stands in for the call of the nest's contest. The search
asks the backend's compiler about the very source that the runtime will load, so no contender is compiled twice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count, takewhile
from string import ascii_lowercase

from okl_py import pipeline
from okl_py.backends.c.dialect import Dialect
from okl_py.backends.dialects.registry import dialect_for
from okl_py.backends.launchers.python.runtime_form import runtime_launcher
from okl_py.backends.report import alternative
from okl_py.config.options import Options
from okl_py.diagnostics import Source
from okl_py.limits import room_to_compile
from okl_py.loadable import Loadable, Specialization
from okl_py.machine.architecture import Usage
from okl_py.passes.compilation import Site
from okl_py.passes.lower import relaunch
from okl_py.passes.search import tune
from okl_py.plan import CompiledKernel, Variant
from okl_py.translation import one_kernel
from okl_py.translation.measuring import lowered
from okl_py.translation.program import print_kernels, read_program
from okl_py.tree import nodes as n

_BEFORE_TUNING = list(takewhile(lambda stage: stage.name != "tune", pipeline.STAGES))


def translate_contenders(
    source: Source,
    name: str,
    mode: str,
    options: Options,
    specialization: Specialization | None,
    symbol: str,
    usage_of: Callable[[Loadable], Usage | None] | None,
    threads: int,
) -> Iterator[tuple[Loadable, dict[str, object]]]:
    """The contenders of the nest with a symbol, best first, each with the properties that would force it.

    `usage_of` compiles a loadable, if the backend's compiler reports registers. So many `threads` call it at a time.
    """
    dialect = dialect_for(mode, options.arch)
    with room_to_compile(), ThreadPoolExecutor(threads) as pool:
        program, _ = read_program(source, dialect, options, name)
        start = one_kernel.start_of(program, [one_kernel.kernel_named(program, name, source)], dialect, options, None)
        if specialization:
            start = replace(start, fixed=one_kernel.fixed_shape(pipeline.run(start), specialization))
        compilation = pipeline.run(start, stages=_BEFORE_TUNING)
        (kernel,) = compilation.kernels
        nest = next(nest for nest in kernel.nests if nest.variants[0].symbol == symbol)
        site = Site(compilation, kernel, nest, nest.variants[0])
        loadables = _Loadables(program, dialect, replace(site, nest=tune.tune(site)))

        def measure(_: Site, variants: Sequence[Variant]) -> list[Usage | None]:
            assert usage_of
            reports = [loadable and pool.submit(usage_of, loadable) for loadable in map(loadables.of, variants)]
            return [report.result() if report else None for report in reports]

        searched = replace(site, compilation=replace(compilation, measure=measure if usage_of else None))
        for variant, properties in tune.contenders(searched):
            if loadable := loadables.of(variant):
                yield loadable, properties


class _Loadables:
    """Takes variants of a nest with a contest through the remaining passes, once each, and names them in turn."""

    def __init__(self, program: n.Program, dialect: Dialect, site: Site) -> None:
        self._program, self._dialect, self._site = program, dialect, site
        self._symbols = (f"{site.variant.symbol}_tuned{_suffix(number)}" for number in count())
        self._made: list[tuple[Variant, Loadable | None]] = []

    def of(self, variant: Variant) -> Loadable | None:
        """It is None for a variant that needs a variable which the contest's call does not pass."""
        for known, loadable in self._made:
            if known is variant:
                return loadable
        is_as_written = variant is self._site.variant
        others = () if is_as_written else (replace(variant, symbol=next(self._symbols)),)
        self._made.append((variant, self._last_of(self._site.variant, *others)))
        return self._made[-1][1]

    def _last_of(self, *variants: Variant) -> Loadable | None:
        """The nest as written is lowered beside a contender, since it defines the sizes and the scratch memory."""
        compilation, dialect = lowered(self._site, variants), self._dialect
        (kernel,) = compilation.kernels
        variant = kernel.nests[0].variants[len(variants) - 1]
        if (host := relaunch.for_contender(kernel.host, kernel.nests[0], variant)) is None:
            return None
        text = print_kernels(self._program, [variant], compilation.member_types, dialect, True, entries=True).source()
        entries, launcher = [one_kernel.entry_of(variant)], runtime_launcher(CompiledKernel(host))
        return Loadable(host.name, [], entries, text, dialect.extension, launcher, [alternative(variant, dialect)])


def _suffix(number: int) -> str:
    """Nothing for the first contender, and then `_b`, `_c` and so on. After `_z` come `_aa` and `_bb`."""
    rounds, letter = divmod(number, len(ascii_lowercase))
    return "_" + ascii_lowercase[letter] * (rounds + 1) if number else ""
