"""Dependency files, in the part of Make's syntax that Ninja and CMake read too."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from okl_py import system
from okl_py.diagnostics import OklError


def make_rules(inputs: Mapping[str, Sequence[str]]) -> str:
    """A rule for each output. Each input gets an empty one, so that deleting a header does not stop Make."""
    rules = [" \\\n  ".join([f"{_escaped(output)}:", *map(_escaped, names)]) for output, names in inputs.items()]
    rules += dict.fromkeys(f"{_escaped(name)}:" for names in inputs.values() for name in names)
    return "".join(f"{rule}\n" for rule in rules)


def _escaped(path: str) -> str:
    """The colon of a drive stays bare, as compilers on Windows write it."""
    drive, rest = os.path.splitdrive(system.with_slashes(path))
    if re.search(r"[\n\r\t\\]", rest):
        raise OklError(f"a dependency file has no way to name the path {path!r}")
    return (re.sub(r"([ #])", r"\\\1", drive) + re.sub(r"([ #:])", r"\\\1", rest)).replace("$", "$$")
