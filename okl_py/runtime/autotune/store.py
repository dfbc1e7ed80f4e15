"""The samples of finished contests, on disk.

Each contest is one file of `autotune-v1/`, whose name is a digest of the device, the build, the nest and the size
class. A file is replaced whole, so processes need no lock, and its checksum is tested each time it is read.
"""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from okl_py.runtime import cache
from okl_py.runtime.autotune.contest import Samples
from okl_py.runtime.drivers.base import Driver
from okl_py.storage import cache_folder, write_atomically

FOLDER = "autotune-v1"


class ContestStore:
    """The stored contests of one build on one kind of device."""

    def __init__(self, driver: Driver, built: cache.Built) -> None:
        device = driver.mode, driver.name, driver.identity, driver.capabilities
        self._subject = cache.digest(repr((device, cache.digest(built.binary), built.loadable.launcher.source)))

    def _path(self, nest: str, size: int) -> Path | None:
        folder = cache_folder(FOLDER)
        return folder and folder / f"{cache.digest(repr((self._subject, nest, size)))}.json"

    def find(self, nest: str, size: int) -> Samples | None:
        if path := self._path(nest, size):
            with suppress(OSError, ValueError, KeyError, TypeError):
                stored = json.loads(path.read_bytes())
                if stored == _sealed(path, stored["times"]):
                    return {int(contender): times for contender, times in stored["times"].items()}
        return None

    def store(self, nest: str, size: int, times: Samples) -> None:
        if path := self._path(nest, size):
            with suppress(OSError):
                write_atomically(path, json.dumps(_sealed(path, times)).encode())


def _sealed(path: Path, times: object) -> dict[str, object]:
    """The content of a file: the samples, and a checksum that covers the file's name too."""
    return {"digest": cache.digest(path.name + json.dumps(times)), "times": times}
