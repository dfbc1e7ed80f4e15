"""Packs warnings and findings for library/warnings.hpp and library/findings.hpp, which decide what is printed."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator

from okl_py.diagnostics import CheckError, OklError, OklWarning, RaceError, WarningRecord
from okl_py.occa.fields import packed

_PARTICULARS = re.compile(r"'[^']*'|\d+")
"""The names and numbers by which the warnings of one cause differ."""


def packed_warnings(records: Iterable[WarningRecord]) -> bytes:
    """The cause of each warning, its report, and whether it costs speed."""
    return packed(field for _, report, _, costs_speed in records for field in (_cause(report), report, costs_speed))


def _cause(report: str) -> str:
    message = report.partition("warning: ")[2].partition("\n")[0]
    return message if message.startswith("#warning") else _PARTICULARS.sub("", message)


def packed_race(refusal: OklError) -> bytes:
    """The finding that a refusal is under `--check`, or nothing if it is not for a race."""
    return _packed_finding("race", refusal) if isinstance(refusal, RaceError) else b""


def explained(kernel: bytes, table: bytes, found: bytes) -> Iterator[str | bytes]:
    """The site, the problem and the report of each of the checker's findings."""
    from okl_py.runtime.drivers.check.findings import KINDS, Finding

    probes = json.loads(table)
    for finding in (Finding(probes, fields) for fields in json.loads(found)):
        message, span, notes = finding.report()
        report = (OklWarning if finding.is_warning else CheckError)(f"{os.fsdecode(kernel)}: {message}", span, notes)
        yield from (str(finding.site), str(finding.problem.value), _packed_finding(KINDS[finding.problem], report))


def kind_as_word(kind: str) -> str:
    """A kind of finding, as the summary and a file of suppressions spell it."""
    return kind.replace(" ", "-")


def _packed_finding(kind: str, report: OklError | OklWarning) -> bytes:
    """The fields of `Report` in library/findings.hpp."""
    assert report.span is not None
    severity = "warning" if isinstance(report, OklWarning) else "error"
    file, line, _ = report.span.position
    place = " ".join(str(each.source.position(each.offset)) for each in report.span.trail())
    return packed([severity, kind_as_word(kind), os.path.normpath(file), str(line), place, report.render()])
