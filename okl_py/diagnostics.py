"""Places in source text, and the errors and warnings that point at them."""

from __future__ import annotations

import re
import warnings
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

_SPLICE = re.compile(r"\\[ \t]*\n")
_COLOURS = {"error": "1;31", "warning": "1;35", "note": "1;36", "caret": "1;32", "place": "1"}
_EXCERPT_WIDTH = 160
_MOST_NOTES = 12


class Position(NamedTuple):
    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


class Source:
    """One file's text. Offsets count in `text`, from which backslash-newline pairs are gone."""

    def __init__(self, name: str, written: str, included_at: Span | None = None) -> None:
        self.name = name
        self.included_at = included_at
        self._written = written.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.text = _SPLICE.sub("", self._written)
        self._renumbered: list[tuple[int, int, str]] = []

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self._written))]

    @cached_property
    def _splices(self) -> tuple[list[int], list[int]]:
        """The offset of each splice, and how many characters were removed up to there."""
        offsets, removed = [0], [0]
        for match in _SPLICE.finditer(self._written):
            offsets.append(match.start() - removed[-1])
            removed.append(removed[-1] + len(match[0]))
        return offsets, removed

    def has_splice_at(self, offset: int) -> bool:
        """Whether a backslash-newline pair stood just before this offset."""
        return offset in self._splices[0][1:]

    def _locate(self, offset: int) -> tuple[int, int]:
        offsets, removed = self._splices
        offset += removed[bisect_right(offsets, offset) - 1]
        line = bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    def renumber(self, offset: int, line: int, name: str | None) -> None:
        """Apply a `#line` directive that ends at `offset`."""
        shift = line - self._locate(offset)[0] - 1
        self._renumbered.append((offset + 1, shift, name or self.position(offset).file))

    def position(self, offset: int) -> Position:
        line, column = self._locate(offset)
        if at := bisect_right(self._renumbered, offset, key=lambda entry: entry[0]):
            _, shift, name = self._renumbered[at - 1]
            return Position(name, line + shift, column)
        return Position(self.name, line, column)

    def line_at(self, offset: int) -> str:
        return self._written[self._line_starts[self._locate(offset)[0] - 1] :].partition("\n")[0]


class Span:
    """A piece of source text. `expansion` is the use of the macro whose body it came from, if any."""

    __slots__ = ("expansion", "offset", "source", "text")

    def __init__(self, text: str, source: Source, offset: int, expansion: Span | None = None) -> None:
        self.text = text
        self.source = source
        self.offset = offset
        self.expansion = expansion

    def trail(self) -> list[Span]:
        """From the outermost use of a macro, down to this span."""
        spans = [self]
        while spans[-1].expansion is not None:
            spans.append(spans[-1].expansion)
        return spans[::-1]

    @property
    def position(self) -> Position:
        """Where the user wrote this, or the macro that made it."""
        outermost = self.trail()[0]
        return outermost.source.position(outermost.offset)


NOWHERE = Span("", Source("<generated>", ""), 0)
Note = tuple[str, Span]


def _paint(text: str, role: str, colour: bool) -> str:
    return f"\x1b[{_COLOURS[role]}m{text}\x1b[0m" if colour else text


