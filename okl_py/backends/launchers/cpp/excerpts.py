"""The C++ in support/, from which a file of launchers takes only what it uses.

A paragraph that starts with a line `//? text` is kept only if `text` occurs in the code that is kept,
where a line break counts as a space.
"""

from __future__ import annotations

import re
from pathlib import Path

_OPTIONAL = re.compile(r"^(?P<indent> *)//\? (?P<use>.+)\n(?P<code>(?:(?P=indent).+\n)+)", re.MULTILINE)
"""A paragraph ends at an empty line, or at one that is indented less."""
_COMMENT = re.compile(r"//.*")
_FOLDER = Path(__file__).parent / "support"


class Support:
    """Hands out each paragraph once."""

    def __init__(self, *folders: Path) -> None:
        """`folders` hold further files."""
        self._files = {path.stem: path for folder in (_FOLDER, *folders) for path in folder.glob("*.hpp")}
        self._given: set[str] = set()

    def used_by(self, code: str, *names: str) -> str:
        """What `code` needs of some files, and has not been given before."""
        text = "\n".join(self._files[name].read_text(encoding="utf-8") for name in names)
        waiting = {match["use"]: match["code"] for match in _OPTIONAL.finditer(text) if match["use"] not in self._given}
        kept: set[str] = set()
        users = " ".join(code.split()) + _COMMENT.sub("", _OPTIONAL.sub("", text))
        while used := [use for use in waiting if use in users]:
            kept.update(used)
            users = _COMMENT.sub("", "".join(waiting.pop(use) for use in used))
        self._given |= kept
        chosen = _OPTIONAL.sub(lambda match: match["code"] if match["use"] in kept else "", text)
        return re.sub(r"\n+(?=\n\n|\n\};)", "", chosen).strip()
