"""The headers that only the backend's compiler reads: those that `compiler_flags` or the environment lead it to."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from okl_py import system
from okl_py.runtime.cache import digest

PATH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH")
"""The environment variables that list folders for a compiler to search."""
_HEADER_NAME = r'[<"]([^<>"\n\0]+)[>"]'
_INCLUDE = re.compile(rf"(?:^[ \t]*#[ \t]*include(?:_next)?|__has_include[ \t]*\()[ \t]*{_HEADER_NAME}", re.MULTILINE)
_INCLUDE_OF_MACRO = re.compile(r"^[ \t]*#[ \t]*include(?:_next)?[ \t]+\w", re.MULTILINE)
_MACRO_FOR_HEADER = re.compile(rf"^[ \t]*#[ \t]*define[ \t]+\w+[ \t]*{_HEADER_NAME}", re.MULTILINE)
_FOLDER_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path", "--include-directory", "--system-include")
_FILE_FLAGS = ("-include", "-imacros", "--include", "--pre-include")
_PASSING_FLAG = re.compile(r"^(-Wp|-Xpreprocessor|-Xcompiler|--compiler-options)(?:[,=]|$)")
_DEFAULT_FOLDERS = (".", "/usr/local/include")
"""The folders that are searched without a flag: the first by OpenCL's compilers, the second by the others."""

Files = dict[str, bytes | None]
"""The content of each file, or None if it cannot be read."""


def search_path() -> list[str]:
    return [folder for name in PATH_VARIABLES for folder in os.environ.get(name, "").split(os.pathsep) if folder]


def split_flags(text: str) -> list[str]:
    try:
        return system.split_words(text)
    except ValueError:  # A quote is not closed. The compiler will say so.
        return text.split()


def backend_inputs(source: str, flags: Sequence[str]) -> Files:
    """Every file that the backend's compiler may read for a source, with None for each place where it finds none.

    No `#if` is evaluated, so the result may hold files that are not in fact included.
    """
    found: Files = {}
    flags = list(_plain_flags(flags, found))
    folders = [*_values(flags, _FOLDER_FLAGS), *search_path(), *_DEFAULT_FOLDERS]
    defines = [f"#define {define.replace('=', ' ', 1)}" for define in _values(flags, ("-D",))]
    forced = [f'#include "{name}"' for name in _values(flags, _FILE_FLAGS)]
    pending = [("\n".join([*defines, *forced, source]), ".")]
    named_by_macros: set[str] = set()
    folders_that_include_macros: set[str] = set()
    while pending:
        text, own_folder = pending.pop()
        named_by_macros.update(_MACRO_FOR_HEADER.findall(text))
        if _INCLUDE_OF_MACRO.search(text):
            folders_that_include_macros.add(own_folder)
        wanted = [(name, own_folder) for name in _INCLUDE.findall(text)]
        if not pending:  # An `#include MACRO` may stand for any of the names that have been seen so far.
            wanted += [(name, beside) for name in named_by_macros for beside in folders_that_include_macros]
        for path in {_joined(each, name) for name, beside in wanted for each in (beside, *folders)} - found.keys():
            if data := _read(path, found):
                pending.append((_text(data), os.path.dirname(path)))
    return dict(sorted(found.items()))


def stamped(source: str, headers: Files) -> str:
    """The source with a comment that holds a digest of its headers.

    An OpenCL driver may have a cache of its own, which knows a program by its text alone, and would miss a change to a
    header.
    """
    digests = [digest(data) for data in headers.values() if data is not None]
    return f"{source}// The included headers have the digest {digest(' '.join(digests))}.\n" if digests else source


def _plain_flags(flags: Sequence[str], found: Files) -> Iterator[str]:
    """The flags, with each `@file` expanded, and with the flags that `-Wp,` and its kin pass on unwrapped."""
    is_passed_on = False
    for flag in flags:
        rest = _PASSING_FLAG.sub("", flag)
        if flag.startswith("@") and flag[1:] not in found:
            yield from _plain_flags(split_flags(_text(_read(flag[1:], found) or b"")), found)
        elif is_passed_on or rest != flag:
            yield from split_flags(rest.replace(",", " "))
        else:
            yield flag
        is_passed_on = not rest


def _values(flags: Sequence[str], names: tuple[str, ...]) -> list[str]:
    """The values of the flags `names`, written as `-Ivalue`, `-I=value` or `-I value`.

    To nvcc a value with commas is a list, so such a value is given both whole and in parts.
    """
    values = [
        flag.removeprefix(name).removeprefix("=") or following
        for flag, following in zip(flags, [*flags[1:], ""], strict=False)
        for name in names
        if flag.startswith(name)
    ]
    return [each for value in values for each in dict.fromkeys([value, *value.split(",")])]


def _joined(folder: str, name: str) -> str:
    """The path of `name` within `folder`, made as short as is safe.

    A `..` after a symbolic link leads to the parent of the link's target, so it cannot just be cancelled.
    """
    path = os.path.join(folder, name)
    plain, real = os.path.normpath(path), os.path.realpath(path) if ".." in path else ""
    return real if real and real != os.path.realpath(plain) else plain


def _read(path: str, found: Files) -> bytes | None:
    found[path] = None
    with suppress(OSError):
        found[path] = Path(path).read_bytes() if os.path.isfile(path) else None
    return found[path]


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")
