"""Paths as OCCA reads them: with `~`, environment variables, `occa://` libraries and search paths."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from okl_py import system
from okl_py.diagnostics import Span, TranslationError

Libraries = Iterable[tuple[str, str]]
"""The folder that each `occa://<name>` stands for."""

_END_OF_NAME = rf"(?=[{re.escape(''.join(system.SEPARATORS))}]|$)"
_VARIABLE = re.compile(rf"^(~){_END_OF_NAME}|\$\{{([^{{}}=\0]+)\}}|\$(\w+){_END_OF_NAME}")
_SETTING = re.compile(r"\$\{([^{}=\0]+)\}(=.*)?", re.DOTALL)


def _name(variable: re.Match[str]) -> str:
    return system.HOME_VARIABLE if variable[1] else variable[2] or variable[3]


def expand(path: str, libraries: Libraries = (), span: Span | None = None) -> str:
    """An unset `${NAME}` is empty. An unset `$NAME` stays, since a folder may have such a name."""
    path = _VARIABLE.sub(lambda variable: os.environ.get(_name(variable), "" if variable[2] else variable[0]), path)
    if not path.startswith("occa://"):
        return path
    library, _, rest = path.removeprefix("occa://").partition("/")
    if (folder := dict(libraries).get(library)) is None:
        message = f"'{path}' is in an unknown library; give its folder as the property 'okl/libraries/{library}'"
        raise TranslationError(message, span)
    return os.path.join(folder, rest)


def settings_in(path: str) -> list[str]:
    """What `expand` reads of the environment for a path: `${NAME}=value`, or `${NAME}` if that is unset."""
    return [_setting(_name(variable)) for variable in _VARIABLE.finditer(path)]


def is_outdated_setting(text: str) -> bool:
    """Whether `text` came from `settings_in`, and its variable has changed since."""
    match = _SETTING.fullmatch(text)
    return match is not None and text != _setting(match[1])


def _setting(name: str) -> str:
    return f"${{{name}}}={os.environ[name]}" if name in os.environ else f"${{{name}}}"


def folders_in(variable: str) -> list[str]:
    """The folders that a variable lists, as PATH does. A backslash makes a colon part of a name."""
    listed = re.split(r"(?<!\\):" if os.pathsep == ":" else os.pathsep, os.environ.get(variable, ""))
    return [folder.replace("\\:", ":") for folder in listed if folder]


def find_kernel_file(path: str | os.PathLike[str], libraries: Libraries = ()) -> str:
    """A relative path is sought in the folders of OCCA_KERNEL_PATH, and then in the current one."""
    written = os.fsdecode(path)
    name = written if os.path.isfile(written) else expand(written, libraries)
    candidates = (os.path.join(expand(folder, libraries), name) for folder in folders_in("OCCA_KERNEL_PATH"))
    return next(filter(os.path.isfile, candidates), name)
