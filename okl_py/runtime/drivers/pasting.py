"""Pastes the drivers' own launch statements into host code, so that a launch passes through few calls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from textwrap import indent
from types import CodeType
from typing import Any

from okl_py.loadable import PrintedLaunch
from okl_py.runtime.drivers.launching import LoadedKernel, Run


@lru_cache(maxsize=1024)
def compiled(source: str, filename: str) -> CodeType:
    """Generated Python, compiled once however many kernels have the same text."""
    return compile(source, filename, "exec")


def listed(items: Iterable[str]) -> str:
    """The items of a tuple, each with a comma after it."""
    return "".join(f"{item}, " for item in items)


def pasted(
    lines: Sequence[str | PrintedLaunch],
    functions: Mapping[str, LoadedKernel],
    runs: Mapping[str, Run],
    objects: dict[str, Any],
) -> str:
    """The text of a launcher's `inline` lines. The objects that the text names are added to `objects`.

    A launch becomes the statements that its function offers. If there are none, or they would return too early, it
    becomes a call of whatever `runs` has for its symbol at the time.
    """

    def text_of(line: str | PrintedLaunch) -> str:
        if isinstance(line, str):
            return line
        call = f"{{runs}}[{line.symbol!r}](({{grid}}), ({{block}}), {{arguments}})"
        offered = functions[line.symbol].inline_run() if line.is_last else None
        template, own = offered or (f"return {call}" if line.is_last else call, {"runs": runs})
        names = {name: f"{name}_{len(objects)}" for name in own}
        objects.update({names[name]: value for name, value in own.items()})
        grid, block, values = map(listed, (line.grid, line.block, line.values))
        blocks = " * ".join(f"({size})" for size in line.grid if size != "1") or "1"
        text = template.format(grid=grid, blocks=blocks, block=block, values=values, arguments=f"({values})", **names)
        return indent(text.strip(), "    " * line.depth)

    return "\n".join(map(text_of, lines))
