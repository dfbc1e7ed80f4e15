"""Translation of whole files: the public `translate` and `translate_file`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from okl_py import pipeline
from okl_py.backends.c.dialect import Dialect
from okl_py.backends.dialects.registry import dialect_for
from okl_py.config.options import Options, canonical_mode, kernel_file
from okl_py.config.properties import Properties
from okl_py.diagnostics import Source, TranslationError
from okl_py.frontend import files
from okl_py.limits import room_to_compile
from okl_py.passes.compilation import Compilation
from okl_py.plan import CompiledKernel, LaunchPlan
from okl_py.translation.measuring import UsageQuery, measurer
from okl_py.translation.program import print_kernels, read_program
from okl_py.tree import nodes as n


def compile_file(
    source: Source,
    dialect: Dialect,
    options: Options,
    observers: Sequence[pipeline.Observer] = (),
    usage: UsageQuery | None = None,
    may_hold_contests: bool = False,
) -> tuple[n.Program, Compilation, dict[str, bytes | None]]:
    """The program, all its kernels after the last pass, and the files that it was read from."""
    program, inputs = read_program(source, dialect, options)
    kernels, measure = tuple(map(CompiledKernel, program.kernels)), measurer(program, dialect, usage)
    start = Compilation(kernels, options, dialect.target, measure=measure, may_hold_contests=may_hold_contests)
    return program, pipeline.run(start, observers), inputs


class Translation:
    """The kernels of one file, translated for one mode. docs/api.md describes the attributes."""

    def __init__(
        self,
        source: Source,
        mode: str,
        props: Properties,
        line_directives: bool,
        observers: Sequence[pipeline.Observer] = (),
        usage: UsageQuery | None = None,
    ) -> None:
        self.mode = canonical_mode(mode)
        options = Options.parse(props, self.mode)
        if not options.enabled:
            raise TranslationError("there is nothing to translate, since okl/enabled is false")
        self._dialect = dialect_for(self.mode, options.arch, options.long_long)
        with room_to_compile():
            self._program, compiled, inputs = compile_file(source, self._dialect, options, observers, usage)
            self._kernels, self._member_types = compiled.kernels, compiled.member_types
            variants = [each for kernel in self._kernels for each in kernel.device_kernels]
            self._printer = print_kernels(self._program, variants, self._member_types, self._dialect, line_directives)
            self.source: str = self._printer.source()
        self.plans: list[LaunchPlan] = [plan for kernel in self._kernels for plan in kernel.plans]
        self.includes: list[str] = [path for path, data in inputs.items() if data is not None]

    def launcher(self, language: str = "c++") -> str:
        """The host code that derives grid and block from the loop bounds, in `c++` or in `python`."""
        if language not in ("c++", "python"):
            raise TranslationError(f"launchers are written in 'c++' or 'python', not {language!r}")
        with room_to_compile():
            if language == "python":
                from okl_py.backends.launchers.python.printer import python_launchers

                return python_launchers(self._kernels)[0]
            from okl_py.backends.launchers.cpp.printer import cpp_launchers

            return cpp_launchers(self._kernels, self._printer)

    def _unqualified(self) -> str:
        """The source without its size qualifiers, to show what they are worth."""
        kernels = [nest.variants[0] for kernel in self._kernels for nest in kernel.nests]
        bare = [replace(each, plan=replace(each.plan, block=None, bound=None)) for each in kernels]
        with room_to_compile():
            return print_kernels(self._program, bare, self._member_types, self._dialect).source()

    @cached_property
    def info(self) -> list[dict[str, Any]]:
        from okl_py.backends.report import report

        with room_to_compile():
            return [nest for kernel in self._kernels for nest in report(kernel, self._dialect)]


def translate(
    text: str, mode: str, props: Properties = None, *, filename: str = "<string>", line_directives: bool = False
) -> Translation:
    """Translate OKL source. `filename` appears in messages, and its folder is searched for includes."""
    if not isinstance(text, str):
        raise TranslationError(f"the source must be text, not {type(text).__name__}; for a path, use translate_file")
    return Translation(Source(filename, text), mode, props, line_directives)


def translate_file(
    path: str | os.PathLike[str], mode: str, props: Properties = None, *, line_directives: bool = False
) -> Translation:
    name = kernel_file(path, props, canonical_mode(mode))
    return translate(files.decode(files.read_bytes(name)), mode, props, filename=name, line_directives=line_directives)
