"""Words the records of the suite: some lines for each case as it ends, and the tables."""

import json
import statistics

from benchmarks.harness import Table
from benchmarks.textbook.measuring import BASELINE, DEFAULT

_TIMES = ["default", BASELINE, "best peer", "which is", "limit"]
_RATIOS = [f"to {BASELINE}", "to the peer", "to the limit"]


def failures(record):
    """What is wrong with our kernels in a case. A peer that is missing or wrong is only left out."""
    ours = [row["problem"] for label, row in record["rows"].items() if label in record["sets"]]
    return list(filter(None, [record.get("problem"), *ours]))


def _milliseconds(seconds):
    return " " * 11 if seconds is None else f"{seconds * 1e3:8.3f} ms"


def _steps(row):
    applied = [each["step"] for nest in row.get("nests", ()) for each in nest["optimizations"] if each["applied"]]
    return f" [{', '.join(dict.fromkeys(applied))}]" if applied else ""


def _contender_lines(nest):
    for each in sorted(nest["contenders"], key=lambda each: each["seconds"] or 0):
        name = "as written" if each["symbol"] == nest["symbol"] else json.dumps(each["properties"])
        usage = f", {each['registers']} registers" if each["registers"] else ""
        usage += f", {each['spill_bytes']} bytes spilt" if each["spill_bytes"] else ""
        yield f"      {'won' if each['won'] else '   '} {_milliseconds(each['seconds'])}  {name}{usage}"


def lines(record):
    yield f"{record['name']}: FAIL {record['problem']}" if "problem" in record else record["name"]
    for label, row in record["rows"].items():
        verdict = "FAIL" if label in record["sets"] else "left out:"
        note = f"  {verdict} {row['problem']}" if row["problem"] else "" if "seconds" in row else "  right"
        yield f"  {_milliseconds(row.get('seconds')) if 'limit_seconds' in record else ''}  {label}{_steps(row)}{note}"
        for nest in row.get("nests", ()):
            yield from _contender_lines(nest)
    if record.get("limit_seconds"):
        yield f"  {_milliseconds(record['limit_seconds'])}  limit"


def _cells(record):
    """A case's row by column, with only what has been measured and is right."""
    times = {label: 1e6 * row["seconds"] for label, row in record["rows"].items() if not row["problem"]}
    cells = {label: times[label] for label in (DEFAULT, BASELINE) if label in times}
    if record["limit_seconds"]:
        cells["limit"] = 1e6 * record["limit_seconds"]
    if peers := [label for label in times if label not in record["sets"]]:
        best = min(peers, key=times.get)
        cells |= {"best peer": times[best], "which is": best}
    for ratio, column in zip(_RATIOS, (BASELINE, "best peer", "limit"), strict=True):
        if DEFAULT in cells and column in cells:
            cells[ratio] = cells[column] / cells[DEFAULT]
    return cells


def table(group, device, records):
    """The times of one group's cases and the default's speeds. A mean is of the cases that have a figure above it."""
    rows = {record["name"]: _cells(record) for record in records}
    columns = [column for column in _TIMES + _RATIOS if any(column in cells for cells in rows.values())]
    speed = f"{records[0]['copy_bytes_per_second'] / 1e9:,.4g} GB/s"
    title = f"Textbook kernels ({group}) in microseconds, on {device}, which copies at {speed}"
    found = Table(title, ["case", *columns])
    for name, cells in rows.items():
        found.add(name, *map(cells.get, columns))
    ratios = {column: [cells[column] for cells in rows.values() if column in cells] for column in _RATIOS}
    for name, combine in (("geometric mean", statistics.geometric_mean), ("least", min)):
        found.add(name, *(combine(ratios[column]) if column in ratios else None for column in columns))
    return found
