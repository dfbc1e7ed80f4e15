"""What tuning has measured so far, kept on disk so that it can resume.

Each problem has one file, `tuning-v1/<name>.json` in the cache. The name is a digest of the device, the source and its
includes, the default's properties, the tolerances, any reference, and the arguments' values, sizes and dtypes. It does
not depend on okl_py's version, or on the contents of arrays. The file holds:

    {"format": 1,
     "results": {<configuration as JSON>: [<seconds or null>, <problem>]},
     "includes": {<configuration as JSON>: <digest of the included files>}}

`includes` may be absent. It lists only the configurations that include other files than the default does, or all of
them if the arguments come from a function. A build that failed is always tried again.
"""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from okl_py.storage import cache_folder, write_atomically

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Result:
    """The time of one configuration."""

    config: dict[str, Any]
    """The tuned properties, by keys such as `defines/B` and `min_blocks`."""
    seconds: float | None
    problem: str = ""
    """Why the configuration has no time."""


def key_of(config: dict[str, Any]) -> str:
    return json.dumps(config, sort_keys=True, default=repr)


class ResultStore:
    """The stored results of one tuning problem: a file of `tuning-v1/`, in the format above.

    A result holds only for the included files that it was measured with. Their digest is stored beside it, unless it
    equals `usual_includes`, the default's, on which the file's name depends already.
    """

    def __init__(self, name: str, usual_includes: str, resume: bool) -> None:
        folder = cache_folder(f"tuning-v{FORMAT_VERSION}")
        self._path = folder and folder / f"{name}.json"
        self._usual_includes = usual_includes
        self._known: dict[str, tuple[float | None, str]] = {}
        self._includes: dict[str, str] = {}
        if self._path and resume:
            with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
                stored = json.loads(self._path.read_bytes())
                self._includes = dict(stored.get("includes", {}))
                self._known = {
                    key: (seconds and float(seconds), str(problem))
                    for key, (seconds, problem) in stored["results"].items()
                }

    def recall(self, config: dict[str, Any], includes: str) -> Result | None:
        """The stored result of a configuration, if it was measured with the same included files."""
        known = self._known.get(key := key_of(config))
        is_current = self._includes.get(key, self._usual_includes) == includes
        return Result(config, *known) if known and is_current else None

    def record(self, result: Result, includes: str) -> Result:
        self._known[key := key_of(result.config)] = result.seconds, result.problem
        self._includes.pop(key, None)
        if includes != self._usual_includes:
            self._includes[key] = includes
        if self._path:
            stored = {"format": FORMAT_VERSION, "results": self._known, "includes": self._includes}
            with suppress(OSError):
                write_atomically(self._path, json.dumps(stored, indent=1).encode())
        return result


def table(results: list[Result], chosen: Result) -> str:
    """The results as text, the fastest first, with a star at the chosen one. `results` starts with the default's."""
    keys, default = (list(dict.fromkeys(key for result in results for key in result.config)), results[0].seconds or 0)
    rows = [["", *(key.removeprefix("defines/") for key in keys), "time (us)", "speed-up", ""]]
    for result in sorted(results, key=lambda result: result.seconds or float("inf")):
        timing = [f"{result.seconds * 1e6:.1f}" if result.seconds else "-"]
        timing.append(f"{default / result.seconds:.2f}" if result.seconds and default else "-")
        remark = result.problem[:100] or ("default" if result is results[0] else "")
        mark = "*" if result is chosen else ""
        rows.append([mark, *(str(result.config.get(key, "-")) for key in keys), *timing, remark])
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]) - 1)]
    return "\n".join("  ".join([*map(str.rjust, row, widths), row[-1]]).rstrip() for row in rows)
