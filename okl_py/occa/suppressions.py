"""Reads the file of `okl run --suppressions`. Each line is `KIND FILE[:LINE] [KERNEL]`; docs/run.md has the rules.

Like a source file, it may be UTF-8 or UTF-16, with any line ends. It is read before the program starts.
"""

from __future__ import annotations

import re
import shlex

from okl_py.diagnostics import OklError, did_you_mean
from okl_py.frontend import files
from okl_py.occa.reports import kind_as_word
from okl_py.runtime.drivers.check.findings import KINDS

_KINDS = sorted({*map(kind_as_word, KINDS.values()), "*"})
_SEPARATOR = "|"
_MOST_BYTES = 120_000
"""Linux allows one variable of the environment 128 KiB."""


def read_suppressions(path: str) -> str:
    """The patterns for the kind, the place and the kernel of each line, as library/findings.hpp takes them.

    They travel in the environment, so the ranks need neither the file nor Python to read it.
    """
    patterns: list[str] = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", files.decode(files.read_bytes(path))), 1):
        try:
            patterns += _patterns(line)
        except ValueError as error:
            raise OklError(f"{path}:{number}: {error}") from None
    text = _SEPARATOR.join(patterns)
    if len(text.encode(errors="surrogateescape")) > _MOST_BYTES:
        raise OklError(f"'{path}' has too many suppressions; leave out the lines' numbers, or use * for several")
    return text


def _patterns(line: str) -> list[str]:
    try:
        words = shlex.split(line, comments=True)
    except ValueError:
        raise ValueError("a quote is not closed, or the line ends with a backslash") from None
    if not words:
        return []
    if any(_SEPARATOR in word or "\0" in word for word in words):
        raise ValueError(f"a suppression cannot hold '{_SEPARATOR}' or a null character")
    if words[0] not in _KINDS:
        hint = did_you_mean("-".join(words[:-1] or words), _KINDS) or did_you_mean(words[0], _KINDS)
        raise ValueError(f"'{words[0]}' is not a kind of finding{hint or '; the kinds are ' + ', '.join(_KINDS)}")
    if len(words) not in (2, 3) or not all(words):
        raise ValueError("expected 'KIND FILE[:LINE] [KERNEL]', such as 'race solver.okl:12'")
    kind, place, kernel = (*words, "*")[:3]
    file, colon, line_number = place.partition(":")
    if not file or (colon and not re.fullmatch(r"[1-9][0-9]*", line_number)):
        raise ValueError(f"'{place}' is not a place; write FILE or FILE:LINE, with no column")
    if not re.fullmatch(r"[\w*?]+", kernel):
        raise ValueError(f"'{kernel}' is not the name of a kernel")
    return [kind, f"{file.removeprefix('./')}:{line_number or '*'}", kernel]
