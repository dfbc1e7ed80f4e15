"""`okl run`. This process becomes the program, so its signals, streams and exit status are the program's own."""

from __future__ import annotations

import argparse
import mmap
import os
import re
import shlex
import shutil
import signal
import sys
from contextlib import suppress
from typing import Any

from okl_py import system
from okl_py.cli.parser import properties
from okl_py.config.occa_keys import for_kernel
from okl_py.config.options import MODES, Options
from okl_py.diagnostics import OklError
from okl_py.occa.preloading import environment

_NOT_OURS = {
    "compiler": "OCCA runs the compiler; set OCCA_CXX or OCCA_CUDA_COMPILER",
    "compiler_flags": "OCCA runs the compiler; set OCCA_CXXFLAGS or OCCA_CUDA_COMPILER_FLAGS",
    "okl/enabled": "the program says which of its files are OKL",
    "specialize": "it needs okl_py's own runtime",
}
_NEEDS = {"suppressions": "check", "profile-from": "profile", "trace": "profile"}
"""The flags that mean something only beside another."""
_MARK_OF_OCCA = b"Unable to transform OKL kernel"
"""A message of OCCA's, which even a stripped binary keeps."""
_FIRST_FREE_DESCRIPTOR = 100
"""Scripts use the low ones by number."""


def run(options: argparse.Namespace) -> None:
    if not system.has_proc():
        raise OklError(
            "okl run needs Linux, with /proc mounted; on another system run it under WSL or in a container, "
            "or use 'okl check' and 'okl translate' on the kernels"
        )
    command = options.program[1:] if options.program[:1] == ["--"] else options.program
    if bool(command) == options.env:
        options.usage_error("--env runs no program" if command else "name a program after --, or give --env")
    settings = _reporting(options)
    settings |= environment(_given(options), options.check, options.strict, options.profile)
    if options.env:
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in settings.items())
        sys.stdout.buffer.write(os.fsencode(exports))
    elif not _holds_occa(command[0]):
        _become(command, settings | _witness())
    else:
        problem = f"'{command[0]}' has OCCA linked statically, and only a shared libocca lets us in"
        if options.strict or options.check:
            raise OklError(problem)
        print(f"okl run: warning: {problem}, so OCCA translates every kernel", file=sys.stderr)
        _become(command, {})


def _given(options: argparse.Namespace) -> dict[str, Any]:
    """The user's properties, checked now and not at the first kernel. The program may change its folder."""
    given = properties(options)
    by_mode = {repr(flat): (mode, flat) for mode in MODES for flat in [for_kernel(given, mode)]}
    for mode, flat in by_mode.values():  # Modes with the same properties would repeat a warning.
        Options.parse(given, mode)
        for key in _NOT_OURS.keys() & {key for key, value in flat.items() if value}:
            options.usage_error(f"-k cannot set '{key}' here, since {_NOT_OURS[key]}")
    folders = given["okl/include_paths"]
    return given | {"okl/include_paths": [os.path.abspath(path) if os.path.isdir(path) else path for path in folders]}


def _reporting(options: argparse.Namespace) -> dict[str, str]:
    """The variables that say what is reported. Each is always set, to replace that of an earlier `okl run --env`."""
    for flag, needed in _NEEDS.items():
        if getattr(options, flag.replace("-", "_")) is not None and not getattr(options, needed):
            options.usage_error(f"--{flag} needs --{needed}")
    suppressions = ""
    if options.suppressions is not None:
        from okl_py.occa.suppressions import read_suppressions

        suppressions = read_suppressions(options.suppressions)
    return {
        "OKL_RUN_ALL_WARNINGS": str(int(options.all_warnings)),
        "OKL_RUN_SUPPRESSIONS": suppressions,
        "OKL_RUN_PROFILE_FROM": "" if options.profile_from is None else _profile_from(options),
        "OKL_RUN_TRACE": "" if options.trace is None else _trace_path(options.trace),
    }


def _profile_from(options: argparse.Namespace) -> str:
    """The start of the profile, as library/profile.hpp reads it."""
    text: str = options.profile_from
    if text == "last-build" or re.fullmatch(r"[0-9]*\.?[0-9]+", text):
        return text
    if not re.fullmatch(r"[^\W\d]\w*(:[1-9][0-9]{0,17})?", text):
        options.usage_error(f"--profile-from takes seconds, KERNEL, KERNEL:LAUNCH or 'last-build', not '{text}'")
    return text if ":" in text else f"{text}:1"


def _trace_path(given: str) -> str:
    """A path that cannot be written is an error now, and not at the end of a long run."""
    path = os.path.abspath(given)
    if os.path.isdir(path):
        raise OklError(f"--trace needs the name of a file, but '{given}' is a folder")
    if not os.access(path if os.path.exists(path) else os.path.dirname(path) + "/", os.W_OK):
        raise OklError(f"cannot write the trace to '{given}'; its folder must exist, and be writable")
    return path


def _holds_occa(program: str) -> bool:
    with suppress(OSError, ValueError), open(shutil.which(program) or program, "rb") as file:
        content = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        return content[:4] == b"\x7fELF" and content.find(_MARK_OF_OCCA) >= 0
    return False


def _witness() -> dict[str, str]:
    """The variables that name a pipe which lasts as long as this process; library/loader.cpp says what it is for."""
    import fcntl

    descriptor = fcntl.fcntl(os.pipe()[0], fcntl.F_DUPFD, _FIRST_FREE_DESCRIPTOR)
    path = f"/proc/{os.getpid()}/fd/{descriptor}"
    return {"OKL_RUN_WITNESS": path, "OKL_RUN_WITNESS_LINK": os.readlink(path)}


def _become(command: list[str], settings: dict[str, str]) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the program would inherit that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, os.environ | settings)
    except OSError as error:
        print(OklError(f"cannot run '{command[0]}': {error.strerror}").render(), file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
