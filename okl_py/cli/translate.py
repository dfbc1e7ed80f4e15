"""`okl translate`."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from okl_py import system
from okl_py.backends.dialects.registry import dialect_for
from okl_py.cli.depfile import make_rules
from okl_py.cli.parser import properties
from okl_py.config.options import kernel_file
from okl_py.diagnostics import OklError, Source, did_you_mean
from okl_py.frontend import files
from okl_py.pipeline import STAGES, Observer
from okl_py.storage import write_atomically
from okl_py.translation.measuring import UsageQuery
from okl_py.translation.whole_file import Translation
from okl_py.version import __version__


def source_file(name: str, mode: str, props: dict[str, Any]) -> str:
    return name if name == "-" else kernel_file(name, props, mode)


def read_source(name: str) -> Source:
    text = files.decode(sys.stdin.buffer.read() if name == "-" else files.read_bytes(name))
    return Source("<stdin>" if name == "-" else name, text)


def translated(
    name: str,
    mode: str,
    props: dict[str, Any],
    line_directives: bool = False,
    observers: Sequence[Observer] = (),
    usage: UsageQuery | None = None,
) -> Translation:
    return Translation(read_source(name), mode, props, line_directives, observers, usage)


def run(options: argparse.Namespace) -> None:
    """Nothing is written until every file has been translated."""
    options.files = system.expand_wildcards(options.files)
    language = options.launcher_language or ("c++" if options.launcher else None)
    props, destinations = properties(options), _destinations(options, language)
    outputs, inputs, observers = [], [], _observers(options)
    for name in (source_file(name, options.mode, props) for name in options.files):
        translation = translated(name, options.mode, props, options.line_directives, observers)
        text = translation.launcher(language) if language else translation.source
        if options.verbose or (len(options.files) > 1 and not options.output):
            facts = {"file": name} | (
                {"okl_py": __version__, "mode": options.mode, "properties": props} if options.verbose else {}
            )
            text = f"{'#' if language == 'python' else '//'} {json.dumps(facts)}\n{text}"
        outputs.append(text.encode("utf-8", "surrogateescape"))
        inputs.append([name] * (name != "-") + translation.includes)
    if options.depfile:
        outputs.append(os.fsencode(make_rules(dict(zip(map(str, destinations), inputs, strict=True)))))
        destinations.append(Path(options.depfile))
    for path in destinations:
        if path.exists() and any(path.samefile(name) for names in inputs for name in names):
            raise OklError(f"the output '{path}' is one of the inputs")
    if not destinations:
        sys.stdout.buffer.write(b"\n".join(outputs))
    for path, data in zip(destinations, outputs, strict=False):
        write_output(path, data)


def _observers(options: argparse.Namespace) -> list[Observer]:
    if not options.print_after:
        return []
    from okl_py.translation.inspection import printing_after

    known = ["all", *(stage.name for stage in STAGES)]
    for name in options.print_after:
        if name not in known:
            hint = did_you_mean(name, known) or f"; --print-after takes {', '.join(known)}"
            options.usage_error(f"there is no pass '{name}'{hint}")
    return [printing_after(options.print_after)]


def _destinations(options: argparse.Namespace, language: str | None) -> list[Path]:
    if options.output in (None, "-"):
        if options.depfile:
            options.usage_error("--depfile needs -o, which names the target of its rule")
        return []
    output = Path(options.output)
    paths = [output]
    if len(options.files) > 1 or output.is_dir() or options.output.endswith(system.SEPARATORS):
        if not output.is_dir():
            options.usage_error(f"-o must name a folder that exists, not '{output}'")
        suffix = _suffix(options.mode, language)
        paths = [output / (("stdin" if name == "-" else Path(name).stem) + suffix) for name in options.files]
    if len(set(paths)) < len(paths):
        options.usage_error("two inputs have the same name, so their outputs would too")
    if options.depfile and os.path.realpath(options.depfile) in map(os.path.realpath, paths):
        options.usage_error("--depfile and -o name the same file")
    return paths


def _suffix(mode: str, language: str | None) -> str:
    dialect = dialect_for(mode)
    if language is None:
        return f".{dialect.extension}"
    return "_launcher.py" if language == "python" else f"_launcher.{dialect.extension if dialect.cplusplus else 'cpp'}"


def write_output(path: Path, data: bytes) -> None:
    try:
        if path.exists() and not path.is_file():  # Such as /dev/null, which must not be replaced.
            path.write_bytes(data)
        else:
            write_atomically(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise OklError(f"cannot write '{path}': {error.strerror}") from None
