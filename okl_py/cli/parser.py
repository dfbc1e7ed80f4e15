"""The commands and their flags."""

from __future__ import annotations

import argparse
from typing import Any

from okl_py.config.options import MODES, canonical_mode, split_define
from okl_py.config.properties import flatten
from okl_py.diagnostics import TranslationError
from okl_py.version import __version__


def _mode(text: str) -> str:
    try:
        return canonical_mode(text)
    except TranslationError as error:
        raise argparse.ArgumentTypeError(error.message) from None


def _source_flags(parser: argparse.ArgumentParser, default_mode: str | None) -> None:
    parser.add_argument(
        "-m",
        "--mode",
        type=_mode,
        default=default_mode,
        help=f"{', '.join(MODES)} (default: {default_mode or 'the best device'})",
    )
    _property_flags(parser)


def _property_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-k", "--kernel-props", action="append", default=[], metavar="PROPS", help="build properties, as relaxed JSON")
    add("-I", "--include-path", action="append", default=[], metavar="DIR", help="search DIR for includes")
    add("-D", "--define", action="append", default=[], metavar="NAME[=VALUE]", help="define a macro")


def properties(options: argparse.Namespace) -> dict[str, Any]:
    """The build properties that -k, -I and -D add up to."""
    merged: dict[str, Any] = {}
    for text in options.kernel_props:
        merged |= flatten(text)
    paths = merged.get("okl/include_paths", [])
    merged["okl/include_paths"] = [*options.include_path, *(paths if isinstance(paths, list) else [paths])]
    return merged | {f"defines/{name}": value for name, value in map(split_define, options.define)}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="okl", description="Translate, inspect and compile OKL kernels.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, handler: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        added.set_defaults(handler=handler, usage_error=added.error)
        return added

    translate = command("translate", "translate.run", "print a file's kernels in a backend's language")
    _source_flags(translate, "Serial")
    add = translate.add_argument
    add("files", nargs="+", metavar="FILE", help="an .okl file, or - for standard input")
    add("-l", "--launcher", action="store_true", help="print the host code that launches the kernels instead")
    add(
        "--launcher-language",
        choices=("c++", "python"),
        type=str.lower,
        help="the language of that host code (default: c++); implies --launcher",
    )
    add("-o", "--output", metavar="PATH", help="write to a file, or for several inputs into a folder")
    add("--depfile", metavar="PATH", help="also write the files that -o depends on, as rules for Make, Ninja or CMake")
    add("--line-directives", action="store_true", help="add #line, so that tools point at the .okl source")
    add(
        "--print-after",
        action="append",
        metavar="PASS",
        help="print the nests as OKL to standard error, after one pass of the compiler or after 'all'",
    )
    add("-v", "--verbose", action="store_true", help="start the output with a comment on how it was made")

    explain = command("explain", "explain.run", "show how each nest is launched and optimised, and give advice")
    _source_flags(explain, "CUDA")
    explain.add_argument("file", metavar="FILE", help="an .okl file, or - for standard input")
    explain.add_argument("--json", action="store_true", help="print JSON instead of text")
    explain.add_argument("-v", "--verbose", action="store_true", help="also say why each other step was not taken")

    check = command("check", "check.run", "list every error and warning, without building anything")
    _source_flags(check, "CUDA")
    check.add_argument("files", nargs="+", metavar="FILE", help="an .okl file, or - for standard input")
    check.add_argument("--json", action="store_true", help="print a list of objects instead")

    derive = command("derive", "derive.run", "print a kernel's adjoint or tangent, as OKL")
    _source_flags(derive, "Serial")
    add = derive.add_argument
    add("file", metavar="FILE", help="an .okl file, or - for standard input")
    add("kernel", metavar="KERNEL", help="the kernel to derive")
    add("--tangent", action="store_true", help="print the tangent instead of the adjoint")
    add("--wrt", action="append", metavar="NAME", help="an input that matters; repeatable (default: each real array)")
    add("-o", "--output", metavar="PATH", help="write to a file")

    compile = command("compile", "cache.compile", "build kernels into the cache ahead of time")
    _source_flags(compile, None)
    add = compile.add_argument
    add("-d", "--device-props", action="append", default=[], metavar="PROPS", help="the device, as relaxed JSON")
    add("file", metavar="FILE", help="an .okl file")
    add("kernels", nargs="*", metavar="KERNEL", help="the kernels to build (default: all)")

    run = command("run", "run.run", "run an OCCA program, with okl_py in place of OCCA's translator")
    run.usage = "%(prog)s [options] -- PROGRAM [ARGUMENT ...]\n       %(prog)s [options] --env"
    _property_flags(run)
    add, either = run.add_argument, run.add_mutually_exclusive_group().add_argument
    either("--check", action="store_true", help="run its Serial or OpenMP kernels under the Check mode")
    either("--profile", action="store_true", help="at exit, show the time of each kernel, of copies and of idling")
    add("--suppressions", metavar="FILE", help="with --check: findings to leave out, as lines of KIND PLACE [KERNEL]")
    add(
        "--profile-from",
        metavar="WHEN",
        help="with --profile: leave out what precedes a number of seconds, KERNEL[:LAUNCH] or 'last-build'",
    )
    add("--trace", metavar="FILE", help="with --profile: time every launch, and save a trace that Perfetto opens")
    add("--all-warnings", action="store_true", help="show every warning, and not only the first of each cause")
    add("--strict", action="store_true", help="stop, and do not just warn, if OCCA would have to translate a file")
    add("--env", action="store_true", help="print the same settings as exports for a job script, and run nothing")
    add("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)

    clear = command("clear", "cache.clear", "delete the cached kernels")
    clear.add_argument("-a", "--all", action="store_true", help="also delete tuning results and the library of okl run")
    clear.add_argument("--kernels", "-y", "--yes", action="store_true", help="accepted as in OCCA; no effect")

    command("info", "machine.info", "list the devices, and say why a mode has none")
    command("modes", "machine.modes", "list the modes that can run here")
    command("env", "machine.env", "show the environment variables that okl reads")
    version = command("version", "machine.version", "print the version")
    version.add_argument("--okl", action="store_true", help="print the version of the OKL language instead")
    return parser
