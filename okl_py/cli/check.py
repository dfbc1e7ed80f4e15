"""`okl check`."""

from __future__ import annotations

import argparse
import json
import sys
from typing import Any

from okl_py import system
from okl_py.cli.parser import properties
from okl_py.cli.translate import source_file
from okl_py.diagnostics import NOWHERE, OklWarning, Source, TranslationError
from okl_py.frontend import files
from okl_py.translation.checking import Problem, problems


def run(options: argparse.Namespace) -> None:
    props, names = properties(options), system.expand_wildcards(options.files)
    found = [(name, problem) for name in names for problem in _problems_of(name, options.mode, props)]
    if options.json:
        print(json.dumps([_as_data(name, problem) for name, problem in found], indent=2))
    else:
        for _, problem in found:
            print(problem.render(options.colour), file=sys.stderr)
    if any(isinstance(problem, TranslationError) for _, problem in found):
        raise SystemExit(1)


def _problems_of(name: str, mode: str, props: dict[str, Any]) -> list[Problem]:
    try:
        name = source_file(name, mode, props)
        text = files.decode(sys.stdin.buffer.read() if name == "-" else files.read_bytes(name))
    except TranslationError as error:
        return [error]
    return problems(Source("<stdin>" if name == "-" else name, text), mode, props)


def _as_data(name: str, problem: Problem) -> dict[str, Any]:
    span = problem.span
    file, line, column = (name, None, None) if span is None or span is NOWHERE else span.position
    severity = "warning" if isinstance(problem, OklWarning) else "error"
    return {"file": file, "line": line, "column": column, "severity": severity, "message": problem.message}
