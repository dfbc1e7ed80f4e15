"""Translates the contenders of one nest, each into a `Loadable` of its own, or into another form for `okl run`.

Each has one device kernel, and a launcher that stands in for the call of the nest's contest. The search asks the
backend's compiler about the very source that will be loaded, so no contender is compiled twice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import count, takewhile
from string import ascii_lowercase
from typing import Generic, TypeVar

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
from okl_py.passes.compilation import Compilation, Site
from okl_py.passes.lower import relaunch
from okl_py.passes.search import tune
from okl_py.plan import CompiledKernel, Variant
from okl_py.translation import one_kernel
from okl_py.translation.measuring import lowered
from okl_py.translation.program import print_kernels, read_program
from okl_py.tree import nodes as n

_BEFORE_TUNING = list(takewhile(lambda stage: stage.name != "tune", pipeline.STAGES))
Printed = TypeVar("Printed")
Printing = Callable[[Compilation, Variant], Printed | None]
"""Prints a contender, from a lowered compilation of its nest alone. It gives None if the contender has no stand-in."""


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
    dialect = dialect_for(mode, options.arch, options.long_long)
    with room_to_compile():
        program, _ = read_program(source, dialect, options, name)
        start = one_kernel.start_of(program, [one_kernel.kernel_named(program, name, source)], dialect, options, None)
        if specialization:
            start = replace(start, fixed=one_kernel.fixed_shape(pipeline.run(start), specialization))
        yield from printed_contenders(start, symbol, partial(_loadable, program, dialect), usage_of, threads)


def printed_contenders(
    start: Compilation,
    symbol: str,
    printing: Printing[Printed],
    usage_of: Callable[[Printed], Usage | None] | None,
    threads: int,
) -> Iterator[tuple[Printed, dict[str, object]]]:
    """The same in any form, from the start of one kernel's compilation. The caller must have made room to compile."""
    compilation = pipeline.run(start, stages=_BEFORE_TUNING)
    (kernel,) = compilation.kernels
    nest = next(nest for nest in kernel.nests if nest.variants[0].symbol == symbol)
    site = Site(compilation, kernel, nest, nest.variants[0])
    prints = _Prints(printing, replace(site, nest=tune.tune(site)))
    with ThreadPoolExecutor(threads) as pool:

        def measure(_: Site, variants: Sequence[Variant]) -> list[Usage | None]:
            assert usage_of
            reports = [pool.submit(usage_of, printed) if printed else None for printed in map(prints.of, variants)]
            return [report.result() if report else None for report in reports]

        searched = replace(site, compilation=replace(compilation, measure=measure if usage_of else None))
        for variant, properties in tune.contenders(searched):
            if printed := prints.of(variant):
                yield printed, properties


class _Prints(Generic[Printed]):
    """Takes variants of a nest with a contest through the remaining passes, once each, and names them in turn."""

    def __init__(self, printing: Printing[Printed], site: Site) -> None:
        self._printing, self._site = printing, site
        self._symbols = (f"{site.variant.symbol}_tuned{_suffix(number)}" for number in count())
        self._made: list[tuple[Variant, Printed | None]] = []

    def of(self, variant: Variant) -> Printed | None:
        """It is None for a variant that needs a variable which the contest's call does not pass."""
        for known, printed in self._made:
            if known is variant:
                return printed
        is_as_written = variant is self._site.variant
        others = () if is_as_written else (replace(variant, symbol=next(self._symbols)),)
        self._made.append((variant, self._last_of(self._site.variant, *others)))
        return self._made[-1][1]

    def _last_of(self, *variants: Variant) -> Printed | None:
        """The nest as written is lowered beside a contender, since it defines the sizes and the scratch memory."""
        compilation = lowered(self._site, variants)
        return self._printing(compilation, compilation.kernels[0].nests[0].variants[len(variants) - 1])


def _loadable(program: n.Program, dialect: Dialect, compilation: Compilation, variant: Variant) -> Loadable | None:
    (kernel,) = compilation.kernels
    if (host := relaunch.for_contender(kernel.host, kernel.nests[0], variant)) is None:
        return None
    text = print_kernels(program, [variant], compilation.member_types, dialect, True, entries=True).source()
    entries, launcher = [one_kernel.entry_of(variant)], runtime_launcher(CompiledKernel(host))
    return Loadable(host.name, [], entries, text, dialect.extension, launcher, [alternative(variant, dialect)])


def _suffix(number: int) -> str:
    """Nothing for the first contender, and then `_b`, `_c` and so on. After `_z` come `_aa` and `_bb`."""
    rounds, letter = divmod(number, len(ascii_lowercase))
    return "_" + ascii_lowercase[letter] * (rounds + 1) if number else ""
