"""Reading source files, however they were saved."""

from __future__ import annotations

import codecs
import os

from okl_py import limits
from okl_py.diagnostics import Span, TranslationError


class UnreadableFile(TranslationError):
    """A file could not be read. This error does not follow from any file's content, so a cache must not keep it."""


def read_bytes(path: str | os.PathLike[str], span: Span | None = None) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(min(os.fstat(file.fileno()).st_size or limits.FILE_BYTES, limits.FILE_BYTES) + 1)
    except (OSError, ValueError) as error:
        raise UnreadableFile(f"cannot read '{path}': {getattr(error, 'strerror', error)}", span) from None
    if len(data) > limits.FILE_BYTES:
        raise UnreadableFile(f"'{path}' is larger than the limit of {limits.FILE_BYTES >> 20} MiB", span)
    return data


def decode(data: bytes) -> str:
    """UTF-16 if it has that byte order mark, else UTF-8. Other bytes, as in Latin-1 comments, are kept."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    return data.removeprefix(codecs.BOM_UTF8).decode("utf-8", "surrogateescape")
