"""Reads and writes the file of timings, which holds all that a fit needs and none of the kernels' code.

Each line is a JSON object for one kernel. Its `trials` is a table by columns, with a row for each recipe: the settings
of the steps, the time, the compiler's report, and the counts of passes/search/demand.py.
"""

import json
from pathlib import Path
from typing import NamedTuple

from okl_py.machine.architecture import Usage
from okl_py.passes.search.demand import Demand

PATH = Path(__file__).with_name("timings.jsonl")


class Trial(NamedTuple):
    settings: dict
    """The properties that would force the recipe, for the steps that it turns on."""
    demand: Demand
    shared_bytes: int
    """The real size, of which the demand has an estimate."""
    usage: Usage
    seconds: float = 0


class Timed(NamedTuple):
    """One kernel. The first three fields are those of its `Case`."""

    name: str
    family: str
    group: str
    device: str
    capability: int
    baseline_seconds: float
    """The time with `optimize: false`."""
    trials: list
    """The first is the nest as written."""


def read(path=PATH):
    kernels = []
    for line in path.read_text(encoding="utf-8").splitlines():
        record = json.loads(line)
        table = record["trials"]
        rows = [dict(zip(table, values, strict=True)) for values in zip(*table.values(), strict=True)]
        kernels.append(Timed(**record | {"trials": list(map(_trial, rows))}))
    return kernels


def line(kernel):
    """A kernel's line of the file."""
    steps = sorted({step for trial in kernel.trials for step in trial.settings})
    rows = [
        {f"step {step}": trial.settings.get(step, 0) for step in steps}
        | {"seconds": trial.seconds, **trial.usage._asdict(), "real_shared_bytes": trial.shared_bytes}
        | trial.demand._asdict()
        for trial in kernel.trials
    ]
    table = {column: [_short(row[column]) for row in rows] for column in rows[0]}
    record = kernel._asdict() | {"baseline_seconds": _short(kernel.baseline_seconds), "trials": table}
    return json.dumps(record, separators=(",", ":")) + "\n"


def _trial(row):
    """A count that the file does not have yet reads as None, until the file is recounted."""
    steps = {column.removeprefix("step "): value for column, value in row.items() if column.startswith("step ")}
    settings = {step: setting for step, setting in steps.items() if setting}
    usage = Usage(*(row[name] for name in Usage._fields))
    return Trial(settings, Demand(*map(row.get, Demand._fields)), row["real_shared_bytes"], usage, row["seconds"])


def _short(value):
    """A real number keeps four digits, or all those before its point."""
    if isinstance(value, float):
        short = float(f"{value:.4g}")
        return round(value) if short.is_integer() else short
    return int(value) if isinstance(value, bool) else value
