"""Asks the backend's compiler what some trial variants of a nest would take, on behalf of the optimiser."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import dropwhile

from okl_py import pipeline
from okl_py.backends.c.dialect import Dialect
from okl_py.diagnostics import BuildError
from okl_py.machine.architecture import UNREPORTED, Usage
from okl_py.passes.compilation import Compilation, Measure, Site
from okl_py.plan import Variant
from okl_py.translation.program import print_kernels
from okl_py.tree import nodes as n

UsageQuery = Callable[[str], Mapping[str, Usage]]
"""Compiles source, and says what each of its device kernels takes."""

_, *_AFTER_TUNING = dropwhile(lambda stage: stage.name != "tune", pipeline.STAGES)
_TO_DEVICE_CODE = [stage for stage in _AFTER_TUNING if stage.name != "host"]


def lowered(site: Site, variants: Sequence[Variant]) -> Compilation:
    """Some variants of a nest, alone in their compilation, after all the passes that device code has still to take."""
    kernel = replace(site.kernel, nests=(replace(site.nest, variants=tuple(variants)),))
    return pipeline.run(replace(site.compilation, kernels=(kernel,)), stages=_TO_DEVICE_CODE)


def measurer(program: n.Program, dialect: Dialect, report: UsageQuery | None) -> Measure | None:
    if report is None:
        return None

    def source(site: Site, variant: Variant) -> str:
        trial = lowered(site, [variant])
        return print_kernels(program, trial.kernels[0].device_kernels, trial.member_types, dialect).source()

    def compiled(text: str, symbol: str) -> Usage | None:
        try:
            return report(text).get(symbol, UNREPORTED)
        except BuildError:  # If the fault is in the user's code, the build itself says so.
            return None

    def measure(site: Site, variants: Sequence[Variant]) -> list[Usage | None]:
        from concurrent.futures import ThreadPoolExecutor

        # With the nest's own symbol, a trial would pass for the nest as written, and get the launches that follow it.
        trials = [replace(variant, symbol=f"{site.plan.symbol}_trial") for variant in variants]
        with ThreadPoolExecutor() as pool:
            reports = [pool.submit(compiled, source(site, trial), trial.symbol) for trial in trials]
            return [each.result() for each in reports]

    return measure
