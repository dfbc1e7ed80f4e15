"""Lists of fields, as library/system.hpp stores and sends them: each is its length, a line break and its bytes."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable
from typing import IO


def packed(fields: Iterable[bytes | str]) -> bytes:
    return b"".join(b"%d\n%s" % (len(data), data) for data in map(os.fsencode, fields))


def read_field(stream: IO[bytes]) -> bytes | None:
    length = stream.readline()
    return stream.read(int(length)) if length else None


def unpacked(data: bytes) -> list[bytes]:
    stream, fields = io.BytesIO(data), []
    while (field := read_field(stream)) is not None:
        fields.append(field)
    return fields