def _excerpt(severity: str, message: str, span: Span, colour: bool) -> str:
    position = span.source.position(span.offset)
    line, column = span.source.line_at(span.offset), position.column - 1
    skipped = max(0, column - _EXCERPT_WIDTH // 2) if len(line) > _EXCERPT_WIDTH else 0
    line, column = line[skipped : skipped + _EXCERPT_WIDTH], column - skipped
    line = "".join(c if c.isprintable() or c == "\t" else "?" for c in line)
    indent = "".join(c if c == "\t" else " " for c in line[:column])
    caret = "^" + "~" * (min(len(span.text), len(line) - column) - 1)
    head = f"{_paint(f'{position}:', 'place', colour)} {_paint(f'{severity}:', severity, colour)} {message}"
    return f"{head}\n{line}\n{indent}{_paint(caret, 'caret', colour)}"


def render(severity: str, message: str, span: Span | None, notes: Iterable[Note] = (), colour: bool = False) -> str:
    """Format a diagnostic with its line, a caret, and the macros and includes that led there."""
    if span is None or span is NOWHERE:
        return f"{_paint(f'{severity}:', severity, colour)} {message}"
    trail = span.trail()
    chain = [(f"expanded from macro '{use.text}'", body) for use, body in pairwise(trail)]
    include = trail[0].source.included_at
    while include is not None:
        chain.append(("in the file included here", include))
        include = include.source.included_at
    if len(chain) > _MOST_NOTES:
        del chain[_MOST_NOTES // 2 : -_MOST_NOTES // 2]
    parts = [_excerpt(severity, message, trail[0], colour)]
    parts += [_excerpt("note", text, at, colour) for text, at in (*chain, *notes) if at is not NOWHERE]
    return "\n".join(parts)


class OklError(Exception):
    """The base of every error that okl_py raises."""

    def __init__(self, message: str, span: Span | None = None, notes: Iterable[Note] = ()) -> None:
        self.message = message
        self.span = span
        self._notes = tuple(notes)
        super().__init__(render("error", message, span, self._notes) if span else message)

    def __reduce__(self) -> tuple[type[OklError], tuple[str]]:
        return type(self), (str(self),)

    def within(self, context: str) -> OklError:
        """The same error, with a message that starts by saying where it arose."""
        return type(self)(f"{context}: {self.message}", self.span, self._notes)

    def render(self, colour: bool = False) -> str:
        """The report as a compiler prints it, in colour if asked."""
        return render("error", self.message, self.span, self._notes, colour)

    def _render_traceback_(self) -> list[str]:
        """What IPython shows: the user's own frames, and the message."""
        import traceback

        lines = []
        for frame, line in traceback.walk_tb(self.__traceback__):
            package = frame.f_globals.get("__name__", "okl_py").partition(".")[0]  # Generated code has no name.
            if package not in ("okl_py", "IPython", "contextlib"):
                lines += traceback.StackSummary.extract([(frame, line)]).format()
        return [*map(str.rstrip, lines), f"{_paint(type(self).__name__, 'error', True)}: {self}"]


class TranslationError(OklError):
    """The source or its build properties are at fault."""


class RaceError(TranslationError):
    """The source is refused because iterations of a parallel loop race."""


class BuildError(OklError):
    """The backend's compiler refused the translated source."""


class LaunchError(OklError):
    """A kernel's arguments are wrong, or its launch exceeds a limit."""


class CheckError(LaunchError):
    """The Check mode found a fault while running a kernel."""


class DeviceError(OklError):
    """A device is missing or failed, or its memory was misused."""


class Declined(Exception):
    """An optimisation does not apply. Its text is the reason, for `okl explain`; it never reaches a caller."""

    def __init__(self, reason: str = "", remedy: str = "") -> None:
        """`remedy` is a change to the source that would remove this obstacle, as a command in lower case."""
        super().__init__(reason)
        self.remedy = remedy


class OklWarning(UserWarning):
    """The input is suspect, but has a meaning."""

    def __init__(self, message: str, span: Span | None = None, notes: Iterable[Note] = ()) -> None:
        self.message, self.span, notes = message, span, tuple(notes)
        self._reports = [render("warning", message, span, notes, colour) for colour in (False, True)]
        super().__init__(self.render() if span else message)

    def render(self, colour: bool = False) -> str:
        return self._reports[1 if colour else 0]


WarningRecord = list[str]
"""A warning as plain data: its text, its report without colour and with it, and a word if it costs speed."""
_records: ContextVar[list[WarningRecord] | None] = ContextVar("records", default=None)
_is_repeating: ContextVar[bool] = ContextVar("is_repeating", default=False)


def warn(message: str, span: Span | None = None, notes: Iterable[Note] = (), costs_speed: bool = False) -> None:
    """A warning `costs_speed` if a kernel is slower for as long as its cause remains."""
    _issue(OklWarning(message, span, notes), costs_speed)


def warn_again(record: WarningRecord) -> None:
    warning = OklWarning(record[0])
    warning._reports = record[1:3]
    _issue(warning, any(record[3:]))


def _issue(warning: OklWarning, costs_speed: bool) -> None:
    """The text has its own place in the source, so none in Python is given."""
    if _is_repeating.get():
        return
    if (records := _records.get()) is not None:
        records.append([str(warning), *warning._reports, "slow" if costs_speed else ""])
    warnings.warn_explicit(warning, OklWarning, "okl_py", 0)


@contextmanager
def recorded_warnings() -> Iterator[list[WarningRecord]]:
    """Collect the warnings that this thread issues, whether or not a filter lets them show."""
    records: list[WarningRecord] = []
    token = _records.set(records)
    try:
        yield records
    finally:
        _records.reset(token)


@contextmanager
def warnings_already_given() -> Iterator[None]:
    """Issue no warning in this thread, while it translates a source that the user has been warned about."""
    token = _is_repeating.set(True)
    try:
        yield
    finally:
        _is_repeating.reset(token)


def did_you_mean(word: str, candidates: Iterable[str], prefix: str = "") -> str:
    """A suffix for a message that names the nearest candidate, or nothing if none is near."""
    from difflib import get_close_matches

    spellings = {candidate.lower(): candidate for candidate in candidates}
    nearest = get_close_matches(word.lower(), spellings, n=1)
    return f"; did you mean '{prefix}{spellings[nearest[0]]}'?" if nearest else ""
