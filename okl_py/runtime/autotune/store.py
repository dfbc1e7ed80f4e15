"""What contests keep on disk: the list of each nest's contenders, and the samples of each finished contest.

Either is one small file, which is replaced whole, so processes need no lock. Its checksum is tested each time it is
read. The contenders' binaries are entries of the ordinary cache.
"""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from okl_py.runtime import cache
from okl_py.runtime.autotune.contest import Samples
from okl_py.storage import cache_folder, mark_used, write_atomically


class Contender(NamedTuple):
    key: str
    """The key of its entry in the cache."""
    info: dict[str, Any]
    """What `kernel.info` shows of it, such as its `symbol` and the `properties` that would force it."""


class Listing(NamedTuple):
    """The contenders that a search has built so far, in its order."""

    contenders: list[Contender]
    is_complete: bool


class _SealedFile(NamedTuple):
    """A file of JSON with one value, beside a checksum that covers the file's name too."""

    folder: str
    field: str

    def find(self, key: str) -> Any:
        if path := self._path(key):
            with suppress(OSError, ValueError, KeyError, TypeError):
                stored = json.loads(path.read_bytes())
                if stored == self._sealed(path, stored[self.field]):
                    mark_used(path)
                    return stored[self.field]
        return None

    def store(self, key: str, value: object) -> None:
        if path := self._path(key):
            with suppress(OSError):
                write_atomically(path, json.dumps(self._sealed(path, value)).encode())

    def _path(self, key: str) -> Path | None:
        folder = cache_folder(self.folder)
        return folder and folder / f"{key}.json"

    def _sealed(self, path: Path, value: object) -> dict[str, object]:
        return {"digest": cache.digest(path.name + json.dumps(value)), self.field: value}


_LISTINGS = _SealedFile("contenders-v1", "listing")
_VERDICTS = _SealedFile("autotune-v1", "times")


def find_listing(key: str) -> Listing:
    contenders, is_complete = _LISTINGS.find(key) or ([], False)
    return Listing([Contender(*fields) for fields in contenders], is_complete)


def store_listing(key: str, listing: Listing) -> None:
    _LISTINGS.store(key, listing)


def find_verdict(key: str) -> Samples | None:
    times = _VERDICTS.find(key)
    return times and {int(contender): samples for contender, samples in times.items()}


def has_verdicts() -> bool:
    folder = cache_folder(_VERDICTS.folder)
    return folder is not None and any(folder.glob("*.json"))


def store_verdict(key: str, times: Samples) -> None:
    _VERDICTS.store(key, times)
