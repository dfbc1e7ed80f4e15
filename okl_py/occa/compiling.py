"""Compiles contenders with the very commands by which OCCA compiled their entry, and so with the program's flags.

No contender is used if the compiler's version has changed since the entry was compiled.
"""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from okl_py.occa.fields import unpacked
from okl_py.occa.preloading import BRIEF_HEADER_FLAGS

_VERSION = re.compile(rb"Cuda compilation tools, [ -~]+|GCC: \([ -~]+|clang version [ -~]+")
_CUDA_MACHINE = b"\xbe\x00"


class Compiled(NamedTuple):
    binary: bytes
    log: str


class Command(NamedTuple):
    """A command for the shell, less its source and its output, as library/compiling.hpp has kept it."""

    before: str
    after: str
    settings: dict[str, str]
    """The environment variables that add to its flags. One that is empty was not set."""

    @classmethod
    def kept_in(cls, path: Path) -> Command:
        before, after, *settings = map(os.fsdecode, unpacked(path.read_bytes()))
        return cls(before, after, dict(zip(settings[::2], settings[1::2], strict=True)))

    @property
    def is_nvcc(self) -> bool:
        return " -cubin " in self.before

    def run(self, source: Path, current_folder: str) -> Compiled | None:
        """The source is in a folder for temporary files. The result is None if the compiler refuses it."""
        if not self.is_nvcc:
            return self._run(source, current_folder, [])
        report = ["-Xptxas", "-v"]
        has_headers = "-include" in f"{self.before} {self.settings}" or b"#include" in source.read_bytes()
        brief = None if has_headers else self._run(source, current_folder, [*report, *BRIEF_HEADER_FLAGS])
        return brief or self._run(source, current_folder, report)

    def predefined_macros(self, scratch: Path, current_folder: str) -> set[str]:
        """The names that a CPU's compiler defines under these flags. There are none if it will not tell."""
        (source := scratch / "empty.cpp").write_text("")
        listed = self._run(source, current_folder, ["-dM", "-E", "-w"])
        return set(re.findall(r"(?m)^#define (\w+)", listed.binary.decode(errors="replace") if listed else ""))

    def _run(self, source: Path, current_folder: str, flags: Sequence[str]) -> Compiled | None:
        output = source.with_name(f"{source.name}.out")
        command = f"{self.before}{shlex.join([str(source), '-o', str(output), *flags])}{self.after}"
        environment = {name: value for name, value in os.environ.items() if name not in self.settings}
        environment |= {name: value for name, value in self.settings.items() if value} | {"TMPDIR": str(source.parent)}
        result = subprocess.run(
            command,
            shell=True,
            cwd=current_folder or None,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        return None if result.returncode else Compiled(output.read_bytes(), result.stdout.decode(errors="replace"))


def compiler_of(binary: bytes) -> set[bytes]:
    """The marks that a compiler's version has left in a binary. An older nvcc leaves only a number in ELF's header."""
    is_cubin = binary[18:20] == _CUDA_MACHINE
    return {*_VERSION.findall(binary), binary[20:24] if is_cubin else b""}
