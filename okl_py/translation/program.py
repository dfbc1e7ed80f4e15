"""The two ends of a translation: from text to the first pass, and from the last pass to text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from okl_py.analysis import validation
from okl_py.backends.c.dialect import Dialect
from okl_py.backends.c.printer import Printer
from okl_py.config.options import Options
from okl_py.diagnostics import Source
from okl_py.frontend.parser import parse
from okl_py.frontend.preprocessor import Preprocessor
from okl_py.frontend.semantics import typed_program
from okl_py.plan import Variant
from okl_py.tree import nodes as n
from okl_py.tree.types import Field, Type


def read_program(
    source: Source, dialect: Dialect, options: Options, only_kernel: str | None = None
) -> tuple[n.Program, dict[str, bytes | None]]:
    """The typed program, and the files that it was read from (see `Preprocessor.inputs`)."""
    preprocessor = Preprocessor(options, dialect.macros())
    program = typed_program(parse(preprocessor.run(source)), only_kernel, dialect.predeclared)
    for kernel in program.kernels:
        kernel.fp_contract = preprocessor.fp_contract
    for helper in program.helpers:
        validation.check_helper(helper)
    return program, preprocessor.inputs


def print_kernels(
    program: n.Program,
    kernels: Iterable[Variant],
    member_types: Mapping[Field, Type],
    dialect: Dialect,
    line_directives: bool = False,
    entries: bool = False,
) -> Printer:
    """A printer that holds some device kernels; with `entries`, also what the runtime needs to start them."""
    printer = Printer(dialect, program, line_directives, member_types)
    for kernel in kernels:
        printer.kernel(kernel)
        if entries:
            dialect.entry(printer, kernel)
    return printer
