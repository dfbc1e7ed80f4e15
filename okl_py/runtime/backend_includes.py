"""The headers that only the backend's compiler reads: those that `compiler_flags` or the environment lead it to."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n\0]+)[>"]', re.MULTILINE)
_FOLDER_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path")
_FILE_FLAGS = ("-include", "--include", "--pre-include")
_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH")


def _values(flags: Sequence[str], names: tuple[str, ...]) -> list[str]:
    """Of the flags written as `-Ivalue`, `-I=value` or `-I value`."""
    return [
        flag.removeprefix(name).removeprefix("=") or following
        for flag, following in zip(flags, [*flags[1:], ""], strict=False)
        for name in names
        if flag.startswith(name)
    ]


def search_path() -> list[str]:
    return [folder for name in _VARIABLES for folder in os.environ.get(name, "").split(os.pathsep) if folder]


def backend_inputs(source: str, flags: Sequence[str]) -> dict[str, bytes | None]:
    """Each file that a source may include from those folders, whatever its conditions say, or None for its absence."""
    folders, found = _values(flags, _FOLDER_FLAGS) + search_path(), dict[str, bytes | None]()
    pending = [(name, ["."]) for name in _values(flags, _FILE_FLAGS)]
    pending += [(name, []) for name in _INCLUDE.findall(source)]
    while pending:
        name, beside = pending.pop()
        for path in {os.path.normpath(os.path.join(folder, name)) for folder in beside + folders} - found.keys():
            data = None
            with suppress(OSError):
                data = Path(path).read_bytes() if os.path.isfile(path) else None
            found[path] = data
            pending += [(inner, [os.path.dirname(path)]) for inner in _INCLUDE.findall(os.fsdecode(data or b""))]
    return dict(sorted(found.items()))
