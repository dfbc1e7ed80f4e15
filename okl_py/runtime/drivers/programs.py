"""Finds and runs the compilers that are programs. They get a list of arguments, and never go through a shell."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from okl_py import system
from okl_py.config.options import Options
from okl_py.diagnostics import BuildError, DeviceError
from okl_py.storage.digests import digest_of_files


def find(commands: list[str], advice: str = "") -> list[str]:
    """The first of some commands, such as `ccache g++`, whose program is installed."""
    for command in commands:
        with suppress(ValueError):
            program, *arguments = [command] if shutil.which(command) else system.split_words(command)
            if path := shutil.which(program):
                return [path, *arguments]
    raise DeviceError(f"cannot find the compiler '{commands[0]}'{advice}")


def identity(command: list[str]) -> str:
    """A text that changes when a compiler is replaced, for the cache's key. In `ccache g++`, both words count."""
    programs = [command[0], *filter(None, map(shutil.which, command[1:]))]
    readable = [program for program in programs if os.access(program, os.R_OK)]
    return f"{command} {[os.path.getsize(program) for program in programs]} {digest_of_files(readable)}"


def include_flags(options: Options) -> list[str]:
    return [f"-I{os.path.abspath(path)}" for path in options.include_paths]


def flags(options: Options) -> list[str]:
    return [*include_flags(options), *options.compiler_flags]


def without_fusing(options: Options, *flags: str) -> Options:
    """The options with some flags that forbid a compiler to fuse multiply-adds, unless the source is not OKL.

    They come last, so that they win. If the user's own flags ask for fusing, our own pass has done that.
    """
    return replace(options, compiler_flags=(*options.compiler_flags, *flags)) if options.enabled else options


def compile(command: list[str], source: str, extension: str, options: Options) -> bytes:
    program = os.path.basename(command[0])
    try:
        with tempfile.TemporaryDirectory(prefix="okl-", ignore_cleanup_errors=True) as folder:
            text, binary = Path(folder, f"kernel.{extension}"), Path(folder, "kernel.bin")
            text.write_text(source, encoding="utf-8", errors="surrogateescape", newline="")
            whole = [*command, *include_flags(options), str(text), "-o", str(binary), *options.compiler_flags]
            result = subprocess.run(whole, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
            if result.returncode or not binary.exists():
                raise BuildError(f"{program} refused the kernel:\n{result.stderr.strip()}")
            return binary.read_bytes()
    except OSError as error:
        raise BuildError(f"cannot run {program} in a temporary folder, which TMPDIR can move: {error}") from None
