"""Reads the Markdown pages of the repository: their code blocks, the output that they show, and their links.

The README and the lessons are *followed*: their blocks are taken in order, and what they show is compared with what is
printed. A `python` block runs in the page's one session, and a `text` block after it shows all that it prints. In a
`console` block, each command comes after `$ ` and is followed by all that it prints. In either, `...` stands for text
that is left out. A comment on the line above a block marks it:

    <!-- save as NAME -->    The reader saves it as that file. The paragraph above must give the name too.
    <!-- not run -->         It is skipped. This holds for the other pages as well.
    <!-- fails -->           Its commands exit with 1.
    <!-- numbers vary -->    It shows a measurement, so any number may stand for each of its numbers.
"""

import re
from dataclasses import dataclass
from urllib.parse import unquote

BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n)?```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
"""Its groups are the mark, the language and the text."""

_NVRTC_REMARKS = re.compile(
    r"^  (sm_\d+|unqualified) .*\n|;\s+\d+\s+registers,[^%]*%\s+occupancy|\nNo registers or occupancy: (.|\n)*",
    re.MULTILINE,
)
"""The parts of a report of `okl explain` that depend on whether NVRTC is installed, and on its version."""
_NUMBER = r"\d+(?:\.\d+)?"
_LINK = re.compile(r"""\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)|<(?:img|a)\b[^>]*\b(?:src|href)="([^"]+)\"""", re.M)


@dataclass
class Step:
    """One thing that a reader does. Its kind is `file`, `shell` or `python`, and only a file's name has an effect."""

    kind: str
    name: str
    text: str
    shown: str = ""
    status: int = 0
    numbers_vary: bool = False


def steps(page):
    text, found = page.read_text(encoding="utf-8"), []
    for block in BLOCK.finditer(text):
        mark, language, body = block.groups("")
        above = text[: block.start()]
        place = f"{page.name}:{len(above.splitlines()) + 1}"
        if mark.startswith("save as "):
            name = mark.removeprefix("save as ")
            assert f"`{name}`" in above.rstrip().rpartition("\n\n")[2], f"{place}: the reader is not told the name"
            found.append(Step("file", name, body))
            continue
        assert mark in ("", "not run", "fails", "numbers vary"), f"{place}: the mark is unknown"
        if mark == "not run" or language == "c":
            continue
        if language == "console":
            for command, _, shown in (part.partition("\n") for part in re.split(r"(?m)^\$ ", body)[1:]):
                found.append(Step("shell", place, command, shown, int(mark == "fails"), mark == "numbers vary"))
        elif language == "python":
            found.append(Step("python", place, body))
        else:
            assert language == "text", f"{place}: a block of {language} is not followed"
            assert found[-1].kind == "python" and not found[-1].shown, f"{place}: no Python block prints this"
            found[-1].shown, found[-1].numbers_vary = body, mark == "numbers vary"
    return found


def shows(shown, printed, numbers_vary=False):
    """Whether what a page shows is a true account of what was printed."""
    parts = [re.split(_NUMBER, part) if numbers_vary else [part] for part in re.split(r"(?m)^\.\.\.\n|\.\.\.", shown)]
    pattern = ".*".join(_NUMBER.join(map(re.escape, part)) for part in parts)
    return re.fullmatch(pattern, _NVRTC_REMARKS.sub("", printed), re.DOTALL) is not None


def _prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """The anchors that GitHub gives to a page's headings. A heading that is repeated gets a number."""
    names = []
    for heading in re.findall(r"^#+ (.*)", _prose(page), re.MULTILINE):
        words = re.sub(r"\[([^\]]*)\]\([^)]*\)", r"\1", heading.strip())
        names.append(re.sub(r"[^\w -]", "", words).lower().replace(" ", "-"))
    return {f"{name}-{repeats}" if repeats else name for name in names for repeats in range(names.count(name))}


def links(page):
    """The targets of a page's links and images, but for those on other sites."""
    targets = ("".join(groups) for groups in _LINK.findall(re.sub(r"`[^`\n]*`", "", _prose(page))))
    return [unquote(target) for target in targets if not re.match(r"\w+:", target)]


def leads_somewhere(link, source, folder):
    """Whether a link in the file `source`, whose paths start at `folder`, names a file and one of its anchors."""
    path, _, anchor = link.partition("#")
    target = folder / path if path else source
    return target.exists() and (not anchor or (target.suffix == ".md" and anchor in anchors(target)))
