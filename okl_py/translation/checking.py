"""Finds every error and warning of a file, where a translation stops at the first error.

A statement gives at most one error, and a nest at most one against OKL's rules. What only follows from an earlier error
is left out. An error of the preprocessor, brackets that do not match, or the hundredth error ends a file's list.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from okl_py import pipeline
from okl_py.analysis import validation
from okl_py.backends.c.dialect import Dialect
from okl_py.backends.dialects.registry import dialect_for
from okl_py.config.options import Options
from okl_py.config.properties import Properties
from okl_py.diagnostics import OklWarning, Source, TranslationError
from okl_py.frontend.parser import parse
from okl_py.frontend.preprocessor import Preprocessor
from okl_py.frontend.recovery import Recovery
from okl_py.frontend.semantics import typed_program
from okl_py.limits import room_to_compile
from okl_py.passes.compilation import Compilation
from okl_py.plan import CompiledKernel
from okl_py.translation.program import print_kernels
from okl_py.tree import nodes as n
from okl_py.tree import walk

Problem = TranslationError | OklWarning
MOST_ERRORS = 100
_MOST_READINGS = 5 * MOST_ERRORS


def problems(source: Source, mode: str, props: Properties) -> list[Problem]:
    """The errors and warnings of a source, each once, in the order of the text."""
    found: list[Problem] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", OklWarning)
        try:
            with room_to_compile():
                for error in islice(_errors(source, mode, Options.parse(props, mode)), MOST_ERRORS):
                    found.append(error)
        except TranslationError as error:
            # The error is in the properties or the preprocessing, so there is no text in which to find more.
            found.append(error)
    found += [each.message for each in caught if isinstance(each.message, OklWarning)]
    distinct = {(problem.message, problem.span and problem.span.position): problem for problem in found}
    return [distinct[key] for key in sorted(distinct, key=lambda key: key[1] or ())]


def _errors(source: Source, mode: str, options: Options) -> Iterator[TranslationError]:
    dialect = dialect_for(mode, options.arch)
    recovery = Recovery(Preprocessor(options, dialect.macros()).run(source))
    for _ in range(_MOST_READINGS):
        try:
            program = typed_program(parse(recovery.tokens))
            break
        except TranslationError as error:
            if not recovery.is_consequence(error):
                yield error
            if not recovery.take_out(error):
                return
    else:
        return
    for helper in program.helpers:
        try:
            validation.check_helper(helper)
        except TranslationError as error:
            yield error
    for kernel in program.kernels:
        yield from _kernel_errors(program, kernel, recovery, dialect, options)


def _kernel_errors(
    program: n.Program, kernel: n.Function, recovery: Recovery, dialect: Dialect, options: Options
) -> Iterator[TranslationError]:
    """OKL's rules are about whole nests, so a nest gives one error, and none if something has been taken out of it."""
    body = kernel.body or ()
    starts = {each: min(_places(each, recovery), default=0) for each in body}
    end = recovery.end_of_function(kernel.span)

    def statement_at(place: int | None) -> n.Stmt | None:
        return next((each for each in reversed(body) if place is not None and starts[each] <= place < end), None)

    def has_loops(statement: n.Stmt | None) -> bool:
        return statement is not None and any(isinstance(each, n.Loop) for each in walk.statements([statement]))

    dropped = set(filter(has_loops, map(statement_at, recovery.patched)))
    is_whole = not any((recovery.index_of(kernel.span) or 0) <= place < end for place in recovery.patched)
    while True:
        rest = replace(kernel, body=tuple(each for each in body if each not in dropped))
        try:
            compiled = pipeline.run(Compilation((CompiledKernel(rest),), options, dialect.target))
            print_kernels(program, compiled.kernels[0].device_kernels, compiled.member_types, dialect).source()
            return
        except TranslationError as error:
            if error.span is not kernel.span or (is_whole and not dropped):
                yield error
            culprit = statement_at(recovery.index_of(error.span))
            if not has_loops(culprit) or culprit in dropped:
                return
            dropped.add(culprit)


def _places(statement: n.Stmt, recovery: Recovery) -> Iterator[int]:
    spans = [statement.span, *(each.span for each in getattr(statement, "attributes", ()))]
    return (place for span in spans if (place := recovery.index_of(span)) is not None)
