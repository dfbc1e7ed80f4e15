"""The disk cache of built kernels.

An entry is the folder `kernels-v1/<request>/<inputs>/`. `request` hashes all that is known before
the source is read, and `inputs` hashes the files that reading it then included. An entry is written
under another name and renamed, and it is checked whole each time it is read, so a reader needs no lock.

It holds `source.*` and `launcher.py` for people to read, `binary`, and `manifest.json` with the format's version, the
checksums and the warnings. A compiler that is a program enters the key by its content. NVRTC, hipRTC and OpenCL's
drivers enter it by their versions.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from okl_py.config.paths import is_outdated_setting
from okl_py.diagnostics import WarningRecord
from okl_py.loadable import Loadable
from okl_py.storage import cache_folder, cache_root, eviction, mark_used
from okl_py.storage.digests import digest as digest
from okl_py.storage.digests import digest_of_files
from okl_py.storage.writing import draft_for
from okl_py.version import __version__

FORMAT_VERSION = 1
FOLDER = f"kernels-v{FORMAT_VERSION}"
Inputs = dict[str, str | None]
"""What a build read beside its source: the digest of each included file, by its path.

None marks a path at which there must still be no file, or a key such as `${NAME}=value` for an environment variable
that must be unchanged.
"""


@dataclass(frozen=True)
class Built:
    """The result of a build, which is what one cache entry holds."""

    loadable: Loadable
    binary: bytes
    inputs: Inputs
    warnings: Sequence[WarningRecord] = ()


@cache
def compiler_identity() -> str:
    """The version, and a digest of the package's files, which notices an edit or another commit."""
    package = Path(__file__).parents[1]
    paths = sorted(_files_in(str(package)))
    names = [path.removeprefix(str(package)) for path in paths]
    return f"{__version__} {digest(repr(names) + digest_of_files(paths))}"


def _files_in(folder: str) -> Iterator[str]:
    """The package's own files, without those that Python or an editor leaves beside them."""
    for entry in os.scandir(folder):
        if entry.name.startswith((".", "#", "__pycache__")) or entry.name.endswith((".pyc", "~")):
            continue
        yield from _files_in(entry.path) if entry.is_dir() else [entry.path]


def prepare() -> None:
    """Do the work that all look-ups share, so that the first cached build is as quick as the later ones."""
    eviction.size_limit()  # A bad setting is an error now, and not only at the first miss.
    compiler_identity()
    cache_root()


def find(request: str) -> Built | None:
    """An intact entry under the key `request` whose included files are unchanged, if there is one."""
    if (root := cache_folder(FOLDER)) is None:
        return None
    with suppress(OSError):
        for name in os.listdir(root / request):
            if not name.startswith(".") and (built := _read(root / request / name)) and is_current(built.inputs):
                mark_used(root / request / name)
                return built
    return None


def store(request: str, built: Built) -> None:
    """Add an entry, if the cache can be written. When several processes build the same one, the first is kept."""
    if (root := cache_folder(FOLDER)) is None:
        return
    entry = root / request / digest(json.dumps(built.inputs))
    draft = draft_for(entry)
    loadable = asdict(built.loadable)
    files = {
        f"source.{built.loadable.extension}": loadable.pop("source").encode("utf-8", "surrogatepass"),
        "launcher.py": loadable["launcher"].pop("source").encode("utf-8", "surrogatepass"),
        "binary": built.binary,
    }
    manifest = {
        "format": FORMAT_VERSION,
        "files": {name: digest(data) for name, data in files.items()},
        "inputs": built.inputs,
        "warnings": built.warnings,
        "loadable": loadable,
    }
    files["manifest.json"] = json.dumps({"digest": digest(json.dumps(manifest)), **manifest}).encode()
    eviction.make_room([0, 0, *map(len, files.values())])  # The first two are the folders.
    try:
        with suppress(OSError):
            entry.parent.mkdir(mode=0o700, exist_ok=True)
            draft.mkdir(mode=0o700)
            for name, data in files.items():
                (draft / name).write_bytes(data)
            if entry.exists() and _read(entry) is None:
                eviction.remove(entry.rename(draft_for(entry)))
            draft.rename(entry)
    finally:
        eviction.remove(draft)
        with suppress(OSError):
            entry.parent.rmdir()  # It is empty only if nothing could be stored.


def _read(entry: Path) -> Built | None:
    """Load an entry, or give None if it is damaged."""
    try:
        manifest = json.loads((entry / "manifest.json").read_bytes())
        if manifest.pop("digest") != digest(json.dumps(manifest)) or manifest["format"] != FORMAT_VERSION:
            return None
        files = {name: (entry / name).read_bytes() for name in manifest["files"]}
    except (OSError, ValueError, KeyError, AttributeError, TypeError):
        return None
    if any(digest(data) != manifest["files"][name] for name, data in files.items()):
        return None
    source, launcher = (files[name].decode("utf-8", "surrogatepass") for name in list(files)[:2])
    manifest["loadable"]["launcher"]["source"] = launcher
    loadable = Loadable.from_json({**manifest["loadable"], "source": source})
    return Built(loadable, files["binary"], manifest["inputs"], manifest["warnings"])


def is_current(inputs: Inputs) -> bool:
    """Whether all that a build read is still as it was."""
    try:
        return not any(map(is_outdated_setting, inputs)) and all(
            (digest(Path(path).read_bytes()) if os.path.isfile(path) else None) == known
            for path, known in inputs.items()
        )
    except OSError:
        return False
